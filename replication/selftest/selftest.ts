/**
 * Proves a source on a server: writes to tables of its own, reads them back from the log and by a copy, and compares.
 * It changes and drops only what it has just created, under names with a random part.
 */
import { type Problem, refusal, reportOf } from "../../schemas/failure.ts";
import type { NoteUndo, Scratch, ScratchTable } from "../../schemas/scratch.ts";
import type { FollowedTable, Source } from "../../schemas/source.ts";
import { qualifiedName, shardName, shardOf } from "../../schemas/table.ts";
import { copyDifference, logDifference } from "./compare.ts";
import { copy, persist, readToHead } from "./reading.ts";
import { type Trial, trialsFor } from "./trials.ts";
import { quoteTable, type RowChange, Writes } from "./writes.ts";

/** PostgreSQL makes a slot only once older transactions have ended. */
const DESCRIBE_ATTEMPTS = 3;
/** Oracle cannot read a table in its first seconds. */
const COPY_ATTEMPTS = 15;
const CLEANUP_MILLISECONDS = 600_000;
const LAST_STATEMENT_MILLISECONDS = 10_000;

export interface SelftestOptions {
  /** Only this run has it. What it creates is named after it. */
  name: string;
  /** The source's name and url. */
  connection: string;
  url: string;
  schema: string;
  scratch: Scratch;
  /** Each call gives a new connector, as after a restart. */
  openSource(): Promise<Source>;
  signal: AbortSignal;
  onStep?(step: string): void;
}

export interface SelftestReport {
  ok: boolean;
  version?: string;
  /** What kept the run from its end. */
  problems: Problem[];
  trials: { name: string; outcome: "passed" | "failed" | "skipped" | "not run"; detail?: string }[];
  /** The statements that remove what could not be cleaned up. */
  leftOver: string[];
}

interface Entry {
  trial: Trial;
  writes: Writes;
  read: RowChange[][];
  result: SelftestReport["trials"][number];
}

/** A driver's call cannot be interrupted, so it is left behind. */
function until<Result>(signal: AbortSignal, work: Promise<Result>): Promise<Result> {
  return new Promise((resolve, reject) => {
    const stop = () => reject(signal.reason);
    if (signal.aborted) stop();
    signal.addEventListener("abort", stop);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", stop));
  });
}

export const selftest = (options: SelftestOptions): Promise<SelftestReport> => new Selftest(options).run();

class Selftest {
  private readonly undoSteps: Parameters<NoteUndo>[0][] = [];
  private readonly entries: Entry[];
  private readonly report: SelftestReport;
  private source!: Source;
  private mayKeepLog = false;

  constructor(private readonly options: SelftestOptions) {
    const { scratch, schema, signal } = options;
    this.entries = trialsFor(scratch).map((trial, at) => {
      const types = { id: scratch.integerType, note: scratch.integerType, v: trial.type };
      const columns = Object.entries(types).map(([name, type]): [string, string] => [scratch.fold(name), type]);
      const table = { schema, table: scratch.fold(`${options.name}_${at + 1}`), columns };
      const result = { name: trial.name, outcome: "not run" as const };
      return { trial, writes: new Writes(scratch, table, signal), read: [], result };
    });
    this.report = { ok: false, problems: [], trials: this.entries.map(({ result }) => result), leftOver: [] };
  }

  async run(): Promise<SelftestReport> {
    const { report, options } = this;
    this.source = await options.openSource();
    let proving = Promise.resolve();
    try {
      if (await this.setUp()) await until(options.signal, (proving = this.prove()));
    } catch (error) {
      const { kind, message, remedy } = reportOf(options.signal.aborted ? options.signal.reason : error);
      report.problems.push({ severity: "error", message, ...(kind === "stop" && { remedy }) });
    }
    await this.cleanUp(proving);
    const isGood = ({ outcome }: Entry["result"]) => outcome === "passed" || outcome === "skipped";
    report.ok = report.problems.length + report.leftOver.length === 0 && report.trials.every(isGood);
    return report;
  }

  private get running(): Entry[] {
    return this.entries.filter(({ result }) => result.outcome === "not run");
  }

  private get tables(): ScratchTable[] {
    return this.running.map(({ writes }) => writes.table);
  }

  /** A statement that makes something is not interrupted, so that its undo is always noted. */
  private async setUp(): Promise<boolean> {
    const { scratch, signal, url, onStep } = this.options;
    onStep?.("Checking the server");
    const undo: NoteUndo = (step) => this.undoSteps.push(step);
    await scratch.prepare?.(undo).catch((error) => this.refuseWriter(error));
    if (!(await this.passesCheck([]))) return false;
    this.report.version = await until(signal, scratch.version());
    onStep?.("Creating tables");
    for (const entry of this.entries) {
      signal.throwIfAborted();
      await this.create(entry);
    }
    await scratch.capture?.(this.tables, url, undo, signal);
    return true;
  }

  private async create({ trial, writes: { table }, result }: Entry): Promise<void> {
    const { scratch } = this.options;
    const [id, ...others] = table.columns.map(([name, type]) => `${scratch.quote(name)} ${type}`);
    const columns = [`${id} NOT NULL${trial.keyless ? "" : " PRIMARY KEY"}`, ...others.map((at) => `${at} NULL`)];
    const name = quoteTable(scratch, table);
    try {
      await scratch.run(`CREATE TABLE ${name} (${columns.join(", ")})${scratch.createOptions ?? ""}`);
      this.undoSteps.push(`DROP TABLE ${name}${scratch.dropOptions ?? ""}`);
    } catch (error) {
      // A server that still answers has refused the type.
      if (!trial.isOptional || !(await scratch.version())) this.refuseWriter(error);
      Object.assign(result, { outcome: "skipped", detail: reportOf(error).message });
    }
  }

  private refuseWriter(error: unknown): never {
    throw refusal(
      `Its tables could not be set up: ${reportOf(error).message}`,
      `Create the schema ${this.options.schema}, and name with --writer a connection whose account may create them.`,
    );
  }

  /** An error about one of the tables fails only its trial. */
  private async passesCheck(entries: Entry[]): Promise<boolean> {
    const problems = await until(this.options.signal, this.source.check(entries.map(({ writes }) => writes.table)));
    for (const problem of problems.filter(({ severity }) => severity === "error")) {
      const named = entries.filter(({ writes }) => new RegExp(`${writes.table.table}\\b`).test(problem.message));
      if (named.length === 0) this.report.problems.push(problem);
      for (const entry of named) this.fail(entry, `${problem.message} ${problem.remedy ?? ""}`.trim());
    }
    return this.report.problems.length === 0;
  }

  private async prove(): Promise<void> {
    const { signal, onStep } = this.options;
    if (!(await this.passesCheck(this.running))) return;
    await this.copyAll(this.running.slice(-1));
    onStep?.("Writing");
    await this.each(({ trial, writes }) => trial.prepare?.(writes));
    const { start, definitions } = await this.describe().catch((error) => this.describeAfterWriters(error));
    let followed = definitions.map((definition): FollowedTable => {
      return { name: { schema: definition.schema, table: definition.table }, definition, position: start.position };
    });
    await this.each(({ trial, writes }) => trial.write(writes));
    onStep?.("Reading the log");
    followed = await this.read(followed);
    onStep?.("Reading on after a restart");
    await this.source.close();
    signal.throwIfAborted();
    this.source = await this.options.openSource();
    await this.each(({ trial, writes }) => trial.resume?.(writes));
    await this.read(followed);
    await this.each(({ trial, writes, read }) => refuse(logDifference(writes.committed, read, trial.lacksOldValues)));
    onStep?.("Copying");
    await this.copyAll(this.running);
    for (const { result } of this.running) result.outcome = "passed";
  }

  private describe() {
    this.mayKeepLog = this.source.keptLog !== undefined;
    return this.withoutFailed(() => this.source.describe(this.tables, { toFollow: true }));
  }

  /** A source may make a copy wait for an open writer. */
  private async describeAfterWriters(error: unknown) {
    const { kind, message } = reportOf(error);
    if (kind !== "retry") throw error;
    for (const { writes, result } of this.running.filter(({ writes }) => writes.open.length > 0)) {
      await writes.rollBackAll();
      Object.assign(result, { outcome: "skipped", detail: message });
    }
    return this.describe();
  }

  private async copyAll(entries: Entry[]): Promise<void> {
    const { signal } = this.options;
    const { start, definitions } = await persist(() => this.describe(), DESCRIBE_ATTEMPTS, signal);
    await this.each(async (entry) => {
      if (!entries.includes(entry)) return;
      const definition = definitions.find(({ table }) => table === entry.writes.table.table);
      if (!definition) throw new Error("The source does not find the table. Is --writer the same database?");
      const rows = await persist(() => copy(this.source, definition, start), COPY_ATTEMPTS, signal);
      refuse(copyDifference(entry.writes.rows, rows));
    });
  }

  private async read(followed: FollowedTable[]): Promise<FollowedTable[]> {
    const { connection, signal } = this.options;
    const { changes, tables } = await this.withoutFailed(() => {
      const wanted = followed.filter(({ name }) => this.tables.some(({ table }) => table === name.table));
      return readToHead(this.source, connection, wanted, signal);
    });
    for (const { writes, read } of this.running)
      read.push(...(changes.get(qualifiedName(writes.table))?.values() ?? []));
    return tables;
  }

  /** Fails the trials whose tables a failure names, and does the work again for the others. */
  private async withoutFailed<Result>(work: () => Promise<Result>): Promise<Result> {
    for (;;) {
      this.options.signal.throwIfAborted();
      if (this.running.length === 0) throw refusal("No trial is left to run.", "");
      try {
        return await work();
      } catch (error) {
        const { shards = [], message } = reportOf(error);
        const isNamed = ({ writes }: Entry) =>
          shards.includes(shardName(shardOf(this.options.connection, writes.table)));
        const named = this.running.filter(isNamed);
        if (named.length === 0) throw error;
        for (const entry of named) this.fail(entry, message);
      }
    }
  }

  private async each(work: (entry: Entry) => unknown): Promise<void> {
    for (const entry of this.running) {
      try {
        await work(entry);
      } catch (error) {
        this.options.signal.throwIfAborted();
        this.fail(entry, reportOf(error).message);
        await entry.writes.rollBackAll();
      }
    }
  }

  private fail({ result }: Entry, detail: string): void {
    Object.assign(result, { outcome: "failed", detail });
  }

  private async cleanUp(proving: Promise<void>): Promise<void> {
    const { scratch, onStep } = this.options;
    onStep?.("Cleaning up");
    const signal = AbortSignal.timeout(CLEANUP_MILLISECONDS);
    const attempt = (work: () => Promise<unknown>) =>
      until(signal, work()).then(
        () => true,
        (error) => {
          this.report.problems.push({ severity: "error", message: `In the clean-up: ${reportOf(error).message}` });
          return false;
        },
      );
    await attempt(() => this.source.close());
    // A run that was stopped ends after its present statement, unless that hangs.
    await until(AbortSignal.timeout(LAST_STATEMENT_MILLISECONDS), proving).catch(() => {});
    await attempt(() => Promise.all(this.entries.map(({ writes }) => writes.rollBackAll())));
    const hasKeptLog = this.mayKeepLog && !(await attempt(() => this.removeKeptLog()));
    // A step may rely on those before it, so the first failure ends the clean-up.
    for (let step; (step = this.undoSteps.at(-1)); this.undoSteps.pop()) {
      const next = step;
      if (!(await attempt(() => (typeof next === "string" ? scratch.run(next) : next())))) break;
    }
    this.report.leftOver = this.undoSteps.filter((step) => typeof step === "string").reverse();
    if (hasKeptLog) this.report.leftOver.unshift(scratch.removeKeptLogSql!);
    await attempt(() => scratch.close());
  }

  private async removeKeptLog(): Promise<void> {
    const source = await this.options.openSource();
    await source.keptLog!.remove().finally(() => source.close());
  }
}

function refuse(difference: string | undefined): void {
  if (difference) throw new Error(difference);
}
