import { ChangeBatch, DELETE, INSERT, NO_IMAGE, type Transaction, UPDATE } from "../../schemas/change.ts";
import { BATCH_BYTES } from "../../schemas/source.ts";
import type { TableDefinition } from "../../schemas/table.ts";
import { needsCopy, tableFailure } from "../failures.ts";
import { blame } from "./failures.ts";
import type { CaptureLog } from "./log.ts";
import { commitOf } from "./points.ts";
import { type ChangeFormat, type Commit, type Emit, stateOf } from "./server.ts";
import { Pager, type Row } from "./session.ts";
import { imageWriter } from "./spelling.ts";
import { buildQuery, quoteTable, reference, select } from "./sql.ts";

/** What the pages of all tables may hold together. */
const PAGES_BYTES = 8 * BATCH_BYTES;

/** Rows of a change table that do not add up to a change. Without a remedy, a new copy mends the table. */
export class BrokenChange extends Error {
  constructor(
    message: string,
    readonly remedy?: string,
  ) {
    super(message);
  }
}

export interface ReadTable {
  definition: TableDefinition;
  /** Its changes up to here are numbered, and not delivered. */
  delivered: Commit;
}

export interface ChangePart {
  batch: ChangeBatch<TableDefinition>;
  /** The transaction that the batch ends with. Undefined when it ends inside one. */
  through: Transaction | undefined;
}

/** One table's place in a range of commits. */
class Cursor {
  readonly format: ChangeFormat;
  readonly write;
  rows: Row[] = [];
  at = 0;
  private readonly pager: Pager;

  constructor(
    log: CaptureLog,
    readonly table: ReadTable,
    after: Commit,
    through: Commit,
    pageBytes: number,
  ) {
    const { dialect, pool } = log.server;
    const { order, columns } = (this.format = log.server.format(table.definition));
    this.write = imageWriter(table.definition.columns);
    const by = order.map(({ name }) => reference(dialect, name));
    const parameter = (value: unknown) => (typeof value === "string" ? Buffer.from(value, "hex") : (value as number));
    this.pager = new Pager(pool, pageBytes, (last, limit) =>
      buildQuery(dialect, (bind) => {
        const [lower, upper] = log.within(by[0], after, through, bind);
        const place = last && by.map((_, index) => bind(parameter(last[index])));
        return select({
          columns: [...by.map((column, index) => (order[index].binary ? dialect.hex(column) : column)), ...columns],
          from: quoteTable(dialect, stateOf(table.definition).changeTable),
          where: [place ? dialect.compare(by, ">", place) : lower, upper],
          order: { by, limit },
        });
      }),
    );
  }

  /** A change can take two rows, and a page can end between them. */
  get needsRows(): boolean {
    return this.rows.length - this.at < 2 && !this.pager.done;
  }

  async fill(): Promise<void> {
    while (this.needsRows) {
      this.rows = this.rows.slice(this.at).concat(await this.pager.next());
      this.at = 0;
    }
  }

  precedes(other: Cursor): boolean {
    const mine = this.rows[this.at] as string[];
    const theirs = other.rows[other.at] as string[];
    const width = Math.min(this.format.order.length, other.format.order.length);
    for (let index = 0; index < width; index++) if (mine[index] !== theirs[index]) return mine[index] < theirs[index];
    return false;
  }
}

/** Keeps the cursor with the earliest change last. */
function enqueue(queue: Cursor[], cursor: Cursor): void {
  if (cursor.at === cursor.rows.length) return;
  if (queue.length === 0 || cursor.precedes(queue[queue.length - 1])) return void queue.push(cursor);
  let [low, high] = [0, queue.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (cursor.precedes(queue[middle])) low = middle + 1;
    else high = middle;
  }
  queue.splice(low, 0, cursor);
}

/** The tables' changes in a range of commits, merged into the order of the log. The last part is returned. */
export async function* readChanges(
  log: CaptureLog,
  tables: ReadTable[],
  after: Commit,
  through: Commit,
  transactionOf: (commit: Commit, hex: string) => Transaction,
): AsyncGenerator<ChangePart, ChangeBatch<TableDefinition>> {
  const changed = await log.changed(tables, ({ definition }) => stateOf(definition).changeTable, after, through);
  const pageBytes = Math.min(BATCH_BYTES, PAGES_BYTES / changed.length);
  const cursors = changed.map((table) => new Cursor(log, table, after, through, pageBytes));
  const fail = (error: unknown, { table: { definition } }: Cursor): never => {
    if (!(error instanceof BrokenChange)) throw blame(error, log.source, definition);
    if (error.remedy) throw tableFailure("stop", log.source, [definition], error.message, error.remedy);
    throw needsCopy(log.source, [definition], error.message);
  };
  await Promise.all(cursors.map((cursor) => cursor.fill().catch((error) => fail(error, cursor))));
  const queue: Cursor[] = [];
  for (const cursor of cursors) enqueue(queue, cursor);

  let batch = new ChangeBatch<TableDefinition>();
  let cursor: Cursor;
  let transaction: Transaction | undefined;
  let hex = "";
  let commit = after;
  let rowNumber = 0;
  let transactionBytes = 0;
  const emit: Emit = (before, beforeAt, afterRow, afterAt) => {
    rowNumber++;
    if (commit <= cursor.table.delivered) return;
    const { cells } = batch;
    const size = batch.byteSize;
    batch.enter(transaction!);
    batch.add(
      before ? (afterRow ? UPDATE : DELETE) : INSERT,
      batch.tableIndex(cursor.table.definition),
      rowNumber,
      before ? cursor.write(cells, before, beforeAt) : NO_IMAGE,
      afterRow ? cursor.write(cells, afterRow, afterAt) : NO_IMAGE,
    );
    transactionBytes += batch.byteSize - size;
  };

  while (queue.length > 0) {
    cursor = queue.pop()!;
    const row = cursor.rows[cursor.at];
    const begins = row[0] !== hex;
    if (begins ? batch.byteSize >= BATCH_BYTES / 2 : transactionBytes >= BATCH_BYTES) {
      yield { batch, through: begins ? transaction : undefined };
      batch = new ChangeBatch<TableDefinition>();
      transactionBytes = 0;
    }
    if (begins) {
      hex = row[0] as string;
      commit = commitOf(hex);
      transaction = transactionOf(commit, hex);
      rowNumber = transactionBytes = 0;
    }
    try {
      const next = cursor.rows[cursor.at + 1];
      cursor.at += cursor.format.decode(row, next?.[0] === hex ? next : undefined, emit) ? 2 : 1;
      if (cursor.needsRows) await cursor.fill();
    } catch (error) {
      // Cleanup may take half of a change that the table has long been past.
      if (error instanceof BrokenChange && commit <= cursor.table.delivered) cursor.at++;
      else fail(error, cursor);
      await cursor.fill();
    }
    enqueue(queue, cursor);
  }
  return batch;
}
