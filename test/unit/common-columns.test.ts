import { expect, test } from "vitest";
import { commonDefinition } from "../../replication/common-columns.ts";

const tableOf = (engine, ...columns) => ({
  engine,
  schema: "crm",
  table: "user",
  key: [],
  indexes: [],
  foreignKeys: [],
  columns: columns.map((column) => ({ name: "value", nullable: true, ...column })),
});

const commonColumn = (...tables) => (commonDefinition(tables, undefined, () => false) as any).definition.columns[0];

test("a native type is kept only among shards of one engine", () => {
  const oracle = tableOf("oracle", { kind: "datetime", scale: 0, native: { type: "DATE" } });
  expect(commonColumn(oracle, oracle).native).toEqual({ type: "DATE" });
  expect(commonColumn(tableOf("mysql"), oracle)).toEqual({ name: "value", nullable: true, kind: "datetime", scale: 0 });
});

test("a decimal with a scale does not hold one with no limits", () => {
  const [cents, any] = [tableOf("oracle", { kind: "decimal", scale: 2 }), tableOf("oracle", { kind: "decimal" })];
  expect(commonColumn(cents, any).scale).toBeUndefined();
  expect(commonColumn(any, cents).scale).toBeUndefined();
});
