import { expect, test } from "vitest";
import { replay } from "../chaos/topics.ts";
import { growthOf, type Measures } from "../chaos/trends.ts";
import { checkLogs, checkRows, type Entry } from "../pipeline/checker.ts";

const versions = [-1, 1, 2, 3].map((version) => ({ id: 2, version, amount: 0 }));
const changes = versions.slice(1).map((after, index) => ({ before: versions[index], after }));
const record = { accounts: new Map([[2, versions[3]]]), changes: [changes] };
const [first, second, third] = changes.map((change): Entry => ({ action: "UPDATE", ...change }));
const judged = (...updates: Entry[]) =>
  checkLogs(record, [[{ action: "RESET" }, { action: "READ", after: versions[0] }, { action: "CUTOVER" }, ...updates]]);

test("the campaign's checker passes a faithful log", () => expect(judged(first, second, third)).toEqual([]));

test("it catches a dropped, a doubled and a reordered change, although the last row is right", () => {
  expect(judged(first, third)).toContain("The write of 2 is missing");
  expect(judged(first, second, second, third)).toContain("The write of 2 is doubled");
  expect(judged(second, first, third)).toContain("The write of 1 is out of order");
});

test("it catches a dropped and a doubled row", () => {
  expect(checkRows(record, [])).toHaveLength(1);
  expect(checkRows(record, [versions[3], versions[3]])).toEqual(["A key is doubled"]);
});

test("a topic's reader catches a doubled, a dropped and a reordered change of any table", () => {
  const misfits = (...changes: [number | null, number | null][]) => {
    const messages = changes.map(([before, after]) => {
      const [Before, After] = [before, after].map((note) => note && { id: "1", note });
      return {
        partition: 0,
        key: "1",
        value: { Action: !before ? "INSERT" : after ? "UPDATE" : "DELETE", Before, After },
      };
    });
    return replay(messages as any, false).misfits.length;
  };
  expect(misfits([null, 1], [1, 2], [2, null], [null, 3])).toBe(0);
  expect(misfits([null, 1], [null, 1])).toBe(1);
  expect(misfits([null, 1], [2, 3])).toBe(1);
  expect(misfits([null, 1], [1, null], [1, 2])).toBe(1);
});

test("the soak tells steady growth from a warming up and from a sawtooth", () => {
  const samples = Array.from({ length: 100 }, (_, at): Measures => ({
    leak: [200 + 2 * at, 30],
    warming: [Math.min(200 + 20 * at, 500), 30],
    sawtooth: [200 + 10 * (at % 10), 30],
  }));
  expect(growthOf(samples)).toMatchObject({
    leak: { isFlat: false },
    warming: { isFlat: true },
    sawtooth: { isFlat: true },
  });
});
