import type { Problem } from "../../schemas/failure.ts";
import type { TableName } from "../../schemas/table.ts";
import type { SessionPool } from "../capture/session.ts";
import { error, warning } from "../failures.ts";
import { quoteName, tableName } from "./columns.ts";
import { REPLICAS_QUERY } from "./scans.ts";

const SQL_SERVER_2012 = 11;
const SQL_SERVER_2016 = 13;
const SQL_SERVER_2022 = 16;
const [STANDARD, ENTERPRISE, MANAGED_INSTANCE] = [2, 3, 8];
const CDC_TABLES = "cdc.change_tables, cdc.captured_columns, cdc.ddl_history, cdc.lsn_time_mapping";

export async function checkServer(pool: SessionPool, readsUnfiltered: boolean): Promise<Problem[]> {
  const [
    [version, edition, database, user, enabled, snapshots, versionedReads, updateability, replica, seesDefinitions],
  ] = await pool.query<[string, number, string, string, boolean, number, boolean, string, string | null, number]>(
    `SELECT CONVERT(varchar(32), SERVERPROPERTY('ProductVersion')), CONVERT(int, SERVERPROPERTY('EngineEdition')),
            name, USER_NAME(), is_cdc_enabled, snapshot_isolation_state, is_read_committed_snapshot_on,
            CONVERT(varchar(32), DATABASEPROPERTYEX(name, 'Updateability')), replica_id,
            HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION')
       FROM sys.databases WHERE database_id = DB_ID()`,
  );
  const [major, , build] = version.split(".").map(Number);
  const denied = async (query: string) => !(await pool.queryUnless(["denied"], query));
  const standardHasCdc = major > SQL_SERVER_2016 || (major === SQL_SERVER_2016 && build >= 4001);
  const hasCdc = edition === ENTERPRISE || edition === MANAGED_INSTANCE || (edition === STANDARD && standardHasCdc);
  const hasPolicies = major >= SQL_SERVER_2016 || edition === MANAGED_INSTANCE;
  const grant = (permission: string) => `GRANT ${permission} TO ${quoteName(user)};`;
  const state = major >= SQL_SERVER_2022 ? "PERFORMANCE STATE" : "STATE";
  const standsStill = "While the database is quiet, a copy, `wait` and the watermark stand still.";
  return [
    major < SQL_SERVER_2012 && error(`SQL Server ${version} is too old.`, "Use SQL Server 2012 or later."),
    !hasCdc &&
      error("This edition of SQL Server cannot be read.", "Use Enterprise, Developer, or Standard from 2016 SP1 on."),
    updateability !== "READ_WRITE" &&
      error(
        `${database} is read-only here, so nothing shows how far capture has got.`,
        "Connect to the primary replica.",
      ),
    !enabled && error(`CDC is off in ${database}.`, `USE ${quoteName(database)}; EXEC sys.sp_cdc_enable_db;`),
    enabled &&
      (await denied(`SELECT 1 FROM ${CDC_TABLES} WHERE 1 = 0`)) &&
      error(`${user} may not read the cdc schema.`, grant("SELECT ON SCHEMA::cdc")),
    (await denied("SELECT 1 FROM sys.dm_cdc_log_scan_sessions WHERE session_id = 0")) &&
      warning(`${user} may not see capture's scans. ${standsStill}`, grant(`VIEW DATABASE ${state}`)),
    replica !== null &&
      (await denied(REPLICAS_QUERY)) &&
      warning(
        `${user} may not see how far the secondaries are. ${standsStill}`,
        `USE master; ${grant(`VIEW SERVER ${state}`)}`,
      ),
    hasPolicies &&
      !seesDefinitions &&
      !readsUnfiltered &&
      error(
        `${user} may not see whether row-level security hides rows from a copy.`,
        `${grant("VIEW DEFINITION")} or set \`readsUnfiltered: true\` if it hides none.`,
      ),
    snapshots !== 1 &&
      !versionedReads &&
      warning(
        "Snapshot isolation is off, so a copy takes brief shared row locks and waits for writers.",
        `ALTER DATABASE ${quoteName(database)} SET ALLOW_SNAPSHOT_ISOLATION ON;`,
      ),
  ].filter((problem) => problem !== false);
}

export async function filtersOn(pool: SessionPool, table: TableName, readsUnfiltered: boolean) {
  // Before 2016 there are neither masks nor policies.
  const rowsOf = async (query: string) =>
    (await pool.queryUnless<string[]>(["missing-object"], query, tableName(table))) ?? [];
  // From 2022 on, the permission may be for one column, table or schema.
  const masks = await rowsOf(
    `SELECT name, USER_NAME() FROM sys.masked_columns WHERE object_id = OBJECT_ID(@p0)
        AND HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 0
        AND COALESCE(HAS_PERMS_BY_NAME(@p0, 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN'), 0) = 0`,
  );
  const policies = readsUnfiltered
    ? []
    : await rowsOf(
        `SELECT s.name FROM sys.security_predicates AS p JOIN sys.security_policies AS s ON s.object_id = p.object_id
          WHERE p.target_object_id = OBJECT_ID(@p0) AND p.predicate_type = 0 AND s.is_enabled = 1`,
      );
  return [
    ...masks.map(([column, user]) =>
      error(
        `a copy would read the mask of column ${column}, and not its values.`,
        `GRANT UNMASK TO ${quoteName(user)};`,
      ),
    ),
    ...policies.map(([policy]) =>
      error(
        `the security policy ${policy} may hide rows from a copy.`,
        "Make its filter pass every row for this account, then set `readsUnfiltered: true` on the connection.",
      ),
    ),
  ];
}
