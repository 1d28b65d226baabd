/** The rows of some partitions. Consumers and plugins get these as they are, in `Where`. */
import { compareText, folded } from "./collation.ts";
import { columnsIn, evaluate } from "./partition-function.ts";
import { findColumn, type TableDefinition } from "./table.ts";
import { type Expression, renamedIn } from "./write-rules.ts";

/** `from` is included and `below` is not. An absent end is no bound. A zero date lies below every other. */
interface Range<Bound> {
  from?: Bound;
  below?: Bound;
}

/** Rows by their value in one column of integers, dates, times or text. */
export interface RowSet {
  column: string;
  ranges: Range<string>[];
  values: string[];
  nulls: boolean;
  /** Of text: the values of all other rows. A row may spell its value in any way that `collation` takes for equal. */
  otherValues?: string[];
  collation?: string;
}

type Tuple = (string | null)[];

/** Rows by several columns, by ranges of text, or by an expression. Each tuple has a value for each of `by`. */
export interface TupleSet {
  by: (Expression & { collation?: string })[];
  /** The first values that differ decide. A row's null is the lowest, and a bound's the highest. */
  ranges: Range<Tuple>[];
  values: Tuple[];
  /** As in a `RowSet`. */
  otherValues?: Tuple[];
}

export type PartitionRows = RowSet | TupleSet;

/** Gives a row's value as the source spells it, or undefined if that is not known. */
type ValueOf = (column: string) => string | null | undefined;

/** The same rows, with each column under the name that it has in a target. */
export function withColumnNames(rows: PartitionRows, nameOf: (column: string) => string): PartitionRows {
  if ("column" in rows) return { ...rows, column: nameOf(rows.column) };
  return { ...rows, by: rows.by.map((each) => ({ ...each, ...renamedIn(each, nameOf) })) };
}

/** Tests whether a row is among them. It gives undefined where only the source could say. */
export function membership(rows: PartitionRows, table: TableDefinition): (valueOf: ValueOf) => boolean | undefined {
  const { by, ranges, values, otherValues } = "column" in rows ? asTuples(rows) : rows;
  const parts = by.map((each) => partOf(each, table));
  const keyOf = (tuple: Tuple) => JSON.stringify(tuple.map((value, at) => value && parts[at].key(value)));
  const [listed, others] = [new Set(values.map(keyOf)), otherValues && new Set(otherValues.map(keyOf))];
  const order = (tuple: Tuple, bound: Tuple) =>
    tuple
      .map((value, at) => (value === null || bound[at] === null ? -1 : parts[at].compare(value, bound[at])))
      .find((each) => each !== 0) ?? 0;
  return (valueOf) => {
    const tuple = parts.map(({ read }) => read(valueOf));
    if (!tuple.every((value) => value !== undefined)) return undefined;
    if ("column" in rows && tuple[0] === null) return rows.nulls;
    if (listed.has(keyOf(tuple))) return true;
    if (others && !others.has(keyOf(tuple))) return undefined;
    const possible = ranges
      .map(({ from, below }) => [from ? order(tuple, from) : 0, below ? order(tuple, below) : -1])
      .filter(([toStart, toEnd]) => !(toStart < 0 || toEnd >= 0));
    return possible.flat().some(Number.isNaN) ? undefined : possible.length > 0;
  };
}

const asTuples = ({ column, collation, ranges, values, otherValues }: RowSet): TupleSet => ({
  by: [{ column, collation }],
  ranges: ranges.map(({ from, below }) => ({ from: from ? [from] : undefined, below: below ? [below] : undefined })),
  values: values.map((value) => [value]),
  otherValues: otherValues?.map((value) => [value]),
});

/** One value of a tuple. Those with the same `key` are equal, and `compare` gives NaN where it cannot say. */
interface Part {
  read(valueOf: ValueOf): string | null | undefined;
  key(value: string): string;
  compare(value: string, bound: string): number;
}

function partOf({ collation, ...expression }: TupleSet["by"][number], table: TableDefinition): Part {
  const [name] = columnsIn(expression);
  const kind = "column" in expression ? findColumn(table, name)!.kind : "integer";
  if (kind === "text") {
    return {
      read: (valueOf) => valueOf(name),
      key: (text) => folded(text, collation),
      compare: (text, bound) => compareText(text, bound, collation),
    };
  }
  if (kind === "integer") {
    return {
      read(valueOf) {
        const number = evaluate(expression, valueOf);
        return typeof number === "bigint" ? String(number) : number;
      },
      key: (digits) => String(BigInt(digits)),
      compare: (digits, bound) => Number(BigInt(digits) - BigInt(bound)),
    };
  }
  return {
    read(valueOf) {
      const moment = valueOf(name);
      return moment && isImpossible(moment) && !moment.startsWith("0000-00-00") ? undefined : moment;
    },
    key: (moment) => moment,
    compare: (moment, bound) => Number(moment > bound) - Number(moment < bound),
  };
}

/** A month or a day that is zero, a day that the month lacks, or a year that does not sort as text. */
const isImpossible = (date: string): boolean =>
  date.endsWith("BC") || new Date(`${date.slice(0, 10)}T00:00Z`).getUTCDate() !== Number(date.slice(8, 10));
