import { runSql } from "../../test/sources/postgres/database.ts";
import { uniqueName } from "../../test/support/unique-name.ts";
import type { OpenDestination } from "../destinations/destination.ts";
import { toKafka } from "../destinations/kafka.ts";
import type { Stage } from "../stage.ts";
import { CUSTOMER, type Digest } from "../tables.ts";
import { timeArrival } from "../trials/arrival.ts";
import { attended, type Trial } from "../trials/trial.ts";
import type { Workload } from "../workloads.ts";
import { clearSource, type Contender, debezium, nativeSubscriber, tunnel } from "./contenders.ts";
import { createTable, digestIn, insertRows, postgresSource, toPostgres } from "./data.ts";

async function emptyTable(stage: Stage, rows: number, rowsPerTransaction: number) {
  const [{ url }, schema] = [await stage.once(postgresSource), uniqueName("s")];
  await runSql(url, createTable(schema));
  const table = {
    schema,
    tables: ["t0"],
    columns: CUSTOMER,
    connection: { type: "postgres", url },
    digest: {} as Digest,
  };
  async function fill() {
    await runSql(url, insertRows(schema, stage.scaled(rows), rowsPerTransaction));
    table.digest = await digestIn(url, schema);
  }
  return Object.assign(table, { fill });
}

const filled = (rows: number) => async (stage: Stage) => {
  const table = await emptyTable(stage, rows, 1000);
  await table.fill();
  await runSql(table.connection.url, `VACUUM ANALYZE ${table.schema}.t0`);
  return table;
};

/** A full table to copy, or the rows of a backlog and of each of its transactions. */
type Work = ReturnType<typeof filled> | [number, number];
const [small, large] = [filled(1_200_000), filled(6_000_000)];

function compared(
  title: string,
  peer: [string, Contender],
  open: OpenDestination,
  atLeast: number,
  ownWork: Work,
  peerWork = ownWork,
): Workload {
  const trial = (label: string, contender: Contender, work: Work): Trial => ({
    label,
    async run(stage) {
      const isBacklog = Array.isArray(work);
      const table = await (isBacklog ? emptyTable(stage, ...work) : stage.once(work));
      const destination = await open(stage, table);
      const running = await contender(stage, table, destination, isBacklog ? table.fill : undefined);
      const figures = await attended(running, [destination], () =>
        timeArrival(stage, running, destination, table.digest, postgresSource),
      );
      await clearSource(table.connection.url, table.schema);
      // Each run has a backlog of its own, and together they would fill a disk.
      if (isBacklog) await runSql(table.connection.url, `DROP SCHEMA ${table.schema} CASCADE`);
      return figures;
    },
  });
  const ours = trial("Data Tunnel", tunnel, ownWork);
  return { title, figure: "rowsPerSecond", ours, peer: trial(...peer, peerWork), atLeast };
}

const DEBEZIUM: [string, Contender] = ["Debezium", debezium];
const NATIVE: [string, Contender] = ["A subscriber", nativeSubscriber];

export const FROM_POSTGRES: Record<string, Workload> = {
  "pg-backfill-kafka": compared("PostgreSQL: backfill to Kafka", DEBEZIUM, toKafka, 4, large, small),
  "pg-backlog-kafka": compared(
    "PostgreSQL: backlog to Kafka",
    DEBEZIUM,
    toKafka,
    4,
    [4_000_000, 1000],
    [800_000, 1000],
  ),
  "pg-backfill-pg": compared("PostgreSQL: backfill to PostgreSQL", NATIVE, toPostgres, 1, large),
  "pg-backlog-pg": compared("PostgreSQL: backlog to PostgreSQL", NATIVE, toPostgres, 1, [4_500_000, 1000]),
  "pg-single-pg": compared(
    "PostgreSQL: single-row backlog to PostgreSQL",
    NATIVE,
    toPostgres,
    1,
    [2_400_000, 1],
    [1_400_000, 1],
  ),
};
