/** Saves Kafka's topics as compaction would leave them, and restores them with their offsets, which the sink's notes name. */
import { kafkaClient, readCommitted } from "../kafka/consumer.ts";

/** It has one partition. Keys and values are in base64. */
interface SavedTopic {
  topic: string;
  isCompacted: boolean;
  end: number;
  messages: [offset: number, key: string | undefined, value: string | undefined][];
}

export async function saveTopics(brokers: string[], prefix: string): Promise<SavedTopic[]> {
  const [admin, saved] = [kafkaClient(brokers).admin(), [] as SavedTopic[]];
  for (const topic of (await admin.listTopics()).filter((name) => name.startsWith(prefix)).sort()) {
    const [{ high }] = await admin.fetchTopicOffsets(topic);
    const isCompacted = /_tunnel\..*(?<!\.ddl)$/.test(topic);
    const all = await readCommitted(brokers, topic);
    const lastOfKeys = new Set(new Map(all.map((message) => [message.key, message])).values());
    // Of any other topic, the pipeline needs only the length.
    const kept = isCompacted ? all.filter((message) => lastOfKeys.has(message)) : all.slice(-1);
    const messages = kept.map(({ offset, keyBytes, bytes }) => [
      offset,
      keyBytes?.toString("base64"),
      bytes?.toString("base64"),
    ]);
    saved.push({ topic, isCompacted, end: Number(high), messages } as SavedTopic);
  }
  await admin.disconnect();
  return saved;
}

/** An offset with no message gets a copy of the next one, or of the last. */
export async function restoreTopics(brokers: string[], saved: SavedTopic[]): Promise<void> {
  const [admin, producer] = [kafkaClient(brokers).admin(), kafkaClient(brokers).producer()];
  await admin.createTopics({
    topics: saved.map(({ topic, isCompacted }) => ({
      topic,
      numPartitions: 1,
      configEntries: [{ name: "cleanup.policy", value: isCompacted ? "compact" : "delete" }],
    })),
  });
  await producer.connect();
  for (const { topic, end, messages } of saved.filter(({ messages }) => messages.length > 0)) {
    const filled = Array.from({ length: end }, (_, offset) => {
      const [, ...texts] = messages.find(([at]) => at >= offset) ?? messages.at(-1)!;
      const [key, value] = texts.map((text) => (typeof text === "string" ? Buffer.from(text, "base64") : null));
      return { key, value };
    });
    await producer.send({ topic, messages: filled });
  }
  await Promise.all([admin.disconnect(), producer.disconnect()]);
}
