import { expect, test } from "vitest";
import { Answers } from "../../activities/stream-requests.ts";
import { newDelivery } from "../../schemas/lifecycle.ts";

test("a request that its workflow has given up does not take the answer from the one that replaced it", async () => {
  const delivery = newDelivery({ source: "shop", schema: "shop", table: "item" }, "copy", 1, { name: "catch-up" });
  const answers = new Answers(async () => {}, new AbortController().signal);
  const requests = [answers.next(delivery), answers.next(delivery)];
  const event = { name: "streaming", generation: 1 };
  await answers.tell({ ...delivery, table: "shop.item", event });
  expect(await Promise.all(requests)).toEqual([event, event]);
});
