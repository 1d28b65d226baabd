import { createRequire } from "node:module";
import { decompress } from "@mongodb-js/zstd";
import { Kafka, logLevel } from "kafkajs";
import { decompressFrame } from "lz4-napi";
import { uncompress } from "snappy";

const load = createRequire(import.meta.url);
const Batch = load("kafkajs/src/consumer/batch");
const Broker = load("kafkajs/src/broker");
const ConnectionPool = load("kafkajs/src/network/connectionPool");
const socketFactory = load("kafkajs/src/network/socketFactory")();

const { CompressionCodecs, CompressionTypes } = load("kafkajs");
CompressionCodecs[CompressionTypes.Snappy] = () => ({ decompress: uncompress });
CompressionCodecs[CompressionTypes.LZ4] = () => ({ decompress: decompressFrame });
CompressionCodecs[CompressionTypes.ZSTD] = () => ({ decompress });

export const kafkaClient = (brokers: string[]) =>
  new Kafka({ brokers, logLevel: logLevel.NOTHING, retry: { initialRetryTime: 10, retries: 12 } });

export interface Message {
  partition: number;
  offset: number;
  key: string | null;
  keyBytes: Buffer | null;
  /** Parsed when it is first read. Undefined for Avro. */
  value: any;
  /** The value as it was sent. */
  bytes: Buffer | null;
}

async function withBroker<Result>(host: string, port: number, work: (broker: any) => Promise<Result>) {
  const logger = kafkaClient([`${host}:${port}`]).logger();
  const timeouts = { connectionTimeout: 10_000, requestTimeout: 30_000 };
  const connectionPool = new ConnectionPool({ host, port, logger, socketFactory, ...timeouts });
  const broker = new Broker({ connectionPool, logger, allowAutoTopicCreation: false });
  try {
    await broker.connect();
    return await work(broker);
  } finally {
    await broker.disconnect();
  }
}

async function readPartition(broker: any, topic: string, partition: number, from: number, messages: Message[]) {
  for (let fetchOffset = from, maxWaitTime = 0; ;) {
    const partitions = [{ partition, fetchOffset, maxBytes: 8 << 20 }];
    const reply = await broker.fetch({ isolationLevel: 1, maxWaitTime, topics: [{ topic, partitions }] });
    const [fetched] = reply.responses[0].partitions;
    if (fetched.messages.length === 0) {
      if (maxWaitTime > 0 || fetched.lastStableOffset === fetched.highWatermark) return;
      // A commit is marked in one partition after another.
      maxWaitTime = 300;
      continue;
    }
    for (const { offset, key, value } of new Batch(topic, fetchOffset, fetched).messages) {
      let parsed: unknown;
      messages.push({
        partition,
        offset: Number(offset),
        key: key && String(key),
        keyBytes: key,
        get value() {
          return (parsed ??= value?.[0] === 0 ? undefined : JSON.parse(value));
        },
        bytes: value,
      });
    }
    fetchOffset = Number(fetched.messages.at(-1).offset) + 1;
  }
}

/**
 * All that a `read_committed` consumer gets from a topic now, partition by partition. It decodes and filters with the
 * `kafkajs` consumer's own code, and spares the wait for a consumer group.
 */
export async function readCommitted([address]: string[], topic: string, from = 0): Promise<Message[]> {
  const [host, port] = address.split(":");
  const messages: Message[] = [];
  try {
    const { brokers, topicMetadata } = await withBroker<any>(host, Number(port), (broker) => broker.metadata([topic]));
    for (const { partitionId, leader } of topicMetadata[0].partitionMetadata.sort(
      (a, b) => a.partitionId - b.partitionId,
    )) {
      const { host, port } = brokers.find(({ nodeId }) => nodeId === leader);
      await withBroker(host, port, (broker) => readPartition(broker, topic, partitionId, from, messages));
    }
  } catch (error: any) {
    if (error.type !== "UNKNOWN_TOPIC_OR_PARTITION") throw error;
  }
  return messages;
}
