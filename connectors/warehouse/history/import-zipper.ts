import { refusal } from "../../../schemas/failure.ts";
import { addDays } from "../../../schemas/time.ts";
import type { ZipperImport } from "../../../schemas/warehouse.ts";
import { datasetRows, FIRST_DAY, LAST_DAY, writeDataset, zipperShape } from "../build/datasets.ts";
import { noteDamagedBuilds } from "../build/days.ts";
import { tryShowBuilds } from "../build/show.ts";
import { clipped, versionsOn, zipperQuery } from "../build/zipper-query.ts";
import { bookkeepingField } from "../catalog.ts";
import { DuckdbFailure } from "../engines/duckdb.ts";
import { allRows } from "../engines/engine.ts";
import { columnName, folderOf } from "../names.ts";
import type { Timeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import { zipperTable } from "../tables.ts";
import { alias, exactSlots, exactType, type Shape, subquery, unionAll, widened } from "../typing.ts";
import { hiddenRows, presentHidings } from "./hiding.ts";
import { renew, renewedTimeline } from "./renew.ts";

/** The versions are kept apart too, so that a zipper which is built anew still has them. It gives how many there are. */
export async function importZipper(store: Store, id: string, order: ZipperImport): Promise<number> {
  const { engine, duckdb } = store;
  await renew(store, id);
  const log = store.buildLog((await renewedTimeline(store, id)).table);
  return log.builders(store.building, async () => {
    for (;;) {
      const isDamaged = await noteDamagedBuilds(store, id);
      const [builds, timeline] = [await log.read(), await renewedTimeline(store, id)];
      const [{ zipper }, { table }] = [builds, timeline];
      if (!zipper || isDamaged)
        throw refusal(`${id} has no whole zipper to carry that history on.`, "Import it after the table's next build.");
      const [shape, parent] = [zipperShape(table, store.settings.zipperColumns), folderOf(zipperTable(table))];
      const sql = clipped(shape, await versionsIn(store, timeline, shape, order), {
        through: addDays(zipper.from, -1),
      });
      const imported = await writeDataset(store, table, builds, { parent, shape, engine: duckdb }, { sql }).catch(
        (error: unknown) => Promise.reject(unreadable(error, order)),
      );

      const own = clipped(shape, datasetRows(store, timeline, zipper.dataset, shape), { from: zipper.from });
      const versions = unionAll([own, datasetRows(store, timeline, imported, shape)]);
      const joined = zipperQuery(table, shape, zipper.from, versionsOn(own, zipper.from), versions, zipper.through);
      const { format, hidden } = zipper.dataset;
      const query = { sql: joined, datasets: [zipper.dataset, imported] };
      const dataset = await writeDataset(store, table, builds, { parent, shape, format, hidden }, query);
      [builds.imported, builds.zipper] = [
        { ...imported, hidden },
        { ...zipper, dataset },
      ];
      builds.markUnshown(zipper.through);
      if (!(await log.tryCommit(builds))) continue;
      while (!(await tryShowBuilds(store, id, log, await log.read(), { spared: zipper.dataset })));
      const count = `SELECT COUNT(*) FROM ${engine.dialect.dataset(imported)} d`;
      return Number(await allRows(engine.query({ sql: count, datasets: [imported] })));
    }
  });
}

const unreadable = (error: unknown, { path }: ZipperImport): unknown =>
  error instanceof DuckdbFailure && (error.isAboutData || error.message.includes("IO Error"))
    ? refusal(
        `${path} cannot be read as the zipper's columns. ${error.message}`,
        "Name Parquet files, or CSV files with a header. Each value must fit its column, and each version needs a first day.",
      )
    : error;

/** The files' rows, exact and under the table's present hiding. */
async function versionsIn(store: Store, timeline: Timeline, shape: Shape, order: ZipperImport): Promise<string> {
  const [{ duckdb }, { id, table, catalog }] = [store, timeline];
  const { dialect } = duckdb;
  const relation = /\.csv(\.gz)?$/i.test(order.path)
    ? `read_csv(${dialect.text(order.path)}, header = true, all_varchar = true, allow_quoted_nulls = false)`
    : `read_parquet(${dialect.text(order.path)}, union_by_name = true, hive_partitioning = false)`;
  const described = await allRows(duckdb.query({ sql: `DESCRIBE FROM ${relation}` })).catch((error: unknown) =>
    Promise.reject(unreadable(error, order)),
  );
  const given = new Map(described.map(([name, type]) => [columnName(name!, new Set()), { name: name!, type: type! }]));
  const take = (wanted: string) => {
    const key = columnName(wanted, new Set());
    const column = given.get(key);
    given.delete(key);
    if (!column) return undefined;
    const name = dialect.name(column.name);
    return `CAST(${column.type === "BLOB" ? `base64(${name})` : column.type === "BOOLEAN" ? `${name}::INT` : name} AS STRING)`;
  };
  const missing = (name: string): never => {
    throw refusal(`${order.path} has no column ${name}.`, "Add it, or name the days' columns with --start and --end.");
  };
  const day = (name: string) =>
    `CAST(try_strptime(left(${take(name) ?? missing(name)}, 10), ['%Y-%m-%d', '%Y%m%d']) AS DATE)`;

  const shards = [...catalog.histories(id).keys()];
  const key = table.layouts.at(-1)!.key.map(alias);
  const values = exactSlots(shape).map(({ alias: name, field }) => {
    if (name === FIRST_DAY) return `COALESCE(${day(order.start ?? field.name)}, error('no first day')) AS ${name}`;
    if (name === LAST_DAY) {
      const column = given.get(columnName(order.end ?? field.name, new Set()))?.name ?? "";
      const last = `${day(order.end ?? field.name)} - ${Number(order.isEndExclusive ?? false)}`;
      return `if(${dialect.name(column)} IS NULL, DATE '9999-12-31', COALESCE(${last}, error('no last day'))) AS ${name}`;
    }
    const text = take(field.name);
    if (name === alias(bookkeepingField(table, "shard")))
      return `${text ?? (table.merged ? missing(field.name) : dialect.text(shards.at(-1)!))} AS ${name}`;
    if (text === undefined)
      return `CAST(NULL AS ${exactType(field)}) AS ${key.includes(name) ? missing(field.name) : name}`;
    const value = field.type === "DATE" ? `left(${text}, 10)` : text;
    return `${widened(dialect, value, { type: "STRING" }, field)} AS ${name}`;
  });
  if (given.size > 0 && !order.skipsOthers) {
    const names = Array.from(given.values(), ({ name }) => name).join(", ");
    throw refusal(`${id} has no columns ${names}.`, "Rename them in the files, or leave them out with --skip-others.");
  }
  const sql = `SELECT * FROM ${subquery(`SELECT ${values.join(", ")} FROM ${relation}`, "i")} WHERE ${FIRST_DAY} <= ${LAST_DAY}`;
  return hiddenRows(store, dialect, table, presentHidings(store, catalog, id), sql, shape);
}
