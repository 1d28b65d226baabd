/** From the text that PostgreSQL prints to the spelling of `ColumnKind`, and back. A copy and the log both come this way. */
import { Cells, doubleText, SHORT_COPY_BYTES, type Value } from "../../../schemas/cells.ts";
import type { Column } from "../../../schemas/table.ts";
import { Words } from "../../../schemas/words.ts";
import { specialsIn } from "../../sql/tab-separated.ts";
import type { Message } from "./log/messages.ts";

const [AS_PRINTED, BOOLEAN, BYTES, FLOAT, DOUBLE, TIME, DATETIME, TIMESTAMP, MONEY] = [0, 1, 2, 3, 4, 5, 6, 7, 8];
const RULES: Partial<Record<Column["kind"], number>> = {
  boolean: BOOLEAN,
  bytes: BYTES,
  float: FLOAT,
  double: DOUBLE,
  time: TIME,
  datetime: DATETIME,
  timestamp: TIMESTAMP,
};
/** The most that a spelling is longer than the printed text. */
const SLACK_BYTES = 32;
/** Before a value in the log. */
const HEADER_BYTES = 5;
const [TAB, NEWLINE, BACKSLASH, HYPHEN, POINT, ZERO, ONE] = Buffer.from("\t\n\\-.01");
const [CAPITAL_C, CAPITAL_N, LETTER_E, LETTER_T] = Buffer.from("CNet");
const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };
const UNESCAPED = Uint8Array.from(
  { length: 256 },
  (_, byte) => ESCAPES[String.fromCharCode(byte)]?.charCodeAt(0) ?? byte,
);
const [printedWords, cellWords] = [new Words(), new Words()];
/** In the locale of a session, `money` has two digits after the point. */
const PRINTED_MONEY_SCALE = 2;

const isMoney = ({ native }: Column): boolean => native?.type === "money";
const hexValue = (digit: number): number => (digit & 15) + (digit >> 6) * 9;

/** The same digits, with the point before the last `scale` of them. */
function withPointAt(text: string, scale: number): string {
  const digits = String(BigInt(text.replace(/\D/g, ""))).padStart(scale + 1, "0");
  const whole = digits.length - scale;
  return `${text.includes("-") ? "-" : ""}${digits.slice(0, whole)}${scale > 0 ? "." : ""}${digits.slice(whole)}`;
}

/** Fills the fraction that follows the seconds up to `scale` digits, and gives the new end. */
function padded(bytes: Buffer, secondsEnd: number, end: number, scale: number): number {
  if (scale === 0) return end;
  if (end === secondsEnd) bytes[end++] = POINT;
  while (end <= secondsEnd + scale) bytes[end++] = ZERO;
  return end;
}

/** For infinity, a year before Christ, and a year of more than four digits. */
const farMoment = (text: string, scale: number): string =>
  text.replace(
    /(:\d\d:\d\d)\.?(\d*)(?:\+00)?/,
    (_, clock: string, fraction: string) => clock + (scale > 0 ? `.${fraction.padEnd(scale, "0")}` : ""),
  );

/** Adds the values of one table's columns to cells. */
export class Speller {
  private readonly rules: Uint8Array;
  private readonly scales: Uint8Array;

  constructor(columns: Column[]) {
    this.rules = Uint8Array.from(columns, (column) => (isMoney(column) ? MONEY : (RULES[column.kind] ?? AS_PRINTED)));
    this.scales = Uint8Array.from(columns, ({ scale = 0 }) => scale);
  }

  /**
   * The values of a row in the log, for as long as each is a `t`, a length and that much text, and at most up to
   * `until`. Gives the column at which it has left the message.
   */
  addLogged(cells: Cells, message: Message, column: number, until: number): number {
    const { rules } = this;
    const { bytes: printed, end } = message;
    let { at } = message;
    cells.reserve(end - at + SLACK_BYTES * (until - column), until - column);
    const { bytes, offsets, nulls } = cells;
    const source = printedWords.of(printed);
    const target = cellWords.of(bytes);
    const wordsEnd = printed.length - 3;
    let { count, byteLength: to } = cells;
    for (; column < until && at + HEADER_BYTES <= end && printed[at] === LETTER_T; column++) {
      const length = source.getInt32(at + 1);
      const start = at + HEADER_BYTES;
      if (length < 0 || length > end - start) break;
      at = start + length;
      if (length > SHORT_COPY_BYTES || at > wordsEnd) printed.copy(bytes, to, start, at);
      else {
        // Whole words are copied, also past the value's end. What follows it is written over them.
        for (let done = 0; done < length; done += 4)
          target.setInt32(to + done, source.getInt32(start + done, true), true);
      }
      to = rules[column] === AS_PRINTED ? to + length : this.respell(column, bytes, to, to + length);
      nulls[count] = 0;
      offsets[++count] = to;
    }
    cells.count = count;
    cells.byteLength = to;
    message.at = at;
    return column;
  }

  addText(cells: Cells, column: number, text: string | null): void {
    if (text === null) return cells.addNull();
    cells.reserve(Buffer.byteLength(text) + SLACK_BYTES, 1);
    const { bytes, byteLength } = cells;
    const end = byteLength + bytes.write(text, byteLength);
    cells.end(this.rules[column] === AS_PRINTED ? end : this.respell(column, bytes, byteLength, end));
  }

  /** One line of COPY's text format. */
  addLine(cells: Cells, line: Buffer, at: number, end: number): void {
    const { rules } = this;
    cells.reserve(end - at + SLACK_BYTES * rules.length, rules.length);
    const { bytes, offsets, nulls } = cells;
    const source = printedWords.of(line);
    const target = cellWords.of(bytes);
    const wordsEnd = Math.min(end, line.length - 3);
    let { count, byteLength: to } = cells;
    for (let column = 0; column < rules.length; column++) {
      const start = to;
      const isNull = line[at] === BACKSLASH && line[at + 1] === CAPITAL_N;
      if (isNull) at += 3;
      else {
        // Whole words are copied, up to the one that has the first special byte.
        for (; at < wordsEnd; at += 4, to += 4) {
          const word = source.getInt32(at, true);
          target.setInt32(to, word, true);
          const specials = specialsIn(word);
          if (specials === 0) continue;
          const plain = (31 - Math.clz32(specials & ~((specials - 1) | 0))) >> 3;
          at += plain;
          to += plain;
          break;
        }
        while (at < end) {
          const byte = line[at++];
          if (byte === TAB || byte === NEWLINE) break;
          bytes[to++] = byte === BACKSLASH ? UNESCAPED[line[at++]] : byte;
        }
        if (rules[column] !== AS_PRINTED) to = this.respell(column, bytes, start, to);
      }
      nulls[count] = isNull ? 1 : 0;
      offsets[++count] = to;
    }
    cells.count = count;
    cells.byteLength = to;
  }

  /** In place. Gives the new end. */
  private respell(column: number, bytes: Buffer, start: number, end: number): number {
    const rule = this.rules[column];
    const scale = this.scales[column];
    switch (rule) {
      case BOOLEAN:
        bytes[start] = bytes[start] === LETTER_T ? ONE : ZERO;
        return start + 1;
      case BYTES: {
        let to = start;
        for (let at = start + 2; at < end; at += 2) bytes[to++] = (hexValue(bytes[at]) << 4) | hexValue(bytes[at + 1]);
        return to;
      }
      case TIME:
        return padded(bytes, start + 8, end, scale);
      case DATETIME:
      case TIMESTAMP:
        if (bytes[start + 4] !== HYPHEN || bytes[end - 1] === CAPITAL_C) break;
        return padded(bytes, start + 19, rule === TIMESTAMP ? end - "+00".length : end, scale);
      case DOUBLE: {
        // Both print the fewest digits, and differ only in when and how they write an exponent.
        let at = start;
        while (at < end && bytes[at] !== LETTER_E) at++;
        if (at === end) return end;
      }
    }
    return start + bytes.write(respelled(bytes.toString("latin1", start, end), rule, scale), start, "latin1");
  }
}

function respelled(text: string, rule: number, scale: number): string {
  if (rule === MONEY) return withPointAt(text, scale);
  if (rule === FLOAT) return doubleText(Math.fround(Number(text)));
  return rule === DOUBLE ? doubleText(Number(text)) : farMoment(text, scale);
}

export function spelled(text: string | null, column: Column): Value {
  const cells = new Cells();
  new Speller([column]).addText(cells, 0, text);
  return cells.value(0, column);
}

/** The cell as a session reads it back. */
export function inputText(cells: Cells, cell: number, column: Column): string | null {
  const value = cells.value(cell, column);
  if (typeof value === "string") return isMoney(column) ? withPointAt(value, PRINTED_MONEY_SCALE) : value;
  return value && `\\x${value.toString("hex")}`;
}
