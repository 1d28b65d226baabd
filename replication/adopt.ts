/** Where a table starts when the pipeline copies no history. */
import pLimit, { type LimitFunction } from "p-limit";
import { startFromOf } from "../schemas/config/pipeline.ts";
import type { Ddl } from "../schemas/ddl.ts";
import { Failure } from "../schemas/failure.ts";
import type { LogPoint, Position } from "../schemas/position.ts";
import type { Source, Start } from "../schemas/source.ts";
import { qualifiedName, type Shard, shardName, type TableDefinition } from "../schemas/table.ts";
import type { Route } from "./route.ts";
import { readThrough } from "./statements.ts";

/** A table as it is at `start`. */
export interface Description {
  start: Start;
  definition?: TableDefinition;
}

/**
 * The catalog only knows a table's shape now, and rows written under another shape would be misread. So the log since
 * the start is searched for DDL on the table. With no definition, the table is created later in the log.
 */
export async function adoptionStart(
  { source, pipeline }: Route,
  shard: Shard,
  described: Description,
  now: Start | undefined,
  signal: AbortSignal,
): Promise<Description> {
  const startFrom = startFromOf(pipeline.settings, shard.source);
  const start = startFrom === "now" ? (now ?? described.start) : await source.locate(startFrom);
  const statements = await statementsBetween(source, start.position, described.start.position.through, signal);
  for (const { named, statement, eventId } of statements) {
    const action = named.find(({ table }) => qualifiedName(table) === qualifiedName(shard))?.action;
    if (action === "CREATE_TABLE") {
      if (createsForCertain(statement)) return { start };
    } else if (action !== undefined && action !== "TRUNCATE_TABLE") {
      throw new Failure({
        kind: "stop",
        message: `${shardName(shard)} was changed by DDL in transaction ${eventId}, after \`startFrom\`, so its earlier shape is not known.`,
        remedy: "Set `startFrom` after that transaction and run `tunnel start`, or `resync` the table to copy it.",
        eventId,
      });
    }
  }
  return { start, definition: described.definition };
}

/** A conditional CREATE is logged also when the table was there all along. */
export const createsForCertain = (statement: string): boolean => !/\bIF\s+NOT\s+EXISTS\b/i.test(statement);

interface Search {
  from: LogPoint;
  reached: Position;
  statements: (Pick<Ddl, "named" | "statement"> & { eventId: string; position: Position })[];
}

/** All tables of a source share one start, so each goes on from where the last one's search ended. */
const searches = new WeakMap<Source, { inTurn: LimitFunction; last?: Search }>();

export async function statementsBetween(source: Source, from: Position, through: LogPoint, signal: AbortSignal) {
  const shared = searches.get(source) ?? { inTurn: pLimit(1) };
  searches.set(source, shared);
  return shared.inTurn(async () => {
    const fresh = { from: from.through, reached: from, statements: [] };
    shared.last = await extend(source, shared.last?.from === from.through ? shared.last : fresh, through, signal);
    return shared.last.statements;
  });
}

async function extend(source: Source, search: Search, through: LogPoint, signal: AbortSignal): Promise<Search> {
  const extended = { ...search, statements: [...search.statements] };
  try {
    for await (const { ddl, reached } of readThrough(source, search.reached, through, signal)) {
      extended.reached = reached;
      if (ddl?.named.length) extended.statements.push({ ...ddl, eventId: ddl.transaction.eventId });
    }
    return extended;
  } catch (error) {
    // The table that the reader follows is a stand-in, so a failure is the adopting shard's.
    throw error instanceof Failure ? error.about(undefined) : error;
  }
}
