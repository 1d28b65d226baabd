import { setImmediate } from "node:timers/promises";
import { ChangeBatch } from "../../../../schemas/change.ts";
import type { Position } from "../../../../schemas/position.ts";
import type { FollowedTable, LogChunk, LogReader } from "../../../../schemas/source.ts";
import type { Microseconds } from "../../../../schemas/time.ts";
import type { TableName } from "../../../../schemas/table.ts";
import type { Access } from "../access.ts";
import type { Lsn } from "../points.ts";
import type { Identity, Status } from "../server.ts";
import type { Slots } from "../slots.ts";
import { complete } from "./completion.ts";
import { LogConnection } from "./connection.ts";
import { Decoder } from "./decoder.ts";
import { FollowedTables } from "./followed.ts";
import { lostPosition, requireOnLog, stateAt } from "./history.ts";
import type { Message } from "./messages.ts";
import { Watch } from "./watch.ts";

const IDLE_MILLISECONDS = 800;
/** While there is more to read, a chunk is given this long to fill. */
const GATHER_MILLISECONDS = 50;
const LOOK_MILLISECONDS = 25;
const BACKLOG_BYTES = 1024n * 1024n;
/** A commit takes its time a moment before it is in the log, and one that is asynchronous is flushed later still. */
const [COMMIT_MARGIN, CLOCK_MARGIN]: Microseconds[] = [250_000, 1_000_000];
/** A slot that may not be confirmed is replaced this often, so that it holds no old log. */
const RENEWAL_MILLISECONDS = 60_000;
/** A reader this far ahead of the lasting slot keeps its own for a moment, for its successor to begin from. */
const FAR_AHEAD_BYTES = 128n * 1024n * 1024n;
const LINGER_MILLISECONDS = 10_000;

export class PostgresReader implements LogReader {
  private readonly ending = new AbortController();
  private readonly watch: Watch;
  private readonly followed: FollowedTables;
  private readonly decoder: Decoder;
  private log!: LogConnection;
  private readonly ready: LogChunk[] = [];
  private reading: Promise<void> | undefined;
  /** As the last chunk left it. */
  private given: Omit<LogChunk, "batch">;
  private watermark: Microseconds = 0;
  /** The oldest status whose place has not been reached. */
  private awaited: Status | undefined;
  /** One that waits for a sample. */
  private held: Message | undefined;

  static async open(access: Access, slots: Slots, tables: FollowedTable[]): Promise<LogReader> {
    const identity = await access.server.identity(await access.server.status());
    await requireOnLog(access, slots, identity, tables);
    const reader = new PostgresReader(access, slots, identity, tables);
    try {
      await reader.watch.refresh();
      await reader.connect();
    } catch (error) {
      reader.end(error);
      throw error;
    }
    // The server's shutdown waits for its readers, and ends its other sessions first.
    reader.watch
      .run(() => reader.log.passed > reader.watch.sample.status.flushed)
      .catch((error: unknown) => reader.ending.signal.aborted || reader.end(error));
    return reader;
  }

  private constructor(
    private readonly access: Access,
    private readonly slots: Slots,
    private readonly identity: Identity,
    private readonly tables: FollowedTable[],
  ) {
    const start = tables
      .map(({ position }) => position)
      .reduce((one, other) => (this.lsnAt(other) < this.lsnAt(one) ? other : one));
    this.followed = new FollowedTables(tables, identity.lineage, stateAt(start)?.newestTable);
    this.watch = new Watch(access, identity, this.followed.listedIn, this.ending.signal);
    const setting = {
      source: access.source,
      identity,
      looksUpValues: (table: TableName) => !access.keepsHistory(table),
      sample: () => this.watch.sample,
    };
    this.decoder = new Decoder(setting, this.followed, this.lsnAt(start), stateAt(start));
    this.given = { position: { ...start, open: undefined }, watermark: 0, behind: true };
  }

  async next(): Promise<LogChunk> {
    if (this.ready.length === 0) {
      this.ending.signal.throwIfAborted();
      let timer: NodeJS.Timeout | undefined;
      const idle = new Promise((resolve) => (timer = setTimeout(resolve, IDLE_MILLISECONDS)));
      await Promise.race([this.readAhead(), idle]).finally(() => clearTimeout(timer));
    }
    const chunk = this.ready.shift() ?? { ...this.given, batch: new ChangeBatch() };
    if (this.ready.length === 0 && this.ending.signal.aborted && chunk.batch.isEmpty) throw this.ending.signal.reason;
    this.given = { position: chunk.ddl?.position ?? chunk.position, watermark: chunk.watermark, behind: chunk.behind };
    if (this.ready.length === 0 && chunk.behind) void this.readAhead();
    return chunk;
  }

  async close(): Promise<void> {
    if (this.ending.signal.aborted) return;
    this.ending.abort(new Error("The log reader is closed."));
    this.decoder.prepared.close();
    const { log, slots } = this;
    if (log.passed - slots.lastingFrom < FAR_AHEAD_BYTES) log.close();
    else setTimeout(() => log.close(), LINGER_MILLISECONDS).unref();
  }

  private end(reason: unknown): void {
    this.ending.abort(reason);
    this.log?.close();
    this.decoder.prepared.close();
  }

  private lsnAt({ through }: Position): Lsn {
    return this.identity.lineage.lsnOf(through)!;
  }

  private async connect(): Promise<void> {
    const { access, identity, decoder } = this;
    const copy = await this.slots.copy(identity, decoder.through);
    if (copy.from > decoder.through || this.ending.signal.aborted) {
      copy.session.close();
      this.ending.signal.throwIfAborted();
      const lost = this.tables.filter(({ position }) => this.lsnAt(position) < copy.from);
      throw lostPosition(
        access,
        lost,
        `The replication slot ${await access.slot()} no longer holds the sink's position.`,
      );
    }
    this.log?.close();
    this.log = await LogConnection.open(
      access,
      copy,
      decoder.through,
      identity.allowsPrepared && identity.version >= 150000,
    );
  }

  /** A failure ends the reader, and `next` then reports it. */
  private readAhead(): Promise<void> {
    return (this.reading ??= this.read()
      .catch((error: unknown) => void (this.ending.signal.aborted || this.end(error)))
      .finally(() => (this.reading = undefined)));
  }

  private async read(): Promise<void> {
    const { decoder, watch, watermark: earlierWatermark } = this;
    const isUnconfirmed = watch.sample.status.awaitsAnyReader && decoder.isBetweenTransactions;
    if (isUnconfirmed && performance.now() > this.log.openedAt + RENEWAL_MILLISECONDS) await this.connect();
    await setImmediate();
    const isDry = await this.gather();
    const [{ position, through }, gathering] = [decoder, decoder.handOn()];
    const watermark = this.moveWatermark();
    const behind = !isDry || this.isBehind;
    await watch.untilSafe(gathering.commits, through);
    const omitted = await complete(this.access, gathering.batch, gathering.incomplete);
    for (const chunk of gathering.chunks({ position, watermark, behind }, earlierWatermark, omitted)) {
      if (chunk.ddl)
        chunk.ddl.transaction = {
          ...chunk.ddl.transaction,
          time: Math.max(chunk.ddl.transaction.time, earlierWatermark + 1),
        };
      this.ready.push(chunk);
    }
  }

  private get isBehind(): boolean {
    return (
      this.log.passed < this.watch.sample.status.flushed && this.decoder.through < this.watch.sample.status.flushed
    );
  }

  /** Decodes until there is a chunk to give. Says whether that is all that has arrived. */
  private async gather(): Promise<boolean> {
    const { decoder, watch } = this;
    const [began, { through }, { status }] = [performance.now(), decoder, watch.sample];
    for (;;) {
      this.ending.signal.throwIfAborted();
      this.log.mayConfirm = !watch.sample.status.awaitsAnyReader;
      const isLate = performance.now() > began + GATHER_MILLISECONDS;
      const outcome = this.decode(isLate);
      if (outcome === "full") return false;
      if (outcome === "held") {
        await watch.sampleAfter(decoder.open!);
        continue;
      }
      if (decoder.isBetweenTransactions) {
        decoder.idle(this.log.passed);
        const hasNews = decoder.through > through || decoder.gathering.hasStatements || watch.sample.status !== status;
        if (hasNews && (isLate || !this.isBehind)) return true;
      }
      await this.log.wait(LOOK_MILLISECONDS, watch.sample.status.flushed - decoder.through > BACKLOG_BYTES);
    }
  }

  /** Takes the messages that have arrived. If it `isLate`, only up to the end of a transaction that gave rows. */
  private decode(isLate: boolean): "full" | "held" | "dry" {
    const { decoder, log } = this;
    for (;;) {
      const message = this.held ?? decoder.nextReplayed() ?? (decoder.isFull || !log.next() ? undefined : log.message);
      if (!message) return decoder.isFull ? "full" : "dry";
      this.held = decoder.take(message) ? undefined : message;
      if (this.held) return "held";
      if (decoder.isFull || (isLate && !decoder.open && decoder.gathering.batch.count > 0)) return "full";
    }
  }

  private moveWatermark(): Microseconds {
    const { decoder, watch } = this;
    let time = decoder.time - COMMIT_MARGIN;
    for (const status of [this.awaited, watch.sample.status]) {
      if (!status || status.flushed > decoder.through) continue;
      time = Math.max(time, status.clock - (status.isStandby ? COMMIT_MARGIN : CLOCK_MARGIN));
      decoder.prepared.agreeWith(status, status.clock - CLOCK_MARGIN);
      this.awaited = undefined;
    }
    if (watch.sample.status.flushed > decoder.through) this.awaited ??= watch.sample.status;
    for (const prepareTime of decoder.prepared.times.values()) time = Math.min(time, prepareTime - 1);
    // A sink's history is exact up to the watermark at which it leaves a table for a new copy.
    if (this.followed.isInDoubt) return this.watermark;
    return (this.watermark = Math.max(this.watermark, time));
  }
}
