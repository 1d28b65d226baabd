/** What steps do to a table that keeps its past, and how a table comes to keep changes in another way. */
import { randomUUID } from "node:crypto";
import type { Transaction } from "../../schemas/change.ts";
import { isSameKeeping, keepsPast } from "../../schemas/keeping.ts";
import type { Target } from "../../schemas/sink.ts";
import { findColumn, qualifiedName } from "../../schemas/table.ts";
import { namesIn } from "./compatibility.ts";
import type { Connection, Database } from "./database.ts";
import type { Dialect, TableChange } from "./dialect.ts";
import { leaveNotice } from "./remarks.ts";
import { dropIndexesInTheWay } from "./reshape.ts";
import { flagOf, flagValue, type Stamp, stampsOf, stampValue } from "./stamps.ts";
import { State } from "./state.ts";
import { keptName, shardCondition, targetDigest } from "./tables.ts";
import type { TargetTable } from "./target-table.ts";
import { dropChecks } from "./write-rules.ts";

/** As a condition or an assignment. */
export const flagged = (dialect: Dialect, flag: Stamp, isLive: boolean): string =>
  `${dialect.quote(flag.name)} = ${dialect.literal(flagValue(flag, isLive), flag, "mysql")}`;

/** Picks the shard's rows that the source has now. */
export function liveCondition(dialect: Dialect, target: Omit<Target, "phase">): string {
  const flag = flagOf(target.definition);
  return `${shardCondition(dialect, target)}${flag ? ` AND ${flagged(dialect, flag, true)}` : ""}`;
}

/** Treats the shard's live rows that meet the condition as deleted by the transaction. */
export async function markDeleted(table: TargetTable, target: Target, transaction: Transaction, condition = "1 = 1") {
  const { connection, wanted, state } = table;
  const { dialect, session } = connection;
  const name = dialect.quoteTable(wanted);
  const rows = `${liveCondition(dialect, target)} AND ${condition}`;
  const valueOf = (stamp: Stamp) => dialect.literal(stampValue(stamp, "DELETE", transaction, 0), stamp, wanted.engine);
  const stamps = stampsOf(wanted);
  if (wanted.keeping!.mode === "soft-delete") {
    const assignments = stamps.map((stamp) => `${dialect.quote(stamp.name)} = ${valueOf(stamp)}`);
    return void (await session.execute(`UPDATE ${name} SET ${assignments.join(", ")} WHERE ${rows}`));
  }
  const stored = await table.describeExisting();
  const copied = namesIn(wanted)
    .filter(
      (column) =>
        findColumn(stored, column) && !state?.computed.includes(column) && !findColumn({ columns: stamps }, column),
    )
    .map((column) => dialect.quote(column));
  const names = [...copied, ...stamps.map((stamp) => dialect.quote(stamp.name))];
  await session.execute(
    `INSERT INTO ${name} (${names.join(", ")}) SELECT ${[...copied, ...stamps.map(valueOf)].join(", ")} FROM ${name} WHERE ${rows}`,
  );
  await session.execute(`UPDATE ${name} SET ${flagged(dialect, flagOf(wanted)!, false)} WHERE ${rows}`);
}

/** Comes before anything that would lose a table's past: all its rows go to a table that is then the user's. */
export async function savePast(table: TargetTable): Promise<void> {
  const { connection, wanted, state } = table;
  const { dialect, session } = connection;
  if (!state || !keepsPast(state.keeping)) return;
  const saved = { schema: wanted.schema, table: state.savedAs ?? keptName(wanted.table, randomUUID()) };
  await table.save({ ...state, savedAs: saved.table });
  const notice = {
    message: `Its past rows could not stay, and are in ${qualifiedName(saved)}, as they were before any later transform.`,
    remedy: "Rename that table, or drop it.",
  };
  await session.commit();
  if (!(await session.describe(saved))) await session.execute(dialect.copyTable(wanted, saved));
  await leaveNotice(connection, wanted, notice, { table: saved, condition: "1 = 1" });
  await session.commit();
}

/** Leaves the rows that were live, with the wanted stamps. The key and indexes may still be missing. False if all was so. */
export async function changeKeeping(table: TargetTable): Promise<boolean> {
  const { connection, wanted, state } = table;
  const { dialect, session } = connection;
  const stored = state && !isSameKeeping(state.keeping, wanted.keeping) && (await table.describe());
  if (!stored) return false;
  const oldFlag = flagOf(state);
  if (oldFlag && state.keeping!.mode !== wanted.keeping?.mode && findColumn(stored, oldFlag.name)) {
    await savePast(table);
    await session.execute(`DELETE FROM ${dialect.quoteTable(wanted)} WHERE ${flagged(dialect, oldFlag, false)}`);
  }
  await table.rememberColumns(namesIn(wanted));
  if (table.isGenerated) await dropIndexesInTheWay(table, stored, state.indexes ?? [], []);
  const primary = stored.indexes.find(({ primary }) => primary);
  const changes: TableChange[] =
    primary && wanted.keeping?.mode === "history" ? [{ action: "dropKey", name: primary.name }] : [];
  const losesRules = keepsPast(wanted.keeping);
  if (losesRules) await dropChecks(table);
  for (const column of losesRules ? stored.columns : [])
    if (state.rules?.[column.name]) changes.unshift({ action: "dropRules", stored: column });
  const [old, stamps] = [stampsOf(state).filter(({ name }) => findColumn(stored, name)), stampsOf(wanted)];
  const gone = old.filter(({ name }) => !findColumn({ columns: stamps }, name));
  for (const stamp of stamps.filter(({ name }) => !findColumn(stored, name))) {
    const former = gone.findIndex(({ role }) => role === stamp.role);
    if (former >= 0) changes.push({ action: "rename", from: gone.splice(former, 1)[0].name, to: stamp.name });
    else changes.push({ action: "add", column: stamp, fill: stamp.nullable ? null : flagValue(stamp, true) });
  }
  await table.alter([...changes, ...gone.map(({ name }): TableChange => ({ action: "drop", name }))]);
  await table.save({
    ...table.state!,
    keeping: wanted.keeping,
    rules: losesRules ? undefined : state.rules,
    savedAs: undefined,
  });
  await session.commit();
  return true;
}

/** The shard's columns whose values the settings now hide. */
export function hiddenColumns({ context: { hiding } }: Database, { definition, shard }: Target): string[] {
  return namesIn(definition).filter((name) => {
    const source = hiding?.isInUse ? hiding.sourceColumn(shard, name) : undefined;
    return source !== undefined && hiding!.concealment(shard, source);
  });
}

/** Clearing history cannot be undone, so it is left to the user. `copiedAt` is given when a new copy has just come in. */
export async function noteHiding(connection: Connection, target: Target, copiedAt?: Transaction): Promise<void> {
  const { dialect } = connection;
  const { definition } = target;
  const state = new State(connection);
  const [columns, earlier] = [hiddenColumns(connection, target), await state.get("hidden", targetDigest(target))];
  await state.set("hidden", targetDigest(target), columns.length > 0 ? { columns } : null);
  const exposed = columns.filter((name) => !earlier?.columns.includes(name));
  if (!copiedAt || exposed.length === 0) return;
  const [time] = stampsOf(definition);
  const until = dialect.literal(stampValue(time, "", copiedAt, 0), time, definition.engine);
  const condition = [
    ...(target.merged ? [shardCondition(dialect, target)] : []),
    flagged(dialect, flagOf(definition)!, false),
    `${dialect.quote(time.name)} <= ${until}`,
  ].join(" AND ");
  const notice = {
    message: `Its past rows may still hold clear values of ${exposed.join(", ")}.`,
    remedy: `Overwrite those with NULL, or run: DELETE FROM ${dialect.quoteTable(definition)} WHERE ${condition};`,
  };
  const hasValue = exposed.map((name) => `${dialect.quote(name)} IS NOT NULL`).join(" OR ");
  await leaveNotice(connection, definition, notice, {
    table: definition,
    condition: `${condition} AND (${hasValue})`,
    columns: [...exposed, time.name, flagOf(definition)!.name],
  });
}
