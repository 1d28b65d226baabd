/** A copy into PostgreSQL is one statement that takes its rows as they come. */
import { expect, onTestFinished, test, vi } from "vitest";
import { ID_COLUMN, insert, read } from "../../connectors/conformance/batch-builder.ts";
import { copyOf } from "../../connectors/conformance/copies.ts";
import { eventually } from "../support/eventually.ts";
import { sqlTrial } from "./harness.ts";

async function twoCopies() {
  const made = await sqlTrial("postgres");
  const { trial } = made;
  const writer = await trial.writer();
  const columns = [ID_COLUMN, { name: "body", kind: "text" as const, nullable: true }];
  const copies = ["a", "b"].map((table) => copyOf(trial, trial.target(table, { columns }), true));
  await trial.step(writer, ...copies.map(({ reset }) => reset));
  // Each row is large enough to be sent at once.
  const [toA, toB] = copies.map(({ backfill, start }) => (id: number, body = "") => {
    return trial.write(writer, [read(backfill, [String(id), body.padEnd(1_100_000, ".")])], start);
  });
  return { ...made, writer, toA, toB };
}

test("the statement ends for another table, for a stand-in, after a time and at the commit", async () => {
  const { trial, writer, sql, schema, toA, toB } = await twoCopies();
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  for (const id of [1, 2, 3]) await toA(id);
  await toB(1);
  await toA(4);
  vi.advanceTimersByTime(5000);
  vi.useRealTimers();
  const waiting = `SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE 'COPY "${schema}"%'`;
  await eventually(async () => (await sql(waiting)).length > 0);
  await toA(5);
  await toA(6, "\0");
  await toA(7);
  await writer.commit(new Map([["done", "1"]]));
  const statements = await sql("SELECT array_agg(id::int ORDER BY id) ids FROM $.a GROUP BY cmin::text ORDER BY 1");
  expect(statements.map(({ ids }) => ids)).toEqual([[1, 2, 3], [4], [5], [6], [7]]);
  expect(await sql("SELECT length(body) FROM $.b")).toEqual([{ length: 1_100_000 }]);
  expect(await trial.records("done")).toEqual({ done: "1" });
});

test.each(["the same table", "another"])("a refused row names its own table, when rows for %s follow", async (next) => {
  const { trial, writer, sql, schema, toA, toB } = await twoCopies();
  await sql("ALTER TABLE $.a ADD CHECK (id <> 2)");
  async function copy() {
    for (const id of [1, 2]) await toA(id);
    for (let id = 3; id < 20; id++) await (next === "another" ? toB : toA)(id);
    await writer.commit(new Map([["done", "1"]]));
  }
  await expect(copy()).rejects.toMatchObject({ kind: "stop", shards: [`source/${schema}.a`] });
  expect(await sql("SELECT id FROM $.a UNION ALL SELECT id FROM $.b")).toEqual([]);
  expect(await trial.records("done")).toEqual({});
});

test("a writer that is replaced in the middle of the statement commits nothing", async () => {
  const { trial, writer, sql, toA } = await twoCopies();
  await toA(1);
  await trial.writer();
  await expect(toA(2).then(() => writer.commit(new Map()))).rejects.toMatchObject({ kind: "superseded" });
  expect(await sql("SELECT id FROM $.a")).toEqual([]);
});

test("a large copy gets its key at the end, also a resync, and one after a copy that was given up", async () => {
  const { trial, sql, schema } = await sqlTrial("postgres");
  const target = trial.target("large");
  const keys = () =>
    sql(`SELECT 1 FROM pg_constraint WHERE contype = 'p' AND connamespace = '${schema}'::regnamespace`);
  let writer = await trial.writer();
  async function begin(first: boolean) {
    const copy = copyOf(trial, target, first);
    await trial.step(writer, { ...copy.reset, estimatedRows: 1e6, willFinish: true });
    await trial.deliver(writer, [read(copy.backfill, ["1", "old"])], copy.start);
    return copy;
  }
  await begin(true);
  await sql("CREATE VIEW $.report AS SELECT id FROM $.large");
  for (const earlierKeys of [0, 1]) {
    const { backfill, catchUp, cutover } = await begin(false);
    expect(await keys()).toHaveLength(earlierKeys);
    await writer.finishCopy!(backfill);
    writer = await trial.writer();
    await writer.finishCopy!(backfill);
    await trial.deliver(writer, [insert(catchUp, ["1", "new"])]);
    await trial.step(writer, cutover());
    await trial.expectRows(target, [["1", "new"]]);
    expect(await keys()).toHaveLength(1);
    await sql("DROP VIEW IF EXISTS $.report");
  }
});

test("new rows of the log are copied too, and the commit is due before the savepoints for that run out", async () => {
  const { trial, sql } = await sqlTrial("postgres");
  const writer = await trial.writer();
  const columns = [ID_COLUMN, { name: "body", kind: "text" as const, nullable: true }];
  const t = await trial.create(writer, trial.target("t", { columns }));
  let id = 0;
  // The first row makes them large enough to be sent at once.
  const rows = () => Array.from({ length: 500 }, (_, at) => insert(t, [String(++id), ".".repeat(at ? 1 : 1_100_000)]));
  const stored = () => sql("SELECT count(*)::int AS rows, count(DISTINCT xmin::text)::int AS parts FROM $.t");
  while (!writer.isFull && id < 500 * 64) await trial.write(writer, rows());
  await writer.commit(new Map());
  expect([writer.isFull, await stored()]).toEqual([false, [{ rows: id, parts: id / 500 }]]);

  // A source's transaction is never split, and the server caches only 64 subtransactions.
  await sql("TRUNCATE $.t");
  for (let times = 0; times < 66; times++) await trial.write(writer, rows());
  await writer.commit(new Map());
  expect(await stored()).toEqual([{ rows: 66 * 500, parts: 57 }]);
});
