/** A merged table is complete up to a time only when all shards on its list are, also those that have not begun. */
import { decodeShardList, encodeRecord, recordKeys } from "../schemas/ledger.ts";
import type { Sink } from "../schemas/sink.ts";
import { borrowWriter } from "./writers.ts";

async function storedList(sink: Sink, key: string): Promise<string[]> {
  const text = (await sink.readRecords(key)).get(key);
  return text === undefined ? [] : decodeShardList(key, text).shards;
}

/** `change` runs once the writer is open, which fences whoever had it before. */
function changeList(sink: Sink, key: string, change: (stored: string[]) => Promise<string[]>, signal: AbortSignal) {
  return borrowWriter(sink, key, signal, async (writer) => {
    const stored = await storedList(sink, key);
    const text = encodeRecord({ shards: [...new Set(await change(stored))].sort() });
    if (text !== encodeRecord({ shards: stored })) await writer.commit(new Map([[key, text]]));
  });
}

export async function addToShardList(sink: Sink, table: string, added: string[], signal: AbortSignal): Promise<void> {
  const key = recordKeys.shardList(table);
  const listed = new Set(await storedList(sink, key));
  if (added.some((shard) => !listed.has(shard)))
    await changeList(sink, key, async (stored) => [...stored, ...added], signal);
}

/** `confirm` fails if the attempt has been given up, so that one that froze cannot put an older list back. */
export const replaceShardList = (
  sink: Sink,
  table: string,
  shards: string[],
  confirm: () => Promise<void>,
  signal: AbortSignal,
): Promise<void> => changeList(sink, recordKeys.shardList(table), () => confirm().then(() => shards), signal);
