/**
 * The models exercise the sinks' logic, but cannot show that a real server accepts each statement. To run on one, name a
 * scratch database in which schemas may be created, and pick its tests with `-t '^sqlserver'` or `-t '^oracle'`:
 *
 *   TUNNEL_TEST_SQLSERVER_SINK_URL=sqlserver://user:password@host:1433/scratch
 *   TUNNEL_TEST_ORACLE_SINK_URL=oracle://user:password@host:1521/service
 */
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ID_COLUMN, remove, textColumn } from "../../connectors/conformance/batch-builder.ts";
import { sinkConformance } from "../../connectors/conformance/suite.ts";
import { SqlserverSession } from "../../connectors/sqlserver/connection.ts";
import { SinkSession } from "../../connectors/sqlserver/sink/session.ts";
import { Rows } from "../../connectors/sql/rows.ts";
import { Cells } from "../../schemas/cells.ts";
import { sqlserverSettings } from "../../schemas/config/sqlserver.ts";
import { MODELLED_ENGINES, sqlHarness, sqlTrial } from "./harness.ts";
import { privileges } from "./models/oracle.ts";
import { openRelay } from "./relay.ts";

/** Oracle has no empty values, and gives them stand-ins. */
const BEYOND_ORACLE = /empty values/;

describe.each(MODELLED_ENGINES)("%s", (engine) => {
  for (const { name, run } of sinkConformance(() => sqlHarness(engine))) {
    if (engine !== "oracle" || !BEYOND_ORACLE.test(name)) test(name, run);
  }

  test("a MySQL table keeps its rows through copies, cascades and common ALTERs", async () => {
    const relay = await openRelay(engine, { parallel: { by: "row", channels: 2 } });
    await relay.run(`CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(10), n INT, p DECIMAL(8,3), wide DECIMAL(60,2), UNIQUE (n));
      CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE);
      CREATE TABLE loose (note TEXT, raw BLOB, at DATETIME(3));
      INSERT INTO t VALUES (1, 'a', NULL, 0.5, 1), (2, 'b', NULL, -2.345, 2), (3, 'c', 3, 0, 3); INSERT INTO child VALUES (1, 1), (2, 3);
      INSERT INTO loose VALUES ('a\\\\\nb', X'00', NULL), ('a\\\\\nb', X'00', NULL), ('a ', X'0000', '2020-01-02'), (NULL, NULL, NULL)`);
    await relay.copy();
    for (const statement of [
      "DELETE FROM t WHERE id = 3; DELETE FROM loose LIMIT 1; UPDATE loose SET at = '2021-01-01' WHERE raw IS NULL",
      "ALTER TABLE t RENAME COLUMN a TO b, MODIFY p DECIMAL(12,3), ADD tag VARCHAR(9) NOT NULL DEFAULT 'é''\\\\' COMMENT 'it''s'",
      "ALTER TABLE t DROP INDEX n, ADD INDEX (b), DROP wide, ADD day DATE DEFAULT '2020-02-29'; UPDATE t SET n = 5",
      "ALTER TABLE child DROP PRIMARY KEY, ADD PRIMARY KEY (up, id); INSERT INTO child VALUES (1, 2); TRUNCATE loose",
    ]) {
      await relay.run(statement);
      await relay.stream();
      await relay.expectEqual();
    }
    expect(relay.resyncs).toEqual([]);
  });

  test("check says that no real server has run this sink", async () => {
    const { trial } = await sqlTrial(engine);
    expect(await (await trial.sink()).check([trial.target("t")])).toMatchObject([
      { severity: "warning", message: expect.stringContaining("not yet been run against a real server") },
    ]);
  });
});

test("sqlserver: a session goes on after a rollback, which takes its staging tables and a failed ALTER's limit", async () => {
  const { trial, url } = await sqlTrial("sqlserver");
  const target = await trial.create(await trial.writer(), trial.target("undone"));
  const { definition } = target;
  const server = await SqlserverSession.open(sqlserverSettings.parse({ type: "sqlserver", url }), ".");
  onTestFinished(() => server.close());
  const session = new SinkSession(server);
  const fields = definition.columns.map((column, cell) => ({ ...column, cell }));
  function insert(...values: string[]) {
    const cells = new Cells();
    for (const value of values) cells.addText(value);
    return session.insert({ name: definition, source: "mysql", fields, key: [fields[0]] }, new Rows([cells], [0]));
  }
  const run = vi.spyOn(server, "run");

  await insert("1", "undone");
  await expect(session.alter(definition, [`DROP TABLE [${definition.schema}].[missing]`])).rejects.toThrow();
  await session.rollback();
  await insert("2", "kept");
  await session.commit();
  await trial.expectRows(target, [["2", "kept"]]);
  const texts = run.mock.calls.map(([{ text }]) => text);
  expect(texts.findLast((text) => text.startsWith("SET LOCK_TIMEOUT"))).toBe("SET LOCK_TIMEOUT -1");
});

test("oracle: odd names stay names, and check names the missing grants", async () => {
  const { trial } = await sqlTrial("oracle");
  const target = trial.target("a'`;--$& 表]", { columns: [ID_COLUMN, textColumn("a'b :1")] });
  const writer = await trial.writer();
  await trial.create(writer, target, [
    ["1", "a"],
    ["2", "b"],
  ]);
  await trial.deliver(writer, [remove(target, ["1", "a"])]);
  await trial.expectRows(target, [["2", "b"]]);

  // A real account's privileges stay as they are.
  if (process.env.TUNNEL_TEST_ORACLE_SINK_URL) return;
  const taken = privileges.shift()!;
  onTestFinished(() => void privileges.unshift(taken));
  const problems = await (await trial.sink()).check([trial.target('a"b')]);
  expect(problems.filter(({ severity }) => severity === "error")).toMatchObject([
    { remedy: 'Run: GRANT ALTER SYSTEM TO "TUNNEL";' },
  ]);
});
