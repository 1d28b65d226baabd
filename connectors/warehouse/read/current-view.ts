import type { Builds } from "../build/builds.ts";
import { type ChangeTable, originalsField, type SqlTable } from "../catalog.ts";
import type { Dialect } from "../engines/engine.ts";
import type { Store } from "../store.ts";
import { currentTable, selects } from "../tables.ts";
import { fieldsOf, type Shape, shapeOf, typedRows } from "../typing.ts";
import { isLost } from "./base.ts";
import { layoutOf } from "./flashback.ts";
import { hiddenState, shownBase } from "./state.ts";
import { END_OF_TIME, readTimeline, type Timeline } from "./timeline.ts";

/** Whether users get a table of its current rows. They do from the end of its first copy on. */
export const hasCurrentTable = ({ settings }: Store, { id, table }: Timeline): boolean =>
  table.founded && !table.text && selects(settings.currentTables, id);

/** The columns that the table has now, and its originals if one of them can have any. */
export function currentShape(timeline: Timeline): Shape {
  const { table } = timeline;
  const fields = layoutOf(table, timeline.runsAt(END_OF_TIME)).columns.map(({ field }) => field);
  const hasOriginals = fields.some((field) => table.fields[field].listedAs !== undefined);
  return shapeOf(table.fields, hasOriginals ? [...fields, originalsField(table)] : fields);
}

export const claimCurrent = (store: Store, id: string, table: ChangeTable): Promise<void> =>
  store.claim(currentTable(table), `the current rows of ${id}`);

/** Has `show` store the query for the table's current rows, until what it stored is the latest. */
export async function showCurrentView(
  store: Store,
  id: string,
  builds: Builds | undefined,
  dialect: Dialect,
  show: (view: SqlTable, sql: string) => Promise<void>,
): Promise<void> {
  for (let shown; ;) {
    const timeline = await readTimeline(store, id);
    if (!hasCurrentTable(store, timeline)) return;
    const { table } = timeline;
    const runs = timeline.runsAt(END_OF_TIME);
    const known = builds ?? (await store.buildLog(table).read());
    const base = await shownBase(store, timeline, known, END_OF_TIME, { dialect, depth: "sizes" });
    if (isLost(timeline, runs, END_OF_TIME, base)) return;
    const shape = currentShape(timeline);
    const sql = typedRows(dialect, hiddenState(store, timeline, runs, END_OF_TIME, base, dialect).sql, shape);
    if (sql === shown) return;
    if (shown === undefined) await claimCurrent(store, id, table);
    await show({ ...currentTable(table), fields: fieldsOf(shape), comment: table.comment }, (shown = sql));
  }
}
