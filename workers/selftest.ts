import { randomBytes } from "node:crypto";
import type { SelftestOptions } from "../replication/selftest/selftest.ts";
import type { ConnectionSettings } from "../schemas/config/file.ts";
import { refusal } from "../schemas/failure.ts";
import type { Scratch } from "../schemas/scratch.ts";
import type { Config } from "./config/load.ts";
import { loneContext, type Make, openSource, scratches } from "./registry.ts";

/** The connectors for `tunnel selftest`, which belong to no pipeline of the file. */
export async function selftestParts(
  { connections, directory }: Pick<Config, "connections" | "directory">,
  connection: string,
  schema: string,
  writer = connection,
): Promise<Omit<SelftestOptions, "signal">> {
  const usable = Object.keys(connections).filter((name) => connections[name].type in scratches);
  for (const name of [connection, writer].filter((name) => !usable.includes(name))) {
    const message = `There is no connection named ${JSON.stringify(name.slice(0, 100))} that can be a source.`;
    throw refusal(message, `These can: ${usable.join(", ") || "none"}.`);
  }
  const settings = connections[connection] as ConnectionSettings & { url: string };
  if (connections[writer].type !== settings.type) {
    const message = `${writer} is not of the type ${settings.type}.`;
    throw refusal(message, `Name with --writer a connection to ${connection}'s database.`);
  }
  const name = `tunnel_test_${randomBytes(4).toString("hex")}`;
  const place = { pipeline: name, connection, directory };
  const scratch = await (scratches[settings.type] as Make<Scratch>)(connections[writer], loneContext(place));
  return {
    name,
    connection,
    url: settings.url,
    schema,
    scratch,
    openSource: () => openSource({ ...settings, ...scratch.sourceSettings }, place),
  };
}
