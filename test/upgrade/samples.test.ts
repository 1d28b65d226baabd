/** The samples that `npm run fixtures` has made since release 0.1.0, opened by today's code. */
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { readCommitted } from "../kafka/consumer.ts";
import { startKafka } from "../servers/kafka.ts";
import { startMysql } from "../servers/mysql.ts";
import { run } from "../servers/process.ts";
import { sharedPostgres, sharedTemporal } from "../servers/shared.ts";
import { testDatabase } from "../sources/postgres/database.ts";
import { eventually } from "../support/eventually.ts";
import { queryMysql } from "../support/mysql.ts";
import { historiesIn, replayFailures } from "../support/replay.ts";
import { createTunnel } from "../support/tunnel.ts";
import { ask, withWarehouse } from "../warehouse/reading.ts";
import { restoreTopics } from "./topics.ts";
import { ANYWHERE, copyWarehouse } from "./warehouse.ts";

const FIXTURES = join(import.meta.dirname, "../fixtures");
const linesOf = (text: string) =>
  text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

describe.for(readdirSync(FIXTURES).filter((name) => name !== "0.1.0"))("the sample %s", (name) => {
  const folder = mkdtempSync(join(tmpdir(), "tunnel-fixture-"));
  const read = (file: string) => readFileSync(join(folder, file), "utf8");
  beforeAll(() => void execFileSync("tar", ["-xzf", join(FIXTURES, name, "stored.tgz"), "-C", folder]));
  afterAll(() => rmSync(folder, { recursive: true }));

  test("its workflows replay", async () => {
    const histories = historiesIn(read("histories.jsonl"));
    const types = histories.map(
      ({ history }) => history.events![0].workflowExecutionStartedEventAttributes!.workflowType!.name,
    );
    expect(new Set(types)).toEqual(new Set(["pipeline", "table", "stream", "verify", "nightly"]));
    expect(await replayFailures(histories)).toEqual([]);
  });

  test("its pipeline goes on from all that the sinks hold, and copies nothing again", async () => {
    const { pipeline, settings, flashback } = JSON.parse(read("stored.json"));
    const [source, kafka, postgres, temporal] = await Promise.all([
      startMysql({ gtid: true }),
      startKafka(),
      sharedPostgres(),
      sharedTemporal(),
    ]);
    for (const { stop } of [source, kafka]) onTestFinished(stop);
    const [target, topics] = [await testDatabase(postgres), JSON.parse(read("topics.json"))];
    await queryMysql(source.url, read("source.sql"));
    await run(join(postgres.bin, "psql"), [
      "--set=ON_ERROR_STOP=1",
      `--file=${join(folder, "target.sql")}`,
      target.url,
    ]);
    await restoreTopics(kafka.brokers, topics);
    vi.stubEnv("SOURCE_URL", source.url).stubEnv("TARGET_URL", target.url).stubEnv("KAFKA_BROKER", kafka.brokers[0]);
    const tunnel = await createTunnel(temporal, settings);
    onTestFinished(() => tunnel.close());
    copyWarehouse(folder, tunnel.folder, ANYWHERE, tunnel.folder);
    for (const file of ["hook.mjs", "tunnel-records"])
      cpSync(join(folder, file), join(tunnel.folder, file), { recursive: true });

    const column = async (sql: string) => (await target.sql(sql)).flat();
    expect(await column("SELECT original FROM data_tunnel.originals_v1")).toEqual([JSON.stringify("客户\0")]);
    expect(await tunnel.command("flashback", pipeline, "shop.item", `--at=${flashback.at}`)).toEqual(flashback.rows);
    // A copy would remove this row.
    await target.sql("INSERT INTO shop.item (id) VALUES (99)");
    await queryMysql(
      source.url,
      `USE shop; DELETE FROM item WHERE id = 1; DELETE FROM user_0; INSERT INTO user_1 VALUES (2, '558');
       INSERT INTO supplier VALUES ('b', '101'); TRUNCATE heir; INSERT INTO heir VALUES (2, '559')`,
    );
    tunnel.startWorker();
    await tunnel.startWorkflow(pipeline);
    await eventually(
      async () => {
        const { tables } = await tunnel.status(pipeline);
        const others = tables.filter(({ phase }) => phase !== "streaming");
        expect(others).toMatchObject(Array(5).fill({ table: "shop.heir", phase: "paused" }));
      },
      { timeout: 40_000 },
    );
    await tunnel.signal(pipeline, "resume");
    await tunnel.wait(pipeline, 40);

    expect(await column("SELECT id FROM shop.item ORDER BY id")).toEqual(["4", "99"]);
    expect(await column("SELECT original FROM data_tunnel.originals_v1")).toEqual([]);
    expect(await column("SELECT DISTINCT cdc_shard FROM shop.user")).toEqual(["crm/shop.user_1"]);
    expect(await column("SELECT phone FROM shop.heir")).toEqual(["****"]);
    expect(await column("SELECT phone FROM shop.supplier ORDER BY 1")).toEqual(["100", "101"]);

    async function published(table: string) {
      const { topic, end } = topics.find(({ topic }) => topic === `${pipeline}.${table}`);
      return (await readCommitted(kafka.brokers, topic, end)).flatMap(({ value }) => value ?? []);
    }
    expect(await published("shop.part")).toMatchObject([{ Action: "DELETE", Before: { id: "10", item_id: "1" } }]);
    expect(await published("shop.visit")).toMatchObject([{ Action: "DELETE", Before: { id: "20" } }]);
    expect(await published("dbz.shop.heir")).toMatchObject([
      { before: { id: 1 } },
      { after: { id: 2, phone: "****" } },
    ]);

    const hooked = linesOf(readFileSync(join(tunnel.folder, "hook.jsonl"), "utf8"));
    expect(hooked.map(({ Action, Table }) => `${Table} ${Action}`).sort()).toEqual([
      ...["heir INSERT", "heir TRUNCATE_TABLE", "item DELETE", "part DELETE"],
      ...["supplier INSERT", "user DELETE", "user INSERT", "visit DELETE"],
    ]);
    await withWarehouse(tunnel, pipeline, "lake", async (lake) => {
      expect(String(await ask(lake, "SELECT id FROM shop.chg_part WHERE cdc_action = 'D'"))).toBe("10");
      expect(String(await ask(lake, "SELECT id FROM shop.zip_item ORDER BY id"))).toBe("1,2,4");
    });
  });
});
