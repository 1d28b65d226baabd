import type { Problem } from "../../schemas/failure.ts";
import { isSameKeeping } from "../../schemas/keeping.ts";
import type { Target } from "../../schemas/sink.ts";
import { CONSENT_REMEDY, mayReplaceRows, othersRows, shardHasRows } from "./copy-steps.ts";
import type { Connection } from "./database.ts";
import { findOwner, isRival, OWNER_REMEDY, ownedMessage } from "./owners.ts";
import { mixedKeeping } from "./prepared-target.ts";
import { RECORDS_TABLE } from "./records.ts";
import { State, tableId } from "./state.ts";
import { INCOMPATIBLE_REMEDY, TargetTable } from "./target-table.ts";

export async function checkTargets(connection: Connection, targets: Target[]): Promise<Problem[]> {
  const ofServer = [...(await connection.session.problems()), ...(await durabilityProblems(connection, targets))];
  const ofTables = await tableProblems(connection, targets).catch((error: unknown) => {
    // A missing grant or an old server is why the tables cannot be read, and has the better remedy.
    if (ofServer.some(({ severity }) => severity === "error")) return [];
    throw error;
  });
  return [...ofServer, ...ofTables];
}

/** Other sources keep their log for a time, so what a crash takes back is simply delivered again. */
async function durabilityProblems({ session, context }: Connection, targets: Target[]): Promise<Problem[]> {
  const setting =
    targets.some(({ definition }) => definition.engine === "postgres") && (await session.lossySetting?.());
  if (!setting) return [];
  const message = `With ${setting}, a crash of ${context.connection} can take back commits whose log PostgreSQL has let go of. Their tables then need a resync.`;
  return [{ severity: "warning", message, remedy: "Give that setting its default." }];
}

async function tableProblems(connection: Connection, targets: Target[]): Promise<Problem[]> {
  const { session, context } = connection;
  const problems: Problem[] = [];
  const hasRecords = (await session.describe(RECORDS_TABLE)) !== undefined;
  const known = hasRecords ? await new State(connection).list("table") : new Map();
  const tables = new Map(targets.map((target) => [tableId(target.definition), target]));
  for (const { definition } of targets) {
    if (isSameKeeping(definition.keeping, tables.get(tableId(definition))!.definition.keeping)) continue;
    return [{ severity: "error", ...mixedKeeping(definition) }];
  }
  for (const [id, target] of tables) {
    const table = new TargetTable(connection, target);
    problems.push(...table.problems());
    // A table in use may be behind its source's schema, and will follow it.
    const stored = known.has(id) ? undefined : await table.describe();
    if (!stored) continue;
    const owner = hasRecords ? await findOwner(connection, target.definition, true) : undefined;
    if (owner && (await isRival(connection, target.definition, owner))) {
      problems.push({
        severity: "error",
        message: ownedMessage(connection, target.definition, owner),
        remedy: OWNER_REMEDY,
      });
      continue;
    }
    const message = table.mismatch(stored);
    const copies = context.settings.backfill !== false && !mayReplaceRows(connection, target);
    if (message) problems.push({ severity: "error", message, remedy: INCOMPATIBLE_REMEDY });
    else if (copies && (await shardHasRows(connection, target))) {
      problems.push({ severity: "error", message: othersRows(connection, target), remedy: CONSENT_REMEDY });
    }
  }
  return problems;
}
