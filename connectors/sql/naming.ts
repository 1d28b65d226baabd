/** Restates what the pipeline gives in the database's own terms. All else in the sink sees only the result. */
import { decodeShard, recordKeys } from "../../schemas/ledger.ts";
import { withColumnNames } from "../../schemas/row-set.ts";
import type { Step, Target } from "../../schemas/sink.ts";
import { qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { renamedRules } from "../../schemas/write-rules.ts";
import { distinctNames, fitName, hashedName } from "../names.ts";
import { namesIn } from "./compatibility.ts";
import type { Connection } from "./database.ts";
import type { Dialect } from "./dialect.ts";
import { Records } from "./records.ts";
import { stampsOf } from "./stamps.ts";
import { State, tableId } from "./state.ts";
import { digest, SHARD_COLUMN } from "./tables.ts";

/** No pipeline can have this name. Each record says which of the tables whose names fold together has its own. */
const HOLDERS = "/names";

const folded = (name: string): string => name.toLowerCase();
const holderKey = (name: string): string => digest(folded(name));

export type Named = Pick<Target, "definition" | "merged">;

export class Naming {
  /** By `holderKey`: the `qualifiedName` of the table that has its own name, and whether that is stored. */
  private readonly holders = new Map<string, { table: string; isStored: boolean }>();
  /** By `holderKey`: the tables that this process has heard of. */
  private readonly rivals = new Map<string, Map<string, TableName>>();

  /** By `qualifiedName`: the columns that a merged table had when last looked at. */
  private readonly mergedColumns = new Map<string, string[]>();

  constructor(private readonly dialect: Dialect) {}

  /** Whether the tables' names are known for good. */
  isSettled(tables: TableName[]): boolean {
    const isStored = (table: TableName) => this.holders.get(holderKey(qualifiedName(table)))?.isStored;
    return !this.dialect.names.foldsTables || tables.every(isStored);
  }

  /** Only with `stores` are new choices kept. Without a records table, `hasRecords` is false. */
  async learn(connection: Connection, tables: TableName[], { stores = false, hasRecords = true }): Promise<void> {
    const open = tables.filter((table) => !this.isSettled([table]));
    if (open.length === 0) return;
    for (const table of open) {
      const key = holderKey(qualifiedName(table));
      this.rivals.set(key, (this.rivals.get(key) ?? new Map<string, TableName>()).set(qualifiedName(table), table));
    }
    const records = new Records(connection, HOLDERS);
    const keys = [...new Set(open.map((table) => holderKey(qualifiedName(table))))].sort();
    const stored = hasRecords ? await records.read(keys) : new Map<string, string>();
    const chosen = new Map<string, string>();
    for (const key of keys) {
      const text = stored.get(key);
      chosen.set(
        key,
        text ? (JSON.parse(text) as { table: string }).table : await this.choose(connection, key, hasRecords),
      );
      if (stores && !text) await records.insert(key, JSON.stringify({ version: 1, table: chosen.get(key) }));
    }
    if (stores) await connection.session.commit();
    for (const [key, table] of chosen) this.holders.set(key, { table, isStored: stores || stored.has(key) });
  }

  /** A merged table's shards do not know each other's columns, so the table itself says which has the plain name. */
  async learnColumns({ session }: Connection, about: Named[]): Promise<void> {
    const merged = about.filter(({ merged }) => merged && this.dialect.names.foldsColumns);
    for (const [name, table] of new Map(merged.map(({ definition }) => [qualifiedName(definition), definition]))) {
      this.mergedColumns.set(name, namesIn((await session.describe(this.table(table))) ?? { columns: [] }));
    }
  }

  table({ schema, table }: TableName): TableName {
    const { names } = this.dialect;
    const name = qualifiedName({ schema, table });
    const isHolder = (this.holders.get(holderKey(name))?.table ?? name) === name;
    return {
      schema: fitName(schema, names.schema),
      table: isHolder ? fitName(table, names.table) : hashedName(table, names.table, name),
    };
  }

  definition(given: TableDefinition, merged: boolean): TableDefinition & { label: string } {
    const { dialect } = this;
    const rename = this.columnNames(given, merged);
    return {
      ...given,
      ...this.table(given),
      label: qualifiedName(given),
      columns: given.columns.map((column) => ({
        ...(dialect.adapt?.(column, given.engine) ?? column),
        name: rename(column.name),
      })),
      key: given.key.map(rename),
      indexes: given.indexes.map((index) => ({
        ...index,
        columns: index.columns.map((part) => ({ ...part, name: rename(part.name) })),
      })),
      foreignKeys: given.foreignKeys.map((key) => ({
        ...key,
        columns: key.columns.map(rename),
        parentColumns: key.parentColumns.map((name) => fitName(name, dialect.names.column)),
      })),
      writeRules: given.writeRules && renamedRules(given.writeRules, rename),
    };
  }

  target<Given extends Named>(target: Given): Given {
    return { ...target, definition: this.definition(target.definition, target.merged) };
  }

  step<Given extends Exclude<Step, { action: "OTHER_DDL" }>>(step: Given): Given {
    if (step.action === "LAYOUT") {
      const previous = step.previous && this.definition(step.previous, true);
      return { ...step, definition: this.definition(step.definition, true), previous };
    }
    const target = this.target(step.target);
    if (step.action === "DELETE_ROWS") {
      const rows = withColumnNames(step.rows, this.columnNames(step.target.definition, target.merged));
      return { ...step, target, rows };
    }
    if (step.action !== "ALTER_TABLE") return { ...step, target };
    const rename = this.columnNames(step.previous, target.merged);
    const origins = step.origins.map((origin) =>
      "from" in origin ? { ...origin, from: rename(origin.from) } : origin,
    );
    return { ...step, target, origins, previous: this.definition(step.previous, target.merged) };
  }

  private columnNames(definition: TableDefinition, merged: boolean): (name: string) => string {
    const { column: rules, foldsColumns } = this.dialect.names;
    const given = namesIn(definition);
    const own = namesIn({ columns: [...stampsOf(definition), ...(merged ? [SHARD_COLUMN] : [])] });
    const taken = own.filter((name) => name.startsWith("cdc_"));
    const stored = (merged && this.mergedColumns.get(qualifiedName(definition))) || [];
    const storedAs = (name: string) =>
      [hashedName(name, rules), fitName(name, rules)].find((each) => stored.includes(each));
    const fresh = given.filter((name) => taken.includes(name) || !storedAs(name));
    const chosen = distinctNames(fresh, rules, foldsColumns ? folded : String, [...taken, ...stored]);
    const byGiven = new Map(given.map((name) => [name, chosen[fresh.indexOf(name)] ?? storedAs(name)!]));
    return (name) => byGiven.get(name) ?? name;
  }

  /** A table that the pipeline has made keeps its name. Otherwise it goes to the one in lower case, or the last in order. */
  private async choose(connection: Connection, key: string, hasRecords: boolean): Promise<string> {
    const rivals = [...this.rivals.get(key)!].sort(([first], [second]) => (first < second ? 1 : -1));
    const [[last, table]] = rivals;
    if (!hasRecords || !(await connection.session.describe(table))) return last;
    for (const [name, rival] of rivals) if (await new State(connection).get("table", tableId(rival))) return name;
    const shards = [...(await new Records(connection).read(recordKeys.shards()))].map((entry) => decodeShard(...entry));
    const delivered = shards.flatMap(({ tables, phase }) => (phase === "streaming" ? tables : []));
    return delivered.find((name) => holderKey(name) === key) ?? last;
  }
}
