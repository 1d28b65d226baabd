import type { Cells } from "../../../../schemas/cells.ts";
import * as change from "../../../../schemas/change.ts";
import type { TableDefinition } from "../../../../schemas/table.ts";
import { partsOf } from "../../user-types.ts";
import { Speller } from "../values.ts";
import { damaged, DELETE, INSERT, type Message, type Relation } from "./messages.ts";

const [NEW_ROW, OLD_ROW, NULL, UNCHANGED, TEXT] = Buffer.from("NOnut");
const { NO_IMAGE } = change;
const MOST_MET_CHARACTERS = 256 * 1024;

/** By column: the first from there on that is not taken. */
function runEndsOf(isTaken: Uint8Array): Int32Array {
  const ends = new Int32Array(isTaken.length + 1).fill(isTaken.length);
  for (let column = isTaken.length - 1; column >= 0; column--)
    ends[column] = isTaken[column] ? ends[column + 1] : column;
  return ends;
}

/** Decodes the rows of one relation straight into a batch. */
export class RowDecoder {
  /** The generated columns that the log lacks. They are NULL until they are computed. */
  readonly unlogged: number[];
  /** The large values that the last row left out, by column. They are NULL until they are looked up. */
  unchanged: number[] | undefined;
  /** Why the last row does not fit the definition. */
  misfit: string | undefined;
  /** The columns whose enums a sink makes. */
  readonly labelled: number[];
  private readonly met = new Set<string>();
  private metCharacters = 0;
  private readonly speller: Speller;
  private readonly isLogged: Uint8Array;
  /** Whether the column is in a before image. */
  private readonly isInBefore: Uint8Array;
  private readonly isNullable: Uint8Array;
  private readonly hasKey: boolean;
  /** By column: where the run of columns ends that the log has and the image takes. */
  private readonly runEnds: Record<"before" | "after", Int32Array>;

  constructor(
    readonly relation: Relation,
    readonly definition: TableDefinition,
  ) {
    const { columns, key, keyOnlyBefore } = definition;
    const logged = new Map(relation.columns.map((each) => [each.name, each]));
    this.speller = new Speller(columns);
    this.isLogged = Uint8Array.from(columns, ({ name }) => Number(logged.has(name)));
    this.isInBefore = Uint8Array.from(columns, ({ name }) => Number(!keyOnlyBefore || key.includes(name)));
    this.isNullable = Uint8Array.from(columns, ({ nullable }) => Number(nullable));
    this.unlogged = columns.flatMap(({ name }, index) => (logged.has(name) ? [] : index));
    this.labelled = columns.flatMap(({ native }, index) =>
      partsOf(native?.userType).some(({ labels }) => labels) ? index : [],
    );
    this.hasKey = key.length > 0 && key.every((name) => logged.get(name)?.isKey);
    this.runEnds = {
      before: runEndsOf(this.isLogged.map((isLogged, column) => isLogged & this.isInBefore[column])),
      after: runEndsOf(this.isLogged),
    };
  }

  /** The message stands after the relation's oid. False if the row is a `misfit`, and was not added. */
  add(batch: change.ChangeBatch<TableDefinition>, rowNumber: number, type: number, message: Message): boolean {
    const { cells } = batch;
    const { keyOnlyBefore } = this.definition;
    this.unchanged = this.misfit = undefined;
    let before = NO_IMAGE;
    let after = NO_IMAGE;
    let tuple = message.byte();
    if (type !== INSERT && (keyOnlyBefore ? !this.hasKey : tuple !== OLD_ROW))
      this.misfit = "its replica identity has changed";
    if (tuple !== NEW_ROW) {
      if (type === INSERT) throw damaged();
      before = this.addImage(cells, message, true, NO_IMAGE);
      if (type !== DELETE) tuple = message.byte();
    }
    if ((tuple === NEW_ROW) === (type === DELETE)) throw damaged();
    if (type !== DELETE) after = this.addImage(cells, message, false, before);
    if (this.misfit !== undefined) return false;
    if (type !== INSERT && before === NO_IMAGE) before = this.addKeyOf(cells, after);
    const action = type === INSERT ? change.INSERT : type === DELETE ? change.DELETE : change.UPDATE;
    batch.add(action, batch.tableIndex(this.definition), rowNumber, before, after);
    return true;
  }

  /** Whether the batch's last row has a value in a `labelled` column that no earlier call has met. */
  meetsNewValue({ cells, after, count }: change.ChangeBatch<TableDefinition>): boolean {
    const { met } = this;
    if (after[count - 1] === NO_IMAGE) return false;
    if (this.metCharacters > MOST_MET_CHARACTERS) met.clear();
    if (met.size === 0) this.metCharacters = 0;
    const { size } = met;
    for (const column of this.labelled) {
      const value = `${column} ${cells.text(after[count - 1] + column)}`;
      if (!met.has(value)) this.metCharacters += value.length;
      met.add(value);
    }
    return met.size > size;
  }

  private addImage(cells: Cells, message: Message, isBefore: boolean, before: number): number {
    const { isLogged, isInBefore, speller } = this;
    const runEnds = isBefore ? this.runEnds.before : this.runEnds.after;
    const first = cells.count;
    if (message.short() !== this.relation.columns.length) throw damaged();
    for (let column = 0; column < isLogged.length; column++) {
      if (message.bytes[message.at] === TEXT) column = speller.addLogged(cells, message, column, runEnds[column]);
      if (column === isLogged.length) break;
      const form = isLogged[column] ? message.byte() : NULL;
      const isWanted = !isBefore || isInBefore[column] === 1;
      if (form === TEXT) {
        // The image does not take it, or it passes the end of the message.
        message.skip(message.word());
        cells.addNull();
      } else if (form === NULL) {
        if (isWanted && isLogged[column] && !this.isNullable[column]) this.misfit = "a NOT NULL was lifted for a time";
        cells.addNull();
      } else if (form !== UNCHANGED) throw damaged();
      else if (before !== NO_IMAGE && isInBefore[column]) cells.addCell(cells, before + column);
      else {
        if (isInBefore[column]) this.misfit = "the log lacks a large value that identifies a row";
        else if (!isBefore) (this.unchanged ??= []).push(column);
        cells.addNull();
      }
    }
    return first;
  }

  /** An update that keeps its key has no old row in the log. */
  private addKeyOf(cells: Cells, after: number): number {
    const { isInBefore } = this;
    for (let column = 0; column < isInBefore.length; column++) {
      if (isInBefore[column]) cells.addCell(cells, after + column);
      else cells.addNull();
    }
    return cells.count - isInBefore.length;
  }
}
