/**
 * While its shards disagree on a column's kind, a merged table keeps that column as text or bytes. Values are spelled as
 * text anyway, so a shard's column is only labelled anew, by what the catalog says of the table that it is written to.
 */
import { Cells } from "../../schemas/cells.ts";
import type { Target } from "../../schemas/sink.ts";
import { type Column, findColumn, isString, type TableDefinition } from "../../schemas/table.ts";
import type { Connection } from "./database.ts";
import type { Dialect, StoredTable } from "./dialect.ts";
import { respell } from "./spelling.ts";
import { named, shadowOf } from "./tables.ts";

/** The shard's columns as its table, or a shadow, takes them. Those that it takes as they are stay the same objects. */
export function asHeldIn(
  dialect: Dialect,
  { definition, merged }: Pick<Target, "definition" | "merged">,
  stored: StoredTable,
): TableDefinition {
  if (!merged) return definition;
  const columns = definition.columns.map((column): Column => {
    const { name, nullable, kind } = column;
    const { holds, type } = findColumn(stored, name) ?? {};
    // PostgreSQL assigns no boolean to a number.
    const isConverted = holds && holds.kind !== kind && (isString(holds) || kind === "boolean");
    return isConverted && type !== dialect.columnType(column, definition) ? { ...holds, name, nullable } : column;
  });
  return { ...definition, columns };
}

/** The shadow that a copy of the shard is filling, with the columns as that takes them. */
export async function findShadow({ dialect, session }: Connection, target: Omit<Target, "phase">) {
  const shadow = shadowOf(target);
  const stored = await session.describe(shadow);
  return stored && named(asHeldIn(dialect, target, stored), shadow);
}

export const convertedNames = (own: TableDefinition, held: TableDefinition): string[] =>
  own.columns.filter((column, index) => column !== held.columns[index]).map(({ name }) => name);

export const haveSameKinds = (first: TableDefinition, second: TableDefinition): boolean =>
  first.columns.every(({ kind }, index) => kind === second.columns[index].kind);

/** Rows that were read as `held`, as the shard spells them. A value that the database converted has its spelling. */
export function inOwnSpelling(cells: Cells, own: Column[], held: Column[]): Cells {
  if (own.every((column, index) => column === held[index])) return cells;
  const spelled = new Cells(cells.byteLength, cells.count);
  for (let cell = 0; cell < cells.count; cell++) {
    const column = own[cell % own.length];
    if (cells.nulls[cell] || isString(column) || column === held[cell % own.length]) spelled.addCell(cells, cell);
    else spelled.addText(respell(cells.text(cell)!, column));
  }
  return spelled;
}
