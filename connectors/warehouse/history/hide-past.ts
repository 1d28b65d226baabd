import type { ClearValues } from "../../../schemas/warehouse.ts";
import { allRows } from "../engines/engine.ts";
import { readTimeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import { constant } from "../typing.ts";
import { isFirstFormat } from "./first-format.ts";
import { hiddenValue, isLive, pendingHidings } from "./hiding.ts";
import { renew } from "./renew.ts";

/** It looks only at the `suspects` of earlier calls, and at the tables that have changed since. */
export async function clearValues(store: Store, suspects: Set<string>): Promise<ClearValues[]> {
  const catalog = await store.read();
  if (isFirstFormat(catalog)) return [];
  for (const id of store.index.takeChanged()) suspects.add(id);
  return [...suspects].sort().flatMap((id) => {
    const table = catalog.table(id);
    const hidings = table ? [...pendingHidings(store, catalog, id), ...(table.hidings ?? [])] : [];
    if (hidings.length === 0) suspects.delete(id);
    return hidings.length > 0 ? { table: id, columns: [...new Set(hidings.map(({ column }) => column))].sort() } : [];
  });
}

/** One commit approves it. From then on no query reads a file that has not been rewritten. */
export async function hidePast(store: Store, id: string, signal?: AbortSignal): Promise<void> {
  const { duckdb } = store;
  await readTimeline(store, id);
  await store.commit(async (catalog) => {
    const table = catalog.table(id)!;
    const form = table.form + 1;
    for (const hiding of pendingHidings(store, catalog, id)) {
      const { secret, ...stored } = hiding;
      const history = catalog.history(id, hiding.shard)!;
      if (isLive(catalog, hiding.shard, history.epochs) && hiding.epochs.includes(history.epochs.at(-1)!.id)) continue;
      for (const epoch of history.epochs.filter(({ id }) => hiding.epochs.includes(id))) {
        epoch.transformed = { ...epoch.transformed, [hiding.field]: { column: hiding.column, veil: hiding.veil } };
        const fill = epoch.fills?.[hiding.field];
        if (typeof fill !== "string") continue;
        const value = constant(duckdb.dialect, fill, table.fields[hiding.field]);
        const sql = `SELECT ${hiddenValue(store, duckdb.dialect, table, hiding, value)}`;
        [[epoch.fills![hiding.field]]] = await allRows(duckdb.query({ sql }));
      }
      catalog.setHistory(id, hiding.shard, history);
      [table.form, table.hidings] = [form, [...(table.hidings ?? []), { ...stored, form }]];
    }
    if (table.form !== form) return;
    catalog.setTable(id, table);
    catalog.askFor("renew", id);
  });
  await renew(store, id, signal);
  if (store.registry.storesCurrentRows) await store.registry.showCurrent(store, id);
}
