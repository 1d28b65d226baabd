/** Holds the files that a query reads against what was committed. */
import type { Day } from "../../../schemas/warehouse.ts";
import type { Catalog, DailyTable } from "../catalog.ts";
import { inParallel } from "../concurrency.ts";
import type { Dataset } from "../engines/engine.ts";
import { damagedFolder, refusalIn, ReplacedFiles } from "../failures.ts";
import { isOutdated } from "../history/renew.ts";
import { dayFolder, type DayRange, isWithin, type Partition, partitionPath, partitionsOf } from "../partitions.ts";
import { contentsOf, type Depth, sameContents, Surveyor } from "../storage/contents.ts";
import type { Store } from "../store.ts";
import { revisionsOnDisk } from "./inventory.ts";
import { setAsideStrays, showDayAgain } from "./strays.ts";

const DAYS_AT_ONCE = 4;

/**
 * The days whose files are not those that were committed, in order. Safe beside writers. At the depth `bytes`, it also
 * registers again any partition that the engine has lost.
 */
export async function damagedDays(store: Store, id: string, range: DayRange, depth: Depth): Promise<Day[]> {
  const { files, registry } = store;
  let first = await store.read();
  const table = first.table<DailyTable>(id);
  if (!table) return [];
  const onDisk = [...(await revisionsOnDisk(files, table))].filter(([day]) => isWithin(range, day));
  for (const [day, [revision]] of onDisk) {
    if (revision <= (first.day(id, day).revision ?? 0)) continue;
    await setAsideStrays(store, id, table, day).catch(refusalIn);
    first = await store.read();
  }
  const days = new Set([...first.days(id).keys(), ...onDisk.map(([day]) => day)]);

  const surveyor = new Surveyor(files, depth);
  const partitions: Partition[] = [];
  async function damaged(day: Day): Promise<Day[]> {
    const committed = (catalog: Catalog) => ({
      folder: dayFolder(table!, day, catalog.day(id, day)),
      ...catalog.day(id, day),
    });
    for (let expected = committed(first), hasLookedForStrays = false; ;) {
      const found = await surveyor.contentsOf(expected.folder);
      if (sameContents(found, expected)) {
        partitions.push(...partitionsOf(day, found.paths));
        return [];
      }
      const latest = committed(await store.read());
      if (JSON.stringify(latest) !== JSON.stringify(expected)) expected = latest;
      else if (hasLookedForStrays) return [day];
      else {
        await setAsideStrays(store, id, table!, day);
        hasLookedForStrays = true;
      }
    }
  }
  const found = await inParallel([...days].filter((day) => isWithin(range, day)).sort(), DAYS_AT_ONCE, damaged);

  const isAsked = depth === "bytes" && partitions.length > 0 && !table.text;
  const shown = isAsked ? await registry.shownPartitions(table) : undefined;
  const hidden = partitions.filter((partition) => shown?.has(partitionPath(table.format, partition)) === false);
  for (const day of new Set(hidden.map(({ day }) => day))) await showDayAgain(store, id, day);
  return found.flat();
}

export async function refuseDamage(store: Store, id: string, range: DayRange, depth: Depth): Promise<void> {
  const [day] = await damagedDays(store, id, range, depth);
  const catalog = await store.read();
  const table = catalog.table(id)!;
  if (day) throw damagedFolder(store, dayFolder(table, day, catalog.day(id, day)));
  if ([...catalog.days(id)].some(([each, entry]) => isWithin(range, each) && isOutdated(table, entry)))
    throw new ReplacedFiles(id);
}

/** Of a dataset that an earlier release wrote, it is only known that it had files. */
export async function isWhole({ files }: Store, { folder, contents }: Dataset, depth: Depth): Promise<boolean> {
  const found = await contentsOf(files, folder, contents ? depth : "sizes");
  return contents ? sameContents(found, contents) : found.files > 0;
}
