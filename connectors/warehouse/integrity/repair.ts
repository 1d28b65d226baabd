import { rm } from "node:fs/promises";
import type { Day, Repair } from "../../../schemas/warehouse.ts";
import { buildDays, noteDamagedBuilds } from "../build/days.ts";
import { BRANCHES, type ChangeTable, type DailyTable } from "../catalog.ts";
import { refusalIn } from "../failures.ts";
import { renewDays } from "../history/renew.ts";
import { isTextFile, textToParquet } from "../history/text-files.ts";
import { displayName } from "../names.ts";
import { dayFolder } from "../partitions.ts";
import { needsResync } from "../read/base.ts";
import { readTimeline } from "../read/timeline.ts";
import { checksumOf, contentsOf, sameContents, Surveyor } from "../storage/contents.ts";
import type { Store } from "../store.ts";
import { damagedDays } from "./damage.ts";
import { numberingOf } from "./inventory.ts";
import { setAside, showDayAgain } from "./strays.ts";

/** Reads every file, gives up those that are damaged, and builds again what can be. It deletes no change. */
export async function repair(store: Store, only?: string): Promise<Repair[]> {
  const catalog = await store.readUpgraded();
  const repairs: Repair[] = [];
  for (const id of [BRANCHES, ...(only === undefined ? catalog.changeTableIds() : [only])]) {
    const damaged = await damagedDays(store, id, {}, "bytes");
    const lostDays: Day[] = [];
    for (const day of damaged) if (!(await salvage(store, id, day))) lostDays.push(day);
    if (await renewDays(store, id).then(() => undefined, refusalIn)) {
      for (const [day, { text }] of (await store.read()).days(id)) {
        if (text) damaged.push(day);
        if (text && !(await salvageText(store, id, day))) lostDays.push(day);
      }
      await renewDays(store, id);
    }
    if (id === BRANCHES) {
      if (damaged.length > 0) repairs.push({ table: displayName(catalog.table(id)!), lostDays, needsResync: false });
      continue;
    }

    const log = store.buildLog((await readTimeline(store, id)).table);
    const last = [...(await log.read()).days().keys()].at(-1);
    const isRebuilt = await noteDamagedBuilds(store, id, true);
    if (last && isRebuilt) await buildDays(store, id, last, false);
    const isStuck = await needsResync(store, await readTimeline(store, id), await log.read());
    if (damaged.length > 0 || isRebuilt || isStuck) repairs.push({ table: id, lostDays, needsResync: isStuck });
  }
  return repairs;
}

/** Keeps the day's intact files, and says whether they are all that were committed. */
async function salvage(store: Store, id: string, day: Day): Promise<boolean> {
  const { files } = store;
  const before = await store.read();
  const known = before.table<DailyTable>(id)!;
  const folder = dayFolder(known, day, before.day(id, day));
  for (const name of (await files.sizes(folder)).keys()) {
    const path = `${folder}/${name}`;
    if ((await checksumOf(files, path)) !== numberingOf(path)?.checksum) await setAside(files, known, path);
  }
  let isComplete = false;
  await store.commit(async (catalog) => {
    const [table, entry] = [catalog.table<DailyTable & Partial<ChangeTable>>(id)!, catalog.day(id, day)];
    const found = await contentsOf(files, dayFolder(table, day, entry), "bytes");
    isComplete = sameContents(found, entry);
    if (!isComplete) catalog.setDay(id, day, { ...entry, ...found, lostThroughEpoch: table.lastEpoch ?? 0 });
  });
  await showDayAgain(store, id, day);
  return isComplete;
}

/** The same for the text files of release 0.1.0, which have no checksums and can only be tried. */
async function salvageText(store: Store, id: string, day: Day): Promise<boolean> {
  const [{ files, duckdb }, before] = [store, await store.read()];
  const [table, { folder, ...committed }] = [before.table(id)!, before.day(id, day).text!];
  const survey = () => new Surveyor(files, "sizes").contentsOf(folder, isTextFile);
  for (const name of (await survey()).paths) {
    const [path, trial] = [`${folder}/${name}`, duckdb.scratch.newPath()];
    if (!(await textToParquet(store, [path], table.text!, trial))) await setAside(files, table, path);
    await rm(trial, { force: true });
  }
  const { paths, ...found } = await survey();
  if (sameContents(found, committed)) return true;
  await store.commit(async (catalog) => {
    const [text, lostThroughEpoch] = [{ ...found, folder }, catalog.table(id)!.lastEpoch ?? 0];
    catalog.setDay(id, day, { ...catalog.day(id, day), text, lostThroughEpoch });
  });
  return false;
}
