/** Reads a table's rows with COPY. */
import { setTimeout as delay } from "node:timers/promises";
import { Cells } from "../../../schemas/cells.ts";
import { ChangeBatch, NO_IMAGE, READ, type Transaction } from "../../../schemas/change.ts";
import { Failure } from "../../../schemas/failure.ts";
import {
  BATCH_BYTES,
  type Key,
  type KeyRange,
  type RangeRows,
  type Snapshot,
  type Start,
} from "../../../schemas/source.ts";
import { keyIndexes, qualifiedName, type TableDefinition, type TableName } from "../../../schemas/table.ts";
import { nameList } from "../row-statements.ts";
import { quoteName, quoteTable, quoteText } from "../types.ts";
import type { Access } from "./access.ts";
import { stateOf } from "./definition.ts";
import { lsnOf } from "./points.ts";
import { requireRun } from "./server.ts";
import { codeOf, DENIED, type Session } from "./sessions.ts";
import { explainNoSlot, temporaryName, waitingForTransactions } from "./slots.ts";
import type { Starts } from "./starts.ts";
import { inputText, Speller } from "./values.ts";
import { Wire } from "./wire.ts";

/** No such table, schema or column, and a key that no longer fits its column's type. */
const ALTERED = /^(42P01|3F000|42703|42883|22P02)$/;
const [LOCK_TIMEOUT, BAD_ENCODING] = ["55P03", /^(22021|22P05)$/];
/** Filling a batch takes the thread for a while, so a sink first gets time to set its server to work on the last. */
const HANDOVER_MILLISECONDS = 2;
/**
 * A range holds its first batch and its socket's queue while it waits for its turn. What lives that long takes a full
 * collection to free, so both are small, and the rest waits in the kernel.
 */
const WAITING_BYTES = BATCH_BYTES / 8;

/** The rows of a table that others inherit from are its own, as in the log. */
export const ownRows = (table: TableDefinition): string =>
  `${stateOf(table).partitions ? "" : "ONLY "}${quoteTable(table)}`;

export const beginRead = (table: TableDefinition): string =>
  `BEGIN READ ONLY; SET LOCAL search_path = ${stateOf(table).searchPath}`;

const keyList = ({ key }: TableDefinition): string => key.map(quoteName).join(", ");

/** A literal with no type takes that of its column. */
function inOrder(table: TableDefinition, { after, through }: KeyRange): string {
  if (table.key.length === 0) return "";
  const bound = (operator: string, key: Key | null) =>
    key ? `(${keyList(table)}) ${operator} (${key.map(quoteText).join(", ")})` : "true";
  return `WHERE ${bound(">", after)} AND ${bound("<=", through)} ORDER BY ${keyList(table)}`;
}

const altered = (access: Access, table: TableName): Failure =>
  new Failure({
    kind: "resync",
    message: `${qualifiedName(table)} was altered or dropped while it was being read.`,
    remedy: "None is needed: it is copied again.",
    shards: access.shards([table]),
  });

export function explainRead(access: Access, table: TableName, error: unknown): unknown {
  const [code = "", shards] = [codeOf(error), access.shards([table])];
  if (ALTERED.test(code)) return altered(access, table);
  const remedy = BAD_ENCODING.test(code)
    ? "Correct the text that is not in the database's encoding, and resume."
    : "Run `tunnel check`, grant what it asks for, and resume.";
  if (code !== DENIED && !BAD_ENCODING.test(code)) return error;
  const message = `${qualifiedName(table)} cannot be read: ${(error as Error).message}`;
  return new Failure({ kind: "stop", message, remedy, shards });
}

export class Copies {
  constructor(
    private readonly access: Access,
    private readonly starts: Starts,
  ) {}

  async keyAfter(table: TableDefinition, after: Key | null, rows: number): Promise<Key | null> {
    const { session, release } = await this.access.sessions.forCopy();
    try {
      await session.query(beginRead(table));
      const [key] = await session.printed(
        `SELECT ${keyList(table)} FROM ${ownRows(table)} ${inOrder(table, { after, through: null })} LIMIT 1 OFFSET ${rows - 1}`,
      );
      await session.query("COMMIT");
      return (key as Key | undefined) ?? null;
    } catch (error) {
      session.close();
      throw explainRead(this.access, table, error);
    } finally {
      release();
    }
  }

  async *readRange(table: TableDefinition, range: KeyRange, start: Start): AsyncIterable<RangeRows> {
    const key = keyIndexes(table);
    const { session, release } = await this.access.sessions.forCopy();
    let isCommitted = false;
    try {
      await session.query(beginRead(table));
      if (!(await lockUnchanged(session, table))) throw altered(this.access, table);
      for await (const batch of this.copy(session, table, inOrder(table, range), start.transaction)) {
        const last = batch.after[batch.count - 1];
        yield { batch, lastKey: key.map((column) => inputText(batch.cells, last + column, table.columns[column])!) };
      }
      await session.query("COMMIT");
      isCommitted = true;
    } catch (error) {
      throw explainRead(this.access, table, error);
    } finally {
      if (!isCommitted) session.close();
      release();
    }
  }

  /** A new slot comes with a snapshot that holds exactly the transactions before its start. */
  async openSnapshot(name: TableName): Promise<Snapshot | undefined> {
    const { access, starts } = this;
    const [definition] = (await starts.describe([name], true)).definitions;
    if (!definition) throw altered(access, name);
    const status = await access.server.status();
    const identity = await access.server.identity(status);
    const session = await access.sessions.openForReplication();
    try {
      await requireRun(session, identity);
      await session.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
      const slot = temporaryName(await access.slot());
      const [[, point]] = await session
        .printed(`CREATE_REPLICATION_SLOT ${slot} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT`)
        .catch((error: unknown) => {
          if (codeOf(error) === LOCK_TIMEOUT) throw waitingForTransactions(status.isStandby);
          return explainNoSlot(error);
        });
      // A table that was rewritten after the snapshot would look empty in it.
      const isSame = await lockUnchanged(session, definition);
      const [now] = await access.catalog.named([name]);
      if (!isSame || JSON.stringify(now?.definition) !== JSON.stringify(definition)) return void session.close();
      const start = await starts.startAt(lsnOf(point!), identity, await access.server.status());
      const batches = this.copy(session, definition, "", start.transaction);
      return { start, definition, batches, close: async () => session.close() };
    } catch (error) {
      session.close();
      throw explainRead(access, name, error);
    }
  }

  private async *copy(session: Session, table: TableDefinition, clauses: string, transaction: Transaction) {
    const command = `COPY (SELECT ${nameList(table.columns)} FROM ${ownRows(table)} ${clauses}) TO STDOUT`;
    const wire = new Wire(this.access.sessions, session, command, WAITING_BYTES);
    const speller = new Speller(table.columns);
    let [batch, fullBytes] = [new ChangeBatch<TableDefinition>(), WAITING_BYTES];
    try {
      while (!wire.isDone) {
        const isFull = fill(batch, fullBytes, wire, speller, table, transaction);
        if (!isFull && !wire.isDone) await wire.wait();
        else if (batch.count > 0) {
          yield batch;
          if (!isFull) continue;
          await delay(HANDOVER_MILLISECONDS);
          [batch, fullBytes] = [fullSized(batch), BATCH_BYTES];
        }
      }
    } catch (error) {
      throw explainRead(this.access, table, error);
    }
  }
}

/** An empty batch with room for `BATCH_BYTES` of rows like these. */
function fullSized({ cells, count, byteSize }: ChangeBatch<TableDefinition>): ChangeBatch<TableDefinition> {
  const room = (used: number) => Math.ceil((used * BATCH_BYTES * 1.1) / byteSize);
  return new ChangeBatch(new Cells(room(cells.byteLength), room(cells.count)), room(count));
}

/** Adds the rows that have arrived, and says whether the batch is full. */
function fill(
  batch: ChangeBatch<TableDefinition>,
  fullBytes: number,
  wire: Wire,
  speller: Speller,
  table: TableDefinition,
  transaction: Transaction,
) {
  const [{ cells }, tableIndex] = [batch, batch.tableIndex(table)];
  batch.enter(transaction);
  while (wire.next()) {
    batch.add(READ, tableIndex, 0, NO_IMAGE, cells.count);
    speller.addLine(cells, wire.bytes, wire.start, wire.end);
    if (batch.byteSize >= fullBytes) return true;
  }
  return false;
}

/** Holds off DDL until the transaction ends, and says whether each name still stands for the same column. */
async function lockUnchanged(session: Session, table: TableDefinition): Promise<boolean> {
  const { oid, columns } = stateOf(table);
  await session.query(`LOCK ${ownRows(table)} IN ACCESS SHARE MODE`);
  const rows = await session.printed(
    `SELECT concat_ws(' ', attrelid, attnum, atttypid, atttypmod, attname) FROM pg_attribute
     WHERE attrelid = ${quoteText(quoteTable(table))}::regclass AND attnum > 0`,
  );
  const found = new Set(rows.flat());
  return columns.every(({ number, type, modifier }, at) =>
    found.has(`${oid} ${number} ${type} ${modifier} ${table.columns[at].name}`),
  );
}
