import { Words, wordsOf } from "../../schemas/words.ts";

/** `append` copies whole words, so it may touch this many bytes past either end. */
const WORD_SLACK = 4;
/** From this size a call into the runtime copies faster than a loop. */
const LONG_COPY_BYTES = 256;
const QUOTE = 0x22;
const MINUS = 0x2d;

const NEEDS_ESCAPE = Uint8Array.from({ length: 256 }, (_, byte) =>
  Number(byte < 0x20 || byte === QUOTE || byte === 0x5c),
);
const POWERS_OF_TEN = Array.from({ length: 11 }, (_, power) => 10 ** power);
const BASE64 = Buffer.from("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
/** The two characters of each twelve bits. */
const BASE64_PAIRS = Uint16Array.from({ length: 4096 }, (_, bits) => (BASE64[bits >> 6] << 8) | BASE64[bits & 63]);
const PADDING = 0x3d;

const base64Word = (bits: number): number => (BASE64_PAIRS[bits >> 12] << 16) | BASE64_PAIRS[bits & 0xfff];
const sourceWords = new Words();

/** Of four bytes at once: one that is below a space, or equals a quote or a backslash, borrows and so sets its top bit. */
const needsEscape = (word: number): boolean =>
  (((word - 0x20202020) | ((word ^ 0x22222222) - 0x01010101) | ((word ^ 0x5c5c5c5c) - 0x01010101)) &
    ~word &
    0x80808080) !==
  0;

/** A growing buffer that values are written into, as JSON or as they are, without becoming strings. */
export class JsonBytes {
  bytes: Buffer;
  length = 0;
  words: DataView;

  constructor(capacity = 256) {
    this.bytes = Buffer.allocUnsafe(capacity + WORD_SLACK);
    this.words = wordsOf(this.bytes);
  }

  /** Holds `text` as it is. */
  static of(text: string): JsonBytes {
    const constant = new JsonBytes(Buffer.byteLength(text));
    constant.length = constant.bytes.write(text);
    return constant;
  }

  /** Holds `text` in place of what it held. */
  reset(text: string): this {
    this.length = 0;
    this.raw(text);
    return this;
  }

  get text(): string {
    return this.bytes.toString("utf8", 0, this.length);
  }

  reserve(count: number): void {
    if (this.length + count + WORD_SLACK > this.bytes.length) this.grow(count);
  }

  append(other: JsonBytes): void {
    const count = other.length;
    this.reserve(count);
    const { words, length } = this;
    const source = other.words;
    if (count > LONG_COPY_BYTES) this.bytes.set(new Uint8Array(source.buffer, source.byteOffset, count), length);
    else for (let at = 0; at < count; at += 4) words.setInt32(length + at, source.getInt32(at, true), true);
    this.length = length + count;
  }

  byte(value: number): void {
    this.reserve(1);
    this.bytes[this.length++] = value;
  }

  /** `text` is JSON already. */
  raw(text: string): void {
    this.reserve(text.length * 3);
    this.length += this.bytes.write(text, this.length);
  }

  /** `text` is short, and is JSON in ASCII already. */
  ascii(text: string): void {
    this.reserve(text.length);
    const { bytes, length } = this;
    for (let at = 0; at < text.length; at++) bytes[length + at] = text.charCodeAt(at);
    this.length = length + text.length;
  }

  /** A whole number below 2^32, with zeros before it up to `width`. */
  digits(value: number, width = 1): void {
    while (value >= POWERS_OF_TEN[width]) width++;
    this.reserve(width);
    const { bytes, length } = this;
    for (let at = length + width - 1; at >= length; at--) {
      const tens = (value / 10) >>> 0;
      bytes[at] = 0x30 + value - tens * 10;
      value = tens;
    }
    this.length = length + width;
  }

  /** A whole number below 2^53. */
  integer(value: number): void {
    if (value < 0) this.byte(MINUS);
    const size = Math.abs(value);
    const billions = Math.floor(size / 1e9);
    if (billions > 0) this.digits(billions);
    this.digits(size - billions * 1e9, billions > 0 ? 9 : 1);
  }

  /** A short text as a JSON string. */
  string(text: string): void {
    this.reserve(text.length + 2);
    const { bytes } = this;
    let length = this.length;
    bytes[length++] = QUOTE;
    for (let at = 0; at < text.length; at++) {
      const code = text.charCodeAt(at);
      if (code > 0x7f || NEEDS_ESCAPE[code]) return this.raw(JSON.stringify(text));
      bytes[length++] = code;
    }
    bytes[length++] = QUOTE;
    this.length = length;
  }

  /** Bytes as they are. */
  copy(source: Buffer, start: number, end: number): void {
    this.reserve(end - start);
    const { bytes, words } = this;
    let length = this.length;
    let at = start;
    this.length += end - start;
    if (end - start > LONG_COPY_BYTES) return void source.copy(bytes, length, start, end);
    const from = sourceWords.of(source);
    for (; at + 4 <= end; at += 4, length += 4) words.setInt32(length, from.getInt32(at, true), true);
    while (at < end) bytes[length++] = source[at++];
  }

  /** UTF-8 as a JSON string. */
  quoted(source: Buffer, start: number, end: number): void {
    this.reserve(end - start + 2);
    let { bytes, words, length } = this;
    const from = sourceWords.of(source);
    bytes[length++] = QUOTE;
    for (let at = start; at < end;) {
      for (; at + 4 <= end; at += 4, length += 4) {
        const word = from.getInt32(at, true);
        if (needsEscape(word)) break;
        words.setInt32(length, word, true);
      }
      while (at < end && NEEDS_ESCAPE[source[at]] === 0) bytes[length++] = source[at++];
      if (at === end) break;
      this.length = length;
      this.append(ESCAPES[source[at++]]);
      this.reserve(end - at + 1);
      ({ bytes, words, length } = this);
    }
    bytes[length++] = QUOTE;
    this.length = length;
  }

  /** Bytes as a JSON string in base64. */
  base64(source: Buffer, start: number, end: number): void {
    this.reserve(Math.ceil((end - start) / 3) * 4 + 2);
    const { bytes, words } = this;
    let length = this.length;
    bytes[length++] = QUOTE;
    if (end - start > LONG_COPY_BYTES) length += bytes.write(source.toString("base64", start, end), length, "latin1");
    else {
      let at = start;
      for (; at + 3 <= end; at += 3, length += 4) {
        words.setInt32(length, base64Word((source[at] << 16) | (source[at + 1] << 8) | source[at + 2]));
      }
      if (at < end) {
        const isPair = at + 2 === end;
        words.setInt32(length, base64Word((source[at] << 16) | (isPair ? source[at + 1] << 8 : 0)));
        if (!isPair) bytes[length + 2] = PADDING;
        bytes[length + 3] = PADDING;
        length += 4;
      }
    }
    bytes[length++] = QUOTE;
    this.length = length;
  }

  private grow(count: number): void {
    const larger = new JsonBytes(Math.max(this.bytes.length * 2, this.length + count));
    this.bytes.copy(larger.bytes, 0, 0, this.length);
    this.bytes = larger.bytes;
    this.words = larger.words;
  }
}

const ESCAPES = Array.from({ length: 0x5d }, (_, byte) =>
  JsonBytes.of(JSON.stringify(String.fromCharCode(byte)).slice(1, -1)),
);
