import type { Problem } from "../../schemas/failure.ts";
import type { Column, TableName } from "../../schemas/table.ts";
import { groupIndexes, keyAndIndexes } from "../capture/catalog.ts";
import { commitOf } from "../capture/points.ts";
import type { Capture, CaptureState, Shape, Statement } from "../capture/server.ts";
import type { SessionPool } from "../capture/session.ts";
import { error, warning } from "../failures.ts";
import { isLarge, lacksOldValues, type Layout } from "./changes.ts";
import { type CatalogRow, columnOf, columnsQuery, dialect, tableName, unicodeLiteral } from "./columns.ts";

/** The floor of a capture instance that has no first LSN yet. */
const NOT_BEGUN = 1n << 80n;

export const clockOf = (reference: string): string => `CONVERT(varchar(34), ${reference}, 121)`;

/** An object's id can be used again, so the time of creation is part of a capture's. */
const captureId = (objectId: number, created: string): string => `${objectId}@${created}`;

export async function listCaptures(pool: SessionPool): Promise<Capture[]> {
  const rows = await pool.query<[number, string, string, string | null, string, string | null, string, string]>(
    `SELECT c.object_id, ${clockOf("c.create_date")}, c.capture_instance, ${dialect.hex("c.start_lsn")},
            SCHEMA_NAME(s.schema_id), s.name, ${clockOf("s.modify_date")}, ${clockOf("t.modify_date")}
       FROM cdc.change_tables AS c
       LEFT JOIN sys.tables AS s ON s.object_id = c.source_object_id
       LEFT JOIN sys.tables AS t ON t.object_id = c.object_id
      ORDER BY c.create_date, c.object_id`,
  );
  return rows.map(([objectId, created, instance, first, schema, table, ...modified]) => ({
    id: captureId(objectId, created),
    table: table === null ? undefined : { schema, table },
    changeTable: { schema: "cdc", table: `${instance}_CT` },
    stamp: modified.join(),
    floor: first === null || commitOf(first) === 0n ? NOT_BEGUN : commitOf(first) - 1n,
  }));
}

export async function listStatements(pool: SessionPool, after: Buffer, through: Buffer): Promise<Statement[]> {
  const rows = await pool.query<[string, number, string, string, boolean | null]>(
    `SELECT ${dialect.hex("h.ddl_lsn")}, c.object_id, ${clockOf("c.create_date")}, h.ddl_command, h.required_column_update
       FROM cdc.ddl_history AS h JOIN cdc.change_tables AS c ON c.object_id = h.object_id
      WHERE h.ddl_lsn > @p0 AND h.ddl_lsn <= @p1 ORDER BY h.ddl_lsn, h.ddl_time`,
    after,
    through,
  );
  return rows.map(([lsn, objectId, created, text, retypes]) => ({
    commit: commitOf(lsn),
    capture: captureId(objectId, created),
    text,
    retypes: retypes === true,
  }));
}

export function enableSql({ schema, table }: TableName, instance?: string): string {
  const named = instance === undefined ? "" : `, @capture_instance = ${unicodeLiteral(instance)}`;
  return (
    `EXEC sys.sp_cdc_enable_table @source_schema = ${unicodeLiteral(schema)}, @source_name = ${unicodeLiteral(table)}, ` +
    `@role_name = NULL, @supports_net_changes = 0${named};`
  );
}

/** Capturing a large column puts a limit on what the application itself may write to it. */
export async function writeLimit(pool: SessionPool, table: TableName): Promise<Problem | undefined> {
  const [[bytes]] = await pool.query<[number]>(
    "SELECT CONVERT(int, value_in_use) FROM sys.configurations WHERE name = N'max text repl size (B)'",
  );
  if (bytes === -1) return undefined;
  const columns = await pool.query<CatalogRow>(columnsQuery("OBJECT_ID(@p0)"), tableName(table));
  if (!columns.flatMap((row) => columnOf(row) ?? []).some(isLarge)) return undefined;
  return warning(
    `while it is captured, the application's writes of over ${bytes} bytes to a large column fail.`,
    "EXEC sp_configure 'max text repl size', -1; RECONFIGURE;",
  );
}

/** `cdc.x_v2_CT` is followed by the instance `x_v3`. */
function nextInstance({ table }: TableName): string {
  const [, stem, version = "1"] = /^(.*?)(?:_v(\d+))?_CT$/s.exec(table)!;
  return `${stem.slice(0, 94)}_v${Number(version) + 1}`;
}

async function readIndexes(pool: SessionPool, table: TableName) {
  const rows = await pool.query<[string, boolean, boolean, string, boolean]>(
    `SELECT i.name, i.is_primary_key, i.is_unique, c.name, x.is_descending_key
       FROM sys.indexes AS i
       JOIN sys.index_columns AS x ON x.object_id = i.object_id AND x.index_id = i.index_id
       JOIN sys.columns AS c ON c.object_id = x.object_id AND c.column_id = x.column_id
      WHERE i.object_id = OBJECT_ID(@p0) AND i.type IN (1, 2) AND i.has_filter = 0 AND i.is_disabled = 0
        AND i.is_hypothetical = 0 AND x.key_ordinal > 0
      ORDER BY i.index_id, x.key_ordinal`,
    tableName(table),
  );
  return groupIndexes(
    rows.map(([index, primary, unique, column, descending]) => ({ index, primary, unique, column, descending })),
  );
}

/** Before 2016 there are none. */
async function encryptedColumns(pool: SessionPool, table: TableName): Promise<string[]> {
  const query = "SELECT name FROM sys.columns WHERE object_id = OBJECT_ID(@p0) AND encryption_type IS NOT NULL";
  return (await pool.queryUnless<[string]>(["missing-object"], query, tableName(table)))?.flat() ?? [];
}

/** A column set and its sparse columns. Without a column set, those are captured like any other. */
async function columnSetOf(pool: SessionPool, table: TableName): Promise<string[]> {
  const rows = await pool.query<[string, boolean]>(
    "SELECT name, is_column_set FROM sys.columns WHERE object_id = OBJECT_ID(@p0) AND (is_sparse = 1 OR is_column_set = 1)",
    tableName(table),
  );
  return rows.some(([, isSet]) => isSet) ? rows.map(([name]) => name) : [];
}

export async function readShape(pool: SessionPool, capture: Capture & { table: TableName }): Promise<Shape> {
  const { table, changeTable } = capture;
  const columnsOf = (name: TableName) => pool.query<CatalogRow>(columnsQuery("OBJECT_ID(@p0)"), tableName(name));
  const [live, stored, indexes, captured, [[databaseCodePage]], encrypted, columnSet, limit] = await Promise.all([
    columnsOf(table),
    columnsOf(changeTable),
    readIndexes(pool, table),
    pool.query<[string, number]>(
      "SELECT column_name, column_id FROM cdc.captured_columns WHERE object_id = @p0 ORDER BY column_ordinal",
      Number.parseInt(capture.id),
    ),
    pool.query<[number]>(
      "SELECT CONVERT(int, COLLATIONPROPERTY(CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Collation')), 'CodePage'))",
    ),
    encryptedColumns(pool, table),
    columnSetOf(pool, table),
    writeLimit(pool, table),
  ]);

  const problems: Problem[] = [];
  const columns: Column[] = [];
  const anotherInstance = enableSql(table, nextInstance(changeTable));
  for (const row of live) {
    const [name, id, type, , , , , computed, , codePage] = row;
    const column = columnOf(row);
    const leftOut = (why: string, remedy?: string) =>
      problems.push(warning(`column ${name} is left out: ${why}.`, remedy));
    if (computed) leftOut("CDC does not capture computed columns", "Compute it in the target.");
    else if (encrypted.includes(name)) leftOut("it is Always Encrypted, so the server has only its ciphertext");
    else if (columnSet.includes(name)) {
      leftOut(
        "CDC captures neither a column set nor its sparse columns",
        `Drop the column set, then run: ${anotherInstance}`,
      );
    } else if (!column) leftOut(`values of type ${type} cannot be read exactly`, "Give the column a plain type.");
    // A column that was dropped and added again has the old name and a new id.
    else if (!captured.some(([capturedName, capturedId]) => capturedName === name && capturedId === id)) {
      leftOut("the capture instance does not have it", anotherInstance);
    } else {
      columns.push(lacksOldValues(column) ? { ...column, nullable: true } : column);
      // Capture passes text through variables, which have the database's code page.
      const other = [databaseCodePage, stored.find(([storedName]) => storedName === name)?.[9] ?? codePage].find(
        (page) => page !== codePage,
      );
      if (/^(text|(var)?char)$/.test(type) && other !== undefined) {
        const message = `column ${name} has code page ${codePage} and CDC uses ${other}, which damages text.`;
        problems.push(error(message, `Make the column nvarchar, then run: ${anotherInstance}`));
      }
    }
  }

  const identity = keyAndIndexes(columns, indexes);
  for (const { name, native } of columns.filter(lacksOldValues)) {
    problems.push({
      // Without a key, the old values are all that identifies a row.
      severity: identity.key.length === 0 ? "error" : "warning",
      message: `CDC keeps no old value of the ${native!.type} column ${name}, so it is NULL before a delete or a change of it.`,
      remedy: "Make the column varchar(max), nvarchar(max) or varbinary(max).",
    });
  }
  const hasCommandId = stored.some(([name]) => name === "__$command_id");
  if (!hasCommandId && stored.length > 0) {
    const message = "its change table has no __$command_id, so changes within a transaction can be out of order.";
    problems.push(warning(message, "Install a cumulative update with KB3030352, then run: EXEC sys.sp_cdc_vupgrade;"));
  }
  if (limit) problems.push(limit);
  const layout = { hasCommandId, ordinals: captured.map(([name]) => name) };
  const sourceState: CaptureState<Layout> = { version: 1, capture: capture.id, changeTable, layout };
  return {
    capture,
    definition: { ...table, engine: "sqlserver", columns, ...identity, foreignKeys: [], sourceState },
    stored: stored.flatMap((row) => columnOf(row) ?? []),
    problems,
  };
}
