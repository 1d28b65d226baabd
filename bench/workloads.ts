/** What is compared with what, and the aim for each ratio. Workloads that share a trial share its runs. */
import { join } from "node:path";
import type { Contender } from "./contenders/contender.ts";
import { debezium } from "./contenders/debezium.ts";
import { flinkCdc } from "./contenders/flink-cdc.ts";
import { loadData, nativeReplica } from "./contenders/mysql.ts";
import { copy, pgloader } from "./contenders/postgres.ts";
import { tunnel, tunnelThrough, tunnelWith } from "./contenders/tunnel.ts";
import { bulk, type MakeDataset, oneTransaction, singleRows, wideRows } from "./datasets.ts";
import { sysbenchWrites } from "./sysbench.ts";
import { toKafka } from "./destinations/kafka.ts";
import { toDistantMysql, toMysql } from "./destinations/mysql.ts";
import { toDuckdb, toHive } from "./destinations/warehouse.ts";
import { finishedBatches } from "./trials/broker.ts";
import { childBacklog } from "./trials/cascades.ts";
import { toPostgres } from "./postgres/data.ts";
import { FROM_POSTGRES } from "./postgres/workloads.ts";
import { whileCopying, whileStreaming, withoutCapture } from "./trials/live.ts";
import { createdTables, dumpedTables, idleActions, startedTables } from "./trials/many-tables.ts";
import { nightlyBuild } from "./trials/nights.ts";
import { pauseTime, takeoverTime } from "./trials/reactions.ts";
import { referenceCase } from "./trials/reference.ts";
import { sysbenchInto } from "./trials/sysbench.ts";
import { acrossTables, stalledSink, throughput, twoSinks } from "./trials/throughput.ts";
import type { Figure, Trial } from "./trials/trial.ts";
import { OF_WAREHOUSES } from "./warehouse-workloads.ts";

export interface Workload {
  title: string;
  figure: Figure;
  ours: Trial;
  peer?: Trial;
  /** Bounds on ours divided by the peer's, or with no peer on ours itself. */
  atLeast?: number;
  atMost?: number;
  /** What ours may take beyond `atMost`, in the figure's unit. */
  plus?: number;
  /** The source's version, if it is not the usual one. */
  mysql?: string;
}

const trial = (label: string, run: Trial["run"]): Trial => ({ label, run });
const OURS = "Data Tunnel";
/** About what Debezium, which has no throttle, copies beside the load. */
const THROTTLED_ROWS_PER_SECOND = 20_000;

function intoKafka(work: "backfill" | "backlog", large: MakeDataset, small: MakeDataset) {
  const beside = (label: string, peer: Contender) => ({
    figure: "rowsPerSecond" as const,
    ours: trial(OURS, throughput(work, large, tunnel, toKafka)),
    peer: trial(label, throughput(work, small, peer, toKafka)),
  });
  const withDebezium = beside("Debezium", debezium);
  // Flink CDC 3.5 cannot read MySQL 8.4.
  return { ours: withDebezium.ours, debezium: withDebezium, flink: { ...beside("Flink CDC", flinkCdc), mysql: "8.0" } };
}

const backfill = intoKafka("backfill", bulk.large, bulk.small);
const backlog = intoKafka("backlog", bulk.large, bulk.small);
const singles = intoKafka("backlog", singleRows.large, singleRows.medium);
const sysbench = intoKafka("backlog", sysbenchWrites.large, sysbenchWrites.medium);
const wide = intoKafka("backlog", wideRows.large, wideRows.small);
const sysbenchThrough = (transform: unknown) => ({
  figure: "rowsPerSecond" as const,
  ours: trial(OURS, throughput("backlog", sysbenchWrites.large, tunnelThrough(transform), toKafka)),
  peer: { ...sysbench.ours, label: "No transform" },
});
const againstKafka = { figure: "rowsPerSecond", peer: { ...backlog.ours, label: "To Kafka" } } as const;
const live = { ours: trial(OURS, whileStreaming(tunnel)), peer: trial("Debezium", whileStreaming(debezium)) };
const copying = {
  ours: trial(OURS, whileCopying(tunnelWith({ backfill: { rowsPerSecond: THROTTLED_ROWS_PER_SECOND } }))),
  peer: trial("Debezium", whileCopying(debezium)),
};

const manyTables = { ours: trial(OURS, acrossTables(2000)), peer: trial("One table", acrossTables(1)) };
const fiveHundredTables = trial(OURS, startedTables(500));
const overChannels = (channels: number) => trial(OURS, acrossTables(64, toDistantMysql(channels), 100_000, 1));
const oneChannel = { ...overChannels(1), label: "One channel" };
const withoutCascade = { figure: "rowsPerSecond", peer: trial("No cascade", childBacklog("none")) } as const;

const replicaOfSysbench = {
  figure: "rowsPerSecond",
  peer: trial("Native replica", sysbenchInto("mysql", nativeReplica, "small")),
  atLeast: 3,
} as const;
const intoPostgres = (contender: Contender, rows = bulk.huge) => throughput("backfill", rows, contender, toPostgres);
const backfillPostgres = {
  title: "Backfill to PostgreSQL",
  figure: "rowsPerSecond",
  ours: trial(OURS, intoPostgres(tunnel)),
} as const;

export const HEADLINE: Record<string, Workload> = {
  "backfill-kafka": { title: "Backfill to Kafka", ...backfill.debezium, atLeast: 10 },
  "backlog-kafka": { title: "Backlog to Kafka", ...backlog.debezium, atLeast: 10 },
  "single-kafka": { title: "Single-row backlog to Kafka", ...singles.debezium, atLeast: 8 },
  latency: { title: "Commit to consumer", figure: "latency", ...live, atMost: 0.4 },
  "backfill-mysql": {
    title: "Backfill to MySQL",
    figure: "rowsPerSecond",
    ours: trial(OURS, throughput("backfill", bulk.medium, tunnel, toMysql)),
    peer: trial("LOAD DATA", throughput("backfill", bulk.medium, loadData, toMysql)),
    atLeast: 0.9,
  },
  "backlog-mysql": {
    title: "Backlog to MySQL",
    figure: "rowsPerSecond",
    ours: trial(OURS, throughput("backlog", bulk.medium, tunnel, toMysql)),
    peer: trial("Native replica", throughput("backlog", bulk.medium, nativeReplica, toMysql)),
    atLeast: 1.1,
  },
  "single-mysql": {
    title: "Single-row backlog to MySQL",
    figure: "rowsPerSecond",
    ours: trial(OURS, throughput("backlog", singleRows.large, tunnel, toMysql)),
    peer: trial("Native replica", throughput("backlog", singleRows.small, nativeReplica, toMysql)),
    atLeast: 10,
  },
  "backlog-duckdb": {
    title: "Backlog to DuckDB",
    ...againstKafka,
    ours: trial(OURS, throughput("backlog", bulk.huge, tunnel, toDuckdb)),
    atLeast: 1,
  },
  "backlog-hive": {
    title: "Backlog to Hive",
    ...againstKafka,
    ours: trial(OURS, throughput("backlog", bulk.huge, tunnel, toHive)),
    atLeast: 1,
  },
};

export const WORKLOADS: Record<string, Workload> = {
  ...HEADLINE,
  "broker-alone": {
    title: "The broker alone, given finished batches",
    ...backlog.debezium,
    ours: trial("No capture", finishedBatches),
  },
  "backfill-flink": { title: "Backfill to Kafka", ...backfill.flink },
  "backlog-flink": { title: "Backlog to Kafka", ...backlog.flink },
  sysbench: { title: "sysbench's writes to Kafka", ...sysbench.debezium, atLeast: 6 },
  "sysbench-mask": {
    title: "The same with a mask",
    ...sysbenchThrough({ mask: { pad: { keepLast: 4 } } }),
    atLeast: 0.9,
  },
  "sysbench-code": {
    title: "The same with code",
    ...sysbenchThrough(join(import.meta.dirname, "contenders", "add-initial.ts")),
    atLeast: 0.5,
  },
  wide: { title: "50 columns to Kafka", ...wide.debezium, atLeast: 6 },
  "sysbench-mysql": {
    title: "sysbench's writes to MySQL",
    ...replicaOfSysbench,
    ours: trial(OURS, sysbenchInto("mysql", tunnel, "large")),
  },
  "sysbench-postgres": {
    title: "sysbench's writes to PostgreSQL",
    ...replicaOfSysbench,
    ours: trial(OURS, sysbenchInto("postgres", tunnel, "large")),
  },
  "backfill-postgres": { ...backfillPostgres, peer: trial("COPY", intoPostgres(copy)), atLeast: 0.8 },
  "backfill-pgloader": { ...backfillPostgres, peer: trial("pgloader", intoPostgres(pgloader, bulk.small)), atLeast: 1 },
  "cascade-quiet": {
    title: "A cascade that never fires",
    ...withoutCascade,
    ours: trial(OURS, childBacklog("quiet")),
    atLeast: 0.8,
  },
  "cascade-firing": {
    title: "A cascade that fires all day",
    ...withoutCascade,
    ours: trial(OURS, childBacklog("firing")),
  },
  stalled: {
    title: "Memory with a stalled sink",
    figure: "peakMegabytes",
    ours: trial(OURS, stalledSink),
    atMost: 512,
  },
  "one-transaction": {
    title: "Memory with 5 million rows in one transaction, to MySQL",
    figure: "peakMegabytes",
    ours: trial(OURS, throughput("backlog", oneTransaction, tunnel, toMysql)),
    atMost: 512,
  },
  nights: {
    title: "Nightly build after 20 days",
    figure: "seconds",
    ours: trial(OURS, nightlyBuild(20)),
    peer: trial("After 2 days", nightlyBuild(2)),
  },
  tables: { title: "2,000 tables", figure: "rowsPerSecond", ...manyTables, atLeast: 0.8 },
  "tables-start": {
    title: "Until 500 small tables stream",
    figure: "seconds",
    ours: fiveHundredTables,
    peer: trial("mysqldump into mysql", dumpedTables(500)),
    atMost: 3,
    plus: 15,
  },
  "tables-growth": {
    title: "Until 5,000 small tables stream",
    figure: "seconds",
    ours: trial(OURS, startedTables(5000)),
    peer: { ...fiveHundredTables, label: "500 tables" },
    atMost: 12,
  },
  "tables-restart": {
    title: "Until 10,000 small tables stream to two sinks",
    figure: "seconds",
    ours: trial(OURS, startedTables(10_000, [toMysql, toDuckdb], true)),
  },
  "tables-created": {
    title: "Until 500 new tables are in MySQL, Kafka and DuckDB",
    figure: "seconds",
    ours: trial(OURS, createdTables(500)),
    atMost: 30,
  },
  reference: {
    title: "Until 10 million customers in 64 shards stream",
    figure: "seconds",
    ours: trial(OURS, referenceCase),
  },
  actions: { title: "Idle pipeline", figure: "dailyActions", ours: trial(OURS, idleActions), atMost: 10_000 },
  "channels-4": { title: "Four channels, 5 ms away", figure: "rowsPerSecond", ours: overChannels(4), peer: oneChannel },
  "channels-8": {
    title: "Eight channels, 5 ms away",
    figure: "rowsPerSecond",
    ours: overChannels(8),
    peer: oneChannel,
  },
  pause: { title: "Until a pause holds", figure: "seconds", ours: trial(OURS, pauseTime), atMost: 3 },
  takeover: {
    title: "Until another worker takes over",
    figure: "seconds",
    ours: trial(OURS, takeoverTime("SIGKILL")),
    atMost: 20,
  },
  "takeover-frozen": {
    title: "Until a frozen worker is replaced",
    figure: "seconds",
    ours: trial(OURS, takeoverTime("SIGSTOP")),
    atMost: 25,
  },
  ...FROM_POSTGRES,
  ...OF_WAREHOUSES,
  "two-sinks": { title: "One backlog to two sinks", ...againstKafka, ours: trial(OURS, twoSinks) },
  "source-alone": {
    title: "Source while streaming",
    figure: "sourceCpu",
    ours: live.ours,
    peer: trial("No capture", withoutCapture),
  },
  "source-streaming": { title: "Source while streaming", figure: "sourceCpu", ...live, atMost: 1 },
  "source-backfill": { title: "Source during a backfill", figure: "sourceCpu", ...copying, atMost: 1 },
  "source-copy": { title: "Source for each copied row", ...backfill.debezium, figure: "sourceCost", atMost: 1 },
  idle: { title: "Idle pipeline", figure: "idleCpu", ...live },
};
