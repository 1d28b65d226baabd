import { Failure } from "../../../schemas/failure.ts";
import { type Shard, shardName } from "../../../schemas/table.ts";
import type { Microseconds, TimeZone } from "../../../schemas/time.ts";
import type { Catalog } from "../catalog.ts";
import { coverBranch } from "./steps.ts";

/** The commit times of what one shard has written since the last commit, which need not rise with the log. */
export class CommitTimes {
  private earliest = Infinity;
  private latest = 0;
  /** Bounds the steps back in time that were longer than `tolerance`. */
  private readonly back = { from: 0, to: Infinity };
  private earlyBranch?: { epochId: number; prepared: Microseconds };

  constructor(
    private readonly table: string,
    private readonly shard: Shard,
    private readonly tolerance: Microseconds,
  ) {}

  note(time: Microseconds): void {
    this.compare(this.latest, time);
    this.earliest = Math.min(this.earliest, time);
    this.latest = Math.max(this.latest, time);
  }

  /** For an XA branch that was prepared before its rows' epoch began. */
  noteEarlyBranch(epochId: number, prepared: Microseconds): void {
    this.earlyBranch = { epochId, prepared: Math.min(prepared, this.earlyBranch?.prepared ?? prepared) };
  }

  /** Lets builds and queries see which days' snapshots these changes have outdated. */
  record(catalog: Catalog, zone: TimeZone): void {
    const [{ table, back, earlyBranch }, shard] = [this, shardName(this.shard)];
    if (this.earliest < (catalog.table(table)!.keptFrom ?? 0)) {
      throw new Failure({
        kind: "retry",
        message: `A change to ${table} is dated in a day whose changes have just expired.`,
        remedy: "It is delivered again, and stored in the first day that is kept.",
      });
    }
    if (earlyBranch) coverBranch(catalog, table, this.shard, earlyBranch.epochId, earlyBranch.prepared);
    const before = catalog.latestTime(table, shard);
    catalog.setLatestTime(table, shard, Math.max(before, this.latest));
    this.compare(before, this.earliest);
    const first = catalog.day(table, zone.day(this.earliest));
    catalog.setDay(table, zone.day(this.earliest), { ...first, commits: first.commits + 1 });
    if (back.from === 0 || zone.day(back.from) === zone.day(back.to)) return;
    const entry = catalog.day(table, zone.day(back.to));
    catalog.setDay(table, zone.day(back.to), { ...entry, cameAfter: Math.max(entry.cameAfter ?? 0, back.from) });
  }

  private compare(before: Microseconds, time: Microseconds): void {
    if (time >= before - this.tolerance) return;
    this.back.from = Math.max(this.back.from, before);
    this.back.to = Math.min(this.back.to, time);
  }
}
