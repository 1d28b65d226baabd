/** What every activity does around its work: the pipeline's connectors, heartbeats, cancellation and failures. */
import { setMaxListeners } from "node:events";
import { setTimeout } from "node:timers/promises";
import { Context } from "@temporalio/activity";
import type { Client } from "@temporalio/client";
import { ApplicationFailure, ApplicationFailureCategory } from "@temporalio/common";
import type { Connected } from "../replication/route.ts";
import type { ConnectionSettings } from "../schemas/config/file.ts";
import { type FailureReport, reportOf } from "../schemas/failure.ts";
import type { Job, Progress, SinkHealth } from "../schemas/work.ts";
import type { LiveLimits } from "./limits.ts";

export interface Lease extends Connected {
  connections: Record<string, ConnectionSettings>;
  /** The text without secrets, addresses and paths, which Temporal's history must not hold. */
  conceal(text: string): string;
  /** Whether a new lease would have other passwords or certificates. */
  isOutdated(): Promise<boolean>;
  release(): void;
}

export interface WorkLabels {
  pipeline: string;
  source: string;
  sink: string;
  /** `main`, `catch-up-1`…, or the `shardName` of a copy. */
  name: string;
  kind: "stream" | "copy";
}

export interface SourceHealth {
  pipeline: string;
  source: string;
  retentionSeconds?: number;
  heldLogBytes?: number;
  sinks: SinkHealth[];
}

export interface Dependencies {
  client: Client;
  liveLimits: LiveLimits;
  /** With no hash, takes the file as it is. */
  lease(pipeline: string, hash: string | undefined): Promise<Lease>;
  /** Runs these activities on the task queue until the returned function is called. */
  serve(taskQueue: string, activities: object): Promise<() => Promise<void>>;
  /** Each shows its subject in the metrics until the returned function is called. */
  watch(labels: WorkLabels, progress: Progress): (failure?: FailureReport) => void;
  watchHealth(health: () => SourceHealth): () => void;
}

/** Cancellation arrives in a heartbeat's reply, so this bounds how soon a copy stops. */
export const HEARTBEAT_MILLISECONDS = 500;
/** Work that does not heed its abort in this time is left behind. It is fenced, so it can do no harm. */
const ABORT_GRACE_MILLISECONDS = 1000;

/** `beat` is called every `HEARTBEAT_MILLISECONDS`. */
export async function beating<Result>(work: () => Promise<Result>, beat = () => Context.current().heartbeat()) {
  const heartbeats = setInterval(beat, HEARTBEAT_MILLISECONDS);
  return work().finally(() => clearInterval(heartbeats));
}

/** The result fails if Temporal has given this attempt up, as after a freeze. */
export function confirmation(client: Client): () => Promise<void> {
  const { taskToken } = Context.current().info;
  return () => client.activity.heartbeat(taskToken);
}

/**
 * Fails with an `ApplicationFailure` whose detail is the `FailureReport`.
 * `work` is aborted when the activity is cancelled or timed out, or the worker shuts down.
 */
export async function attempt<Result>(
  dependencies: Dependencies,
  { pipeline, hash, names }: Pick<Job, "pipeline"> & Partial<Job>,
  work: (lease: Lease, signal: AbortSignal) => Promise<Result>,
  beat?: () => void,
): Promise<Result> {
  const context = Context.current();
  // Every writer and range reader of the work listens to it.
  setMaxListeners(0, context.cancellationSignal);
  const abandoned = context.cancelled.catch(async (error: unknown) => {
    await setTimeout(ABORT_GRACE_MILLISECONDS);
    throw error;
  });
  abandoned.catch(() => {});
  let lease: Lease | undefined;
  try {
    return await beating(async () => {
      const leased = (lease = await dependencies.lease(pipeline, hash));
      const named = { ...leased, ...leased.under(names ?? undefined) };
      return Promise.race([work(named, context.cancellationSignal).finally(() => leased.release()), abandoned]);
    }, beat);
  } catch (error) {
    const report = context.cancellationSignal.aborted ? INTERRUPTED : reportOf(error);
    if (report.kind !== "superseded") {
      const stack = report.kind === "retry" && error instanceof TypeError ? error.stack : undefined;
      lease?.log.warn({ activity: context.info.activityType, ...report, stack }, "The work failed");
    }
    throw visibleFailure(concealed(report, lease));
  }
}

export const concealed = (report: FailureReport, lease?: Lease): FailureReport => ({
  ...report,
  message: (lease?.conceal(report.message) ?? report.message).slice(0, LONGEST_MESSAGE),
});

/** The UI shows its message on the step, so that holds the remedy too. */
export function visibleFailure(report: FailureReport, ...details: unknown[]): ApplicationFailure {
  const failure = ApplicationFailure.create({
    type: report.kind,
    message: `${report.message} ${report.remedy}`,
    details: [report, ...details],
    nonRetryable: true,
    category: ApplicationFailureCategory.BENIGN,
  });
  return Object.assign(failure, { stack: "" });
}

const LONGEST_MESSAGE = 2000;

export const INTERRUPTED: FailureReport = {
  kind: "superseded",
  message: "Interrupted, to go on from the last commit.",
  remedy: "None is needed.",
};
