import { isDeepStrictEqual } from "node:util";
import { type Problem, reportOf } from "../../schemas/failure.ts";
import type { Target } from "../../schemas/sink.ts";
import { qualifiedName } from "../../schemas/table.ts";
import type { Catalog } from "./catalog.ts";
import { inParallel } from "./concurrency.ts";
import { allNames, displayName, NameTaken, tableNames } from "./names.ts";
import type { Store } from "./store.ts";
import { newChangeTable } from "./tables.ts";

function errorOf(error: unknown): Problem {
  const { message, remedy } = reportOf(error);
  return { severity: "error", message, remedy };
}

const SKIPPED_HOURS: Problem = {
  severity: "note",
  message:
    "Hive 2 outside UTC shows a time that daylight saving skips as an hour later, so cdc_originals also lists each time at night.",
  remedy: "To be rid of both, run HiveServer2 and its jobs with -Duser.timezone=UTC.",
};

export async function checkWarehouse(store: Store, targets: Target[]): Promise<Problem[]> {
  const [tables, engine] = await Promise.allSettled([
    store.read().then((catalog) => checkTables(store, catalog, targets)),
    store.engine
      .ping()
      .then(() => store.registry.ping())
      .then(() => store.engine.skipsHours()),
  ]);
  return [
    ...(tables.status === "fulfilled" ? tables.value : [errorOf(tables.reason)]),
    ...(engine.status === "fulfilled" ? (engine.value ? [SKIPPED_HOURS] : []) : [errorOf(engine.reason)]),
  ];
}

async function checkTables(store: Store, catalog: Catalog, targets: Target[]): Promise<Problem[]> {
  await store.files.checkWritable();
  const problems: Problem[] = [];
  const holders = new Map<string, string>();
  const byId = new Map(targets.map((target) => [qualifiedName(target.definition), target]));
  await inParallel(byId, store.settings.maxOpenFiles, async ([id, { definition, merged }]) => {
    const wanted = newChangeTable(store.settings, store.zone.name, definition, merged, store.namedApart.has(id));
    const existing = catalog.table(id);
    for (const table of allNames({ ...wanted, ...existing })) {
      const holder = holders.get(displayName(table));
      if (holder !== undefined) problems.push(errorOf(new NameTaken(table, `${holder}, so ${id} cannot have it`)));
      holders.set(displayName(table), id);
    }

    if (existing) {
      const { timezone, dayFormat, periodMilliseconds } = existing.format;
      const isNamedSo = [store.settings, { ...store.settings, type: "hive" } as typeof store.settings].some(
        (settings) =>
          [false, true].some((isApart) => {
            const names = tableNames(settings, definition, isApart);
            return isDeepStrictEqual(allNames(names).slice(0, 3), allNames(existing).slice(0, 3));
          }),
      );
      const hasPrefix = existing.fields[existing.firstMark].name === wanted.fields[wanted.firstMark].name;
      if (isNamedSo && hasPrefix && isDeepStrictEqual({ timezone, dayFormat, periodMilliseconds }, wanted.format))
        return;
      problems.push({
        severity: "warning",
        message: `${displayName(existing)} keeps the names, partitions and time zone that it was created with.`,
        remedy: "To apply the new settings to it, give the connection a new `path` and `schemaPrefix`.",
      });
      return;
    }

    const rival = await store.rivalOf(wanted, `the changes of ${id}`);
    if (rival !== undefined) problems.push(errorOf(new NameTaken(wanted, rival)));
    if (store.namedApart.has(id))
      problems.push({
        severity: "note",
        message: `${id} is stored as ${displayName(wanted)}, since another table has its name.`,
      });
    const renamed = definition.columns.flatMap(({ name }, field) =>
      wanted.fields[field].name === name.toLowerCase() ? [] : [`${name} as ${wanted.fields[field].name}`],
    );
    if (renamed.length > 0) {
      problems.push({ severity: "note", message: `${displayName(wanted)} stores the columns ${renamed.join(", ")}.` });
    }
  });
  return problems;
}
