import type { Value } from "../../schemas/cells.ts";
import { type ChangeBatch, NO_IMAGE, skipsCascades } from "../../schemas/change.ts";
import type { Target } from "../../schemas/sink.ts";
import type { Cascade, Cascades } from "./cascades.ts";
import type { Connection } from "./database.ts";
import { concerning, needsCopy } from "./failures.ts";
import { type Link, linkedColumns, type Links } from "./links.ts";
import { NetChanges } from "./net-changes.ts";
import type { Originals } from "./originals.ts";
import type { PreparedTarget } from "./prepared-target.ts";
import { Rows } from "./rows.ts";

/** Changes whose tables may be written in any order, then the cascades that they set off. */
interface Stage {
  changes: Map<PreparedTarget, NetChanges[]>;
  cascades: (Cascade & { replayed: boolean })[];
}

/** What a run of changes comes to on one session. It is built without the session, while that is busy. */
export class Statements {
  private readonly copied = new Map<PreparedTarget, Rows>();
  private stage: Stage = { changes: new Map(), cascades: [] };
  private readonly stages = [this.stage];
  originals?: Originals;

  constructor(private readonly links: Links) {}

  /** Either image may be `NO_IMAGE`. */
  add(target: PreparedTarget, batch: ChangeBatch<Target>, change: number, before: number, after: number): void {
    if (target.isBackfill) {
      let rows = this.copied.get(target);
      if (!rows) this.copied.set(target, (rows = new Rows()));
      rows.add(batch.cells, after);
    } else if (target.isLinked && batch.rowNumbers[change] > 0) this.addLinked(target, batch, change);
    else this.collapse(target, batch, change, before, after);
  }

  /** The copied rows of one target, if there is nothing else. */
  get soleCopy(): [PreparedTarget, Rows] | undefined {
    const hasOthers = this.stages[0].changes.size > 0 || this.stages.length > 1 || this.originals?.hasChanges;
    return this.copied.size === 1 && !hasOthers ? [...this.copied][0] : undefined;
  }

  async run(connection: Connection, cascades: Cascades): Promise<void> {
    await this.originals?.write(connection);
    for (const [target, rows] of this.copied) {
      await concerning(connection, target.target, () => connection.session.insert(target.table, rows));
    }
    for (const stage of this.stages) {
      for (const [target, runs] of stage.changes) {
        for (const run of runs)
          await concerning(connection, target.target, () => target.change(connection.session, run));
      }
      for (const cascade of stage.cascades)
        await (cascade.replayed ? cascades.replay(cascade) : cascades.follow(cascade));
    }
  }

  private collapse(target: PreparedTarget, batch: ChangeBatch<Target>, change: number, before: number, after: number) {
    const { cells } = batch;
    if (target.isHistory) return this.log(target, batch, change, before, after);
    const keepsKey =
      before !== NO_IMAGE && after !== NO_IMAGE && target.upserts && !batch.changes(change, target.identity);
    const { uniqueColumns } = target;
    const isUnknown = uniqueColumns.length > 0 && target.target.definition.keyOnlyBefore === true;
    const movesUnique = keepsKey && (isUnknown || batch.changes(change, uniqueColumns));
    const runs = this.runsOf(target);
    let run = runs[runs.length - 1];
    // A row that takes a unique value must be written after the update that gave it up, so not in an earlier place.
    const isOrdered = movesUnique && target.updatesInOrder;
    const comesLater = after !== NO_IMAGE && (isOrdered || (run.isOrdered && !keepsKey)) && run.has(cells, after);
    // A row that is marked by its key alone must have its last values by then.
    if (comesLater || (target.marksByKey && before !== NO_IMAGE && !keepsKey && run.has(cells, before))) {
      runs.push((run = new NetChanges(target.identity, target.keyed)));
    }
    if (batch.rowNumbers[change] === 0) run.isExact = false;
    if (isOrdered) run.isOrdered = true;
    else if (before !== NO_IMAGE && (!keepsKey || movesUnique)) run.remove(cells, before);
    if (after === NO_IMAGE) {
      if (target.keepsPast && !target.keyed) run.logged.add(cells, before);
      return;
    }
    if (target.keyed && !target.upserts) run.remove(cells, after, false);
    run.put(cells, after, keepsKey, target.repairsInPlace && batch.rowNumbers[change] === 0);
  }

  private log(target: PreparedTarget, batch: ChangeBatch<Target>, change: number, before: number, after: number) {
    const { cells } = batch;
    const [run] = this.runsOf(target);
    if (batch.rowNumbers[change] === 0) run.isExact = false;
    if (before !== NO_IMAGE) {
      run.remove(cells, before);
      const isDelete = batch.after[change] === NO_IMAGE || (target.keyed && batch.changes(change, target.identity));
      if (isDelete) run.logged.add(cells, before);
    }
    if (after === NO_IMAGE) return;
    if (target.keyed) run.remove(cells, after, false);
    run.put(cells, after, false, false);
    run.logged.add(cells, after);
  }

  private runsOf(target: PreparedTarget): NetChanges[] {
    let runs = this.stage.changes.get(target);
    if (!runs) this.stage.changes.set(target, (runs = [new NetChanges(target.identity, target.keyed)]));
    return runs;
  }

  private addLinked(prepared: PreparedTarget, batch: ChangeBatch<Target>, change: number): void {
    const { target } = prepared;
    const [before, after] = [batch.before[change], batch.after[change]];
    const transaction = batch.transactions[batch.transactionIndexes[change]];
    const below = skipsCascades(transaction, batch.rowNumbers[change]) ? [] : prepared.below;
    const replayed = target.phase === "catch-up";
    const columnsOf = ({ key }: Link) => linkedColumns(target, key.parentColumns);
    const referenced = (link: Link, start: number): Value[] =>
      columnsOf(link).map(({ column, index }) => batch.cells.value(start + index, column));
    const mayLeaveOrphans = replayed && below.length > 0 && this.links.mayLeaveOrphans(target);
    // A new parent has no children. Any in the copy are of an earlier row with its key, or will be written again.
    if (mayLeaveOrphans && before === NO_IMAGE) {
      for (const link of below) this.cascade({ link, from: [referenced(link, after)] }, replayed);
    }
    if (target.definition.foreignKeys.length > 0 && this.stage.cascades.length > 0) {
      this.stages.push((this.stage = { changes: new Map(), cascades: [] }));
    }
    this.collapse(prepared, batch, change, before, after);
    if (before === NO_IMAGE) return;
    for (const link of below) {
      const from = [referenced(link, before)];
      const indexes = columnsOf(link).map(({ index }) => index);
      if (after === NO_IMAGE) {
        this.cascade({ link, from, orphaning: replayed ? this.links.noteDeletes(link) : [] }, replayed);
      } else if (batch.changes(change, indexes)) {
        if (mayLeaveOrphans)
          throw needsCopy(target, "a key changed beside cascading deletes while it was being copied");
        this.cascade({ link, from, to: referenced(link, after) }, replayed);
      }
    }
  }

  private cascade(cascade: Cascade, replayed: boolean): void {
    const { link, from, to, orphaning = [] } = cascade;
    if (from[0].includes(null) || (to ? link.key.onUpdate : link.key.onDelete) === "none") return;
    // Deletes commute with each other, so one statement serves all since the last update.
    const { cascades } = this.stage;
    const latest = cascades.findLast((earlier) => earlier.to !== undefined || earlier.link === link);
    if (to || !latest || latest.to || orphaning.length > 0) cascades.push({ ...cascade, replayed });
    else latest.from.push(from[0]);
  }
}
