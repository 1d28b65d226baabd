import type { Connection } from "oracledb";
import type { OracleSettings } from "../../schemas/config/oracle.ts";
import { type Problem, reportOf } from "../../schemas/failure.ts";
import { qualifiedName, type TableName } from "../../schemas/table.ts";
import { error, note, onlyModelled, warning } from "../failures.ts";
import { type CatalogTable, layoutOf, LONGEST_NAME, queryTables, readCatalog } from "./catalog.ts";
import { type Database, majorVersion, query, quoteName, quoteTable } from "./connection.ts";
import { hasCode, NO_PRIVILEGE } from "./errors.ts";
import { OR_PROMISE, readFilters, REDACTION_VIEW } from "./filters.ts";
import { type Remedies, remediesFor } from "./remedies.ts";
import { connectToRoot, MINES_INSIDE_FROM, readMoment, ROOT_CONTAINER } from "./server.ts";

/** The first release with Data Redaction. */
const REDACTS_FROM = 11_02_00_04_00;

const VIEWS = ["V$DATABASE", "V$THREAD", "V$LOG", "V$LOGFILE", "V$ARCHIVED_LOG", "V$LOGMNR_CONTENTS", "GV$TRANSACTION"];

/** A table, and the column if it is a LOB's own setting. A partitioned table has a setting for each part instead. */
const UNLOGGED = [
  "NULL FROM all_tables WHERE logging = 'NO' AND owner",
  "NULL FROM all_part_tables WHERE def_logging = 'NO' AND owner",
  "NULL FROM all_tab_partitions WHERE logging = 'NO' AND table_owner",
  "NULL FROM all_tab_subpartitions WHERE logging = 'NO' AND table_owner",
  "column_name FROM all_lobs WHERE logging = 'NO' AND owner",
  "column_name FROM all_lob_partitions WHERE logging = 'NO' AND table_owner",
  "column_name FROM all_lob_subpartitions WHERE logging = 'NO' AND table_owner",
]
  .map((part) => `SELECT table_name, ${part} = :owner AND table_name IN (:names)`)
  .join(" UNION ALL ");

export function problemOf(cause: unknown): Problem {
  const { kind, message, remedy } = reportOf(cause);
  return error(
    message,
    kind === "retry" ? "Check the url's host, port and service, and that the server is up." : remedy,
  );
}

export async function checkSource(database: Database, settings: OracleSettings, tables: TableName[]) {
  const problems = [onlyModelled("Oracle")];
  try {
    await database.use(async (connection) => {
      const { user, container } = await readAccount(connection);
      const root = container ? await connectToRoot(database) : undefined;
      const needsRoot = container !== null && !root && majorVersion(connection) < MINES_INSIDE_FROM;
      let account: Account;
      try {
        account = { user, container, remedies: await remediesFor(connection, user, needsRoot || !!root) };
        problems.push(
          ...(needsRoot ? [notCommon(account)] : await missingGrants(root ?? connection, connection, account)),
        );
      } finally {
        await root?.close();
      }
      // Without this view the grants are all that can be said.
      if (!(await isAllowed(connection, "SELECT 1 FROM V$DATABASE WHERE 1 = 0"))) return;
      const server = await checkServer(connection, settings, account);
      problems.push(...server.problems, ...(await checkTables(connection, tables, account, server)));
      if (!settings.readsUnfiltered) problems.push(...(await checkFilters(connection, tables, account)));
    });
  } catch (cause) {
    problems.push(problemOf(cause));
  }
  return problems;
}

interface Account {
  user: string;
  container: string | null;
  remedies: Remedies;
}

async function readAccount(connection: Connection) {
  const container =
    majorVersion(connection) >= 12
      ? "CASE WHEN SYS_CONTEXT('USERENV', 'CON_ID') <> '0' THEN SYS_CONTEXT('USERENV', 'CON_NAME') END"
      : "NULL";
  const [[user, name]] = await query<[string, string | null]>(connection, `SELECT USER, ${container} FROM dual`);
  return { user, container: name };
}

async function isAllowed(connection: Connection, sql: string): Promise<boolean> {
  try {
    await connection.execute(sql);
  } catch (cause) {
    if (hasCode(cause, ...NO_PRIVILEGE, "ORA-00942", "PLS-00201")) return false;
    // LogMiner's view answers so until LogMiner is started.
    if (!hasCode(cause, "ORA-01306")) throw cause;
  }
  return true;
}

const notCommon = ({ user, remedies }: Account): Problem =>
  error(
    `${user} cannot enter ${ROOT_CONTAINER}, where this release mines redo. That takes a common user (C##…).`,
    remedies.grant("CREATE SESSION, SET CONTAINER"),
  );

async function missingGrants(miner: Connection, own: Connection, { user, remedies }: Account): Promise<Problem[]> {
  const missing: string[] = [];
  const held = (await query<[string]>(miner, "SELECT privilege FROM session_privs")).flat();
  const mining = majorVersion(miner) >= 12 ? "LOGMINING" : "SELECT ANY TRANSACTION";
  if (!held.includes(mining)) missing.push(mining);
  if (!(await isAllowed(miner, "DECLARE n NUMBER := SYS.DBMS_LOGMNR.NEW; BEGIN NULL; END;"))) {
    missing.push("EXECUTE ON SYS.DBMS_LOGMNR");
  }
  for (const view of VIEWS) {
    const probe = `SELECT 1 FROM ${view} WHERE 1 = 0`;
    const allowed = (await isAllowed(miner, probe)) && (await isAllowed(own, probe));
    if (!allowed) missing.push(`SELECT ON SYS.${view.replace("V$", () => "V_$")}`);
  }
  return missing.map((what) => error(`${user} lacks ${what}.`, remedies.grant(what)));
}

async function checkServer(connection: Connection, settings: OracleSettings, { container, remedies }: Account) {
  const [[mode, minimal, all, forced, role]] = await query<string[]>(
    connection,
    "SELECT log_mode, supplemental_log_data_min, supplemental_log_data_all, force_logging, database_role FROM v$database",
  );
  const problems: Problem[] = [];
  if (connection.oracleServerVersion < 1102000000) {
    problems.push(error(`Oracle ${connection.oracleServerVersionString} is too old.`, "Upgrade to 11.2 or later."));
  }
  if (role !== "PRIMARY") problems.push(error(`The database is a ${role}.`, "Point the url at the primary."));
  if (mode !== "ARCHIVELOG") problems.push(error("The database does not archive its redo.", remedies.archiveRedo));
  if (minimal === "NO") problems.push(error("Supplemental logging is off.", remedies.logSupplementally));
  if (container === ROOT_CONTAINER) {
    const remedy = "Put the pluggable database's service in the url.";
    problems.push(warning(`The url leads to ${ROOT_CONTAINER}, not to a PDB.`, remedy));
  }
  const { offset } = await readMoment(connection);
  if (offset !== "+00:00" && !settings.serverTimezone) {
    const message = `Commit times are read at the server's present offset, ${offset}.`;
    problems.push(note(message, "If its clock has daylight saving, set `serverTimezone`."));
  }
  return { problems, logsAllColumns: all === "YES", forcesLogging: forced === "YES" };
}

async function checkTables(
  connection: Connection,
  tables: TableName[],
  { user, remedies }: Account,
  { logsAllColumns, forcesLogging }: { logsAllColumns: boolean; forcesLogging: boolean },
): Promise<Problem[]> {
  const catalog = new Map((await readCatalog(connection, tables)).map((at) => [qualifiedName(at.definition), at]));
  const storage = await queryTables<[string, number]>(
    connection,
    `SELECT t.table_name, (SELECT COUNT(*) FROM all_log_groups g
       WHERE g.owner = t.owner AND g.table_name = t.table_name AND g.log_group_type = 'ALL COLUMN LOGGING')
     FROM all_tables t WHERE t.owner = :owner AND t.table_name IN (:names)`,
    tables,
  );
  const unlogged = await queryTables<[string, string | null]>(connection, UNLOGGED, forcesLogging ? [] : tables);
  const withJson = [...catalog].filter(([, at]) => at.definition.columns.some(({ kind }) => kind === "json"));
  const problems = await jsonProblems(
    connection,
    withJson.map(([name]) => name),
    remedies,
  );
  for (const table of tables) {
    const [name, quoted] = [qualifiedName(table), quoteTable(table)];
    const grant = `GRANT SELECT, FLASHBACK ON ${quoted} TO ${quoteName(user)};`;
    const found = catalog.get(name);
    if (!found || storage(table).length === 0) {
      problems.push(error(`${name} does not exist, or ${user} cannot see it.`, `If it exists: ${grant}`));
      continue;
    }
    const [[, logGroups]] = storage(table);
    if (!(await canFlashBack(connection, table))) problems.push(error(`${user} cannot read ${name} AS OF SCN.`, grant));
    if (!logsAllColumns && logGroups === 0) {
      const sql = `ALTER TABLE ${quoted} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;`;
      problems.push(error(`Redo does not hold whole rows of ${name}.`, sql));
    }
    const parts = new Set(unlogged(table).map(([, column]) => column));
    if (!forcesLogging && found.topIndex?.logs === false) parts.add(null);
    for (const lob of parts) {
      const whole = layoutOf(found.definition).overflowIds ? "LOGGING OVERFLOW LOGGING" : "LOGGING";
      const clause = lob ? `MODIFY LOB (${quoteName(lob)}) (NOCACHE LOGGING)` : whole;
      const message = `Direct loads into ${name}${lob ? `.${lob}` : ""} would leave no redo.`;
      problems.push(error(message, `ALTER TABLE ${quoted} ${clause};`));
    }
    problems.push(...shapeProblems(found));
  }
  return problems;
}

async function checkFilters(connection: Connection, tables: TableName[], { user, remedies }: Account) {
  const filters = await readFilters(connection, tables);
  const problems = tables.flatMap((table) =>
    filters(table).map(({ cause, exemption }) =>
      error(`${qualifiedName(table)}: ${cause}`, `${remedies.grant(exemption)} ${OR_PROMISE}`),
    ),
  );
  if (connection.oracleServerVersion < REDACTS_FROM) return problems;
  if (await isAllowed(connection, `SELECT 1 FROM ${REDACTION_VIEW} WHERE 1 = 0`)) return problems;
  const remedy = `${remedies.grant(`SELECT ON SYS.${REDACTION_VIEW}`)} Or set \`readsUnfiltered: true\` if it does not.`;
  return [...problems, error(`${user} may not see whether Data Redaction changes what a copy reads.`, remedy)];
}

async function jsonProblems(connection: Connection, tables: string[], remedies: Remedies): Promise<Problem[]> {
  const sql = "SELECT value FROM v$parameter WHERE name = 'enable_goldengate_replication'";
  if (tables.length === 0) return [];
  const message = `LogMiner reads a table with a JSON column only with enable_goldengate_replication: ${tables.join(", ")}.`;
  if (!(await isAllowed(connection, sql))) {
    return [warning(message, `To have that checked: ${remedies.grant("SELECT ON SYS.V_$PARAMETER")}`)];
  }
  if ((await query<[string]>(connection, sql))[0]?.[0] === "TRUE") return [];
  return [
    error(message, `Leave those out, or keep their JSON in a CLOB. Or, with a GoldenGate licence: ${remedies.logJson}`),
  ];
}

async function canFlashBack(connection: Connection, table: TableName): Promise<boolean> {
  const { scn } = await readMoment(connection);
  try {
    return await isAllowed(connection, `SELECT 1 FROM ${quoteTable(table)} AS OF SCN ${scn} t WHERE 1 = 0`);
  } catch (cause) {
    // The table is only a few seconds old.
    if (hasCode(cause, "ORA-01466")) return true;
    throw cause;
  }
}

/** Why a table of this shape cannot be captured. */
export function shapeProblems({ definition, unreadableColumns, topIndex }: CatalogTable): Problem[] {
  const name = qualifiedName(definition);
  const problems: Problem[] = [];
  if (unreadableColumns.length > 0) {
    const message = `LogMiner cannot read these columns of ${name}: ${unreadableColumns.join(", ")}.`;
    problems.push(error(message, "Leave the table out, or change their types."));
  }
  if (layoutOf(definition).indexOrganized && !topIndex) {
    const message = `${name} is index-organized, and the account may not see how it is stored.`;
    problems.push(error(message, "Grant the account SELECT_CATALOG_ROLE."));
  }
  for (const long of [definition.table, ...definition.columns.map((column) => column.name)]) {
    if (long.length <= LONGEST_NAME) continue;
    problems.push(error(`LogMiner skips ${name}: ${long} has over ${LONGEST_NAME} characters.`, "Rename it."));
  }
  if (definition.key.length === 0 && layoutOf(definition).largeColumns.length > 0) {
    const sql = `ALTER TABLE ${quoteTable(definition)} ADD PRIMARY KEY (…);`;
    problems.push(error(`${name} has large objects, which are read by key, and no key.`, sql));
  }
  return problems;
}
