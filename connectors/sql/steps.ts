import type { ShardStep, Target } from "../../schemas/sink.ts";
import { alter, alterShard } from "./alter.ts";
import { sweepOrphans } from "./cascades.ts";
import { namesIn } from "./compatibility.ts";
import { noteFreshRows } from "./conversions.ts";
import { cutover, requireConsent, reset, shardHasRows } from "./copy-steps.ts";
import { type Connection, dropTableIfExists, executeAll, keepsDropped } from "./database.ts";
import { State, tableId } from "./state.ts";
import { keptName, shadowOf, shardCondition, targetDigest } from "./tables.ts";
import { TargetTable } from "./target-table.ts";

const STARTS_AFRESH: ShardStep["action"][] = ["RESET", "ADOPT", "CREATE_TABLE", "TRUNCATE_TABLE"];

/** DDL cannot be part of a commit everywhere, so each step is safe to repeat from any point of itself. */
export async function applyShardStep(connection: Connection, step: ShardStep): Promise<void> {
  const { target } = step;
  await changeTable(connection, step);
  if (target.merged && STARTS_AFRESH.includes(step.action)) await noteFreshRows(connection, target);
  const state = new State(connection);
  const id = targetDigest(target);
  const { definition, shard, merged } = target;
  const isChild = definition.foreignKeys.length > 0 && step.action !== "DROP_TABLE" && step.action !== "RENAME_TABLE";
  const child = { definition: { ...definition, sourceState: undefined }, shard, merged };
  await state.set("link", id, isChild ? { child } : null);
  if (step.action === "ALTER_TABLE" || step.action === "TRUNCATE_TABLE") return;
  for (const family of ["mark", "alter", "thinned", "vacated"] as const) await state.clear(family, id);
}

async function changeTable(connection: Connection, step: ShardStep): Promise<void> {
  const { target } = step;
  switch (step.action) {
    case "RESET":
      return reset(connection, target, step.first);
    case "CUTOVER":
      await sweepOrphans(connection, target);
      return cutover(connection, target);
    case "ADOPT":
      return adopt(connection, target);
    case "CREATE_TABLE":
      return create(connection, step);
    case "ALTER_TABLE":
      return target.merged ? alterShard(connection, step) : alter(connection, step);
    case "TRUNCATE_TABLE":
      return empty(connection, target);
    case "DROP_TABLE":
    case "RENAME_TABLE":
      return drop(connection, target);
  }
}

async function adopt(connection: Connection, target: Target): Promise<void> {
  const table = new TargetTable(connection, target);
  await dropTableIfExists(connection, shadowOf(target));
  const stored = await table.describe();
  if (!stored) await table.create();
  else if (target.merged) return;
  else {
    table.requireCompatible(stored);
    await table.remember(stored);
  }
  if (await table.isGenerated()) await table.addIndexes();
}

async function create(connection: Connection, { target, transaction }: ShardStep): Promise<void> {
  const { dialect, session } = connection;
  const table = new TargetTable(connection, target);
  const stored = await table.describe();
  if (stored) {
    const generated = await table.isGenerated();
    const hasRows = await shardHasRows(connection, target);
    if (hasRows && !generated) requireConsent(connection, target);
    if (generated && !target.merged && hasRows && keepsDropped(connection)) {
      const { schema, table: name } = target.definition;
      const kept = { schema, table: keptName(name, transaction.eventId) };
      await executeAll(connection, dialect.renameTables([{ from: target.definition, to: kept }]));
    } else if (generated && !target.merged && !(await session.hasDependents(target.definition))) {
      await dropTableIfExists(connection, target.definition);
    } else {
      if (!generated && !target.merged) table.requireCompatible(stored);
      if (hasRows) await empty(connection, target);
      if (generated && !target.merged) await table.widen(stored, keepsDropped(connection) ? [] : namesIn(stored));
    }
  }
  await adopt(connection, target);
}

async function empty(connection: Connection, target: Target): Promise<void> {
  const { dialect, session } = connection;
  const name = dialect.quoteTable(target.definition);
  const isShared = target.merged || (await session.hasDependents(target.definition));
  await session.execute(
    isShared ? `DELETE FROM ${name} WHERE ${shardCondition(dialect, target)}` : `TRUNCATE TABLE ${name}`,
  );
}

async function drop(connection: Connection, target: Target): Promise<void> {
  const table = new TargetTable(connection, target);
  await dropTableIfExists(connection, shadowOf(target));
  if (keepsDropped(connection) || !(await table.describe())) return;
  if (target.merged || !(await table.isGenerated()) || (await connection.session.hasDependents(table.wanted))) {
    return empty(connection, target);
  }
  await dropTableIfExists(connection, table.wanted);
  await table.state.set("table", tableId(table.wanted), null);
}
