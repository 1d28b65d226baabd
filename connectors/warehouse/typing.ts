/**
 * Files hold real types, which some values do not fit, such as a zero date. Those get a stand-in, and their own text is
 * listed in the row's field of originals. This product's queries work on exact values instead: dates and times as text
 * whose fraction ends in no zero, bytes in base64, and booleans as 0 and 1. These are the ways between the two.
 */
import type { Field } from "./catalog.ts";
import type { Dialect } from "./engines/engine.ts";
import { digitsOf, isMoment, type SqlType, timestampTemplate } from "./types.ts";

/** The fields of some files, in order, each with the name that its exact value has in a query. */
export type Shape = { alias: string; field: Field }[];

export const alias = (field: number): string => `f${field}`;

export const subquery = (sql: string, name: string): string => `(\n  ${sql.replaceAll("\n", "\n  ")}\n) ${name}`;

export const unionAll = (queries: string[]): string => queries.join("\nUNION ALL\n");

export const shapeOf = (fields: Field[], indexes: Iterable<number> = fields.keys()): Shape =>
  Array.from(indexes, (index) => ({ alias: alias(index), field: fields[index] }));

export const fieldsOf = (shape: Shape): Field[] => shape.map(({ field }) => field);

/** Those that queries have. */
export const exactSlots = (shape: Shape): Shape => shape.filter(({ field }) => field.holds !== "originals");

export const hasOriginals = ({ type, listedAs }: Field): boolean =>
  listedAs !== undefined && (isMoment(type) || type.startsWith("DECIMAL"));

export function exactType(field: Field): SqlType {
  return hasOriginals(field) || field.type === "BINARY" ? "STRING" : field.type === "BOOLEAN" ? "INT" : field.type;
}

/** An exact value of `from`, as one of the wider field `to`. */
export function widened(dialect: Dialect, value: string, from: Pick<Field, "type">, to: Field): string {
  const text = `CAST(${value} AS STRING)`;
  if (to.type === "TIMESTAMP" && from.type !== "TIMESTAMP") {
    return `CASE WHEN ${value} LIKE '%.%' THEN regexp_replace(${value}, ${dialect.text("[.]?0*$")}, '') WHEN length(${value}) = 10 THEN ${dialect.concat(value, "' 00:00:00'")} ELSE ${value} END`;
  }
  // Hive 3.1 moves the point when it casts a decimal from an ORC file to another scale.
  const number = from.type.startsWith("DECIMAL") ? text : value;
  if (to.scale === undefined || exactType(to) !== "STRING") return `CAST(${number} AS ${exactType(to)})`;
  if (isMoment(from.type) && to.type === "STRING")
    return dialect.concat(value, `substr('${timestampTemplate(to.scale)}', length(${value}) + 1)`);
  if (!digitsOf(from.type)) return text;
  return `COALESCE(CAST(${dialect.tryCast(number, `DECIMAL(38,${to.scale})`)} AS STRING), ${text})`;
}

/** An exact value of the field. */
export const constant = (dialect: Dialect, text: string | null, field: Field): string =>
  text === null ? `CAST(NULL AS ${exactType(field)})` : widened(dialect, dialect.text(text), { type: "STRING" }, field);

/** The exact rows of a relation that has the `stored` fields: the first of the shape's, or narrower or older-named ones. */
export function exactRows(dialect: Dialect, relation: string, stored: Field[], shape: Shape): string {
  const column = ({ name }: Field) => `t.${dialect.name(name)}`;
  const originals = stored.find(({ holds }) => holds === "originals");
  function exact(field: Field): string {
    if (field.type === "BOOLEAN") return `CAST(${column(field)} AS INT)`;
    if (field.type === "BINARY") return `base64(${column(field)})`;
    if (!hasOriginals(field)) return column(field);
    const [text, key] = [`CAST(${column(field)} AS STRING)`, `"${field.listedAs}":"`];
    if (!originals) return text;
    return `CASE WHEN ${column(originals)} LIKE '%${key}%' THEN regexp_extract(${column(originals)}, '${key}([^"]*)', 1) ELSE ${text} END`;
  }
  const values = shape.flatMap(({ alias, field }, index) => {
    if (field.holds === "originals") return [];
    const from = stored.at(index);
    if (!from) return `CAST(NULL AS ${exactType(field)}) AS ${alias}`;
    const isSame = from.type === field.type && exactType(from) === exactType(field);
    return `${isSame ? exact(from) : widened(dialect, exact(from), from, field)} AS ${alias}`;
  });
  return `SELECT ${values.join(", ")}\nFROM ${relation} t`;
}

/** For a date or time that does not fit, in a key. */
export const KEY_STAND_IN = "0001-01-01";

/** The exact rows of `sql` as files hold them, under the fields' own names. Clocks skip hours only at night. */
export function typedRows(dialect: Dialect, sql: string, shape: Shape, skipsHours = false): string {
  const listed = shape.filter(({ field }) => hasOriginals(field));
  const held = listed.map(({ alias, field: { type } }) => {
    const cast = dialect.tryCast(alias, type);
    const isInRange = `${alias} >= '0001' AND substr(${alias}, 5, 1) = '-' AND ${alias} NOT LIKE '%C'`;
    return `${isMoment(type) ? `CASE WHEN ${isInRange} THEN ${cast} END` : cast} AS held_${alias}`;
  });
  // Engines disagree on days before the Gregorian calendar, and ORC shifts the last second before 1970.
  const entries = listed.map(({ alias, field: { type, listedAs } }) => ({
    text: `concat('"${listedAs}":"', ${alias}, '"')`,
    when: [
      `(held_${alias} IS NULL AND ${alias} IS NOT NULL)`,
      ...(isMoment(type) ? [`${alias} < '1583'`] : []),
      ...(type === "TIMESTAMP" ? [`length(${alias}) > 26`, `${alias} LIKE '1969-12-31 23:59:59.%'`] : []),
      ...(type === "TIMESTAMP" && skipsHours ? [`substr(${alias}, 12, 2) NOT BETWEEN '04' AND '21'`] : []),
    ].join(" OR "),
  }));
  function typed({ alias, field }: Shape[number]): string {
    if (field.holds === "originals") {
      if (entries.length === 0) return "CAST(NULL AS STRING)";
      const all = entries.map(({ when, text }) => `CASE WHEN ${when} THEN ${text} END`).join(", ");
      return `CASE WHEN ${entries.map(({ when }) => when).join(" OR ")} THEN concat('{', concat_ws(',', ${all}), '}') END`;
    }
    if (field.type === "BOOLEAN") return `(${alias} <> 0)`;
    if (field.type === "BINARY") return dialect.bytesOfBase64(alias);
    if (!hasOriginals(field)) return `CAST(${alias} AS ${field.type})`;
    if (!field.isKey || !isMoment(field.type)) return `held_${alias}`;
    return `CASE WHEN ${alias} IS NOT NULL THEN COALESCE(held_${alias}, CAST('${KEY_STAND_IN}' AS ${field.type})) END`;
  }
  const rows = subquery(sql, "e");
  return `SELECT ${shape.map((slot) => `${typed(slot)} AS ${dialect.name(slot.field.name)}`).join(", ")}
FROM ${held.length === 0 ? rows : subquery(`SELECT e.*, ${held.join(", ")}\nFROM ${rows}`, "h")}`;
}
