import type { Socket } from "node:net";
import type { Connection as CoreConnection, ConnectionOptions } from "mysql2";
import type { Connection, ResultSetHeader } from "mysql2/promise";
import { Cells } from "../../../schemas/cells.ts";
import type { Problem } from "../../../schemas/failure.ts";
import { BATCH_BYTES } from "../../../schemas/source.ts";
import { type Column, type Engine, findColumn, type TableDefinition, type TableName } from "../../../schemas/table.ts";
import type { Drift, Session, StoredTable } from "../../sql/dialect.ts";
import type { Rows, RowTable } from "../../sql/rows.ts";
import { respell } from "../../sql/spelling.ts";
import { connect, errorNumber, quoteName, quoteTable } from "../connection.ts";
import { BulkLoader, LEAST_PACKET_BYTES, LOADING } from "./bulk-load.ts";
import { checksOf, describe, hasDependents, type Query, serverProblems } from "./catalog.ts";
import { deleteInOneScan } from "./keyless.ts";
import { rawQuery } from "./raw-query.ts";
import { LOCK_WAIT_TIMEOUT, tooLarge } from "./refusals.ts";
import { type RowOperation, rowPackets, type RowPacket } from "./row-statements.ts";
import type { Server } from "./server.ts";
import { isKeptAsText, quoteText } from "./types.ts";
import { exactReadsOf, withStoredLabels } from "./values.ts";

const LENIENT_MODE = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
/** Refuses what would be cut short, and takes zero dates. */
const STRICT_MODE = `STRICT_ALL_TABLES,${LENIENT_MODE}`;
const UNKNOWN_THREAD = 1094;
const UNDO_TOO_LARGE = 1713;
const LOCK_WAIT_SECONDS = 60;
/** MySQL has no shorter wait for a table. */
const DDL_WAIT_SECONDS = 1;
const MUCH_WORK_MILLISECONDS = 10_000;

/** The source has checked foreign keys, and rows of different tables arrive in no particular order. */
const SESSION_SQL = `SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET sql_mode = '${STRICT_MODE}', autocommit = 0,
  foreign_key_checks = 0, sql_safe_updates = 0, lock_wait_timeout = ${LOCK_WAIT_SECONDS}, wait_timeout = 86400, net_write_timeout = 3600,
  lc_messages = 'en_US' /*!80000 , range_optimizer_max_mem_size = 0 */`;

/** The numbers in "Rows matched: 3  Changed: 2 …" or "Records: 3  Duplicates: 2 …". */
const figuresOf = ({ info }: ResultSetHeader): number[] => info?.match(/\d+/g)?.map(Number) ?? [];

/** An inserted row counts once and a changed one twice. A statement of one row has no figures. */
function insertedBy(result: ResultSetHeader): number {
  const [, changed = result.affectedRows >> 1] = figuresOf(result);
  return result.affectedRows - 2 * changed;
}

export class MysqlSession implements Session {
  private readonly core: CoreConnection;
  private readonly storedTables = new WeakMap<RowTable, RowTable>();
  private readonly loader?: BulkLoader;

  private constructor(
    private readonly connection: Connection,
    readonly largestPacket: number,
    readonly server: Server,
    loads: boolean,
  ) {
    if (loads) this.loader = new BulkLoader(connection, ({ name }) => this.describe(name));
    this.core = (connection as unknown as { connection: CoreConnection }).connection;
  }

  /** Fills in `server`. */
  static async open(options: ConnectionOptions, server: Server): Promise<MysqlSession> {
    const connection = await connect({
      ...options,
      multipleStatements: true,
      // With FOUND_ROWS, an upsert that changes nothing counts as an insert does.
      flags: ["-CLIENT_QUERY_ATTRIBUTES", "-FOUND_ROWS"],
    });
    try {
      await connection.query(SESSION_SQL);
      const [rows] = await connection.query(
        "SELECT @@max_allowed_packet largest, VERSION() version, @@lower_case_table_names folds, @@local_infile loads",
      );
      const [{ largest, version, folds, loads }] = rows as {
        largest: number;
        version: string;
        folds: number;
        loads: number;
      }[];
      return new MysqlSession(
        connection,
        largest,
        Object.assign(server, { isMariadb: /mariadb/i.test(version), foldsTables: folds > 0 }),
        loads > 0 && largest >= LEAST_PACKET_BYTES,
      );
    } catch (error) {
      connection.destroy();
      throw error;
    }
  }

  readonly query: Query = async <Row>(sql: string) => (await this.connection.query(sql))[0] as Row[];

  async execute(sql: string): Promise<number> {
    const [result] = await this.connection.query<ResultSetHeader>(sql);
    return sql.startsWith("UPDATE") ? figuresOf(result)[0] : result.affectedRows;
  }

  async alter(_table: TableName, statements: string[]): Promise<void> {
    for (const statement of statements) {
      const began = performance.now();
      await this.execute(`SET lock_wait_timeout = ${DDL_WAIT_SECONDS}`);
      const refusal = await this.execute(statement).then(
        () => undefined,
        (error: Error) => error,
      );
      await this.execute(`SET lock_wait_timeout = ${LOCK_WAIT_SECONDS}`);
      if (!refusal) continue;
      // A rebuild needs the table again at its end, and would never be done if it always gave way there.
      if (errorNumber(refusal) !== LOCK_WAIT_TIMEOUT || performance.now() - began < MUCH_WORK_MILLISECONDS)
        throw refusal;
      await this.execute(statement);
    }
  }

  async *read(table: TableDefinition, condition: string): AsyncIterable<Cells> {
    const { columns, engine } = table;
    const exact = exactReadsOf(await withStoredLabels(columns, () => this.describe(table)), engine);
    // The driver ends the connection when a result has a column named like `__proto__`.
    const values = [...columns.map((column) => readable(column, engine)), ...exact.map(({ sql }) => sql)];
    const selected = values.map((value, index) => `${value} AS c${index}`);
    const sql = `SELECT ${selected.join(", ")} FROM ${quoteTable(table)} WHERE ${condition}`;
    const rows = this.core.query({ sql, rowsAsArray: true, typeCast: false }).stream();
    // mysql2 does not tell a stream that its connection is lost.
    const fail = () => rows.destroy(new Error("The connection to MySQL was lost."));
    if (!this.socket.writable) fail();
    this.socket.once("close", fail);
    try {
      let cells = new Cells();
      for await (const row of rows as AsyncIterable<(Buffer | null)[]>) {
        columns.forEach((column, index) => {
          const value = row[index];
          const isVerbatim = value === null || column.kind === "bytes" || column.kind === "text";
          cells.addValue(isVerbatim ? value : respell(value.toString(), column));
        });
        exact.forEach(({ index, apply }, read) => {
          const answer = row[columns.length + read]!;
          if (answer.length > 0) apply(cells, cells.count - columns.length + index, answer.toString());
        });
        if (cells.byteLength + cells.count < BATCH_BYTES) continue;
        yield cells;
        cells = new Cells();
      }
      if (cells.count > 0) yield cells;
    } finally {
      this.socket.off("close", fail);
    }
  }

  async hasRows(table: TableName, condition: string): Promise<boolean> {
    return (await this.query(`SELECT 1 FROM ${quoteTable(table)} WHERE ${condition} LIMIT 1`)).length > 0;
  }

  insert = async (table: RowTable, rows: Rows) =>
    this.apply(table, "insert", (await this.loader?.load(table, rows)) ?? rows, () => {});
  deleteByKey = (table: RowTable, rows: Rows) => this.remove(table, "deleteByKey", rows);

  /** The rows that should be new are loaded, where they can be. They come last, since they may take the others' unique values. */
  async upsert(table: RowTable, rows: Rows, known?: number): Promise<Drift> {
    if (!this.loader || known === undefined || rows.count - known < LOADING.leastRows)
      return this.overwrite(table, rows, known);
    const { missingRows } = await this.overwrite(table, rows.slice(0, known), known);
    return { ...(await this.overwrite(table, await this.loader.load(table, rows.slice(known)), 0)), missingRows };
  }

  private async overwrite(table: RowTable, rows: Rows, known?: number): Promise<Drift> {
    const drift = { missingRows: 0, unexpectedRows: rows.count - (known ?? 0) };
    const count = (result: ResultSetHeader, firstRow: number) => {
      if (firstRow < (known ?? 0)) drift.missingRows += insertedBy(result);
      else drift.unexpectedRows -= insertedBy(result);
    };
    try {
      await this.apply(table, "upsert", rows, count, known);
      return drift;
    } catch (error) {
      if (errorNumber(error) !== UNDO_TOO_LARGE) throw error;
    }
    // One update cannot change as much of a row as several of the source's did. Only its own statement has failed.
    if (rows.count > 1)
      for (let row = 0; row < rows.count; row++) await this.overwrite(table, rows.slice(row, row + 1));
    else await this.deleteByKey(table, rows).then(() => this.insert(table, rows));
    return {};
  }

  async deleteOneEach(table: RowTable, rows: Rows): Promise<number> {
    const { found, left } = await deleteInOneScan(this, table, rows);
    return found + (await this.remove(table, "deleteOneEach", left));
  }

  problems(): Promise<Problem[]> {
    return serverProblems(this.server, this.query);
  }

  /** MariaDB's 3 flushes each commit too. */
  async lossySetting(): Promise<string | undefined> {
    const [{ flush }] = await this.query<{ flush: number }>("SELECT @@innodb_flush_log_at_trx_commit AS `flush`");
    return flush === 0 || flush === 2 ? `innodb_flush_log_at_trx_commit = ${flush}` : undefined;
  }

  async hasSchema(schema: string): Promise<boolean> {
    const sql = `SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = ${quoteText(schema)}`;
    return (await this.query(sql)).length > 0;
  }

  describe(table: TableName): Promise<StoredTable | undefined> {
    return describe(this.server, this.query, table);
  }

  hasDependents(table: TableName): Promise<boolean> {
    return hasDependents(this.query, table);
  }

  checksOf(table: TableName): Promise<string[]> {
    return checksOf(this.query, table);
  }

  async tryLock(name: string): Promise<boolean> {
    return (await this.query<{ taken: number }>(`SELECT GET_LOCK(${quoteText(name)}, 0) taken`))[0].taken === 1;
  }

  async endHolders(names: string[]): Promise<boolean> {
    const holder = (name: string, index: number) =>
      `NULLIF(IS_USED_LOCK(${quoteText(name)}), CONNECTION_ID()) h${index}`;
    const [row] = await this.query<Record<string, number | null>>(`SELECT ${names.map(holder).join(", ")}`);
    const holders = Object.values(row).filter((id) => id !== null);
    for (const id of holders) {
      await this.execute(`KILL ${Number(id)}`).catch((error: unknown) => {
        if (errorNumber(error) !== UNKNOWN_THREAD) throw error;
      });
    }
    return holders.length > 0;
  }

  /** The server has time limits of its own for a client that stops in the middle of a request. */
  async isHolderWorking(name: string): Promise<boolean> {
    const working = await this.query(
      `SELECT 1 FROM information_schema.PROCESSLIST
       WHERE ID = IS_USED_LOCK(${quoteText(name)}) AND COMMAND <> 'Sleep' AND IFNULL(STATE, '') NOT IN ('Sending to client', 'Writing to net')`,
    );
    return working.length > 0;
  }

  async rollback(): Promise<void> {
    await this.execute("ROLLBACK");
  }

  async commit(): Promise<void> {
    await this.execute("COMMIT");
  }

  async close(): Promise<void> {
    // Unlike mysql2's own ways to close, this fails the command that is in progress.
    this.socket.destroy();
  }

  private get socket(): Socket {
    return (this.core as unknown as { stream: Socket }).stream;
  }

  private async asStored(table: RowTable): Promise<RowTable> {
    if (!this.storedTables.has(table)) {
      const fields = await withStoredLabels(table.fields, () => this.describe(table.name));
      const key = table.key.map((field) => findColumn({ columns: fields }, field.name) ?? field);
      this.storedTables.set(table, fields === table.fields ? table : { ...table, fields, key });
    }
    return this.storedTables.get(table)!;
  }

  private async remove(table: RowTable, operation: RowOperation, rows: Rows): Promise<number> {
    let found = 0;
    await this.apply(table, operation, rows, ({ affectedRows }) => (found += affectedRows));
    return found;
  }

  /** Each packet is built while the one before it runs. `take` gets the result of each statement. */
  private async apply(
    table: RowTable,
    operation: RowOperation,
    rows: Rows,
    take: (result: ResultSetHeader, firstRow: number) => unknown,
    known?: number,
  ): Promise<void> {
    const stored = await this.asStored(table);
    let running: Promise<void> | undefined;
    for (const packet of rowPackets(this, stored, operation, rows, known)) {
      await running;
      running = this.send(packet).then((results) => packet.firstRows.forEach((row, at) => take(results[at], row)));
    }
    await running;
  }

  private async send({ packet, lenient }: RowPacket): Promise<ResultSetHeader[]> {
    if (packet.length >= this.largestPacket) throw tooLarge();
    if (lenient) await this.execute(`SET sql_mode = '${LENIENT_MODE}'`);
    const results = await rawQuery(this.core, packet);
    if (lenient) await this.execute(`SET sql_mode = '${STRICT_MODE}'`);
    return results;
  }
}

/** An expression whose bytes are the value's text in UTF-8, or the value itself. */
function readable(column: Column, source: Engine): string {
  const name = quoteName(column.name);
  if (column.kind === "bytes" || isKeptAsText(column, source)) return `CAST(${name} AS BINARY)`;
  // Arithmetic drops ZEROFILL and makes a number of a BIT. A FLOAT would be printed with six digits,
  // and a DOUBLE that is cast to text with at most 22 characters.
  if (column.kind === "integer" || column.kind === "decimal") return `${name} + 0`;
  if (column.kind === "float" || column.kind === "double") return `CAST(${name} AS DOUBLE)`;
  return `CONVERT(${name} USING utf8mb4)`;
}
