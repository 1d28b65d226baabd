import type { Command } from "commander";
import type { SelftestReport } from "../replication/selftest/selftest.ts";
import { refusal } from "../schemas/failure.ts";
import { concealer } from "../workers/conceal.ts";
import { problemText } from "./check.ts";
import { action, type Invocation, wholeNumber } from "./invocation.ts";

interface Options {
  schema: string;
  writer?: string;
  timeout: number;
}

export function addSelftest(program: Command): void {
  program
    .command("selftest")
    .description("prove a source on its server: write every type and awkward transaction, capture them, and compare")
    .argument("<connection>")
    .requiredOption("--schema <name>", "an existing schema for the tables that it creates and drops")
    .option("--writer <connection>", "a connection to the same database whose account may write there")
    .option("--timeout <seconds>", "when it gives up and cleans up", wholeNumber(1, 86_400), 900)
    .action(action(run));
}

async function run(invocation: Invocation, connection: string, { schema, writer, timeout }: Options): Promise<void> {
  const [config, { selftest }, { selftestParts }] = await Promise.all([
    invocation.config(),
    import("../replication/selftest/selftest.ts"),
    import("../workers/selftest.ts"),
  ]);
  const stopping = new AbortController();
  const stop = (message: string, remedy: string) => () => stopping.abort(refusal(message, remedy));
  for (const name of ["SIGINT", "SIGTERM"]) process.once(name, stop("It was interrupted.", "Run it again."));
  setTimeout(
    stop(`It had not ended after ${timeout} seconds.`, "Run `tunnel check`, or raise --timeout."),
    timeout * 1000,
  );

  const found = await selftest({
    ...(await selftestParts(config, connection, schema, writer)),
    signal: stopping.signal,
    onStep: (step) => process.stderr.write(`${step}\n`),
  });
  const conceal = concealer(config);
  const hidden = (text?: string) => text && conceal(text);
  const report = {
    connection,
    type: config.connections[connection].type,
    ...found,
    problems: found.problems.map((at) => ({ ...at, message: conceal(at.message), remedy: hidden(at.remedy) })),
    trials: found.trials.map((at) => ({ ...at, detail: hidden(at.detail) })),
  };
  invocation.print(report, reportText(report));
  if (!report.ok) process.exitCode = 1;
}

function reportText({ type, version, ok, trials, problems, leftOver }: SelftestReport & { type: string }): string {
  const shown = trials.filter(({ outcome }) => outcome !== "not run");
  const passed = trials.filter(({ outcome }) => outcome === "passed").length;
  return [
    `${type} ${version ?? "(not reached)"}: ${ok ? "passed" : "FAILED"}, ${passed} of ${trials.length} trials`,
    ...shown.map(({ name, outcome, detail }) => `  ${outcome.padEnd(7)} ${name}${detail ? `: ${detail}` : ""}`),
    ...problems.map(problemText),
    ...(leftOver.length > 0 ? ["To remove what is left over, run:", ...leftOver.map((sql) => `${sql};`)] : []),
  ].join("\n");
}
