/** A renamed table takes its rows along inside the sink. For that, both its names must be in one stream. */
import { type CreatedRecord, recordKeys } from "../schemas/ledger.ts";
import { readShardRecords } from "../schemas/shard-records.ts";
import { qualifiedName, type Shard, shardName, shardOf, type TableName } from "../schemas/table.ts";
import { settled } from "./claim.ts";
import type { Member, Members } from "./members.ts";
import type { Route } from "./route.ts";
import type { LoggedDdl } from "./schema-change.ts";
import { statementsAfter } from "./statements.ts";

export const movesRows = ({ sink }: Route): boolean => Boolean(sink.movesRows ?? sink.readRows);

/** Each as its old name and its new one, where both are selected. */
export function renamesIn({ pipeline, sourceName }: Route, { named, derived = [] }: LoggedDdl): [Shard, Shard][] {
  const names = new Set(named.map(({ table }) => qualifiedName(table)));
  const isSelected = (table: TableName) =>
    names.has(qualifiedName(table)) && pipeline.select(shardOf(sourceName, table));
  return derived
    .filter(({ isRename, from, table }) => isRename && isSelected(from) && isSelected(table))
    .map(({ from, table }) => [shardOf(sourceName, from), shardOf(sourceName, table)]);
}

/** What is known of a shard beside its record, by `shardName`. */
export interface Prospects {
  /** Whether it may yet read the log from where it stands. */
  mayCome(name: string): boolean;
  /** Whether a stream has seen it get its name. */
  hasAppeared(name: string): boolean;
}

/** The stream's shards that should wait before the statement, and by `shardName` all that are to meet there. */
export async function meetingAt(route: Route, members: Members, ddl: LoggedDdl, prospects: Prospects) {
  const { source, sink, sourceName } = route;
  const renames = movesRows(route) && ddl.effects.length > 0 ? renamesIn(route, ddl) : [];
  const absent = renames.flat().filter((shard) => !members.named(shard));
  if (absent.length === 0) return undefined;
  const stored = await readShardRecords(sink, recordKeys.shards(sourceName), absent.map(recordKeys.shard));
  const records = new Map(stored.map((record) => [shardName(record.shard), settled(source, record)]));
  const affected = new Set(ddl.effects.map(({ table }) => members.named(table)));
  const mayCome = (shard: Shard, isNewName: boolean) => {
    const [name, member] = [shardName(shard), members.named(shard)];
    if (member) return affected.has(member) && !member.record.cutover;
    if (!prospects.mayCome(name)) return false;
    const record = records.get(name);
    if (!record) return isNewName || prospects.hasAppeared(name);
    const isCopying = record.phase === "backfill" || record.phase === "catch-up";
    return !isCopying && !source.contains(record.position.through, ddl.position.through);
  };
  const parties = renames.filter(([from, to]) => mayCome(from, false) && mayCome(to, true)).flat();
  const waiting = [...new Set(parties.flatMap((shard): Member | [] => members.named(shard) ?? []))];
  const names = new Set(parties.map(shardName));
  return waiting.length > 0 && waiting.length < names.size ? { waiting, parties: [...names] } : undefined;
}

/** The new names in the log that the sink's tables have yet to pass. A listing may find them before a stream does. */
export async function newNamesAhead(route: Route, signal: AbortSignal): Promise<CreatedRecord[]> {
  const { source, sink, sourceName } = route;
  if (!source.logsRenames || !movesRows(route)) return [];
  const positions = (await readShardRecords(sink, recordKeys.shards(sourceName)))
    .filter(({ phase, retired }) => phase === "streaming" && !retired)
    .map((record) => settled(source, record).position);
  const found: CreatedRecord[] = [];
  for await (const { ddl, before } of statementsAfter(source, positions, signal)) {
    for (const [, shard] of renamesIn(route, ddl)) found.push({ shard, position: before, isRenamed: true });
  }
  return found;
}
