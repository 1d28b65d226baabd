import { expect, onTestFinished, test, vi } from "vitest";
import { textColumn } from "../../../connectors/conformance/batch-builder.ts";
import { TimeZone } from "../../../schemas/time.ts";
import { newDuckdb } from "../../warehouse/back-ends.ts";
import { at, day, Shop } from "../../warehouse/shop.ts";

function setClock(time: number) {
  vi.setSystemTime(time / 1000);
  onTestFinished(() => void vi.useRealTimers());
}

test("a change that is dated long before a built day's end reaches that day and all later ones", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1), "1", "a").deliver(at(3));
  expect(await shop.build(2)).toBe("built");

  await shop.insert(at(1, 15), "2", "late").deliver(at(4));

  expect(await shop.rowsAt(at(3))).toEqual(["1 a", "2 late"]);
  expect(await shop.warehouse.counts(day(1))).toMatchObject([{ inserted: 2, total: 2 }]);
  expect(await shop.build(3)).toBe("built");
  expect(await shop.snapshots()).toEqual(["d1", "d2", "d3"].flatMap((dt) => [`${dt} 1 a`, `${dt} 2 late`]));
  expect(await shop.zipper()).toEqual(["1 a d1 on", "2 late d1 on"]);
  expect(await shop.ask("dt, inserted, total", "tunnel_counts")).toEqual(["d1 2 2", "d2 0 2", "d3 0 2"]);
  expect(await shop.warehouse.build(shop.table, day(3), false)).toEqual([]);
});

test.for([[["id"]], [[]]])("a row stays deleted when the clock went back across midnight, key %j", async ([key]) => {
  const shop = new Shop(newDuckdb("UTC"), { key });
  await shop.insert(at(1), "1", "a").insert(at(2, 5), "2", "b").deliver(at(2, 5));
  await shop.remove(at(1, 15), "2", "b").deliver(at(3));
  await shop.build(2);
  expect(await shop.snapshots()).toEqual(["d1 1 a", "d2 1 a"]);
  expect(await shop.rowsAt(at(3))).toEqual(["1 a"]);
});

/** `write` makes a branch that commits at one in the morning. Its sibling did so half an hour before midnight. */
async function shopWithBranch(write: (shop: Shop, time: number) => unknown) {
  const shop = new Shop(newDuckdb("UTC")).insert(at(1), "1", "a").change(at(1, 23.5));
  write(shop, at(2, 1));
  for (const { transaction } of shop.feed.log.slice(2)) transaction.xa = { id: "x", prepareTime: at(1, 23) };
  await shop.deliver(at(3));
  return shop;
}

test("an XA branch takes effect with its sibling, also if it is the first to tell of an ALTER", async () => {
  const shop = await shopWithBranch((shop, time) =>
    shop.alter(time, [...shop.target.definition.columns, textColumn("tier")], "low").insert(time, "2", "b", "high"),
  );
  expect(await shop.rowsAt(at(1, 22))).toEqual(["1 a"]);
  expect(await shop.rowsAt(at(1, 23.2))).toEqual(["1 a low"]);
  expect(await shop.rowsAt(at(1, 23.7))).toEqual(["1 a low", "2 b high"]);
  await shop.build(2);
  expect(await shop.snapshots()).toEqual(["d1 1 a", "d1 2 b", "d2 1 a", "d2 2 b"]);
});

test("a table that an XA branch truncates is not known while the branch is prepared", async () => {
  const shop = await shopWithBranch((shop, time) => shop.step(time, "TRUNCATE_TABLE"));
  await expect(shop.rowsAt(at(1, 23.7))).rejects.toThrow("does not know");
  expect([await shop.rowsAt(at(1, 22)), await shop.rowsAt(at(2, 1))]).toEqual([["1 a"], []]);
});

test("a source's clock that jumps two days ahead finishes no day, and hides no row", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  setClock(at(1));
  await shop.insert(at(1, 11), "1", "a").deliver(at(1));

  setClock(at(1, 12.1));
  await shop.insert(at(3), "2", "ahead").deliver(at(3));

  expect(await shop.build(1)).toBe("late");
  await expect(shop.rowsAt(at(1, 14))).rejects.toThrow("does not know");
  // The table is paused, and the days pass.
  setClock(at(4));
  expect(await shop.build(1)).toBe("late");

  await shop.insert(at(1, 13), "3", "c").deliver(at(4));
  expect(await shop.rowsAt(at(1, 14))).toEqual(["1 a", "2 ahead", "3 c"]);
  expect(await shop.build(1)).toBe("built");
});

test("a watermark that was stored in the future counts only up to the present", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1), "1", "a").deliver(at(3));
  setClock(at(1, 13));
  expect(await shop.build(1)).toBe("late");
  await expect(shop.rowsAt(at(1, 14))).rejects.toThrow("does not know");
});

test("counts across a gap that a resync bridged are not called exact", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1), "1", "a").deliver(at(2));
  await shop.copy(at(3), ["1", "a"], ["2", "missed"]).insert(at(4), "3", "c").deliver(at(5));
  const counted = async () => (await Promise.all([1, 2, 3, 4].map((each) => shop.warehouse.counts(day(each))))).flat();
  const expected = [
    { inserted: 1, exact: true, month: { exact: true } },
    { inserted: 0, exact: false, total: null },
    { inserted: 0, exact: false, total: 2 },
    { inserted: 1, exact: true, month: { inserted: 2, exact: false } },
  ];
  expect(await counted()).toMatchObject(expected);
  await shop.build(4);
  expect(await counted()).toMatchObject(expected);
});

test("a worker's clock that is set back changes no commit time", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  setClock(at(1));
  await shop.deliver(at(1));
  setClock(at(1, 11));
  await shop.insert(at(1, 12.5), "1", "a").deliver(at(1, 13));
  expect(await shop.ask("cdc_micros", "chg_item")).toEqual([String(at(1, 12.5))]);
});

test("a change of the pipeline's time zone counts no row twice", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1, 20), "1", "a").insert(at(2, 5), "2", "b").deliver(at(3));
  await shop.build(1);
  Object.assign(shop.warehouse.store, { zone: new TimeZone("Asia/Shanghai") });
  expect(await shop.warehouse.counts(day(2))).toMatchObject([{ inserted: 1, month: { inserted: 2 } }]);
  await shop.build(2);
  expect(await shop.ask("dt, inserted, total", "tunnel_counts")).toEqual(["d1 1 1", "d2 1 2"]);
});
