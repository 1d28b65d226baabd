import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { queryMysql } from "../support/mysql.ts";
import { type Sharded, shardedPipeline } from "./setup.ts";

// The tests run at once in one pipeline, so each conflict also shows that the other tables go on.
const TABLES = [
  "added",
  "renamed",
  "widened",
  "retyped",
  "binary_name",
  "text_key",
  "undone",
  "rekeyed",
  "split",
  "unapproved",
];
/** Kafka does not send earlier rows again after an ALTER. */
const STORES = ["ods", "pg", "lake"];

let crm: Sharded;

const shardsOf = (table: string) => [crm.shard(0, table), crm.shard(1, table)];
const expectMerged = (table: string, sinks = STORES) => crm.expectMerged(table, shardsOf(table), sinks);
const signal = (name: string, table: string) => crm.tunnel.signal(`${crm.name}/${crm.name}.${table}`, name);
const createdAs = async (table: string) =>
  (await queryMysql(crm.targetUrl, `SHOW CREATE TABLE ${crm.name}.${table}`))[0]["Create Table"];

beforeAll(async () => {
  crm = await shardedPipeline((name) => ({ tables: [{ match: `${name}_*.*`, as: `${name}.*` }] }));
  for (const server of [0, 1]) {
    const statements = TABLES.map(
      (table) => `CREATE TABLE ${table} (id INT PRIMARY KEY, name VARCHAR(5) NOT NULL, code INT NOT NULL, KEY (name));
        INSERT INTO ${table} VALUES (1, 'on ${server}', 7);`,
    );
    await crm.on(server, statements.join(""));
  }
  crm.tunnel.startWorker();
  await crm.tunnel.startWorkflow(crm.name);
  await crm.tunnel.wait(crm.name);
});

afterAll(() => crm.tunnel.close());

describe.concurrent("while an ALTER rolls across the shards", () => {
  test("a column appears with the first shard and goes with the last, and rows keep flowing", async () => {
    const alter = "ALTER TABLE added ADD city VARCHAR(9) NOT NULL DEFAULT 'Oslo' AFTER id, DROP code, ADD KEY (city)";
    await crm.on(0, `${alter}; INSERT INTO added VALUES (2, 'Lima', 'new')`);
    await crm.on(1, "INSERT INTO added VALUES (2, 'old', 8)");
    await expectMerged("added");
    await crm.soon(async () => {
      const inserted = (await crm.records("added")).filter(({ Action }) => Action === "INSERT");
      expect(Object.fromEntries(inserted.map(({ Source, After }) => [Source, After]))).toEqual({
        crm0: { id: "2", city: "Lima", name: "new" },
        crm1: { id: "2", name: "old", code: "8" },
      });
    });
    await crm.on(1, `${alter}; INSERT INTO added VALUES (3, 'Pune', 'last')`);
    await expectMerged("added");
    await crm.soon(async () => expect(await createdAs("added")).toContain("KEY `city`"));
  });

  test("a renamed column has both names until the last shard has the new one", async () => {
    for (const server of [0, 1]) {
      await crm.on(server, "ALTER TABLE renamed RENAME COLUMN name TO title; INSERT INTO renamed VALUES (2, 'new', 8)");
      if (server === 0) await expectMerged("renamed", ["ods", "pg"]);
    }
    await expectMerged("renamed");
  });

  test("a column is as wide as the widest shard's", async () => {
    const alter = "ALTER TABLE widened MODIFY id BIGINT, MODIFY name VARCHAR(30), MODIFY code INT UNSIGNED";
    await crm.on(0, `${alter}; INSERT INTO widened VALUES (9007199254740993, 'longer than five', 4294967295)`);
    await crm.on(1, "INSERT INTO widened VALUES (2, 'old', -1)");
    await expectMerged("widened");
  });

  test("a conflict of types names the shards, and `approve` keeps every value", async () => {
    const before = await crm.sourceRows(shardsOf("retyped"));
    await crm.on(0, "ALTER TABLE retyped MODIFY code VARCHAR(9); INSERT INTO retyped VALUES (2, 'text', '007 b')");
    const [east, west] = shardsOf("retyped");
    for (const { error } of await crm.untilPhase("retyped", "held")) {
      expect(error!.message).toContain(`disagree on the type of code: int in ${west}; varchar(9) in ${east}.`);
    }
    await crm.expectRows("retyped", before);
    await signal("approve", "retyped");
    await crm.on(1, "INSERT INTO retyped VALUES (2, 'int', 8)");
    await expectMerged("retyped");
    await crm.untilPhase("retyped", "streaming");
    const { code, stdout, stderr } = await crm.tunnel.run("verify", crm.name, `${crm.name}.retyped`);
    expect(code, stdout + stderr).toBe(0);

    // The change is taken back, and with it the column's type.
    await crm.on(0, "UPDATE retyped SET code = '9'; ALTER TABLE retyped MODIFY code INT NOT NULL");
    await crm.on(0, "INSERT INTO retyped VALUES (3, 'int', 10)");
    await expectMerged("retyped");
    await crm.soon(async () => expect(await createdAs("retyped")).toContain("`code` int"));
    await crm.untilPhase("retyped", "streaming");
  });

  test("text that becomes bytes in one shard, and text again, keeps its backslashes", async () => {
    await crm.on(1, String.raw`UPDATE binary_name SET name = '\\x41'`);
    await crm.on(0, "ALTER TABLE binary_name MODIFY name VARBINARY(5) NOT NULL");
    await crm.untilPhase("binary_name", "held");
    await signal("approve", "binary_name");
    await crm.untilPhase("binary_name", "streaming");
    expect(await createdAs("binary_name")).toMatch(/`name` varbinary.*KEY `name`/s);
    await crm.on(1, String.raw`INSERT INTO binary_name VALUES (2, '\\x42', 8)`);
    await expectMerged("binary_name", ["ods", "pg"]);
    await crm.on(
      0,
      "ALTER TABLE binary_name MODIFY name VARCHAR(5) NOT NULL; INSERT INTO binary_name VALUES (2, 'text', 8)",
    );
    await crm.soon(async () => expect(await createdAs("binary_name")).toContain("`name` varchar"));
    await expectMerged("binary_name");
  });

  test("a key that becomes text keeps finding the rows of both kinds, until the last shard has it", async () => {
    const alter = "ALTER TABLE text_key MODIFY id VARCHAR(12); INSERT INTO text_key VALUES ('01', 'text', 8)";
    await crm.on(0, alter);
    await crm.untilPhase("text_key", "held");
    await signal("approve", "text_key");
    await crm.untilPhase("text_key", "streaming");
    await crm.on(1, "INSERT INTO text_key VALUES (2, 'int', 8); UPDATE text_key SET id = 3 WHERE id = 1");
    await crm.on(0, "DELETE FROM text_key WHERE id = '1'");
    await expectMerged("text_key");
    await crm.on(1, `${alter}; DELETE FROM text_key WHERE id = '2'`);
    await expectMerged("text_key");
  });

  test("a shard that joins with another kind waits for approval, and then has all its rows", async () => {
    await crm.on(0, "CREATE TABLE joined (id INT PRIMARY KEY, at DATETIME(3), KEY (at))");
    await crm.on(0, "INSERT INTO joined VALUES (1, '2026-01-02 03:04:05.678')");
    await crm.untilPhase("joined", "streaming");
    await crm.on(
      1,
      "CREATE TABLE joined (id INT PRIMARY KEY, at BIGINT, KEY (at)); INSERT INTO joined VALUES (1, 1767)",
    );
    await crm.untilPhase("joined", "held");
    await signal("approve", "joined");
    const [east, west] = shardsOf("joined");
    const rows = [
      { id: "1", at: "2026-01-02 03:04:05.678", cdc_shard: east },
      { id: "1", at: "1767", cdc_shard: west },
    ];
    await crm.expectRows("joined", rows, STORES);
  });

  test("a conflict that is taken back ends with a resync, and leaves no trace", async () => {
    const keyed = (key: string) => `ALTER TABLE undone DROP PRIMARY KEY, ADD PRIMARY KEY (${key})`;
    const conflicts = [
      ["held", "ALTER TABLE undone MODIFY code CHAR(4)", "ALTER TABLE undone MODIFY code INT NOT NULL"],
      ["failed", keyed("name"), keyed("id")],
    ];
    for (const [index, [phase, change, undo]] of conflicts.entries()) {
      await crm.on(0, `${change}; INSERT INTO undone VALUES (${index + 2}, '${index}', 8)`);
      await crm.untilPhase("undone", phase);
      await crm.on(0, undo);
      await signal("resync", "undone");
      await expectMerged("undone");
      await crm.untilPhase("undone", "streaming");
    }
    await crm.on(1, keyed("name"));
    await crm.untilPhase("undone", "failed");
    await crm.on(1, keyed("id"));
    await signal("resync", "undone");
    await crm.untilPhase("undone", "streaming");
    expect(await createdAs("undone")).toMatch(/`code` int.*PRIMARY KEY \(`cdc_shard`,`id`\)/s);
  });

  test("a new key waits for the last shard", async () => {
    const alter =
      "ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (id, code); INSERT INTO rekeyed VALUES (1, 'twin', 8)";
    await crm.on(0, alter);
    const [east, west] = shardsOf("rekeyed");
    for (const { error } of await crm.untilPhase("rekeyed", "failed")) {
      expect(error!.message).toContain(`disagree on the key: (id) in ${west}; (id, code) in ${east}.`);
    }
    await crm.on(1, alter);
    await crm.soon(async () => {
      await signal("resume", "rekeyed");
      const { tables } = await crm.tunnel.status(crm.name);
      expect(tables.filter(({ table, phase }) => table.endsWith(".rekeyed") && phase !== "streaming")).toEqual([]);
    });
    await crm.on(0, "UPDATE rekeyed SET name = 'later' WHERE code = 8");
    await expectMerged("rekeyed");
  });

  test("shards that will never agree on a key are held alone", async () => {
    await crm.on(0, "ALTER TABLE split RENAME COLUMN id TO number; INSERT INTO split VALUES (2, 'held', 8)");
    for (const { error } of await crm.untilPhase("split", "failed")) expect(error!.remedy).toContain("another `as`");
    await crm.on(0, "ALTER TABLE unapproved MODIFY code CHAR(4); INSERT INTO unapproved VALUES (2, 'held', 'a')");
    await crm.untilPhase("unapproved", "held");
  });
});

test("shards that will never agree go on under another name, with the rows that came meanwhile", async () => {
  const { name, settings, tunnel } = crm;
  settings.pipelines[name].tables.unshift(
    { match: `${name}_0.spli?`, from: "crm0", as: `${name}.numbered` },
    { match: `${name}_0.unapprove?`, from: "crm0", as: `${name}.lettered` },
  );
  tunnel.write(settings);
  await tunnel.command("start", name);
  await crm.on(1, "INSERT INTO split VALUES (2, 'stays', 8)");
  await crm.expectMerged("numbered", [crm.shard(0, "split")], STORES);
  await crm.expectMerged("lettered", [crm.shard(0, "unapproved")], STORES);
  await tunnel.wait(name);
  expect(await queryMysql(crm.targetUrl, `SELECT name FROM ${name}.split WHERE id = 2`)).toEqual([{ name: "stays" }]);
});
