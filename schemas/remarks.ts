/** What a sink has to say of a table whose rows keep flowing. `status` and the metrics show it. */
import type { Problem } from "./failure.ts";
import { groupBy } from "./group-by.ts";

/** What can be counted, each with the words that follow its number. The names are a public contract. */
const COUNTS = {
  missingRows: "updated or deleted rows were missing from the sink",
  unexpectedRows: "inserted rows were in the sink already",
  zeroDates: "zero dates were replaced",
  standIns: "values that the sink cannot hold were replaced by stand-ins",
};

export type Counts = Partial<Record<keyof typeof COUNTS, number>>;

/** It holds no row's values. */
export type Notice = Omit<Problem, "severity">;

export interface TableRemarks {
  /** The target's `qualifiedName`. */
  table: string;
  /** Since the table was last copied. */
  counts?: Counts;
  /** Those that still apply. */
  notices?: Notice[];
}

export const countsIn = (counts: Counts = {}) => Object.entries(counts) as [keyof Counts, number][];

export function addCounts(sum: Counts, more: Counts): Counts {
  for (const [name, count] of countsIn(more)) if (count > 0) sum[name] = (sum[name] ?? 0) + count;
  return sum;
}

/** One for each table. */
export const joinRemarks = (remarks: TableRemarks[]): TableRemarks[] =>
  [...groupBy(remarks, ({ table }) => table).values()].map((ofTable) => {
    const notices = ofTable.flatMap((each) => each.notices ?? []);
    return Object.assign({}, ...ofTable, notices.length > 0 && { notices }) as TableRemarks;
  });

const DRIFT_REMEDY = "Look for another writer in the sink. `tunnel verify --repair` finds and mends the other rows.";

export function remarkProblems(sink: string, { table, counts, notices = [] }: TableRemarks): Problem[] {
  const counted = countsIn(counts).map(([name, count]): Problem => {
    const message = `${table} in ${sink}: ${count} ${COUNTS[name]}.`;
    const isDrift = name === "missingRows" || name === "unexpectedRows";
    return isDrift ? { severity: "warning", message, remedy: DRIFT_REMEDY } : { severity: "note", message };
  });
  const noticed = notices.map(({ message, remedy }): Problem => ({
    severity: "warning",
    message: `${table} in ${sink}: ${message}`,
    remedy,
  }));
  return [...noticed, ...counted];
}
