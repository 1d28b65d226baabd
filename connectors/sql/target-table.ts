import type { Problem } from "../../schemas/failure.ts";
import { keepsPast } from "../../schemas/keeping.ts";
import { decodeDefinition, recordKeys } from "../../schemas/ledger.ts";
import { findColumn, type Index, qualifiedName, type TableDefinition } from "../../schemas/table.ts";
import { mismatches, namesIn } from "./compatibility.ts";
import { alterTable, type Connection, createTable, keepsDropped } from "./database.ts";
import type { StoredColumn, StoredTable, TableChange } from "./dialect.ts";
import { type Subject, tableFailure } from "./failures.ts";
import { claimTable, findOwner, isRival, type Owner, OWNER_REMEDY, ownedMessage } from "./owners.ts";
import { Records } from "./records.ts";
import { leaveNotice } from "./remarks.ts";
import { stampsOf } from "./stamps.ts";
import { State, tableId, type TableState } from "./state.ts";
import { distinctIndexes, indexSignature, isFormerName, tableFor } from "./tables.ts";
import { keptStamps, ruleDigests } from "./write-rules.ts";

export const INCOMPATIBLE_REMEDY =
  "Alter the table to match `tunnel schema`, or drop it so that it is generated. Then resume.";

type TableSubject = Subject & { definition: TableDefinition; merged: boolean };

/** The table that readers see, as one step works on it. */
export class TargetTable {
  /** What the sink would make. */
  readonly wanted: TableDefinition;
  private formerOwner?: Owner;
  /** The table as `open` found it, if it had to look. */
  private found?: { stored: StoredTable | undefined };

  /** `state` is absent unless the pipeline owns the table. */
  constructor(
    readonly connection: Connection,
    readonly subject: TableSubject,
    public state?: TableState,
  ) {
    this.wanted = tableFor(connection, subject.definition, subject.merged);
  }

  /** Fails for a table of another pipeline. */
  static async open(connection: Connection, subject: TableSubject): Promise<TargetTable> {
    const { definition } = subject;
    const table = new TargetTable(connection, subject, await new State(connection).get("table", tableId(definition)));
    if (table.state) return table;
    const stored = await table.describe();
    const owner = await findOwner(connection, definition, stored !== undefined);
    if (stored && owner && (await isRival(connection, definition, owner))) {
      throw tableFailure("stop", subject, ownedMessage(connection, definition, owner), OWNER_REMEDY);
    }
    return Object.assign(table, { formerOwner: owner, found: { stored } });
  }

  get isGenerated(): boolean {
    return this.state?.generated ?? false;
  }

  /** Whether its columns follow the source's types also where those shrink, which its past rows might not survive. */
  get followsExactly(): boolean {
    return this.isGenerated && !keepsPast(this.wanted.keeping);
  }

  /** Whether the sink has made the table, and all that is wanted of it. */
  get isAsWanted(): boolean {
    return JSON.stringify(this.state) === JSON.stringify(this.generatedState(this.wanted.indexes));
  }

  describe(): Promise<StoredTable | undefined> {
    return this.connection.session.describe(this.wanted);
  }

  /** For the start of a step: it spares the catalog a question that `open` has just asked. */
  async describeFirst(): Promise<StoredTable | undefined> {
    const { found } = this;
    this.found = undefined;
    return found ? found.stored : this.describe();
  }

  async describeExisting(): Promise<StoredTable> {
    const stored = await this.describe();
    if (stored) return stored;
    const message = `${qualifiedName(this.wanted)} is gone from ${this.connection.context.connection}.`;
    throw tableFailure("stop", this.subject, message, "Resync the table.");
  }

  /** The state is committed first: after a crash, the table must not pass for the user's. */
  async create(indexes = this.wanted.indexes, withoutKey = false): Promise<void> {
    this.requirePossible();
    await this.save(this.generatedState(indexes));
    await this.connection.session.commit();
    await createTable(this.connection, this.wanted, indexes, withoutKey);
  }

  /** Stores what writers need to know, so that they need not read the catalog for each of thousands of tables. */
  async remember(stored: StoredTable): Promise<void> {
    for (const { name, readBy } of stored.columns.filter(({ name, readBy }) => readBy && isFormerName(name))) {
      const notice = {
        message: `The view ${readBy} does not suit a column's new type, so it reads the empty column ${name} instead.`,
        remedy: "Correct the view, then drop that column.",
      };
      await leaveNotice(this.connection, this.wanted, notice, { table: this.wanted, viewedColumn: name });
    }
    await this.save({
      ...this.generatedState(this.wanted.indexes),
      generated: this.isGenerated,
      rules: this.isGenerated ? ruleDigests(this.wanted) : undefined,
      computed: namesIn({ columns: stored.columns.filter(({ computed }) => computed) }),
      hasOwnColumns: stored.columns.some(({ name, computed }) => !computed && !findColumn(this.wanted, name)),
    });
  }

  /** Comes before an ALTER gives the table these columns: if it is given up halfway, they must not pass for the user's. */
  async rememberColumns(names: string[]): Promise<void> {
    const { state } = this;
    if (state?.columns) await this.save({ ...state, columns: [...new Set([...state.columns, ...names])] });
  }

  /** Claims a table that is new to the pipeline. For one of release 0.1, notes what the copy is about to outdate. */
  async rememberBeforeCopy(): Promise<void> {
    const { state, wanted } = this;
    if (!state)
      return this.save({
        generated: false,
        key: wanted.key,
        computed: [],
        hasOwnColumns: false,
        keeping: wanted.keeping,
      });
    const source = state.columns ? undefined : await this.sourceDefinition();
    if (!source) return;
    const indexes = tableFor(this.connection, source, this.subject.merged).indexes.map(indexSignature);
    await this.save({ ...state, columns: namesIn(source), indexes });
  }

  /**
   * The columns that no row fills: the user's, and those that the sink used to fill, whose values must go.
   * Under `schemaChanges: keep`, one that the source dropped becomes the user's, but not one that a transform hides.
   */
  async otherColumns(stored: StoredTable): Promise<{ users: StoredColumn[]; obsolete: string[] }> {
    const others = stored.columns.filter(({ name, computed }) => !computed && !findColumn(this.wanted, name));
    const source = others.length > 0 ? await this.sourceDefinition() : undefined;
    const inSource = source ? namesIn(source) : [];
    const obsolete = namesIn({ columns: others }).filter(
      (name) =>
        (this.state?.columns ?? inSource).includes(name) && (!keepsDropped(this.connection) || inSource.includes(name)),
    );
    return { users: others.filter(({ name }) => !obsolete.includes(name)), obsolete };
  }

  /** Whether another table can take its place with nothing of the user's lost. */
  async isReplaceable(stored: StoredTable): Promise<boolean> {
    if (!this.isGenerated || this.subject.merged) return false;
    const made = new Set([...(this.state?.indexes ?? []), ...this.wanted.indexes.map(indexSignature)]);
    return (
      stored.indexes.every((index) => index.primary || made.delete(indexSignature(index))) &&
      !stored.columns.some(({ computed }) => computed) &&
      (await this.otherColumns(stored)).users.length === 0 &&
      !(await this.hasDependents())
    );
  }

  hasDependents(): Promise<boolean> {
    return this.connection.session.hasDependents(this.wanted, Object.keys(this.state?.rules ?? {}));
  }

  /** Sets columns, by their names, to expressions, and nothing else. */
  async update(values: [column: string, sql: string][], condition = "1 = 1"): Promise<void> {
    const { dialect, session } = this.connection;
    const kept = keptStamps(
      dialect,
      this.subject.definition,
      values.map(([name]) => name),
    );
    const assignments = [...values.map(([name, sql]) => `${dialect.quote(name)} = ${sql}`), ...kept].join(", ");
    if (values.length > 0)
      await session.execute(`UPDATE ${dialect.quoteTable(this.wanted)} SET ${assignments} WHERE ${condition}`);
  }

  /** A unique index that the user added to a generated table is the user's promise. */
  mismatch(stored: StoredTable): string | undefined {
    const { definition, merged } = this.subject;
    const promised =
      merged || keepsPast(definition.keeping) ? [] : this.isGenerated ? stored.indexes : definition.indexes;
    const found = mismatches(this.connection.dialect, stored, this.wanted, promised);
    if (found.length === 0) return undefined;
    const { connection } = this.connection.context;
    return `${qualifiedName(definition)} exists in ${connection} and cannot take the rows: ${found.join("; ")}.`;
  }

  requireCompatible(stored: StoredTable): void {
    const message = this.mismatch(stored);
    if (message) throw tableFailure("stop", this.subject, message, INCOMPATIBLE_REMEDY);
  }

  problems(): Problem[] {
    const { definition } = this.subject;
    const taken = stampsOf(definition).filter(({ name }) => findColumn(definition, name));
    return [
      ...this.connection.dialect.problems(this.wanted),
      ...taken.map(({ name }): Problem => ({
        severity: "error",
        message: `${qualifiedName(definition)} has a column ${name} already.`,
        remedy: "Choose another `commitTimeColumn` or `actionColumn`.",
      })),
    ];
  }

  requirePossible(): void {
    const problem = this.problems().find(({ severity }) => severity === "error");
    if (problem) throw tableFailure("stop", this.subject, problem.message, problem.remedy ?? INCOMPATIBLE_REMEDY);
  }

  /** A column that a view reads cannot be dropped, so it is emptied instead. */
  async alter(changes: TableChange[]): Promise<void> {
    const { connection, wanted } = this;
    this.requirePossible();
    const dropped = changes.flatMap((change) => (change.action === "drop" ? change.name : []));
    const { columns } = dropped.length > 0 ? await this.describeExisting() : { columns: [] };
    const spared = columns.filter(({ name, readBy }) => readBy && dropped.includes(name));
    await alterTable(connection, wanted, [
      ...changes.filter((change) => change.action !== "drop" || !findColumn({ columns: spared }, change.name)),
      ...spared.flatMap((stored) => this.leave(stored)),
    ]);
    for (const { name, readBy } of spared) {
      await this.update([[name, "NULL"]]);
      const notice = {
        message: `The view ${readBy} reads the column ${name}, which is no longer delivered and holds NULL.`,
        remedy: "Take the column out of the view, then drop it from the table.",
      };
      await leaveNotice(connection, wanted, notice, { table: wanted, viewedColumn: name });
    }
  }

  /** For a column that stays, although no row fills it any more. */
  leave(stored: StoredColumn): TableChange[] {
    return [
      ...(this.state?.rules?.[stored.name] ? [{ action: "dropRules" as const, stored }] : []),
      { action: "allowNull", stored },
    ];
  }

  /** Builds those of the wanted indexes that `table` lacks: this table, or its shadow. */
  async addIndexes(table = this.wanted): Promise<void> {
    if (table.indexes.length === 0) return;
    const existing = (await this.connection.session.describe(table))?.indexes ?? [];
    const missing = distinctIndexes(table.indexes, existing);
    await alterTable(
      this.connection,
      table,
      missing.map((index) => ({ action: "addIndex", index })),
    );
  }

  private generatedState(indexes: Index[]): TableState {
    const { wanted } = this;
    const made = { columns: namesIn(wanted), indexes: indexes.map(indexSignature), keeping: wanted.keeping };
    return {
      generated: true,
      key: wanted.key,
      computed: [],
      hasOwnColumns: false,
      ...made,
      rules: ruleDigests(wanted),
    };
  }

  async save(state: TableState): Promise<void> {
    if (!this.state) await claimTable(this.connection, this.subject, this.formerOwner);
    if (JSON.stringify(state) !== JSON.stringify(this.state)) {
      await new State(this.connection).set("table", tableId(this.wanted), state);
    }
    this.state = state;
  }

  /** The shard's columns before any transform, as last committed. */
  private async sourceDefinition(): Promise<TableDefinition | undefined> {
    if (!this.subject.shard) return undefined;
    const key = recordKeys.definition(this.subject.shard);
    const text = (await new Records(this.connection).read(key)).get(key);
    return text === undefined ? undefined : decodeDefinition(key, text);
  }
}
