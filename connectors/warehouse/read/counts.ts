import { addDays } from "../../../schemas/time.ts";
import type { Day, Movement, TableCounts } from "../../../schemas/warehouse.ts";
import { inParallel } from "../concurrency.ts";
import { renewedTimeline } from "../history/renew.ts";
import { endOfDay } from "../partitions.ts";
import type { Store } from "../store.ts";
import { outdatedDays } from "./base.ts";
import { stateAt } from "./state.ts";
import { type Tally, tally } from "./tally.ts";
import { readTimelines, type Timeline } from "./timeline.ts";

const QUERIES_AT_ONCE = 2;

/** Of the tables that are known up to some time of the day. Built days are looked up; the others are counted now. */
export async function counts(store: Store, day: Day, only?: string, signal?: AbortSignal): Promise<TableCounts[]> {
  const [eve, end] = [endOfDay(store.zone, addDays(day, -1)), endOfDay(store.zone, day)];
  await store.readUpgraded();
  const known = (await readTimelines(store, only)).filter(
    ({ watermark = 0, start }) => watermark > eve && start <= end,
  );
  return inParallel(known, QUERIES_AT_ONCE, async ({ id }) =>
    countsOf(store, await renewedTimeline(store, id, signal), day, signal),
  );
}

async function countsOf(store: Store, timeline: Timeline, day: Day, signal?: AbortSignal): Promise<TableCounts> {
  const { zone } = store;
  const through = Math.min(endOfDay(zone, day), timeline.watermark!);
  const firstOfMonth = `${day.slice(0, 8)}01`;
  const builds = await store.buildLog(timeline.table).read();
  const [firstOutdated] = outdatedDays(timeline, builds);
  const days = new Map([...builds.days()].filter(([built]) => firstOutdated === undefined || built < firstOutdated));
  const eveOf = (day: Day) => days.get(addDays(day, -1))?.cut ?? endOfDay(zone, addDays(day, -1));
  const builtBefore = [...days].filter(([built]) => built >= firstOfMonth && built < day);
  const earlier: Tally[] = builtBefore.map(([, built]) => built);

  let own: Tally | undefined = days.get(day);
  if (!own) {
    const state = await stateAt(store, timeline, timeline.runsAt(through), through);
    const counted = builtBefore.at(-1)?.[1].cut ?? eveOf(firstOfMonth);
    if (Math.max(counted, timeline.start - 1) < eveOf(day))
      earlier.push(await tally(store, timeline, counted, eveOf(day), undefined, signal));
    own = await tally(store, timeline, eveOf(day), through, timeline.isExactAt(through) ? state : undefined, signal);
    await state?.confirm();
  }
  const since = (first: Day, tallies: Tally[]): Movement => ({
    ...sum(tallies),
    exact: timeline.hasAllChanges(eveOf(first), through),
  });
  const month = since(firstOfMonth, [...earlier, own]);
  return { table: timeline.id, through, ...since(day, [own]), total: own.total, month };
}

function sum(tallies: Tally[]): Omit<Movement, "exact"> {
  const inserted = tallies.reduce((rows, tally) => rows + tally.inserted, 0);
  const deleted = tallies.reduce((rows, tally) => rows + tally.deleted, 0);
  return { inserted, deleted, net: inserted - deleted };
}
