import type { Column } from "./table.ts";
import { Words } from "./words.ts";

/** One value outside the row path: a Buffer for a `bytes` column, else text as `ColumnKind` spells it. */
export type Value = string | Buffer | null;

/** The spelling of a `float` or a `double`. */
export const doubleText = (value: number): string => (Object.is(value, -0) ? "-0" : String(value));

/** Below this size a loop copies faster than a call into the runtime. */
export const SHORT_COPY_BYTES = 400;
/** Up to this length, a loop writes ASCII faster than a call into the runtime. */
const SHORT_TEXT = 16;
/** Below this size, bytes are copied as fast one by one. */
const WORD_COPY_BYTES = 16;
const SHORT_ROW_BYTES = 2048;
const ASCII = /^[^\x80-\xff]*$/;
const [sourceWords, targetWords] = [new Words(), new Words()];

/**
 * Values, end to end in one buffer, so that they pass from a log event to a sink's request without becoming strings.
 * Cell `i` is `bytes[offsets[i], offsets[i + 1])`, or NULL when `nulls[i]` is 1. A row is one cell for each column.
 *
 * The fastest way to add a row is `reserve` once, then write into `bytes` at `byteLength` and `end` each cell.
 * `reserve` and the `add` methods may replace the arrays.
 */
export class Cells {
  bytes: Buffer;
  offsets: Uint32Array;
  nulls: Uint8Array;
  count = 0;
  byteLength = 0;
  /**
   * By cell, for the rare value that its spelling does not determine: what a sink of the source's own engine needs to
   * store the very same value. Other sinks ignore it.
   */
  exact: Map<number, string> | undefined;

  constructor(expectedBytes = 1024, expectedCells = 64) {
    this.bytes = Buffer.allocUnsafe(expectedBytes);
    this.offsets = new Uint32Array(expectedCells + 1);
    this.nulls = new Uint8Array(expectedCells);
  }

  reserve(bytes: number, cells: number): void {
    if (this.byteLength + bytes > this.bytes.length) {
      const larger = Buffer.allocUnsafe(Math.max(this.bytes.length * 2, this.byteLength + bytes));
      this.bytes.copy(larger, 0, 0, this.byteLength);
      this.bytes = larger;
    }
    if (this.count + cells > this.nulls.length) {
      const capacity = Math.max(this.nulls.length * 2, this.count + cells);
      this.offsets = grown(this.offsets, new Uint32Array(capacity + 1));
      this.nulls = grown(this.nulls, new Uint8Array(capacity));
    }
  }

  /** Ends a reserved cell whose bytes were written up to `offset`. */
  end(offset: number): void {
    this.nulls[this.count] = 0;
    this.offsets[++this.count] = this.byteLength = offset;
  }

  addNull(): void {
    this.reserve(0, 1);
    this.nulls[this.count] = 1;
    this.offsets[++this.count] = this.byteLength;
  }

  addBytes(source: Buffer, start = 0, end = source.length): void {
    this.reserve(end - start, 1);
    const { bytes } = this;
    let offset = this.byteLength;
    if (end - start > SHORT_COPY_BYTES) return this.end(offset + source.copy(bytes, offset, start, end));
    let at = start;
    if (end - start >= WORD_COPY_BYTES) {
      const from = sourceWords.of(source);
      const to = targetWords.of(bytes);
      for (; at + 4 <= end; at += 4, offset += 4) to.setInt32(offset, from.getInt32(at, true), true);
    }
    for (; at < end; at++) bytes[offset++] = source[at];
    this.end(offset);
  }

  addText(text: string): void {
    this.reserve(text.length < 1024 ? text.length * 3 : Buffer.byteLength(text), 1);
    const { bytes, byteLength } = this;
    if (text.length <= SHORT_TEXT) {
      let at = 0;
      for (let unit; at < text.length && (unit = text.charCodeAt(at)) < 0x80; at++) bytes[byteLength + at] = unit;
      if (at === text.length) return this.end(byteLength + at);
    }
    this.end(byteLength + bytes.write(text, byteLength));
  }

  addValue(value: Value): void {
    if (value === null) this.addNull();
    else if (typeof value === "string") this.addText(value);
    else this.addBytes(value);
  }

  addCell(source: Cells, cell: number): void {
    if (source.nulls[cell]) this.addNull();
    else this.addBytes(source.bytes, source.offsets[cell], source.offsets[cell + 1]);
    if (source.exact !== undefined) this.setExact(this.count - 1, source.exact.get(cell));
  }

  /** Gives the row's first cell here. */
  addRow(source: Cells, first: number, width: number): number {
    for (let cell = first; cell < first + width; cell++) this.addCell(source, cell);
    return this.count - width;
  }

  setExact(cell: number, exact: string | undefined): void {
    if (exact !== undefined) (this.exact ??= new Map()).set(cell, exact);
  }

  text(cell: number): string | null {
    return this.nulls[cell] ? null : this.bytes.toString("utf8", this.offsets[cell], this.offsets[cell + 1]);
  }

  value(cell: number, column: Column): Value {
    if (column.kind !== "bytes" || this.nulls[cell]) return this.text(cell);
    return this.bytes.subarray(this.offsets[cell], this.offsets[cell + 1]);
  }

  row(firstCell: number, columns: readonly Column[]): Value[] {
    const { offsets, nulls } = this;
    const [start, end] = [offsets[firstCell], offsets[firstCell + columns.length]];
    // One call into the runtime serves a whole short row of ASCII.
    const text = end - start > SHORT_ROW_BYTES ? "" : this.bytes.toString("latin1", start, end);
    const isAscii = text.length === end - start && ASCII.test(text);
    return columns.map((column, index) => {
      const cell = firstCell + index;
      if (!isAscii || nulls[cell] || column.kind === "bytes") return this.value(cell, column);
      return text.slice(offsets[cell] - start, offsets[cell + 1] - start);
    });
  }

  equal(first: number, second: number): boolean {
    const { bytes, offsets } = this;
    const length = offsets[first + 1] - offsets[first];
    if (this.nulls[first] !== this.nulls[second] || length !== offsets[second + 1] - offsets[second]) return false;
    for (let at = 0; at < length; at++) if (bytes[offsets[first] + at] !== bytes[offsets[second] + at]) return false;
    return this.exact?.get(first) === this.exact?.get(second);
  }

  /** Forgets every cell from `count` on. */
  truncate(count: number): void {
    if (this.exact !== undefined) for (let cell = count; cell < this.count; cell++) this.exact.delete(cell);
    this.count = count;
    this.byteLength = this.offsets[count];
  }
}

export function grown<Numbers extends Uint8Array | Uint32Array | Int32Array>(old: Numbers, larger: Numbers): Numbers {
  larger.set(old);
  return larger;
}
