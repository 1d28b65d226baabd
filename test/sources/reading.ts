import type { Value } from "../../schemas/cells.ts";
import { type ChangeBatch, NO_IMAGE, ROW_ACTION_NAMES, type Transaction } from "../../schemas/change.ts";
import type { LogPoint, Position } from "../../schemas/position.ts";
import type { FollowedTable, LogChunk, LogReader, Source } from "../../schemas/source.ts";
import type { TableDefinition, TableName } from "../../schemas/table.ts";

export interface Change {
  action: (typeof ROW_ACTION_NAMES)[number];
  table: string;
  before: Value[] | null;
  after: Value[] | null;
  row: number;
  transaction: Transaction;
}

export function changesOf(batch: ChangeBatch<TableDefinition>): Change[] {
  return Array.from({ length: batch.count }, (_, change) => {
    const { table, columns } = batch.tables[batch.tableIndexes[change]];
    const image = (cell: number) => (cell === NO_IMAGE ? null : batch.cells.row(cell, columns));
    return {
      action: ROW_ACTION_NAMES[batch.actions[change]],
      table,
      before: image(batch.before[change]),
      after: image(batch.after[change]),
      row: batch.rowNumbers[change],
      transaction: batch.transactions[batch.transactionIndexes[change]],
    };
  });
}

export async function changesIn(batches: AsyncIterable<ChangeBatch<TableDefinition>>): Promise<Change[]> {
  const changes: Change[][] = [];
  for await (const batch of batches) changes.push(changesOf(batch));
  return changes.flat();
}

export type Effect = [table: string, before: Value[] | null, after: Value[] | null];

/** What the changes do. A changed first column counts as a delete and an insert, which some logs cannot tell apart. */
export const effectsOf = (changes: Pick<Change, "table" | "before" | "after">[]): Effect[] =>
  changes.flatMap(({ table, before, after }): Effect[] =>
    before && after && before[0] !== after[0]
      ? [
          [table, before, null],
          [table, null, after],
        ]
      : [[table, before, after]],
  );

/** The tables as they are now, followed from here. */
export async function follow(source: Source, tables: TableName[]): Promise<FollowedTable[]> {
  const { start, definitions } = await source.describe(tables, { toFollow: true });
  return tables.map((name) => ({
    name,
    definition: definitions.find(({ table }) => table === name.table) ?? null,
    position: start.position,
  }));
}

/** The same tables at another position, after a trip through JSON as in a checkpoint. */
export const movedTo = (tables: FollowedTable[], position: Position): FollowedTable[] =>
  JSON.parse(JSON.stringify(tables.map((table) => ({ ...table, position }))));

export const positionAfter = (chunk: LogChunk): Position | undefined => chunk.ddl?.position ?? chunk.position;

export function reaches(source: Source, chunk: LogChunk, head: LogPoint): boolean {
  const position = positionAfter(chunk);
  return position !== undefined && source.contains(position.through, head);
}

export async function readUntil(reader: LogReader, isLast: (chunk: LogChunk) => boolean): Promise<LogChunk[]> {
  const chunks = [await reader.next()];
  while (!isLast(chunks.at(-1)!)) chunks.push(await reader.next());
  return chunks;
}

/** All that is committed by now, through a reader of its own. */
export async function readToHead(source: Source, tables: FollowedTable[]) {
  const reader = await source.readLog(tables);
  try {
    // Only now, since a change that a catalog alone shows is placed where the reader first saw it.
    const head = await source.head();
    const chunks = await readUntil(reader, (chunk) => reaches(source, chunk, head));
    return {
      chunks,
      changes: chunks.flatMap(({ batch }) => changesOf(batch)),
      effects: chunks.flatMap(({ ddl }) => ddl?.effects ?? []),
      position: positionAfter(chunks.at(-1)!)!,
    };
  } finally {
    await reader.close();
  }
}
