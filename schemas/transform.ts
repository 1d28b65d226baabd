import type { Value } from "./cells.ts";
import type { Column, Shard } from "./table.ts";

/** Values by column name, spelled as `ColumnKind` says. Reading a column that the table lacks stops the table. */
export type Row = Record<string, Value>;

/** A number, a bigint or a boolean is spelled for its column. */
export type OutputRow = Record<string, Value | number | bigint | boolean>;

/** Nullable unless it is in the key or says otherwise. `scale` is 0 by default for a time, and beside a `precision`. */
export type NewColumn = Omit<Column, "nullable" | "native"> & { nullable?: boolean };

/** Plain data, so that a change to it can be told from a change to the code: only the first copies the table again. */
export interface OutputTable {
  /** Names of input columns, which keep their types, and new columns. All of the input's by default. */
  columns?: (string | NewColumn)[];
  /** Comes after `columns`, or takes the place of the one with its name. */
  add?: NewColumn[];
  drop?: string[];
  /** The input's key by default. No two rows of a shard may come to share one. */
  key?: string[];
}

export class ReroutedRow {
  constructor(
    readonly table: string,
    readonly row: OutputRow,
  ) {}
}

export interface RowContext {
  shard: Shard;
  /** Addresses a row to one of the transform's `reroutes`. */
  to(table: string, row: OutputRow): ReroutedRow;
}

/**
 * Gives a row, several rows, or null for none. It must give the same for the same row every time: it sees backfilled
 * rows and both sides of an update alike, and what it gives for the old side is how the target's row is found.
 */
export type RowFunction<Input = Row> = (
  row: Input,
  context: RowContext,
) => OutputRow | ReroutedRow | (OutputRow | ReroutedRow)[] | null;

export interface Transform<Input = Row> extends OutputTable {
  /** Further tables that rows may go to, by `schema.table`. */
  reroutes?: Record<string, OutputTable>;
  row: RowFunction<Input>;
}

/** Types the default export of a transform module. A function alone keeps the input's columns. */
export const defineTransform = <Input = Row>(transform: Transform<Input> | RowFunction<Input>): Transform<Input> =>
  typeof transform === "function" ? { row: transform } : transform;
