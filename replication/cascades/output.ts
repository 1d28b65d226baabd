import {
  ChangeBatch,
  DELETE,
  INSERT,
  NO_IMAGE,
  type RowAction,
  type Transaction,
  UPDATE,
} from "../../schemas/change.ts";
import { BATCH_BYTES } from "../../schemas/source.ts";
import type { TableDefinition } from "../../schemas/table.ts";
import { addRow, type Row } from "./rows.ts";

type Batch = ChangeBatch<TableDefinition>;

/** The log's changes with their cascades between them, in batches of bounded size. */
export class Output {
  /** Of the change in hand. What it cascades to has its number too, so each key changes once under it. */
  transaction!: Transaction;
  rowNumber = 0;
  private batch: Batch;

  /** With `shared`, only changes of that batch are added, and their values are not copied. */
  constructor(
    private readonly write: (batch: Batch) => Promise<void>,
    private readonly shared?: Batch,
  ) {
    this.batch = new ChangeBatch(shared?.cells, shared?.count);
  }

  get isFull(): boolean {
    return !this.shared && this.batch.byteSize >= BATCH_BYTES;
  }

  enter(transaction: Transaction): void {
    this.transaction = transaction;
    if (transaction.xa) this.batch.enter(transaction);
  }

  addLogged(from: Batch, change: number, table: TableDefinition): void {
    const before = this.imageOf(from, from.before[change], table);
    this.add(from.actions[change] as RowAction, table, before, this.imageOf(from, from.after[change], table));
  }

  addCascaded(table: TableDefinition, before: Row | undefined, after: Row | undefined): void {
    const { cells } = this.batch;
    const [was, is] = [before, after].map((row) => (row ? addRow(cells, row) : NO_IMAGE));
    this.add(!before ? INSERT : after ? UPDATE : DELETE, table, was, is);
  }

  async flush(): Promise<void> {
    const { batch } = this;
    this.batch = new ChangeBatch();
    if (!batch.isEmpty) await this.write(batch);
  }

  private add(action: RowAction, table: TableDefinition, before: number, after: number): void {
    const { batch } = this;
    batch.enter(this.transaction);
    batch.add(action, batch.tableIndex(table), this.rowNumber, before, after);
  }

  private imageOf(from: Batch, first: number, { columns }: TableDefinition): number {
    return this.shared || first === NO_IMAGE ? first : this.batch.cells.addRow(from.cells, first, columns.length);
  }
}
