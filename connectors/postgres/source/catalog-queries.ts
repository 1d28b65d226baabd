/** The catalog's SQL. A column that only some versions have is read from the row as JSON. */
import type { TypeUse } from "./columns.ts";

const xmins = (from: string) => `(SELECT sum(x.xmin::text::bigint) FROM ${from})`;
const ROOT = "CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid ELSE c.oid END";
/** The system's own objects have lower ones. */
const FIRST_USER_OID = 16384;

const publishedSchemas = (version: number) =>
  version >= 150000
    ? "pg_publication_namespace"
    : "(SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid WHERE false)";

export type ListedRow = [oid: number, schema: string, table: string, stamp: string];

/**
 * The tables whose changes are logged, each with a stamp that any DDL on it or on its partitions changes. They are left
 * out while their digest is $1. $2 is the publication.
 */
export const listingSql = (version: number) => `WITH stamped AS (
    SELECT ${ROOT} AS oid, sum(hashtextextended(concat_ws(':', c.oid, c.xmin,
      ${xmins("pg_attribute x WHERE attrelid = c.oid AND attnum > 0")}, ${xmins("pg_index x WHERE indrelid = c.oid")},
      ${xmins("pg_publication_rel x WHERE prrelid = c.oid")}), 0)) AS stamp
    FROM pg_class c WHERE c.oid >= ${FIRST_USER_OID} AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't' GROUP BY 1),
  shared AS (SELECT concat_ws(':', ${xmins("pg_enum x")}, ${xmins("pg_publication x WHERE pubname = $2")},
    (SELECT sum(x.oid::bigint) FROM ${publishedSchemas(version)} x),
    ${xmins("pg_class c JOIN pg_attribute x ON attrelid = c.oid WHERE relkind = 'c'")}) AS stamp),
  listed AS (
    SELECT c.oid, nspname, relname, md5(concat_ws(':', nspname, stamped.stamp, shared.stamp)) AS stamp
    FROM shared, stamped JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind <> 'f' AND relpersistence = 'p' AND nspname NOT IN ('data_tunnel', 'repack', 'information_schema')
      AND relname !~ '^_tunnel_[0-9a-f]+')
  SELECT digest, CASE WHEN digest <> $1 THEN
    (SELECT coalesce(json_agg(json_build_array(oid::bigint, nspname, relname, stamp)), '[]') FROM listed) END AS tables
  FROM (SELECT coalesce(sum(hashtextextended(stamp, 0)), 0)::text AS digest FROM listed) summed`;

/** The types of the columns of the tables $1, and the types that those are made of. */
export const TYPES_SQL = `WITH RECURSIVE made AS NOT MATERIALIZED (
    SELECT t.*, array_remove(ARRAY[typbasetype, typelem]
      || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0), 0::oid) AS parts FROM pg_type t),
  used(oid) AS (
    SELECT atttypid FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0
    UNION SELECT unnest(parts) FROM used JOIN made USING (oid))
  SELECT oid, CASE WHEN oid < ${FIRST_USER_OID} THEN typname END AS "builtIn", typnamespace::regnamespace::text AS schema,
    typname AS name, (SELECT nspname FROM pg_namespace n WHERE n.oid = typnamespace) AS "schemaName", parts AS inner,
    CASE WHEN typcategory = 'A' THEN nullif(typelem, 0) END AS element,
    CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = made.oid ORDER BY enumsortorder) END AS labels,
    (SELECT json_agg(json_build_object('name', attname, 'type', atttypid::bigint, 'spelling', format_type(atttypid, atttypmod)) ORDER BY attnum)
      FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      WHERE attrelid = typrelid AND relkind = 'c' AND attnum > 0 AND NOT attisdropped) AS fields,
    CASE WHEN typtype = 'd' THEN json_build_object('type', typbasetype::bigint, 'modifier', typtypmod,
      'spelling', format_type(typbasetype, typtypmod)) END AS base,
    ARRAY(SELECT e.oid || ':' || e.xmin FROM pg_enum e WHERE enumtypid = made.oid ORDER BY e.oid) || ARRAY(
      SELECT string_agg(attnum::text, ',' ORDER BY attnum) FROM pg_attribute
      WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped GROUP BY attrelid) AS marks
  FROM used JOIN made USING (oid)`;

export interface ColumnRow extends TypeUse {
  number: number;
  name: string;
  nullable: boolean;
  xmin: string;
  comment: string | null;
  collation: string | null;
  /** What the rows that are older than the column show in it. */
  fill: string | null;
  /** `tree` is the parsed expression, which names its inputs by number. */
  generated: { isVirtual: boolean; expression: string; tree: string } | null;
}

export interface IndexRow {
  name: string;
  columns: number[];
  /** The lowest bit of each says that it descends. */
  options: number[];
  isPrimary: boolean;
  isIdentity: boolean;
  /** After every row, so not if it can be deferred. */
  isUnique: boolean;
}

export interface PartitionRow {
  oid: number;
  /** Changes when it is rewritten or attached again. */
  mark: string;
  isLogged: boolean;
  hasIdentity: boolean;
  isFull: boolean;
  /** It had no rows when it became a partition. */
  beganEmpty: boolean;
  /** As DDL spells it. */
  bound: string;
  /** Its parent is a partition too. */
  isNested: boolean;
}

export interface TableRow {
  oid: number;
  schema: string;
  table: string;
  file: number;
  lastNumber: number;
  identity: "d" | "n" | "f" | "i";
  comment: string | null;
  columns: ColumnRow[];
  indexes: IndexRow[];
  /** Null unless it is partitioned. */
  partitions: PartitionRow[] | null;
  /** The number of the one column by whose ranges it is partitioned. */
  rangeColumn: number | null;
  /** Changes whenever the publication may have left out some of its changes. Null if it is not in it. */
  published: string | null;
  /** The publication has only some of its rows or columns. */
  isFiltered: boolean;
}

/** Whether an UPDATE of the table `c` works once it is published. */
const HAS_IDENTITY_SQL = `(c.relreplident = 'f' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
  AND indisvalid AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))`;

/** Every partition, with the table at the top of its tree. `pg_partition_tree` would wait for locks. */
export const PARTS_SQL = `parts AS MATERIALIZED (
  SELECT oid, pg_partition_root(oid)::oid AS root FROM pg_class WHERE relispartition AND relkind IN ('r', 'f'))`;

/** ATTACH rewrites the catalog's row of each column, so one that is as old as a system column's was never attached. */
const BEGAN_EMPTY_SQL = `c.relfilenode = c.oid AND CASE WHEN EXISTS (
    SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid) WHERE attrelid = c.oid
      AND own.attnum > 0 AND system.attnum = -1 AND own.xmin = system.xmin AND own.cmin = system.cmin) THEN true
  ELSE c.relpages = 0 AND pg_relation_size(c.oid) = 0 END`;

/** The tables $1, as the publication $2 has them. */
export const tablesSql = (version: number) => `WITH ${PARTS_SQL}
  SELECT t.oid, nspname AS schema, relname AS table, relfilenode AS file, relnatts AS "lastNumber",
    relreplident AS identity, obj_description(t.oid, 'pg_class') AS comment,
    (SELECT coalesce(json_agg(x ORDER BY number), '[]') FROM (
      SELECT attnum AS number, attname AS name, atttypid::bigint AS type, atttypmod AS modifier, a.xmin::text AS xmin,
        format_type(atttypid, atttypmod) AS spelling, col_description(t.oid, attnum) AS comment,
        NOT attnotnull OR EXISTS (SELECT FROM pg_constraint
          WHERE conrelid = t.oid AND contype = 'n' AND NOT convalidated AND conkey = ARRAY[attnum]) AS nullable,
        CASE WHEN attcollation NOT IN (0, 100) THEN attcollation::regcollation::text END AS collation,
        (SELECT array_to_string(attmissingval, '') FROM pg_attribute WHERE attname = a.attname AND atthasmissing
          AND attrelid = ANY (t.oid || ARRAY(SELECT oid FROM parts WHERE root = t.oid AND t.relkind = 'p')) LIMIT 1) AS fill,
        (SELECT json_build_object('isVirtual', attgenerated = 'v', 'expression', pg_get_expr(adbin, adrelid), 'tree', adbin::text)
          FROM pg_attrdef WHERE adrelid = t.oid AND adnum = attnum AND attgenerated <> '') AS generated
      FROM pg_attribute a WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped) x) AS columns,
    (SELECT coalesce(json_agg(x ORDER BY name), '[]') FROM (
      SELECT c.relname AS name, (indkey::int2[])[0:indnkeyatts - 1] AS columns, indoption::int2[] AS options,
        indisprimary AS "isPrimary", indisreplident AS "isIdentity", indisunique AND indimmediate AS "isUnique"
      FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
      WHERE indrelid = t.oid AND indisvalid AND indexprs IS NULL AND indpred IS NULL AND amname = 'btree') x) AS indexes,
    CASE WHEN relkind = 'p' THEN (SELECT coalesce(json_agg(x ORDER BY oid), '[]') FROM (
      SELECT c.oid::bigint AS oid, c.relfilenode || ':' || i.xmin AS mark, ${HAS_IDENTITY_SQL} AS "hasIdentity",
        c.relkind = 'r' AND c.relpersistence = 'p' AS "isLogged", c.relreplident = 'f' AS "isFull",
        ${BEGAN_EMPTY_SQL} AS "beganEmpty", pg_get_expr(c.relpartbound, 0) AS bound, inhparent <> t.oid AS "isNested"
      FROM parts JOIN pg_class c USING (oid) JOIN pg_inherits i ON inhrelid = c.oid WHERE root = t.oid) x) END AS partitions,
    (SELECT partattrs[0] FROM pg_partitioned_table JOIN pg_opclass o ON o.oid = partclass[0]
      WHERE partrelid = t.oid AND partstrat = 'r' AND partnatts = 1 AND opcdefault) AS "rangeColumn",
    p.oid || ':' || p.xmin || ':' || CASE WHEN puballtables THEN 0 ELSE coalesce(s.oid, r.oid) END AS published,
    coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS "isFiltered"
  FROM pg_class t JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_publication p ON pubname = $2
    LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = t.oid
    LEFT JOIN ${publishedSchemas(version)} s ON pnpubid = p.oid AND pnnspid = n.oid
  WHERE t.oid = ANY ($1)`;
