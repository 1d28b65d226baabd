import type { Microseconds } from "../../../schemas/time.ts";
import { type ChangeTable, dataFields, type Epoch, bookkeepingField } from "../catalog.ts";
import type { Dialect } from "../engines/engine.ts";
import { alias, constant, subquery, unionAll } from "../typing.ts";
import { bookkeepingAlias, changesQuery } from "./changes-query.ts";
import type { Timeline } from "./timeline.ts";

/**
 * Commit times need not rise with the log, and shards' clocks differ. Changes from this long before a snapshot are read
 * again, so that the order of the log still decides. Deletes are read from twice as far: a snapshot has no row for them.
 */
export const OVERLAP: Microseconds = 3_600_000_000;

/** A snapshot to start from. */
export interface Base {
  /** The query for its exact rows. */
  rows: string;
  cut: Microseconds;
  /** The table's `lastEpoch` when it was built. */
  lastEpoch: number;
  /** `OVERLAP`, or 0 if some of the changes from that time are lost. */
  overlap: Microseconds;
}

const isUnseenBy = (base: Base | undefined, { id, time }: Epoch): boolean =>
  !base || id > base.lastEpoch || time > base.cut;

/** From when `stateQuery` reads changes. Undefined for all of them. */
export function changesFrom(runs: Epoch[][], base: Base | undefined): Microseconds | undefined {
  if (!base) return undefined;
  const unseen = runs.flatMap((run) =>
    run.at(-1)!.start === "gone" ? [] : run.filter((one) => isUnseenBy(base, one)),
  );
  return unseen.reduce((earliest, { time }) => Math.min(earliest, time), base.cut) - 2 * OVERLAP;
}

/** The fields that a state, and so a snapshot, has: those of all columns, and the bookkeeping fields that rank a row. */
export function stateFields(table: ChangeTable): number[] {
  const bookkeeping = (["seqno", "row", "shard", "epoch"] as const).map((name) => bookkeepingField(table, name));
  return [...dataFields(table), ...bookkeeping].sort((first, second) => first - second);
}

/** Consecutive epochs of one shard that have the same key. `earlier` ones lie before them in the shard's run. */
interface RunPart {
  key: number[];
  epochs: Epoch[];
  earlier: Epoch[];
}

/** The rows of the shards at `time`, each with its `stateFields`. `runs` is from `Timeline.runsAt`. */
export function stateQuery(
  dialect: Dialect,
  timeline: Timeline,
  runs: Epoch[][],
  time: Microseconds,
  base?: Base,
): string {
  const { table } = timeline;
  const isFresh = (epoch: Epoch) => isUnseenBy(base, epoch);
  const live = runs.filter((run) => run.at(-1)!.start !== "gone");

  // Shards whose keys went through the same changes are read together. Nearly always that is all of them.
  const groups = new Map<string, RunPart[][]>();
  for (const run of live) {
    const all = partsOf(table, run);
    const parts = all.slice(
      Math.max(
        all.findLastIndex(({ epochs }) => !isFresh(epochs[0])),
        0,
      ),
    );
    const signature = JSON.stringify(parts.map(({ key }) => key));
    groups.set(signature, [...(groups.get(signature) ?? []), parts]);
  }
  const fields = stateFields(table);
  if (groups.size === 0) {
    const nulls = fields.map((field) => `${constant(dialect, null, table.fields[field])} AS ${alias(field)}`);
    return `SELECT ${nulls.join(", ")} FROM (SELECT 1 AS one) o WHERE one = 0`;
  }

  const list = fields.map(alias).join(", ");
  const [epoch, action] = [bookkeepingAlias(table, "epoch"), bookkeepingAlias(table, "action")];
  const changes = changesQuery(dialect, timeline, changesFrom(runs, base), base ? [base.cut, time] : [time]);

  function changesOf(epochs: Epoch[], keyed: boolean): string {
    const conditions = [among(epoch, epochs), `effective <= ${time}`];
    if (base && !epochs.every(isFresh)) {
      const unseen = keyed
        ? [`effective > ${base.cut - base.overlap}`, `(${action} = 'D' AND effective > ${base.cut - 2 * base.overlap})`]
        : [`effective > ${base.cut}`];
      if (epochs.some(isFresh)) unseen.push(among(epoch, epochs.filter(isFresh)));
      conditions.push(`(${unseen.join(" OR ")})`);
    }
    return `SELECT ${list}, CASE WHEN ${action} = 'D' THEN -1 ELSE 1 END AS weight
FROM ${subquery(changes, "c")}
WHERE ${conditions.join(" AND ")}`;
  }

  function snapshotOf(epochs: Epoch[]): string[] {
    if (!base || epochs.length === 0) return [];
    return [`SELECT ${list}, 1 AS weight\nFROM ${subquery(base.rows, "b")}\nWHERE ${among(epoch, epochs)}`];
  }

  const queries = [...groups.values()].map((shards) => {
    let before = snapshotOf(
      shards.flatMap(([{ earlier, epochs }]) => [...earlier, ...epochs]).filter((one) => !isFresh(one)),
    );
    let state = "";
    for (const [index, { key }] of shards[0].entries()) {
      const parts = shards.map((shard) => shard[index]);
      const rows = unionAll([
        ...before,
        changesOf(
          parts.flatMap(({ epochs }) => epochs),
          key.length > 0,
        ),
      ]);
      const current = fields.map((field) => `${currentValue(dialect, table, field, parts)} AS ${alias(field)}`);
      state = survivors(table, key, `SELECT ${current.join(", ")}, weight\nFROM ${subquery(rows, "r")}`);
      before = [`SELECT ${list}, 1 AS weight\nFROM ${subquery(state, "s")}`];
    }
    return state;
  });
  return unionAll(queries);
}

function partsOf(table: ChangeTable, run: Epoch[]): RunPart[] {
  const parts: RunPart[] = [];
  run.forEach((epoch, index) => {
    const key = table.layouts[epoch.layout].key.toSorted((first, second) => first - second);
    const last = parts.at(-1);
    if (last && String(last.key) === String(key)) last.epochs.push(epoch);
    else parts.push({ key, epochs: [epoch], earlier: run.slice(0, index) });
  });
  return parts;
}

const among = (column: string, epochs: Epoch[]): string => `${column} IN (${epochs.map(({ id }) => id).join(", ")})`;

/** The field as the last epoch of each part has it: with what later ALTERs did to rows that were written earlier. */
function currentValue(dialect: Dialect, table: ChangeTable, field: number, parts: RunPart[]): string {
  const stored = alias(field);
  if (!dataFields(table).includes(field)) return stored;
  const fixed = (text: string | null) => constant(dialect, text, table.fields[field]);
  const columnIn = ({ layout }: Epoch) => table.layouts[layout].columns.find((column) => column.field === field);

  const overrides = new Map<string, Epoch[]>();
  for (const { earlier, epochs } of parts) {
    const run = [...earlier, ...epochs];
    const current = columnIn(run.at(-1)!);
    const filledIn = run.findLastIndex(({ fills }) => fills?.[field] !== undefined);
    run.forEach((epoch, index) => {
      const written = columnIn(run[Math.max(index, filledIn)]);
      let value = stored;
      if (!current) value = written ? fixed(null) : stored;
      else if (index < filledIn) value = fixed(run[filledIn].fills![field]);
      if (value !== stored) overrides.set(value, [...(overrides.get(value) ?? []), epoch]);
    });
  }
  const cases = [...overrides].map(
    ([value, epochs]) => `WHEN ${among(bookkeepingAlias(table, "epoch"), epochs)} THEN ${value}`,
  );
  return cases.length === 0 ? stored : `CASE ${cases.join(" ")} ELSE ${stored} END`;
}

/**
 * With a key, the last change of each identity unless it is a delete. Without one, as many copies of each row as were
 * inserted and not deleted.
 */
function survivors(table: ChangeTable, key: number[], rows: string): string {
  const list = stateFields(table).map(alias).join(", ");
  const identity = [bookkeepingAlias(table, "shard"), ...(key.length > 0 ? key : dataFields(table)).map(alias)].join(
    ", ",
  );
  const inOrder = (direction: string) =>
    (["epoch", "seqno", "row"] as const).map((name) => `${bookkeepingAlias(table, name)} ${direction}`).join(", ");
  const ranked = (from: string, partition: string, order: string) =>
    subquery(
      `SELECT ${list}, weight, ROW_NUMBER() OVER (PARTITION BY ${partition} ORDER BY ${order}) AS place\nFROM ${from}`,
      "w",
    );
  const changes = subquery(rows, "v");
  // Without a key, a row's nth delete cancels its nth insert. Hive 4.0 fails on a vectorized sum over such a window.
  const candidates =
    key.length > 0
      ? ranked(changes, identity, `${inOrder("DESC")}, weight DESC`)
      : ranked(ranked(changes, `${identity}, weight`, inOrder("ASC")), `${identity}, w.place`, "weight");
  return `SELECT ${list}\nFROM ${candidates}\nWHERE place = 1 AND weight = 1`;
}
