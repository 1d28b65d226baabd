import type { Cells } from "../../schemas/cells.ts";
import { ChangeBatch, NO_IMAGE, READ } from "../../schemas/change.ts";
import { backfillOf } from "../../schemas/config/pipeline.ts";
import type { Condition } from "../../schemas/config/table-rule.ts";
import { refusal } from "../../schemas/failure.ts";
import type { Target } from "../../schemas/sink.ts";
import type { KeyRange } from "../../schemas/source.ts";
import { findColumn, type Shard, shardName, type TableDefinition } from "../../schemas/table.ts";
import type { Pace } from "../pace.ts";
import type { Route } from "../route.ts";
import { compileCondition } from "../transform/filter.ts";
import { recallOrigin } from "../transform/inheritance.ts";
import { isUnread } from "../transform/unread.ts";
import { Reading } from "../verify/reading.ts";
import { type Hold, KeyedRows, writeAtRest } from "../verify/repair.ts";
import { Tally } from "../verify/tally.ts";
import { cascadeRefusal } from "./plan.ts";

const BYTES_IN_A_WRITE = 32 * 1024 * 1024;
const [IN_SINK, ELSEWHERE] = [0, 1];

/**
 * Delivers again the rows of one shard that meet a condition. They are read beside the stream, and written as a repair
 * is. A database also loses the rows that meet it there and that the source lacks.
 */
export class PartResync {
  private reading!: Reading;
  private rows = new KeyedRows();
  private sent = 0;
  /** Has every key of the source and of the log, while there may be rows to delete. */
  private tally: Tally | undefined;

  constructor(
    private readonly route: Route,
    private readonly shard: Shard,
    private readonly where: Record<string, Condition>,
    private readonly hold: Hold,
    private readonly pace: Pace,
    private readonly signal: AbortSignal,
  ) {}

  /** Gives the number of rows that were written. */
  async run(): Promise<number> {
    const { route, shard, pace, signal } = this;
    await recallOrigin(route, shard);
    const { definition, fingerprints } = (this.reading = await Reading.open(route, shard, pace, signal));
    if ([this.reading, ...fingerprints.targets].some((each) => each.definition.key.length === 0)) {
      throw refusal(`${shardName(shard)} has no key, so no part of it can be replaced.`, "Resync the whole table.");
    }
    if (this.reading.record.derivesCascades) throw cascadeRefusal(shard);
    this.matcher(definition);
    const excluded = Object.keys(this.where).find((name) => isUnread(route.shaper.hiding, shard, name));
    if (excluded)
      throw refusal(`The condition names ${excluded}, which is excluded and not read.`, "Name other columns.");
    if (this.mayDelete()) this.tally = new Tally();
    try {
      for (let after: KeyRange["after"] = null, isDone = false; !isDone; isDone = after === null) {
        const chunkRows = pace.chunkRows(backfillOf(route.pipeline.settings).chunkRows);
        const range = await this.read({ after, through: await route.source.keyAfter(definition, after, chunkRows) });
        // The log does not name the rows that a cascade changes, so those are read while the table stands still.
        if (definition.foreignKeys.length > 0) await this.write(range);
        else if (this.rows.cells.byteLength > BYTES_IN_A_WRITE) await this.write();
        after = range.through;
      }
      if (this.tally) await this.findExtraRows(this.tally);
      await this.write();
      return this.sent;
    } finally {
      await this.tally?.close();
    }
  }

  /** Gives as much of the range as there was room for. */
  private async read(range: KeyRange): Promise<KeyRange> {
    const { route, reading, pace, signal, tally } = this;
    const matching = this.matcher(reading.definition);
    await pace.beforeRead(signal);
    for await (const { batch, lastKey } of route.source.readRange(reading.definition, range, reading.start)) {
      signal.throwIfAborted();
      pace.count(batch.count);
      if (tally) await reading.fingerprints.enter(tally, reading.shaped(batch), ELSEWHERE);
      this.rows.add(reading, reading.shaped(matching(batch)));
      if (this.rows.cells.byteLength > BYTES_IN_A_WRITE) return { ...range, through: lastKey };
    }
    return range;
  }

  private async write(reread?: KeyRange): Promise<void> {
    const { route, shard, pace, signal } = this;
    if (this.rows.starts.size === 0) return;
    // Most of the log is read before the hold, to keep that short.
    await this.leaveChangedKeys();
    await this.hold(async () => {
      if (reread) this.rows = new KeyedRows();
      if (reread && (await this.read(reread)) !== reread) throw new Error("The rows grew while they were read.");
      await writeAtRest(this.reading, async () => {
        await this.leaveChangedKeys();
        this.sent += this.rows.starts.size;
        return route.sink.takesRepairs ? this.rows.asRepairs(this.reading) : this.asReads();
      });
      this.rows = new KeyedRows();
      this.reading = await Reading.open(route, shard, pace, signal);
    });
  }

  private leaveChangedKeys(): Promise<void> {
    const { fingerprints } = this.reading;
    return this.reading.readLog(async (batch) => {
      fingerprints.forEachImage(batch, (key) => this.rows.starts.delete(key));
      if (this.tally) await fingerprints.enter(this.tally, batch, ELSEWHERE);
    });
  }

  private asReads(): ChangeBatch<Target> {
    const { start, fingerprints } = this.reading;
    const batch = new ChangeBatch<Target>(this.rows.cells);
    batch.enter(start.transaction);
    for (const [key, row] of this.rows.starts)
      batch.add(READ, batch.tableIndex(fingerprints.parse(key).target), 0, NO_IMAGE, row);
    return batch;
  }

  /** The condition must mean the same in the sink, and a key must not change unseen. */
  private mayDelete(): boolean {
    const { sink, shaper } = this.route;
    const { definition, fingerprints } = this.reading;
    const [{ definition: target }] = fingerprints.targets;
    const hidden = shaper.hiding.hiddenColumns(this.shard, definition);
    const isAsItWas = (name: string) =>
      !hidden.includes(name) && findColumn(target, name)?.kind === findColumn(definition, name)!.kind;
    const keyCascades = definition.foreignKeys.some(
      ({ columns, onUpdate }) => onUpdate === "cascade" && columns.some((name) => definition.key.includes(name)),
    );
    return !!sink.takesRepairs && Object.keys(this.where).every(isAsItWas) && !keyCascades;
  }

  private async findExtraRows(tally: Tally): Promise<void> {
    const { fingerprints } = this.reading;
    const [target] = fingerprints.targets;
    const matching = this.matcher(target.definition);
    for await (const batch of this.route.sink.readRows!(target))
      await fingerprints.enter(tally, matching(batch), IN_SINK);
    await this.leaveChangedKeys();
    await tally.forEachKey((key, entries) => {
      if (entries.every((label, at) => at % 2 === 1 || label === IN_SINK)) this.rows.starts.set(key, NO_IMAGE);
    }, this.signal);
  }

  private matcher({ columns }: TableDefinition): <Label>(batch: ChangeBatch<Label>) => ChangeBatch<Label> {
    const refuse = (cause: string, remedy: string) => refusal(`The condition ${cause}.`, remedy);
    const tests = Object.entries(this.where).flatMap(([name, condition]) => {
      const at = columns.findIndex((column) => column.name === name);
      if (at < 0) throw refuse(`names ${name}, which ${shardName(this.shard)} lacks`, "Name the source's columns.");
      return compileCondition(condition, columns[at], refuse).map(
        (test) => (cells: Cells, start: number) => test(cells, start + at),
      );
    });
    return <Label>(batch: ChangeBatch<Label>) => {
      const kept = new ChangeBatch<Label>(batch.cells);
      kept.enter(batch.transactions[0]);
      for (let row = 0; row < batch.count; row++) {
        const start = batch.after[row];
        if (tests.every((test) => test(batch.cells, start)))
          kept.add(READ, kept.tableIndex(batch.tables[0]), 0, NO_IMAGE, start);
      }
      return kept;
    };
  }
}
