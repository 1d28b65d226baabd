/** Which snapshot a query starts from, and whether all that it needs is there. */
import type { Microseconds } from "../../../schemas/time.ts";
import type { Day } from "../../../schemas/warehouse.ts";
import type { Builds } from "../build/builds.ts";
import { datasetRows, snapshotShape } from "../build/datasets.ts";
import { BRANCHES, type Epoch } from "../catalog.ts";
import type { Dataset } from "../engines/engine.ts";
import { keyOf } from "../history/hiding.ts";
import { isWhole, refuseDamage } from "../integrity/damage.ts";
import { endOfDay, isWithin, zoneOf } from "../partitions.ts";
import type { Depth } from "../storage/contents.ts";
import type { Store } from "../store.ts";
import { daysRead } from "./changes-query.ts";
import { type Base, OVERLAP } from "./state-query.ts";
import { END_OF_TIME, type Timeline } from "./timeline.ts";

export type SnapshotBase = Base & { day: Day; snapshot: Dataset; isShown?: boolean };

/** The built days that changes have reached since they were built. */
export function outdatedDays(timeline: Timeline, builds: Builds): Set<Day> {
  const outdated = new Set<Day>();
  for (const [day, { commits = 0 }] of builds.days()) if (commits !== timeline.commitsThrough(day)) outdated.add(day);
  return outdated;
}

/** The latest snapshot up to `time` that is up to date and whole, and that `accepts` takes. */
export async function baseAt(
  store: Store,
  timeline: Timeline,
  builds: Builds,
  time: Microseconds,
  accepts: (day: Day, snapshot: Dataset) => boolean = () => true,
  depth: Depth = "bytes",
): Promise<SnapshotBase | undefined> {
  const outdated = outdatedDays(timeline, builds);
  const entries = [...timeline.days];
  for (const [day, { snapshot, cut, lastEpoch }] of [...builds.days()].reverse()) {
    if (!snapshot || cut > time || outdated.has(day) || !accepts(day, snapshot)) continue;
    // Its values no longer match those of the changes that would be laid on top of it.
    if (snapshot.hidden?.some((key) => !timeline.table.hidings?.some((hiding) => keyOf(hiding) === key))) continue;
    // It holds a change and lacks one that came before that in the log, so later ones cannot be laid on top of it.
    if (entries.some(([earlier, { cameAfter = 0 }]) => earlier <= day && cameAfter > cut)) continue;
    if (!(await isWhole(store, snapshot, depth))) continue;
    const zone = zoneOf(timeline.table.format);
    const reread = { from: zone.day(cut - 2 * OVERLAP), through: zone.day(cut) };
    const isPartial = entries.some(([each, entry]) => entry.lostThroughEpoch !== undefined && isWithin(reread, each));
    const rows = datasetRows(store, timeline, snapshot, snapshotShape(timeline.table));
    return { rows, cut, lastEpoch, overlap: isPartial ? 0 : OVERLAP, day, snapshot };
  }
}

/** Whether the rows of these shards at `time` depend on changes that `repair` has given up. */
export function isLost(timeline: Timeline, runs: Epoch[][], time: Microseconds, base: Base | undefined): boolean {
  const zone = zoneOf(timeline.table.format);
  const live = runs.filter((run) => run.at(-1)!.start !== "gone");
  const { branches } = daysRead(timeline, undefined, base ? [base.cut, time] : [time]);
  const branchDays = branches ? [...timeline.catalog.days(BRANCHES)] : [];
  if (branchDays.some(([day, entry]) => entry.lostThroughEpoch !== undefined && isWithin(branches!, day))) return true;
  return [...timeline.days].some(([day, { lostThroughEpoch }]) => {
    if (lostThroughEpoch === undefined) return false;
    const end = endOfDay(zone, day);
    const isRead = zone.instant(day) <= time && end > (base?.cut ?? 0);
    return isRead && live.some(([first]) => first.id <= lostThroughEpoch && first.time <= end);
  });
}

/** Whether only a new copy can give the table's present rows. */
export async function needsResync(store: Store, timeline: Timeline, builds: Builds): Promise<boolean> {
  const runs = timeline.runsAt(END_OF_TIME);
  return isLost(timeline, runs, END_OF_TIME, await baseAt(store, timeline, builds, END_OF_TIME));
}

/** Fails unless the files that `changesQuery` reads for these times are those that were committed. */
export async function checkChanges(
  store: Store,
  timeline: Timeline,
  from: Microseconds | undefined,
  cuts: Microseconds[],
  depth: Depth,
): Promise<void> {
  const { changes, branches } = daysRead(timeline, from, cuts);
  await refuseDamage(store, timeline.id, changes, depth);
  if (branches) await refuseDamage(store, BRANCHES, branches, depth);
}
