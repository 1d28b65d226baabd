/** A generated table gets its source's defaults, identity and checks, so that an application can be switched over to it. */
import { keepsPast } from "../../schemas/keeping.ts";
import { type Column, findColumn, qualifiedName, type TableDefinition } from "../../schemas/table.ts";
import type { Expression, WriteRules } from "../../schemas/write-rules.ts";
import { namesIn } from "./compatibility.ts";
import { alterTable, type Connection } from "./database.ts";
import type { Dialect, TableChange } from "./dialect.ts";
import { digest } from "./tables.ts";
import type { TargetTable } from "./target-table.ts";
import type { UnfitTest } from "./unfit.ts";

/** Those that the database can express. A copy has no index but the key, and MySQL numbers only an indexed column. */
export function heldRules(dialect: Dialect, table: TableDefinition, merged: boolean): WriteRules | undefined {
  const { writeRules, key, keeping } = table;
  const { rules } = dialect;
  if (!writeRules || merged || keepsPast(keeping)) return undefined;
  const { identity } = writeRules;
  return {
    defaults: writeRules.defaults.filter(({ column, value }) =>
      rules.defaultOf(value, findColumn(table, column)!, table),
    ),
    stamped: rules.stamps ? writeRules.stamped : [],
    identity: identity === key[0] && findColumn(table, key[0])?.kind === "integer" ? identity : undefined,
    checks: writeRules.checks.filter(({ condition }) => condition && rules.conditionOf(condition, table)),
  };
}

/** The constant of an expression may be of any kind. */
const TAKING = {
  text: /^(text|json|date|time|bytes)/,
  number: /^(integer|decimal|float|double|text|bytes)/,
  bytes: /^bytes/,
};

/**
 * Another engine's default: a value that the column holds, or the SQL that `calls` has for it.
 * Those go by a function's name and the column's kind, as in `NOW date`.
 */
export function fittingDefault(
  value: Expression,
  { kind }: Column,
  unfit: UnfitTest | undefined,
  calls: Partial<Record<string, string>>,
): { value: string | Buffer } | string | undefined {
  if ("column" in value) return undefined;
  if ("call" in value) {
    return value.operands.length > 0
      ? undefined
      : calls[`${value.call.replace(/^CUR(RENT_)?DATE$/, kind === "date" ? "NOW" : "")} ${kind}`];
  }
  const bytes = Buffer.from(value.constant, value.kind === "bytes" ? "hex" : "utf8");
  if (!TAKING[value.kind].test(kind) || unfit?.(bytes, 0, bytes.length)) return undefined;
  return { value: kind === "bytes" ? bytes : value.constant };
}

interface ColumnRules {
  value?: Expression;
  isIdentity?: true;
  isStamped?: true;
}

/** Undefined for a column that has none. */
export function rulesOf({ writeRules }: TableDefinition, name: string): ColumnRules | undefined {
  const value = writeRules?.defaults.find(({ column }) => column === name)?.value;
  const isIdentity = writeRules?.identity === name || undefined;
  const isStamped = writeRules?.stamped.includes(name) || undefined;
  return (value ?? isIdentity ?? isStamped) && { value, isIdentity, isStamped };
}

/** By column, for those that have any. */
export function ruleDigests(table: TableDefinition): Record<string, string> | undefined {
  const ruled = namesIn(table).filter((name) => rulesOf(table, name));
  return ruled.length > 0 ? Object.fromEntries(ruled.map((name) => [name, digest(rulesOf(table, name))])) : undefined;
}

/** Assignments that keep an UPDATE of other columns from setting the source's stamped ones to the present time. */
export function keptStamps(dialect: Dialect, { writeRules }: TableDefinition, assigned: string[]): string[] {
  const stamped = dialect.rules.stamps ? (writeRules?.stamped ?? []) : [];
  return stamped
    .filter((name) => !assigned.includes(name))
    .map((name) => `${dialect.quote(name)} = ${dialect.quote(name)}`);
}

/** Of a check or a sequence. It may outlast its table's name, so one that is really made has a `salt`. */
export const ownName = (table: TableDefinition & { salt?: string }, number: number): string =>
  `tunnel_${digest(qualifiedName(table), table.salt)}_${number}`;

export const isOwnName = (name: string): boolean => new RegExp(OWN_NAME).test(name);
export const OWN_NAME = "^tunnel_[0-9a-f]{20}_[0-9]+$";

const columnsIn = (expression: Expression): string[] =>
  "column" in expression ? [expression.column] : "call" in expression ? expression.operands.flatMap(columnsIn) : [];

/** The same for two tables if one's checks can stay as they are while it becomes the other. */
export const checksSignature = (table: TableDefinition): string =>
  JSON.stringify(
    (table.writeRules?.checks ?? []).map(({ condition }) => [
      condition,
      columnsIn(condition!).map((name) => findColumn(table, name)),
    ]),
  );

/** `place` is the table, or its shadow. */
export async function dropChecks({ connection, wanted, isGenerated }: TargetTable, place = wanted): Promise<void> {
  const names = isGenerated || place !== wanted ? await connection.session.checksOf(place) : [];
  await alterTable(
    connection,
    place,
    names.filter(isOwnName).map((name) => ({ action: "dropCheck", name })),
  );
}

/** They are left out if the table's rows break them. */
export async function addChecks({ connection, wanted, isGenerated }: TargetTable, place = wanted): Promise<void> {
  const checks = isGenerated || place !== wanted ? (place.writeRules?.checks ?? []) : [];
  const changes = checks.map((_, number): TableChange => ({ action: "addCheck", number }));
  await alterTable(connection, place, changes).catch((error: unknown) => {
    if (connection.dialect.explain(error)?.reason !== "check") throw error;
  });
}

/** Has the identity go on above every row. Undefined where there is none, or the database sees to it. */
export function identityAdvance(
  { rules }: Dialect,
  table: TableDefinition,
  ruled?: Record<string, string>,
): string | undefined {
  const identity = table.writeRules?.identity;
  return identity !== undefined && ruled?.[identity] ? rules.advanceIdentity?.(table, identity) : undefined;
}

/** Where that takes DDL, the table may be in use, or be from before its identity. The next rows try again. */
export async function advanceIdentity({ dialect, session }: Connection, advance: string): Promise<void> {
  await session.execute(advance).catch((error: unknown) => {
    if (!dialect.rules.advancesByDdl || !dialect.explain(error)) throw error;
  });
}
