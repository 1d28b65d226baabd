import { isDeepStrictEqual } from "node:util";
import type { Value } from "../../../schemas/cells.ts";
import type { OracleSettings } from "../../../schemas/config/oracle.ts";
import { isWhole, type RowChange } from "./committed-changes.ts";
import { type Database, query, quoteTable } from "../connection.ts";
import { errorCodes, hasCode, NO_PRIVILEGE } from "../errors.ts";
import type { MinedTable } from "./followed-tables.ts";
import type { Image } from "./row-images.ts";
import { Binds, boundText, columnSql, DamagedValue, type FetchedRow, Selection } from "../select.ts";

export const UNDO_EXPIRED = ["ORA-01555", "ORA-22924", "ORA-08180", "ORA-08181"];
export const BROKEN_BY_DDL = ["ORA-01466", "ORA-00904", "ORA-00942", "ORA-08103", "ORA-01410"];

/**
 * Fills in what redo does not tell, by reading each row by its key: before images as they were just before the commit,
 * and after images as they were committed. Changes that turn out to be none are left out.
 */
export async function completed(
  changes: RowChange[],
  commitScn: bigint,
  database: Database,
  expiredLobs: OracleSettings["expiredLobs"],
): Promise<RowChange[]> {
  const none = new Set<RowChange>();
  const partial = changes.filter((change) => !isWhole(change));
  for (const table of new Set(partial.map((change) => change.table))) {
    const own = partial.filter((change) => change.table === table);
    const read = (side: "before" | "after", scn?: bigint) =>
      readByKey(
        database,
        table,
        own.map((change) => change[side]),
        scn,
      );
    let befores: (Value[] | undefined)[] = [];
    let afters: (Value[] | undefined)[];
    try {
      befores = await read("before", commitScn - 1n);
      afters = await read("after", commitScn);
    } catch (error) {
      if (hasCode(error, ...BROKEN_BY_DDL)) throw table.needsCopy("DDL ran before a changed row could be read");
      if (error instanceof DamagedValue) throw table.stop(error.finding, error.remedy);
      if (hasCode(error, ...NO_PRIVILEGE)) {
        throw table.stop("The account may not read it AS OF SCN", "Grant it FLASHBACK, then run `tunnel resume`.");
      }
      if (!hasCode(error, ...UNDO_EXPIRED)) throw error;
      if (own.some(({ net }) => net)) throw table.needsCopy("Undo no longer shows what a transaction left of its rows");
      if (expiredLobs === "stop") {
        throw table.stop(
          `Undo no longer holds values that redo leaves out (${errorCodes(error)[0]})`,
          "Raise UNDO_RETENTION above the longest lag and run `tunnel resync`; or set `expiredLobs: latest` to take today's values, and run `tunnel resume`.",
        );
      }
      afters = await read("after");
    }
    own.forEach((change, at) => {
      const [before, after] = [befores[at], afters[at]];
      if (change.largeOnly && !after) none.add(change);
      // A row that is missing on one side was inserted, or later removed, by the same transaction.
      change.before = change.net ? (before ?? null) : filled(change.before, before ?? after);
      change.after = change.net ? (after ?? null) : filled(change.after, after ?? before);
      if (change.net && isDeepStrictEqual(change.before, change.after)) none.add(change);
    });
  }
  return changes.filter((change) => !none.has(change));
}

const filled = (image: Image | null, row: Value[] | undefined): Image | null =>
  image && image.map((value, index) => (value === undefined ? (row?.[index] ?? null) : value));

/** The row that has each image's key. Without `scn`, as it is now. */
async function readByKey(database: Database, table: MinedTable, images: (Image | null)[], scn?: bigint) {
  const decoder = table.decoder!;
  const { columns } = decoder.definition;
  const wanted = images.filter((image) => image !== null);
  if (wanted.length === 0) return [];
  const selection = new Selection(columns);
  const binds = new Binds();
  const asOf = scn === undefined ? "" : ` AS OF SCN ${binds.add(String(scn))}`;
  const keys = wanted.map((image) =>
    decoder.keyIndexes
      .map((index) => `${columnSql(columns[index])} = ${binds.addFor(columns[index], boundText(image[index]!))}`)
      .join(" AND "),
  );
  const sql = `SELECT ${selection.sql} FROM ${quoteTable(table.name)}${asOf} t WHERE ${keys.join(" OR ")}`;
  const rows = await database.use((connection) => query<FetchedRow>(connection, sql, binds.values));
  const byKey = new Map(rows.map((row) => selection.values(row)).map((values) => [decoder.keyText(values), values]));
  return images.map((image) => (image ? byKey.get(decoder.keyText(image)) : undefined));
}
