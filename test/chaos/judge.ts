/** Compares what the sinks hold with the sources' own rows, and with the load's own record of its writes. */
import { setTimeout } from "node:timers/promises";
import { readTimeline, type Timeline } from "../../connectors/warehouse/read/timeline.ts";
import type { WarehouseSink } from "../../connectors/warehouse/sink.ts";
import { readCommitted } from "../kafka/consumer.ts";
import { accountOf, checkLogs, checkRows, logsOf } from "../pipeline/checker.ts";
import type { Dice } from "../support/dice.ts";
import { READERS } from "../warehouse/readers.ts";
import { ask, flashbackRows, withWarehouse } from "../warehouse/reading.ts";
import type { Sink } from "./sinks.ts";
import { PIPELINE, type Stage } from "./stage.ts";
import {
  ACCOUNTS,
  CHILDREN,
  HIDDEN,
  KEYLESS,
  PASSING,
  type Row,
  targetOf,
  transformed,
  WALLET,
  WALLETS,
} from "./tables.ts";
import { replay, spelled } from "./topics.ts";

/** Where each query takes seconds, only these tables are read, at fewer instants. */
const CHIEF = ["bank0.account", "bank0.customer", "bank0.item", WALLET];
const INSTANTS = { usual: 12, slow: 1 };
const MOST_REPORTED = 5;
const NO_SUCH_TABLE = ["ER_NO_SUCH_TABLE", "42P01"];

/** One source table, as the sinks should have it. */
interface Expected {
  target: string;
  shard?: string;
  rows: Row[];
}

const sumOf = (rows: Row[]) => rows.reduce((sum, { amount }) => sum + Number(amount), 0);
const columnsOf = (rows: Row[]) => Object.keys(rows[0] ?? { id: 0 });
const lasting = (columns: string[]) => columns.filter((name) => !PASSING.columns.includes(name));

function differences(expected: Row[], held: Row[], columns: string[]): string[] {
  const surplus = new Map<string, number>();
  for (const [rows, count] of [
    [held, 1],
    [expected, -1],
  ] as const) {
    for (const line of rows.map((row) => columns.map((name) => `${name}=${spelled(row[name])}`).join(" ")))
      surplus.set(line, (surplus.get(line) ?? 0) + count);
  }
  const differing = [...surplus].filter(([, count]) => count !== 0).sort();
  return differing.map(([line, count]) => `${count < 0 ? "lacks" : "has a surplus of"} ${line.slice(0, 200)}`);
}

/** The instants just before and after each ALTER and each copy, where a cut is hardest. `instants` are in order. */
function besideEpochs({ catalog, id }: Timeline, instants: number[]): number[] {
  const epochs = [...catalog.histories(id).values()].flatMap(({ epochs }) => epochs);
  return epochs.flatMap(({ time }) => {
    const next = instants.findIndex((instant) => instant >= time);
    return next < 0 ? [] : instants.slice(Math.max(next - 1, 0), next + 1);
  });
}

export class Judge {
  readonly violations: string[] = [];
  /** What it has looked at. */
  readonly seen = { tables: 0, glances: 0, instants: 0, snapshots: 0 };
  private done = { transfers: 0, shop: 0 };

  constructor(
    private readonly stage: Stage,
    private readonly dice: Dice,
  ) {}

  /** At any moment, a reader of a database sees whole transactions, and a whole table. */
  async glanceUntil(signal: AbortSignal): Promise<void> {
    const { sources, workers } = this.stage;
    // One that is added later has no tables at first.
    const databases = this.stage.sinks().filter(({ query, settings }) => query && !settings.parallel);
    for (; !signal.aborted; await setTimeout(600)) {
      for (const { name, query } of databases) {
        const table = `${this.dice.pick(sources).schema}.account`;
        try {
          const [{ sum, count }] = await query!(`SELECT SUM(amount) AS sum, COUNT(*) AS count FROM ${table}`);
          this.seen.glances++;
          if (Number(sum) !== 0 || Number(count) < ACCOUNTS * 0.7)
            this.report(`${name}: ${table}`, [`a reader saw ${count} rows that add up to ${sum}`]);
        } catch (error: any) {
          if (NO_SUCH_TABLE.includes(error.code)) this.report(`${name}: ${table}`, ["a reader saw no table"]);
        }
      }
      for (const worker of workers) if (worker.hasDied()) return this.report(worker.name, ["it has ended by itself"]);
    }
  }

  /** The load has stopped, and the sinks have caught up. */
  async judge(): Promise<void> {
    const { stage } = this;
    const { load, tunnel } = stage;
    if (load.done.transfers === this.done.transfers || load.done.shop === this.done.shop)
      this.report("The load", ["a part of it wrote nothing"]);
    this.done = { ...load.done };
    const tables = await this.readSources();
    const judgeSink = (sink: Sink) => {
      if (sink.brokers) return this.judgeTopics(sink, tables);
      if (sink.rows) return this.compare(sink.name, tables, sink.rows);
      return withWarehouse(tunnel, PIPELINE, sink.name, (lake) => this.judgeWarehouse(sink, lake, tables));
    };
    await Promise.all(
      stage.sinks().map((sink) => judgeSink(sink).catch((error) => this.report(sink.name, [error.stack]))),
    );
    await tunnel.withConnections(PIPELINE, async (connected) => {
      for (const { name } of stage.sinks())
        this.requireHidden(`${name}'s records`, [...(await (await connected.sink(name)).readRecords(""))]);
    });
    this.requireHidden("The workers' log", tunnel.log());
    stage.endedDays.clear();
  }

  report(where: string, found: string[]): void {
    const more = found.length > MOST_REPORTED ? [`and ${found.length - MOST_REPORTED} more`] : [];
    this.violations.push(...[...found.slice(0, MOST_REPORTED), ...more].map((each) => `${where}: ${each}`));
  }

  private requireHidden(where: string, held: unknown): void {
    if (JSON.stringify(held).includes(HIDDEN)) this.report(where, ["a hidden value is in clear"]);
  }

  /** A table that is gone has no rows. */
  private async readSources(): Promise<Expected[]> {
    const expected: Expected[] = [];
    for (const [source, workload] of this.stage.load.workloads) {
      const present = await source.tables();
      for (const table of new Set([...present, ...(source.schema === "bank0" ? PASSING.tables : [])])) {
        const [target, shard] = [targetOf(source, table), `${source.name}/${source.schema}.${table}`];
        const rows = present.includes(table) ? await source.run(`SELECT * FROM ${table}`) : [];
        expected.push({
          target,
          shard: target === WALLET ? shard : undefined,
          rows: rows.map((row) => transformed(table, row)),
        });
        if (table === "account")
          this.report(
            `The source itself: ${shard}`,
            checkRows(
              workload,
              rows.map((row) => accountOf(row)!),
            ),
          );
      }
    }
    const sum = sumOf(expected.flatMap(({ target, rows }) => (target === WALLET ? rows : [])));
    if (sum !== 0) this.report("The sources themselves", [`the wallets add up to ${sum}`]);
    return expected;
  }

  private async compare(
    where: string,
    tables: Expected[],
    read: (target: string, columns: string[]) => Promise<Row[]>,
    chosen = (columns: string[]) => columns,
  ) {
    for (const { target, shard, rows } of tables) {
      const columns = chosen(columnsOf(rows));
      const held = await read(target, shard ? [...columns, "cdc_shard"] : columns).catch((error) => {
        if (rows.length > 0) this.report(`${where}: ${target}`, [`it cannot be read: ${error.message}`]);
        return rows;
      });
      this.requireHidden(`${where}: ${target}`, held);
      this.report(
        `${where}: ${shard ?? target}`,
        differences(
          rows,
          held.filter((row) => !shard || row.cdc_shard === shard),
          columns,
        ),
      );
      this.seen.tables++;
    }
  }

  private async judgeTopics({ name, brokers, settings }: Sink, tables: Expected[]) {
    const { load, sources, upgradedAt } = this.stage;
    const read = async (target: string) => {
      const messages = await readCommitted(brokers!, (settings.topicPrefix ?? "") + target);
      if (messages.some(({ bytes }) => bytes?.includes(HIDDEN))) this.requireHidden(`${name}: ${target}`, HIDDEN);
      const table = target.split(".")[1];
      const { rows, misfits, earlierMisfits } = replay(messages, table === KEYLESS);
      // The release sent no cascades, and PostgreSQL's log does not show where a table was rewritten.
      const wasOutdated =
        (upgradedAt && CHILDREN.includes(table)) ||
        (sources[0].engine.type === "postgres" && PASSING.tables.includes(table));
      this.report(`${name}: ${target}`, [...(wasOutdated ? [] : earlierMisfits), ...misfits]);
      for (const [{ schema }, workload] of settings.format ? [] : load.workloads)
        if (target === `${schema}.account`) this.report(`${name}: ${target}`, checkLogs(workload, logsOf(messages)));
      return rows;
    };
    await this.compare(name, tables, read, lasting);
  }

  private async judgeWarehouse(sink: Sink, lake: WarehouseSink, tables: Expected[]) {
    const { name, readers } = sink;
    const { sources, load, patience } = this.stage;
    const timelineOf = (target: string) => readTimeline(lake.store, target);
    const chief = tables.filter(({ target }) => CHIEF.includes(target));
    // The embedded DuckDB cannot read S3.
    const query = name === "s3" ? undefined : (sql: string) => (readers ? readers.ask("duckdb", sql) : ask(lake, sql));

    // `tunnel wait` goes by the workers' clock, which the sources' may be days ahead of.
    const [now, deadline] = [await sources[0].clock(), Date.now() + patience * 1000];
    for (const { target } of tables.filter(({ rows }) => rows.length > 0)) {
      while (Math.min((await timelineOf(target)).watermark ?? 0, await lake.shownThrough()) < now) {
        if (Date.now() > deadline) return this.report(`${name}: ${target}`, ["its watermark stands still"]);
        await setTimeout(200);
      }
    }
    await this.compare(name, name === "hive" ? chief : tables, async (target) =>
      flashbackRows(lake, target, (await timelineOf(target)).watermark!),
    );
    for (const reader of readers ? READERS : []) {
      await this.compare(`${name}, by ${reader}`, chief, async (target, columns) =>
        named(
          columns,
          await readers!.ask(reader, `SELECT ${columns} FROM ${reader === "spark" ? "lake." : ""}${target}`),
        ),
      );
    }

    for (const target of [WALLET, ...sources.map(({ schema }) => `${schema}.account`)]) {
      const timeline = await timelineOf(target);
      const exact = (load.halfDone.length > 0 ? load.halfDone : [now]).filter((time) => timeline.isExactAt(time));
      const isQuick = name === "duckdb";
      const drawn = Array.from({ length: Math.min(exact.length, INSTANTS[isQuick ? "usual" : "slow"]) }, () =>
        this.dice.pick(exact),
      );
      for (const time of new Set([...drawn, ...(isQuick ? besideEpochs(timeline, exact) : [])])) {
        // A time whose files a fault has removed is refused, and that is right.
        const rows = await flashbackRows(lake, target, time).catch((error) => {
          if (!/were lost from the warehouse/.test(error.message)) throw error;
        });
        if (rows && sumOf(rows) !== 0)
          this.report(`${name}: ${target}`, [`the amounts at ${time} add up to ${sumOf(rows)}`]);
        if (rows) this.seen.instants++;
      }
    }
    const doubled = `SELECT cdc_seqno, cdc_row FROM bank0.chg_account WHERE cdc_action IN ('I', 'U', 'D')
      GROUP BY cdc_seqno, cdc_row, cdc_action, version HAVING COUNT(*) > 1`;
    this.report(
      name,
      ((await query?.(doubled)) ?? []).map((place) => `the change ${place} is doubled`),
    );
    await this.judgeDays(sink, lake, query);
  }

  /** A build that the faults made fail is made up for by the next, as the manual says. */
  private async judgeDays(
    { name, settings }: Sink,
    lake: WarehouseSink,
    query?: (sql: string) => Promise<unknown[][]>,
  ) {
    const { endedDays, tunnel, sources } = this.stage;
    const last = [...endedDays.keys()].at(-1);
    if (!last) return;
    const { stdout, stderr, code } = await tunnel.run("build", PIPELINE, `--day=${last}`, `--sink=${name}`);
    if (code !== 0) return this.report(`${name}: the build of ${last}`, [stdout + stderr]);
    for (const [day, tables] of endedDays) {
      for (const { table: target, state } of await lake.dayStatus(day)) {
        if (state === "ready" || state === "late") this.report(`${name}: ${target}`, [`${day} is still ${state}`]);
        if (!query || state !== "built" || settings.snapshots?.includes(target) === false) continue;
        const rows = tables.get(target);
        if (!rows && target !== WALLET) continue;
        const columns = rows ? lasting(columnsOf(rows)) : ["amount"];
        for (const [prefix, condition] of [
          ["snap", `dt = '${day}'`],
          ["zip", `start_date <= '${day}' AND end_date >= '${day}'`],
        ]) {
          const built = target.replace(".", `.${prefix}_`);
          const held = named(columns, await query(`SELECT ${columns} FROM ${built} WHERE ${condition}`));
          const isBalanced = () => sumOf(held) === 0 && held.length === sources.length * WALLETS;
          const found = rows
            ? differences(rows, held, columns)
            : isBalanced()
              ? []
              : [`${held.length} rows add up to ${sumOf(held)}`];
          this.report(`${name}: ${built} on ${day}`, found);
        }
        this.seen.snapshots++;
      }
    }
  }
}

const named = (columns: string[], rows: unknown[][]): Row[] =>
  rows.map((row) => Object.fromEntries(columns.map((name, at) => [name, row[at]])));
