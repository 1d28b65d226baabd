import type { Failure } from "../../schemas/failure.ts";
import type { TableName } from "../../schemas/table.ts";
import { tableFailure } from "../failures.ts";
import { failedBecause } from "./session.ts";
import { UnspellableValue } from "./spelling.ts";

export const lostPosition = (source: string, tables: TableName[], cause: string): Failure =>
  tableFailure(
    "lost-position",
    source,
    tables,
    cause,
    "Run `tunnel check`, mend what it finds, then run `tunnel resync` for the table.",
  );

/** Names the table in an error that concerns it alone, so that the others go on. */
export function blame(error: unknown, source: string, table: TableName): unknown {
  if (failedBecause(error, "denied")) return tableFailure("stop", source, [table], error.message, error.remedy);
  if (!(error instanceof UnspellableValue)) return error;
  return tableFailure("stop", source, [table], error.message, "Correct the value, then resync the table.");
}
