import type { Transaction } from "../../schemas/change.ts";
import { keepsPast } from "../../schemas/keeping.ts";
import type { ShardStep, Target } from "../../schemas/sink.ts";
import { type Index, qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { uniqueBesideKey } from "./compatibility.ts";
import { asHeldIn } from "./converted-columns.ts";
import { alterTable, type Connection, createTable, dropTableIfExists } from "./database.ts";
import { tableFailure } from "./failures.ts";
import { changeKeeping, savePast } from "./past.ts";
import { refill } from "./refill.ts";
import { CURRENT_INDEX, named, shadowOf, shardCondition, tableFor } from "./tables.ts";
import { TargetTable } from "./target-table.ts";

/** Up to this size, filling an index row by row costs less than a statement that builds it. */
const FEW_ROWS = 10_000;

export const CONSENT_REMEDY =
  "Empty or drop the table, or set `existingRows: replace` on its rule or the connection. Then resume.";

export const othersRows = ({ context }: Connection, { definition }: Target): string =>
  `${qualifiedName(definition)} in ${context.connection} holds rows that this pipeline did not write.`;

export const shardHasRows = ({ dialect, session }: Connection, target: Target): Promise<boolean> =>
  session.hasRows(target.definition, shardCondition(dialect, target));

export const mayReplaceRows = ({ settings }: Connection, target: Target): boolean =>
  (target.existingRows ?? settings.existingRows) === "replace";

export function requireConsent(connection: Connection, target: Target): void {
  if (mayReplaceRows(connection, target)) return;
  throw tableFailure("stop", target, othersRows(connection, target), CONSENT_REMEDY);
}

/** A copy goes straight into the table when that hides no rows and breaks no unique index, and else into a shadow. */
export async function reset(table: TargetTable, step: Extract<ShardStep, { action: "RESET" }>): Promise<void> {
  const { connection, wanted } = table;
  const { target, first, estimatedRows = Infinity, willFinish = false } = step;
  const withoutKey = willFinish && estimatedRows > FEW_ROWS && mayLackKey(table);
  await dropTableIfExists(connection, shadowOf(target));
  const stored = await table.describeFirst();
  if (!stored) return table.create(indexesForCopy(wanted, estimatedRows), withoutKey);

  const hasRows = await shardHasRows(connection, target);
  // A table that the sink made has only the pipeline's rows, also those of a shard that was sent elsewhere for a time.
  if (first && hasRows && !table.isGenerated) requireConsent(connection, target);
  if (!hasRows && (await table.isReplaceable(stored))) {
    await dropTableIfExists(connection, wanted);
    return table.create(indexesForCopy(wanted, estimatedRows), withoutKey);
  }
  if (first && !target.merged && !table.isGenerated) table.requireCompatible(stored);
  if (!hasRows && uniqueBesideKey(stored, wanted).length === 0) {
    if (target.merged) return;
    if (!table.isGenerated && table.mismatch(stored) === undefined) return table.remember(stored);
  }
  table.requirePossible();
  await table.rememberBeforeCopy();
  const held = asHeldIn(connection.dialect, target, stored);
  const shadow = named(tableFor(connection, held, target.merged), shadowOf(target));
  await createTable(connection, shadow, indexesForCopy(shadow, estimatedRows), withoutKey);
}

/** Until its copy is finished, which only inserts. Other shards, or past rows, would need the key meanwhile. */
const mayLackKey = ({ connection, wanted, subject }: TargetTable): boolean =>
  connection.dialect.buildsKeyFaster === true && wanted.key.length > 0 && !subject.merged && !keepsPast(wanted.keeping);

export async function finishCopy(connection: Connection, target: Target): Promise<void> {
  const table = await TargetTable.open(connection, target);
  if (!mayLackKey(table)) return;
  const shadow = named(table.wanted, shadowOf(target));
  const storedShadow = await connection.session.describe(shadow);
  const stored = storedShadow ?? (table.isGenerated ? await table.describe() : undefined);
  if (stored && !stored.indexes.some(({ primary }) => primary))
    await alterTable(connection, storedShadow ? shadow : table.wanted, [{ action: "addKey" }]);
}

/** The others wait for the cutover. A catch-up may hold a unique value twice, and its cascades must not scan the table. */
function indexesForCopy({ indexes, foreignKeys }: TableDefinition, rows: number): Index[] {
  const servesCascade = ({ kind, columns }: Index) =>
    kind === "plain" && foreignKeys.some((key) => key.columns[0] === columns[0].name);
  return indexes.filter((index) =>
    rows <= FEW_ROWS ? index.kind !== "unique" : index.name === CURRENT_INDEX || servesCascade(index),
  );
}

export async function cutover(table: TargetTable, target: Target, transaction: Transaction): Promise<void> {
  const { connection, wanted } = table;
  const { dialect, session } = connection;
  const shadow = named(wanted, shadowOf(target));
  const replaced: TableName = { schema: shadow.schema, table: `${shadow.table}_old` };
  await dropTableIfExists(connection, replaced);
  if (await session.describe(shadow)) {
    const stored = await table.describe();
    const hasPast = keepsPast(wanted.keeping) && wanted.keeping!.mode === table.state?.keeping?.mode;
    if (stored && (hasPast || !(await table.isReplaceable(stored)))) {
      await refill(table, target, transaction, (await changeKeeping(table)) ? await table.describeExisting() : stored);
    } else {
      if (stored) await savePast(table);
      await table.addIndexes(shadow);
      // The indexes are not built again if the rename must give way to a reader.
      await session.commit();
      const renames = [
        { from: wanted, to: replaced },
        { from: shadow, to: wanted },
      ];
      await session.alter(stored ? wanted : shadow, dialect.renameTables(renames.slice(stored ? 0 : 1)));
      await dropTableIfExists(connection, replaced);
    }
  } else if (table.isAsWanted) return;
  if (target.merged) return;
  if (table.isGenerated) await table.addIndexes();
  await table.remember(await table.describeExisting());
}
