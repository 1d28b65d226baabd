import type { Cells, Value } from "../../schemas/cells.ts";
import type { Problem } from "../../schemas/failure.ts";
import type { Counts } from "../../schemas/remarks.ts";
import type { Column, Engine, Index, TableDefinition, TableName } from "../../schemas/table.ts";
import type { Expression } from "../../schemas/write-rules.ts";
import type { NameRules } from "../names.ts";
import type { Reason } from "./reasons.ts";
import type { Rows, RowTable } from "./rows.ts";
import type { UnfitTest } from "./unfit.ts";

/** All that differs between databases. Wherever a column is given, `source` is the engine that it comes from. */
export interface Dialect {
  readonly engine: Engine;
  /** False where a unique index would refuse rows that are distinct in MySQL. It is then made as a plain one. */
  readonly keepsUniqueIndexes: boolean;
  /** False where a column's indexes must go before its type can change. DDL must then be part of the transaction. */
  readonly retypesIndexedColumns: boolean;
  /** Whether it stores `Cells.exact`. This and what follows may depend on the server, and is known once one is reached. */
  readonly keepsExact?: boolean;
  readonly names: Record<"schema" | "table" | "column", NameRules> & { foldsTables: boolean; foldsColumns: boolean };
  readonly indexLimits: IndexLimits;
  /** Of a database that makes a table whose rows may not fit. */
  readonly rowLimits?: RowLimits;
  readonly rules: RuleSpelling;
  /** Whether `redefine` can make a number or a time into exactly the text that it is spelled as. */
  readonly spellsAsText?: boolean;
  /** Whether building a filled table's key takes less than keeping it up row by row. */
  readonly buildsKeyFaster?: boolean;
  connect(): Promise<Session>;
  /** The column without what this server lacks of the source's type. */
  adapt?(column: Column, source: Engine): Column;

  quote(name: string): string;
  quoteTable(name: TableName): string;
  /** An expression that can be assigned to the column and compared with it. */
  literal(value: Value, column: Column, source: Engine): string;
  /** Spelled as `StoredColumn.type` is. */
  columnType(column: Column, table: TableDefinition): string;
  /** Whether a column has the source's own type, where `columnType` cannot ask for that. */
  hasSourceType?(stored: StoredColumn, column: Column, source: Engine): boolean;
  /** Undefined when the column's type holds every value. No value that the test names reaches the session. */
  unfitTest(column: Column, source: Engine): UnfitTest | undefined;
  /** Why this table cannot be made here, or not exactly. */
  problems(table: TableDefinition): Problem[];

  /** Makes the schema unless it exists. It runs only when `Session.hasSchema` is false. */
  createSchema(schema: string): string[];
  /** For a person to run before `createTable`. The sink itself calls `Session.makeTypes`. */
  createTypes?(table: TableDefinition): string[];
  /** The table with its key, its comments and just these indexes. `withoutKey` is only for one that `buildsKeyFaster`. */
  createTable(table: TableDefinition, indexes: Index[], withoutKey?: boolean): string[];
  /** The changes in order, towards `table`. After a crash the core asks only for those that are still missing. */
  alterTable(table: TableDefinition, changes: TableChange[]): string[];
  /**
   * Makes a column text or bytes, or gives it a kind again. As text or UTF-8, a value is spelled so that `respell` can
   * finish it. Undefined where values would change.
   */
  convertColumn(table: TableDefinition, stored: StoredColumn, column: Column): string[] | undefined;
  /** Renames within one schema, in order, and atomically where the database can. */
  renameTables(renames: { from: TableName; to: TableName }[]): string[];
  /** Makes a plain table with the other's columns and rows, atomically. */
  copyTable(from: TableName, to: TableName): string;
  /** For a database in which a statement needs leave to insert into an identity. */
  inserting?(table: TableName, columns: Column[], statement: string): string;
  /** Inserts these columns of each row of `from`, or overwrites them in the row that has its key. */
  upsertFrom(table: TableDefinition, from: TableName, columns: string[]): string;

  /** Undefined for an error that the server did not raise, such as a lost connection. */
  explain(error: unknown): Refusal | undefined;
}

export interface Refusal {
  /**
   * `data`: a value or row can never be taken. `table`: a table is missing or has a shape that cannot work.
   * `busy`: another session's lock was not waited for.
   */
  cause: "data" | "table" | "denied" | "busy" | "passing";
  /** The server's name or number for it. Never its message, which may quote a value. */
  code: string;
  reason?: Reason;
  columns?: string[];
  /** The name of a check or an index. */
  constraint?: string;
}

/** Each method gives undefined for what the database cannot express. */
export interface RuleSpelling {
  /** Whether a column can be set to the present time by every update. */
  stamps: boolean;
  defaultOf(value: Expression, column: Column, table: TableDefinition): string | undefined;
  conditionOf(condition: Expression, table: TableDefinition): string | undefined;
  /** For a database whose identity does not move with the rows that are written. */
  advanceIdentity?(table: TableDefinition, column: string): string;
  /** Whether that statement commits, and so cannot go with the rows. */
  advancesByDdl?: boolean;
}

export interface IndexLimits {
  /** The most that an entry has, and what each column adds to its value. */
  bytes: number;
  partBytes?: number;
  /** Whether that limits the columns' types, and not only each row's values. */
  isDeclared?: boolean;
  /** The most that a column takes. `prefix` is what the source's index has of it. */
  mostBytes(column: Column, source: Engine, prefix?: number): number;
  /** What the type that a key's column gets can hold, where that is less than the source's. */
  columnBytes?(column: Column, source: Engine): number;
  textBytes(text: string): number;
}

export interface RowLimits {
  /** For the values of a row with so many columns. */
  bytes(columns: number): number;
  /** Where a value of so many bytes ends at the latest, if the one before it ends at `offset`. */
  end(offset: number, column: Column, source: Engine, length: number): number;
}

/**
 * One connection, in READ COMMITTED, that is always inside a transaction. DDL may commit that transaction.
 * Calls come one at a time, except `close`. It never reconnects: its locks would be gone.
 */
export interface Session {
  /** Gives the number of rows that the statement matched. */
  execute(sql: string): Promise<number>;
  /**
   * Runs DDL that needs the table to itself. While it waits for that, new readers wait behind it, so it soon gives up
   * as `busy`. `retyped` are the columns whose types it may change.
   */
  alter(table: TableName, statements: string[], retyped?: string[]): Promise<void>;
  /**
   * The columns of the rows that meet the condition, spelled as `ColumnKind` says, whole rows in each piece.
   * The table may be the user's, with wider types. Memory stays bounded.
   */
  read(table: TableDefinition, condition: string): AsyncIterable<Cells>;
  hasRows(table: TableName, condition: string): Promise<boolean>;

  /** The bulk path. No row has the key of another, or of one in the table. */
  insert(table: RowTable, rows: Rows): Promise<void>;
  /** The same as one statement, which takes the rows as they come. */
  load?(table: RowTable, pieces: AsyncIterable<Rows>): Promise<void>;
  /**
   * Inserts each row, or overwrites the `fields` of the row that has its key. No two have one key.
   * The first `known` of them should be in the table and the others not, and it counts those for which that was wrong.
   */
  upsert(table: RowTable, rows: Rows, known?: number): Promise<Drift>;
  /** Deletes the rows that have these keys, and gives their number. It must not wait for a lock on any other row. */
  deleteByKey(table: RowTable, rows: Rows): Promise<number>;
  /** For each given row, deletes one row whose `fields` are exactly the same. Gives how many it found. */
  deleteOneEach(table: RowTable, rows: Rows): Promise<number>;

  /** What is wrong with the server's version or settings, or with the account's grants. It changes nothing. */
  problems(): Promise<Problem[]>;
  /** A setting of the server by which a crash can take commits back, and that no session can override. */
  lossySetting?(): Promise<string | undefined>;
  hasSchema(schema: string): Promise<boolean>;
  /** Comes before a table is made. It renames an object of another kind that the server has given that name. */
  freeName?(table: TableName): Promise<void>;
  /** Makes or extends the types that the columns need, and then commits. */
  makeTypes?(table: TableDefinition): Promise<void>;
  describe(table: TableName): Promise<StoredTable | undefined>;
  /**
   * Whether views, triggers, grants, constraints or options would be lost or misled if another table took its name.
   * The sink's own checks do not count, and nor do the defaults of the `ruled` columns.
   */
  hasDependents(table: TableName, ruled?: string[]): Promise<boolean>;
  /** Their names. */
  checksOf(table: TableName): Promise<string[]>;

  /** Takes a lock that lasts as long as the session, unless another has it. A name is up to 60 ASCII characters. */
  tryLock(name: string): Promise<boolean>;
  /**
   * Of a session that holds its locks only inside each transaction: from now on a transaction fails at its start, with
   * the locks taken, unless the table has a row that meets the condition.
   */
  requireRow?(table: TableName, condition: string): void;
  /** Ends the other sessions that hold any of these locks. False if there were none. */
  endHolders(names: string[]): Promise<boolean>;
  /** Whether the session that holds the lock is running a statement, and not waiting for its client. */
  isHolderWorking(name: string): Promise<boolean>;

  /** Whether the transaction has so much that more would be written slowly. */
  isFull?(): boolean;
  commit(): Promise<void>;
  rollback(): Promise<void>;
  /** Drops the connection at once. It never fails, and makes a call in progress fail. */
  close(): Promise<void>;
}

export type Drift = Pick<Counts, "missingRows" | "unexpectedRows">;

export interface StoredTable {
  columns: StoredColumn[];
  /** With the primary key. Columns that are expressions have an empty name. */
  indexes: (Index & { primary: boolean })[];
  /** Why no rows may be written to it, whatever its columns. */
  objection?: string;
}

export interface StoredColumn {
  name: string;
  /** As DDL spells it, with the character set and collation. */
  type: string;
  /** Its kind and bounds. Absent for a type that changes values, as by padding: it then holds only its like. */
  holds?: Omit<Column, "name" | "nullable">;
  nullable: boolean;
  /** Whether an INSERT may leave it out although it is not nullable. */
  hasDefault: boolean;
  /** The database computes it, so it is not written. */
  computed: boolean;
  /** Set when texts that differ may compare as equal. */
  looseCollation?: string;
  /** A view that keeps it from being dropped. */
  readBy?: string;
  /** The quoted name of a sequence that the sink made for it. */
  sequence?: string;
  /** Of SQL Server and Oracle. One that is `fixed` cannot be taken away, and its values cannot be updated. */
  identity?: "fixed" | "removable";
}

/** `after` is the column to follow, or null for the first place. A database that cannot order columns ignores it. */
export type TableChange =
  | { action: "add"; column: Column; fill: Value; after?: string | null }
  /** A nullable column of another table's type. */
  | { action: "addLike"; stored: StoredColumn }
  /** Gives a column this type, nullability and comment, converting its values. */
  | { action: "redefine"; column: Column; stored: StoredColumn; after?: string | null; old?: Column }
  /** Of a column's default, identity and stamp. They come before and after its other changes. */
  | { action: "dropRules"; stored: StoredColumn }
  | { action: "addRules"; column: Column }
  /** Of the table's `writeRules`. */
  | { action: "addCheck"; number: number }
  | { action: "allowNull"; stored: StoredColumn }
  | { action: "rename"; from: string; to: string }
  | { action: "drop"; name: string }
  /** Of the primary key. */
  | { action: "dropKey"; name: string }
  | { action: "addKey" }
  /** The index's name is a wish, and may be empty: indexes are told apart by their columns. */
  | { action: "addIndex"; index: Index }
  | { action: "dropIndex"; name: string }
  | { action: "dropCheck"; name: string }
  | { action: "comment" };
