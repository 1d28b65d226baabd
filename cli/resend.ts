import { randomUUID } from "node:crypto";
import type { Command } from "commander";
import { messageOf, refusal } from "../schemas/failure.ts";
import { type ResendReport, resendWorkflowId } from "../schemas/resend.ts";
import type { Scope } from "../schemas/signals.ts";
import { tablesIn } from "../schemas/state.ts";
import { action, type Invocation } from "./invocation.ts";
import { queryState, refuseUnknown, requireRunning } from "./pipeline-state.ts";
import { pointOf } from "./stop.ts";

export function addReplay(program: Command): void {
  program
    .command("replay")
    .description("send Kafka and plugins the log again from a time or position, marked as replayed")
    .argument("<pipeline>")
    .argument("[table]", "a target table, as schema.table")
    .requiredOption("--from <point...>", "a time with its offset, or a POSITION, or SOURCE=POSITION for each source")
    .option("--sink <name>", "only in this sink")
    .option("--shard <name>", "only this source/schema.table, or all shards of this source")
    .action(
      action(
        (invocation, pipeline: string, table: string | undefined, { from, ...scope }: Scope & { from: string[] }) =>
          resend(invocation, pipeline, { table, ...scope }, (sources) => ({ from: pointOf("--from", from, sources) })),
      ),
    );
}

export async function resyncWhere(invocation: Invocation, pipeline: string, scope: Scope, text: string): Promise<void> {
  const { parseDocument } = await import("yaml");
  // Every value stays as it is spelled.
  const document = parseDocument(text.trimStart().startsWith("{") ? text : `{${text}}`, {
    schema: "failsafe",
    customTags: ["null"],
  });
  if (scope.table === undefined || document.errors.length > 0 || !text.includes(":")) {
    throw refusal(
      "--where needs a table and a condition.",
      "For example: shop.order --where 'id: {gte: 100, lt: 200}, region: east'",
    );
  }
  await resend(invocation, pipeline, scope, () => ({ where: document.toJS() }));
}

async function resend(invocation: Invocation, pipeline: string, scope: Scope, partOf: (sources: string[]) => object) {
  const client = await invocation.client();
  await requireRunning(client, pipeline);
  const state = await queryState(client, pipeline);
  if (!state.reload) refuseUnknown(state, scope);
  const sources = tablesIn(state.tables, scope).flatMap(({ deliveries }) =>
    deliveries.map(({ shard }) => shard.source),
  );
  const { defaultTaskQueue } = await import("../workers/temporal.ts");
  const report: ResendReport = await client.workflow
    .execute("resend", {
      workflowId: resendWorkflowId(pipeline, randomUUID()),
      taskQueue: defaultTaskQueue(),
      args: [{ pipeline, ...scope, ...partOf([...new Set(sources)]) }],
    })
    .catch((error: Error) => Promise.reject(new Error(messageOf(error.cause ?? error))));
  const lines = report.sinks.map(({ sink, source, shards, rows }) =>
    rows === undefined
      ? `${sink}: the log of ${source} is being sent again for ${shards} of its tables`
      : `${sink}: ${rows} rows of ${source} were delivered again`,
  );
  invocation.print(
    report,
    [...lines, ...report.skippedSinks.map((sink) => `${sink} cannot take this, and was left out.`)].join("\n"),
  );
}
