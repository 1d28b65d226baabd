import type { Problem } from "../../schemas/failure.ts";
import { warning } from "../failures.ts";
import { errorNumber } from "./connection.ts";
import type { ServerLog } from "./server-log.ts";
import type { Row } from "./session.ts";

const SHORT_RETENTION_SECONDS = 86_400;
/** With no retention set, Amazon RDS purges a file as soon as it has backed it up, which it does this often. */
const RDS_BACKUP_SECONDS = 300;
const RDS_SETTING = "binlog retention hours";

/** Amazon RDS and Aurora purge by a setting of their own, whatever the server's variables say. */
async function rdsRetention(log: ServerLog): Promise<number | "denied" | undefined> {
  if (!(await log.variables(["basedir"])).get("basedir")?.includes("/rdsdbbin/")) return undefined;
  try {
    const [rows] = (await log.query("CALL mysql.rds_show_configuration")) as unknown as Row[][];
    return Number(rows.find(({ name }) => name === RDS_SETTING)?.value) * 3600 || RDS_BACKUP_SECONDS;
  } catch (error) {
    if (errorNumber(error) === undefined) throw error;
    return "denied";
  }
}

export async function retentionSeconds(log: ServerLog): Promise<number | undefined> {
  const ofRds = await rdsRetention(log);
  if (ofRds !== undefined) return ofRds === "denied" ? undefined : ofRds;
  const values = await log.variables([
    "binlog_expire_logs_seconds",
    "expire_logs_days",
    "binlog_expire_logs_auto_purge",
  ]);
  if (values.get("binlog_expire_logs_auto_purge") === "OFF") return undefined;
  return (
    Number(values.get("binlog_expire_logs_seconds")) || Number(values.get("expire_logs_days")) * 86_400 || undefined
  );
}

/** `remedy` makes a server that is not Amazon's keep its log for longer. */
export async function retentionProblems(log: ServerLog, account: string, remedy: string): Promise<Problem[]> {
  const ofRds = await rdsRetention(log);
  const onRds = `CALL mysql.rds_set_configuration('${RDS_SETTING}', 168);`;
  if (ofRds === "denied") {
    const message = "Amazon RDS keeps no log by default, and the account may not see for how long this server does.";
    const grant = `GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO ${account};`;
    return [warning(message, `${onRds} ${grant}`)];
  }
  const seconds = ofRds ?? (await retentionSeconds(log));
  if (seconds === undefined || seconds >= SHORT_RETENTION_SECONDS) return [];
  const message = `The log is kept for only ${seconds} seconds. A longer outage or copy needs a resync.`;
  return [warning(message, ofRds ? onRds : remedy)];
}
