import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { ChangeBatch, DELETE, INSERT, NO_IMAGE, type Transaction, UPDATE } from "../../../schemas/change.ts";
import type { OracleSettings } from "../../../schemas/config/oracle.ts";
import type { ConnectorContext } from "../../../schemas/connector.ts";
import { Failure } from "../../../schemas/failure.ts";
import type { Position } from "../../../schemas/position.ts";
import { BATCH_BYTES, type LogChunk } from "../../../schemas/source.ts";
import type { TableDefinition } from "../../../schemas/table.ts";
import { greatest, least } from "../../bigints.ts";
import type { PolledLog } from "../../polling-reader.ts";
import { committedChanges, isWhole, type RowChange } from "./committed-changes.ts";
import type { Database } from "../connection.ts";
import { interpretDdl } from "../ddl/interpreter.ts";
import { errorCodes, explained, hasCode } from "../errors.ts";
import type { FollowedTables, MinedTable } from "./followed-tables.ts";
import { LogMiner, MissingRedo, Operation } from "./log-miner.ts";
import { endOfScn, type Place, pointAt, scnOf } from "../position.ts";
import { RedoClock } from "./clock.ts";
import { completed } from "./reread.ts";
import type { Image } from "./row-images.ts";
import type { Identity } from "../server.ts";
import { type Commit, TransactionBuffer } from "./transactions.ts";

/** A log was reused or archived under the query, or LogMiner ran out of memory. A new start cures these. */
const PASSING_ERRORS = ["ORA-00308", "ORA-00310", "ORA-01291", "ORA-01368", "ORA-04030", "ORA-04036"];
const ATTEMPTS = 5;

export const lostPosition = (tables: MinedTable[], cause: string): Failure =>
  new Failure({
    kind: "lost-position",
    message: `${cause}.`,
    remedy: "Restore the archived logs and run `tunnel resume`, or run `tunnel resync`. Keep archived logs for longer.",
    shards: tables.map(({ shard }) => shard),
  });

/** Mines redo in rounds, and turns it into chunks of committed changes. */
export class RedoStream implements PolledLog {
  private readonly miner: LogMiner;
  private readonly buffer: TransactionBuffer;
  private readonly clock: RedoClock;
  private readonly closing = new AbortController();
  private batch = new ChangeBatch<TableDefinition>();
  /** All redo up to this SCN has been through the buffer. */
  private read: bigint;
  private through: Place;
  private resume: bigint;
  /** Until `resume` has passed this SCN, mining starts in the log before the oldest buffered transaction. */
  private wholeUntil = 0n;
  /** A statement up to this SCN may have taken the name from a partition whose redo was still unread. */
  private namesLostUntil?: bigint;
  private behind = true;
  private insideTransaction = false;

  constructor(
    private readonly database: Database,
    private readonly settings: OracleSettings,
    private readonly context: ConnectorContext,
    private readonly identity: Identity,
    private readonly tables: FollowedTables,
  ) {
    this.miner = new LogMiner(database, identity.container, tables.definitions);
    this.buffer = new TransactionBuffer(tables, identity.container);
    this.clock = new RedoClock(settings.serverTimezone);
    this.resume = this.read = tables.all.map(({ resume }) => resume).reduce(least);
    this.through = tables.all.map(({ through }) => through).reduce(least);
  }

  async *chunks(): AsyncGenerator<LogChunk, never> {
    try {
      for (let failures = 0; ;) {
        try {
          yield* this.round();
          failures = 0;
        } catch (error) {
          const mayPass = error instanceof MissingRedo || hasCode(error, ...PASSING_ERRORS);
          if (!mayPass || this.insideTransaction || ++failures === ATTEMPTS) throw this.final(error);
          this.context.log.debug({ codes: errorCodes(error) }, "Starting LogMiner again");
          await this.rewind();
        }
        if (failures > 0 || !this.behind) await delay(this.settings.pollMilliseconds, undefined, this.closing);
      }
    } finally {
      this.buffer.clear();
    }
  }

  position(): Position {
    const { incarnation } = this.identity;
    const resume = endOfScn(this.resumeScn());
    return { resume: pointAt(incarnation, resume), through: pointAt(incarnation, this.through) };
  }

  async interrupt(): Promise<void> {
    this.closing.abort();
    await this.miner.close();
  }

  /** It never moves back: redo that came late lies in the same log, and a reader starts where a log does. */
  private resumeScn(): bigint {
    return (this.resume = greatest(this.resume, this.buffer.resumeScn(this.read)));
  }

  /** Rows of a broken round are in the buffer, so it is built again. */
  private async rewind(): Promise<void> {
    this.read = this.resumeScn();
    this.buffer.clear();
    this.behind = true;
    await this.miner.restart();
  }

  private async *round(): AsyncGenerator<LogChunk> {
    const [read, resume] = [this.read, this.resumeScn()];
    const minesWhole = resume < this.wholeUntil;
    const { moment, upto, behind, repeats, rows } = await this.miner.round(read, minesWhole ? resume : undefined);
    if (this.namesLostUntil === undefined || this.buffer.sawNameless) this.namesLostUntil = moment.scn;
    this.buffer.sawNameless = false;
    if (!this.identity.incarnation.endsWith(`.${moment.resetlogs}`)) {
      throw lostPosition(this.tables.all, "The database was opened with RESETLOGS");
    }
    this.clock.sample(moment, upto);
    let highest = this.read;
    for await (const fetched of rows) {
      this.behind = true;
      let lowest = upto;
      for (const row of fetched) {
        const scn = BigInt(row[0]);
        if (row[1] === Operation.missingScn && scn > read) throw new MissingRedo(scn + 1n);
        if (row[1] === Operation.unsupported && row[3] !== null && row[3] !== "UNKNOWN") {
          // So LogMiner also calls a change whose first part lies before the start of mining.
          this.wholeUntil = greatest(this.wholeUntil, greatest(scn, read + 1n));
          if (!minesWhole) return await this.rewind();
        }
        lowest = least(lowest, scn);
        highest = greatest(highest, scn);
        this.buffer.add(row);
      }
      if (repeats) this.buffer.release(this.buffer.committedUpTo(endOfScn(read)).length);
      this.refuseLateCommits();
      // Delivery stays one fetch behind, which puts commits that came slightly out of order right.
      yield* this.deliverUpTo(lowest - 1n);
      const directory = resolve(this.context.directory, this.settings.spillDirectory ?? tmpdir());
      this.buffer.spillBeyond(this.settings.bufferMegabytes * 2 ** 20, directory);
      if (this.batch.count > 0) yield this.cut(this.position());
    }
    // The open log is trusted only as far as rows came from it, or once it has had time to settle.
    yield* this.deliverUpTo(behind ? upto : greatest(highest, least(upto, this.clock.settledScn(moment.time))));
    this.behind = behind;
    yield this.cut(this.position());
  }

  private refuseLateCommits(): void {
    if (this.buffer.committedUpTo(endOfScn(this.read)).length === 0) return;
    throw new Failure({
      kind: "resync",
      message: `LogMiner gave a commit from before SCN ${this.read} after later ones.`,
      remedy: "None is needed: the tables are copied again.",
    });
  }

  private async *deliverUpTo(scn: bigint): AsyncGenerator<LogChunk> {
    const commits = this.buffer.committedUpTo(endOfScn(scn));
    const delivered = this.through;
    let released = 0;
    for (const [at, commit] of commits.entries()) {
      if (commit.place <= delivered) continue;
      const transaction = this.transactionOf(commit);
      let rowNumber = 0;
      let hasBeenCut = false;
      this.insideTransaction = true;
      for (const group of committedChanges(commit, this.tables)) {
        const changes = group.every(isWhole)
          ? group
          : await completed(group, scnOf(commit.place), this.database, this.settings.expiredLobs);
        for (const change of changes) {
          if (this.batch.byteSize >= BATCH_BYTES && rowNumber > 0) {
            // Row numbers depend on the tables that are followed, so they cannot mark a place to resume from.
            yield this.cut(undefined);
            hasBeenCut = true;
          }
          this.append(transaction, ++rowNumber, change);
        }
      }
      this.insideTransaction = false;
      const ddl = this.applyDdl(commit);
      if (!ddl && !hasBeenCut && this.batch.byteSize < BATCH_BYTES / 2) {
        this.through = commit.place;
        continue;
      }
      this.buffer.release(at - released);
      const before = rowNumber === 0 ? this.position() : undefined;
      this.through = commit.place;
      this.buffer.release(1);
      released = at + 1;
      const position = this.position();
      yield ddl ? { ...this.cut(before), ddl: { ...ddl, transaction, position } } : this.cut(position);
    }
    this.buffer.release(commits.length - released);
    this.read = greatest(this.read, scn);
    this.through = greatest(this.through, endOfScn(this.read));
    this.clock.passed(this.read);
  }

  private transactionOf({ place, scn, clock, transaction }: Commit): Transaction {
    const eventId = `${scn}:${transaction.xid}`;
    return { source: this.context.connection, eventId, seqno: String(place), time: this.clock.committedAt(clock) };
  }

  private append(transaction: Transaction, rowNumber: number, { table, before, after }: RowChange): void {
    const { batch } = this;
    batch.enter(transaction);
    const action = !before ? INSERT : after ? UPDATE : DELETE;
    const label = batch.tableIndex(table.decoder!.definition);
    batch.add(action, label, rowNumber, this.appendImage(before), this.appendImage(after));
  }

  private appendImage(image: Image | null): number {
    if (!image) return NO_IMAGE;
    const { cells } = this.batch;
    for (const value of image) cells.addValue(value ?? null);
    return cells.count - image.length;
  }

  private applyDdl({ place, transaction: { statements } }: Commit) {
    if (!statements) return undefined;
    const affected = this.tables.all.filter((table) => !table.givenUp && table.through < place);
    const mayHaveLostNames = this.buffer.sawNameless || scnOf(place) <= this.namesLostUntil!;
    const ddl = interpretDdl(
      statements,
      affected.map(({ name, decoder }) => ({ name, definition: decoder?.definition ?? null, mayHaveLostNames })),
    );
    for (const effect of ddl?.effects ?? []) {
      const table = this.tables.named(effect.table)!;
      table.givenUp = effect.action === "UNKNOWN";
      if (effect.action !== "TRUNCATE_TABLE") table.define("definition" in effect ? effect.definition : null);
    }
    return ddl;
  }

  private cut(position: Position | undefined): LogChunk {
    const { batch, behind } = this;
    this.batch = new ChangeBatch();
    return { batch, position, watermark: this.clock.watermark, behind };
  }

  private final(error: unknown): unknown {
    if (!(error instanceof MissingRedo)) return explained(error);
    const lost = this.tables.all.filter(({ resume }) => resume + 1n < error.wholeFrom);
    return lostPosition(lost, `${error.message}, and reading needs it from SCN ${this.read + 1n}`);
  }
}
