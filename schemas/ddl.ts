import type { Value } from "./cells.ts";
import type { PartitionRows } from "./row-set.ts";
import type { TableDefinition, TableName } from "./table.ts";

/** What the rows that existed before an ALTER hold in one column after it. */
export type ColumnOrigin =
  /**
   * The old column of that name. `converted` says that the source may have changed values, as by rounding. With
   * `padded` it has not: they are the same numbers or moments, spelled with more zeros.
   */
  | { from: string; converted?: boolean; padded?: boolean; limits?: Limits; printed?: Printing }
  /** The same value in every row. */
  | { fill: Value };

/**
 * A column whose old values were all within these is unchanged. Otherwise it is `converted` if it says so, and else
 * unknown. That is settled before a sink hears of it.
 */
export interface Limits {
  notNull?: boolean;
  /** Of an integer. */
  range?: [least: string, most: string];
  characters?: number;
  labels?: string[];
}

/**
 * Of a floating-point number that was `converted` to text, which no sink is left to repeat. Zero, and a number whose
 * size is in the range, have no exponent and are rounded half to even. The text of any other is unknown.
 */
export interface Printing {
  range: [least: number, below: number];
  /** The most that are significant. */
  digits?: number;
  /** Exactly so many follow the point. */
  scale?: number;
}

export type DdlAction = "CREATE_TABLE" | "ALTER_TABLE" | "RENAME_TABLE" | "TRUNCATE_TABLE" | "DROP_TABLE";

/** What a statement did to one followed table. */
export type TableEffect = { table: TableName } & (
  | { action: "CREATE_TABLE"; definition: TableDefinition }
  /** `origins` has one entry for each column of `definition`. A statement that has `removed` rows changes no column. */
  | { action: "ALTER_TABLE"; definition: TableDefinition; origins: ColumnOrigin[]; removed?: PartitionRows }
  /** The followed table `from` was renamed to this name, in place of any table that had it. */
  | { action: "MOVED_IN"; definition: TableDefinition; from: TableName }
  | { action: "TRUNCATE_TABLE" }
  /** After either, no table has this name. `mayBeSwap` is the source's own note. */
  | { action: "DROP_TABLE" | "RENAME_TABLE"; mayBeSwap?: true }
  /** Only `sourceState` changed, so sinks hear nothing. */
  | { action: "SOURCE_STATE"; definition: TableDefinition }
  /** The log cannot say what the rows are now. The reader follows the table no further. */
  | { action: "UNKNOWN"; reason: string }
);

/** `table` got the rows or the columns of `from`, as by a rename. Neither need be followed, or replicable. */
export interface Derivation {
  table: TableName;
  /** By its name before the statement. */
  from: TableName;
  /** The statement did nothing if `table` existed. */
  conditional?: boolean;
  /** The statement did nothing to `from` but rename it. */
  isRename?: boolean;
  /** Of `table`, if `from` is followed, and was renamed to it or is the model on which it was created empty. */
  definition?: TableDefinition;
}

/** A statement in the log, or another event whose effect on a table the log does not spell out. */
export interface Ddl {
  /** With every password and row value taken out. Empty when the source only has a new `sourceState` to store. */
  statement: string;
  /** The default schema of the connection that ran it. */
  schema: string;
  /** Every table that it names, followed or not. A rename lists both the old and the new name. */
  named: { action: DdlAction; table: TableName }[];
  derived?: Derivation[];
  /** At most one for each followed table whose own position lies before the statement. */
  effects: TableEffect[];
}
