import { Context } from "@temporalio/activity";
import type { Client } from "@temporalio/client";
import { refusals, selectionProblems } from "../replication/admit.ts";
import { discover } from "../replication/discover.ts";
import { leftKeepingLog, noteEdits } from "../replication/edits.ts";
import { type Clues, findNames } from "../replication/names.ts";
import { startFromHash } from "../replication/positions.ts";
import { recover } from "../replication/recover.ts";
import { saveRequests } from "../replication/requests.ts";
import { survey } from "../replication/survey.ts";
import { noteClearValues } from "../replication/transform/clear-values.ts";
import { limitsOf } from "../schemas/config/pipeline.ts";
import { Failure, type Problem } from "../schemas/failure.ts";
import { type FirstNames, type Naming, sourceLabel } from "../schemas/names.ts";
import { type Command, PHASE_ATTRIBUTE, PIPELINE_ATTRIBUTE } from "../schemas/signals.ts";
import type { Shard } from "../schemas/table.ts";
import { isWarehouse, type Warehouse } from "../schemas/warehouse.ts";
import type { Job, Outline, Selected } from "../schemas/work.ts";
import { attempt, confirmation, type Dependencies, type Lease } from "./attempt.ts";
import { earlierNames, takeNames } from "./renames.ts";

const MOST_PROBLEMS = 20;

export const planActivities = (dependencies: Dependencies) => ({
  outline: (pipeline: string, hash?: string) =>
    attempt(dependencies, { pipeline, hash: hash ?? undefined }, (lease) => outlineOf(lease, dependencies.client)),

  head: (job: Job, source: string) => attempt(dependencies, job, async (lease) => (await lease.source(source)).head()),

  /** `last` are those that the pipeline runs with. */
  findNames: (job: Job, last: FirstNames | undefined, heads: Clues["heads"]) =>
    attempt(dependencies, job, async (lease) => {
      const earlier = last ? [last] : await earlierNames(dependencies.client, Context.current().info.taskQueue);
      return findNames(lease, { earlier, heads });
    }),

  takeNames: (job: Job, naming: Naming) =>
    attempt(dependencies, job, (lease, signal) =>
      takeNames(dependencies.client, lease.under(undefined), naming, signal),
    ),

  survey: (job: Job, source: string) =>
    attempt(dependencies, job, async (lease) => {
      const found = await survey(lease, source, true);
      return { ...found, problems: errorsOf(lease, found.problems) };
    }),

  checkSelection: (job: Job, shards: Shard[]) =>
    attempt(dependencies, job, async (lease) => errorsOf(lease, selectionProblems(lease.pipeline, shards))),

  releaseLog: (job: Job, source: string) =>
    attempt(dependencies, job, async (lease) => {
      if (Object.hasOwn(lease.connections, sourceLabel(lease.names, source)))
        return (await lease.source(source)).keptLog?.remove();
      throw new Failure({ kind: "stop", message: "Its connection is gone from the file.", remedy: "" });
    }),

  recover: (job: Job, sink: string) => attempt(dependencies, job, (lease) => recover(lease, sink)),

  /** Gives the sources that have left, and may still keep log. */
  noteEdits: (job: Job, sink: string, merged: string[]) =>
    attempt(dependencies, job, async (lease, signal) => {
      const left = await leftKeepingLog(lease, sink);
      await noteEdits(lease, sink, merged, signal);
      await noteClearValues(lease, sink, signal);
      return left;
    }),

  /** Rewrites the history of those of the tables that need it. */
  hidePast: (job: Job, sink: string, tables: string[]) =>
    attempt(dependencies, job, async (lease, signal) => {
      const warehouse = (await lease.sink(sink)) as Warehouse;
      for (const { table } of await warehouse.clearValues())
        if (tables.includes(table)) await warehouse.hidePast(table, signal);
    }),

  saveRequests: (job: Job, sink: string, commands: Command[]) =>
    attempt(dependencies, job, async (lease, signal) => {
      await saveRequests(await lease.sink(sink), commands, confirmation(dependencies.client), signal);
    }),

  discover: (job: Job, source: string, knownDigest: string) =>
    attempt(dependencies, job, (lease) => discover(lease, source, knownDigest)),

  admit: (job: Job, members: Shard[], arrivals: Selected[]) =>
    attempt(dependencies, job, async (lease) =>
      refusals(lease.pipeline, members, arrivals).map((refusal) => ({
        ...refusal,
        problem: errorsOf(lease, [refusal.problem])[0],
      })),
    ),
});

export function taskQueueOf({ connections, names }: Lease, source: string): string | undefined {
  const settings = connections[sourceLabel(names, source)];
  return "taskQueue" in settings ? settings.taskQueue : undefined;
}

async function outlineOf(lease: Lease, client: Client): Promise<Outline> {
  const { pipeline, sink } = lease;

  const outlineSink = async (name: string) => ({
    name,
    reproducesCascades: !!(await sink(name)).reproducesCascades,
    isWarehouse: isWarehouse(await sink(name)),
  });
  return {
    hash: pipeline.hash,
    names: lease.names,
    startFrom: startFromHash(pipeline),
    sources: pipeline.settings.from.map((name) => ({ name, taskQueue: taskQueueOf(lease, name) })),
    sinks: await Promise.all(pipeline.settings.to.map(outlineSink)),
    limits: limitsOf(pipeline.settings),
    // A workflow that sets an attribute which Temporal lacks is stuck, and only a query may ask on every Temporal.
    searchable: await client.workflow.count(`${PIPELINE_ATTRIBUTE} = "" AND ${PHASE_ATTRIBUTE} = ""`).then(
      () => true,
      () => false,
    ),
  };
}

const errorsOf = ({ conceal }: Lease, problems: Problem[]): Problem[] =>
  problems
    .filter(({ severity }) => severity === "error")
    .slice(0, MOST_PROBLEMS)
    .map(({ severity, message, remedy }) => ({ severity, message: conceal(message), remedy }));
