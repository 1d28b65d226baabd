import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

/** In a process of its own, whose clocks it takes over. */
async function simulate(...options: string[]): Promise<string> {
  const command = ["--import", "tsx", "test/simulation/main.ts", ...options];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, command).catch((failed) => failed);
  return stdout + stderr;
}

test.each([
  ["a thin stream", "600"],
  ["the real stream", "30", "--deep"],
])("through crashes, freezes and signals, %s delivers each change once", async (_, schedules, ...options) => {
  expect(await simulate("--schedules", schedules, ...options)).toMatch(
    new RegExp(`^${schedules} .* had 0 violations`, "m"),
  );
});

test.each([
  ["fence", / row \d+ of | no copy| differs /],
  ["generation", /An older stream has written/],
  ["stream-retry", /differs from the source|is not streaming/],
])("the simulation notices when the %s is broken", async (name, violation) => {
  expect(/^Seed \d+, .*/m.exec(await simulate("--schedules", "2000", "--break", name))?.[0]).toMatch(violation);
});
