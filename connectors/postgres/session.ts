import { createHash } from "node:crypto";
import { pipeline } from "node:stream/promises";
import pg from "pg";
import { from as copyFrom, to as copyTo } from "pg-copy-streams";
import type { Cells } from "../../schemas/cells.ts";
import { Failure, type Problem } from "../../schemas/failure.ts";
import type { TableDefinition, TableName } from "../../schemas/table.ts";
import type { Drift, Session, StoredTable } from "../sql/dialect.ts";
import type { Field, Rows, RowTable } from "../sql/rows.ts";
import { copyChunks } from "../sql/tab-separated.ts";
import {
  columnTypes,
  describe,
  freeName,
  hasDependents,
  oidOf,
  partitionedTables,
  type Query,
  serverProblems,
} from "./catalog.ts";
import { createSchema } from "./ddl.ts";
import { arrayOf, copiedCells } from "./encoding.ts";
import {
  type ArrayStatement,
  copyStatement,
  countingUpsertStatement,
  deleteOneEachStatement,
  deleteStatement,
  readable,
  upsertStatement,
} from "./row-statements.ts";
import { quoteTable, quoteText } from "./types.ts";
import { makeType, userTypesOf } from "./user-types.ts";
import { withoutViews } from "./views.ts";

const LOCK_WAIT = "60s";
/** Those that take the cast of their kind. */
const PLAIN_TYPE =
  /^((small|big)int|integer|boolean|text|character varying|real|double precision|bytea|date|timestamp|numeric(?=\())(\([\d,-]+\))?( with(out)? time zone)?$/;

const DIVISION_BY_ZERO = "22012";
/** From here on, COPY saves more than its savepoint costs. */
const FEWEST_COPIED = 500;
/** A session's subtransactions beyond 64 slow down every reader of the server. */
const MOST_SAVEPOINTS = 56;
/** Leaves some for the statements that are under way until the commit. */
const SAVEPOINTS_WHEN_FULL = 48;

/**
 * Nothing depends on the server's defaults. Compiling a statement that runs once costs more than it saves. Rows of
 * different tables arrive in no particular order. A source lets go of its log once a commit shows, so no crash may
 * take one back.
 */
const BEGIN_SQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '${LOCK_WAIT}';
  SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres';
  SET LOCAL extra_float_digits = 3; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL jit = off;
  SET LOCAL bytea_output = 'hex'; SET LOCAL lc_monetary = 'C'; SET CONSTRAINTS ALL DEFERRED;
  SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'`;

/** The two halves of an advisory lock's key, as `pg_locks` shows them. */
function lockKey(name: string): string {
  const hash = createHash("sha256").update(name).digest();
  return `${hash.readUInt32BE(0) >>> 1}, ${hash.readUInt32BE(4) >>> 1}`;
}

/** `pg_locks`, limited to the other sessions that hold any of these locks. */
const holdersOf = (names: string[]): string =>
  `pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND granted AND pid <> pg_backend_pid()
     AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
     AND (classid::bigint, objid::bigint) IN (${names.map((name) => `(${lockKey(name)})`).join(", ")})`;

/** The source has altered the type since it gave the table's definition, as during a copy. A new copy begins with it. */
function explainType(error: pg.DatabaseError): never {
  if (error.routine !== "enum_in" && error.routine !== "record_in") throw error;
  const message = "A value does not fit the enum or the composite of its column in the target.";
  throw new Failure({ kind: "resync", message, remedy: "None is needed: the table is copied again." });
}

type Pieces = AsyncIterable<Rows> | Rows[];

/** It is nested in no function: V8 keeps all that a generator function closes over until its next full collection. */
async function* chunksOf(fields: Field[], pieces: Pieces): AsyncIterable<Buffer> {
  for await (const rows of pieces) yield* copyChunks(fields, rows);
}

/**
 * A pooler may give each transaction another of the server's sessions. So nothing is left in one: each transaction makes
 * its settings and takes its locks anew, and its locks are shared, so that none waits for a writer that it has replaced.
 */
export class PostgresSession implements Session {
  private inTransaction = false;
  private savepoints = 0;
  /** Those that a COPY has failed on. */
  private readonly upserted = new WeakSet<RowTable>();
  private partitioned?: Set<string>;
  private beginSql = BEGIN_SQL;
  /** By `quoteTable`, until the transaction ends: another writer may convert a merged table's column. */
  private readonly types = new Map<string, Map<string, string>>();

  constructor(private readonly client: pg.Client) {}

  private readonly query: Query = async <Row>(sql: string) => (await (await this.begun()).query(sql)).rows as Row[];

  async execute(sql: string): Promise<number> {
    return (await (await this.begun()).query(sql)).rowCount ?? 0;
  }

  /** Writers and autovacuum are waited for first, under a lock that keeps no reader waiting. */
  async alter(table: TableName, statements: string[], retyped: string[] = []): Promise<void> {
    await this.execute(
      `SET LOCAL lock_timeout = '3s'; LOCK ${quoteTable(table)} IN SHARE ROW EXCLUSIVE MODE; SET LOCAL lock_timeout = '100ms'`,
    );
    await withoutViews(this.query, table, retyped, statements.join(";\n"));
    await this.execute(`SET LOCAL lock_timeout = '${LOCK_WAIT}'`);
  }

  async *read(table: TableDefinition, condition: string): AsyncIterable<Cells> {
    const selected = table.columns.map((column) => readable(column, table.engine)).join(", ");
    const sql = `COPY (SELECT ${selected} FROM ${quoteTable(table)} WHERE ${condition}) TO STDOUT (FORMAT binary)`;
    yield* copiedCells((await this.begun()).query(copyTo(sql)), table.columns);
  }

  async hasRows(table: TableName, condition: string): Promise<boolean> {
    return (await this.query(`SELECT 1 FROM ${quoteTable(table)} WHERE ${condition} LIMIT 1`)).length > 0;
  }

  insert(table: RowTable, rows: Rows): Promise<void> {
    return this.load(table, [rows]);
  }

  load(table: RowTable, pieces: Pieces): Promise<void> {
    return this.copy(copyStatement(table), table.fields, pieces);
  }

  async upsert(given: RowTable, rows: Rows, known?: number): Promise<Drift> {
    if (known === 0 && rows.count >= FEWEST_COPIED && (await this.insertIfNew(given, rows))) return {};
    const table = await this.typed(given);
    if (known === undefined) return this.apply(upsertStatement(table), rows).then(() => ({}));
    this.partitioned ??= await partitionedTables(this.query);
    const statement = countingUpsertStatement(table, this.partitioned.has(quoteTable(table.name)));
    const [counts] = (await this.apply(statement, rows, known)).rows as { found: number; known: number }[];
    return { missingRows: known - counts.known, unexpectedRows: counts.found - counts.known };
  }

  deleteByKey = async (table: RowTable, rows: Rows) =>
    (await this.apply(deleteStatement(await this.typed(table)), rows)).rowCount!;
  deleteOneEach = async (table: RowTable, rows: Rows) =>
    (await this.apply(deleteOneEachStatement(await this.typed(table)), rows)).rowCount!;

  problems(): Promise<Problem[]> {
    return serverProblems(this.query);
  }

  async lossySetting(): Promise<string | undefined> {
    const [{ fsync }] = await this.query<{ fsync: string }>("SHOW fsync");
    return fsync === "on" ? undefined : "fsync = off";
  }

  /** Of two sessions that both find a schema missing, the second would fail to make it. So it waits for the first. */
  async hasSchema(schema: string): Promise<boolean> {
    const exists = async () =>
      (await this.query(`SELECT 1 FROM pg_namespace WHERE nspname = ${quoteText(schema)}`)).length > 0;
    if (await exists()) return true;
    await this.execute(`SELECT pg_advisory_xact_lock(${lockKey(`data_tunnel_schema_${schema}`)})`);
    return exists();
  }

  async makeTypes(table: TableDefinition): Promise<void> {
    const types = userTypesOf(table);
    if (types.length === 0) return;
    await this.execute(`SELECT pg_advisory_xact_lock(${lockKey("data_tunnel_types")})`);
    for (const type of types) {
      const { schema = table.schema } = type;
      if (!(await this.hasSchema(schema))) await this.execute(createSchema(schema));
      await makeType(this.query, type, table);
    }
    // A new label cannot be used before that.
    await this.commit();
  }

  freeName(table: TableName): Promise<void> {
    return freeName(this.query, table);
  }

  describe(table: TableName): Promise<StoredTable | undefined> {
    this.partitioned = undefined;
    this.types.clear();
    return describe(this.query, table);
  }

  hasDependents(table: TableName, ruled: string[] = []): Promise<boolean> {
    return hasDependents(this.query, table, ruled);
  }

  async checksOf(table: TableName): Promise<string[]> {
    const sql = `SELECT conname AS name FROM pg_constraint WHERE conrelid = ${oidOf(table)} AND contype = 'c'`;
    return (await this.query<{ name: string }>(sql)).map(({ name }) => name);
  }

  /** Behind a pooler the connection outlives a restart or a failover, which may lose commits. The session must not. */
  async tryLock(name: string): Promise<boolean> {
    const take = `SELECT pg_try_advisory_xact_lock_shared(${lockKey(name)}) AS taken`;
    const [{ taken, started }] = await this.query<{ taken: boolean; started: string }>(
      `${take}, pg_postmaster_start_time()::text AS started`,
    );
    if (taken) this.beginSql += `; ${take}, 1 / (pg_postmaster_start_time() = '${started}')::int`;
    return taken;
  }

  /** The server itself fails the transaction, which frees its locks although the client may have frozen. */
  requireRow(table: TableName, condition: string): void {
    this.beginSql += `; SELECT 1 / count(*) FROM ${quoteTable(table)} WHERE ${condition}`;
  }

  async endHolders(names: string[]): Promise<boolean> {
    return (await this.query(`SELECT pg_terminate_backend(pid) FROM ${holdersOf(names)}`)).length > 0;
  }

  async isHolderWorking(name: string): Promise<boolean> {
    const working = await this.query(
      `SELECT 1 FROM pg_stat_activity
       WHERE pid IN (SELECT pid FROM ${holdersOf([name])}) AND wait_event_type IS DISTINCT FROM 'Client'`,
    );
    return working.length > 0;
  }

  isFull(): boolean {
    return this.inTransaction && this.savepoints >= SAVEPOINTS_WHEN_FULL;
  }

  async rollback(): Promise<void> {
    this.inTransaction = false;
    await this.client.query("ROLLBACK");
  }

  async commit(): Promise<void> {
    if (!this.inTransaction) return;
    this.inTransaction = false;
    const { command } = await this.client.query("COMMIT");
    if (command !== "COMMIT") throw new Error("PostgreSQL rolled the transaction back.");
  }

  async close(): Promise<void> {
    this.client.connection.stream.destroy();
  }

  private async begun(): Promise<pg.Client> {
    if (this.inTransaction) return this.client;
    this.inTransaction = true;
    this.savepoints = 0;
    this.types.clear();
    await this.client.query(this.beginSql).catch((error: pg.DatabaseError) => {
      throw error.code === DIVISION_BY_ZERO
        ? new Error("The session has been replaced, or its server has restarted.")
        : error;
    });
    return this.client;
  }

  private async copy(sql: string, fields: Field[], pieces: Pieces): Promise<void> {
    await pipeline(chunksOf(fields, pieces), (await this.begun()).query(copyFrom(sql))).catch(explainType);
  }

  /** COPY takes half the time of an upsert. Whatever it is refused for, the upsert then copes with or reports. */
  private async insertIfNew(table: RowTable, rows: Rows): Promise<boolean> {
    await this.begun();
    if (this.upserted.has(table) || ++this.savepoints > MOST_SAVEPOINTS) return false;
    try {
      await this.copy(`SAVEPOINT copy; ${copyStatement(table)}; RELEASE copy`, table.fields, [rows]);
    } catch (error) {
      if (!(error instanceof pg.DatabaseError)) throw error;
      this.upserted.add(table);
      await this.execute("ROLLBACK TO copy; RELEASE copy");
    }
    return !this.upserted.has(table);
  }

  /** Most of PostgreSQL's own types take text only by a cast to that very type. */
  private async typed(table: RowTable): Promise<RowTable> {
    const isPlain = ({ native }: Field) => PLAIN_TYPE.test(native?.type ?? "text");
    if (table.source !== "postgres" || table.fields.every(isPlain)) return table;
    const name = quoteTable(table.name);
    const types = this.types.get(name) ?? (await columnTypes(this.query, table.name));
    this.types.set(name, types);
    const typed = new Map(
      [...table.key, ...table.fields].map((field) => [field, { ...field, storedType: types.get(field.name) }]),
    );
    const [fields, key] = [table.fields, table.key].map((some) => some.map((field) => typed.get(field)!));
    return { ...table, fields, key };
  }

  private async apply({ text, fields }: ArrayStatement, rows: Rows, ...more: unknown[]): Promise<pg.QueryResult> {
    return (await this.begun())
      .query(text, [...fields.map((field) => arrayOf(field, rows)), ...more])
      .catch(explainType);
  }
}
