import { quoteTable } from "../connection.ts";
import type { Place } from "../position.ts";
import type { FollowedTables, MinedTable } from "./followed-tables.ts";
import { LOB_WRITES, LOCATORS, Operation } from "./log-miner.ts";
import type { Image, RowDecoder, RowImages } from "./row-images.ts";
import { UnreadableRedo } from "./sql-redo.ts";
import { type Commit, type Entry, isUnknownRowId } from "./transactions.ts";

export interface RowChange {
  table: MinedTable;
  before: Image | null;
  after: Image | null;
  /** Only the key is known: the change is whatever the transaction as a whole did to that row, if anything. */
  net: boolean;
  /** Nothing but large objects was written, so it is no change if the row is not there at the commit. */
  largeOnly?: boolean;
}

/** How many keys of one table may be remembered for one transaction. */
const REMEMBERED_KEYS = 500_000;

export const isWhole = ({ before, after, net }: RowChange): boolean =>
  !net && !before?.includes(undefined) && !after?.includes(undefined);

/** How many changes are completed at once. Each may hold large objects. */
const GROUP_CHANGES = 32;

const lacks = (table: MinedTable, place: Place): boolean => table.decoder !== undefined && table.through < place;

/** The changes of a committed transaction, in small groups, for the tables whose positions lack it. */
export function* committedChanges({ place, transaction }: Commit, tables: FollowedTables): Generator<RowChange[]> {
  for (const [table, cause] of transaction.spoiled ?? []) {
    if (lacks(table, place)) throw table.needsCopy(cause);
  }
  const histories = new Map<MinedTable, TableHistory>();
  let group: RowChange[] = [];
  for (const entry of transaction.entries) {
    const table = tables.all[entry[0]];
    if (!lacks(table, place)) continue;
    let history = histories.get(table);
    if (!history) histories.set(table, (history = new TableHistory(table, table.decoder!)));
    if (!history.namesRow(entry)) continue;
    if (transaction.uncertain?.has(table)) group.push(...history.netChanges(entry));
    else {
      const change = history.change(entry);
      if (change) group.push(change);
    }
    if (group.length < GROUP_CHANGES) continue;
    yield group;
    group = [];
  }
  for (const history of histories.values()) history.refuseStrayWrite();
  if (group.length > 0) yield group;
}

/** What one transaction has done to one table so far. */
class TableHistory {
  private lastKey?: string;
  private seenKeys?: Set<string>;
  /** The ROWID of the row that moved to each key. */
  private movedTo?: Map<string, string>;
  /** The ROWID, known or not, of the row whose large objects the next writes go to. */
  private writingTo?: string;
  private hasStrayWrite = false;

  constructor(
    private readonly table: MinedTable,
    private readonly decoder: RowDecoder,
  ) {}

  /** A write to a large object may name no row. It then follows its row's locator or change, or precedes its INSERT. */
  namesRow([, operation, rowId, , sql]: Entry): boolean {
    const { writingTo } = this;
    if (LOB_WRITES.includes(operation) && sql === null) {
      const isOther =
        writingTo === undefined || (writingTo !== rowId && !isUnknownRowId(writingTo) && !isUnknownRowId(rowId));
      this.hasStrayWrite ||= isOther;
      return false;
    }
    this.writingTo = undefined;
    if (operation === Operation.locator && sql === null) return false;
    if (operation === Operation.insert) this.hasStrayWrite = false;
    this.refuseStrayWrite();
    if (isUnknownRowId(rowId) || LOCATORS.includes(operation) || LOB_WRITES.includes(operation)) this.writingTo = rowId;
    return true;
  }

  refuseStrayWrite(): void {
    if (this.hasStrayWrite) throw this.table.needsCopy("Redo names no row for a LOB write");
  }

  /** Undefined for a write to a large object of the row just changed, whose image already has its final value. */
  change(entry: Entry): RowChange | undefined {
    const { before, after, largeOnly } = this.decode(entry);
    const change = { table: this.table, before, after, net: false, largeOnly };
    if (!isWhole(change)) {
      if (before) this.keyOf(before);
      const key = after ? this.keyOf(after) : undefined;
      if (largeOnly && key === this.lastKey) return undefined;
      this.lastKey = key;
    }
    if (before) this.refuseSharedKey(before, after, entry[2]);
    return change;
  }

  *netChanges(entry: Entry): Generator<RowChange> {
    const { table, decoder } = this;
    if (decoder.keyIndexes.length === 0) throw table.needsCopy("Redo does not say what a rollback undid");
    const { before, after } = this.decode(entry);
    const seen = (this.seenKeys ??= new Set());
    for (const image of [before, after]) {
      if (!image || seen.has(this.keyOf(image))) continue;
      this.bound(seen.add(this.keyOf(image)).size);
      const keyOnly = image.map((value, index) => (decoder.keyIndexes.includes(index) ? value : undefined));
      yield { table, before: keyOnly, after: keyOnly.slice(), net: true };
    }
  }

  private decode([, operation, , inexact, sql]: Entry): RowImages {
    if (operation === Operation.unsupported) {
      const remedy = "Run `tunnel check` for the column or storage option at fault, then `tunnel resync`.";
      throw this.table.stop("LogMiner marks a change as UNSUPPORTED", remedy);
    }
    try {
      return this.decoder.decode(sql ?? "", inexact);
    } catch (error) {
      throw error instanceof UnreadableRedo ? this.table.needsCopy(error.message) : error;
    }
  }

  private keyOf(image: Image): string {
    const key = this.decoder.keyIndexes.length > 0 ? this.decoder.keyText(image) : undefined;
    if (key !== undefined) return key;
    const logging = `ALTER TABLE ${quoteTable(this.table.name)} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;`;
    const remedy = `Give the table a primary key if it has none, and run: ${logging} Then run \`tunnel resync\`.`;
    throw this.table.stop("Redo holds neither the whole of a changed row nor its key", remedy);
  }

  /** Oracle checks a key only at the end of a statement, so `SET id = id + 1` moves rows onto keys still in use. */
  private refuseSharedKey(before: Image, after: Image | null, rowId: string): void {
    const { decoder } = this;
    if (this.movedTo) {
      const key = decoder.keyText(before)!;
      const holder = this.movedTo.get(key);
      const leaves = !after || decoder.keyText(after) !== key;
      // Without both ROWIDs, the row that leaves may be either of the two.
      if (holder !== undefined && (isUnknownRowId(holder) || isUnknownRowId(rowId) ? leaves : holder !== rowId)) {
        throw this.table.needsCopy("One statement may have given a row the key that another still had");
      }
      if (leaves) this.movedTo.delete(key);
    }
    if (after && decoder.keyIndexes.some((index) => before[index] !== after[index])) {
      this.bound((this.movedTo ??= new Map()).set(decoder.keyText(after)!, rowId).size);
    }
  }

  private bound(keys: number): void {
    if (keys > REMEMBERED_KEYS) throw this.table.needsCopy("One transaction changed too many keys to follow");
  }
}
