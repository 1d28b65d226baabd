import type { ChangeBatch, Transaction } from "./change.ts";
import type { StartFrom } from "./config/pipeline.ts";
import type { Ddl } from "./ddl.ts";
import type { Problem } from "./failure.ts";
import type { LogOrder, LogPoint, Position } from "./position.ts";
import type { Column, TableDefinition, TableName } from "./table.ts";
import type { Microseconds } from "./time.ts";

/** About how large a batch grows, by `ChangeBatch.byteSize`. One row may be larger. */
export const BATCH_BYTES = 2 * 1024 * 1024;

/** A database whose log is read. Its data is never written to. Methods throw `Failure` where they know the remedy. */
export interface Source extends LogOrder {
  /** Of a server that logs only the tables, and keeps only the log, that it is asked to. */
  readonly keptLog?: KeptLog;

  /** Every problem of version, settings and grants, and of these tables' keys and types. */
  check(tables: TableName[]): Promise<Problem[]>;

  /** Base tables, without those of the system, of this product and of online schema changes. */
  listTables(): Promise<TableName[]>;

  /** A quick guess from statistics. */
  estimateRows(table: TableName): Promise<number>;

  /**
   * The definitions of those of the tables that exist, as they are at `start`: no DDL on them overlapped the read.
   * Only `toFollow` begins a `keptLog` for them, and promises that they can be copied and followed from `start`.
   */
  describe(
    tables: TableName[],
    options?: { toFollow?: boolean },
  ): Promise<{ start: Start; definitions: TableDefinition[] }>;

  /** A point that contains all that was committed before the call. A reader comes to contain it, also when idle. */
  head(): Promise<LogPoint>;

  /** Where a pipeline with no backfill begins. */
  locate(startFrom: Exclude<StartFrom, "now">): Promise<Start>;

  /** The key that lies `rows` rows past `after` in the server's order, or null when fewer are left. */
  keyAfter(table: TableDefinition, after: Key | null, rows: number): Promise<Key | null>;

  /**
   * The range's rows as READ changes of `start.transaction`, in key order, in one short read that sees at least all
   * up to `start`. It reads no further ahead than a batch or two. If DDL broke the read, the failure is `resync`.
   */
  readRange(table: TableDefinition, range: KeyRange, start: Start): AsyncIterable<RangeRows>;

  /**
   * Comes before a copy's reads. What it gives finds a position that holds all that they have seen since, and fails if
   * the server may have taken some of that back, as by a restore.
   */
  watchReads?(): Promise<() => Promise<Position>>;

  /** Fails as `readLog` does, if the log no longer holds a position that `watchReads` found. */
  requireHeld?(tables: Pick<FollowedTable, "name" | "position">[]): Promise<void>;

  /** A snapshot of a table with no key. Undefined when the table was too busy to tell its position: try again. */
  openSnapshot(table: TableName): Promise<Snapshot | undefined>;

  /** Fails with `lost-position`, naming the shards, if the log no longer holds a position or is another server's. */
  readLog(tables: FollowedTable[]): Promise<LogReader>;

  /** How long the server keeps its log. Undefined when it sets no limit or does not say. */
  retentionSeconds(): Promise<number | undefined>;

  /** Why a backfill should hold back just now, if it should. */
  busyReason?(): Promise<string | undefined>;

  /** Whether its statements may have a `Derivation` that `isRename`. */
  readonly logsRenames?: boolean;
  /** Of a source whose definitions may have `foreignKeys`. */
  readonly cascades?: UnloggedCascades;

  close(): Promise<void>;
}

/** What it takes to work out the rows that cascades change. */
export interface UnloggedCascades {
  /** Known to every worker and to no sink. */
  secret: string | undefined;
  /** Whether the server has begun to log them, as after an upgrade. */
  areLogged(): Promise<boolean>;
  /** Tells the transactions that are at or before the point. */
  holds(point: LogPoint): (transaction: Transaction) => boolean;
  /** Whether the column's collation takes the two for one value. */
  equates(column: Column, first: string, second: string): Promise<boolean>;
  openView(): Promise<View>;
}

/** A short snapshot of every table. It holds all transactions up to `from`, and none after `through`. */
export interface View {
  from: LogPoint;
  through: LogPoint;
  /**
   * The rows whose columns, by their places, have one of the lists of values. A list with a null stands for all that
   * have one. A read must end before the next begins.
   */
  read(
    table: TableDefinition,
    places: number[],
    values: (Buffer | null)[][],
    transaction: Transaction,
  ): AsyncIterable<ChangeBatch<TableDefinition>>;
  close(): void;
}

/** What a server keeps for one pipeline. Until it is released or removed, it grows. */
export interface KeptLog {
  /** Lets go of the log before the earliest of these positions, or leaves that to a later call. One that is lost already holds nothing back. */
  release(needed: Position[]): Promise<void>;
  /** Has the server stop logging the other tables. */
  keepOnly(isWanted: (table: TableName) => boolean): Promise<void>;
  /** Keeps all that is kept now, whatever is released, until the function is called or this process ends. */
  hold(): Promise<() => void>;
  /** Undefined while nothing is kept. */
  heldBytes(): Promise<number | undefined>;
  /** Warnings of log that the server keeps for other pipelines and sources, which do not run. */
  strays(): Promise<Problem[]>;
  /** Removes all that was created on the server. Every position is lost. */
  remove(): Promise<void>;
}

/** A position all of whose transactions are visible to a read that begins later. */
export interface Start {
  position: Position;
  /** What READ rows carry. Its `seqno` is at least that of every transaction up to here, and below every later one. */
  transaction: Transaction;
}

/** A key's values in a form that only the source interprets. */
export type Key = string[];

/** Keys above `after`, up to and including `through`. Null is no bound. */
export interface KeyRange {
  after: Key | null;
  through: Key | null;
}

export interface RangeRows {
  batch: ChangeBatch<TableDefinition>;
  lastKey: Key;
}

/** Holds exactly the transactions up to `start`. */
export interface Snapshot {
  start: Start;
  definition: TableDefinition;
  batches: AsyncIterable<ChangeBatch<TableDefinition>>;
  close(): Promise<void>;
}

export interface FollowedTable {
  name: TableName;
  /** The shape at `position`. Null when no table has the name there: a later CREATE gives it one. */
  definition: TableDefinition | null;
  /** The reader gives nothing for this table that its position already holds. */
  position: Position;
}

/** Reads from the earliest position of its tables. It reads ahead by one batch, and notices a dead connection. */
export interface LogReader {
  /**
   * All that has been read since the last call, at once if there is anything, and within a second even if not.
   * Only committed work, in commit order. A chunk ends between transactions unless one is larger than a batch.
   */
  next(): Promise<LogChunk>;
  /** A pending `next` may then reject. */
  close(): Promise<void>;
}

export interface LogChunk {
  /** Labelled with the very objects that `FollowedTable` or the latest `TableEffect` gave. */
  batch: ChangeBatch<TableDefinition>;
  /** After the batch. Undefined inside a transaction that this source cannot resume in part. */
  position: Position | undefined;
  /** All that was committed up to this time is at or before `position`. 0 until known. Idle time moves it too. */
  watermark: Microseconds;
  /** Whether the reader knows of more log to read. */
  behind: boolean;
  /** A statement that follows the batch, and the position after it. Only such a batch may share cells with later ones. */
  ddl?: Ddl & { transaction: Transaction; position: Position };
}
