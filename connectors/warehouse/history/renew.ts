/** Brings files of an earlier form up to the table's, so that every engine reads them all alike. */
import type { Failure } from "../../../schemas/failure.ts";
import { BRANCHES, type DailyTable, type DayEntry } from "../catalog.ts";
import { refusalIn } from "../failures.ts";
import { setAsideStrays } from "../integrity/strays.ts";
import { readTimeline, type Timeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import { beginPublication } from "../write/publication.ts";
import { rewriteBuilds } from "./rewrite-builds.ts";
import { removeReplacedDays, type Rewriting, tryRewriteDay } from "./rewrite-day.ts";

export const isOutdated = (table: DailyTable, entry: DayEntry): boolean =>
  entry.text !== undefined || (entry.files > 0 && entry.form! < table.form);

/** Rewrites each day that `isDue` picks, newest first. It goes on past a damaged day, and then gives the failure. */
export async function rewriteDays(
  store: Store,
  id: string,
  isDue: (day: string, entry: DayEntry, table: DailyTable) => boolean,
  how: Rewriting = {},
): Promise<Failure | undefined> {
  let damage: Failure | undefined;
  const first = await store.read();
  const table = first.table<DailyTable>(id);
  for (const [day, entry] of table ? [...first.days(id)].reverse() : []) {
    if (!isDue(day, entry, table!)) continue;
    try {
      await store.inTurn("rewrite", id, async () => {
        await setAsideStrays(store, id, table!, day);
        for (;;) {
          how.signal?.throwIfAborted();
          const catalog = await store.read();
          if (!isDue(day, catalog.day(id, day), catalog.table(id)!) || (await tryRewriteDay(store, id, day, how)))
            return;
        }
      });
      if (!store.registry.sparesReplacedFiles) await removeReplacedDays(store, id);
    } catch (error) {
      damage = refusalIn(error);
    }
  }
  return damage;
}

/** It gives the failure of a day that is damaged, which only a query that needs that day must fail with. */
export async function renewDays(store: Store, id: string, signal?: AbortSignal): Promise<Failure | undefined> {
  const hasText = (await store.readUpgraded()).table<DailyTable>(id)?.text;
  const damage = await rewriteDays(store, id, (_, entry, table) => isOutdated(table, entry), { signal });
  if (!hasText) return damage;
  if (damage) throw damage;
  const folder = `${store.folder}/rewrites/${crypto.randomUUID()}`;
  await beginPublication(store.files, folder);
  await store.commit(async (catalog) => {
    catalog.setTable(id, { ...catalog.table<DailyTable>(id)!, text: undefined });
    if (id !== BRANCHES) catalog.askFor("show", id);
    return { folder, redefined: [id], files: [] };
  });
  if (!store.registry.sparesReplacedFiles) await removeReplacedDays(store, id);
}

/** For queries, which read only days of the present form. */
export async function renewedTimeline(store: Store, id: string, signal?: AbortSignal): Promise<Timeline> {
  const catalog = await store.readUpgraded();
  for (const each of [id, BRANCHES]) if (catalog.due("renew").has(each)) await renewDays(store, each, signal);
  return readTimeline(store, id);
}

/** Does all that the table's chore `renew` asks for, if it has one. */
export async function renew(store: Store, id: string, signal?: AbortSignal): Promise<void> {
  for (let due; (due = (await store.readUpgraded()).due("renew").get(id));) {
    const damage = await renewDays(store, id, signal);
    if (id !== BRANCHES) await rewriteBuilds(store, id, { signal });
    if (damage) throw damage;
    if ((await store.read()).table(id)!.hidings) await removeReplacedDays(store, id);
    const { token } = due;
    await store.commit(async (catalog) => {
      if (catalog.due("renew").get(id)?.token !== token) return;
      const { hidings, ...table } = catalog.table(id)!;
      catalog.setTable(id, table);
      catalog.setDue("renew", id, undefined);
      if (id !== BRANCHES) catalog.askFor("show", id);
    });
  }
}
