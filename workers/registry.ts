import type { ConnectionSettings } from "../schemas/config/file.ts";
import { pipelineSettings } from "../schemas/config/pipeline.ts";
import type { ConnectorContext } from "../schemas/connector.ts";
import type { Scratch } from "../schemas/scratch.ts";
import type { Sink } from "../schemas/sink.ts";
import type { Source } from "../schemas/source.ts";
import { createLog } from "./log.ts";

/** Each entry imports its connector when called, so that a driver loads only when a connection uses it. */
type Registry<Connector> = {
  [Type in ConnectionSettings["type"]]?: (
    settings: Extract<ConnectionSettings, { type: Type }>,
    context: ConnectorContext,
  ) => Promise<Connector>;
};

export const sources: Registry<Source> = {
  sqlserver: async (settings, context) =>
    (await import("../connectors/sqlserver/source.ts")).sqlserverSource(settings, context),
  db2: async (settings, context) => (await import("../connectors/db2/source.ts")).db2Source(settings, context),
  oracle: async (settings, context) =>
    new (await import("../connectors/oracle/source.ts")).OracleSource(settings, context),
  mysql: async (settings, context) => (await import("../connectors/mysql/source.ts")).mysqlSource(settings, context),
  postgres: async (settings, context) =>
    (await import("../connectors/postgres/source/source.ts")).postgresSource(settings, context),
};

/** Every source has one. */
export const scratches: Registry<Scratch> = {
  postgres: async (settings, context) =>
    (await import("../connectors/postgres/source/scratch.ts")).postgresScratch(settings, context),
  sqlserver: async (settings, { directory }) =>
    (await import("../connectors/sqlserver/scratch.ts")).sqlserverScratch(settings, directory),
  db2: async (settings, { directory }) =>
    new (await import("../connectors/db2/scratch.ts")).Db2Scratch(settings, directory),
  oracle: async (settings, { directory }) =>
    (await import("../connectors/oracle/scratch.ts")).oracleScratch(settings, directory),
  mysql: async (settings, { directory }) =>
    (await import("../connectors/mysql/scratch.ts")).mysqlScratch(settings, directory),
};

const filesOf = async (settings: { path: string }, { directory }: ConnectorContext) =>
  (await import("../connectors/warehouse/storage/open-files.ts")).openFiles(settings, directory);

export const sinks: Registry<Sink> = {
  kafka: async (settings, context) => new (await import("../connectors/kafka/sink.ts")).KafkaSink(settings, context),
  hive: async (settings, context) =>
    (await import("../connectors/warehouse/hive-warehouse.ts")).hiveWarehouse(settings, context),
  duckdb: async (settings, context) =>
    (await import("../connectors/warehouse/duckdb-warehouse.ts")).duckdbWarehouse(
      settings,
      context,
      await filesOf(settings, context),
    ),
  iceberg: async (settings, context) =>
    (await import("../connectors/warehouse/iceberg-warehouse.ts")).icebergWarehouse(
      settings,
      context,
      await filesOf(settings, context),
    ),
  plugin: async (settings, context) => (await import("./config/plugin.ts")).loadPluginSink(settings, context),
  mysql: async (settings, context) => (await import("../connectors/mysql/sink/sink.ts")).mysqlSink(settings, context),
  sqlserver: async (settings, context) =>
    (await import("../connectors/sqlserver/sink/sink.ts")).sqlserverSink(settings, context),
  oracle: async (settings, context) =>
    (await import("../connectors/oracle/sink/sink.ts")).oracleSink(settings, context),
  postgres: async (settings, context) =>
    (await import("../connectors/postgres/sink.ts")).postgresSink(settings, context),
};

export type Make<Connector> = (settings: ConnectionSettings, context: ConnectorContext) => Promise<Connector>;

export const makeSource: Make<Source> = (settings, context) =>
  (sources[settings.type] as Make<Source>)(settings, context);
export const makeSink: Make<Sink> = (settings, context) => (sinks[settings.type] as Make<Sink>)(settings, context);

/** The drivers of the other sources have not been run in a thread. */
export const READ_IN_THREADS: ConnectionSettings["type"][] = ["mysql", "postgres"];

/** A source that belongs to no pipeline of the file. */
export const openSource = (settings: ConnectionSettings, place: Place): Promise<Source> =>
  makeSource(settings, loneContext(place));

type Place = Pick<ConnectorContext, "pipeline" | "connection" | "directory">;

export const loneContext = (place: Place): ConnectorContext => ({
  ...place,
  settings: pipelineSettings.parse({ from: place.connection, to: "nowhere", tables: ["*.*"] }),
  log: createLog("error"),
});
