import { DELETE, INSERT, READ, type RowAction, type Transaction, UPDATE } from "../../../schemas/change.ts";
import { readCommitted } from "../fetch.ts";
import type { StoredChange } from "../formats/format.ts";
import { JsonBytes } from "../json-bytes.ts";
import { partitionOf } from "../partitioner.ts";
import { HELD, KEYED, type RowsNote, SENT, TAG_LENGTH } from "./entries.ts";
import { type Entry, LatestByKey } from "./sort.ts";
import type { StoredRows } from "./store.ts";

const NEWLINE = 0x0a;
const FILTER_SLOTS = 1 << 22;

export interface Sender {
  /** Sends what has been added, if that is much. */
  makeRoom(): Promise<void>;
  /** Commits what has been added, and none of the pipeline's records. */
  commitSoFar(): Promise<void>;
  /** Stores a note with what has been added, whichever commit takes that. */
  note(key: string, value: RowsNote): void;
  isCommitDue(): boolean;
}

export interface Publisher extends Sender {
  /** To the table's topic. */
  publish(storedKey: string | null, change: StoredChange): void;
  /** To the rows topic. */
  store(key: JsonBytes, value: JsonBytes | null): void;
}

/** The entries of one identity, as far as they have been read. */
interface Row {
  /** With the shard's tag and the kind. */
  identity: string;
  isKeyed: boolean;
  /** Of a keyed row: what consumers hold. */
  image: string | null;
  isWithheld: boolean;
  /** Of a keyless row: how many consumers hold, and how many the copy has. */
  sentCount: number;
  heldCount: number;
  isHeld: boolean;
}

/** `remove` deletes the rows that are not held, `add` sends those that are, and `add up` changes no row. */
type Pass = "remove" | "add" | "add up";

/**
 * Turns a step into row changes, from a shard's entries. Each row's messages and entries are committed together, so the
 * entries always say what consumers hold, and work that was cut short leaves only the rest to be done.
 */
export class Reconciliation {
  private heldFrom = Infinity;
  private transaction?: Transaction;
  private isRemoved?: (image: string) => boolean;

  constructor(
    private readonly rows: StoredRows,
    private readonly note: RowsNote,
    private readonly out: Publisher,
    /** Whether the transforms have changed since the rows were sent. A before image might then show what is now hidden. */
    private readonly withholds = false,
  ) {}

  /** With a test, only the rows whose images meet it. */
  async deleteAll(transaction: Transaction, isRemoved?: (image: string) => boolean): Promise<void> {
    [this.transaction, this.isRemoved] = [transaction, isRemoved];
    await this.withEntries((entries) => this.pass(entries, "remove"));
  }

  /** Returns the number of different rows. */
  addUp(): Promise<number> {
    return this.withEntries((entries) => this.pass(entries, "add up"));
  }

  /** Each row that consumers hold. A keyless one may come several times, each with a count that may be negative. */
  forEachSent(take: (image: string, count: string) => void): Promise<void> {
    return this.withEntries(async (entries) => {
      for await (const block of entries.sorted()) {
        for (const [key, value] of block) {
          const end = key.lastIndexOf("\n");
          if (value === null || key[end + 1] !== SENT) continue;
          if (key[TAG_LENGTH] === KEYED) take(value, "1");
          else take(key.slice(TAG_LENGTH + 1, end), value);
          await this.out.makeRoom();
          if (this.out.isCommitDue()) await this.out.commitSoFar();
        }
      }
    });
  }

  /** Deletes come first: a consumer may know a row by fewer columns than its message key has. */
  async cutOver(transaction: Transaction): Promise<void> {
    const { note, rows } = this;
    const { replaces, heldFrom } = note.copy ?? {};
    if (heldFrom === undefined) return;
    [this.transaction, this.heldFrom] = [transaction, heldFrom];
    await this.withEntries(
      async (entries) => {
        if (replaces) {
          await this.pass(entries, "remove");
          // From here on, a row that is not held may be one that the copy has sent.
          this.out.note(rows.noteKey, { ...note, copy: { ...note.copy, replaces: false } });
        }
        await this.pass(entries, "add");
      },
      replaces ? undefined : await this.mayBeHeld(),
    );
  }

  /** After a first copy few rows are held, and this spares sorting the others. */
  private async mayBeHeld(): Promise<(key: Buffer) => boolean> {
    const slots = new Uint8Array(FILTER_SLOTS);
    const slotOf = (key: Buffer) => partitionOf({ bytes: key, length: key.lastIndexOf(NEWLINE) }, FILTER_SLOTS);
    for await (const messages of this.read(this.heldFrom)) {
      for (const { key } of messages)
        if (key![key!.lastIndexOf(NEWLINE) + 1] === HELD.charCodeAt(0)) slots[slotOf(key!)] = 1;
    }
    return (key) => slots[slotOf(key)] === 1;
  }

  private async *read(from: number) {
    const { tag, to, parts } = this.rows;
    // The read waits for open transactions, so two writers that kept theirs open would wait for each other.
    await this.out.commitSoFar();
    const partition = { topic: to.topic.name, partition: this.note.partition };
    for await (const messages of readCommitted(parts.cluster, partition, from)) {
      yield messages.filter(({ key }) => key?.toString("latin1", 0, TAG_LENGTH) === tag);
    }
  }

  private async withEntries<Result>(
    work: (entries: LatestByKey) => Promise<Result>,
    isWanted = (_: Buffer) => true,
  ): Promise<Result> {
    const entries = new LatestByKey();
    try {
      for await (const messages of this.read(this.note.from)) {
        const wanted = messages.filter(({ key }) => isWanted(key!));
        await entries.add(wanted.map(({ key, value }): Entry => [String(key), value && String(value)]));
      }
      return await work(entries);
    } finally {
      await entries.close();
    }
  }

  private async pass(entries: LatestByKey, pass: Pass): Promise<number> {
    let row: Row | undefined;
    let count = 0;
    for await (const block of entries.sorted()) {
      for (const [key, value] of block) {
        if (value === null) continue;
        const identity = key.slice(0, key.lastIndexOf("\n"));
        if (identity !== row?.identity) {
          if (row) await this.finish(row, pass);
          const isKeyed = identity[TAG_LENGTH] === KEYED;
          row = {
            identity,
            isKeyed,
            image: null,
            isWithheld: this.withholds,
            sentCount: 0,
            heldCount: 0,
            isHeld: false,
          };
          count++;
        }
        this.take(row, key, value, pass);
        await this.out.makeRoom();
      }
    }
    if (row) await this.finish(row, pass);
    return count;
  }

  private take(row: Row, key: string, value: string, pass: Pass): void {
    const [state, number] = [key[row.identity.length + 1], key.slice(row.identity.length + 2)];
    if (state === SENT) {
      if (row.isKeyed) row.image = value;
      else row.sentCount += Number(value);
      if (number && pass !== "add") this.store(key, null);
    } else if (Number(number) < this.heldFrom) {
      // Of a copy that was given up.
      if (pass === "remove") this.store(key, null);
    } else {
      row.isHeld = true;
      if (!row.isKeyed) row.heldCount += Number(value);
      if (pass !== "add") return;
      if (row.isKeyed) this.replay(row, value);
      this.store(key, null);
    }
  }

  /** The change keeps its place in the log, and gets the row that consumers hold as its before image. */
  private replay(row: Row, held: string): void {
    const [transactionLine, place, image] = held.split("\n");
    const [rowNumber, heldAction, isHalf] = JSON.parse(place) as [number, RowAction, boolean];
    const [before, after] = [row.image, image || null];
    if (before === null && after === null) return;
    const action = after === null ? DELETE : before !== null ? UPDATE : heldAction === READ ? READ : INSERT;
    const transaction = JSON.parse(transactionLine) as Transaction;
    const keyChange = isHalf && action !== UPDATE;
    const shown = before !== null && row.isWithheld ? (after ?? keyColumnsOf(row)) : before;
    row.isWithheld = false;
    this.out.publish(identityOf(row), {
      transaction,
      rowNumber,
      action,
      keyChange,
      now: Date.now(),
      before: shown,
      after,
    });
    this.store(`${row.identity}\n${SENT}`, (row.image = after));
  }

  private async finish(row: Row, pass: Pass): Promise<void> {
    const sentKey = `${row.identity}\n${SENT}`;
    const image = row.isKeyed ? row.image : identityOf(row);
    if (image !== null && this.isRemoved?.(image) === false) pass = "add up";
    if (row.isKeyed) {
      if (pass === "remove" && !row.isHeld && row.image !== null) {
        this.publishWhole(identityOf(row), DELETE, row.isWithheld ? keyColumnsOf(row) : row.image);
        this.store(sentKey, null);
      }
    } else if (pass !== "add" || row.isHeld) {
      const [sent, held] = [Math.max(0, row.sentCount), Math.max(0, row.heldCount)];
      const kept = pass === "add up" ? sent : Math.min(sent, held);
      for (let left = (pass === "add" ? held : sent) - kept; left > 0; left--) {
        this.publishWhole(null, pass === "add" ? READ : DELETE, identityOf(row));
        await this.out.makeRoom();
      }
      const count = pass === "add" ? held : kept;
      this.store(sentKey, count > 0 ? String(count) : null);
    }
    if (this.out.isCommitDue()) await this.out.commitSoFar();
  }

  private publishWhole(storedKey: string | null, action: RowAction, image: string): void {
    const [before, after] = action === DELETE ? [image, null] : [null, image];
    const place = { transaction: this.transaction!, rowNumber: 0, keyChange: false, now: Date.now() };
    this.out.publish(storedKey, { ...place, action, before, after });
  }

  private store(key: string, value: string | null): void {
    this.out.store(keyBytes.reset(key), value === null ? null : valueBytes.reset(value));
  }
}

const [keyBytes, valueBytes] = [new JsonBytes(), new JsonBytes()];
const identityOf = ({ identity }: Row): string => identity.slice(TAG_LENGTH + 1);
/** The stored key, without a merged table's shard. */
const keyColumnsOf = (row: Row): string =>
  identityOf(row).replace(/,"(cdc_shard|__dbz__physicalTableIdentifier)":"([^"\\]|\\.)*"\}$/, "}");
