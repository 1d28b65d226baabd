/** All that reads one source's log: for each sink, a main stream and the work that brings shards into it. */
import { setMaxListeners } from "node:events";
import { toleranceOf } from "../../schemas/clock.ts";
import { zoneOf } from "../../schemas/config/pipeline.ts";
import { type Delivery, isInScope, mayRun, type Outcome } from "../../schemas/lifecycle.ts";
import { Links } from "../../schemas/links.ts";
import { joinRemarks, type TableRemarks } from "../../schemas/remarks.ts";
import type { Scope } from "../../schemas/signals.ts";
import type { PipelineState } from "../../schemas/state.ts";
import { phaseOf } from "../../schemas/status.ts";
import { type Shard, shardName } from "../../schemas/table.ts";
import { addDays, nowInMicroseconds } from "../../schemas/time.ts";
import { isWarehouse } from "../../schemas/warehouse.ts";
import type { SinkHealth, StreamOrder, StreamReport } from "../../schemas/work.ts";
import { type Connected, routeOf } from "../route.ts";
import { clearValueRemarks } from "../transform/clear-values.ts";
import { Burst } from "./creations.ts";
import { heldToPresent } from "./present.ts";
import { SharedLog } from "./shared-log.ts";
import { type Shared, SinkStreams } from "./sink-streams.ts";
import { StopPoint } from "./stop-point.ts";
import { LogKeeper } from "./log-keeper.ts";

/** A report must fit in a heartbeat. The metrics have all. */
const MOST_REPORTED_REMARKS = 500;

export type Outside = Pick<Shared, "signal" | "limits" | "tell" | "announce" | "watch">;

export class SourceStreams {
  private keeper: LogKeeper | undefined;
  private readonly sinks = new Map<string, SinkStreams>();
  private readonly startedAt = nowInMicroseconds();
  /** By sink: the end of the day that a warehouse should have built and has not. */
  private readonly unbuilt = new Map<string, number | undefined>();
  /** By sink, with notices first. */
  private readonly remarks = new Map<string, TableRemarks[]>();
  private readonly clearValues = new Map<string, () => Promise<TableRemarks[]>>();
  private hasReachedStop = false;

  private constructor(
    private readonly connected: Connected,
    private readonly shared: Shared,
    private readonly stopPoint: StopPoint | undefined,
  ) {}

  /** The pipeline hears of a table's state before the table asks for anything, so `state` holds every earlier request. */
  static async start(connected: Connected, order: StreamOrder, state: PipelineState, outside: Outside) {
    const source = await connected.source(order.source);
    const stopPoint = state.stopAt && new StopPoint(source, order.source, state.stopAt);
    const shared: Shared = {
      ...outside,
      order,
      log: new SharedLog(source, async (tables) => {
        const reader = heldToPresent(await source.readLog(tables), toleranceOf(connected.pipeline.settings));
        return stopPoint?.limit(reader) ?? reader;
      }),
      links: new Links(state.parents),
      created: new Map(),
      burst: new Burst(),
      refused: new Set(state.refused.map(({ shard }) => shardName(shard))),
      now: state.sources.find(({ name }) => name === order.source)?.now,
      isUrgent: () => stopPoint?.point !== undefined,
      announce(tables) {
        for (const { shard, parents } of tables) shared.links.add(shardName(shard), parents);
        for (const sink of streams.sinks.values()) for (const { shard } of tables) sink.expect(shard);
        return outside.announce(tables);
      },
    };
    setMaxListeners(0, shared.signal);
    const streams = new SourceStreams(connected, shared, stopPoint);
    for (const sink of connected.pipeline.settings.to) {
      const route = await routeOf(connected, order.source, sink);
      streams.sinks.set(sink, new SinkStreams(route, shared));
      streams.clearValues.set(sink, clearValueRemarks(route));
    }
    const isOwn = ({ shard }: { shard: Shard }) => shard.source === order.source;
    for (const sink of streams.sinks.values()) for (const { shard } of state.arrivals.filter(isOwn)) sink.expect(shard);
    for (const { deliveries, hasWorkflow, isAhead } of state.tables) {
      for (const delivery of deliveries.filter(isOwn)) {
        // A table's workflow begins its copy itself.
        if (!hasWorkflow && !isAhead && delivery.stage.name === "new")
          streams.sinks.get(delivery.sink)?.expect(delivery.shard);
        else if (streams.follow(delivery)?.name === "left" && hasWorkflow) {
          outside.tell(delivery, { name: "left", generation: delivery.generation }).catch(() => {});
        }
      }
    }
    streams.keeper = source.keptLog && new LogKeeper(connected, order.source, [...streams.sinks.values()], shared);
    return streams;
  }

  /** Gives the answer if it is known already. Otherwise it is told. */
  follow(delivery: Delivery): Outcome | undefined {
    const { shard, sink, stage } = delivery;
    const isOwn = shard.source === this.shared.order.source && this.connected.pipeline.select(shard);
    const streams = isOwn ? this.sinks.get(sink) : undefined;
    return streams ? streams.follow(delivery) : stage.name === "leaving" ? { name: "left" } : undefined;
  }

  /** Lets go of shards ahead of their tables, which are about to hear of a pause that was given at `generation`. */
  halt(scope: Scope, generation: number): void {
    for (const sink of this.sinks.values()) {
      for (const entry of sink.entries.values()) {
        const { delivery } = entry;
        if (delivery && delivery.generation < generation && mayRun(delivery) && isInScope(delivery, scope))
          sink.change(entry, "nothing");
      }
    }
  }

  /** For new tables that the pipeline did not let in. */
  refuse(shards: Shard[]): void {
    for (const shard of shards) {
      this.shared.refused.add(shardName(shard));
      for (const sink of this.sinks.values()) {
        const entry = sink.expect(shard);
        if (!entry.delivery) sink.change(entry, "forget");
      }
    }
  }

  get heldLogBytes(): number | undefined {
    return this.keeper?.heldBytes;
  }

  report(): StreamReport {
    const sinks = Object.fromEntries(
      [...this.sinks].map(([name, sink]) => [
        name,
        { ...sink.report(), remarks: this.remarks.get(name)?.slice(0, MOST_REPORTED_REMARKS) },
      ]),
    );
    return {
      source: this.shared.order.source,
      sinks,
      heldLogBytes: this.heldLogBytes,
      strayLogs: this.keeper?.strays,
      stop: this.stopPoint?.problem ?? (this.hasReachedStop ? "reached" : undefined),
    };
  }

  health(): SinkHealth[] {
    return [...this.sinks].map(([sink, { entries }]) => {
      const health: SinkHealth = {
        sink,
        halted: { failed: 0, held: 0, paused: 0 },
        unbuiltSince: this.unbuilt.get(sink),
        remarks: this.remarks.get(sink),
      };
      for (const { delivery, watermark, waitsFor } of entries.values()) {
        if (!delivery || (mayRun(delivery) && !waitsFor)) continue;
        const phase = phaseOf(delivery);
        if (phase === "failed" || phase === "held") health.halted[phase]++;
        else if (delivery.requests.paused) health.halted.paused++;
        health.haltedWatermark = Math.min(health.haltedWatermark ?? Infinity, watermark || this.startedAt);
      }
      return health;
    });
  }

  async lookForStop(): Promise<void> {
    const { stopPoint } = this;
    if (!stopPoint?.point) return;
    const sinks = [...this.sinks.values()];
    const reached = await Promise.all(
      sinks.map(({ route, entries }) => stopPoint.isReached(route, [...entries.keys()])),
    );
    this.hasReachedStop = reached.every(Boolean);
  }

  async lookForRemarks(): Promise<void> {
    const asked = [...this.sinks].map(async ([name, { route }]) => {
      const remarks = joinRemarks([
        ...((await route.sink.remarks?.()) ?? []),
        ...(await this.clearValues.get(name)!()),
      ]);
      this.remarks.set(
        name,
        remarks.sort((first, second) => Number(!first.notices) - Number(!second.notices)),
      );
    });
    await Promise.allSettled(asked);
  }

  async lookForUnbuiltDays(): Promise<void> {
    const zone = zoneOf(this.connected.pipeline.settings);
    const today = zone.day(nowInMicroseconds());
    const day = addDays(today, -1);
    for (const [
      name,
      {
        route: { sink },
      },
    ] of this.sinks) {
      if (isWarehouse(sink)) this.unbuilt.set(name, (await sink.isDayOwed(day)) ? zone.instant(today) : undefined);
    }
  }

  /** After the signal's abort. */
  async ended(): Promise<void> {
    await Promise.all([...this.sinks.values()].map((sink) => sink.ended()));
  }
}
