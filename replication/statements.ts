import { Failure } from "../schemas/failure.ts";
import type { LogPoint, Position } from "../schemas/position.ts";
import type { Source } from "../schemas/source.ts";
import type { LoggedDdl } from "./schema-change.ts";

/** Reads the log until it has passed `through`, and no table's rows. `before` is the position before a statement. */
export async function* readThrough(source: Source, from: Position, through: LogPoint, signal: AbortSignal) {
  if (source.contains(from.through, through)) return;
  const reader = await source.readLog([{ name: { schema: "", table: "" }, definition: null, position: from }]);
  try {
    for (let reached = from; !source.contains(reached.through, through);) {
      signal.throwIfAborted();
      const { ddl, position } = await reader.next();
      reached = ddl?.position ?? position ?? reached;
      yield { ddl, before: position, reached };
    }
  } finally {
    await reader.close();
  }
}

/** The log's statements from the earliest of the positions to its present head, as far as it still holds them. */
export async function* statementsAfter(
  source: Source,
  positions: Position[],
  signal: AbortSignal,
): AsyncGenerator<{ ddl: LoggedDdl; before: Position }> {
  if (positions.length === 0) return;
  const through = positions.map((each) => each.through).reduce((first, second) => source.earliest(first, second));
  const resume = positions.reduce((point, { resume }) => source.earliest(point, resume), through);
  const head = await source.head();
  try {
    for await (const { ddl, before } of readThrough(source, { resume, through }, head, signal))
      if (ddl) yield { ddl, before: before! };
  } catch (error) {
    if (!(error instanceof Failure) || error.kind === "retry" || error.kind === "superseded") throw error;
  }
}
