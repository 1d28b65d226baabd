/** Pipelines into MySQL, PostgreSQL, Kafka and the warehouse, and what each of them holds beside what the source prints. */
import { createHash } from "node:crypto";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { TopicNames } from "../../connectors/kafka/topic-names.ts";
import { readAudit } from "../../replication/audit.ts";
import { kafkaSettings } from "../../schemas/config/kafka.ts";
import { membership } from "../../schemas/row-set.ts";
import { qualifiedName, shardOf, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { TimeZone } from "../../schemas/time.ts";
import { type Message, readCommitted } from "../kafka/consumer.ts";
import { sharedKafka, sharedMysql, sharedPostgres, sharedTemporal } from "../servers/shared.ts";
import { changesIn } from "../sources/reading.ts";
import { connectMysql, createCaptureAccount } from "../support/mysql.ts";
import { createTunnel } from "../support/tunnel.ts";
import { uniqueName } from "../support/unique-name.ts";
import { readPostgresRows, withStandIns } from "./postgres-rows.ts";
import { readColumns, readRows, type Row } from "./rows.ts";

export type SinkName = "ods" | "mart" | "events" | "lake";

const LONGEST_SHOWN_VALUE = 200;

const shortened = (value: string | null) =>
  value && value.length > LONGEST_SHOWN_VALUE ? createHash("sha256").update(value).digest("hex") : value;

const spell = (row: Row) => JSON.stringify(Object.entries(row).map(([name, value]) => [name, shortened(value)]));

/** Equal rows count as often as they occur. */
function expectSameRows(held: Row[], expected: Row[], where: string, { mayLack = false } = {}) {
  const surplus = new Map<string, number>();
  for (const row of held.map(spell)) surplus.set(row, (surplus.get(row) ?? 0) + 1);
  for (const row of expected.map(spell)) surplus.set(row, (surplus.get(row) ?? 0) - 1);
  const differences = [...surplus].filter(([, count]) => (mayLack ? count > 0 : count !== 0));
  expect.soft(differences.slice(0, 6), where).toEqual([]);
}

/** The table as a consumer keeps it, up to a marker if one is given. After an ALTER it knows only the rows written since. */
async function consumed(table: TableDefinition, messagesOf: (table: TableName) => Promise<Message[]>, until?: string) {
  let rows = new Map<string, Row[]>();
  let isWhole = true;
  for (const { key, value } of await messagesOf(table)) {
    const { Action, EventID, Before, After, Where, From } = value;
    if (Action === "RENAME_TABLE" && EventID === until) break;
    if (Before) rows.get(key ?? spell(Before))?.pop();
    if (After && key) rows.set(key, [After]);
    else if (After) rows.set(spell(After), [...(rows.get(spell(After)) ?? []), After]);
    if (Where) {
      const isRemoved = membership(Where, table);
      for (const [identity, [row]] of rows) if (row && isRemoved((name) => row[name])) rows.delete(identity);
    } else if (From) {
      ({ rows, isWhole } = await consumed({ ...table, schema: From.Schema, table: From.Table }, messagesOf, EventID));
    } else if (!Before && !After && Action !== "CUTOVER") {
      rows.clear();
      isWhole = Action !== "ALTER_TABLE";
    }
  }
  return { rows, isWhole };
}

export async function session(url: string) {
  const connection = await connectMysql(url);
  connection.on("error", () => {});
  onTestFinished(() => connection.destroy());
  return connection;
}

interface Options {
  to?: SinkName[];
  source?: { url: string };
  /** More settings of the source's connection. */
  crm?: object;
  /** More settings of the pipeline. */
  pipeline?: object;
  /** More sinks, which `expectEqual` leaves out, and the files of their modules. */
  others?: Record<string, object>;
  files?: Record<string, string>;
  /** More rules for tables, given the database's name. */
  rules?: (name: string) => object[];
}

/** Replicates every database whose name starts with `name`. Source, target and worker are in three time zones. */
export async function replication({ to = ["ods"], crm, pipeline, rules, others = {}, ...options }: Options = {}) {
  const [source, target, temporal, kafka] = await Promise.all([
    options.source ?? sharedMysql(),
    sharedMysql("target"),
    sharedTemporal(),
    to.includes("events") ? sharedKafka() : { brokers: [] },
  ]);
  const name = uniqueName("s");
  const sinks = {
    ods: { type: "mysql", url: target.url },
    mart: { type: "postgres", url: to.includes("mart") ? (await sharedPostgres()).url : "" },
    events: { type: "kafka", brokers: kafka.brokers, movesRows: true },
    lake: { type: "duckdb", path: "./warehouse", syncInterval: "1s" },
  };
  const settings = {
    connections: {
      ...others,
      crm: { type: "mysql", url: await createCaptureAccount(source.url), ...crm },
      ...Object.fromEntries(to.map((sink) => [sink, sinks[sink]])),
    },
    pipelines: {
      [name]: {
        from: "crm",
        to: [...to, ...Object.keys(others)],
        tables: [`${name}*.*`, ...(rules?.(name) ?? [])],
        timezone: "Asia/Kathmandu",
        ...pipeline,
      },
    },
  };
  const tunnel = await createTunnel(temporal, settings, { files: options.files });
  onTestFinished(() => tunnel.close());
  const [onSource, onTarget] = [await session(source.url), await session(target.url)];
  for (const connection of [onSource, onTarget]) await connection.query("SET time_zone = '+00:00'");
  await onSource.query(`CREATE DATABASE ${name}; USE ${name}`);
  const onMart = new pg.Client({ connectionString: sinks.mart.url, options: "-c TimeZone=UTC" });
  if (to.includes("mart")) await onMart.connect().then(() => onTestFinished(() => onMart.end()));
  const topics = () =>
    new TopicNames(kafkaSettings.parse(sinks.events), { pipeline: name, connection: "events" }, new TimeZone("UTC"));
  const topicOf = (table: TableName) => topics().table(table, "").name;

  async function tablesOn(connection: typeof onSource): Promise<TableName[]> {
    const [tables] = await connection.query(
      `SELECT table_schema AS \`schema\`, table_name AS \`table\` FROM information_schema.tables
       WHERE table_schema LIKE '${name}%' AND table_type = 'BASE TABLE' ORDER BY BINARY table_schema, BINARY table_name`,
    );
    return tables as TableName[];
  }

  const sourceTables = async () => (await tablesOn(onSource)).filter(({ table }) => !/^_.*_(del|old)$/.test(table));

  async function expectInMysql(table: TableName, expected: Row[]) {
    const where = `${qualifiedName(table)} in MySQL`;
    expectSameRows(await readRows(onTarget, table), expected, where);
    expect.soft(await readColumns(onTarget, table), where).toEqual(await readColumns(onSource, table));
  }

  async function expectInKafka(table: TableDefinition, expected: Row[]) {
    const { rows, isWhole } = await consumed(table, (each) => readCommitted(kafka.brokers, topicOf(each)));
    expectSameRows([...rows.values()].flat(), expected, `${qualifiedName(table)} in Kafka`, { mayLack: !isWhole });
  }

  return {
    name,
    tunnel,
    source,
    target,
    brokers: kafka.brokers,
    topicOf,
    sourceTables,
    onMart: async (sql: string) => (await onMart.query(sql)).rows,
    targetTables: () => tablesOn(onTarget),
    run: (sql: string) => onSource.query(sql),
    targetRows: (table: string) => readRows(onTarget, { schema: name, table }),
    messages: (table: TableName) => readCommitted(kafka.brokers, topicOf(table)),
    publishedAudit: async () => (await readCommitted(kafka.brokers, topics().ddl)).map(({ value }) => value),
    audit: (sink: SinkName = "ods") => tunnel.withConnections(name, async (each) => readAudit(await each.sink(sink))),

    /** As `table: reason`. */
    async resyncs(sink: SinkName) {
      const entries = (await this.audit(sink)).filter(({ outcome }) => outcome.startsWith("resynced"));
      return entries.map(({ table, outcome }) => `${table!.split(".")[1]}: ${outcome}`).sort();
    },

    async start(seconds?: number) {
      const worker = tunnel.startWorker();
      await tunnel.startWorkflow(name);
      await tunnel.wait(name, seconds);
      return worker;
    },

    /** Every table, in every sink. */
    async expectEqual(schema?: string) {
      const isCompared = (table: TableName) => table.schema === (schema ?? table.schema);
      const tables = (await sourceTables()).filter(isCompared);
      if (to.includes("ods")) expect.soft((await tablesOn(onTarget)).filter(isCompared)).toEqual(tables);
      await tunnel.withConnections(name, async (connected) => {
        const { definitions } = await (await connected.source("crm")).describe(tables);
        for (const definition of definitions) {
          const expected = await readRows(onSource, definition);
          if (to.includes("ods")) await expectInMysql(definition, expected);
          if (to.includes("mart")) {
            const fitted = expected.map((row) => withStandIns(row, definition));
            expectSameRows(
              await readPostgresRows(onMart, definition, (await connected.sink("mart")).schema(definition, false)),
              fitted,
              `${qualifiedName(definition)} in PostgreSQL`,
            );
          }
          if (to.includes("events")) await expectInKafka(definition, expected);
          if (!to.includes("lake")) continue;
          const target = { definition, shard: shardOf("crm", definition), merged: false, phase: "streaming" as const };
          const batches = (await connected.sink("lake")).readRows!(target);
          const changes = await changesIn(relabelled(batches));
          const rows = changes.map(({ after }) =>
            Object.fromEntries(
              after!.map((value, at) => [definition.columns[at].name, value?.toString("base64") ?? null]),
            ),
          );
          expectSameRows(rows, expected, `${qualifiedName(definition)} in the warehouse`);
        }
      });
    },
  };
}

async function* relabelled(batches) {
  for await (const batch of batches) yield batch.relabelled(({ definition }) => definition);
}
