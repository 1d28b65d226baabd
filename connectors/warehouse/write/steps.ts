/** What each step does to the catalog. The same step on the same catalog always gives the same result. */
import { withCheckpoint } from "../../../schemas/shard-records.ts";
import { Failure } from "../../../schemas/failure.ts";
import { decodeCheckpoint, decodeShardList, decodeShard, recordKeys } from "../../../schemas/ledger.ts";
import type { ShardStep } from "../../../schemas/sink.ts";
import { qualifiedName, type Shard, shardName } from "../../../schemas/table.ts";
import type { Microseconds } from "../../../schemas/time.ts";
import {
  type Catalog,
  type ChangeTable,
  type Epoch,
  isBeingCopied,
  knownThrough,
  type ShardHistory,
} from "../catalog.ts";
import { layoutAfterAlter, layoutByName } from "./layouts.ts";

/** `blank` stands in if the table is new. The ledger in `catalog` is still that of the commit before. */
export function applyStep(catalog: Catalog, step: ShardStep, blank: ChangeTable): void {
  const { definition, shard, merged } = step.target;
  const [id, name, { time, xa }] = [qualifiedName(definition), shardName(shard), step.transaction];
  const table = catalog.table(id) ?? structuredClone(blank);
  const others = catalog.histories(id);
  const { epochs, forgottenAt, renamed } = others.get(name) ?? { epochs: [] };
  others.delete(name);
  const last = epochs.at(-1);

  const layoutsOf = (histories: Iterable<ShardHistory>) =>
    [...new Set(Array.from(histories, currentLayout))].flatMap((index) =>
      index === undefined ? [] : table.layouts[index],
    );
  const neighbours = merged ? layoutsOf(others.values()) : [];
  const byName = () => {
    const own = renamed ? [...neighbours, renamed] : last ? [table.layouts[last.layout]] : [];
    const known = [...own, ...neighbours, ...table.layouts.toReversed()];
    return layoutByName(table, definition, known, neighbours);
  };
  const begin = (epoch: Omit<Epoch, "id" | "time">) => epochs.push({ id: ++table.lastEpoch, time, ...epoch });
  /** From when changes are missing. A shard that joins a complete table does not spoil that table's past. */
  const exactUntil = (): Microseconds | undefined => {
    if (last) return Math.min(time, knownThrough({ epochs, forgottenAt }, watermarkOf(catalog, shard) ?? time));
    return table.founded ? time : undefined;
  };
  const closeGaps = () => {
    for (const epoch of epochs) if (epoch.gap) epoch.gap.until ??= Math.max(time, epochs.at(-1)!.time);
  };

  switch (step.action) {
    case "RESET":
      begin({ start: "copied", layout: byName(), gap: { after: exactUntil() } });
      break;
    case "CUTOVER":
      closeGaps();
      break;
    case "ADOPT":
      begin({ start: "continued", layout: byName(), gap: { after: exactUntil() } });
      closeGaps();
      break;
    case "CREATE_TABLE":
      begin({ start: "empty", layout: byName(), gap: forgottenAt === undefined ? undefined : { after: forgottenAt } });
      closeGaps();
      break;
    case "ALTER_TABLE":
      if (!last) throw neverBegun(id, name);
      begin({
        start: "continued",
        ...layoutAfterAlter(table, definition, step.origins, table.layouts[last.layout], neighbours),
      });
      break;
    case "TRUNCATE_TABLE":
      begin({ start: "empty", layout: byName() });
      break;
    case "DROP_TABLE":
    case "RENAME_TABLE":
      begin({ start: "gone", layout: last?.layout ?? byName() });
      closeGaps();
  }
  catalog.setHistory(id, name, { epochs });

  // The table had another source table before, whose rows this one replaces.
  for (const [other, history] of merged ? [] : others) {
    const layout = currentLayout(history);
    if (layout === undefined) continue;
    for (const { gap } of history.epochs) if (gap) gap.until ??= time;
    const gap = history.forgottenAt === undefined ? undefined : { after: history.forgottenAt, until: time };
    catalog.setHistory(id, other, {
      epochs: [...history.epochs, { id: ++table.lastEpoch, time, start: "gone", layout, gap }],
    });
  }
  table.merged ||= merged;
  table.founded ||= isComplete(catalog, id);
  catalog.setTable(id, table);
  if (xa && step.action === "TRUNCATE_TABLE") coverBranch(catalog, id, shard, table.lastEpoch, xa.prepareTime);
}

/**
 * An XA branch may take effect at any time from its prepare on, so the epoch that it wrote in must reach back to then.
 * PostgreSQL tells of an ALTER only with the next commit, so that is dated earlier. Rows that end in the branch, as by
 * TRUNCATE, are not known in between.
 */
export function coverBranch(catalog: Catalog, id: string, shard: Shard, epochId: number, prepared: Microseconds): void {
  const history = catalog.history(id, shardName(shard))!;
  // What a watermark has passed is final.
  let from = Math.max(prepared, (watermarkOf(catalog, shard) ?? 0) + 1);
  for (const epoch of history.epochs) {
    if (epoch.id <= epochId && epoch.time > from && !epoch.gap) {
      if (epoch.start === "continued") epoch.time = from;
      else epoch.gap = { after: from - 1, until: epoch.time };
    }
    from = Math.max(from, epoch.time);
  }
  catalog.setHistory(id, shardName(shard), history);
}

/** For an ALTER that cannot be applied: lets the copy that follows keep each column's field under its new name. */
export function noteRenames(
  catalog: Catalog,
  { target, origins }: Extract<ShardStep, { action: "ALTER_TABLE" }>,
): void {
  const [id, name] = [qualifiedName(target.definition), shardName(target.shard)];
  const history = catalog.history(id, name);
  if (!history) return;
  const previous = catalog.table(id)!.layouts[history.epochs.at(-1)!.layout];
  const columns = target.definition.columns.flatMap((column, index) => {
    const origin = origins[index];
    const before = previous.columns.find(({ name }) => "from" in origin && name === origin.from);
    return before ? { ...column, field: before.field } : [];
  });
  catalog.setHistory(id, name, { ...history, renamed: { columns, key: [] } });
}

function currentLayout({ epochs }: ShardHistory): number | undefined {
  const last = epochs.at(-1);
  return last?.start === "gone" ? undefined : last?.layout;
}

function isComplete(catalog: Catalog, table: string): boolean {
  const histories = catalog.histories(table);
  const key = recordKeys.shardList(table);
  const shardList = catalog.record(key);
  const expected = shardList === undefined ? [] : decodeShardList(key, shardList).shards;
  return (
    expected.every((shard) => histories.has(shard)) &&
    [...histories.values()].every(({ epochs }) => !epochs.some(isBeingCopied))
  );
}

function watermarkOf(catalog: Catalog, shard: Shard): Microseconds | undefined {
  const text = catalog.record(recordKeys.shard(shard));
  if (text === undefined) return undefined;
  const record = decodeShard(recordKeys.shard(shard), text);
  const key = recordKeys.checkpoint(record.owner);
  const checkpoint = catalog.record(key);
  return withCheckpoint(record, checkpoint === undefined ? undefined : decodeCheckpoint(key, checkpoint)).watermark;
}

export const neverBegun = (table: string, shard: string): Failure =>
  new Failure({
    kind: "resync",
    message: `The warehouse holds no copy of ${table} with the columns that ${shard} has now.`,
    remedy: "The table is copied again.",
    shards: [shard],
  });
