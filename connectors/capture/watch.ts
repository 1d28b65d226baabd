/**
 * Finds the writes that capture misses: a partition that is switched in, a LOAD, a TRUNCATE. Each table is observed from
 * time to time, and what has happened to it since its baseline is compared with what its change table holds.
 */
import { isDeepStrictEqual } from "node:util";
import type { Log } from "../../schemas/connector.ts";
import { reportOf } from "../../schemas/failure.ts";
import { groupBy } from "../../schemas/group-by.ts";
import { qualifiedName, type TableDefinition } from "../../schemas/table.ts";
import type { Microseconds } from "../../schemas/time.ts";
import { needsCopy } from "../failures.ts";
import { blame } from "./failures.ts";
import { type CaptureLog, CLOCK_TICK, COMMIT_MARGIN, type Progress } from "./log.ts";
import { type Baseline, baselineOf, type Commit, stateOf } from "./server.ts";
import { buildQuery, quoteTable, reference, select } from "./sql.ts";

const OBSERVE_EVERY: Microseconds = 60e6;
const STORE_EVERY: Microseconds = 10 * OBSERVE_EVERY;

export const withBaseline = (table: TableDefinition, baseline: Baseline | undefined): TableDefinition =>
  baseline ? { ...table, sourceState: { ...stateOf(table), mark: baseline } } : table;

async function count(log: CaptureLog, table: TableDefinition, operation: string, after: Commit, through: Commit) {
  if (through <= after) return 0;
  const { dialect, commitColumn, pool } = log.server;
  const query = buildQuery(dialect, (bind) =>
    select({
      columns: ["COUNT(*)"],
      from: quoteTable(dialect, stateOf(table).changeTable),
      where: [...log.within(reference(dialect, commitColumn), after, through, bind), operation],
    }),
  );
  const { rows } = await pool.page(query).catch((error) => Promise.reject(blame(error, log.source, table)));
  return rows[0][0] as number;
}

/** Observes the tables now. That gives their baselines once capture's later progress tells which commits it has seen. */
export async function observe(log: CaptureLog, tables: TableDefinition[], earlier: (Baseline | undefined)[] = []) {
  const { watch, clockResolutionMilliseconds } = log.server;
  const { captured = 0n, now: began } = await log.progress();
  const observations = await watch.observe(tables, async (at) =>
    earlier[at] ? count(log, tables[at], watch.isInsert, BigInt(earlier[at].through), captured) : 0,
  );
  const { now: time } = await log.progress();
  return async (progress: Progress): Promise<(Baseline | undefined)[]> => {
    const visibleBy = began - COMMIT_MARGIN - clockResolutionMilliseconds * 1000;
    const after = await log.lastCommitBy(visibleBy, captured, progress);
    const through = await log.lastCommitBy(time + CLOCK_TICK, after, progress);
    return observations.map(
      (observation) => observation && { ...observation, after: `${after}`, through: `${through}`, time },
    );
  };
}

/** Watches the tables of one reader. */
export class Watch {
  /** An observation can miss what happened in its last moments, so it is trusted only once the next has passed too. */
  private readonly baselines = new Map<string, { trusted: Baseline; latest: Baseline }>();
  private readonly unstored = new Map<string, Baseline>();
  private observedAt = 0;
  private isObserving = false;
  private failure: unknown;

  constructor(
    private readonly log: CaptureLog,
    private readonly logger: Log,
  ) {}

  /** For tables that nobody has watched for a while. It waits for capture only if something seems wrong. */
  async open(all: TableDefinition[], { now }: Progress): Promise<void> {
    const tables = all.filter((table) => (baselineOf(table)?.time ?? Infinity) <= now - OBSERVE_EVERY);
    if (tables.length === 0 && all.every((table) => baselineOf(table))) this.observedAt = now;
    if (tables.length === 0) return;
    await this.compare(tables, () => this.log.progress()).catch(() => this.compare(tables, () => this.log.head()));
  }

  /** Fails if the last observation found something, and begins the next if it is due. */
  keep(tables: TableDefinition[], { now }: Progress): void {
    if (this.failure) throw this.failure;
    if (this.isObserving || Math.abs(now - this.observedAt) < OBSERVE_EVERY) return;
    [this.isObserving, this.observedAt] = [true, now];
    this.moveOn(tables)
      .catch((error: unknown) => {
        const { kind, message } = reportOf(error);
        if (kind === "retry") this.logger.warn({}, `The tables could not be compared with their changes: ${message}`);
        else this.failure = error;
      })
      .finally(() => (this.isObserving = false));
  }

  /** By `qualifiedName`: the baselines that should replace those in the tables' definitions. */
  takeUnstored(): Map<string, Baseline> {
    const baselines = new Map(this.unstored);
    this.unstored.clear();
    return baselines;
  }

  private async moveOn(tables: TableDefinition[]): Promise<void> {
    const baselines = await this.compare(tables, () => this.log.head());
    const due: TableDefinition[] = [];
    for (const [at, table] of tables.entries()) {
      const [name, latest, stored] = [qualifiedName(table), baselines[at], baselineOf(table)];
      if (!latest) continue;
      const trusted = this.baselines.get(name)?.latest ?? stored ?? latest;
      this.baselines.set(name, { trusted, latest });
      if (stored && trusted.time - stored.time < STORE_EVERY) continue;
      if (stored && isDeepStrictEqual([stored.rows, stored.signs], [trusted.rows, trusted.signs])) due.push(table);
      else this.unstored.set(name, trusted);
    }
    // The baseline of a table that has had no change stays good.
    const { captured = 0n } = await this.log.progress();
    for (const [after, group] of groupBy(due, (table) => baselineOf(table)!.after)) {
      for (const table of await this.log.changed(group, (at) => stateOf(at).changeTable, BigInt(after), captured)) {
        this.unstored.set(qualifiedName(table), this.baselines.get(qualifiedName(table))!.trusted);
      }
    }
  }

  private async compare(tables: TableDefinition[], progress: () => Promise<Progress>) {
    const { log } = this;
    const { watch } = log.server;
    const earlier = tables.map((table) => this.baselines.get(qualifiedName(table))?.trusted ?? baselineOf(table));
    const baselinesAt = await observe(log, tables, earlier);
    const baselines = await baselinesAt(await progress());
    const causes = new Map<TableDefinition, string>();
    for (const [at, table] of tables.entries()) {
      const [then, now] = [earlier[at], baselines[at]];
      if (!then || !now) continue;
      const cause = await watch.missedWrite(then, now, async () => {
        const inserts = await count(log, table, watch.isInsert, BigInt(then.through), BigInt(now.after));
        const deletes = await count(log, table, watch.isDelete, BigInt(then.after), BigInt(now.through));
        return { leastRows: then.rows + inserts - deletes, mostDeletes: deletes };
      });
      if (cause) causes.set(table, cause);
    }
    if (causes.size > 0) throw needsCopy(log.source, [...causes.keys()], [...new Set(causes.values())].join(" Or "));
    return baselines;
  }
}
