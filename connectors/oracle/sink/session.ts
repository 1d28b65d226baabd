import oracledb, { type BindDefinition, type Connection } from "oracledb";
import { Cells, type Value } from "../../../schemas/cells.ts";
import type { Problem } from "../../../schemas/failure.ts";
import type { TableDefinition, TableName } from "../../../schemas/table.ts";
import type { Drift, Session, StoredTable } from "../../sql/dialect.ts";
import { Rows, type RowTable } from "../../sql/rows.ts";
import { digest } from "../../sql/tables.ts";
import { abandon, type Database, fetches, query, quoteTable } from "../connection.ts";
import { hasCode } from "../errors.ts";
import { type FetchedRow, Selection } from "../select.ts";
import { spellForOracle } from "../values/spelling.ts";
import { checksOf, describe, hasDependents, hasSchema, serverProblems } from "./catalog.ts";
import {
  type BoundStatement,
  deleteOneStatement,
  deleteStatement,
  insertStatement,
  updateStatement,
} from "./row-statements.ts";
import { asStored } from "./types.ts";

/** The driver gives every row of a call room for each bind's longest value. */
const MOST_CALL_BYTES = 8 * 1024 * 1024;
const [LOCK_TAKEN, LOCK_OWNED] = [0, 4];

/** DBMS_LOCK's own names need a commit, so a lock goes by one of its 2^30 numbers. */
const lockNumber = (name: string): number => Number.parseInt(digest(name).slice(0, 8), 16) >>> 2;

const holdersOf = (names: string[]): string =>
  `SELECT DISTINCT s.sid, s.serial#, s.inst_id FROM gv$lock l JOIN gv$session s ON s.inst_id = l.inst_id AND s.sid = l.sid
   WHERE l.type = 'UL' AND l.lmode > 0 AND l.id1 IN (${names.map(lockNumber).join(", ")})
     AND s.username = USER AND s.audsid <> SYS_CONTEXT('USERENV', 'SESSIONID')`;

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0);

export class SinkSession implements Session {
  private constructor(private readonly connection: Connection) {}

  static async open(database: Database): Promise<SinkSession> {
    const session = new SinkSession(await database.connect());
    try {
      // By default, DDL fails at once beside any open transaction on its table. Readers never wait behind it.
      await session.execute("ALTER SESSION SET DDL_LOCK_TIMEOUT = 3");
      // A source may let go of its log once a commit shows, so no crash may take one back.
      await session.execute("ALTER SESSION SET COMMIT_WAIT = 'WAIT'");
    } catch (error) {
      await session.close();
      throw error;
    }
    return session;
  }

  async execute(sql: string): Promise<number> {
    return (await this.connection.execute(sql)).rowsAffected ?? 0;
  }

  async alter(_table: TableName, statements: string[]): Promise<void> {
    for (const statement of statements) await this.execute(statement);
  }

  async *read(table: TableDefinition, condition: string): AsyncIterable<Cells> {
    const selection = new Selection(table.columns.map((column) => asStored(column, table.engine)));
    const sql = `SELECT ${selection.sql} FROM ${quoteTable(table)} t WHERE ${condition}`;
    // Oracle's DATE has a time of day.
    const spelled = (value: Value, index: number) =>
      table.columns[index].kind === "date" && typeof value === "string" ? value.replace(" 00:00:00", "") : value;
    for await (const rows of fetches<FetchedRow>(this.connection, sql, {}, selection.fetchRows)) {
      const cells = new Cells();
      for (const row of rows) selection.values(row).forEach((value, index) => cells.addValue(spelled(value, index)));
      yield cells;
    }
  }

  async hasRows(table: TableName, condition: string): Promise<boolean> {
    return (
      (await query(this.connection, `SELECT 1 FROM ${quoteTable(table)} WHERE ${condition} AND ROWNUM = 1`)).length > 0
    );
  }

  insert = async (table: RowTable, rows: Rows) => void (await this.forEach(insertStatement(table), rows));
  deleteByKey = async (table: RowTable, rows: Rows) => sum(await this.forEach(deleteStatement(table), rows));
  deleteOneEach = async (table: RowTable, rows: Rows) => sum(await this.forEach(deleteOneStatement(table), rows));

  async upsert(table: RowTable, rows: Rows, known = 0): Promise<Drift> {
    const absent = new Rows();
    const matched = await this.forEach(updateStatement(table), rows);
    for (const [row, count] of matched.entries()) if (count === 0) absent.add(rows.cells[row], rows.starts[row]);
    await this.insert(table, absent);
    return { missingRows: known - sum(matched.slice(0, known)), unexpectedRows: sum(matched.slice(known)) };
  }

  problems(): Promise<Problem[]> {
    return serverProblems(this.connection);
  }

  hasSchema(schema: string): Promise<boolean> {
    return hasSchema(this.connection, schema);
  }

  describe(table: TableName): Promise<StoredTable | undefined> {
    return describe(this.connection, table);
  }

  hasDependents(table: TableName): Promise<boolean> {
    return hasDependents(this.connection, table);
  }

  checksOf(table: TableName): Promise<string[]> {
    return checksOf(this.connection, table);
  }

  async tryLock(name: string): Promise<boolean> {
    const { outBinds } = await this.connection.execute<{ outcome: number }>(
      `BEGIN :outcome := SYS.DBMS_LOCK.REQUEST(id => ${lockNumber(name)}, lockmode => 6, timeout => 0, release_on_commit => FALSE); END;`,
      { outcome: { dir: oracledb.BIND_OUT, type: oracledb.NUMBER } },
    );
    return outBinds!.outcome === LOCK_TAKEN || outBinds!.outcome === LOCK_OWNED;
  }

  async endHolders(names: string[]): Promise<boolean> {
    const holders = await query<[number, number, number]>(this.connection, holdersOf(names));
    for (const [id, serial, instance] of holders) {
      await this.execute(`ALTER SYSTEM KILL SESSION '${id},${serial},@${instance}' IMMEDIATE`).catch(
        (error: unknown) => {
          // It is gone already, or is still rolling back.
          if (!hasCode(error, "ORA-00030", "ORA-00031")) throw error;
        },
      );
    }
    return holders.length > 0;
  }

  async isHolderWorking(name: string): Promise<boolean> {
    const working = `s.status = 'ACTIVE' AND NOT (s.state = 'WAITING' AND s.event LIKE 'SQL*Net%client')`;
    return (await query(this.connection, `${holdersOf([name])} AND ${working}`)).length > 0;
  }

  rollback(): Promise<void> {
    return this.connection.rollback();
  }

  commit(): Promise<void> {
    return this.connection.commit();
  }

  /** The driver's own close waits for the server, which may be gone. */
  async close(): Promise<void> {
    void abandon(this.connection);
  }

  /** Array binds: one round trip runs the statement for many rows. Gives how many rows each matched. */
  private async forEach({ text, binds }: BoundStatement, rows: Rows): Promise<number[]> {
    let matched: number[] = [];
    while (matched.length < rows.count) {
      const values: Value[][] = [];
      const sizes = binds.map(() => 1);
      for (let row = matched.length, width = 0; row < rows.count && width * values.length < MOST_CALL_BYTES; row++) {
        values.push(binds.map(({ field }) => spellForOracle(rows.value(row, field), field)));
        values
          .at(-1)!
          .forEach((value, index) => (sizes[index] = Math.max(sizes[index], Buffer.byteLength(value ?? ""))));
        width = sizes.reduce((sum, size) => sum + size, 0);
      }
      const bindDefs = binds.map(({ field: { kind }, asLargeObject }, index): BindDefinition => {
        if (asLargeObject) return { type: kind === "bytes" ? oracledb.BLOB : oracledb.CLOB };
        return { type: kind === "bytes" ? oracledb.BUFFER : oracledb.STRING, maxSize: sizes[index] };
      });
      const { dmlRowCounts } = await this.connection.executeMany(text, values, { bindDefs, dmlRowCounts: true });
      matched = matched.concat(dmlRowCounts!);
    }
    return matched;
  }
}
