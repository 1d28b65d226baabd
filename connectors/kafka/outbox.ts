import { blame, KafkaError, type Origin } from "./errors.ts";
import { JsonBytes } from "./json-bytes.ts";
import { RECORD_OVERHEAD, RecordBatch } from "./record-batch.ts";
import type { Topic } from "./topics.ts";

const FULL_BATCH_BYTES = 1_000_000;
const FIRST_CAPACITY = 1024;
/** Fresh memory for each batch of a backlog would cost a fifth of its time, in page faults and collections. */
const SPARE_BYTES = 16 << 20;
/** A broker answers a request beyond its socket.request.max.bytes (100 MB) only by closing the connection. */
const LARGEST_MESSAGE_BYTES = 64 << 20;

/** A topic with the batch that each partition is filling. */
export class OutgoingTopic {
  readonly filling: (RecordBatch | undefined)[];
  readonly batchBytes: number;

  constructor(readonly topic: Topic) {
    this.filling = new Array<undefined>(topic.partitions).fill(undefined);
    // The margin is for data that grows when it is compressed.
    this.batchBytes = Math.min(FULL_BATCH_BYTES, Math.floor(topic.maxMessageBytes * 0.9));
  }
}

/** Messages that are not sent yet. A message too large to share a batch gets its own, so that a refusal names it. */
export class Outbox {
  byteLength = 0;
  readonly batches: RecordBatch[] = [];
  private readonly spare: JsonBytes[] = [];
  private spareBytes = 0;
  private readonly inUse = new Set<OutgoingTopic>();

  add(to: OutgoingTopic, partition: number, key: JsonBytes | null, value: JsonBytes | null, origin?: Origin): void {
    const size = RECORD_OVERHEAD + (key ? key.length : 0) + (value ? value.length : 0);
    let batch = to.filling[partition];
    if (batch === undefined || batch.buffer.length + size > to.batchBytes) {
      if (size > LARGEST_MESSAGE_BYTES) throw blame(tooLarge(size, to.topic.name), origin);
      const capacity = Math.max(size, batch ? Math.min(to.batchBytes, batch.buffer.length * 2) : FIRST_CAPACITY);
      const buffer = this.takeSpare() ?? new JsonBytes(capacity);
      batch = to.filling[partition] = new RecordBatch(to.topic.name, partition, origin && { ...origin }, buffer);
      this.batches.push(batch);
      this.inUse.add(to);
    }
    batch.add(key, value);
    this.byteLength += size;
  }

  /** Every batch, those of one partition in order. */
  take(): RecordBatch[] {
    for (const { filling } of this.inUse) filling.fill(undefined);
    this.inUse.clear();
    this.byteLength = 0;
    return this.batches.splice(0);
  }

  /** Takes back the buffer of a batch that its broker has confirmed. */
  reuse({ buffer }: RecordBatch): void {
    if (this.spareBytes + buffer.bytes.length > SPARE_BYTES) return;
    this.spare.push(buffer);
    this.spareBytes += buffer.bytes.length;
  }

  private takeSpare(): JsonBytes | undefined {
    const buffer = this.spare.pop();
    this.spareBytes -= buffer?.bytes.length ?? 0;
    return buffer;
  }
}

export const tooLarge = (size: number, topic: string): KafkaError =>
  new KafkaError("MESSAGE_TOO_LARGE", `A message of about ${size} bytes is too large for Kafka's topic ${topic}.`);
