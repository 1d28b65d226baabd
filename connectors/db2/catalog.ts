import type { Problem } from "../../schemas/failure.ts";
import { type Column, qualifiedName, type TableName } from "../../schemas/table.ts";
import { greatest } from "../bigints.ts";
import { groupIndexes, keyAndIndexes } from "../capture/catalog.ts";
import { commitOf } from "../capture/points.ts";
import type { Capture, CaptureState, Commit, Shape } from "../capture/server.ts";
import type { SessionPool } from "../capture/session.ts";
import { error, warning } from "../failures.ts";
import type { Layout } from "./changes.ts";
import { type CatalogRow, COLUMNS_QUERY, columnOf, isLong } from "./columns.ts";
import { controlTable, dataCaptureSql, registerCommand, subscribeSql } from "./registration.ts";

/** Normal pruning deletes a table's changes up to the least position of its subscribers. */
async function prunePoints(pool: SessionPool, captureSchema: string): Promise<Map<string, Commit>> {
  const rows = await pool.query<[string, string, string | null]>(
    `SELECT RTRIM(c.SOURCE_OWNER), RTRIM(c.SOURCE_TABLE), HEX(s.SYNCHPOINT)
       FROM ${controlTable(captureSchema, "PRUNCNTL")} AS c JOIN ${controlTable(captureSchema, "PRUNE_SET")} AS s
         ON s.TARGET_SERVER = c.TARGET_SERVER AND s.APPLY_QUAL = c.APPLY_QUAL AND s.SET_NAME = c.SET_NAME`,
  );
  const points = new Map<string, Commit>();
  for (const [schema, table, hex] of rows) {
    const [name, point] = [qualifiedName({ schema, table }), commitOf(hex || "0")];
    if (point <= (points.get(name) ?? point)) points.set(name, point);
  }
  return points;
}

export async function listCaptures(pool: SessionPool, captureSchema: string): Promise<Capture[]> {
  const rows = await pool.query<string[]>(
    `SELECT RTRIM(r.SOURCE_OWNER), RTRIM(r.SOURCE_TABLE), RTRIM(r.CD_OWNER), RTRIM(r.CD_TABLE), r.STATE, s.DATACAPTURE,
            HEX(r.CD_OLD_SYNCHPOINT), HEX(r.CD_NEW_SYNCHPOINT), VARCHAR(s.CREATE_TIME), VARCHAR(c.CREATE_TIME),
            VARCHAR(s.ALTER_TIME), VARCHAR(c.ALTER_TIME), r.CHG_UPD_TO_DEL_INS, r.BEFORE_IMG_PREFIX
       FROM ${controlTable(captureSchema, "REGISTER")} AS r
       JOIN SYSCAT.TABLES AS s ON s.TABSCHEMA = r.SOURCE_OWNER AND s.TABNAME = r.SOURCE_TABLE
       JOIN SYSCAT.TABLES AS c ON c.TABSCHEMA = r.CD_OWNER AND c.TABNAME = r.CD_TABLE
      WHERE r.GLOBAL_RECORD = 'N' AND r.SOURCE_VIEW_QUAL = 0`,
  );
  const pruned = await prunePoints(pool, captureSchema);
  return rows.map(
    ([schema, table, owner, name, state, dataCapture, oldest, newest, created, changeTableCreated, ...stamp]) => {
      const changeTable = { schema: owner, table: name };
      const floor = greatest(commitOf(oldest || "0"), pruned.get(qualifiedName({ schema, table })) ?? 0n);
      // Debezium's ADDTABLE sets the state itself, and Capture takes the table up only at its next `reinit`.
      const isUnproven = !oldest && !newest;
      return {
        id: `${qualifiedName(changeTable)}@${changeTableCreated}@${created}`,
        table: { schema, table },
        changeTable,
        stamp: [...stamp, dataCapture, isUnproven].join(),
        ...(isUnproven && { awaitsFirstChange: true }),
        floor: state === "A" && dataCapture !== "N" ? floor : undefined,
      };
    },
  );
}

async function readIndexes(pool: SessionPool, { schema, table }: TableName) {
  const rows = await pool.query<string[]>(
    `SELECT i.INDNAME, i.UNIQUERULE, c.COLNAME, c.COLORDER
       FROM SYSCAT.INDEXES AS i JOIN SYSCAT.INDEXCOLUSE AS c ON c.INDSCHEMA = i.INDSCHEMA AND c.INDNAME = i.INDNAME
      WHERE i.TABSCHEMA = ? AND i.TABNAME = ? AND i.INDEXTYPE IN ('REG', 'CLUS') AND c.COLORDER <> 'I'
      ORDER BY i.IID, c.COLSEQ`,
    schema,
    table,
  );
  return groupIndexes(
    rows.map(([index, rule, column, order]) => {
      return { index, primary: rule === "P", unique: rule !== "D", column, descending: order === "D" };
    }),
  );
}

/** Before and after the point. Those of a DECFLOAT are not fixed. */
const digits = ({ precision = NaN, scale = NaN }: Column) => [precision - scale, scale];

/** Whether the CD table's column gives back each value of the table's as it was. A longer fixed length would pad it. */
function keepsValues(stored: Column, column: Column): boolean {
  if (stored.native!.type === column.native!.type) return true;
  if (stored.kind !== column.kind || stored.native!.charset !== column.native!.charset) return false;
  if (stored.kind === "integer") return stored.bits! >= column.bits!;
  if (stored.kind === "datetime") return stored.scale! >= column.scale!;
  if (stored.kind === "decimal") return digits(stored).every((count, at) => count >= digits(column)[at]);
  return stored.native!.type.startsWith("VAR") && stored.length! >= column.length!;
}

export async function readShape(
  pool: SessionPool,
  captureSchema: string,
  capture: Capture & { table: TableName },
): Promise<Shape> {
  const { table, changeTable } = capture;
  const columnsOf = (name: TableName) => pool.query<CatalogRow>(COLUMNS_QUERY, name.schema, name.table);
  const [live, storedRows, indexes, [[splits, prefix] = []], subscribers, logsLongValues] = await Promise.all([
    columnsOf(table),
    columnsOf(changeTable),
    readIndexes(pool, table),
    pool.query<[string | null, string | null]>(
      `SELECT CHG_UPD_TO_DEL_INS, RTRIM(BEFORE_IMG_PREFIX) FROM ${controlTable(captureSchema, "REGISTER")}
        WHERE SOURCE_OWNER = ? AND SOURCE_TABLE = ? AND SOURCE_VIEW_QUAL = 0`,
      table.schema,
      table.table,
    ),
    pool.query<[string]>(
      `SELECT RTRIM(APPLY_QUAL) FROM ${controlTable(captureSchema, "PRUNCNTL")} WHERE SOURCE_OWNER = ? AND SOURCE_TABLE = ?`,
      table.schema,
      table.table,
    ),
    pool
      .query(
        "SELECT 1 FROM SYSCAT.TABLES WHERE TABSCHEMA = ? AND TABNAME = ? AND DATACAPTURE = 'L'",
        table.schema,
        table.table,
      )
      .then((rows) => rows.length > 0),
  ]);
  const stored = storedRows.flatMap((row) => columnOf(row) ?? []);
  const storedAs = (name: string) => stored.find((column) => column.name === name);
  // A column of the table itself may be named like another's before image.
  const oldValueOf = (name: string) =>
    prefix && !live.some(([other]) => other === prefix + name) ? storedAs(prefix + name) : undefined;
  const copiesOf = (name: string) => [storedAs(name), oldValueOf(name)].filter((copy) => copy !== undefined);

  const isKept = (column: Column) => copiesOf(column.name).every((copy) => keepsValues(copy, column));

  const problems: Problem[] = [];
  const columns: Column[] = [];
  const registerAgain = `Drop the registration, then in asnclp: ${registerCommand(captureSchema, table, live)}`;
  for (const row of live) {
    const [name, type] = row;
    const column = columnOf(row);
    const leftOut = (why: string, remedy: string) =>
      problems.push(warning(`column ${name} is left out: ${why}.`, remedy));
    if (!column)
      leftOut(`a CD table does not hold values of type ${type}`, "Use VARCHAR or VARBINARY if the values fit.");
    else if (!storedAs(name)) leftOut("the CD table does not have it", registerAgain);
    else if (isLong(column) && !logsLongValues) leftOut("its values are not logged for Capture", dataCaptureSql(table));
    else if (isLong(column) && !(isKept(column) && (splits === "Y" || oldValueOf(name))))
      leftOut("the CD table does not keep its old and new values whole", registerAgain);
    else if (isKept(column)) columns.push(column);
    else problems.push(error(`column ${name} has another type in the CD table.`, registerAgain));
  }

  const hasOldValue = ({ name }: Column) => oldValueOf(name) !== undefined;
  const layout = { splitsUpdates: splits === "Y", beforePrefix: prefix && columns.every(hasOldValue) ? prefix : null };
  if (!layout.splitsUpdates && layout.beforePrefix === null) {
    problems.push(error("its CD table does not keep an update's old values.", registerAgain));
  }
  if (subscribers.length > 0 && !subscribers.some(([qualifier]) => qualifier === "TUNNEL")) {
    const message = "its changes can be pruned as soon as other subscribers have them, which would lose the position.";
    problems.push(warning(message, [...subscribeSql(captureSchema, table), "COMMIT;"].join("\n")));
  }
  const { awaitsFirstChange } = capture;
  if (awaitsFirstChange && capture.floor !== undefined) {
    const message =
      "none of its changes has been captured yet. It is copied again at the first, in case earlier ones were missed.";
    const command = `asnccmd capture_server=DATABASE capture_schema=${captureSchema} reinit`;
    problems.push(warning(message, `If Capture has not been told of its registration, run: ${command}`));
  }
  const sourceState: CaptureState<Layout> = {
    version: 1,
    capture: capture.id,
    changeTable,
    layout,
    ...(awaitsFirstChange && { awaitsFirstChange }),
  };
  return {
    capture,
    definition: { ...table, engine: "db2", columns, ...keyAndIndexes(columns, indexes), foreignKeys: [], sourceState },
    stored,
    problems,
  };
}
