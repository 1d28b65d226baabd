import type { SqlserverSettings } from "../../schemas/config/sqlserver.ts";
import { addressOf } from "../../schemas/config/url.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { Failure } from "../../schemas/failure.ts";
import type { Source } from "../../schemas/source.ts";
import type { TableName } from "../../schemas/table.ts";
import { commitHex, commitOf } from "../capture/points.ts";
import type { Capture, CaptureProgress, CaptureServer, Clock, Commit } from "../capture/server.ts";
import { failedBecause, readPage, type Session, SessionPool } from "../capture/session.ts";
import { captureSource } from "../capture/source.ts";
import { clockOf, enableSql, listCaptures, listStatements, readShape, writeLimit } from "./catalog.ts";
import { changeFormat } from "./changes.ts";
import { checkServer, filtersOn } from "./check.ts";
import { dialect, quoteName, tableName } from "./columns.ts";
import { SqlserverSession } from "./connection.ts";
import { Scans } from "./scans.ts";
import { watchSwitches } from "./switches.ts";

export const sqlserverSource = (settings: SqlserverSettings, context: ConnectorContext): Source =>
  captureSource(new SqlserverCapture(settings, context.directory), settings, context);

class SqlserverCapture implements CaptureServer {
  readonly product = "SQL Server";
  readonly dialect = dialect;
  readonly pool: SessionPool;
  readonly copyPool: SessionPool;
  readonly commitDigits = [8, 8, 4];
  readonly commitColumn = "__$start_lsn";
  readonly commitTimes = { table: "cdc.lsn_time_mapping", commit: "t.start_lsn", clock: clockOf("t.tran_end_time") };
  readonly clockResolutionMilliseconds = 20;
  readonly prunesByAge = false;
  readonly stalledRemedy =
    "Start SQL Server Agent, run `EXEC sys.sp_cdc_start_job N'capture';`, look in sys.dm_cdc_errors, and see that " +
    "the account has VIEW DATABASE STATE. In an availability group, capture waits for every secondary.";
  readonly format = changeFormat;
  readonly watch;
  private readonly scans: Scans;

  constructor(
    private readonly settings: SqlserverSettings,
    directory: string,
  ) {
    const connect = () => SqlserverSession.open(settings, directory);
    this.pool = new SessionPool(connect, 8);
    this.watch = watchSwitches(this.pool);
    this.scans = new Scans(this.pool);
    this.copyPool = new SessionPool(async () => {
      const session = await connect();
      await readVersions(session).catch((error) => {
        session.close();
        throw error;
      });
      return session;
    }, 64);
  }

  async progress(): Promise<CaptureProgress> {
    // The scans come first: what they prove must be in the change tables when those are looked at.
    const scanned = await this.scans.capturedBefore();
    const [[log, now, utcNow, lsn, committed]] = await this.pool
      .query<[string, Clock, Clock, string | null, Clock | null]>(
        `SELECT r.recovery_fork_guid, ${clockOf("SYSDATETIME()")}, ${clockOf("SYSUTCDATETIME()")},
                ${dialect.hex("m.start_lsn")}, ${clockOf("m.tran_end_time")}
           FROM sys.database_recovery_status AS r
           LEFT JOIN (SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC) AS m ON 1 = 1
          WHERE r.database_id = DB_ID()`,
      )
      .then((rows) => (rows.length > 0 ? rows : Promise.reject(cannotSeeDatabase())), explainMissingCdc);
    const settled = [scanned, committed ?? ""].filter((clock) => clock !== "");
    return { log, now, utcNow, captured: lsn === null ? undefined : commitOf(lsn), settled };
  }

  captures() {
    return listCaptures(this.pool).catch(explainMissingCdc);
  }

  shape(capture: Capture & { table: TableName }) {
    return readShape(this.pool, capture);
  }

  statements(after: Commit, through: Commit) {
    const [from, to] = [after, through].map((commit) => Buffer.from(commitHex(commit, this.commitDigits), "hex"));
    return listStatements(this.pool, from, to);
  }

  async listTables(): Promise<TableName[]> {
    const rows = await this.pool.query<[string, string]>(
      `SELECT SCHEMA_NAME(schema_id), name FROM sys.tables
        WHERE is_ms_shipped = 0 AND SCHEMA_NAME(schema_id) NOT IN (N'cdc', N'data_tunnel') AND name <> N'sysdiagrams'`,
    );
    return rows.map(([schema, table]) => ({ schema, table }));
  }

  async estimateRows(table: TableName): Promise<number> {
    const partitions = await this.pool.query<[string]>(
      "SELECT p.rows FROM sys.partitions AS p WHERE p.object_id = OBJECT_ID(@p0) AND p.index_id IN (0, 1)",
      tableName(table),
    );
    return partitions.reduce((sum, [rows]) => sum + Number(rows), 0);
  }

  async retentionSeconds(): Promise<number | undefined> {
    const query = "SELECT retention FROM msdb.dbo.cdc_jobs WHERE database_id = DB_ID() AND job_type = N'cleanup'";
    const [job] = (await this.pool.queryUnless<[string]>(["denied", "missing-object"], query)) ?? [];
    return job && Number(job[0]) * 60;
  }

  check() {
    return checkServer(this.pool, this.settings.readsUnfiltered);
  }

  filters(table: TableName) {
    return filtersOn(this.pool, table, this.settings.readsUnfiltered);
  }

  async captureRemedy(table: TableName): Promise<string> {
    const limit = await writeLimit(this.pool, table);
    return (limit ? `-- ${limit.message}\n${limit.remedy}\n` : "") + enableSql(table);
  }

  grantRemedy(table: TableName): string {
    return `GRANT SELECT ON ${tableName(table)} TO ${quoteName(addressOf("sqlserver", this.settings).user)};`;
  }

  async freeze(session: Session, table: TableName): Promise<boolean> {
    if (!(await readVersions(session))) return false;
    // The view is fixed by the first read, not by BEGIN.
    await readPage(session, { text: `BEGIN TRANSACTION; SELECT TOP (1) 1 FROM ${tableName(table)}` });
    return true;
  }

  async lock(session: Session, table: TableName): Promise<void> {
    const text = `SET LOCK_TIMEOUT 2000; BEGIN TRANSACTION; SELECT TOP (1) 1 FROM ${tableName(table)} WITH (TABLOCK, HOLDLOCK)`;
    await readPage(session, { text });
  }
}

/** Makes the session read row versions and take no locks, if the database allows it. */
async function readVersions(session: Session): Promise<boolean> {
  const text = "SELECT 1 FROM sys.databases WHERE database_id = DB_ID() AND snapshot_isolation_state = 1";
  const allowed = (await readPage(session, { text })).rows.length > 0;
  if (allowed) await readPage(session, { text: "SET TRANSACTION ISOLATION LEVEL SNAPSHOT" });
  return allowed;
}

const cannotSeeDatabase = (): Failure =>
  new Failure({
    kind: "stop",
    message: "The account cannot see sys.database_recovery_status, which tells when the database has been restored.",
    remedy: "Grant it VIEW ANY DATABASE in master.",
  });

function explainMissingCdc(error: unknown): never {
  if (!failedBecause(error, "missing-object")) throw error;
  throw new Failure({ kind: "stop", message: "CDC is off in the database.", remedy: "EXEC sys.sp_cdc_enable_db;" });
}
