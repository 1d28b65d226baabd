import { expect, onTestFinished, test, vi } from "vitest";
import { HiveEngine } from "../../../connectors/warehouse/engines/hive.ts";
import { hiveSettings } from "../../../schemas/config/warehouse.ts";

test("a Hive that cannot be reached is asked for its zone once a minute, and only the first try is waited for", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const settings = { type: "hive", webhdfs: "http://127.0.0.1:1", hiveserver: "127.0.0.1:1", path: "/lake" };
  const engine = new HiveEngine(hiveSettings.parse(settings), ".");
  onTestFinished(() => engine.close());
  const query = vi.spyOn(engine, "query").mockImplementation(() => {
    throw new Error("Hive is down.");
  });
  expect([...(await Promise.all([engine.skipsHours(), engine.skipsHours()])), await engine.skipsHours()]).toEqual([
    true,
    true,
    true,
  ]);
  expect(query).toHaveBeenCalledTimes(1);

  let answer!: () => void;
  query.mockImplementation(async function* () {
    await new Promise<void>((resolve) => (answer = resolve));
    yield [["4.0.1", "0"]];
  });
  vi.advanceTimersByTime(60_000);
  expect([await engine.skipsHours(), await engine.skipsHours()]).toEqual([true, true]);
  answer();
  await new Promise(setImmediate);
  vi.advanceTimersByTime(60_000);
  expect(await engine.skipsHours()).toBe(false);
  expect(query).toHaveBeenCalledTimes(2);
});
