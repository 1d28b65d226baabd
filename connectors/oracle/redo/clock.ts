import { type Microseconds, TimeZone } from "../../../schemas/time.ts";
import { greatest } from "../../bigints.ts";
import type { Moment } from "../server.ts";

const SECOND = 1e6;
const HOUR = 3600 * SECOND;
/** Redo has whole seconds, and the clocks of a cluster differ a little. */
const WATERMARK_MARGIN = 2 * SECOND;
/** The log writer writes at least every three seconds. */
const SETTLE_TIME = 4 * SECOND;
const KEPT_SAMPLES = 1000;

/** Relates SCNs to time: when a commit happened, and up to when everything has been read. */
export class RedoClock {
  watermark: Microseconds = 0;
  private readonly zone?: TimeZone;
  private offset = "+00:00";
  private samples: (Moment & { upto: bigint })[] = [];
  private lastClock = "";
  private lastTime = 0;

  constructor(serverTimezone: string | undefined) {
    this.zone = serverTimezone ? new TimeZone(serverTimezone) : undefined;
  }

  /** At `moment` the server said that redo was on disk up to `upto`. */
  sample(moment: Moment, upto: bigint): void {
    this.offset = moment.offset;
    // The oldest are kept too: a reader that is far behind reaches those first.
    if (this.samples.push({ ...moment, upto }) > KEPT_SAMPLES) this.samples.splice(KEPT_SAMPLES / 2, 1);
  }

  /** The last SCN that was said to be on disk so long before `now` that an empty answer about it can be trusted. */
  settledScn(now: Microseconds): bigint {
    return this.samples.reduce((scn, { time, upto }) => (time <= now - SETTLE_TIME ? greatest(scn, upto) : scn), 0n);
  }

  /** Every commit up to `scn` has been delivered. */
  passed(scn: bigint): void {
    for (const sample of this.samples) if (sample.scn <= scn) this.reach(sample.time);
    this.samples = this.samples.filter((sample) => sample.scn > scn);
  }

  /** The time of a commit that is being delivered. In an hour that the clock repeats, it is the later one. */
  committedAt(clock: string): Microseconds {
    if (clock === this.lastClock) return this.lastTime;
    const earliest = this.zone?.instant(clock) ?? Date.parse(`${clock.replace(" ", "T")}${this.offset}`) * 1000;
    this.reach(earliest);
    this.lastClock = clock;
    return (this.lastTime = this.zone?.format(earliest + HOUR).startsWith(clock) ? earliest + HOUR : earliest);
  }

  private reach(time: Microseconds): void {
    this.watermark = Math.max(this.watermark, time - WATERMARK_MARGIN);
  }
}
