import type { Target } from "../../schemas/sink.ts";
import { findColumn, qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { namesIn, uniqueBesideKey } from "./compatibility.ts";
import { asHeldIn, findShadow, haveSameKinds } from "./converted-columns.ts";
import { alterTable, type Connection, createTable, dropTableIfExists, executeAll, keepsDropped } from "./database.ts";
import type { StoredTable } from "./dialect.ts";
import { needsCopy, tableFailure } from "./failures.ts";
import { tableId } from "./state.ts";
import { named, shadowOf, shardCondition, tableFor } from "./tables.ts";
import { TargetTable } from "./target-table.ts";

export const CONSENT_REMEDY = "Empty or drop the table, or set `existingRows: replace` on the connection. Then resume.";

export const othersRows = ({ context }: Connection, { definition }: Target): string =>
  `${qualifiedName(definition)} in ${context.connection} holds rows that this pipeline did not write.`;

export const shardHasRows = ({ dialect, session }: Connection, target: Target): Promise<boolean> =>
  session.hasRows(target.definition, shardCondition(dialect, target));

export function requireConsent(connection: Connection, target: Target): void {
  if (connection.settings.existingRows === "replace") return;
  throw tableFailure("stop", target, othersRows(connection, target), CONSENT_REMEDY);
}

/** A copy goes straight into the table when that hides no rows and breaks no unique index, and else into a shadow. */
export async function reset(connection: Connection, target: Target, first: boolean): Promise<void> {
  const table = new TargetTable(connection, target);
  await dropTableIfExists(connection, shadowOf(target));
  const stored = await table.describe();
  if (!stored) return createForCopy(table);

  const hasRows = await shardHasRows(connection, target);
  if (first && hasRows) requireConsent(connection, target);
  let direct = !hasRows && uniqueBesideKey(stored, table.wanted).length === 0;
  if (!target.merged && (await table.isGenerated())) {
    if (!hasRows && !keepsDropped(connection) && !(await connection.session.hasDependents(table.wanted))) {
      await dropTableIfExists(connection, table.wanted);
      return createForCopy(table);
    }
    direct = false;
  } else if (!target.merged) {
    if (first) table.requireCompatible(stored);
    direct &&= table.mismatch(stored) === undefined;
    await table.remember(stored);
  }
  if (direct) return;
  table.requirePossible();
  const held = asHeldIn(connection.dialect, target, stored);
  const shadow = named(tableFor(connection, held, target.merged), shadowOf(target));
  await createTable(connection, shadow);
  await table.addIndexes(withCascadeIndexes(shadow));
}

async function createForCopy(table: TargetTable): Promise<void> {
  await table.create();
  await table.addIndexes(withCascadeIndexes(table.wanted));
}

/** Other indexes wait for the cutover, but a cascade in the catch-up must not scan the table. */
function withCascadeIndexes(table: TableDefinition): TableDefinition {
  const indexes = table.indexes.filter(
    ({ kind, columns }) => kind === "plain" && table.foreignKeys.some((key) => key.columns[0] === columns[0].name),
  );
  return { ...table, indexes };
}

export async function cutover(connection: Connection, target: Target): Promise<void> {
  const { session } = connection;
  const table = new TargetTable(connection, target);
  const shadow = named(table.wanted, shadowOf(target));
  const replaced: TableName = { schema: shadow.schema, table: `${shadow.table}_old` };
  const isOwn = !target.merged && (await table.isGenerated());
  await dropTableIfExists(connection, replaced);
  if (await session.describe(shadow)) {
    const stored = await table.describe();
    if (!stored || (isOwn && !(await session.hasDependents(table.wanted)))) {
      await table.addIndexes(shadow);
      if (stored && keepsDropped(connection)) await carryKeptColumns(table, stored, shadow);
      const renames = [
        { from: table.wanted, to: replaced },
        { from: shadow, to: table.wanted },
      ];
      await executeAll(connection, connection.dialect.renameTables(renames.slice(stored ? 0 : 1)));
      await dropTableIfExists(connection, replaced);
    } else {
      await pour(table, target, stored, shadow, isOwn);
    }
  }
  if (isOwn) await table.addIndexes();
  if (!target.merged) await table.remember(await table.describeExisting());
}

/** Replaces the shard's rows in one transaction, in a table that must stay the same object. */
async function pour(table: TargetTable, target: Target, stored: StoredTable, shadow: TableName, isOwn: boolean) {
  const { connection, wanted } = table;
  const { dialect, session } = connection;
  if (!target.merged) {
    const promised = target.definition.indexes
      .filter(({ kind }) => kind === "unique")
      .map((index) => namesIn(index).join());
    const broken = uniqueBesideKey(stored, wanted).filter(
      (index) => !index.primary && !promised.includes(namesIn(index).join()),
    );
    if (isOwn) await table.alter(broken.map(({ name }) => ({ action: "dropIndex", name })));
    await table.widen(stored, isOwn && !keepsDropped(connection) ? namesIn(stored) : []);
    table.requireCompatible(await table.describeExisting());
  }
  const computed = (await table.state.get("table", tableId(wanted)))?.computed ?? [];
  const names = namesIn(wanted).filter((name) => !computed.includes(name));
  const columns = names.map((name) => dialect.quote(name)).join(", ");
  await session.execute(`DELETE FROM ${dialect.quoteTable(wanted)} WHERE ${shardCondition(dialect, target)}`);
  // The DELETE holds off any further conversion.
  if (target.merged) {
    const held = asHeldIn(dialect, target, await table.describeExisting());
    if (!haveSameKinds(held, (await findShadow(connection, target))!)) {
      throw needsCopy(target, "a column was converted while the shard was being copied");
    }
  }
  await session.execute(
    `INSERT INTO ${dialect.quoteTable(wanted)} (${columns}) SELECT ${columns} FROM ${dialect.quoteTable(shadow)}`,
  );
  await session.commit();
  await dropTableIfExists(connection, shadow);
}

/** Columns that the source no longer has move to the new table, with their values where the key still finds them. */
async function carryKeptColumns(table: TargetTable, stored: StoredTable, shadow: TableDefinition): Promise<void> {
  const { connection, wanted } = table;
  const { dialect, session } = connection;
  const kept = stored.columns.filter(({ name, computed }) => !computed && !findColumn(wanted, name));
  const carried = (await session.describe(shadow))!;
  const missing = kept.filter(({ name }) => !findColumn(carried, name));
  await alterTable(
    connection,
    shadow,
    missing.map((column) => ({ action: "addLike", stored: column })),
  );
  const previousKey = (await table.state.get("table", tableId(wanted)))?.key ?? [];
  if (kept.length === 0 || previousKey.length === 0 || !previousKey.every((name) => findColumn(wanted, name))) return;
  const sameKey = previousKey
    .map((name) => `earlier.${dialect.quote(name)} = ${dialect.quoteTable(shadow)}.${dialect.quote(name)}`)
    .join(" AND ");
  const assignments = kept
    .map(({ name }) => dialect.quote(name))
    .map((name) => `${name} = (SELECT earlier.${name} FROM ${dialect.quoteTable(wanted)} earlier WHERE ${sameKey})`);
  await session.execute(`UPDATE ${dialect.quoteTable(shadow)} SET ${assignments.join(", ")}`);
}
