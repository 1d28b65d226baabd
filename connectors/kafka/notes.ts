import { decodeShard, recordKeys } from "../../schemas/ledger.ts";
import type { Shard } from "../../schemas/table.ts";
import type { CheckpointReader } from "./checkpoints.ts";

/** Starts the keys in the checkpoint topic that are the sink's own, and none of the pipeline's records. */
export const NOTES = "_kafka/";

/** A stored format. Each value is JSON. */
export const noteKeys = {
  /** The offset that the partition had reached at the last commit to it. */
  end: (topic?: string, partition?: number) =>
    `${NOTES}end/${topic === undefined ? "" : `${topic}/${partition ?? ""}`}`,
  /** The topic that lost messages of the shard with this record, which has not been copied again since. */
  lost: (shardRecordKey = "") => `${NOTES}lost/${shardRecordKey}`,
  /** A `SchemasNote`. */
  schemas: (delivery: string) => `${NOTES}schemas/${delivery}`,
  /** A `RowsNote`. */
  rows: (rowsTopic?: string, shardTag = "") =>
    `${NOTES}rows/${rowsTopic === undefined ? "" : `${rowsTopic}/${shardTag}`}`,
};

/** The notes as one writer sees them: the stored ones, under those that its next commit will carry. */
export class Notes {
  readonly pending = new Map<string, string | null>();
  /** Committed at `offset`, which the reader may not have reached. */
  private readonly recent = new Map<string, { text: string | null; offset: number }>();
  private lastOffset = 0;

  constructor(private readonly stored: CheckpointReader) {}

  get<Value>(key: string): Value | undefined {
    const recent = this.recent.get(key);
    const committed = recent && recent.offset > this.stored.offset ? recent.text : this.stored.notes.get(key);
    const text = this.pending.has(key) ? this.pending.get(key) : committed;
    return text ? (JSON.parse(text) as Value) : undefined;
  }

  /** Of the stored notes. */
  keys(prefix: string): Iterable<string> {
    return this.stored.notes.startingWith(prefix).keys();
  }

  /** Undefined deletes the note. */
  set(key: string, value: unknown): void {
    if (value !== undefined || this.get(key) !== undefined) this.pending.set(key, JSON.stringify(value) ?? null);
  }

  /** Names the transforms in the shard's committed record, with their code. Empty if it has none. */
  shapeOf(shard: Shard): string {
    const key = recordKeys.shard(shard);
    const text = this.stored.records.get(key);
    const { shape = "", code = "" } = text ? decodeShard(key, text) : {};
    return shape + code;
  }

  committed(offset: number): void {
    if (this.stored.offset >= this.lastOffset) this.recent.clear();
    for (const [key, text] of this.pending) this.recent.set(key, { text, offset });
    this.lastOffset = offset;
    this.pending.clear();
  }
}
