/** Turns the log's messages into batches, statements and positions. It waits for nothing. */
import type { Transaction } from "../../../../schemas/change.ts";
import type { Ddl, TableEffect } from "../../../../schemas/ddl.ts";
import type { Position } from "../../../../schemas/position.ts";
import { BATCH_BYTES } from "../../../../schemas/source.ts";
import type { TableName } from "../../../../schemas/table.ts";
import type { Microseconds } from "../../../../schemas/time.ts";
import { greatest, least } from "../../../bigints.ts";
import { type Lsn, lsnOf, lsnText, type PositionState } from "../points.ts";
import type { Identity } from "../server.ts";
import { Gathering, type Place } from "./chunks.ts";
import { effectBefore, unknown } from "./evolution.ts";
import type { Followed, FollowedTables } from "./followed.ts";
import * as log from "./messages.ts";
import { globalIdOf, Prepared } from "./prepared.ts";
import { RowDecoder } from "./row-decoder.ts";
import { truncationOf } from "./statements.ts";
import type { Sample } from "./watch.ts";

/** The transaction in hand. */
interface Open extends log.Commit {
  xa?: Transaction["xa"];
  /** Made with its first row for a followed table. */
  transaction?: Transaction;
  /** Its changes to all published tables are counted, so that each has the same number in every reader. */
  rows: number;
  /** Where it begins in the batch. Undefined once a statement has come after some of its rows, or those are handed on. */
  start: Place | undefined;
  startSize: number;
}

export interface DecoderSetting {
  source: string;
  identity: Identity;
  /** Whether a large value that an update leaves out may be taken from the row as it is now. */
  looksUpValues(table: TableName): boolean;
  sample(): Sample;
}

export class Decoder {
  gathering = new Gathering();
  open: Open | undefined;
  readonly prepared: Prepared;
  /** The latest commit time that has been passed. */
  time: Microseconds = 0;
  private last: { lsn: Lsn; time?: Microseconds };
  private handedOn: Lsn;
  private readonly relations = new Map<number, log.Relation>();
  /** The relation that came last, if no row has followed. Before a partition's first row, it is that partition. */
  private announced: number | undefined;
  private replay: { messages: Iterator<Buffer, void>; end: Lsn } | undefined;
  private readonly replayed = new log.Message();

  constructor(
    private readonly setting: DecoderSetting,
    private readonly tables: FollowedTables,
    /** Every transaction before here is in a batch. */
    public through: Lsn,
    state: PositionState | undefined,
  ) {
    this.handedOn = through;
    this.prepared = new Prepared(state?.prepared);
    this.last = state ? { lsn: lsnOf(state.last.lsn), time: state.last.time } : { lsn: through };
  }

  get isBetweenTransactions(): boolean {
    return !this.open && !this.prepared.receiving;
  }

  /** A transaction is only split if it is larger than a batch. */
  get isFull(): boolean {
    const { gathering, open } = this;
    if (open) return gathering.size - open.startSize >= BATCH_BYTES;
    return gathering.size >= BATCH_BYTES / 2 || gathering.hasStatements;
  }

  get position(): Position {
    return this.positionAfter(this.open?.rows ?? 0);
  }

  handOn(): Gathering {
    const { gathering, open } = this;
    this.gathering = new Gathering(gathering);
    this.handedOn = this.through;
    if (open) Object.assign(open, { start: undefined, startSize: 0 });
    return gathering;
  }

  /** The next message of a prepared transaction that has committed. They come before any more of the log's. */
  nextReplayed(): log.Message | undefined {
    if (!this.replay) return undefined;
    const { value } = this.replay.messages.next();
    if (value) return this.replayed.of(value);
    const { end } = this.replay;
    this.replay = undefined;
    this.prepared.end(this.open!.xid);
    this.commit(end);
  }

  /** False if the message must be given again once the sample shows the open transaction. */
  take(message: log.Message): boolean {
    const { prepared } = this;
    const start = message.at;
    const type = message.byte();
    if (prepared.receiving && type !== log.PREPARE) {
      prepared.add(message, start);
      // The server counts it as sent, whatever becomes of this transaction.
      if (type === log.RELATION) this.remember(log.readRelation(message));
    } else if (type === log.INSERT || type === log.UPDATE || type === log.DELETE) {
      if (this.takeRow(type, message)) return true;
      message.at = start;
      return false;
    } else if (type === log.BEGIN) this.begin(log.readBegin(message));
    else if (type === log.COMMIT) this.commit(log.readCommit(message));
    else if (type === log.RELATION) this.announced = this.remember(log.readRelation(message));
    else if (type === log.TRUNCATE) this.truncate(log.readTruncate(message));
    else if (!log.IGNORED.includes(type)) this.takeTwoPhase(type, message);
    return true;
  }

  /** Between transactions, when the server has sent all up to `passed`. It passes no DDL that has not been looked for. */
  idle(passed: Lsn): void {
    const { tables, setting } = this;
    const sample = setting.sample();
    if (tables.hasNews(sample)) this.addDueStatements(this.time);
    const dues = [...tables.due.values()];
    const reached = dues.filter((lsn) => lsn <= passed);
    if (reached.length > 0) {
      this.through = reached.reduce(greatest, this.through);
      this.addDueStatements(sample.status.clock);
    }
    if (dues.some((lsn) => lsn > passed && lsn <= sample.end)) return;
    this.through = greatest(this.through, least(passed, sample.status.flushed));
  }

  private remember(relation: log.Relation): number {
    this.relations.set(relation.oid, relation);
    return relation.oid;
  }

  private begin({ lsn, time, xid }: log.Commit, xa?: Transaction["xa"]): void {
    if (this.open) throw log.damaged();
    this.through = greatest(this.through, lsn);
    if (this.tables.hasNews(this.setting.sample())) this.addDueStatements(time);
    const { place, size } = this.gathering;
    this.open = { lsn, time, xid, xa, transaction: undefined, rows: 0, start: place, startSize: size };
    // The cut across shards needs each branch, also one that changed no followed table.
    if (xa) this.enter(this.open);
  }

  private commit(end: Lsn): void {
    const { open } = this;
    if (!open) throw log.damaged();
    if (open.rows > 0) this.last = open;
    if (this.prepared.times.size > 0) this.prepared.end(open.xid);
    this.through = greatest(this.through, end);
    this.time = Math.max(this.time, open.time);
    this.open = undefined;
    if (this.tables.hasNews(this.setting.sample())) this.addDueStatements(open.time);
  }

  private takeTwoPhase(type: number, message: log.Message): void {
    const { prepared } = this;
    if (this.open) throw log.damaged();
    if (type === log.PREPARE) prepared.receiving = undefined;
    else if (type === log.ROLLBACK_PREPARED) prepared.end(log.readRollback(message));
    else if (type === log.BEGIN_PREPARE) {
      const { xid, time } = log.readPrepared(message, type);
      prepared.begin(xid, prepared.times.get(xid) ?? time);
    } else if (type === log.COMMIT_PREPARED) {
      const commit = log.readPrepared(message, type);
      this.begin(commit, { id: globalIdOf(commit.name), prepareTime: prepared.times.get(commit.xid) ?? commit.time });
      this.replay = { messages: prepared.messagesOf(commit.xid), end: commit.end };
    } else throw log.damaged();
  }

  private enter(open: Open): Transaction {
    const { batch, commits } = this.gathering;
    if (!open.transaction) {
      open.transaction = this.setting.identity.lineage.transactionAt(this.setting.source, open.lsn, open.time);
      if (open.xa) open.transaction.xa = open.xa;
    }
    if (commits.at(-1) !== open) commits.push(open);
    batch.enter(open.transaction);
    return open.transaction;
  }

  /** The table, if it is followed and has yet to get the open transaction's next change. */
  private wanting(oid: number, open: Open): Followed | undefined {
    const table = this.tables.byOid.get(oid);
    return table && (open.lsn > table.from || (open.lsn === table.from && open.rows >= table.openRows))
      ? table
      : undefined;
  }

  private takeRow(type: number, message: log.Message): boolean {
    const { open, gathering } = this;
    const oid = message.word();
    const relation = this.relations.get(oid);
    if (!open || !relation) throw log.damaged();
    const table = this.wanting(oid, open);
    if (table && this.isOutdated(table, relation)) {
      if (!this.isSampled(open)) return false;
      this.reshape(table, relation);
    }
    const decoder = table?.decoder;
    if (decoder) {
      this.enter(open);
      const { batch } = gathering;
      if (!decoder.add(batch, open.rows + 1, type, message)) this.change(table, unknown(table.name, decoder.misfit!));
      else if (decoder.labelled.length > 0 && !this.isSampled(open) && decoder.meetsNewValue(batch)) {
        // The log does not announce a new label, and the sink must have it first.
        batch.count--;
        return false;
      } else if (decoder.unchanged && !this.setting.looksUpValues(table.name)) {
        batch.count--;
        this.change(table, unknown(table.name, "an update left out a large value, for want of REPLICA IDENTITY FULL"));
      } else if (decoder.unchanged || decoder.unlogged.length > 0) {
        gathering.addIncomplete({ change: batch.count - 1, decoder, unchanged: decoder.unchanged });
      }
      table.changedAt = open.lsn;
    }
    open.rows++;
    this.announced = undefined;
    return true;
  }

  private isSampled({ xid, lsn }: Open): boolean {
    return this.setting.sample().status.shows(xid, lsn);
  }

  private isOutdated({ decoder, shapedBy }: Followed, relation: log.Relation): boolean {
    return (
      decoder?.relation !== relation || (decoder.labelled.length > 0 && shapedBy !== this.setting.sample().listing)
    );
  }

  private reshape(table: Followed, relation: log.Relation): void {
    const { listing, tables } = this.setting.sample();
    const announced = table.decoder?.relation === relation ? undefined : (this.announced ?? relation.oid);
    const effect = effectBefore(relation, announced, table.definition!, tables.get(relation.oid));
    table.shapedBy = listing;
    if (effect) this.change(table, effect, relation);
    if (table.definition) table.decoder = new RowDecoder(relation, table.definition);
  }

  /** The change comes before the whole transaction where it can, so that a sink still commits that at once. */
  private change(table: Followed, effect: TableEffect, renamed?: log.Relation): void {
    const open = this.open!;
    const { eventId, ...ddl } = this.tables.apply(table, effect, renamed);
    if (open.start && table.changedAt !== open.lsn && (table.from !== open.lsn || table.openRows === 0)) {
      this.addBetween(open.start, ddl, eventId, open.time);
    } else this.addInside(ddl, { ...this.enter(open), eventId }, open.rows);
  }

  private truncate(oids: number[]): void {
    const { open } = this;
    if (!open) throw log.damaged();
    const tables = oids.flatMap((oid) => this.wanting(oid, open) ?? []);
    for (const table of tables) table.changedAt = open.lsn;
    if (tables.length > 0)
      this.addInside(truncationOf(tables.map(({ name }) => name)), this.enter(open), open.rows + 1);
    open.rows++;
    this.announced = undefined;
  }

  private addInside(ddl: Ddl, transaction: Transaction, rowsAfter: number): void {
    const { gathering } = this;
    gathering.cut(gathering.place, this.position, { ...ddl, transaction, position: this.positionAfter(rowsAfter) });
    this.open!.start = undefined;
    this.handedOn = this.through;
  }

  private addDueStatements(time: Microseconds): void {
    for (const { eventId, ...ddl } of this.tables.statementsAt(this.through, this.setting.sample())) {
      this.addBetween(this.gathering.place, ddl, eventId, time);
    }
  }

  private addBetween(place: Place, ddl: Ddl, eventId: string, time: Microseconds): void {
    const { source, identity } = this.setting;
    // No record starts in the byte before a point. So the point itself is reached only after all its statements.
    const position = this.positionAfter(0, greatest(this.handedOn, this.through - 1n));
    const transaction = identity.lineage.transactionAt(source, this.through - 1n, Math.max(time, this.time));
    this.gathering.cut(place, position, { ...ddl, transaction: { ...transaction, eventId }, position });
  }

  /** After so many changes of the open transaction. */
  private positionAfter(rows: number, through = this.through): Position {
    const { open, prepared, setting } = this;
    const { lineage, run } = setting.identity;
    const point = lineage.point(through);
    const { lsn, time } = rows > 0 ? open! : this.last;
    const sourceState: PositionState = { run, last: { lsn: lsnText(lsn), time }, newestTable: this.tables.newestOid };
    if (prepared.times.size > 0) sourceState.prepared = Object.fromEntries(prepared.times);
    if (rows === 0) return { resume: point, through: point, sourceState };
    const { eventId } = lineage.transactionAt(setting.source, lsn, 0);
    return { resume: point, through: point, open: { eventId, rows }, sourceState };
  }
}
