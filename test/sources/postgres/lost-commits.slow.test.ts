import { rm } from "node:fs/promises";
import { expect, onTestFinished, test } from "vitest";
import { insert } from "../../../connectors/conformance/batch-builder.ts";
import { startPgbouncer } from "../../servers/pgbouncer.ts";
import { startPostgres } from "../../servers/postgres.ts";
import { run } from "../../servers/process.ts";
import { sharedPostgres, sharedTemporal } from "../../servers/shared.ts";
import { sqlTrial } from "../../sql/harness.ts";
import { eventually } from "../../support/eventually.ts";
import { createTunnel } from "../../support/tunnel.ts";
import { uniqueName } from "../../support/unique-name.ts";
import { runSql, testDatabase } from "./database.ts";

test("a sink that loses commits behind a pooler has a lost position, and never a gap", async () => {
  const [shop, target] = [await testDatabase(await sharedPostgres()), await startPostgres()];
  onTestFinished(() => target.stop());
  const pooler = await startPgbouncer(target.port);
  onTestFinished(() => pooler.stop());
  const name = uniqueName("dock");
  const tunnel = await createTunnel(await sharedTemporal(), {
    connections: { shop: { type: "postgres", url: shop.url }, ods: { type: "postgres", url: pooler.url } },
    pipelines: { [name]: { from: "shop", to: "ods", tables: ["public.*"] } },
  });
  onTestFinished(() => tunnel.close());
  const ids = async () => (await runSql(target.url, "SELECT id FROM t ORDER BY id")).flat();
  await shop.sql("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
  tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name, 30);

  // The backup knows the writer that goes on, so its token cannot tell the two apart.
  const { bin, port, data } = target;
  const from = ["-h", "127.0.0.1", `--port=${port}`, "-U", "postgres"];
  await run(`${bin}/pg_basebackup`, [...from, "-c", "fast", "--no-sync", "-D", `${data}.backup`]);
  await run("chown", ["-R", `--reference=${data}`, `${data}.backup`]);
  await shop.sql("INSERT INTO t VALUES (2)");
  const [[lsn]] = await shop.sql("SELECT pg_current_wal_lsn()");
  const passed = `SELECT bool_and(confirmed_flush_lsn >= '${lsn}') FROM pg_replication_slots
    WHERE database = current_database() AND NOT temporary`;
  await eventually(async () => (await shop.sql(passed))[0][0] === "t");
  expect(await ids()).toEqual(["1", "2"]);

  // The pooler holds back what the worker sends until the server is there again.
  await target.restart(() => rm(data, { recursive: true }).then(() => run("mv", [`${data}.backup`, data])));
  await shop.sql("INSERT INTO t VALUES (3)");
  const hasFailed = async () => (await tunnel.tableStatus(name, "public.t"))?.error?.kind === "lost-position";
  await eventually(async () => (await hasFailed()) || (await ids()).includes("3"));
  // A reader's own slot may still have held the log.
  expect(await ids()).toEqual((await hasFailed()) ? ["1"] : ["1", "2", "3"]);
});

test("a writer that was idle behind a pooler does not go on after its server's restart", async () => {
  const target = await startPostgres();
  onTestFinished(() => target.stop());
  const pooler = await startPgbouncer(target.port);
  onTestFinished(() => pooler.stop());
  const { trial } = await sqlTrial("postgres", { url: pooler.url });
  const writer = await trial.writer();
  const table = await trial.create(writer, trial.target("t"));
  await target.restart();
  await eventually(() => runSql(pooler.url, "SELECT 1"), { timeout: 20_000 });
  await expect(trial.deliver(writer, [insert(table, ["1", "a"])])).rejects.toThrow("its server has restarted");
  await trial.deliver(await trial.writer(), [insert(table, ["1", "a"])]);
  await trial.expectRows(table, [["1", "a"]]);
});
