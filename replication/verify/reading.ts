import { setTimeout } from "node:timers/promises";
import type { ChangeBatch } from "../../schemas/change.ts";
import { backfillOf } from "../../schemas/config/pipeline.ts";
import { readShardRecords } from "../../schemas/shard-records.ts";
import { Failure, refusal } from "../../schemas/failure.ts";
import { recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import type { Position } from "../../schemas/position.ts";
import type { Target } from "../../schemas/sink.ts";
import type { KeyRange, Start } from "../../schemas/source.ts";
import { type Shard, shardName, type TableDefinition } from "../../schemas/table.ts";
import { settled } from "../claim.ts";
import { copyRanges } from "../copy-ranges.ts";
import { readDefinition } from "../definitions.ts";
import type { Pace } from "../pace.ts";
import type { Route } from "../route.ts";
import { withLabels } from "../transform/stored-labels.ts";
import { Fingerprints } from "./fingerprints.ts";

const VISIBLE_POLL_MILLISECONDS = 100;

export async function readRecord({ source, sink }: Route, shard: Shard): Promise<ShardRecord | undefined> {
  const [shardRecord] = await readShardRecords(sink, recordKeys.shard(shard));
  return shardRecord && settled(source, shardRecord);
}

const disturbed = (shard: Shard): Failure =>
  new Failure({
    kind: "retry",
    message: `${shardName(shard)} was altered, truncated or copied again while it was being compared.`,
    remedy: "Verify it again once it streams.",
  });

/**
 * One shard's source, as the sink should hold it: in the shape that the sink has stored, and through its transforms.
 * Every read sees at least what the sink held at the opening, and the log is read on from there. So a key that the log
 * does not name has one value throughout, in the source and in the sink.
 */
export class Reading {
  readonly fingerprints: Fingerprints;
  private position: Position;

  private constructor(
    readonly route: Route,
    readonly record: ShardRecord,
    readonly definition: TableDefinition,
    readonly start: Start,
    private readonly pace: Pace,
    readonly signal: AbortSignal,
  ) {
    this.position = record.position;
    this.fingerprints = new Fingerprints(route.shaper.targets(record.shard, definition, "streaming"), route.sink);
  }

  static async open(route: Route, shard: Shard, pace: Pace, signal: AbortSignal): Promise<Reading> {
    const definition = await readDefinition(route, shard);
    const record = await readRecord(route, shard);
    const isSteady = JSON.stringify(definition) === JSON.stringify(await readDefinition(route, shard));
    if (!definition || !isSteady || record?.phase !== "streaming") throw disturbed(shard);
    // A transaction reaches the log, and so the sink, a moment before readers of the source can see it.
    for (let attempt = 0; attempt < 50; attempt++) {
      const { start } = await route.source.describe([shard]);
      if (route.source.contains(start.position.through, record.position.through)) {
        return new Reading(route, record, (await withLabels(route, [definition]))[0], start, pace, signal);
      }
      await setTimeout(VISIBLE_POLL_MILLISECONDS, undefined, { signal });
    }
    throw refusal(
      `${route.sinkName} holds changes to ${shardName(shard)} that ${route.sourceName} does not show.`,
      "If the source was restored or replaced, resync the table.",
    );
  }

  /** Reads these ranges, or else the whole table. Each batch comes with the range that it fills. */
  async readSource(
    take: (batch: ChangeBatch<Target>, range: KeyRange) => Promise<void> | void,
    ranges?: KeyRange[],
  ): Promise<void> {
    const { route, definition, start, pace, signal } = this;
    const { source, pipeline } = route;
    const { transaction } = start;
    if (definition.key.length === 0) {
      const whole = { after: null, through: null };
      await pace.beforeRead(signal);
      for await (const { batch } of source.readRange(definition, whole, start)) {
        signal.throwIfAborted();
        pace.count(batch.count);
        await take(this.shaped(batch), whole);
        await pace.untilWithinRate(signal);
      }
      return;
    }
    await copyRanges(
      {
        source,
        definition,
        start,
        pace,
        chunkRows: backfillOf(pipeline.settings).chunkRows,
        remaining: { transaction, rows: 0, ranges: ranges ?? [], unplanned: ranges ? undefined : { after: null } },
        write: async (batch, range) => take(this.shaped(batch), range),
        written: async () => {},
      },
      signal,
    );
    await pace.untilWithinRate(signal);
  }

  /** Gives the changes since the last call, up to all that any read before this call may have seen. */
  async readLog(take: (batch: ChangeBatch<Target>) => Promise<void> | void): Promise<void> {
    const { route, record, signal } = this;
    const { source } = route;
    const now = await readRecord(route, record.shard);
    if (now?.copiedAt !== record.copiedAt) throw disturbed(record.shard);
    const head = source.latest(await source.head(), now.position.through);
    const hasArrived = () => !this.position.open && source.contains(this.position.through, head);
    if (hasArrived()) return;
    const { schema, table } = record.shard;
    const { definition, position } = this;
    const reader = await source.readLog([{ name: { schema, table }, definition, position }]);
    try {
      while (!hasArrived()) {
        signal.throwIfAborted();
        const { batch, position, ddl } = await reader.next();
        if (ddl?.effects.some(({ action }) => action !== "SOURCE_STATE")) throw disturbed(record.shard);
        if (batch.count > 0) await take(this.shaped(batch));
        this.position = ddl?.position ?? position ?? this.position;
      }
    } finally {
      await reader.close();
    }
  }

  shaped(batch: ChangeBatch<TableDefinition>): ChangeBatch<Target> {
    return this.route.shaper.rows(batch, () => this.fingerprints.targets).batch;
  }
}
