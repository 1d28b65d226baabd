import { Context } from "@temporalio/activity";
import { backfill } from "../replication/backfill.ts";
import { replaceShardList } from "../replication/shard-list.ts";
import { withLostPositionRule } from "../replication/positions.ts";
import { routeOf } from "../replication/route.ts";
import { Failure, reportOf } from "../schemas/failure.ts";
import { deliveryKey } from "../schemas/lifecycle.ts";
import { PIPELINE_QUERIES, PIPELINE_SIGNALS } from "../schemas/signals.ts";
import { shardName } from "../schemas/table.ts";
import { type CopyOrder, type CopyReport, type Job, noProgress, type Progress } from "../schemas/work.ts";
import { attempt, beating, confirmation, type Dependencies } from "./attempt.ts";
import { sample } from "./rate.ts";
import { queryWorkflow } from "./running.ts";

/** Each signal adds to the pipeline's history, so they are rare; `tunnel status` reads the heartbeats instead. */
const SIGNAL_MILLISECONDS = 5000;

export const backfillActivities = (dependencies: Dependencies) => ({
  createTarget: (order: CopyOrder) => run(dependencies, order, "create"),

  copy: (order: CopyOrder) => run(dependencies, order, "copy"),

  async listShards(pipeline: string, sink: string, table: string, shards: string[]): Promise<void> {
    const job = await beating(() => queryWorkflow<Job>(dependencies.client, pipeline, PIPELINE_QUERIES.job));
    await attempt(dependencies, job, async (lease, signal) => {
      // The table may not have heard yet that the sink has left.
      if (lease.pipeline.settings.to.includes(sink))
        await replaceShardList(await lease.sink(sink), table, shards, confirmation(dependencies.client), signal);
    });
  },
});

function run(dependencies: Dependencies, order: CopyOrder, step: "create" | "copy"): Promise<Progress> {
  const { client, liveLimits } = dependencies;
  const { pipeline, shard, sink, limits } = order;
  const [key, progress] = [deliveryKey(order), noProgress()];
  let signalAt = 0;
  function beat(): void {
    const report: CopyReport = { key, progress: sample(progress) };
    Context.current().heartbeat(report);
    if (progress.estimatedRows === undefined || performance.now() < signalAt) return;
    signalAt = performance.now() + SIGNAL_MILLISECONDS;
    client.workflow
      .getHandle(pipeline)
      .signal(PIPELINE_SIGNALS.copy, report)
      .catch(() => {});
  }
  return attempt(
    dependencies,
    order,
    async (lease, signal) => {
      const route = await routeOf(lease, shard.source, sink);
      const unwatch = dependencies.watch(
        { pipeline, source: shard.source, sink, name: shardName(shard), kind: "copy" },
        progress,
      );
      try {
        await liveLimits.follow(pipeline, key, limits, () => backfill(route, order, step, progress, signal));
      } catch (error) {
        const failure = withLostPositionRule(reportOf(error), lease.pipeline);
        unwatch(signal.aborted ? undefined : failure);
        throw failure.kind === "resync" ? new Failure(failure) : error;
      }
      unwatch();
      return progress;
    },
    beat,
  );
}
