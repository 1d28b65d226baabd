import { expect, test, vi } from "vitest";
import { Task } from "../../replication/streams/task.ts";

const waits = vi.hoisted(() => [] as number[]);
vi.mock("node:timers/promises", () => ({ setTimeout: async (milliseconds: number) => void waits.push(milliseconds) }));

/** The waits after attempts that each commit so many rows, and then lose their connection. */
async function waitsAfter(rows: number[], isStream: boolean) {
  const [ended, left] = [new AbortController(), [...rows]];
  async function work(task: Task, progress: { rows: number }) {
    if (isStream) task.stream = { regroupSoon() {} } as any;
    progress.rows = left.shift()!;
    if (progress.rows === undefined) return ended.abort();
    throw new Error("The connection is lost.");
  }
  const task = new Task(
    "owner",
    { work, watch: () => () => {}, blame: () => false, left() {}, idle() {} },
    ended.signal,
  );
  task.add([{} as any]);
  await task.running;
  return waits.splice(0).slice(0, rows.length);
}

test("a stream waits longer only while it delivers nothing, and a copy also if it starts over", async () => {
  expect(await waitsAfter([0, 0, 0, 5, 5, 0], true)).toEqual([0, 250, 500, 0, 0, 250]);
  expect(await waitsAfter([5, 5, 5], false)).toEqual([0, 250, 500]);
});
