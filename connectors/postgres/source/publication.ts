/** The publication says which tables are in the log. One that an administrator made is only ever read. */
import type { Problem } from "../../../schemas/failure.ts";
import { qualifiedName, type TableName } from "../../../schemas/table.ts";
import { error } from "../../failures.ts";
import { quoteName, quoteTable } from "../types.ts";
import type { Access } from "./access.ts";
import type { CatalogTable } from "./catalog.ts";
import { breaksWhenPublished } from "./fitness.ts";

interface PublicationRow {
  hasAllActions: boolean;
  isViaRoot: boolean;
}

const only = (tables: TableName[]): string => tables.map((table) => `ONLY ${quoteTable(table)}`).join(", ");

export class Publication {
  constructor(private readonly access: Access) {}

  async exists(): Promise<boolean> {
    return (await this.read()) !== undefined;
  }

  async problems(tables: CatalogTable[]): Promise<Problem[]> {
    const { publication: name } = this.access.settings;
    const found = await this.read();
    if (name === undefined) return found ? [] : this.creationProblems();
    const [quoted, viaRoot] = [quoteName(name), "publish_via_partition_root = true"];
    if (!found) {
      const remedy = `Run: CREATE PUBLICATION ${quoted} FOR TABLE … WITH (${viaRoot});`;
      return [error(`The database has no publication named ${name}.`, remedy)];
    }
    if (!found.hasAllActions) {
      const remedy = `Run: ALTER PUBLICATION ${quoted} SET (publish = 'insert, update, delete, truncate');`;
      return [error(`The publication ${name} leaves out some kinds of change.`, remedy)];
    }
    if (found.isViaRoot || tables.every(({ row }) => !row.partitions)) return [];
    const remedy = `Run: ALTER PUBLICATION ${quoted} SET (${viaRoot});`;
    return [error(`The publication ${name} gives partitions under their own names.`, remedy)];
  }

  async create(): Promise<void> {
    const name = quoteName(await this.access.publication());
    await this.access.sessions.pooled((session) => {
      // Since version 18, updates fail unless the generated columns of a replica identity are published.
      const generated = session.version >= 180000 ? ", publish_generated_columns = stored" : "";
      return session.query(`CREATE PUBLICATION ${name} WITH (publish_via_partition_root = true${generated})`);
    });
  }

  /** It takes a lock that no reader or writer of the tables waits for. */
  add(tables: TableName[]): Promise<void> {
    return this.alter("ADD", tables);
  }

  /** Takes out the tables that are no longer wanted, and those whose updates it has come to break. */
  async prune(isWanted: (table: TableName) => boolean): Promise<void> {
    const { catalog, ownsPublication, sessions } = this.access;
    if (!ownsPublication) return;
    const members = await sessions.query<{ oid: number }>(
      "SELECT prrelid AS oid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1",
      [await this.access.publication()],
    );
    const { byOid } = await catalog.list();
    const tables = await catalog.read(members.flatMap(({ oid }) => byOid.get(oid) ?? []));
    const leaving = tables.filter((table) => !isWanted(table.row) || breaksWhenPublished(table));
    await this.alter(
      "DROP",
      leaving.map(({ row }) => row),
    );
  }

  async drop(): Promise<void> {
    if (!this.access.ownsPublication || !(await this.exists())) return;
    await this.access.sessions.query(`DROP PUBLICATION IF EXISTS ${quoteName(await this.access.publication())}`);
  }

  private async alter(action: "ADD" | "DROP", tables: TableName[]): Promise<void> {
    if (tables.length === 0) return;
    const name = await this.access.publication();
    await this.access.sessions.query(`ALTER PUBLICATION ${quoteName(name)} ${action} TABLE ${only(tables)}`);
    const changed = { publication: name, action, tables: tables.slice(0, 20).map(qualifiedName) };
    this.access.context.log.info(changed, "The publication was changed");
  }

  private async read(): Promise<PublicationRow | undefined> {
    const [found] = await this.access.sessions.query<PublicationRow>(
      `SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AS "hasAllActions", pubviaroot AS "isViaRoot"
       FROM pg_publication WHERE pubname = $1`,
      [await this.access.publication()],
    );
    return found;
  }

  private async creationProblems(): Promise<Problem[]> {
    const [{ isStandby, mayCreate }] = await this.access.sessions.query<Record<string, boolean>>(
      `SELECT pg_is_in_recovery() AS "isStandby", has_database_privilege(current_database(), 'CREATE') AS "mayCreate"`,
    );
    if (mayCreate && !isStandby) return [];
    const message = `A publication cannot be made ${isStandby ? "on a standby" : "without CREATE on the database"}.`;
    const remedy = "Have an administrator make one for the tables, and name it in the connection's `publication`.";
    return [error(message, remedy)];
  }
}
