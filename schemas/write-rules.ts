/** What a source does for an application's writes. A generated table does the same, so that it can take the source's place. */

/**
 * A `call` is a function by its name in upper case, or an operator. The present time is `NOW` with no operand. `NOT` and
 * `IS NULL` have one operand, `BETWEEN` three, and `IN` a value and then its list. `OR`, `AND`, `LIKE`, `=`, `<>`, `<`,
 * `<=`, `>`, `>=`, `+`, `-`, `*` and `/` have two.
 */
export type Expression =
  | { column: string }
  /** The text of `bytes` is hexadecimal. */
  | { constant: string; kind: "text" | "number" | "bytes" }
  | { call: string; operands: Expression[] };

export interface WriteRules {
  /** A constant is spelled as its column's kind is. A default that cannot be put this way is left out. */
  defaults: { column: string; value: Expression }[];
  /** The columns that every update sets to the present time. */
  stamped: string[];
  /** The column in which the source numbers new rows. */
  identity?: string;
  /** One with no `condition` is not enforced, or cannot be put this way. */
  checks: { name: string; condition?: Expression }[];
}

/** Undefined if `rename` gives no name for one of its columns. */
export function renamedIn(
  expression: Expression,
  rename: (column: string) => string | undefined,
): Expression | undefined {
  if ("constant" in expression) return expression;
  if ("column" in expression) {
    const column = rename(expression.column);
    return column === undefined ? undefined : { column };
  }
  const operands = expression.operands.map((operand) => renamedIn(operand, rename));
  return operands.every((operand) => operand !== undefined) ? { ...expression, operands } : undefined;
}

/** Without all that concerns a column for which `rename` gives no name. */
export function renamedRules(
  { defaults, stamped, identity, checks }: WriteRules,
  rename: (column: string) => string | undefined,
): WriteRules {
  return {
    defaults: defaults.flatMap((each) => {
      const [column, value] = [rename(each.column), renamedIn(each.value, rename)];
      return column !== undefined && value ? { column, value } : [];
    }),
    stamped: stamped.flatMap((column) => rename(column) ?? []),
    identity: identity && rename(identity),
    checks: checks.map(({ name, condition }) => ({ name, condition: condition && renamedIn(condition, rename) })),
  };
}
