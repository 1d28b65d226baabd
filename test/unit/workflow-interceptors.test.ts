import { expect, test } from "vitest";
import { QUERY_TOO_EARLY } from "../../schemas/signals.ts";
import { interceptors } from "../../workflows/interceptors.ts";

/** Each step is a history's length and size. */
function queryAfter(...steps: [number, number][]) {
  const [{ activate }] = interceptors().internals as any;
  for (const [historyLength, historySizeBytes] of steps) {
    activate({ activation: { jobs: [{ fireTimer: {} }], historyLength, historySizeBytes } }, () => {});
  }
  return () => activate({ activation: { jobs: [{ queryWorkflow: {} }] } }, () => {});
}

test("a query fails only after events that no workflow task has taken", () => {
  expect(queryAfter([3, 400], [9, 900], [9, 900])).not.toThrow();
  expect(queryAfter([3, 0], [9, 0])).not.toThrow();
  expect(queryAfter([3, 400], [9, 900], [12, 900])).toThrow(QUERY_TOO_EARLY);
  expect(queryAfter([3, 400], [9, 900], [12, 900], [12, 900])).toThrow(QUERY_TOO_EARLY);
});

test("the answer to a query outside a workflow task goes with no other command", () => {
  const [{ concludeActivation }] = interceptors().internals as any;
  const sent = (...commands: object[]) => concludeActivation({ commands }, (input: any) => input).commands;
  const [memo, lone, inTask] = [
    { modifyWorkflowProperties: {} },
    ...["legacy_query", "7"].map((queryId) => ({ respondToQuery: { queryId } })),
  ];
  expect(sent(memo, lone)).toEqual([lone]);
  expect(sent(memo, inTask)).toEqual([memo, inTask]);
});
