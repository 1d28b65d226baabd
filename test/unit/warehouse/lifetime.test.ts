import { join } from "node:path";
import { expect, test } from "vitest";
import { ID_COLUMN, textColumn } from "../../../connectors/conformance/batch-builder.ts";
import { readAudit } from "../../../replication/audit.ts";
import { newDuckdb } from "../../warehouse/back-ends.ts";
import { mortal } from "../../warehouse/history.ts";
import {
  expectErasure,
  expectExpiry,
  hashed,
  hiddenShop,
  SECRET,
  shopWithAnn,
  underTransform,
} from "../../warehouse/lifetime.ts";
import { flashbackRows, warehouseText } from "../../warehouse/reading.ts";
import { at, day, Shop } from "../../warehouse/shop.ts";
import { scratchFolder } from "../config/files.ts";

async function removeZipper({ warehouse: { store }, place }: Shop) {
  const { zipper } = await store.buildLog({ database: place.schema, name: "chg_item" }).read();
  await store.files.remove(zipper.dataset.folder);
}

test("a column that a transform renames or makes is not taken for one that it leaves out", async () => {
  const shop = new Shop(newDuckdb("UTC"), { columns: [ID_COLUMN, textColumn("called"), textColumn("made")] });
  await underTransform(shop, "{ include: [id, name], rename: { name: called } }");
  await shop.insert(at(1), "1", "a", "b").deliver(at(1));
  expect([await shop.rowsAt(at(1)), await shop.warehouse.clearValues()]).toEqual([["1 a b"], []]);
  await underTransform(shop, "{ include: [id, name], mask: name }");
  expect(await shop.rowsAt(at(1))).toEqual(["1 **** b"]);
});

test("a new transform hides the past at once, and rewrites it only when approved, also through kills", async () => {
  const { shop, open, copy } = await hiddenShop(newDuckdb("UTC"));
  const mail = hashed("clear@mail");
  const expectHidden = async () => {
    expect(await shop.rowsAt(at(1, 13))).toEqual([`1 ****12 ${mail}`]);
    expect(await shop.rowsAt(at(3, 1))).toEqual([`1 ****34 ${mail}`]);
  };
  const listed = [{ table: shop.table, columns: ["mail", "name", "note"] }];
  await expectHidden();
  // The stream of the earlier settings may still be writing.
  await shop.warehouse.hidePast(shop.table);
  expect(await shop.warehouse.clearValues()).toEqual(listed);

  await copy();
  await shop.warehouse.build(shop.table, day(1), true);
  await shop.build(3);
  const zipper = () => shop.ask("name, mail, note, start_date, end_date", "zip_item");
  const versions = [`****12 ${mail}  d1 d1`, `****34 ${mail}  d2 on`];
  expect(await zipper()).toEqual(versions);
  expect(await shop.snapshots()).toEqual(["d1 1 ****12", "d2 1 clear-34", "d3 1 ****34"]);
  await expectHidden();
  expect(await shop.warehouse.clearValues()).toEqual(listed);
  expect(await flashbackRows(shop.place.open(), shop.table, at(2, 1))).toMatchObject([{ name: "clear-12" }]);

  for (let kills = 0; ; kills++) {
    let calls = 0;
    const { sink, isDead } = mortal(open(), () => ++calls > 9 * kills);
    await sink.hidePast(shop.table).catch((error) => isDead() || Promise.reject(error));
    await sink.close();
    if (!isDead()) break;
  }
  expect(await shop.warehouse.clearValues()).toEqual([]);
  expect(await warehouseText(shop.warehouse)).not.toContain("clear");
  await expectHidden();
  expect(await zipper()).toEqual(versions);
  expect(await shop.ask("DISTINCT mail", "snap_item")).toEqual([mail]);
});

test("a key that comes to be hashed keeps its versions, and can still be erased by its value", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1), "7", "a").insert(at(1), "8", "b").remove(at(2), "8", "b").deliver(at(2, 13));
  await shop.build(1);
  await underTransform(shop, `{ hash: { columns: id, secret: ${SECRET} } }`);
  await shop
    .redefine([textColumn("id"), textColumn("name")])
    .copy(at(2, 14), [hashed("7"), "a"])
    .deliver(at(3));
  await shop.build(2);
  await shop.warehouse.hidePast(shop.table);
  expect(await shop.zipper()).toEqual([`${hashed("7")} a d1 on`, `${hashed("8")} b d1 d1`].sort());
  expect(await shop.warehouse.erase(shop.table, { key: { id: "8" } })).toEqual({ changes: 2 });
});

test("erased rows leave no trace but an entry in the audit", async () => {
  const shop = await shopWithAnn(newDuckdb("UTC"));
  const erase = (key: Record<string, string>) => shop.warehouse.erase(shop.table, { key });
  await expect(erase({ id: "2" })).rejects.toThrow("still has rows");
  await expect(erase({ name: "Ann" })).rejects.toThrow("no part of the key");
  await expect(erase({ id: "1 OR true" })).rejects.toThrow("holds numbers");
  await expectErasure(shop);
  expect(await warehouseText(shop.warehouse)).not.toContain("Ann");
  expect(await readAudit(shop.warehouse)).toMatchObject([
    { statement: `ERASE FROM ${shop.table} BY id`, outcome: "erased 4 changes" },
  ]);
  await shop.insert(at(3, 5), "3", "Cy").deliver(at(4));
  await shop.build(3);
  expect([await shop.rowsAt(at(1, 13)), await shop.current()]).toEqual([["2 Bob"], ["2 Bob", "3 Cy"]]);
});

test("the same key in two shards is two people", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  shop.feed.log.pop();
  for (const table of ["east", "west"]) {
    shop.target = { ...shop.target, merged: true, shard: { ...shop.target.shard, table } };
    shop.step(at(1, 1), "CREATE_TABLE").insert(at(1, 2), "1", table).remove(at(1, 3), "1", table);
  }
  await shop.deliver(at(1));
  const erase = (shard?: string) => shop.warehouse.erase(shop.table, { key: { id: "1" }, shard });
  await expect(erase()).rejects.toMatchObject({ remedy: expect.stringContaining("--shard") });
  await erase(`source/${shop.place.schema}.east`);
  expect(await shop.ask("name", "chg_item")).toEqual(["west", "west"]);
});

test("a day is rewritten while files are added to it", async () => {
  const shop = await shopWithAnn(newDuckdb("UTC"));
  const eraser = shop.place.open();
  const { duckdb } = eraser.store;
  const withParquet = duckdb.withParquet.bind(duckdb);
  let id = 10;
  duckdb.withParquet = async (...words) => (
    await shop.insert(at(3, 5), String(id++), "x").deliver(0),
    withParquet(...words)
  );
  await eraser.erase(shop.table, { key: { id: "1" } });
  expect(await shop.countRows()).toBe(id - 9);
  expect(await shop.ask("COUNT(*)", "chg_item")).toEqual([String(id - 9)]);
});

test("a flashback goes on when a build replaces its files", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1), "1", "a").deliver(at(1, 13));
  await shop.insert(at(1, 14), "2", "b").deliver(at(2, 13));
  async function rowsAcross(replace) {
    const [{ rows }, found] = [await shop.warehouse.flashback(shop.table, at(2)), [] as unknown[]];
    await replace();
    for await (const page of rows()) found.push(...page.map((row) => row.join(" ")));
    return found;
  }
  expect(await rowsAcross(() => shop.build(1))).toEqual(["1 a", "2 b"]);
  expect(await rowsAcross(() => shop.warehouse.build(shop.table, day(1), true))).toEqual(["1 a", "2 b"]);
});

test("old changes expire, and later flashbacks and builds go on, also after a change that is dated before them", async () => {
  const shop = await expectExpiry(newDuckdb("UTC"));
  await expect(shop.insert(at(1, 20), "4", "late").deliver(at(5, 1))).rejects.toMatchObject({ kind: "retry" });
  await shop.deliver(at(5, 1));
  await shop.warehouse.build(shop.table, day(1), true);
  await shop.build(4);
  const rows = ["1 a", "2 b", "3 c", "4 late"];
  expect([await shop.rowsAt(at(4)), await shop.current()]).toEqual([rows, rows]);
  expect(await shop.zipper()).toEqual(["1 a d1 on", "2 b d2 on", "3 c d3 on", "4 late d3 on"]);
  expect(await shop.warehouse.repair()).toEqual([]);

  // Its first days can no longer be built again.
  await removeZipper(shop);
  await expect(shop.build(4)).rejects.toMatchObject({ remedy: expect.stringContaining("from a backup") });
  await shop.warehouse.repair();
  expect(await shop.zipper()).toEqual(rows.map((row) => `${row} d3 on`));
});

test("an imported zipper carries on, also after the zipper is built anew", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  const folder = scratchFolder({
    "old.csv":
      "ID,name,dw_from,dw_to,etl\n1,a,20200101,20210101,x\n1,b,20210101,,x\n2,left,20200101,99991231,x\n3,later,20260305,,x\n",
    "bad.csv": "id,name,start_date,end_date\nsecret,a,2020-01-01,2020-01-02\n",
  });
  const order = { path: join(folder, "old.csv"), start: "dw_from", end: "dw_to", isEndExclusive: true };
  const imported = (more = {}) => shop.warehouse.importZipper(shop.table, { ...order, skipsOthers: true, ...more });
  await shop.insert(at(1), "1", "b").update(at(2), ["1", "b"], ["1", "c"]).deliver(at(4));
  await expect(imported()).rejects.toThrow("no whole zipper");
  await shop.build(2);
  await expect(imported({ skipsOthers: false })).rejects.toThrow("has no columns etl");
  const bad = shop.warehouse.importZipper(shop.table, { path: join(folder, "bad.csv") });
  await expect(bad).rejects.toThrow(/cannot be read(?!.*secret)/);

  const versions = ["1 a 2020-01-01 2020-12-31", "1 b 2021-01-01 d1", "1 c d2 on", "2 left 2020-01-01 2026-02-28"];
  expect([await imported(), await imported(), await shop.zipper()]).toEqual([3, 3, versions]);
  await removeZipper(shop);
  await shop.build(3);
  expect(await shop.zipper()).toEqual(versions);
});
