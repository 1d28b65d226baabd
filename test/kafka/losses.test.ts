import { beforeAll, expect, test } from "vitest";
import {
  batchOf,
  definitionOf,
  insert,
  read,
  targetOf,
  transactionOf,
} from "../../connectors/conformance/batch-builder.ts";
import { encodeRecord, recordKeys } from "../../schemas/ledger.ts";
import type { Target } from "../../schemas/sink.ts";
import { qualifiedName, shardName } from "../../schemas/table.ts";
import { sharedKafka } from "../servers/shared.ts";
import { eventually } from "../support/eventually.ts";
import { kafkaClient, readCommitted } from "./consumer.ts";
import { mirrorsOf } from "./mirror.ts";
import { kafkaAdmin, kafkaPipeline } from "./support.ts";

let brokers: string[];
beforeAll(async () => {
  ({ brokers } = await sharedKafka());
});

const users = targetOf(definitionOf("crm", "user"));
const notes = targetOf(definitionOf("crm", "note"));
const CHECKPOINT = new Map([[recordKeys.checkpoint("stream"), encodeRecord({ generation: 1, watermark: 0 })]]);

function recordOf({ shard, definition }: Target, owner = "stream"): [string, string] {
  const progress = { phase: "streaming", position: { resume: "1", through: "1" }, watermark: 0, copiedAt: 1 };
  const record = { shard, tables: [qualifiedName(definition)], owner, generation: 1, ...progress };
  return [recordKeys.shard(shard), encodeRecord(record)];
}

/** A pipeline that has committed three rows of each target. */
async function delivered(targets: Target[], settings = {}) {
  const pipeline = kafkaPipeline(brokers, settings);
  const stream = await pipeline.writer();
  await stream.write(
    batchOf(
      transactionOf(1),
      targets.flatMap((target) => ["1", "2", "3"].map((id) => insert(target, [id, "a"]))),
    ),
  );
  await stream.commit(new Map([...targets.map((target) => recordOf(target)), ...CHECKPOINT]));
  const admin = await kafkaAdmin(brokers);
  async function removeTopic(start: string) {
    const matching = async () => (await admin.listTopics()).filter((name) => name.startsWith(pipeline.prefix + start));
    await admin.deleteTopics({ topics: await matching() });
    await eventually(async () => (await matching()).length === 0);
  }
  return { ...pipeline, stream, admin, removeTopic };
}

const lost = ({ shard }: Target) => ({ kind: "resync", shards: [shardName(shard)] });
const deliver = async (writer: any, target: Target, id = "4") => {
  await writer.write(batchOf(transactionOf(2), [insert(target, [id, "a"])]));
  await writer.commit(new Map());
};

async function resync(writer: any, target: Target, ids: string[]) {
  const [backfill, transaction] = [{ ...target, phase: "backfill" as const }, transactionOf(3)];
  await writer.apply({ action: "RESET", target: backfill, transaction, first: false });
  await writer.write(
    batchOf(
      transaction,
      ids.map((id) => read(backfill, [id, "a"])),
    ),
  );
  await writer.commit(new Map());
  await writer.apply({ action: "CUTOVER", target, transaction });
  await writer.commit(CHECKPOINT);
}

test("a quiet table whose topic was deleted is copied again, and the others go on", async () => {
  const { prefix, writer, removeTopic } = await delivered([users, notes], { format: "debezium" });
  await removeTopic("crm.user");
  const stream = await writer();
  await eventually(() => expect(stream.commit(CHECKPOINT)).rejects.toMatchObject(lost(users)));

  const without = await writer();
  await without.commit(new Map([recordOf(users, "idle"), ...CHECKPOINT]));
  await deliver(without, notes);
  await resync(await writer("copy"), users, ["1", "3"]);
  await without.commit(new Map([recordOf(users), ...CHECKPOINT]));
  await deliver(without, users);
  expect(mirrorsOf(await readCommitted(brokers, `${prefix}crm.user`)).counted).toEqual(["1 a", "3 a", "4 a"]);
});

test("consumers are not told to move rows that their topic has lost", async () => {
  const { writer, removeTopic } = await delivered([users]);
  await removeTopic("crm.user");
  const stream = await writer();
  await stream.apply({
    action: "RENAME_TABLE",
    target: users,
    to: notes,
    transaction: transactionOf(2),
    statement: "",
  });
  await expect(stream.commit(new Map())).rejects.toMatchObject(lost(users));
});

test("one shard's resync does not hide a merged topic's loss from the other", async () => {
  const [east, west] = ["east", "west"].map((source) => ({
    ...users,
    merged: true,
    shard: { ...users.shard, source },
  }));
  const { writer, removeTopic } = await delivered([east, west]);
  await removeTopic("crm.user");
  await resync(await writer("copy"), east, [..."123456789"]);
  await deliver(await writer(), east);
  await expect(deliver(await writer(), west)).rejects.toMatchObject(lost(west));
});

test("a running writer commits nothing to a topic that has become shorter", async () => {
  const { prefix, stream, admin, writer, removeTopic } = await delivered([users]);
  const topic = `${prefix}crm.user`;
  await removeTopic("crm.user");
  await admin.createTopics({ waitForLeaders: false, topics: [{ topic, numPartitions: 1, replicationFactor: 1 }] });
  const producer = kafkaClient(brokers).producer({ allowAutoTopicCreation: false });
  await producer.connect();
  await eventually(() => producer.send({ topic, messages: [{ value: "{}" }] }));
  await producer.disconnect();
  await stream.write(
    batchOf(
      transactionOf(2),
      [..."456789"].map((id) => insert(users, [id, "a"])),
    ),
  );
  await expect(stream.commit(new Map())).rejects.toThrow();
  await expect(deliver(await writer(), users)).rejects.toMatchObject(lost(users));
});

test("a deleted rows topic is noticed, and a past period's topic may be deleted", async () => {
  const kept = await delivered([users], { format: "canal" });
  await kept.removeTopic("_tunnel.bank.events.rows.");
  await expect(deliver(await kept.writer(), users)).rejects.toMatchObject(lost(users));

  const rotated = await delivered([users], { topicRotation: "1d" });
  await rotated.removeTopic("crm.user.20260115");
  await deliver(await rotated.writer(), users);
  expect(await readCommitted(brokers, `${rotated.prefix}crm.user.20260115`)).toHaveLength(1);
});
