/** Brings one shard in one sink to the point where a stream can take it. It is safe to run at any time. */
import { backfillOf } from "../schemas/config/pipeline.ts";
import { readShardRecords } from "../schemas/shard-records.ts";
import { Failure } from "../schemas/failure.ts";
import { type CreatedRecord, recordKeys, type ShardRecord } from "../schemas/ledger.ts";
import type { LogPoint, Position } from "../schemas/position.ts";
import type { Step, Target } from "../schemas/sink.ts";
import type { Start } from "../schemas/source.ts";
import { qualifiedName, shardName, type TableDefinition } from "../schemas/table.ts";
import type { CopyOrder, Progress } from "../schemas/work.ts";
import { adoptionStart, type Description } from "./adopt.ts";
import { targetsFor } from "./cascades/ancestors.ts";
import { KeptCopy } from "./cascades/copy.ts";
import { type Claim, copyOwner, idleOwner, shardEntry, withClaim } from "./claim.ts";
import { Committer } from "./committer.ts";
import { copyRanges } from "./copy-ranges.ts";
import { definitionEntry, readDefinition } from "./definitions.ts";
import { changeLayouts } from "./layout.ts";
import { Pace } from "./pace.ts";
import { movesRows } from "./renames.ts";
import type { Route } from "./route.ts";
import { openSnapshot } from "./snapshot.ts";
import { recallOrigins } from "./transform/inheritance.ts";
import { screenCopy } from "./transform/screening.ts";
import { storableLikeness, withLabels, withoutHiddenLabels } from "./transform/stored-labels.ts";

/** Copies one large shard, or with `create` only makes its target. `order.limits` may be changed while it runs. */
export async function backfill(
  route: Route,
  order: CopyOrder,
  step: "create" | "copy",
  progress: Progress,
  signal: AbortSignal,
): Promise<void> {
  const { source } = route;
  const { shard, generation } = order;
  await recallOrigins(route);
  const [stored] = await readShardRecords(route.sink, recordKeys.shard(shard));
  if (counts(route, order, stored) && stored.phase !== "backfill") return;
  const claim = { owner: copyOwner(shard), generation, shards: [shard] };
  await withClaim(route, claim, signal, async (writer, [earlier]) => {
    const estimatedRows = (progress.estimatedRows = await source.estimateRows(shard));
    const committer = new Committer(writer, route.shaper, progress);
    const copy = new Backfill(
      { route, claim, committer, pace: new Pace(source, order.limits, progress), progress, signal },
      order,
      earlier,
    );
    const describe = () =>
      source
        .describe([shard], { toFollow: true })
        .then(({ start, definitions }) => ({ start, definition: definitions[0] }));
    const next = await copy.prepare({ describe, sizeOf: async () => estimatedRows });
    if (next === "snapshot") return step === "copy" ? copy.copySnapshot() : undefined;
    await copy.applySteps();
    await committer.commit();
    await copy.afterCommit();
    if (next === "done" || step === "create") return;
    await copy.copyByKey();
    copy.finish(await source.head());
    await committer.commit();
  });
}

/** Whether the rows that the record stands for are still wanted. */
function counts(
  { shaper }: Route,
  { shard, resyncAt = 0, generation }: CopyOrder,
  record: ShardRecord | undefined,
): boolean {
  if (!record || (record.retired && record.phase === "dropped")) return false;
  return record.copiedAt > generation || (record.shape === shaper.shape(shard) && record.copiedAt >= resyncAt);
}

/** Whether the table was created anew after all that the record stands for. */
export const isAfter = ({ source }: Route, { position }: CreatedRecord, record: ShardRecord | undefined): boolean =>
  !record || (record.phase === "dropped" && !!position && source.contains(position.through, record.position.through));

/** What copies that share a writer share. */
export interface CopyWork {
  route: Route;
  claim: Claim;
  committer: Committer;
  pace: Pace;
  progress: Progress;
  signal: AbortSignal;
}

export interface TableFacts {
  describe(): Promise<Description>;
  /** About how many rows it has. Undefined refuses to copy it here. */
  sizeOf(definition: TableDefinition): Promise<number | undefined>;
  created?: CreatedRecord;
  /** Where an adopted table starts. */
  now?: Start;
}

export class Backfill {
  private steps: Step[] = [];
  private dropped: Target[] = [];
  private seen: (() => Promise<Position>) | undefined;
  private copying: { record: ShardRecord; definition: TableDefinition; mustFinish: boolean } | undefined;
  private readonly kept: KeptCopy;

  constructor(
    private readonly work: CopyWork,
    readonly order: CopyOrder,
    private readonly earlier: ShardRecord | undefined,
  ) {
    this.kept = new KeptCopy(work, order.shard, earlier);
  }

  /** Says what is left once its steps are applied and committed. Nothing else may be uncommitted meanwhile. */
  async prepare({ describe, sizeOf, created, now }: TableFacts): Promise<"done" | "by-key" | "snapshot" | "refused"> {
    const { order, earlier } = this;
    const { route, signal } = this.work;
    const isFollowed = order.resyncAt === undefined && (!created?.isRenamed || movesRows(route));
    if (isFollowed && created?.position && isAfter(route, created, earlier)) {
      const like = storableLikeness(route, order.shard, created.like);
      return this.release({ ...this.newRecord("announced", { position: created.position }, undefined), like });
    }
    if (order.adopt && !created && (!earlier || earlier.phase === "dropped")) {
      return this.adopt(await adoptionStart(route, order.shard, await describe(), now, signal));
    }
    const previous = earlier && (await readDefinition(route, order.shard));
    if (earlier && counts(route, order, earlier)) {
      if (earlier.phase !== "backfill") return this.release(earlier);
      if (earlier.copy && previous) {
        if ((await sizeOf(previous)) === undefined) return "refused";
        this.copying = {
          record: { ...earlier, retired: undefined },
          definition: (await withLabels(route, [previous]))[0],
          // It may have begun as a large one.
          mustFinish: true,
        };
        await this.kept.resume(this.copying.definition);
        return "by-key";
      }
    }
    await this.askForConsent();
    const { start, definition } = await describe();
    if (!definition) return this.kept.begin().then(() => this.drop(start, previous));
    if (this.targets(definition).some((target) => target.definition.key.length === 0)) return "snapshot";
    const estimatedRows = await sizeOf(definition);
    if (estimatedRows === undefined) return "refused";
    for (const above of await this.kept.plan(definition, start))
      if ((await sizeOf(above)) === undefined) return "refused";
    const copy = { transaction: start.transaction, ranges: [], unplanned: { after: null }, rows: 0 };
    const record = await this.reset(start, definition, estimatedRows, copy);
    this.copying = { record, definition, mustFinish: this.isLarge };
    return "by-key";
  }

  applySteps(): Promise<void> {
    return this.work.committer.apply(this.steps.splice(0));
  }

  afterCommit(): Promise<void> {
    return changeLayouts(this.work.route, "leave", this.dropped, this.work.signal);
  }

  async copyByKey(): Promise<void> {
    const { route, committer, pace, progress, signal, claim } = this.work;
    const { record, definition, mustFinish } = this.copying!;
    const remaining = record.copy!;
    const start = { position: record.position, transaction: remaining.transaction };
    const targets = this.targets(definition);
    if (this.isLarge) {
      Object.assign(progress, { rows: remaining.rows, earlierRows: remaining.rows, watermark: start.transaction.time });
    }
    const current = { ...record, generation: claim.generation };
    this.seen = await route.source.watchReads?.();
    if (remaining.seen) await route.source.requireHeld?.([{ name: record.shard, position: remaining.seen }]);
    await this.kept.readAncestors(start);
    await copyRanges(
      {
        source: route.source,
        definition,
        start,
        chunkRows: backfillOf(route.pipeline.settings).chunkRows,
        pace,
        remaining,
        write: (batch) => this.kept.add(batch).then(() => committer.write(batch, () => targets)),
        written: () => this.commitIfDue(current),
      },
      signal,
    );
    remaining.seen = await this.seen?.();
    // Another copy's commit may take the last of these rows along.
    committer.record(shardEntry(current));
    if (mustFinish) await committer.finishCopy(targets);
  }

  /** Whatever a read saw was committed before `head` was asked for, so the replay is complete once it gets there. */
  finish(head: LogPoint): void {
    const { copy, ...record } = this.copying!.record;
    this.kept.finish(head);
    this.release({ ...record, phase: "catch-up", cutover: { at: head, latest: copy!.transaction, seen: copy!.seen } });
  }

  /** Rows with no identity cannot be replayed onto, so one snapshot holds them all, and an interruption starts over. */
  async copySnapshot(): Promise<void> {
    const { committer, pace, progress, signal } = this.work;
    const snapshot = await openSnapshot(this.work.route.source, this.order.shard, pace, progress, signal);
    try {
      const { start, definition } = snapshot;
      const record = await this.reset(start, definition, progress.estimatedRows);
      await this.applySteps();
      await committer.commit();
      const targets = this.targets(definition);
      progress.watermark = start.transaction.time;
      for await (const batch of snapshot.batches) {
        pace.count(batch.count);
        await this.kept.add(batch);
        await committer.write(batch, () => targets);
        await this.commitIfDue(record);
        await pace.untilWithinRate(signal);
      }
      if (record.derivesCascades) await committer.commit().then(() => this.kept.readRest(start));
      this.release({
        ...record,
        phase: "catch-up",
        cutover: { at: start.position.through, latest: start.transaction },
      });
      await committer.commit();
    } finally {
      await snapshot.close();
    }
  }

  /** Whether it has its writer and its progress to itself. */
  private get isLarge(): boolean {
    return this.work.progress.estimatedRows !== undefined;
  }

  private async askForConsent(): Promise<void> {
    const { shard, unasked, resyncAt, consents } = this.order;
    const { source, pipeline } = this.work.route;
    const { autoResyncRows } = pipeline.settings;
    const consent = `resync/${resyncAt}`;
    if (!unasked || this.earlier?.phase !== "streaming" || consents?.includes(consent)) return;
    const estimatedRows = await source.estimateRows(shard);
    if (estimatedRows <= autoResyncRows) return;
    throw new Failure({
      kind: "approval",
      message: `${shardName(shard)} must be copied again, and its ${estimatedRows} rows or so are more than autoResyncRows (${autoResyncRows}).`,
      remedy: "Send `approve` to start the resync. Until then the target keeps the rows that it has.",
      consent,
    });
  }

  private async adopt({ start, definition }: Description): Promise<"done"> {
    if (!definition) return this.release(this.newRecord("announced", start, undefined));
    const targets = await this.prepareTargets(definition, start, "streaming");
    await this.kept.readAll(start);
    this.steps = targets.map((target) => ({ action: "ADOPT", target, transaction: start.transaction }));
    const adoptedLate = this.order.adopt === "late" ? start.position.through : undefined;
    return this.release({ ...this.newRecord("streaming", start, definition), adoptedLate });
  }

  /** The table went before it could be copied. */
  private drop(start: Start, previous: TableDefinition | undefined): "done" {
    const [{ transaction }, statement] = [start, `DROP TABLE ${qualifiedName(this.order.shard)}`];
    this.dropped = previous ? this.targets(previous) : [];
    this.steps = this.dropped.map((target) => ({ action: "DROP_TABLE", target, transaction, statement }));
    this.work.committer.record(definitionEntry(this.order.shard, null));
    return this.release(this.newRecord("dropped", start, undefined));
  }

  private async reset(
    start: Start,
    definition: TableDefinition,
    estimatedRows: number | undefined,
    copy?: ShardRecord["copy"],
  ): Promise<ShardRecord> {
    this.steps = (await this.prepareTargets(definition, start, "backfill")).map((target) => ({
      action: "RESET",
      target,
      transaction: start.transaction,
      first: !this.earlier?.tables.includes(qualifiedName(target.definition)),
      estimatedRows,
      willFinish: copy && this.isLarge,
    }));
    const record = { ...this.newRecord("backfill", start, definition), copy };
    this.store(record);
    return record;
  }

  private async prepareTargets(definition: TableDefinition, start: Start, phase: "backfill" | "streaming") {
    const { route, committer, signal } = this.work;
    const { shard, consents } = this.order;
    await this.kept.plan(definition, start);
    await screenCopy(route, this.order, definition, signal);
    const targets = targetsFor(route, { shard, derivesCascades: this.kept.derivesCascades }, definition, phase);
    await changeLayouts(route, "copy", targets, signal, consents);
    committer.record(definitionEntry(shard, withoutHiddenLabels(route, shard, definition)));
    await this.kept.begin();
    return targets;
  }

  private async commitIfDue(record: ShardRecord): Promise<void> {
    const { route, committer, pace } = this.work;
    // Under a rate the next batch may be long in coming, and an open transaction would hold up readers of the sink.
    if (!committer.isDueInBacklog(route.sink.commitIntervalMilliseconds) && pace.limits.rowsPerSecond === 0) return;
    if (record.copy) record.copy.seen = await this.seen?.();
    committer.record(shardEntry(record));
    await committer.commit();
  }

  private release(record: ShardRecord): "done" {
    this.store({ ...record, owner: idleOwner(record.shard.source), generation: this.work.claim.generation });
    return "done";
  }

  private store(record: ShardRecord): void {
    this.work.committer.record(shardEntry(record));
  }

  private targets(definition: TableDefinition) {
    return this.work.route.shaper.targets(this.order.shard, definition, "backfill");
  }

  private newRecord(
    phase: ShardRecord["phase"],
    { position, transaction }: Pick<Start, "position"> & Partial<Start>,
    definition: TableDefinition | undefined,
  ): ShardRecord {
    const { route, claim } = this.work;
    const { shard, generation } = this.order;
    const written = definition && this.targets(definition).map((target) => qualifiedName(target.definition));
    const selection = route.pipeline.select(shard);
    // A merged table waits for each of its shards, also for one that has no rows to write.
    const awaitedBy = selection?.merged ? [qualifiedName(selection.table)] : [];
    return {
      shard,
      tables: written ?? this.earlier?.tables ?? awaitedBy,
      owner: claim.owner,
      generation: claim.generation,
      phase,
      position,
      watermark: phase === "streaming" ? (transaction?.time ?? 0) : 0,
      copiedAt: generation,
      shape: route.shaper.shape(shard),
      code: route.shaper.code(shard),
      derivesCascades: this.kept.derivesCascades,
    };
  }
}
