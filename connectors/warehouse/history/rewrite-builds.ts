/** Does to snapshots and zippers what `rewrite-day.ts` does to changes. */
import type { Builds } from "../build/builds.ts";
import { datasetRows, snapshotShape, writeDataset, zipperShape } from "../build/datasets.ts";
import { tryShowBuilds } from "../build/show.ts";
import { allRows, type Dataset } from "../engines/engine.ts";
import { damagedFolder } from "../failures.ts";
import { isWhole } from "../integrity/damage.ts";
import { readTimeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import { type Shape, subquery } from "../typing.ts";
import { keyOf } from "./hiding.ts";
import type { Rewriting } from "./rewrite-day.ts";

/**
 * Brings each to the table's present form. It ends with a commit, so no build that began before it can add one that
 * it has not seen. A damaged one is left as it is, and is the failure that this ends with.
 */
export async function rewriteBuilds(store: Store, id: string, { without, signal }: Rewriting = {}): Promise<void> {
  const { engine } = store;
  const log = store.buildLog((await readTimeline(store, id)).table);
  const [done, damaged] = [new Set<string>(), new Set<string>()];

  async function tryNext(builds: Builds): Promise<"finished" | void> {
    const timeline = await readTimeline(store, id);
    const { table } = timeline;
    const zipped = zipperShape(table, store.settings.zipperColumns);
    const places: [Dataset | undefined, Shape, (next: Dataset) => void][] = [
      ...Array.from(builds.days(), ([day, built]): (typeof places)[number] => [
        built.snapshot,
        snapshotShape(table),
        (snapshot) => {
          builds.setDay(day, { ...built, snapshot });
          builds.markUnshown(day);
        },
      ]),
      [builds.zipper?.dataset, zipped, (dataset) => (builds.zipper = { ...builds.zipper!, dataset })],
      [builds.imported, zipped, (dataset) => (builds.imported = dataset)],
    ];
    for (const [dataset, shape, replace] of places) {
      if (!dataset || done.has(dataset.folder)) continue;
      const isOutdated = (dataset.form ?? 0) < table.form;
      if (!isOutdated && !without) continue;
      if (!(await isWhole(store, dataset, "bytes"))) {
        if ((await log.read()).revision === builds.revision) for (const set of [done, damaged]) set.add(dataset.folder);
        return;
      }
      const rows = `FROM ${subquery(datasetRows(store, timeline, dataset, shape), "d")} WHERE`;
      const matches = () =>
        allRows(engine.query({ sql: `SELECT COUNT(*) ${rows} ${without}`, datasets: [dataset] }, signal));
      if (!isOutdated && String(await matches()) === "0") {
        done.add(dataset.folder);
        continue;
      }
      const sql = `SELECT * ${rows} ${without ? `NOT COALESCE(${without}, false)` : "true"}`;
      const hidden = dataset.hidden?.filter((key) => !table.hidings?.some((hiding) => keyOf(hiding) === key));
      const order = { parent: dataset.folder.replace(/\/[^/]*$/, ""), format: dataset.format, shape, hidden };
      const next = await writeDataset(store, table, builds, order, { sql, datasets: [dataset] }, signal);
      replace(next);
      if (await log.tryCommit(builds)) done.add(next.folder);
      return;
    }
    const last = [...builds.days().keys()].at(-1);
    if (last) builds.markUnshown(last);
    // A table that has never been built has nothing to commit to, but its first build may be under way.
    if (last || without || table.hidings) return (await log.tryCommit(builds)) ? "finished" : undefined;
    return "finished";
  }

  await log.builders(store.building, async () => {
    for (;;) {
      signal?.throwIfAborted();
      const builds = await log.read();
      try {
        if (await tryNext(builds)) break;
      } catch (error) {
        // Another process may have removed what it read.
        if ((await log.read()).revision === builds.revision) throw error;
      }
    }
    for (let isShown = (await log.read()).unshown.length === 0; !isShown;)
      isShown = await tryShowBuilds(store, id, log, await log.read(), { isThorough: true });
  });
  for (const folder of damaged) throw damagedFolder(store, folder);
}
