import { ChangeBatch } from "../schemas/change.ts";
import type { Position } from "../schemas/position.ts";
import type { LogChunk, LogReader } from "../schemas/source.ts";

const ANSWER_MILLISECONDS = 500;

/** A log that is read by queries, round after round. */
export interface PolledLog {
  chunks(): AsyncGenerator<LogChunk, never>;
  /** After the chunks so far. */
  position(): Position;
  /** Makes a pending step of `chunks` end soon. */
  interrupt(): Promise<void>;
}

/** Keeps one chunk ahead, and answers in time although one query can take minutes. */
export class PollingReader implements LogReader {
  private readonly chunks: AsyncGenerator<LogChunk, never>;
  private ahead: Promise<IteratorResult<LogChunk, never>> | undefined;
  /** What to answer while there is nothing new. */
  private last: Pick<LogChunk, "position" | "watermark" | "behind">;
  private isClosed = false;

  constructor(private readonly log: PolledLog) {
    this.last = { position: log.position(), watermark: 0, behind: true };
    this.chunks = log.chunks();
  }

  async next(): Promise<LogChunk> {
    let timer: NodeJS.Timeout | undefined;
    const silence = new Promise<undefined>((resolve) => (timer = setTimeout(resolve, ANSWER_MILLISECONDS, undefined)));
    const step = await Promise.race([(this.ahead ??= this.chunks.next()), silence]).finally(() => clearTimeout(timer));
    if (this.isClosed) throw new Error("The log reader is closed.");
    if (!step) return { ...this.last, batch: new ChangeBatch() };
    this.ahead = this.chunks.next();
    // Its failure is reported by the next call, if there is one.
    this.ahead.catch(() => {});
    const { position, watermark, behind, ddl } = step.value;
    this.last = { position: ddl?.position ?? position, watermark, behind };
    return step.value;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.log.interrupt();
    // This waits for a pending step, and a dead connection must not hold up the caller.
    this.chunks.return(undefined as never).catch(() => {});
  }
}
