/** Avro's binary encoding, from the source's text. Each writer begins with the branch of a union with null. */
import type { Column, Engine } from "../../../schemas/table.ts";
import { debeziumValue } from "../formats/debezium-values.ts";
import type { ValueWriter } from "../formats/format.ts";
import { clockAt, daysAt, momentAt, numberAt, POWERS_OF_TEN, UNSCALED, unscaledAt } from "../formats/numbers.ts";
import { JsonBytes } from "../json-bytes.ts";

export type AvroType = string | { type: string; logicalType: string; precision?: number; scale?: number };

/** The branches of `["null", type]`. */
export const [ABSENT, PRESENT] = [0, 2];
const [MINUS, POINT, ZERO, NINE] = Buffer.from("-.09");
/** Every number of this many digits is below 2^53. */
const SAFE_DIGITS = 15;
/** A writer is given this much room beyond the length of its text. */
export const MOST_GROWTH = 24;
const LONGEST = 2n ** 63n - 1n;

/** A whole number below 2^53. */
export function writeLong(out: JsonBytes, value: number): void {
  if (value >= 0 && value < 2 ** 27) return writeZigzag(out, 0, value << 1);
  const sign = value < 0 ? 1 : 0;
  const size = sign ? -value - 1 : value;
  const upper = Math.floor(size / 2 ** 27);
  writeZigzag(out, upper, ((size - upper * 2 ** 27) << 1) | sign);
}

/** Seven bits to a byte. */
const spread = (bits: number): number =>
  (bits & 0x7f) | ((bits << 1) & 0x7f00) | ((bits << 2) & 0x7f0000) | ((bits << 3) & 0x7f000000);

/** Of `upper * 2^28 + lower`. */
function writeZigzag(out: JsonBytes, upper: number, lower: number): void {
  out.reserve(10);
  const { bytes, words } = out;
  let at = out.length;
  while (upper > 0) {
    words.setInt32(at, spread(lower) | 0x80808080, true);
    at += 4;
    lower = upper & 0xfffffff;
    upper = Math.floor(upper / 2 ** 28);
  }
  for (; lower > 0x7f; lower >>= 7) bytes[at++] = lower | 0x80;
  bytes[at++] = lower;
  out.length = at;
}

export function writeDouble(out: JsonBytes, value: number): void {
  out.reserve(8);
  out.words.setFloat64(out.length, value, true);
  out.length += 8;
}

export function writeString(out: JsonBytes, text: string): void {
  const length = Buffer.byteLength(text);
  writeLong(out, length);
  if (length === text.length && length < 64) out.ascii(text);
  else out.raw(text);
}

/** Of a field that may be null. */
export function writeOptional(out: JsonBytes, value: string | number | undefined): void {
  out.byte(value === undefined ? ABSENT : PRESENT);
  if (typeof value === "string") writeString(out, value);
  else if (value !== undefined) writeLong(out, value);
}

export const asBytes: ValueWriter = (out, bytes, start, end) => {
  out.bytes[out.length++] = PRESENT;
  if (end - start < 64) out.bytes[out.length++] = (end - start) << 1;
  else writeLong(out, end - start);
  out.copy(bytes, start, end);
};

const asBoolean: ValueWriter = (out, bytes, start) => {
  out.bytes[out.length++] = PRESENT;
  out.bytes[out.length++] = Number(bytes[start] !== ZERO);
};

const asInteger: ValueWriter = (out, bytes, start, end) => {
  out.bytes[out.length++] = PRESENT;
  const sign = bytes[start] === MINUS ? 1 : 0;
  start += sign;
  if (end - start <= SAFE_DIGITS) return writeLong(out, numberAt(bytes, start, end) * (1 - 2 * sign));
  // In parts that a double holds exactly: 2^18 billions, doubled, are 5^9 * 2^28.
  const billions = numberAt(bytes, start, end - 9);
  const high = Math.floor(billions / 2 ** 18);
  const rest = ((billions - high * 2 ** 18) * 1e9 + numberAt(bytes, end - 9, end)) * 2 - sign;
  const carry = Math.floor(rest / 2 ** 28);
  writeZigzag(out, high * 5 ** 9 + carry, rest - carry * 2 ** 28);
};

/** With up to `digits` digits and no exponent, one division is exact enough. */
function floatAt(bytes: Buffer, start: number, end: number, digits: number): number {
  const sign = bytes[start] === MINUS ? 1 : 0;
  let value = 0;
  let places = 0;
  let at = start + sign;
  if (end - at <= digits + 1) {
    for (; at < end && bytes[at] <= NINE; at++) {
      if (bytes[at] === POINT) places = end - at - 1;
      else value = value * 10 + bytes[at] - ZERO;
    }
  }
  if (at < end || (places === 0 && end - start > digits)) return Number(bytes.toString("latin1", start, end));
  return (sign ? -value : value) / POWERS_OF_TEN[places];
}

const asDouble: ValueWriter = (out, bytes, start, end) => {
  out.bytes[out.length++] = PRESENT;
  writeDouble(out, floatAt(bytes, start, end, SAFE_DIGITS));
};

const asFloat: ValueWriter = (out, bytes, start, end) => {
  out.bytes[out.length++] = PRESENT;
  out.words.setFloat32(out.length, floatAt(bytes, start, end, POWERS_OF_TEN.length - 1), true);
  out.length += 4;
};

/** NaN and the infinities have no such form. */
const asDecimal: ValueWriter = (out, bytes, start, end) => {
  if (bytes[end - 1] > NINE) return out.byte(ABSENT);
  asBytes(out, UNSCALED, unscaledAt(bytes, start, end), UNSCALED.length);
};

const json = new JsonBytes();

/** What `count` cannot tell exactly is rare, and goes by way of Debezium's number for it, which has the same unit. */
function counted(column: Column, engine: Engine, count: typeof daysAt): ValueWriter {
  const kind = column.kind === "timestamp" ? "datetime" : column.kind;
  const asJson = debeziumValue({ ...column, kind, nullable: true }, engine, "string");
  return (out, bytes, start, end) => {
    const value = count(bytes, start, end);
    if (Math.abs(value) < 2 ** 53) {
      out.bytes[out.length++] = PRESENT;
      return writeLong(out, value);
    }
    asJson(json.reset(""), bytes, start, end);
    const { text } = json;
    if (text === "null") return out.byte(ABSENT);
    if (BigInt(text) > LONGEST) json.reset(String(LONGEST));
    asInteger(out, json.bytes, 0, json.length);
  };
}

const decimal = (precision: number, scale: number): AvroType => ({
  type: "bytes",
  logicalType: "decimal",
  precision: Math.max(precision - Math.min(scale, 0), scale),
  scale: Math.max(scale, 0),
});

/** What none of Avro's types holds exactly is the source's text. */
export function avroColumn(column: Column, engine: Engine): [AvroType, ValueWriter] {
  const { kind, bits = 64, unsigned, precision, scale } = column;
  const isText = (kind === "decimal" && (precision === undefined || scale === undefined)) || kind === "datetimeoffset";
  if (isText || kind === "text" || kind === "json") return ["string", asBytes];
  switch (kind) {
    case "boolean":
      return ["boolean", asBoolean];
    case "integer": {
      const width = bits + (unsigned ? 1 : 0);
      return width > 64 ? [decimal(20, 0), asDecimal] : [width > 32 ? "long" : "int", asInteger];
    }
    case "decimal":
      return [decimal(precision!, scale!), asDecimal];
    case "float":
      return ["float", asFloat];
    case "double":
      return ["double", asDouble];
    case "bytes":
      return ["bytes", asBytes];
    case "date":
      return [{ type: "int", logicalType: "date" }, counted(column, engine, daysAt)];
  }
  // In nanoseconds, a long ends in the year 2262.
  if (scale! > 6) return ["string", asBytes];
  if (kind === "time") {
    const count = (bytes: Buffer, start: number, end: number) => clockAt(bytes, start, end, 6);
    return [{ type: "long", logicalType: "time-micros" }, counted(column, engine, count)];
  }
  const [digits, unit] = scale! > 3 ? [6, "micros"] : [3, "millis"];
  const logicalType = `${kind === "datetime" ? "local-" : ""}timestamp-${unit}`;
  return [{ type: "long", logicalType }, counted(column, engine, momentAt(digits))];
}
