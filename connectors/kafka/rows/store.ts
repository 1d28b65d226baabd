import { DELETE, NO_IMAGE, READ, type Transaction } from "../../../schemas/change.ts";
import type { ShardStep, Target } from "../../../schemas/sink.ts";
import { COMPACTED } from "../checkpoints.ts";
import type { Cluster } from "../cluster.ts";
import { copyAgain, type Origin } from "../errors.ts";
import type { Change, Format, RowWriter, StoredChange, StoredFormat } from "../formats/format.ts";
import { JsonBytes } from "../json-bytes.ts";
import { noteKeys, type Notes } from "../notes.ts";
import type { Outbox, OutgoingTopic } from "../outbox.ts";
import { partitionOf } from "../partitioner.ts";
import type { TopicSpec } from "../topics.ts";
import { expectSameIdentities, presentRow, withAlter } from "./alters.ts";
import { entryNumber, HELD, KEYED, KEYLESS, type RowsNote, SENT, shardTag, TAG_LENGTH, UNALTERED } from "./entries.ts";
import { type Publisher, Reconciliation } from "./reconcile.ts";
import { cannotTell, removalTest } from "./removed.ts";

/** A shard's step reads its whole partition, which the other shards of a merged table share. */
const MERGED_PARTITIONS = 8;
const LEAST_ENTRIES_TO_ADD_UP = 20_000;

export const rowsTopic = (name: string, merged: boolean, maxMessageBytes?: number): TopicSpec => ({
  name,
  partitions: merged ? MERGED_PARTITIONS : 1,
  ...COMPACTED,
  config: { ...COMPACTED.config, ...(maxMessageBytes && { "max.message.bytes": maxMessageBytes }) },
});

/** A shard's rows from an earlier format or topic miss what is sent now. If that comes back, they must fill no table. */
export function outdateOtherRows(notes: Notes, opened: { target: Target }[], own: (StoredRows | undefined)[]): void {
  const tags = new Set(opened.map(({ target }) => shardTag(target.shard)));
  const ownKeys = new Set(own.map((rows) => rows?.noteKey));
  for (const key of notes.keys(noteKeys.rows())) {
    const note = tags.has(key.slice(-TAG_LENGTH)) && !ownKeys.has(key) ? notes.get<RowsNote>(key) : undefined;
    if (!note?.alterations && !note?.copy?.alterations) continue;
    notes.set(key, { ...note, alterations: undefined, copy: note.copy && { ...note.copy, alterations: undefined } });
  }
}

/** One writer's access to one shard's entries in a rows topic. */
export class StoredRows {
  readonly tag: string;
  readonly noteKey: string;
  readonly partition: number;
  /** Whether the rows in hand wait for the cutover, in place of going to the table's topic. */
  holds = false;
  private nextNumber = 0;
  private hasRemovals = false;
  private transaction?: Transaction;
  private transactionLine = "";

  constructor(
    readonly to: OutgoingTopic,
    private readonly tableTopic: string,
    target: Target,
    readonly parts: { cluster: Cluster; outbox: Outbox; notes: Notes; format: Format },
  ) {
    this.tag = shardTag(target.shard);
    this.noteKey = noteKeys.rows(to.topic.name, this.tag);
    this.partition = this.note?.partition ?? partitionOf(JsonBytes.of(this.tag), to.topic.partitions);
  }

  get note(): RowsNote | undefined {
    return this.parts.notes.get(this.noteKey);
  }

  set note(note: RowsNote | undefined) {
    this.parts.notes.set(this.noteKey, note);
  }

  /** Entries without a key pile up as rows come and go, since compaction cannot cancel them. */
  get isDueToAddUp(): boolean {
    return this.hasRemovals && this.nextNumber >= (this.note?.addUpAt ?? LEAST_ENTRIES_TO_ADD_UP);
  }

  /** Takes the partition's end, whenever another writer may have had the shard. */
  continueFrom(end: number): void {
    this.nextNumber = Math.max(this.nextNumber, end);
  }

  /** Comes before each batch of the shard's rows. */
  expectRows({ phase, definition }: Target): void {
    let { note } = this;
    if (!note || note.isEmpty) this.note = note = { ...(note ?? this.newNote()), isEmpty: undefined };
    const { copy } = note;
    // A replayed change may disagree with the copied row, so only the cutover can say what it changed.
    const mayDisagree = phase === "catch-up" && definition.key.length > 0;
    this.holds = copy !== undefined && phase !== "streaming" && (copy.replaces || mayDisagree);
    if (copy && this.holds && copy.heldFrom === undefined) {
      this.note = { ...note, copy: { ...copy, heldFrom: this.nextNumber } };
    }
  }

  add(change: Change, messageKey: JsonBytes | null, { image, writeKey }: StoredFormat, origin: Origin): void {
    const { cells, before, after } = change;
    if (!messageKey) {
      if (before !== NO_IMAGE) this.count(change, before, "-1", image, origin);
      if (after !== NO_IMAGE) this.count(change, after, "1", image, origin);
      this.hasRemovals ||= before !== NO_IMAGE && !this.holds;
      return;
    }
    this.beginEntry(KEYED);
    if (writeKey) writeKey(key, messageKey, cells, change.action === DELETE ? before : after);
    else key.append(messageKey);
    if (this.holds) {
      key.ascii(this.heldEnding());
      value.raw(this.heldOpening(change));
    } else key.ascii(SENT_ENDING);
    if (change.action !== DELETE) image.write(value, cells, after);
    this.parts.outbox.add(this.to, this.partition, key, value.length > 0 ? value : null, origin);
  }

  /** Sends what the step means for consumers. That may take several transactions, and is safe to do again. */
  async apply(step: ShardStep, { image }: StoredFormat, publisher: Publisher): Promise<void> {
    const { note } = this;
    const shape = this.parts.notes.shapeOf(step.target.shard);
    const reconciliation = note && new Reconciliation(this, note, publisher, (note.shape ?? shape) !== shape);
    switch (step.action) {
      case "RESET":
        this.note =
          note && !note.isEmpty
            ? { shape, ...note, copy: { replaces: true, heldFrom: this.nextNumber, alterations: UNALTERED } }
            : { ...this.newNote(), alterations: note?.alterations, copy: { replaces: false, alterations: UNALTERED } };
        return;
      case "ALTER_TABLE": {
        if (!note || note.isEmpty) return;
        expectSameIdentities(step, this.parts.format);
        const earlier = (note.copy ?? note).alterations;
        const alterations = earlier && withAlter(earlier, step, image);
        this.note = note.copy ? { ...note, copy: { ...note.copy, alterations } } : { ...note, alterations };
        return;
      }
      case "DELETE_ROWS":
        if (note?.copy) throw cannotTell(step);
        return reconciliation?.deleteAll(step.transaction, removalTest(step));
      case "ADOPT":
        this.note = note && { ...note, alterations: undefined, copy: undefined };
        return;
      case "CUTOVER":
        await reconciliation?.cutOver(step.transaction);
        this.note = note && { ...note, shape, alterations: note.copy?.alterations, copy: undefined };
        return;
      default: {
        await reconciliation?.deleteAll(step.transaction);
        const stays = step.action === "CREATE_TABLE" || step.action === "TRUNCATE_TABLE";
        this.note = stays ? { ...this.newNote(), alterations: UNALTERED, isEmpty: true } : undefined;
      }
    }
  }

  /** Follows a RESET. Holds the rows of the table's earlier name as its copy, for the cutover to send. */
  async fill(step: ShardStep, from: StoredRows, { image, keyOf }: StoredFormat, publisher: Publisher): Promise<void> {
    const { note: earlier } = from;
    const alterations = earlier?.alterations;
    if (!alterations) throw copyAgain(step, "the rows that Kafka holds under its earlier name are not all exact");
    const note = this.note!;
    this.note = { ...note, copy: { ...note.copy!, heldFrom: this.nextNumber } };
    // If this is cut short, the next copy finds these entries and removes them.
    publisher.note(this.noteKey, this.note!);
    const hasKey = step.target.definition.key.length > 0;
    const opening = this.heldOpening({ transaction: step.transaction, rowNumber: 0, action: READ, keyChange: false });
    await new Reconciliation(from, earlier, publisher).forEachSent((stored, count) => {
      const row = image.fromMembers(presentRow(stored, alterations));
      this.beginEntry(hasKey ? KEYED : KEYLESS);
      key.raw((hasKey ? keyOf(row) : row) + this.heldEnding());
      publisher.store(key, value.reset(hasKey ? opening + row : count));
    });
  }

  async addUp(publisher: Publisher): Promise<void> {
    const note = this.note!;
    const { cluster } = this.parts;
    const place = { topic: this.to.topic.name, partition: this.partition };
    // Every row is written again, so nothing before that is needed.
    const from = await cluster.retrying(() => cluster.offset(place, "end"));
    const rows = await new Reconciliation(this, note, publisher).addUp();
    this.continueFrom(from);
    this.note = { ...note, from, addUpAt: this.nextNumber + Math.max(LEAST_ENTRIES_TO_ADD_UP, 4 * rows) };
    this.hasRemovals = false;
  }

  private newNote(): RowsNote {
    return { topic: this.tableTopic, partition: this.partition, from: this.nextNumber };
  }

  private count({ cells }: Change, firstCell: number, count: string, image: RowWriter, origin: Origin): void {
    this.beginEntry(KEYLESS);
    image.write(key, cells, firstCell);
    key.ascii(`\n${this.holds ? HELD : SENT}${entryNumber(this.nextNumber++)}`);
    value.ascii(count);
    this.parts.outbox.add(this.to, this.partition, key, value, origin);
  }

  private heldEnding(): string {
    return `\n${HELD}${entryNumber(this.nextNumber++)}`;
  }

  private heldOpening({
    transaction,
    rowNumber,
    action,
    keyChange,
  }: Omit<StoredChange, "now" | "before" | "after">): string {
    if (transaction !== this.transaction) {
      this.transaction = transaction;
      this.transactionLine = JSON.stringify({ ...transaction, withoutCascades: undefined });
    }
    return `${this.transactionLine}\n[${rowNumber},${action},${keyChange}]\n`;
  }

  private beginEntry(kind: string): void {
    key.length = value.length = 0;
    key.ascii(this.tag);
    key.ascii(kind);
  }
}

const SENT_ENDING = `\n${SENT}`;
const [key, value] = [new JsonBytes(), new JsonBytes(4096)];
