import { afterAll, beforeAll, expect, test } from "vitest";
import { insert } from "../../connectors/conformance/batch-builder.ts";
import { sinkConformance } from "../../connectors/conformance/suite.ts";
import { loadScenarios } from "../scenarios/load.ts";
import { startMysql } from "../servers/mysql.ts";
import { sqlHarness, sqlTrial } from "./harness.ts";
import { carryLimits } from "./limits.ts";
import { openRelay } from "./relay.ts";
import { switchOver } from "./switch-over.ts";

let server: Awaited<ReturnType<typeof startMysql>>;
beforeAll(async () => void (server = await startMysql({ version: "mariadb", flags: ["--lower-case-table-names=1"] })));
afterAll(() => server.stop());

const cases = sinkConformance(() => sqlHarness("mysql", { url: server.url, parallel: { by: "row", channels: 2 } }));
for (const { name, run } of cases) test(name, run);

test.each(loadScenarios().filter(({ name }) => !/^(huge|event-over)/.test(name)))(
  "$name",
  async ({ before, after }) => {
    const relay = await openRelay("mysql", { url: server.url });
    await relay.run(before);
    await relay.copy();
    await relay.run(after);
    await relay.stream();
    await relay.expectEqual();
  },
);

test("an application can be switched over to a generated table", () => switchOver("mysql", { url: server.url }));

test("many rows with no key are found in one scan", async () => {
  const relay = await openRelay("mysql", { url: server.url });
  await relay.run(`CREATE TABLE loose (n INT, d DOUBLE, f FLOAT, p DECIMAL(9,3), at DATETIME(3), body TEXT, raw BLOB, doc JSON);
    INSERT INTO loose WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 90)
      SELECT n DIV 3, 1e0 / n, n / 7, -1 / 3, '2020-01-02', 'é', X'00FF', '[1.5]' FROM s`);
  await relay.copy();
  await relay.run("UPDATE loose SET n = -n WHERE n > 5");
  await relay.stream();
  await relay.expectEqual();
  expect(await (await relay.sink.trial.sink()).check([])).toEqual([]);
});

test.each([1, 2, 3, 4])("tables at MySQL's limits (seed %i)", (seed) =>
  carryLimits(seed, "mysql", { url: server.url }),
);

test("tables whose names fold together get stable ones, in whatever order they come", async () => {
  for (const names of [
    ["Members", "members"],
    ["members", "Members"],
  ]) {
    const { trial, sql } = await sqlTrial("mysql", { url: server.url });
    const [sink, targets] = [await trial.sink(), [...names, "MEMBERS"].map((name) => trial.target(name))];
    expect(await sink.check(targets.slice(0, 2))).toEqual([]);
    const writer = await trial.writer(undefined, sink);
    for (const target of targets) await trial.create(writer, target);
    await trial.deliver(
      await trial.writer(),
      targets.map((target) => insert(target, ["1", target.definition.table])),
    );
    for (const target of targets) await trial.expectRows(target, [["1", target.definition.table]]);
    expect(await sql("SELECT name FROM $.members")).toEqual([{ name: "members" }]);
    const other = await trial.sink();
    await other.findNames!([trial.target("Members").definition]);
    const [shown] = /Members_\w+/.exec(other.schema(trial.target("Members").definition, false)[1])!;
    expect(await sql(`SELECT name FROM $.${shown}`)).toEqual([{ name: "Members" }]);
  }
});

test("one worker writes to MySQL and to MariaDB, each in its own SQL", async () => {
  for (const options of [{}, { url: server.url }]) {
    const relay = await openRelay("mysql", options);
    await relay.run(`CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
      CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE); INSERT INTO child VALUES (1), (2)`);
    await relay.copy();
    await relay.run("DELETE FROM parent WHERE id = 1");
    await relay.stream();
    await relay.expectEqual();
    const { trial } = relay.sink;
    const writer = await trial.writer("other");
    await writer.commit(new Map([["note/", "1"]]));
    await writer.commit(new Map([["note/", null]]));
    expect(await trial.records("note/")).toEqual({});
  }
});
