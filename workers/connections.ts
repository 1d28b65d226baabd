import type { Logger } from "pino";
import type { Connected } from "../replication/route.ts";
import { fingerprint } from "../replication/transform/fingerprint.ts";
import { unreadColumns } from "../replication/transform/unread.ts";
import type { ConnectionSettings } from "../schemas/config/file.ts";
import type { ConnectorContext } from "../schemas/connector.ts";
import { refusal } from "../schemas/failure.ts";
import {
  type FirstNames,
  firstSinkName,
  firstSourceName,
  isRenamed,
  ownNames,
  renamesIn,
  sourceLabel,
} from "../schemas/names.ts";
import type { Pipeline } from "../schemas/pipeline.ts";
import { shardOf } from "../schemas/table.ts";
import type { Config } from "./config/load.ts";
import { withoutSecrets } from "./config/secrets.ts";
import { makeSink, makeSource } from "./registry.ts";
import { owningItsErrors } from "./source-errors.ts";

export interface Connections extends Connected {
  close(): Promise<void>;
}

export function pipelineNamed({ pipelines }: Config, name: string): Pipeline {
  const pipeline = pipelines.get(name);
  if (pipeline) return pipeline;
  throw refusal(
    `There is no pipeline named ${JSON.stringify(name.slice(0, 100))}.`,
    `The known ones are: ${[...pipelines.keys()].join(", ") || "none"}.`,
  );
}

/** Kafka's own topics and a plugin's records go by the connection's name. Other sinks know only the pipeline's. */
const NAMED_SINKS = ["kafka", "plugin"];

function namesInFile({ connections }: Config, { name, settings }: Pipeline): FirstNames {
  const sinks = settings.to.flatMap((sink) => {
    const own = withoutSecrets({ ...connections[sink], records: undefined });
    return NAMED_SINKS.includes(connections[sink].type)
      ? [[sink, { name: sink, settings: fingerprint(own) }] as const]
      : [];
  });
  return { ...ownNames(name), sinks: Object.fromEntries(sinks) };
}

export function connect(config: Config, inFile: Pipeline, parentLog: Logger, sourceOf = makeSource): Connections {
  const log = parentLog.child({ pipeline: inFile.name });
  const made = new Map<string, Promise<unknown>>();
  const opened: { close(): Promise<void> }[] = [];
  const views = new Map<string, Connected>();
  const [written, otherPipelines] = [
    namesInFile(config, inFile),
    [...config.pipelines.keys()].filter((name) => name !== inFile.name),
  ];

  function under(names = written): Connected {
    const key = JSON.stringify(renamesIn(names));
    const view = views.get(key) ?? viewOf(names);
    views.set(key, view);
    return view;
  }

  function viewOf(names: FirstNames): Connected {
    const pipeline = isRenamed(names) ? inFile.withSourceNames((source) => firstSourceName(names, source)) : inFile;
    const shapers = pipeline.settings.to.map((sink) => pipeline.shaper(sink));
    const hidings = shapers.map(({ hiding }) => hiding);

    function shared<Connector extends { close(): Promise<void> }>(
      role: "source" | "sink",
      label: string,
      connection: string,
      connectorOf: (settings: ConnectionSettings, context: ConnectorContext) => Promise<Connector>,
    ): Promise<Connector> {
      const make = async () => {
        const connector = await connectorOf(config.connections[label], {
          pipeline: names.pipeline,
          connection,
          settings: pipeline.settings,
          directory: config.directory,
          log: log.child({ connection: label }),
          hiding: role === "sink" ? pipeline.shaper(label).hiding : undefined,
          unreadColumns: (table) => unreadColumns(hidings, shardOf(connection, table), table),
          keepsPast: (table) => shapers.some((shaper) => shaper.keepsPast(shardOf(connection, table))),
          sinkTypes: pipeline.settings.to.map((sink) => config.connections[sink].type),
        });
        opened.push(connector);
        return connector;
      };
      const key = JSON.stringify([role, label, connection, names.pipeline, pipeline.settings.from]);
      const connector = (made.get(key) as Promise<Connector> | undefined) ?? make();
      made.set(key, connector);
      connector.catch(() => made.delete(key));
      return connector;
    }

    return {
      pipeline,
      log,
      names,
      under,
      otherPipelines,
      source: (name) => {
        const label = sourceLabel(names, name);
        return shared("source", label, name, async (...given) => owningItsErrors(await sourceOf(...given), label));
      },
      sink: (label) => shared("sink", label, firstSinkName(names, label), makeSink),
    };
  }

  return {
    ...under(),
    close: async () => void (await Promise.allSettled(opened.splice(0).map((connector) => connector.close()))),
  };
}
