/** What passes between a log reader's thread and the main one. A batch's arrays change hands, and are not copied. */
import type { MessagePort, Transferable } from "node:worker_threads";
import { Cells } from "../../schemas/cells.ts";
import { ChangeBatch, type Transaction } from "../../schemas/change.ts";
import type { ConnectionSettings } from "../../schemas/config/file.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { Failure, type FailureReport, messageOf, reportOf } from "../../schemas/failure.ts";
import type { FollowedTable, LogChunk } from "../../schemas/source.ts";
import { qualifiedName, type TableDefinition } from "../../schemas/table.ts";

/** The thread keeps the source until its port is closed. Each message on that port is a `ReaderOrder`. */
export interface SourceOrder {
  port: MessagePort;
  settings: ConnectionSettings;
  context: Omit<ConnectorContext, "log" | "hiding" | "unreadColumns" | "keepsPast">;
}

/** The thread replies once the reader is open, and then to each message with chunks. Closing the port closes it. */
export interface ReaderOrder {
  port: MessagePort;
  tables: FollowedTable[];
  /** The `qualifiedName`s of those that `ConnectorContext.keepsPast`. */
  keepingPast: string[];
}

export type Reply = { chunks: PackedChunk[] } | { failure: FailureReport } | { error: string };
export type PackedChunk = ReturnType<typeof pack>[0];

export const refusal = (error: unknown): Reply =>
  error instanceof Failure ? { failure: reportOf(error) } : { error: messageOf(error) };

export function accepted(reply: Reply): PackedChunk[] {
  if ("failure" in reply) throw new Failure(reply.failure);
  if ("error" in reply) throw new Error(reply.error);
  return reply.chunks;
}

/** Transactions go as columns, since cloning an object for each would cost as much as decoding it. */
export function pack({ batch, ...chunk }: LogChunk) {
  const { count, actions, tableIndexes, transactionIndexes, rowNumbers, before, after, cells, transactions } = batch;
  const arrays = { actions, tableIndexes, transactionIndexes, rowNumbers, before, after };
  const times = new Float64Array(transactions.length);
  const ids: string[] = [];
  const unusual = new Map<number, Transaction>();
  transactions.forEach((transaction, index) => {
    times[index] = transaction.time;
    ids.push(transaction.eventId, transaction.seqno);
    if (transaction.xa || transaction.withoutCascades) unusual.set(index, transaction);
  });
  const packed = {
    ...chunk,
    changes: { count, ...arrays },
    cells: { ...cells } as Pick<Cells, "bytes" | "offsets" | "nulls" | "count" | "byteLength" | "exact">,
    tables: batch.tables.map(qualifiedName),
    transactions: { source: transactions[0]?.source, ids: ids.join("\n"), times, unusual },
  };
  // What others may share is copied: a small Buffer, and the cells before a statement.
  const own = [...Object.values(arrays), cells.bytes, cells.offsets, cells.nulls, times].filter(
    ({ byteLength, buffer }) => !chunk.ddl && byteLength === buffer.byteLength,
  );
  return [packed, own.map(({ buffer }) => buffer as Transferable)] as const;
}

/** A Buffer arrives as a bare array of bytes, wherever it lies. */
function restoreBuffers(holder: object): void {
  for (const [key, value] of Object.entries(holder) as [string, unknown][]) {
    if (value instanceof Uint8Array) Reflect.set(holder, key, Buffer.from(value));
    else if (value && typeof value === "object") restoreBuffers(value);
  }
}

/** Gives one reader's chunks the objects that its caller knows tables and an unfinished transaction by. */
export class Unpacker {
  private readonly definitions = new Map<string, TableDefinition>();
  private last: Transaction | undefined;

  constructor(tables: FollowedTable[]) {
    for (const { definition } of tables) if (definition) this.definitions.set(qualifiedName(definition), definition);
  }

  unpack({ changes, cells, tables, transactions, ...chunk }: PackedChunk): LogChunk {
    const bytes = Buffer.from(cells.bytes.buffer, cells.bytes.byteOffset, cells.bytes.byteLength);
    const batch = new ChangeBatch<TableDefinition>(Object.assign(new Cells(0, 0), cells, { bytes }), 0);
    Object.assign(batch, changes);
    for (const name of tables) batch.tableIndex(this.definitions.get(name)!);
    const { source, times, unusual } = transactions;
    const ids = transactions.ids.split("\n");
    for (let index = 0; index < times.length; index++)
      batch.transactions.push({ source, eventId: ids[2 * index], seqno: ids[2 * index + 1], time: times[index] });
    for (const [index, transaction] of unusual) batch.transactions[index] = transaction;
    if (this.last && this.last.eventId === ids[0])
      batch.transactions[0] = Object.assign(this.last, batch.transactions[0]);
    this.last = batch.transactions.at(-1) ?? this.last;
    restoreBuffers(chunk);
    for (const effect of chunk.ddl?.effects ?? [])
      if ("definition" in effect) this.definitions.set(qualifiedName(effect.definition), effect.definition);
    return { ...chunk, batch };
  }
}
