import { qualifiedName, type TableDefinition } from "../../../schemas/table.ts";
import type { Access } from "../access.ts";
import { statementOf } from "../binlog/query-event.ts";
import { scan } from "../binlog/scans.ts";
import { readTableMap } from "../binlog/table-map.ts";
import { readServer } from "../catalog.ts";
import { StatementInterpreter } from "../ddl/interpreter.ts";
import type { FilePoint, Point } from "../log-point.ts";

/** Whether the log up to `end` may change the tables' definitions after `from`, or their rows after `visible`. */
export async function areTouched(
  access: Access,
  definitions: TableDefinition[],
  { from, visible, end }: { from: Point; visible?: Point; end: FilePoint },
): Promise<boolean> {
  const server = await access.sessions.pooled(readServer);
  const interpreter = new StatementInterpreter(server);
  const followed = definitions.map((definition) => ({ name: definition, definition }));
  const names = new Set(definitions.map((definition) => qualifiedName(definition).toLowerCase()));
  let touched = false;
  await scan(access.sessions, from, end, (step, { header, event }) => {
    if (step === "statement") {
      return statementOf(event, header.time, server, access).then((statement) => {
        const ddl = interpreter.interpret(statement, followed);
        return (touched = ddl !== undefined && ddl.effects.length > 0);
      });
    }
    if (!visible || visible.has(header)) return false;
    const isOwnMap =
      step === "table-map" && names.has(qualifiedName(readTableMap(event, server.mariadb)).toLowerCase());
    return (touched = isOwnMap || step === "unseen-branch" || step === "incident");
  });
  return touched;
}
