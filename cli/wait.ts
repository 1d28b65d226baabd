import { setTimeout } from "node:timers/promises";
import type { Client } from "@temporalio/client";
import { type Command, InvalidArgumentError } from "commander";
import { outstandingOfDay } from "../replication/nightly.ts";
import type { Connected } from "../replication/route.ts";
import { Failure, messageOf, refusal } from "../schemas/failure.ts";
import { PIPELINE_SIGNALS } from "../schemas/signals.ts";
import type { Day } from "../schemas/warehouse.ts";
import { action, type Invocation } from "./invocation.ts";
import { queryState, requireRunning } from "./pipeline-state.ts";
import { chosenWarehouses, dayArgument } from "./warehouses.ts";

const POLL_MILLISECONDS = 150;

export function addWait(program: Command): void {
  program
    .command("wait")
    .description("return once every sink holds all that the sources have committed by now")
    .argument("<pipeline>")
    .option("--timeout <seconds>", "fail after this long", seconds)
    .option("--day <day>", "wait instead until the warehouses have built this day", dayArgument)
    .action(action(wait));
}

function seconds(text: string): number {
  if (Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Give a number of seconds above 0.");
}

async function wait(
  invocation: Invocation,
  name: string,
  { timeout = Infinity, day }: { timeout?: number; day?: Day },
) {
  if (day !== undefined) {
    const warehouses = await chosenWarehouses(await invocation.connections(name), undefined);
    await until(name, timeout, () => outstandingOfDay(warehouses, day));
    return invocation.print({ pipeline: name, day, outcome: "built" }, `${name}: ${day} is built`);
  }
  await waitForPipeline(await invocation.client(), await invocation.connectionsInFile(name), timeout);
  invocation.print({ pipeline: name, outcome: "caught up" }, `${name}: caught up`);
}

export async function waitForPipeline(client: Client, connected: Connected, timeoutSeconds: number): Promise<void> {
  const { name } = connected.pipeline;
  const { Goal } = await import("../replication/goal.ts");
  const goal = new Goal(connected, {
    async state() {
      await requireRunning(client, name);
      return queryState(client, name);
    },
    discover: () => client.workflow.getHandle(name).signal(PIPELINE_SIGNALS.discover),
  });
  await until(name, timeoutSeconds, () => goal.outstanding());
}

/** Polls until `outstanding` gives no reason to wait. An error that may pass by itself is one more such reason. */
export async function until(name: string, timeoutSeconds: number, outstanding: () => Promise<string | undefined>) {
  let reason: string | undefined = "nothing has answered yet";
  const ended = new AbortController();
  const { signal } = ended;
  const polling = async () => {
    for (;;) {
      const began = performance.now();
      reason = await outstanding().catch((error: unknown) => {
        if (error instanceof Failure && error.kind !== "retry") throw error;
        return messageOf(error);
      });
      if (reason === undefined) return;
      // A large pipeline is asked less often, so that asking does not slow it.
      await setTimeout(Math.max(POLL_MILLISECONDS, Math.min(performance.now() - began, 2000)), undefined, { signal });
    }
  };
  const timingOut = async () => {
    await setTimeout(Math.min(timeoutSeconds * 1000, 2 ** 31 - 1), undefined, { signal });
    throw refusal(`${name} is not there after ${timeoutSeconds} s: ${reason}`, `See \`tunnel status ${name}\`.`);
  };
  await Promise.race([polling(), timingOut()]).finally(() => ended.abort());
}
