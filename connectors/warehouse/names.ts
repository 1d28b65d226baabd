import { createHash } from "node:crypto";
import type { WarehouseSettings } from "../../schemas/config/warehouse.ts";
import { Failure } from "../../schemas/failure.ts";
import { qualifiedName, type TableName } from "../../schemas/table.ts";

/** Hive's metastore holds no longer name, and a folder's name has room for this many bytes and an ending. */
const LONGEST_NAME = 128;
const MOST_BYTES = 240;

/** The engine has a database or catalog of its own under each. */
const RESERVED_DATABASES: Record<string, string[]> = {
  hive: ["information_schema", "sys"],
  duckdb: ["information_schema", "pg_catalog", "memory", "system", "temp"],
};

export interface WarehouseName {
  database: string;
  name: string;
}

/** Of the tables that one target table gets. `name` is the change table's. */
export interface TableNames extends WarehouseName {
  snapshotName: string;
  zipperName: string;
  currentName: string;
}

export const shortHash = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 12);

const shortened = (name: string): string =>
  name.length <= LONGEST_NAME && Buffer.byteLength(name) <= MOST_BYTES
    ? name
    : `${[...name].slice(0, 56).join("")}_${shortHash(name)}`;

/** Hive takes only ASCII letters, digits and _ in the name of a table or database, so there `客户` becomes `u5ba2u6237`. */
const spelled = (name: string, type: string): string =>
  name
    .replace(/[- ]/g, "_")
    .replace(
      type === "hive" ? /\W/gu : /[^\p{L}\p{M}\p{N}_]/gu,
      (character) => `u${character.codePointAt(0)!.toString(16).padStart(4, "0")}`,
    )
    .toLowerCase();

/** With `isApart`, the table's part of each name ends in a hash of how the source spells it. */
export function tableNames(settings: WarehouseSettings, target: TableName, isApart = false): TableNames {
  const ending = isApart ? `_${shortHash(qualifiedName(target)).slice(0, 6)}` : "";
  const [schema, table] = [spelled(target.schema, settings.type), spelled(target.table, settings.type) + ending];
  const filled = (template: string) => shortened(template.replaceAll("{schema}", schema).replaceAll("{table}", table));
  const database = filled(settings.schemaPrefix + settings.databaseName);
  return {
    database: RESERVED_DATABASES[settings.type]?.includes(database) ? `${database}_` : database,
    name: filled(settings.tablePrefix + settings.changeTableName),
    snapshotName: filled(settings.snapshotTableName),
    zipperName: filled(settings.zipperTableName),
    currentName: filled(settings.currentTableName),
  };
}

export const allNames = ({ database, name, snapshotName, zipperName, currentName }: TableNames): WarehouseName[] =>
  [name, snapshotName, zipperName, currentName].map((name) => ({ database, name }));

/**
 * The ids of the targets that must be named apart, since another would get one of their names. A table that exists
 * keeps its names. Among the others, the order in which they are given plays no part.
 */
export function namedApart(settings: WarehouseSettings, targets: TableName[], existing: TableNames[]): Set<string> {
  const isExact = ({ schema, table }: TableName) => spelled(schema + table, settings.type) === schema + table;
  const rank = (target: TableName) =>
    `${isExact(target) ? 0 : 1}${String(target.table.length).padStart(4, "0")}${qualifiedName(target)}`;
  const ranked = targets.map((target) => ({ target, rank: rank(target) }));
  const taken = new Set(existing.flatMap(allNames).map(displayName));
  const apart = new Set<string>();
  for (const { target } of ranked.sort((first, second) => (first.rank < second.rank ? -1 : 1))) {
    const names = tableNames(settings, target);
    const wanted = allNames(names).map(displayName);
    const isTaken = (name: string) => taken.has(name) || name === displayName(countsTable(names));
    if (wanted.some(isTaken)) apart.add(qualifiedName(target));
    else for (const name of wanted) taken.add(name);
  }
  return apart;
}

export const countsTable = ({ database }: WarehouseName): WarehouseName => ({ database, name: "tunnel_counts" });

/** Of something that belongs to the pipeline and to none of its tables. */
export const pipelineTableName = (settings: WarehouseSettings, pipeline: string, role: string): WarehouseName => ({
  database: tableNames(settings, { schema: "tunnel", table: role }).database,
  name: `${role}_${spelled(pipeline, settings.type)}`,
});

export const folderOf = ({ database, name }: WarehouseName): string => `${database}.db/${name}`;

export const displayName = ({ database, name }: WarehouseName): string => `${database}.${name}`;

/** Ends in the file's number of rows, which Iceberg asks for. */
export const parquetName = (prefix: string, number: number, { rows }: { rows: number }): string =>
  `${prefix}-${number}-${rows}.parquet`;

export const rowsInFile = (path: string): number => Number(/-(\d+)\.parquet$/.exec(path)?.[1]);

/** Letters of any script stay. Hive lowers their case, and Parquet refuses most punctuation. */
export function columnName(wanted: string, taken: ReadonlySet<string>): string {
  const safe = wanted.toLowerCase().replace(/[^\p{L}\p{M}\p{N}_]/gu, "_");
  let name = shortened(safe);
  for (let suffix = 2; taken.has(name); suffix++) name = shortened(`${safe}_${suffix}`);
  return name;
}

export class NameTaken extends Failure {
  constructor(
    table: WarehouseName,
    readonly holder: string,
  ) {
    super({
      kind: "stop",
      message: `The warehouse's table ${displayName(table)} already holds ${holder}.`,
      remedy:
        "Choose another name with the table's `as` or the connection's prefixes, or remove that table and its folder.",
    });
  }
}
