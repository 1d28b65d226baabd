import type { Db2Settings } from "../../schemas/config/db2.ts";
import { addressOf } from "../../schemas/config/url.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { Failure, type Problem } from "../../schemas/failure.ts";
import type { Source } from "../../schemas/source.ts";
import type { TableName } from "../../schemas/table.ts";
import { greatest } from "../bigints.ts";
import { commitOf } from "../capture/points.ts";
import type { Capture, CaptureProgress, CaptureServer } from "../capture/server.ts";
import { failedBecause, type Session, SessionPool } from "../capture/session.ts";
import { captureSource } from "../capture/source.ts";
import { spellDatetime } from "../capture/spelling.ts";
import { error, note } from "../failures.ts";
import { listCaptures, readShape } from "./catalog.ts";
import { changeFormat } from "./changes.ts";
import { type CatalogRow, COLUMNS_QUERY, dialect, quoteName, tableName } from "./columns.ts";
import { Db2Session } from "./connection.ts";
import { HISTORY, watchLoads } from "./loads.ts";
import {
  activateSql,
  controlTable,
  dataCaptureSql,
  isTable,
  registerCommand,
  startCaptureFirst,
} from "./registration.ts";

const CONTROL_TABLES = ["REGISTER", "UOW", "RESTART", "CAPPARMS", "PRUNCNTL", "PRUNE_SET"];
const SEQUENCE_DIGITS = 32;
const MONITOR_RETRY_MILLISECONDS = 60_000;

export const db2Source = (settings: Db2Settings, context: ConnectorContext): Source =>
  captureSource(new Db2Capture(settings, context), settings, context);

class Db2Capture implements CaptureServer {
  readonly product = "Db2";
  readonly dialect = dialect;
  readonly pool: SessionPool;
  readonly copyPool: SessionPool;
  readonly commitDigits = [SEQUENCE_DIGITS];
  readonly commitColumn = "IBMSNAP_COMMITSEQ";
  readonly commitTimes;
  /** A commit record keeps whole seconds. */
  readonly clockResolutionMilliseconds = 1000;
  readonly prunesByAge = true;
  readonly stalledRemedy: string;
  readonly format = changeFormat;
  readonly watch;
  private readonly schema: string;
  private monitorRetryAt = 0;

  constructor(
    private readonly settings: Db2Settings,
    { directory, connection }: ConnectorContext,
  ) {
    const connect = () => Db2Session.open(settings, directory);
    this.schema = settings.captureSchema;
    this.pool = new SessionPool(connect, 8);
    this.copyPool = new SessionPool(connect, 64);
    this.watch = watchLoads(this.pool, connection);
    this.commitTimes = {
      table: this.control("UOW"),
      commit: "t.IBMSNAP_COMMITSEQ",
      clock: "VARCHAR(t.IBMSNAP_LOGMARKER)",
    };
    this.stalledRemedy = `Start \`asncap\` with capture_schema=${this.schema}, and look in ${this.control("CAPTRACE")}. If it runs and the database is quiet, grant SELECT on ${this.control("CAPMON")} and lower its monitor_interval.`;
  }

  async progress(): Promise<CaptureProgress> {
    const [[now, utcNow, log, scanned]] = await this.pool.query<[string, string, string | null, string | null]>(
      `SELECT VARCHAR(CURRENT TIMESTAMP), VARCHAR(CURRENT TIMESTAMP - CURRENT TIMEZONE),
              (SELECT MAX(HEX(CAPTURE_FIRST_SEQ)) FROM ${this.control("RESTART")}),
              (SELECT VARCHAR(MAX(SYNCHTIME)) FROM ${this.control("REGISTER")} WHERE GLOBAL_RECORD = 'Y')
         FROM SYSIBM.SYSDUMMY1`,
    );
    const times = [scanned, await this.lastIdleTime()].filter((time) => time !== null);
    // After the times, so that it holds all that they stand for.
    const [highest] = await this.pool.query<(string | null)[]>(
      `SELECT HEX(MAX(SYNCHPOINT)), HEX(MAX(CD_NEW_SYNCHPOINT)) FROM ${this.control("REGISTER")}`,
    );
    const sequences = highest.filter((hex) => hex !== null);
    if (sequences.some((hex) => hex.length !== SEQUENCE_DIGITS)) {
      throw new Failure({
        kind: "stop",
        message: "Capture writes log sequences of 10 bytes, as before Db2 10.1.",
        remedy: `Migrate the control tables, and set COMPATIBILITY in ${this.control("CAPPARMS")} to 1001 or later.`,
      });
    }
    return {
      log: log ?? "",
      captured: log === null || sequences.length === 0 ? undefined : sequences.map(commitOf).reduce(greatest),
      settled: times.map((time) => spellDatetime(time, 6)),
      now: spellDatetime(now, 6),
      utcNow: spellDatetime(utcNow, 6),
    };
  }

  captures() {
    return listCaptures(this.pool, this.schema);
  }

  shape(capture: Capture & { table: TableName }) {
    return readShape(this.pool, this.schema, capture);
  }

  async listTables(): Promise<TableName[]> {
    const rows = await this.pool.query<[string, string]>(
      `SELECT RTRIM(t.TABSCHEMA), t.TABNAME FROM SYSCAT.TABLES AS t
        WHERE t.TYPE = 'T' AND t.TABSCHEMA NOT LIKE 'SYS%' AND t.TABNAME NOT LIKE 'IBMSNAP%' AND t.TABNAME NOT LIKE 'IBMQREP%'
          AND NOT EXISTS (SELECT 1 FROM SYSCAT.COLUMNS AS c
                           WHERE c.TABSCHEMA = t.TABSCHEMA AND c.TABNAME = t.TABNAME AND c.COLNAME = 'IBMSNAP_INTENTSEQ')`,
    );
    return rows.map(([schema, table]) => ({ schema, table }));
  }

  async estimateRows({ schema, table }: TableName): Promise<number> {
    const query = "SELECT VARCHAR(CARD) FROM SYSCAT.TABLES WHERE TABSCHEMA = ? AND TABNAME = ?";
    const [row] = await this.pool.query<[string]>(query, schema, table);
    return Math.max(0, Number(row?.[0] ?? 0));
  }

  async retentionSeconds(): Promise<number | undefined> {
    const [row] = await this.pool.query<[number | null]>(`SELECT RETENTION_LIMIT FROM ${this.control("CAPPARMS")}`);
    // IBM's default applies where the table gives none.
    return (row?.[0] ?? 10_080) * 60;
  }

  async check(): Promise<Problem[]> {
    const unseen = "Capture does not see the rows of an attached or detached partition, or work that is not logged.";
    const problems = [note(unseen, "Run `tunnel resync` for a table after either.")];
    const [[version]] = await this.pool.query<[number]>("SELECT MAX(VERSIONNUMBER) FROM SYSIBM.SYSVERSIONS");
    if (version < 11_010_000) problems.push(error("This Db2 is too old.", "Use Db2 11.1 or later."));
    const controlTables = CONTROL_TABLES.map((name) => ({ schema: this.schema, table: `IBMSNAP_${name}` }));
    for (const table of [...controlTables, HISTORY]) {
      try {
        await this.pool.query(`SELECT 1 FROM ${tableName(table)} WHERE 1 = 0`);
      } catch (cause) {
        if (failedBecause(cause, "missing-object")) return [...problems, this.noControlTables()];
        if (!failedBecause(cause, "denied")) throw cause;
        problems.push(error(`The account may not read ${tableName(table)}.`, this.grantRemedy(table)));
      }
    }
    return problems;
  }

  async filters({ schema, table }: TableName): Promise<Required<Problem>[]> {
    const query = "SELECT 1 FROM SYSCAT.TABLES WHERE TABSCHEMA = ? AND TABNAME = ? AND CONTROL <> ' '";
    if (this.settings.readsUnfiltered || (await this.pool.query(query, schema, table)).length === 0) return [];
    const message = "its row or column access control may hide rows or values from a copy.";
    const remedy =
      "Make its permissions and masks pass everything for this account, then set `readsUnfiltered: true` on the connection.";
    return [error(message, remedy)];
  }

  async captureRemedy(table: TableName): Promise<string> {
    const registrations = await this.ifReadable(`SELECT 1 FROM ${this.control("REGISTER")} WHERE ${isTable(table)}`);
    const hasStarted = (await this.ifReadable(`SELECT 1 FROM ${this.control("RESTART")}`))?.length;
    const columns = await this.pool.query<CatalogRow>(COLUMNS_QUERY, table.schema, table.table);
    const register = registrations?.length ? [] : [`-- In asnclp: ${registerCommand(this.schema, table, columns)}`];
    const start = hasStarted ? [] : [startCaptureFirst(this.schema)];
    return [dataCaptureSql(table), ...register, ...start, ...activateSql(this.schema, table)].join("\n");
  }

  grantRemedy(table: TableName): string {
    return `GRANT SELECT ON TABLE ${tableName(table)} TO USER ${quoteName(addressOf("db2", this.settings).user.toUpperCase())};`;
  }

  async lock(session: Session, table: TableName): Promise<void> {
    const locker = session as Db2Session;
    await locker.begin();
    await locker.execute("SET CURRENT LOCK TIMEOUT 2");
    await locker.execute(`LOCK TABLE ${tableName(table)} IN SHARE MODE`);
  }

  /** When Capture last reached the end of the log with nothing left to write. SYNCHTIME may stand still meanwhile. */
  private async lastIdleTime(): Promise<string | null> {
    const monitor = this.control("CAPMON");
    // A failed query costs a connection.
    if (performance.now() < this.monitorRetryAt) return null;
    const query = `SELECT VARCHAR(LAST_EOL_TIME) FROM ${monitor} WHERE MONITOR_TIME = (SELECT MAX(MONITOR_TIME) FROM ${monitor})
          AND CD_ROWS_INSERTED = 0 AND CURRENT_LOG_TIME <= SYNCHTIME`;
    const rows = await this.ifReadable(query);
    if (!rows) this.monitorRetryAt = performance.now() + MONITOR_RETRY_MILLISECONDS;
    return (rows?.[0]?.[0] as string | null | undefined) ?? null;
  }

  private ifReadable(query: string) {
    return this.pool.queryUnless(["missing-object", "denied"], query);
  }

  private control(name: string): string {
    return controlTable(this.schema, name);
  }

  private noControlTables(): Problem {
    const database = addressOf("db2", this.settings).database;
    return {
      severity: "error",
      message: `The schema ${this.schema} has no Capture control tables.`,
      remedy: [
        "Set `captureSchema` (Debezium's is ASNCDC), or set Capture up:",
        `UPDATE DB CFG FOR ${database} USING LOGARCHMETH1 LOGRETAIN; BACKUP DB ${database};`,
        `-- In asnclp: SET SERVER CAPTURE TO DB ${database}; SET CAPTURE SCHEMA SOURCE ${this.schema}; ` +
          "SET RUN SCRIPT NOW STOP ON SQL ERROR ON; CREATE CONTROL TABLES FOR CAPTURE SERVER;",
        startCaptureFirst(this.schema),
      ].join("\n"),
    };
  }
}
