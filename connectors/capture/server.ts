/** What differs between the databases whose own capture program fills change tables. */
import type { Problem } from "../../schemas/failure.ts";
import type { Column, TableDefinition, TableName } from "../../schemas/table.ts";
import type { Microseconds } from "../../schemas/time.ts";
import type { Parameter, Row, Session, SessionPool } from "./session.ts";

/** The log position of a commit: an LSN or a COMMITSEQ, as a number. */
export type Commit = bigint;

/** The server's wall clock with no zone, as `YYYY-MM-DD HH:MM:SS[.fraction]`. */
export type Clock = string;

export interface CaptureProgress {
  /** Changes when commits may be reused or skipped: after a restore or a cold start. */
  log: string;
  /** The change tables are complete up to here. Undefined until capture has run. */
  captured: Commit | undefined;
  /** All that was committed before any of these is at or before `captured`. */
  settled: Clock[];
  now: Clock;
  utcNow: Clock;
}

/** A change table. */
export interface Capture {
  /** Never used again for another one. */
  id: string;
  /** Undefined when the account may not see it. */
  table: TableName | undefined;
  changeTable: TableName;
  /** Changes when either table's columns may have. */
  stamp: string;
  /** It holds every commit above this. Undefined while it is not being filled. */
  floor: Commit | undefined;
  /** See `CaptureState`. */
  awaitsFirstChange?: true;
}

/** `TableDefinition.sourceState`. This is a stored format. */
export interface CaptureState<Layout = unknown> {
  version: 1;
  capture: string;
  changeTable: TableName;
  layout: Layout;
  /** Nothing shows yet that the change table is being filled, so it may lack changes until it has its first. */
  awaitsFirstChange?: true;
  /** See `baselineOf`. */
  mark?: Baseline;
}

/** What a table was like at one moment. It holds none of its values. */
export interface Observation<Signs = unknown> {
  /** At least so many. */
  rows: number;
  signs: Signs;
}

/** An observation that later ones are compared with. It shows every commit up to `after` and none past `through`, both in decimal digits. */
export interface Baseline extends Observation {
  after: string;
  through: string;
  time: Microseconds;
}

/** How a database shows the writes that its capture program misses. */
export interface TableWatch<Signs = unknown> {
  /** Conditions on the change table `t`. */
  isInsert: string;
  isDelete: string;
  /** Undefined for a table that cannot be seen just now. `capturedInserts` counts a table's since its baseline. */
  observe(
    tables: TableDefinition[],
    capturedInserts: (index: number) => Promise<number>,
  ): Promise<(Observation<Signs> | undefined)[]>;
  /** What was missed between two observations, if anything. `captured` says what the changes in between add up to. */
  missedWrite(
    then: Observation<Signs>,
    now: Observation<Signs>,
    captured: () => Promise<{ leastRows: number; mostDeletes: number }>,
  ): Promise<string | undefined>;
}

export const stateOf = <Layout>(definition: TableDefinition) => definition.sourceState as CaptureState<Layout>;

export const baselineOf = (definition: TableDefinition) => stateOf(definition).mark;

/** A change table and its source table, as the catalog has them now. */
export interface Shape {
  capture: Capture;
  /** The source's columns that the change table delivers. */
  definition: TableDefinition;
  /** The change table's own columns, which outlive a dropped column and trail a change of type. */
  stored: Column[];
  problems: Problem[];
}

export interface Statement {
  commit: Commit;
  capture: string;
  text: string;
  /** Whether it changed the type of a captured column. */
  retypes: boolean;
}

/** Puts a value into a query, and gives what stands for it in the text. Calls come in the order of the text. */
export type Bind = (value: Parameter) => string;

export interface Dialect {
  quote(name: string): string;
  placeholder(value: Parameter, parameters: Parameter[]): string;
  /** An expression whose result the driver passes on without loss. */
  exact(column: Column, reference: string): string;
  /** A binary value as upper-case hex. */
  hex(reference: string): string;
  /** A key's value, given as it is spelled (bytes in hex), in its column's type and collation. */
  keyValue(column: Column, value: string, bind: Bind): string;
  /** Compares tuples in the order of an index. */
  compare(references: string[], operator: ">" | "<=", values: string[]): string;
  /** Follows the select list of a query with no table. */
  noTable: string;
  /** Ends a query that must see committed rows only. */
  committedOnly: string;
}

/** Takes one change. `before` and `after` are rows whose image starts at the given index. */
export type Emit = (before: Row | undefined, beforeAt: number, after: Row | undefined, afterAt: number) => void;

/** How one table's changes lie in its change table. A row is `order`, then `columns`. */
export interface ChangeFormat {
  /** Unique, and the order of the log across all tables. The commit comes first. */
  order: { name: string; binary: boolean }[];
  /** Expressions over the change table `t`. */
  columns: string[];
  /** Emits the change that begins at `row`, and says whether it took `next`, a row of the same transaction, too. */
  decode(row: Row, next: Row | undefined, emit: Emit): boolean;
}

export interface CaptureServer {
  readonly product: string;
  readonly dialect: Dialect;
  /** For the catalog and the change tables. */
  readonly pool: SessionPool;
  /** For the source tables. */
  readonly copyPool: SessionPool;
  /** The length of a commit's text, and where that has colons. */
  readonly commitDigits: number[];
  readonly commitColumn: string;
  /** The table with each commit's time. */
  readonly commitTimes: { table: string; commit: string; clock: string };
  /** How far a commit's time may lie before the commit. */
  readonly clockResolutionMilliseconds: number;
  /** Whether old rows are deleted without raising `Capture.floor`. */
  readonly prunesByAge: boolean;
  readonly stalledRemedy: string;
  readonly watch: TableWatch;

  progress(): Promise<CaptureProgress>;
  /** Oldest first. */
  captures(): Promise<Capture[]>;
  shape(capture: Capture & { table: TableName }): Promise<Shape>;
  format(definition: TableDefinition): ChangeFormat;
  /** DDL on captured tables, in order. Absent when the server keeps no history. */
  statements?(after: Commit, through: Commit): Promise<Statement[]>;

  listTables(): Promise<TableName[]>;
  estimateRows(table: TableName): Promise<number>;
  retentionSeconds(): Promise<number | undefined>;

  /** Problems of the server and the database. With an error among them, the change tables may be out of reach. */
  check(): Promise<Problem[]>;
  /** Why the account's queries may give other rows or values than the table has. Capture is subject to neither. */
  filters(table: TableName): Promise<Required<Problem>[]>;
  /** What a DBA runs to have the table captured. */
  captureRemedy(table: TableName): Promise<string>;
  grantRemedy(table: TableName): string;

  /** Makes the session's later reads see the table as it is now, if the database can. */
  freeze?(session: Session, table: TableName): Promise<boolean>;
  /** Keeps writers out until the session closes. It waits for them only briefly. */
  lock(session: Session, table: TableName): Promise<void>;
}
