import { createReadStream } from "node:fs";
import { posix } from "node:path";
import { parquetWriteBuffer } from "hyparquet-writer";
import type { Builds } from "../build/builds.ts";
import type { DailyTable, SqlTable } from "../catalog.ts";
import { DuckdbDialect, FILE } from "../engines/duckdb-dialect.ts";
import type { LocalParquet } from "../engines/duckdb.ts";
import { folderOf, shortHash } from "../names.ts";
import { DAY_COLUMN, dayConditions, type DayRange, PERIOD_COLUMN, partitionColumns } from "../partitions.ts";
import { REWRITTEN, WHOLE_FILE } from "../partitions.ts";
import { showCurrentView } from "../read/current-view.ts";
import { type Files, replaceFile, replaceText } from "../storage/files.ts";
import type { Store } from "../store.ts";
import type { ColumnarTable, Committed, Registry } from "./registry.ts";

/** In each table's folder: the statements that make it a view in a user's own DuckDB. */
const VIEW_FILE = "_view.sql";
/** DuckDB finds no columns where there is no file at all, so each database has an empty one. */
const emptyFileOf = (table: SqlTable): string => `${posix.dirname(folderOf(table))}/_empty.parquet`;

/** No field of a table has the id 0. */
function emptyFile(): Buffer {
  const nothing = { name: "nothing", type: "INT32", repetition_type: "OPTIONAL", field_id: 0 } as const;
  const schema = [{ name: "root", num_children: 1 }, nothing];
  return Buffer.from(parquetWriteBuffer({ schema, columnData: [{ name: nothing.name, data: [] }] }));
}

/** For queries that are kept, and so must find the files that come later. */
class ViewDialect extends DuckdbDialect {
  /** Of each day, the last folder that is whole hides those that it was made from. */
  wholeTable(table: DailyTable): string {
    const folder = folderOf(table);
    const part = (path: string, pattern: string) => `regexp_extract(${path}, '${pattern}', 1)`;
    const dayOf = (path: string) => part(path, `.*/${DAY_COLUMN}=([0-9-]+)`);
    const revisionOf = (path: string) =>
      `COALESCE(TRY_CAST(${part(path, `.*/${DAY_COLUMN}=[0-9-]+[.]?([0-9]*)`)} AS INT), 0)`;
    const partitions = partitionColumns(table.format).map(
      (column) => `${column === DAY_COLUMN ? dayOf(FILE) : part(FILE, `.*/${PERIOD_COLUMN}=([0-9]+)`)} AS ${column}`,
    );
    const patterns = ["", `${REWRITTEN}/`].map((root) => this.pattern(folder, `${root}${DAY_COLUMN}=*/**/*.parquet`));
    return `(SELECT c.* EXCLUDE (${FILE}), ${partitions.join(", ")}
FROM ${this.parquet([this.pattern(emptyFileOf(table)), ...patterns], table.fields, true)} c
LEFT JOIN (SELECT ${dayOf("file")} AS "the day", MAX(${revisionOf("file")}) AS "its revision"
  FROM glob(${this.pattern(folder, `${REWRITTEN}/*/${WHOLE_FILE}`)}) GROUP BY ALL) ON "the day" = ${dayOf(FILE)}
WHERE ${revisionOf(FILE)} = COALESCE("its revision", 0))`;
  }

  override days(table: DailyTable, range: DayRange): string {
    return `(SELECT * FROM ${this.wholeTable(table)} WHERE ${dayConditions(table.format, range)})`;
  }
}

/** DuckDB has no catalog that processes share, so each table is a file of statements that users read. */
export class DuckdbViews implements Registry {
  readonly sparesReplacedFiles = false;
  readonly storesCurrentRows = false;
  private readonly dialect: ViewDialect;
  /** By path: the writing of those that this process has needed. */
  private readonly emptyFiles = new Map<string, Promise<void>>();

  constructor(private readonly files: Files) {
    this.dialect = new ViewDialect(files.address);
  }

  statements(table: DailyTable): string[] {
    return this.viewStatements(table, this.dialect.wholeTable(table));
  }

  async define({ table }: Committed): Promise<void> {
    const path = emptyFileOf(table);
    if (!this.emptyFiles.has(path)) {
      const written = replaceFile(this.files, path, [emptyFile()]);
      this.emptyFiles.set(path, written);
      written.catch(() => this.emptyFiles.delete(path));
    }
    await this.emptyFiles.get(path);
    await this.writeView(table, this.dialect.wholeTable(table));
  }

  // A view finds its files by their folders.
  async ping(): Promise<void> {}
  async reserve(): Promise<void> {}
  async showPartitions(): Promise<void> {}
  async showDays(): Promise<void> {}
  async shownPartitions(): Promise<undefined> {}

  async showDatasets(table: ColumnarTable, _changed: string[], beforeDropping?: () => Promise<void>): Promise<void> {
    if ("dataset" in table) return this.writeView(table, this.dialect.dataset(table.dataset));
    const days = [...table.partitions].map(
      ([dt, dataset]) => `SELECT *, '${dt}' AS ${DAY_COLUMN} FROM ${this.dialect.snapshot(table, dt, dataset)}`,
    );
    await this.writeView(table, `(${days.join("\nUNION ALL ")})`);
    await beforeDropping?.();
  }

  async showPart(table: SqlTable, part: string, { path }: LocalParquet): Promise<void> {
    await replaceFile(this.files, `${folderOf(table)}/${part}.parquet`, createReadStream(path));
    const files = this.dialect.pattern(folderOf(table), "*.parquet");
    await this.writeView(table, `read_parquet(${files}, hive_partitioning = false)`);
  }

  /** A view that a user loaded before a TRUNCATE or a resync would show the wrong rows, so it checks that it is the latest. */
  showCurrent(store: Store, id: string, builds?: Builds): Promise<void> {
    const { dialect } = this;
    return showCurrentView(store, id, builds, dialect, async (table, sql) => {
      const [version, file] = [shortHash(sql), dialect.pattern(`${folderOf(table)}/${VIEW_FILE}`)];
      const advice = dialect.text(`This view is outdated. Read ${folderOf(table)}/${VIEW_FILE} again.`);
      const isLatest = `SELECT if(contains(content, '${version}'), true, error(${advice})) FROM read_text(${file})`;
      await this.writeView(table, `(SELECT * FROM (${sql}) WHERE (${isLatest}))`);
    });
  }

  private viewStatements({ database, name, fields }: SqlTable, relation: string): string[] {
    const { dialect } = this;
    const view = `${dialect.name(database)}.${dialect.name(name)}`;
    const comments = fields.flatMap(({ name, comment }) => {
      const text = comment && dialect.text(comment.replace(/\p{Cc}|\uFEFF/gu, " "));
      return text ? [`COMMENT ON COLUMN ${view}.${dialect.name(name)} IS ${text}`] : [];
    });
    return [
      `CREATE SCHEMA IF NOT EXISTS ${dialect.name(database)}`,
      `CREATE OR REPLACE VIEW ${view} AS SELECT * FROM ${relation}`,
      ...comments,
    ];
  }

  private writeView(table: SqlTable, relation: string): Promise<void> {
    const statements = this.viewStatements(table, relation);
    return replaceText(this.files, folderOf(table), VIEW_FILE, `${statements.join(";\n")};\n`);
  }
}
