import { pipeline as pipe } from "node:stream/promises";
import { type Command, Option } from "commander";
import { zoneOf } from "../schemas/config/pipeline.ts";
import { refusal } from "../schemas/failure.ts";
import { action, type Invocation } from "./invocation.ts";
import { ROW_FORMATS } from "./row-formats.ts";
import { chosenWarehouses } from "./warehouses.ts";

interface Options {
  at: string;
  format: keyof typeof ROW_FORMATS;
  sql?: boolean;
  sink?: string;
}

export function addFlashback(program: Command): void {
  program
    .command("flashback")
    .description("print a table as it was at an instant")
    .argument("<pipeline>")
    .argument("<table>", "a target table, as schema.table")
    .requiredOption("--at <time>", "in ISO 8601; with no offset, in the pipeline's time zone")
    .addOption(new Option("--format <name>", "how rows are printed").choices(Object.keys(ROW_FORMATS)).default("table"))
    .addOption(new Option("--csv", "the same as --format csv").implies({ format: "csv" }))
    .option("--sql", "print the query instead")
    .option("--sink <name>", "the warehouse to ask; the first by default")
    .action(action(flashback));
}

async function flashback(invocation: Invocation, name: string, table: string, options: Options): Promise<void> {
  const connected = await invocation.connections(name);
  const at = zoneOf(connected.pipeline.settings).parse(options.at);
  if (at === undefined)
    throw refusal(`${options.at} is no time in ISO 8601.`, "Write it as 2026-10-10T13:50:52+08:00.");
  const [[, warehouse]] = await chosenWarehouses(connected, options.sink);
  const found = await warehouse.flashback(table, at);
  if (options.sql) return invocation.print({ sql: found.sql }, found.sql);
  await pipe(ROW_FORMATS[invocation.json ? "json" : options.format](found), process.stdout, { end: false });
}
