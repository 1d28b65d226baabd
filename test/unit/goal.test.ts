import { expect, test } from "vitest";
import { shardEntry } from "../../replication/claim.ts";
import { Goal } from "../../replication/goal.ts";
import { newDelivery } from "../../schemas/lifecycle.ts";
import { positionAt } from "../../schemas/position.ts";
import { initialState } from "../../schemas/state.ts";

test("`wait` waits for a warehouse to show its rows, also when the client's clock is an hour behind", async () => {
  const sourceTime = (Date.now() + 3_600_000) * 1000;
  const shard = { source: "shop", schema: "shop", table: "item" };
  const record = { shard, tables: [], owner: "", generation: 1, copiedAt: 1, shape: "", position: positionAt("7") };
  let [watermark, shown] = [sourceTime, sourceTime - 1e6];
  const sink = {
    flashback() {},
    readRecords: async (prefix) =>
      new Map(prefix === "shard/" ? [shardEntry({ ...record, phase: "streaming", watermark })] : []),
    shownThrough: async () => shown,
  };
  const connected = {
    pipeline: { hash: "other", settings: { from: ["shop"], to: ["lake"] }, shaper: () => ({ hiding: {} }) },
    source: async () => ({ head: async () => "7", contains: (outer, inner) => outer >= inner }),
    sink: async () => sink,
    under: () => connected,
  };
  const deliveries = [newDelivery(shard, "lake", 1, { name: "streaming" })];
  const state = {
    ...initialState("main"),
    reload: undefined,
    outline: { hash: "own", names: { sources: {} }, sinks: [{ name: "lake" }] },
    tables: [{ table: "shop.item", deliveries, unheard: [], hasWorkflow: true }],
  };
  const goal = new Goal(connected, { state: async () => state });
  expect(await goal.outstanding()).toMatch(/is behind in lake/);
  // A warehouse that is always busy is not waited for until it rests.
  [watermark, shown] = [sourceTime + 2e6, sourceTime + 1e6];
  expect(await goal.outstanding()).toBeUndefined();
});
