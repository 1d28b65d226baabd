import { historyFromJSON } from "@temporalio/common/lib/proto-utils";
import { Worker, type ReplayHistoriesIterable } from "@temporalio/worker";
import { join } from "node:path";

/** Of a sample's `histories.jsonl`. */
export const historiesIn = (text: string) =>
  text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .map(({ workflowId, history }) => ({ workflowId, history: historyFromJSON(history) }));

/** Runs today's workflow code over the histories, and says where it departs from them. */
export async function replayFailures(histories: ReplayHistoriesIterable): Promise<string[]> {
  const workflowBundle = { codePath: join(import.meta.dirname, "../../dist/workflow-bundle.js") };
  const failures: string[] = [];
  for await (const { workflowId, error } of Worker.runReplayHistories({ workflowBundle }, histories)) {
    if (error) failures.push(`${workflowId} does not replay: ${error.message}`);
  }
  return failures;
}
