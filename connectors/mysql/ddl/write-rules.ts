import { type Expression, renamedIn, renamedRules, type WriteRules } from "../../../schemas/write-rules.ts";
import type { Alteration } from "./alter-syntax.ts";
import type { ColumnSyntax } from "./column-syntax.ts";
import { parseExpression } from "./expression.ts";
import { constantOf } from "./fill.ts";
import type { CheckSyntax } from "./key-syntax.ts";
import type { Literal } from "./literal.ts";
import type { Session } from "./session.ts";
import { findNamed, type MysqlColumn, sameName, type Table } from "./table.ts";

const NO_RULES: WriteRules = { defaults: [], stamped: [], checks: [] };

/** The rules of `after`. `lineage` says of each of its columns which it was, and how the statement defines it. */
export function writeRulesOf(
  before: Table | undefined,
  after: Table,
  tableName: string,
  lineage: { old?: MysqlColumn; syntax?: ColumnSyntax }[],
  alteration: Pick<Alteration, "defaults" | "drops" | "keys">,
  session: Session,
): WriteRules {
  const { columns } = after;
  const newName = (name: string) => columns[lineage.findIndex(({ old }) => old?.name === name)]?.name;
  const kept = renamedRules(before?.writeRules ?? NO_RULES, newName);
  const resolved = (expression?: Expression) =>
    expression && renamedIn(expression, (name) => findNamed(columns, name)?.name);
  const rules: WriteRules = { defaults: [], stamped: [], checks: [] };
  columns.forEach((column, at) => {
    const { name } = column;
    const { syntax } = lineage[at];
    const declared = findNamed(alteration.defaults, name) ?? (syntax && { value: syntax.default });
    const value = declared
      ? resolved(defaultOf(column, declared.value, session))
      : kept.defaults.find((each) => each.column === name)?.value;
    if (value) rules.defaults.push({ column: name, value });
    if (syntax ? syntax.stamped : kept.stamped.includes(name)) rules.stamped.push(name);
  });

  // In MariaDB a column's own check has the column's name, and goes with its definition.
  const { mariadb, version } = session.server;
  rules.checks = remainingChecks(before, kept.checks, alteration).flatMap((check) => {
    const at = mariadb ? lineage.findIndex(({ old }) => old?.name === check.name) : -1;
    return at < 0 ? check : lineage[at].syntax ? [] : { ...check, name: columns[at].name };
  });
  for (const { check } of mariadb || version >= FIRST_WITH_CHECKS ? alteration.keys : []) {
    if (!check) continue;
    const name = check.name || freeName(rules.checks, tableName, check, session);
    rules.checks.push({ name, condition: resolved(check.condition) });
  }
  return rules;
}

/** Earlier versions of MySQL parse a check and ignore it. */
const FIRST_WITH_CHECKS = 80016;

function defaultOf(column: MysqlColumn, literal: Literal | undefined, session: Session): Expression | undefined {
  if (!literal || literal.kind === "null") return undefined;
  if (literal.kind === "now") return { call: "NOW", operands: [] };
  if (!("text" in literal)) return literal.source && parseExpression(literal.source);
  // The catalog prints `?` for a character or a byte that it cannot spell.
  const value = session.fromCatalog && literal.text.includes("?") ? undefined : constantOf(literal, column, session);
  if (value === undefined) return undefined;
  if (Buffer.isBuffer(value)) return { constant: value.toString("hex"), kind: "bytes" };
  return { constant: value, kind: /^(integer|decimal|float|double)$/.test(column.kind) ? "number" : "text" };
}

/** A check that outlived the source's would refuse its rows, so the drop of an unknown one ends them all. */
function remainingChecks(
  before: Table | undefined,
  checks: WriteRules["checks"],
  { drops }: Pick<Alteration, "drops">,
) {
  const dropped = drops.filter(
    ({ what, name }) =>
      what === "check" || (what === "constraint" && !findNamed([...before!.keys, ...before!.foreignKeys], name)),
  );
  if (dropped.some(({ name, optional }) => !optional && !findNamed(checks, name))) return [];
  return checks.filter(({ name }) => !dropped.some((drop) => sameName(drop.name, name)));
}

function freeName(taken: { name: string }[], tableName: string, { column }: CheckSyntax, { server }: Session): string {
  if (server.mariadb && column) return column;
  const prefix = server.mariadb ? "CONSTRAINT_" : `${tableName}_chk_`;
  const numbers = taken.map(({ name }) => (name.startsWith(prefix) && Number(name.slice(prefix.length))) || 0);
  let number = server.mariadb ? 1 : Math.max(0, ...numbers) + 1;
  while (numbers.includes(number)) number++;
  return prefix + number;
}
