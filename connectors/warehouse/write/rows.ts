import type { Cells } from "../../../schemas/cells.ts";
import type { Transaction } from "../../../schemas/change.ts";
import { Failure } from "../../../schemas/failure.ts";
import type { Target } from "../../../schemas/sink.ts";
import { shardName } from "../../../schemas/table.ts";
import type { TimeZone } from "../../../schemas/time.ts";
import { type Bookkeeping, bookkeepingField, type ChangeTable, type Epoch, originalsField } from "../catalog.ts";
import { EXACT, UNFIT } from "../parquet/column.ts";
import { zoneOf } from "../partitions.ts";
import { OVERLAP } from "../read/state-query.ts";
import { SEQNO_DIGITS } from "../tables.ts";
import { isMoment } from "../types.ts";
import { hasOriginals, KEY_STAND_IN } from "../typing.ts";
import { CommitTimes } from "./commit-times.ts";
import type { FileBuffer, Stamp } from "./file-buffer.ts";
import type { Staging } from "./staging.ts";
import { neverBegun } from "./steps.ts";

/** What a transaction's rows share. */
const STAMP: Bookkeeping[] = ["time", "seqno", "xid", "micros", "epoch", "shard"];

const ACTIONS = "IUDRT";
const ACTION_BYTES = Buffer.from(ACTIONS);

type ActionLetter = "I" | "U" | "D" | "R" | "T";

/** As this product's queries spell a value of a TIMESTAMP field. */
const exactTime = (text: string): string =>
  text.length === 10 ? `${text} 00:00:00` : text[19] === "." ? text.replace(/\.?0*$/, "") : text;

/** Writes one shard's rows of one epoch. */
export class RowEncoder {
  /** Bytes are kept in base64 where a field has become text. */
  private readonly plan: { column: number; field: number; isBase64: boolean }[];
  private readonly ownFields: Record<"row" | "action" | "keyChange" | "originals", number>;
  /** With those that this shard leaves NULL. */
  private readonly stampFields: number[];
  private readonly zone: TimeZone;
  private readonly shard: string;
  private readonly padsSeqno: boolean;
  private readonly timesKey: string;
  private transaction?: Transaction;
  private stamp!: Stamp;
  private file!: FileBuffer;

  constructor(
    private readonly id: string,
    private readonly table: ChangeTable,
    private readonly epoch: Epoch,
    private readonly target: Target,
    private readonly staging: Staging,
  ) {
    this.shard = shardName(target.shard);
    const layout = new Map(table.layouts[epoch.layout].columns.map(({ name, field }) => [name, field]));
    this.plan = target.definition.columns.map(({ name, kind }, column) => {
      const field = layout.get(name);
      if (field === undefined) throw neverBegun(id, this.shard);
      return { column, field, isBase64: kind === "bytes" && table.fields[field].type !== "BINARY" };
    });
    this.ownFields = {
      row: bookkeepingField(table, "row"),
      action: bookkeepingField(table, "action"),
      keyChange: bookkeepingField(table, "key_change"),
      originals: originalsField(table),
    };
    const stamped = STAMP.map((name) => bookkeepingField(table, name));
    const filled = new Set([...stamped, ...Object.values(this.ownFields), ...this.plan.map(({ field }) => field)]);
    this.stampFields = [...stamped, ...[...table.fields.keys()].filter((field) => !filled.has(field))];
    this.zone = zoneOf(table.format);
    this.timesKey = JSON.stringify([id, this.shard]);
    this.padsSeqno = table.fields[bookkeepingField(table, "seqno")].type === "STRING";
  }

  /** `image` is the row's first cell. */
  add(
    transaction: Transaction,
    row: number,
    action: ActionLetter,
    keyChange: boolean,
    cells: Cells,
    image: number,
  ): void {
    if (transaction !== this.transaction || this.file.sealed) this.enter(transaction);
    const { plan, ownFields, file } = this;
    const { bytes, offsets, nulls } = cells;
    const { columns } = file.parquet;
    const letter = ACTIONS.indexOf(action);
    file.beginRow(this.stamp);
    columns[ownFields.row].addInteger(row);
    columns[ownFields.action].add(ACTION_BYTES, letter, letter + 1);
    columns[ownFields.keyChange].addInteger(keyChange ? 1 : 0);

    let originals: Record<number, string> | undefined;
    for (let place = 0; place < plan.length; place++) {
      const { column, field, isBase64 } = plan[place];
      const cell = image + column;
      if (nulls[cell]) columns[field].addText(null);
      else if (isBase64) columns[field].addText(bytes.toString("base64", offsets[cell], offsets[cell + 1]));
      else {
        const outcome = columns[field].add(bytes, offsets[cell], offsets[cell + 1]);
        if (outcome !== EXACT) this.listOriginal((originals ??= {}), plan[place], cells.text(cell)!, outcome);
      }
    }
    columns[ownFields.originals].addText(originals && JSON.stringify(originals));
  }

  private listOriginal(
    originals: Record<number, string>,
    { column, field: index }: RowEncoder["plan"][number],
    text: string,
    outcome: number,
  ): void {
    const field = this.table.fields[index];
    if (!hasOriginals(field)) {
      throw this.refusal(
        `A value of the column ${this.target.definition.columns[column].name} does not fit the type ${field.type} that it has in ${this.id}.`,
        "If a transform made the value, correct the transform. Otherwise resync the table.",
      );
    }
    originals[field.listedAs!] = field.type === "TIMESTAMP" ? exactTime(text) : text;
    if (outcome === UNFIT)
      this.file.parquet.columns[index].addText(field.isKey && isMoment(field.type) ? KEY_STAND_IN : null);
  }

  private enter(transaction: Transaction): void {
    const { seqno, xa } = (this.transaction = transaction);
    if (!this.padsSeqno && seqno.length >= SEQNO_DIGITS) {
      throw this.refusal(
        `The position of a change to ${this.id} has more digits than the table's seqno column holds.`,
        "Do not merge tables of Db2 with those of another engine.",
      );
    }
    // Nothing can be added to a day whose changes have expired.
    const time = Math.max(transaction.time, this.table.keptFrom ?? 0);
    const number = this.padsSeqno ? seqno.padStart(SEQNO_DIGITS, "0") : seqno;
    if (!this.file?.holds(time)) this.file = this.staging.fileFor({ id: this.id, table: this.table }, time, seqno);
    this.file.transaction = seqno;
    this.stamp = {
      fields: this.stampFields,
      values: [this.zone.format(time), number, xa?.id ?? null, String(time), String(this.epoch.id), this.shard],
    };
    const times = this.staging.times.get(this.timesKey) ?? this.newTimes();
    times.note(time);
    if (xa && xa.prepareTime < this.epoch.time) times.noteEarlyBranch(this.epoch.id, xa.prepareTime);
  }

  /** Queries allow for a short step back in time, but only by the key. */
  private newTimes(): CommitTimes {
    const tolerance = this.table.layouts[this.epoch.layout].key.length > 0 ? OVERLAP : 0;
    const times = new CommitTimes(this.id, this.target.shard, tolerance);
    this.staging.times.set(this.timesKey, times);
    return times;
  }

  private refusal(message: string, remedy: string): Failure {
    return new Failure({ kind: "stop", message, remedy, shards: [this.shard], eventId: this.transaction!.eventId });
  }
}
