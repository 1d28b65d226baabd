import { Context } from "@temporalio/activity";
import { ActivityNotFoundError } from "@temporalio/client";
import { describe, expect, test, vi } from "vitest";
import { Answers, streamRequests } from "../../activities/stream-requests.ts";
import { streamActivities } from "../../activities/stream.ts";
import { newDelivery } from "../../schemas/lifecycle.ts";
import { PIPELINE_SIGNALS } from "../../schemas/signals.ts";

const delivery = newDelivery({ source: "shop", schema: "shop", table: "item" }, "copy", 1, { name: "catch-up" });

test("a request that its workflow has given up does not take the answer from the one that replaced it", async () => {
  const answers = new Answers(async () => {}, new AbortController().signal);
  const requests = [answers.next(delivery), answers.next(delivery)];
  const event = { name: "streaming", generation: 1 };
  await answers.tell({ ...delivery, table: "shop.item", event });
  expect(await Promise.all(requests)).toEqual([event, event]);
});

describe("a stream that was replaced while it was frozen leaves to its successor", () => {
  const givenUp = () => Promise.reject(new ActivityNotFoundError("Temporal has given this attempt up."));

  test("the requests that it finds in the pipeline's state", async () => {
    const cancellationSignal = new AbortController().signal;
    const context = { info: {}, heartbeat() {}, cancellationSignal, cancelled: new Promise(() => {}) };
    vi.spyOn(Context, "current").mockReturnValue(context);
    const handle = {
      describe: async () => ({ status: { name: "RUNNING" } }),
      query: async () => ({ outline: { hash: "1" }, tables: [{ deliveries: [delivery], hasWorkflow: true }] }),
      signal: vi.fn(async () => {}),
    };
    const lease = { source: vi.fn(), under: () => ({}), conceal: String, release() {}, log: { warn() {} } };
    const client = { workflow: { getHandle: () => handle }, activity: { heartbeat: givenUp } };
    const { stream } = streamActivities({ client, lease: async () => lease });
    await expect(stream({ pipeline: "shop", source: "shop", hash: "1" })).rejects.toMatchObject({ type: "superseded" });
    expect(lease.source).not.toHaveBeenCalled();
    expect(handle.signal.mock.calls).toEqual([[PIPELINE_SIGNALS.streamEnded]]);
  });

  test("the requests that reach its task queue", async () => {
    const streams = { follow: vi.fn(() => ({ name: "streaming" })) };
    const requests = streamRequests(streams, undefined, givenUp);
    await expect(requests.follow(delivery)).rejects.toThrow(ActivityNotFoundError);
    await expect(requests.begin([delivery])).rejects.toThrow(ActivityNotFoundError);
    expect(streams.follow).not.toHaveBeenCalled();
  });
});
