import { setTimeout } from "node:timers/promises";
import type { Client } from "@temporalio/client";
import type { Command } from "commander";
import { isRunning } from "../activities/running.ts";
import { lostPositions, startFromHash } from "../replication/positions.ts";
import type { Connected } from "../replication/route.ts";
import { startFromOf } from "../schemas/config/pipeline.ts";
import { type Problem, refusal } from "../schemas/failure.ts";
import { PIPELINE_SIGNALS } from "../schemas/signals.ts";
import type { PipelineState } from "../schemas/state.ts";
import type { Selected } from "../schemas/work.ts";
import { changesOf, changeText } from "./changes.ts";
import { checkPipeline, hasErrors, problemText } from "./check.ts";
import { action, type Invocation } from "./invocation.ts";
import { asStartedNow } from "./naming.ts";
import { queryState, stateIfRunning } from "./pipeline-state.ts";

/** How long `start` waits to see a worker take the pipeline up. */
const PLAN_MILLISECONDS = 10_000;

interface StartOptions {
  check: boolean;
  was?: string;
}

export function addStart(program: Command): void {
  program
    .command("start")
    .description("start a pipeline from its checkpoints, or apply the file's changes to a running one")
    .argument("<pipeline>")
    .option("--dry-run", "only say what it would do")
    .option("--no-check", "leave the checks to the workers, when this machine cannot reach the databases")
    .option("--was <name>", "the pipeline's former name, if Temporal no longer knows it")
    .action(action(start));
}

async function start(invocation: Invocation, name: string, options: StartOptions & { dryRun?: boolean }) {
  if (options.dryRun) return dryRun(invocation, name, options.was);
  const { outcome, problems } = await startPipeline(invocation, name, options);
  const state = await untilPlanned(await invocation.client(), name);
  if (state && hasErrors(state.problems)) throw notReady(name, state.problems);
  const note = state && !state.reload ? [] : ["No worker has taken it up yet. It runs as soon as one does."];
  invocation.print(
    { pipeline: name, outcome, problems },
    [`${name}: ${outcome}`, ...problems.map(problemText), ...note].join("\n"),
  );
}

export async function startPipeline(invocation: Invocation, name: string, options: StartOptions) {
  const [connected, client] = [await invocation.connectionsInFile(name), await invocation.client()];
  const { hash } = connected.pipeline;
  const wasRunning = await isRunning(client, name);
  const state = wasRunning ? await queryState(client, name, PLAN_MILLISECONDS).catch(() => undefined) : undefined;
  const isUnchanged =
    state !== undefined && !state.stopping && !state.stopAt && (state.reload ?? state.outline)?.hash === hash;
  // A pipeline that runs already rides out a database that is down, so that is no reason to refuse it.
  const problems = options.check && !isUnchanged ? await prepare(invocation, name, state, options.was) : [];
  const { defaultTaskQueue, registerAttributes } = await import("../workers/temporal.ts");
  await registerAttributes(client);
  const { syncSchedule } = await import("../activities/schedule.ts");
  await syncSchedule(client, connected, defaultTaskQueue());
  await client.workflow.signalWithStart("pipeline", {
    workflowId: name,
    taskQueue: defaultTaskQueue(),
    args: [name],
    signal: PIPELINE_SIGNALS.reload,
    signalArgs: [hash],
    staticSummary:
      `${connected.pipeline.settings.from.join(", ")} → ${connected.pipeline.settings.to.join(", ")}`.slice(0, 190),
  });
  const outcome = isUnchanged ? "unchanged" : wasRunning && !state?.stopping ? "updated" : "started";
  return { outcome, problems: problems.filter(({ severity }) => severity === "warning") };
}

/** Throws if the pipeline cannot start, and else gives its lesser problems. */
async function prepare(invocation: Invocation, name: string, state: PipelineState | undefined, was?: string) {
  const connected = await asStartedNow(invocation, name, was);
  const { tables, problems } = await checkPipeline(connected);
  if (!hasErrors(problems)) problems.push(...(await unusedStartFrom(connected, tables, state)));
  if (hasErrors(problems)) throw notReady(name, problems);
  if (was === undefined) return problems;
  if (!connected.naming?.isRecorded) {
    throw refusal(
      `The sinks hold no checkpoints of ${was} that ${name} can go on from.`,
      "Correct the name, or leave --was out.",
    );
  }
  const { takeNames } = await import("../activities/renames.ts");
  await takeNames(
    await invocation.client(),
    connected.under(undefined),
    connected.naming,
    new AbortController().signal,
  );
  return problems;
}

/** A table that has a checkpoint goes on from there. */
async function unusedStartFrom(connected: Connected, tables: Selected[], state?: PipelineState): Promise<Problem[]> {
  const { pipeline } = connected;
  if (pipeline.settings.from.every((source) => startFromOf(pipeline.settings, source) === "now")) return [];
  const actions = (await changesOf(connected, tables, [])).map(({ action }) => action);
  if (!actions.includes("keep")) return [];
  const isPointless =
    state?.outline && state.outline.startFrom !== startFromHash(pipeline) && !actions.includes("adopt");
  return [
    {
      severity: isPointless ? "error" : "warning",
      message: "`startFrom` has no effect on the tables that have a checkpoint, which go on from there.",
      remedy:
        "To send Kafka or a plugin the log again, use `tunnel replay`. To begin anew from there, run `tunnel remove` first.",
    },
  ];
}

async function untilPlanned(client: Client, name: string): Promise<PipelineState | undefined> {
  const deadline = performance.now() + PLAN_MILLISECONDS;
  for (;;) {
    const state = await queryState(client, name, Math.max(Math.round(deadline - performance.now()), 1000)).catch(
      () => undefined,
    );
    if (!state?.reload || state.problems.length > 0 || performance.now() > deadline) return state;
    await setTimeout(100);
  }
}

async function dryRun(invocation: Invocation, name: string, was?: string): Promise<void> {
  const connected = await asStartedNow(invocation, name, was);
  const { tables, problems } = await checkPipeline(connected);
  if (hasErrors(problems)) throw notReady(name, problems);
  const runningSinks = async () => {
    const client = await invocation.client();
    const state = await stateIfRunning(client, name);
    return state?.outline?.sinks.map(({ name }) => name) ?? [];
  };
  // What would be copied is known from the sinks alone, so a dry run also works before there is a Temporal.
  const changes = await changesOf(
    connected,
    tables,
    await runningSinks().catch(() => []),
    await lostPositions(connected),
  );
  invocation.print({ pipeline: name, changes }, changes.map(changeText).join("\n"));
}

const notReady = (name: string, problems: Problem[]) =>
  refusal(
    [`The pipeline ${name} cannot start:`, ...problems.filter((problem) => hasErrors([problem])).map(problemText)].join(
      "\n",
    ),
    `Fix these, and run \`tunnel start ${name}\` again.`,
  );
