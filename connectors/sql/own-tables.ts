/** What the sink's own tables have in common. The version of a layout is in its table's name. */
import { Cells } from "../../schemas/cells.ts";
import type { Column, TableDefinition } from "../../schemas/table.ts";
import type { Connection, Database } from "./database.ts";
import { Rows, type RowTable } from "./rows.ts";

/** Their columns are described as a MySQL source's are. */
const ENGINE = "mysql";

export const textColumn = (name: string, length?: number): Column => ({ name, kind: "text", length, nullable: false });

export const ownTable = (table: string, key: Column[], others: Column[], comment: string): TableDefinition => ({
  engine: ENGINE,
  schema: "data_tunnel",
  table,
  columns: [...key, ...others],
  key: key.map(({ name }) => name),
  indexes: [],
  foreignKeys: [],
  comment,
});

export function rowTableOf(table: TableDefinition): RowTable {
  const fields = table.columns.map((column, cell) => ({ ...column, cell }));
  return { name: table, source: ENGINE, fields, key: fields.slice(0, table.key.length) };
}

export const compare = ({ dialect }: Database, column: Column, operator: string, value: string): string =>
  `${dialect.quote(column.name)} ${operator} ${dialect.literal(value, column, ENGINE)}`;

export function rowsOf(values: (string | null)[][]): Rows {
  const [cells, rows] = [new Cells(), new Rows()];
  for (const row of values) {
    rows.add(cells, cells.count);
    for (const value of row) cells.addValue(value);
  }
  return rows;
}

/** Upserts the rows, but deletes by its key each whose last value is null. */
export async function writeRows({ session }: Connection, table: RowTable, rows: (string | null)[][]): Promise<void> {
  const deleted = rows.filter((row) => row.at(-1) === null);
  const written = rows.filter((row) => row.at(-1) !== null);
  if (deleted.length > 0) await session.deleteByKey(table, rowsOf(deleted));
  if (written.length > 0) await session.upsert(table, rowsOf(written));
}

/** These columns of the rows that meet the condition. */
export async function readRows({ session }: Connection, table: TableDefinition, columns: Column[], condition: string) {
  const rows: string[][] = [];
  for await (const cells of session.read({ ...table, columns }, condition)) {
    for (let cell = 0; cell < cells.count; cell += columns.length) rows.push(cells.row(cell, columns) as string[]);
  }
  return rows;
}
