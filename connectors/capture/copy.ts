import { ChangeBatch, NO_IMAGE, READ } from "../../schemas/change.ts";
import { BATCH_BYTES, type Key, type KeyRange, type RangeRows, type Start } from "../../schemas/source.ts";
import { type Column, keyColumns, keyIndexes, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { needsCopy, tableFailure } from "../failures.ts";
import { blame } from "./failures.ts";
import type { CaptureLog } from "./log.ts";
import type { Dialect } from "./server.ts";
import { failedBecause, Pager, type Query, type Row } from "./session.ts";
import { imageWriter, sameValue, spellDatetime, spellerOf } from "./spelling.ts";
import { buildQuery, exactColumns, quoteTable, reference, select } from "./sql.ts";

function keyOf(columns: Column[], values: Row): Key {
  return columns.map((column, index) => {
    // A bound must be the stored value, also at hour 24.
    if (column.kind === "datetime") return spellDatetime(values[index] as string, column.scale ?? 0);
    const spelled = spellerOf(column)(values[index]);
    return typeof spelled === "string" ? spelled : spelled.toString(column.kind === "bytes" ? "hex" : "utf8");
  });
}

/** The server compares the keys, in their own types and collations. */
function rangeQuery(
  dialect: Dialect,
  table: TableDefinition,
  columns: Column[],
  { after, through }: KeyRange,
  window: { limit: number; skip?: number },
): Query {
  const by = table.key.map((name) => reference(dialect, name));
  return buildQuery(dialect, (bind) => {
    const bound = (operator: ">" | "<=", key: Key | null) => {
      const values = key && keyColumns(table).map((column, index) => dialect.keyValue(column, key[index], bind));
      return values ? [dialect.compare(by, operator, values)] : [];
    };
    return select({
      columns: exactColumns(dialect, { columns }),
      from: quoteTable(dialect, table),
      where: [...bound(">", after), ...bound("<=", through)],
      order: { by, ...window },
    });
  });
}

export const copyFailure = (error: unknown, source: string, table: TableDefinition): unknown =>
  failedBecause(error, "missing-object")
    ? needsCopy(source, [table], "DDL changed the table while it was being copied.")
    : blame(error, source, table);

/** A rule can be added at any time, so each read asks. */
export async function refuseFiltered({ server, source }: CaptureLog, table: TableName): Promise<void> {
  const [problem] = await server.filters(table);
  if (problem) throw tableFailure("stop", source, [table], problem.message, problem.remedy);
}

export async function keyAfter(
  { server, source }: CaptureLog,
  table: TableDefinition,
  after: Key | null,
  rows: number,
) {
  const columns = keyColumns(table);
  try {
    const query = rangeQuery(server.dialect, table, columns, { after, through: null }, { limit: 1, skip: rows - 1 });
    const [row] = (await server.copyPool.page(query)).rows;
    return row ? keyOf(columns, row) : null;
  } catch (error) {
    throw copyFailure(error, source, table);
  }
}

export function readBatch(table: TableDefinition, rows: Row[], start: Start): ChangeBatch<TableDefinition> {
  const batch = new ChangeBatch<TableDefinition>(undefined, rows.length);
  const write = imageWriter(table.columns);
  const tableIndex = batch.tableIndex(table);
  batch.enter(start.transaction);
  for (const row of rows) batch.add(READ, tableIndex, 0, NO_IMAGE, write(batch.cells, row, 0));
  return batch;
}

export async function* readRange(
  log: CaptureLog,
  table: TableDefinition,
  range: KeyRange,
  start: Start,
): AsyncGenerator<RangeRows> {
  const { server, source } = log;
  await refuseFiltered(log, table);
  const indexes = keyIndexes(table);
  const lastKey = (row: Row) =>
    keyOf(
      keyColumns(table),
      indexes.map((index) => row[index]),
    );
  const pager = new Pager(server.copyPool, BATCH_BYTES, (last, limit) => {
    const rest = { after: last ? lastKey(last) : range.after, through: range.through };
    return rangeQuery(server.dialect, table, table.columns, rest, { limit });
  });
  // A scan without a snapshot can meet a row twice if it moves. The log brings its later state.
  const isNew = (row: Row, at: number, rows: Row[]) =>
    at === 0 || indexes.some((index) => !sameValue(row[index], rows[at - 1][index]));
  try {
    while (!pager.done) {
      const rows = (await pager.next()).filter(isNew);
      if (rows.length > 0) yield { batch: readBatch(table, rows, start), lastKey: lastKey(rows[rows.length - 1]) };
    }
  } catch (error) {
    throw copyFailure(error, source, table);
  }
}
