import { expect, test } from "vitest";
import { planResend } from "../../replication/resend/plan.ts";
import { newDelivery } from "../../schemas/lifecycle.ts";

test("part of a table goes again to databases, Kafka and plugins, and to no warehouse", () => {
  const [taking, others] = [
    ["mysql", "postgres", "kafka", "plugin"],
    ["duckdb", "hive", "iceberg"],
  ];
  const types = [...taking, ...others];
  const shard = { source: "shop", schema: "shop", table: "item" };
  const deliveries = types.map((sink) => newDelivery(shard, sink, 1, { name: "streaming" }));
  const { tasks, skippedSinks } = planResend(
    { tables: [{ deliveries }], parents: {}, outline: { sources: [{ name: "shop" }] } },
    { scope: { table: "shop.item" }, where: { id: "1" } },
    Object.fromEntries(types.map((type) => [type, { type }])),
  );
  expect([tasks.map(({ sink }) => sink), skippedSinks]).toEqual([taking, others]);
});
