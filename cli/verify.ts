import { setInterval } from "node:timers/promises";
import type { Client, WorkflowHandle } from "@temporalio/client";
import type { Command } from "commander";
import { queryWorkflow } from "../activities/running.ts";
import { messageOf, refusal } from "../schemas/failure.ts";
import { PIPELINE_QUERIES } from "../schemas/signals.ts";
import type { ShownKey, VerifyReport, VerifyRequest } from "../schemas/verify.ts";
import type { Progress } from "../schemas/work.ts";
import { action, type Invocation, printable, textTable } from "./invocation.ts";
import { heartbeatsOf, refuseUnknown, stateIfRunning } from "./pipeline-state.ts";

const PROGRESS_MILLISECONDS = 3000;
const ANSWER_MILLISECONDS = 15_000;

export function addVerify(program: Command): void {
  program
    .command("verify")
    .description("compare the sources with the sinks while writes go on, and list the keys that differ")
    .argument("<pipeline>")
    .argument("[table]", "a target table, as schema.table")
    .option("--repair", "copy what differs again")
    .option("--sink <name>", "only in this sink")
    .option("--shard <name>", "only this source/schema.table, or all shards of this source")
    .action(action(verify));
}

async function verify(invocation: Invocation, pipeline: string, table: string | undefined, options: object) {
  const request: VerifyRequest = { pipeline, table, ...options };
  const client = await invocation.client();
  const state = await stateIfRunning(client, pipeline);
  if (state && !state.reload) refuseUnknown(state, request);
  const { defaultTaskQueue } = await import("../workers/temporal.ts");
  const handle = await client.workflow.start("verify", {
    workflowId: `${pipeline}/verify/${new Date().toISOString()}`,
    taskQueue: defaultTaskQueue(),
    args: [request],
  });
  const cancel = () => void handle.cancel().finally(() => process.exit(130));
  process.once("SIGINT", cancel).once("SIGTERM", cancel);
  if (!state) await requireWorker(client, handle);
  const report = await awaitReport(client, handle);
  await addKeys(invocation, report).catch((error: unknown) =>
    console.error(printable(`The keys cannot be listed: ${messageOf(error)}`)),
  );
  invocation.print(report, reportText(report, request));
  if (!report.equal) process.exitCode = 1;
}

async function addKeys(invocation: Invocation, { pipeline, findings, collisions }: VerifyReport): Promise<void> {
  const differing = findings.filter(({ missing, extra, changed }) => missing + extra + changed > 0);
  if (differing.length + collisions.length === 0) return;
  const connected = await invocation.connections(pipeline);
  const { takeKeys } = await import("../replication/verify/listed-keys.ts");
  for (const each of differing) each.keys = await takeKeys(await connected.sink(each.sink), "differences", each.shard);
  for (const each of collisions) each.keys = await takeKeys(await connected.sink(each.sink), "collisions", each.table);
}

async function requireWorker(client: Client, handle: WorkflowHandle): Promise<void> {
  try {
    await client.withDeadline(Date.now() + ANSWER_MILLISECONDS, () =>
      queryWorkflow(client, handle.workflowId, PIPELINE_QUERIES.status),
    );
  } catch {
    await handle.terminate("No worker answered");
    throw refusal("No worker takes up the comparison.", "Run `tunnel worker` or `tunnel up`.");
  }
}

/** Meanwhile it tells standard error how far the comparison is, and why it waits. */
async function awaitReport(client: Client, handle: WorkflowHandle): Promise<VerifyReport> {
  const done = new AbortController();
  const showProgress = async () => {
    for await (const _ of setInterval(PROGRESS_MILLISECONDS, undefined, { signal: done.signal })) {
      type Heartbeat = { shard: string; sink: string; progress: Progress };
      for (const { shard, sink, progress } of await heartbeatsOf<Heartbeat>(client, handle.workflowId)) {
        const { rows, estimatedRows = 0, note } = progress;
        const read = `${rows} of about ${Math.max(rows, estimatedRows)} rows`;
        console.error(printable(`${shard} → ${sink}: ${read}${note ? `. ${note}` : ""}`));
      }
    }
  };
  showProgress().catch(() => {});
  try {
    return await handle.result();
  } catch (error) {
    throw new Error(messageOf((error as Error).cause ?? error), { cause: error });
  } finally {
    done.abort();
  }
}

const keyText = (key: ShownKey): string =>
  Object.entries(key)
    .map(([column, value]) => `${column}=${/^[\w.:-]+$/.test(value) ? value : JSON.stringify(value)}`)
    .join(", ");

const andMore = (listed: number, all: number): string[] =>
  listed > 0 && all > listed ? [`  and ${all - listed} more`] : [];

function findingText(finding: VerifyReport["findings"][number]): string {
  const { table, shard, sink, verdict, missing, extra, changed, keys, repair, reason } = finding;
  const total = missing + extra + changed;
  const counts = total > 0 ? `: ${missing} missing, ${extra} extra, ${changed} changed` : "";
  const method = repair && (repair.by === "resync" ? "by a resync" : `key ranges copied again: ${repair.ranges}`);
  return [
    `${shard} → ${sink}: ${verdict}${method ? ` (${method})` : ""}${counts}`,
    ...keys.map(
      (each) =>
        `  ${each.difference.padEnd(7)}  ${keyText(each.key)}${each.table === table ? "" : ` in ${each.table}`}`,
    ),
    ...andMore(keys.length, total),
    ...(reason ? [`  ${reason.message} ${reason.remedy}`] : []),
  ].join("\n");
}

const collisionsText = ({ table, sink, count, keys }: VerifyReport["collisions"][number]): string =>
  [
    `${table} in ${sink}: keys that several shards hold: ${count}. Each shard's row is kept.`,
    ...keys.map(({ key, shards }) => `  ${keyText(key)}  ${shards.join(", ")}`),
    ...andMore(keys.length, count),
  ].join("\n");

function reportText(report: VerifyReport, { repair }: VerifyRequest): string {
  const { pipeline, equal, tables, findings, collisions, skippedSinks } = report;
  const rows = tables.map(({ table, sink, verdict, rows, changing }) => [
    table,
    sink,
    verdict,
    `${rows}`,
    `${changing}`,
  ]);
  const differs = tables.some(({ verdict }) => verdict === "differs");
  const isMendable = findings.some(({ verdict, reason }) => verdict === "differs" && !reason);
  const conclusion = equal ? "the sinks equal the sources" : differs ? "the sinks differ" : "not all is verified";
  return [
    textTable([["TABLE", "SINK", "VERDICT", "ROWS", "CHANGING"], ...rows]),
    ...findings.map(findingText),
    ...collisions.map(collisionsText),
    ...skippedSinks.map((sink) => `${sink} cannot be read back, and was not compared.`),
    `${pipeline}: ${conclusion}.${isMendable && !repair ? ` Mend them with \`tunnel verify ${pipeline} --repair\`.` : ""}`,
  ].join("\n\n");
}
