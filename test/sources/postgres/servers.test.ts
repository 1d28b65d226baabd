/** What takes servers of its own: prepared transactions, standbys, failovers, restores and lost slots. */
import { rm } from "node:fs/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import type { LogChunk } from "../../../schemas/source.ts";
import { startPostgres } from "../../servers/postgres.ts";
import { run } from "../../servers/process.ts";
import { eventually } from "../../support/eventually.ts";
import { changesOf, follow, movedTo, readToHead, readUntil } from "../reading.ts";
import { clientOf, follower, named, runSql, sourceAt } from "./database.ts";

const FLAGS = [
  "--wal-level=logical",
  "--max-prepared-transactions=5",
  "--hot-standby-feedback=on",
  "--wal-receiver-status-interval=1",
];
const lost = (message: RegExp) => ({ kind: "lost-position", message: expect.stringMatching(message) });
const idsIn = (chunks: LogChunk[]) => chunks.flatMap(({ batch }) => changesOf(batch).map(({ after }) => after![0]));

async function start(options: Parameters<typeof startPostgres>[0] = {}) {
  const server = await startPostgres({ flags: FLAGS, ...options });
  onTestFinished(() => server.stop());
  const sql = (text: string) => runSql(server.url, text);
  if (!options.backupOf) await sql("CREATE TABLE t (id integer PRIMARY KEY)");
  return {
    ...server,
    sql,
    async set(name: string, value: string) {
      await sql(`ALTER SYSTEM SET ${name} = '${value}'`);
      await sql("SELECT pg_reload_conf()");
      await eventually(async () => (await sql(`SHOW ${name}`))[0][0] === value);
    },
    source({ url = server.url, ...settings }: any = {}) {
      const source = sourceAt(url, settings);
      onTestFinished(() => source.close());
      return source;
    },
  };
}

type Server = Awaited<ReturnType<typeof start>>;

async function standbyOf(primary: Server) {
  await primary.sql("SELECT pg_create_physical_replication_slot('standby', true)");
  const conninfo = `host=127.0.0.1 port=${primary.port} user=postgres dbname=postgres`;
  const settings = `primary_conninfo = '${conninfo}'\nprimary_slot_name = 'standby'\n`;
  return start({ backupOf: primary.port, files: { "standby.signal": "", "postgresql.auto.conf": settings } });
}

async function untilReplayed(primary: Server, standby: Server) {
  const [[lsn]] = await primary.sql("SELECT pg_current_wal_flush_lsn()");
  await eventually(async () => (await standby.sql(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`))[0][0] === "t");
}

test("gives a prepared transaction at its commit, with its global id, and holds the watermark until then", async () => {
  const { sql, source: open } = await start();
  const source = open();
  const followed = await follow(source, [named("t")]);
  await sql("BEGIN; INSERT INTO t SELECT generate_series(1001, 41000); PREPARE TRANSACTION '7_Z2xvYmFs_MQ=='");
  await sql("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'undone'");
  await sql("INSERT INTO t VALUES (3)");
  const [[prepareTime]] = await sql("SELECT (extract(epoch FROM min(prepared)) * 1e6)::bigint FROM pg_prepared_xacts");
  const reader = await source.readLog(followed);
  const held = await readUntil(reader, ({ watermark }) => watermark >= prepareTime - 1);
  held.push(await reader.next());
  expect([idsIn(held), held.at(-1)!.watermark]).toEqual([["3"], prepareTime - 1]);

  await sql("ROLLBACK PREPARED 'undone'");
  await sql("COMMIT PREPARED '7_Z2xvYmFs_MQ=='");
  await sql("BEGIN; CREATE TABLE other (); PREPARE TRANSACTION 'elsewhere'");
  await sql("COMMIT PREPARED 'elsewhere'");
  const committed = Date.now() * 1000;
  const live = await readUntil(reader, ({ watermark }) => watermark > committed).finally(() => reader.close());
  const resumed = (await readToHead(source, movedTo(followed, held.at(-1)!.position!))).chunks;
  for (const chunks of [live, resumed]) {
    expect(idsIn(chunks)).toEqual(Array.from({ length: 40_000 }, (_, at) => String(at + 1001)));
    const branches = new Map(
      chunks.flatMap(({ batch }) => batch.transactions.map(({ xa }) => [xa!.id, xa!.prepareTime])),
    );
    expect([...branches]).toEqual([
      ["Z2xvYmFs", Number(prepareTime)],
      ["elsewhere", expect.any(Number)],
    ]);
  }
});

test("goes on after a restart, and loses its position after a restore or when the server gives the slot up", async () => {
  const server = await start();
  const [{ sql, data }, source] = [server, server.source()];
  const following = await follower(source, "t");
  await sql("INSERT INTO t VALUES (1)");
  await following.read();
  // An open reader that nobody asks does not hold up the shutdown.
  const forgotten = await source.readLog(following.tables);
  await server.restart(() => run("cp", ["-a", data, `${data}.backup`]));
  await expect(readUntil(forgotten, () => false)).rejects.toThrow();
  await sql("INSERT INTO t VALUES (2)");
  expect(await following.read()).toEqual(["INSERT t 2"]);
  await sql("CREATE TABLE lost AS SELECT generate_series(1, 2000)");
  const copied = [{ name: named("t"), position: await (await source.watchReads!())() }];
  await source.requireHeld!(copied);
  await sql("SELECT pg_sleep(1.1)");

  await server.restart(() => rm(data, { recursive: true }).then(() => run("mv", [`${data}.backup`, data])));
  await expect(following.read()).rejects.toMatchObject(lost(/restored/));
  // The same timeline now has other transactions at the same places.
  await sql("INSERT INTO t VALUES (3)");
  await sql("CREATE TABLE filler AS SELECT generate_series(1, 20000)");
  await source.keptLog!.release([following.tables[0].position]);
  await expect(following.read()).rejects.toMatchObject(lost(/restored/));
  await expect(source.requireHeld!(copied)).rejects.toMatchObject(lost(/restored/));

  const again = await follower(source, "t");
  await server.set("max_slot_wal_keep_size", "1MB");
  for (const id of [4, 5, 6]) await sql(`INSERT INTO t VALUES (${id}); SELECT pg_switch_wal()`);
  await sql("CHECKPOINT");
  await expect(again.read()).rejects.toMatchObject(lost(/invalidated/));
  const anew = await follower(source, "t");
  await sql("INSERT INTO t VALUES (7)");
  expect(await anew.read()).toEqual(["INSERT t 7"]);
  await expect(again.read()).rejects.toMatchObject(lost(/no longer holds/));
});

test("behind an open transaction, the slot moves for much new log, near its limit, and after a minute", async () => {
  const server = await start();
  const [{ sql }, source] = [server, server.source()];
  const following = await follower(source, "t");
  const open = await clientOf(server.url);
  await open.query("BEGIN; INSERT INTO t VALUES (0)");
  const place = async () =>
    (await sql("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE NOT temporary"))[0][0];
  let id = 0;
  /** Each file has 16 MB. */
  async function movesAfter(files: number) {
    const before = await place();
    for (let file = 0; file < files; file++) await sql(`INSERT INTO t VALUES (${++id}); SELECT pg_switch_wal()`);
    await sql(`INSERT INTO t VALUES (${++id})`);
    await following.read();
    await source.keptLog!.release([following.tables[0].position]);
    return (await place()) !== before;
  }
  for (const [files, moves] of [
    [0, true],
    [0, true],
    [6, true],
    [4, false],
    [3, true],
    [0, false],
  ] as const) {
    expect(await movesAfter(files), `after row ${id}`).toBe(moves);
  }
  await server.set("max_slot_wal_keep_size", "256MB");
  expect(await movesAfter(0)).toBe(true);
  await server.set("max_slot_wal_keep_size", "1GB");
  expect(await movesAfter(0)).toBe(false);
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + 60_000);
  expect(await movesAfter(0).finally(() => clock.mockRestore())).toBe(true);
  await open.query("COMMIT").finally(() => open.end());
  expect(await following.read()).toEqual(["INSERT t 0"]);
});

test("never counts as a synchronous standby, and gives a commit only once that has it", async () => {
  const server = await start();
  const source = server.source();
  const followed = await follow(source, [named("t")]);
  await server.set("synchronous_standby_names", "*");
  const [reader, writer] = [await source.readLog(followed), await clientOf(server.url)];
  const committing = writer.query("INSERT INTO t VALUES (1)").finally(() => writer.end());
  await eventually(
    async () => (await server.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).length > 0,
  );
  expect(idsIn([await reader.next(), await reader.next(), await reader.next()])).toEqual([]);
  expect(await server.sql("SELECT flush_lsn FROM pg_stat_replication")).toEqual([[null]]);
  await standbyOf(server);
  await committing;
  expect(idsIn(await readUntil(reader, ({ batch }) => batch.count > 0))).toEqual(["1"]);
});

test("reads from a standby, and goes on there after a failover with a synchronized slot", async () => {
  const primary = await start();
  await primary.sql("CREATE PUBLICATION made FOR TABLE t; INSERT INTO t VALUES (1)");
  const standby = await standbyOf(primary);
  await primary.set("synchronized_standby_slots", "standby");
  const nudging = setInterval(() => primary.sql("SELECT pg_log_standby_snapshot()").catch(() => {}), 200);
  onTestFinished(() => clearInterval(nudging));
  const fromStandby = standby.source({ publication: "made", slotLabel: "local" });
  expect((await fromStandby.check([named("t")])).filter(({ severity }) => severity === "error")).toEqual([]);
  const [source, local] = [primary.source(), await follower(fromStandby, "t")];
  const [safe, ahead] = [await follower(source, "t"), await follower(source, "t")];
  await primary.sql("INSERT INTO t VALUES (2); ALTER TABLE t ADD a integer DEFAULT 7");
  await untilReplayed(primary, standby);
  for (const each of [local, safe, ahead])
    expect(await each.read()).toMatchObject(["INSERT t 2", { action: "ALTER_TABLE" }]);
  await primary.sql("INSERT INTO t VALUES (3)");
  await eventually(async () => {
    await source.keptLog!.release([safe.tables[0].position]);
    await standby.sql("SELECT pg_sync_replication_slots()");
    return (await standby.sql("SELECT FROM pg_replication_slots WHERE synced AND NOT temporary")).length === 1;
  });
  clearInterval(nudging);
  await untilReplayed(primary, standby);

  // While the standby is away, no reader gets what it lacks, unless the setting allows that.
  await standby.restart(async () => {
    await primary.sql("INSERT INTO t VALUES (4)");
    const reader = await source.readLog(ahead.tables);
    expect(idsIn([await reader.next(), await reader.next()])).not.toContain("4");
    await reader.close();
    await primary.set("synchronized_standby_slots", "");
    expect(await ahead.read()).toEqual(["INSERT t 3,7", "INSERT t 4,7"]);
    await primary.stop();
  });
  await standby.sql("SELECT pg_promote()");
  await standby.sql("INSERT INTO t VALUES (5); CREATE TABLE filler AS SELECT generate_series(1, 20000)");
  const promoted = standby.source();
  const { changes } = await readToHead(promoted, safe.tables);
  expect(changes.map(({ after, transaction }) => [after![0], BigInt(transaction.seqno) >> 64n])).toEqual([
    ["3", 0n],
    ["5", 1n],
  ]);
  await expect(ahead.read(promoted)).rejects.toMatchObject(lost(/promoted while behind/));
  expect(await local.read(standby.source({ publication: "made", slotLabel: "local" }))).toEqual([
    "INSERT t 3,7",
    "INSERT t 5,7",
  ]);
});
