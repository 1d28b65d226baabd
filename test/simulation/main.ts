/**
 * `npm run simulate -- [--seed 1] [--schedules 1000000] [--deep] [--trace] [--break NAME]`. Each schedule has the next
 * seed. This bundles `run.ts`, with the simulated Temporal in the SDK's place, and runs it with no loader to slow it.
 */
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { build, type Plugin } from "esbuild";

/** To show that the simulation notices, each makes one edit to the code that it runs. */
const BREAKS: Record<string, [file: string, text: string, broken: string]> = {
  fence: ["test/simulation/sink.ts", "this.writers.get(owner) !== writer", "false"],
  takeover: ["replication/claim.ts", "borrowWriter(route.sink, earlierOwner,", 'borrowWriter(route.sink, "other",'],
  generation: ["replication/claim.ts", "rival.generation > generation", "false"],
  checkpoint: ["schemas/shard-records.ts", "checkpoint.run !== record.run", "false"],
  news: ["schemas/lifecycle.ts", "event.generation !== delivery.generation", "false"],
  "stream-retry": ["workflows/stream.ts", "if (!isHeard) return;", "await new Promise(() => {});"],
  "table-retry": ["schemas/lifecycle.ts", 'from("halted") ? delivery : restart({})', "delivery"],
  "mail-retry": ["workflows/tables.ts", "if (mailed) mailed.at = 0;", "if (mailed) mailed.at = Infinity;"],
};

const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
const { values } = parseArgs({ options: { seed: text, schedules: text, break: text, deep: flag, trace: flag } });
assert(!values.break || values.break in BREAKS, `--break takes one of ${Object.keys(BREAKS).join(", ")}.`);
const options = {
  firstSeed: Number(values.seed ?? 1),
  schedules: Number(values.schedules ?? (values.deep ? 1000 : 1_000_000)),
  mostViolations: values.break ? 1 : 20,
  isDeep: values.deep === true,
  isTraced: values.trace === true,
};
assert([options.firstSeed, options.schedules].every(Number.isInteger), "--seed and --schedules take whole numbers.");
export type Options = typeof options;

const breaking: Plugin = {
  name: "break",
  setup({ onLoad }) {
    const [file, text, broken] = BREAKS[values.break!];
    onLoad({ filter: /\.ts$/ }, async ({ path }) => {
      if (path !== resolve(file)) return;
      const code = await readFile(path, "utf8");
      assert(code.includes(text), `${file} no longer has "${text}".`);
      return { contents: code.replace(text, broken), loader: "ts" };
    });
  },
};

const { outputFiles } = await build({
  stdin: {
    contents: `import { run } from "./run.ts"; await run(${JSON.stringify(options)});`,
    resolveDir: "test/simulation",
  },
  alias: { "@temporalio/workflow": "./test/simulation/workflow-api.ts" },
  plugins: values.break ? [breaking] : [],
  // The registry loads a connector only when a connection uses it, and none does.
  external: ["../connectors/*", "./config/plugin.ts"],
  bundle: true,
  packages: "external",
  platform: "node",
  format: "esm",
  write: false,
});
const { status } = spawnSync(process.execPath, ["--input-type=module"], {
  input: outputFiles[0].contents,
  stdio: ["pipe", "inherit", "inherit"],
});
process.exitCode = status ?? 1;
