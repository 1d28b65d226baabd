import type { Microseconds } from "../../../schemas/time.ts";
import { notAhead, workerTime } from "../../../schemas/clock.ts";
import type { Access } from "../access.ts";
import { type FilePlace, isAtOrAfter } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import type { Branches } from "./branches.ts";
import type { GroupHeader } from "./group-header.ts";
import type { Transactions } from "./transactions.ts";

const SAMPLE_MILLISECONDS = 700;
/** A commit takes its time a moment before it is written to the log. */
const CLOCK_MARGIN: Microseconds = 1_000_000;

interface Sample {
  /** The server's, unless that is in the future. */
  clock: Microseconds;
  isPrimary: boolean;
  end: FilePlace;
  /** Listed only while some branch's prepare time is unknown. */
  prepared: string[];
}

/** The time up to which one reader has read every commit. */
export class Watermark {
  private time: Microseconds = 0;
  private reported: Microseconds = 0;
  private newest!: Sample;
  /** The oldest sample whose end has not been read yet. */
  private awaited: Sample | undefined;
  /** Branches that were already prepared when the reader opened, and whose prepare it has not read. */
  private earlyBranches: string[] = [];
  private sampledAt = 0;
  private failure: unknown;

  private constructor(
    private readonly log: ServerLog,
    private readonly access: Access,
  ) {}

  static async open(log: ServerLog, access: Access): Promise<Watermark> {
    const watermark = new Watermark(log, access);
    watermark.earlyBranches = await watermark.undecided();
    await watermark.sample();
    return watermark;
  }

  /** Begins a new sample if one is due, and throws if the last one failed. */
  refresh(): void {
    if (this.failure) throw this.failure;
    if (performance.now() - this.sampledAt < SAMPLE_MILLISECONDS) return;
    this.sampledAt = Infinity;
    this.sample().catch((error: unknown) => (this.failure = error));
  }

  /** The next commit may have the same time. A time in whole seconds is one that the client may have set. */
  pass(header: GroupHeader): void {
    const { clock, end } = this.newest;
    let time = header.timeIsExact ? header.time : Math.min(header.time, clock);
    const least = header.time - this.access.clockTolerance;
    if (least > clock && least > workerTime()) {
      // Of such a commit, it is known only whether it came after the sample.
      time = isAtOrAfter(header, end) ? clock - CLOCK_MARGIN : 0;
    }
    this.time = Math.max(this.time, time - 1);
  }

  /** Whether the log is known to go on after the place. */
  endsAfter(place: FilePlace): boolean {
    return !isAtOrAfter(place, this.newest.end);
  }

  at({ progress, prepared }: Transactions, branches: Branches): Microseconds {
    for (const sample of [this.awaited, this.newest]) {
      if (!sample || !isAtOrAfter(progress.place, sample.end)) continue;
      if (this.access.idleWatermark && sample.isPrimary) this.time = Math.max(this.time, sample.clock - CLOCK_MARGIN);
      this.earlyBranches = this.earlyBranches.filter((name) => sample.prepared.includes(name) && !prepared.has(name));
      this.awaited = undefined;
    }
    let { time } = this;
    for (const name of this.earlyBranches) {
      const { prepareTime = 0, tables = null } = this.access.oldBranches.find(name) ?? {};
      if (branches.followsAny(tables)) time = Math.min(time, prepareTime - 1);
    }
    for (const { prepareTime } of branches.holding) time = Math.min(time, prepareTime - 1);
    return (this.reported = Math.max(this.reported, time));
  }

  private async undecided(): Promise<string[]> {
    const names = await this.log.preparedBranches();
    this.access.oldBranches.keepOnly(names);
    return names;
  }

  /** The clock first: all that committed before it then lies before the end. */
  private async sample(): Promise<void> {
    const { log } = this;
    const { now, isPrimary } = await log.clock();
    const clock = notAhead(now, this.access.clockTolerance);
    const prepared = this.earlyBranches.length > 0 ? await this.undecided() : [];
    const end = await log.end();
    // The server leaves a log connection waiting in a file that it has deleted.
    if (this.newest && !isAtOrAfter(end, this.newest.end))
      throw new Error("The binary log was reset while it was read.");
    this.newest = { clock, isPrimary, prepared, end };
    this.awaited ??= this.newest;
    this.sampledAt = performance.now();
  }
}
