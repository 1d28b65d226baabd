import { setMaxListeners } from "node:events";
import { setTimeout } from "node:timers/promises";
import pLimit from "p-limit";
import type { CopyProgress } from "../schemas/ledger.ts";
import type { Key, KeyRange, RangeRows, Source, Start } from "../schemas/source.ts";
import { keyColumns, type TableDefinition } from "../schemas/table.ts";
import type { Pace } from "./pace.ts";

export interface RangeCopy {
  source: Source;
  definition: TableDefinition;
  start: Start;
  chunkRows: number;
  pace: Pace;
  /** Kept in step with `write`: when `written` is called, it describes exactly the rows that are still to come. */
  remaining: CopyProgress;
  write(rows: RangeRows["batch"], filled: KeyRange): Promise<void>;
  written(): Promise<void>;
}

const LIMITS_RECHECK_MILLISECONDS = 500;
/** How long the writer waits for the first open range, before it takes the rows of a later one. */
const PATIENCE_MILLISECONDS = 25;
/** Behind a slow sink, a read that waited longer would be given up by its server. */
const LONGEST_TURN_WAIT_MILLISECONDS = 3000;
const SAMPLED_ROWS = 1000;
/** Keys that lie this close on average count as dense. */
const DENSE_STEP = 4n;

/** The key that ends a range of at most `rows` rows. Where whole numbers are dense, it is found without walking them. */
async function rangeEnd({ source, definition }: RangeCopy, after: Key | null, rows: number): Promise<Key | null> {
  const [{ kind, bits = 64 }, ...others] = keyColumns(definition);
  if (after && kind === "integer" && others.length === 0 && rows >= 10 * SAMPLED_ROWS) {
    const near = await source.keyAfter(definition, after, SAMPLED_ROWS);
    if (!near) return null;
    const [first, guess] = [BigInt(after[0]), BigInt(after[0]) + BigInt(rows - 1)];
    const isDense = BigInt(near[0]) - first <= DENSE_STEP * BigInt(SAMPLED_ROWS);
    if (isDense && BigInt.asIntN(bits, guess) === guess) return source.keyAfter(definition, [String(guess)], 1);
  }
  return source.keyAfter(definition, after, rows);
}

/** Reads the remaining key ranges side by side, and hands their batches to one writer. */
export async function copyRanges(copy: RangeCopy, outerSignal: AbortSignal): Promise<void> {
  const { source, definition, start, pace, remaining } = copy;
  const failed = new AbortController();
  const signal = AbortSignal.any([outerSignal, failed.signal]);
  setMaxListeners(0, signal);
  const [planning, writing] = [pLimit(1), pLimit(1)];
  const unread = [...remaining.ranges];
  const reading: KeyRange[] = [];
  let earlierWrittenAt = -Infinity;

  async function nextRange(): Promise<KeyRange | undefined> {
    if (unread.length === 0 && !remaining.unplanned) return undefined;
    await pace.beforeRead(signal);
    if (unread.length > 0 || !remaining.unplanned) return unread.shift();
    const { after } = remaining.unplanned;
    const range = { after, through: await rangeEnd(copy, after, pace.chunkRows(copy.chunkRows)) };
    remaining.ranges.push(range);
    remaining.unplanned = range.through ? { after: range.through } : undefined;
    return range;
  }

  /** Nothing is written after a write that failed. */
  async function write(range: KeyRange, { batch, lastKey }: RangeRows): Promise<void> {
    signal.throwIfAborted();
    await copy.write(batch, { after: range.after, through: lastKey });
    range.after = lastKey;
    remaining.rows += batch.count;
    await copy.written();
  }

  /** A database takes rows fastest in the order of their keys, so a range lets earlier ones go first while they keep up. */
  async function untilTurn(range: KeyRange): Promise<void> {
    const isWriterBusy = () => writing.activeCount > 0 || performance.now() < earlierWrittenAt + PATIENCE_MILLISECONDS;
    const deadline = performance.now() + LONGEST_TURN_WAIT_MILLISECONDS;
    while (reading[0] !== range && isWriterBusy() && performance.now() < deadline)
      await setTimeout(PATIENCE_MILLISECONDS / 5);
  }

  async function read(range: KeyRange): Promise<void> {
    for await (const { batch, lastKey } of source.readRange(definition, { ...range }, start)) {
      pace.count(batch.count);
      await untilTurn(range);
      await writing(() => write(range, { batch, lastKey }).catch((error: unknown) => failed.abort(error)));
      if (reading[0] === range) earlierWrittenAt = performance.now();
      signal.throwIfAborted();
      // The read is given up rather than kept open while its rows wait.
      if (pace.isFarAhead) return void unread.push(range);
    }
    remaining.ranges.splice(remaining.ranges.indexOf(range), 1);
  }

  const readers = new Set<Promise<void>>();
  let readerCount = 0;
  async function runReader(): Promise<void> {
    readerCount++;
    try {
      while (readerCount <= pace.limits.concurrency) {
        const range = await planning(nextRange);
        if (!range) break;
        reading.push(range);
        await read(range).finally(() => reading.splice(reading.indexOf(range), 1));
      }
    } catch (error) {
      failed.abort(error);
    }
    readerCount--;
  }

  const hasUnread = () => !signal.aborted && (unread.length > 0 || remaining.unplanned !== undefined);
  while (hasUnread() || readers.size > 0) {
    while (hasUnread() && readers.size < pace.limits.concurrency) {
      const reader: Promise<void> = runReader().then(() => void readers.delete(reader));
      readers.add(reader);
    }
    await Promise.race([...readers, setTimeout(LIMITS_RECHECK_MILLISECONDS, undefined, { ref: false })]);
  }
  signal.throwIfAborted();
}
