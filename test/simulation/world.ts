/** Simulated time, and the processes that live in it. All that happens is an event here, so a seed fixes the order. */
import { syncBuiltinESMExports } from "node:module";
import timers from "node:timers/promises";
import { promiseHooks } from "node:v8";
import type { Dice } from "../support/dice.ts";

/** A worker's process. While it is frozen its events wait, and once it has crashed none comes. */
export class Process {
  frozenUntil = 0;
  silentSince = 0;
  /** How long it is to freeze at the worst moment: after its last check, and before its next commit leaves. */
  freezesAtCommit = 0;

  constructor(readonly name: string) {}

  get isSilent(): boolean {
    return this.frozenUntil > world.now;
  }

  get hasCrashed(): boolean {
    return this.frozenUntil === Infinity;
  }

  freeze(milliseconds: number): void {
    if (!this.isSilent) this.silentSince = world.now;
    this.frozenUntil = Math.max(this.frozenUntil, world.now + milliseconds);
  }
}

/** Whose code is running. */
export interface Place {
  process?: Process;
  activity?: any;
  workflow?: any;
  scope?: any;
}

interface Event {
  at: number;
  place: Place;
  run?: () => void;
}

const START = Date.UTC(2026, 0, 5);
const MOST_EVENTS = 2_000_000;
export const NOWHERE: Place = {};
let current = NOWHERE;
export const here = (): Place => current;

export function within<Result>(place: Place, work: () => Result): Result {
  const outer = current;
  current = place;
  try {
    return work();
  } finally {
    current = outer;
  }
}

class World {
  now = START;
  /** Whether calls may fail and be slow. */
  isStormy = true;
  violation: unknown;
  /** Called as a process does a piece of its work. */
  onWork: ((process: Process) => void) | undefined;
  /** The next one is last. */
  private readonly events: Event[] = [];

  constructor(
    readonly dice: Dice,
    readonly isDeep: boolean,
    readonly isTraced: boolean,
  ) {}

  get seconds(): number {
    return (this.now - START) / 1000;
  }

  note(what: string, details?: unknown): void {
    if (this.isTraced)
      console.log(this.seconds.toFixed(3), here().process?.name ?? "-", what, JSON.stringify(details) ?? "");
  }

  after(milliseconds: number, run: () => void, place = here()): Event {
    return this.enqueue({ at: this.now + Math.max(0, Math.ceil(milliseconds)), place, run });
  }

  /** Before any other event, once every promise that can settle has. */
  next(run: () => void): void {
    this.events.push({ at: this.now, place: here(), run });
  }

  sleep(milliseconds: number, place = here()): Promise<void> {
    return new Promise((resolve) => this.after(milliseconds, resolve, place));
  }

  /** Mostly short. In a storm, now and then long enough for anything to overtake. */
  latency(): number {
    const { dice } = this;
    return 1 + dice.below(this.isStormy && dice.oneIn(60) ? 3000 : dice.oneIn(6) ? 100 : 8);
  }

  /** Whether a message takes any time. Most in a thin schedule do not, since each that does is an event. */
  isSlow(): boolean {
    return this.isDeep || this.dice.oneIn(this.isStormy ? 4 : 12);
  }

  /** A call to a server. It takes effect whatever becomes of the caller, and may fail before or after that. */
  async call<Result>(serve: () => Result | Promise<Result>): Promise<Result> {
    const { process } = here();
    if (process?.isSilent) await this.sleep(0);
    const lost = this.isStormy && this.dice.oneIn(80) ? this.dice.pick(["request", "reply"]) : undefined;
    if (this.isSlow()) await this.sleep(this.latency(), NOWHERE);
    try {
      const served = lost === "request" ? undefined : serve();
      const result = served instanceof Promise ? await served : served;
      if (lost) throw new Error("Connection lost.");
      return result as Result;
    } finally {
      if (process?.isSilent || this.isSlow()) await this.sleep(this.latency());
    }
  }

  /** A call that is part of some work, and no poll. Faults and signals come as one is about to leave, or to be answered. */
  work<Result>(serve: () => Result | Promise<Result>): Promise<Result> {
    const { process } = here();
    if (!process || process.isSilent || !this.onWork) return this.call(serve);
    const interrupt = () => within(NOWHERE, () => this.onWork?.(process));
    if (this.dice.oneIn(2)) return this.call(() => (interrupt(), serve()));
    interrupt();
    return this.call(serve);
  }

  /** Until `story` ends, or anything has gone wrong. */
  async run(story: () => Promise<void>): Promise<void> {
    let [isOver, count] = [false, 0];
    within(NOWHERE, story).then(
      () => (isOver = true),
      (error) => (this.violation ??= error),
    );
    await new Promise((end) => {
      const step = () => {
        if (++count > MOST_EVENTS) this.violation ??= new Error("The schedule does not come to an end.");
        const event = isOver || this.violation ? undefined : this.takeEvent();
        // Node reports unhandled rejections only between two turns of its loop.
        if (!event) return void setImmediate(end);
        this.now = event.at;
        try {
          within(event.place, event.run!);
        } catch (error) {
          this.violation ??= error;
        }
        if (this.isDeep) setImmediate(step);
        else void SETTLED.then(stepAfterPromises);
      };
      const stepAfterPromises = () => process.nextTick(step);
      stepAfterPromises();
    });
    if (this.violation) throw this.violation;
  }

  private takeEvent(): Event | undefined {
    for (let event; (event = this.events.pop());) {
      const { process } = event.place;
      if (!event.run || process?.hasCrashed) continue;
      if (!process || process.frozenUntil <= event.at) return event;
      event.at = process.frozenUntil;
      this.enqueue(event);
    }
  }

  private enqueue(event: Event): Event {
    const { events } = this;
    let index = events.length;
    for (; index > 0 && events[index - 1].at <= event.at; index--) events[index] = events[index - 1];
    return (events[index] = event);
  }
}

export const SETTLED = Promise.resolve();
export let world: World;
export const newWorld = (dice: Dice, isDeep: boolean, isTraced: boolean): World =>
  (world = new World(dice, isDeep, isTraced));

/** As it would be after a trip through JSON, which takes three times as long. */
export function copied<Value>(value: Value): Value {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((each) => copied(each) ?? null) as Value;
  const copy = {} as Value;
  for (const key in value) if (value[key] !== undefined) copy[key] = copied(value[key]);
  return copy;
}

function timeout(milliseconds = 1, value?: unknown, { signal }: { signal?: AbortSignal } = {}): Promise<unknown> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => ((event.run = undefined), reject(signal!.reason));
    const event = world.after(
      Math.max(1, milliseconds),
      () => (signal?.removeEventListener("abort", abort), resolve(value)),
    );
    signal?.addEventListener("abort", abort, { once: true });
  });
}

const ABORTED = new Error("Aborted.");

/** Node's own takes as long to make as a thin activity takes to run. It is its own signal. */
class LightAbortController {
  readonly signal = this;
  aborted = false;
  reason: unknown;
  private listeners: (() => void)[] = [];

  abort(reason: unknown = ABORTED): void {
    if (this.aborted) return;
    [this.aborted, this.reason] = [true, reason];
    for (const listener of this.listeners) listener();
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  addEventListener(_: "abort", listener: () => void): void {
    this.listeners.push(listener);
  }

  removeEventListener(_: "abort", listener: () => void): void {
    this.listeners = this.listeners.filter((other) => other !== listener);
  }
}

/** From now on, every clock, timer and random number of this process is the running world's. */
export function takeOverTime(isDeep: boolean): void {
  const timer =
    (isRepeated: boolean) =>
    (run: (...given: unknown[]) => void, milliseconds = 1, ...given: unknown[]) => {
      const start = () =>
        world.after(Math.max(1, milliseconds), () => (isRepeated && (handle.event = start()), run(...given)));
      const handle = { event: start(), unref: () => handle };
      return handle;
    };
  const clear = (handle?: { event?: Event }) => void (handle?.event && (handle.event.run = undefined));
  Object.assign(globalThis, {
    setTimeout: timer(false),
    setInterval: timer(true),
    clearTimeout: clear,
    clearInterval: clear,
    ...(!isDeep && { AbortController: LightAbortController }),
  });
  Object.assign(timers, {
    setTimeout: timeout,
    async *setInterval(...given: Parameters<typeof timeout>) {
      for (;;) yield await timeout(...given);
    },
  });
  syncBuiltinESMExports();
  Date.now = () => world.now;
  performance.now = () => world.now - START;
  Math.random = () => world.dice.below(2 ** 30) / 2 ** 30;
  process.on("unhandledRejection", (error) => (world.violation ??= error));
  // What `AsyncLocalStorage` does, at a fraction of its cost in Node 20.
  promiseHooks.createHook({
    init: (promise: any) => void (promise.place = current),
    before: (promise: any) => void (current = promise.place ?? NOWHERE),
  });
}
