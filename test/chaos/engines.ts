/** What differs between the engines that the campaign reads. */
import { setTimeout } from "node:timers/promises";
import { mysqlSession, type Session } from "../pipeline/workload.ts";
import { startMysql } from "../servers/mysql.ts";
import { startPostgres } from "../servers/postgres.ts";
import { clientOf } from "../sources/postgres/database.ts";
import { createCaptureAccount } from "../support/mysql.ts";

export type EngineName = keyof typeof ENGINES;

export interface DatabaseServer {
  url: string;
  port: number;
  dataFolder: string;
  restart(whileDown?: () => unknown): Promise<void>;
  crash(): Promise<void>;
  stop(): Promise<void>;
}

interface StartOptions {
  gtid: boolean;
  /** It has a standby, or is one. */
  isPaired: boolean;
  env?: Record<string, string>;
}

interface Pair {
  primary: DatabaseServer;
  standby: DatabaseServer;
}

export interface Engine {
  /** Of its connection in `tunnel.yaml`. */
  type: "mysql" | "postgres";
  start(options: StartOptions): Promise<DatabaseServer>;
  connect(url: string, schema?: string): Promise<Session>;
  /** Gives its url. */
  createAccount(server: DatabaseServer): Promise<string>;
  startStandby(primary: DatabaseServer, options: StartOptions): Promise<DatabaseServer>;
  /** Nothing is written meanwhile. It gives the next standby, or nothing if a failover would lose the position. */
  promote(pair: Pair, options: StartOptions, promoted: () => void): Promise<DatabaseServer | undefined>;
  prepare(xid: string, statements: string): string;
  decide(xid: string, outcome: "COMMIT" | "ROLLBACK"): string;
  /** Gives each prepared branch's id as `data`. */
  listPrepared: string;
  /** Ends every session of the pipeline's account. */
  endSessions(server: DatabaseServer): Promise<unknown>;
  rotateLog: string;
  /** In microseconds, as `now`. */
  readClock: string;
}

export async function queryOnce(engine: Pick<Engine, "connect">, url: string, sql: string, schema?: string) {
  const session = await engine.connect(url, schema);
  return session.query(sql).finally(() => session.destroy());
}

/** Its commits outlast the death of its process. */
export const CRASH_SAFE = "--innodb-flush-log-at-trx-commit=2";

function mysqlFamily(isMariadb: boolean): Engine {
  const on = ({ url }: DatabaseServer, sql: string) => queryOnce(engine, url, sql);
  const follow = (replica: DatabaseServer, { port }: DatabaseServer) =>
    on(
      replica,
      isMariadb
        ? `SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${port},
             MASTER_USER = 'root', MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos; START REPLICA`
        : `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = ${port}, SOURCE_USER = 'root',
             SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000, SOURCE_AUTO_POSITION = 1; START REPLICA`,
    );
  const engine: Engine = {
    type: "mysql",
    async start({ gtid, isPaired, env }) {
      const own = isMariadb ? ["--log-slave-updates", "--gtid-strict-mode"] : [];
      const flags = [CRASH_SAFE, "--binlog-expire-logs-seconds=0", "--max-connections=500", ...own];
      const server = await startMysql({
        version: isMariadb ? "mariadb" : undefined,
        gtid: gtid || isPaired,
        flags,
        env,
      });
      // MariaDB's log and its tables can disagree about an XA branch after a crash.
      return isMariadb ? { ...server, crash: server.restart } : server;
    },
    connect: (url, schema = "") => mysqlSession(`${url}/${schema}`),
    async createAccount(server) {
      const url = await createCaptureAccount(server.url);
      await on(
        server,
        `SET sql_log_bin = 0; GRANT ${isMariadb ? "SLAVE MONITOR" : "XA_RECOVER_ADMIN"} ON *.* TO tunnel`,
      );
      return url;
    },
    async startStandby(primary, options) {
      const replica = await engine.start(options);
      await engine.createAccount(replica);
      await follow(replica, primary);
      return replica;
    },
    async promote({ primary, standby }, _, promoted) {
      const [{ gtids }] = await on(primary, `SELECT @@${isMariadb ? "gtid_binlog_pos" : "gtid_executed"} AS gtids`);
      const wait = isMariadb ? "MASTER_GTID_WAIT" : "WAIT_FOR_EXECUTED_GTID_SET";
      const [{ late }] = await on(standby, `SELECT ${wait}('${gtids}', 60) AS late`);
      if (late !== 0)
        throw new Error(`The replica is stuck: ${JSON.stringify(await on(standby, "SHOW REPLICA STATUS"))}`);
      await on(standby, "STOP REPLICA; RESET REPLICA ALL");
      await follow(primary, standby);
      promoted();
      return primary;
    },
    prepare: (xid, statements) => `XA START '${xid}'; ${statements}; XA END '${xid}'; XA PREPARE '${xid}'`,
    decide: (xid, outcome) => `XA ${outcome} '${xid}'`,
    listPrepared: "XA RECOVER",
    async endSessions(server) {
      for (const { id } of await on(server, "SELECT id FROM information_schema.processlist WHERE user = 'tunnel'"))
        await on(server, `KILL ${id}`).catch(() => {});
    },
    rotateLog: "FLUSH BINARY LOGS",
    readClock: "SELECT UNIX_TIMESTAMP(NOW(6)) * 1000000 AS now",
  };
  return engine;
}

const POSTGRES_FLAGS = [
  ...["--wal-level=logical", "--max-prepared-transactions=20", "--max-connections=200"],
  ...["--max-replication-slots=80", "--max-wal-senders=80"],
];
const PAIR_FLAGS = [
  ...["--hot-standby-feedback=on", "--sync-replication-slots=on", "--synchronized-standby-slots=standby"],
  ...["--wal-receiver-status-interval=1", "--wal-retrieve-retry-interval=500ms"],
];

async function startPostgresWith({ isPaired, env }: StartOptions, more = {}): Promise<DatabaseServer> {
  const server = await startPostgres({
    flags: [...POSTGRES_FLAGS, ...(isPaired ? PAIR_FLAGS : [])],
    env: () => env ?? {},
    ...more,
  });
  return { ...server, dataFolder: server.data };
}

const onPostgres = ({ url }: DatabaseServer, sql: string) => queryOnce(postgres, url, sql);

const postgres: Engine = {
  type: "postgres",
  start: startPostgresWith,
  async connect(url, schema = "public") {
    const client = await clientOf(`${url}?options=-csearch_path%3D${schema}`);
    return {
      query: async (sql) => [await client.query(sql)].flat().at(-1)!.rows,
      destroy: () => void client.end().catch(() => {}),
    };
  },
  async createAccount(server) {
    await onPostgres(server, "CREATE ROLE tunnel LOGIN SUPERUSER");
    return server.url.replace("postgres@", "tunnel:capture-secret@");
  },
  async startStandby(primary, options) {
    await onPostgres(primary, "SELECT pg_create_physical_replication_slot('standby', true)");
    const address = `host=127.0.0.1 port=${primary.port} user=postgres dbname=postgres`;
    const settings = `primary_conninfo = '${address}'\nprimary_slot_name = 'standby'\n`;
    return startPostgresWith(options, {
      backupOf: primary.port,
      files: { "standby.signal": "", "postgresql.auto.conf": settings },
    });
  },
  async promote({ primary, standby }, options, promoted) {
    if ((await onPostgres(standby, "SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary")).length === 0)
      return undefined;
    const [{ lsn }] = await onPostgres(primary, "SELECT pg_current_wal_flush_lsn() AS lsn");
    for (
      let left = 600;
      (await onPostgres(standby, `SELECT 1 WHERE pg_last_wal_replay_lsn() < '${lsn}'`)).length;
      left--
    ) {
      if (left === 0) throw new Error("The standby is stuck.");
      await setTimeout(100);
    }
    await primary.stop();
    await onPostgres(standby, "SELECT pg_promote()");
    promoted();
    return postgres.startStandby(standby, options);
  },
  prepare: (xid, statements) => `BEGIN; ${statements}; PREPARE TRANSACTION '${xid}'`,
  decide: (xid, outcome) => `${outcome} PREPARED '${xid}'`,
  listPrepared: "SELECT gid AS data FROM pg_prepared_xacts",
  endSessions: (server) =>
    onPostgres(server, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'tunnel'"),
  rotateLog: "SELECT pg_switch_wal(); CHECKPOINT",
  readClock: "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint AS now",
};

export const ENGINES = { mysql: mysqlFamily(false), mariadb: mysqlFamily(true), postgres };
