import { isUtf8 } from "node:buffer";
import type { SchemaElement } from "hyparquet-writer";
import { Words, wordsOf } from "../../../schemas/words.ts";
import { digitsOf, type SqlType } from "../types.ts";
import { Moment } from "./moment.ts";

/** What became of a value: engines read it as it is, they may read another, or the type cannot hold it. */
export const [EXACT, INEXACT, UNFIT] = [0, 1, 2];

export interface Readers {
  /** Hive before 4 reads a timestamp only as INT96, and a decimal only from bytes. */
  isHive: boolean;
  /** As `Engine.skipsHours` has it. */
  skipsHours: boolean;
}

const [MINUS, POINT, ZERO] = Buffer.from("-.0");
const POWERS_OF_TEN = Array.from({ length: 39 }, (_, power) => Number(10n ** BigInt(power)));
const [DAY_SECONDS, JULIAN_DAY_OF_1970] = [86_400, 2_440_588];
const HIGH_BITS = 0x80808080;
/** Below this size a loop copies faster than a call into the runtime. */
const SHORT_COPY_BYTES = 200;
/** The most that a value takes beyond the length of its text. */
const VALUE_BYTES = 16;
const NO_BYTES: Buffer = Buffer.alloc(0);

/** How values are read. */
const [TEXT, BYTES, NUMBER, DATE, TIMESTAMP, DOUBLE, BOOLEAN] = [0, 1, 2, 3, 4, 5, 6];
const WAYS: Partial<Record<SqlType, number>> = { STRING: TEXT, BINARY: BYTES, DATE, TIMESTAMP, DOUBLE, BOOLEAN };

type Storage = Omit<SchemaElement, "name">;

const STORAGES: Partial<Record<SqlType, Storage>> = {
  BOOLEAN: { type: "BOOLEAN" },
  INT: { type: "INT32" },
  BIGINT: { type: "INT64" },
  DOUBLE: { type: "DOUBLE" },
  STRING: { type: "BYTE_ARRAY", converted_type: "UTF8" },
  BINARY: { type: "BYTE_ARRAY" },
  DATE: { type: "INT32", converted_type: "DATE" },
  TIMESTAMP: { type: "INT64", logical_type: { type: "TIMESTAMP", isAdjustedToUTC: false, unit: "MICROS" } },
};

/** As DuckDB stores the type when it rewrites the file. */
function storageOf(type: SqlType, isHive: boolean): Storage {
  if (type === "TIMESTAMP" && isHive) return { type: "INT96" };
  if (STORAGES[type]) return STORAGES[type];
  const [whole, scale] = digitsOf(type)!;
  const precision = Math.max(whole + scale, isHive ? 19 : 0);
  const size: Storage =
    precision > 18 ? { type: "FIXED_LEN_BYTE_ARRAY", type_length: 16 } : { type: precision > 9 ? "INT64" : "INT32" };
  return { ...size, converted_type: "DECIMAL", precision, scale };
}

function rangeOf(type: SqlType): [lowest: bigint, highest: bigint] {
  if (type === "INT") return [-(2n ** 31n), 2n ** 31n - 1n];
  if (type === "BIGINT") return [-(2n ** 63n), 2n ** 63n - 1n];
  const [whole, scale] = digitsOf(type) ?? [0, 0];
  return [1n - 10n ** BigInt(whole + scale), 10n ** BigInt(whole + scale) - 1n];
}

const [sourceWords, moment] = [new Words(), new Moment()];

/** The next page of one column. Values go from their text straight to Parquet's plain encoding. */
export class ParquetColumn {
  readonly storage: Storage;
  /** Of the page's values. */
  length = 0;
  private bytes = NO_BYTES;
  private view = wordsOf(NO_BYTES);
  /** How many rows have a value, how many after those have none, and so on. The last such run is `run`. */
  private runs: number[] = [];
  private run = 0;
  private least = Infinity;
  private most = -Infinity;
  private readonly way: number;
  /** Of a whole number. */
  private readonly width: number;
  private readonly scale: number;
  private readonly range: [bigint, bigint];
  private readonly highest: number;

  constructor(
    type: SqlType,
    private readonly readers: Readers,
  ) {
    this.storage = storageOf(type, readers.isHive);
    this.way = WAYS[type] ?? NUMBER;
    this.width = this.storage.type_length ?? (this.storage.type === "INT32" ? 4 : 8);
    this.scale = this.storage.scale ?? 0;
    this.range = rangeOf(type);
    this.highest = Math.min(Number(this.range[1]), Number.MAX_SAFE_INTEGER);
  }

  get heldBytes(): number {
    return this.bytes.length + 8 * this.runs.length;
  }

  /** Takes a value as `ColumnKind` spells it. If that is `UNFIT`, the row still needs one. */
  add(source: Buffer, from: number, end: number): number {
    this.reserve(end - from + VALUE_BYTES);
    const outcome = this.put(source, from, end);
    if (outcome !== UNFIT) this.count(true, 1);
    return outcome;
  }

  addInteger(value: number): void {
    this.reserve(VALUE_BYTES);
    this.putInteger(value);
    this.count(true, 1);
  }

  /** Gives several rows one value, which must fit. */
  addText(text: string | null | undefined, rows = 1): void {
    if (text === null || text === undefined) return this.count(false, rows);
    const [source, start] = [Buffer.from(text), this.length];
    if (this.add(source, 0, source.length) === UNFIT) throw new Error("A bookkeeping value does not fit its field.");
    if (rows === 1) return;
    const more = (this.length - start) * (rows - 1);
    this.reserve(more);
    this.bytes.fill(this.bytes.subarray(start, this.length), this.length, (this.length += more));
    this.count(true, rows - 1);
  }

  /** Ends the page. Its `content` lasts until the next value comes. */
  takePage(): { content: Buffer; rows: number; nulls: number; bounds?: [number, number] } {
    if (this.way === BOOLEAN) this.packBits();
    // Each run is its length, doubled and in groups of seven bits, and then 1 if it has values.
    const levels = [0, 0, 0, 0];
    let [rows, nulls] = [0, 0];
    for (const [index, run] of [...this.runs, this.run].entries()) {
      if (run === 0) continue;
      let rest = 2 * run;
      for (; rest >= 0x80; rest >>>= 7) levels.push(0x80 | (rest & 0x7f));
      levels.push(rest, 1 - (index % 2));
      rows += run;
      nulls += run * (index % 2);
    }
    this.reserve(levels.length);
    this.bytes.copyWithin(levels.length, 0, this.length).set(levels);
    this.view.setUint32(0, levels.length - 4, true);
    const content = this.bytes.subarray(0, levels.length + this.length);
    const bounds: [number, number] = [this.least, this.most];
    [this.length, this.runs, this.run, this.least, this.most] = [0, [], 0, Infinity, -Infinity];
    return { content, rows, nulls, bounds: this.width <= 8 && bounds.every(Number.isSafeInteger) ? bounds : undefined };
  }

  /** Between pages. */
  freeMemory(): void {
    this.view = wordsOf((this.bytes = NO_BYTES));
  }

  private reserve(bytes: number): void {
    if (this.length + bytes <= this.bytes.length) return;
    const larger = Buffer.allocUnsafe(Math.max(2 * this.bytes.length, this.length + bytes));
    this.bytes.copy(larger, 0, 0, this.length);
    this.view = wordsOf((this.bytes = larger));
  }

  private count(haveValues: boolean, rows: number): void {
    if (haveValues !== (this.runs.length % 2 === 0)) {
      this.runs.push(this.run);
      this.run = 0;
    }
    this.run += rows;
  }

  private put(source: Buffer, from: number, end: number): number {
    const { way } = this;
    if (way === TEXT || way === BYTES) return this.putBytes(source, from, end);
    if (way === NUMBER) return this.putNumber(source, from, end);
    if (way === DATE || way === TIMESTAMP) return this.putMoment(source, from, end);
    if (way === DOUBLE) return this.putDouble(source.toString("latin1", from, end));
    this.bytes[this.length++] = source[from] === ZERO ? 0 : 1;
    return EXACT;
  }

  private putBytes(source: Buffer, from: number, end: number): number {
    const { bytes, view } = this;
    const start = this.length + 4;
    let at = start;
    let bits = HIGH_BITS;
    if (end - from > SHORT_COPY_BYTES) at += source.copy(bytes, at, from, end);
    else {
      const words = sourceWords.of(source);
      for (bits = 0; from + 4 <= end; from += 4, at += 4) {
        const word = words.getInt32(from, true);
        view.setInt32(at, word, true);
        bits |= word;
      }
      for (; from < end; from++) bits |= bytes[at++] = source[from];
    }
    // MySQL stores lone surrogates. One of them would keep DuckDB from reading the whole file.
    if (bits & HIGH_BITS && this.way === TEXT && !isUtf8(bytes.subarray(start, at))) {
      const mended = Buffer.from(bytes.toString("utf8", start, at));
      this.reserve(mended.length + VALUE_BYTES);
      return this.putBytes(mended, 0, mended.length);
    }
    view.setUint32(start - 4, at - start, true);
    this.length = at;
    return EXACT;
  }

  private putNumber(source: Buffer, from: number, end: number): number {
    const first = source[from] === MINUS ? from + 1 : from;
    let digits = 0;
    let places = -1;
    for (let at = first; at < end; at++) {
      const digit = source[at] - ZERO;
      if (digit >= 0 && digit <= 9) digits = 10 * digits + digit;
      else if (source[at] === POINT && places < 0) places = end - at - 1;
      else return UNFIT;
    }
    if (first >= end) return UNFIT;
    const padding = this.scale - Math.max(places, 0);
    if (padding < 0) return source[end - 1] === ZERO ? this.putNumber(source, from, end - 1) : UNFIT;
    const size = digits * POWERS_OF_TEN[padding];
    if (size <= this.highest) return this.putInteger(first > from ? -size : size);
    return this.putLarge(BigInt(source.toString("latin1", from, end).replace(".", "") + "0".repeat(padding)));
  }

  private putInteger(value: number): number {
    const { view, width, length: at } = this;
    const high = Math.floor(value / 2 ** 32);
    if (width <= 8) {
      view.setInt32(at, value, true);
      view.setInt32(at + 4, high, true);
    } else {
      view.setInt32(at, high >> 31);
      view.setInt32(at + 4, high >> 31);
      view.setInt32(at + 8, high);
      view.setInt32(at + 12, value);
    }
    this.length += width;
    if (value < this.least) this.least = value;
    if (value > this.most) this.most = value;
    return EXACT;
  }

  /** The page then has no bounds. */
  private putLarge(value: bigint): number {
    const { view, width, length: at } = this;
    if (value < this.range[0] || value > this.range[1]) return UNFIT;
    if (width <= 8) view.setBigInt64(at, value, true);
    else {
      view.setBigInt64(at, value >> 64n);
      view.setBigInt64(at + 8, value);
    }
    this.length += width;
    this.most = Infinity;
    return EXACT;
  }

  private putDouble(text: string): number {
    const value = Number(text);
    if (Number.isNaN(value) && text !== "NaN") return UNFIT;
    this.view.setFloat64(this.length, value, true);
    this.length += 8;
    return EXACT;
  }

  private putMoment(source: Buffer, from: number, end: number): number {
    if (!moment.read(source, from, end)) return UNFIT;
    const { view, readers, length: at } = this;
    const { day, second, micros } = moment;
    if (this.way === DATE) this.putInteger(day);
    else if (readers.isHive) {
      const nanos = (second * 1e6 + micros) * 1000;
      view.setInt32(at, nanos, true);
      view.setInt32(at + 4, nanos / 2 ** 32, true);
      view.setInt32(at + 8, day + JULIAN_DAY_OF_1970, true);
      this.length += 12;
    } else {
      const seconds = day * DAY_SECONDS + second;
      if (Math.abs(seconds) < 2 ** 33) this.putInteger(seconds * 1e6 + micros);
      else {
        view.setBigInt64(at, BigInt(seconds) * 1_000_000n + BigInt(micros), true);
        this.length += 8;
        this.most = Infinity;
      }
    }
    return moment.isDoubtful(readers.skipsHours && this.way === TIMESTAMP) ? INEXACT : EXACT;
  }

  private packBits(): void {
    const { bytes, length } = this;
    for (let at = 0; at < length; at++) bytes[at >> 3] = (at % 8 === 0 ? 0 : bytes[at >> 3]) | (bytes[at] << (at % 8));
    this.length = Math.ceil(length / 8);
  }
}
