import { expect, test } from "vitest";
import { run as runProgram } from "../servers/process.ts";
import { eventually } from "../support/eventually.ts";
import { queryMysql } from "../support/mysql.ts";
import { replication, type SinkName } from "./sinks.ts";

const SINKS: SinkName[] = ["ods", "mart", "events", "lake"];
const WAIT_SECONDS = Number(process.env.TUNNEL_TEST_WAIT ?? 400);

test("everyday DDL copies no table again", async () => {
  const pipeline = await replication({
    to: SINKS,
    rules: (name) => [{ match: `${name}_hr.staff`, transform: { mask: "phone" } }],
  });
  const { name, run, tunnel, source } = pipeline;
  const filled = (table: string, value: number) =>
    `CREATE TABLE ${table} (id INT PRIMARY KEY, v INT CHECK (v > 0), KEY (v)); INSERT INTO ${table} VALUES (1, ${value}), (2, ${value});`;
  await run(`${["old_name", "blue", "green", "log", "stamped"].map((table, at) => filled(table, at + 1)).join("")}
    CREATE TABLE online (id INT AUTO_INCREMENT PRIMARY KEY, nick VARCHAR(9) NOT NULL DEFAULT '', twice INT AS (LENGTH(nick) * 2),
      at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, mood ENUM('a', 'b'), KEY (nick));
    INSERT INTO online (nick) VALUES ('ash'), ('elm');
    CREATE TABLE posts (id INT PRIMARY KEY, author INT, FOREIGN KEY (author) REFERENCES online (id) ON DELETE CASCADE);
    INSERT INTO posts VALUES (1, 1), (2, 2);
    CREATE TABLE retyped (id INT PRIMARY KEY, f FLOAT, n INT, price DECIMAL(6, 2), day DATE NOT NULL, at DATETIME(3) NOT NULL);
    INSERT INTO retyped VALUES (1, 0.1, -7, 1.50, '2024-02-29', '2024-02-29 01:02:03.100');
    CREATE TABLE days (day DATE, id INT, PRIMARY KEY (day, id)) PARTITION BY RANGE (TO_DAYS(day)) (
      PARTITION jan VALUES LESS THAN (TO_DAYS('2024-02-01')), PARTITION feb VALUES LESS THAN (TO_DAYS('2024-03-01')));
    INSERT INTO days VALUES ('2024-01-31', 1), ('2024-02-01', 2), ('2024-02-29', 3);
    CREATE TABLE shops (region INT, n INT) PARTITION BY LIST (region) (PARTITION a VALUES IN (1, NULL), PARTITION b VALUES IN (2));
    INSERT INTO shops VALUES (1, 1), (1, 1), (NULL, 2), (2, 3);
    CREATE TABLE guests (zone INT, nick VARCHAR(9), PRIMARY KEY (zone, nick)) PARTITION BY RANGE COLUMNS (zone, nick) (
      PARTITION early VALUES LESS THAN (1, 'm'), PARTITION late VALUES LESS THAN (MAXVALUE, MAXVALUE));
    INSERT INTO guests VALUES (0, 'zoe'), (1, 'Émile'), (1, 'Max'), (2, 'al');
    CREATE DATABASE ${name}_hr;
    CREATE TABLE ${name}_hr.staff (id INT PRIMARY KEY, phone CHAR(7)); INSERT INTO ${name}_hr.staff VALUES (1, '5551234')`);
  await pipeline.start(WAIT_SECONDS);

  await run(`RENAME TABLE old_name TO new_name; UPDATE new_name SET v = 9 WHERE id = 1;
    RENAME TABLE blue TO spare, green TO blue, spare TO green; DELETE FROM blue WHERE id = 1;
    CREATE TABLE log_next LIKE log; INSERT INTO log_next VALUES (7, 7);
    RENAME TABLE log TO log_2024, log_next TO log; INSERT INTO log VALUES (8, 8);
    RENAME TABLE ${name}_hr.staff TO ${name}_hr.people; INSERT INTO ${name}_hr.people VALUES (2, '5559876');
    ALTER TABLE retyped MODIFY f DOUBLE, MODIFY n TEXT, MODIFY price VARCHAR(9), MODIFY day CHAR(10) NOT NULL, MODIFY at VARCHAR(30);
    SET time_zone = '+05:45';
    ALTER TABLE stamped ADD made DATETIME(3) NOT NULL DEFAULT NOW(3), ADD seen TIMESTAMP DEFAULT CURRENT_TIMESTAMP;
    SET time_zone = '+00:00';
    ALTER TABLE days ADD PARTITION (PARTITION mar VALUES LESS THAN (TO_DAYS('2024-04-01')));
    INSERT INTO days VALUES ('2024-03-01', 4), ('2024-02-10', 5);
    ALTER TABLE days DROP PARTITION feb; INSERT INTO days VALUES ('2024-02-02', 6);
    ALTER TABLE guests DROP PARTITION early;
    ALTER TABLE shops TRUNCATE PARTITION a; INSERT INTO shops VALUES (1, 4)`);
  await runProgram("pt-online-schema-change", [
    "--alter-foreign-keys-method=rebuild_constraints",
    ...["--execute", "--force", "--recursion-method=none", "--no-version-check", "--no-check-alter"],
    ...["--alter", "ADD tier INT NOT NULL DEFAULT 4 AFTER id, MODIFY mood ENUM('a', 'b', 'c'), ADD KEY (mood)"],
    `h=127.0.0.1,P=${new URL(source.url).port},u=root,D=${name},t=online`,
  ]);
  await run("INSERT INTO online (nick, mood) VALUES ('oak', 'c'); DELETE FROM online WHERE id = 1");
  await tunnel.wait(name, WAIT_SECONDS);

  await pipeline.expectEqual(name);
  const masked = await queryMysql(pipeline.target.url, `SELECT phone FROM ${name}_hr.people`);
  expect.soft(masked).toEqual([{ phone: "****" }, { phone: "****" }]);
  for (const sink of SINKS) {
    expect.soft(await pipeline.resyncs(sink), sink).toEqual([]);
    const renamed = (await pipeline.audit(sink)).filter(
      ({ action, outcome }) => action === "RENAME_TABLE" && outcome === "applied",
    );
    expect
      .soft(renamed.map(({ table }) => table!.split(".")[1]).sort(), sink)
      .toEqual([
        "blue",
        "green",
        "log",
        "log_2024",
        "log_next",
        "new_name",
        "old_name",
        "online",
        "people",
        "posts",
        "staff",
      ]);
  }
});

test("values that an ALTER converts reach every sink, from its own rows where they can", async () => {
  const pipeline = await replication({ to: SINKS });
  const { name, run, tunnel } = pipeline;
  const values = [0, 1, 0.1, -1234.5678, 1234565, 100000.5, 100001.5, 0.000123456789, 987654321.125, null];
  await run(`CREATE TABLE plain (id INT PRIMARY KEY, f FLOAT, d DOUBLE, price FLOAT(14, 2), n INT, day DATE);
    INSERT INTO plain VALUES ${values.map((value, id) => `(${id}, ${value}, ${value}, ${value}, 7, '2024-02-29')`)};
    CREATE TABLE huge (id INT PRIMARY KEY, f FLOAT); INSERT INTO huge VALUES (1, 1), (2, 1e14);
    CREATE TABLE rounded (id INT PRIMARY KEY, price DECIMAL(9, 2)); INSERT INTO rounded VALUES (1, 1.26)`);
  await pipeline.start(WAIT_SECONDS);
  await run(`ALTER TABLE plain MODIFY f VARCHAR(20), MODIFY d TEXT, MODIFY price CHAR(20), MODIFY n TEXT;
    UPDATE plain SET d = 'none' WHERE id = 1; ALTER TABLE huge MODIFY f TEXT; ALTER TABLE rounded MODIFY price DECIMAL(9, 1)`);
  await tunnel.wait(name, WAIT_SECONDS);
  await pipeline.expectEqual();
  const copied = { ods: ["huge"], mart: ["huge"], lake: ["huge", "rounded"], events: ["huge", "plain", "rounded"] };
  for (const sink of SINKS)
    expect
      .soft(
        (await pipeline.resyncs(sink)).map((each) => each.split(":")[0]),
        sink,
      )
      .toEqual(copied[sink]);
});

test("a copy goes on through an added column and index", async () => {
  const pipeline = await replication({ to: SINKS, pipeline: { backfill: { rowsPerSecond: 20 } } });
  const { name, run, tunnel } = pipeline;
  await run(`CREATE TABLE t (id INT PRIMARY KEY, v INT);
    INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999) SELECT i, i FROM n`);
  tunnel.startWorker();
  await tunnel.startWorkflow(name);
  await eventually(async () => expect((await pipeline.targetRows("t")).length).toBeGreaterThan(0));
  await run(`ALTER TABLE t ADD tier INT NOT NULL DEFAULT 4 AFTER id; UPDATE t SET tier = 5 WHERE id IN (1, 999);
    CREATE UNIQUE INDEX by_v ON t (v); ALTER TABLE t ADD note TEXT; INSERT INTO t VALUES (1000, 6, 1000, 'last')`);
  await tunnel.signal(name, "throttle", { rowsPerSecond: 0 });
  await tunnel.wait(name, WAIT_SECONDS);
  await pipeline.expectEqual();
  for (const sink of SINKS) expect.soft(await pipeline.resyncs(sink), sink).toEqual([]);
  expect(await queryMysql(pipeline.target.url, `SHOW INDEX FROM ${name}.t WHERE key_name = 'by_v'`)).toHaveLength(1);
});
