import { setImmediate as tick } from "node:timers/promises";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Watch } from "../../../connectors/capture/watch.ts";
import { discover } from "../../../replication/discover.ts";
import { BATCH_BYTES, type FollowedTable, type Source } from "../../../schemas/source.ts";
import type { TableName } from "../../../schemas/table.ts";
import { eventually } from "../../support/eventually.ts";
import { commitRows, type Row, type SourceHarness } from "../harness.ts";
import { RandomHistory, seededRandom } from "../history.ts";
import {
  type Change,
  changesIn,
  changesOf,
  effectsOf,
  follow,
  movedTo,
  positionAfter,
  reaches,
  readToHead,
  readUntil,
} from "../reading.ts";
import type { CaptureModel } from "./model.ts";

export interface ModelHarness extends SourceHarness {
  model: CaptureModel;
  openSource(settings?: object, pipeline?: object): Source;
}

export const row = (id: number, name = "pears"): Row => [String(id), name, "1.50"];
export const readsChanges = (text: string) => /(__\$operation|IBMSNAP_OPERATION)/.test(text);

/** A new model and source for each test. Every session must be closed after it. */
export function useModel<Harness extends ModelHarness>(open: () => Harness) {
  const sources: Source[] = [];
  const current = {
    harness: undefined as unknown as Harness,
    source: undefined as unknown as Source,
    open: (settings?: object, pipeline?: object) =>
      sources[sources.push(current.harness.openSource(settings, pipeline)) - 1],
  };
  beforeEach(() => {
    current.harness = open();
    current.source = current.open();
  });
  afterEach(async () => {
    for (const source of sources.splice(0)) await source.close();
    await eventually(() => expect(current.harness.model.sessions).toBe(0), { interval: 2 });
    await current.harness.close();
  });
  return current;
}

/** The table's rows, copied one range of one row at a time. */
export async function copyByKeys(source: Source, table: TableName) {
  const { start, definitions } = await source.describe([table]);
  const rows = [];
  let after: string[] | null = null;
  do {
    const through: string[] | null = await source.keyAfter(definitions[0], after, 1);
    for await (const { batch, lastKey } of source.readRange(definitions[0], { after, through }, start)) {
      expect([batch.count, lastKey]).toEqual([1, through]);
      rows.push(changesOf(batch)[0].after);
    }
    after = through;
  } while (after);
  return rows;
}

/** Lets minutes pass on the server, each with a look at the tables. Gives the tables as a checkpoint would then hold them. */
export async function watchFor(
  { model }: ModelHarness,
  source: Source,
  tables: FollowedTable[],
  ...minutes: (() => unknown)[]
) {
  const reader = await source.readLog(tables);
  const looks = vi.spyOn(Watch.prototype as any, "moveOn");
  try {
    for (const happen of minutes) {
      await Promise.allSettled(looks.mock.results.map(({ value }) => value));
      await happen();
      looks.mockClear();
      model.skewMilliseconds += 60_000;
      let roundsAfterLook = 0;
      await readUntil(reader, ({ ddl, position }) => {
        for (const { definition } of (ddl?.effects ?? []) as any[]) {
          tables = tables.map((at) => (at.name.table === definition.table ? { ...at, definition } : at));
        }
        tables = movedTo(tables, position!);
        return /ed$/.test(looks.mock.settledResults[0]?.type) && ++roundsAfterLook > 3;
      });
    }
    return tables;
  } finally {
    looks.mockRestore();
    await reader.close();
  }
}

/** What only a model can bring about, for both readers of change tables. */
export function captureCases(current: ReturnType<typeof useModel<ModelHarness>>): void {
  const createTable = (keyless = false) => current.harness.createTable({ keyless });

  test.each([1, 2, 3])("loses and doubles nothing when fetches fail half way (seed %i)", async (seed) => {
    const { harness, source } = current;
    const tables = [await createTable(), await createTable(), await createTable()];
    const origin = await follow(source, tables);
    const history = new RandomHistory(harness, tables, seed);
    await history.run(500);
    await history.commitAll();
    const head = await source.head();
    const random = seededRandom(seed);
    let faults = 0;
    harness.model.fault = (text) => {
      if (faults >= 6 || random(readsChanges(text) ? 1 + faults : 30) > 0) return undefined;
      return { afterRows: random(20), error: faults++ % 2 ? "deadlock" : "disconnect" };
    };
    const changes: Change[] = [];
    let [followed, failures] = [origin, 0];
    for (let done = false; !done;) {
      try {
        const reader = await source.readLog(followed);
        await readUntil(reader, (chunk) => {
          changes.push(...changesOf(chunk.batch));
          followed = movedTo(origin, positionAfter(chunk)!);
          return (done = reaches(source, chunk, head));
        }).finally(() => reader.close());
      } catch (error: any) {
        expect(error.kind ?? "retry").toBe("retry");
        failures++;
      }
    }
    expect(failures).toBeGreaterThan(0);
    expect(effectsOf(changes)).toEqual(effectsOf(history.committed));
  });

  test("keeps updates whole across pages, and reads only a little ahead of a slow sink", async () => {
    const { harness, source } = current;
    const table = harness.model.find(await createTable())!;
    const count = 6000;
    await commitRows(
      harness,
      table,
      Array.from({ length: count }, (_, id) => row(id, "a".repeat(999))),
    );
    const followed = await follow(source, [table]);
    const transaction = harness.model.begin();
    for (const before of table.rows) await transaction.change(table, before, { ...before, name: "b".repeat(998) });
    transaction.commit();
    const head = await source.head();
    const sent = harness.model.rowsSent;
    const reader = await source.readLog(followed);
    const chunks = await readUntil(reader, ({ batch }) => batch.count > 0);
    for (let quiet = 0, seen; quiet < 200; quiet = seen === harness.model.rowsSent ? quiet + 1 : 0) {
      seen = harness.model.rowsSent;
      await tick();
    }
    expect(chunks.at(-1)!.position).toBeUndefined();
    expect((harness.model.rowsSent - sent) * 1000).toBeLessThan(4.5 * BATCH_BYTES);
    chunks.push(...(await readUntil(reader, (chunk) => reaches(source, chunk, head)).finally(() => reader.close())));
    const changes = chunks.flatMap(({ batch }) => changesOf(batch));
    expect(changes.map(({ action, before, after }) => `${action} ${before![1]!.length} ${after![0]}`)).toEqual(
      Array.from({ length: count }, (_, id) => `UPDATE 999 ${id}`),
    );
  });

  test("follows a backlog of more commits than one round takes", async () => {
    const { harness, source } = current;
    const table = harness.model.find(await createTable())!;
    const followed = await follow(source, [table]);
    await harness.model.insert(table, { id: 1, name: "0" });
    for (let step = 1; step <= 5200; step++) await harness.model.update(table, table.rows[0], { name: String(step) });
    harness.model.scan(Infinity);
    const { changes, chunks } = await readToHead(source, followed);
    expect(changes.map(({ after }) => Number(after![1]))).toEqual([...Array(5201).keys()]);
    expect(chunks.some(({ behind, batch }) => behind && batch.count > 0)).toBe(true);
  });

  test("notices cleanup that comes between its check and its read", async () => {
    const { harness, source } = current;
    const table = await createTable();
    const followed = await follow(source, [table]);
    await commitRows(harness, table, [row(1)]);
    harness.model.beforeStatement = (text) => (readsChanges(text) ? harness.purgeLog!() : undefined);
    await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "lost-position" });
  });

  test("gives no head, and holds the watermark, while capture stands still", async () => {
    const { harness } = current;
    const source = current.open({ captureTimeout: "1s" });
    const table = await createTable();
    const reader = await source.readLog(await follow(source, [table]));
    harness.model.capturing = false;
    const stopped = Date.now() * 1000;
    await commitRows(harness, table, [row(1)]);
    await expect(source.head()).rejects.toMatchObject({
      kind: "retry",
      message: expect.stringContaining("no progress"),
    });
    harness.model.skewMilliseconds = 3_600_000;
    const chunks = [await reader.next(), await reader.next(), await reader.next()];
    expect(Math.max(...chunks.map(({ watermark }) => watermark))).toBeLessThan(stopped);
    harness.model.capturing = true;
    const [change] = changesOf((await readUntil(reader, ({ batch }) => batch.count > 0)).at(-1)!.batch);
    expect(change.after).toEqual(row(1));
    await reader.close();
  });

  test("copies a busy table with no key only with consent to lock, and then exactly", async () => {
    const { harness, source } = current;
    const table = await createTable(true);
    let [written, writing] = [0, true];
    // Also between any two of the source's statements.
    const write = () =>
      harness.model.shareLocks.size === 0 ? commitRows(harness, table, [row(++written)]) : undefined;
    harness.model.beforeStatement = (text) => (/LOCK/.test(text) || !writing ? undefined : write());
    const writer = (async () => {
      while (writing)
        await commitRows(harness, table, [row(++written)]).then(() => new Promise((done) => setTimeout(done, 5)));
    })();
    expect(await source.openSnapshot(table)).toBeUndefined();
    expect(harness.model.locksTaken).toBe(0);

    const consenting = current.open({}, { backfill: { lockKeylessTables: true } });
    const { start, definition, batches, close } = (await consenting.openSnapshot(table))!;
    expect(harness.model.shareLocks.size).toBe(0);
    const copied = await changesIn(batches).finally(close);
    writing = false;
    await writer;
    const { changes } = await readToHead(source, [{ name: table, definition, position: start.position }]);
    expect(Math.min(copied.length, changes.length)).toBeGreaterThan(0);
    expect([...copied, ...changes].map(({ after }) => Number(after![0])).sort((one, other) => one - other)).toEqual(
      Array.from({ length: written }, (_, at) => at + 1),
    );
  });

  test("starts from a time, and refuses one that the change tables do not cover", async () => {
    const { harness, source } = current;
    const table = await createTable();
    const [followed] = await follow(source, [table]);
    for (const id of [1, 2, 3, 4]) {
      harness.model.skewMilliseconds = id * 60_000;
      await commitRows(harness, table, [row(id)]);
    }
    const at = (minutes: number) => ({ time: new Date(Date.now() + minutes * 60_000).toISOString() });
    const { position } = await source.locate(at(2.5));
    const { changes } = await readToHead(source, [{ ...followed, position }]);
    expect(changes.map(({ after }) => after![0])).toEqual(["3", "4"]);
    await expect(source.locate(at(-60))).rejects.toMatchObject({ kind: "stop" });
    await expect(source.locate({ gtid: "a:1" })).rejects.toMatchObject({ kind: "stop" });
  });

  test("stops only the table whose change table the account may not read", async () => {
    const { harness, source } = current;
    const tables = [await createTable(), await createTable()];
    const followed = await follow(source, tables);
    await commitRows(harness, tables[0], [row(1)]);
    harness.model.tables.at(-1)!.denied = true;
    await expect(readToHead(source, followed)).rejects.toMatchObject({
      kind: "stop",
      shards: [expect.stringContaining(tables[1].table)],
    });
    expect(await source.check(tables)).toContainEqual(
      expect.objectContaining({ severity: "error", remedy: expect.stringMatching(/^GRANT SELECT ON .* TO .*tunnel/i) }),
    );
  });

  test("finds a new table although another new one is not captured", async () => {
    const { harness, source } = current;
    const captured = await createTable();
    harness.model.createTable({ schema: captured.schema, table: "plain" }, {});
    const pipeline = { select: (table: TableName) => ({ table }), settings: { to: [] } };
    const { tables } = (await discover({ pipeline, source: async () => source } as never, "source", ""))!;
    expect(tables.map(({ shard }) => shard.table)).toEqual([captured.table, "plain"]);
    await expect(source.describe([tables[1].shard])).rejects.toMatchObject({
      kind: "stop",
      message: expect.stringContaining("not being captured"),
    });
  });

  test("asks for a new copy when a column goes during a copy", async () => {
    const { harness, source } = current;
    const table = harness.model.find(await createTable())!;
    const { start, definitions } = await source.describe([table]);
    table.columns = table.columns.slice(0, 2);
    const ranges = source.readRange(definitions[0], { after: null, through: null }, start);
    await expect(ranges[Symbol.asyncIterator]().next()).rejects.toMatchObject({ kind: "resync" });
  });

  test("says that it has not met a real server, and reports a wrong password without it", async () => {
    const { url } = (current.harness as any).connection;
    const problems = await current.open({ url: url.replace(/:p[^@]*@/, ":wrong-secret@") }).check([]);
    expect(problems).toMatchObject([
      { severity: "warning", message: expect.stringContaining("has not yet been run against a real server") },
      { severity: "error", remedy: expect.stringContaining("password") },
    ]);
    expect(JSON.stringify(problems)).not.toContain("wrong-secret");
  });

  test("refuses a time zone that the server's clock is not in", async () => {
    await expect(current.open({ serverTimezone: "Pacific/Auckland" }).head()).rejects.toMatchObject({ kind: "stop" });
  });
}
