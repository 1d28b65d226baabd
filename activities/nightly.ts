import { Context } from "@temporalio/activity";
import pLimit from "p-limit";
import { underRecordedNames } from "../replication/names.ts";
import { buildNight, orderNight, warehousesOf } from "../replication/nightly.ts";
import { zoneOf } from "../schemas/config/pipeline.ts";
import { Failure, type FailureReport } from "../schemas/failure.ts";
import { BUILD_UPDATE, tableWorkflowId } from "../schemas/signals.ts";
import { addDays } from "../schemas/time.ts";
import type { Day, NightOrder, TableNight, Warehouse } from "../schemas/warehouse.ts";
import type { Job } from "../schemas/work.ts";
import { attempt, type Dependencies, INTERRUPTED, type Lease } from "./attempt.ts";
import { isRunning } from "./running.ts";
import { syncSchedule } from "./schedule.ts";

const BUILDS_AT_ONCE = 2;

const warehouseOf = async (lease: Lease, sink: string) =>
  (await (await underRecordedNames(lease)).sink(sink)) as Warehouse;

export const nightlyActivities = (dependencies: Dependencies) => ({
  scheduleNightly(job: Job) {
    const { taskQueue } = Context.current().info;
    return attempt(dependencies, job, (lease) => syncSchedule(dependencies.client, lease, taskQueue));
  },

  /** With no day, it is the one that had last ended at `milliseconds`. */
  planNight: (pipeline: string, milliseconds: number, given?: Day) =>
    attempt(dependencies, { pipeline }, async (lease) => {
      const warehouses = await warehousesOf(await underRecordedNames(lease));
      const zone = zoneOf(lease.pipeline.settings);
      const day = given ?? addDays(zone.day(milliseconds * 1000), -1);
      return Promise.all([...warehouses].map(([sink, warehouse]) => orderNight(sink, warehouse, day)));
    }),

  /** A build reads only what was delivered, so any version of the settings may do it. */
  buildTable: (pipeline: string, table: string, { sink, day, again }: TableNight) =>
    attempt(dependencies, { pipeline }, async (lease, signal) =>
      (await warehouseOf(lease, sink)).build(table, day, again, signal),
    ),

  /** Has each table's workflow build the day, as its watermark allows. */
  buildNight: (pipeline: string, order: NightOrder, waitsUntil: number) =>
    attempt(dependencies, { pipeline }, async (lease, signal) => {
      const isWorthWaiting = async () => Date.now() < waitsUntil && isRunning(dependencies.client, pipeline);
      const warehouse = await warehouseOf(lease, order.sink);
      const inTurn = pLimit(BUILDS_AT_ONCE);
      const build = (table: string, day: Day, again: boolean) =>
        inTurn(async () => {
          signal.throwIfAborted();
          const handle = dependencies.client.workflow.getHandle(tableWorkflowId(pipeline, table));
          const night: TableNight = { sink: order.sink, day, again };
          const asking = handle.executeUpdate<FailureReport | undefined, [TableNight]>(BUILD_UPDATE, { args: [night] });
          const failure = await asking.catch(() => INTERRUPTED);
          // A table has no workflow while its pipeline is stopped, or if a transform reroutes rows to it.
          if (failure?.kind === "superseded") await warehouse.build(table, day, again, signal);
          else if (failure) throw new Failure(failure);
        });
      const report = await buildNight(warehouse, order, isWorthWaiting, signal, build);
      return { ...report, missing: report.missing.map((each) => ({ ...each, message: lease.conceal(each.message) })) };
    }),
});
