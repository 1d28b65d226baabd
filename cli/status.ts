import { setTimeout } from "node:timers/promises";
import type { Client } from "@temporalio/client";
import type { Command } from "commander";
import { describe } from "../activities/running.ts";
import { distinctProblems, Failure, messageOf, type Problem, refusal } from "../schemas/failure.ts";
import { remarkProblems } from "../schemas/remarks.ts";
import { durationText, type PipelineStatus, progressText, statusOf, type TableStatus } from "../schemas/status.ts";
import { nowInMicroseconds } from "../schemas/time.ts";
import { problemText } from "./check.ts";
import { action, type Invocation, textTable } from "./invocation.ts";
import { addHeartbeats, queryState } from "./pipeline-state.ts";

const WATCH_MILLISECONDS = 1000;
const BAR_WIDTH = 20;

export function addStatus(program: Command): void {
  program
    .command("status")
    .description("show each table's phase, progress, rate, lag, position and last error, for each sink")
    .argument("[pipeline]")
    .option("--watch", "draw it again every second")
    .action(action(status));
}

async function status(invocation: Invocation, named: string | undefined, { watch }: { watch?: boolean }) {
  const [names, client] = [await invocation.pipelineNames(named), await invocation.client()];
  const beside = async (pipeline: string): Promise<PipelineStatus> => {
    const hasRun = (await describe(client, pipeline)) !== undefined;
    return readStatus(client, pipeline).catch((error: unknown) => {
      if (hasRun && !watch) process.exitCode = 1;
      const remedy = error instanceof Failure ? error.remedy : undefined;
      const problem: Problem = { severity: hasRun ? "error" : "note", message: messageOf(error), remedy };
      return { pipeline, state: error instanceof Failure ? "stopped" : "running", tables: [], problems: [problem] };
    });
  };
  const readOne = async (name: string): Promise<PipelineStatus> => {
    const found = await (named === undefined ? beside(name) : readStatus(client, name));
    // Only a stream reports it, and it grows while none runs.
    return found.state === "stopped" ? withHeldLog(invocation, found).catch(() => found) : found;
  };
  const read = () => Promise.all(names.map(readOne));
  const show = (pipelines: PipelineStatus[]) => {
    if (watch && process.stdout.isTTY && !invocation.json) console.clear();
    invocation.print(named === undefined ? pipelines : pipelines[0], pipelines.map(statusText).join("\n\n"));
  };
  show(await read());
  while (watch) {
    await setTimeout(WATCH_MILLISECONDS);
    await read().then(show, (error: unknown) => console.error(messageOf(error)));
  }
}

async function withHeldLog(invocation: Invocation, found: PipelineStatus): Promise<PipelineStatus> {
  const { pipelines, connections } = await invocation.config();
  if (!pipelines.get(found.pipeline)?.settings.from.some((name) => connections[name].type === "postgres")) return found;
  const { pipeline, source } = await invocation.connections(found.pipeline);
  const [heldLogBytes, problems] = [{} as Record<string, number>, [...found.problems]];
  for (const name of pipeline.settings.from) {
    const { keptLog } = await source(name);
    const bytes = await keptLog?.heldBytes();
    if (bytes !== undefined) heldLogBytes[name] = bytes;
    problems.push(...((await keptLog?.strays()) ?? []));
  }
  return { ...found, heldLogBytes, problems };
}

export async function readStatus(client: Client, name: string): Promise<PipelineStatus> {
  const description = await describe(client, name);
  if (!description) throw refusal(`The pipeline ${name} has not been started.`, `Run \`tunnel start ${name}\`.`);
  if (description.status.name === "FAILED") {
    const failure = await client.workflow
      .getHandle(name)
      .result()
      .catch((error: Error) => error.cause);
    throw refusal(`The pipeline ${name} failed: ${messageOf(failure)}`, `Run \`tunnel start ${name}\`.`);
  }
  if (description.status.name !== "RUNNING") return { pipeline: name, state: "stopped", tables: [], problems: [] };
  const state = await queryState(client, name);
  await addHeartbeats(client, state);
  return statusOf(state, nowInMicroseconds());
}

export function statusText({ pipeline, state, tables, heldLogBytes = {}, problems }: PipelineStatus): string {
  const rows = tables.map((table) => [
    table.table,
    table.sink,
    phaseText(table),
    `${bar(table)}${progressText(table)}`,
    table.lagSeconds === undefined ? "" : durationText(table.lagSeconds),
    Object.values(table.positions).join(" "),
  ]);
  const remarks = tables.flatMap(({ table, sink, error, note }): Problem[] => [
    ...(error
      ? [
          {
            severity: error.kind === "resync" ? "note" : "error",
            ...error,
            message: `${error.source ?? sink}: ${error.message}`,
          } as const,
        ]
      : []),
    ...(note ? [{ severity: "note", message: `${table} in ${sink}: ${note}` } as const] : []),
  ]);
  return [
    `${pipeline}: ${state}`,
    ...(rows.length > 0 ? [textTable([["TABLE", "SINK", "PHASE", "PROGRESS", "LAG", "POSITION"], ...rows])] : []),
    ...Object.entries(heldLogBytes).map(
      ([source, bytes]) => `  ${source} holds ${Math.ceil(bytes / 1e6)} MB of its log for it.`,
    ),
    ...distinctProblems([...problems, ...remarks, ...tables.flatMap((table) => remarkProblems(table.sink, table))]).map(
      problemText,
    ),
  ].join("\n");
}

function phaseText({ phase, shards }: TableStatus): string {
  if (shards.length === 1) return phase;
  return `${phase} (${shards.filter((shard) => shard.phase === phase).length}/${shards.length} shards)`;
}

function bar({ progress }: TableStatus): string {
  return progress ? `[${"#".repeat(Math.floor(progress.fraction * BAR_WIDTH)).padEnd(BAR_WIDTH, "-")}] ` : "";
}
