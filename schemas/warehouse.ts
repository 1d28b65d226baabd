import type { Value } from "./cells.ts";
import { Failure, refusal } from "./failure.ts";
import type { Sink } from "./sink.ts";
import type { ColumnKind } from "./table.ts";
import type { Microseconds } from "./time.ts";

/** `2026-10-10`, in the pipeline's time zone. */
export type Day = string;

export const isDay = (given: unknown): given is Day =>
  typeof given === "string" && /^2\d{3}-\d\d-\d\d$/.test(given) && new Date(given).toJSON()?.startsWith(given);

/** A sink that keeps every change, and so can give a table as it was. Tables go by their target's `qualifiedName`. */
export interface Warehouse extends Sink {
  /** Fails with the times that are valid if the table is not known exactly at `at`. */
  flashback(table: string, at: Microseconds): Promise<Flashback>;

  /** Where each table stands with this day. It changes nothing. */
  dayStatus(day: Day): Promise<TableDay[]>;

  /**
   * Builds each of the table's days up to `day` that is missing, outdated or damaged and that its watermark has
   * passed, in order, and compacts their changes.
   * With `again`, also `day` itself if it was built before. Any number of calls may be under way,
   * in any processes; those of one process take turns.
   */
  build(table: string, day: Day, again: boolean, signal?: AbortSignal): Promise<Day[]>;

  /** Marks the day as finished for the whole pipeline. No table is `ready` or `late` for it. */
  finishDay(day: Day, signal?: AbortSignal): Promise<void>;

  isDayFinished(day: Day): Promise<boolean>;

  /** Whether the day is not finished, and some table is not `absent` for it. It is cheap, however many there are. */
  isDayOwed(day: Day): Promise<boolean>;

  /** Of every table, or of one. */
  counts(day: Day, table?: string, signal?: AbortSignal): Promise<TableCounts[]>;

  /** Gives up the damaged files of one table or all. It lists those that it changed, or that wait for a resync. */
  repair(table?: string): Promise<Repair[]>;

  /** The tables of current rows hold all that was delivered up to this time. */
  shownThrough(): Promise<Microseconds>;

  /** The tables whose stored history holds values that the present settings hide. It changes nothing. */
  clearValues(): Promise<ClearValues[]>;

  /**
   * Rewrites the table's history under the present hiding, for good. It is safe to repeat, and a worker finishes it if
   * it is cut short. It leaves out a shard whose new copy has not begun.
   */
  hidePast(table: string, signal?: AbortSignal): Promise<void>;

  /** Removes every trace of rows that the table no longer has, and notes that in the audit. */
  erase(table: string, order: ErasureOrder): Promise<Erased>;

  /** Puts versions from elsewhere before the zipper's first day, in place of any earlier import. It gives their number. */
  importZipper(table: string, order: ZipperImport): Promise<number>;
}

export interface ClearValues {
  table: string;
  /** By their names at the source. */
  columns: string[];
}

export interface ErasureOrder {
  /** Values as flashback prints them, by column. Part of the key will do. */
  key: Record<string, string>;
  shard?: string;
}

export interface Erased {
  changes: number;
  /** A folder of files that were set aside, and may hold the rows too. */
  unsearched?: string;
}

export interface ZipperImport {
  /** Of local Parquet or CSV files. It may hold `*`. */
  path: string;
  /** The columns with a version's first and last day, if they are not named as the zipper's. */
  start?: string;
  end?: string;
  /** Whether `end` is the first day on which a version no longer held. */
  isEndExclusive?: boolean;
  /** Whether columns that the table lacks are left out. */
  skipsOthers?: boolean;
}

export interface Repair {
  table: string;
  /** The days that have lost changes for good. */
  lostDays: Day[];
  /** Whether no snapshot reaches past a loss, so that only a new copy gives the present rows. */
  needsResync: boolean;
}

export const isWarehouse = (sink: Sink): sink is Warehouse => "flashback" in sink;

export interface Flashback {
  /** The columns that the table had then. A merged table's rows end with their shard. */
  columns: { name: string; kind: ColumnKind }[];
  /** Runs as it is in the warehouse's engine. */
  sql: string;
  /** Pages, in the order of the key, spelled as the source spells them. */
  rows(signal?: AbortSignal): AsyncIterable<Value[][]>;
}

export interface TableDay {
  table: string;
  /**
   * - `built`: its tables and counts are there.
   * - `skipped`: a resync spanned the day's end, so it has counts and no snapshot.
   * - `ready`: it can be built.
   * - `late`: the watermark has not passed the day's end.
   * - `absent`: the pipeline did not hold the table at the day's end.
   */
  state: "built" | "skipped" | "ready" | "late" | "absent";
  watermark: Microseconds | undefined;
}

/** Copied rows, changed keys and rows that a TRUNCATE removed count as neither inserted nor deleted. */
export interface Movement {
  inserted: number;
  deleted: number;
  net: number;
  /** False if a resync or a loss left changes out. `inserted` and `deleted` are then the least that there were. */
  exact: boolean;
}

export interface TableCounts extends Movement {
  table: string;
  /** The day's end, or the watermark if that is earlier. */
  through: Microseconds;
  /** The rows at `through`. Null if a resync spanned it. */
  total: number | null;
  /** From the first of the month. */
  month: Movement;
}

/** One warehouse's work on one day. */
export interface NightOrder {
  sink: string;
  day: Day;
  /** The tables that had the day already, and get it anew. */
  rebuilt: string[];
}

/** One table's share of that. */
export interface TableNight {
  sink: string;
  day: Day;
  /** Whether it is built anew if it has the day already. */
  again: boolean;
}

/** What became of a day in one warehouse. The field names are a public contract. */
export interface NightReport {
  sink: string;
  day: Day;
  /** Whether every table has the day, and its `_SUCCESS` file is written. */
  finished: boolean;
  /** How many tables have it. */
  tables: number;
  /** The first of those that lack it. */
  missing: { table: string; message: string; remedy: string }[];
}

export const missingText = ({ sink, day, missing }: NightReport): string[] =>
  missing.map(({ table, message, remedy }) => `${table} lacks ${day} in ${sink}: ${message} ${remedy}`);

export const dayNotHeld = (sink: string, day: Day): Failure =>
  refusal(
    `${sink} held no table of this pipeline at the end of ${day}.`,
    "Name a day on which the first copy was complete.",
  );
