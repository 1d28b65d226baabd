/** What the commands on a warehouse share. */
import { InvalidArgumentError } from "commander";
import { warehousesOf } from "../replication/nightly.ts";
import type { Connected } from "../replication/route.ts";
import { refusal } from "../schemas/failure.ts";
import { type Day, isDay, type Warehouse } from "../schemas/warehouse.ts";

export function dayArgument(text: string): Day {
  const day = text.replace(/^(\d{4})(\d\d)(\d\d)$/, "$1-$2-$3");
  if (isDay(day)) return day;
  throw new InvalidArgumentError("Give a day such as 2026-10-10.");
}

/** The one that `--sink` names, or else all. There is at least one. */
export async function chosenWarehouses(
  connected: Connected,
  sink: string | undefined,
): Promise<Map<string, Warehouse>> {
  const all = await warehousesOf(connected);
  const chosen = new Map([...all].filter(([name]) => (sink ?? name) === name));
  if (chosen.size > 0) return chosen;
  throw refusal(
    `${connected.pipeline.name} delivers to no warehouse${sink === undefined ? "" : ` named ${sink}`}.`,
    all.size > 0
      ? `It has: ${[...all.keys()].join(", ")}.`
      : "Add a connection of type duckdb, hive or iceberg to its `to`.",
  );
}
