import { readShardRecords } from "../../schemas/shard-records.ts";
import { refusal } from "../../schemas/failure.ts";
import { groupBy } from "../../schemas/group-by.ts";
import { copyOf, isInScope, newDelivery } from "../../schemas/lifecycle.ts";
import type { Scope } from "../../schemas/signals.ts";
import type { Target } from "../../schemas/sink.ts";
import { type TableEntry, tablesIn } from "../../schemas/state.ts";
import { qualifiedName, shardName } from "../../schemas/table.ts";
import { emptyFinding, type Finding, type VerifyPlan, type VerifyTask } from "../../schemas/verify.ts";
import { recoveredShards } from "../recover.ts";
import type { Connected } from "../route.ts";
import { unselectedTargets } from "../unselected.ts";

type Table = Pick<TableEntry, "table" | "deliveries">;

/** `running` are the tables of the pipeline's workflow. Those of a stopped pipeline come from its sinks' records. */
export async function planTasks(
  connected: Connected,
  running: Table[] | undefined,
  scope: Scope,
): Promise<Pick<VerifyPlan, "tasks" | "skippedSinks">> {
  const { name, settings } = connected.pipeline;
  const tables = tablesIn(running ?? (await storedTables(connected)), scope);
  const deliveries = tables.flatMap(({ table, deliveries }) => deliveries.map((delivery) => ({ table, ...delivery })));
  const skippedSinks: string[] = [];
  for (const sink of settings.to.filter((each) => (scope.sink ?? each) === each)) {
    if (!(await connected.sink(sink)).readRows) skippedSinks.push(sink);
  }
  const readable = deliveries.filter(({ sink }) => !skippedSinks.includes(sink));
  if (deliveries.length === 0) {
    throw refusal(
      `${name} has delivered no table${Object.values(scope).some(Boolean) ? ` that matches ${JSON.stringify(scope)}` : ""}.`,
      `Run \`tunnel start ${name}\`. \`tunnel status ${name}\` then lists its tables and sinks.`,
    );
  }
  if (readable.length === 0) {
    const message = `${skippedSinks.join(", ")} cannot be read back, so there is nothing to compare.`;
    throw refusal(message, "Verify a pipeline that delivers to a database or a warehouse.");
  }
  const unselected = new Map<string, Target[]>();
  for (const sink of new Set(readable.map(({ sink }) => sink))) {
    const targets = await unselectedTargets(connected.pipeline, await connected.sink(sink));
    const wanted = targets.filter(({ shard }) => isInScope({ shard, sink }, scope));
    for (const entry of groupBy(wanted, ({ definition }) => `${sink}/${qualifiedName(definition)}`))
      unselected.set(...entry);
  }
  const groups = groupBy(readable, ({ sink, table }) => `${sink}/${table}`);
  const tasks = [...groups].map(([key, group]) => ({
    table: group[0].table,
    sink: group[0].sink,
    shards: group.map((each) => ({ ...each.shard, resyncAt: copyOf(each)?.resyncAt })),
    unselected: unselected.get(key)?.map(({ shard }) => shardName(shard)) ?? [],
  }));
  return { tasks, skippedSinks };
}

/** All the rows of such a shard are extra. */
export async function findUnselectedRows(
  { pipeline, sink: sinkNamed }: Connected,
  { table, sink: sinkName }: Pick<VerifyTask, "table" | "sink">,
  shard: string,
  signal: AbortSignal,
): Promise<Finding> {
  const sink = await sinkNamed(sinkName);
  const isWanted = (target: Target) => qualifiedName(target.definition) === table && shardName(target.shard) === shard;
  let extra = 0;
  for (const target of (await unselectedTargets(pipeline, sink)).filter(isWanted)) {
    for await (const { count } of sink.readRows!(target)) {
      signal.throwIfAborted();
      extra += count;
    }
  }
  const message = `The shard is no longer selected for ${table}, which still holds its rows.`;
  const remedy = `Put it back, or delete them with \`tunnel retire ${pipeline.name} ${table}\`.`;
  return extra === 0 ? emptyFinding("equal") : { ...emptyFinding("differs"), extra, reason: { message, remedy } };
}

async function storedTables({ pipeline, sink: sinkNamed }: Connected): Promise<Table[]> {
  const bySink = pipeline.settings.to.map(async (sink) =>
    recoveredShards(pipeline, sink, await readShardRecords(await sinkNamed(sink))).map(({ table, shard }) => ({
      table,
      deliveries: [newDelivery(shard, sink, 0, { name: "streaming" })],
    })),
  );
  return (await Promise.all(bySink)).flat();
}
