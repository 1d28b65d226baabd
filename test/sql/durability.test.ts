import { expect, test } from "vitest";
import { insert } from "../../connectors/conformance/batch-builder.ts";
import { sqlTrial } from "./harness.ts";

test.each([
  ["off", "local"],
  ["remote_apply", "remote_apply"],
])("where synchronous_commit is %s, PostgreSQL commits rows with %s", async (given, used) => {
  const { trial, sql, options, url } = await sqlTrial("postgres");
  options.url = `${url}?options=${encodeURIComponent(`-c synchronous_commit=${given}`)}`;
  const target = await trial.create(await trial.writer(), trial.target("t"));
  await sql("ALTER TABLE $.t ADD setting text DEFAULT current_setting('synchronous_commit')");
  await trial.deliver(await trial.writer(), [insert(target, ["1", "a"])]);
  expect(await sql("SELECT setting FROM $.t")).toEqual([{ setting: used }]);
});

// The shared servers sync nothing.
test.each([
  ["postgres", "fsync = off"],
  ["mysql", "innodb_flush_log_at_trx_commit = 0"],
] as const)("%s: check warns of %s, where the source keeps no log behind the sink", async (engine, setting) => {
  const { trial } = await sqlTrial(engine);
  const sink = await trial.sink();
  expect(await sink.check([trial.target("t")])).toEqual([]);
  expect(await sink.check([trial.target("t", { engine: "postgres" })])).toMatchObject([
    { severity: "warning", message: expect.stringContaining(setting) },
  ]);
});
