import {
  type ChangeBatch,
  DELETE,
  INSERT,
  isReplayed,
  NO_IMAGE,
  type RowAction,
  UPDATE,
} from "../../schemas/change.ts";
import { stepRecord } from "../../schemas/record.ts";
import type { LayoutStep, ShardStep, Step, Target } from "../../schemas/sink.ts";
import { shardName } from "../../schemas/table.ts";
import type { TimeZone } from "../../schemas/time.ts";
import type { Origin } from "./errors.ts";
import type { Change } from "./formats/format.ts";
import { JsonBytes } from "./json-bytes.ts";
import { lostMessages } from "./losses.ts";
import { partitionOf } from "./partitioner.ts";
import { type Route, type RouteParts, Routes } from "./routes.ts";
import type { Publisher, Sender } from "./rows/reconcile.ts";
import type { TopicSpec } from "./topics.ts";

export type PublishedStep = Exclude<Step, LayoutStep>;

/** The audit is kept for good, in one order. */
export const ddlTopic = (name: string): TopicSpec => ({ name, partitions: 1, preferences: { "retention.ms": -1 } });

/** After these, nothing that a topic has lost of the shard is needed. */
const STARTS_ANEW = new Set<Step["action"]>(["RESET", "ADOPT", "CREATE_TABLE", "DROP_TABLE", "RENAME_TABLE"]);

/** Turns one writer's rows and steps into messages in its outbox. */
export class Messages {
  private readonly routes: Routes;
  /** Those of tables with no key that had rows since `addUp`. */
  private readonly keyless = new Set<Route>();
  private readonly key = new JsonBytes();
  private readonly value = new JsonBytes(4096);

  constructor(
    private readonly parts: RouteParts,
    private readonly zone: TimeZone,
  ) {
    this.routes = new Routes(parts);
  }

  /** Adds changes from `first` on, until the outbox holds `byteLimit`. Returns the first change that it did not add. */
  async addRows(batch: ChangeBatch<Target>, first: number, byteLimit: number): Promise<number> {
    const next = this.addRowsOfOpenTopics(batch, first, byteLimit);
    if (next < batch.count && this.parts.outbox.byteLength < byteLimit) await this.openTopicsOf(batch, next);
    return next;
  }

  /** A step goes to every partition of its table's topic, and DDL to the audit. So do markers that have no other place. */
  async addSteps(steps: PublishedStep[], sender: Sender): Promise<void> {
    const { names, format, outbox } = this.parts;
    const isAudited = (step: PublishedStep) => "statement" in step || !format.carriesSteps;
    const shardSteps = steps.filter((step) => step.action !== "OTHER_DDL");
    const [audit] = await Promise.all([
      steps.some(isAudited) ? this.routes.topic(ddlTopic(names.ddl)) : undefined,
      this.routes.open(
        shardSteps.flatMap((step) => {
          const { eventId, time } = step.transaction;
          const place = { eventId, period: names.period(time) };
          const own = { ...place, target: step.target, startsAnew: STARTS_ANEW.has(step.action) };
          return step.action === "RESET" && step.from ? [own, { ...place, target: step.from }] : own;
        }),
      ),
    ]);
    // First, since they may commit, and the steps themselves must come once.
    for (const step of shardSteps) {
      const route = this.routeOf(step);
      // Consumers cannot move rows that they never got.
      if (!STARTS_ANEW.has(step.action) || "to" in step) this.expectNoLoss(route);
      else this.parts.notes.set(route.lostKey, undefined);
      if (!route.rows) continue;
      const [stored, publisher] = [route.format.stored!, this.publisher(route, step.transaction.eventId, sender)];
      const from = step.action === "RESET" && step.from && this.routes.of(step.from);
      await route.rows.apply(step, stored, publisher);
      if (!from) continue;
      this.expectNoLoss(from);
      await route.rows.fill(step, from.rows!, stored, publisher);
    }
    for (const step of steps) {
      const record = stepRecord(step, this.zone);
      const origin = step.action === "OTHER_DDL" ? undefined : { target: step.target, eventId: record.EventID };
      // A compacted topic refuses a message with no key.
      const key = this.key.reset(
        JSON.stringify({ cdc_action: record.Action, cdc_shard: origin && shardName(origin.target.shard) }),
      );
      const value = this.value.reset(JSON.stringify(record));
      if (isAudited(step)) outbox.add(audit!, 0, key, value, origin);
      if (step.action === "OTHER_DDL" || !format.carriesSteps) continue;
      const {
        topic: to,
        format: { writeStep },
      } = this.routeOf(step);
      writeStep?.(key.reset(""), value.reset(""), step.transaction, record);
      for (let partition = 0; partition < to.topic.partitions; partition++)
        outbox.add(to, partition, key, value, origin);
    }
  }

  /** Comes just after a commit. Returns whether it left anything to commit. */
  async addUp(sender: Sender): Promise<boolean> {
    const due = [...this.keyless].filter(({ rows }) => rows!.isDueToAddUp);
    this.keyless.clear();
    for (const route of due) await route.rows!.addUp(this.publisher(route, "", sender));
    return due.length > 0;
  }

  private routeOf({ target, transaction }: ShardStep): Route {
    const route = this.routes.of(target)!;
    this.routes.turn(route, this.parts.names.period(transaction.time));
    return route;
  }

  private expectNoLoss({ lostKey, target }: Route): void {
    const topic = this.parts.notes.get<string>(lostKey);
    if (topic !== undefined) throw lostMessages([{ shard: target.shard, topic }]);
  }

  private publisher(route: Route, eventId: string, sender: Sender): Publisher {
    const origin = { target: route.target, eventId };
    return {
      ...sender,
      publish: (storedKey, change) => {
        const { key, value } = this;
        const { write, writeMessageKey } = route.format.stored!;
        key.length = value.length = 0;
        write(value, change);
        if (storedKey !== null && writeMessageKey) writeMessageKey(key, storedKey);
        else key.raw(storedKey ?? "");
        this.addValue(route, storedKey === null ? null : key, change.action, origin);
      },
      store: (key, value) => this.parts.outbox.add(route.rows!.to, route.rows!.partition, key, value, origin),
    };
  }

  private addRowsOfOpenTopics(batch: ChangeBatch<Target>, first: number, byteLimit: number): number {
    if (first === batch.count) return first;
    const { outbox, names } = this.parts;
    const { cells, transactions, transactionIndexes, tableIndexes, actions, rowNumbers } = batch;
    const routes = new Array<Route | undefined>(batch.tables.length).fill(undefined);
    const change: Change = {
      cells,
      transaction: transactions[0],
      rowNumber: 0,
      action: INSERT,
      before: 0,
      after: 0,
      keyChange: false,
      now: Date.now(),
    };
    const origin: Origin = { target: batch.tables[0], eventId: "" };
    let index = first;
    for (; index < batch.count && outbox.byteLength < byteLimit; index++) {
      const route = (routes[tableIndexes[index]] ??= this.routeForRows(batch.tables[tableIndexes[index]]));
      const transaction = transactions[transactionIndexes[index]];
      const period = names.period(transaction.time);
      if (!route || (route.period !== period && !this.routes.turn(route, period))) break;
      origin.target = route.target;
      origin.eventId = transaction.eventId;
      change.transaction = transaction;
      change.rowNumber = rowNumbers[index];
      change.action = actions[index] as RowAction;
      change.before = batch.before[index];
      change.after = batch.after[index];
      change.keyChange = change.action === UPDATE && batch.changes(index, route.keyColumns);
      if (change.keyChange) {
        this.addChange(route, { ...change, action: DELETE, after: NO_IMAGE }, origin);
        this.addChange(route, { ...change, action: INSERT, before: NO_IMAGE }, origin);
      } else this.addChange(route, change, origin);
    }
    return index;
  }

  private routeForRows(target: Target): Route | undefined {
    const route = this.routes.of(target);
    if (!route) return undefined;
    this.expectNoLoss(route);
    route.rows?.expectRows(target);
    if (route.rows && route.keyColumns.length === 0) this.keyless.add(route);
    return route;
  }

  private addChange(route: Route, change: Change, origin: Origin): void {
    const { format, rows } = route;
    const key = route.keyColumns.length > 0 ? this.key : null;
    this.key.length = this.value.length = 0;
    if (key) format.key.write(key, change.cells, change.action === DELETE ? change.before : change.after);
    if (!rows?.holds) {
      format.writeValue(this.value, change);
      this.addValue(route, key, change.action, origin);
    }
    // Rows with no key are counted, and these have been.
    if (key || !isReplayed(route.target, change.transaction, change.rowNumber))
      rows?.add(change, key, format.stored!, origin);
  }

  private addValue({ topic, shardKey }: Route, key: JsonBytes | null, action: RowAction, origin: Origin): void {
    const { outbox, format } = this.parts;
    const partition = partitionOf(key ?? shardKey, topic.topic.partitions);
    outbox.add(topic, partition, key, this.value, origin);
    if (key && action === DELETE && format.tombstones) outbox.add(topic, partition, key, null, origin);
  }

  private async openTopicsOf(batch: ChangeBatch<Target>, first: number): Promise<void> {
    const wanted = new Map<string, Origin & { period: string }>();
    for (let index = first; index < batch.count; index++) {
      const { time, eventId } = batch.transactions[batch.transactionIndexes[index]];
      const target = batch.tables[batch.tableIndexes[index]];
      const period = this.parts.names.period(time);
      const key = batch.tableIndexes[index] + period;
      if (!wanted.has(key) && this.routes.of(target)?.period !== period) wanted.set(key, { target, eventId, period });
    }
    await this.routes.open([...wanted.values()]);
  }
}
