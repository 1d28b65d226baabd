import pLimit from "p-limit";
import { withCheckpoint } from "../../schemas/shard-records.ts";
import { Failure, messageOf } from "../../schemas/failure.ts";
import { groupBy } from "../../schemas/group-by.ts";
import { decodeCheckpoint, decodeShard, recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import type { RecordChanges } from "../../schemas/sink.ts";
import { type Shard, shardName } from "../../schemas/table.ts";
import { nowInMicroseconds } from "../../schemas/time.ts";
import { checkpointTopic } from "./checkpoints.ts";
import type { Partition } from "./kafkajs.ts";
import { noteKeys, type Notes } from "./notes.ts";
import type { SinkParts } from "./parts.ts";
import type { RowsNote } from "./rows/entries.ts";
import { sendOutsideTransaction } from "./send-batches.ts";
import { tableNameOf } from "./topic-names.ts";

const SEARCH_INTERVAL_MILLISECONDS = 30_000;
/** So that a search takes the same share of the time, however many topics there are. */
const MILLISECONDS_PER_PARTITION = 5;

/** How far a partition should reach, and how far it does. */
export interface Reach extends Partition {
  expected: number;
  found?: number;
}

export const lostMessages = (lost: { shard: Shard; topic: string }[]): Failure =>
  new Failure({
    kind: "resync",
    message: `Kafka's topic ${lost[0].topic} has lost committed messages, so the table is copied again.`,
    remedy: "None is needed for the rows. If nobody deleted the topic, give it three replicas and look at its brokers.",
    shards: lost.map(({ shard }) => shardName(shard)),
  });

/**
 * Finds the topics that end before what was committed to them, and notes their shards as lost. That is stored before
 * anything more is written, since new messages would hide the gap.
 */
export class Losses {
  private readonly inTurn = pLimit(1);
  private searchAt = 0;

  constructor(private readonly parts: SinkParts) {}

  /** Refuses a stream's commit that would move a lost shard on. A quiet table has no rows that could be refused. */
  async expectNone(owner: string, records: RecordChanges, notes: Notes): Promise<void> {
    const { checkpoints } = this.parts;
    const checkpointKey = recordKeys.checkpoint(owner);
    const checkpoint = records.get(checkpointKey);
    if (!checkpoint) return;
    this.searchIfDue();
    const moving = () =>
      [...checkpoints.notes.startingWith(noteKeys.lost()).keys()].flatMap((noteKey) => {
        const [topic, key] = [notes.get<string>(noteKey), noteKey.slice(noteKeys.lost().length)];
        const text = records.has(key) ? records.get(key) : checkpoints.records.get(key);
        if (!topic || !text) return [];
        const record = withCheckpoint(decodeShard(key, text), decodeCheckpoint(checkpointKey, checkpoint));
        return record.owner === owner && record.checkpoint && !record.retired ? { shard: record.shard, topic } : [];
      });
    if (moving().length === 0) return;
    // Another worker may have copied them since.
    await checkpoints.refresh();
    const lost = moving();
    if (lost.length > 0) throw lostMessages(lost);
  }

  private searchIfDue(): void {
    if (performance.now() < this.searchAt) return;
    this.searchAt = Infinity;
    const { checkpoints, cluster, log } = this.parts;
    this.search()
      .catch((error: unknown) => {
        if (!cluster.isClosed)
          log.warn({ error: messageOf(error) }, "Kafka's topics were not compared with the checkpoint");
      })
      .finally(() => {
        const interval = Math.max(SEARCH_INTERVAL_MILLISECONDS, checkpoints.notes.size * MILLISECONDS_PER_PARTITION);
        this.searchAt = performance.now() + interval;
      });
  }

  /** `seen` is what a writer knows better than the notes and the brokers do. */
  async search(topics?: string[], seen: Reach[] = []): Promise<void> {
    const { checkpoints } = this.parts;
    await checkpoints.refresh();
    const noted = (topics ?? [undefined]).flatMap((topic) => [...checkpoints.notes.startingWith(noteKeys.end(topic))]);
    const reaches = new Map<string, Reach>();
    for (const [key, end] of noted) {
      const [topic, partition] = key.split("/").slice(-2);
      reaches.set(key, { topic, partition: Number(partition), expected: Number(end) });
    }
    for (const reach of seen) reaches.set(noteKeys.end(reach.topic, reach.partition), reach);
    await this.measure([...reaches.values()].filter(({ found }) => found === undefined));
    const byTopic = [...groupBy(reaches.values(), ({ topic }) => topic).values()];
    const short = byTopic.filter((all) => all.some(({ expected, found = Infinity }) => found < expected));
    if (short.length === 0) return;
    await this.inTurn(async () => {
      const before = new Map(noted);
      await checkpoints.refresh();
      const isDealtWith = ({ topic, partition }: Reach) =>
        Number(checkpoints.notes.get(noteKeys.end(topic, partition)) ?? 0) <
        Number(before.get(noteKeys.end(topic, partition)) ?? 0);
      await this.note(short.filter((all) => !all.some(isDealtWith)));
    });
  }

  private async measure(reaches: Reach[]): Promise<void> {
    const { cluster, topics } = this.parts;
    if (reaches.length === 0) return;
    await cluster.retrying(async () => {
      const counts = await topics.partitionCounts([...new Set(reaches.map(({ topic }) => topic))]);
      const known = reaches.filter(({ topic }) => counts.has(topic));
      const existing = known.filter(({ topic, partition }) => partition < counts.get(topic)!);
      const ends = await cluster.offsets(existing, "end");
      for (const reach of known) reach.found = ends.get(reach.topic)?.[reach.partition] ?? 0;
    });
  }

  private async note(shortTopics: Reach[][]): Promise<void> {
    const { checkpoints, cluster, topics, names, log } = this.parts;
    const { shards, notes } = checkpoints;
    const tablesOf = (record: ShardRecord) =>
      record.tables.map(tableNameOf).flatMap((table) => {
        const { name, fallback } = names.table(table, "");
        return [name, fallback, names.rows(table)].map((topic) => ({ topic, record }));
      });
    const users = groupBy(shards.flatMap(tablesOf), ({ topic }) => topic);
    const changes = new Map<string, string | null>();
    for (const reaches of shortTopics) {
      const [{ topic }] = reaches;
      const isEmpty = reaches.every(({ found }) => found === 0);
      const [stem, period] = names.withoutPeriod(topic);
      // With rotation, the topics of past periods are there to be deleted.
      if (isEmpty && period && period !== names.period(nowInMicroseconds())) continue;
      const affected = (users.get(stem) ?? []).filter(({ record }) => record.phase !== "dropped");
      if (affected.length > 0 || topic === names.ddl) log.warn({ topic }, "A Kafka topic has lost committed messages");
      for (const { record } of affected) {
        changes.set(noteKeys.lost(recordKeys.shard(record.shard)), JSON.stringify(topic));
      }
      for (const [key, text] of notes.startingWith(noteKeys.rows())) {
        const note = JSON.parse(text) as RowsNote;
        const isRowsTopic = key.startsWith(noteKeys.rows(topic));
        // Consumers of a topic that begins anew begin anew too.
        if (isEmpty && (isRowsTopic || note.topic === topic)) changes.set(key, null);
        else if (isRowsTopic) {
          const found = reaches.find(({ partition }) => partition === note.partition)?.found ?? Infinity;
          changes.set(key, JSON.stringify({ ...note, from: Math.min(note.from, found) }));
        }
      }
    }
    // Last, so that a crash in between finds the loss again.
    for (const { topic, partition } of shortTopics.flat()) changes.set(noteKeys.end(topic, partition), null);
    await sendOutsideTransaction(cluster, await topics.open(checkpointTopic(names.checkpoints)), changes);
    await checkpoints.refresh();
  }
}
