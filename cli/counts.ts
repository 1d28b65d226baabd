import type { Command } from "commander";
import { zoneOf } from "../schemas/config/pipeline.ts";
import { refusal } from "../schemas/failure.ts";
import { nowInMicroseconds } from "../schemas/time.ts";
import type { Day, Movement } from "../schemas/warehouse.ts";
import { action, type Invocation, textTable } from "./invocation.ts";
import { chosenWarehouses, dayArgument } from "./warehouses.ts";

const HEAD = [
  "TABLE",
  "INSERTED",
  "DELETED",
  "NET",
  "TOTAL",
  "MONTH INSERTED",
  "MONTH DELETED",
  "MONTH NET",
  "THROUGH",
];

const INEXACT = ">= and ?: changes are missing there, since a resync bridged a gap or files were lost.";

export function addCounts(program: Command): void {
  program
    .command("counts")
    .description("show each table's inserted, deleted, net and total rows, for a day and its month to date")
    .argument("<pipeline>")
    .argument("[table]", "a target table, as schema.table")
    .option("--day <day>", "today by default", dayArgument)
    .option("--sink <name>", "the warehouse to ask; the first by default")
    .action(action(counts));
}

async function counts(
  invocation: Invocation,
  pipeline: string,
  only: string | undefined,
  options: { day?: Day; sink?: string },
) {
  const connected = await invocation.connections(pipeline);
  const [[sink, warehouse]] = await chosenWarehouses(connected, options.sink);
  const zone = zoneOf(connected.pipeline.settings);
  const { day = zone.day(nowInMicroseconds()) } = options;
  const tables = (await warehouse.counts(day, only)).map((counted) => ({
    ...counted,
    through: zone.format(counted.through),
  }));
  if (tables.length === 0) {
    const message = `${sink} knows nothing of ${only ?? "any table"} on ${day}.`;
    throw refusal(message, `Name a table that \`tunnel status ${pipeline}\` lists, and a day since its first copy.`);
  }
  const cells = ({ inserted, deleted, net, exact }: Movement) =>
    exact ? [inserted, deleted, net] : [`>=${inserted}`, `>=${deleted}`, "?"];
  const rows = tables.map((each) => [each.table, ...cells(each), each.total ?? "", ...cells(each.month), each.through]);
  const note = tables.every(({ month }) => month.exact) ? "" : `\n\n${INEXACT}`;
  invocation.print({ pipeline, day, tables }, textTable([HEAD, ...rows.map((row) => row.map(String))]) + note);
}
