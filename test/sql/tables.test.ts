import { describe, expect, test } from "vitest";
import { ID_COLUMN, insert, read, remove, textColumn, update } from "../../connectors/conformance/batch-builder.ts";
import { copyOf } from "../../connectors/conformance/copies.ts";
import type { Target } from "../../schemas/sink.ts";
import { eventually } from "../support/eventually.ts";
import { alter, copy, ddl, ENGINES, sqlTrial, UNIQUE_NAME } from "./harness.ts";

// prettier-ignore
describe.each(ENGINES)("%s", (engine) => {
  const exact = engine === "mysql" ? "COLLATE utf8mb4_0900_bin" : "";

  async function withUsersTable(columns: string, options = {}) {
    const made = await sqlTrial(engine, options);
    await made.sql(`CREATE SCHEMA ${made.schema}; CREATE TABLE $.t (${columns})`);
    const tableNames = async () =>
      (await made.sql(`SELECT table_name AS name FROM information_schema.tables WHERE table_schema = '${made.schema}'`)).map(({ name }) => name);
    return { ...made, tableNames };
  }

  describe("a table that the user made", () => {
    test("is not emptied without consent", async () => {
      const { trial, sql, options, schema, tableNames } = await withUsersTable("id bigint PRIMARY KEY, name text");
      await sql("INSERT INTO $.t VALUES (7, 'mine')");
      const target = trial.target("t");
      const refusal = { remedy: expect.stringContaining("existingRows: replace") };
      expect(await (await trial.sink()).check([target])).toMatchObject([{ severity: "error", ...refusal }]);
      await expect(copy(trial, await trial.writer(), target, [["1", "a"]], true)).rejects.toMatchObject({ kind: "stop", shards: [`source/${schema}.t`], ...refusal });
      await expect(trial.create(await trial.writer(), target)).rejects.toMatchObject(refusal);
      await trial.expectRows(target, [["7", "mine"]]);

      options.existingRows = "replace";
      expect(await (await trial.sink()).check([{ ...target, existingRows: "stop" }])).toMatchObject([refusal]);
      options.existingRows = "stop";
      target.existingRows = "replace";
      const writer = await copy(trial, await trial.writer(), target, [["1", "a"]], true);
      await trial.expectRows(target, [["1", "a"]]);
      await trial.step(writer, ddl(trial, "DROP_TABLE", target));
      expect(await tableNames()).toEqual(["t"]);
    });

    test("keeps its wider types, its own and computed columns and its unique index", async () => {
      const { trial, sql } = await withUsersTable(
        `id decimal(30, 2) PRIMARY KEY, name varchar(200) ${exact} UNIQUE, note varchar(9) DEFAULT 'new', twice decimal(30, 2) GENERATED ALWAYS AS (id * 2) STORED`,
      );
      const target = trial.target("t", { columns: [ID_COLUMN, textColumn("name"), { ...ID_COLUMN, name: "twice" }], indexes: UNIQUE_NAME });
      expect(await (await trial.sink()).check([target])).toEqual([]);
      const { backfill, catchUp, start, reset, cutover } = copyOf(trial, target, true);
      const writer = await trial.writer();
      await trial.step(writer, reset);
      await trial.deliver(writer, [read(backfill, ["1", "b", "2"]), read(backfill, ["2", "b", "4"])], start);
      await trial.deliver(writer, [update(catchUp, ["1", "b", "2"], ["1", "a", "2"])]);
      await trial.step(writer, cutover());
      await sql("UPDATE $.t SET note = 'mine'");
      await trial.deliver(writer, [
        update(target, ["1", "a", "2"], ["1", "spare", "2"]),
        update(target, ["2", "b", "4"], ["2", "a", "4"]),
        update(target, ["1", "spare", "2"], ["1", "b", "2"]),
      ]);
      await trial.expectRows(target, [["1", "b", "2"], ["2", "a", "4"]]);
      expect(await sql("SELECT note FROM $.t")).toEqual([{ note: "mine" }, { note: "mine" }]);
    });

    test.each([
      ["id bigint PRIMARY KEY", "lacks the column name"],
      ["id integer PRIMARY KEY, name text", "cannot hold every bigint"],
      ["id bigint PRIMARY KEY, name varchar(99)", "column name is"],
      ["id bigint PRIMARY KEY, name char(100)", "column name is"],
      ["id bigint, name text", "no primary key"],
      ["id bigint PRIMARY KEY, name text, more integer NOT NULL", "more needs a value"],
      [`id bigint PRIMARY KEY, name varchar(100) ${exact} UNIQUE`, "is unique where"],
      engine === "mysql"
        ? ["id bigint, name varchar(100), PRIMARY KEY (id, name)", "no primary key"]
        : ["id bigint PRIMARY KEY REFERENCES $.t ON DELETE CASCADE, name text", "acts on deletes"],
    ])("is refused as (%s)", async (columns, reason) => {
      const { trial } = await withUsersTable(columns);
      const target = trial.target("t");
      const message = expect.stringContaining(reason);
      expect(await (await trial.sink()).check([target])).toMatchObject([{ severity: "error", message }]);
      await expect(copy(trial, await trial.writer(), target, [["1", "a"]], true)).rejects.toMatchObject({ kind: "stop", message });
    });

    test("stops at a row that it refuses, without quoting it", async () => {
      const { trial, schema } = await withUsersTable("id bigint PRIMARY KEY, name text CHECK (name <> 'top secret')");
      const target = trial.target("t");
      const failure = await trial.create(await trial.writer(), target, [["1", "top secret"]]).catch((error) => error);
      expect(failure).toMatchObject({ kind: "stop", shards: [`source/${schema}.t`], message: expect.stringContaining("a row breaks a check") });
      expect(JSON.stringify([failure, failure.message, failure.stack, failure.cause])).not.toContain("secret");
    });
  });

  test.each([
    [engine === "mysql" ? "MODIFY name varchar(5)" : "ALTER name TYPE varchar(5)", "top secret", "in the column name: a value is too long", "Widen"],
    [engine === "mysql" ? "MODIFY id smallint" : "ALTER id TYPE smallint", "top secret", "in the column id: a value is out of", "larger type"],
    [engine === "mysql" ? "MODIFY name text NOT NULL" : "ALTER name SET NOT NULL", null, "in the column name: a column that must have a value", "take NULL"],
    ["ADD UNIQUE (name)", "taken", "in the column name: two rows have one value", "Drop the index"],
    ["DROP name", "top secret", "the table lacks a column", "Add the column"],
  ])("after %s, the error has the column, the cause and a remedy", async (change, value, cause, remedy) => {
    const { trial, sql } = await withUsersTable(`id bigint PRIMARY KEY, name varchar(100) ${exact}`);
    const writer = await trial.writer();
    const target = await trial.create(writer, trial.target("t"), [["1", "taken"]]);
    await sql(`ALTER TABLE $.t ${change}`);
    const failure = await trial.deliver(writer, [insert(target, ["987654", value])]).catch((error) => error);
    expect(failure).toMatchObject({ kind: "stop", message: expect.stringContaining(cause), remedy: expect.stringContaining(remedy) });
    expect(JSON.stringify([failure, failure.message, failure.stack])).not.toMatch(/secret|taken|987654/);
  });

  test("a resync keeps a view working, and leaves no shadow", async () => {
    const { trial, sql, tableNames } = await withUsersTable("id bigint");
    const writer = await trial.writer();
    await trial.create(writer, trial.target("shown", { indexes: UNIQUE_NAME }), [["1", "a"]]);
    await sql("CREATE VIEW $.v AS SELECT id FROM $.shown");
    const target = trial.target("shown", { columns: [ID_COLUMN, textColumn("name"), textColumn("city")] });
    await copy(trial, writer, target, [["2", "b", "Oslo"], ["3", "b", null]], false);
    expect((await sql("SELECT id FROM $.v ORDER BY id")).map(({ id }) => Number(id))).toEqual([2, 3]);
    expect((await tableNames()).sort()).toEqual(["shown", "t", "v"]);
  });

  test("`keep` loses no column, value or table", async () => {
    const { trial, sql, tableNames } = await withUsersTable("id bigint", { schemaChanges: "keep" });
    const full = trial.target("kept", { columns: [ID_COLUMN, textColumn("name"), { ...textColumn("city"), nullable: false }] });
    const less = trial.target("kept");
    let writer = await trial.writer();
    await trial.create(writer, full, [["1", "a", "Oslo"]]);
    writer = await trial.stepTwice(writer, alter(trial, full, less, [{ from: "id" }, { from: "name" }]));
    await trial.deliver(writer, [update(less, ["1", "a"], ["1", "b"]), insert(less, ["2", "c"])]);
    await trial.expectRows(full, [["1", "b", "Oslo"], ["2", "c", null]]);
    writer = await copy(trial, writer, less, [["1", "d"]], false);
    await trial.expectRows(full, [["1", "d", "Oslo"]]);
    writer = await trial.stepTwice(writer, alter(trial, less, full, [{ from: "id" }, { from: "name" }, { fill: "Rome" }]));
    await trial.expectRows(full, [["1", "d", "Rome"]]);
    expect(Object.values((await sql("SELECT * FROM $.kept"))[0])).toContain("Oslo");

    await trial.step(writer, ddl(trial, "DROP_TABLE", full));
    await trial.expectRows(full, [["1", "d", "Rome"]]);
    await trial.expectRows(await trial.create(writer, less, [["9", "z"]]), [["9", "z"]]);
    const [aside] = (await tableNames()).filter((name) => name.startsWith("kept_kept_"));
    expect(await sql(`SELECT city FROM $.${aside}`)).toEqual([{ city: "Rome" }]);
  });

  test("a writer that holds row locks does not hold up its successor", async () => {
    const { trial } = await sqlTrial(engine, { parallel: { by: "row", channels: 2 } });
    const frozen = await trial.writer();
    const target = await trial.create(frozen, trial.target("locked"));
    const many = (name: string) => Array.from({ length: 15_000 }, (_, id) => [String(id), name.padEnd(80, ".")]);
    for (const name of ["sent", "sent again"]) await trial.write(frozen, many(name).map((row) => insert(target, row)));
    await trial.deliver(await trial.writer(), many("new").map((row) => insert(target, row)));
    await expect(frozen.commit(new Map())).rejects.toMatchObject({ kind: "superseded" });
    await trial.expectRows(target, many("new"));
  });

  test("1,024 shards share a table and one connection, and a rolling rename keeps their values", async () => {
    const { trial, sql } = await sqlTrial(engine);
    const sessions = engine === "mysql" ? "information_schema.processlist" : "pg_stat_activity WHERE backend_type = 'client backend'";
    const { definition } = trial.target("user");
    const shards = Array.from({ length: 1024 }, (_, number): Target => (
      { definition, shard: { source: "source", schema: "crm", table: `user_${number}` }, merged: true, phase: "streaming" }
    ));
    const writer = await trial.writer();
    await trial.step(writer, { action: "LAYOUT", definition });
    await trial.deliver(writer, shards.flatMap((shard) => [insert(shard, ["1", shard.shard.table]), insert(shard, ["2", "b"])]));
    await trial.deliver(writer, shards.map((shard) => remove(shard, ["2", "b"])));
    await trial.step(writer, ddl(trial, "TRUNCATE_TABLE", shards[1]));
    expect(Number((await sql("SELECT count(*) AS n FROM $.user"))[0].n)).toBe(1023);
    await eventually(async () => (await sql(`SELECT 1 FROM ${sessions}`)).length < 10);

    const both = { ...definition, columns: [...definition.columns, textColumn("title")] };
    const renamed = { ...shards[10], definition: { ...definition, columns: [ID_COLUMN, textColumn("title")] } };
    await trial.step(writer, { action: "LAYOUT", definition: both, previous: definition });
    const successor = await trial.stepTwice(writer, alter(trial, shards[10], renamed, [{ from: "id" }, { from: "name" }]));
    await trial.expectRows({ ...shards[10], definition: both }, [["1", null, "user_10"]]);
    await trial.expectRows({ ...shards[100], definition: both }, [["1", "user_100", null]]);
    await trial.stepTwice(successor, { action: "LAYOUT", definition: renamed.definition, previous: both });
    expect(Object.keys((await sql("SELECT * FROM $.user LIMIT 1"))[0])).toEqual(["id", "cdc_shard", "title"]);
  });

  test("values of other engines that no type here holds stay exact, as text", async () => {
    const { trial } = await sqlTrial(engine);
    const samples = [
      [{ kind: "decimal" }, `0.${"0".repeat(100)}1`],
      [{ kind: "decimal", precision: 3, scale: -2 }, "99900"],
      [{ kind: "decimal", precision: 2, scale: 5 }, "0.00099"],
      [{ kind: "datetime", scale: 7 }, "0001-01-01 00:00:00.0000001"],
      [{ kind: "timestamp", scale: 0 }, "2999-01-01 00:00:00"],
      [{ kind: "time", scale: 0 }, "24:00:00"],
      [{ kind: "json" }, '{ "b":1.10,"a":1 }'],
      [{ kind: "text", length: 4000 }, "x ".repeat(2000)],
    ] as const;
    const columns = samples.map(([type], index) => ({ ...type, name: `c${index}`, nullable: false }));
    const row = samples.map(([, value]) => value);
    const target = trial.target("foreign", { engine: "oracle", columns, key: [] });
    expect(await (await trial.sink()).check([target])).toMatchObject([{ severity: "note" }]);
    const writer = await trial.writer();
    await trial.create(writer, target, [row, row]);
    await trial.deliver(writer, [remove(target, row)]);
    await trial.expectRows(target, [row]);
  });

  test("`schema` prints statements that make a table which the sink accepts", async () => {
    const { trial, sql } = await sqlTrial(engine);
    const target = trial.target("printed", { indexes: UNIQUE_NAME, comment: "it's \\ mine" });
    const sink = await trial.sink();
    for (const statement of sink.schema(target.definition, false)) await sql(statement);
    expect(await sink.check([target])).toEqual([]);
    await expect(sql("INSERT INTO $.printed VALUES (1, 'a'), (2, 'a')")).rejects.toThrow(/duplicate/i);
  });

  test("a wrong account is reported without its password", async () => {
    const { trial, options, url } = await sqlTrial(engine);
    options.url = url.replace(/\/\/\w+@/, "//nobody:hunter2@");
    const problems = await (await trial.sink()).check([]);
    expect(problems).toMatchObject([{ severity: "error" }]);
    expect(JSON.stringify(problems)).not.toContain("hunter2");
  });
});

test("of many tables that are made side by side, one that fails names itself, and the step can be repeated", async () => {
  const { trial, sql, schema } = await sqlTrial("postgres");
  const steps = Array.from({ length: 22 }, (_, number) => trial.target(`t${number}`)).map((target) => ({
    action: "CREATE_TABLE" as const,
    target,
    transaction: trial.transaction(target),
    statement: "CREATE TABLE",
  }));
  await sql(`CREATE SCHEMA ${schema}; CREATE TABLE $.t7 AS SELECT 1 AS other`);
  const first = await trial.writer();
  await expect(first.createTables!(steps)).rejects.toMatchObject({ kind: "stop", shards: [`source/${schema}.t7`] });
  await first.close();
  await sql("DROP TABLE $.t7");
  const second = await trial.writer();
  await second.createTables!(steps);
  await second.commit(new Map());
  expect(await sql(`SELECT 1 FROM pg_tables WHERE schemaname = '${schema}'`)).toHaveLength(22);
});
