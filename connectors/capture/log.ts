import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Transaction } from "../../schemas/change.ts";
import type { CaptureSettings } from "../../schemas/config/capture.ts";
import { Failure } from "../../schemas/failure.ts";
import { type Position, positionAt } from "../../schemas/position.ts";
import { slices } from "../../schemas/slices.ts";
import type { Start } from "../../schemas/source.ts";
import type { TableName } from "../../schemas/table.ts";
import { durationMilliseconds, type Microseconds, TimeZone } from "../../schemas/time.ts";
import { afterRowsOf, commitHex, commitOf, formatHex, formatPoint, type Place } from "./points.ts";
import type { Bind, CaptureServer, Clock, Commit } from "./server.ts";
import { failedBecause } from "./session.ts";
import { spellDatetime } from "./spelling.ts";
import { buildQuery, quoteTable, reference, select } from "./sql.ts";

/** How far a commit's time may lie after the commit, by rounding and by the tick of the server's clock. */
export const CLOCK_TICK: Microseconds = 20_000;
/** A commit gets its time a moment before it gets its place in the log. */
export const COMMIT_MARGIN: Microseconds = 1e6;

const QUARTER_HOUR: Microseconds = 15 * 60e6;
const COMMITS_AT_ONCE = 5000;
const PROBES_AT_ONCE = 100;

export interface Progress {
  log: string;
  captured: Commit | undefined;
  /** All that was committed before this is at or before `captured`. 0 until known. */
  settled: Microseconds;
  now: Microseconds;
  /** Of the server's clock from UTC. */
  offset: Microseconds;
}

export interface Head extends Progress {
  captured: Commit;
}

const fractionOf = (clock: Clock): Microseconds => Number(clock.slice(20, 26).padEnd(6, "0"));
const asIfUtc = (clock: Clock): Microseconds =>
  Date.parse(`${spellDatetime(clock, 0).replace(" ", "T")}Z`) * 1000 + fractionOf(clock);

/** The commits that the capture program has written out, and their times. */
export class CaptureLog {
  private readonly zone: TimeZone | undefined;
  private cachedSecond = "";
  private cachedInstant = 0;

  constructor(
    readonly server: CaptureServer,
    readonly source: string,
    readonly settings: CaptureSettings,
  ) {
    this.zone = settings.serverTimezone === undefined ? undefined : new TimeZone(settings.serverTimezone);
  }

  async progress(): Promise<Progress> {
    const { log, captured, settled, now: clock, utcNow } = await this.server.progress();
    const offset = Math.round((asIfUtc(clock) - asIfUtc(utcNow)) / QUARTER_HOUR) * QUARTER_HOUR;
    if (this.zone && this.zone.format(asIfUtc(clock) - offset).slice(0, 19) !== clock.slice(0, 19)) {
      throw new Failure({
        kind: "stop",
        message: `The server's clock reads ${clock.slice(0, 16)} at ${utcNow.slice(0, 16)} UTC, which is not the time in ${this.zone.name}.`,
        remedy: "Set `serverTimezone` to the time zone of the server's operating system.",
      });
    }
    const now = this.instant(clock, offset);
    // A time in the future was noted before the clock was set back, and proves nothing.
    const times = settled.map((time) => this.instant(time, offset)).filter((time) => time <= now + CLOCK_TICK);
    const id = createHash("sha256").update(log).digest("hex").slice(0, 8);
    return { log: id, captured, settled: Math.max(0, ...times), now, offset };
  }

  /** Waits until capture has passed the moment of the call, for as long as it moves. */
  async head(): Promise<Head> {
    let progress = await this.progress();
    const called = progress.now;
    let deadline = this.deadline();
    while (progress.captured === undefined || progress.settled <= called + CLOCK_TICK) {
      await this.pause(deadline);
      const previous = progress;
      progress = await this.progress();
      if (progress.now < called - CLOCK_TICK) return this.head();
      if (progress.captured !== previous.captured || progress.settled > previous.settled) deadline = this.deadline();
    }
    return progress as Head;
  }

  deadline(): number {
    return performance.now() + durationMilliseconds(this.settings.captureTimeout);
  }

  /** Between two looks at something that capture must bring about by the deadline. */
  async pause(deadline: number): Promise<void> {
    if (performance.now() < deadline) return sleep(this.settings.pollMilliseconds);
    throw new Failure({
      kind: "retry",
      message: `${this.server.product}'s capture has shown no progress for ${this.settings.captureTimeout}.`,
      remedy: this.server.stalledRemedy,
    });
  }

  /** The times of the first commits of a range, in order, by their hex. `through` is how far they are complete. */
  async commits({ offset }: Progress, after: Commit, through: Commit, limit = COMMITS_AT_ONCE) {
    const times = new Map<string, Microseconds>();
    if (through <= after) return { times, through: after };
    const { dialect, commitTimes, pool } = this.server;
    const { rows } = await pool.page(
      buildQuery(dialect, (bind) =>
        select({
          columns: [dialect.hex(commitTimes.commit), commitTimes.clock],
          from: commitTimes.table,
          where: this.within(commitTimes.commit, after, through, bind),
          order: { by: [commitTimes.commit], limit },
        }),
      ),
    );
    for (const [hex, clock] of rows as string[][]) times.set(hex, this.instant(clock, offset));
    return { times, through: rows.length === limit ? commitOf(rows[limit - 1][0] as string) : through };
  }

  /** The commit just before the first one with a later time. All that had committed by `time` lies at or before it. */
  async lastCommitBy(time: Microseconds, from: Commit, progress: Progress): Promise<Commit> {
    const { captured = from } = progress;
    let last = from;
    while (last < captured) {
      const { times, through } = await this.commits(progress, last, captured);
      for (const [hex, committed] of times) {
        if (committed > time) return last;
        last = commitOf(hex);
      }
      last = through;
    }
    return last;
  }

  /** Those of the tables whose change tables may have rows in the range. One query asks about many. */
  async changed<Table>(tables: Table[], changeTableOf: (table: Table) => TableName, after: Commit, through: Commit) {
    const { dialect, commitColumn, pool } = this.server;
    const changed: Table[] = [];
    for (const group of after < through ? slices(tables, PROBES_AT_ONCE) : []) {
      const probe = (bind: Bind, table: Table, index: number) => {
        const where = this.within(reference(dialect, commitColumn), after, through, bind);
        const rows = select({ columns: ["1"], from: quoteTable(dialect, changeTableOf(table)), where });
        return `SELECT ${index}${dialect.noTable} WHERE EXISTS (${rows})`;
      };
      try {
        const { rows } = await pool.page(
          buildQuery(dialect, (bind) => group.map((table, index) => probe(bind, table, index)).join(" UNION ALL ")),
        );
        changed.push(...rows.map(([index]) => group[index as number]));
      } catch (error) {
        // Reading them one by one will say which is denied.
        if (!failedBecause(error, "denied")) throw error;
        changed.push(...group);
      }
    }
    return changed;
  }

  within(column: string, after: Commit, through: Commit, bind: Bind): string[] {
    return [`${column} > ${bind(this.bytes(after))}`, `${column} <= ${bind(this.bytes(through))}`];
  }

  private bytes(commit: Commit): Buffer {
    return Buffer.from(commitHex(commit, this.server.commitDigits), "hex");
  }

  /** `time` is one after which all that follows the place was committed. */
  position(log: string, place: Place, time: Microseconds): Position {
    const { prunesByAge, commitDigits } = this.server;
    return positionAt(formatPoint({ log, place, time: prunesByAge ? time : undefined }, commitDigits));
  }

  /** `hex` is the commit's, if that is at hand. */
  transaction(commit: Commit, time: Microseconds, hex = commitHex(commit, this.server.commitDigits)): Transaction {
    return { source: this.source, eventId: formatHex(hex, this.server.commitDigits), seqno: `${commit}`, time };
  }

  start(log: string, commit: Commit, time: Microseconds): Start {
    return { position: this.position(log, afterRowsOf(commit), time), transaction: this.transaction(commit, time) };
  }

  private instant(clock: Clock, offset: Microseconds): Microseconds {
    const second = clock.slice(0, 19);
    if (second !== this.cachedSecond) {
      this.cachedSecond = second;
      this.cachedInstant = this.zone?.instant(spellDatetime(second, 0)) ?? asIfUtc(second);
    }
    return this.cachedInstant + fractionOf(clock) - (this.zone ? 0 : offset);
  }
}
