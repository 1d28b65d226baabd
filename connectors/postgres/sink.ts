import type { PostgresSettings } from "../../schemas/config/postgres.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import type { Sink } from "../../schemas/sink.ts";
import type { Dialect } from "../sql/dialect.ts";
import { keptAsText } from "../sql/problems.ts";
import { SqlSink } from "../sql/sink.ts";
import { connect } from "./connection.ts";
import { alterTable, convertColumn, createSchema, createTable } from "./ddl.ts";
import { INDEX_LIMITS, NAMES, ROW_LIMITS } from "./limits.ts";
import { explain } from "./refusals.ts";
import { onConflict } from "./row-statements.ts";
import { PostgresSession } from "./session.ts";
import { columnType, isKeptAsText, literal, quoteName, quoteTable, unfitTest, userBase } from "./types.ts";
import { createType, userTypesOf } from "./user-types.ts";
import { RULES } from "./write-rules.ts";

export function postgresSink(settings: PostgresSettings, context: ConnectorContext): Sink {
  const dialect: Dialect = {
    engine: "postgres",
    keepsUniqueIndexes: true,
    retypesIndexedColumns: true,
    names: NAMES,
    indexLimits: INDEX_LIMITS,
    rowLimits: ROW_LIMITS,
    rules: RULES,
    spellsAsText: true,
    buildsKeyFaster: true,
    connect: async () => new PostgresSession(await connect(settings, context.directory)),
    quote: quoteName,
    quoteTable,
    literal,
    columnType,
    unfitTest,
    // The catalog leaves out a schema that is on the search path, and a key need not be in the collation "C".
    hasSourceType: ({ type }, column, source) =>
      source === "postgres" &&
      !userBase(column) &&
      `.${column.native?.type}`.replaceAll('"', "").endsWith(`.${type.replace(/ COLLATE .*|"/g, "")}`),
    problems: (table) => keptAsText(table, "PostgreSQL", isKeptAsText),
    createSchema: (schema) => [createSchema(schema)],
    createTypes: (table) =>
      userTypesOf(table).flatMap((type) => [
        ...(type.schema ? [createSchema(type.schema)] : []),
        createType(type, table),
      ]),
    createTable,
    alterTable,
    convertColumn,
    renameTables: (renames) =>
      renames.flatMap(({ from, to }) => [
        ...(from.schema === to.schema ? [] : [`ALTER TABLE ${quoteTable(from)} SET SCHEMA ${quoteName(to.schema)}`]),
        `ALTER TABLE ${quoteTable({ ...from, schema: to.schema })} RENAME TO ${quoteName(to.table)}`,
      ]),
    copyTable: (from, to) => `CREATE TABLE ${quoteTable(to)} AS TABLE ${quoteTable(from)}`,
    upsertFrom(table, from, columns) {
      const [names, key] = [columns.map(quoteName), table.key.map(quoteName)];
      return `INSERT INTO ${quoteTable(table)} (${names.join(", ")}) OVERRIDING SYSTEM VALUE
        SELECT ${names.join(", ")} FROM ${quoteTable(from)} ${onConflict(key, names)}`;
    },
    explain,
  };
  return new SqlSink(dialect, settings, context);
}
