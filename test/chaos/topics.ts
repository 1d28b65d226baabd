/** Reads a table's topic as a consumer that keeps the table, and that takes offence at any change that does not fit. */
import type { Message } from "../kafka/consumer.ts";
import { PASSING, type Row } from "./tables.ts";

const DEBEZIUM_ACTIONS: Record<string, string> = { r: "INSERT", c: "INSERT", u: "UPDATE", d: "DELETE" };

export const spelled = (value: unknown) =>
  /^-?\d+\.\d+$/.test(String(value)) ? String(Number(value)) : String(value ?? null);

function recordOf(value: any) {
  if (!value.op) return value;
  return { Action: DEBEZIUM_ACTIONS[value.op], Before: value.before, After: value.after, Shard: value.source.shard };
}

/** PostgreSQL may log only the key of an old row, and an added column is not sent again. */
const fits = (before: Row | null, held: Row) =>
  Object.entries(before ?? {}).every(
    ([name, value]) => value === null || PASSING.columns.includes(name) || spelled(value) === spelled(held[name]),
  );

/** Each row has its `cdc_shard`. `misfits` are those since each shard's last RESET. */
export function replay(messages: Message[], isKeyless: boolean) {
  const shards = new Map<string, { shard?: string; isExact: boolean; rows: Map<string, Row[]>; misfits: string[] }>();
  const earlierMisfits: string[] = [];
  for (const { partition, offset, key, value } of messages) {
    if (value === null) continue;
    const { Action, Before, After, Shard } = recordOf(value);
    const place = `${partition} ${Shard}`;
    if (!shards.has(place)) shards.set(place, { shard: Shard, isExact: true, rows: new Map(), misfits: [] });
    const state = shards.get(place)!;
    if (Action === "CUTOVER") state.isExact = true;
    else if (/^(RESET|(CREATE|TRUNCATE|DROP|RENAME)_TABLE)$/.test(Action)) {
      state.rows.clear();
      state.isExact = Action !== "RESET";
      if (!state.isExact) earlierMisfits.push(...state.misfits.splice(0));
    } else if (Action !== "ALTER_TABLE") {
      const rowsLike = (row: Row) => {
        const identity = isKeyless ? JSON.stringify(row) : key!;
        return state.rows.get(identity) ?? state.rows.set(identity, []).get(identity)!;
      };
      const isNew = Action === "INSERT" || Action === "READ";
      const held = isKeyless && isNew ? undefined : rowsLike(Before).pop();
      const isRight = isNew ? !held : held && fits(Before, held);
      if (state.isExact && !isRight)
        state.misfits.push(
          `${Action} at ${partition}:${offset} of ${JSON.stringify(Before ?? After)} meets ${JSON.stringify(held)}`,
        );
      if (After) rowsLike(After).push(After);
    }
  }
  const states = [...shards.values()];
  return {
    rows: states.flatMap(({ shard, rows }) => [...rows.values()].flat().map((row) => ({ ...row, cdc_shard: shard }))),
    misfits: states.flatMap(({ misfits, isExact }) =>
      isExact ? misfits : [...misfits, "Its last copy has no CUTOVER"],
    ),
    earlierMisfits,
  };
}
