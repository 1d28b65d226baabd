/** The rows of some partitions: as a `RowSet`, which a database deletes with one statement, or else as a `TupleSet`. */
import { isDeepStrictEqual } from "node:util";
import { columnsIn, DAY, OF_TIME } from "../../../schemas/partition-function.ts";
import { type PartitionRows, type RowSet, type TupleSet, withColumnNames } from "../../../schemas/row-set.ts";
import type { Expression } from "../../../schemas/write-rules.ts";
import { spelledUtc } from "./fill.ts";
import { type MysqlColumn, type Partitioning, requireNamed } from "./table.ts";

const [EARLIEST, LATEST] = [Date.parse("0001-01-01T00:00Z"), Date.parse("9999-12-31T23:59:59Z")];
const RISING = ["YEAR", "YEAR_MONTH", "YEARWEEK", "TO_DAYS", "TO_SECONDS", "UNIX_TIMESTAMP"];

export const partitionRows = (layout: Partitioning, places: number[], columns: MysqlColumn[]): PartitionRows =>
  withColumnNames(
    asRowSet(layout, places, columns) ?? asTupleSet(layout, places, columns),
    (name) => requireNamed(columns, name).name,
  );

/** The one of `RISING` that the expression comes to. */
function risingFunction(expression: Expression): string | undefined {
  if (!("call" in expression)) return undefined;
  const { call, operands } = expression;
  if (call === "FLOOR") return risingFunction(operands[0]);
  const own = [{ column: columnsIn(expression)[0] }];
  const hundreds = {
    call: "*",
    operands: [
      { call: "YEAR", operands: own },
      { constant: "100", kind: "number" },
    ],
  };
  if (isDeepStrictEqual(expression, { call: "+", operands: [hundreds, { call: "MONTH", operands: own }] }))
    return "YEAR_MONTH";
  const isPlain =
    "column" in operands[0] && operands.slice(1).every((mode) => "constant" in mode && mode.constant === "0");
  return RISING.includes(call) && isPlain ? call : undefined;
}

/** The least value of the column for which the function gives this much. Undefined if none does. */
function firstReaching(number: number, rising: string, { kind }: MysqlColumn): string | undefined {
  const step = kind === "date" ? DAY : 1000;
  let [low, high] = [EARLIEST / step, Math.floor(LATEST / step) + 1];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (OF_TIME[rising](new Date(middle * step)) >= number) high = middle;
    else low = middle + 1;
  }
  return low * step > LATEST ? undefined : spelledUtc(low * step).slice(0, kind === "date" ? 10 : 19);
}

function asRowSet(
  { by, isList, partitions }: Partitioning,
  places: number[],
  columns: MysqlColumn[],
): RowSet | undefined {
  const rising = risingFunction(by[0]);
  if (by.length > 1 || !(rising || "column" in by[0])) return undefined;
  const source = requireNamed(columns, columnsIn(by[0])[0]);
  const { name: column, kind } = source;
  if (rising ? !/^(date|datetime|timestamp)$/.test(kind) : kind === "text" && !isList) return undefined;
  const spelled = (value?: string | null) =>
    rising && value ? firstReaching(Number(value), rising, source) : (value ?? undefined);
  if (!isList) {
    const bound = (at: number) => spelled(partitions[at]?.tuples[0][0]);
    // A partition above the last possible date is empty.
    const ranges = places.flatMap((at) => (at > 0 && !bound(at - 1) ? [] : { from: bound(at - 1), below: bound(at) }));
    return { column, ranges, values: [], nulls: places.includes(0) };
  }
  const valuesOf = (isRemoved: boolean) =>
    partitions.flatMap(({ tuples }, at) => (places.includes(at) === isRemoved ? tuples.flat() : []));
  const [values, others] = [true, false].map((isRemoved) => valuesOf(isRemoved).filter((value) => value !== null));
  const nulls = valuesOf(true).includes(null);
  if (!rising)
    return {
      column,
      ranges: [],
      values,
      nulls,
      ...(kind === "text" && { otherValues: others, collation: source.native.collation }),
    };
  // A zero date gives 0 or NULL.
  if (values.some((value) => Number(value) <= 0) || (nulls && rising !== "YEAR")) return undefined;
  const ranges = values.flatMap((value) =>
    spelled(value) ? { from: spelled(value), below: spelled(String(Number(value) + 1)) } : [],
  );
  return { column, ranges, values: [], nulls };
}

function asTupleSet({ by, isList, partitions }: Partitioning, places: number[], columns: MysqlColumn[]): TupleSet {
  const collations = by.map((each) =>
    "column" in each ? requireNamed(columns, each.column).native.collation : undefined,
  );
  const bound = (at: number) => partitions[at]?.tuples[0];
  const tuplesOf = (isRemoved: boolean) =>
    partitions.flatMap(({ tuples }, at) => (places.includes(at) === isRemoved ? tuples : []));
  return {
    by: by.map((each, at) => ({ ...each, collation: collations[at] })),
    ranges: isList ? [] : places.map((at) => ({ from: bound(at - 1), below: bound(at) })),
    values: isList ? tuplesOf(true) : [],
    otherValues: isList && collations.some(Boolean) ? tuplesOf(false) : undefined,
  };
}
