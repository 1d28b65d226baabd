import { DATABASE_SINKS } from "../../schemas/config/database.ts";
import type { ConnectionSettings } from "../../schemas/config/file.ts";
import { filter } from "../../schemas/config/table-rule.ts";
import { type Failure, refusal } from "../../schemas/failure.ts";
import { groupBy } from "../../schemas/group-by.ts";
import { copyOf, isVacant, waitsForPerson } from "../../schemas/lifecycle.ts";
import { Links } from "../../schemas/links.ts";
import type { ResendPlan, ResendRequest } from "../../schemas/resend.ts";
import type { PipelineState } from "../../schemas/state.ts";
import { type Shard, shardName } from "../../schemas/table.ts";

const MESSAGE_SINKS = ["kafka", "plugin"];

/** The rows that are kept for its cascades stand at its position, and only a copy renews them. */
export const cascadeRefusal = (shard: Shard): Failure =>
  refusal(
    `The log lacks what foreign keys did to ${shardName(shard)}.`,
    "Resync this table as a whole, and name the other tables or sinks.",
  );

/** `state` has only the deliveries in the request's scope. */
export function planResend(
  { tables, parents, outline }: PipelineState,
  request: ResendRequest,
  connections: Record<string, ConnectionSettings>,
): Omit<ResendPlan, "job"> {
  const isReplay = "from" in request;
  if (!isReplay && !filter.safeParse(request.where).success) {
    throw refusal("That is no condition.", "Give each column a value, a list, or some of not, gt, gte, lt and lte.");
  }
  const takes = (sink: string) =>
    [...MESSAGE_SINKS, ...(isReplay ? [] : DATABASE_SINKS)].includes(connections[sink].type);
  const all = tables.flatMap(({ deliveries }) => deliveries).filter((each) => !isVacant(each));
  const chosen = all.filter(({ sink }) => takes(sink));
  if (all.length === 0)
    throw refusal(`Nothing matches ${JSON.stringify(request.scope)}.`, "`tunnel status` lists the tables and sinks.");
  if (chosen.length === 0) {
    const message = isReplay
      ? "Only Kafka and plugins can be sent the log again."
      : "A warehouse takes a table only as a whole.";
    throw refusal(message, "Use `tunnel resync` for the whole table.");
  }
  const links = new Links(parents);
  for (const delivery of chosen) {
    const name = shardName(delivery.shard);
    if (copyOf(delivery) || waitsForPerson(delivery)) {
      throw refusal(`${name} is being copied or has stopped in ${delivery.sink}.`, "Ask again once it streams.");
    }
    if (MESSAGE_SINKS.includes(connections[delivery.sink].type) && links.parentsOf(name).length > 0) {
      throw cascadeRefusal(delivery.shard);
    }
  }
  const tasks = [...groupBy(chosen, ({ sink, shard }) => `${sink}/${shard.source}`).values()].map((group) => {
    const [sink, source] = [group[0].sink, group[0].shard.source];
    const { taskQueue } = outline!.sources.find(({ name }) => name === source)!;
    return { sink, source, taskQueue, shards: group.map(({ shard }) => shard) };
  });
  return { tasks, skippedSinks: [...new Set(all.map(({ sink }) => sink))].filter((sink) => !takes(sink)) };
}
