import { refusal } from "../../../schemas/failure.ts";
import { type AuditRecord, encodeRecord, recordKeys } from "../../../schemas/ledger.ts";
import { nowInMicroseconds } from "../../../schemas/time.ts";
import type { Erased, ErasureOrder } from "../../../schemas/warehouse.ts";
import { allRows, type Dialect, type Query } from "../engines/engine.ts";
import { lostChanges } from "../failures.ts";
import { refuseDamage } from "../integrity/damage.ts";
import { setAsideFolder } from "../integrity/strays.ts";
import { bookkeepingAlias, dayRows, foldersIn } from "../read/changes-query.ts";
import { stateAt } from "../read/state.ts";
import { END_OF_TIME, type Timeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import { digitsOf } from "../types.ts";
import { alias, constant, exactType, subquery } from "../typing.ts";
import { hashesOf, secretsOf } from "./hiding.ts";
import { renew, renewedTimeline, rewriteDays } from "./renew.ts";
import { rewriteBuilds } from "./rewrite-builds.ts";
import { removeReplacedDays } from "./rewrite-day.ts";

/** The key's values are stored nowhere, so a run that was cut short is finished only by running it again. */
export async function erase(store: Store, id: string, order: ErasureOrder): Promise<Erased> {
  const { engine, duckdb, files } = store;
  await renew(store, id);
  const timeline = await renewedTimeline(store, id);
  const { table } = timeline;
  const condition = conditionOf(store, engine.dialect, timeline, order);
  const ask = (query: Query, columns: string, grouping = "") =>
    allRows(
      engine.query({
        ...query,
        sql: `SELECT ${columns} FROM ${subquery(query.sql, "q")} WHERE ${condition} ${grouping}`,
      }),
    );

  await refuseDamage(store, id, {}, "bytes");
  const [day, shard] = [
    `substr(CAST(${bookkeepingAlias(table, "time")} AS STRING), 1, 10)`,
    bookkeepingAlias(table, "shard"),
  ];
  const changes = {
    sql: dayRows(engine.dialect, timeline.catalog, id, {}),
    folders: foldersIn(timeline.catalog, id, {}),
  };
  const found = await ask(changes, `${day}, ${shard}, COUNT(*)`, `GROUP BY ${day}, ${shard}`);
  const shards = [...new Set(found.map(([, name]) => name!))].sort();
  if (table.merged && shards.length > 1)
    throw refusal(
      `${shards.length} shards of ${id} have had that key.`,
      `Name one with --shard: ${shards.slice(0, 20).join(", ")}.`,
    );
  const state = await stateAt(store, timeline, timeline.runsAt(END_OF_TIME), END_OF_TIME);
  if (!state) throw lostChanges(store, id);
  if (String(await ask(state, "COUNT(*)")) !== "0")
    throw refusal(
      `${id} still has rows with that key.`,
      "Delete them at the source, run `tunnel wait`, and erase again.",
    );

  const days = new Set(found.map(([each]) => each));
  const without = conditionOf(store, duckdb.dialect, timeline, order);
  const damage = await rewriteDays(store, id, (each) => days.has(each), { without });
  if (damage) throw damage;
  await removeReplacedDays(store, id);
  await rewriteBuilds(store, id, { without: condition });

  const count = found.reduce((sum, [, , rows]) => sum + Number(rows), 0);
  const time = nowInMicroseconds();
  const record: AuditRecord = {
    transaction: { source: "", eventId: `erase-${time}`, seqno: "0", time },
    position: "",
    schema: table.target.schema,
    statement: `ERASE FROM ${id} BY ${Object.keys(order.key).join(", ")}`,
    table: id,
    action: "ERASE",
    outcome: `erased ${count} ${count === 1 ? "change" : "changes"}`,
  };
  await store.commit(async (catalog) => {
    const current = catalog.table(id)!;
    catalog.setTable(id, { ...current, revised: crypto.randomUUID() });
    catalog.setRecord(recordKeys.audit(record.transaction, id), encodeRecord(record));
    catalog.askFor("show", id);
  });
  await store.registry.showCurrent(store, id);
  const hasSetAside = (await files.list(setAsideFolder(table)))?.length;
  return { changes: count, unsearched: hasSetAside ? setAsideFolder(table) : undefined };
}

/** Another column's value may differ between a row's versions, and erasing only some would bring an earlier one back. */
function conditionOf(store: Store, dialect: Dialect, timeline: Timeline, { key, shard }: ErasureOrder): string {
  const { id, table, catalog } = timeline;
  const layout = table.layouts.at(-1)!;
  const allowed = layout.columns.filter(({ field }) => layout.key.length === 0 || layout.key.includes(field));
  const conditions = Object.entries(key).map(([name, text]) => {
    const column = allowed.find((each) => each.name.toLowerCase() === name.toLowerCase());
    if (!column)
      throw refusal(`${name} is no part of the key of ${id}.`, `Use ${allowed.map((each) => each.name).join(", ")}.`);
    const [field, value] = [table.fields[column.field], alias(column.field)];
    if (exactType(field) === "STRING") {
      const texts = [text, ...secretsOf(store, catalog, id, column).flatMap((secret) => hashesOf(text, secret))];
      return `(${texts.map((each) => `${value} = ${constant(dialect, each, field)}`).join(" OR ")})`;
    }
    if (!/^-?\d+(\.\d+)?$/.test(text)) throw refusal(`${name} holds numbers.`, "Give its value in plain digits.");
    return `${value} = ${digitsOf(field.type) ? text : `CAST('${text}' AS DOUBLE)`}`;
  });
  if (conditions.length === 0) throw refusal("No key was given.", "Name a column and its value.");
  if (shard === undefined) return `(${conditions.join(" AND ")})`;
  if (!catalog.history(id, shard)) throw refusal(`${id} has no shard ${shard}.`, "Write it as source/schema.table.");
  return `(${[...conditions, `${bookkeepingAlias(table, "shard")} = ${dialect.text(shard)}`].join(" AND ")})`;
}
