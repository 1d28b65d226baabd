/** What snapshots and zippers have in common. */
import type { WarehouseSettings } from "../../../schemas/config/warehouse.ts";
import { bookkeepingField, type ChangeTable, dataFields, originalsField } from "../catalog.ts";
import type { Dataset, Engine, Query } from "../engines/engine.ts";
import { approvedHidings, hiddenRows, notYetIn } from "../history/hiding.ts";
import { columnName } from "../names.ts";
import { stateFields } from "../read/state-query.ts";
import type { Timeline } from "../read/timeline.ts";
import { contentsOf } from "../storage/contents.ts";
import type { Store } from "../store.ts";
import { exactRows, fieldsOf, type Shape, shapeOf, typedRows } from "../typing.ts";
import type { Builds } from "./builds.ts";

export const STILL_CURRENT = "9999-12-31";
/** A version's days, in a query. */
export const [FIRST_DAY, LAST_DAY] = ["first_day", "last_day"];

const withOriginals = (table: ChangeTable, fields: number[]): Shape =>
  shapeOf(
    table.fields,
    [...fields, originalsField(table)].sort((first, second) => first - second),
  );

export const snapshotShape = (table: ChangeTable): Shape => withOriginals(table, stateFields(table));

/** As in the other tables, columns that came later follow the bookkeeping, so that fields are only ever appended. */
export function zipperShape(table: ChangeTable, { start, end }: WarehouseSettings["zipperColumns"]): Shape {
  const taken = new Set([start, end, ...table.fields.map(({ name }) => name)]);
  const shape = withOriginals(table, dataFields(table)).toSpliced(
    table.firstMark,
    0,
    ...shapeOf(table.fields, [bookkeepingField(table, "shard")]),
  );
  for (const slot of shape)
    if ([start, end].includes(slot.field.name))
      slot.field = { ...slot.field, name: columnName(slot.field.name, taken) };
  return shape.toSpliced(
    table.firstMark + 1,
    0,
    { alias: FIRST_DAY, field: { name: start, type: "DATE", comment: "The first day at whose end the row was so" } },
    { alias: LAST_DAY, field: { name: end, type: "DATE", comment: `The last such day, or ${STILL_CURRENT}` } },
  );
}

/** Its exact rows, as they would be if it had the table's present form. */
export function datasetRows(
  store: Store,
  { id, table, catalog }: Timeline,
  dataset: Dataset,
  shape: Shape,
  dialect = store.engine.dialect,
  relation = dialect.dataset(dataset),
): string {
  const hidings = notYetIn(dataset.hidden, approvedHidings(store, catalog, id, dataset.form));
  return hiddenRows(store, dialect, table, hidings, exactRows(dialect, relation, dataset.fields, shape), shape);
}

interface DatasetOrder extends Pick<Partial<Dataset>, "format" | "hidden"> {
  parent: string;
  shape: Shape;
  engine?: Engine;
}

/** Writes the query's exact rows to a new folder in `parent`. */
export async function writeDataset(
  store: Store,
  { database, form }: ChangeTable,
  { revision }: Builds,
  { parent, shape, hidden, engine = store.engine, format = engine.columnarFormat }: DatasetOrder,
  query: Query,
  signal?: AbortSignal,
): Promise<Dataset> {
  const { files } = store;
  // The revision in its name shows when a folder can no longer be committed.
  const folder = `${parent}/r${revision}-${crypto.randomUUID().slice(0, 8)}`;
  const dataset = {
    database,
    fields: fieldsOf(shape),
    format,
    folder,
    form,
    hidden: hidden?.length ? hidden : undefined,
  };
  await files.makeFolder(folder);
  const sql = typedRows(engine.dialect, query.sql, shape, await engine.skipsHours());
  await engine.write(dataset, { ...query, sql }, signal);
  // On Tez, each branch of a UNION writes a folder of its own, which Spark and Trino would pass over.
  for (const path of (await files.sizes(folder)).keys())
    if (path.includes("/")) await files.move(`${folder}/${path}`, `${folder}/${path.replaceAll("/", "_")}`);
  return { ...dataset, contents: await contentsOf(files, folder, "bytes") };
}
