import type { Value } from "../../schemas/cells.ts";
import type { Column, Index, TableDefinition } from "../../schemas/table.ts";
import type { StoredColumn, TableChange } from "../sql/dialect.ts";
import { isNullable } from "../sql/tables.ts";
import {
  baseType,
  columnType,
  declaredType,
  literal,
  printed,
  quoteName,
  quoteTable,
  quoteText,
  typeName,
  userBase,
} from "./types.ts";
import { addRules, checkClause, dropRules, rulesClause, sequenceStatements } from "./write-rules.ts";

function columnClause(column: Column, table: TableDefinition, fill: Value = null): string {
  const filled = fill === null ? "" : ` DEFAULT ${literal(fill, column, table.engine)}`;
  return `${quoteName(column.name)} ${declaredType(column, table)}${isNullable(column, table) ? "" : " NOT NULL"}${filled}`;
}

/** A plain cast of bytes would read or write escapes. */
export function convertColumn(table: TableDefinition, stored: StoredColumn, column: Column): string[] {
  const [name, to] = [
    quoteName(column.name),
    userBase(column) ? columnType(column, table) : baseType(column, table.engine),
  ];
  const from = stored.holds?.kind === "timestamp" ? "timestamptz" : stored.type;
  const text = from === "bytea" ? `convert_from(${name}, 'UTF8')` : printed(name, from);
  const value = to === "bytea" ? `convert_to(${text}, 'UTF8')` : `${text}::${to}`;
  return [`ALTER TABLE ${quoteTable(table)} ALTER COLUMN ${name} TYPE ${declaredType(column, table)} USING ${value}`];
}

/** A time is printed without the zeros that end its fraction. */
function spelled(name: string, { kind, scale }: Column): string {
  const part = (number: number) => `split_part(${quoteName(name)}::text, '.', ${number})`;
  return /time/.test(kind) && scale
    ? `${part(1)} || '.' || rpad(${part(2)}, ${scale}, '0')`
    : `${quoteName(name)}::text`;
}

const keyClause = ({ key }: TableDefinition): string => `PRIMARY KEY (${key.map(quoteName).join(", ")})`;

const commentOn = (object: string, comment = ""): string =>
  `COMMENT ON ${object} IS ${quoteText(comment.replaceAll("\0", ""))}`;

const columnComment = (table: TableDefinition, { name, comment }: Column): string[] =>
  comment ? [commentOn(`COLUMN ${quoteTable(table)}.${quoteName(name)}`, comment)] : [];

export const createSchema = (schema: string): string => `CREATE SCHEMA IF NOT EXISTS ${quoteName(schema)}`;

export function createTable(table: TableDefinition, indexes: Index[], withoutKey = false): string[] {
  const parts = table.columns.map((column) =>
    [columnClause(column, table), rulesClause(column, table) ?? []].flat().join(" "),
  );
  if (table.key.length > 0 && !withoutKey) parts.push(keyClause(table));
  parts.push(...(table.writeRules?.checks ?? []).map((_, number) => checkClause(table, number)));
  return [
    `CREATE TABLE ${quoteTable(table)} (\n  ${parts.join(",\n  ")}\n)`,
    ...(table.comment ? [commentOn(`TABLE ${quoteTable(table)}`, table.comment)] : []),
    ...table.columns.flatMap((column) => [...columnComment(table, column), ...sequenceStatements(column, table)]),
    ...indexes.flatMap((index) => statementsFor(table, { action: "addIndex", index })),
  ];
}

/** Columns stay in the order in which they were added. */
export const alterTable = (table: TableDefinition, changes: TableChange[]): string[] =>
  changes.flatMap((change) => statementsFor(table, change));

function statementsFor(table: TableDefinition, change: TableChange): string[] {
  const alter = `ALTER TABLE ${quoteTable(table)}`;
  const alterColumn = (name: string) => `${alter} ALTER COLUMN ${quoteName(name)}`;
  switch (change.action) {
    case "add": {
      const { column, fill } = change;
      const dropDefault = fill === null ? [] : [`${alterColumn(column.name)} DROP DEFAULT`];
      return [
        `${alter} ADD COLUMN ${columnClause(column, table, fill)}`,
        ...dropDefault,
        ...columnComment(table, column),
      ];
    }
    case "addLike":
      return [`${alter} ADD COLUMN ${quoteName(change.stored.name)} ${change.stored.type}`];
    case "redefine": {
      const { column, stored, old } = change;
      const type = declaredType(column, table);
      const isSpelled = old && column.kind === "text" && stored.holds?.kind !== "text";
      const value = userBase(column)
        ? `${quoteName(column.name)}::text::${type}`
        : isSpelled && spelled(column.name, old);
      const domains = [old ?? column, column].map(({ native }) => native?.userType && typeName(native.userType, table));
      const isSame = columnType(column, table) === stored.type && domains[0] === domains[1];
      const nullable = isNullable(column, table);
      return [
        ...(isSame ? [] : [`${alterColumn(column.name)} TYPE ${type}${value ? ` USING ${value}` : ""}`]),
        ...(nullable === stored.nullable ? [] : [`${alterColumn(column.name)} ${nullable ? "DROP" : "SET"} NOT NULL`]),
        ...columnComment(table, column),
      ];
    }
    case "dropRules":
      return dropRules(change.stored, table);
    case "addRules":
      return addRules(change.column, table);
    case "addCheck":
      return [`${alter} ADD ${checkClause(table, change.number)} NOT VALID`];
    case "allowNull":
      return [`${alterColumn(change.stored.name)} DROP NOT NULL`];
    case "rename":
      return [`${alter} RENAME COLUMN ${quoteName(change.from)} TO ${quoteName(change.to)}`];
    case "drop":
      return [`${alter} DROP COLUMN ${quoteName(change.name)}`];
    case "dropKey":
    case "dropCheck":
      return [`${alter} DROP CONSTRAINT ${quoteName(change.name)}`];
    case "addKey":
      return [`${alter} ADD ${keyClause(table)}`];
    case "addIndex": {
      // Unnamed, since an index's name must be unique in the whole schema.
      const { kind, columns } = change.index;
      const parts = columns.map(({ name, descending }) => `${quoteName(name)}${descending ? " DESC" : ""}`);
      return [`CREATE ${kind === "unique" ? "UNIQUE " : ""}INDEX ON ${quoteTable(table)} (${parts.join(", ")})`];
    }
    case "dropIndex":
      return [
        `${alter} DROP CONSTRAINT IF EXISTS ${quoteName(change.name)}`,
        `DROP INDEX IF EXISTS ${quoteTable({ schema: table.schema, table: change.name })}`,
      ];
    case "comment":
      return [commentOn(`TABLE ${quoteTable(table)}`, table.comment)];
  }
}
