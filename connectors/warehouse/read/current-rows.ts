import { ChangeBatch, NO_IMAGE, READ } from "../../../schemas/change.ts";
import type { Target } from "../../../schemas/sink.ts";
import { qualifiedName, shardName } from "../../../schemas/table.ts";
import { damagedFolder, lostChanges } from "../failures.ts";
import { renewedTimeline } from "../history/renew.ts";
import { isWhole, refuseDamage } from "../integrity/damage.ts";
import type { Store } from "../store.ts";
import { valueReader } from "../types.ts";
import { alias, subquery } from "../typing.ts";
import { confirmedRows, stateAt } from "./state.ts";
import { END_OF_TIME, type Timeline } from "./timeline.ts";

/** One shard with all that has been delivered. A column that the shard does not have is NULL. */
export async function* currentRows(store: Store, target: Target): AsyncIterable<ChangeBatch<Target>> {
  const id = qualifiedName(target.definition);
  if (!(await store.read()).table(id)) return;
  const timeline = await renewedTimeline(store, id);
  const run = timeline.runAt(shardName(target.shard), END_OF_TIME);
  if (!run) return;

  const { table } = timeline;
  const layout = table.layouts[run.at(-1)!.layout];
  const stored = target.definition.columns.map(({ name }) => layout.columns.find((column) => column.name === name));
  const selected = stored.map(
    (column, index) => `${column ? alias(column.field) : "CAST(NULL AS STRING)"} AS c${index}`,
  );
  const readers = stored.map((column) => (column ? valueReader(column, table.fields[column.field].type) : () => null));
  await refuseAnyDamage(store, timeline);
  const state = await stateAt(store, timeline, [run], END_OF_TIME);
  if (!state) throw lostChanges(store, timeline.id);
  const sql = `SELECT ${selected.join(", ")} FROM ${subquery(state.sql, "s")}`;

  for await (const page of confirmedRows(store, state, sql)) {
    const batch = new ChangeBatch<Target>();
    batch.enter({ source: target.shard.source, eventId: "", seqno: "0", time: 0 });
    for (const row of page) {
      batch.add(READ, batch.tableIndex(target), 0, NO_IMAGE, batch.cells.count);
      row.forEach((text, column) => batch.cells.addValue(readers[column](text)));
    }
    yield batch;
  }
}

/** A table whose past is damaged must not be called equal, even if its present rows are. */
async function refuseAnyDamage(store: Store, { id, table }: Timeline): Promise<void> {
  await refuseDamage(store, id, {}, "sizes");
  const log = store.buildLog(table);
  for (const dataset of (await log.read()).datasets()) {
    if (!dataset.contents || (await isWhole(store, dataset, "sizes"))) continue;
    const isInUse = (await log.read()).datasets().some(({ folder }) => folder === dataset.folder);
    if (isInUse) throw damagedFolder(store, dataset.folder);
  }
}
