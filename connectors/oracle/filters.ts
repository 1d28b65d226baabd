import type { Connection } from "oracledb";
import type { TableName } from "../../schemas/table.ts";
import { queryTables } from "./catalog.ts";
import { query } from "./connection.ts";
import { hasCode } from "./errors.ts";

export const REDACTION_VIEW = "REDACTION_POLICIES";

const KINDS = [
  { from: "all_policies WHERE sel = 'YES' AND", effect: "hide rows or values from", exemption: "EXEMPT ACCESS POLICY" },
  { from: `${REDACTION_VIEW} WHERE`, effect: "redact values in", exemption: "EXEMPT REDACTION POLICY" },
];

export interface Filter {
  /** Continues a sentence that starts with the table's name. */
  cause: string;
  /** The privilege that lifts it. */
  exemption: string;
}

/** The policies that may give the account's queries other rows or values than a table has. Redo is subject to none. */
export async function readFilters(connection: Connection, tables: TableName[]) {
  const held = (await query<[string]>(connection, "SELECT privilege FROM session_privs")).flat();
  const found: ((table: TableName) => Filter[])[] = [];
  for (const { from, effect, exemption } of KINDS.filter(({ exemption }) => !held.includes(exemption))) {
    const sql = `SELECT object_name, policy_name FROM ${from} enable = 'YES' AND object_owner = :owner AND object_name IN (:names)`;
    try {
      const policies = await queryTables<[string, string]>(connection, sql, tables);
      found.push((table) =>
        policies(table).map(([, name]) => ({ cause: `its policy ${name} may ${effect} a copy.`, exemption })),
      );
    } catch (error) {
      // `tunnel check` asks for the view, where the server has it.
      if (!hasCode(error, "ORA-00942")) throw error;
    }
  }
  return (table: TableName): Filter[] => found.flatMap((filters) => filters(table));
}

export const OR_PROMISE = "Or, if it lets this account see everything, set `readsUnfiltered: true` on the connection.";
