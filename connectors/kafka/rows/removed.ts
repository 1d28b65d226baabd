import { membership } from "../../../schemas/row-set.ts";
import type { ShardStep } from "../../../schemas/sink.ts";
import { type Column, findColumn } from "../../../schemas/table.ts";
import { copyAgain } from "../errors.ts";
import { membersOf } from "../formats/format.ts";

export const cannotTell = (step: ShardStep) =>
  copyAgain(step, "the rows in Kafka do not show which were in a partition");

/**
 * Whether a stored row was in the partition. MySQL partitions only by columns that identify rows, and a change to one of
 * those makes a new copy, so every row has the columns in their present form.
 */
export function removalTest(step: ShardStep & { action: "DELETE_ROWS" }): (image: string) => boolean {
  const { definition } = step.target;
  const isRemoved = membership(step.rows, definition);
  return (image) => {
    const row = membersOf(image);
    const verdict = isRemoved((name) => spelled(row.get(name), findColumn(definition, name)!));
    if (verdict === undefined) throw cannotTell(step);
    return verdict;
  };
}

/** A value of Canal's or Debezium's, as the source spells it. Undefined where that cannot be told. */
function spelled(json: string | undefined, { kind, scale = 0, native }: Column): string | null | undefined {
  if (json === undefined || native?.type.startsWith("bit")) return undefined;
  const value = JSON.parse(json) as string | number | null;
  if (kind === "integer" || kind === "text") return typeof value === "number" ? json : value;
  // Debezium has null and 0 also for a date that no calendar has.
  if (!value) return undefined;
  if (typeof value === "string") return value.replace("T", " ").replace("Z", "");
  if (!Number.isSafeInteger(value)) return undefined;
  if (kind === "date") return (new Date(value * 86_400_000).toJSON() as string | null)?.slice(0, 10);
  const units = scale > 3 ? 1e6 : 1e3;
  const seconds = Math.floor(value / units);
  const fraction = String(value - seconds * units)
    .padStart(scale > 3 ? 6 : 3, "0")
    .slice(0, scale);
  return new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ") + (scale ? `.${fraction}` : "");
}
