/**
 * Does for one source and sink what the tables ask: it copies small shards, catches them up, and carries them in the
 * main stream. A request only changes what a shard needs, and `assign` moves shards between tasks to match.
 */
import type { FailureReport } from "../../schemas/failure.ts";
import type { CreatedRecord } from "../../schemas/ledger.ts";
import { copyOf, type Delivery, deliveryKey, type Outcome, type Stage } from "../../schemas/lifecycle.ts";
import type { Start } from "../../schemas/source.ts";
import { zoneOf } from "../../schemas/config/pipeline.ts";
import { type Shard, shardName } from "../../schemas/table.ts";
import { nowInMicroseconds } from "../../schemas/time.ts";
import type { Progress, Selected, Shares, SinkReport, StreamNews, StreamOrder } from "../../schemas/work.ts";
import { streamOwner } from "../claim.ts";
import type { Member } from "../members.ts";
import { withLostPositionRule } from "../positions.ts";
import { newNamesAhead } from "../renames.ts";
import type { Route } from "../route.ts";
import { Stream, type StreamHost } from "./stream.ts";
import type { Burst } from "./creations.ts";
import { forgetShards } from "./forget.ts";
import { Meetings } from "./meetings.ts";
import type { Links } from "../../schemas/links.ts";
import type { SharedLog } from "./shared-log.ts";
import { copySmallShards } from "./small-copies.ts";
import { type Entry, Task, type TaskHost } from "./task.ts";

/** More than one, so that a long catch-up or index build does not hold up a short one. */
const CATCH_UP_STREAMS = [1, 2, 3];
const MOST_SHARDS_IN_A_BATCH = 100;
/** Requests that come this close together are met together. */
const GATHER_MILLISECONDS = 20;
/** A join opens a log reader for all the main stream's shards, so a large one gathers its joins for longer. */
const JOIN_MILLISECONDS_FOR_A_SHARD = 1;

const NEEDS: Partial<Record<Stage["name"], Entry["need"]>> = {
  new: "copy",
  "catch-up": "catch-up",
  streaming: "main",
  dropped: "main",
  forgetting: "forget",
};

/** What a source's sinks share. */
export interface Shared {
  order: StreamOrder;
  log: SharedLog;
  links: Links;
  /** By `shardName`. */
  created: Map<string, CreatedRecord>;
  burst: Burst;
  refused: Set<string>;
  now?: Start;
  signal: AbortSignal;
  isUrgent(): boolean;
  limits(keys: string[]): Promise<Shares>;
  tell(about: Pick<Delivery, "shard" | "sink">, event: StreamNews["event"]): Promise<void>;
  announce(tables: Selected[]): Promise<void>;
  watch(sink: string, name: string, kind: "stream" | "copy", progress: Progress): (failure?: FailureReport) => void;
}

export class SinkStreams {
  readonly entries = new Map<string, Entry>();
  /** Those that may not be in the task that they need. */
  private readonly unsettled = new Set<Entry>();
  private readonly main: Task;
  private readonly catchUps: Task[];
  private readonly smallCopies: Task;
  private readonly forgetting: Task;
  private readonly meetings = new Meetings(this.entries, (entry) => this.change(entry, "catch-up"));
  private timer: NodeJS.Timeout | undefined;
  private joinedAt = -Infinity;
  private hasLookedAhead = false;

  constructor(
    readonly route: Route,
    private readonly shared: Shared,
  ) {
    const task = (part: Parameters<typeof streamOwner>[1], name: string, work: TaskHost["work"]) => {
      const host: TaskHost = {
        work,
        watch: (progress) => shared.watch(route.sinkName, name, typeof part === "number" ? "stream" : "copy", progress),
        blame: (failed, failure) => this.blame(failed, failure),
        left: (entry) => this.left(entry),
        idle: () => this.assignSoon(),
      };
      return new Task(streamOwner(route.sourceName, part), host, shared.signal);
    };
    this.main = task(0, "main", this.stream);
    this.catchUps = CATCH_UP_STREAMS.map((number) => task(number, `catch-up-${number}`, this.stream));
    this.smallCopies = task("small", "small tables", this.copy);
    this.forgetting = task("forget", "dropped tables", this.forget);
  }

  /** Tables that are linked to the shard then wait for it. */
  expect(shard: Shard): Entry {
    const name = shardName(shard);
    const entry = this.entries.get(name) ?? { name, shard, need: "nothing" };
    this.entries.set(name, entry);
    this.unsettle(entry);
    return entry;
  }

  /** Gives the answer if it is known already. It is safe to repeat. */
  follow(delivery: Delivery): Outcome | undefined {
    const entry = this.expect(delivery.shard);
    const { generation = -1 } = entry.delivery ?? {};
    if (delivery.generation < generation) return { name: "interrupted" };
    if (delivery.generation > generation) {
      const { stage, watermark } = delivery;
      const answer = stage.name === "streaming" || stage.name === "dropped" ? stage : undefined;
      Object.assign(entry, { delivery, answer, watermark: entry.watermark ?? watermark });
      this.shared.refused.delete(entry.name);
      this.change(entry, NEEDS[stage.name] ?? "nothing");
      if (stage.name === "leaving" && !entry.task) entry.answer = { name: "left", watermark: entry.watermark };
    }
    return entry.answer?.name === "behind" ? undefined : entry.answer;
  }

  /** The shard leaves whatever task has it. */
  change(entry: Entry, need: Entry["need"]): void {
    Object.assign(entry, { need, mustLeave: entry.task !== undefined });
    this.unsettle(entry);
  }

  report(): SinkReport {
    const [catchUp] = this.catchUps
      .flatMap(({ report }) => report ?? [])
      .sort((one, other) => (one.progress.watermark ?? 0) - (other.progress.watermark ?? 0));
    const waiting = [...this.unsettled].flatMap(({ name, waitsFor }) => (waitsFor ? [[name, waitsFor] as const] : []));
    for (const [{ name }, halted] of this.meetings.heldUp) waiting.push([name, halted]);
    const waitsFor = Object.fromEntries(waiting.slice(0, MOST_SHARDS_IN_A_BATCH));
    return { main: this.main.report, catchUp, smallCopies: this.smallCopies.report, waitsFor };
  }

  async ended(): Promise<void> {
    clearTimeout(this.timer);
    await Promise.all(
      [this.main, ...this.catchUps, this.smallCopies, this.forgetting].flatMap(({ running }) => running ?? []),
    );
  }

  private unsettle(entry: Entry): void {
    this.unsettled.add(entry);
    this.assignSoon();
  }

  private assignSoon(milliseconds = GATHER_MILLISECONDS): void {
    if (!this.shared.signal.aborted) this.timer ??= setTimeout(() => this.assign(), milliseconds);
  }

  private assign(): void {
    this.keepLinkedTogether();
    if (this.meetings.review()) this.keepLinkedTogether();
    for (const [entry] of this.meetings.heldUp) this.answer(entry, { name: "behind" });
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const entry of this.unsettled) if (entry.mustLeave) entry.task?.dismiss(entry);
    const waiting: Record<Entry["need"], Entry[]> = { nothing: [], copy: [], "catch-up": [], main: [], forget: [] };
    for (const entry of this.unsettled) {
      if (entry.task || entry.need === "nothing") this.unsettled.delete(entry);
      else if (!entry.waitsFor) waiting[entry.need].push(entry);
    }
    const give = (task: Task | undefined, entries: Entry[]) => entries.length > 0 && task?.add(entries);
    const ifFree = (...tasks: Task[]) => tasks.find(({ running }) => !running);
    give(ifFree(this.smallCopies), this.nextToBegin(waiting.copy));
    give(ifFree(this.forgetting), waiting.forget.slice(0, MOST_SHARDS_IN_A_BATCH));
    give(ifFree(...this.catchUps), waiting["catch-up"]);
    if (waiting.main.length === 0) return;
    if (performance.now() < this.joinedAt + this.main.entries.size * JOIN_MILLISECONDS_FOR_A_SHARD)
      return this.assignSoon(100);
    this.joinedAt = performance.now();
    this.main.add(waiting.main);
  }

  /**
   * Tables that a stream saw created have no rows to copy, so any number begin together. Each batch of them reads the
   * log for itself, so they wait while a burst of CREATEs goes on.
   */
  private nextToBegin(waiting: Entry[]): Entry[] {
    const isCreated = ({ name, delivery }: Entry) =>
      this.shared.created.get(name)?.position !== undefined && copyOf(delivery!)?.resyncAt === undefined;
    const copied = waiting.filter((entry) => !isCreated(entry)).slice(0, MOST_SHARDS_IN_A_BATCH);
    const created = waiting.filter(isCreated);
    if (created.length === 0 || !this.shared.burst.goesOn) return [...created, ...copied];
    this.assignSoon(100);
    return copied;
  }

  /** Linked shards stream only all at once, in one task. */
  private keepLinkedTogether(): void {
    if (!this.route.sink.reproducesCascades) return;
    const isStreamable = ({ need }: Entry) => need === "catch-up" || need === "main";
    for (const names of new Set([...this.unsettled].map(({ name }) => this.shared.links.groupOf(name)))) {
      const group = (names ?? [])
        .flatMap((name) => this.entries.get(name) ?? [])
        .filter(({ need }) => need !== "forget");
      const [first] = group;
      const isTogether = group.every(
        ({ task, need, mustLeave }) => task === first.task && need === first.need && !mustLeave,
      );
      const laggard =
        group.find((entry) => !isStreamable(entry)) ?? (isTogether ? undefined : group.find(({ task }) => task));
      for (const entry of group) {
        entry.waitsFor = isStreamable(entry) && laggard ? laggard.name : undefined;
        if (!isStreamable(entry) || (isTogether && !laggard)) continue;
        this.change(entry, "catch-up");
        if (laggard) this.answer(entry, { name: "behind" });
      }
    }
  }

  private answer(entry: Entry, outcome: Outcome): void {
    if (!entry.delivery || entry.answer?.name === outcome.name) return;
    entry.answer = outcome;
    this.shared.tell(entry.delivery, { ...outcome, generation: entry.delivery.generation }).catch(() => {});
  }

  private left(entry: Entry): void {
    if (entry.delivery?.stage.name === "leaving") this.answer(entry, { name: "left", watermark: entry.watermark });
    if (!entry.task) this.unsettle(entry);
  }

  /** The task has done what it took the shard on for, unless that was called off meanwhile. */
  private finish(entry: Entry, need: Entry["need"], outcome?: Outcome): void {
    const { mustLeave, task } = entry;
    task?.remove(entry);
    if (mustLeave) return;
    entry.need = need;
    if (outcome) this.answer(entry, outcome.name === "failed" ? { ...outcome, watermark: entry.watermark } : outcome);
  }

  private blame(task: Task, given: FailureReport): boolean {
    const { shards, ...failure } = withLostPositionRule(given, this.route.pipeline);
    const named = (shards ?? []).flatMap((name) => this.entries.get(name) ?? []);
    const concernsAll = named.length === 0 && failure.kind !== "retry";
    const blamed = concernsAll ? [...task.entries] : named.filter((entry) => entry.task === task);
    if (failure.kind !== "superseded" && task !== this.forgetting) {
      for (const entry of blamed)
        this.finish(entry, "nothing", task === this.smallCopies ? { name: "large" } : { name: "failed", failure });
    }
    // Whatever is linked to them must leave before the task goes on.
    this.assign();
    return blamed.some((entry) => entry.task !== task);
  }

  private outcomeOf({ record: { phase, createdAt } }: Member): Outcome {
    if (phase !== "dropped") return { name: "streaming" };
    const zone = zoneOf(this.route.pipeline.settings);
    return {
      name: "dropped",
      isShortLived: createdAt !== undefined && zone.day(createdAt) >= zone.day(nowInMicroseconds()),
    };
  }

  private claimOf(task: Task) {
    return { owner: task.owner, generation: this.shared.order.generation, mayHoldOthers: task.mayHoldOthers };
  }

  private readonly stream: TaskHost["work"] = (task, progress, signal) => {
    const { shared, entries } = this;
    const own = (members: Member[]) =>
      members.flatMap((member) => {
        const entry = entries.get(member.name);
        return entry?.task === task ? [{ entry, member }] : [];
      });
    const host: StreamHost = {
      isMain: task === this.main,
      log: shared.log,
      isUrgent: () => shared.isUrgent(),
      isLeftToMain: ({ through }) => {
        const first = task === this.main ? undefined : this.main.stream?.firstRead;
        return first !== undefined && this.route.source.contains(through, first.through);
      },
      wanted: () => new Map(task.staying.map(({ name, delivery }) => [name, delivery!])),
      changed: (members) => {
        for (const { entry, member } of own(members)) if (!entry.mustLeave) this.answer(entry, this.outcomeOf(member));
      },
      released: (members, isNearHead) => {
        for (const { entry, member } of own(members))
          this.finish(entry, "main", isNearHead ? this.outcomeOf(member) : undefined);
        for (const entry of task.dismissed) if (!task.stream?.has(entry.shard)) task.remove(entry);
      },
      mayCome: (name) => this.meetings.mayCome(name),
      linkedWith: (name) => (this.route.sink.reproducesCascades && shared.links.groupOf(name)) || [],
      hasAppeared: (name) => shared.created.has(name),
      releasedToMeet: (members, eventId, parties) => {
        const staying = own(members).flatMap(({ entry }) => (entry.mustLeave ? [] : entry));
        for (const { entry } of own(members)) this.finish(entry, "nothing");
        this.meetings.arrive(eventId, staying, parties);
      },
      refuses: (shard) => shared.refused.has(shardName(shard)),
      noteCreated: (created) => {
        const entry = entries.get(shardName(created.shard));
        this.noteCreated(created);
        return entry?.task === this.smallCopies && copyOf(entry.delivery!)?.adopt === "late";
      },
      parentsOf: (shard) => shared.links.parentsOf(shardName(shard)),
      announce: (tables) => shared.announce(tables),
      copyAfterAll: (shard) => shared.tell({ shard, sink: this.route.sinkName }, { name: "resync" }),
    };
    if (task.staying.length === 0) return Promise.resolve();
    task.stream = new Stream(this.route, this.claimOf(task), host, progress, signal);
    return task.stream.run();
  };

  /** Once the main stream runs, it meets any later rename itself. */
  private async lookAhead(signal: AbortSignal): Promise<void> {
    if (this.hasLookedAhead && this.main.stream) return;
    for (const created of await newNamesAhead(this.route, signal)) this.noteCreated(created);
    this.hasLookedAhead = true;
  }

  private noteCreated(record: CreatedRecord): void {
    const { created, burst } = this.shared;
    if (created.has(shardName(record.shard))) return;
    created.set(shardName(record.shard), record);
    burst.note();
  }

  private readonly copy: TaskHost["work"] = async (task, progress, signal) => {
    const { order, created, now } = this.shared;
    const entries = task.staying;
    const deliveries = entries.map(({ delivery }) => delivery!);
    if (entries.length === 0) return;
    const mayBeRenamed = ({ name, delivery }: Entry) => !created.has(name) && copyOf(delivery!)?.resyncAt === undefined;
    if (entries.some(mayBeRenamed)) await this.lookAhead(signal);
    const shares = await this.shared.limits(deliveries.map(deliveryKey));
    const orders = deliveries.map((delivery, index) => {
      const { shard, sink, generation, requests } = delivery;
      const limits = shares[index] ?? { concurrency: 1, rowsPerSecond: 0 };
      return { ...order, ...copyOf(delivery), shard, sink, generation, consents: requests.consents, limits };
    });
    const claim = { ...this.claimOf(task), shards: entries.map(({ shard }) => shard) };
    const refuse = (shard: Shard) => this.finish(this.entries.get(shardName(shard))!, "nothing", { name: "large" });
    await copySmallShards(this.route, { claim, orders, created, now, refuse }, progress, signal);
    for (const entry of entries) if (entry.task === task) this.finish(entry, "catch-up");
  };

  private readonly forget: TaskHost["work"] = async (task, _, signal) => {
    const entries = task.staying;
    if (entries.length === 0) return;
    for (const { name } of entries) this.shared.created.delete(name);
    const living = await forgetShards(
      this.route,
      { ...this.claimOf(task), shards: entries.map(({ shard }) => shard) },
      signal,
    );
    for (const entry of entries) {
      const isGone = !entry.mustLeave && (!entry.delivery || !living.has(entry.name));
      this.finish(entry, isGone ? "nothing" : "catch-up", isGone ? { name: "forgotten" } : undefined);
      if (isGone) this.entries.delete(entry.name);
    }
  };
}
