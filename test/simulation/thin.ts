/**
 * A thin schedule's worker. The activities that start, signal and end workflows are the real ones, as is the way in
 * which a stream takes requests and answers them. The plan, the copy and the stream are short stand-ins.
 */
import { Context } from "@temporalio/activity";
import { confirmation, INTERRUPTED, visibleFailure } from "../../activities/attempt.ts";
import { endOrphanedTables, terminationReporter } from "../../activities/closed-tables.ts";
import { describe } from "../../activities/running.ts";
import { StreamReporter } from "../../activities/stream-reporter.ts";
import { Answers, startingState, streamRequests } from "../../activities/stream-requests.ts";
import { workflowActivities } from "../../activities/workflows.ts";
import { recoveredShards } from "../../replication/recover.ts";
import { readRequests, saveRequests } from "../../replication/requests.ts";
import { Failure, reportOf } from "../../schemas/failure.ts";
import type { Delivery } from "../../schemas/lifecycle.ts";
import { readShardRecords } from "../../schemas/shard-records.ts";
import { type Command, PIPELINE_SIGNALS, type Scope, streamWorkflowId } from "../../schemas/signals.ts";
import type { CopyOrder, Job, Outline, StreamOrder } from "../../schemas/work.ts";
import type { Worker } from "./schedule.ts";
import { copyLarge, type ThinRoute } from "./thin-copy.ts";
import { selected, ThinStream } from "./thin-stream.ts";
import { here, world } from "./world.ts";

const PIPELINE_CHECK_MILLISECONDS = 5000;
const UNWANTED = "The pipeline no longer wants this stream.";

function attempt<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
  const signal = Context.current().cancellationSignal;
  return work(signal).catch((error) => Promise.reject(visibleFailure(signal.aborted ? INTERRUPTED : reportOf(error))));
}

const routeOf = ({ source, sinks }: Worker, sink: string) =>
  ({ source, sourceName: "shop", sink: sinks.get(sink) }) as unknown as ThinRoute;

const none = async () => [];

export function thinActivities(worker: Worker) {
  const { pipeline, client, source } = worker;
  const names = { label: pipeline.name, pipeline: pipeline.name, sources: { shop: "shop" }, sinks: {} };
  async function discover() {
    const tables = (await source.listTables()).map(({ table }) => selected(table));
    return { digest: String(tables.length), tables, problems: [] };
  }
  return Object.assign(workflowActivities({ client } as any), {
    outline: async (): Promise<Outline> => ({
      hash: pipeline.hash,
      names,
      startFrom: "",
      sources: [{ name: "shop" }],
      sinks: pipeline.settings.to.map((name) => ({ name, reproducesCascades: false, isWarehouse: false })),
      limits: { concurrency: 1, rowsPerSecond: 0 },
      searchable: false,
    }),
    findNames: async () => ({ names, isRecorded: false }),
    survey: () => attempt(discover),
    discover: () => attempt(discover),
    checkSelection: none,
    admit: none,
    noteEdits: none,
    scheduleNightly: none,
    recover: (_: Job, name: string) =>
      attempt(async () => {
        const { sink } = routeOf(worker, name);
        const records = await readShardRecords(sink);
        return {
          generation: Math.max(0, ...records.flatMap(({ generation, copiedAt }) => [generation, copiedAt])),
          shards: recoveredShards(pipeline, name, records, { shape: () => "" } as any),
          created: [],
          requests: await readRequests(sink),
        };
      }),
    saveRequests: (_: Job, sink: string, commands: Command[]) =>
      attempt((signal) => saveRequests(routeOf(worker, sink).sink, commands, confirmation(client), signal)),
    createTarget: (order: CopyOrder) =>
      attempt((signal) => copyLarge(routeOf(worker, order.sink), order, "create", signal)),
    copy: (order: CopyOrder) => attempt((signal) => copyLarge(routeOf(worker, order.sink), order, "copy", signal)),
    stream: (order: StreamOrder) => attempt((signal) => stream(worker, order, signal)),
  });
}

async function stream(worker: Worker, order: StreamOrder, cancellation: AbortSignal): Promise<void> {
  const { client, source } = worker;
  const { pipeline } = order;
  const ending = new AbortController();
  const { signal } = ending;
  const ended = new Promise((resolve) => signal.addEventListener("abort", resolve));
  cancellation.addEventListener("abort", () => ending.abort());
  const reporter = new StreamReporter(client, pipeline, ending);
  const handle = client.workflow.getHandle(pipeline);
  const confirm = () => reporter.confirm();
  async function interrupted(): Promise<never> {
    await handle.signal(PIPELINE_SIGNALS.streamEnded).catch(() => {});
    throw new Failure(INTERRUPTED);
  }
  const state = await startingState(client, order, confirm).catch((error: unknown) => {
    if (signal.aborted) return interrupted();
    throw error;
  });
  if (!state) return;

  const answers = new Answers((news) => handle.signal(PIPELINE_SIGNALS.news, news), signal);
  const announce = (table: string) => handle.signal(PIPELINE_SIGNALS.announce, [selected(table)]);
  const streams = new Map(
    state.outline!.sinks.map(({ name }) => [
      name,
      new ThinStream(routeOf(worker, name), order.generation, answers, announce, signal),
    ]),
  );
  for (const { deliveries, hasWorkflow } of state.tables) {
    for (const delivery of deliveries)
      if (hasWorkflow || delivery.stage.name !== "new") streams.get(delivery.sink)!.takeOver(delivery, hasWorkflow);
  }
  const running = [...streams.values()].flatMap((each) => each.run());
  const place = here();
  const wake = () => world.after(world.latency(), () => streams.forEach((each) => each.wake()), place);
  source.waiting.add(wake);

  const reportTerminated = terminationReporter(client, pipeline);
  let [{ digest }] = state.sources;
  async function check(): Promise<void> {
    const run = await describe(client, pipeline);
    if (run?.status.name !== "RUNNING") return (ending.abort(UNWANTED), endOrphanedTables(client, pipeline));
    await reportTerminated(run.startTime);
    const found = String(source.tables.size);
    if (found !== digest) await handle.signal(PIPELINE_SIGNALS.discover);
    digest = found;
  }
  const checking = setInterval(() => check().catch(() => {}), PIPELINE_CHECK_MILLISECONDS);

  const requests = {
    follow: (delivery: Delivery) => streams.get(delivery.sink)!.follow(delivery),
    halt: (scope: Scope, generation: number) => streams.forEach((each) => each.halt(scope, generation)),
  };
  const stopServing = worker.serve(
    streamWorkflowId(pipeline, order.source),
    streamRequests(requests as any, answers, confirm),
  );
  await ended;
  stopServing();
  clearInterval(checking);
  source.waiting.delete(wake);
  await Promise.all(running);
  if (signal.reason !== UNWANTED) await interrupted();
}
