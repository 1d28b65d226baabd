import type { Value } from "../../schemas/cells.ts";
import type { ShardStep, Target } from "../../schemas/sink.ts";
import { type Column, findColumn, type Index, type TableDefinition } from "../../schemas/table.ts";
import { hasKey, holds, namesIn, sameNames } from "./compatibility.ts";
import { asHeldIn, convertedNames } from "./converted-columns.ts";
import { type Connection, keepsDropped } from "./database.ts";
import type { StoredTable, TableChange } from "./dialect.ts";
import { needsCopy } from "./failures.ts";
import { clearOriginals, hasOriginals, renameOriginals } from "./originals.ts";
import { hasHadStandIns, noteZeroDates } from "./remarks.ts";
import { stampsOf } from "./stamps.ts";
import { StandIns } from "./stand-ins.ts";
import { State } from "./state.ts";
import {
  digest,
  indexSignature,
  keptName,
  overflowingColumns,
  shardCondition,
  tableFor,
  targetDigest,
} from "./tables.ts";
import type { TargetTable } from "./target-table.ts";
import { addChecks, checksSignature, dropChecks, rulesOf } from "./write-rules.ts";

export type AlterStep = Extract<ShardStep, { action: "ALTER_TABLE" }>;

const stepId = ({ transaction, statement }: AlterStep): string =>
  digest(transaction.source, transaction.eventId, statement);

const isExactNumber = ({ kind }: Column): boolean => kind === "integer" || kind === "decimal";

/** A new column's zero date needs no original, so its stand-in can be filled in. */
export async function withFillStandIns(connection: Connection, step: AlterStep): Promise<AlterStep> {
  const { dialect, settings } = connection;
  const { target } = step;
  const { engine, columns, key } = target.definition;
  const origins = step.origins.map((origin, index) => {
    if (!("fill" in origin) || origin.fill === null) return origin;
    const [column, fill] = [columns[index], Buffer.from(origin.fill)];
    const unfit = dialect.unfitTest(column, engine)?.(fill, 0, fill.length);
    if (!unfit) return origin;
    if (unfit.isZeroDate && settings.unfitValues !== "stop")
      return { fill: unfit.standIn("", column, key.includes(column.name)) };
    throw needsCopy(target, `the new column ${column.name} is filled with ${unfit.reason}`);
  });
  if (origins.some((origin, index) => origin !== step.origins[index])) await noteZeroDates(connection, target);
  return { ...step, origins };
}

/** Originals go by their rows' keys and their columns' names. Gives what is left to do once the columns have changed. */
async function planOriginals(connection: Connection, step: AlterStep): Promise<() => Promise<void>> {
  const { target, previous, origins } = step;
  const { definition } = target;
  if (!StandIns.of(connection, { ...target, definition: previous })) return async () => {};
  const sources = origins.map((origin) => ("from" in origin ? origin.from : undefined));
  const identityOf = (table: TableDefinition) => (table.key.length > 0 ? table.key : namesIn(table));
  const isRekeyed = String(identityOf(previous).map((name) => newName(step, name))) !== String(identityOf(definition));
  const renamed = namesIn(previous).filter((name) => ![name, ""].includes(newName(step, name)));
  const dropped = keepsDropped(connection) ? [] : namesIn(previous).filter((name) => !sources.includes(name));
  // A repeated step could not tell these from the columns that have taken their names.
  const reused = [...renamed, ...dropped].filter((name) => findColumn(definition, name));
  if (await hasOriginals(connection, target, isRekeyed ? undefined : reused)) {
    throw needsCopy(target, "its key or its columns' names changed, and it has stand-ins");
  }
  return async () => {
    await clearOriginals(connection, target, dropped);
    for (const name of renamed) await renameOriginals(connection, target, name, newName(step, name));
  };
}

/** Fails unless the old rows can be brought along here, exactly as the source brought its own. */
async function requireReproducible(table: TargetTable, { target, previous, origins }: AlterStep): Promise<void> {
  const { dialect } = table.connection;
  const { engine, columns } = target.definition;
  const mayOverflow = [previous, target.definition].some((table) => overflowingColumns(dialect, table).length > 0);
  const keepsValues = origins.every((origin, index) =>
    "from" in origin ? origin.from === previous.columns[index]?.name : origin.fill === null,
  );
  if (mayOverflow && !keepsValues) throw needsCopy(target, "its rows may not have room for all their values");
  for (const [index, origin] of origins.entries()) {
    if ("fill" in origin) continue;
    const [old, column] = [findColumn(previous, origin.from)!, columns[index]];
    const convertsAlike =
      (isExactNumber(old) && isExactNumber(column)) ||
      (origin.padded &&
        old.kind === column.kind &&
        !target.merged &&
        !(await hasOriginals(table.connection, target))) ||
      (engine === dialect.engine && !target.merged && (!origin.converted || dialect.keepsExact !== false)) ||
      (!origin.converted && (old.kind === column.kind || (old.kind === "float" && column.kind === "double"))) ||
      (!origin.converted && column.kind === "text" && (await spellsAsText(table, target, old)));
    if (!convertsAlike) throw needsCopy(target, `the values of ${column.name} were converted`);
  }
}

/** Whether the table has all that the text of each of the column's values must say. */
async function spellsAsText(
  { connection, followsExactly }: TargetTable,
  target: Target,
  old: Column,
): Promise<boolean> {
  const { dialect, settings } = connection;
  if (
    !dialect.spellsAsText ||
    !followsExactly ||
    target.merged ||
    !/^(integer|decimal|date|time|datetime)$/.test(old.kind)
  )
    return false;
  if (!dialect.unfitTest(old, target.definition.engine)) return true;
  return settings.unfitValues !== "nullify" && !(await hasHadStandIns(connection, target));
}

/** A value that the target will not convert is no reason to stop: a new copy needs no conversion. */
async function orCopy({ dialect }: Connection, { target }: AlterStep, work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    const refusal = dialect.explain(error);
    if (refusal?.cause !== "data" && refusal?.cause !== "table") throw error;
    throw needsCopy(target, `the target could not follow an ALTER (${refusal.code})`);
  }
}

/**
 * Each change is made only if the table's shape shows that it is missing, so a crash may come anywhere. The shape cannot
 * show that two columns swapped names, so columns whose names are needed are parked under others first.
 */
export async function alter(table: TargetTable, given: AlterStep): Promise<void> {
  const { connection, wanted } = table;
  await requireReproducible(table, given);
  const followWithOriginals = await planOriginals(connection, given);
  const filled = await withFillStandIns(connection, given);
  const step = { ...filled, origins: [...filled.origins, ...stampsOf(wanted).map(({ name }) => ({ from: name }))] };
  const sources = step.origins.map((origin) => ("from" in origin ? origin.from : undefined));
  const parkedName = (name: string) => keptName(name, stepId(step));
  await orCopy(connection, step, async () => {
    const keepsChecks = checksSignature(tableFor(connection, step.previous, false)) === checksSignature(wanted);
    if (!keepsChecks) await dropChecks(table);
    const parked = await park(table, step, sources, parkedName);
    const currentName = (name: string) => (parked.includes(name) ? parkedName(name) : name);
    const renames = sources.flatMap((from, index) =>
      from === undefined || from === wanted.columns[index].name
        ? []
        : [{ from: currentName(from), to: wanted.columns[index].name }],
    );
    await renameExisting(table, renames);
    const dropped = namesIn(step.previous).filter((name) => !sources.includes(name));
    await reshape(table, step, dropped.map(currentName));
    if (!keepsChecks) await addChecks(table);
    await followWithOriginals();
    await table.remember(await table.describeExisting());
  });
}

async function park(
  table: TargetTable,
  step: AlterStep,
  sources: (string | undefined)[],
  parkedName: (name: string) => string,
): Promise<string[]> {
  const { connection, wanted } = table;
  const state = new State(connection);
  const begun = await state.get("alter", targetDigest(step.target));
  if (begun?.step === stepId(step)) return begun.parked;
  // Otherwise a column that only the target has was added in advance by the user, and is taken as it is.
  const parked = namesIn(wanted).filter(
    (name, index) => sources[index] !== name && (findColumn(step.previous, name) || keepsDropped(connection)),
  );
  const isSpelledAnew = (old: string) =>
    !findColumn(wanted, old) &&
    wanted.columns.some(({ name }, index) => sources[index] !== old && name.toLowerCase() === old.toLowerCase());
  if (connection.dialect.names.foldsColumns) parked.push(...namesIn(step.previous).filter(isSpelledAnew));
  await table.rememberColumns([...namesIn(wanted), ...parked.map(parkedName)]);
  await renameExisting(
    table,
    parked.map((name) => ({ from: name, to: parkedName(name) })),
  );
  await state.set("alter", targetDigest(step.target), { step: stepId(step), parked });
  await connection.session.commit();
  return parked;
}

async function renameExisting(table: TargetTable, renames: { from: string; to: string }[]): Promise<void> {
  if (renames.length === 0) return;
  const stored = await table.describeExisting();
  const missing = renames.filter(({ from }) => findColumn(stored, from));
  await table.alter(missing.map((rename) => ({ action: "rename", ...rename })));
}

async function reshape(table: TargetTable, step: AlterStep, dropped: string[]): Promise<void> {
  const { connection, wanted } = table;
  const { dialect } = connection;
  const generated = table.isGenerated;
  const stored = await table.describeExisting();
  const previous = tableFor(connection, step.previous, false);
  const primary = stored.indexes.find(({ primary }) => primary);
  const primaryNames = primary ? namesIn(primary) : [];
  const oldKey = previous.key.map((name) => newName(step, name));
  const keyChanges = generated ? primaryNames.join() !== wanted.key.join() : !sameNames(oldKey, wanted.key);
  const isUsersOwn = (name: string) => !findColumn(wanted, name) && !dropped.includes(name);
  const dropsKey = keyChanges && primary && (generated || !primaryNames.some(isUsersOwn));
  const addsKey = keyChanges && wanted.key.length > 0 && (dropsKey || generated || !hasKey(stored, wanted.key));

  const changes = obsoleteIndexes(stored, previous, wanted, step);
  if (dropsKey) changes.push({ action: "dropKey", name: primary.name });
  for (const column of stored.columns.filter(({ name }) => dropped.includes(name))) {
    if (!keepsDropped(connection)) changes.push({ action: "drop", name: column.name });
    else changes.push(...table.leave(column));
  }
  const shared = namesIn(stored).filter((name) => findColumn(wanted, name));
  const wantedOrder = namesIn(wanted).filter((name) => shared.includes(name));
  const reordered = table.followsExactly && shared.join() !== wantedOrder.join();
  const fills: [Column, Value][] = [];
  const ruled: Column[] = [];
  wanted.columns.forEach((column, index) => {
    const origin = step.origins[index];
    const existing = findColumn(stored, column.name);
    const after = table.followsExactly ? (wanted.columns[index - 1]?.name ?? null) : undefined;
    if (existing?.computed) return;
    if (!existing) {
      if (!("fill" in origin)) throw needsCopy(step.target, `the target lacks the column ${origin.from}`);
      if (generated && wanted.writeRules) ruled.push(column);
      return changes.push({ action: "add", column, fill: origin.fill, after });
    }
    if (generated && existing.identity === "fixed" && wanted.key.length > 0 && !wanted.key.includes(column.name)) {
      throw needsCopy(step.target, `its identity ${column.name} has left the key`);
    }
    if ("fill" in origin) fills.push([column, origin.fill]);
    const old = "from" in origin ? findColumn(previous, origin.from)! : column;
    const differs =
      JSON.stringify({ ...old, name: "" }) !== JSON.stringify({ ...column, name: "" }) ||
      (old !== column && dialect.columnType(old, previous) !== dialect.columnType(column, wanted));
    const mustFollow =
      ("from" in origin && origin.converted) ||
      old.native?.collation !== column.native?.collation ||
      !holds(dialect, existing, column, wanted) ||
      (column.nullable && !existing.nullable);
    const [oldRules, rules] = generated ? [rulesOf(previous, old.name), rulesOf(wanted, column.name)] : [];
    const renewsRules =
      JSON.stringify(oldRules) !== JSON.stringify(rules) ||
      (rules && ("fill" in origin || existing.type !== dialect.columnType(column, wanted)));
    if (renewsRules) changes.push({ action: "dropRules", stored: existing });
    if (renewsRules) ruled.push(column);
    if (
      renewsRules ||
      reordered ||
      (differs && (table.followsExactly || mustFollow)) ||
      (generated && addsKey && wanted.key.includes(column.name))
    ) {
      changes.push({ action: "redefine", column, stored: existing, after: reordered ? after : undefined, old });
    }
  });
  if (addsKey) changes.push({ action: "addKey" });
  if (generated && previous.comment !== wanted.comment) changes.push({ action: "comment" });
  await table.alter([...changes, ...ruled.map((column) => ({ action: "addRules" as const, column }))]);
  await table.update(fills.map(([column, fill]) => [column.name, dialect.literal(fill, column, wanted.engine)]));
  if (generated) await table.addIndexes();
}

/** What an old column is called afterwards. A dropped one gets a name that no column has. */
function newName({ origins, target }: AlterStep, name: string): string {
  const index = origins.findIndex((origin) => "from" in origin && origin.from === name);
  return index < 0 ? "" : (target.definition.columns[index]?.name ?? name);
}

/** Those that came from the source, which no longer has them. The user's own stay. */
function obsoleteIndexes(stored: StoredTable, previous: TableDefinition, wanted: TableDefinition, step: AlterStep) {
  const signature = (index: Index, rename: (name: string) => string) =>
    indexSignature({ ...index, columns: index.columns.map((part) => ({ ...part, name: rename(part.name) })) });
  const earlier = new Set(previous.indexes.map((index) => signature(index, (name) => newName(step, name))));
  const current = new Set(wanted.indexes.map(indexSignature));
  const cameFromSource = (index: Index) =>
    earlier.has(signature(index, (name) => (findColumn(wanted, name) ? name : "")));
  return stored.indexes
    .filter((index) => !index.primary && cameFromSource(index) && !current.has(indexSignature(index)))
    .map(({ name }): TableChange => ({ action: "dropIndex", name }));
}

/** SQL cannot bring values along in a column that has another kind than the shard's. */
function requireConvertedUnchanged({ dialect }: Connection, step: AlterStep, stored: StoredTable): void {
  const { target, previous, origins } = step;
  const converted = [previous, target.definition].flatMap((definition) =>
    convertedNames(definition, asHeldIn(dialect, { ...target, definition }, stored)),
  );
  target.definition.columns.forEach(({ name, scale }, index) => {
    const origin = origins[index];
    const from = "from" in origin ? origin.from : name;
    const isUnchanged = "from" in origin && from === name && !origin.converted;
    if (isUnchanged && findColumn(previous, name)!.scale === scale) return;
    if (converted.includes(name) || converted.includes(from)) {
      throw needsCopy(target, `${name} changed while the shards disagree on its type`);
    }
  });
}

/** In a merged table the columns are there already. One UPDATE moves the shard's values, together with its record. */
export async function alterShard(table: TargetTable, given: AlterStep): Promise<void> {
  const { connection, wanted } = table;
  await requireReproducible(table, given);
  const step = await withFillStandIns(connection, given);
  const { dialect } = connection;
  const { target, previous, origins } = step;
  const state = new State(connection);
  if ((await state.get("alter", targetDigest(target)))?.step === stepId(step)) return;
  requireConvertedUnchanged(connection, step, await table.describeExisting());
  const followWithOriginals = await planOriginals(connection, step);

  const pending = target.definition.columns.flatMap((column, index) => {
    const origin = origins[index];
    const { name } = column;
    if ("fill" in origin) return [{ name, reads: name, value: dialect.literal(origin.fill, column, wanted.engine) }];
    if (origin.from === name && !origin.converted) return [];
    const old = dialect.quote(origin.from);
    return [{ name, reads: origin.from, value: origin.converted ? `ROUND(${old}, ${column.scale ?? 0})` : old }];
  });
  const gone = keepsDropped(connection) ? [] : namesIn(previous).filter((name) => !findColumn(wanted, name));
  pending.push(...gone.map((name) => ({ name, reads: name, value: "NULL" })));
  // MySQL assigns from left to right, so a column is overwritten only after it has been read.
  const assignments: [string, string][] = [];
  while (pending.length > 0) {
    const free = pending.findIndex((one) => !pending.some((other) => other !== one && other.reads === one.name));
    if (free < 0) throw needsCopy(target, "columns of one shard swapped names");
    const [{ name, value }] = pending.splice(free, 1);
    assignments.push([name, value]);
  }
  await orCopy(connection, step, () => table.update(assignments, shardCondition(dialect, target)));
  await followWithOriginals();
  await state.set("alter", targetDigest(target), { step: stepId(step), parked: [] });
}
