import { dirname, resolve } from "node:path";
import type { Client } from "@temporalio/client";
import { type Command, InvalidArgumentError } from "commander";
import type { Connected } from "../replication/route.ts";
import { refusal } from "../schemas/failure.ts";
import type { Pipeline } from "../schemas/pipeline.ts";
import type { Config } from "../workers/config/load.ts";
import { hideSecrets } from "../workers/conceal.ts";
import type { Connections } from "../workers/connections.ts";
import { createLog, knownSecrets } from "../workers/log.ts";

/** What one run of a command needs, each loaded on first use: a signal needs no settings, and `check` no Temporal. */
export class Invocation {
  readonly path: string;
  readonly directory: string;
  readonly json: boolean;
  private loading: Promise<Config> | undefined;
  private connecting: Promise<Client> | undefined;
  private readonly connected = new Map<string, Connections>();

  constructor(command: Command) {
    const { config, json = false } = command.optsWithGlobals<{ config: string; json?: boolean }>();
    [this.path, this.directory, this.json] = [config, dirname(resolve(config)), json];
  }

  config(): Promise<Config> {
    return (this.loading ??= import("../workers/config/load.ts").then(async ({ loadConfig }) => {
      const config = await loadConfig(this.path);
      for (const secret of config.secrets) knownSecrets.add(secret);
      return config;
    }));
  }

  get hasClient(): boolean {
    return this.connecting !== undefined;
  }

  client(): Promise<Client> {
    return (this.connecting ??= import("../workers/temporal.ts").then(({ connectClient }) =>
      connectClient(this.directory),
    ));
  }

  /** The pipeline's sources and sinks, reached from this process, as it was last started. */
  async connections(name: string): Promise<Connected> {
    const { underRecordedNames } = await import("../replication/names.ts");
    return underRecordedNames(await this.connectionsInFile(name));
  }

  /** As if nothing had ever been renamed. It connects to nothing. */
  async connectionsInFile(name: string): Promise<Connections> {
    const [config, { connect, pipelineNamed }] = await Promise.all([
      this.config(),
      import("../workers/connections.ts"),
    ]);
    const connections = this.connected.get(name) ?? connect(config, pipelineNamed(config, name), createLog("warn"));
    this.connected.set(name, connections);
    return connections;
  }

  /** The one that was named, or else all of the file's. */
  async pipelineNames(named: string | undefined): Promise<string[]> {
    return named === undefined ? [...(await this.config()).pipelines.keys()] : [named];
  }

  /** Prints `value` with `--json`, and else `text`. */
  print(value: unknown, text: string): void {
    if (this.json || text) process.stdout.write(`${this.json ? JSON.stringify(value, null, 2) : printable(text)}\n`);
  }

  async closeConnections(): Promise<void> {
    await Promise.all([...this.connected.values()].map((connections) => connections.close()));
    this.connected.clear();
  }
}

/** Adapts a command's body to commander, which passes the arguments, then the options, then the command. */
export const action =
  <Given extends unknown[]>(run: (invocation: Invocation, ...given: Given) => Promise<void>) =>
  async (...given: unknown[]): Promise<void> => {
    const invocation = new Invocation(given.at(-1) as Command);
    await run(invocation, ...(given as Given));
    await invocation.closeConnections();
  };

/** A name from a database cannot move the cursor or retitle the terminal. */
export const printable = (text: string): string => text.replace(/(?![\n\t])\p{Cc}/gu, "\uFFFD");

export const hideKnownSecrets = (text: string): string => hideSecrets(text, knownSecrets);

/** The one that `--sink` names, or else all. */
export function chosenSinks({ name, settings: { to } }: Pipeline, sink: string | undefined): string[] {
  if (sink === undefined) return to;
  if (to.includes(sink)) return [sink];
  throw refusal(`${name} has no sink ${sink}.`, `It has: ${to.join(", ")}.`);
}

export const wholeNumber =
  (least: number, most = Number.MAX_SAFE_INTEGER) =>
  (text: string): number => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    const range = most === Number.MAX_SAFE_INTEGER ? `of ${least} or more` : `from ${least} to ${most}`;
    throw new InvalidArgumentError(`Give a whole number ${range}.`);
  };

/** Columns as wide as their widest cell. */
export function textTable(rows: string[][]): string {
  const widths = rows[0].map((_, column) => rows.reduce((widest, row) => Math.max(widest, row[column].length), 0));
  return rows
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column]))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}
