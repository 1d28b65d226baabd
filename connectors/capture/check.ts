import { type Problem, reportOf } from "../../schemas/failure.ts";
import { qualifiedName, type TableName } from "../../schemas/table.ts";
import { error, onlyModelled, warning } from "../failures.ts";
import type { Catalog } from "./catalog.ts";
import type { CaptureLog } from "./log.ts";
import type { CaptureServer, Shape } from "./server.ts";
import { buildQuery, exactColumns, quoteTable, select } from "./sql.ts";

const STALLED_AFTER_SECONDS = 600;

export async function checkCapture(log: CaptureLog, catalog: Catalog, tables: TableName[], mayLock: boolean) {
  const { server } = log;
  const problems = [onlyModelled(server.product)];
  const report = (table: TableName, found: Problem[]) =>
    problems.push(...found.map((problem) => ({ ...problem, message: `${qualifiedName(table)}: ${problem.message}` })));
  try {
    problems.push(...(await server.check()));
    const reachable = !problems.some(({ severity }) => severity === "error");
    if (reachable) problems.push(...(await checkProgress(log)));
    const existing = await catalog.tableNames();
    const captures = await catalog.captures().catch((cause) => {
      if (reachable) throw cause;
    });
    for (const table of tables) {
      if (!existing.has(qualifiedName(table))) {
        report(table, [error("it does not exist, or the account cannot see it.", server.grantRemedy(table))]);
        continue;
      }
      const shape = captures && (await catalog.best(captures, table));
      if (shape) report(table, [...shape.problems, ...(await checkReads(server, shape))]);
      report(table, await server.filters(table));
      if (shape?.capture.floor === undefined) {
        report(table, [error("its changes are not being captured.", await server.captureRemedy(table))]);
      } else if (shape.definition.key.length === 0) report(table, [keyless(server, mayLock)]);
    }
  } catch (cause) {
    const { message, remedy } = reportOf(cause);
    problems.push(error(message, remedy));
  }
  return problems;
}

async function checkProgress(log: CaptureLog): Promise<Problem[]> {
  const { server, settings } = log;
  const { captured, settled, now, offset } = await log.progress();
  const problems: Problem[] = [];
  const silentSeconds = Math.round((now - settled) / 1e6);
  if (captured === undefined || silentSeconds > STALLED_AFTER_SECONDS) {
    const message =
      captured === undefined || settled === 0
        ? "Capture has not written anything yet."
        : `Capture is stopped, or ${silentSeconds} seconds behind.`;
    problems.push(warning(message, server.stalledRemedy));
  }
  if (settings.serverTimezone === undefined && offset !== 0) {
    const message =
      "The server's clock is not in UTC. Commit times are read with its present offset, which daylight saving would change.";
    problems.push(warning(message, "Set `serverTimezone` on the connection, for example to Europe/Berlin."));
  }
  return problems;
}

/** Asks the server itself, since grants can come through roles and groups. */
async function checkReads(server: CaptureServer, { definition, capture }: Shape): Promise<Problem[]> {
  const { dialect } = server;
  const problems: Problem[] = [];
  for (const table of [definition, capture.changeTable]) {
    const from = quoteTable(dialect, table);
    const columns = ["1", ...exactColumns(dialect, definition)];
    const { text } = buildQuery(dialect, () => select({ columns, from, where: ["1 = 0"] }));
    if (await server.pool.queryUnless(["denied"], text)) continue;
    problems.push(error(`the account may not read ${from}.`, server.grantRemedy(table)));
  }
  return problems;
}

function keyless(server: CaptureServer, mayLock: boolean): Problem {
  const span = server.freeze ? "a moment, or for the whole read without snapshot isolation" : "the whole read";
  if (mayLock)
    return warning(`it has no key. If it is busy, its copy keeps writers out for ${span}.`, "Add a primary key.");
  return warning(
    "it has no key, so it can be copied only while nothing writes to it.",
    `Add a primary key, or set \`backfill.lockKeylessTables\` to keep writers out for ${span}.`,
  );
}
