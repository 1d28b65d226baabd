/** Blobs, in one partition of a compacted topic. An id is the message's offset, a colon and its key. */
import { randomUUID } from "node:crypto";
import type { Blobs } from "../../schemas/sink.ts";
import { COMPACTED, expectCompacted } from "./checkpoints.ts";
import type { Cluster } from "./cluster.ts";
import { isKafkaError } from "./errors.ts";
import { fetchBatches, readCommitted } from "./fetch.ts";
import { JsonBytes } from "./json-bytes.ts";
import { RecordBatch } from "./record-batch.ts";
import { type SealedBatch, sendBatches, sendOutsideTransaction } from "./send-batches.ts";
import { type Topic, type Topics, type TopicSpec } from "./topics.ts";

export const blobsTopic = (name: string): TopicSpec => ({ name, partitions: 1, ...COMPACTED });

export class KafkaBlobs implements Blobs {
  private topic: Topic | undefined;
  /** By key: what the last fetch brought beside the blob that it was for. */
  private fetched = new Map<string, Buffer | null>();

  constructor(
    private readonly cluster: Cluster,
    private readonly topics: Topics,
    private readonly name: string,
  ) {}

  async put(bytes: Buffer): Promise<string> {
    await this.open();
    const [key, value] = [randomUUID(), new JsonBytes(bytes.length)];
    value.length = bytes.copy(value.bytes);
    const batch = new RecordBatch(this.name, 0, undefined);
    batch.add(JsonBytes.of(key), value);
    const sealed: SealedBatch = { ...this.partition, batch, bytes: await batch.seal("none") };
    await sendBatches(this.cluster, null, [sealed]).catch((error: unknown) => {
      this.topic = undefined;
      throw error;
    });
    return `${sealed.offset}:${key}`;
  }

  async get(id: string): Promise<Buffer | undefined> {
    const [offset, key] = id.split(":");
    if (this.fetched.has(key)) return this.fetched.get(key) ?? undefined;
    const fetch = async () => {
      if (!(await this.topics.exists(this.name))) return [];
      return fetchBatches(this.cluster, this.partition, Number(offset), "uncommitted").catch((error: unknown) => {
        if (isKafkaError(error, "OFFSET_OUT_OF_RANGE")) return [];
        throw error;
      });
    };
    const messages = (await this.cluster.retrying(fetch)).flatMap(({ messages }) => messages);
    this.fetched = new Map(messages.map((message) => [String(message.key), message.value]));
    return messages.find((message) => String(message.key) === key && message.value)?.value ?? undefined;
  }

  delete(ids: string[]): Promise<void> {
    return this.deleteKeys(ids.map((id) => id.split(":")[1]));
  }

  async clear(): Promise<void> {
    const { cluster, partition } = this;
    if (!(await cluster.retrying(() => this.topics.exists(this.name)))) return;
    const first = await cluster.retrying(() => cluster.offset(partition, "first"));
    const keys = new Set<string>();
    for await (const messages of readCommitted(cluster, partition, first)) {
      for (const { key, value } of messages) keys[value ? "add" : "delete"](String(key));
    }
    await this.deleteKeys([...keys]);
  }

  private get partition() {
    return { topic: this.name, partition: 0 };
  }

  private async deleteKeys(keys: string[]): Promise<void> {
    this.fetched.clear();
    await sendOutsideTransaction(this.cluster, await this.open(), new Map(keys.map((key) => [key, null])));
  }

  private async open(): Promise<Topic> {
    const topic = this.topic ?? (await this.topics.open(blobsTopic(this.name)));
    expectCompacted(topic);
    return (this.topic = topic);
  }
}
