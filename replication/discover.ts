import { createHash } from "node:crypto";
import { Failure, type FailureKind } from "../schemas/failure.ts";
import { recordKeys } from "../schemas/ledger.ts";
import type { Pipeline } from "../schemas/pipeline.ts";
import { readShardRecords } from "../schemas/shard-records.ts";
import type { Source } from "../schemas/source.ts";
import { qualifiedName, type Shard, shardName, shardOf, type TableDefinition } from "../schemas/table.ts";
import type { Discovery, Selected } from "../schemas/work.ts";
import { selectedParents } from "./cascades/in-step.ts";
import { streamOwner } from "./claim.ts";
import type { Connected } from "./route.ts";

export function selectedOf(pipeline: Pipeline, shard: Shard, definition?: TableDefinition): Selected | undefined {
  const selection = pipeline.select(shard);
  if (!selection) return undefined;
  const parents = definition ? selectedParents(pipeline, shard.source, definition) : [];
  const { table, merged } = selection;
  return { shard, table: qualifiedName(table), merged, parents: parents.length > 0 ? parents : undefined };
}

export async function listShards({ source }: Connected, sourceName: string): Promise<Shard[]> {
  return (await (await source(sourceName)).listTables()).map((table) => shardOf(sourceName, table));
}

export async function listSelected(connected: Connected, sourceName: string): Promise<Shard[]> {
  return (await listShards(connected, sourceName)).filter((shard) => connected.pipeline.select(shard));
}

export const digestOf = (shards: Shard[]): string =>
  createHash("sha256")
    .update(JSON.stringify(shards.map(shardName).sort()))
    .digest("hex")
    .slice(0, 16);

/** A table whose description fails in one of these ways holds up no other. Its own copy then waits, or stops. */
async function describeOthers(source: Source, shards: Shard[], kinds: FailureKind[]) {
  for (let [others, undescribed] = [shards, [] as Shard[]]; ;) {
    try {
      return { ...(await source.describe(others)), undescribed };
    } catch (error) {
      const named = new Set(error instanceof Failure && kinds.includes(error.kind) ? error.shards : []);
      const blamed = others.filter((shard) => named.has(shardName(shard)));
      if (blamed.length === 0) throw error;
      [others, undescribed] = [others.filter((shard) => !named.has(shardName(shard))), [...undescribed, ...blamed]];
    }
  }
}

export async function describeSelected(
  connected: Connected,
  sourceName: string,
  shards: Shard[],
  passedOver: FailureKind[] = ["retry"],
) {
  const source = await connected.source(sourceName);
  const { start, definitions, undescribed } = await describeOthers(source, shards, passedOver);
  const discovery: Discovery = {
    digest: digestOf(shards),
    tables: [
      ...definitions.flatMap((each) => selectedOf(connected.pipeline, shardOf(sourceName, each), each) ?? []),
      ...undescribed.flatMap((shard) => selectedOf(connected.pipeline, shard) ?? []),
    ],
    retentionSeconds: await source.retentionSeconds(),
  };
  return { start, definitions, discovery, undescribed };
}

/** Undefined when the selected tables are the ones of `knownDigest`. */
export async function discover(connected: Connected, sourceName: string, knownDigest: string) {
  const shards = await listSelected(connected, sourceName);
  if (digestOf(shards) === knownDigest || (await isBehindLoss(connected, sourceName, shards))) return undefined;
  return (await describeSelected(connected, sourceName, shards, ["retry", "stop"])).discovery;
}

/** Whether a stream carries a table that is gone. It may have been renamed, and its new name then needs no copy. */
async function isBehindLoss({ pipeline, sink }: Connected, sourceName: string, listed: Shard[]): Promise<boolean> {
  const names = new Set(listed.map(shardName));
  for (const sinkName of pipeline.settings.to) {
    // A sink that is down keeps no table from the others.
    const records = await sink(sinkName)
      .then((each) => readShardRecords(each, recordKeys.shards(sourceName)))
      .catch(() => []);
    const carried = records.filter(({ owner, phase }) => owner === streamOwner(sourceName, 0) && phase === "streaming");
    if (carried.some(({ shard, retired }) => !retired && pipeline.select(shard) && !names.has(shardName(shard))))
      return true;
  }
  return false;
}
