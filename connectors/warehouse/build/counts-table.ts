import { createReadStream } from "node:fs";
import { rm } from "node:fs/promises";
import type { Day } from "../../../schemas/warehouse.ts";
import type { Field } from "../catalog.ts";
import { isTextFile, textToParquet } from "../history/text-files.ts";
import { countsTable, folderOf, shortHash } from "../names.ts";
import { spellDay } from "../partitions.ts";
import type { Timeline } from "../read/timeline.ts";
import type { Store } from "../store.ts";
import type { BuiltDay } from "./builds.ts";

const FIELDS: Field[] = [
  { name: "table_name", type: "STRING" },
  { name: "dt", type: "STRING" },
  { name: "inserted", type: "BIGINT" },
  { name: "deleted", type: "BIGINT" },
  { name: "net", type: "BIGINT" },
  { name: "total", type: "BIGINT", comment: "Rows at the day's end. NULL if a resync spanned it" },
  { name: "complete", type: "INT", comment: "0 if the table was not followed for part of the day" },
];

/** A database's tables share one table of counts, in which each has a part. */
export async function showCounts(store: Store, { id, table }: Timeline, days: Map<Day, BuiltDay>): Promise<void> {
  const { duckdb, registry } = store;
  if (days.size === 0) return;
  const counts = { ...countsTable(table), fields: FIELDS };
  const rows = Array.from(days, ([day, { inserted, deleted, total, complete }]) =>
    [
      `'${spellDay(table.format, day)}'`,
      inserted,
      deleted,
      inserted - deleted,
      total ?? "NULL",
      Number(complete),
    ].join(),
  );
  const values = FIELDS.slice(1).map(({ type }, index) => `CAST(col${index} AS ${type})`);
  const sql = `SELECT ${duckdb.dialect.text(id)}, ${values.join(", ")} FROM (VALUES (${rows.join("), (")}))`;
  await convertTextParts(store, folderOf(counts));
  await duckdb.withParquet({ sql }, { fields: FIELDS, isOneFile: true }, ([file]) =>
    registry.showPart(counts, shortHash(folderOf(table)), file),
  );
}

/** Release 0.1.0 wrote the parts as text. They change over together, also those of other pipelines. */
async function convertTextParts(store: Store, folder: string): Promise<void> {
  const { files, duckdb } = store;
  for (const name of ((await files.list(folder)) ?? []).filter(isTextFile)) {
    const [converted, draft] = [duckdb.scratch.newPath(), `${folder}/.${crypto.randomUUID()}`];
    if (await textToParquet(store, [`${folder}/${name}`], { fields: FIELDS, delimiter: "\t" }, converted)) {
      await files.write(draft, createReadStream(converted));
      if (!(await files.move(draft, `${folder}/${name.replace(".txt", ".parquet")}`))) await files.remove(draft);
      await rm(converted);
    }
    await files.remove(`${folder}/${name}`);
  }
}
