import { randomUUID } from "node:crypto";
import { Failure, superseded } from "../../schemas/failure.ts";
import type { AtLeastOnceSink, Change, ExactlyOnceSink, Plugin, PluginContext } from "../../schemas/plugin.ts";
import type { Sink } from "../../schemas/sink.ts";
import { durationMilliseconds, TimeZone } from "../../schemas/time.ts";
import { FolderKeeper, type Keeper } from "./keeper.ts";
import { Watched } from "./watched.ts";
import { PluginWriter } from "./writer.ts";

export interface PluginSetting extends Partial<PluginContext> {
  pipeline: string;
  directory: string;
  recordsFolder?: string;
  /** How long a call to the plugin may take, such as `2m`. */
  timeout?: string;
  /** In place of the folder. */
  openKeeper?(): Promise<Keeper>;
}

const COMMON = { commitIntervalMilliseconds: 0, splitsTransactions: true, ignoresOtherDdl: true, schema: () => [] };
const DEFAULT_TIMEOUT = "50s";
const NO_LOG = { debug() {}, info() {}, warn() {} };

/** Any of the three kinds of plugin as a `Sink`, as a worker makes it. That is what `sinkConformance` takes. */
export async function openPlugin<Options>(
  plugin: Plugin<Options>,
  options: Options,
  setting: PluginSetting,
): Promise<Sink> {
  const { pipeline, directory, connection = "plugin", timezone = "UTC", log = NO_LOG } = setting;
  const make = async () => plugin(options, { pipeline, connection, directory, timezone, log });
  const made = typeof plugin === "function" ? await make() : undefined;
  const has = (name: string) => typeof (made as Record<string, unknown> | undefined)?.[name] === "function";
  const required = has("openWriter")
    ? ["check", "schema", "readRecords", "forget", "close"]
    : has("commit")
      ? ["fence", "readRecords", "forget"]
      : ["write"];
  const missing = required.filter((name) => !has(name));
  if (missing.length) {
    throw new Failure({
      kind: "stop",
      message: `The plugin of ${connection} lacks ${missing.join(", ")}.`,
      remedy: "Its default export must be a function that gives an AtLeastOnceSink, an ExactlyOnceSink or a Sink.",
    });
  }
  if (has("openWriter")) return made as Sink;
  const zone = new TimeZone(timezone);
  const timeout = durationMilliseconds(setting.timeout ?? DEFAULT_TIMEOUT);
  const watched = <Kind extends AtLeastOnceSink | ExactlyOnceSink>() =>
    new Watched(made as Kind, make as () => Promise<Kind>, connection, timeout);
  const movesRows = made!.movesRows ? "announces" : undefined;
  const abilities = { deletesRows: made!.deletesRows?.bind(made), movesRows } as const;
  if (has("commit")) return { ...exactlyOnce(watched<ExactlyOnceSink>(), zone), ...abilities };
  const keeper = await setting.openKeeper?.();
  const place = `${pipeline}/${connection}`;
  const records = keeper ?? new FolderKeeper(directory, setting.recordsFolder, place);
  return { ...atLeastOnce(watched<AtLeastOnceSink>(), records, zone), ...abilities };
}

function exactlyOnce(plugin: Watched<ExactlyOnceSink>, zone: TimeZone): Sink {
  return {
    ...COMMON,
    check: async (targets) => (await plugin.call((it) => it.check?.(targets))) ?? [],
    readRecords: (prefix) => plugin.call((it) => it.readRecords(prefix)),
    async openWriter(owner) {
      const token = randomUUID();
      await plugin.call((it) => it.fence(owner, token));
      return new PluginWriter(
        {
          async commit(changes, records) {
            if (!(await plugin.call((it) => it.commit({ owner, token, changes, records })))) throw superseded(owner);
          },
        },
        zone,
      );
    },
    forget: () => plugin.call((it) => it.forget()),
    close: () => plugin.close(),
  };
}

function atLeastOnce(plugin: Watched<AtLeastOnceSink>, keeper: Keeper, zone: TimeZone): Sink {
  return {
    ...COMMON,
    check: async (targets) => [
      ...((await plugin.call((it) => it.check?.(targets))) ?? []),
      ...(await keeper.check([])),
    ],
    blobs: keeper.blobs,
    readRecords: (prefix) => keeper.readRecords(prefix),
    async openWriter(owner) {
      const writer = await keeper.openWriter(owner);
      async function send(changes: Change[]): Promise<void> {
        if (!changes.length) return;
        // Fails if this writer is fenced, so that one which wakes from a freeze sends no outdated changes.
        await writer.commit(new Map());
        await plugin.call((it) => it.write(changes));
      }
      return new PluginWriter(
        {
          send,
          async commit(changes, records) {
            await send(changes);
            await writer.commit(records);
          },
          close: () => writer.close(),
        },
        zone,
      );
    },
    forget: () => keeper.forget(),
    async close() {
      await keeper.close();
      await plugin.close();
    },
  };
}
