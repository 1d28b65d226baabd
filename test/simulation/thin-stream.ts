/**
 * What a stream does for one sink, in two tasks: one copies small tables, and the main one also catches tables up.
 * The claims and the `Bookmark` are the real ones.
 */
import { setTimeout } from "node:timers/promises";
import type { Answers } from "../../activities/stream-requests.ts";
import { type Claim, claimMore, idleOwner, streamOwner, withClaim } from "../../replication/claim.ts";
import type { Member } from "../../replication/members.ts";
import { Bookmark } from "../../replication/streams/bookmark.ts";
import { encodeRecord, recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import { copyOf, type Delivery, isInScope, mayRun, type Outcome, retryMilliseconds } from "../../schemas/lifecycle.ts";
import { positionAt } from "../../schemas/position.ts";
import type { Scope } from "../../schemas/signals.ts";
import type { Selected } from "../../schemas/work.ts";
import { CHUNK_ROWS, isCopied, type ThinRoute, Work } from "./thin-copy.ts";
import { world } from "./world.ts";

type Task = "small" | 0;
const MAIN = 0;
const NEEDS: Record<string, Task> = { new: "small", "catch-up": MAIN, streaming: MAIN };
const UNCOPIED = { kind: "resync", message: "There is no record of a finished copy.", remedy: "" } as const;

interface Entry {
  delivery: Delivery;
  need?: Task;
  task?: Task;
  mustLeave?: boolean;
  answer?: Outcome;
}

export const selected = (table: string): Selected => ({
  shard: { source: "shop", schema: "shop", table },
  table: `shop.${table}`,
  merged: false,
});

const recordOf = (records: ShardRecord[], { delivery }: Entry) =>
  records.find(({ shard }) => shard.table === delivery.shard.table);

export class ThinStream {
  private readonly entries: Entry[] = [];
  private readonly sleepers: (() => void)[] = [];

  constructor(
    private readonly route: ThinRoute,
    private readonly generation: number,
    private readonly answers: Answers,
    private readonly announce: (table: string) => Promise<void>,
    private readonly signal: AbortSignal,
  ) {
    signal.addEventListener("abort", () => this.wake());
  }

  run(): Promise<void>[] {
    return [this.keepDoing("small", this.copySmall), this.keepDoing(MAIN, this.carry)];
  }

  /** A request that an earlier stream may have taken. */
  takeOver(delivery: Delivery, hasWorkflow: boolean): void {
    const outcome = this.follow(delivery);
    if (outcome?.name === "left" && hasWorkflow) this.tell(delivery, outcome);
  }

  follow(delivery: Delivery): Outcome | undefined {
    const { shard, generation, stage } = delivery;
    const known = this.entries.find((each) => each.delivery.shard.table === shard.table);
    if (known && generation < known.delivery.generation) return { name: "interrupted" };
    if (generation === known?.delivery.generation) return known.answer;
    const entry = known ?? { delivery, need: undefined, task: undefined, mustLeave: false, answer: undefined };
    if (!known) this.entries.push(entry);
    entry.delivery = delivery;
    this.change(entry, NEEDS[stage.name]);
    const hasLeft = stage.name === "leaving" && entry.task === undefined;
    return (entry.answer = hasLeft ? { name: "left" } : stage.name === "streaming" ? stage : undefined);
  }

  halt(scope: Scope, generation: number): void {
    for (const entry of this.entries) {
      const { delivery } = entry;
      if (delivery.generation < generation && mayRun(delivery) && isInScope(delivery, scope))
        this.change(entry, undefined);
    }
  }

  wake(): void {
    for (const wake of this.sleepers.splice(0)) wake();
  }

  private woken(): Promise<void> {
    return new Promise((resolve) => (this.signal.aborted ? resolve() : this.sleepers.push(resolve)));
  }

  private change(entry: Entry, need: Task | undefined): void {
    [entry.need, entry.mustLeave] = [need, entry.task !== undefined];
    this.wake();
  }

  private take(task: Task): Entry[] {
    const taken = this.entries.filter((entry) => entry.need === task && entry.task === undefined);
    for (const entry of taken) entry.task = task;
    return taken;
  }

  private letGo(entry: Entry): void {
    [entry.task, entry.mustLeave] = [undefined, false];
    if (entry.delivery.stage.name === "leaving") this.answer(entry, { name: "left" });
    this.wake();
  }

  /** The task has done what it took the table on for, unless that was called off meanwhile. */
  private finish(entry: Entry, need: Task | undefined, outcome?: Outcome): void {
    if (!entry.mustLeave) entry.need = need;
    if (!entry.mustLeave && outcome) this.answer(entry, outcome);
    this.letGo(entry);
  }

  private answer(entry: Entry, outcome: Outcome): void {
    if (entry.answer?.name !== outcome.name) this.tell(entry.delivery, (entry.answer = outcome));
  }

  private tell({ shard, sink, generation }: Delivery, outcome: Outcome): void {
    this.answers.tell({ shard, sink, table: `shop.${shard.table}`, event: { ...outcome, generation } }).catch(() => {});
  }

  private claimOf(task: Task, entries: Entry[], mayHoldOthers: boolean): Claim {
    const shards = entries.map(({ delivery }) => delivery.shard);
    return { owner: streamOwner("shop", task), generation: this.generation, shards, mayHoldOthers };
  }

  private async keepDoing(task: Task, work: (work: Work, entries: Entry[], records: ShardRecord[]) => Promise<void>) {
    const { route, signal } = this;
    for (let failures = 0; !signal.aborted;) {
      const entries = this.take(task);
      if (entries.length === 0) {
        await this.woken();
        continue;
      }
      const claim = this.claimOf(task, entries, true);
      try {
        await withClaim(route, claim, signal, (writer, records) =>
          work(new Work(route, claim, writer), entries, records),
        );
        failures = 0;
      } catch (error) {
        world.note(`${claim.owner} fails`, String(error));
        failures++;
      }
      for (const entry of this.entries) if (entry.task === task) this.letGo(entry);
      if (failures > 0) await setTimeout(retryMilliseconds(failures), undefined, { signal }).catch(() => {});
    }
  }

  private readonly copySmall = async (work: Work, entries: Entry[], records: ShardRecord[]) => {
    const large = new Set<Entry>();
    for (const record of records) work.release(record);
    for (const entry of entries) {
      const { shard, generation } = entry.delivery;
      const [order, earlier] = [
        { shard, generation, resyncAt: copyOf(entry.delivery)?.resyncAt },
        recordOf(records, entry),
      ];
      if (entry.mustLeave || isCopied(order, earlier)) continue;
      if ((await this.route.source.estimateRows(shard)) >= CHUNK_ROWS) large.add(entry);
      else await work.finishCopy(await work.beginCopy(order, earlier));
    }
    await work.commit();
    for (const entry of entries) {
      if (large.has(entry)) this.finish(entry, undefined, { name: "large" });
      else this.finish(entry, MAIN);
    }
  };

  private readonly carry = async (work: Work, first: Entry[], firstRecords: ShardRecord[]) => {
    const { route, signal } = this;
    const { source } = route;
    let members: (Member & { entry: Entry })[] = [];
    const update = (member: Member, changes: Partial<ShardRecord>) =>
      void (member.record = work.store({ ...member.record, ...changes }));
    const bookmark = new Bookmark(source, { update } as any, this.generation);
    const checkpointKey = recordKeys.checkpoint(streamOwner("shop", MAIN));
    const commit = () => {
      bookmark.beforeCommit();
      work.records.set(checkpointKey, encodeRecord(bookmark.checkpoint));
      return work.commit();
    };
    const join = (entries: Entry[], records: ShardRecord[]) => {
      const added = entries.flatMap((entry): typeof members => {
        const record = recordOf(records, entry);
        if (record && record.phase !== "backfill") return [{ entry, record } as any];
        this.finish(entry, undefined, { name: "failed", failure: UNCOPIED });
        return [];
      });
      for (const record of records) if (!added.some((each) => each.record === record)) work.release(record);
      bookmark.join(added);
      members.push(...added);
    };

    for (join(first, firstRecords); ; signal.throwIfAborted()) {
      const leaving = members.filter(({ entry }) => entry.mustLeave);
      if (leaving.length > 0) {
        bookmark.leave(leaving, idleOwner("shop"));
        members = members.filter((member) => !leaving.includes(member));
        await commit();
        for (const { entry } of leaving) this.letGo(entry);
        continue;
      }
      const joining = this.take(MAIN);
      if (joining.length > 0) join(joining, await claimMore(route, this.claimOf(MAIN, joining, false), signal));
      if (members.length === 0) return commit();
      const positionOf = bookmark.positions();
      const stands = members.map((member) => Number(positionOf(member).through));
      const from = Math.min(...stands);
      if (work.records.size === 0 && from === source.log.length - 1) {
        await this.woken();
        continue;
      }
      const to = Math.min(Number(await source.head()), world.dice.oneIn(4) ? from + 1 : Infinity);
      for (const { statement } of source.log.slice(from + 1, to + 1))
        if (statement?.action === "CREATE_TABLE") await this.announce(statement.table);
      for (const [index, member] of members.entries()) {
        const { table } = member.record.shard;
        for (let at = stands[index]; ; at++) {
          if (member.record.cutover && at >= Number(member.record.cutover.at)) {
            work.apply("CUTOVER", member.record);
            update(member, { phase: "streaming", cutover: undefined });
          }
          if (at >= to) break;
          const { changes, statement } = source.log[at + 1];
          for (const change of changes) if (change.table === table) work.writer.put(change, member.record.phase as any);
          if (statement?.table === table) work.apply("TRUNCATE_TABLE", member.record);
        }
      }
      bookmark.reach(positionAt(String(to)));
      await commit();
      for (const { entry, record } of members)
        if (!entry.mustLeave && record.phase === "streaming") this.answer(entry, { name: "streaming" });
    }
  };
}
