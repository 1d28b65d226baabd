import type { Command } from "commander";
import { refusal } from "../schemas/failure.ts";
import { type CommandName, COMMANDS, MOST_CONCURRENT_READS, type Scope, type Throttle } from "../schemas/signals.ts";
import type { PipelineState } from "../schemas/state.ts";
import { action, type Invocation, wholeNumber } from "./invocation.ts";
import { queryState, refuseUnknown, requireRunning } from "./pipeline-state.ts";
import { resyncWhere } from "./resend.ts";

const DESCRIPTIONS: Record<CommandName, string> = {
  pause: "stop delivering, and keep the position",
  resume: "go on after a pause or a failure",
  resync: "copy again, while readers keep seeing the earlier rows",
  approve: "let a held schema change, a large resync or the rewriting of history go ahead",
  throttle: "change the limits of backfill and verify",
};

const QUERY_MILLISECONDS = 5000;

export function addSignals(program: Command): void {
  for (const name of COMMANDS) {
    const command = program
      .command(name)
      .description(DESCRIPTIONS[name])
      .argument("<pipeline>")
      .argument("[table]", "a target table, as schema.table")
      .option("--sink <name>", "only in this sink")
      .option("--shard <name>", "only this source/schema.table, or all shards of this source")
      .action(
        action(
          (
            invocation,
            pipeline: string,
            table: string | undefined,
            { where, ...options }: Scope & Throttle & { where?: string },
          ) =>
            where === undefined
              ? send(invocation, name, pipeline, { table, ...options })
              : resyncWhere(invocation, pipeline, { table, ...options }, where),
        ),
      );
    if (name === "resync")
      command.option("--where <condition>", "only the rows that meet it, written as a filter is: 'id: {gte: 100}'");
    if (name !== "throttle") continue;
    command.option("--rows-per-second <n>", "from each source, for each sink; 0 is no limit", wholeNumber(0));
    command.option("--concurrency <n>", "reads that run at once", wholeNumber(1, MOST_CONCURRENT_READS));
  }
}

async function send(invocation: Invocation, name: CommandName, pipeline: string, payload: Scope & Throttle) {
  if (name === "throttle" && payload.rowsPerSecond === undefined && payload.concurrency === undefined) {
    throw refusal("throttle needs a limit.", "Give --rows-per-second, --concurrency or both.");
  }
  const client = await invocation.client();
  await requireRunning(client, pipeline);
  // With no worker to answer, the signal is sent unchecked, and takes effect when one starts.
  const state = await queryState(client, pipeline, QUERY_MILLISECONDS).catch(() => undefined);
  if (state && !state.reload) refuseUnknown(state, payload);
  await client.workflow.getHandle(pipeline).signal(name, payload);
  const lines = [`${pipeline}: ${name} sent`];
  if (name === "resume" && state && (await hasChanged(invocation, state))) {
    lines.push(`The file or a transform has changed since the start. Apply that with \`tunnel start ${pipeline}\`.`);
  }
  invocation.print({ pipeline, signal: name, ...payload }, lines.join("\n"));
}

async function hasChanged(invocation: Invocation, { name, reload, outline }: PipelineState): Promise<boolean> {
  const config = await invocation.config().catch(() => undefined);
  return config !== undefined && config.pipelines.get(name)?.hash !== (reload ?? outline)?.hash;
}
