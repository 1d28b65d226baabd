/** The long activity that reads one source's log. While it runs, it takes the tables' requests on a task queue of its own. */
import { once } from "node:events";
import { setInterval } from "node:timers/promises";
import { Context } from "@temporalio/activity";
import { digestOf, listSelected } from "../replication/discover.ts";
import { SourceStreams } from "../replication/streams/source-streams.ts";
import { Failure, type FailureReport } from "../schemas/failure.ts";
import { PIPELINE_QUERIES, PIPELINE_SIGNALS, streamWorkflowId } from "../schemas/signals.ts";
import { qualifiedName } from "../schemas/table.ts";
import type { Shares, StreamNews, StreamOrder } from "../schemas/work.ts";
import { attempt, concealed, type Dependencies, INTERRUPTED, type Lease } from "./attempt.ts";
import { endOrphanedTables, terminationReporter } from "./closed-tables.ts";
import { describe, queryWorkflow } from "./running.ts";
import { pauseSchedule } from "./schedule.ts";
import { StreamReporter } from "./stream-reporter.ts";
import { Answers, startingState, streamRequests } from "./stream-requests.ts";

const LISTING_MILLISECONDS = 60_000;
/** Describing and listing workflows are no actions on Temporal Cloud's bill. */
const PIPELINE_CHECK_MILLISECONDS = 5000;
const REMARKS_MILLISECONDS = 5000;
const CREDENTIALS_MILLISECONDS = 2000;
const STOP_CHECK_MILLISECONDS = 300;

export function streamActivities(dependencies: Dependencies) {
  /** By workflow id. An attempt that Temporal has given up may not know it yet. */
  const attempts = new Map<string, { ending: AbortController; ended: Promise<unknown> }>();
  return {
    /** Resolves when its pipeline no longer wants it, and else fails when it is interrupted. */
    stream(order: StreamOrder): Promise<void> {
      const id = streamWorkflowId(order.pipeline, order.source);
      const [earlier, ending] = [attempts.get(id), new AbortController()];
      const reporter = new StreamReporter(dependencies.client, order.pipeline, ending);
      earlier?.ending.abort();
      const work = async (lease: Lease, signal: AbortSignal) => {
        signal.addEventListener("abort", () => ending.abort());
        await earlier?.ended;
        await run(dependencies, lease, order, reporter, ending).finally(() => ending.abort());
      };
      const running = attempt(dependencies, order, work, () => reporter.tick());
      attempts.set(id, { ending, ended: running.catch(() => {}) });
      return running;
    },
  };
}

const UNWANTED = "The pipeline no longer wants this stream.";

async function run(
  dependencies: Dependencies,
  lease: Lease,
  order: StreamOrder,
  reporter: StreamReporter,
  ending: AbortController,
) {
  const { client } = dependencies;
  const { pipeline, source } = order;
  const { signal } = ending;
  const handle = client.workflow.getHandle(pipeline);
  const confirm = () => reporter.confirm();
  async function interrupted(): Promise<never> {
    await handle.signal(PIPELINE_SIGNALS.streamEnded).catch(() => {});
    throw Context.current().cancellationSignal.reason ?? new Failure(INTERRUPTED);
  }
  const state = await startingState(client, order, confirm).catch((error: unknown) => {
    if (signal.aborted) return interrupted();
    throw error;
  });
  if (!state) return;
  const answers = new Answers((news) => handle.signal(PIPELINE_SIGNALS.news, news), signal);
  let hasFailed = false;
  const streams = await SourceStreams.start(lease, order, state, {
    signal,
    limits: (keys) => queryWorkflow<Shares>(client, pipeline, PIPELINE_QUERIES.limits, keys),
    announce: (tables) => handle.signal(PIPELINE_SIGNALS.announce, tables),
    tell({ shard, sink }, given) {
      const event: StreamNews["event"] =
        given.name === "failed" ? { ...given, failure: concealed(given.failure, lease) } : given;
      return answers.tell({ shard, sink, table: qualifiedName(lease.pipeline.select(shard)?.table ?? shard), event });
    },
    watch(sink, name, kind, progress) {
      const unwatch = dependencies.watch({ pipeline, source, sink, name, kind }, progress);
      return (failure?: FailureReport) => {
        hasFailed ||= failure !== undefined;
        if (failure && failure.kind !== "superseded")
          lease.log.warn({ source, sink, stream: name, ...failure }, "The work failed");
        unwatch(failure);
      };
    },
  });
  reporter.follow(() => streams.report(), lease);
  let { digest, retentionSeconds } = state.sources.find(({ name }) => name === source)!;
  const unwatch = dependencies.watchHealth(() => ({
    pipeline,
    source,
    retentionSeconds,
    heldLogBytes: streams.heldLogBytes,
    sinks: streams.health(),
  }));

  /** A failure shows in the streams' own. */
  const every = (milliseconds: number, work: () => Promise<unknown>) =>
    void (async () => {
      for await (const _ of setInterval(milliseconds, undefined, { signal })) await work().catch(() => {});
    })().catch(() => {});
  every(LISTING_MILLISECONDS, async () => {
    const found = digestOf(await listSelected(lease, source));
    if (found !== digest) await handle.signal(PIPELINE_SIGNALS.discover);
    [digest, retentionSeconds] = [found, await (await lease.source(source)).retentionSeconds()];
  });
  every(LISTING_MILLISECONDS, () => streams.lookForUnbuiltDays());
  streams.lookForUnbuiltDays().catch(() => {});
  every(REMARKS_MILLISECONDS, () => streams.lookForRemarks());
  void streams.lookForRemarks();
  // Open connections outlast a change of password, so a stream starts anew for one only once something has failed.
  every(CREDENTIALS_MILLISECONDS, async () => {
    if (!hasFailed) return;
    hasFailed = false;
    if (await lease.isOutdated()) ending.abort();
  });
  every(STOP_CHECK_MILLISECONDS, () => streams.lookForStop());
  const isFirst = source === state.sources[0].name;
  const reportTerminated = terminationReporter(client, pipeline);
  every(PIPELINE_CHECK_MILLISECONDS, async () => {
    const run = await describe(client, pipeline);
    if (run?.status.name === "RUNNING") return isFirst ? reportTerminated(run.startTime) : undefined;
    await pauseSchedule(client, pipeline);
    ending.abort(UNWANTED);
    if (isFirst) await endOrphanedTables(client, pipeline);
  });

  let stopServing: (() => Promise<void>) | undefined;
  try {
    const requests = streamRequests(streams, answers, confirm);
    stopServing = await dependencies.serve(streamWorkflowId(pipeline, source), requests);
    if (!signal.aborted) await once(signal, "abort");
  } finally {
    ending.abort();
    unwatch();
    await Promise.all([stopServing?.(), streams.ended()]);
  }
  if (signal.reason !== UNWANTED) await interrupted();
}
