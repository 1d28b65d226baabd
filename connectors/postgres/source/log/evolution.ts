/**
 * The log has no DDL. A table's change is derived from its stored definition, from the catalog, which is always at least
 * as new as the rows in hand, and from the shape that the log gives with those rows.
 */
import { isDeepStrictEqual } from "node:util";
import type { ColumnOrigin, TableEffect } from "../../../../schemas/ddl.ts";
import {
  type Column,
  qualifiedName,
  type TableDefinition,
  type TableName,
  withoutUserType,
} from "../../../../schemas/table.ts";
import type { CatalogTable } from "../catalog.ts";
import { type ColumnState, stateOf } from "../definition.ts";
import { overlap, type Range } from "../partitions.ts";
import { spelled } from "../values.ts";
import type { Relation } from "./messages.ts";

type Numbered = ColumnState & { column: Column };

const columnsOf = (definition: TableDefinition): Numbered[] =>
  stateOf(definition).columns.map((state, index) => ({ ...state, column: definition.columns[index] }));

const byNumber = (definition: TableDefinition) => new Map(columnsOf(definition).map((each) => [each.number, each]));
const nameOf = ({ schema, table }: TableName): TableName => ({ schema, table });
const sameType = (one: Pick<ColumnState, "type" | "modifier">, other: Pick<ColumnState, "type" | "modifier">) =>
  one.type === other.type && one.modifier === other.modifier;
const keyNumbers = (definition: TableDefinition): string =>
  definition.key.map((name) => columnsOf(definition).find(({ column }) => column.name === name)?.number).join();
const isGenerated = (definition: TableDefinition, name: string): boolean =>
  stateOf(definition).generated.some((each) => each.name === name);

export const unknown = (table: TableName, reason: string): TableEffect => ({
  table: nameOf(table),
  action: "UNKNOWN",
  reason,
});

/** Why not even the rows from before the change can be delivered, since it is not known which they are. */
export function gapReason(before: TableDefinition, { definition: now }: CatalogTable): string | undefined {
  // It ends at its rename, and may have left the publication since.
  if (qualifiedName(now) !== qualifiedName(before)) return undefined;
  const { published } = stateOf(now);
  if (published === null || published !== stateOf(before).published) return "its publication has changed";
  return keyNumbers(before) === keyNumbers(now) ? undefined : "its key has changed";
}

/** Why the rows that the sink holds cannot be brought along. */
function unknownReason(before: TableDefinition, { definition: now, row }: CatalogTable): string | undefined {
  const [old, state, earlier] = [stateOf(before), stateOf(now), byNumber(before)];
  const numberOf = new Map([...earlier.values()].map(({ column, number }) => [column.name, number]));
  const added = state.columns.filter(({ number }) => number > old.lastNumber).length;
  for (const each of columnsOf(now)) {
    const [{ name, kind, scale }, was] = [each.column, earlier.get(each.number)];
    if ((numberOf.get(name) ?? each.number) !== each.number) return `the name ${name} has passed to another column`;
    // A rewrite alone, as by VACUUM FULL, changes no value, and a TRUNCATE is in the log.
    if (state.file !== old.file && each.xmin !== was?.xmin) return `it was rewritten for its column ${name}`;
    if (!was) continue;
    if (was.column.kind !== kind || was.column.scale !== scale) return `the values of ${name} were converted`;
    const isRetyped = was.column.native?.type !== each.column.native?.type && !isWidened(was.column, each.column);
    if (isRetyped && !sameType(was, each)) return `the values of ${name} were converted`;
    if (was.marks?.some((mark) => !each.marks?.includes(mark))) return `the type of ${name} was altered`;
  }
  if (added > 0 && added < state.lastNumber - old.lastNumber) return "columns were added and dropped again";
  if (state.generated.some((each) => !old.generated.some((was) => isDeepStrictEqual(was, each)))) {
    return "a generated column was added or changed";
  }
  if (old.generated.some(({ name }) => !isGenerated(now, name) && now.columns.some((each) => each.name === name))) {
    return "a generated column became an ordinary one";
  }
  if (Object.entries(old.partitions ?? {}).some(([oid, mark]) => (state.partitions?.[oid] ?? mark) !== mark)) {
    return "a partition was truncated, rewritten or attached again";
  }
  if (!rangesGone(before, now)) return "a partition was detached or dropped, and no one range tells its rows";
  const isAttached = row.partitions?.some(({ oid, beganEmpty }) => !beganEmpty && !old.partitions?.[oid]);
  return isAttached ? "a partition was attached" : undefined;
}

/** Of the partitions that have been detached or dropped. Undefined unless each has one. */
function rangesGone(before: TableDefinition, now: TableDefinition): Range[] | undefined {
  const [old, state] = [stateOf(before), stateOf(now)];
  const gone = Object.keys(old.partitions ?? {}).filter((oid) => !state.partitions?.[oid]);
  const ranges = gone.map((oid) => state.partitioning && old.partitioning?.ranges[oid]);
  return ranges.every((range) => range !== undefined) ? ranges : undefined;
}

/**
 * A range is deleted a little after its partition went, so no other may have taken rows of it by then. The log announces
 * any that could before its next row. If the table itself is `announced`, the row may be of any partition.
 */
function mayRefill(before: TableDefinition, now: TableDefinition, announced: number): boolean {
  const [{ oid, partitions = {}, partitioning }, gone] = [stateOf(now), rangesGone(before, now)!];
  const takers = Object.keys(partitions).filter((each) => announced === oid || announced === Number(each));
  return gone.some((range) => takers.some((each) => overlap(range, partitioning!.ranges[each] ?? {})));
}

/** The rows of the partitions that have gone leave the table. */
function removal(before: TableDefinition, now: TableDefinition, ranges: Range[]): TableEffect {
  const old = stateOf(before);
  const kept = Object.entries(old.partitions!).filter(([oid]) => stateOf(now).partitions![oid]);
  return {
    table: nameOf(before),
    action: "ALTER_TABLE",
    definition: { ...before, sourceState: { ...old, partitions: Object.fromEntries(kept) } },
    origins: before.columns.map(({ name }) => ({ from: name })),
    removed: { column: old.partitioning!.column, ranges, values: [], nulls: false },
  };
}

/** An enum's new labels do no harm before their time. */
function withLabelsOf(now: Numbered | undefined, each: Numbered): Numbered {
  const userType = now?.column.native?.userType;
  if (!userType || !sameType(each, now)) return each;
  return { ...each, marks: now.marks, column: { ...each.column, native: { ...each.column.native!, userType } } };
}

/** Among these types, a change that needs no rewrite leaves each value's text as it is. */
const isWidened = (...columns: Column[]): boolean =>
  columns.every(({ native }) => /^(text|character varying|bit varying|numeric)\b/.test(native?.type ?? ""));

/** Generated columns may be missing from the log. */
function fits(relation: Relation, definition: TableDefinition): boolean {
  const names = new Set(relation.columns.map(({ name }) => name));
  const logged = columnsOf(definition).filter(
    ({ column: { name } }) => names.has(name) || !isGenerated(definition, name),
  );
  return (
    logged.length === relation.columns.length &&
    relation.columns.every((each, at) => each.name === logged[at].column.name && sameType(each, logged[at]))
  );
}

/** The columns of a relation that lies on the way from one definition to the other, or at its end. */
function columnsBetween(before: TableDefinition, now: TableDefinition, relation: Relation): Numbered[] | undefined {
  const [earlier, later] = [byNumber(before), byNumber(now)];
  const named = new Map([...later.values(), ...earlier.values()].map((each) => [each.column.name, each.number]));
  const columns = new Map(
    [...earlier].filter(([number, { column }]) => isGenerated(before, column.name) && later.has(number)),
  );
  for (const logged of relation.columns) {
    const number = named.get(logged.name) ?? 0;
    const found = [later.get(number), earlier.get(number)].find((each) => each && sameType(each, logged));
    if (!found) return undefined;
    columns.set(number, { ...found, column: { ...found.column, name: logged.name } });
  }
  // It is from before both.
  if ([...earlier.keys()].some((number) => later.has(number) && !columns.has(number))) return undefined;
  return [...columns.values()].sort((one, other) => one.number - other.number);
}

/**
 * What must happen to the table before a row of this shape. `now` is absent once the table is dropped.
 * `announced` is the table or the partition that the log has described anew for the row, if any.
 */
export function effectBefore(
  relation: Relation,
  announced: number | undefined,
  before: TableDefinition,
  now: CatalogTable | undefined,
): TableEffect | undefined {
  if (qualifiedName(relation) !== qualifiedName(before)) return { table: nameOf(before), action: "RENAME_TABLE" };
  const gap = now && gapReason(before, now);
  if (gap) return unknown(before, gap);
  const old = stateOf(before);
  const isNewPartition = old.partitions && announced && announced !== old.oid && !old.partitions[announced];
  if (isNewPartition && now && !stateOf(now.definition).partitions?.[announced])
    return unknown(before, "a partition has come and gone");
  const [isSame, reason] = [fits(relation, before), now ? unknownReason(before, now) : "it was altered and dropped"];
  // Rows that still have the old shape are true ones, so a sink that is behind gets them before its new copy.
  if (reason) return isSame ? undefined : unknown(before, reason);
  const { definition: latest, row } = now!;
  if (announced && mayRefill(before, latest, announced))
    return unknown(before, "a partition was detached or dropped while another could take rows of its range");
  const [earlier, later] = [byNumber(before), byNumber(latest)];
  const logged = isSame ? columnsOf(before) : columnsBetween(before, latest, relation);
  if (!logged) return unknown(before, "it was altered several times, in ways that cannot be told apart");
  const columns = logged.map((each) => withLabelsOf(later.get(each.number), each));
  // A NOT NULL may have come after these rows, and waits until the reader is known to have passed it.
  const mayBeNull = (number: number) =>
    (earlier.get(number)?.column.nullable ?? row.columns.find((each) => each.number === number)!.fill === null) ||
    (later.get(number)?.column.nullable ?? false);
  const isLatest = !isSame && fits(relation, latest);
  const base = isLatest ? latest : before;
  const renamed = (name: string) => {
    const { number } = columnsOf(base).find(({ column }) => column.name === name)!;
    return columns.find((each) => each.number === number)?.column.name;
  };
  const [{ partitioning }, newest] = [stateOf(base), stateOf(latest)];
  const after: TableDefinition = {
    ...base,
    ...nameOf(before),
    columns: columns.map(({ column, number }) => ({ ...column, nullable: mayBeNull(number) })),
    key: base.key.map((name) => renamed(name)!),
    keyOnlyBefore:
      (row.partitions ? (before.keyOnlyBefore ?? latest.keyOnlyBefore) : !relation.hasWholeRows) || undefined,
    indexes: base.indexes
      .filter((index) => index.columns.every(({ name }) => renamed(name)))
      .map((index) => ({ ...index, columns: index.columns.map((part) => ({ ...part, name: renamed(part.name)! })) })),
    sourceState: {
      ...stateOf(base),
      columns: columns.map(({ column, ...state }) => state),
      generated: stateOf(base).generated.filter(({ name }) => renamed(name)),
      // One that has gone stays until its rows are removed.
      partitions: old.partitions && { ...newest.partitions, ...old.partitions },
      partitioning: partitioning && {
        column: renamed(partitioning.column),
        ranges: { ...newest.partitioning?.ranges, ...old.partitioning?.ranges },
      },
      lastNumber: Math.max(stateOf(base).lastNumber, ...columns.map(({ number }) => number)),
    },
  };
  if (!fits(relation, after)) return unknown(before, "its columns are not those of the log");
  if (!looksAlike(before, after)) return alteration(before, after, now!);
  // Otherwise its rows would stay if it went before the reader had passed all that the catalog shows.
  const definition = { ...before, sourceState: after.sourceState };
  return isNewPartition ? { table: nameOf(before), action: "SOURCE_STATE", definition } : undefined;
}

/** What must have happened to the table once the reader has passed all that the catalog shows. */
export function effectUpTo(
  name: TableName,
  before: TableDefinition | null,
  now: CatalogTable | undefined,
  isNameTaken: boolean,
): TableEffect | undefined {
  if (!before) return isNameTaken ? unknown(name, "it has been created, and the log lacks its first rows") : undefined;
  if (now && qualifiedName(now.row) === qualifiedName(name)) {
    const reason = gapReason(before, now) ?? unknownReason(before, now);
    if (reason) return unknown(name, reason);
    const { definition } = now;
    const gone = rangesGone(before, definition)!;
    if (gone.length > 0) return removal(before, definition, gone);
    if (!looksAlike(before, definition)) return alteration(before, definition, now);
    const isSame = isDeepStrictEqual(before.sourceState, definition.sourceState);
    return isSame ? undefined : { table: name, action: "SOURCE_STATE", definition: { ...definition } };
  }
  if (isNameTaken) return unknown(name, "another table has taken its name");
  return { table: name, action: now ? "RENAME_TABLE" : "DROP_TABLE" };
}

/** A sink stores neither the comment nor the user's type of a column that is hidden from it, so a new label goes by its mark. */
function looksAlike(before: TableDefinition, after: TableDefinition): boolean {
  const typed = after.columns.map(({ native }) => native?.userType !== undefined);
  function shown(definition: TableDefinition): unknown {
    const { key, keyOnlyBefore, indexes, comment } = definition;
    const columns = columnsOf(definition).map(({ column, type, marks }, at) => [
      { ...withoutUserType(column), comment: undefined },
      typed[at] && [type, marks],
    ]);
    return JSON.parse(JSON.stringify([columns, key, keyOnlyBefore, indexes, comment]));
  }
  return isDeepStrictEqual(shown(before), shown(after));
}

function alteration(before: TableDefinition, after: TableDefinition, { row }: CatalogTable): TableEffect {
  const earlier = byNumber(before);
  const origins = columnsOf(after).map(({ number, column }): ColumnOrigin => {
    const from = earlier.get(number)?.column.name;
    return from === undefined
      ? { fill: spelled(row.columns.find((each) => each.number === number)!.fill, column) }
      : { from };
  });
  return {
    table: nameOf(before),
    action: "ALTER_TABLE",
    definition: JSON.parse(JSON.stringify(after)) as TableDefinition,
    origins,
  };
}
