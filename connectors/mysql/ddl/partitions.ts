/** Which rows each partition holds, so that a sink can delete those of one that is dropped or truncated. */
import { evaluate, spelledTime } from "../../../schemas/partition-function.ts";
import type { PartitionRows } from "../../../schemas/row-set.ts";
import type { Expression } from "../../../schemas/write-rules.ts";
import { Cursor } from "./cursor.ts";
import { parseExpression } from "./expression.ts";
import { constantOf } from "./fill.ts";
import { parseLiteral } from "./literal.ts";
import { partitionRows } from "./partition-rows.ts";
import type { PartitionChange, PartitionSyntax } from "./partition-syntax.ts";
import type { Session } from "./session.ts";
import { Underivable } from "./statement.ts";
import { findNamed, type MysqlColumn, type Partitioning, requireNamed, sameName } from "./table.ts";

const notPlain = () => new Underivable("the log does not say which rows its partitions hold");

/** Undefined for a table whose partitions are not known by their rows. */
export function partitioningAfter(
  before: Partitioning | undefined,
  change: PartitionChange | undefined,
  columns: MysqlColumn[],
  session: Session,
): Partitioning | undefined {
  if (!change || change.action === "TRUNCATE") return before;
  try {
    const layout = change.action === "BY" ? layoutOf(change) : before;
    if (!layout) return undefined;
    const added = change.partitions.map((partition) => resolved(partition, layout, columns, session));
    const isNamed = ({ name }: { name: string }) =>
      change.action !== "BY" && change.names.some((each) => sameName(each, name));
    const first = layout.partitions.findIndex(isNamed);
    const kept = layout.partitions.filter((partition) => !isNamed(partition));
    const fresh = added.filter(({ name }) => !findNamed(kept, name));
    return { ...layout, partitions: kept.toSpliced(first < 0 ? kept.length : first, 0, ...fresh) };
  } catch (error) {
    if (error instanceof Underivable) return undefined;
    throw error;
  }
}

/** The rows that the change takes out of the table without logging them. */
export function removedRows(
  before: Partitioning | undefined,
  after: Partitioning | undefined,
  change: PartitionChange | undefined,
  columns: MysqlColumn[],
): PartitionRows | undefined {
  if (!change || change.action === "BY" || change.action === "ADD") return undefined;
  if (change.action === "REORGANIZE") {
    // A row whose value is in no list afterwards is dropped.
    const [old, values] = [before, after].map((each) =>
      each?.partitions.flatMap(({ tuples }) => tuples.map((tuple) => JSON.stringify(tuple))),
    );
    const keepsAll = old && values && old.every((value) => values.includes(value));
    if (change.isOfLists && !keepsAll) throw notPlain();
    return undefined;
  }
  if (!before) throw notPlain();
  const { partitions } = before;
  return partitionRows(
    before,
    change.names.map((name) => partitions.indexOf(requireNamed(partitions, name))),
    columns,
  );
}

function layoutOf({ method, by }: Extract<PartitionChange, { action: "BY" }>): Partitioning | undefined {
  const isKnown = by?.every((expression) => expression !== undefined);
  return isKnown ? { by: by as Expression[], isList: method === "LIST", partitions: [] } : undefined;
}

function resolved(
  { name, values }: PartitionSyntax,
  { by, isList }: Partitioning,
  columns: MysqlColumn[],
  session: Session,
) {
  if (!values) throw notPlain();
  const spelled = ({ tokens }: Cursor, at: number): string | null => {
    const [value, expression] = [new Cursor(tokens, session), by[at]];
    if (value.sees(isList ? "NULL" : "MAXVALUE")) return null;
    const column = "column" in expression ? requireNamed(columns, expression.column) : undefined;
    if (column && column.kind !== "integer") return plainValue(value, column);
    const constant = parseExpression(value);
    const number =
      constant &&
      evaluate(
        constant,
        () => undefined,
        (time) => session.zone?.inUtc.get(time),
      );
    if (typeof number !== "bigint") throw notPlain();
    return String(number);
  };
  const tupleOf = ({ tokens }: Cursor) =>
    by.length > 1 ? new Cursor(tokens, session).group().list() : [new Cursor(tokens, session)];
  return { name, tuples: (isList ? values.map(tupleOf) : [values]).map((tuple) => tuple.map(spelled)) };
}

function plainValue(cursor: Cursor, column: MysqlColumn): string {
  const literal = parseLiteral(cursor);
  const isText = column.kind === "text" && !column.native.labels;
  const isDate = column.kind === "date" || column.kind === "datetime";
  if (literal.kind !== "string" || !cursor.done || !(isText || isDate)) throw notPlain();
  const text = (isDate && spelledTime(literal.text)) || literal.text;
  const value = constantOf({ ...literal, text }, column, cursor.session);
  if (typeof value !== "string" || (isDate && /^0000|-00/.test(value))) throw notPlain();
  return value;
}
