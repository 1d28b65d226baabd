import pLimit from "p-limit";
import type { DatabaseSinkSettings } from "../../schemas/config/database.ts";
import { ChangeBatch, NO_IMAGE, READ } from "../../schemas/change.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { type Problem, reportOf } from "../../schemas/failure.ts";
import type { TableRemarks } from "../../schemas/remarks.ts";
import type { Sink, SinkWriter, Target } from "../../schemas/sink.ts";
import type { TableDefinition, TableName } from "../../schemas/table.ts";
import { checkTargets } from "./check.ts";
import { asHeldIn, inOwnSpelling } from "./converted-columns.ts";
import type { Connection, Database } from "./database.ts";
import type { Dialect } from "./dialect.ts";
import { failureOf } from "./failures.ts";
import { Fence } from "./fence.ts";
import { Naming } from "./naming.ts";
import { releaseTables } from "./owners.ts";
import { liveCondition } from "./past.ts";
import { ensureOwnTables, Records, RECORDS_TABLE } from "./records.ts";
import { readRemarks } from "./remarks.ts";
import { StandIns, withStandIns } from "./stand-ins.ts";
import { State, tableId } from "./state.ts";
import { distinctIndexes, tableFor } from "./tables.ts";
import { watchedSession } from "./watched-session.ts";
import { SqlWriter } from "./writer.ts";

/** A database as a sink. Each open writer has its own sessions, and all else shares one. */
export class SqlSink implements Sink {
  readonly commitIntervalMilliseconds = 10;
  readonly splitsTransactions = false;
  readonly ignoresOtherDdl = true;
  readonly reproducesCascades = true;
  readonly takesRepairs = true;
  readonly deletesRows = (rows: object) => "column" in rows;
  private readonly database: Database;
  private readonly naming: Naming;
  private readonly standIns = new WeakMap<Target, StandIns | undefined>();
  private hasOwnTables = false;
  private shared?: Connection;
  private readonly inTurn = pLimit(1);
  private hasRecordsTable = false;

  constructor(dialect: Dialect, settings: DatabaseSinkSettings, context: ConnectorContext) {
    this.database = { dialect, settings, context };
    this.naming = new Naming(dialect);
  }

  get keepsExact(): boolean {
    return this.database.dialect.keepsExact ?? false;
  }

  async check(targets: Target[]): Promise<Problem[]> {
    try {
      // What keeps the names from being read, the check reports in better words.
      await this.findNames(targets.map(({ definition }) => definition)).catch(() => {});
      return await this.inShared((connection) =>
        checkTargets(
          connection,
          targets.map((target) => this.naming.target(target)),
        ),
      );
    } catch (error) {
      const message = `${this.database.context.connection} cannot be checked: ${reportOf(error).message}`;
      return [
        { severity: "error", message, remedy: "Check the url, the account and its grants, and that the server runs." },
      ];
    }
  }

  findNames(tables: TableName[]): Promise<void> {
    return this.inShared(async (connection) => {
      if (this.naming.isSettled(tables)) return;
      await this.naming.learn(connection, tables, { hasRecords: await this.findRecordsTable(connection) });
    });
  }

  schema(definition: TableDefinition, merged: boolean): string[] {
    const { dialect } = this.database;
    const table = tableFor(this.database, this.naming.definition(definition, merged), merged);
    return [
      ...dialect.createSchema(table.schema),
      ...(dialect.createTypes?.(table) ?? []),
      ...dialect.createTable(table, distinctIndexes(table.indexes)),
    ];
  }

  readRecords(prefix: string): Promise<Map<string, string>> {
    return this.inShared(async (connection) =>
      (await this.findRecordsTable(connection)) ? new Records(connection).read(prefix) : new Map(),
    );
  }

  remarks(): Promise<TableRemarks[]> {
    return this.inShared(async (connection) =>
      (await this.findRecordsTable(connection)) ? readRemarks(connection) : [],
    );
  }

  async openWriter(owner: string): Promise<SinkWriter> {
    if (!this.hasRecordsTable || !this.hasOwnTables) await this.inShared(ensureOwnTables);
    this.hasRecordsTable = this.hasOwnTables = true;
    const connection = await this.connect();
    const fence = new Fence(this.database, owner);
    try {
      await fence.claim(connection);
    } catch (error) {
      await connection.session.close();
      this.hasRecordsTable = false;
      throw failureOf(this.database, error);
    }
    return new SqlWriter(
      connection,
      fence,
      { open: () => this.connect(), ask: (question) => this.inShared(question) },
      this.naming,
    );
  }

  forget(): Promise<void> {
    return this.inShared(async (connection) => {
      if (!(await this.findRecordsTable(connection))) return;
      await new Records(connection).clear("");
      await new State(connection).clearAll();
      await releaseTables(connection);
    });
  }

  async *readRows(given: Target): AsyncIterable<ChangeBatch<Target>> {
    await this.findNames([given.definition]);
    if (given.merged) await this.inShared((connection) => this.naming.learnColumns(connection, [given]));
    const target = this.naming.target(given);
    const { definition, shard } = target;
    const connection = await this.connect();
    const { session, dialect } = connection;
    try {
      const stored = await session.describe(definition);
      if (!stored) return;
      // A retired shard has no rule that says how its table keeps rows.
      if (target.merged && !definition.keeping && (await this.findRecordsTable(connection))) {
        definition.keeping = (await new State(connection).get("table", tableId(definition)))?.keeping;
      }
      const held = asHeldIn(dialect, target, stored);
      for await (const read of session.read(held, liveCondition(dialect, target))) {
        const cells = inOwnSpelling(read, definition.columns, held.columns);
        const batch = new ChangeBatch<Target>(cells);
        batch.enter({ source: shard.source, eventId: "", seqno: "0", time: 0 });
        for (let cell = 0; cell < cells.count; cell += definition.columns.length) {
          batch.add(READ, batch.tableIndex(given), 0, NO_IMAGE, cell);
        }
        yield batch;
      }
    } catch (error) {
      throw failureOf(this.database, error, target);
    } finally {
      await session.close();
    }
  }

  withStandIns(batch: ChangeBatch<Target>): ChangeBatch<Target> {
    const { standIns, database, naming } = this;
    for (const target of batch.tables)
      if (!standIns.has(target)) standIns.set(target, StandIns.of(database, naming.target(target)));
    return withStandIns(
      batch,
      batch.tables.map((target) => standIns.get(target)),
    );
  }

  close(): Promise<void> {
    return this.inTurn(() => this.dropShared());
  }

  private async findRecordsTable({ session }: Connection): Promise<boolean> {
    return (this.hasRecordsTable ||= (await session.describe(RECORDS_TABLE)) !== undefined);
  }

  private async connect(): Promise<Connection> {
    try {
      // What has silenced one connection has most likely silenced the shared one too.
      return { ...this.database, session: await watchedSession(this.database, () => void this.dropShared()) };
    } catch (error) {
      throw failureOf(this.database, error);
    }
  }

  /** Runs repeatable work as one transaction of the shared session. */
  private inShared<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    const attempt = async (): Promise<Result> => {
      const connection = (this.shared ??= await this.connect());
      try {
        const result = await work(connection);
        await connection.session.commit();
        return result;
      } catch (error) {
        this.hasRecordsTable = false;
        await this.dropShared();
        throw failureOf(this.database, error);
      }
    };
    // The server may have ended an idle session, and another worker may be making the same table.
    return this.inTurn(() => attempt().catch(attempt));
  }

  private async dropShared(): Promise<void> {
    const { shared } = this;
    this.shared = undefined;
    await shared?.session.close();
  }
}
