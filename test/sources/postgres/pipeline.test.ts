/** A PostgreSQL source through the real workflows. Every sink is judged by the source's own rows. */
import { createConnection } from "mysql2/promise";
import { expect, onTestFinished, test } from "vitest";
import { statusText } from "../../../cli/status.ts";
import { metric } from "../../pipeline/metrics.ts";
import { freePort } from "../../servers/ports.ts";
import { sharedMysql, sharedPostgres, sharedTemporal } from "../../servers/shared.ts";
import { eventually } from "../../support/eventually.ts";
import { createTunnel } from "../../support/tunnel.ts";
import { uniqueName } from "../../support/unique-name.ts";
import { flashbackRows, withWarehouse } from "../../warehouse/reading.ts";
import { type Database, testDatabase } from "./database.ts";
import { insertValues, LARGE, VALUES_TABLE, VALUES_TYPES } from "./values.ts";

const CREATED = `SELECT pubname FROM pg_publication
  UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()`;
const rowsIn = ({ sql }: Database, table: string) => sql(`SELECT t::text FROM ${table} t ORDER BY t::text COLLATE "C"`);
const typesIn = ({ sql }: Database, table: string) =>
  sql(
    `SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '${table}'::regclass AND attnum > 0 ORDER BY attnum`,
  );

async function tunnelFrom(shop: Database, sinks: object, settings: object) {
  const name = uniqueName("dock");
  const tunnel = await createTunnel(await sharedTemporal(), {
    connections: { shop: { type: "postgres", url: shop.url }, ...sinks },
    pipelines: { [name]: { from: "shop", to: Object.keys(sinks), ...settings } },
  });
  onTestFinished(() => tunnel.close());
  const verify = () =>
    tunnel.client.workflow.execute("verify", {
      workflowId: `${name}/verify`,
      taskQueue: tunnel.taskQueue,
      args: [name],
    });
  return { tunnel, name, verify };
}

test("keeps rows and types from PostgreSQL to PostgreSQL, and holds the log for no longer than a sink needs it", async () => {
  const server = await sharedPostgres();
  const [shop, fresh, restored] = [await testDatabase(server), await testDatabase(server), await testDatabase(server)];
  await shop.sql(`${VALUES_TYPES}; ${VALUES_TABLE}; ${insertValues(1)}
    CREATE TABLE bare AS TABLE vals; ALTER TABLE bare REPLICA IDENTITY FULL;
    CREATE TABLE docs (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), n integer UNIQUE, body text);
    INSERT INTO docs (n, body) SELECT generate_series(1, 30), ${LARGE}; CREATE SCHEMA other; CREATE TABLE other.busy (id integer)`);
  // As from `pg_dump --schema-only`.
  await restored.sql(`${VALUES_TYPES}; ${VALUES_TABLE}`);
  const { tunnel, name, verify } = await tunnelFrom(
    shop,
    { fresh: { type: "postgres", url: fresh.url }, restored: { type: "postgres", url: restored.url } },
    { tables: [{ match: "public.*" }], backfill: { chunkRows: 10 } },
  );
  const { pipelines } = await tunnel.command("check");
  expect(pipelines[0].problems).toContainEqual(
    expect.objectContaining({ message: expect.stringMatching(/no max_slot_wal_keep_size/) }),
  );
  expect(await shop.sql(CREATED)).toEqual([]);

  async function expectEqual(...tables: string[]) {
    await tunnel.wait(name);
    for (const table of tables) {
      for (const sink of [fresh, restored]) expect(await rowsIn(sink, table), table).toEqual(await rowsIn(shop, table));
    }
  }
  const port = await freePort();
  tunnel.startWorker(`--metrics-port=${port}`);
  await tunnel.startWorkflow(name);
  await expectEqual("vals", "bare", "docs");
  expect(await typesIn(fresh, "vals")).toEqual(await typesIn(shop, "vals"));

  await shop.sql(`${insertValues(11)} UPDATE vals SET c1 = 5 WHERE id < 3; DELETE FROM vals WHERE id = 3;
    INSERT INTO bare TABLE vals; DELETE FROM bare WHERE id IN (1, 12); UPDATE bare SET id = id + 100;
    UPDATE docs SET n = NULL WHERE n = 1; UPDATE docs SET n = 1 WHERE n = 2; UPDATE docs SET id = gen_random_uuid() WHERE n = 3`);
  await shop.sql("ALTER TABLE docs ADD tags inet[] NOT NULL DEFAULT '{10.0.0.1}'; ALTER TABLE docs RENAME n TO number");
  await shop.sql("CREATE TABLE late (id integer PRIMARY KEY); INSERT INTO late VALUES (1)");
  await shop.sql("ALTER TYPE mood ADD VALUE 'new' AFTER 'fine'");
  await shop.sql("UPDATE vals SET c27 = 'new' WHERE id = 1; ALTER TABLE docs ADD m temper DEFAULT 'new'");
  await expectEqual("vals", "bare", "docs", "late");
  const labels = "SELECT enum_range(NULL::mood)";
  for (const sink of [fresh, restored]) expect(await sink.sql(labels)).toEqual(await shop.sql(labels));
  expect((await tunnel.run("audit", name)).stdout).not.toMatch(/resynced/);
  expect(await verify()).toMatchObject({ equal: true, findings: [] });

  await tunnel.command("pause", name, "--sink", "restored");
  await eventually(async () => (await tunnel.tableStatus(name, "public.late", "restored"))?.phase === "paused");
  await shop.sql(
    `INSERT INTO late VALUES (2); TRUNCATE late; INSERT INTO late VALUES (3); INSERT INTO other.busy SELECT generate_series(1, 100000)`,
  );
  await shop.sql("ALTER TABLE docs ALTER number TYPE bigint USING number * 2");
  const held = async () => (await tunnel.status(name)).heldLogBytes!.shop;
  await eventually(async () => (await held()) > 6e6);
  expect(statusText(await tunnel.status(name))).toMatch(/shop holds \d+ MB of its log/);
  expect(await metric(port, "tunnel_held_log_bytes", { source: "shop" })).toBeGreaterThan(6e6);
  await shop.sql("ALTER TYPE mood RENAME VALUE 'fine' TO 'good'; INSERT INTO bare (id, c27) VALUES (0, 'good')");
  for (const each of [shop, restored]) await each.sql("ALTER TYPE pair ADD ATTRIBUTE c date");
  await tunnel.command("resume", name);
  await expectEqual("vals", "bare", "docs", "late");
  expect(await typesIn(fresh, "vals")).toEqual(await typesIn(shop, "vals"));
  const slot = `SELECT pg_current_wal_lsn() - restart_lsn < 3e6 FROM pg_replication_slots WHERE database = current_database() AND NOT temporary`;
  await eventually(async () => expect(await shop.sql("CHECKPOINT").then(() => shop.sql(slot))).toEqual([["t"]]), {
    interval: 500,
  });
});

test("delivers only later changes to MySQL and a warehouse, with values that they have no type for", async () => {
  const [shop, mysql] = [await testDatabase(await sharedPostgres()), await sharedMysql("target")];
  const target = await createConnection({ uri: mysql.url, dateStrings: true, rowsAsArray: true });
  onTestFinished(() => target.query(`DROP DATABASE IF EXISTS ${shop.name}`).then(() => target.end()));
  await shop.sql(`CREATE TABLE orders (id integer PRIMARY KEY, total numeric(9,2), at timestamptz(3), paid boolean);
    INSERT INTO orders VALUES (0)`);
  const { tunnel, name } = await tunnelFrom(
    shop,
    { my: { type: "mysql", url: mysql.url }, lake: { type: "duckdb", path: "./lake", syncInterval: "1s" } },
    { tables: [{ match: "public.*", as: `${shop.name}.*` }], backfill: false },
  );
  await tunnel.startWorkerInProcess();
  await tunnel.command("start", name);
  await shop.sql(
    `INSERT INTO orders VALUES (1); TRUNCATE orders; INSERT INTO orders SELECT n, n, '2024-01-01 01:00+01', false FROM generate_series(2, 4) n`,
  );
  await shop.sql(
    "UPDATE orders SET paid = true WHERE id = 2; UPDATE orders SET id = 5 WHERE id = 3; DELETE FROM orders WHERE id = 4",
  );
  await shop.sql("CREATE TABLE late (id integer PRIMARY KEY); INSERT INTO late VALUES (1)");
  const instant = new Date(Date.now() + 1).toISOString();
  await tunnel.wait(name);
  const at = "2024-01-01 00:00:00.000";
  expect((await target.query(`SELECT * FROM ${shop.name}.orders ORDER BY id`))[0]).toEqual([
    [2, "2.00", at, 1],
    [5, "3.00", at, 0],
  ]);
  expect((await target.query(`SELECT * FROM ${shop.name}.late`))[0]).toEqual([[1]]);
  async function flashback(time: string) {
    const { stdout, stderr } = await tunnel.run("flashback", name, `${shop.name}.orders`, "--at", time, "--csv");
    return stderr || stdout.trim().split(/\r?\n/).slice(1).sort();
  }
  expect(await flashback(instant)).toEqual([`2,2.00,${at},1`, `5,3.00,${at},0`]);

  await shop.sql(
    "UPDATE orders SET total = 'NaN', at = CASE id WHEN 2 THEN 'infinity' ELSE timestamptz '0044-03-15 BC' END",
  );
  const later = new Date(Date.now() + 1).toISOString();
  await tunnel.wait(name);
  expect((await target.query(`SELECT total, at FROM ${shop.name}.orders`))[0]).toEqual([
    [null, null],
    [null, null],
  ]);
  expect(await flashback(later)).toEqual(["2,NaN,infinity,1", "5,NaN,0044-03-15 00:00:00.000 BC,0"]);
});

test("a warehouse that was behind refuses the times after a change that the log does not show", async () => {
  const [shop, copy] = [await testDatabase(await sharedPostgres()), await testDatabase(await sharedPostgres())];
  const changes = {
    converted: "ALTER TABLE converted ALTER id TYPE integer USING 3 - id; UPDATE converted SET n = 3 WHERE id = 1",
    widened: "ALTER TABLE widened ALTER n TYPE bigint USING n * 100",
    emptied: "TRUNCATE emptied_1; INSERT INTO emptied VALUES (1, 5)",
  };
  const tables = Object.keys(changes);
  await shop.sql(`CREATE TABLE converted (id integer PRIMARY KEY, n integer UNIQUE); CREATE TABLE widened (LIKE converted INCLUDING ALL);
    CREATE TABLE emptied (id integer PRIMARY KEY, n integer) PARTITION BY RANGE (id); CREATE TABLE emptied_1 PARTITION OF emptied DEFAULT;
    CREATE TABLE busy (id serial PRIMARY KEY, body text); ALTER TABLE busy REPLICA IDENTITY FULL;
    ${tables.map((table) => `INSERT INTO ${table} VALUES (1, 1), (2, 2);`).join("")}`);
  const { tunnel, name } = await tunnelFrom(
    shop,
    { copy: { type: "postgres", url: copy.url }, lake: { type: "duckdb", path: "./lake", syncInterval: "1s" } },
    { tables: ["public.*"] },
  );
  const worker = tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  const before = Date.now() * 1000;
  await tunnel.wait(name);
  await worker.end("SIGTERM");

  for (const text of Object.values(changes)) await shop.sql(text);
  await shop.sql("INSERT INTO converted VALUES (3, 2)");
  const after = (Date.now() + 1) * 1000;
  // Later commits, in several batches, would take the watermark past that time.
  await eventually(() => Date.now() * 1000 > after + 1e6);
  for (let times = 0; times < 10; times++)
    await shop.sql("INSERT INTO busy (body) SELECT repeat('x', 1000) FROM generate_series(1, 1000)");
  tunnel.startWorker();
  await tunnel.wait(name);
  for (const table of tables) expect(await rowsIn(copy, table)).toEqual(await rowsIn(shop, table));
  await withWarehouse(tunnel, name, "lake", async (lake) => {
    for (const table of tables) {
      expect(await flashbackRows(lake, `public.${table}`, before)).toEqual([
        { id: "1", n: "1" },
        { id: "2", n: "2" },
      ]);
      await expect
        .soft(flashbackRows(lake, `public.${table}`, after), table)
        .rejects.toThrow(/does not know .* exactly/);
    }
    expect(await flashbackRows(lake, "public.busy", after)).toEqual([]);
  });
});
