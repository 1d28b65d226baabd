import { expect, onTestFinished, test } from "vitest";
import { skipsCascades } from "../../schemas/change.ts";
import { sharedMysql } from "../servers/shared.ts";
import { type Change, changesOf, movedTo, reaches, readToHead, readUntil } from "../sources/reading.ts";
import { backfill, onMariadb, sourceAt, workbench } from "./support.ts";

const ids = (changes: Change[]) => changes.map(({ after }) => Number(after![0]));

const prepare = (id: string, sql: string) => `XA START '${id}'; ${sql}; XA END '${id}'; XA PREPARE '${id}'`;

const ROLES = onMariadb ? (["source"] as const) : (["source", "gtid"] as const);

test.each(ROLES)("XA branches wait for their outcome, also across a restart and a new log file (%s)", async (role) => {
  const { schema, source, run, session, following } = await workbench(await sharedMysql(role));
  await run("CREATE TABLE t (id INT PRIMARY KEY)");
  const followed = await following("t");
  const [kept, undone] = [await session(), await session()];
  await kept(prepare(`${schema}-kept`, "INSERT INTO t VALUES (1), (2)"));
  await undone(prepare(`${schema}-undone`, "INSERT INTO t VALUES (3)"));
  await run("INSERT INTO t VALUES (4); FLUSH BINARY LOGS");
  const first = await readToHead(source, followed);
  await undone(`XA ROLLBACK '${schema}-undone'`);
  await kept(`XA COMMIT '${schema}-kept'`);
  await run("INSERT INTO t VALUES (5)");
  const second = await readToHead(source, movedTo(followed, first.position));

  expect([ids(first.changes), ids(second.changes)]).toEqual([[4], [1, 2, 5]]);
  const { xa, time } = second.changes[0].transaction;
  expect(xa!.id).toBe(`${schema}-kept`);
  expect(xa!.prepareTime).toBeLessThanOrEqual(time);
  expect(first.chunks.at(-1)!.watermark).toBeLessThan(xa!.prepareTime);
  expect(second.position.resume).toBe(second.position.through);
  expect((await readToHead(source, followed)).changes).toEqual([...first.changes, ...second.changes]);
});

test.each(ROLES)("an XA branch that was prepared before the start is found in older files (%s)", async (role) => {
  const { schema, source, run, session, name } = await workbench(await sharedMysql(role));
  await run("CREATE TABLE t (id INT PRIMARY KEY); FLUSH BINARY LOGS");
  const early = await session();
  await early(`${prepare(schema, "INSERT INTO t VALUES (1)")}; XA COMMIT '${schema}'`);
  await early(prepare(schema, "INSERT INTO t VALUES (2)"));
  await run("FLUSH BINARY LOGS; INSERT INTO t VALUES (3); FLUSH BINARY LOGS");
  const { start, definitions } = await source.describe([name("t")]);
  expect(await backfill(source, definitions[0], start)).toEqual([["1"], ["3"]]);
  await early(`XA COMMIT '${schema}'`);
  const followed = [{ name: name("t"), definition: definitions[0], position: start.position }];
  expect(ids((await readToHead(source, followed)).changes)).toEqual([2]);
});

test("a branch that was prepared before a table began holds the watermark only if it wrote to that table", async () => {
  const server = await sharedMysql();
  const { schema, run, session, following } = await workbench(server);
  // The usual account may not list branches.
  const source = sourceAt(server.url);
  onTestFinished(() => source.close());
  await run("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE other LIKE t");
  const branch = await session();
  await branch(prepare(schema, "INSERT INTO other VALUES (1)"));
  const preparedBy = (Date.now() + 1) * 1000;
  await run("FLUSH BINARY LOGS");
  async function firstWatermark(table: string) {
    const reader = await source.readLog(await following(table));
    const chunks = await readUntil(reader, ({ watermark }) => watermark > 0).finally(() => reader.close());
    return chunks.at(-1)!.watermark;
  }
  try {
    expect(await firstWatermark("t")).toBeGreaterThan(preparedBy);
    expect(await firstWatermark("other")).toBeLessThan(preparedBy);
  } finally {
    await branch(`XA ROLLBACK '${schema}'`);
  }
});

test("a large XA branch goes through disk, and resumes inside its rows", async () => {
  const { schema, source, run, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, body TEXT)");
  const followed = await following("t");
  const rows = Array.from({ length: 600 }, (_, at) => `(${at + 1}, REPEAT('x', 10000))`);
  await run(`${prepare(schema, `INSERT INTO t VALUES ${rows}`)}; XA COMMIT '${schema}'`);
  const reader = await source.readLog(followed);
  const chunks = await readUntil(reader, ({ batch }) => batch.count > 0).finally(() => reader.close());
  const { batch, position } = chunks.at(-1)!;
  expect(position!.open).toMatchObject({ rows: batch.count });
  const rest = await readToHead(source, movedTo(followed, position!));
  expect(ids([...changesOf(batch), ...rest.changes])).toEqual(rows.map((_, at) => at + 1));
});

test("rows that were changed with foreign keys off are marked", async () => {
  const { source, run, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4), (5)");
  const followed = await following("t");
  await run(`BEGIN; DELETE FROM t WHERE id = 1;
    SET foreign_key_checks = 0; DELETE FROM t WHERE id IN (2, 3); UPDATE t SET id = 9 WHERE id = 4;
    SET foreign_key_checks = 1; DELETE FROM t WHERE id = 5; COMMIT`);
  const { changes } = await readToHead(source, followed);
  expect(changes.map(({ transaction, row }) => skipsCascades(transaction, row))).toEqual([
    false,
    true,
    true,
    true,
    false,
  ]);
});

test("a row's number does not depend on which tables are followed", async () => {
  const { source, run, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE other (body TEXT, doc JSON, n DECIMAL(20,3))");
  const followed = await following("t");
  await run(`BEGIN; INSERT INTO other VALUES ('a', '[1]', 1), (NULL, NULL, NULL); INSERT INTO t VALUES (1);
    UPDATE other SET n = 2; INSERT INTO t VALUES (2); COMMIT`);
  expect((await readToHead(source, followed)).changes.map(({ row }) => row)).toEqual([3, 6]);
});

test.each([
  ["a new column", "ADD extra INT FIRST", "(7, 1, 'a')"],
  ["a new type", "MODIFY id BIGINT", "(1, 'a')"],
  ["a new label", "MODIFY state ENUM('a', 'b')", "(1, 'b')"],
])("rows are not misread after %s that was kept out of the log", async (_, alteration, row) => {
  const { source, run, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT PRIMARY KEY, state ENUM('a'))");
  const followed = await following("t");
  await run(`SET sql_log_bin = 0; ALTER TABLE t ${alteration}; SET sql_log_bin = 1; INSERT INTO t VALUES ${row}`);
  const outcome = await readToHead(source, followed).then(
    ({ changes, effects }) => [...changes, ...effects].map(({ action }) => action).join(),
    ({ kind }) => kind,
  );
  expect(outcome).toMatch(/^(UNKNOWN|resync)$/);
});

test.runIf(!onMariadb)("a label that the catalog hid is never delivered as a question mark", async () => {
  const { source, run, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT PRIMARY KEY, tags SET('ok', '🦊')) COLLATE utf8mb4_bin");
  const followed = await following("t");
  await run("INSERT INTO t VALUES (1, 'ok,🦊')");
  const { start, definitions } = await source.describe([followed[0].name]);
  await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "resync" });
  await expect(backfill(source, followed[0].definition!, start)).rejects.toMatchObject({ kind: "resync" });
  expect(await backfill(source, definitions[0], start)).toEqual([["1", "ok,🦊"]]);
});

test("startFrom finds a time, a file position and a GTID set", async () => {
  for (const role of ROLES) {
    const { source, run, following } = await workbench(await sharedMysql(role));
    await run("CREATE TABLE t (id INT PRIMARY KEY); FLUSH BINARY LOGS; INSERT INTO t VALUES (1)");
    const followed = await following("t");
    const { Log_name: file, File_size: position } = (await run("SHOW BINARY LOGS")).at(-1);
    const gtid = followed[0].position.through.replace("gtid:", "");
    // MariaDB logs only the second.
    await run(`DO SLEEP(${onMariadb ? 1 : 0.002})`);
    const time = new Date(onMariadb ? Date.now() - (Date.now() % 1000) : Date.now()).toISOString();
    await run("INSERT INTO t VALUES (2); FLUSH BINARY LOGS; INSERT INTO t VALUES (3)");

    for (const startFrom of [{ time }, { file, position }, ...(role === "gtid" ? [{ gtid }] : [])]) {
      const start = await source.locate(startFrom);
      const { changes } = await readToHead(source, movedTo(followed, start.position));
      expect(ids(changes), JSON.stringify(startFrom)).toEqual([2, 3]);
      expect(BigInt(changes[0].transaction.seqno)).toBeGreaterThan(BigInt(start.transaction.seqno));
    }
    for (const [startFrom, message] of [
      [{ file, position: position - 3 }, /inside a transaction/],
      [{ file: "binlog.999999", position: 4 }, /the log lacks/],
      [{ time: "2099-01-01T00:00:00Z" }, /has not reached/],
      [{ gtid: "nonsense" }, /not a MySQL GTID set/],
      [{ gtid: "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5" }, /has not executed|not in use/],
    ] as const) {
      await expect(source.locate(startFrom)).rejects.toThrow(message);
    }
  }
});

test("a reader goes on through new log files", async () => {
  const { source, run, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT PRIMARY KEY)");
  const reader = await source.readLog(await following("t"));
  await run("FLUSH BINARY LOGS; INSERT INTO t VALUES (1); FLUSH BINARY LOGS; FLUSH BINARY LOGS");
  const head = await source.head();
  const chunks = await readUntil(reader, (chunk) => reaches(source, chunk, head)).finally(() => reader.close());
  expect(ids(chunks.flatMap(({ batch }) => changesOf(batch)))).toEqual([1]);
});

test("a savepoint of a prepared XA branch does not outlive it", async () => {
  const { schema, source, run, session, following } = await workbench(await sharedMysql());
  await run("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE plain (id INT) ENGINE = MyISAM");
  const followed = await following("t");
  const branch = await session();
  await branch(prepare(schema, "INSERT INTO t VALUES (1); SAVEPOINT mark; INSERT INTO t VALUES (2)"));
  await run(`BEGIN; SAVEPOINT mark; INSERT INTO t VALUES (3); INSERT INTO plain VALUES (1); ROLLBACK TO mark;
    INSERT INTO t VALUES (4); COMMIT`);
  await branch(`XA COMMIT '${schema}'`);
  expect(ids((await readToHead(source, followed)).changes)).toEqual([4, 1, 2]);
});
