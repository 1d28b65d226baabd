import { doubleText, type Value } from "../../schemas/cells.ts";
import type { Column } from "../../schemas/table.ts";
import type { Field } from "./catalog.ts";

/** Hive and DuckDB spell these alike. */
export type SqlType =
  "BOOLEAN" | "INT" | "BIGINT" | `DECIMAL(${number},${number})` | "DOUBLE" | "STRING" | "BINARY" | "DATE" | "TIMESTAMP";

const MOST_DECIMAL_DIGITS = 38;

const TYPES: Partial<Record<Column["kind"], SqlType>> = {
  boolean: "BOOLEAN",
  float: "DOUBLE",
  double: "DOUBLE",
  bytes: "BINARY",
  date: "DATE",
  datetime: "TIMESTAMP",
  timestamp: "TIMESTAMP",
};

function sqlTypeOf({ kind, bits = 64, unsigned, precision, scale }: Column): SqlType {
  if (kind === "integer") {
    const signedBits = bits + (unsigned ? 1 : 0);
    return signedBits <= 32 ? "INT" : signedBits <= 64 ? "BIGINT" : decimal(Math.ceil(bits * Math.log10(2)), 0);
  }
  if (kind !== "decimal" || precision === undefined || scale === undefined) return TYPES[kind] ?? "STRING";
  return scale >= 0 && scale <= precision ? decimal(precision - scale, scale) : "STRING";
}

const decimal = (whole: number, scale: number): SqlType =>
  whole + scale <= MOST_DECIMAL_DIGITS ? `DECIMAL(${whole + scale},${scale})` : "STRING";

export const isMoment = (type: SqlType): boolean => type === "DATE" || type === "TIMESTAMP";

const WHOLE_NUMBERS: Partial<Record<SqlType, number>> = { BOOLEAN: 1, INT: 10, BIGINT: 19 };

/** Digits before and after the point, of an exact number. */
export function digitsOf(type: SqlType): [number, number] | undefined {
  if (WHOLE_NUMBERS[type]) return [WHOLE_NUMBERS[type], 0];
  const [precision, scale] = type.match(/\d+/g)?.map(Number) ?? [];
  return precision === undefined ? undefined : [precision - scale, scale];
}

/** The narrowest type that holds every value of both. */
function widerType(first: SqlType, second: SqlType): SqlType {
  if (first === second) return first;
  if (isMoment(first) && isMoment(second)) return "TIMESTAMP";
  if (WHOLE_NUMBERS[first] && WHOLE_NUMBERS[second]) return [first, second].includes("BIGINT") ? "BIGINT" : "INT";
  const [one, other] = [digitsOf(first), digitsOf(second)];
  return one && other ? decimal(Math.max(one[0], other[0]), Math.max(one[1], other[1])) : "STRING";
}

/** PostgreSQL's `numeric` may be NaN. */
const hasUnfitValues = (column: Column): boolean =>
  isMoment(sqlTypeOf(column)) || /^numeric/.test(column.native?.type ?? "");

/** The field with the index `index`, once it also holds the column's values. */
export function fieldFor(column: Column, index: number, stored: Pick<Field, "name"> & Partial<Field>): Field {
  const type = widerType(stored.type ?? sqlTypeOf(column), sqlTypeOf(column));
  const hasFraction = type === "TIMESTAMP" || type.startsWith("DECIMAL");
  return {
    name: stored.name,
    type,
    comment: column.comment,
    scale: hasFraction ? Math.max(column.scale ?? 0, stored.scale ?? 0) : stored.scale,
    listedAs: hasUnfitValues(column) ? index + 1 : stored.listedAs,
  };
}

/** What a shorter spelling of the same moment is filled up from. */
export const timestampTemplate = (scale = 0): string => `0000-00-00 00:00:00${scale ? `.${"0".repeat(scale)}` : ""}`;

function momentTemplate({ kind, scale }: Column): string | undefined {
  if (kind === "date") return "0000-00-00";
  return kind === "datetime" || kind === "timestamp" ? timestampTemplate(scale) : undefined;
}

const isYear = (column: Column): boolean => /^year\b/i.test(column.native?.type ?? "");
const isExactNumber = ({ kind }: Column): boolean => kind === "boolean" || kind === "integer" || kind === "decimal";

/** Whether values that `stored` holds for `before` can be read as values of `after`, given that the source changed none. */
export function carriesOver(before: Column, after: Column, stored: Field): boolean {
  const type = widerType(stored.type, sqlTypeOf(after));
  const [from, to] = [momentTemplate(before), momentTemplate(after)];
  if (from && to) {
    const isLonger = type === "STRING" ? to === from : to.length >= from.length;
    return isLonger && (before.kind === "timestamp") === (after.kind === "timestamp");
  }
  const keepsSpelling = stored.type === "STRING" || (stored.scale ?? 0) === (before.scale ?? 0);
  if (isExactNumber(before) && isExactNumber(after)) {
    return type !== "STRING" || (keepsSpelling && (before.scale ?? 0) === (after.scale ?? 0));
  }
  if (after.kind === "text") {
    if (before.kind === "integer" || before.kind === "decimal") return keepsSpelling && !isYear(before);
    if (before.kind === "date") return stored.type !== "TIMESTAMP";
    if (before.kind === "datetime") return keepsSpelling;
    if (before.kind === "json" || before.kind === "time") return true;
  }
  return type === "DOUBLE" || (before.kind === after.kind && before.scale === after.scale);
}

/** How to read a field that two shards fill, so that no value is cut or padded as if it were of the other's kind. */
export function spellingOfBoth(first: Column, second: Column): Pick<Column, "kind" | "scale"> {
  const family = (column: Column) =>
    isExactNumber(column) ? "number" : momentTemplate(column) ? "moment" : sqlTypeOf(column);
  if (first.kind === "bytes") return { kind: "bytes" };
  if (family(first) !== family(second)) return { kind: "text", scale: undefined };
  const scale = (second.scale ?? 0) > (first.scale ?? 0) ? second.scale : first.scale;
  return { kind: first.kind === "date" ? second.kind : first.kind, scale };
}

/** A value as an epoch's `fills` hold it. */
export const storedText = (value: Value): string | null => (Buffer.isBuffer(value) ? value.toString("base64") : value);

/** Turns what a query gave, possibly in a wider type, into the column's own spelling. */
export function valueReader(column: Column, storedAs: SqlType): (text: string | null) => Value {
  const read = (convert: (text: string) => Value) => (text: string | null) => (text === null ? null : convert(text));
  if (column.kind === "bytes") return read((text) => Buffer.from(text, "base64"));
  if (sqlTypeOf(column) === "DOUBLE" && storedAs === "STRING")
    return read((text) => doubleText(Number(text.replace("inf", "Infinity"))));
  const template = momentTemplate(column);
  if (template) {
    return read((text) => {
      const [, year, rest, era = ""] = /^(-?\d+)(-[\d :.-]+?)( BC)?$/.exec(text) ?? [];
      if (!year) return text;
      const wanted = template.slice(4);
      return year + (rest + wanted.slice(rest.length)).slice(0, wanted.length) + era;
    });
  }
  if (!isExactNumber(column) || sqlTypeOf(column) === "STRING") return (text) => text;
  const [scale, width] = [column.scale ?? 0, isYear(column) ? 4 : 1];
  return read((text) => {
    const [, sign, whole, fraction = ""] = /^(-?)(\d*)(?:\.(\d*))?$/.exec(text) ?? [];
    if (whole === undefined) return text;
    return sign + whole.padStart(width, "0") + (scale ? `.${fraction.padEnd(scale, "0").slice(0, scale)}` : "");
  });
}
