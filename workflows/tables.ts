/** Keeps a `table` workflow running for each table, sends it its messages, and keeps its last report. */
import { groupBy } from "../schemas/group-by.ts";
import {
  copyOf,
  type Delivery,
  deliveryKey,
  type LifeEvent,
  type Message,
  newDelivery,
  type Stage,
} from "../schemas/lifecycle.ts";
import { afterMail, byKey, living, STATE_VERSION, type TableEntry, type TableReport } from "../schemas/state.ts";
import { phaseOf } from "../schemas/status.ts";
import type { Selected } from "../schemas/work.ts";
import type { Letter } from "../activities/workflows.ts";
import { attributesOf } from "./attributes.ts";
import { activities, requestsTo } from "./calls.ts";
import type { Control } from "./control.ts";
import { markdownText } from "./details.ts";
import { requestsOf } from "./requests.ts";

/** So many tables have mail to answer at a time, or else the pipeline's own tasks would queue behind thousands. */
const MOST_UNANSWERED = 100;
const ANSWER_MILLISECONDS = 10_000;
/** More new tables than this are begun by their stream, and get their workflows once it is done or has fallen silent. */
const FEW_TABLES = 20;
const AHEAD_MILLISECONDS = 60_000;
/** A workflow that someone terminated never answers, and never gives up its turn to copy. */
const RESEND_MILLISECONDS = 60_000;

const isNew = ({ stage }: Delivery): boolean => stage.name === "new";
const needsSteps = ({ deliveries, isAhead }: TableEntry): boolean =>
  deliveries.some((each) => each.stage.name !== "streaming" && !(isAhead && isNew(each)));

export class Tables {
  private readonly byName: Map<string, TableEntry>;
  private lookInAt = 0;
  private aheadUntil = Date.now() + AHEAD_MILLISECONDS;

  constructor(private readonly control: Control) {
    this.byName = new Map(control.state.tables.map((entry) => [entry.table, entry]));
  }

  named(table: string): TableEntry | undefined {
    return this.byName.get(table);
  }

  /** The table ignores a shard that it has in that sink already. */
  add({ shard, table, merged }: Selected, stages: [sink: string, stage: Stage, watermark?: number][]): void {
    const { state } = this.control;
    const entry = this.byName.get(table) ?? {
      table,
      merged,
      deliveries: [],
      heard: 0,
      hasWorkflow: false,
      unheard: [],
    };
    if (!this.byName.has(table)) state.tables.push(entry);
    this.byName.set(table, entry);
    const generation = Math.max(state.generation, Date.now());
    const added = stages.map(([sink, stage, watermark]): Delivery => {
      const delivery = { ...newDelivery(shard, sink, generation, stage), watermark };
      return state.pausedSinks.includes(sink)
        ? { ...delivery, requests: { paused: true }, stage: { name: "leaving", copy: copyOf(delivery) } }
        : delivery;
    });
    this.post(entry, { added });
  }

  tell(entry: TableEntry, deliveries: Pick<Delivery, "shard" | "sink">[], event: LifeEvent): void {
    if (deliveries.length > 0) this.post(entry, { keys: deliveries.map(deliveryKey), event });
  }

  post(entry: TableEntry, message: Message): void {
    const last = entry.unheard.at(-1);
    const isUnsent = entry.heard + entry.unheard.length > (entry.mailed?.messages ?? 0);
    if (last && isUnsent && "added" in last && "added" in message) last.added.push(...message.added);
    else entry.unheard.push(message);
  }

  takeReport(report: TableReport): void {
    const { table, heard, deliveries, hasEnded } = report;
    const entry = this.byName.get(table);
    if (!entry?.hasWorkflow || heard < entry.heard) return this.takeStale(entry, report);
    const known = byKey(entry.deliveries);
    for (const delivery of deliveries) {
      const key = deliveryKey(delivery);
      this.noteRequests(known.get(key), delivery);
      known.set(key, delivery);
      if (!copyOf(delivery) || delivery.stage.name === "gone") delete this.control.state.copies[key];
    }
    entry.unheard.splice(0, heard - entry.heard);
    Object.assign(entry, { heard, deliveries: living(known), hasWorkflow: !hasEnded });
    if (hasEnded || (entry.mailed && heard >= entry.mailed.messages && !entry.mailed.stop)) entry.mailed = undefined;
  }

  /**
   * A start that a frozen worker sends late runs a workflow with an older state, in place of the present one. Whatever
   * that asks of the stream is outranked, and it is replaced once mail shows that it still runs.
   */
  private takeStale(entry: TableEntry | undefined, { deliveries, commands, missed = 0 }: TableReport): void {
    this.control.state.commands.push(...commands.splice(0));
    if (!entry) return;
    for (const delivery of deliveries) this.tell(entry, [delivery], { name: "outrank", rival: delivery.generation });
    if (missed >= entry.heard) Object.assign(entry, { hasWorkflow: false, mailed: undefined });
    else this.post(entry, { added: [] });
  }

  /** For tables with no workflow, the pipeline takes the messages itself. */
  settle(): void {
    const { state } = this.control;
    for (const entry of state.tables) {
      if (entry.hasWorkflow) continue;
      if (entry.unheard.length > 0) {
        const known = byKey(entry.deliveries);
        if (entry.isAhead) this.aheadUntil = Date.now() + AHEAD_MILLISECONDS;
        Object.assign(entry, afterMail(entry));
        for (const delivery of entry.deliveries) this.noteRequests(known.get(deliveryKey(delivery)), delivery);
      }
      if (entry.deliveries.length === 0) this.byName.delete(entry.table);
    }
    if (this.byName.size < state.tables.length) state.tables = [...this.byName.values()];
  }

  sendMail(): void {
    const { control } = this;
    const { state } = control;
    const unanswered = state.tables.filter(({ mailed }) => mailed && mailed.at + ANSWER_MILLISECONDS > Date.now());
    const room = MOST_UNANSWERED - unanswered.length;
    const unstarted = state.stopping ? [] : this.afterBeginning(state.tables.filter(({ hasWorkflow }) => !hasWorkflow));
    if (!control.isFree("mail")) return;
    const isCopying = ({ deliveries }: TableEntry) => deliveries.some(({ stage }) => stage.name === "backfill");
    const looksIn = state.tables.some(isCopying) && control.hasCome(this.lookInAt);
    if (looksIn) this.lookInAt = Date.now() + RESEND_MILLISECONDS;
    const hasNews = (entry: TableEntry) => {
      const { mailed, heard, unheard } = entry;
      if (heard + unheard.length > (mailed?.messages ?? heard) || (state.stopping && !mailed?.stop)) return true;
      return mailed ? control.hasCome(mailed.at + RESEND_MILLISECONDS) : looksIn && isCopying(entry);
    };
    const due = [
      ...state.tables.filter((entry) => entry.hasWorkflow && hasNews(entry)),
      ...unstarted.filter(needsSteps),
      ...unstarted.filter((entry) => !needsSteps(entry)),
    ];
    if (due.length === 0) return;
    // Mail goes in batches, which wait for room.
    if (room < Math.min(due.length, MOST_UNANSWERED / 4)) {
      return void control.hasCome(
        unanswered.reduce((first, { mailed }) => Math.min(first, mailed!.at), Infinity) + ANSWER_MILLISECONDS,
      );
    }
    control.begin("mail", () => this.send(due.slice(0, room)));
  }

  /**
   * Gives those whose workflows are due. A stream copies a small table faster than a workflow can ask for that, so a crowd
   * of tables goes ahead of their workflows.
   */
  private afterBeginning(unstarted: TableEntry[]): TableEntry[] {
    const { name, streams } = this.control.state;
    const fresh = unstarted.filter((entry) => !entry.merged && !entry.isAhead && entry.deliveries.some(isNew));
    const isBeginning = () => unstarted.some(({ isAhead, deliveries }) => isAhead && deliveries.some(isNew));
    if (fresh.length > FEW_TABLES || (fresh.length > 0 && isBeginning())) {
      this.aheadUntil = Date.now() + AHEAD_MILLISECONDS;
      for (const entry of fresh) entry.isAhead = true;
      const asked = streams ? fresh.flatMap(({ deliveries }) => deliveries.filter(isNew)) : [];
      for (const [source, deliveries] of groupBy(asked, ({ shard }) => shard.source)) {
        requestsTo(name, source, `Begin ${fresh.length} small tables`)
          .begin(deliveries)
          .catch(() => {});
      }
    }
    return isBeginning() && !this.control.hasCome(this.aheadUntil) ? unstarted.filter(needsSteps) : unstarted;
  }

  private async send(entries: TableEntry[]): Promise<void> {
    const { name: pipeline, stopping: stop, outline } = this.control.state;
    const mayBeUnstarted = new Set(entries.filter(({ mailed }) => mailed?.at === 0));
    const silent: TableEntry[] = [];
    const letters = entries.map((entry): Letter => {
      if (!entry.hasWorkflow) entry.heard = Math.max(entry.heard + 1, Date.now());
      const { table, merged, deliveries, heard, unheard, hasWorkflow } = entry;
      Object.assign(entry, {
        hasWorkflow: true,
        isAhead: undefined,
        mailed: { at: Date.now(), messages: heard + unheard.length, stop },
      });
      if (hasWorkflow) return { table, mail: { after: heard, messages: unheard, merged, stop } };
      const isKnown = !merged && deliveries.every(({ stage }) => stage.name === "streaming");
      if (isKnown) silent.push(entry);
      const { searchable } = outline!;
      const start = { version: STATE_VERSION, pipeline, table, merged, searchable, deliveries, heard, isKnown };
      const attributes = searchable ? attributesOf(pipeline, deliveries.map(phaseOf)) : [];
      return { table, start, attributes, summary: markdownText(table).slice(0, 64) };
    });
    const summary = entries.length === 1 ? entries[0].table : `${entries.length} tables`;
    try {
      for (const table of await activities(`Tell ${summary}`).mailTables(pipeline, letters)) {
        const entry = this.byName.get(table);
        // It has not said that it ends, so someone terminated it. That pauses the table, as cancelling does.
        if (entry?.hasWorkflow && !mayBeUnstarted.has(entry))
          this.control.state.commands.push({ name: "pause", scope: { table } });
        Object.assign(entry ?? {}, { hasWorkflow: false, mailed: undefined });
      }
      for (const entry of silent) entry.mailed = undefined;
    } catch (error) {
      // Mail that is sent again also finds out which workflows have started.
      for (const { mailed } of entries) if (mailed) mailed.at = 0;
      throw error;
    }
  }

  private noteRequests(before: Delivery | undefined, after: Delivery): void {
    const { unsaved } = this.control.state;
    const textOf = (delivery?: Delivery) => JSON.stringify(delivery ? requestsOf(delivery) : []);
    if (!unsaved.includes(after.sink) && textOf(before) !== textOf(after)) unsaved.push(after.sink);
  }
}
