import { keepsPast } from "../../schemas/keeping.ts";
import type { ShardStep, Target } from "../../schemas/sink.ts";
import { alter, alterShard } from "./alter.ts";
import { alterCopy } from "./alter-copy.ts";
import { sweepOrphans } from "./cascades.ts";
import { noteFreshRows } from "./conversions.ts";
import { cutover, requireConsent, reset, shardHasRows } from "./copy-steps.ts";
import { type Connection, dropTableIfExists, keepsDropped } from "./database.ts";
import { deleteRows } from "./delete-rows.ts";
import { needsCopy } from "./failures.ts";
import { clearOriginals } from "./originals.ts";
import { releaseTable } from "./owners.ts";
import { changeKeeping, hiddenColumns, markDeleted, noteHiding } from "./past.ts";
import { reshapeByNames } from "./reshape.ts";
import { StandIns } from "./stand-ins.ts";
import { State } from "./state.ts";
import { asideOf, keptName, shadowOf, shardCondition, targetDigest } from "./tables.ts";
import { TargetTable } from "./target-table.ts";
import { addChecks, advanceIdentity, identityAdvance } from "./write-rules.ts";

const STARTS_AFRESH: ShardStep["action"][] = ["RESET", "ADOPT", "CREATE_TABLE", "TRUNCATE_TABLE"];

const EMPTIES: ShardStep["action"][] = ["CREATE_TABLE", "TRUNCATE_TABLE", "DROP_TABLE", "RENAME_TABLE"];

/** DDL cannot be part of a commit everywhere, so each step is safe to repeat from any point of itself. */
export async function applyShardStep(connection: Connection, step: ShardStep): Promise<void> {
  const { target, action } = step;
  const table = await TargetTable.open(connection, target);
  if (action === "ALTER_TABLE" || STARTS_AFRESH.includes(action)) await connection.session.makeTypes?.(table.wanted);
  await changeTable(table, step);
  const advance = identityAdvance(connection.dialect, table.wanted, table.state?.rules);
  if (advance && target.phase === "streaming" && (action === "CUTOVER" || action === "ALTER_TABLE"))
    await advanceIdentity(connection, advance);
  const isMove = action === "RESET" && step.from !== undefined;
  if (!isMove) await followWithOriginals(connection, step);
  if (keepsPast(target.definition.keeping) && ["CUTOVER", "CREATE_TABLE", "ADOPT", "ALTER_TABLE"].includes(action)) {
    await noteHiding(connection, target, action === "ALTER_TABLE" ? undefined : step.transaction);
  }
  if (target.merged && STARTS_AFRESH.includes(action)) await noteFreshRows(connection, target);
  const state = new State(connection);
  const id = targetDigest(target);
  const goesOn = action === "ALTER_TABLE" || action === "TRUNCATE_TABLE" || action === "DELETE_ROWS";
  const counts = action === "CUTOVER" || action === "ADOPT" || isMove ? [] : (["count"] as const);
  const wasChild = (
    await state.clear(
      goesOn ? ["link"] : ["link", "channel", "alter", "orphaning", "vacated", "refilled", ...counts],
      id,
    )
  ).has("link");
  const { definition, shard, merged } = target;
  const isChild = definition.foreignKeys.length > 0 && action !== "DROP_TABLE" && action !== "RENAME_TABLE";
  if (isChild)
    await state.set("link", id, { child: { definition: { ...definition, sourceState: undefined }, shard, merged } });
  if (wasChild || isChild) await state.revise();
}

/** A table that keeps its past keeps its originals too, but for those of hidden columns. */
async function followWithOriginals(connection: Connection, { target, action }: ShardStep): Promise<void> {
  const isDrop = (action === "DROP_TABLE" || action === "RENAME_TABLE") && !keepsDropped(connection);
  if (!(isDrop || action === "RESET" || action === "TRUNCATE_TABLE") || !StandIns.of(connection, target)) return;
  await clearOriginals(
    connection,
    target,
    keepsPast(target.definition.keeping) ? hiddenColumns(connection, target) : undefined,
  );
}

async function changeTable(table: TargetTable, step: ShardStep): Promise<void> {
  const { target, action, transaction } = step;
  if ((action === "ADOPT" || action === "CREATE_TABLE") && !target.merged && (await changeKeeping(table))) {
    await reshapeByNames(table, await table.describeExisting());
    await addChecks(table);
  }
  if (keepsPast(table.state?.keeping) && EMPTIES.includes(action) && (await table.describe()))
    return emptyKeepingPast(table, step);
  switch (step.action) {
    case "RESET":
      return reset(table, step);
    case "CUTOVER":
      await sweepOrphans(table.connection, target);
      return cutover(table, target, transaction);
    case "ADOPT":
      return adopt(table, target);
    case "CREATE_TABLE":
      return create(table, step);
    case "ALTER_TABLE":
      if (target.phase !== "streaming") return alterCopy(table, step);
      return target.merged ? alterShard(table, step) : alter(table, step);
    case "DELETE_ROWS":
      return deleteRows(table, step);
    case "TRUNCATE_TABLE":
      return empty(table, target);
    case "DROP_TABLE":
    case "RENAME_TABLE":
      return drop(table, target);
  }
}

/** The table stays, and its rows count as deleted. */
async function emptyKeepingPast({ connection, state }: TargetTable, step: ShardStep): Promise<void> {
  const { action, transaction } = step;
  // A shard that is being retired has no rule any more.
  const target = { ...step.target, definition: { ...step.target.definition, keeping: state!.keeping } };
  const table = new TargetTable(connection, target, state);
  if (action === "CREATE_TABLE" && !target.merged) {
    await reshapeByNames(table, await table.describeExisting()).catch((error: unknown) => {
      throw connection.dialect.explain(error)?.cause === "data"
        ? needsCopy(target, "its past rows do not fit its new columns")
        : error;
    });
  }
  await markDeleted(table, target, transaction);
  if (action === "CREATE_TABLE") await adopt(table, target);
  else if (action !== "TRUNCATE_TABLE") await dropTableIfExists(connection, shadowOf(target));
}

async function adopt(table: TargetTable, target: Target): Promise<void> {
  await dropTableIfExists(table.connection, shadowOf(target));
  const stored = await table.describeFirst();
  if (!stored) return table.create();
  if (target.merged) return;
  table.requireCompatible(stored);
  if (table.isGenerated) await table.addIndexes();
  await table.remember(stored);
}

async function create(table: TargetTable, { target, transaction }: ShardStep): Promise<void> {
  const { connection, wanted } = table;
  const stored = await table.describeFirst();
  if (!stored) {
    // A copy stores the table's state before it makes a shadow.
    if (table.state) await dropTableIfExists(connection, shadowOf(target));
    return table.create();
  }
  const hasRows = await shardHasRows(connection, target);
  // The rows that a DROP left in the user's table are the pipeline's, and go as at a TRUNCATE.
  const wereLeft = table.state && !target.merged && !keepsDropped(connection);
  if (hasRows && !table.isGenerated && !wereLeft) requireConsent(connection, target);
  const isOwn = table.isGenerated && !target.merged;
  if (isOwn && hasRows && keepsDropped(connection)) {
    const kept = { schema: wanted.schema, table: keptName(wanted.table, transaction.eventId) };
    await connection.session.alter(wanted, connection.dialect.renameTables([{ from: wanted, to: kept }]));
  } else if (await table.isReplaceable(stored)) {
    await dropTableIfExists(connection, wanted);
  } else {
    if (!table.isGenerated && !target.merged) table.requireCompatible(stored);
    if (hasRows) await empty(table, target);
    if (isOwn) await reshapeByNames(table, stored).then(() => addChecks(table));
  }
  await adopt(table, target);
}

async function empty(table: TargetTable, target: Target): Promise<void> {
  const { connection, wanted } = table;
  const { dialect, session } = connection;
  const name = dialect.quoteTable(wanted);
  if (target.merged || (await table.hasDependents())) {
    await session.execute(`DELETE FROM ${name} WHERE ${shardCondition(dialect, target)}`);
  } else await session.alter(wanted, [`TRUNCATE TABLE ${name}`]);
}

/** A table that the user made, or has columns in, keeps its rows until the source makes a table of that name again. */
async function drop(table: TargetTable, target: Target): Promise<void> {
  const { connection, wanted } = table;
  for (const name of [shadowOf(target), asideOf(target)]) await dropTableIfExists(connection, name);
  if (keepsDropped(connection)) return;
  const stored = await table.describe();
  if (stored && target.merged) return empty(table, target);
  if (!table.isGenerated || target.merged) return;
  if (!stored || (await table.isReplaceable(stored))) {
    await dropTableIfExists(connection, wanted);
    await releaseTable(connection, wanted);
  } else if ((await table.otherColumns(stored)).users.length === 0) await empty(table, target);
}
