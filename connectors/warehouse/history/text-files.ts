/** Reads the delimited text that release 0.1.0 wrote, which Hive's LazySimpleSerDe or a DuckDB view took apart. */
import { createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import type { DailyTable } from "../catalog.ts";
import { DuckdbFailure } from "../engines/duckdb.ts";
import type { Store } from "../store.ts";

const [BACKSLASH, QUOTE, COMMA, RETURN, NEWLINE, NULL_LETTER] = Buffer.from('\\",\r\nN');

export const isTextFile = (path: string): boolean => /\.txt(\.gz)?$/.test(path);

class CutShort extends Error {}

/** Turns the lines into CSV with `count` fields each. Old lines lack the fields that came later. */
async function* asCsv(chunks: AsyncIterable<Buffer>, delimiter: number, count: number, lines: { longest: number }) {
  const meanings = Uint8Array.from({ length: 256 }, (_, byte) => byte);
  for (const [letter, byte] of Object.entries({ n: NEWLINE, r: RETURN, d: delimiter }))
    meanings[letter.charCodeAt(0)] = byte;
  let [isEscaped, isQuoted, isNull, field, lineBytes] = [false, false, false, 0, 0];
  for await (const chunk of chunks) {
    let lineEnds = 0;
    for (let at = chunk.indexOf(NEWLINE); at >= 0; at = chunk.indexOf(NEWLINE, at + 1)) lineEnds++;
    const out = Buffer.allocUnsafe(3 * chunk.length + lineEnds * count);
    let at = 0;
    for (let from = 0; from < chunk.length; from++) {
      const byte = chunk[from];
      lineBytes++;
      if (!isEscaped && (byte === delimiter || byte === NEWLINE)) {
        if (!isQuoted && !isNull) out[at++] = QUOTE;
        if (!isNull) out[at++] = QUOTE;
        [isQuoted, isNull] = [false, false];
        if (byte === NEWLINE) {
          while (++field < count) out[at++] = COMMA;
          lines.longest = Math.max(lines.longest, 3 * lineBytes + count);
          [field, lineBytes] = [-1, 0];
        }
        out[at++] = byte === NEWLINE ? NEWLINE : COMMA;
        field++;
      } else if (!isEscaped && (byte === BACKSLASH || byte === RETURN)) isEscaped = byte === BACKSLASH;
      else if (isEscaped && byte === NULL_LETTER) [isEscaped, isNull] = [false, true];
      else {
        if (!isQuoted) out[at++] = QUOTE;
        if ((out[at++] = isEscaped ? meanings[byte] : byte) === QUOTE) out[at++] = QUOTE;
        isQuoted = true;
        isEscaped = false;
      }
    }
    yield out.subarray(0, at);
  }
  if (lineBytes > 0) throw new CutShort();
}

/** Writes the files' rows, in the types that they had, to the local Parquet file `to`. False if one is damaged. */
export async function textToParquet(
  { files, duckdb }: Store,
  paths: string[],
  { fields, delimiter }: NonNullable<DailyTable["text"]>,
  to: string,
): Promise<boolean> {
  const [csv, lines] = [duckdb.scratch.newPath(), { longest: 0 }];
  try {
    for (const path of paths) {
      const content = await files.read(path);
      if (!content) return false;
      await pipeline([
        Readable.from(content),
        ...(path.endsWith(".gz") ? [createGunzip()] : []),
        (chunks: AsyncIterable<Buffer>) => asCsv(chunks, delimiter.charCodeAt(0), fields.length, lines),
        createWriteStream(csv, { flags: "a" }),
      ] as NodeJS.ReadableStream[]);
    }
    const sql = `SELECT * FROM ${duckdb.dialect.csv(csv, fields, lines.longest)}`;
    await duckdb.withParquet({ sql }, { fields, isOneFile: true }, ([{ path }]) => rename(path, to));
    return true;
  } catch (error) {
    const isDamage = error instanceof CutShort || (error as NodeJS.ErrnoException).code?.startsWith("Z_");
    if (isDamage || (error instanceof DuckdbFailure && error.isAboutData)) return false;
    throw error;
  } finally {
    await rm(csv, { force: true });
  }
}
