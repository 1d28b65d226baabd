import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { run as runProgram } from "../servers/process.ts";
import { replication } from "./sinks.ts";

const WAIT_SECONDS = Number(process.env.TUNNEL_TEST_WAIT ?? 120);

test("an old application and its migrations reach every sink", async () => {
  const pipeline = await replication({ to: ["ods", "mart", "events", "lake"] });
  const { name, run, tunnel, source } = pipeline;
  const [schema, ...rounds] = readFileSync(join(import.meta.dirname, "old-shop.sql"), "utf8").split(/^-- @\w+$/m);
  await run(schema);
  await pipeline.start(WAIT_SECONDS);
  for (const round of rounds) {
    await run(round);
    await tunnel.wait(name, WAIT_SECONDS);
  }
  await runProgram("pt-online-schema-change", [
    ...["--execute", "--force", "--recursion-method=none", "--no-version-check", "--no-check-alter"],
    ...[
      "--alter-foreign-keys-method=rebuild_constraints",
      "--alter",
      "MODIFY views INT UNSIGNED NOT NULL, MODIFY title VARCHAR(80)",
    ],
    `h=127.0.0.1,P=${new URL(source.url).port},u=root,D=${name},t=posts`,
  ]);
  await run("DELETE FROM posts WHERE id = 1");
  await tunnel.wait(name, WAIT_SECONDS);
  await pipeline.expectEqual();
  for (const sink of ["ods", "mart", "lake"] as const) expect.soft(await pipeline.resyncs(sink), sink).toEqual([]);
  // Kafka has no rows to check against a narrower type, and rows that are kept for cascades cannot be converted.
  const resyncs = await pipeline.resyncs("events");
  expect
    .soft([...new Set(resyncs.map((each) => each.split(":")[0]))])
    .toEqual(["order_items", "orders", "posts", "users"]);
});
