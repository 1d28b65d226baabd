import type { Client } from "@temporalio/client";
import type { Command } from "commander";
import { describe, isRunning } from "../activities/running.ts";
import { refusal } from "../schemas/failure.ts";
import { waitsForPerson } from "../schemas/lifecycle.ts";
import { isInstant, PIPELINE_SIGNALS } from "../schemas/signals.ts";
import { shardName } from "../schemas/table.ts";
import { action, type Invocation } from "./invocation.ts";
import { queryState, requireRunning } from "./pipeline-state.ts";
import { until } from "./wait.ts";

export function addStop(program: Command): void {
  program
    .command("stop")
    .description("stop a pipeline, and keep its checkpoints")
    .argument("<pipeline>")
    .option(
      "--at <point...>",
      "stop every sink at a time with its offset, or at a POSITION, or at SOURCE=POSITION for each source",
    )
    .action(action(stop));
}

async function stop(invocation: Invocation, name: string, { at }: { at?: string[] }): Promise<void> {
  const client = await invocation.client();
  // A mistyped name is refused, rather than reported as stopped.
  if (!(await describe(client, name))) await invocation.connectionsInFile(name);
  if (at) await stopAt(client, name, at);
  const { stopPipeline } = await import("../activities/ending.ts");
  await stopPipeline(client, name);
  invocation.print({ pipeline: name, outcome: "stopped" }, `${name}: stopped`);
}

/** Resolves once every sink stands at the point. If this command is interrupted, the pipeline still stops there. */
async function stopAt(client: Client, name: string, points: string[]): Promise<void> {
  await requireRunning(client, name);
  const sources = (await queryState(client, name)).sources.map((source) => source.name);
  await client.workflow.getHandle(name).signal(PIPELINE_SIGNALS.stop, { at: pointOf("--at", points, sources) });
  await until(name, Infinity, async () => {
    if (!(await isRunning(client, name))) return undefined;
    const { stopping, stopAt, notice, tables } = await queryState(client, name);
    if (stopping) return undefined;
    if (!stopAt) throw refusal(notice ?? `${name} was started again before it reached the point.`, "");
    const halted = tables
      .flatMap(({ deliveries }) => deliveries)
      .find((each) => each.requests.paused || waitsForPerson(each));
    if (!halted) return "it has not reached the point";
    throw refusal(
      `${shardName(halted.shard)} is paused or has stopped in ${halted.sink}, so it cannot reach the point.`,
      `The other tables wait there, and the pipeline stops once it arrives. \`tunnel start ${name}\` calls that off.`,
    );
  });
}

export function pointOf(flag: string, points: string[], sources: string[]): string | Record<string, string> {
  const [first] = points;
  if (points.length === 1 && isInstant(first)) return first;
  const named = points.map((point) => /^(?:([\w-]+)=)?(.*:.*)$/s.exec(point) ?? []);
  const positions = Object.fromEntries(named.map(([, source = sources[0], position]) => [source, position]));
  const isComplete = named.length === sources.length && sources.every((source) => positions[source]);
  if (isComplete && !/^\d{4}-\d\d-\d\d[T ]/.test(first)) return positions;
  throw refusal(
    `${flag} ${points.join(" ")} names no point for ${sources.join(", ")}.`,
    "Give a time with its offset, as 2026-10-11T00:00:00+08:00, or SOURCE=POSITION for each source.",
  );
}
