import type { Client } from "@temporalio/client";
import { describe, isRunning, queryWorkflow } from "../activities/running.ts";
import { messageOf, refusal } from "../schemas/failure.ts";
import { PIPELINE_QUERIES, type Scope, streamWorkflowId, tableWorkflowId } from "../schemas/signals.ts";
import { afterMail, type PipelineState, tablesIn } from "../schemas/state.ts";
import { shardName } from "../schemas/table.ts";
import type { CopyReport, StreamReport } from "../schemas/work.ts";

const QUERY_MILLISECONDS = 15_000;

export async function requireRunning(client: Client, name: string): Promise<void> {
  if (await isRunning(client, name)) return;
  throw refusal(`The pipeline ${name} is not running.`, `Start it with \`tunnel start ${name}\` or \`tunnel up\`.`);
}

export const stateIfRunning = async (client: Client, name: string): Promise<PipelineState | undefined> =>
  (await isRunning(client, name)) ? queryState(client, name) : undefined;

/** It includes every signal that was sent before the call. */
export function queryState(client: Client, name: string, milliseconds = QUERY_MILLISECONDS): Promise<PipelineState> {
  const query = () => queryWorkflow<PipelineState>(client, name, PIPELINE_QUERIES.state);
  return client.withDeadline(Date.now() + milliseconds, query).catch((error: Error) => {
    const message = `No worker answers for the pipeline ${name}: ${messageOf(error.cause ?? error)}`;
    throw new Error(`${message}\nRun \`tunnel worker\` or \`tunnel up\`.`);
  });
}

/** Heartbeats are fresher than what the workflow was last told, and only a client can read them. */
export async function addHeartbeats(client: Client, state: PipelineState): Promise<void> {
  const copying = state.tables.filter(({ deliveries }) => deliveries.some(({ stage }) => stage.name === "backfill"));
  await Promise.all([
    ...state.sources.map(async (source) => {
      const [report] = await heartbeatsOf<StreamReport>(client, streamWorkflowId(state.name, source.name));
      source.report = report ?? source.report;
    }),
    ...copying.map(async ({ table }) => {
      for (const { key, progress } of await heartbeatsOf<CopyReport>(client, tableWorkflowId(state.name, table))) {
        if (progress.estimatedRows !== undefined) state.copies[key] = progress;
      }
    }),
  ]);
}

export async function heartbeatsOf<Details>(client: Client, workflowId: string): Promise<Details[]> {
  const { payloadConverter } = client.options.loadedDataConverter;
  return ((await describe(client, workflowId))?.raw.pendingActivities ?? []).flatMap(({ heartbeatDetails }) => {
    const [payload] = heartbeatDetails?.payloads ?? [];
    return (payload && payloadConverter.fromPayload<Details | undefined>(payload)) || [];
  });
}

export function refuseUnknown(state: PipelineState, scope: Scope): void {
  const tables = state.tables.map(afterMail);
  if (tablesIn(tables, scope).length > 0) return;
  const field =
    (["table", "sink"] as const).find((each) => tablesIn(tables, { [each]: scope[each] }).length === 0) ?? "shard";
  const candidates = field === "shard" ? tablesIn(tables, { ...scope, shard: undefined }) : tables;
  const names = candidates.flatMap(({ table, deliveries }) =>
    deliveries.map(({ sink, shard }) => ({ table, sink, shard: shardName(shard) })[field]),
  );
  const known = [...new Set(names)];
  const more = known.length > 20 ? ` and ${known.length - 20} more` : "";
  throw refusal(
    `${state.name} has no ${field} ${scope[field] ?? ""}.`,
    `It has: ${known.slice(0, 20).join(", ")}${more}.`,
  );
}
