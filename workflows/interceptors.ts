import type { WorkflowInterceptorsFactory } from "@temporalio/workflow";
import { QUERY_TOO_EARLY } from "../schemas/signals.ts";
import { drawDetails } from "./details.ts";

/** The SDK answers it itself, past the interceptors of queries. */
const DETAILS_QUERY = "__temporal_workflow_metadata";
/** The id of a query that comes outside any workflow task. */
const LONE_QUERY = "legacy_query";

/**
 * To answer a query, Temporal's SDK also runs events that no workflow task has taken yet, at the time of the task before
 * them. It then keeps that run, and records commands that no replay gives again, which stops the workflow for good.
 * Failing such a query makes the worker drop the run.
 */
export const interceptors: WorkflowInterceptorsFactory = () => {
  let last = { events: 0, bytes: 0 };
  let hasRunAhead = false;
  return {
    internals: [
      {
        activate(input, next) {
          const { jobs, historyLength, historySizeBytes } = input.activation;
          if (jobs?.some(({ queryWorkflow }) => queryWorkflow)) {
            if (hasRunAhead) throw new Error(QUERY_TOO_EARLY);
            if (jobs.some(({ queryWorkflow }) => queryWorkflow?.queryType === DETAILS_QUERY)) drawDetails();
          } else {
            // Only the start of a workflow task gives the history a new size.
            const now = { events: historyLength ?? 0, bytes: Number(historySizeBytes ?? 0) };
            hasRunAhead = now.bytes > 0 && now.bytes === last.bytes && (hasRunAhead || now.events > last.events);
            last = now;
          }
          next(input);
        },
        // Workflow code that throws leaves its commands behind, and the SDK ends the worker if they go with such an answer.
        concludeActivation({ commands }, next) {
          const answer = commands.find(({ respondToQuery }) => respondToQuery?.queryId === LONE_QUERY);
          return next({ commands: answer ? [answer] : commands });
        },
      },
    ],
  };
};
