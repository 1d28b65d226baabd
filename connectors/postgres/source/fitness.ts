/** What keeps a table from being followed exactly, or from being published without harm to the application. */
import type { Problem } from "../../../schemas/failure.ts";
import { qualifiedName } from "../../../schemas/table.ts";
import { error, warning } from "../../failures.ts";
import { quoteName, quoteTable } from "../types.ts";
import type { Access } from "./access.ts";
import { PARTS_SQL } from "./catalog-queries.ts";
import type { CatalogTable } from "./catalog.ts";

/** What changes without DDL on the table. */
interface Facts {
  oid: number;
  user: string;
  isReadable: boolean;
  isOwned: boolean;
  hidesRows: boolean;
  hasLargeValues: boolean;
}

const FACTS_SQL = `WITH ${PARTS_SQL}
  SELECT t.oid, current_user AS user, pg_has_role(relowner, 'USAGE') AS "isOwned", row_security_active(t.oid) AS "hidesRows",
    has_table_privilege(t.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AS "isReadable",
    EXISTS (SELECT FROM pg_class c WHERE c.oid = ANY (t.oid || ARRAY(SELECT oid FROM parts WHERE root = t.oid))
      AND pg_relation_size(nullif(c.reltoastrelid, 0)) > 0) AS "hasLargeValues"
  FROM pg_class t WHERE t.oid = ANY ($1)`;

/** In the order of `tables`. */
export async function tableProblems(access: Access, tables: CatalogTable[]): Promise<Problem[][]> {
  const rows = await access.sessions.query<Facts>(FACTS_SQL, [tables.map(({ row }) => row.oid)]);
  const byOid = new Map(rows.map((facts) => [facts.oid, facts]));
  return tables.map((table) => {
    const facts = byOid.get(table.row.oid);
    return facts ? [...rightsProblems(access, table, facts), ...logProblems(access, table, facts)] : [];
  });
}

/** Whether publishing it would make the application's own updates and deletes fail. */
export function breaksWhenPublished({ row, definition }: CatalogTable): boolean {
  const { identity, columns, partitions, indexes } = row;
  // A partition does not inherit its table's replica identity, so the next one will have only the primary key.
  if (partitions) {
    const hasKey = indexes.some(({ isPrimary, isUnique }) => isPrimary && isUnique);
    if (!hasKey || !partitions.every(({ hasIdentity }) => hasIdentity)) return true;
  }
  return identity === "f" ? columns.some(({ generated }) => generated?.isVirtual) : !hasLoggedKey({ row, definition });
}

const hasLoggedKey = ({ row, definition }: CatalogTable): boolean => row.identity !== "n" && definition.key.length > 0;

function* rightsProblems({ settings }: Access, { row }: CatalogTable, facts: Facts): Iterable<Problem> {
  const [name, table, user] = [qualifiedName(row), quoteTable(row), quoteName(facts.user)];
  if (!facts.isReadable) {
    const grants = `GRANT USAGE ON SCHEMA ${quoteName(row.schema)} TO ${user}; GRANT SELECT ON ${table} TO ${user};`;
    yield error(`${facts.user} may not read ${name}.`, `Run: ${grants}`);
  }
  if (facts.hidesRows) {
    const message = `Row-level security would hide rows of ${name} from a copy, while the log has them all.`;
    yield error(message, `Run: ALTER ROLE ${user} BYPASSRLS;`);
  }
  if (settings.publication === undefined) {
    if (row.published !== null || facts.isOwned) return;
    const remedy = "Have an administrator make a publication and name it in `publication`, or grant the owner's role.";
    yield error(`Only the owner of ${name} may publish it, and ${facts.user} is not.`, remedy);
  } else if (row.published === null) {
    const remedy = `Run: ALTER PUBLICATION ${quoteName(settings.publication)} ADD TABLE ONLY ${table};`;
    yield error(`${name} is not in the publication ${settings.publication}.`, remedy);
  } else if (row.isFiltered) {
    const remedy = "Publish the whole table. A `transform` can filter rows and leave out columns.";
    yield error(`The publication ${settings.publication} has only some rows or columns of ${name}.`, remedy);
  }
}

function* logProblems(access: Access, table: CatalogTable, facts: Facts): Iterable<Problem> {
  const { row, definition } = table;
  const name = qualifiedName(row);
  const hasVirtual = row.columns.some(({ generated }) => generated?.isVirtual);
  const setFull =
    `${hasVirtual ? "Make its virtual columns stored ones, and run" : "Run"}: ` +
    `ALTER TABLE ${quoteTable(row)} REPLICA IDENTITY FULL;${row.partitions ? " and the same for each partition." : ""}`;
  if (row.partitions?.some(({ isLogged }) => !isLogged)) {
    yield error(`${name} has a foreign or unlogged partition, whose changes are not in the log.`, "Exclude the table.");
  }
  if (definition.keyOnlyBefore && !hasLoggedKey(table)) {
    const message = `${name} has no replica identity, so its updates and deletes would fail once it is published.`;
    yield error(message, `${setFull} Or give it a primary key that is not deferrable.`);
  } else if (access.ownsPublication && breaksWhenPublished(table)) {
    yield row.partitions && !hasVirtual
      ? error(
          `A partition of ${name}, now or later, has no replica identity, so its updates would fail once it is published.`,
          "Give the table a primary key. Or make a publication yourself, and give each partition REPLICA IDENTITY FULL.",
        )
      : error(
          `${name} has a virtual column and REPLICA IDENTITY FULL, so its updates would fail once it is published.`,
          "Make the column a stored one, or give the table a primary key and REPLICA IDENTITY DEFAULT.",
        );
  } else if (definition.keyOnlyBefore && facts.hasLargeValues) {
    const message = `${name} has large values, which the log leaves out of an update that does not change them.`;
    if (access.keepsHistory(row)) yield error(message, setFull);
    else yield warning(`${message} They are read from the table, so a later value may show a moment early.`, setFull);
  }
}
