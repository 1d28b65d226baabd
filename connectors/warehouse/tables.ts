/** The warehouse's tables as they are first created. */
import type { WarehouseSettings } from "../../schemas/config/warehouse.ts";
import type { TableDefinition } from "../../schemas/table.ts";
import { durationMilliseconds } from "../../schemas/time.ts";
import {
  type ChangeTable,
  type Field,
  type Bookkeeping,
  BOOKKEEPING,
  type Partitioning,
  type DailyTable,
} from "./catalog.ts";
import { columnName, pipelineTableName, tableNames, type WarehouseName } from "./names.ts";
import { DAY_COLUMN, PERIOD_COLUMN } from "./partitions.ts";
import { fieldFor } from "./types.ts";

/** A `seqno` that may not fit a DECIMAL is text of this width, which sorts as the numbers do. */
export const SEQNO_DIGITS = 39;

const BOOKKEEPING_FIELDS: Record<Bookkeeping, Omit<Field, "name">> = {
  time: { type: "TIMESTAMP", comment: "Commit time, in the pipeline's time zone" },
  seqno: { type: "DECIMAL(38,0)", comment: "Rises with each transaction of a source" },
  row: { type: "BIGINT", comment: "Number of the row in its transaction" },
  action: { type: "STRING", comment: "I insert, U update, D delete, R copied row, T earlier rows are gone" },
  shard: { type: "STRING", comment: "The source table" },
  key_change: { type: "INT", comment: "1 on the D and the I that together make one update" },
  xid: { type: "STRING", comment: "Global id of an XA transaction" },
  micros: { type: "BIGINT", comment: "Commit time, in microseconds since 1970 UTC" },
  epoch: { type: "INT", comment: "Rises with each copy, TRUNCATE or ALTER of a shard" },
};

const partitioning = (settings: WarehouseSettings, timezone: string): Partitioning => ({
  timezone,
  dayFormat: settings.dayFormat,
  periodMilliseconds: durationMilliseconds(settings.rotation),
});

/** The names that a new field may not take. */
export const takenNames = (fields: Field[]): Set<string> =>
  new Set([DAY_COLUMN, PERIOD_COLUMN, ...fields.map(({ name }) => name)]);

/** With the two bookkeeping fields that release 0.1.0 did not have. */
export function withLastFields(fields: Field[], prefix: string): Field[] {
  const name = (wanted: string) => columnName(prefix + wanted, takenNames(fields));
  return [
    ...fields,
    {
      name: name("originals"),
      type: "STRING",
      comment: "As JSON, by the column's place in the change table: values that their type cannot hold exactly",
      holds: "originals",
    },
    {
      name: name("file_number"),
      type: "INT",
      comment: "In a rewritten file: which of the day's files the row came in",
      holds: "file number",
    },
  ];
}

/** Field `i` is made for column `i` of the definition. */
export function newChangeTable(
  settings: WarehouseSettings,
  timezone: string,
  definition: TableDefinition,
  merged: boolean,
  isApart = false,
): ChangeTable {
  const bookkeeping = BOOKKEEPING.map((name): Field => ({
    name: settings.columnPrefix + name,
    ...BOOKKEEPING_FIELDS[name],
  }));
  if (definition.engine === "db2") bookkeeping[BOOKKEEPING.indexOf("seqno")].type = "STRING";
  const taken = takenNames(bookkeeping);
  const columns = definition.columns.map((column, index): Field => {
    const name = columnName(column.name, taken);
    taken.add(name);
    return fieldFor(column, index, { name });
  });
  return {
    ...tableNames(settings, definition, isApart),
    target: { schema: definition.schema, table: definition.table },
    merged,
    comment: definition.comment,
    fields: withLastFields([...columns, ...bookkeeping], settings.columnPrefix),
    firstMark: columns.length,
    format: partitioning(settings, timezone),
    form: 1,
    layouts: [],
    lastEpoch: 0,
    founded: false,
  };
}

/** Whether a setting such as `snapshots` names the table. */
export function selects(patterns: boolean | string[], id: string): boolean {
  if (typeof patterns === "boolean") return patterns;
  const literal = (text: string) => text.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*");
  return patterns.some((pattern) => new RegExp(`^${literal(pattern)}$`, "s").test(id));
}

export const snapshotTable = ({ database, snapshotName: name }: ChangeTable): WarehouseName => ({ database, name });
export const currentTable = ({ database, currentName: name }: ChangeTable): WarehouseName => ({ database, name });
export const zipperTable = ({ database, zipperName: name }: ChangeTable): WarehouseName => ({ database, name });

export const newBranchTable = (settings: WarehouseSettings, timezone: string, pipeline: string): DailyTable => ({
  ...pipelineTableName(settings, pipeline, "xa"),
  comment: "Every committed XA branch, some more than once",
  fields: [
    { name: "source", type: "STRING" },
    { name: "xid", type: "STRING" },
    { name: "prepare_micros", type: "BIGINT" },
    { name: "commit_micros", type: "BIGINT" },
  ],
  format: partitioning(settings, timezone),
  form: 1,
});
