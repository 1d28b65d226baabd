import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type FailureReport, reportOf } from "../../schemas/failure.ts";
import { type Delivery, type Outcome, retryMilliseconds } from "../../schemas/lifecycle.ts";
import type { Shard } from "../../schemas/table.ts";
import { noProgress, type Progress, type WorkReport } from "../../schemas/work.ts";
import type { Stream } from "./stream.ts";

/** How long a shard that must leave waits for a commit, before the work in hand is given up. */
const PATIENCE_MILLISECONDS = 1500;
/** Work that ran this long before it failed, like a stream that delivered rows, is tried again as if it had never failed. */
const HEALTHY_MILLISECONDS = 60_000;

/** One shard, and what remains to be done for it. */
export interface Entry {
  readonly name: string;
  readonly shard: Shard;
  /** As its table last said. Absent for a shard that has only been announced. */
  delivery?: Delivery;
  need: "nothing" | "copy" | "catch-up" | "main" | "forget";
  task?: Task;
  /** Its task took it on for a need that has passed. */
  mustLeave?: boolean;
  /** The last one for this generation of the delivery. */
  answer?: Outcome;
  watermark?: number;
  /** The `shardName` of a linked table that holds it up. */
  waitsFor?: string;
}

export interface TaskHost {
  work(task: Task, progress: Progress, signal: AbortSignal): Promise<void>;
  /** Shows the progress until the returned function is called. */
  watch(progress: Progress): (failure?: FailureReport) => void;
  /** Whether some of the task's shards have taken the blame, so that the others can go on at once. */
  blame(task: Task, failure: FailureReport): boolean;
  /** It has left its task, or with `task` still set, will leave before anything more is written for it. */
  left(entry: Entry): void;
  idle(): void;
}

/** Work on some shards through one writer. It is tried again for as long as it has any. */
export class Task {
  readonly entries = new Set<Entry>();
  /** Those that it has been told to let go. Linked shards are told together, and so leave at one position. */
  readonly dismissed = new Set<Entry>();
  private progress: Progress | undefined;
  private failure: FailureReport | undefined;
  stream: Stream | undefined;
  /** False once an attempt has ended in order. */
  mayHoldOthers = true;
  running: Promise<void> | undefined;
  private attempt: AbortController | undefined;
  private patience: NodeJS.Timeout | undefined;

  constructor(
    readonly owner: string,
    private readonly host: TaskHost,
    private readonly ended: AbortSignal,
  ) {
    ended.addEventListener("abort", () => this.attempt?.abort());
  }

  /** Undefined while it is idle. A stream that has read the log is past its last failure. */
  get report(): WorkReport | undefined {
    const { progress, failure, attempt } = this;
    return progress && { progress, failure: attempt && progress.position ? undefined : failure };
  }

  get staying(): Entry[] {
    return [...this.entries].filter((entry) => !this.dismissed.has(entry));
  }

  add(entries: Entry[]): void {
    for (const entry of entries) this.entries.add(Object.assign(entry, { task: this }));
    this.stream?.regroupSoon();
    this.running ??= this.run();
  }

  dismiss(entry: Entry): void {
    if (!this.attempt) return this.remove(entry);
    this.dismissed.add(entry);
    this.stream?.regroupSoon();
    this.patience ??= setTimeout(() => this.losePatience(), PATIENCE_MILLISECONDS);
  }

  remove(entry: Entry): void {
    this.entries.delete(entry);
    this.dismissed.delete(entry);
    const watermark = (this.stream && this.progress?.watermark) || entry.watermark;
    this.host.left(Object.assign(entry, { task: undefined, mustLeave: false, watermark }));
  }

  /** Another table's ALTER may take hours, and is left to finish. */
  private losePatience(): void {
    this.patience = undefined;
    const leaving = [...this.dismissed];
    if (leaving.length === 0) return;
    const isSafe =
      leaving.length < this.entries.size && leaving.every(({ name }) => this.stream?.mayWrite(name) === false);
    if (!isSafe) return this.attempt?.abort();
    for (const entry of leaving) this.host.left(Object.assign(entry, { watermark: this.progress?.watermark }));
  }

  private async run(): Promise<void> {
    for (let failures = 0; this.entries.size > 0 && !this.ended.aborted;) {
      failures = await this.tryOnce(failures);
      await sleep(retryMilliseconds(failures), undefined, { signal: this.ended }).catch(() => {});
    }
    this.running = this.progress = this.failure = undefined;
    this.host.idle();
  }

  /** Gives the new number of failures in a row for which no shard was to blame. */
  private async tryOnce(failures: number): Promise<number> {
    const began = performance.now();
    const { signal } = (this.attempt = new AbortController());
    setMaxListeners(0, signal);
    const progress = (this.progress = { ...noProgress(), watermark: this.progress?.watermark });
    const unwatch = this.host.watch(progress);
    let failure: FailureReport | undefined;
    try {
      await this.host.work(this, progress, signal);
      this.mayHoldOthers = false;
    } catch (error) {
      this.mayHoldOthers = true;
      if (!signal.aborted) failure = reportOf(error);
    }
    unwatch(failure);
    this.attempt = undefined;
    const isToRetry = failure !== undefined && !this.host.blame(this, failure);
    this.failure =
      isToRetry && failure?.kind !== "superseded" ? { ...failure!, kind: "retry", shards: undefined } : undefined;
    for (const entry of this.dismissed) this.remove(entry);
    const wasHealthy = (this.stream && progress.rows > 0) || performance.now() - began > HEALTHY_MILLISECONDS;
    this.stream = undefined;
    return !isToRetry ? 0 : wasHealthy ? 1 : failures + 1;
  }
}
