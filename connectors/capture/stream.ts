import { setTimeout as sleep } from "node:timers/promises";
import type { ChangeBatch } from "../../schemas/change.ts";
import type { Position } from "../../schemas/position.ts";
import type { LogChunk } from "../../schemas/source.ts";
import type { TableDefinition } from "../../schemas/table.ts";
import type { Microseconds } from "../../schemas/time.ts";
import { greatest } from "../bigints.ts";
import type { PolledLog } from "../polling-reader.ts";
import { readChanges } from "./changes.ts";
import type { FollowedTables } from "./followed.ts";
import { type CaptureLog, COMMIT_MARGIN } from "./log.ts";
import { afterDdlOf, afterRowsOf, commitAt, commitOf, type Place, type Point } from "./points.ts";
import type { Commit } from "./server.ts";
import type { Watch } from "./watch.ts";

/** Polls the change tables in rounds. Each round reads every table up to one commit. */
export class CaptureStream implements PolledLog {
  private readonly closing = new AbortController();
  private place: Place;
  private watermark: Microseconds = 0;

  constructor(
    private readonly log: CaptureLog,
    private readonly tables: FollowedTables,
    private readonly watch: Watch,
    private readonly start: Point,
  ) {
    this.place = start.place;
  }

  async *chunks(): AsyncGenerator<LogChunk, never> {
    for (;;) {
      const behind = yield* this.round();
      if (!behind) await sleep(this.log.settings.pollMilliseconds, undefined, this.closing);
    }
  }

  position(): Position {
    return this.log.position(this.start.log, this.place, this.knownTime);
  }

  async interrupt(): Promise<void> {
    this.closing.abort();
  }

  private async *round(): AsyncGenerator<LogChunk, boolean> {
    const { log, tables } = this;
    const progress = await log.progress();
    await tables.verifyLog(progress, this.place, this.knownTime);
    // Listed after the progress, so that a change table that begins within the round is among them.
    const captures = await tables.verify(this.place);
    this.watch.keep(tables.definitions, progress);
    const from = commitAt(this.place);
    const captured = progress.captured ?? from;
    const commits = await log.commits(progress, from, captured);
    const ddl = await tables.nextDdl(captures, this.place, commits.through, captured);
    const through = ddl ? ddl.commit - 1n : commits.through;
    const timeAt = (commit: Commit) =>
      commits.times.get([...commits.times.keys()].findLast((hex) => commitOf(hex) <= commit) ?? "");

    const parts = readChanges(log, tables.readable, from, through, (commit, hex) =>
      log.transaction(commit, commits.times.get(hex) ?? timeAt(commit) ?? this.knownTime, hex),
    );
    let batch: ChangeBatch<TableDefinition>;
    for (;;) {
      const part = await parts.next().catch(async (error) => {
        // If cleanup or DDL is the cause, say that instead.
        await tables.verify(this.place);
        throw error;
      });
      if (through > from) await tables.verify(this.place);
      if (part.done) {
        batch = part.value;
        break;
      }
      const transaction = part.value.through;
      if (transaction) this.advance(BigInt(transaction.seqno), transaction.time);
      const position = transaction && this.position();
      yield { batch: part.value.batch, position, watermark: this.watermark, behind: true };
    }

    const behind = ddl !== undefined || through < captured;
    this.advance(through, behind || progress.captured === undefined ? timeAt(through) : progress.settled);
    const chunk: LogChunk = { batch, position: this.position(), watermark: this.watermark, behind };
    if (ddl) {
      this.place = afterDdlOf(ddl.commit);
      // A drop or a rename has no commit of its own here, and counts from when it was noticed.
      const time = ddl.commit > captured ? progress.now : (timeAt(ddl.commit) ?? this.knownTime);
      chunk.ddl = { ...(await ddl.apply()), transaction: log.transaction(ddl.commit, time), position: this.position() };
    } else {
      const effects = tables.store(this.watch.takeUnstored());
      const [transaction, position] = [log.transaction(through, this.knownTime), this.position()];
      if (effects.length > 0) chunk.ddl = { statement: "", schema: "", named: [], effects, transaction, position };
    }
    yield chunk;
    return behind;
  }

  private advance(commit: Commit, time: Microseconds = 0): void {
    this.place = greatest(this.place, afterRowsOf(commit));
    const margin = COMMIT_MARGIN + this.log.server.clockResolutionMilliseconds * 1000;
    this.watermark = Math.max(this.watermark, time - margin);
  }

  private get knownTime(): Microseconds {
    return Math.max(this.watermark, this.start.time ?? 0);
  }
}
