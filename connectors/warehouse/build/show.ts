import { addDays } from "../../../schemas/time.ts";
import type { Dataset } from "../engines/engine.ts";
import { folderOf, NameTaken } from "../names.ts";
import { dayFolderName, dayOfFolder, spellDay } from "../partitions.ts";
import { readTimeline, type Timeline } from "../read/timeline.ts";
import { writeText } from "../storage/files.ts";
import type { Store } from "../store.ts";
import { selects, snapshotTable, zipperTable } from "../tables.ts";
import { fieldsOf } from "../typing.ts";
import type { BuildLog } from "./build-log.ts";
import type { Builds } from "./builds.ts";
import { showCounts } from "./counts-table.ts";
import { snapshotShape } from "./datasets.ts";

export const SUCCESS_FILE = "_SUCCESS";

/** Takes the snapshots past their retention out of `builds`. The newest and `spared` stay, as later days start from them. */
export function expireSnapshots({ settings }: Store, { id }: Timeline, builds: Builds, spared?: string): void {
  const wanted = selects(settings.snapshots, id) ? settings.snapshotRetentionDays : 1;
  // The changes that are kept are of use only with a snapshot from before them.
  const keptDays = wanted && Math.max(wanted, (settings.changeRetentionDays ?? 0) + 1);
  const days = [...builds.days()].filter(([, { snapshot }]) => snapshot);
  if (keptDays === undefined || days.length === 0) return;
  const firstKept = addDays(days.at(-1)![0], 1 - keptDays);
  for (const [day, built] of days)
    if (day < firstKept && day !== spared) builds.setDay(day, { ...built, snapshot: undefined });
}

/**
 * Points users' tables at what `builds` holds, and removes what they no longer need. False if others have committed
 * meanwhile: what they showed may have been overwritten, so it must all be shown again.
 */
export async function tryShowBuilds(
  store: Store,
  id: string,
  log: BuildLog,
  builds: Builds,
  { spared, isThorough }: { spared?: Dataset; isThorough?: boolean } = {},
): Promise<boolean> {
  const timeline = await readTimeline(store, id);
  const changed = log.isShownInDoubt ? [...builds.days().keys()] : builds.unshown;
  builds.unshown = [];
  await showBuilds(store, timeline, builds, changed);
  await removeLeftovers(store, timeline, builds, isThorough ? undefined : changed, spared);
  log.isShownInDoubt = !(await log.tryCommit(builds));
  return !log.isShownInDoubt;
}

async function showBuilds(store: Store, timeline: Timeline, builds: Builds, changed: string[]): Promise<void> {
  const [{ registry, files, settings }, { id, table }] = [store, timeline];
  const spell = (day: string) => spellDay(table.format, day);
  const days = builds.days();
  const snapshots = new Map(
    [...days].flatMap(([day, { snapshot }]) => (snapshot ? [[spell(day), snapshot] as const] : [])),
  );
  const showsSnapshots = snapshots.size > 0 && (selects(settings.snapshots, id) || builds.shownFields !== undefined);
  if (showsSnapshots) {
    const fields = fieldsOf(snapshotShape(table));
    const [{ format }] = snapshots.values();
    const shown = { ...snapshotTable(table), fields, comment: table.comment, format, partitions: snapshots };
    builds.shownFields = fields;
    await registry.showDatasets(shown, changed.map(spell), () =>
      registry.showCurrent(store, id, builds).catch((error: unknown) => {
        if (!(error instanceof NameTaken)) throw error;
      }),
    );
  }
  // A zipper that is being made anew lacks its later days.
  if (builds.zipper && builds.damaged.length === 0) {
    const { dataset } = builds.zipper;
    await registry.showDatasets({ ...zipperTable(table), ...dataset, comment: table.comment, dataset }, []);
  }

  await showCounts(store, timeline, days);

  for (const day of showsSnapshots ? changed : []) {
    const folder = `${folderOf(snapshotTable(table))}/${dayFolderName(table.format, day)}`;
    if (days.get(day)!.snapshot) await writeText(files, `${folder}/${SUCCESS_FILE}`, "");
  }
}

/**
 * Removes the folders that `builds` does not name and that no builder can still commit, such as those of failed builds.
 * The zipper before the current one stays, for queries that began on it.
 */
async function removeLeftovers(
  { files }: Store,
  { table }: Timeline,
  builds: Builds,
  changed: string[] | undefined,
  spared: Dataset | undefined,
): Promise<void> {
  const days = builds.days();
  const inUse = new Set([...builds.datasets(), spared].map((dataset) => dataset?.folder));
  /** Whether any folder is left. */
  async function sweep(parent: string): Promise<boolean> {
    const versions = ((await files.list(parent)) ?? []).filter((name) => /^r\d+-/.test(name));
    const dead = versions.filter(
      (name) => Number.parseInt(name.slice(1)) < builds.revision && !inUse.has(`${parent}/${name}`),
    );
    for (const name of dead) await files.remove(`${parent}/${name}`);
    return dead.length < versions.length;
  }

  if (builds.zipper) await sweep(folderOf(zipperTable(table)));
  if (![...days.values()].some(({ snapshot }) => snapshot)) return;
  const root = folderOf(snapshotTable(table));
  for (const name of (await files.list(root)) ?? []) {
    const day = dayOfFolder(name);
    const built = day === undefined ? undefined : days.get(day);
    if (!built || (built.snapshot && changed?.includes(day!) === false)) continue;
    if (!(await sweep(`${root}/${name}`))) await files.remove(`${root}/${name}`);
  }
}
