import type { DailyTable, Field, SqlTable } from "../catalog.ts";
import type { DayRange } from "../partitions.ts";
import type { Contents } from "../storage/contents.ts";
import type { SqlType } from "../types.ts";

export type Row = (string | null)[];

export type ColumnarFormat = "orc" | "parquet";

/** Columnar files in a folder of their own. They are written once. Part of the stored format. */
export interface Dataset {
  database: string;
  folder: string;
  fields: Field[];
  format: ColumnarFormat;
  /** This and `form` are absent if an earlier release wrote it. */
  contents?: Contents;
  /** The change table's, when it was written. */
  form?: number;
  /** The `keyOf` each hiding that it was written with, and that was not yet approved for the table's history. */
  hidden?: string[];
}

export interface Query {
  sql: string;
  /** Those that it names through `Dialect.dataset`. */
  datasets?: Dataset[];
  /** Any others whose files it reads. */
  folders?: string[];
  /** For a statement that Hive runs only in the current database. */
  database?: string;
}

/** All that differs between the engines' queries. */
export interface Dialect {
  /** Whether the text of a query reaches a server's log, so that it must hold no secret. */
  readonly isLogged: boolean;
  name(identifier: string): string;
  /** NULL if either is. */
  concat(first: string, second: string): string;
  text(value: string): string;
  /** NULL for a value that the type cannot hold. */
  tryCast(value: string, type: SqlType): string;
  bytesOfBase64(text: string): string;
  /** In hexadecimal. */
  sha256(text: string): string;
  /** Something to select from, with the table's fields: the days in `range`, whose files lie in `folders`. */
  days(table: DailyTable, range: DayRange, folders: string[]): string;
  /** Something to select from, in a query that lists the dataset. */
  dataset(dataset: Dataset): string;
  /** Something to select from, which needs no preparation: one partition of a snapshot table, with the table's fields. */
  snapshot(table: SqlTable, dt: string, dataset: Dataset): string;
}

/** Runs SQL over the warehouse's files. */
export interface Engine {
  readonly dialect: Dialect;
  readonly columnarFormat: ColumnarFormat;
  /** Fails if the engine cannot be reached. */
  ping(): Promise<void>;
  /** Whether it reads a time that its zone skips, as for daylight saving, as a later one. It never fails. */
  skipsHours(): Promise<boolean>;
  /** Pages of rows. Numbers are exact text. */
  query(query: Query, signal?: AbortSignal): AsyncIterable<Row[]>;
  /** The query gives the dataset's fields, in order. */
  write(dataset: Dataset, query: Query, signal?: AbortSignal): Promise<void>;
  /** One of its queries as a user would run it, if that differs. */
  forUsers?(sql: string): string;
  close(): Promise<void>;
}

export async function allRows(pages: AsyncIterable<Row[]>): Promise<Row[]> {
  const rows: Row[] = [];
  for await (const page of pages) rows.push(...page);
  return rows;
}
