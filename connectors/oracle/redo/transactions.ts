import { least } from "../../bigints.ts";
import { ItemSpool } from "../../spool.ts";
import { layoutOf } from "../catalog.ts";
import type { LoggedDdl } from "../ddl/interpreter.ts";
import type { FollowedTables, MinedTable } from "./followed-tables.ts";
import { LOB_WRITES, Operation, type RedoRow } from "./log-miner.ts";
import { locatorIn } from "./sql-redo.ts";
import { type Place, placeOfCommit } from "../position.ts";

/** One change, still as LogMiner's text: most work on it waits until it is known to be committed. `inexact` is STATUS 2. */
export type Entry = [table: number, operation: number, rowId: string, inexact: boolean, sql: string | null];

const bytesOf = (entry: Entry): number => 2 * (entry[4]?.length ?? 0) + 160;

/** The redo that one transaction has for followed tables. */
export class BufferedTransaction {
  readonly entries = new ItemSpool(bytesOf);
  statements?: LoggedDdl[];
  /** Tables whose changes redo does not tell exactly: something was undone, or rows were logged in parts. */
  uncertain?: Set<MinedTable>;
  /** The newest entry, if it is a write to a large object. */
  lastWrite?: Entry;
  /** Tables that must be copied again if it commits, each with the cause. */
  spoiled?: Map<MinedTable, string>;
  lastUndo?: { thread: number; address: string };

  constructor(
    readonly xid: string,
    readonly firstScn: bigint,
  ) {}
}

export interface Commit {
  place: Place;
  scn: string;
  /** The server's wall clock. */
  clock: string;
  transaction: BufferedTransaction;
}

const UNDONE_BY: Record<number, number> = {
  [Operation.delete]: Operation.insert,
  [Operation.insert]: Operation.delete,
};

/** Undo runs newest first, but for the rows of one array operation, of which there are at most 255. */
const UNDO_DEPTH = 512;

const HALF_XID = "FFFFFFFF";
const NO_XID = "0000000000000000";

export const isUnknownRowId = (rowId: string): boolean => rowId === "" || rowId.endsWith("AAAAAAAAAAAA");

/** Holds interleaved redo by transaction until its outcome is known. */
export class TransactionBuffer {
  private readonly open = new Map<string, BufferedTransaction>();
  private commits: Commit[] = [];
  /** Set whenever a change belongs to a table or a partition that is gone, and is not known to be followed. */
  sawNameless = false;

  constructor(
    private readonly tables: FollowedTables,
    private readonly container: string | undefined,
  ) {}

  add(row: RedoRow): void {
    const [scn, operation, xid, owner, name, , , , , , info, thread, address, clock, container, sql] = row;
    // Each container numbers its own transactions.
    if (this.container && container !== this.container) return;
    if (operation === Operation.missingScn) return;
    const ends = operation === Operation.commit || operation === Operation.rollback;
    if (operation === Operation.ddl) {
      const internal = info?.startsWith("INTERNAL DDL") ?? false;
      (this.begun(xid, scn).statements ??= []).push({ sql: sql ?? "", owner: owner ?? "", name: name ?? "", internal });
    } else if (!ends) this.addChange(row);
    // No commit will come for a row that names no transaction.
    const transaction = ends || xid === NO_XID ? this.find(xid) : undefined;
    if (!transaction) return;
    this.open.delete(transaction.xid);
    if (operation === Operation.rollback) transaction.entries.close();
    else this.commits.push({ place: placeOfCommit(BigInt(scn), thread, address), scn, clock, transaction });
  }

  /** The earliest commits first. They count as buffered until `release`. */
  committedUpTo(place: Place): Commit[] {
    this.commits.sort((first, second) => (first.place < second.place ? -1 : Number(first.place > second.place)));
    return this.commits.filter((commit) => commit.place <= place);
  }

  /** Forgets the earliest `count` commits. */
  release(count: number): void {
    for (const { transaction } of this.commits.splice(0, count)) transaction.entries.close();
  }

  /** The last SCN, at most `read`, that no buffered transaction needs. */
  resumeScn(read: bigint): bigint {
    return this.transactions().reduce((scn, { firstScn }) => least(scn, firstScn), read + 1n) - 1n;
  }

  /** Moves the largest transactions to disk, once memory holds more than `limit` bytes. */
  spillBeyond(limit: number, directory: string): void {
    const stacks = this.transactions().map(({ entries }) => entries);
    let held = stacks.reduce((sum, { bytes }) => sum + bytes, 0);
    if (held <= limit) return;
    for (const stack of stacks.sort((first, second) => second.bytes - first.bytes)) {
      held -= stack.bytes;
      stack.spill(directory);
      if (held <= limit / 2) return;
    }
  }

  clear(): void {
    for (const { entries } of this.transactions()) entries.close();
    this.open.clear();
    this.commits = [];
  }

  private addChange(row: RedoRow): void {
    const [scn, operation, xid, owner, name, objectId, loggedId, undoes, , status, info, thread, address, , , sql] =
      row;
    const known = this.tables.withObjectId(objectId);
    const table = known ?? this.tables.named({ schema: owner ?? "", table: name ?? "" });
    this.sawNameless ||= !table && (owner ?? "UNKNOWN") === "UNKNOWN";
    if (!table?.decoder) return;
    // With half an XID it could never be found again, and nothing that it undoes is held here.
    const transaction = undoes && xid.endsWith(HALF_XID) ? this.find(xid) : this.begun(xid, scn);
    if (!transaction) return;
    if (xid === NO_XID) (transaction.spoiled ??= new Map()).set(table, "Redo names no transaction for a change");
    const { indexOrganized, overflowIds, partitioned } = layoutOf(table.decoder.definition);
    const rowId = indexOrganized ? "" : (loggedId ?? "");
    const { lastWrite } = transaction;
    transaction.lastWrite = undefined;
    const inexact = status === 2 && info !== null;
    if (undoes) {
      transaction.lastUndo = { thread, address };
      // For large objects, one undo row may stand for several rows, or for none, and ROW_ID is often missing.
      if (table.decoder.hasLargeColumns || !undo(transaction, table, operation, rowId)) {
        (transaction.uncertain ??= new Set()).add(table);
      }
    } else if (LOB_WRITES.includes(operation)) {
      const write: Entry = [table.index, operation, rowId, inexact, locatorIn(sql ?? "")];
      const isSame = lastWrite?.[0] === write[0] && lastWrite[2] === write[2] && lastWrite[4] === write[4];
      if (!isSame) transaction.entries.push(write);
      transaction.lastWrite = write;
    } else {
      const { lastUndo } = transaction;
      // Some releases give an undo row before the row that it undoes.
      if (lastUndo?.thread === thread && address < lastUndo.address) (transaction.uncertain ??= new Set()).add(table);
      if (!known && operation <= Operation.update && !partitioned) {
        (transaction.spoiled ??= new Map()).set(table, "Another table has taken its name");
      }
      if (overflowIds?.includes(objectId!)) {
        (transaction.uncertain ??= new Set()).add(table);
        // Numbers may count from the start of the part, so no column is known to be the key.
        if (inexact && operation <= Operation.update) {
          (transaction.spoiled ??= new Map()).set(table, "Redo numbers the columns of its overflow segment");
        }
      }
      transaction.entries.push([table.index, operation, rowId, inexact, sql]);
    }
  }

  private begun(xid: string, scn: string): BufferedTransaction {
    let transaction = this.find(xid);
    if (!transaction) this.open.set(xid, (transaction = new BufferedTransaction(xid, BigInt(scn))));
    return transaction;
  }

  /** Undo of work from before the mined range has only the undo segment and slot of its transaction. */
  private find(xid: string): BufferedTransaction | undefined {
    if (!xid.endsWith(HALF_XID)) return this.open.get(xid);
    return [...this.open.values()].findLast((transaction) => transaction.xid.startsWith(xid.slice(0, 8)));
  }

  private transactions(): BufferedTransaction[] {
    return [...this.open.values(), ...this.commits.map(({ transaction }) => transaction)];
  }
}

/** A rollback to a savepoint, or of a failed statement, cancels the newest change to the same ROWID. */
function undo({ entries }: BufferedTransaction, table: MinedTable, operation: number, rowId: string): boolean {
  const undone = UNDONE_BY[operation] ?? operation;
  const matches = (entry: Entry) => entry[0] === table.index && entry[1] === undone && entry[2] === rowId;
  return !isUnknownRowId(rowId) && entries.removeNewest(matches, UNDO_DEPTH);
}
