import pLimit from "p-limit";
import { readTableRecords } from "../../schemas/shard-records.ts";
import { messageOf } from "../../schemas/failure.ts";
import type { Sink } from "../../schemas/sink.ts";
import type { Microseconds } from "../../schemas/time.ts";
import { COMPACTED } from "./checkpoints.ts";
import type { SinkParts } from "./parts.ts";
import { sendOutsideTransaction } from "./send-batches.ts";
import { tableNameOf } from "./topic-names.ts";
import { isTopic, partitionsOf, type Topic, type TopicSpec } from "./topics.ts";

const SHORTEST_INTERVAL_MILLISECONDS = 1000;
/** Each round decodes every shard's record, so a large pipeline has fewer. */
const MILLISECONDS_PER_SHARD = 5;

export const watermarkTopic = (name: string): TopicSpec => ({ name, partitions: 1, ...COMPACTED });

/**
 * Publishes, for each table, the time up to which all its shards are complete, and the offsets below which those changes
 * lie. It states only what is committed, so it is true whoever says it and needs neither a transaction nor fencing.
 */
export class Watermarks {
  private readonly published = new Map<string, Microseconds>();
  private topic?: Topic;
  private interval = SHORTEST_INTERVAL_MILLISECONDS;
  private timer?: NodeJS.Timeout;
  private readonly inTurn = pLimit(1);
  private closed = false;

  constructor(
    private readonly parts: SinkParts,
    private readonly records: Pick<Sink, "readRecords">,
  ) {}

  /** A round follows every commit within the interval. */
  schedule(): void {
    if (this.timer || this.closed) return;
    this.timer = setTimeout(() => void this.inTurn(() => this.round()), this.interval).unref();
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private async round(): Promise<void> {
    this.timer = undefined;
    try {
      await this.publish();
    } catch (error) {
      this.topic = undefined;
      if (!this.closed) this.parts.log.warn({ error: messageOf(error) }, "Kafka's watermarks were not published");
    }
  }

  private async publish(): Promise<void> {
    const { cluster, topics, names, zone } = this.parts;
    const shardRecords = [...(await readTableRecords(this.records))];
    const shardCount = shardRecords.reduce((sum, [, { shards }]) => sum + shards.length, 0);
    this.interval = Math.max(SHORTEST_INTERVAL_MILLISECONDS, shardCount * MILLISECONDS_PER_SHARD);
    const advanced = shardRecords.flatMap(([name, { watermark = 0 }]) =>
      watermark > (this.published.get(name) ?? 0) ? [{ name, table: tableNameOf(name), watermark }] : [],
    );
    if (advanced.length === 0) return;

    const found = await topics.find(
      advanced.map(({ table, watermark }) => names.table(table, names.period(watermark))),
    );
    const partitions = [...new Map(found.filter(isTopic).map((topic) => [topic.name, topic])).values()].flatMap(
      partitionsOf,
    );
    const offsets = await cluster.retrying(() => cluster.offsets(partitions, "end"));

    const to = (this.topic ??= await topics.open(watermarkTopic(names.watermarks)));
    const messages = new Map<string, string>();
    advanced.forEach(({ table, watermark }, index) => {
      const topic = found[index];
      if (topic instanceof Error) return;
      const key = { Schema: table.schema, Table: table.table };
      const place = topic ? { Topic: topic.name, Offsets: offsets.get(topic.name) } : { Topic: null, Offsets: [] };
      const value = { ...key, Watermark: zone.format(watermark), Microseconds: watermark, ...place };
      messages.set(JSON.stringify(key), JSON.stringify(value));
    });
    await sendOutsideTransaction(cluster, to, messages);
    for (const { name, watermark } of advanced) this.published.set(name, watermark);
  }
}
