/** How sources say what is wrong: as a finding of `tunnel check`, or as a failure of some tables. */
import { Failure, type FailureKind, type Problem } from "../schemas/failure.ts";
import { qualifiedName, shardName, shardOf, type TableName } from "../schemas/table.ts";

export const error = (message: string, remedy: string): Required<Problem> => ({ severity: "error", message, remedy });
export const warning = (message: string, remedy?: string): Problem => ({ severity: "warning", message, remedy });
export const note = (message: string, remedy?: string): Problem => ({ severity: "note", message, remedy });

export const onlyModelled = (product: string): Problem =>
  warning(
    `The ${product} connector has not yet been run against a real server, only against a model of one.`,
    "Run `tunnel selftest` on this server first.",
  );

/** `cause` continues a sentence that starts with the tables' names. */
export function tableFailure(
  kind: FailureKind,
  source: string,
  tables: TableName[],
  cause: string,
  remedy: string,
): Failure {
  const names = tables.slice(0, 5).map(qualifiedName).join(", ");
  return new Failure({
    kind,
    message: `${names}${tables.length > 5 ? ` and ${tables.length - 5} more` : ""}: ${cause}`,
    remedy,
    shards: tables.map((table) => shardName(shardOf(source, table))),
  });
}

export const needsCopy = (source: string, tables: TableName[], cause: string): Failure =>
  tableFailure("resync", source, tables, cause, "None is needed: the table is copied again.");
