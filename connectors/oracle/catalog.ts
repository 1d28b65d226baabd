import type { Connection } from "oracledb";
import { groupBy } from "../../schemas/group-by.ts";
import { slices } from "../../schemas/slices.ts";
import type { Column, Index, TableDefinition, TableName } from "../../schemas/table.ts";
import { baseTypeOf, columnOf, LARGE_TYPES } from "./columns.ts";
import { IN_LIST_ITEMS, majorVersion, query } from "./connection.ts";
import { hasCode } from "./errors.ts";

/** What reading a table's redo needs beside its columns. It is stored with the checkpoint. */
export interface RedoLayout {
  format: 1;
  /** Of whatever stores its rows. Redo is named by today's catalog, so only these outlast a rename or a drop. */
  objectIds: number[];
  partitioned: boolean;
  /** Its rows are the entries of an index, and have no lasting ROWID. */
  indexOrganized?: true;
  /** Those of `objectIds` that are its overflow segments, whose redo may hold only a part of a row. */
  overflowIds?: number[];
  /** Names in the order of storage: redo from before a DDL statement calls the first one `COL 1`. */
  storedColumns: string[];
  /** Whether more columns are stored after those, in an order that is in doubt. */
  storedInPart?: boolean;
  /** Hidden and virtual columns, which redo may name. */
  ignoredColumns: string[];
  /** Redo does not hold their values. */
  largeColumns: string[];
  /** Oracle may have added these without writing the default into older rows, whose redo then says NULL. */
  unstoredDefaults: string[];
  charsets: { database: string; national: string };
  /** Where one of these four is absent, the worse is assumed. */
  compressed?: boolean;
  clustered?: boolean;
  partitionedByParent?: boolean;
  /** The names of its primary and unique constraints. */
  uniqueConstraints?: string[];
}

/** LogMiner does not read a table that has a longer name, or a column that has. */
export const LONGEST_NAME = 30;

export const layoutOf = (definition: TableDefinition): RedoLayout => definition.sourceState as RedoLayout;

export interface CatalogTable {
  definition: TableDefinition;
  /** Columns that the definition leaves out for their type, as `NAME (TYPE)`. */
  unreadableColumns: string[];
  /** Of an index-organized table, if the account may see it. `logs` holds for its overflow segment too. */
  topIndex?: { logs: boolean };
}

type Flag = string | null;
type ObjectRow = [table: string, type: string, id: number];
type ColumnRow = [
  table: string,
  name: string,
  dataType: string,
  precision: number | null,
  scale: number | null,
  charLength: number,
  byteLength: number,
  charUsed: Flag,
  nullable: Flag,
  segment: number | null,
  ignored: number,
  defaultLength: number | null,
];
type StorageRow = [
  table: string,
  cluster: Flag,
  compression: Flag,
  compressedParts: number,
  references: number,
  organization: Flag,
];
type SegmentRow = [table: string, id: number, logging: Flag, unloggedParts: number, isOverflow: number];
type KeyRow = [table: string, constraint: string, column: string];
type IndexRow = [table: string, index: string, uniqueness: string, column: string];

const OBJECTS = `SELECT object_name, object_type, object_id FROM all_objects
  WHERE object_type IN ('TABLE', 'TABLE PARTITION', 'TABLE SUBPARTITION') AND owner = :owner AND object_name IN (:names)
  ORDER BY object_id`;

const STORAGE = `SELECT t.table_name, t.cluster_name, t.compression,
    (SELECT COUNT(*) FROM all_tab_partitions p
      WHERE p.table_owner = t.owner AND p.table_name = t.table_name AND p.compression = 'ENABLED')
    + (SELECT COUNT(*) FROM all_tab_subpartitions p
      WHERE p.table_owner = t.owner AND p.table_name = t.table_name AND p.compression = 'ENABLED'),
    (SELECT COUNT(*) FROM all_part_tables p
      WHERE p.owner = t.owner AND p.table_name = t.table_name AND p.partitioning_type = 'REFERENCE'),
    t.iot_type
  FROM all_tables t WHERE t.owner = :owner AND t.table_name IN (:names)`;

// An overflow segment is a table of its own, which a grant on its parent need not show in the ALL views.
const INDEX_SEGMENTS = `SELECT i.table_name, o.object_id, i.logging,
    (SELECT COUNT(*) FROM dba_ind_partitions p
      WHERE p.index_owner = i.owner AND p.index_name = i.index_name AND p.logging = 'NO'), 0
  FROM dba_indexes i JOIN dba_objects o ON o.owner = i.owner AND o.object_name = i.index_name
  WHERE i.index_type = 'IOT - TOP' AND o.object_type IN ('INDEX', 'INDEX PARTITION')
    AND i.table_owner = :owner AND i.table_name IN (:names)
  UNION ALL SELECT t.iot_name, o.object_id, t.logging, 0, 1
  FROM dba_tables t JOIN dba_objects o ON o.owner = t.owner AND o.object_name = t.table_name
  WHERE t.iot_type = 'IOT_OVERFLOW' AND t.owner = :owner AND t.iot_name IN (:names)
  ORDER BY 2`;

// An invisible column is hidden and has no column id, but it is the user's.
const columnsSql = (version: number) => `SELECT table_name, column_name, data_type, data_precision, data_scale,
    char_length, data_length, char_used, nullable, segment_column_id,
    CASE WHEN virtual_column = 'YES' OR ${version >= 12 ? "user_generated = 'NO'" : "hidden_column = 'YES'"} THEN 1 ELSE 0 END,
    default_length
  FROM all_tab_cols WHERE owner = :owner AND table_name IN (:names) ORDER BY column_id, internal_column_id`;

// A deferrable or unvalidated key may hold one value twice.
const KEYS = `SELECT c.table_name, c.constraint_name, k.column_name FROM all_constraints c
  JOIN all_cons_columns k ON k.owner = c.owner AND k.constraint_name = c.constraint_name
  WHERE c.constraint_type IN ('P', 'U') AND c.status = 'ENABLED' AND c.validated = 'VALIDATED'
    AND c.deferrable = 'NOT DEFERRABLE' AND c.owner = :owner AND c.table_name IN (:names)
  ORDER BY c.constraint_type, c.constraint_name, k.position`;

const INDEXES = `SELECT i.table_name, i.index_name, i.uniqueness, k.column_name FROM all_indexes i
  JOIN all_ind_columns k ON k.index_owner = i.owner AND k.index_name = i.index_name
  WHERE i.index_type = 'NORMAL' AND i.table_owner = :owner AND i.table_name IN (:names)
  ORDER BY i.index_name, k.column_position`;

const CHARSETS = `SELECT value FROM nls_database_parameters
  WHERE parameter IN ('NLS_CHARACTERSET', 'NLS_NCHAR_CHARACTERSET') ORDER BY parameter`;

/** Runs `sql`, which has `:owner` and `IN (:names)` and selects the table's name first, and gives each table's rows. */
export async function queryTables<Row extends [string, ...unknown[]]>(
  connection: Connection,
  sql: string,
  tables: TableName[],
): Promise<(table: TableName) => Row[]> {
  const byOwner = new Map<string, Map<string, Row[]>>();
  for (const [owner, owned] of groupBy(tables, ({ schema }) => schema)) {
    const parts: Row[][] = [];
    for (const slice of slices(owned, IN_LIST_ITEMS)) {
      const names = Object.fromEntries(slice.map(({ table }, at) => [`n${at}`, table]));
      const list = slice.map((_, at) => `:n${at}`).join(", ");
      parts.push(await query<Row>(connection, sql.replaceAll(":names", list), { owner, ...names }));
    }
    byOwner.set(
      owner,
      groupBy(parts.flat(), ([table]) => table),
    );
  }
  return ({ schema, table }) => byOwner.get(schema)?.get(table) ?? [];
}

/** Those of the tables that exist and that the account can see. */
export async function readCatalog(connection: Connection, tables: TableName[]): Promise<CatalogTable[]> {
  const [[database], [national]] = await query<[string]>(connection, CHARSETS);
  const objects = await queryTables<ObjectRow>(connection, OBJECTS, tables);
  const columns = await queryTables<ColumnRow>(connection, columnsSql(majorVersion(connection)), tables);
  const keys = await queryTables<KeyRow>(connection, KEYS, tables);
  const indexes = await queryTables<IndexRow>(connection, INDEXES, tables);
  const storage = await queryTables<StorageRow>(connection, STORAGE, tables);
  const found = tables.filter((name) => [objects, storage, columns].every((rows) => rows(name).length > 0));
  const isIndexOrganized = (name: TableName) => storage(name).some(([, , , , , organization]) => organization);
  const segments = await queryTables<SegmentRow>(connection, INDEX_SEGMENTS, found.filter(isIndexOrganized)).catch(
    (error) => (hasCode(error, "ORA-00942") ? () => [] : Promise.reject(error)),
  );
  const charsets = { database, national };
  return found.map((name) => {
    const table = tableOf(name, objects(name), storage(name)[0], columns(name), keys(name), indexes(name), charsets);
    return isIndexOrganized(name) ? organizedByIndex(table, segments(name)) : table;
  });
}

/** Redo names the index, and may number the columns either as they were declared or with the key first. */
function organizedByIndex(table: CatalogTable, parts: SegmentRow[]): CatalogTable {
  const { key, columns } = table.definition;
  const layout = layoutOf(table.definition);
  layout.indexOrganized = true;
  layout.objectIds.push(...parts.map(([, id]) => id));
  const overflowIds = parts.flatMap(([, id, , , isOverflow]) => (isOverflow ? id : []));
  if (overflowIds.length > 0) layout.overflowIds = overflowIds;
  if (key.some((name, at) => columns[at].name !== name || layout.storedColumns[at] !== name)) {
    layout.storedColumns = [];
    layout.storedInPart = true;
  }
  if (parts.length === 0) return table;
  const logs = parts.every(([, , logging, unloggedParts]) => logging !== "NO" && unloggedParts === 0);
  return { ...table, topIndex: { logs } };
}

export const charsetOf = (dataType: string, charsets: RedoLayout["charsets"]): string =>
  dataType.startsWith("N") ? charsets.national : charsets.database;

/** A longer string is stored, and logged, as a large object. */
export const INLINE_BYTES = 4000;

function tableOf(
  { schema, table }: TableName,
  objects: ObjectRow[],
  [, cluster, compression, compressedParts, references]: StorageRow,
  columnRows: ColumnRow[],
  keyRows: KeyRow[],
  indexRows: IndexRow[],
  charsets: RedoLayout["charsets"],
): CatalogTable {
  const layout: RedoLayout = {
    format: 1,
    objectIds: objects.map(([, , id]) => id),
    partitioned: objects.some(([, type]) => type !== "TABLE"),
    storedColumns: [],
    ignoredColumns: [],
    largeColumns: [],
    unstoredDefaults: [],
    charsets,
    compressed: compression === "ENABLED" || compressedParts > 0,
    clustered: cluster !== null,
    partitionedByParent: references > 0,
    uniqueConstraints: [...new Set(keyRows.map(([, constraint]) => constraint))],
  };
  const columns: Column[] = [];
  const unreadableColumns: string[] = [];
  // This hidden bitmap marks the rows that store a nullable column which was added with a default.
  const hasGuardColumn = columnRows.some(([, name, type]) => /^SYS_NC\d+\$$/.test(name) && type === "RAW");
  for (const row of columnRows) {
    const [, name, dataType, precision, scale, chars, bytes, charUsed, nullable, segment, ignored, hasDefault] = row;
    if (segment !== null) layout.storedColumns[segment - 1] = name;
    // An XMLTYPE is listed as virtual, over a hidden column that stores it.
    if (ignored && dataType !== "XMLTYPE") {
      layout.ignoredColumns.push(name);
      continue;
    }
    const type = { dataType, precision, scale, length: chars || bytes, countsCharacters: charUsed === "C" };
    const column = columnOf(name, nullable === "Y", type, charsetOf(dataType, charsets));
    if (!column) {
      unreadableColumns.push(`${name} (${dataType})`);
      continue;
    }
    columns.push(column);
    if (LARGE_TYPES.has(baseTypeOf(column)) || bytes > INLINE_BYTES) layout.largeColumns.push(name);
    if (hasDefault && (!column.nullable || hasGuardColumn)) layout.unstoredDefaults.push(name);
  }

  const named = (name: string) => columns.find((column) => column.name === name);
  const key =
    [...groupBy(keyRows, ([, constraint]) => constraint).values()]
      .map((rows) => rows.map(([, , column]) => column))
      .find((names) => names.every((name) => named(name)?.nullable === false)) ?? [];
  const indexes = [...groupBy(indexRows, ([, index]) => index)]
    .map(([name, rows]): Index => ({
      name,
      kind: rows[0][2] === "UNIQUE" ? "unique" : "plain",
      columns: rows.map(([, , , column]) => ({ name: column })),
    }))
    .filter((index) => index.columns.every(({ name }) => named(name)))
    .filter((index) => index.columns.length !== key.length || index.columns.some(({ name }, at) => name !== key[at]));
  return {
    // Redo holds the rows that a foreign key's action changes.
    definition: { engine: "oracle", schema, table, columns, key, indexes, foreignKeys: [], sourceState: layout },
    unreadableColumns,
  };
}

/** Oracle's own accounts in 11.2, which does not mark them. */
const SYSTEM_SCHEMAS = `ANONYMOUS APPQOSSYS CTXSYS DBSNMP DVSYS EXFSYS FLOWS_FILES LBACSYS MDSYS OLAPSYS ORDDATA ORDSYS
  OUTLN OWBSYS SYS SYSMAN SYSTEM WMSYS XDB`.split(/\s+/);

export const isSystemSchema = (schema: string): boolean => SYSTEM_SCHEMAS.includes(schema) || /^APEX_\d+$/.test(schema);

/** Those of materialized views, online redefinition, index builds, the compression advisor, Spatial and this product. */
const HELPER_TABLE = /^(MLOG\$_|RUPD\$_|SYS_JOURNAL_|CMP[34]\$\d+$|MD(RT|RS|XT)_.*\$$|_tunnel)/;

export async function listTables(connection: Connection): Promise<TableName[]> {
  const rows = await query<[string, string]>(
    connection,
    `SELECT owner, table_name FROM all_tables
      WHERE temporary = 'N' AND secondary = 'N' AND nested = 'NO' AND NVL(dropped, 'NO') = 'NO' AND iot_name IS NULL
        AND (owner, table_name) NOT IN (SELECT owner, table_name FROM all_external_tables)
        ${majorVersion(connection) >= 12 ? "AND owner IN (SELECT username FROM all_users WHERE oracle_maintained = 'N')" : ""}`,
  );
  return rows
    .filter(([schema, table]) => !isSystemSchema(schema) && !HELPER_TABLE.test(table))
    .map(([schema, table]) => ({ schema, table }));
}

export async function estimateRows(connection: Connection, { schema, table }: TableName): Promise<number> {
  const sql = "SELECT num_rows FROM all_tables WHERE owner = :owner AND table_name = :name";
  return (await query<[number | null]>(connection, sql, { owner: schema, name: table }))[0]?.[0] ?? 0;
}
