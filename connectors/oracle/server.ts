import type { Connection } from "oracledb";
import type { Start } from "../../schemas/source.ts";
import type { Microseconds } from "../../schemas/time.ts";
import { least } from "../bigints.ts";
import { type Database, majorVersion, query } from "./connection.ts";
import { hasCode, NO_PRIVILEGE } from "./errors.ts";
import { endOfScn, pointAt } from "./position.ts";

export const ROOT_CONTAINER = "CDB$ROOT";

export interface Moment {
  scn: bigint;
  time: Microseconds;
  /** The server clock's present offset from UTC, as `+HH:MM`. */
  offset: string;
  /** Changes when the database is opened with RESETLOGS, after which its SCNs mean something else. */
  resetlogs: string;
}

export interface Identity {
  /** `DBID.RESETLOGS_CHANGE#`, with the DBID of the pluggable database if it is one. */
  incarnation: string;
  /** Undefined in a database that has no containers. */
  container: string | undefined;
}

/** From this release on, a pluggable database can be mined from inside. */
export const MINES_INSIDE_FROM = 19;

/** A connection to the root container. Undefined if the account may not go there, as on Amazon RDS. */
export async function connectToRoot(database: Database): Promise<Connection | undefined> {
  try {
    return await database.connect(ROOT_CONTAINER);
  } catch (error) {
    if (hasCode(error, ...NO_PRIVILEGE, "ORA-01045")) return undefined;
    throw error;
  }
}

export async function readMoment(connection: Connection): Promise<Moment> {
  const [[scn, time, offset, resetlogs]] = await query<string[]>(
    connection,
    `SELECT TO_CHAR(current_scn), TO_CHAR(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'YYYY-MM-DD"T"HH24:MI:SS.FF3'),
            TO_CHAR(SYSTIMESTAMP, 'TZH:TZM'), TO_CHAR(resetlogs_change#) FROM v$database`,
  );
  return { scn: BigInt(scn), time: Date.parse(`${time}Z`) * 1000, offset, resetlogs };
}

export async function readIdentity(connection: Connection): Promise<Identity> {
  const columns =
    majorVersion(connection) >= 12
      ? "TO_CHAR(con_dbid), CASE cdb WHEN 'YES' THEN SYS_CONTEXT('USERENV', 'CON_NAME') END"
      : "TO_CHAR(dbid), NULL";
  const [[resetlogs, id, container]] = await query<[string, string, string | null]>(
    connection,
    `SELECT TO_CHAR(resetlogs_change#), ${columns} FROM v$database`,
  );
  return { incarnation: `${id}.${resetlogs}`, container: container ?? undefined };
}

/** A transaction that is open at the start has redo before it, so reading resumes from the oldest such. */
export async function readStart(connection: Connection, source: string): Promise<{ start: Start; scn: bigint }> {
  const { incarnation } = await readIdentity(connection);
  const before = await readMoment(connection);
  const [[oldest]] = await query<[string | null]>(
    connection,
    "SELECT TO_CHAR(MIN(start_scn)) FROM gv$transaction WHERE start_scn > 0",
  );
  const { scn, time } = await readMoment(connection);
  const resume = least(before.scn, BigInt(oldest ?? before.scn)) - 1n;
  const start = {
    position: { resume: pointAt(incarnation, endOfScn(resume)), through: pointAt(incarnation, endOfScn(scn)) },
    // Redo has whole seconds, and no later commit may seem to be earlier than the start.
    transaction: { source, eventId: String(scn), seqno: String(endOfScn(scn)), time: Math.floor(time / 1e6) * 1e6 },
  };
  return { start, scn };
}
