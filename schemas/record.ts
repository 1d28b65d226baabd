import type { Value } from "./cells.ts";
import { type ChangeBatch, isReplayed, NO_IMAGE, ROW_ACTION_NAMES, type Transaction } from "./change.ts";
import type { DdlAction } from "./ddl.ts";
import type { PartitionRows } from "./row-set.ts";
import type { Step, Target } from "./sink.ts";
import { shardName } from "./table.ts";
import type { Microseconds, TimeZone } from "./time.ts";

/** By column name: exact text or null. Bytes are base64. */
export type RecordImage = Record<string, string | null>;

export const recordValue = (value: Value): string | null => (Buffer.isBuffer(value) ? value.toString("base64") : value);

/** The change record. Its fields, in this order, are a promise to consumers. */
export interface ChangeRecord {
  /** The commit time on the source, in the pipeline's time zone. */
  Time: string;
  /** Seconds from that commit to the sending of the record. */
  Latency: number;
  /** Text from 2^53 on. */
  Seqno: number | string;
  EventID: string;
  /** 0 for READ rows, markers and DDL. */
  Row: number;
  Source: string;
  /** The global id of an XA branch. */
  Xid?: string;
  /** Of an XA branch, spelled as `Time` is. */
  PrepareTime?: string;
  Schema: string;
  /** Empty for `OTHER_DDL`. */
  Table: string;
  /** In a merged table. */
  Shard?: string;
  Action: (typeof ROW_ACTION_NAMES)[number] | "RESET" | "CUTOVER" | "DELETE_ROWS" | "MOVE_IN" | DdlAction | "OTHER_DDL";
  /** On both the DELETE and the INSERT that a changed key is split into. */
  KeyChange?: true;
  /** On a change that `replay` sends for the second time. */
  Replayed?: true;
  Before?: RecordImage;
  After?: RecordImage;
  Statement?: string;
  /** Of a `DELETE_ROWS`. */
  Where?: PartitionRows;
  /** Of a `RENAME_TABLE` whose rows a `MOVE_IN` takes, and of that: the table's other name. */
  To?: ReturnType<typeof targetFields>;
  From?: ReturnType<typeof targetFields>;
}

export const latencySeconds = (time: Microseconds, nowMilliseconds: number): number =>
  Math.max(0, Math.round(nowMilliseconds - time / 1000)) / 1000;

export const seqnoField = (seqno: string): number | string =>
  Number.isSafeInteger(Number(seqno)) ? Number(seqno) : seqno;

export const xaFields = ({ id, prepareTime }: NonNullable<Transaction["xa"]>, zone: TimeZone) => ({
  Xid: id,
  PrepareTime: zone.format(prepareTime),
});

/** The fields that say where in the log a change is. */
function transactionFields(transaction: Transaction, row: number, zone: TimeZone) {
  const { time, seqno, eventId, source, xa } = transaction;
  return {
    Time: zone.format(time),
    Latency: latencySeconds(time, Date.now()),
    Seqno: seqnoField(seqno),
    EventID: eventId,
    Row: row,
    Source: source,
    ...(xa && xaFields(xa, zone)),
  };
}

export const targetFields = ({ definition, shard, merged }: Target) => ({
  Schema: definition.schema,
  Table: definition.table,
  ...(merged && { Shard: shardName(shard) }),
});

/** A shard that is adopted is announced as a CUTOVER with no RESET before it. A LAYOUT has no record. */
export function stepRecord(step: Exclude<Step, { action: "LAYOUT" }>, zone: TimeZone): ChangeRecord {
  const place = transactionFields(step.transaction, 0, zone);
  if (step.action === "OTHER_DDL") {
    const { schema, table } = step.about?.table ?? { schema: step.schema, table: "" };
    return {
      ...place,
      Schema: schema,
      Table: table,
      Action: step.about?.action ?? step.action,
      Statement: step.statement,
    };
  }
  return {
    ...place,
    ...targetFields(step.target),
    Action: step.action !== "ADOPT" ? step.action : step.from ? "MOVE_IN" : "CUTOVER",
    ...("statement" in step && { Statement: step.statement }),
    ...(step.action === "DELETE_ROWS" && { Where: step.rows }),
    ...("to" in step && step.to && { To: targetFields(step.to) }),
    ...("from" in step && step.from && { From: targetFields(step.from) }),
  };
}

/** One row change as an object, for code outside the row path. A changed key is left as an UPDATE. */
export function rowRecord(batch: ChangeBatch<Target>, change: number, zone: TimeZone): ChangeRecord {
  const target = batch.tables[batch.tableIndexes[change]];
  const transaction = batch.transactions[batch.transactionIndexes[change]];
  const { columns, key, keyOnlyBefore } = target.definition;
  const image = (firstCell: number, isKeyOnly = false): RecordImage => {
    const entries = columns.map(
      (column, index) => [column.name, recordValue(batch.cells.value(firstCell + index, column))] as const,
    );
    return Object.fromEntries(isKeyOnly ? key.map((name) => entries.find(([each]) => each === name)!) : entries);
  };
  return {
    ...transactionFields(transaction, batch.rowNumbers[change], zone),
    ...targetFields(target),
    Action: ROW_ACTION_NAMES[batch.actions[change]],
    ...(isReplayed(target, transaction, batch.rowNumbers[change]) && { Replayed: true }),
    ...(batch.before[change] !== NO_IMAGE && { Before: image(batch.before[change], keyOnlyBefore) }),
    ...(batch.after[change] !== NO_IMAGE && { After: image(batch.after[change]) }),
  };
}
