import { keepsPast } from "../../schemas/keeping.ts";
import type { RowSet } from "../../schemas/row-set.ts";
import type { ShardStep } from "../../schemas/sink.ts";
import { findColumn } from "../../schemas/table.ts";
import { asHeldIn, convertedNames, findShadow } from "./converted-columns.ts";
import { needsCopy } from "./failures.ts";
import { hasOriginals } from "./originals.ts";
import { markDeleted } from "./past.ts";
import { shardCondition } from "./tables.ts";
import type { TargetTable } from "./target-table.ts";

/** The rows of a partition that the source has dropped or truncated. */
export async function deleteRows(
  table: TargetTable,
  step: Extract<ShardStep, { action: "DELETE_ROWS" }>,
): Promise<void> {
  const { connection, wanted } = table;
  const { dialect, session } = connection;
  const [{ target }, rows] = [step, step.rows as RowSet];
  const column = findColumn(target.definition, rows.column)!;
  const held = asHeldIn(dialect, target, await table.describeExisting());
  if (convertedNames(target.definition, held).includes(column.name)) {
    throw needsCopy(target, `it lost a partition while the shards disagree on the type of ${column.name}`);
  }
  const hasPast = keepsPast(wanted.keeping);
  if (hasPast ? target.phase !== "streaming" : await hasOriginals(connection, target)) {
    throw needsCopy(target, `it lost a partition while it ${hasPast ? "was being copied" : "has stand-ins"}`);
  }
  const place = (target.phase === "catch-up" && (await findShadow(connection, target))) || wanted;
  const name = dialect.quote(column.name);
  // A bound may lie beyond the column's type.
  const literal = (value: string) =>
    column.kind === "integer" ? String(BigInt(value)) : dialect.literal(value, column, wanted.engine);
  const among = (values: string[]) => (values.length > 0 ? `${name} IN (${values.map(literal).join(", ")})` : "1 = 0");
  const ofShard = shardCondition(dialect, target);

  const isDate = column.kind === "date" || column.kind === "datetime";
  const unplaced = rows.otherValues
    ? `${name} IS NOT NULL AND NOT (${among([...rows.values, ...rows.otherValues])})`
    : isDate && dialect.engine === "mysql"
      ? `${name} + 0 > 0 AND NOT COALESCE(DAYOFMONTH(${name}) BETWEEN 1 AND DAYOFMONTH(LAST_DAY(${name})), FALSE)`
      : undefined;
  if (unplaced && (await session.hasRows(place, `${ofShard} AND ${unplaced}`))) {
    throw needsCopy(target, `only the source could say in which partition some values of ${column.name} were`);
  }
  const ranges = rows.ranges.map(({ from, below }) =>
    [`${name} IS NOT NULL`, from && `${name} >= ${literal(from)}`, below && `${name} < ${literal(below)}`]
      .filter(Boolean)
      .join(" AND "),
  );
  const conditions = [...ranges, among(rows.values), ...(rows.nulls ? [`${name} IS NULL`] : [])];
  if (hasPast) return markDeleted(table, target, step.transaction, `(${conditions.join(" OR ")})`);
  await session.execute(`DELETE FROM ${dialect.quoteTable(place)} WHERE ${ofShard} AND (${conditions.join(" OR ")})`);
}
