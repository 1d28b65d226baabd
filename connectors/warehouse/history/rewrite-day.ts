/** The one way in which committed changes are ever altered: to compact, retype, migrate, hide, erase or recover them. */
import { rm } from "node:fs/promises";
import { groupBy } from "../../../schemas/group-by.ts";
import type { Day } from "../../../schemas/warehouse.ts";
import type { Catalog, ChangeTable, DailyTable, DayEntry, Field } from "../catalog.ts";
import { FILE, fileNumber } from "../engines/duckdb-dialect.ts";
import { send } from "../engines/duckdb.ts";
import { allRows } from "../engines/engine.ts";
import { damagedFolder } from "../failures.ts";
import { enterFile, numberingOf, revisionsOnDisk, withFile } from "../integrity/inventory.ts";
import { lastWholeRevision } from "../integrity/strays.ts";
import { parquetName, shortHash } from "../names.ts";
import { dayFolder, partitionsOf, periodFolder } from "../partitions.ts";
import { NO_CONTENTS, sameContents, Surveyor } from "../storage/contents.ts";
import type { Store } from "../store.ts";
import type { SqlType } from "../types.ts";
import { alias, exactRows, shapeOf, subquery, typedRows, unionAll } from "../typing.ts";
import { beginPublication } from "../write/publication.ts";
import type { Staged } from "../write/staging.ts";
import { removeTextFiles } from "./first-format.ts";
import { approvedHidings, hiddenRows } from "./hiding.ts";
import { isTextFile, textToParquet } from "./text-files.ts";

const TYPE_NAMES: Record<string, SqlType> = { VARCHAR: "STRING", INTEGER: "INT", BLOB: "BINARY" };

export interface Rewriting {
  /** A condition on the exact values of the rows that are left out. */
  without?: string;
  signal?: AbortSignal;
}

/** The files that a day is made from. Paths start from their folder. */
interface Input {
  folder: string;
  paths: string[];
  textPaths: string[];
}

class Overtaken extends Error {}

const stagingOf = (store: Store, id: string): string => `${store.folder}/rewrites/${shortHash(id)}`;

/**
 * Writes the day anew, in the table's present form and in few files. One commit then switches it over, and takes along
 * the files that came meanwhile. False if another process changed the day first.
 */
export async function tryRewriteDay(store: Store, id: string, day: Day, how: Rewriting = {}): Promise<boolean> {
  const { files } = store;
  const revisions = (await revisionsOnDisk(files, (await store.read()).table(id)!)).get(day) ?? [];
  const catalog = await store.read();
  const [table, entry] = [catalog.table<DailyTable>(id)!, catalog.day(id, day)];
  const revision = Math.max(entry.revision ?? 0, ...revisions) + 1;
  const folder = `${stagingOf(store, id)}/${day}.${revision}.${crypto.randomUUID()}`;
  let isCommitting = false;
  try {
    const input = await inputOf(store, table, day, entry, revisions);
    const written = await write(store, catalog, id, day, input, folder, how);
    await beginPublication(files, folder);
    isCommitting = true;
    await store.commit(async (latest) => {
      const current = latest.day(id, day);
      if (current.revision !== entry.revision || current.lostThroughEpoch !== entry.lostThroughEpoch)
        throw new Overtaken();
      const from = dayFolder(table, day, entry);
      const late = [...(await files.sizes(from))].flatMap(([path, bytes]) => {
        const { number = -1, checksum, form = 0 } = numberingOf(path) ?? {};
        return number >= entry.numbered && number < current.numbered ? { path, number, form, bytes, checksum } : [];
      });
      if (entry.files + late.length !== current.files) throw new Overtaken();

      latest.setDay(id, day, { ...current, ...NO_CONTENTS, revision, form: undefined, text: undefined });
      const staged = written.map(({ file, contents, form }) => ({
        ...file,
        publishedName: enterFile(latest, file, contents, form),
      }));
      let next: DayEntry = { ...latest.day(id, day), isCompact: true };
      for (const { bytes, checksum, form } of late) next = withFile(next, { files: 1, bytes, checksum }, form);
      latest.setDay(id, day, next);
      const paths = late.sort((first, second) => first.number - second.number).map(({ path }) => path);
      return { folder, redefined: [], files: staged, replaced: { table: id, days: [day], late: { from, paths } } };
    });
    return true;
  } catch (error) {
    if (isCommitting && !(error instanceof Overtaken)) throw error;
    await files.remove(folder);
    if (error instanceof Overtaken || (await store.read()).day(id, day).revision !== entry.revision) return false;
    throw error;
  }
}

/** Fails unless they are the files that were committed. */
async function inputOf(
  store: Store,
  table: DailyTable,
  day: Day,
  entry: DayEntry,
  revisions: number[],
): Promise<Input> {
  const { files } = store;
  const surveyor = new Surveyor(files, "bytes");
  const later = revisions.filter((revision) => revision > (entry.revision ?? 0));
  const stray = await lastWholeRevision(files, table, day, later);
  if (stray) {
    // The journal comes from a backup, since which the day was rewritten. Its rows say which files they came in.
    const folder = dayFolder(table, day, stray);
    const found = await surveyor.contentsOf(folder, (path) => stray.paths.includes(path));
    const checksum = stray.paths.reduce((sum, path) => (sum + numberingOf(path)!.checksum) >>> 0, 0);
    if (!sameContents(found, { ...found, files: stray.paths.length, checksum })) throw damagedFolder(store, folder);
    return { folder, paths: stray.paths, textPaths: [] };
  }

  const folder = dayFolder(table, day, entry);
  const found = await surveyor.contentsOf(folder, (path) => (numberingOf(path)?.number ?? -1) < entry.numbered);
  if (!sameContents(found, entry)) throw damagedFolder(store, folder);
  const text = entry.text && (await new Surveyor(files, "sizes").contentsOf(entry.text.folder, isTextFile));
  if (text && !sameContents(text, entry.text!)) throw damagedFolder(store, entry.text!.folder);
  return { folder, paths: found.paths, textPaths: text?.paths ?? [] };
}

async function write(
  store: Store,
  catalog: Catalog,
  id: string,
  day: Day,
  input: Input,
  staging: string,
  { without, signal }: Rewriting,
): Promise<Staged["files"]> {
  const { duckdb, files } = store;
  const { dialect } = duckdb;
  const [table, entry] = [catalog.table(id)!, catalog.day(id, day)];
  const [shape, folders] = [shapeOf(table.fields), input.paths.length > 0 ? [input.folder] : []];
  const numberField = table.fields.findIndex(({ holds }) => holds === "file number");

  /** The text of the first release has the form 0, and counts as file -1. */
  function rowsOf(patterns: string[], stored: Field[], form: number): string {
    let relation = dialect.parquet(patterns, stored);
    if (numberField >= 0 && form > 0) {
      const name = dialect.name(stored[numberField].name);
      relation = `(SELECT * REPLACE (COALESCE(${name}, ${fileNumber(FILE)}) AS ${name}) FROM ${relation})`;
    }
    const sql = exactRows(dialect, relation, stored, shape);
    const rows = numberField >= 0 && form === 0 ? `SELECT * REPLACE (-1 AS ${alias(numberField)}) FROM (${sql})` : sql;
    return hiddenRows(store, dialect, table, approvedHidings(store, catalog, id, form), rows, shape);
  }
  async function storedFields(patterns: string[], form: number): Promise<Field[]> {
    if (form === table.form) return table.fields;
    const sql = `DESCRIBE FROM read_parquet([${patterns.join(", ")}], union_by_name = true, hive_partitioning = false)`;
    const types = (await allRows(duckdb.query({ sql, folders }, signal))).map(([, type]) => type!);
    return table.fields
      .slice(0, types.length)
      .map((field, index) => ({ ...field, type: TYPE_NAMES[types[index]] ?? types[index] }));
  }

  const conditions = [
    numberField < 0 ? "true" : `${alias(numberField)} < ${entry.numbered}`,
    ...(without ? [`NOT COALESCE(${without}, false)`] : []),
  ];
  const [written, token]: [Staged["files"], string] = [[], shortHash(staging)];
  for (const partition of partitionsOf(day, [...input.paths, ...input.textPaths])) {
    const isInside = (path: string) => `/${path}`.startsWith(`${periodFolder(partition)}/`);
    const parts: string[] = [];
    for (const [form, paths] of groupBy(input.paths.filter(isInside), (path) => numberingOf(path)!.form)) {
      const patterns = paths.map((path) => dialect.pattern(`${input.folder}/${path}`));
      parts.push(rowsOf(patterns, await storedFields(patterns, form), form));
    }
    const converted = duckdb.scratch.newPath();
    try {
      const texts = input.textPaths.filter(isInside).map((path) => `${entry.text!.folder}/${path}`);
      if (texts.length > 0) {
        if (!(await textToParquet(store, texts, table.text!, converted)))
          throw damagedFolder(store, entry.text!.folder);
        parts.push(rowsOf([dialect.file(converted)], table.text!.fields, 0));
      }
      const kept = `SELECT * FROM ${subquery(unionAll(parts), "u")} WHERE ${conditions.join(" AND ")}`;
      const query = { sql: typedRows(dialect, kept, shape, await store.engine.skipsHours()), folders };
      await duckdb.withParquet(query, { fields: table.fields, signal }, async (made) => {
        for (const file of made.filter(({ rows }) => rows > 0)) {
          const name = parquetName(`f${table.form}-${token}`, written.length, file);
          const contents = await send(files, file, `${staging}/${name}`);
          written.push({ file: { table: id, name, ...partition }, form: table.form, contents });
        }
      });
    } finally {
      await rm(converted, { force: true });
    }
  }
  return written;
}

/** Removes the folders that rewriting has replaced, and what rewritings that can no longer commit have staged. */
export async function removeReplacedDays(store: Store, id: string): Promise<void> {
  const { files } = store;
  const catalog = await store.read();
  const table = catalog.table<DailyTable | ChangeTable>(id)!;
  if (table.text) return;
  const revisionOf = (day: Day) => catalog.day(id, day).revision ?? 0;
  for (const [day, revisions] of await revisionsOnDisk(files, table)) {
    for (const revision of revisions.toReversed())
      if (revision < revisionOf(day)) await files.remove(dayFolder(table, day, { revision }));
  }
  for (const name of (await files.list(stagingOf(store, id))) ?? []) {
    const [day, revision] = name.split(".");
    if (Number(revision) <= revisionOf(day)) await files.remove(`${stagingOf(store, id)}/${name}`);
  }
  await removeTextFiles(store, table);
}
