/** The exact values that stand-ins have replaced. They are written in the commit of their rows, and go with them. */
import type { Value } from "../../schemas/cells.ts";
import { type ChangeBatch, NO_IMAGE } from "../../schemas/change.ts";
import { keepsPast } from "../../schemas/keeping.ts";
import { addCounts } from "../../schemas/remarks.ts";
import type { Move, Target } from "../../schemas/sink.ts";
import { type Column, qualifiedName, shardName } from "../../schemas/table.ts";
import type { Connection, Database } from "./database.ts";
import { tableFailure } from "./failures.ts";
import { compare, ownTable, readRows, rowTableOf, textColumn, writeRows } from "./own-tables.ts";
import type { PreparedTarget } from "./prepared-target.ts";
import { seqnoText } from "./stamps.ts";
import { type Replacements, withStandIns } from "./stand-ins.ts";
import { digest, targetDigest } from "./tables.ts";

const KEY = [textColumn("target_id", 20), textColumn("row_id", 20), textColumn("column_name", 128)];
const [TARGET_ID, , COLUMN] = KEY;
const COPIES: Column = { name: "copies", kind: "integer", bits: 32, nullable: false };

/** A stored format. `row_key` is a JSON object, and `original` a JSON string. */
export const ORIGINALS_TABLE = ownTable(
  "originals_v1",
  KEY,
  [textColumn("table_name", 300), textColumn("shard", 300), textColumn("row_key"), textColumn("original"), COPIES],
  "The values that Data Tunnel replaced by stand-ins",
);
const ORIGINAL_ROWS = rowTableOf(ORIGINALS_TABLE);
const ROWS_PER_READ = 500;

const textOf = (value: Value): string | null => (Buffer.isBuffer(value) ? value.toString("base64") : value);

/** What a run of batches does to the originals. */
export class Originals {
  /** With `isCounted`, `copies` is to be added to the stored number: equal rows with no key share their originals. */
  private readonly changes = new Map<
    string,
    { values: string[]; copies: number; isCounted: boolean; batch?: object; change?: number }
  >();

  constructor(private readonly database: Database) {}

  get hasChanges(): boolean {
    return this.changes.size > 0;
  }

  /** Gives the batch with its stand-ins. `prepared` has an entry for each of its tables. */
  take(batch: ChangeBatch<Target>, prepared: PreparedTarget[]): ChangeBatch<Target> {
    const standIns = prepared.map(({ standIns }) => standIns);
    const result = withStandIns(batch, standIns, (held, change, image, replacements) => {
      const target = prepared[batch.tableIndexes[change]];
      if (image === "after") this.count(target, replacements);
      const { mode } = target.target.definition.keeping ?? {};
      const isOverwritten =
        batch.after[change] !== NO_IMAGE && !(target.keyed && batch.changes(change, target.identity));
      const stays = mode === "history" || (mode === "soft-delete" && !isOverwritten);
      if (image === "after" || !stays) this.note(target, batch, held, change, image, replacements);
    });
    if (prepared.some(({ hasOriginals }) => hasOriginals)) this.forgetByKeys(result, batch, prepared);
    return result;
  }

  /** Where a before image has only the key, any column of the row may have had an original. */
  private forgetByKeys(held: ChangeBatch<Target>, batch: ChangeBatch<Target>, prepared: PreparedTarget[]): void {
    for (let change = 0; change < held.count; change++) {
      const { id, target, identity, hasOriginals, isHistory, keepsPast } = prepared[held.tableIndexes[change]];
      const start = held.before[change];
      if (!hasOriginals || isHistory || start === NO_IMAGE || (keepsPast && held.after[change] === NO_IMAGE)) continue;
      const { columns } = target.definition;
      const rowId = digest(
        identity.map((index) => textOf(held.cells.value(start + index, columns[index]))),
        [],
      );
      for (const { name } of columns) {
        const known = this.changes.get(id + rowId + name);
        if (known?.batch === batch && known.change! >= change) continue;
        this.changes.set(id + rowId + name, { values: [id, rowId, name, "", "", "", ""], copies: 0, isCounted: false });
      }
    }
  }

  async write(connection: Connection): Promise<void> {
    await this.addStoredCopies(connection);
    const rows = [...this.changes.values()].map(({ values, copies }) => [
      ...values,
      copies > 0 ? String(copies) : null,
    ]);
    await writeRows(connection, ORIGINAL_ROWS, rows);
  }

  private count(prepared: PreparedTarget, replacements: Replacements): void {
    const { settings, context } = this.database;
    const { definition } = prepared.target;
    for (const [index, { reason, isZeroDate }] of replacements) {
      addCounts(prepared.counts, isZeroDate ? { zeroDates: 1 } : { standIns: 1 });
      if (settings.unfitValues !== "stop") continue;
      throw tableFailure(
        "stop",
        prepared.target,
        `The column ${definition.columns[index].name} of ${qualifiedName(definition)} has ${reason}, which ${context.connection} cannot hold.`,
        "Take `unfitValues: stop` off the connection and resume. Or change the value with a transform.",
      );
    }
  }

  private note(
    prepared: PreparedTarget,
    batch: ChangeBatch<Target>,
    held: ChangeBatch<Target>,
    change: number,
    image: "before" | "after",
    replacements: Replacements,
  ): void {
    const kept = [...replacements].filter(([, { isZeroDate }]) => !isZeroDate);
    if (kept.length === 0) return;
    const { id, target, identity, keyed } = prepared;
    const { definition, shard } = target;
    prepared.hasOriginals = definition.keyOnlyBefore === true;
    const valueIn = (of: ChangeBatch<Target>, index: number) =>
      textOf(of.cells.value(of[image][change] + index, definition.columns[index]));
    const key = identity.map((index) => [definition.columns[index].name, valueIn(held, index)]);
    const isVersion = definition.keeping?.mode === "history";
    if (isVersion) {
      const transaction = batch.transactions[batch.transactionIndexes[change]];
      key.push(["cdc_seqno", seqnoText(transaction)], ["cdc_row", String(batch.rowNumbers[change])]);
    }
    // Rows with no key may differ in their originals alone.
    const rowId = digest(
      key.map(([, value]) => value),
      keyed ? [] : kept.map(([index]) => valueIn(batch, index)),
    );
    const row = [qualifiedName(definition), shardName(shard), JSON.stringify(Object.fromEntries(key))];
    const isCounted = !keyed && !isVersion;
    for (const [index] of kept) {
      const { name } = definition.columns[index];
      const earlier = isCounted ? (this.changes.get(id + rowId + name)?.copies ?? 0) : 0;
      const values = [id, rowId, name, ...row, JSON.stringify(valueIn(batch, index))];
      this.changes.set(id + rowId + name, {
        values,
        copies: earlier + (image === "after" ? 1 : -1),
        isCounted,
        batch,
        change,
      });
    }
  }

  private async addStoredCopies(connection: Connection): Promise<void> {
    const counted = [...this.changes.values()].filter(({ isCounted }) => isCounted);
    const hasKey = (values: string[]) => KEY.map((column, at) => equals(connection, column, values[at])).join(" AND ");
    while (counted.length > 0) {
      const conditions = counted.splice(0, ROWS_PER_READ).map(({ values }) => `(${hasKey(values)})`);
      const stored = await readRows(connection, ORIGINALS_TABLE, [...KEY, COPIES], conditions.join(" OR "));
      for (const [target, row, column, copies] of stored)
        this.changes.get(target + row + column)!.copies += Number(copies);
    }
  }
}

const equals = (database: Database, column: Column, value: string): string => compare(database, column, "=", value);

function condition(database: Database, target: Omit<Target, "phase">, columns?: string[]): string {
  const ofColumns = columns?.map((name) => equals(database, COLUMN, name)).join(" OR ");
  return `${equals(database, TARGET_ID, targetDigest(target))}${ofColumns ? ` AND (${ofColumns})` : ""}`;
}

/** Of these columns, or else of all. */
export const hasOriginals = async (connection: Connection, target: Omit<Target, "phase">, columns?: string[]) =>
  columns?.length !== 0 && connection.session.hasRows(ORIGINALS_TABLE, condition(connection, target, columns));

/** It looks first, since MySQL's DELETE would wait for another writer's rows at the edge of the range. */
export async function clearOriginals(connection: Connection, target: Omit<Target, "phase">, columns?: string[]) {
  const { dialect, session } = connection;
  if (!(await hasOriginals(connection, target, columns))) return;
  await session.execute(
    `DELETE FROM ${dialect.quoteTable(ORIGINALS_TABLE)} WHERE ${condition(connection, target, columns)}`,
  );
}

/** Gives each new name those of its old one, in place of its own. They pass through ids of `step`, since names may swap. */
export async function moveOriginals(connection: Connection, moves: Move[], step: string): Promise<void> {
  const { dialect, session } = connection;
  const { columns } = ORIGINALS_TABLE;
  const [table, names] = [dialect.quoteTable(ORIGINALS_TABLE), columns.map(({ name }) => dialect.quote(name))];
  const passing = new Map<Target, string>();
  for (const [at, { from, to }] of moves.entries()) {
    if (!(await hasOriginals(connection, from))) continue;
    const id = digest(step, at);
    const own: Record<string, string> = {
      target_id: id,
      table_name: qualifiedName(to.definition),
      shard: shardName(to.shard),
    };
    const values = columns.map((field, at) =>
      own[field.name] ? dialect.literal(own[field.name], field, "mysql") : names[at],
    );
    await session.execute(
      `INSERT INTO ${table} (${names.join(", ")}) SELECT ${values.join(", ")} FROM ${table} WHERE ${condition(connection, from)}`,
    );
    passing.set(to, equals(connection, TARGET_ID, id));
  }
  for (const { to } of moves) if (!keepsPast(to.definition.keeping)) await clearOriginals(connection, to);
  for (const [to, isPassing] of passing)
    await session.execute(`UPDATE ${table} SET ${condition(connection, to)} WHERE ${isPassing}`);
}

export async function renameOriginals(connection: Connection, target: Omit<Target, "phase">, from: string, to: string) {
  const { dialect, session } = connection;
  const update = `UPDATE ${dialect.quoteTable(ORIGINALS_TABLE)} SET ${equals(connection, COLUMN, to)}`;
  await session.execute(`${update} WHERE ${condition(connection, target, [from])}`);
}
