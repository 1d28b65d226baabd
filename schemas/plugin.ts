import type { Log } from "./connector.ts";
import type { ColumnOrigin } from "./ddl.ts";
import type { Problem } from "./failure.ts";
import type { ChangeRecord } from "./record.ts";
import type { PartitionRows } from "./row-set.ts";
import type { RecordChanges, Sink, Target } from "./sink.ts";

export interface PluginContext {
  pipeline: string;
  /** The connection's name in `tunnel.yaml`. */
  connection: string;
  /** The folder of `tunnel.yaml`. */
  directory: string;
  /** Of the times in change records. */
  timezone: string;
  log: Log;
}

/** A changed row, a marker or a DDL statement. */
export interface Change {
  record: ChangeRecord;
  /** The table's columns and key, the shard and its phase. */
  target: Target;
  /** Of an `ALTER_TABLE`: what the earlier rows hold in each of the target's columns. */
  origins?: ColumnOrigin[];
}

/**
 * One instance serves all of a worker's streams and backfills at once, and reconnects by itself. A shard's changes
 * come in order, one call at a time. An error is tried again for ever, unless it is a `Failure` of another kind.
 * An instance that leaves a call unanswered for the connection's `timeout` is closed, and another is made.
 */
interface ChangeSink {
  /** For `tunnel check`. It changes nothing. */
  check?(targets: Target[]): Promise<Problem[]>;
  /** Whether it takes a `DELETE_ROWS` for these. If not, a table that loses a partition is copied again. */
  deletesRows?(rows: PartitionRows): boolean;
  /** Whether it takes a `MOVE_IN`. If not, a renamed table's rows are copied to its new name. */
  movesRows?: boolean;
  close?(): Promise<void>;
}

export interface AtLeastOnceSink extends ChangeSink {
  /** Resolves once the changes are durable. After a crash, those since the last checkpoint come again. */
  write(changes: Change[]): Promise<void>;
}

export interface Commit {
  owner: string;
  token: string;
  changes: Change[];
  /** The checkpoints that go with the changes. */
  records: RecordChanges;
}

/** All that it stores, beside the data, is kept apart for each pipeline. */
export interface ExactlyOnceSink extends ChangeSink {
  /** Stores `token` as the owner's, in place of any other. */
  fence(owner: string, token: string): Promise<void>;
  /** In one atomic step: if the owner still has this token, stores the changes and the records. Gives whether it had. */
  commit(commit: Commit): Promise<boolean>;
  readRecords(prefix: string): Promise<Map<string, string>>;
  /** Deletes the records and the tokens, and keeps the data. */
  forget(): Promise<void>;
}

type AnySink = AtLeastOnceSink | ExactlyOnceSink | Sink;

export type Plugin<Options = Record<string, unknown>> = (
  options: Options,
  context: PluginContext,
) => AnySink | Promise<AnySink>;

/** Types the default export of a plugin module. */
export const definePlugin = <Options = Record<string, unknown>>(plugin: Plugin<Options>): Plugin<Options> => plugin;
