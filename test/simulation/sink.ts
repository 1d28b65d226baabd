/** A sink in memory that keeps its contract and no more, and finds fault with any change that is doubled or skips one. */
import assert from "node:assert/strict";
import { type ChangeBatch, NO_IMAGE, READ } from "../../schemas/change.ts";
import { superseded } from "../../schemas/failure.ts";
import { recordKeys } from "../../schemas/ledger.ts";
import type { Sink, SinkWriter, Step, Target } from "../../schemas/sink.ts";
import type { Change, Rows } from "./source.ts";
import { here, world } from "./world.ts";

export interface MemoryWriter extends SinkWriter {
  /** `write`, for one change and with no batch. */
  put(change: Change, phase: Target["phase"]): void;
}

export class MemorySink {
  readonly tables = new Map<string, Rows>();
  /** When each table's present rows began to be copied, or it was created. */
  readonly begunAt = new Map<string, number>();
  private readonly commitIntervalMilliseconds = world.dice.pick([0, 0, 300, 3000]);
  private readonly copies = new Map<string, { rows: Rows; begunAt: number }>();
  private readonly records = new Map<string, string>();
  private readonly writers = new Map<string, object>();
  /** Of each checkpoint. */
  private readonly generations = new Map<string, number>();

  constructor(readonly name: string) {}

  connect() {
    return {
      commitIntervalMilliseconds: this.commitIntervalMilliseconds,
      splitsTransactions: false,
      check: async () => [],
      readRecords: (prefix: string) => world.work(() => this.read(prefix)),
      openWriter: (owner: string) => this.openWriter(owner),
    } satisfies Partial<Sink>;
  }

  private read(prefix: string): Map<string, string> {
    const found = new Map<string, string>();
    this.records.forEach((text, key) => key.startsWith(prefix) && found.set(key, text));
    return found;
  }

  private openWriter(owner: string): Promise<MemoryWriter> {
    const pending: (() => void)[] = [];
    let isClosed = false;
    const writer: MemoryWriter = {
      put: (change, phase) => void pending.push(() => this.put(change, phase)),
      write: async (batch) => void pending.push(() => this.write(batch)),
      apply: async (step) => void pending.push(() => this.apply(step)),
      close: async () => void (isClosed = true),
      commit: (changes) => {
        if (isClosed) return Promise.reject(new Error("The writer is closed."));
        freezeIfDue();
        const [work, records] = [pending.splice(0), [...changes]];
        return world.work(() => this.commit(owner, writer, work, records));
      },
    };
    return world.work(() => (world.note(`${this.name} opens ${owner}`), this.writers.set(owner, writer), writer));
  }

  private commit(owner: string, writer: object, work: (() => void)[], records: [string, string | null][]): void {
    if (this.writers.get(owner) !== writer) throw superseded(owner);
    if (world.isTraced) {
      const shown = records.map(([key, text]) => [key, !key.startsWith("def") && JSON.parse(text!)]);
      world.note(`${this.name} commits for ${owner}`, shown);
    }
    try {
      for (const each of work) each();
      for (const [key, text] of records) this.store(key, text);
    } catch (error) {
      world.violation ??= error;
    }
  }

  private store(key: string, text: string | null): void {
    if (text === null) return void this.records.delete(key);
    this.records.set(key, text);
    if (!key.startsWith(recordKeys.checkpoints())) return;
    const generation = Number(/"generation":(\d+)/.exec(text)![1]);
    if (generation < this.generations.get(key)!) assert.fail(`An older stream has written ${key} in ${this.name}.`);
    this.generations.set(key, generation);
  }

  private write(batch: ChangeBatch<Target>): void {
    for (let change = 0; change < batch.count; change++) {
      const { shard, phase } = batch.tables[batch.tableIndexes[change]];
      const images = [batch.before[change], batch.after[change]];
      const [before, after] = images.map((cell) =>
        cell === NO_IMAGE ? undefined : Number(batch.cells.text(cell + 1)),
      );
      const id = Number(batch.cells.text(Math.max(...images)));
      this.put({ table: shard.table, id, before: batch.actions[change] === READ ? undefined : before, after }, phase);
    }
  }

  private put({ table, id, before, after }: Change, phase: Target["phase"]): void {
    const rows = phase === "streaming" ? this.tables.get(table) : this.copies.get(table)?.rows;
    // Only a catch-up may bring what the copy has seen.
    if (!rows || (phase !== "catch-up" && rows.get(id) !== before)) {
      const held = rows ? rows.get(id) : "a missing table";
      assert.fail(
        `${before} > ${after} does not follow ${held} in row ${id} of ${table} in ${this.name}, in ${phase}.`,
      );
    }
    if (after === undefined) rows.delete(id);
    else rows.set(id, after);
  }

  private apply(step: Step): void {
    if (!("target" in step)) return;
    const {
      action,
      target: {
        shard: { table },
        phase,
      },
    } = step;
    world.note(`${this.name} applies ${action} to ${table}`);
    const fresh = { rows: new Map(), begunAt: world.now };
    if (action === "RESET") this.copies.set(table, fresh);
    else if (action === "TRUNCATE_TABLE")
      (phase === "streaming" ? this.tables.get(table) : this.copies.get(table)?.rows)!.clear();
    else if (action === "DROP_TABLE") for (const held of [this.tables, this.copies]) held.delete(table);
    else {
      const copy = action === "CUTOVER" ? this.copies.get(table) : fresh;
      assert(copy, `${table} has a cutover in ${this.name}, and no copy.`);
      this.copies.delete(table);
      this.tables.set(table, copy.rows);
      this.begunAt.set(table, copy.begunAt);
    }
  }
}

function freezeIfDue(): void {
  const { process } = here();
  if (!process?.freezesAtCommit || !world.isStormy) return;
  process.freeze(process.freezesAtCommit);
  process.freezesAtCommit = 0;
}
