import { setImmediate, setTimeout } from "node:timers/promises";
import { ChangeBatch, type Transaction } from "../../../schemas/change.ts";
import type { TableEffect } from "../../../schemas/ddl.ts";
import { laterPosition, type Position } from "../../../schemas/position.ts";
import { BATCH_BYTES, type LogChunk, type LogReader } from "../../../schemas/source.ts";
import type { Access } from "../access.ts";
import type { Server } from "../ddl/statement.ts";
import { StatementInterpreter } from "../ddl/interpreter.ts";
import { logOrder, parsePoint, placeIn, type Point } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import type { Session } from "../session.ts";
import type { Branches } from "./branches.ts";
import { ChunkBuilder } from "./chunk-builder.ts";
import type { FollowedTables } from "./followed-tables.ts";
import { type Landmark, landmarkOf, type PositionState } from "./landmark.ts";
import { statementOf } from "./query-event.ts";
import { closeBranches, findPrepared, STEPS_IN_TURN } from "./scans.ts";
import type { Transactions } from "./transactions.ts";
import type { Watermark } from "./watermark.ts";
import { awaitSecondStep } from "./two-step-swap.ts";

const LONGEST_WAIT_MILLISECONDS = 750;

interface Parts {
  access: Access;
  /** The session behind `log`, on the same server as the dump. */
  session: Session;
  log: ServerLog;
  server: Server;
  /** What every table already holds. No position that is reported lies before it. */
  floor: Position;
  /** Stands until a transaction has been read. */
  landmark: Landmark;
  branches: Branches;
  watermark: Watermark;
  transactions: Transactions;
  tables: FollowedTables;
}

/** Decodes when asked. Between calls only the connection's bounded buffer fills. */
export class BinlogReader implements LogReader {
  private readonly builder: ChunkBuilder;
  private readonly interpreter: StatementInterpreter;
  private readonly floorPoint: Point;
  /** The floor's open transaction until it is met, which after a failover need not be first. */
  private unmetOpen: Position["open"];
  private last: Pick<LogChunk, "position" | "watermark">;
  private hasMoved = false;
  /** The search for a branch's prepare, which goes on across calls. */
  private search: Promise<void> | undefined;
  private failure: unknown;

  constructor(private readonly parts: Parts) {
    this.builder = new ChunkBuilder(parts.access.source, parts.transactions, parts.tables);
    this.interpreter = new StatementInterpreter(parts.server);
    this.floorPoint = parsePoint(parts.floor.through);
    this.unmetOpen = parts.floor.open;
    this.last = { position: parts.floor, watermark: 0 };
  }

  /** After a failure the half-built batch is of no use, so every later call fails too. */
  async next(): Promise<LogChunk> {
    if (this.failure) throw this.failure;
    try {
      return await this.read();
    } catch (error) {
      // The parsers throw a RangeError for bytes that make no sense, which only a log without checksums lets through.
      const { dump } = this.parts.transactions;
      throw (this.failure ??= error instanceof RangeError ? dump.unreadable(error.message) : error);
    }
  }

  async close(): Promise<void> {
    this.failure ??= new Error("The log reader is closed.");
    this.parts.transactions.close();
    this.parts.session.end();
  }

  private async read(): Promise<LogChunk> {
    const { transactions, watermark } = this.parts;
    const deadline = performance.now() + LONGEST_WAIT_MILLISECONDS;
    watermark.refresh();
    for (;;) {
      if (this.search && !(await settlesBy(this.search, deadline))) return this.unchanged();
      this.search = undefined;
      const outcome = this.work();
      if (typeof outcome === "object") return outcome;
      const created = outcome === "statement" ? await this.interpret() : undefined;
      if (created) return created;
      const left = deadline - performance.now();
      if (!transactions.inGroup && (left <= 0 || (outcome === "wait" && this.hasMoved))) return this.chunk();
      if (left <= 0) return this.unchanged();
      await (outcome === "wait" ? transactions.dump.wire.arrival(left) : setImmediate());
      if (this.failure) throw this.failure;
    }
  }

  /** The row path: it goes on until a chunk is ready or something must be awaited. */
  private work(): LogChunk | "wait" | "statement" | "pause" {
    const { transactions, tables } = this.parts;
    const { builder } = this;
    for (let steps = 0; steps < STEPS_IN_TURN; steps++) {
      const step = transactions.next();
      switch (step) {
        case "wait":
        case "statement":
          return step;
        case "begin":
          builder.beginGroup();
          break;
        case "table-map":
          tables.map(transactions.event);
          break;
        case "rows":
          builder.addRows();
          if (builder.groupIsLarge) return this.chunk(builder.rowCount);
          break;
        case "undo":
          builder.undo();
          break;
        case "incident":
          builder.beginGroup();
          builder.giveUp(tables.before(transactions.header), "The server logged that its log lacks some changes.");
          break;
        case "unseen-branch":
          if (this.isDelivered()) break;
          this.search = this.searchBranch();
          this.search.catch(() => {});
          return "pause";
        case "commit": {
          const chunk = this.commit();
          if (chunk !== undefined) return chunk;
        }
      }
    }
    return "pause";
  }

  private commit(): LogChunk | undefined {
    const { transactions, watermark } = this.parts;
    const { builder } = this;
    if (transactions.xa !== undefined && !this.isDelivered()) builder.batch.enter(builder.transaction);
    // A chunk's position must not pass a group whose DDL is yet to be dealt with.
    const before = builder.ddl && { transaction: builder.transaction, chunk: this.chunk(builder.deliveredRows) };
    if (this.unmetOpen && this.unmetOpen.eventId === transactions.header.eventId) this.unmetOpen = undefined;
    transactions.endGroup();
    watermark.pass(transactions.header);
    this.hasMoved = true;
    if (before) return this.withDdl(before.chunk, before.transaction, this.position());
    return builder.batch.byteSize >= BATCH_BYTES ? this.chunk() : undefined;
  }

  /** Returns a chunk for the CREATE of a CREATE TABLE … SELECT, which must come before the rows of its group. */
  private async interpret(): Promise<LogChunk | undefined> {
    const { transactions, tables, server, access } = this.parts;
    const { builder } = this;
    const { header } = transactions;
    const statement = await statementOf(transactions.event, header.time, server, access);
    const followed = tables.before(header);
    const ddl = this.interpreter.interpret(statement, followed);
    if (!ddl || this.isDelivered()) return undefined;
    await awaitSecondStep(ddl, followed, server, access.sessions);
    await access.charsets.loadFor(ddl.effects.flatMap((effect) => ("definition" in effect ? effect.definition : [])));
    const precedesRows = transactions.inTransaction && builder.rowCount === 0 && ddl.named.length > 0;
    if (!precedesRows) return void builder.addDdl(ddl);
    const { eventId } = header;
    if (this.unmetOpen?.eventId === eventId) return undefined;
    const isPending = ({ table }: TableEffect) =>
      !followed.some(({ name, open }) => name === table && open?.eventId === eventId);
    builder.addDdl({ ...ddl, effects: ddl.effects.filter(isPending) });
    return this.withDdl(this.chunk(), builder.transaction, this.position(0));
  }

  private async searchBranch(): Promise<void> {
    const { transactions, tables, access, log } = this.parts;
    const { header, prepared, branch } = transactions;
    const commit = placeIn(header.file, header.offset);
    const found = await findPrepared(access.sessions, log, commit, branch, () => this.failure !== undefined);
    if (this.failure) return closeBranches(found);
    for (const [name, undecided] of found) {
      if (prepared.has(name)) undecided.events.close();
      else prepared.set(name, undecided);
    }
    if (found.has(branch)) return transactions.adopt(found.get(branch)!);
    this.builder.giveUp(tables.before(header), "An XA transaction was committed whose rows the log no longer holds.");
  }

  private isDelivered(): boolean {
    return this.floorPoint.has(this.parts.transactions.header);
  }

  /** `openRows` is given inside a group of which a part is delivered. */
  private position(openRows?: number): Position {
    const { transactions, floor, log, branches } = this.parts;
    const through = transactions.progress.point();
    const open = openRows === undefined ? this.unmetOpen : { eventId: transactions.header.eventId, rows: openRows };
    const { unfollowed } = branches;
    const sourceState: PositionState = {
      landmark: transactions.header.file ? landmarkOf(log, transactions.header) : this.parts.landmark,
      ...(unfollowed.length > 0 && { branches: unfollowed }),
    };
    const read = { resume: branches.resumePoint ?? through, through, sourceState, ...(open && { open }) };
    return laterPosition(logOrder, floor, read);
  }

  private chunk(openRows?: number): LogChunk {
    const { transactions, watermark, branches } = this.parts;
    this.hasMoved = false;
    this.last = { position: this.position(openRows), watermark: watermark.at(transactions, branches) };
    const behind =
      transactions.inGroup || transactions.dump.wire.hasUnread || watermark.endsAfter(transactions.progress.place);
    return { batch: this.builder.takeBatch(), ...this.last, behind };
  }

  private withDdl(chunk: LogChunk, transaction: Transaction, position: Position): LogChunk {
    const ddl = { ...this.builder.ddl!, transaction, position };
    this.builder.ddl = undefined;
    this.last = { ...this.last, position };
    return { ...chunk, ddl };
  }

  /** For a call whose time ran out inside a group, which stays in the builder. */
  private unchanged(): LogChunk {
    return { batch: new ChangeBatch(), ...this.last, behind: true };
  }
}

async function settlesBy(work: Promise<void>, deadline: number): Promise<boolean> {
  return Promise.race([work.then(() => true), setTimeout(deadline - performance.now(), false, { ref: false })]);
}
