import { randomUUID } from "node:crypto";
import type { DatabaseSinkSettings } from "../../schemas/config/database.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import type { Index, TableDefinition, TableName } from "../../schemas/table.ts";
import type { Dialect, Session, TableChange } from "./dialect.ts";
import { distinctIndexes } from "./tables.ts";

/** One pipeline's view of one database. */
export interface Database {
  dialect: Dialect;
  settings: DatabaseSinkSettings;
  context: ConnectorContext;
}

/** A session, with the database that it is on. */
export interface Connection extends Database {
  session: Session;
}

export const keepsDropped = ({ context }: Database): boolean => context.settings.schemaChanges === "keep";

/** See `ownName`. */
const salted = (table: TableDefinition) => ({ ...table, salt: randomUUID() });

/** Comes before a table gets this name. */
export async function makeRoomFor({ dialect, session }: Connection, name: TableName): Promise<void> {
  await session.freeName?.(name);
  if (await session.hasSchema(name.schema)) return;
  for (const statement of dialect.createSchema(name.schema)) await session.execute(statement);
}

export async function createTable(
  connection: Connection,
  table: TableDefinition,
  indexes: Index[] = [],
  withoutKey = false,
) {
  const { dialect, session } = connection;
  await makeRoomFor(connection, table);
  for (const statement of dialect.createTable(salted(table), distinctIndexes(indexes), withoutKey))
    await session.execute(statement);
}

export async function alterTable({ dialect, session }: Connection, table: TableDefinition, changes: TableChange[]) {
  const redefined = changes.flatMap((change) => (change.action === "redefine" ? change.column.name : []));
  const statements = dialect.alterTable(salted(table), changes);
  if (statements.length > 0) await session.alter(table, statements, redefined);
}

export async function dropTableIfExists({ dialect, session }: Connection, name: TableName): Promise<void> {
  if (await session.describe(name)) await session.alter(name, [`DROP TABLE ${dialect.quoteTable(name)}`]);
}
