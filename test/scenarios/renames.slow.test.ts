import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createClient } from "@redis/client";
import { expect, test } from "vitest";
import { readCommitted } from "../kafka/consumer.ts";
import { mirrorsOf } from "../kafka/mirror.ts";
import { sharedKafka, sharedValkey } from "../servers/shared.ts";
import { eventually } from "../support/eventually.ts";
import { queryMysql } from "../support/mysql.ts";
import { replication } from "./sinks.ts";

const WAIT_SECONDS = Number(process.env.TUNNEL_TEST_WAIT ?? 120);

const PLUGIN = `import { appendFileSync } from "node:fs";
export default () => ({
  movesRows: true,
  write: async (changes) => appendFileSync("changes", changes.map(({ record }) => JSON.stringify(record) + "\\n").join("")),
});`;

const filled = (table: string, value: number) =>
  `CREATE TABLE ${table} (id INT PRIMARY KEY, v INT); INSERT INTO ${table} VALUES (1, ${value}), (2, ${value});`;

/** Runs statements, and expects each to be applied in these sinks to every name that it leaves changed. */
function judging(pipeline: Awaited<ReturnType<typeof replication>>, sinks: string[]) {
  return async (...newNames: string[]) => {
    await pipeline.tunnel.wait(pipeline.name, WAIT_SECONDS);
    await pipeline.expectEqual(pipeline.name);
    for (const sink of sinks) {
      expect.soft(await pipeline.resyncs(sink as never), sink).toEqual([]);
      const applied = (await pipeline.audit(sink as never)).filter(({ outcome }) => outcome.includes("applied"));
      const tables = applied.map(({ table }) => table!.split(".")[1]);
      expect
        .soft(
          newNames.filter((table) => !tables.includes(table)),
          `copied into ${sink}`,
        )
        .toEqual([]);
    }
  };
}

test("a renamed table takes its rows along, however the sink keeps it", async () => {
  const { brokers } = await sharedKafka();
  const pipeline = await replication({
    to: ["ods", "mart"],
    others: {
      hook: { type: "plugin", module: "./hook.mjs" },
      told: { type: "kafka", brokers, topicPrefix: "told.", movesRows: true },
    },
    files: { "hook.mjs": PLUGIN },
    rules: (name) => [
      { match: `${name}_x.part_*`, as: `${name}_x.parts` },
      { match: `${name}_x.ledger*`, mode: { ods: "history", mart: "soft-delete" } },
    ],
  });
  const { name, run, tunnel, onMart } = pipeline;
  const x = `${name}_x`;
  const onOds = (sql: string) => queryMysql(pipeline.target.url, sql);
  const expectMoved = judging(pipeline, ["ods", "mart", "hook", "told"]);
  const child = (table: string, parent: string) =>
    `CREATE TABLE ${table} (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES ${parent} (id) ON DELETE CASCADE);
     INSERT INTO ${table} VALUES (1, 1), (2, 2), (3, 3), (4, 4);`;
  await run(`CREATE DATABASE ${x}; ${filled("blue", 1)} ${filled("green", 2)} ${filled("top", 3)}
    INSERT INTO top VALUES (3, 3), (4, 4); ${child("middle", "top")} ${child("leaf", "middle")}
    CREATE TABLE odd (id INT PRIMARY KEY, v TEXT); INSERT INTO odd VALUES (1, 'a\\0'), (2, 'b\\0');
    ${["part_1", "part_2", "ledger", "mine"].map((table, at) => filled(`${x}.${table}`, at)).join("")}`);
  await pipeline.start(WAIT_SECONDS);
  await onOds(`ALTER TABLE ${x}.mine ADD note INT`);

  await run(`RENAME TABLE blue TO spare, green TO blue, spare TO green; DELETE FROM blue WHERE id = 1;
    RENAME TABLE odd TO odder; DELETE FROM odder WHERE id = 1;
    RENAME TABLE top TO summit; DELETE FROM summit WHERE id = 1;
    RENAME TABLE middle TO center; DELETE FROM summit WHERE id = 2;
    RENAME TABLE leaf TO twig; DELETE FROM summit WHERE id = 3;
    USE ${x}; RENAME TABLE part_1 TO part_3, part_2 TO retired; UPDATE part_3 SET v = 9 WHERE id = 1;
    RENAME TABLE ledger TO ledger_2; DELETE FROM ledger_2 WHERE id = 1;
    RENAME TABLE mine TO ours; USE ${name}`);
  await expectMoved("blue", "green", "odder", "summit", "center", "twig", "part_3", "retired", "ledger_2", "ours");
  for (const on of [onOds, onMart]) {
    expect
      .soft(await on(`SELECT cdc_shard, v FROM ${x}.parts ORDER BY id`))
      .toEqual([9, 0].map((v) => ({ cdc_shard: `crm/${x}.part_3`, v })));
    expect.soft(await on(`SELECT v FROM ${x}.retired`)).toEqual([{ v: 1 }, { v: 1 }]);
    expect.soft(await on(`SELECT v FROM ${x}.ours`)).toEqual([{ v: 3 }, { v: 3 }]);
    expect.soft(await on(`SELECT DISTINCT id FROM ${x}.ledger_2 ORDER BY id`)).toEqual([{ id: 1 }, { id: 2 }]);
  }
  expect.soft((await tunnel.run("verify", name, "--sink", "ods")).code).toBe(0);
  expect
    .soft(await onMart(`SELECT table_name, original FROM data_tunnel.originals_v1 WHERE table_name LIKE '${name}.%'`))
    .toEqual([{ table_name: `${name}.odder`, original: '"b\\u0000"' }]);

  const [tables, aside] = [new Map(), new Map()];
  for (const line of readFileSync(join(tunnel.folder, "changes"), "utf8").trim().split("\n")) {
    const { Schema, Table, Action, Before, After, To, From } = JSON.parse(line);
    if (Schema !== name) continue;
    if (To) aside.set(Table, tables.get(Table));
    if (Action === "RESET" || Action === "RENAME_TABLE") tables.set(Table, new Map());
    if (From) tables.set(Table, aside.get(From.Table));
    if (Before) tables.get(Table).delete(Before.id);
    if (After) tables.get(Table).set(After.id, Object.values(After).map(String));
  }
  for (const table of ["blue", "green", "odder", "center", "twig"]) {
    const [rows] = await run(`SELECT * FROM ${table}`);
    expect
      .soft([...tables.get(table).values()], table)
      .toEqual((rows as object[]).map((row) => Object.values(row).map(String)));
  }
  const told = await readCommitted(brokers, `told.${name}.odder`);
  expect
    .soft([...new Set(told.map(({ value }) => `${value.Action} ${value.From?.Table ?? ""}`))])
    .toEqual(["RESET ", "MOVE_IN odd", "DELETE "]);
});

test("Kafka's other formats and the Redis cache follow renames and dropped partitions", async () => {
  const [{ brokers }, { url }] = await Promise.all([sharedKafka(), sharedValkey()]);
  const formats = ["debezium", "canal"];
  const pipeline = await replication({
    others: {
      ...Object.fromEntries(
        formats.map((format) => [format, { type: "kafka", brokers, format, topicPrefix: `${format}.` }]),
      ),
      copied: { type: "kafka", brokers, topicPrefix: "copied.", deletesRows: false },
      cache: {
        type: "plugin",
        module: join(import.meta.dirname, "../../examples/plugins/redis-cache.ts"),
        options: { url },
      },
    },
  });
  const { name, run } = pipeline;
  await run(`${filled("blue", 1)} ${filled("green", 2)} ${filled("plain", 3)}
    CREATE TABLE guests (id BIGINT, nick VARCHAR(9), PRIMARY KEY (id, nick)) PARTITION BY RANGE COLUMNS (id, nick) (
      PARTITION early VALUES LESS THAN (9007199254740993, 'm'), PARTITION late VALUES LESS THAN (MAXVALUE, MAXVALUE));
    INSERT INTO guests VALUES (9007199254740992, 'zoe'), (9007199254740993, 'Émile'), (9007199254740993, 'Max');
    CREATE TABLE shops (zone CHAR(2), n INT) PARTITION BY LIST COLUMNS (zone) (PARTITION a VALUES IN ('eu'), PARTITION b VALUES IN ('us'));
    INSERT INTO shops VALUES ('eu', 1), ('eu', 1), ('us', 2)`);
  await pipeline.start(WAIT_SECONDS);
  await run(`RENAME TABLE blue TO spare, green TO blue, spare TO green; DELETE FROM blue WHERE id = 1;
    ALTER TABLE plain ADD tier INT DEFAULT 4; RENAME TABLE plain TO tiered;
    ALTER TABLE guests DROP PARTITION early; ALTER TABLE shops TRUNCATE PARTITION a; RENAME TABLE shops TO stores`);
  await judging(pipeline, [...formats, "cache"])("blue", "green", "tiered", "guests", "stores");

  const expected = { blue: ["2 2"], green: ["1 1", "2 1"], plain: [], tiered: ["1 3 4", "2 3 4"], stores: ["us 2"] };
  const redis = await createClient({ url }).connect();
  for (const [table, rows] of Object.entries({ ...expected, guests: [expect.stringMatching(/ Max$/)] })) {
    for (const format of formats) {
      const { counted } = mirrorsOf(await readCommitted(brokers, `${format}.${name}.${table}`));
      expect.soft(counted, `${table} in ${format}`).toEqual(rows);
    }
    const cached = Object.entries(await redis.hGetAll(`cache:${name}.${table}`)).map(([field, value]) =>
      Object.values(JSON.parse(field.startsWith("[") ? value : field)).join(" "),
    );
    expect.soft(cached.sort(), `${table} in Redis`).toEqual(rows);
  }
  redis.destroy();
  const actions = async (table: string) =>
    (await readCommitted(brokers, `copied.${name}.${table}`)).map(({ value }) => value.Action).slice(-3);
  expect(await actions("tiered")).toEqual(["READ", "READ", "CUTOVER"]);
  expect(await actions("guests")).toEqual(["RESET", "READ", "CUTOVER"]);
});

test("a rename needs no copy after a kill, a stop or a pause", async () => {
  const pipeline = await replication({ to: ["ods", "lake"] });
  const { name, run, tunnel } = pipeline;
  const expectMoved = judging(pipeline, ["ods", "lake"]);
  await run(["a", "b", "c", "log"].map(filled).join(""));
  await (await pipeline.start(WAIT_SECONDS)).end("SIGTERM");

  await run(`RENAME TABLE a TO a2; UPDATE a2 SET v = 7; RENAME TABLE a2 TO a; DELETE FROM a WHERE id = 1;
    RENAME TABLE a TO a3; RENAME TABLE b TO t, c TO b, t TO c; RENAME TABLE c TO c2, b TO c, a3 TO b; INSERT INTO b VALUES (5, 5)`);
  const killed = tunnel.startWorker();
  const isUnderWay = async () => (await pipeline.audit()).some(({ outcome }) => outcome === "applied");
  await expect.poll(isUnderWay, { timeout: WAIT_SECONDS * 1000, interval: 50 }).toBe(true);
  await killed.end("SIGKILL");
  tunnel.startWorker();
  await expectMoved("a2", "a3", "c2");

  await tunnel.command("stop", name);
  await run(`RENAME TABLE log TO log_1; CREATE TABLE log LIKE log_1; INSERT INTO log VALUES (9, 9);
    RENAME TABLE c TO d; RENAME TABLE d TO e; DELETE FROM e WHERE id = 1`);
  await tunnel.command("start", name);
  await expectMoved("log_1", "d", "e");

  await tunnel.command("pause", name, `${name}.e`);
  await run("RENAME TABLE e TO f; INSERT INTO f VALUES (6, 6)");
  await eventually(async () =>
    expect(JSON.stringify(await tunnel.tableStatus(name, `${name}.f`, "ods"))).toContain(`${name}.e`),
  );
  await tunnel.command("resume", name, `${name}.e`);
  await expectMoved("f");
});

test("under `hold`, a rename waits for approval and needs no copy", async () => {
  const pipeline = await replication({ pipeline: { schemaChanges: "hold" } });
  const { name, run, tunnel } = pipeline;
  await run(filled("a", 1));
  await pipeline.start(WAIT_SECONDS);
  await run("RENAME TABLE a TO b; DELETE FROM b WHERE id = 1");
  await eventually(async () => expect((await tunnel.tableStatus(name, `${name}.a`))?.phase).toBe("held"));
  expect(await pipeline.targetTables()).toEqual([{ schema: name, table: "a" }]);
  await tunnel.command("approve", name, `${name}.a`);
  await judging(pipeline, ["ods"])("b");
});
