import { backfillOf, type PipelineSettings } from "../../schemas/config/pipeline.ts";
import { messageOf, type Problem } from "../../schemas/failure.ts";
import { qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { error, note, warning } from "../failures.ts";
import type { Access } from "./access.ts";
import { channelFrom, NOT_A_REPLICA } from "./backfill/replica.ts";
import { Dump, DUMP_SETTINGS } from "./binlog/dump.ts";
import { readDefinitions, readServer } from "./catalog.ts";
import { errorNumber, quoteName, quoteTable } from "./connection.ts";
import { placeIn } from "./log-point.ts";
import { retentionProblems } from "./retention.ts";
import { GLOBAL_PRIVILEGE_DENIED, isServerError, LOGIN_DENIED, SELECT_DENIED } from "./server-errors.ts";
import type { ServerLog } from "./server-log.ts";
import { omissions } from "./unlogged.ts";

const OLDEST_MYSQL = 50708;
const OLDEST_MARIADB = 100500;
const LARGE_SKEW_MILLISECONDS = 500;
/** The answers to a login, statement or dump that lacks a privilege. */
const DENIED = [...LOGIN_DENIED, ...SELECT_DENIED, ...GLOBAL_PRIVILEGE_DENIED];

/** Every problem of one source and these tables. It changes nothing. */
export async function checkSource(access: Access, settings: PipelineSettings, tables: TableName[]): Promise<Problem[]> {
  try {
    return await access.withOwnLog(async (log) => {
      const [{ user }] = await log.query("SELECT CURRENT_USER() AS user");
      const at = String(user).lastIndexOf("@");
      const account = `${quoteName(String(user).slice(0, at))}@${quoteName(String(user).slice(at + 1))}`;
      return [
        ...(await settingProblems(log, account)),
        ...(await logProblems(access, log, account, tables)),
        ...(await tableProblems(access, log, account, settings, tables)),
        ...(await replicaProblems(access, log)),
        await clockProblem(log),
      ];
    });
  } catch (cause) {
    return [unreachable(access.source, cause)];
  }
}

function unreachable(name: string, cause: unknown): Problem {
  const remedy = isServerError(cause, LOGIN_DENIED)
    ? "Correct the user and password in the url. Write a character such as @ or / in them as %40 or %2F."
    : "Check the host, port and `tls` of the connection, and that the server is running.";
  return error(`${name} cannot be checked: ${messageOf(cause)}`, remedy);
}

async function isDenied(work: Promise<unknown>): Promise<boolean> {
  try {
    await work;
    return false;
  } catch (cause) {
    if (isServerError(cause, DENIED)) return true;
    throw cause;
  }
}

async function settingProblems(log: ServerLog, account: string): Promise<Problem[]> {
  const persists = !log.mariadb && log.version >= 80000;
  const set = (name: string, value: string | number) =>
    persists
      ? `SET PERSIST ${name} = ${value};`
      : `SET GLOBAL ${name} = ${value}; and put the same in the option file.`;
  const values = await log.variables([
    "log_bin",
    "binlog_format",
    "binlog_row_image",
    "binlog_checksum",
    "binlog_order_commits",
    "server_id",
    "sync_binlog",
    "innodb_flush_log_at_trx_commit",
  ]);
  const differs = (name: string, wanted: string) => (values.get(name) ?? wanted) !== wanted;
  const longerRetention = persists ? set("binlog_expire_logs_seconds", 604_800) : set("expire_logs_days", 7);
  return [
    log.version < (log.mariadb ? OLDEST_MARIADB : OLDEST_MYSQL) &&
      error("The server is older than MySQL 5.7.8 or MariaDB 10.5.", "Upgrade the server."),
    differs("log_bin", "ON") &&
      error("The server keeps no binary log.", "Restart it with log_bin set in its option file."),
    values.get("server_id") === "0" && error("A server whose server_id is 0 sends no log.", set("server_id", 1)),
    differs("binlog_format", "ROW") &&
      error(
        `binlog_format is ${values.get("binlog_format")}, so the log lacks the changed rows.`,
        set("binlog_format", "'ROW'"),
      ),
    differs("binlog_row_image", "FULL") &&
      error(
        `binlog_row_image is ${values.get("binlog_row_image")}, so logged rows lack columns.`,
        set("binlog_row_image", "'FULL'"),
      ),
    differs("binlog_checksum", "CRC32") &&
      warning("The log has no checksums, so damage to it may go unnoticed.", set("binlog_checksum", "'CRC32'")),
    differs("binlog_order_commits", "ON") &&
      warning(
        "Commits may finish out of log order, so a Seqno may differ between reads, and without GTIDs a copy waits until none is under way.",
        set("binlog_order_commits", "ON"),
      ),
    ...(await retentionProblems(log, account, longerRetention)),
    (differs("sync_binlog", "1") || differs("innodb_flush_log_at_trx_commit", "1")) &&
      note(
        "If the server's machine fails, its log and its tables may disagree on the last commits.",
        "Set sync_binlog and innodb_flush_log_at_trx_commit to 1, or run `tunnel verify` after such a crash.",
      ),
    !log.usesGtids &&
      !log.mariadb &&
      note(
        "Positions are file offsets of this one server, so a failover needs a resync.",
        "To follow a failover, set gtid_mode = ON and enforce_gtid_consistency = ON before the pipeline first starts.",
      ),
  ].filter((problem) => problem !== false);
}

/** Grants are tried, not looked up, since roles can hide them. */
async function logProblems(access: Access, log: ServerLog, account: string, tables: TableName[]): Promise<Problem[]> {
  const values = await log.variables(["log_bin"]);
  const grant = (privilege: string) => `GRANT ${privilege} ON *.* TO ${account};`;
  const problems: Problem[] = [];
  if (values.get("log_bin") !== "ON") return problems;
  if (await isDenied(tryDump(access)))
    problems.push(error("The account may not read the log.", grant("REPLICATION SLAVE")));
  if (await isDenied(log.end())) {
    return [...problems, error("The account may not see where the log ends.", grant("REPLICATION CLIENT"))];
  }
  if (log.mariadb && (await isDenied(log.query("SHOW ALL SLAVES STATUS")))) {
    problems.push(
      note(
        "The account cannot tell a promoted replica from a stopped one, so the watermark of either moves only with commits.",
        grant("SLAVE MONITOR"),
      ),
    );
  }
  if (!log.mariadb && (await isDenied(log.query("XA RECOVER")))) {
    const message = "An XA transaction that is already prepared when a table starts does not hold the watermark back.";
    problems.push(note(message, `If applications use XA across shards: ${grant("XA_RECOVER_ADMIN")}`));
  }
  if (await log.replicates()) {
    const message = "The server is a replica, so the watermark moves only with commits.";
    problems.push(note(message, "If it was promoted, run RESET REPLICA ALL on it."));
  }
  return [...problems, ...(await omissions(log, tables)).map(({ message, remedy }) => error(message, remedy))];
}

/** Asks for a file that cannot exist: the server checks the grant first, and then sends nothing. */
async function tryDump(access: Access): Promise<void> {
  const { session } = await access.sessions.open(DUMP_SETTINGS);
  try {
    const dump = new Dump(session, placeIn("tunnel-check.0", 4));
    while (!dump.next()) await dump.wire.arrival();
  } catch (cause) {
    if (errorNumber(cause) !== undefined) throw cause;
  } finally {
    session.destroy();
  }
}

async function tableProblems(
  access: Access,
  log: ServerLog,
  account: string,
  settings: PipelineSettings,
  tables: TableName[],
): Promise<Problem[]> {
  const problems: Problem[] = [];
  const readable: TableName[] = [];
  await log.query("SET SESSION lock_wait_timeout = 1");
  // Outside a transaction, each table's lock ends with its statement.
  await log.query("COMMIT");
  for (const table of tables) {
    // The driver ends the connection when a result has a column named like `__proto__`.
    const select = log.query(`SELECT 1 FROM (SELECT * FROM ${quoteTable(table)} LIMIT 0) AS probe`);
    // A table that is missing or locked just now is no fault of the grants, and is not looked at further.
    const isRefused = await isDenied(select).catch((cause) => (errorNumber(cause) ? undefined : Promise.reject(cause)));
    const problem = isRefused ? await columnGrantProblem(access, log, account, table) : undefined;
    if (problem) problems.push(problem);
    else if (isRefused !== undefined) readable.push(table);
  }
  const definitions = await readDefinitions(log.query, await readServer(log.query), access.source, readable);
  return [...problems, ...definitions.flatMap((table) => definitionProblems(table, account, settings))];
}

/** MySQL shows a table's definition only to an account with some right to the whole table. REFERENCES reads no row. */
async function columnGrantProblem(access: Access, log: ServerLog, account: string, table: TableName) {
  const grant = (rights: string) => `GRANT ${rights} ON ${quoteTable(table)} TO ${account};`;
  const denied = (remedy: string) => error(`The account may not read ${qualifiedName(table)}.`, remedy);
  if (await isDenied(log.query(`SHOW CREATE TABLE ${quoteTable(table)}`))) {
    const hasColumns = !(await isDenied(log.query(`SELECT 1 FROM ${quoteTable(table)} LIMIT 0`)));
    return denied(
      hasColumns
        ? `Beside its grants on columns, it needs the table's definition: ${grant("REFERENCES")}`
        : grant("SELECT"),
    );
  }
  const [definition] = await readDefinitions(log.query, await readServer(log.query), access.source, [table]);
  const unread = access.unreadColumns(definition);
  const list = definition.columns.flatMap(({ name }) => (unread.includes(name) ? [] : quoteName(name))).join(", ");
  const probe = log.query(`SELECT 1 FROM (SELECT ${list} FROM ${quoteTable(table)} LIMIT 0) AS probe`);
  return (await isDenied(probe)) ? denied(grant(unread.length > 0 ? `SELECT (${list})` : "SELECT")) : undefined;
}

function definitionProblems(table: TableDefinition, account: string, settings: PipelineSettings): Problem[] {
  const name = qualifiedName(table);
  if (table.key.length > 0) return [];
  const otherwise = backfillOf(settings).lockKeylessTables
    ? ` Otherwise, the brief lock needs: GRANT LOCK TABLES ON ${quoteName(table.schema)}.* TO ${account};`
    : "";
  return [
    warning(
      `${name} has no key, so it is copied in one long read, which starts over if it is interrupted.`,
      `ALTER TABLE ${quoteTable(table)} ADD COLUMN row_id BIGINT AUTO_INCREMENT PRIMARY KEY;${otherwise}`,
    ),
  ];
}

async function replicaProblems(access: Access, log: ServerLog): Promise<Problem[]> {
  if (access.backfillSessions === access.sessions) return [];
  try {
    return await access.backfillSessions.alone(async (replica) => {
      const follows = log.usesGtids ? (await replica.channels()).length > 0 : await channelFrom(replica, log.identity);
      return follows ? [] : [error(NOT_A_REPLICA.message, NOT_A_REPLICA.remedy)];
    });
  } catch (cause) {
    return [unreachable(`The replica of ${access.source}`, cause)];
  }
}

async function clockProblem(log: ServerLog): Promise<Problem> {
  const [asked, began] = [Date.now(), performance.now()];
  const { now } = await log.clock();
  const halfTrip = (performance.now() - began) / 2;
  const skew = Math.round(now / 1000 - asked - halfTrip);
  const message = `The server's clock is ${Math.abs(skew)} ms ${skew < 0 ? "behind" : "ahead of"} this machine's.`;
  return Math.abs(skew) - halfTrip < LARGE_SKEW_MILLISECONDS
    ? note(message)
    : warning(`${message} Lag, and any cut across shards, are off by as much.`, "Synchronise the clocks with NTP.");
}
