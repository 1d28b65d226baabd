import type { Command } from "commander";
import { refusal } from "../schemas/failure.ts";
import { problemText } from "./check.ts";
import { action, type Invocation, wholeNumber } from "./invocation.ts";
import { startPipeline } from "./start.ts";
import { interruption, startWorkers, withWorkerOptions, type WorkerOptions } from "./worker.ts";

type UpOptions = WorkerOptions & { port: number; uiPort: number };

export function addUp(program: Command): void {
  withWorkerOptions(program.command("up"))
    .description("run a worker, start every pipeline, and run a local Temporal unless TEMPORAL_ADDRESS is set")
    .option("--port <port>", "of the local Temporal; a free one if it is in use", wholeNumber(0, 65_535), 7233)
    .option("--ui-port <port>", "of its UI; likewise", wholeNumber(0, 65_535), 8233)
    .action(action(up));
}

async function up(invocation: Invocation, options: UpOptions): Promise<void> {
  const interrupted = interruption();
  const { directory } = await invocation.config();
  const { hasOwnTemporal } = await import("../workers/temporal.ts");
  const { startLocalTemporal } = await import("../workers/local-temporal.ts");
  const local = hasOwnTemporal() ? undefined : await startLocalTemporal(directory, options);
  const lost = local?.ended.then(() => {
    throw refusal("The local Temporal has ended.", "Its log is .tunnel/temporal.log. Run `tunnel up` again.");
  });
  const ending = Promise.race([interrupted, ...(lost ? [lost] : [])]);
  ending.catch(() => {});
  try {
    const workers = await startWorkers(invocation, await allTaskQueues(invocation), options);
    const working = startAll(invocation, local?.uiUrl).then(() => workers.running);
    await Promise.race([ending, working]).finally(workers.stop);
  } finally {
    await local?.stop();
  }
}

/** On one machine, this worker also serves the sources that name a task queue. */
async function allTaskQueues(invocation: Invocation): Promise<string[]> {
  const { defaultTaskQueue } = await import("../workers/temporal.ts");
  const connections = Object.values((await invocation.config()).connections);
  const named = connections.flatMap((settings) => ("taskQueue" in settings && settings.taskQueue) || []);
  return [...new Set([defaultTaskQueue(), ...named])];
}

async function startAll(invocation: Invocation, uiUrl: string | undefined): Promise<void> {
  const pipelines = [];
  for (const pipeline of await invocation.pipelineNames(undefined)) {
    pipelines.push({ pipeline, ...(await startPipeline(invocation, pipeline, { check: true })) });
  }
  await invocation.closeConnections();
  const lines = pipelines.flatMap(({ pipeline, outcome, problems }) => [
    `${pipeline}: ${outcome}`,
    ...problems.map(problemText),
  ]);
  const watch = `Watch with \`tunnel status --watch\`${uiUrl ? `, or in the Temporal UI: ${uiUrl}` : ""}`;
  invocation.print({ pipelines, uiUrl }, [...lines, watch].join("\n"));
}
