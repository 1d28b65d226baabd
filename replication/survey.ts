/** The checks of one source and of its tables' way to each sink. They change nothing, unless a pipeline `isStarting`. */
import { type Problem, reportOf } from "../schemas/failure.ts";
import { shardName, shardOf, type TableDefinition } from "../schemas/table.ts";
import type { Survey } from "../schemas/work.ts";
import { familyProblems } from "./cascades/check.ts";
import { describeSelected, listSelected } from "./discover.ts";
import { type Connected, routeOf } from "./route.ts";
import { screeningProblems } from "./transform/screening.ts";

/** With no `digest`, the source's tables could not be read, and `problems` says why. */
export async function survey(connected: Connected, sourceName: string, isStarting = false): Promise<Survey> {
  const { settings } = connected.pipeline;
  const problems: Problem[] = [];
  const checking = async <Result>(name: string, check: () => Promise<Result>) => {
    try {
      return await check();
    } catch (error) {
      problems.push(problemOf(name, error));
    }
  };
  const shards = await checking(sourceName, () => listSelected(connected, sourceName));
  if (shards) {
    await checking(sourceName, async () =>
      problems.push(...(await (await connected.source(sourceName)).check(shards))),
    );
  }
  const described = shards && (await checking(sourceName, () => describeSelected(connected, sourceName, shards)));
  for (const shard of described?.undescribed ?? []) {
    const message = `${shardName(shard)} is locked just now, and was not checked.`;
    problems.push({ severity: "warning", message, remedy: "None is needed: it begins once the lock is gone." });
  }
  for (const sinkName of settings.to) {
    await checking(sinkName, () => checkSink(connected, sourceName, sinkName, described?.definitions ?? [], problems));
  }
  let now = settings.backfill ? undefined : described?.start;
  const source = described && (await connected.source(sourceName));
  if (now && isStarting && source?.keptLog && problems.every(({ severity }) => severity !== "error"))
    now = (await source.describe(shards!, { toFollow: true })).start;
  return { digest: "", tables: [], ...described?.discovery, problems, now, keepsLog: source?.keptLog && true };
}

async function checkSink(
  connected: Connected,
  sourceName: string,
  sinkName: string,
  definitions: TableDefinition[],
  problems: Problem[],
): Promise<void> {
  const route = await routeOf(connected, sourceName, sinkName);
  const phase = route.pipeline.settings.backfill ? "backfill" : "streaming";
  const targets = definitions.flatMap((definition) => {
    try {
      return route.shaper.targets(shardOf(sourceName, definition), definition, phase);
    } catch (error) {
      problems.push(problemOf(sinkName, error));
      return [];
    }
  });
  problems.push(...(await familyProblems(route, definitions)), ...(await route.sink.check(targets)));
  if (problems.every(({ severity }) => severity !== "error"))
    problems.push(...(await screeningProblems(route, definitions)));
}

export function problemOf(connection: string, error: unknown): Problem {
  const { kind, message, remedy } = reportOf(error);
  const general = `Check the settings of the connection ${connection}, and that its server is running.`;
  const isExplained = kind !== "retry" || (error instanceof Error && "remedy" in error);
  return { severity: "error", message: `${connection}: ${message}`, remedy: isExplained ? remedy : general };
}
