/**
 * The life of one shard in one sink, as a value and the one function that changes it.
 *
 *   new ──small──────────────────────────────▶ streaming ◀──▶ dropped ──▶ forgetting ──▶ gone
 *    └──large──▶ queued ──▶ backfill ──▶ catch-up ──┘
 *
 * A pause, a hold or a failure leads from any stage through `leaving` to `halted`, and a resync back to `new`.
 */
import type { FailureReport } from "./failure.ts";
import type { Command, Scope, Throttle } from "./signals.ts";
import { qualifiedName, type Shard, shardName } from "./table.ts";
import type { Microseconds } from "./time.ts";
import type { Job, Limits } from "./work.ts";

/** A stored format: running workflows carry it across releases. */
export interface Delivery {
  shard: Shard;
  sink: string;
  /** Rises whenever earlier work stops counting. It is at least the time, in milliseconds. */
  generation: number;
  stage: Stage;
  requests: Requests;
  failure?: FailureReport;
  /** The lasting failure of the stream that has it, which tries again by itself. */
  stall?: FailureReport;
  /** Failures since it last streamed. */
  attempts: number;
  /** As of when it last left a stream. */
  watermark?: Microseconds;
}

export type Stage =
  | { name: "new"; copy: Copy }
  | { name: "queued"; copy: Copy }
  /** `rows` is the source's estimate, and is set once the target exists. */
  | { name: "backfill"; copy: Copy; turn: Turn; rows?: number }
  | { name: "catch-up" }
  | { name: "streaming" }
  | { name: "dropped"; isShortLived: boolean }
  | { name: "forgetting" }
  /** A stream may still write for it. `copy` is what remains to be done. */
  | { name: "leaving"; copy?: Copy }
  | { name: "halted"; copy?: Copy }
  | { name: "gone" };

export interface Copy {
  /** A copy that began at a generation below this one does not count. */
  resyncAt?: number;
  /** Whether the resync was nobody's request, so that a large table needs consent. */
  unasked?: boolean;
  /** `backfill: false` lets it start with no rows. It is `late` if the sink had the source's other tables already. */
  adopt?: "first" | "late";
}

/** Leave to copy a large shard. */
export interface Turn extends Job {
  taskQueue?: string;
  limits: Limits;
}

export interface Requests {
  paused?: boolean;
  /** A repair has the shard, until this time in milliseconds at the latest. */
  heldUntil?: number;
  consents?: string[];
  throttle?: Throttle;
}

/** How the work of one generation went. */
export type Outcome =
  | { name: "large" }
  | { name: "turn"; turn: Turn }
  | { name: "created"; rows: number }
  | { name: "copied"; watermark?: Microseconds }
  | { name: "streaming" }
  | { name: "behind" }
  | { name: "dropped"; isShortLived: boolean }
  | { name: "forgotten" }
  | { name: "left"; watermark?: Microseconds }
  | { name: "failed"; failure: FailureReport; watermark?: Microseconds }
  | { name: "interrupted" };

export type News = Outcome & { generation: number };

export type LifeEvent =
  | Omit<Command, "scope">
  | News
  | { name: "hold"; isHeld: boolean }
  /** The settings were applied. `copy` is set if the sink's rows do not fit them. */
  | { name: "reload"; copy?: Copy }
  | { name: "stall"; stall?: FailureReport }
  /** A workflow that no longer counts may have asked for work at this generation. */
  | { name: "outrank"; rival: number }
  | { name: "forget" }
  | { name: "remove" };

/** A repair that dies cannot let go, so its hold lapses. A repair that outlasts it is fenced. */
const HOLD_MILLISECONDS = 60_000;
/** A statement can need a consent under `hold`, and then one for each column that it sets in conflict. */
const REMEMBERED_CONSENTS = 20;

export const newDelivery = (shard: Shard, sink: string, generation: number, stage: Stage): Delivery => ({
  shard,
  sink,
  generation,
  stage,
  requests: {},
  attempts: 0,
});

export const waitsForPerson = ({ failure }: Pick<Delivery, "failure">): boolean =>
  failure !== undefined && failure.kind !== "retry" && failure.kind !== "resync";

export const mayRun = (delivery: Delivery): boolean =>
  !delivery.requests.paused && !delivery.requests.heldUntil && !waitsForPerson(delivery);

export const copyOf = ({ stage }: Delivery): Copy | undefined => ("copy" in stage ? stage.copy : undefined);

/** Gives the same object when nothing changes, and the same `stage` object while the work in hand still counts. */
export function advance(delivery: Delivery, event: LifeEvent, now: number): Delivery {
  const { stage, requests, failure } = delivery;
  if (stage.name === "gone" || ("generation" in event && event.generation !== delivery.generation)) return delivery;
  const generation = Math.max(delivery.generation + 1, now, event.name === "outrank" ? event.rival + 1 : 0);
  const copy = copyOf(delivery);
  const from = (...names: Stage["name"][]) => names.includes(stage.name);
  const to = (next: Stage, changes?: Partial<Delivery>): Delivery => ({ ...delivery, ...changes, stage: next });
  const asking = (changes: Requests) => ({ requests: { ...requests, ...changes } });
  /** Gives up the work in hand, and goes on from what the sink holds. */
  const restart = (changes: Partial<Delivery>, remaining = copy): Delivery => {
    const next = { ...delivery, ...changes, generation };
    if (!mayRun(next)) return { ...next, stage: { name: "leaving", copy: remaining } };
    return { ...next, stage: remaining ? { name: "new", copy: remaining } : { name: "catch-up" } };
  };
  const mended = { failure: undefined, attempts: 0 };

  switch (event.name) {
    case "pause":
      return requests.paused ? delivery : restart(asking({ paused: true }));
    case "resume": {
      const isMended = waitsForPerson(delivery) && failure?.kind !== "approval";
      return requests.paused || isMended
        ? restart({ ...asking({ paused: undefined }), ...(isMended && mended) })
        : delivery;
    }
    case "resync":
      return restart(mended, { resyncAt: Math.max(event.at ?? generation, copy?.resyncAt ?? 0) });
    case "approve": {
      const consent = event.consent ?? failure?.consent;
      if (consent === undefined) return delivery;
      const consents = [...new Set([...(requests.consents ?? []), consent])].slice(-REMEMBERED_CONSENTS);
      return restart({ ...asking({ consents }), ...mended });
    }
    case "throttle":
      return to(stage, asking({ throttle: { ...requests.throttle, ...event.throttle } }));
    case "hold":
      if (!event.isHeld && !requests.heldUntil) return delivery;
      return restart(asking({ heldUntil: event.isHeld ? now + HOLD_MILLISECONDS : undefined }));
    case "reload":
      if (!copy && !event.copy && !failure) return delivery;
      return restart(mended, copy ? { ...copy, adopt: copy.adopt && event.copy?.adopt } : event.copy && {});
    case "stall":
      return to(stage, { stall: event.stall });
    case "outrank":
      return event.rival < delivery.generation ? delivery : restart({});
    case "forget":
      return from("dropped") ? to({ name: "forgetting" }, { generation }) : delivery;
    case "remove":
      return to({ name: "gone" });

    case "large":
      return stage.name === "new" ? to({ name: "queued", copy: stage.copy }) : delivery;
    case "turn":
      return stage.name === "queued" ? to({ ...stage, name: "backfill", turn: event.turn }, { generation }) : delivery;
    case "created":
      if (stage.name !== "backfill") return delivery;
      return to({ ...stage, rows: event.rows }, failure?.kind === "retry" ? { failure: undefined } : {});
    case "copied":
      return from("backfill") ? to({ name: "catch-up" }, { generation, watermark: event.watermark }) : delivery;
    case "behind":
      return from("new", "catch-up", "streaming", "dropped") ? to({ name: "catch-up" }) : delivery;
    case "streaming":
      return from("new", "catch-up", "dropped", "forgetting") ? to({ name: "streaming" }, mended) : delivery;
    case "dropped":
      if (!from("new", "catch-up", "streaming", "forgetting")) return delivery;
      return to({ name: "dropped", isShortLived: event.isShortLived }, mended);
    case "forgotten":
      return from("forgetting") ? to({ name: "gone" }) : delivery;
    case "left":
      return from("leaving")
        ? to({ name: "halted", copy }, { watermark: event.watermark ?? delivery.watermark })
        : delivery;
    case "interrupted":
      return from("halted") ? delivery : restart({});
    case "failed": {
      if (from("leaving", "halted")) return delivery;
      const { watermark = delivery.watermark } = event;
      const failed = { failure: { ...event.failure, shards: undefined }, attempts: delivery.attempts + 1, watermark };
      if (event.failure.kind !== "resync") return restart(failed);
      const wasAskedFor = copy?.resyncAt !== undefined && !copy.unasked;
      return restart(failed, { resyncAt: generation, unasked: !wasAskedFor || undefined });
    }
  }
}

export const deliveryKey = ({ shard, sink }: Pick<Delivery, "shard" | "sink">): string => `${sink}/${shardName(shard)}`;

export const isInScope = ({ shard, sink }: Pick<Delivery, "shard" | "sink">, scope: Scope): boolean =>
  (scope.sink === undefined || sink === scope.sink) &&
  (scope.shard === undefined || [shard.source, qualifiedName(shard), shardName(shard)].includes(scope.shard));

/** What a pipeline tells a table: an event for the deliveries with these keys, or new deliveries. */
export type Message = { event: LifeEvent; keys: string[] } | { added: Delivery[] };

/** The deliveries that the message changes, as they are afterwards. */
export function receive(deliveries: ReadonlyMap<string, Delivery>, message: Message, now: number): Delivery[] {
  if ("added" in message) return message.added.filter((each) => isVacant(deliveries.get(deliveryKey(each))));
  return message.keys.flatMap((key) => {
    const before = deliveries.get(key);
    const after = before && advance(before, message.event, now);
    return after && after !== before ? after : [];
  });
}

/** Whether a table that is created under the shard's name begins a new life. */
export const isVacant = (delivery: Delivery | undefined): boolean =>
  !delivery || ["dropped", "forgetting", "gone"].includes(delivery.stage.name);

/** The first retry comes at once, since the cause is mostly a restart that is over. */
export const retryMilliseconds = (attempts: number): number =>
  attempts <= 1 ? 0 : Math.min(250 * 2 ** (attempts - 2), 10_000);
