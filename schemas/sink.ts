import type { ChangeBatch, ChangePlace, Transaction } from "./change.ts";
import type { ColumnOrigin, DdlAction } from "./ddl.ts";
import type { Problem } from "./failure.ts";
import type { TableRemarks } from "./remarks.ts";
import type { PartitionRows } from "./row-set.ts";
import type { Shard, TableDefinition, TableName } from "./table.ts";
import type { Microseconds } from "./time.ts";

/** Where one shard's rows go. The same object labels every batch until one of these facts changes. */
export interface Target {
  /** The target's names, and the columns that this shard's rows have after transforms. */
  definition: TableDefinition;
  shard: Shard;
  /** Whether other shards may share the table. A row's identity is then (`shardName`, key). */
  merged: boolean;
  /** The table's own setting, which outranks the connection's. */
  existingRows?: "stop" | "replace";
  /**
   * - `backfill`: READ rows after a RESET, each key once.
   * - `catch-up`: the log from before the first READ. A change may already show in the copy, so it is applied as
   *   "delete the old key, upsert the new row", and a unique value may be held twice.
   * - `streaming`: the log after the CUTOVER. With `backfill: false`, the target may lack the row that a change names.
   *   A sink that takes no repairs gets READ rows here from `resync --where`, each of which replaces its key's row.
   */
  phase: "backfill" | "catch-up" | "streaming";
  /** Of Kafka and plugins, after a `replay`: the changes before this place had been delivered already. */
  replayedBefore?: ChangePlace;
}

/**
 * Something other than a row change. It is the first thing after a commit, or follows other steps, and a commit follows.
 * A crash before that commit repeats it, so what cannot be part of the commit must be safe to do twice, and must not
 * be done by a superseded writer. A sink that cannot bring existing rows along throws a `resync` failure.
 */
export type Step = ShardStep | LayoutStep | OtherDdlStep;

export type ShardStep = { target: Target; transaction: Transaction } &
  /**
   * A copy begins, and replaces the shard's rows; the definition may be a new one. Readers must keep seeing the earlier
   * rows until the CUTOVER. `first` says that this pipeline has not written the table, so rows in it are someone else's.
   * `estimatedRows` may be far off. With `from`, the rows are the sink's own, from the table's name before a rename.
   * `willFinish` promises a call of `finishCopy`.
   */
  (
    | { action: "RESET"; first: boolean; estimatedRows?: number; from?: Target; willFinish?: boolean }
    /** The shard is exact from here on. `transaction` is a place at or after every change so far. */
    | { action: "CUTOVER" }
    /** The shard streams from here with no copy. A table that exists keeps its rows. For `from`, see `Sink.movesRows`. */
    | { action: "ADOPT"; from?: Target }
    /** The shard starts empty and exact. */
    | { action: "CREATE_TABLE"; statement: string }
    /**
     * In a merged table only this shard's rows change: columns come and go by LAYOUT, before and after. In `catch-up` it
     * only adds columns or indexes, to the copy.
     */
    | { action: "ALTER_TABLE"; statement: string; previous: TableDefinition; origins: ColumnOrigin[] }
    /** These of the shard's rows are gone, with their partition. Only for a sink that `deletesRows`. */
    | { action: "DELETE_ROWS"; statement: string; rows: PartitionRows }
    /** The shard's rows are gone. Those of a renamed table are moved or copied to its new name, if that is selected. */
    | { action: "TRUNCATE_TABLE" | "DROP_TABLE" | "RENAME_TABLE"; statement: string; to?: Target }
  );

/**
 * A merged table gets these columns, which can hold the rows of all its shards. It comes before any step or row of a
 * shard that needs them. Columns are matched by name; other writers go on writing to the table meanwhile.
 */
export interface LayoutStep {
  action: "LAYOUT";
  definition: TableDefinition;
  previous?: TableDefinition;
}

/** Of a renamed table. The rows of the two are alike. */
export interface Move {
  from: Target;
  to: Target;
}

/** A statement that changed no selected table, for sinks that publish the audit. */
export interface OtherDdlStep {
  action: "OTHER_DDL";
  transaction: Transaction;
  schema: string;
  statement: string;
  /** The first table that it names, and what it did to that. */
  about?: { action: DdlAction; table: TableName };
}

/**
 * Keys have up to 500 characters, end in no space, and are compared exactly.
 * A value is JSON of up to a megabyte; null deletes the key.
 */
export type RecordChanges = ReadonlyMap<string, string | null>;

/** Fits a Kafka message, and as base64 a record. */
export const MOST_BLOB_BYTES = 700_000;

/** Bulky state of the pipeline, which records refer to. It is outside any commit, and `Sink.forget` deletes it. */
export interface Blobs {
  /** Gives a new id, once the bytes are durable. */
  put(bytes: Buffer): Promise<string>;
  get(id: string): Promise<Buffer | undefined>;
  delete(ids: string[]): Promise<void>;
}

/**
 * A place that one pipeline delivers to. Beside the rows it keeps the pipeline's records: text by key, which holds the
 * checkpoints. Exactly-once rests on two things only: a commit is atomic, and opening a writer fences its owner.
 */
export interface Sink {
  /** The least time between a stream's commits. */
  readonly commitIntervalMilliseconds: number;
  /** Whether a commit may fall inside a large source transaction. */
  readonly splitsTransactions: boolean;
  /** Whether it carries out the actions of `TableDefinition.foreignKeys`. Linked tables then move in step. */
  readonly reproducesCascades?: boolean;
  /** Without this, blobs are stored as records. So a sink that holds all its records in memory has it. */
  readonly blobs?: Blobs;

  /**
   * How a renamed table's rows reach its new name. Without this they come from `readRows`, or else from the source.
   * - `announces`: those who read it move them. Each old name gets a RENAME_TABLE with `to`, and then each new one a
   *   RESET and an ADOPT with `from`. So a reader that cannot move rows sees a copy that has not ended.
   * - `fills`: a RESET with `from` fills its own copy.
   */
  readonly movesRows?: "announces" | "fills";
  /** Whether it has no use for OTHER_DDL steps, each batch of which costs a commit. */
  readonly ignoresOtherDdl?: boolean;
  /** Whether it takes a DELETE_ROWS step for these. */
  deletesRows?(rows: PartitionRows): boolean;

  /** Every problem of reaching the sink, and of writing these targets. It changes nothing. */
  check(targets: Target[]): Promise<Problem[]>;

  /** Learns how these tables are named in the sink, where that depends on the server or on each other. For `schema`. */
  findNames?(tables: TableName[]): Promise<void>;

  /** The statements that would create the target table. For a merged one, the definition holds all shards' columns. */
  schema(definition: TableDefinition, merged: boolean): string[];

  /** The records whose keys start with `prefix`, with every commit that was done before the call. */
  readRecords(prefix: string): Promise<Map<string, string>>;

  /**
   * Once this resolves, every earlier writer of `owner`, in any process, has either committed or never will, and holds
   * nothing up. Writers of different owners run side by side, and never write one shard at once.
   */
  openWriter(owner: string): Promise<SinkWriter>;

  /** Of the tables that have any, as all workers' commits have left them. Each stream asks every few seconds. */
  remarks?(): Promise<TableRemarks[]>;

  /** Of a sink that keeps for a time what it was sent, and cannot rewrite it. `table` is a `qualifiedName`. */
  keptPast?(table: string): Promise<KeptPast | undefined>;

  /** Deletes all of the pipeline's records, and keeps the data. No writer is open. */
  forget(): Promise<void>;

  /** The shard's rows as they now stand, as READ changes spelled as the source spells them, for `verify`. */
  readRows?(target: Target): AsyncIterable<ChangeBatch<Target>>;

  /** Whether it stores `Cells.exact`, and `readRows` gives it back. */
  readonly keepsExact?: boolean;

  /** The same changes with what the sink stores in place of each value that it cannot hold. */
  withStandIns?(batch: ChangeBatch<Target>): ChangeBatch<Target>;
  /** Whether changes with row number 0 overwrite its rows, so that a repair needs no resync. */
  readonly takesRepairs?: boolean;
  close(): Promise<void>;
}

export interface KeptPast {
  /** When the oldest that it holds was sent. */
  since: Microseconds;
  /** Infinity if age deletes nothing. */
  retentionSeconds: number;
}

/**
 * Calls come one at a time, in log order. After any of them fails the writer is only closed; a failed commit may have
 * happened. A row that the sink can never take is a `stop` failure that names its shard.
 */
export interface SinkWriter {
  /** The next commit is due, whatever the interval, as when a writer holds all since the last one in memory. */
  readonly isFull?: boolean;
  /** May resolve before the rows are sent, within a bound in bytes; a later call then reports their failure. */
  write(batch: ChangeBatch<Target>): Promise<void>;
  apply(step: Step): Promise<void>;

  /** The same as `apply` for each of these CREATE_TABLE steps, in any order. None of the tables has a foreign key. */
  createTables?(steps: ShardStep[]): Promise<void>;
  /**
   * Gives each table its new name, all at once, in place of any that has it. It counts as a step. An ADOPT follows for
   * each new name, and a RENAME_TABLE for each that is left free. If it gives false, a RESET with `from` follows instead.
   */
  moveTables?(moves: Move[], transaction: Transaction): Promise<boolean>;
  /** A copy's last rows are committed, and its catch-up has yet to begin. It counts as a step. */
  finishCopy?(target: Target): Promise<void>;
  /** Makes all since the last commit durable and visible together with `records`, or fails: `superseded` if fenced. */
  commit(records: RecordChanges): Promise<void>;
  /** Abandons what is not committed. It never fails or hangs, and may be called during another call, which then fails. */
  close(): Promise<void>;
}
