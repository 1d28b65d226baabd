import { join } from "node:path";
import { expect, test } from "vitest";
import { run } from "../servers/process.ts";

test("a short fault campaign breaks no guarantee", async () => {
  const options = [
    "--seed=2",
    "--faults=15",
    "--shards=1",
    "--only=crashes",
    "--sinks=mysql,postgres,kafka,redis,duckdb",
  ];
  const quick = "--named=cut|lose|briefly|pause|resync|sessions|crash postgres|stop a worker";
  const words = ["--import", "tsx", join(import.meta.dirname, "main.ts"), ...options, quick];
  const { stdout } = await run(process.execPath, words).catch((error) => expect.fail(error.stdout + error.stderr));
  expect(stdout).toMatch(/ 15 faults, \d+ schema changes, 0 violations/);
});
