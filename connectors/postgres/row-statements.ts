import type { Column, Engine } from "../../schemas/table.ts";
import { type Field, removalOf, type RowTable } from "../sql/rows.ts";
import { baseType, literal, printed, quoteName, quoteTable } from "./types.ts";

/** A statement whose parameters are arrays, one for each of `fields`. */
export interface ArrayStatement {
  text: string;
  fields: Field[];
}

/** With the type that its column has in the target, without bounds. */
type TypedField = Field & { storedType?: string };

/** The rows of the arrays as the table `given`, and each field's value in them. */
function given({ source }: RowTable, all: Field[]) {
  const fields = all.filter(({ constant }) => constant === undefined);
  const arrays = fields.map(({ kind }, index) => `unnest($${index + 1}::${kind === "bytes" ? "bytea" : "text"}[])`);
  return {
    fields,
    from: `ROWS FROM (${arrays.join(", ")}) WITH ORDINALITY given(${fields.map((_, index) => `c${index}`).join(", ")}, place)`,
    valueOf: (field: TypedField): string =>
      field.constant === undefined
        ? `given.c${fields.indexOf(field)}::${field.storedType ?? baseType(field, source)}`
        : literal(field.constant, field, source),
  };
}

export const nameList = (columns: Column[]): string => columns.map(({ name }) => quoteName(name)).join(", ");

export const copyStatement = ({ name, fields }: RowTable): string =>
  `COPY ${quoteTable(name)} (${nameList(fields)}) FROM STDIN`;

/** The names are quoted. */
export function onConflict(key: string[], names: string[]): string {
  const assignments = names.filter((name) => !key.includes(name)).map((name) => `${name} = EXCLUDED.${name}`);
  return `ON CONFLICT (${key.join(", ")}) DO ${assignments.length > 0 ? `UPDATE SET ${assignments.join(", ")}` : "NOTHING"}`;
}

export function upsertStatement(table: RowTable): ArrayStatement {
  const { fields, from, valueOf } = given(table, table.fields);
  const [key, names] = [table.key, table.fields].map((some) => some.map(({ name }) => quoteName(name)));
  const text = `INSERT INTO ${quoteTable(table.name)} (${names.join(", ")}) OVERRIDING SYSTEM VALUE
    SELECT ${table.fields.map(valueOf).join(", ")} FROM ${from} ${onConflict(key, names)}`;
  return { text, fields };
}

/**
 * Also gives how many rows were `found`, and how many of those were among the first `known`, the last parameter.
 * A row that was overwritten has an `xmax`. Where that cannot be returned for every row, each is looked for.
 */
export function countingUpsertStatement(table: RowTable, isPartitioned: boolean): ArrayStatement {
  const { text, fields } = upsertStatement(table);
  const { from, valueOf } = given(table, table.fields);
  const [returning, outcomes] =
    isPartitioned || table.fields.every((field) => table.key.includes(field))
      ? [
          "",
          `place, EXISTS (SELECT FROM ${quoteTable(table.name)} t WHERE ${sameKey(table, valueOf)}) AS found FROM ${from}`,
        ]
      : [" RETURNING xmax <> 0 AS found", "row_number() OVER () AS place, found FROM done"];
  const counts = `count(*)::int AS found, count(*) FILTER (WHERE place <= $${fields.length + 1})::int AS known`;
  return {
    text: `WITH done AS (${text}${returning}) SELECT ${counts} FROM (SELECT ${outcomes}) outcomes WHERE found`,
    fields,
  };
}

const sameKey = ({ key }: RowTable, valueOf: (field: Field) => string): string =>
  key.map((field) => `t.${quoteName(field.name)} = ${valueOf(field)}`).join(" AND ");

const removalUsing = (table: RowTable): string =>
  `${removalOf(table, `${quoteTable(table.name)} t`)} ${table.retirement ? "FROM" : "USING"}`;

export function deleteStatement(table: RowTable): ArrayStatement {
  const { fields, from, valueOf } = given(table, table.key);
  return { text: `${removalUsing(table)} ${from} WHERE ${sameKey(table, valueOf)}`, fields };
}

/** One scan serves all rows. They are compared as text, which also covers NULL and types with no equality. */
export function deleteOneEachStatement(table: RowTable): ArrayStatement {
  const { name, source } = table;
  const { fields, from, valueOf } = given(table, table.fields);
  const image = (value: (field: Field) => string) =>
    `ROW(${fields.map((field) => comparable(value(field), field, source)).join(", ")})::text`;
  const ofShard = table.fields
    .filter(({ constant }) => constant !== undefined)
    .map((field) => ` AND t.${quoteName(field.name)} = ${valueOf(field)}`);
  const text = `WITH gone AS (SELECT ${image(valueOf)} AS image, count(*) AS copies FROM ${from} GROUP BY 1),
    found AS (SELECT t.tableoid AS part, t.ctid AS place, gone.copies, row_number() OVER (PARTITION BY gone.image) AS copy
      FROM ${quoteTable(name)} t JOIN gone ON gone.image = ${image(({ name }) => `t.${quoteName(name)}`)}${ofShard.join("")})
    ${removalUsing(table)} found
    WHERE t.tableoid = found.part AND t.ctid = found.place AND found.copy <= found.copies`;
  return { text, fields };
}

function comparable(value: string, column: TypedField, source: Engine): string {
  if (column.storedType !== undefined && (column.storedType !== "numeric" || column.native?.type === "numeric"))
    return value;
  const type = baseType(column, source);
  return type === "numeric" ? `trim_scale(${value}::numeric)` : `${value}::${type}`;
}

/** An expression of type `text` or `bytea` that `respell` can finish. */
export function readable(column: Column, source: Engine): string {
  const [name, type] = [quoteName(column.name), baseType(column, source)];
  return type === "bytea" ? name : printed(name, type);
}
