/** A database in memory. A row is an id and the number of the transaction that wrote it; a position is such a number. */
import { ChangeBatch, DELETE, INSERT, NO_IMAGE, READ, type RowAction, UPDATE } from "../../schemas/change.ts";
import type { TableEffect } from "../../schemas/ddl.ts";
import { positionAt } from "../../schemas/position.ts";
import type { FollowedTable, Key, KeyRange, LogChunk, LogReader, Source, Start } from "../../schemas/source.ts";
import type { TableDefinition, TableName } from "../../schemas/table.ts";
import { world } from "./world.ts";

export type Rows = Map<number, number>;
export type Change = { table: string; id: number; before?: number; after?: number };
type Statement = { table: string; action: "CREATE_TABLE" | "TRUNCATE_TABLE" | "DROP_TABLE" };

const definitionOf = (table: string): TableDefinition => ({
  ...{ engine: "mysql", schema: "shop", table, key: ["id"], indexes: [], foreignKeys: [] },
  columns: ["id", "written"].map((name) => ({ name, kind: "integer", bits: 32, nullable: false })),
});

function add(
  batch: ChangeBatch<TableDefinition>,
  action: RowAction,
  table: TableDefinition,
  row: number,
  change: Omit<Change, "table">,
) {
  const [before, after] = [change.before, change.after].map((written) => {
    if (written === undefined) return NO_IMAGE;
    for (const value of [change.id, written]) batch.cells.addText(String(value));
    return batch.cells.count - 2;
  });
  batch.add(action, batch.tableIndex(table), row, before, after);
}

export class MemorySource implements Partial<Source> {
  readonly tables = new Map<string, Rows>();
  readonly log: { time: number; changes: Change[]; statement?: Statement }[] = [{ time: 0, changes: [] }];
  /** Each is called after every commit. */
  readonly waiting = new Set<() => void>();

  /** One transaction of a few changes. */
  write(): void {
    const { dice } = world;
    if (this.tables.size === 0) return;
    const changes = dice.several(3, (): Change => {
      const table = dice.pick([...this.tables.keys()]);
      const [rows, id] = [this.tables.get(table)!, dice.below(table.startsWith("large") ? 12 : 3)];
      const before = rows.get(id);
      const after = before !== undefined && dice.oneIn(4) ? undefined : this.log.length;
      if (after === undefined) rows.delete(id);
      else rows.set(id, after);
      return { table, id, before, after };
    });
    this.append({ changes });
  }

  run(statement: Statement): void {
    if (statement.action === "DROP_TABLE") this.tables.delete(statement.table);
    else this.tables.set(statement.table, new Map());
    this.append({ changes: [], statement });
  }

  contains = (outer: string, inner: string) => Number(outer) >= Number(inner);
  earliest = (first: string, second: string) => (this.contains(first, second) ? second : first);
  latest = (first: string, second: string) => (this.contains(first, second) ? first : second);
  check = async () => [];
  retentionSeconds = async () => undefined;
  head = () => world.work(() => String(this.log.length - 1));
  listTables = () => world.work(() => [...this.tables.keys()].map((table) => ({ schema: "shop", table })));
  estimateRows = ({ table }: TableName) => world.work(() => this.tables.get(table)?.size ?? 0);

  describe = (tables: TableName[]) =>
    world.work(() => ({
      start: { position: positionAt(String(this.log.length - 1)), transaction: this.transaction(this.log.length - 1) },
      definitions: tables.flatMap(({ table }) => (this.tables.has(table) ? definitionOf(table) : [])),
    }));

  keyAfter = (table: TableDefinition, after: Key | null, rows: number) =>
    world.call(() => {
      const [id] = this.rowsIn(table, { after, through: null })[rows - 1] ?? [];
      return id === undefined ? null : [String(id)];
    });

  async *readRange(table: TableDefinition, range: KeyRange, start: Start) {
    for (const [id, after] of await world.work(() => this.rowsIn(table, range))) {
      const batch = new ChangeBatch<TableDefinition>();
      batch.enter(start.transaction);
      add(batch, READ, table, 0, { id, after });
      await world.sleep(world.dice.below(table.table.startsWith("large") ? 800 : 5));
      yield { batch, lastKey: [String(id)] };
    }
  }

  async readLog(given: FollowedTable[]): Promise<LogReader> {
    const tables = new Map(given.map((each) => [each.name.table, { ...each }]));
    let at = Math.min(...given.map(({ position }) => Number(position.through)));
    let isClosed = false;
    const read = (): LogChunk => {
      const batch = new ChangeBatch<TableDefinition>();
      const chunk = () => {
        const behind = at < this.log.length - 1;
        return {
          batch,
          position: positionAt(String(at)),
          behind,
          watermark: behind ? this.log[at].time : world.now * 1000 - 1,
        };
      };
      const lacking = (table: string) =>
        Number(tables.get(table)?.position.through) <= at ? tables.get(table) : undefined;
      for (let left = 1 + world.dice.below(4); left > 0 && at < this.log.length - 1; left--, at++) {
        const [{ changes, statement }, transaction] = [this.log[at + 1], this.transaction(at + 1)];
        for (const [row, change] of changes.entries()) {
          const definition = lacking(change.table)?.definition;
          if (!definition) continue;
          batch.enter(transaction);
          add(
            batch,
            change.before === undefined ? INSERT : change.after === undefined ? DELETE : UPDATE,
            definition,
            row + 1,
            change,
          );
        }
        if (!statement) continue;
        const { action, table } = statement;
        const followed = lacking(table);
        if (followed && action !== "TRUNCATE_TABLE")
          followed.definition = action === "DROP_TABLE" ? null : definitionOf(table);
        const created = action === "CREATE_TABLE" && { definition: followed?.definition };
        const effects = followed ? [{ table: followed.name, action, ...created } as TableEffect] : [];
        const named = [{ action, table: { schema: "shop", table } }];
        const text = `${action.replace("_", " ")} ${table}`;
        return {
          ...chunk(),
          ddl: { statement: text, schema: "shop", named, effects, transaction, position: positionAt(String(++at)) },
        };
      }
      return chunk();
    };
    const next = async () => {
      if (at === this.log.length - 1) await this.news();
      if (isClosed) throw new Error("The reader is closed.");
      return world.call(read);
    };
    return world.call(() => ({ next, close: async () => void (isClosed = true) }));
  }

  private news(): Promise<void> {
    return new Promise((resolve) => {
      const timer = world.after(900, () => (this.waiting.delete(wake), resolve()));
      const wake = () => world.after(0, timer.run!, timer.place);
      this.waiting.add(wake);
    });
  }

  private append(entry: { changes: Change[]; statement?: Statement }): void {
    if (world.isTraced) world.note(`the source commits ${this.log.length}`, entry);
    this.log.push({ time: world.now * 1000, ...entry });
    for (const wake of this.waiting) wake();
  }

  private transaction(number: number) {
    return { source: "shop", eventId: String(number), seqno: String(number), time: this.log[number].time };
  }

  rowsIn({ table }: TableName, { after, through }: KeyRange) {
    return [...(this.tables.get(table) ?? [])]
      .filter(([id]) => id > Number(after?.[0] ?? -1) && id <= Number(through?.[0] ?? Infinity))
      .sort(([one], [other]) => one - other);
  }
}
