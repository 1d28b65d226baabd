import { findColumn, qualifiedName, type TableDefinition } from "../../schemas/table.ts";
import { hasKey, holds, mismatches, namesIn } from "./compatibility.ts";
import { alterTable, type Connection, createTable } from "./database.ts";
import type { StoredTable, TableChange } from "./dialect.ts";
import { type Subject, tableFailure } from "./failures.ts";
import { State, tableId } from "./state.ts";
import { indexSignature, tableFor } from "./tables.ts";

export const INCOMPATIBLE_REMEDY =
  "Alter the table to match `tunnel schema`, or drop it so that it is generated. Then resume.";

/** The table that readers see, as one step works on it. */
export class TargetTable {
  /** What the sink would make. */
  readonly wanted: TableDefinition;
  readonly state: State;

  constructor(
    readonly connection: Connection,
    readonly subject: Subject & { definition: TableDefinition; merged: boolean },
  ) {
    this.wanted = tableFor(connection, subject.definition, subject.merged);
    this.state = new State(connection);
  }

  describe(): Promise<StoredTable | undefined> {
    return this.connection.session.describe(this.wanted);
  }

  async describeExisting(): Promise<StoredTable> {
    const stored = await this.describe();
    if (stored) return stored;
    const message = `${qualifiedName(this.wanted)} is gone from ${this.connection.context.connection}.`;
    throw tableFailure("stop", this.subject, message, "Resync the table.");
  }

  async isGenerated(): Promise<boolean> {
    return (await this.state.get("table", tableId(this.wanted)))?.generated ?? false;
  }

  /** The claim is committed first: after a crash, the table must not pass for the user's. */
  async create(): Promise<void> {
    this.requirePossible();
    const { key } = this.wanted;
    await this.state.set("table", tableId(this.wanted), { generated: true, key, computed: [], hasOwnColumns: false });
    await this.connection.session.commit();
    await createTable(this.connection, this.wanted);
  }

  /** Stores what writers need to know, so that they need not read the catalog for each of thousands of tables. */
  async remember(stored: StoredTable): Promise<void> {
    await this.state.set("table", tableId(this.wanted), {
      generated: await this.isGenerated(),
      key: this.wanted.key,
      computed: namesIn({ columns: stored.columns.filter(({ computed }) => computed) }),
      hasOwnColumns: stored.columns.some(({ name, computed }) => !computed && !findColumn(this.wanted, name)),
    });
  }

  mismatch(stored: StoredTable): string | undefined {
    const { definition, merged } = this.subject;
    const found = mismatches(this.connection.dialect, stored, this.wanted, merged ? [] : definition.indexes);
    if (found.length === 0) return undefined;
    const { connection } = this.connection.context;
    return `${qualifiedName(definition)} exists in ${connection} and cannot take the rows: ${found.join("; ")}.`;
  }

  requireCompatible(stored: StoredTable): void {
    const message = this.mismatch(stored);
    if (message) throw tableFailure("stop", this.subject, message, INCOMPATIBLE_REMEDY);
  }

  requirePossible(): void {
    const problem = this.connection.dialect.problems(this.wanted).find(({ severity }) => severity === "error");
    if (problem) throw tableFailure("stop", this.subject, problem.message, problem.remedy ?? INCOMPATIBLE_REMEDY);
  }

  alter(changes: TableChange[]): Promise<void> {
    this.requirePossible();
    return alterTable(this.connection, this.wanted, changes);
  }

  /** Adds and widens columns, by name, until every row fits. Of the columns that no row has, it drops `unwanted`. */
  widen(stored: StoredTable, unwanted: string[]): Promise<void> {
    const { wanted, connection } = this;
    const grown = wanted.columns.flatMap((column): TableChange[] => {
      const existing = findColumn(stored, column.name);
      if (!existing || holds(connection.dialect, existing, column, wanted)) return [];
      return [{ action: "redefine", column: { ...column, nullable: existing.nullable }, stored: existing }];
    });
    return this.matchColumns(stored, unwanted, grown);
  }

  /** As `widen`, but no column gets another type except by `retypings`. */
  async matchColumns(stored: StoredTable, unwanted: string[], retypings: TableChange[]): Promise<void> {
    const { wanted } = this;
    const changes = [...retypings];
    for (const column of wanted.columns.filter(({ name }) => !findColumn(stored, name))) {
      changes.push({ action: "add", column: { ...column, nullable: true }, fill: null });
    }
    const left = stored.columns.filter(({ name, computed }) => !computed && !findColumn(wanted, name));
    const demanding = left.filter(
      ({ name, nullable, hasDefault }) => !nullable && !hasDefault && !unwanted.includes(name),
    );
    const primary = stored.indexes.find(({ primary }) => primary);
    const rekeyed = !hasKey(stored, wanted.key);
    if (rekeyed && primary) changes.unshift({ action: "dropKey", name: primary.name });
    changes.push(
      ...left.filter(({ name }) => unwanted.includes(name)).map(({ name }) => ({ action: "drop" as const, name })),
    );
    changes.push(...demanding.map((column) => ({ action: "allowNull" as const, stored: column })));
    if (rekeyed) changes.push({ action: "addKey" });
    await this.alter(changes);
  }

  /** Builds those of the wanted indexes that `table` lacks: this table, or its shadow. */
  async addIndexes(table = this.wanted): Promise<void> {
    if (table.indexes.length === 0) return;
    const existing = (await this.connection.session.describe(table))?.indexes ?? [];
    const signatures = new Set(existing.filter(({ primary }) => !primary).map(indexSignature));
    const changes: TableChange[] = [];
    for (const index of table.indexes) {
      if (signatures.has(indexSignature(index))) continue;
      signatures.add(indexSignature(index));
      const isTaken = existing.some(({ name }) => name.toLowerCase() === index.name.toLowerCase());
      changes.push({ action: "addIndex", index: isTaken ? { ...index, name: "" } : index });
    }
    await alterTable(this.connection, table, changes);
  }
}
