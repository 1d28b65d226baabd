import { openPlugin } from "../../connectors/plugin/sink.ts";
import { timeZoneOf } from "../../schemas/config/pipeline.ts";
import type { PluginSettings } from "../../schemas/config/plugin.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { messageOf, refusal } from "../../schemas/failure.ts";
import type { Plugin } from "../../schemas/plugin.ts";
import type { Sink } from "../../schemas/sink.ts";
import { sinks } from "../registry.ts";
import { importPlugin } from "./modules.ts";

export async function loadPluginSink(
  { module, options, records, recordsFolder, timeout, keeper }: PluginSettings,
  context: ConnectorContext,
): Promise<Sink> {
  const plugin = await importPlugin(module, context.directory).catch((error) => {
    throw refusal(
      `The plugin of ${context.connection} did not load: ${messageOf(error)}`,
      "Correct the module, or install what it imports, and restart the workers.",
    );
  });
  // Under a name that no pipeline can have: the keeper may be a sink of this very pipeline too.
  const pipeline = `${context.pipeline}.${context.connection}`;
  return openPlugin(plugin as Plugin, options, {
    ...context,
    timezone: timeZoneOf(context.settings),
    recordsFolder,
    timeout,
    openKeeper: keeper && (() => sinks[keeper.type]!(keeper as never, { ...context, pipeline, connection: records! })),
  });
}
