import type { ColumnOrigin } from "../../../schemas/ddl.ts";
import type { PartitionRows } from "../../../schemas/row-set.ts";
import { renamedIn } from "../../../schemas/write-rules.ts";
import type { Alteration, Drop } from "./alter-syntax.ts";
import { type ColumnSyntax, resolveColumn } from "./column-syntax.ts";
import { convertedType } from "./column-type.ts";
import { withKeys } from "./keys.ts";
import { originsOf } from "./origins.ts";
import { partitioningAfter, removedRows } from "./partitions.ts";
import { resolveCollation, type Session } from "./session.ts";
import { notUnderstood, Underivable } from "./statement.ts";
import { supportsForeignKeys } from "./table-options.ts";
import { findNamed, type MysqlColumn, requireNamed, sameName, type Table } from "./table.ts";
import { writeRulesOf } from "./write-rules.ts";

export interface AlteredTable {
  table: Table;
  origins: ColumnOrigin[];
  removed?: PartitionRows;
}

/** A column of the new table, with its old self and what the statement says of it. */
interface Slot {
  name: string;
  old?: MysqlColumn;
  syntax?: ColumnSyntax;
}

export function alterTable(before: Table, tableName: string, alteration: Alteration, session: Session): AlteredTable {
  const { options } = alteration;
  if (!supportsForeignKeys(options) && alteration.keys.some(({ foreignKey }) => foreignKey)) {
    throw notUnderstood("a foreign key outside InnoDB");
  }
  const collation = resolveCollation(options, before.collation, session);
  const slots = arrangeColumns(before, alteration);
  const columns = slots.map((slot) => columnOf(slot, alteration, collation, session));
  const newName = (name: string) => slots.find(({ old }) => old?.name === name)?.name;
  const untouched = (name?: string) => slots.find(({ old, syntax }) => old && old.name === name && !syntax)?.name;

  const keptKeys = remaining(before.keys, alteration.drops, "key", (key) => key.kind === "unique");
  const isAddedAgain = (name: string) => !newName(name) && slots.some((slot) => !slot.old && sameName(slot.name, name));
  // Some servers move the index over to the new column.
  if (keptKeys.some((key) => key.columns.some(({ name }) => isAddedAgain(name)))) {
    throw notUnderstood("an index on a column that is dropped and added again");
  }
  const keys = keptKeys
    .map((key) => ({
      ...key,
      name: findNamed(alteration.renamedKeys, key.name)?.to ?? key.name,
      implicit: key.implicit && !findNamed(alteration.renamedKeys, key.name) ? true : undefined,
      columns: key.columns.flatMap((part) => (newName(part.name) ? { ...part, name: newName(part.name)! } : [])),
    }))
    .filter((key) => key.columns.length > 0 || key.functional);
  for (const { name } of alteration.renamedKeys) requireNamed(before.keys, name);

  const altered: Table = {
    columns,
    comment: "comment" in options ? options.comment : before.comment,
    collation,
    keys,
    foreignKeys: remaining(before.foreignKeys, alteration.drops, "foreign key", () => true).map((foreignKey) => ({
      ...foreignKey,
      columns: foreignKey.columns.map((name) => newName(name) ?? name),
    })),
    generated: before.generated.flatMap(({ name, inputs }) =>
      untouched(name) ? { name: untouched(name)!, inputs: inputs.map((input) => newName(input) ?? input) } : [],
    ),
    autoIncrement: slots.find(({ syntax }) => syntax?.autoIncrement)?.name ?? untouched(before.autoIncrement),
    collationSeenAt: before.collationSeenAt,
  };
  const table = withKeys(altered, tableName, alteration.keys, session, before.foreignKeys);

  if (slots.some(({ name, old }) => !old && findNamed(alteration.defaults, name))) {
    throw notUnderstood("a second default for a new column");
  }
  table.writeRules = writeRulesOf(before, table, tableName, slots, alteration, session);
  table.partitioning = partitioningAfter(
    keptPartitioning(before, slots, columns),
    options.partitions,
    columns,
    session,
  );
  const removed = removedRows(before.partitioning, table.partitioning, options.partitions, columns);
  return { table, origins: originsOf(before, table, slots, session), removed };
}

/** Its bounds are spelled as the columns were. */
function keptPartitioning({ partitioning }: Table, slots: Slot[], columns: MysqlColumn[]): Table["partitioning"] {
  const ifAlike = (name: string) => {
    const at = slots.findIndex(({ old }) => old && sameName(old.name, name));
    const [old, column] = [slots[at]?.old, columns[at]];
    return old && old.kind === column.kind && old.scale === column.scale ? column.name : undefined;
  };
  const by = partitioning?.by.map((expression) => renamedIn(expression, ifAlike));
  return by?.every((expression) => expression !== undefined) ? { ...partitioning!, by } : undefined;
}

function remaining<Item extends { name: string }>(
  items: Item[],
  drops: Drop[],
  what: Drop["what"],
  isConstraint: (item: Item) => boolean = () => false,
): Item[] {
  for (const drop of drops) if (drop.what === what && !drop.optional) requireNamed(items, drop.name);
  const isDropped = (item: Item) => (drop: Drop) =>
    sameName(drop.name, item.name) && (drop.what === what || (drop.what === "constraint" && isConstraint(item)));
  return items.filter((item) => !drops.some(isDropped(item)));
}

/** As the server does: old columns keep their places, then each clause adds or moves one, by the new names. */
function arrangeColumns(before: Table, { columns: clauses, drops, renamedColumns }: Alteration): Slot[] {
  const kept = remaining(before.columns, drops, "column");
  for (const { name } of renamedColumns) requireNamed(kept, name);
  const slots: Slot[] = kept.map((old) => {
    const syntax = clauses.find(({ replaces }) => replaces !== undefined && sameName(replaces, old.name))?.syntax;
    return { name: syntax?.name ?? findNamed(renamedColumns, old.name)?.to ?? old.name, old, syntax };
  });

  for (const { syntax, replaces, first, after, optional } of clauses) {
    const existing = slots.find((slot) => slot.syntax === syntax);
    if (optional && replaces === undefined) {
      if (findNamed(before.columns, syntax.name) || findNamed(slots, syntax.name)) continue;
    } else if (replaces !== undefined && !existing) {
      if (optional && !findNamed(before.columns, replaces)) continue;
      throw new Underivable(`the statement redefines ${replaces}, which the table was not known to have`);
    }
    if (existing && !first && after === undefined) continue;
    if (existing) slots.splice(slots.indexOf(existing), 1);
    const place = first ? 0 : after === undefined ? slots.length : slots.indexOf(requireNamed(slots, after)) + 1;
    slots.splice(place, 0, existing ?? { name: syntax.name, syntax });
  }
  if (slots.some((slot) => findNamed(slots, slot.name) !== slot)) {
    throw new Underivable("the statement adds a column that the table was thought to have");
  }
  return slots;
}

function columnOf(
  { name, old, syntax }: Slot,
  alteration: Alteration,
  collation: string,
  session: Session,
): MysqlColumn {
  if (syntax) {
    const { type } = syntax;
    if (alteration.converts && (type.charset || type.collation || type.binaryCollation)) {
      throw notUnderstood("a column's own character set beside CONVERT TO");
    }
    return resolveColumn(syntax, collation, session);
  }
  const type = alteration.converts ? convertedType(old!, collation, session) : old!;
  const invisible = findNamed(alteration.visibility, old!.name)?.invisible ?? old!.native.invisible;
  return { ...old!, ...type, name, native: { ...type.native, invisible: invisible || undefined } };
}
