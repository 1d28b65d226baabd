import { findColumn } from "../../schemas/table.ts";
import { type AlterStep, withFillStandIns } from "./alter.ts";
import { namesIn } from "./compatibility.ts";
import { alterTable } from "./database.ts";
import type { TableChange } from "./dialect.ts";
import { needsCopy } from "./failures.ts";
import { hasOriginals } from "./originals.ts";
import { indexSignature, named, shadowOf, shardCondition, tableFor } from "./tables.ts";
import type { TargetTable } from "./target-table.ts";
import { addChecks, checksSignature, dropChecks, keptStamps, rulesOf } from "./write-rules.ts";

/** Adds columns to a copy that has yet to cut over. New indexes wait for the cutover. */
export async function alterCopy(table: TargetTable, step: AlterStep): Promise<void> {
  const { connection, wanted } = table;
  const { dialect, session } = connection;
  const { target, origins } = await withFillStandIns(connection, step);
  if (target.definition.key.length === 0 && (await hasOriginals(connection, target))) {
    throw needsCopy(target, "its columns changed, and it has stand-ins but no key");
  }
  const shadow = await session.describe(shadowOf(target));
  const [place, stored] = shadow ? [named(wanted, shadowOf(target)), shadow] : [wanted, await table.describeExisting()];
  const isOwn = shadow !== undefined || (table.isGenerated && !target.merged);
  const previous = tableFor(connection, step.previous, target.merged);
  const earlier = previous.indexes.map(indexSignature);
  const dropped = earlier.filter((signature) => !wanted.indexes.map(indexSignature).includes(signature));
  const changes = stored.indexes
    .filter((index) => isOwn && !index.primary && dropped.includes(indexSignature(index)))
    .map(({ name }): TableChange => ({ action: "dropIndex", name }));
  const assignments: string[] = [];
  origins.forEach((origin, index) => {
    if (!("fill" in origin)) return;
    const [column, { fill }] = [wanted.columns[index], origin];
    const after = isOwn ? (wanted.columns[index - 1]?.name ?? null) : undefined;
    if (!findColumn(stored, column.name)) changes.push({ action: "add", column, fill, after });
    else assignments.push(`${dialect.quote(column.name)} = ${dialect.literal(fill, column, wanted.engine)}`);
  });
  if (!shadow && !target.merged) await table.rememberColumns(namesIn(wanted));
  for (const column of isOwn && wanted.writeRules ? wanted.columns : []) {
    const existing = findColumn(stored, column.name);
    const isSame = JSON.stringify(rulesOf(previous, column.name)) === JSON.stringify(rulesOf(wanted, column.name));
    if (existing && isSame) continue;
    if (existing)
      changes.push({ action: "dropRules", stored: existing }, { action: "redefine", stored: existing, column });
    changes.push({ action: "addRules", column });
  }
  const keepsChecks = checksSignature(previous) === checksSignature(wanted);
  if (!keepsChecks) await dropChecks(table, place);
  await alterTable(connection, place, changes);
  if (!keepsChecks) await addChecks(table, place);
  if (assignments.length === 0) return;
  assignments.push(
    ...keptStamps(
      dialect,
      target.definition,
      namesIn(wanted).filter((name) => !findColumn(previous, name)),
    ),
  );
  await session.execute(
    `UPDATE ${dialect.quoteTable(place)} SET ${assignments.join(", ")} WHERE ${shardCondition(dialect, target)}`,
  );
}
