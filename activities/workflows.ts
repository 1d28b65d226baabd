/**
 * Starts and signals a pipeline's other workflows through the client. Unlike children, these count against no limit,
 * and a batch of them adds one step to the pipeline's history.
 */
import { Context } from "@temporalio/activity";
import { type Client, WorkflowIdConflictPolicy } from "@temporalio/client";
import type { SearchAttributePair } from "@temporalio/common";
import pLimit from "p-limit";
import { MAIL_SIGNAL, PIPELINE_QUERIES, streamWorkflowId, tableWorkflowId } from "../schemas/signals.ts";
import type { Mail, TableState } from "../schemas/state.ts";
import type { StreamOrder } from "../schemas/work.ts";
import { beating, confirmation, type Dependencies } from "./attempt.ts";
import { ignoreNotFound, isNotFound, queryWorkflow, runningIds } from "./running.ts";
import { pauseSchedule } from "./schedule.ts";

const CALLS_AT_ONCE = 8;
const CONFIRMED_MILLISECONDS = 2000;

export type Letter = { table: string } & (
  { mail: Mail } | { start: TableState; attributes: SearchAttributePair[]; summary: string }
);

/** An attempt that has been given up must end no workflow. One `confirmation` serves many calls. */
function confirmer(client: Client): () => Promise<void> {
  const confirm = confirmation(client);
  let last: { at: number; reply: Promise<void> } | undefined;
  return () => {
    if (!last || performance.now() > last.at + CONFIRMED_MILLISECONDS)
      last = { at: performance.now(), reply: confirm() };
    return last.reply;
  };
}

export const workflowActivities = ({ client }: Dependencies) => ({
  /** Gives the tables whose workflows have ended. */
  mailTables: (pipeline: string, letters: Letter[]): Promise<string[]> =>
    beating(async () => {
      const { taskQueue } = Context.current().info;
      const confirm = confirmer(client);
      const missing = await pLimit(CALLS_AT_ONCE).map(letters, async (letter) => {
        const workflowId = tableWorkflowId(pipeline, letter.table);
        try {
          if ("mail" in letter) await client.workflow.getHandle(workflowId).signal(MAIL_SIGNAL, letter.mail);
          else {
            await confirm();
            // One that is there already has said that it ends.
            const workflowIdConflictPolicy = WorkflowIdConflictPolicy.TERMINATE_EXISTING;
            const options = { workflowId, taskQueue, workflowIdConflictPolicy, staticSummary: letter.summary };
            await client.workflow.start("table", {
              ...options,
              typedSearchAttributes: letter.attributes,
              args: [letter.start],
            });
          }
          return [];
        } catch (error) {
          if (isNotFound(error)) return letter.table;
          throw error;
        }
      });
      // A query waits for the workflow's first task, so that starts that are not answered cannot pile up.
      const last = letters.findLast((letter) => "start" in letter && letter.start.isKnown);
      if (last)
        await queryWorkflow(client, tableWorkflowId(pipeline, last.table), PIPELINE_QUERIES.status).catch(() => {});
      return missing.flat();
    }),

  /** Leaves those that run as they are. */
  startStreams: (orders: StreamOrder[]): Promise<void> =>
    beating(async () => {
      await pLimit(CALLS_AT_ONCE).map(orders, (order) =>
        client.workflow.start("stream", {
          workflowId: streamWorkflowId(order.pipeline, order.source),
          taskQueue: Context.current().info.taskQueue,
          workflowIdConflictPolicy: WorkflowIdConflictPolicy.USE_EXISTING,
          // A frozen worker swallows up to two tasks, and this workflow's are tiny.
          workflowTaskTimeout: "3s",
          staticSummary: `Reads the log of ${order.source}`,
          args: [order],
        }),
      );
    }),

  /** Resolves once they have ended. */
  stopStreams: (pipeline: string, sources: string[]): Promise<void> =>
    beating(async () => {
      await confirmation(client)();
      const stopping = sources.map(async (source) => {
        const stream = client.workflow.getHandle(streamWorkflowId(pipeline, source));
        await stream.cancel().catch(ignoreNotFound);
        await stream
          .result()
          .catch((error: Error) => (error.name === "WorkflowFailedError" ? undefined : ignoreNotFound(error)));
      });
      await Promise.all(stopping);
    }),

  /** Those of a run of the pipeline that was terminated. */
  endLeftoverTables: (pipeline: string): Promise<void> =>
    beating(async () => {
      const confirm = confirmer(client);
      await pLimit(CALLS_AT_ONCE).map(await runningIds(client, pipeline, "table"), async (id) => {
        await confirm();
        await client.workflow.getHandle(id).terminate("The pipeline was started anew").catch(ignoreNotFound);
      });
    }),

  answer: async (): Promise<void> => {},

  pauseNightly: (pipeline: string): Promise<void> => beating(() => pauseSchedule(client, pipeline)),
});
