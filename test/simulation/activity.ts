/** An activity as Temporal's server sees it: its attempts, their heartbeats and their timeouts. */
import { ActivityCancelledError, ActivityNotFoundError } from "@temporalio/client";
import * as common from "@temporalio/common";
import type { Execution, Poller } from "./temporal.ts";
import { copied, NOWHERE, type Place, world } from "./world.ts";

const DURATIONS: Record<string, number> = {};
const UNITS = { ms: 1, s: 1000, days: 86_400_000 };
export const millisecondsOf = (duration?: number | string) =>
  typeof duration === "string"
    ? (DURATIONS[duration] ??= parseInt(duration) * UNITS[duration.replace(/[\d ]/g, "")])
    : duration;

export class Activity {
  readonly result: Promise<unknown>;
  attempt: Attempt | undefined;
  isCancelled = false;
  private attempts = 0;
  private isOver = false;
  private hasWaited = false;
  private resolve!: (value: unknown) => void;
  private reject!: (error: unknown) => void;

  constructor(
    readonly execution: Execution,
    readonly name: string,
    readonly given: unknown[],
    readonly options: any,
  ) {
    this.result = new Promise((resolve, reject) => ((this.resolve = resolve), (this.reject = reject)));
    this.limit("SCHEDULE_TO_CLOSE", options.scheduleToCloseTimeout, () => true);
    if (world.isSlow()) world.after(world.latency(), () => this.dispatch(), NOWHERE);
    else this.dispatch();
  }

  dispatch(): void {
    const { execution, options } = this;
    if (this.isOver || this.attempt || execution.status !== "RUNNING") return;
    const poller = execution.temporal.pollerFor(options.taskQueue ?? "tunnel", () => this.dispatch());
    if (poller) this.attempt = new Attempt(this, poller);
    else if (!this.hasWaited) this.limit("SCHEDULE_TO_START", options.scheduleToStartTimeout, () => !this.attempt);
    this.hasWaited = true;
  }

  cancel(): void {
    if (this.isOver) return;
    this.isCancelled = true;
    if (this.attempt && this.options.cancellationType === "WAIT_CANCELLATION_COMPLETED") this.attempt.beatAtLast();
    else this.finish(undefined, new common.CancelledFailure("Cancelled"));
  }

  finish(value: unknown, cause?: Error): void {
    const { name, execution } = this;
    [this.isOver, this.attempt] = [true, undefined];
    if (world.isTraced) world.note(`${name} of ${execution.workflowId} ends`, cause?.message ?? value);
    const failure = cause && new common.ActivityFailure("Activity failed", name, "", undefined as any, "", cause);
    execution.activate(() => (failure ? this.reject(failure) : this.resolve(value)));
  }

  fail(cause: Error & { nonRetryable?: boolean }): void {
    const isLast = this.options.retry.maximumAttempts === 1 || cause.nonRetryable || this.isCancelled;
    if (isLast) return this.finish(undefined, cause);
    this.attempt = undefined;
    world.after(Math.min(200 * 2 ** this.attempts++, 5000), () => this.dispatch(), NOWHERE);
  }

  limit(type: string, duration: string | number | undefined, applies: () => boolean): void {
    if (!(millisecondsOf(duration)! < 1e9)) return;
    const expire = () =>
      !this.isOver && applies() && this.fail(new common.TimeoutFailure(type, undefined, type as any));
    world.after(millisecondsOf(duration)!, expire, NOWHERE);
  }
}

/** Also the `Context` of its code, and its task token. */
export class Attempt {
  readonly info;
  private readonly place: Place;
  private readonly ending = new AbortController();
  private heardAt = world.now;
  private hasReturned = false;
  private isBeating = world.isDeep;

  constructor(
    private readonly activity: Activity,
    private readonly poller: Poller,
  ) {
    this.info = { activityType: activity.name, taskToken: this, taskQueue: "tunnel" };
    this.place = { process: poller.process, activity: this };
    const { heartbeatTimeout, startToCloseTimeout } = activity.options;
    if (heartbeatTimeout) world.after(heartbeatTimeout, () => this.watch(heartbeatTimeout), NOWHERE);
    activity.limit("START_TO_CLOSE", startToCloseTimeout, () => this.isCurrent);
    world.after(world.latency(), () => this.run(), this.place);
  }

  get cancellationSignal(): AbortSignal {
    return this.ending.signal;
  }

  get cancelled(): Promise<never> {
    const { signal } = this.ending;
    return new Promise((_, reject) =>
      signal.aborted ? reject(signal.reason) : signal.addEventListener("abort", () => reject(signal.reason)),
    );
  }

  /** An activity hears that it is cancelled, or given up, only in the reply to a heartbeat. */
  heartbeat(): void {
    this.sendHeartbeat().catch((error: unknown) => {
      if (error instanceof ActivityNotFoundError || error instanceof ActivityCancelledError)
        this.ending.abort(new common.CancelledFailure("Cancelled"));
    });
  }

  sendHeartbeat(): Promise<void> {
    return world.call(() => {
      if (!this.isCurrent) throw new ActivityNotFoundError("Not found");
      this.heardAt = world.now;
      if (this.activity.isCancelled) throw new ActivityCancelledError("Cancelled");
    });
  }

  /** A thin activity counts as beating while its process runs. Only those heartbeats are sent whose reply is news. */
  beatAtLast(): void {
    const beat = () => {
      if (this.hasReturned || this.ending.signal.aborted) return;
      this.heartbeat();
      world.after(500, beat);
    };
    if (!this.isBeating) world.after(0, () => world.after(world.dice.below(500), beat), this.place);
    this.isBeating = true;
  }

  private get isCurrent(): boolean {
    return this.activity.attempt === this && this.activity.execution.status === "RUNNING";
  }

  private watch(timeout: number): void {
    const { process } = this.poller;
    if (!world.isDeep) this.heardAt = Math.max(this.heardAt, process.isSilent ? process.silentSince : world.now);
    const left = this.heardAt + timeout - world.now;
    if (this.isCurrent && left > 0) return void world.after(left, () => this.watch(timeout), NOWHERE);
    if (this.isCurrent) this.activity.fail(new common.TimeoutFailure("HEARTBEAT", undefined, "HEARTBEAT"));
    if (!this.hasReturned) this.beatAtLast();
  }

  private run(): void {
    const { activity } = this;
    const { name, execution, given } = activity;
    if (world.isTraced) world.note(`${name} of ${execution.workflowId} begins`, given);
    this.poller.activities[name](...(activity.options.retry.maximumAttempts === 1 ? given : given.map(copied))).then(
      (value: unknown) => {
        const result = copied(value);
        this.report(() => activity.finish(result));
      },
      (error: unknown) =>
        this.report(() =>
          activity.fail(error instanceof common.TemporalFailure ? error : common.ApplicationFailure.fromError(error)),
        ),
    );
  }

  private report(outcome: () => void): void {
    this.hasReturned = true;
    if (this.poller.process.isSilent || world.isSlow()) world.after(world.latency(), () => this.isCurrent && outcome());
    else if (this.isCurrent) outcome();
  }
}
