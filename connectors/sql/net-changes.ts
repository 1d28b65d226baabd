import { type Cells, grown } from "../../schemas/cells.ts";
import { hashCells, Rows } from "./rows.ts";

const FREE = -1;
/**
 * The numbers of one identity's entry. `SOURCE` and `START` say where its latest image lies. `EXISTED` is 1 where its
 * first change shows that its row existed.
 */
const [HASH, SOURCE, START, REMOVALS, COPIES, EXISTED, ENTRY_LENGTH] = [0, 1, 2, 3, 4, 5, 6];
const FIRST_SLOTS = 16;

/**
 * What a run of changes does to one table, as rows to delete and then rows to write. Deleting first is what makes key
 * changes, swapped unique values and keys that only a collation calls equal come out right: identities are compared
 * here by their bytes alone, and the rows that are left all existed side by side in the source.
 */
export class NetChanges {
  /** Whether updates must be written in the order of their first changes, as they always are. */
  isOrdered = false;
  /** Whether the table should have held just what the source did before these changes. */
  isExact = true;
  /** Images that are inserted one by one: all of a history, or the deleted rows of a table with no key. */
  readonly logged = new Rows();
  /** Each is `FREE`, or where an entry begins. At most half are taken. */
  private slots = new Int32Array(FIRST_SLOTS).fill(FREE);
  private entries = new Int32Array((FIRST_SLOTS / 2) * ENTRY_LENGTH);
  private end = 0;
  private readonly sources: Cells[] = [];

  /** Without a key, `identity` is every column, and equal rows are counted. */
  constructor(
    private readonly identity: readonly number[],
    private readonly keyed: boolean,
  ) {}

  /** `existed` is false for a row that is only to make way for a new one. */
  remove(cells: Cells, start: number, existed = true): void {
    const entry = this.entry(cells, start, existed);
    const { entries } = this;
    if (this.keyed) {
      this.setImage(entry, cells, start);
      entries[entry + REMOVALS] = 1;
      entries[entry + COPIES] = 0;
    } else if (entries[entry + COPIES] > 0) entries[entry + COPIES]--;
    else entries[entry + REMOVALS]++;
  }

  has(cells: Cells, start: number): boolean {
    return this.slots[this.slotOf(hashCells(cells, start, this.identity), cells, start)] !== FREE;
  }

  /** With `overwrites`, an earlier removal of the row is taken back. */
  put(cells: Cells, start: number, isUpdate: boolean, overwrites: boolean): void {
    const entry = this.entry(cells, start, isUpdate);
    const { entries } = this;
    if (overwrites) entries[entry + REMOVALS] = 0;
    entries[entry + COPIES] = this.keyed ? 1 : entries[entry + COPIES] + 1;
    this.setImage(entry, cells, start);
  }

  /** Whether the identity has a row in the end that no earlier call has taken. */
  take(cells: Cells, start: number): boolean {
    const entry = this.entry(cells, start, false);
    return this.entries[entry + COPIES]-- > 0;
  }

  /** `known` of them should be in the table. */
  removed(): { rows: Rows; known: number } {
    const { entries } = this;
    const rows = new Rows();
    let known = 0;
    for (let entry = 0; entry < this.end; entry += ENTRY_LENGTH) {
      const removals = entries[entry + REMOVALS];
      this.addImage(rows, entry, removals);
      known += this.keyed ? removals * entries[entry + EXISTED] : removals;
    }
    return { rows, known };
  }

  /** The first `known` overwrite a row. A new row only takes unique values, so it may always come later. */
  written(): { rows: Rows; known: number } {
    const rows = new Rows();
    this.addWritten(rows, true);
    const known = rows.count;
    this.addWritten(rows, false);
    return { rows, known };
  }

  private addWritten(rows: Rows, overwriting: boolean): void {
    const { entries } = this;
    for (let entry = 0; entry < this.end; entry += ENTRY_LENGTH) {
      const overwrites = entries[entry + EXISTED] === 1 && entries[entry + REMOVALS] === 0;
      if (overwrites === overwriting) this.addImage(rows, entry, entries[entry + COPIES]);
    }
  }

  private addImage(rows: Rows, entry: number, times: number): void {
    const { entries, sources } = this;
    for (let time = 0; time < times; time++) rows.add(sources[entries[entry + SOURCE]], entries[entry + START]);
  }

  private setImage(entry: number, cells: Cells, start: number): void {
    const { entries, sources } = this;
    if (sources.length === 0 || sources[sources.length - 1] !== cells) sources.push(cells);
    entries[entry + SOURCE] = sources.length - 1;
    entries[entry + START] = start;
  }

  /** It may replace `entries`. */
  private entry(cells: Cells, start: number, existed: boolean): number {
    if (this.end === this.entries.length) this.grow();
    const hash = hashCells(cells, start, this.identity);
    const slot = this.slotOf(hash, cells, start);
    if (this.slots[slot] !== FREE) return this.slots[slot];
    const entry = this.end;
    this.end += ENTRY_LENGTH;
    this.entries[entry + HASH] = hash;
    this.entries[entry + EXISTED] = existed ? 1 : 0;
    this.setImage(entry, cells, start);
    return (this.slots[slot] = entry);
  }

  /** The slot that has the row's entry, or else the free one that is to get it. */
  private slotOf(hash: number, cells: Cells, start: number): number {
    const { slots, entries } = this;
    const mask = slots.length - 1;
    let slot = hash & mask;
    while (slots[slot] !== FREE && (entries[slots[slot] + HASH] !== hash || !this.isSame(slots[slot], cells, start))) {
      slot = (slot + 1) & mask;
    }
    return slot;
  }

  private isSame(entry: number, cells: Cells, start: number): boolean {
    const known = this.sources[this.entries[entry + SOURCE]];
    for (const column of this.identity) {
      const knownCell = this.entries[entry + START] + column;
      const cell = start + column;
      const knownAt = known.offsets[knownCell];
      const at = cells.offsets[cell];
      const length = cells.offsets[cell + 1] - at;
      if (known.nulls[knownCell] !== cells.nulls[cell] || known.offsets[knownCell + 1] - knownAt !== length)
        return false;
      if (known.exact?.get(knownCell) !== cells.exact?.get(cell)) return false;
      for (let byte = 0; byte < length; byte++)
        if (known.bytes[knownAt + byte] !== cells.bytes[at + byte]) return false;
    }
    return true;
  }

  private grow(): void {
    const entries = (this.entries = grown(this.entries, new Int32Array(this.entries.length * 4)));
    const slots = (this.slots = new Int32Array(this.slots.length * 4).fill(FREE));
    const mask = slots.length - 1;
    for (let entry = 0; entry < this.end; entry += ENTRY_LENGTH) {
      let slot = entries[entry + HASH] & mask;
      while (slots[slot] !== FREE) slot = (slot + 1) & mask;
      slots[slot] = entry;
    }
  }
}
