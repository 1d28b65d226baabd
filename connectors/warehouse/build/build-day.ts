import { addDays } from "../../../schemas/time.ts";
import type { Day } from "../../../schemas/warehouse.ts";
import type { Dataset } from "../engines/engine.ts";
import { damagedFolder, lostChanges } from "../failures.ts";
import { hiddenRows, keyOf, notYetIn, pendingHidings } from "../history/hiding.ts";
import { isWhole } from "../integrity/damage.ts";
import { folderOf } from "../names.ts";
import { dayFolderName, endOfDay } from "../partitions.ts";
import { baseAt, needsResync, outdatedDays } from "../read/base.ts";
import { stateFrom } from "../read/state.ts";
import { tally } from "../read/tally.ts";
import type { Timeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import { selects, snapshotTable, zipperTable } from "../tables.ts";
import type { Builds, BuiltDay } from "./builds.ts";
import { datasetRows, snapshotShape, writeDataset, zipperShape } from "./datasets.ts";
import { zipperQuery } from "./zipper-query.ts";

/**
 * Writes the day's snapshot and the next zipper to new folders, and notes them in `builds`. No reader sees any of it
 * until that is committed. A zipper is made from snapshots, so a table that has only a zipper keeps one, unseen.
 * A day that was built exactly and can no longer be stays as it is.
 */
export async function buildDay(
  store: Store,
  timeline: Timeline,
  builds: Builds,
  day: Day,
  signal?: AbortSignal,
): Promise<void> {
  const { engine, settings, zone } = store;
  const { table, id } = timeline;
  const days = builds.days();
  // The day before may have ended in another time zone.
  const [eve, cut] = [days.get(addDays(day, -1))?.cut ?? endOfDay(zone, addDays(day, -1)), endOfDay(zone, day)];
  const [earlier, wasDamaged] = [days.get(day), builds.damaged.includes(day)];
  builds.damaged = builds.damaged.filter((other) => other !== day);

  const runs = timeline.runsAt(cut);
  const isExact = timeline.isExactAt(cut);
  const state = isExact
    ? await stateFrom(store, timeline, runs, cut, await baseAt(store, timeline, builds, eve))
    : undefined;
  if (isExact && !state && !earlier && (await needsResync(store, timeline, builds))) throw lostChanges(store, id);
  if (!state && earlier && (earlier.total !== null || cut < (table.keptFrom ?? 0))) {
    if (!wasDamaged) return;
    const kept = earlier.snapshot && (await isWhole(store, earlier.snapshot, "bytes")) ? earlier.snapshot : undefined;
    if (kept) await extendZipper(store, timeline, builds, day, kept, signal);
    builds.setDay(day, { ...earlier, snapshot: kept });
    builds.markUnshown(day);
    return;
  }

  let snapshot: Dataset | undefined;
  if (state && (selects(settings.zippers, id) || selects(settings.snapshots, id) || settings.changeRetentionDays)) {
    await store.claim(snapshotTable(table), `the snapshots of ${id}`);
    const parent = `${folderOf(snapshotTable(table))}/${dayFolderName(table.format, day)}`;
    const format = [...days.values()].find((built) => built.snapshot)?.snapshot?.format;
    const order = { parent, shape: snapshotShape(table), format, hidden: state.hidings.map(keyOf) };
    snapshot = await writeDataset(store, table, builds, order, state, signal);
    await extendZipper(store, timeline, builds, day, snapshot, signal);
  }

  const isLost = (each: Day) => timeline.days.get(each)?.lostThroughEpoch !== undefined;
  const isCarried = !snapshot && !isLost(day) && !outdatedDays(timeline, builds).has(addDays(day, -1));
  const carried = isCarried ? totalCarriedOver(timeline, days.get(addDays(day, -1)), cut) : undefined;
  const rows = snapshot
    ? { sql: `SELECT 1 AS one FROM ${engine.dialect.dataset(snapshot)} d`, datasets: [snapshot] }
    : state;
  const { inserted, deleted, total } = await tally(
    store,
    timeline,
    eve,
    cut,
    carried === undefined ? rows : undefined,
    signal,
  );
  await state?.check();
  builds.setDay(day, {
    inserted,
    deleted,
    total: state && carried !== undefined ? carried + inserted - deleted : total,
    complete: !isLost(day) && timeline.exactRanges().some(({ from, through }) => from <= eve + 1 && cut <= through),
    cut,
    lastEpoch: table.lastEpoch,
    commits: timeline.commitsThrough(day),
    snapshot,
  });
  builds.markUnshown(day);
}

async function extendZipper(
  store: Store,
  timeline: Timeline,
  builds: Builds,
  day: Day,
  snapshot: Dataset,
  signal?: AbortSignal,
): Promise<void> {
  const [{ engine, settings }, { table, id, catalog }, { zipper }] = [store, timeline, builds];
  if (!selects(settings.zippers, id) || day < (zipper?.from ?? day)) return;
  await store.claim(zipperTable(table), `the zipper of ${id}`);
  const [parent, shape] = [folderOf(zipperTable(table)), zipperShape(table, settings.zipperColumns)];
  const hidings = pendingHidings(store, catalog, id);
  const rowsOf = (dataset: Dataset, own: typeof shape) =>
    hiddenRows(
      store,
      engine.dialect,
      table,
      notYetIn(dataset.hidden, hidings),
      datasetRows(store, timeline, dataset, own),
      own,
    );
  const earlier = zipper?.dataset ?? builds.imported;
  if (!zipper && earlier && !(await isWhole(store, earlier, "bytes"))) throw damagedFolder(store, earlier.folder);
  const versions = earlier && rowsOf(earlier, shape);
  const hidesKey = hidings.some(({ field }) => table.fields[field].isKey);
  const query = {
    sql: zipperQuery(table, shape, day, rowsOf(snapshot, snapshotShape(table)), versions, zipper?.through, hidesKey),
    datasets: earlier ? [snapshot, earlier] : [snapshot],
  };
  const order = { parent, shape, format: zipper?.dataset.format ?? snapshot.format, hidden: hidings.map(keyOf) };
  const dataset = await writeDataset(store, table, builds, order, query, signal);
  const isOvertaken = async () => (await store.buildLog(table).read()).revision !== builds.revision;
  if (zipper?.dataset.contents && !(await isWhole(store, zipper.dataset, "sizes")) && !(await isOvertaken()))
    throw damagedFolder(store, zipper.dataset.folder);
  builds.zipper = {
    dataset,
    from: zipper?.from ?? day,
    through: zipper && zipper.through > day ? zipper.through : day,
  };
}

/** The total of the day before, if nothing but counted inserts and deletes has changed it since. */
function totalCarriedOver(timeline: Timeline, before: BuiltDay | undefined, cut: number): number | undefined {
  if (!before || before.total === null) return undefined;
  const undisturbed = timeline
    .runsAt(cut)
    .every(([{ id, time, start }]) => start !== "continued" && id <= before.lastEpoch && time <= before.cut);
  return undisturbed ? before.total : undefined;
}
