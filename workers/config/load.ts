import { readFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { checkSelection } from "../../replication/selection/check.ts";
import { type LoadedRule, Selection } from "../../replication/selection/selection.ts";
import { columnEffect, fingerprint } from "../../replication/transform/fingerprint.ts";
import { createShaper } from "../../replication/transform/shaper.ts";
import { DATABASE_SINKS } from "../../schemas/config/database.ts";
import type { ConnectionSettings } from "../../schemas/config/file.ts";
import { type PipelineSettings, startFromOf } from "../../schemas/config/pipeline.ts";
import type { TableRule } from "../../schemas/config/table-rule.ts";
import { refusal } from "../../schemas/failure.ts";
import type { Pipeline } from "../../schemas/pipeline.ts";
import { SettingsDocument } from "./document.ts";
import { failureOf, type Path, type Report, valueAt } from "./mistakes.ts";
import { checkReferences, entriesAt, namesAt } from "./references.ts";
import { loadRules } from "./rules.ts";
import { withoutSecrets } from "./secrets.ts";
import { validate } from "./validate.ts";

export interface Config {
  /** Absolute. */
  path: string;
  directory: string;
  connections: Record<string, ConnectionSettings>;
  pipelines: Map<string, Pipeline>;
  /** The passwords and keys that logs and errors must hide, longest first. */
  secrets: string[];
}

/** Reads `tunnel.yaml` and its transform modules anew. One `Failure` lists every mistake. */
export async function loadConfig(path: string): Promise<Config> {
  const directory = dirname(resolve(path));
  const document = new SettingsDocument(await readText(path), process.env, directory);
  const { mistakes } = document;
  if (!document.readable) throw failureOf(path, mistakes);
  const report: Report = (at, message, fix) => {
    if (!document.isIncomplete(at)) mistakes.push({ line: document.lineOf(at), message, fix });
  };

  const file = validate(document, report);
  const data = document.data();
  checkReferences(data, directory, report);
  const context = { data, directory, report, where: (at: Path) => `${path}:${document.lineOf(at)}` };
  const rules = entriesAt(data, ["pipelines"]).map(
    ([name]) => [name, loadRules(["pipelines", name], context)] as const,
  );
  if (!file || mistakes.length) throw failureOf(path, mistakes);

  const secrets = new Set<string>();
  for (const connection of Object.values(file.connections)) {
    withoutSecrets(connection, secrets);
    if (connection.type === "plugin" && connection.records) {
      Object.assign(connection, { keeper: file.connections[connection.records] });
    }
  }
  for (const { hash } of rules.flatMap(([, own]) => own).flatMap((rule) => rule.transform ?? [])) {
    if (hash) secrets.add(hash.secret);
  }
  const databases = Object.keys(file.connections).filter((name) =>
    DATABASE_SINKS.includes(file.connections[name].type),
  );
  return {
    path: resolve(path),
    directory,
    connections: file.connections,
    pipelines: new Map(
      rules.map(([name, own]) => [
        name,
        pipelineOf(name, file.pipelines[name], own, hashOf(name, file.pipelines[name], own, data), databases),
      ]),
    ),
    secrets: [...secrets].sort((first, second) => second.length - first.length),
  };
}

async function readText(path: string): Promise<string> {
  try {
    // YAML counts a lone CR as a line end, and the parser does not.
    return new TextDecoder("utf-8", { fatal: true }).decode(await readFile(path)).replace(/\r\n?/g, "\n");
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const [message, remedy] =
      code === "ENOENT"
        ? [
            `${resolve(path)} does not exist.`,
            "Run `tunnel init` to write a starting file, or name yours with -c FILE.",
          ]
        : [`${resolve(path)} cannot be read (${code}).`, "Make it a readable file, saved as UTF-8."];
    throw refusal(message, remedy);
  }
}

function pipelineOf(
  name: string,
  settings: PipelineSettings,
  rules: LoadedRule[],
  hash: string,
  databases: string[],
): Pipeline {
  const selection = new Selection(rules, settings.from);
  return {
    name,
    settings,
    hash,
    select(shard) {
      const selected = selection.select(shard);
      return selected && { table: selected.table, merged: selected.merged };
    },
    checkSelection: (shards) => checkSelection(selection, settings, shards),
    shaper: (sink) => createShaper(selection, sink, databases.includes(sink)),
    withSourceNames(nameOf) {
      const inRule = <Rule extends TableRule>(rule: Rule): Rule => ({ ...rule, from: rule.from?.map(nameOf) });
      const starts = settings.from.map((source) => [nameOf(source), startFromOf(settings, source)] as const);
      const startFrom = settings.startFrom && Object.fromEntries(starts);
      const renamed = { ...settings, from: settings.from.map(nameOf), tables: settings.tables.map(inRule), startFrom };
      return pipelineOf(name, renamed, rules.map(inRule), hash, databases);
    },
  };
}

/** Of the settings as written, so that a release which adds a default agrees with the one before it. */
function hashOf(name: string, { from, to }: PipelineSettings, rules: LoadedRule[], data: unknown): string {
  const keepers = to.flatMap((sink) => namesAt(data, ["connections", sink, "records"]));
  return fingerprint({
    ...(valueAt(data, ["pipelines", name]) as object),
    from,
    to,
    connections: [...from, ...to, ...keepers].map((used) => withoutSecrets(valueAt(data, ["connections", used]))),
    tables: rules.map(({ where, transform, ...rule }) => ({
      ...rule,
      transform: transform?.map((step) => [
        columnEffect(step),
        step.to,
        step.onError,
        step.identifyBy,
        step.loaded?.hash,
      ]),
    })),
  });
}
