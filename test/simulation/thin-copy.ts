/** A copy by key under a real claim, as `replication/backfill.ts` makes it, with no definitions, batches or ranges. */
import { type Claim, copyOwner, idleOwner, shardEntry, withClaim } from "../../replication/claim.ts";
import type { Route } from "../../replication/route.ts";
import { recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import { positionAt } from "../../schemas/position.ts";
import { readShardRecords } from "../../schemas/shard-records.ts";
import type { SinkWriter } from "../../schemas/sink.ts";
import type { CopyOrder } from "../../schemas/work.ts";
import type { MemoryWriter } from "./sink.ts";
import type { MemorySource } from "./source.ts";
import { world } from "./world.ts";

export type ThinRoute = Route & { source: MemorySource };
type Order = Pick<CopyOrder, "shard" | "generation" | "resyncAt">;

/** A table of this many rows is large. */
export const CHUNK_ROWS = 4;

/** Whether the rows that the record stands for are still wanted. */
const counts = ({ generation, resyncAt = 0 }: Order, record?: ShardRecord): record is ShardRecord =>
  record !== undefined && (record.copiedAt > generation || record.copiedAt >= resyncAt);

export const isCopied = (order: Order, record?: ShardRecord): boolean =>
  counts(order, record) && record.phase !== "backfill";

export async function copyLarge(route: ThinRoute, order: Order, step: "create" | "copy", signal: AbortSignal) {
  const { shard, generation } = order;
  const [stored] = await readShardRecords(route.sink, recordKeys.shard(shard));
  if (isCopied(order, stored)) return {};
  const claim = { owner: copyOwner(shard), generation, shards: [shard] };
  await withClaim(route, claim, signal, async (writer, [earlier]) => {
    const work = new Work(route, claim, writer);
    const record = await work.beginCopy(order, earlier);
    if (step === "copy") await work.finishCopy(record);
    await work.commit();
  });
  return {};
}

/** A claim's writer, with the records that its next commit will carry. */
export class Work {
  readonly records = new Map<string, string>();
  readonly writer: MemoryWriter;

  constructor(
    private readonly route: ThinRoute,
    private readonly claim: Claim,
    writer: SinkWriter,
  ) {
    this.writer = writer as MemoryWriter;
  }

  store(record: ShardRecord): ShardRecord {
    this.records.set(...shardEntry(record));
    return record;
  }

  release(record: ShardRecord): void {
    this.store({ ...record, owner: idleOwner(record.shard.source), generation: this.claim.generation });
  }

  apply(action: "RESET" | "CUTOVER" | "TRUNCATE_TABLE", { shard, phase }: ShardRecord): void {
    void this.writer.apply({ action, target: { shard, phase } } as any);
  }

  commit(): Promise<void> {
    const committing = this.writer.commit(this.records);
    this.records.clear();
    return committing;
  }

  async beginCopy(order: Order, earlier: ShardRecord | undefined): Promise<ShardRecord> {
    const { owner, generation } = this.claim;
    if (counts(order, earlier)) return this.store({ ...earlier, generation });
    const record: ShardRecord = {
      shard: order.shard,
      tables: [],
      owner,
      generation,
      phase: "backfill",
      position: positionAt(await this.route.source.head()),
      watermark: 0,
      copiedAt: order.generation,
      shape: "",
    };
    this.apply("RESET", record);
    return this.store(record);
  }

  async finishCopy(begun: ShardRecord): Promise<void> {
    const { source } = this.route;
    const { shard } = begun;
    let record = begun;
    while (record.phase === "backfill") {
      const range = { after: record.copy?.unplanned?.after ?? null, through: null };
      const rows = await world.work(() => source.rowsIn(shard, range).slice(0, CHUNK_ROWS));
      for (const [id, after] of rows) this.writer.put({ table: shard.table, id, after }, "backfill");
      if (rows.length < CHUNK_ROWS) {
        record = { ...record, phase: "catch-up", copy: undefined, cutover: { at: await source.head() } as any };
      } else {
        record = this.store({ ...record, copy: { unplanned: { after: [String(rows.at(-1)![0])] } } as any });
        await this.commit();
        await world.sleep(world.dice.below(800));
      }
    }
    this.release(record);
  }
}
