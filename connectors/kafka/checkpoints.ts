/** The pipeline's records, in one partition of a compacted topic: the key and the value as UTF-8. */
import pLimit from "p-limit";
import { Failure } from "../../schemas/failure.ts";
import { decodeShard, recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import { PrefixMap } from "../../schemas/prefix-map.ts";
import type { Cluster } from "./cluster.ts";
import { isKafkaError, KafkaError } from "./errors.ts";
import { fetchBatches } from "./fetch.ts";
import type { Partition } from "./kafkajs.ts";
import { NOTES } from "./notes.ts";
import type { FetchedBatch } from "./record-batch.ts";
import type { Topic, Topics, TopicSpec } from "./topics.ts";

/** Compaction keeps deletions and transaction markers for a day. A reader that was away for long may have missed some. */
const FRESH_MILLISECONDS = 3_600_000;

export const COMPACTED = {
  config: { "cleanup.policy": "compact" },
  // Small segments let compaction keep the topic short. Confluent Cloud takes none under 50 MiB.
  preferences: {
    "segment.bytes": 64 << 20,
    "segment.ms": 4 * 3_600_000,
    "delete.retention.ms": 86_400_000,
  },
};

/** Comes with a transaction's first messages to any partitions, and lists those as JSON. It is no record. */
export const PARTITIONS_KEY = "_partitions";

export const checkpointTopic = (name: string): TopicSpec => ({
  name,
  partitions: 1,
  config: COMPACTED.config,
  preferences: { ...COMPACTED.preferences, "max.message.bytes": 4 << 20 },
});

/** Retention would delete what is kept of a table that has not changed for a while. */
export function expectCompacted({ name, cleanupPolicy = "compact" }: Topic): void {
  if (cleanupPolicy === "compact") return;
  throw new Failure({
    kind: "retry",
    message: `Kafka's topic ${name} holds the pipeline's state, and its cleanup.policy is ${cleanupPolicy}.`,
    remedy: "Set its cleanup.policy to compact.",
  });
}

/** Kafka confirms a commit before it marks it in the partitions. Readers go by the mark, so a writer waits for it. Returns the offset after the mark. */
export function untilCommitShows(cluster: Cluster, topic: string, producerId: string, offset: number): Promise<number> {
  return cluster.retrying(async () => {
    for (let advanced = true; advanced;) {
      advanced = false;
      for (const batch of await fetchBatches(cluster, { topic, partition: 0 }, offset, "uncommitted")) {
        if (batch.outcome && batch.producerId === producerId) return batch.nextOffset;
        [offset, advanced] = [batch.nextOffset, true];
      }
    }
    throw new KafkaError("COMMIT_UNMARKED", `Kafka has not yet marked a commit in topic ${topic}.`, true);
  });
}

/** What the topic holds up to `offset`. */
class Contents {
  readonly records = new PrefixMap();
  readonly notes = new PrefixMap();
  readonly undecided = new Map<string, FetchedBatch["messages"][]>();

  constructor(public offset: number) {}

  apply({ producerId, outcome, messages, nextOffset }: FetchedBatch): void {
    this.offset = nextOffset;
    if (producerId !== undefined) {
      const batches = this.undecided.get(producerId) ?? [];
      batches.push(messages);
      if (outcome) this.undecided.delete(producerId);
      else this.undecided.set(producerId, batches);
      if (outcome !== "commit") return;
      messages = batches.flat();
    }
    for (const message of messages) {
      const key = String(message.key);
      const values = key.startsWith(NOTES) ? this.notes : this.records;
      if (!message.value) values.delete(key);
      else if (key !== PARTITIONS_KEY) values.set(key, message.value.toString());
    }
  }
}

/**
 * Follows the topic, and reads only what is new at each call. It reads uncommitted and applies each transaction at its
 * marker: a `read_committed` reader would stop at any other owner's open transaction, a dead one's included.
 */
export class CheckpointReader {
  private contents = new Contents(0);
  private readAt = -Infinity;
  private readonly inTurn = pLimit(1);
  private queued?: Promise<void>;

  constructor(
    private readonly cluster: Cluster,
    private readonly topics: Topics,
    private readonly topic: string,
  ) {}

  /** As of the last `refresh`, or later. */
  get records(): PrefixMap {
    return this.contents.records;
  }

  get shards(): ShardRecord[] {
    return [...this.records.startingWith(recordKeys.shards())].map((stored) => decodeShard(...stored));
  }

  get offset(): number {
    return this.contents.offset;
  }

  get notes(): PrefixMap {
    return this.contents.notes;
  }

  /** The partitions of a commit that the producer has sent here, if no marker follows it. */
  async unmarked(producerId: string): Promise<Partition[]> {
    await this.refresh();
    const messages = this.contents.undecided.get(producerId)?.flat();
    if (!messages) return [];
    const lists = messages.filter(({ key }) => String(key) === PARTITIONS_KEY);
    return [
      { topic: this.topic, partition: 0 },
      ...lists.flatMap(({ value }) => JSON.parse(String(value)) as Partition[]),
    ];
  }

  /** Takes in every commit that was done before the call. */
  refresh(): Promise<void> {
    // A pass that has begun may have missed a commit, so callers share the next one.
    return (this.queued ??= this.inTurn(() => {
      this.queued = undefined;
      return this.cluster.retrying(() => this.catchUp());
    }));
  }

  private async catchUp(): Promise<void> {
    try {
      const begunAt = performance.now();
      let { contents } = this;
      if (begunAt - this.readAt > FRESH_MILLISECONDS) {
        if (!(await this.topics.exists(this.topic))) return void (this.contents = new Contents(0));
        contents = new Contents(await this.offsetAt("first"));
      }
      await this.readToEnd(contents);
      [this.contents, this.readAt] = [contents, begunAt];
    } catch (error) {
      if (isKafkaError(error, "UNKNOWN_TOPIC_OR_PARTITION", "OFFSET_OUT_OF_RANGE")) this.readAt = -Infinity;
      throw error;
    }
  }

  private async readToEnd(contents: Contents): Promise<void> {
    const { cluster, topic } = this;
    // Compaction drops a record in favour of a later one, so a long read must also reach what was written during it.
    for (let fetches = Infinity; fetches > 1;) {
      const end = await this.offsetAt("end");
      if (end < contents.offset)
        throw new KafkaError("OFFSET_OUT_OF_RANGE", `Kafka's topic ${topic} was replaced.`, true);
      for (fetches = 0; contents.offset < end; fetches++) {
        const batches = await fetchBatches(cluster, { topic, partition: 0 }, contents.offset, "uncommitted");
        for (const batch of batches) contents.apply(batch);
      }
    }
  }

  private offsetAt(which: "first" | "end"): Promise<number> {
    return this.cluster.offset({ topic: this.topic, partition: 0 }, which);
  }
}
