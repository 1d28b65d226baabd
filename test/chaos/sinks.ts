/** Every kind of real sink: how it is started, struck and read. */
import { join } from "node:path";
import { createClient } from "@redis/client";
import { startHadoop } from "../servers/hadoop.ts";
import { startIceberg } from "../servers/iceberg.ts";
import { startKafka } from "../servers/kafka.ts";
import { startMysql } from "../servers/mysql.ts";
import { startPostgres } from "../servers/postgres.ts";
import { startProxy } from "../servers/proxy.ts";
import { startSeaweedfs } from "../servers/seaweedfs.ts";
import { startValkey } from "../servers/valkey.ts";
import { startReaders } from "../warehouse/readers.ts";
import { CRASH_SAFE, ENGINES, queryOnce } from "./engines.ts";
import type { Row } from "./tables.ts";

export type Proxy = Awaited<ReturnType<typeof startProxy>>;

export interface Sink {
  name: SinkName;
  settings: Record<string, any>;
  /** Between the workers and its server. */
  proxy?: Proxy;
  isCommit?(request: Buffer): boolean;
  crash?(): Promise<unknown>;
  /** A clean shutdown and a start. */
  restart?(): Promise<unknown>;
  /** Of a database. */
  query?(sql: string): Promise<Row[]>;
  /** Of a database or a cache. A merged table's rows have their `cdc_shard`. */
  rows?(table: string): Promise<Row[]>;
  brokers?: string[];
  /** Of Iceberg. */
  readers?: Awaited<ReturnType<typeof startReaders>>;
}

export const SINK_NAMES = [
  "mysql",
  "mariadb",
  "postgres",
  "kafka",
  "debezium",
  "redis",
  "duckdb",
  "s3",
  "iceberg",
  "hive",
] as const;
export type SinkName = (typeof SINK_NAMES)[number];

export const isWarehouse = ({ settings }: Sink) => "syncInterval" in settings;

const KAFKA_END_TRANSACTION = 26;
/** All of the target's tables share one file of a fixed size, so that it can be filled. */
const SMALL_DISK = ["--innodb-file-per-table=OFF", "--innodb-data-file-path=ibdata1:12M:autoextend:max:100M"];

const holding = (text: string) => (request: Buffer) => request.includes(text);

async function database(engine: keyof typeof ENGINES, server: any, isParallel: boolean) {
  const proxy = await startProxy(server.port);
  const query = (sql: string) => queryOnce(ENGINES[engine], server.url, sql);
  const parallel = isParallel ? { by: "row", channels: 3 } : undefined;
  return {
    // In clear text, so that the proxy can tell a commit.
    settings: { type: ENGINES[engine].type, url: proxy.through(server.url), tls: false, parallel },
    proxy,
    isCommit: holding("COMMIT"),
    crash: server.crash,
    query,
    rows: (table: string) => query(`SELECT * FROM ${table}`),
  };
}

async function redisRows(url: string, table: string): Promise<Row[]> {
  const redis = await createClient({ url }).connect();
  const rows: Row[] = [];
  for (const hash of [`cache:${table}`, ...(await redis.keys(`cache:${table}:*`))]) {
    for (const [field, value] of Object.entries(await redis.hGetAll(hash))) {
      // With no key, a row is the field, and its count the value.
      const [row, count] = field.startsWith("[") ? [value, 1] : [field, Number(value)];
      rows.push(...Array(count).fill({ ...JSON.parse(row), cdc_shard: hash.split(":")[2] }));
    }
  }
  await redis.close();
  return rows;
}

/** The seed decides which database applies changes over several channels. */
export function startSinks(names: SinkName[], seed: number): Promise<Sink[]> {
  const mysqlFlags = [CRASH_SAFE, "--skip-log-bin", "--max-allowed-packet=1M", "--max-connections=500"];
  let cluster: ReturnType<typeof startCluster> | undefined;
  async function startCluster() {
    const proxy = await startProxy(0);
    const { brokers, restart } = await startKafka({ advertisedPort: proxy.port });
    proxy.moveTo({ port: Number(brokers[0].split(":")[1]) });
    const isCommit = (request: Buffer) => request.length > 6 && request.readInt16BE(4) === KAFKA_END_TRANSACTION;
    return { brokers, proxy, restart, isCommit };
  }
  /** The two formats share a broker, which is struck under the first one's name. */
  async function kafka(own: object) {
    const isFirst = !cluster;
    const { brokers, ...parts } = await (cluster ??= startCluster());
    const settings = { type: "kafka", brokers: brokers.map(parts.proxy.through), partitions: 2, ...own };
    return { settings, brokers, ...(isFirst && parts) };
  }
  const starters: Record<SinkName, () => Promise<Omit<Sink, "name">>> = {
    mysql: async () => database("mysql", await startMysql({ flags: [...mysqlFlags, ...SMALL_DISK] }), false),
    mariadb: async () =>
      database("mariadb", await startMysql({ version: "mariadb", flags: mysqlFlags }), seed % 2 === 1),
    postgres: async () =>
      database("postgres", await startPostgres({ flags: ["--max-connections=300"] }), seed % 2 === 0),
    kafka: () => kafka({}),
    debezium: () => kafka({ format: "debezium", topicPrefix: "dbz." }),
    async redis() {
      const { port, url } = await startValkey();
      const [proxy, module] = [
        await startProxy(port),
        join(import.meta.dirname, "../../examples/plugins/redis-cache.ts"),
      ];
      const settings = { type: "plugin", module, options: { url: proxy.through(url) } };
      return { settings, proxy, isCommit: holding("cjson.decode"), rows: (table) => redisRows(url, table) };
    },
    duckdb: async () => ({ settings: { type: "duckdb", path: "./duckdb", syncInterval: "1s" } }),
    async s3() {
      const { s3 } = await startSeaweedfs();
      const proxy = await startProxy(Number(new URL(s3.endpoint).port));
      const endpoint = proxy.through(s3.endpoint);
      const settings = { type: "duckdb", path: "s3://lake/s3", s3: { ...s3, endpoint }, syncInterval: "1s" };
      return { settings, proxy, isCommit: (request) => /^PUT \S+head\.json/.test(request.toString("latin1", 0, 200)) };
    },
    async iceberg() {
      const { port, catalog, restart } = await startIceberg();
      const proxy = await startProxy(port);
      const settings = { type: "iceberg", catalog: proxy.through(catalog), path: "./iceberg", syncInterval: "1s" };
      return {
        settings,
        proxy,
        isCommit: holding("add-snapshot"),
        crash: restart,
        readers: await startReaders(catalog),
      };
    },
    async hive() {
      const { webhdfs, hiveserver, restart } = await startHadoop();
      const proxy = await startProxy(Number(new URL(webhdfs).port));
      // Each of its queries takes seconds.
      const built = { snapshots: ["bank0.account"], zippers: ["bank0.account"] };
      const settings = {
        type: "hive",
        webhdfs: proxy.through(webhdfs),
        hiveserver,
        path: "/lake",
        syncInterval: "2s",
        ...built,
      };
      return { settings, proxy, isCommit: holding("op=RENAME"), restart };
    },
  };
  return Promise.all(names.map(async (name) => ({ name, ...(await starters[name]()) })));
}
