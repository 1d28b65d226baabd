/** Which days a table has, and building those that are due. */
import { addDays } from "../../../schemas/time.ts";
import type { Day, TableDay } from "../../../schemas/warehouse.ts";
import { BRANCHES } from "../catalog.ts";
import { inParallel } from "../concurrency.ts";
import { damagedFolder, refusalIn } from "../failures.ts";
import { renew, renewedTimeline } from "../history/renew.ts";
import { isWhole } from "../integrity/damage.ts";
import { folderOf, pipelineTableName } from "../names.ts";
import { dayFolderName, endOfDay } from "../partitions.ts";
import { outdatedDays } from "../read/base.ts";
import { readTimeline, readTimelines, type Timeline, wasRewrittenSince } from "../read/timeline.ts";
import { writeText } from "../storage/files.ts";
import type { Store } from "../store.ts";
import { buildDay } from "./build-day.ts";
import type { Builds } from "./builds.ts";
import { compact, expireChanges } from "./compaction.ts";
import { expireSnapshots, SUCCESS_FILE, tryShowBuilds } from "./show.ts";

/** The first day that is missing, if the watermark has passed it. */
function nextDay({ zone }: Store, timeline: Timeline, builds: Builds): Day | undefined {
  const last = [...builds.days().keys()].at(-1);
  const from = timeline.exactRanges().at(0)?.from;
  const day = last ? addDays(last, 1) : from === undefined ? undefined : zone.day(from);
  return day !== undefined && endOfDay(zone, day) <= (timeline.watermark ?? 0) ? day : undefined;
}

async function stateOf(store: Store, timeline: Timeline, day: Day): Promise<TableDay["state"]> {
  const cut = endOfDay(store.zone, day);
  if (timeline.start > cut) return "absent";
  const builds = await store.buildLog(timeline.table).read();
  const built = builds.days().get(day);
  if (built) return builds.unshown.includes(day) ? "ready" : built.total === null ? "skipped" : "built";
  if ((timeline.watermark ?? 0) < cut && timeline.isFollowed) return "late";
  const next = nextDay(store, timeline, builds);
  return next !== undefined && next <= day ? "ready" : "absent";
}

export async function dayStatus(store: Store, day: Day): Promise<TableDay[]> {
  return inParallel(await readTimelines(store), store.settings.maxOpenFiles, async (timeline) => ({
    table: timeline.id,
    state: await stateOf(store, timeline, day),
    watermark: timeline.watermark,
  }));
}

export async function isDayOwed(store: Store, day: Day): Promise<boolean> {
  const catalog = await store.read();
  if (store.index.start > endOfDay(store.zone, day) || (await isDayFinished(store, day))) return false;
  for (const id of catalog.changeTableIds())
    if ((await stateOf(store, await readTimeline(store, id), day)) !== "absent") return true;
  return false;
}

/**
 * Notes the days to build again because the last snapshot or the zipper is damaged, and says whether there are any. For
 * a `repair` it looks at every snapshot, and gives up versions that cannot be made again.
 */
export async function noteDamagedBuilds(store: Store, id: string, isRepair = false): Promise<boolean> {
  const { table } = await readTimeline(store, id);
  const log = store.buildLog(table);
  for (;;) {
    const builds = await log.read();
    const [days, { zipper, imported }, damaged] = [[...builds.days()], builds, new Set(builds.damaged)];
    for (const [day, { snapshot }] of days.filter(([, built]) => built.snapshot).slice(isRepair ? 0 : -1)) {
      if (!(await isWhole(store, snapshot!, "bytes"))) damaged.add(day);
    }
    if (isRepair && imported && !(await isWhole(store, imported, "bytes"))) builds.imported = undefined;
    if (zipper && !(await isWhole(store, zipper.dataset, "bytes"))) {
      if ((await log.read()).revision !== builds.revision) continue;
      const own = days.filter(([day]) => day >= zipper.from);
      const isOnlyCopy = own.some(([, { snapshot, cut }]) => !snapshot && cut < (table.keptFrom ?? 0));
      if (isOnlyCopy && !isRepair) throw damagedFolder(store, zipper.dataset.folder);
      for (const [day] of own) damaged.add(day);
      builds.zipper = undefined;
    }
    builds.damaged = [...damaged].sort();
    if (builds.changes.size === 0 || (await log.tryCommit(builds))) return damaged.size > 0;
  }
}

export async function buildDays(
  store: Store,
  id: string,
  through: Day,
  again: boolean,
  signal?: AbortSignal,
): Promise<Day[]> {
  const log = store.buildLog((await readTimeline(store, id)).table);
  // Damage to old files keeps no new day from being built.
  await renew(store, id, signal).catch(refusalIn);
  return log.builders(store.building, async () => {
    const built: Day[] = [];
    let replaced: Builds["zipper"];
    let isShown = true;
    await noteDamagedBuilds(store, id);
    for (;;) {
      signal?.throwIfAborted();
      const builds = await log.read();
      if (!isShown || builds.unshown.length > 0) {
        isShown = await tryShowBuilds(store, id, log, builds, { spared: replaced?.dataset });
        continue;
      }

      const timeline = await renewedTimeline(store, id, signal);
      const days = builds.days();
      const [next, outdated] = [nextDay(store, timeline, builds), outdatedDays(timeline, builds)];
      const isDue = (day: Day) =>
        builds.damaged.includes(day) ||
        (day <= through && !built.includes(day) && (day === next || outdated.has(day) || (again && day === through)));
      const [day, following] = [...days.keys(), ...(next === undefined ? [] : [next])].filter(isDue);
      if (day === undefined) {
        const last = [...days.keys()].at(-1);
        if (last) await expireChanges(store, id, builds, last);
        if (last) await compact(store, id, last, signal);
        return built;
      }
      replaced = builds.zipper;
      const isOvertaken = () => wasRewrittenSince(store, timeline);
      try {
        await buildDay(store, timeline, builds, day, signal);
      } catch (error) {
        if ((await isOvertaken()) || (await log.read()).revision !== builds.revision) continue;
        throw error;
      }
      expireSnapshots(store, timeline, builds, following && day);
      if (!(await isOvertaken()) && (await log.tryCommit(builds))) built.push(day);
    }
  });
}

const folderOfDay = ({ settings, pipeline }: Store, day: Day): string =>
  `${folderOf(pipelineTableName(settings, pipeline, "days"))}/${dayFolderName(settings, day)}`;

export const isDayFinished = async (store: Store, day: Day): Promise<boolean> =>
  ((await store.files.list(folderOfDay(store, day))) ?? []).includes(SUCCESS_FILE);

/** Also marks the days before that were finished late. */
export async function finishDay(store: Store, last: Day, signal?: AbortSignal): Promise<void> {
  await renew(store, BRANCHES, signal);
  await compact(store, BRANCHES, last, signal);
  const unmarked = [last];
  for (let day = addDays(last, -1); await isDayOwed(store, day); day = addDays(day, -1)) unmarked.unshift(day);
  for (const day of unmarked) await writeText(store.files, `${folderOfDay(store, day)}/${SUCCESS_FILE}`, "");
}
