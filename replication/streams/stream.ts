/**
 * Delivers one source's log to one sink, for some of its shards. The main stream takes shards on and lets them go while
 * it runs. Any other only lets them go, and ends near the log's head.
 */
import type { ChangeBatch } from "../../schemas/change.ts";
import { Failure } from "../../schemas/failure.ts";
import { type Checkpoint, encodeRecord, recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import type { Delivery } from "../../schemas/lifecycle.ts";
import type { LogPoint, Position } from "../../schemas/position.ts";
import type { FollowedTable, LogChunk } from "../../schemas/source.ts";
import { qualifiedName, type Shard, shardOf, type TableDefinition, type TableName } from "../../schemas/table.ts";
import type { Progress } from "../../schemas/work.ts";
import { OtherStatements } from "../audit.ts";
import { Cascades } from "../cascades/cascades.ts";
import { type Claim, claimMore, idleOwner, shardEntry, withClaim } from "../claim.ts";
import { BACKLOG_COMMIT_MILLISECONDS, Committer } from "../committer.ts";
import { changeLayouts } from "../layout.ts";
import { type Member, Members } from "../members.ts";
import { type Listener, Newcomers } from "../newcomers.ts";
import { meetingAt, type Prospects } from "../renames.ts";
import type { Route } from "../route.ts";
import { type LoggedDdl, SchemaChange } from "../schema-change.ts";
import { noteDerived } from "../transform/inheritance.ts";
import { screenMembers } from "../transform/stale-rows.ts";
import { Outdated } from "../writers.ts";
import { Bookmark } from "./bookmark.ts";
import { readCreations } from "./creations.ts";
import { cutOver, dueForCutover, noteReplayed, requireReadsHeld } from "./cutover.ts";
import type { SharedLog, Subscription } from "./shared-log.ts";

/** With no rows to deliver, how soon a moved position is stored, and how soon a moved watermark alone. */
const POSITION_COMMIT_MILLISECONDS = 500;
const WATERMARK_COMMIT_MILLISECONDS = 2000;
/** A stream that reaches the head within this time of asking for it is near enough to join the main one. */
const NEAR_HEAD_MILLISECONDS = 2000;

/** What runs a stream. */
export interface StreamHost extends Listener, Prospects {
  isMain: boolean;
  log: SharedLog;
  /** Whether commits should not wait for the sink's interval. */
  isUrgent(): boolean;
  /** Whether another stream, the main one, reads the log that follows the position. */
  isLeftToMain(position: Position): boolean;
  /** The shards that it should have now, by `shardName`. */
  wanted(): Map<string, Delivery>;
  /** These are committed, and still its own. */
  changed(members: Member[]): void;
  /** It has let these go. With `isNearHead`, it has ended. */
  released(members: Member[], isNearHead: boolean): void;
  /** The shards that must stay at one position with this one, by `shardName`. */
  linkedWith(name: string): string[];
  /** It has let these go just before a statement that renames tables, to wait for the other `parties`. */
  releasedToMeet(members: Member[], eventId: string, parties: string[]): void;
}

export class Stream {
  private committer!: Committer;
  private members!: Members;
  private bookmark!: Bookmark;
  private newcomers!: Newcomers;
  private others!: OtherStatements;
  private cascades!: Cascades;
  private subscription: Subscription | undefined;
  private stored: Pick<Checkpoint, "position" | "watermark"> = { watermark: 0 };
  /** Those that have rows in the next commit. */
  private readonly uncommitted = new Set<Member>();
  /** Those whose tables it is changing, which may take hours. */
  private altering: Member[] = [];
  private changing: SchemaChange[] = [];
  private refuseStaleRows: ((committed: Position | undefined) => void) | undefined;
  private mustRegroup = false;
  /** False inside a transaction that cannot be delivered in parts. */
  private mayCommit = true;
  private goal: { head: LogPoint; askedAt: number } | undefined;

  constructor(
    private readonly route: Route,
    private readonly claim: Omit<Claim, "shards">,
    private readonly host: StreamHost,
    private readonly progress: Progress,
    private readonly signal: AbortSignal,
  ) {}

  /** It reads all that follows this. */
  get firstRead(): Position | undefined {
    return this.bookmark?.first;
  }

  /** Has it ask what is `wanted` before it takes up another transaction. */
  regroupSoon(): void {
    this.mustRegroup = true;
    this.subscription?.wake();
  }

  has(shard: Shard): boolean {
    return this.members.named(shard) !== undefined;
  }

  /** Whether it may commit something for the shard before it regroups. */
  mayWrite(shard: string): boolean {
    return [...this.altering, ...this.uncommitted].some(({ name }) => name === shard);
  }

  async run(): Promise<void> {
    const { route, signal } = this;
    const deliveries = [...this.host.wanted().values()];
    const close = () => this.subscription?.close();
    signal.addEventListener("abort", close);
    try {
      const claim = { ...this.claim, shards: deliveries.map(({ shard }) => shard) };
      await withClaim(route, claim, signal, async (writer, records) => {
        this.committer = new Committer(writer, route.shaper, this.progress);
        await this.begin(deliveries, records);
        await this.deliver();
      });
    } catch (error) {
      if (error instanceof Failure && !signal.aborted)
        for (const change of this.changing) await change.logRefusal(error);
      throw error;
    } finally {
      signal.removeEventListener("abort", close);
      close();
      this.cascades?.close();
    }
  }

  private async begin(deliveries: Delivery[], records: ShardRecord[]): Promise<void> {
    const { route, committer, signal } = this;
    const members = (this.members = new Members(route, committer));
    this.newcomers = new Newcomers(route, members, this.host, signal);
    this.others = new OtherStatements(route, signal);
    this.bookmark = new Bookmark(route.source, members, this.claim.generation);
    const [write, commitIfAble] = [this.write.bind(this), async () => (this.mayCommit ? this.commit() : undefined)];
    this.cascades = new Cascades({ route, committer, signal, members, progress: this.progress, write, commitIfAble });
    this.bookmark.join(await members.add(deliveries, records));
    await this.cascades.join(members.all);
    for (const record of records) {
      if (!members.named(record.shard)) committer.record(shardEntry({ ...record, owner: idleOwner(route.sourceName) }));
    }
    const times = members.all.map(({ record }) => record.cutover?.latest.time ?? (record.watermark || Infinity));
    this.progress.watermark = times.reduce((one, other) => Math.min(one, other), Date.now() * 1000);
    this.refuseStaleRows = await screenMembers(route, members, signal);
    await this.newcomers.keepLinkedInStep();
    await this.commit();
    // A crash may have come between a shard's step and the narrowing that follows it.
    const exact = members.all.filter(({ record }) => !record.cutover).flatMap(({ targets }) => targets);
    await changeLayouts(route, "settle", exact, signal);
    if (this.host.isMain) this.host.changed(members.all);
    else await this.createTogether();
    await this.cutOverIfDue();
  }

  /** Each table then stands just after its CREATE. */
  private async createTogether(): Promise<void> {
    const { members } = this;
    const tables = this.followed(members.all.filter(({ record }) => record.phase === "announced"));
    if (tables.length < 2) return;
    this.subscription = this.host.log.subscribe(tables);
    const creations = await readCreations(this.subscription, tables);
    this.unsubscribe();
    const created = creations.map(({ effects }) => members.named(effects[0].table)!);
    await this.alter(created, "Creating tables", async () => {
      const afterCommit: (() => Promise<void>)[] = [];
      this.changing = creations.map((ddl) => new SchemaChange(this.route, ddl, this.signal));
      await this.committer.creatingTogether(async () => {
        for (const [index, ddl] of creations.entries()) {
          afterCommit.push(await this.changing[index].apply(members, this.committer));
          await this.cascades.changeSchema(ddl);
          members.update(created[index], { createdAt: ddl.transaction.time, position: ddl.position });
        }
      });
      this.changing = [];
      await this.commit();
      for (const finish of afterCommit) await finish();
    });
  }

  private async deliver(): Promise<void> {
    const { route, host, members, committer, cascades } = this;
    const mustRegroup = () => this.mayCommit && this.mustRegroup;
    for (;;) {
      this.signal.throwIfAborted();
      if (mustRegroup() && !(await this.regroup())) return;
      if (this.mayCommit && !host.isMain && (await this.isNearHead())) return this.release(members.all, true);
      const subscription = (this.subscription ??= host.log.subscribe(cascades.follow(this.bookmark.positions())));
      if (!mustRegroup()) await subscription.ready().catch((error) => Promise.reject(cascades.blamed(error)));
      const chunk = mustRegroup() ? undefined : subscription.take();
      if (!chunk) continue;
      const { batch, position, watermark, behind, ddl } = chunk;
      if (this.mustRegroup) this.refuseLeavers(chunk);
      if (ddl) this.altering = ddl.effects.flatMap(({ table }) => members.named(table) ?? []);
      if (!batch.isEmpty) await cascades.deliver(batch);
      // A statement that comes inside a transaction follows all of its rows.
      this.mayCommit =
        position !== undefined &&
        (!position.open || ddl !== undefined || route.sink.splitsTransactions || !committer.hasWritten);
      if (!this.mayCommit && ddl) throw new Error(`Transaction ${ddl.transaction.eventId} has DDL between its rows.`);
      if (!this.mayCommit) continue;
      this.bookmark.reach(position!, watermark);
      cascades.reach(position!);
      if (members.catchingUp.size > 0 || cascades.hasOverlaps) await this.cutOverIfDue();
      if (ddl) await this.changeSchema(ddl, position!);
      if (ddl) this.altering = [];
      if (this.isCommitDue(behind)) await this.commit().then(() => cascades.compactIfDue());
      if (!committer.hasWritten) this.showCheckpoint();
    }
  }

  private async write(batch: ChangeBatch<TableDefinition>): Promise<void> {
    const { members } = this;
    for (const table of batch.tables) this.uncommitted.add(members.labelled(table));
    if (members.catchingUp.size > 0) noteReplayed(members, batch);
    await this.committer.write(batch, members.targetsOf);
  }

  /** Inside a large transaction, a shard that is to leave can only be left out by beginning that again. */
  private refuseLeavers(chunk: LogChunk): void {
    const [wanted, touched] = [this.host.wanted(), this.cascades.concerned(chunk)];
    if (touched.some(({ name }) => !wanted.has(name))) throw new Outdated("A table has left the stream.");
  }

  private followed(members: Member[]): FollowedTable[] {
    const positionOf = this.bookmark.positions();
    return members.map((member) => {
      const { schema, table } = member.shard;
      return { name: { schema, table }, definition: member.definition, position: positionOf(member) };
    });
  }

  private unsubscribe(): void {
    this.subscription?.close();
    this.subscription = undefined;
  }

  /** False when no shard is left. */
  private async regroup(): Promise<boolean> {
    const { route, members, signal } = this;
    this.mustRegroup = false;
    const wanted = this.host.wanted();
    const leaving = members.all.filter(({ name }) => !wanted.has(name));
    await this.release(leaving, false);
    const deliveries = [...this.host.wanted().values()].filter(({ shard }) => !members.named(shard));
    if (deliveries.length === 0) return members.all.length > 0;
    const claim = { ...this.claim, shards: deliveries.map(({ shard }) => shard), mayHoldOthers: false };
    const added = await members.add(deliveries, await claimMore(route, claim, signal));
    this.bookmark.join(added);
    await this.cascades.join(added);
    this.refuseStaleRows = await screenMembers(route, members, signal);
    this.unsubscribe();
    await this.commit();
    this.host.changed(added);
    return true;
  }

  private async release(leaving: Member[], isNearHead: boolean): Promise<void> {
    await this.letGo(leaving);
    this.host.released(leaving, isNearHead);
  }

  private async letGo(leaving: Member[]): Promise<void> {
    this.bookmark.leave(leaving, idleOwner(this.route.sourceName));
    await this.newcomers.announce(this.committer);
    for (const member of leaving) {
      this.members.remove(member);
      this.subscription?.drop(qualifiedName(member.shard));
    }
    await this.commit();
    if (this.cascades.leave(leaving)) this.unsubscribe();
    this.showCheckpoint();
  }

  /** Gives the statement as it concerns the shards that stay. */
  private async leaveToMeet(ddl: LoggedDdl, before: Position): Promise<LoggedDdl> {
    const { route, members, host } = this;
    const { eventId } = ddl.transaction;
    const meeting = await meetingAt(route, members, ddl, host);
    if (!meeting) return ddl;
    // First, so that a new name begins with the hiding that it inherits.
    await noteDerived(route, ddl, this.signal);
    this.newcomers.note(ddl, before);
    const inStep = new Set(meeting.waiting.flatMap(({ name }) => [name, ...host.linkedWith(name)]));
    const waiting = members.all.filter(({ name }) => inStep.has(name));
    await this.letGo(waiting);
    host.releasedToMeet(waiting, eventId, meeting.parties);
    this.mustRegroup = true;
    return { ...ddl, effects: ddl.effects.filter(({ table }) => members.named(table)) };
  }

  private isCommitDue(behind: boolean): boolean {
    const { committer, stored } = this;
    const { checkpoint } = this.bookmark;
    if (committer.isFull) return true;
    const waited = performance.now() - committer.committedAt;
    // The first commit comes early, so that frequent restarts cannot starve a sink with a long interval.
    const interval = this.route.sink.commitIntervalMilliseconds;
    const isEarly = !stored.position || this.host.isUrgent();
    if (waited < (isEarly ? Math.min(interval, BACKLOG_COMMIT_MILLISECONDS) : interval)) return false;
    if (committer.hasWritten) return !behind || committer.isDueInBacklog();
    if (checkpoint.position?.through !== stored.position?.through) return waited >= POSITION_COMMIT_MILLISECONDS;
    return checkpoint.watermark > stored.watermark && waited >= WATERMARK_COMMIT_MILLISECONDS;
  }

  private async commit(): Promise<void> {
    const { committer, bookmark } = this;
    const { checkpoint } = bookmark;
    await this.newcomers.announce(committer);
    await this.others.store(committer);
    bookmark.beforeCommit();
    committer.record([recordKeys.checkpoint(this.claim.owner), encodeRecord(checkpoint)]);
    await committer.commit();
    this.uncommitted.clear();
    this.stored = { ...checkpoint };
    if (this.changing.length === 0 && !bookmark.isRewound) this.refuseStaleRows?.(checkpoint.position);
  }

  private showCheckpoint(): void {
    const { progress } = this;
    const { checkpoint } = this.bookmark;
    progress.position = checkpoint.position?.through;
    progress.watermark = checkpoint.watermark || progress.watermark;
  }

  private async cutOverIfDue(): Promise<void> {
    const { route, members } = this;
    await this.cascades.endOverlaps(this.bookmark.positions());
    const due = members.catchingUp.size > 0 ? dueForCutover(route.source, members, this.bookmark.positions()) : [];
    if (due.length === 0) return;
    await requireReadsHeld(route.source, due);
    await this.alter(due, "Cutting over, and building indexes", async () => {
      await this.committer.apply(due.flatMap((member) => cutOver(members, member)));
      await this.commit();
    });
    const targets = due.flatMap((member) => member.targets);
    await changeLayouts(route, "settle", targets, this.signal);
  }

  private async alter(altered: Member[], note: string, work: () => Promise<void>): Promise<void> {
    const earlier = this.altering;
    this.altering = [...earlier, ...altered];
    // Also with nothing written: a shard that a step stops must stand just before it.
    await this.commit();
    this.progress.note = note;
    await work();
    [this.altering, this.progress.note] = [earlier, undefined];
  }

  private async changeSchema(logged: LoggedDdl, before: Position): Promise<void> {
    const { route, committer, members } = this;
    const known = this.newcomers.withLikeness(logged);
    // The reader has given up a table that it could not make out.
    if (known !== logged) this.unsubscribe();
    const ddl = await this.leaveToMeet(this.cascades.ownPart(known), before);
    const change = new SchemaChange(route, ddl, this.signal);
    const pass = () => this.bookmark.reach(ddl.position);
    const isSelected = ({ table }: { table: TableName }) => route.pipeline.select(shardOf(route.sourceName, table));
    // It concerns another stream or none, and needs no commit here. So a burst of such statements slows nobody.
    if (known.effects.length === 0 && !ddl.derived?.some(isSelected)) {
      await noteDerived(route, ddl, this.signal);
      const isLeftToMain = this.host.isLeftToMain(before);
      if (!isLeftToMain || !this.newcomers.standsAlone(ddl)) this.newcomers.note(ddl, before);
      if (!isLeftToMain) change.logAsOther(this.others);
      return pass();
    }
    const changed = ddl.effects.flatMap(({ table }) => members.named(table) ?? []);
    await this.alter(changed, "Applying a schema change", async () => {
      this.newcomers.note(ddl, before);
      await this.newcomers.announce(committer);
      this.changing = [change];
      const afterCommit = await change.apply(members, committer);
      if (await this.cascades.changeSchema(known)) this.unsubscribe();
      for (const { action, table } of ddl.effects) {
        if (action === "CREATE_TABLE") members.update(members.named(table)!, { createdAt: ddl.transaction.time });
      }
      if (changed.length > 0) await this.newcomers.keepLinkedInStep(this.bookmark.positions());
      pass();
      change.logAsOther(this.others);
      await this.commit();
      this.changing = [];
      await afterCommit();
    });
    if (this.host.isMain) this.host.changed(changed);
    await this.cutOverIfDue();
  }

  private async isNearHead(): Promise<boolean> {
    const { route, members } = this;
    if (members.catchingUp.size > 0) return false;
    for (;;) {
      const goal = (this.goal ??= { askedAt: performance.now(), head: await route.source.head() });
      const holdsHead = ({ through, open }: Position) => !open && route.source.contains(through, goal.head);
      const { position } = this.bookmark.checkpoint;
      if (!(position ? holdsHead(position) : members.all.every(({ record }) => holdsHead(record.position))))
        return false;
      if (performance.now() - goal.askedAt <= NEAR_HEAD_MILLISECONDS) return true;
      this.goal = undefined;
    }
  }
}
