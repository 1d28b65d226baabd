/** The text format of PostgreSQL's COPY, which MySQL's LOAD DATA reads too. Bytes are `\x` and their hexadecimal digits. */
import { Cells } from "../../schemas/cells.ts";
import { Words } from "../../schemas/words.ts";
import { ByteWriter } from "./byte-writer.ts";
import type { Field, Rows } from "./rows.ts";

const [TAB, NEWLINE, BACKSLASH, CAPITAL_N, LETTER_X] = Buffer.from("\t\n\\Nx");
/** By byte: what stands for it after a backslash, or 0. */
const ESCAPED = new Uint8Array(256);
for (const [at, byte] of Buffer.from("\t\n\r\\").entries()) ESCAPED[byte] = "tnr\\".charCodeAt(at);
const [TEXT, BYTES, CONSTANT] = [0, 1, 2];
const [sourceWords, targetWords] = [new Words(), new Words()];
const HEX_DIGITS = Buffer.from("0123456789abcdef");
const CHUNK_BYTES = 128 * 1024;
/** Room for the row that ends a chunk. */
const SLACK_BYTES = 8 * 1024;

/**
 * Zero if none of four bytes is a backslash or a control up to `\r`, which are all that COPY's text gives a meaning.
 * Otherwise its lowest bit lies in the first such byte.
 */
export function specialsIn(word: number): number {
  const unlike = word ^ 0x5c5c5c5c;
  return ((((word - 0x0e0e0e0e) | 0) & ~word) | (((unlike - 0x01010101) | 0) & ~unlike)) & (0x80808080 | 0);
}

export function* copyChunks(fields: Field[], rows: Rows): Generator<Buffer> {
  const lines = new Lines(fields);
  for (let row = 0; row < rows.count;) {
    const out = new ByteWriter(Math.min(CHUNK_BYTES + SLACK_BYTES, (rows.count - row) * 256));
    while (row < rows.count && out.length < CHUNK_BYTES) lines.add(out, rows.cells[row], rows.starts[row++]);
    yield out.written();
  }
}

class Lines {
  private readonly constants = new Cells();
  /** By field: its cell in a row, or else in `constants`. */
  private readonly places: Int32Array;
  private readonly forms: Uint8Array;
  /** The cells of a row. */
  private readonly width: number;

  constructor(fields: Field[]) {
    for (const { constant = "" } of fields) this.constants.addText(constant);
    this.places = Int32Array.from(fields, ({ constant, cell }, at) => (constant === undefined ? cell : at));
    this.forms = Uint8Array.from(fields, ({ constant, kind }) =>
      constant !== undefined ? CONSTANT : kind === "bytes" ? BYTES : TEXT,
    );
    this.width = Math.max(...fields.map(({ cell }) => cell)) + 1;
  }

  add(out: ByteWriter, cells: Cells, first: number): void {
    const { constants, places, forms } = this;
    const { bytes: source, offsets, nulls } = cells;
    out.reserve(2 * (offsets[first + this.width] - offsets[first] + constants.byteLength) + 4 * places.length + 4);
    const { bytes } = out;
    const from = sourceWords.of(source);
    const to = targetWords.of(bytes);
    const wordsEnd = source.length - 3;
    let { length } = out;
    for (let field = 0; field < places.length; field++) {
      const cell = first + places[field];
      if (forms[field] === CONSTANT) length = addEscaped(bytes, length, constants, places[field]);
      else if (nulls[cell]) {
        bytes[length++] = BACKSLASH;
        bytes[length++] = CAPITAL_N;
      } else if (forms[field] === BYTES) length = addHex(bytes, length, cells, cell);
      else {
        // Whole words are copied, also past the value's end. What follows it is written over them.
        const end = offsets[cell + 1];
        let at = offsets[cell];
        let next = length;
        for (
          let word;
          at < end && at < wordsEnd && specialsIn((word = from.getInt32(at, true))) === 0;
          at += 4, next += 4
        )
          to.setInt32(next, word, true);
        length = at >= end ? next - (at - end) : addEscaped(bytes, next, cells, cell, at);
      }
      bytes[length++] = TAB;
    }
    bytes[length - 1] = NEWLINE;
    out.length = length;
  }
}

/** Writes the cell from `at` on, and gives the new length. */
function addEscaped(
  bytes: Buffer,
  length: number,
  { bytes: source, offsets }: Cells,
  cell: number,
  at = offsets[cell],
) {
  for (const end = offsets[cell + 1]; at < end; at++) {
    const escaped = ESCAPED[source[at]];
    if (escaped !== 0) bytes[length++] = BACKSLASH;
    bytes[length++] = escaped || source[at];
  }
  return length;
}

function addHex(bytes: Buffer, length: number, { bytes: source, offsets }: Cells, cell: number): number {
  bytes[length++] = bytes[length++] = BACKSLASH;
  bytes[length++] = LETTER_X;
  for (let at = offsets[cell], end = offsets[cell + 1]; at < end; at++) {
    bytes[length++] = HEX_DIGITS[source[at] >> 4];
    bytes[length++] = HEX_DIGITS[source[at] & 15];
  }
  return length;
}
