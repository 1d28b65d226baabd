/** Faults in which nothing crashes: a server, a log, a file, a clock or a connection becomes something else under its name. */
import { existsSync, readdirSync, renameSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { kafkaClient } from "../kafka/consumer.ts";
import { run } from "../servers/process.ts";
import type { Dice } from "../support/dice.ts";
import { TOLERATED_DAYS } from "./calendar.ts";
import { EARLY, type Fault } from "./director.ts";
import { ENGINES } from "./engines.ts";
import { fault } from "./faults.ts";
import type { Proxy, Sink } from "./sinks.ts";
import type { Source } from "./source.ts";
import { PIPELINE, type Stage } from "./stage.ts";

const early = { within: EARLY };
let serial = 1_000_000;

/** The log has grown past the checkpoints again by the time that a worker sees it. */
function behindItsBack(source: Source, change: () => Promise<unknown>) {
  return source.proxy.whileBlocked(async () => {
    await change();
    await source.run(
      Array.from({ length: 300 }, () => `BEGIN; INSERT INTO other.t VALUES (${++serial}); COMMIT`).join(";"),
    );
  });
}

/** It comes between two rounds, since a transfer that one server forgets would unbalance the wallets. */
export function restoreSource(stage: Stage): Fault[] {
  const source = stage.sources.find(({ hasStandby }) => !hasStandby);
  if (!source) return [];
  const [{ restart, dataFolder }, workload] = [source.server, stage.load.workloads.get(source)!];
  async function restore() {
    await restart(() => run("cp", ["-a", dataFolder, `${dataFolder}.backup`]));
    workload.start(0);
    await setTimeout(300).then(() => workload.stop());
    // A sink that had not passed the backup would rightly go on with no copy.
    await stage.wait();
    await behindItsBack(source!, async () => {
      await restart(() => {
        rmSync(dataFolder, { recursive: true });
        renameSync(`${dataFolder}.backup`, dataFolder);
      });
      await workload.startOver();
    });
  }
  return [fault("restore a source from a backup", source.name, 0, restore)];
}

function ofLog(stage: Stage, source: Source): Fault[] {
  const { name, engine, run } = source;
  const lose = (what: string, sql: string) =>
    fault(
      what,
      name,
      0.08,
      () => behindItsBack(source, () => engine.endSessions(source.server).then(() => run(sql))),
      early,
    );
  const rotate = fault("rotate a source's log", name, 0.5, () => run(engine.rotateLog));
  if (source.hasStandby) return [rotate, fault("fail over", name, 1, source.failOver, { within: 0.9 })];
  if (engine.type === "postgres") {
    const drop = `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT temporary AND NOT active`;
    return [rotate, lose("drop a source's slot", drop)];
  }
  return [
    rotate,
    lose("reset a source's log", stage.engine === "mariadb" ? "RESET MASTER" : "RESET BINARY LOGS AND GTIDS"),
    lose("purge a source's log", "FLUSH BINARY LOGS; DO SLEEP(1); PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY"),
  ];
}

function ofApplications(stage: Stage, dice: Dice): Fault[] {
  const [source] = stage.sources;
  const { name, engine, run } = source;
  async function resyncLockedTable() {
    const locker = await engine.connect(source.server.url, source.schema);
    await locker.query(engine.type === "mysql" ? "LOCK TABLES memo WRITE" : "BEGIN; LOCK TABLE memo");
    await stage.signal("resync", { table: "bank0.memo" });
    await setTimeout(4000).finally(() => locker.destroy());
  }
  async function alterBehindReport({ settings }: Sink) {
    const report = await ENGINES.postgres.connect(settings.url);
    await report.query("BEGIN; SELECT COUNT(*) FROM bank0.memo");
    await run(`ALTER TABLE memo ${engine.type === "mysql" ? "MODIFY note" : "ALTER note TYPE"} VARCHAR(${++widest})`);
    await setTimeout(4000).finally(() => report.destroy());
  }
  let widest = 9;
  const updateKeyless = () =>
    run(`UPDATE visit SET note = ${++serial} WHERE id % 4 = ${2 * dice.below(2)}`).catch(() => false);
  const common = [
    fault("resync a locked table", name, 0.3, resyncLockedTable),
    fault("update many rows with no key", name, 0.4, updateKeyless),
    ...stage
      .sinks()
      .flatMap((sink) =>
        sink.name === "postgres"
          ? fault("alter a table behind a report", [sink.name, name], 0.3, () => alterBehindReport(sink))
          : [],
      ),
  ];
  // PostgreSQL could make no new slot past an abandoned branch, and has no such logging or setting.
  if (engine.type === "postgres") return common;
  function commitInTheFuture() {
    const ahead = Math.round(Date.now() / 1000) + 1.5 * TOLERATED_DAYS * 86_400;
    const exactly = stage.engine === "mysql" ? `, original_commit_timestamp = ${ahead * 1e6}` : "";
    return run(`SET timestamp = ${ahead}${exactly}; INSERT INTO memo VALUES (${++serial}, 'ahead')`);
  }
  const abandonBranch = () => run(engine.prepare(`x${++serial}`, `INSERT INTO other.t VALUES (${serial})`));
  const writeThroughFunction = () => run("SET binlog_format = MIXED; INSERT INTO memo VALUES (next_id(), 'mixed')");
  return [
    ...common,
    fault("commit years in the future", name, 0.3, commitInTheFuture),
    fault("abandon an XA branch in another schema", name, 0.2, abandonBranch),
    fault("write through a function, logged as a statement", name, 0.08, writeThroughFunction, early),
  ];
}

function ofStorage({ tunnel }: Stage, { name, brokers, settings }: Sink, dice: Dice): Fault[] {
  async function deleteTopic() {
    const admin = kafkaClient(brokers!).admin();
    await admin.deleteTopics({ topics: ["bank0.account"] }).finally(() => admin.disconnect());
  }
  /** Then it does what the error says. */
  async function damage() {
    const folder = join(tunnel.folder, settings.path, "bank0.db/chg_account");
    const files = (existsSync(folder) ? readdirSync(folder, { recursive: true, encoding: "utf8" }) : []).filter(
      (path) => /dt=.*\/[^._][^/]*\.parquet$/.test(path),
    );
    if (files.length === 0) return false;
    const path = dice.pick(files);
    if (dice.oneIn(2)) rmSync(join(folder, path));
    else truncateSync(join(folder, path), 10);
    const { stdout } = await tunnel.run("repair", PIPELINE, `--sink=${name}`, "--json");
    const { tables, error } = JSON.parse(stdout);
    if (error) throw new Error(error.message);
    for (const { table, needsResync } of tables)
      if (needsResync) await tunnel.signal(PIPELINE, "resync", { table, sink: name });
    return path;
  }
  if (name === "kafka") return [fault("delete a topic", name, 0.1, deleteTopic, early)];
  return settings.path?.startsWith("./")
    ? [fault("remove or cut a warehouse's file", [name, "temporal"], 0.1, damage, early)]
    : [];
}

export function secondDay(stage: Stage, dice: Dice): Fault[] {
  const { sources, workers } = stage;
  /** The connections that were open stay so, and carry nothing. Later faults spare them until they are given up. */
  const silence = ({ name, proxy }: { name: string; proxy?: Proxy }) => {
    async function strike() {
      proxy!.isolate();
      const began = performance.now() + 1000;
      while ((stage.deliveries.get(name) ?? 0) < began && performance.now() < began + 90_000) await setTimeout(200);
    }
    return proxy ? [fault("silence connections", name, 0.06, strike, early)] : [];
  };
  const clocks = workers.map((worker) =>
    fault("set a worker's clock back", worker.name, 0.3, async () => {
      worker.signal("SIGUSR2");
      await setTimeout(4000).finally(() => worker.signal("SIGUSR2"));
    }),
  );
  return [
    ...sources.flatMap((source) => ofLog(stage, source)),
    ...ofApplications(stage, dice),
    ...stage.sinks().flatMap((sink) => ofStorage(stage, sink, dice)),
    ...[...sources, ...stage.sinks()].flatMap(silence),
    ...clocks,
  ];
}
