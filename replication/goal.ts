/** Whether every sink holds all that the sources had committed when the goal was set. The sinks' records decide. */
import { readShardRecords } from "../schemas/shard-records.ts";
import { refusal } from "../schemas/failure.ts";
import { groupBy } from "../schemas/group-by.ts";
import { copyOf, type Delivery, deliveryKey, waitsForPerson } from "../schemas/lifecycle.ts";
import type { LogPoint } from "../schemas/position.ts";
import type { Source } from "../schemas/source.ts";
import type { PipelineState } from "../schemas/state.ts";
import { phaseOf, statusOf } from "../schemas/status.ts";
import { shardName } from "../schemas/table.ts";
import { nowInMicroseconds } from "../schemas/time.ts";
import { isWarehouse } from "../schemas/warehouse.ts";
import { settled } from "./claim.ts";
import { listSelected } from "./discover.ts";
import type { Connected } from "./route.ts";
import { recallOrigins } from "./transform/inheritance.ts";

const DISCOVER_MILLISECONDS = 2000;

export interface Workflow {
  state(): Promise<PipelineState>;
  /** Asks it to look for new tables. */
  discover(): Promise<void>;
}

export class Goal {
  private readonly setAt = nowInMicroseconds();
  private readonly heads = new Map<string, { source: Source; head: LogPoint }>();
  /** By warehouse: its watermark when it was first seen to hold all. Unlike `setAt`, no clock here can lower it. */
  private readonly heldAt = new Map<string, number>();
  private askedAt = -Infinity;

  constructor(
    private readonly connected: Connected,
    private readonly workflow: Workflow,
  ) {}

  /** What is still missing, or undefined. It throws if only a person can supply it. */
  async outstanding(): Promise<string | undefined> {
    const { heads } = this;
    const before = await this.workflow.state();
    const connected = this.connected.under(before.outline?.names);
    const { name, hash, settings } = connected.pipeline;
    const deliveries = before.tables.flatMap((table) => table.deliveries);
    const isCurrent = !isLoading(before, hash) && before.tables.every(({ unheard }) => unheard.length === 0);
    const halted = isCurrent ? deliveries.find(waitsForPerson) : undefined;
    if (halted?.failure) {
      const { message, remedy } = halted.failure;
      throw refusal(`${shardName(halted.shard)} has stopped in ${halted.sink}: ${message}`, remedy);
    }
    for (const sourceName of settings.from.filter((each) => !heads.has(each))) {
      const source = await connected.source(sourceName);
      heads.set(sourceName, { source, head: await source.head() });
    }
    const unsettled = unsettledIn(before, hash);
    if (unsettled) return unsettled;
    if (!deliveries.every(({ shard, sink }) => settings.from.includes(shard.source) && settings.to.includes(sink))) {
      const message = `${name} runs with sources or sinks that the file no longer gives it.`;
      throw refusal(message, `Apply the file with \`tunnel start ${name}\`.`);
    }
    const behind = await this.behind(connected, deliveries, before.outline?.hash === hash);
    if (behind) return `${shardName(behind.shard)} is behind in ${behind.sink}${explanation(before, behind)}`;

    // A stream announces a new table or a resync before it commits past the cause, so the workflow knows of them by now.
    const listed =
      before.outline?.hash === hash
        ? await Promise.all(settings.from.map((each) => listSelected(connected, each)))
        : [];
    const after = await this.workflow.state();
    const known = after.tables.flatMap((table) => table.deliveries);
    const checked = new Set(deliveries.map(({ generation, ...each }) => `${generation} ${deliveryKey(each)}`));
    const hasChanged = known.some(({ generation, ...each }) => !checked.has(`${generation} ${deliveryKey(each)}`));
    if (hasChanged || unsettledIn(after, hash)) return "its tables are changing";
    const names = new Set(known.map(({ shard }) => shardName(shard)));
    const missing = listed
      .flat()
      .map(shardName)
      .find((shard) => !names.has(shard));
    if (missing === undefined) return undefined;
    const refused = after.refused.find(({ shard }) => shardName(shard) === missing)?.problem;
    if (refused) throw refusal(refused.message, refused.remedy ?? "");
    if (performance.now() > this.askedAt + DISCOVER_MILLISECONDS) {
      this.askedAt = performance.now();
      await this.workflow.discover();
    }
    return `${missing} has not joined yet`;
  }

  /** `isOwnFile` says that the pipeline runs with the transforms that this process has. */
  private async behind(
    connected: Connected,
    deliveries: Delivery[],
    isOwnFile: boolean,
  ): Promise<Delivery | undefined> {
    for (const [sinkName, inSink] of groupBy(deliveries, ({ sink }) => sink)) {
      const sink = await connected.sink(sinkName);
      const shaper = connected.pipeline.shaper(sinkName);
      await recallOrigins({ sink, shaper });
      const records = new Map((await readShardRecords(sink)).map((each) => [shardName(each.shard), each]));
      const shown = isWarehouse(sink) ? await sink.shownThrough() : undefined;
      const behind = inSink.find(({ shard }) => {
        const [record, { source, head }] = [records.get(shardName(shard)), this.heads.get(shard.source)!];
        if (!record || record.phase === "backfill" || record.phase === "catch-up") return true;
        // Rows that a module's earlier code made are about to be copied again.
        if (isOwnFile && record.phase === "streaming" && (record.code ?? "") !== shaper.code(shard)) return true;
        if (shown !== undefined && record.watermark < this.setAt) return true;
        return !source.contains(settled(source, record).position.through, head);
      });
      if (behind) return behind;
      if (shown === undefined) continue;
      const latest = [...records.values()].reduce((time, { watermark }) => Math.max(time, watermark), 0);
      if (!this.heldAt.has(sinkName)) this.heldAt.set(sinkName, latest);
      if (shown <= this.heldAt.get(sinkName)!) return inSink[0];
    }
  }
}

/** Settings that the workers refuse hold nothing up for someone whose file is the one that runs. */
const isLoading = ({ reload, outline, problems }: PipelineState, hash: string): boolean =>
  reload !== undefined && (problems.length === 0 || outline?.hash !== hash);

function unsettledIn(state: PipelineState, hash: string): string | undefined {
  if (state.stopping) return "it is stopping";
  if (isLoading(state, hash)) return ["it is starting", ...state.problems.map(({ message }) => message)].join(": ");
  if (state.arrivals.length > 0) return "new tables are joining";
  for (const { table, deliveries, unheard, hasWorkflow } of state.tables) {
    const isAtRest = (each: Delivery) =>
      ["streaming", "dropped", "paused"].includes(phaseOf(each)) && !copyOf(each) && each.stage.name !== "forgetting";
    const busy = deliveries.find((each) => !isAtRest(each));
    if (busy) return `${shardName(busy.shard)} is in phase ${phaseOf(busy)} in ${busy.sink}${explanation(state, busy)}`;
    if (unheard.length > 0 || !hasWorkflow) return `the workflow of ${table} has yet to answer`;
  }
}

function explanation(state: PipelineState, delivery: Delivery): string {
  const [{ error, note }] = statusOf({ ...state, tables: [{ ...state.tables[0], deliveries: [delivery] }] }).tables;
  const reason = error?.message ?? note ?? (delivery.requests.paused ? "it is paused" : undefined);
  return reason === undefined ? "" : ` (${reason})`;
}
