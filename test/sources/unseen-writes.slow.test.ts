/** Writes that capture misses, from a model through the real workflows into a real PostgreSQL. */
import { Client } from "pg";
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../workers/config/load.ts";
import { connect, pipelineNamed } from "../../workers/connections.ts";
import { createLog } from "../../workers/log.ts";
import { sharedPostgres, sharedTemporal } from "../servers/shared.ts";
import { eventually } from "../support/eventually.ts";
import { createTunnel } from "../support/tunnel.ts";
import { uniqueName } from "../support/unique-name.ts";
import { modelHarness } from "./db2/harness.ts";
import { Db2Model } from "./db2/model.ts";

test("a TRUNCATE while no worker runs reaches the target, by a baseline that was stored without an audit entry", async () => {
  const [harness, postgres, temporal] = [
    modelHarness(new Db2Model("asnclp")),
    await sharedPostgres(),
    await sharedTemporal(),
  ];
  onTestFinished(() => harness.close());
  const { model } = harness;
  const table = model.find(await harness.createTable({ keyless: false }))!;
  const name = uniqueName("dock");
  const tunnel = await createTunnel(temporal, {
    connections: { origin: harness.connection, pg: { type: "postgres", url: postgres.url } },
    pipelines: { [name]: { from: "origin", to: "pg", tables: [{ match: "DOCK.*", as: `${name}.*` }] } },
  });
  onTestFinished(() => tunnel.close());
  const client = new Client(postgres.url);
  await client.connect();
  onTestFinished(() => client.end());
  const ids = async () =>
    (await client.query(`SELECT id FROM ${name}."${table.table}" ORDER BY 1`)).rows.map(({ id }) => id);

  const worker = await tunnel.startWorkerInProcess();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  await model.insert(table, { id: 1 }, { id: 2 });
  const config = await loadConfig(tunnel.path);
  const connections = connect(config, pipelineNamed(config, name), createLog("warn"));
  onTestFinished(() => connections.close());
  const sink = await connections.sink("pg");
  await eventually(async () => {
    model.skewMilliseconds += 300_000;
    expect([...(await sink.readRecords("")).values()].join()).toContain('"mark":{"rows":2');
  });
  expect([await ids(), [...(await sink.readRecords("audit"))]]).toEqual([[1, 2], []]);

  await worker.stop();
  table.rows = [];
  await model.insert(table, { id: 3 });
  model.skewMilliseconds += 300_000;
  await tunnel.startWorkerInProcess();
  await eventually(async () => expect(await ids()).toEqual([3]));
});
