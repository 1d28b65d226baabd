import { qualifiedName, type TableDefinition } from "../../schemas/table.ts";
import { blame } from "../capture/failures.ts";
import type { Observation, TableWatch } from "../capture/server.ts";
import { failedBecause, readPage, ServerFailure, type SessionPool } from "../capture/session.ts";
import { buildQuery } from "../capture/sql.ts";
import { dialect, tableName } from "./columns.ts";
import type { Db2Session } from "./connection.ts";

export const HISTORY = { schema: "SYSIBMADM", table: "DB_HISTORY" };

/** A table is counted only so far beyond its new rows, which keeps the query short. */
const COUNTED_ROWS = 1000;
const NOT_ACCESSIBLE = 668;

interface Signs {
  /** When the latest LOAD began or ended, as `YYYYMMDDHHMMSS`. Empty if the history has none. */
  loaded: string;
  hasMoreRows: boolean;
}

async function lastLoads(pool: SessionPool): Promise<Map<string, string>> {
  const rows = await pool.query<[string, string, string, string | null]>(
    `SELECT RTRIM(TABSCHEMA), RTRIM(TABNAME), START_TIME, END_TIME FROM ${tableName(HISTORY)} WHERE OPERATION = 'L'`,
  );
  const loads = new Map<string, string>();
  for (const [schema, table, start, end] of rows) {
    const name = qualifiedName({ schema, table });
    loads.set(name, [start, end ?? "", loads.get(name) ?? ""].sort()[2]);
  }
  return loads;
}

/** Undefined while a utility has the table, or once it is gone. */
async function countRows(session: Db2Session, table: TableDefinition, limit: number): Promise<number | undefined> {
  const rows = `SELECT 1 AS ONE FROM ${tableName(table)} FETCH FIRST ${limit} ROWS ONLY`;
  const query = buildQuery(dialect, () => `SELECT COUNT(*) FROM (${rows}) AS t`);
  try {
    return (await readPage(session, query)).rows[0][0] as number;
  } catch (error) {
    const isLoading = error instanceof ServerFailure && error.code === NOT_ACCESSIBLE;
    if (isLoading || failedBecause(error, "lock-timeout", "missing-object")) return undefined;
    throw error;
  }
}

/** A LOAD is in the database's history. A TRUNCATE is in no view, but leaves fewer rows than the changes add up to. */
export const watchLoads = (pool: SessionPool, source: string): TableWatch<Signs> => ({
  isInsert: "t.IBMSNAP_OPERATION = 'I'",
  isDelete: "t.IBMSNAP_OPERATION = 'D'",

  async observe(tables, capturedInserts) {
    const loads = await lastLoads(pool);
    const session = (await pool.open()) as Db2Session;
    try {
      await session.execute("SET CURRENT LOCK TIMEOUT 2");
      const observations: (Observation<Signs> | undefined)[] = [];
      for (const [at, table] of tables.entries()) {
        // As many again may not have been captured yet.
        const limit = COUNTED_ROWS + 2 * (await capturedInserts(at));
        const rows = await countRows(session, table, limit).catch((error) =>
          Promise.reject(blame(error, source, table)),
        );
        const signs = { loaded: loads.get(qualifiedName(table)) ?? "", hasMoreRows: rows === limit };
        observations.push(rows === undefined ? undefined : { rows, signs });
      }
      return observations;
    } finally {
      session.close();
    }
  },

  async missedWrite(then, now, captured) {
    if (now.signs.loaded > then.signs.loaded) return "a LOAD has written to it, which Capture does not see.";
    if (now.signs.hasMoreRows || now.rows >= (await captured()).leastRows) return undefined;
    return "it has lost rows that Capture did not see go, as by a TRUNCATE.";
  },
});
