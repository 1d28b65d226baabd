import { expect, onTestFinished, test } from "vitest";
import { startMysql } from "../servers/mysql.ts";
import { startTemporal } from "../servers/temporal.ts";
import { eventually } from "../support/eventually.ts";
import { queryMysql } from "../support/mysql.ts";
import { createTunnel } from "../support/tunnel.ts";
import { filledTable, mysqlPipeline } from "./setup.ts";

test("a position that the log lost is never skipped, and status warns first", async () => {
  const source = await startMysql({ flags: ["--binlog-expire-logs-seconds=3"] });
  onTestFinished(source.stop);
  const { name, settings, tunnel, onSource, targetRows, untilPhase, expectEqual } = await mysqlPipeline({
    servers: { source },
    sql: filledTable("item", 3) + filledTable("other", 3),
  });
  tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);
  await tunnel.signal(name, "pause", `${name}.item`);
  await untilPhase("item", "paused");
  await eventually(async () =>
    expect((await tunnel.status(name)).problems).toContainEqual(
      expect.objectContaining({
        message: expect.stringContaining(`${name}.item in ods nears the end of the log's retention`),
      }),
    ),
  );

  await onSource(
    "SET GLOBAL binlog_expire_logs_seconds = 0; DELETE FROM item WHERE id = 1; FLUSH BINARY LOGS; DELETE FROM other WHERE id = 1",
  );
  await eventually(() => expectEqual("other"));
  const [{ File: file }] = await queryMysql(source.url, "SHOW BINARY LOG STATUS");
  await onSource(`PURGE BINARY LOGS TO '${file}'`);
  await tunnel.signal(name, "resume");
  expect((await untilPhase("item", "failed")).error).toMatchObject({
    kind: "lost-position",
    remedy: expect.stringContaining("resync"),
  });
  await expect(tunnel.wait(name)).rejects.toThrow(`${name}.item has stopped in ods`);
  expect(await targetRows("item")).toHaveLength(3);
  await onSource("DELETE FROM other WHERE id = 2");
  await eventually(() => expectEqual("other"));

  settings.pipelines[name].onLostPosition = "resync";
  tunnel.write(settings);
  await tunnel.signal(name, "reload");
  await tunnel.wait(name);
  await expectEqual("item", "other");
});

test("a pipeline goes on from its checkpoints on an empty Temporal, and across continue-as-new", async () => {
  const { name, settings, tunnel, target, onSource, targetRows, untilPhase } = await mysqlPipeline({
    sql: filledTable("item", 3),
  });
  const ids = async () => (await targetRows("item")).map(({ id }) => id);
  const worker = tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);

  const record = `WHERE pipeline = '${name}' AND record_key LIKE 'checkpoint/%0/'`;
  await tunnel.signal(name, "pause");
  await untilPhase("item", "paused");
  await queryMysql(target.url, `UPDATE data_tunnel.records_v1 SET record_value = CONCAT('x', record_value) ${record}`);
  await tunnel.signal(name, "resume");
  expect((await untilPhase("item", "failed")).error).toMatchObject({
    message: expect.stringContaining("is damaged"),
  });
  await queryMysql(target.url, `UPDATE data_tunnel.records_v1 SET record_value = SUBSTR(record_value, 2) ${record}`);
  await tunnel.signal(name, "resume");
  await tunnel.wait(name);

  await worker.end();
  // A copy would remove this row.
  await queryMysql(target.url, `INSERT INTO ${name}.item VALUES (99, 0, '')`);
  await onSource("DELETE FROM item WHERE id = 1");
  const temporal = await startTemporal({
    flags: ["--dynamic-config-value=limit.historyCount.suggestContinueAsNew=60"],
  });
  onTestFinished(temporal.stop);
  const next = await createTunnel(temporal, settings);
  onTestFinished(() => next.close());
  next.startWorker();
  await next.command("start", name);
  await next.wait(name);
  expect(await ids()).toEqual([2, 3, 99]);

  const runs = () =>
    Promise.all(
      [name, `${name}/${name}.item`].map(async (id) => (await next.client.workflow.getHandle(id).describe()).runId),
    );
  const earlier = await runs();
  // In bursts, since a workflow continues as new only between signals.
  await eventually(
    async () => {
      for (let count = 0; count < 5; count++) await next.signal(`${name}/${name}.item`, "pause");
      return (await runs()).every((run) => !earlier.includes(run));
    },
    { interval: 1500 },
  );
  await eventually(async () => expect(await next.tableStatus(name, `${name}.item`)).toMatchObject({ phase: "paused" }));
  await onSource("DELETE FROM item WHERE id = 2");
  // Through the table too, or it could overtake a pause that is still on its way.
  await next.signal(`${name}/${name}.item`, "resume");
  await next.wait(name);
  expect(await ids()).toEqual([3, 99]);
});
