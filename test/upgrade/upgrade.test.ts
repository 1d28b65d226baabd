/** What release 0.1.0 stored, opened by today's code. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { requestsIn } from "../../workers/handover.ts";
import { kafkaClient, readCommitted } from "../kafka/consumer.ts";
import { startMysql } from "../servers/mysql.ts";
import { sharedKafka, sharedTemporal } from "../servers/shared.ts";
import { eventually } from "../support/eventually.ts";
import { queryMysql } from "../support/mysql.ts";
import { historiesIn, replayFailures } from "../support/replay.ts";
import { createTunnel } from "../support/tunnel.ts";
import { ask, withWarehouse } from "../warehouse/reading.ts";
import { ANYWHERE, copyWarehouse } from "./warehouse.ts";

const FIXTURE = join(import.meta.dirname, "../fixtures/0.1.0");

describe("release 0.1.0", () => {
  const read = (file: string) => readFileSync(join(FIXTURE, file), "utf8");

  const recorded = historiesIn(read("histories.jsonl"));
  const startOf = ({ history }: (typeof recorded)[number]) =>
    history.events![0].workflowExecutionStartedEventAttributes!;
  const ofType = (...types: string[]) => recorded.filter((each) => types.includes(startOf(each).workflowType!.name!));
  const continued = ofType("pipeline").find((each) => startOf(each).continuedExecutionRunId)!;

  test("its verify and nightly workflows replay", async () => {
    expect(ofType("verify", "nightly")).toHaveLength(2);
    expect(await replayFailures(ofType("verify", "nightly"))).toEqual([]);
  });

  test("what its pipeline was asked for is read from its history", () => {
    const [table, sink] = ["shop.user", "ods"];
    expect(requestsIn(continued.history.events!)).toMatchObject({
      isStopping: false,
      commands: [
        { name: "throttle", throttle: { rowsPerSecond: 1000 } },
        { name: "resync", scope: { table, sink }, at: expect.closeTo(Date.parse("2026-12-26T11:33:30Z"), -5) },
        { name: "pause", scope: { table: "shop.item" } },
        { name: "resume", scope: { table: undefined } },
        { name: "resume", scope: { table: "shop.item" } },
      ],
    });
  });

  test("its running pipeline is handed over, keeps its pauses, and copies nothing again", async () => {
    const { pipeline, settings, flashback, kafka } = JSON.parse(read("stored.json"));
    const [source, target, { brokers }, temporal] = await Promise.all([
      startMysql({ gtid: true }),
      startMysql(),
      sharedKafka(),
      sharedTemporal(),
    ]);
    for (const server of [source, target]) onTestFinished(server.stop);
    await queryMysql(source.url, read("source.sql"));
    await queryMysql(target.url, read("target.sql"));
    const [admin, producer] = [kafkaClient(brokers).admin(), kafkaClient(brokers).producer()];
    await admin.createTopics({
      topics: [{ topic: kafka.topic, numPartitions: 1, configEntries: [{ name: "cleanup.policy", value: "compact" }] }],
    });
    await producer.connect();
    await producer.send({
      topic: kafka.topic,
      messages: Object.entries(kafka.checkpoints).map(([key, value]) => ({
        key,
        value: value ? JSON.stringify(value) : null,
      })),
    });
    await Promise.all([admin.disconnect(), producer.disconnect()]);
    vi.stubEnv("SOURCE_URL", source.url).stubEnv("TARGET_URL", target.url).stubEnv("KAFKA_BROKER", brokers[0]);
    const tunnel = await createTunnel(temporal, settings);
    onTestFinished(() => tunnel.close());
    copyWarehouse(FIXTURE, tunnel.folder, ANYWHERE, tunnel.folder);

    // A copy would remove this row.
    await queryMysql(target.url, "INSERT INTO shop.item (id) VALUES (99)");
    await queryMysql(source.url, "INSERT INTO shop.item (id) VALUES (5); INSERT INTO shop.user_1 VALUES (2, '557')");
    // Its workflows as it left them: one pause is in the state, and another has only reached a table.
    const { client, taskQueue } = tunnel;
    const state = JSON.parse(String(startOf(continued).input!.payloads![1].data));
    state.shards.find(({ table }: any) => table === "shop.item").lanes.find(({ sink }: any) => sink === "ods").paused =
      true;
    await client.workflow.start("pipeline", { workflowId: pipeline, taskQueue, args: [pipeline, state] });
    const user = await client.workflow.start("table", {
      workflowId: `${pipeline}/shop.user`,
      taskQueue,
      args: [{ lanes: [] }],
    });
    await user.signal("pause", { sink: "events" });
    await eventually(async () => (await client.workflow.count(`TaskQueue = "${taskQueue}"`)).count === 2);
    tunnel.startWorker();
    await eventually(async () => {
      const { tables } = await tunnel.status(pipeline);
      expect(tables.filter(({ phase }) => phase !== "streaming")).toMatchObject([
        { table: "shop.item", sink: "ods", phase: "paused" },
        { table: "shop.user", sink: "events", phase: "paused" },
      ]);
    });
    await tunnel.signal(pipeline, "resume");
    await tunnel.wait(pipeline);

    const column = async (sql: string) => (await queryMysql(target.url, sql)).flatMap(Object.values);
    expect(await column("SELECT id FROM shop.item ORDER BY id")).toEqual([1, 4, 5, 99]);
    expect(await column("SELECT phone FROM shop.user")).toEqual(["****", "****", "****"]);
    const published = await readCommitted(brokers, `${pipeline}.shop.item`);
    expect(published.map(({ value }) => value)).toMatchObject([{ Action: "INSERT", After: { id: "5", tier: "3" } }]);
    const rows = await tunnel.command("flashback", pipeline, "shop.item", `--at=${flashback.at}`);
    expect(rows.filter(({ id }: any) => id !== "5")).toEqual(flashback.rows);
    await withWarehouse(tunnel, pipeline, "lake", async (lake) => {
      await eventually(
        async () => String(await ask(lake, "SELECT cdc_action FROM shop.chg_item WHERE id = 5")) === "I",
      );
      expect(String(await ask(lake, "SELECT COUNT(*) FROM shop.zip_item"))).toBe("3");
    });
  });
});
