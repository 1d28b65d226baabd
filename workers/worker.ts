import { fileURLToPath } from "node:url";
import { setFlagsFromString } from "node:v8";
import { NativeConnection, Runtime, Worker, type WorkerOptions } from "@temporalio/worker";
import type { Logger } from "pino";
import { HEARTBEAT_MILLISECONDS } from "../activities/attempt.ts";
import { createActivities } from "../activities/index.ts";
import { LiveLimits } from "../activities/limits.ts";
import { dataConverter } from "./compression.ts";
import { handOverPipelines } from "./handover.ts";
import { Leases } from "./leases.ts";
import { Metrics } from "./metrics.ts";
import { type Monitoring, serveMonitoring } from "./monitoring.ts";
import { startRelay } from "./temporal-relay.ts";
import { connectClient, registerAttributes, temporalSettings } from "./temporal.ts";
import { makeThreadedSource } from "./threads/reader-threads.ts";

/** Written by the build. */
export const WORKFLOW_BUNDLE = fileURLToPath(new URL("../../dist/workflow-bundle.js", import.meta.url));

export interface WorkerSettings {
  path: string;
  directory: string;
  taskQueues: string[];
  monitoring?: Monitoring;
  log: Logger;
  workflowBundle?: string;
  /** For a worker that runs from the sources, since a thread can only run what has been built. */
  withoutThreads?: boolean;
}

export interface RunningWorker {
  /** Rejects if the worker fails for good. */
  running: Promise<unknown>;
  stop(): Promise<void>;
}

const TUNING = {
  // A frozen worker's open polls each swallow a task until it times out, so there are few.
  maxConcurrentActivityTaskPolls: 1,
  maxConcurrentWorkflowTaskPolls: 2,
  // Streams hold their slots for ever, and the pipelines' workflows already limit the copies.
  maxConcurrentActivityTaskExecutions: 1000,
  maxHeartbeatThrottleInterval: HEARTBEAT_MILLISECONDS,
  // A dead worker's workflows move to another one after this.
  stickyQueueScheduleToStartTimeout: "2s",
  // Each takes a quarter of a megabyte. The 100 tables that get mail together must not push their pipeline out.
  maxCachedWorkflows: 150,
  workflowThreadPoolSize: 1,
  // A freeze inside workflow code counts against this limit, and cutting that code short can abort the process.
  // The SDK reads the setting, though it does not advertise it.
  isolateExecutionTimeout: "24h",
  // Work goes to the shared queue, so that it spreads over the workers.
  maxEagerActivityReservationsPerWorkflowTask: 0,
} satisfies Partial<WorkerOptions> & { isolateExecutionTimeout: string };

let isRuntimeInstalled = false;

export async function startWorker(settings: WorkerSettings): Promise<RunningWorker> {
  const { path, directory, taskQueues, log, workflowBundle = WORKFLOW_BUNDLE } = settings;
  if (!isRuntimeInstalled) installRuntime(log);
  const relay = await startRelay(directory, log);
  const client = await connectClient(directory, relay?.client);
  const { connectionOptions, namespace } = temporalSettings(directory);
  const connection = await NativeConnection.connect({ ...connectionOptions, ...relay?.native });
  const leases = new Leases(path, log, settings.withoutThreads ? undefined : makeThreadedSource);
  const metrics = new Metrics();
  const common = { connection, namespace, dataConverter };
  const activities = createActivities({
    client,
    liveLimits: new LiveLimits(client),
    lease: (pipeline, hash) => leases.lease(pipeline, hash),
    async serve(taskQueue, requests) {
      const worker = await Worker.create({
        ...TUNING,
        maxConcurrentActivityTaskPolls: 4,
        ...common,
        taskQueue,
        activities: requests,
      });
      const serving = worker.run();
      return async () => {
        if (worker.getState() === "RUNNING") worker.shutdown();
        await serving;
      };
    },
    watchHealth: (health) => metrics.watchHealth(health),
    watch: (labels, progress) => metrics.watch(labels, progress),
  });
  const workers: Worker[] = [];
  for (const [index, taskQueue] of taskQueues.entries()) {
    const workflows = index === 0 ? { workflowBundle: { codePath: workflowBundle } } : {};
    // After a fatal error the SDK stops polling, and may never finish. The process must end, so that it is restarted.
    const ending = { shutdownForceTime: "30s" } as const;
    workers.push(await Worker.create({ ...TUNING, ...ending, ...workflows, ...common, taskQueue, activities }));
  }
  const checkHealth = async () => {
    if (workers.some((worker) => worker.getState() !== "RUNNING")) throw new Error("The worker is not running.");
    await client.withDeadline(Date.now() + 3000, () => client.workflowService.getSystemInfo({}));
  };
  const server = settings.monitoring && (await serveMonitoring(settings.monitoring, metrics, checkHealth));
  await registerAttributes(client);
  await handOverPipelines(client, taskQueues[0], log);
  const running = Promise.all(workers.map((worker) => worker.run()));
  log.info({ taskQueues, monitoring: server?.address() }, "The worker is running");
  async function stop() {
    for (const worker of workers) if (worker.getState() === "RUNNING") worker.shutdown();
    await running.catch(() => {});
    server?.close();
    // The client stays open, since the SDK throws from a timer if it retries a call on a closed one.
    await Promise.allSettled([leases.close(), connection.close()]);
  }
  return { running, stop };
}

function installRuntime(log: Logger): void {
  isRuntimeInstalled = true;
  // On a large machine V8 lets each heap grow to four times its live size. Under twice, a backlog collects too often.
  setFlagsFromString("--heap-growing-percent=100");
  // For the threads that start from here on, each of which would take 32 MB for its young objects.
  setFlagsFromString("--max-semi-space-size=4");
  const forward = (level: "debug" | "warn" | "error") => (message: string, fields?: Record<string, unknown>) =>
    log[level]({ workflowId: fields?.workflowId, error: fields?.error && String(fields.error) }, message);
  const [debug, error] = [forward("debug"), forward("error")];
  // A stream's own task queue has no workflows, by design.
  const warn: typeof debug = (message, fields) =>
    forward(message.startsWith("No workflows registered") ? "debug" : "warn")(message, fields);
  const levels = { TRACE: debug, DEBUG: debug, INFO: debug, WARN: warn, ERROR: error };
  Runtime.install({
    logger: { trace: debug, debug, info: debug, warn, error, log: (level, ...entry) => levels[level](...entry) },
    telemetryOptions: { logging: { filter: { core: "ERROR", other: "ERROR" }, forward: {} } },
    shutdownSignals: [],
  });
}
