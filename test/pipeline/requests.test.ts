/** What outlasts a stop, a bad file and a point in the log. */
import { expect, test } from "vitest";
import { eventually } from "../support/eventually.ts";
import { queryMysql } from "../support/mysql.ts";
import { ask } from "../warehouse/reading.ts";
import { filledTable, mysqlPipeline } from "./setup.ts";

test("pauses, throttles, resyncs and approvals outlast a stop, and the nightly schedule rests meanwhile", async () => {
  const { name, tunnel, target, onSource, targetRows, untilPhase, expectEqual } = await mysqlPipeline({
    sql: filledTable("paused", 3) + filledTable("again", 300) + filledTable("held", 3),
    connections: { lake: { type: "duckdb", path: "./warehouse", syncInterval: "1s" } },
    pipeline: () => ({ to: ["ods", "lake"], schemaChanges: "hold" }),
  });
  const inOds = (table: string) => ({ table: `${name}.${table}`, sink: "ods" });
  const isSchedulePaused = async () =>
    (await tunnel.client.schedule.getHandle(`${name}/nightly`).describe()).state.paused;
  tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  await onSource("ALTER TABLE held ADD tier INT DEFAULT 3");
  for (const sink of ["ods", "lake"]) await untilPhase("held", "held", sink);
  for (const table of ["paused", "again", "held"]) await tunnel.signal(name, "pause", inOds(table));
  await tunnel.signal(name, "approve");
  await tunnel.signal(`${name}/${name}.again`, "resync", { sink: "ods" });
  await tunnel.signal(name, "throttle", { rowsPerSecond: 10 });
  for (const table of ["paused", "again", "held"]) await untilPhase(table, "paused", "ods");

  await tunnel.command("stop", name);
  expect.soft(await isSchedulePaused()).toBe(true);
  await onSource("DELETE FROM paused WHERE id = 1");
  await queryMysql(target.url, `INSERT INTO ${name}.again VALUES (999, 0, 'stale')`);
  await tunnel.startWorkflow(name);
  await untilPhase("paused", "streaming", "lake");
  expect(await isSchedulePaused()).toBe(false);
  await untilPhase("paused", "paused", "ods");

  for (const table of ["again", "held"]) await tunnel.signal(name, "resume", inOds(table));
  await eventually(async () =>
    expect(await tunnel.tableStatus(name, `${name}.again`, "ods")).toMatchObject({
      phase: "resync",
      note: "Throttled to 10 rows/s",
    }),
  );
  await tunnel.signal(name, "throttle", { rowsPerSecond: 0 });
  for (const table of ["again", "held"]) await untilPhase(table, "streaming", "ods");
  await expectEqual("again", "held");
  expect(await targetRows("paused")).toHaveLength(3);

  // The copy in steps that the throttle caused is there to see in the UI.
  const { events } = await tunnel.client.workflow.getHandle(`${name}/${name}.again`).fetchHistory();
  const steps = events!.flatMap(({ userMetadata, activityTaskScheduledEventAttributes: scheduled }) =>
    scheduled ? JSON.parse(String(userMetadata!.summary!.data)) : [],
  );
  expect(steps.slice(-3)).toEqual([
    "Create in ods",
    expect.stringMatching(/^Copy \d+ rows in ods$/),
    "Catch up and cut over in ods",
  ]);
});

test("settings that fail their checks leave the pipeline running as it was", async () => {
  const { name, settings, tunnel, onSource, expectEqual } = await mysqlPipeline({ sql: filledTable("item", 3) });
  tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  const misspelt = structuredClone(settings);
  misspelt.pipelines[name].tables.push(`${name}.itme`);
  for (const [id, text, problem] of [
    [1, JSON.stringify(misspelt), "matches no table"],
    [2, "pipelines: [", "cannot load"],
  ] as const) {
    tunnel.writeFile("tunnel.yaml", text);
    await tunnel.signal(name, "reload");
    await eventually(async () =>
      expect((await tunnel.status(name)).problems).toMatchObject([{ message: expect.stringContaining(problem) }]),
    );
    await onSource(
      `DELETE FROM item WHERE id = ${id}; CREATE TABLE new_${id} (id INT PRIMARY KEY); INSERT INTO new_${id} VALUES (1)`,
    );
    await eventually(() => expectEqual("item", `new_${id}`));
    expect((await tunnel.status(name)).state).toBe("running");
  }
  tunnel.write(settings);
  await eventually(async () => expect((await tunnel.status(name)).problems).toEqual([]));
});

test("with no backfill, a table that is created around a stop keeps its first rows", async () => {
  const { name, tunnel, onSource, expectEqual } = await mysqlPipeline({
    sql: filledTable("old", 1),
    pipeline: () => ({ backfill: false }),
  });
  const create = (table: string, how = "") =>
    `CREATE TABLE ${how} ${table} (id INT PRIMARY KEY); INSERT INTO ${table} VALUES (1);`;
  const worker = tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  // The stream passes its CREATE, and the workflows are lost before they act on that.
  await tunnel.client.workflow.getHandle(name).terminate();
  await onSource(`${create("passed")} INSERT INTO old VALUES (2, 0, '')`);
  await worker.end("SIGTERM");
  await onSource(create("unseen") + create("conditional", "IF NOT EXISTS"));
  tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  await expectEqual("passed", "unseen", "conditional");

  await onSource(create("announced"));
  await tunnel.signal(name, "stop");
  await tunnel.client.workflow.getHandle(name).result();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  await expectEqual("announced");
});

test("a table whose pipeline has ended says that a signal had no effect", async () => {
  const { name, tunnel } = await mysqlPipeline({ sql: filledTable("item", 1) });
  const worker = tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  await worker.end("SIGTERM");
  await tunnel.client.workflow.getHandle(name).terminate();
  const table = tunnel.client.workflow.getHandle(`${name}/${name}.item`);
  await table.signal("resync");
  tunnel.startWorker();
  await expect(table.result()).rejects.toMatchObject({
    cause: { message: "The pipeline had ended, so resync had no effect. Start it, and send the signal again." },
  });
});

test.for(["gtid", "source"] as const)("stop --at stops every sink at a time or a position (%s)", async (sourceRole) => {
  const { name, tunnel, source, onSource, targetRows, untilPhase } = await mysqlPipeline({
    sourceRole,
    sql: filledTable("item", 1),
    connections: { lake: { type: "duckdb", path: "./warehouse", syncInterval: "1h" } },
    pipeline: () => ({ to: ["ods", "lake"] }),
  });
  let id = 1;
  const insert = () => onSource(`INSERT INTO item VALUES (${++id}, 0, '')`);
  const counts = async () => [
    (await targetRows("item")).length,
    await tunnel.withConnections(name, async ({ sink }) => {
      const lake: any = await sink("lake");
      return Number((await ask(lake, `SELECT COUNT(*) FROM ${name}.chg_item`)).flat()[0]);
    }),
  ];
  const worker = tunnel.startWorker();
  await tunnel.startWorkflow(name);
  for (const sink of ["ods", "lake"]) await untilPhase("item", "streaming", sink);
  const earlier = new Date().toISOString();
  await insert();
  await eventually(async () => (await targetRows("item")).length === id);
  expect(await tunnel.run("stop", name, "--at", earlier)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("is past it in"),
  });
  expect(await tunnel.run("stop", name, "--at", "2026-10-10")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("with its offset"),
  });

  // The log goes on past the point before the streams get to it.
  await worker.end("SIGTERM");
  await insert();
  const [{ File, Position, Executed_Gtid_Set }] = await queryMysql<any>(source.url, "SHOW BINARY LOG STATUS");
  const at = sourceRole === "gtid" ? Executed_Gtid_Set : `${File}:${Position}`;
  const atPosition = id;
  await insert();
  await tunnel.signal(name, "stop", { at: { crm: at } });
  tunnel.startWorker();
  await tunnel.client.workflow.getHandle(name).result();
  expect(await counts()).toEqual([atPosition, atPosition]);
  if (sourceRole === "gtid") return;

  await tunnel.startWorkflow(name);
  await untilPhase("item", "streaming", "ods");
  const time = Date.now() + 8000;
  await tunnel.signal(name, "stop", { at: new Date(time).toISOString() });
  const stopping = tunnel.command("stop", name, "--at", new Date(time).toISOString());
  while (Date.now() < time - 1000) await insert();
  const atTime = id;
  await eventually(() => Date.now() > time);
  await insert();
  await stopping;
  expect(await counts()).toEqual([atTime, atTime]);
});
