import { isDeepStrictEqual } from "node:util";
import { Failure } from "../../../schemas/failure.ts";
import type { Microseconds } from "../../../schemas/time.ts";
import type { Flashback } from "../../../schemas/warehouse.ts";
import { type ChangeTable, type Epoch, type Layout, bookkeepingField } from "../catalog.ts";
import { lostChanges, ReplacedFiles } from "../failures.ts";
import { renewedTimeline } from "../history/renew.ts";
import { columnName } from "../names.ts";
import type { Store } from "../store.ts";
import { spellingOfBoth, valueReader } from "../types.ts";
import { alias, subquery } from "../typing.ts";
import { confirmedRows, stateAt } from "./state.ts";
import type { Timeline } from "./timeline.ts";

const MOST_ATTEMPTS = 5;

/** A build may replace files under the query. That shows before the first page, so it can begin again. */
export async function flashback(store: Store, id: string, at: Microseconds, attempt = 1): Promise<Flashback> {
  const found = await flashbackOnce(store, id, at);
  async function* rows(signal?: AbortSignal) {
    try {
      yield* found.rows(signal);
    } catch (error) {
      if (!(error instanceof ReplacedFiles) || attempt === MOST_ATTEMPTS) throw error;
      const again = await flashback(store, id, at, attempt + 1);
      if (!isDeepStrictEqual(again.columns, found.columns)) throw error;
      yield* again.rows(signal);
    }
  }
  return { ...found, rows };
}

async function flashbackOnce(store: Store, id: string, at: Microseconds): Promise<Flashback> {
  const { dialect } = store.engine;
  const timeline = await renewedTimeline(store, id);
  if (!timeline.isExactAt(at)) throw outOfRange(store, timeline, at);
  const { table } = timeline;
  const runs = timeline.runsAt(at);
  const state = await stateAt(store, timeline, runs, at);
  if (!state) throw at < (table.keptFrom ?? 0) ? expired(store, timeline) : lostChanges(store, id);
  const layout = layoutOf(table, runs);
  const columns = layout.columns.flatMap((column): Layout["columns"] => {
    const veils = runs.map((run) => {
      const last = run.at(-1)!;
      const pending = state.hidings.find(({ field, epochs }) => field === column.field && epochs.includes(last.id));
      return (pending ?? last.transformed?.[column.field])?.veil;
    });
    if (veils.every((veil) => veil === "drop")) return [];
    return [veils.some(Boolean) ? { name: column.name, field: column.field, kind: "text", nullable: true } : column];
  });
  const key = layout.key.filter((field) => columns.some((column) => column.field === field));

  const taken = new Set<string>();
  const names = new Map(
    columns.map(({ name, field }) => {
      const safe = columnName(name, taken);
      taken.add(safe);
      return [field, dialect.name(safe)];
    }),
  );
  const order = [...new Set([...key, ...names.keys()])].map((field) => `${names.get(field)} NULLS FIRST`);
  const sql = `SELECT ${[...names].map(([field, name]) => `s.${alias(field)} AS ${name}`).join(", ")}
FROM ${subquery(state.sql, "s")}
ORDER BY ${order.join(", ")}`;
  const readers = columns.map((column) => valueReader(column, table.fields[column.field].type));
  return {
    columns: columns.map(({ name, kind }) => ({ name, kind })),
    sql: store.engine.forUsers?.(sql) ?? sql,
    async *rows(signal) {
      for await (const page of confirmedRows(store, state, sql, signal)) {
        yield page.map((row) => row.map((text, column) => readers[column](text)));
      }
    },
  };
}

/** All the columns that any shard had. While shards disagree on a column, the one that changed last names it. */
export function layoutOf(table: ChangeTable, runs: Epoch[][]): Layout {
  const current = runs.map((run) => run.at(-1)!).sort((first, second) => second.id - first.id);
  const alive = current.filter(({ start }) => start !== "gone");
  const layouts = [...new Set((alive.length > 0 ? alive : current).map(({ layout }) => table.layouts[layout]))];
  const byField = new Map<number, Layout["columns"][number]>();
  for (const column of layouts.flatMap(({ columns }) => columns)) {
    const known = byField.get(column.field);
    byField.set(column.field, known ? { ...known, ...spellingOfBoth(known, column) } : column);
  }
  const columns = [...byField.values()];
  if (!table.merged) return { columns, key: layouts[0].key };
  const field = bookkeepingField(table, "shard");
  const name = columnName(table.fields[field].name, new Set(columns.map(({ name }) => name)));
  return { columns: [...columns, { name, kind: "text", nullable: false, field }], key: [...layouts[0].key, field] };
}

const expired = ({ zone }: Store, { id, table }: Timeline): Failure =>
  new Failure({
    kind: "stop",
    message: `The changes of ${id} before ${zone.format(table.keptFrom!)} (${zone.name}) have expired.`,
    remedy: "Choose a later time, or query the table's zipper or snapshots.",
  });

function outOfRange({ zone }: Store, timeline: Timeline, at: Microseconds): Failure {
  const ranges = timeline
    .exactRanges()
    .map(({ from, through }) => `from ${zone.format(from)} to ${zone.format(through)}`);
  const isAhead = at > (timeline.watermark ?? 0);
  const valid =
    ranges.length > 0 ? `It is known ${ranges.join(", and ")} (${zone.name}).` : "Its first copy is not complete.";
  return new Failure({
    kind: "stop",
    message: `The warehouse does not know ${timeline.id} exactly at ${zone.format(at)}. ${valid}`,
    remedy: isAhead ? "Choose a time that is known, or run `tunnel wait` first." : "Choose a time that is known.",
  });
}
