/** The rows of a COPY and the messages of the log, read from the socket itself: the driver would make an object of each. */
import { setTimeout as delay } from "node:timers/promises";
import type { Session, Sessions } from "./sessions.ts";

const [COPY_DATA, ERROR, READY] = Buffer.from("dEZ");
const HEADER_BYTES = 5;
/** The server builds each in one allocation. */
const MOST_MESSAGE_BYTES = 2 ** 30 + HEADER_BYTES;
const MOST_QUEUED_BYTES = 2 * 1024 * 1024;
const SMALL_READ_BYTES = 8 * 1024;
const PILE_MILLISECONDS = 20;
const SILENCE_MILLISECONDS = 10_000;

type Listener = (bytes: Buffer) => void;

/** The answer to one command. After `next`, a message lies in `bytes` from `start` to `end`. */
export class Wire {
  bytes: Buffer = Buffer.alloc(0);
  start = 0;
  end = 0;
  /** The command has ended, and the driver has the session back. */
  isDone = false;
  private readonly queue: Buffer[] = [];
  private queuedBytes = 0;
  /** Since the last `waitForMany`. */
  private takenBytes = 0;
  private failure: Error | undefined;
  private wake: (() => void) | undefined;
  private silentMilliseconds = 0;
  private readonly driver: Listener[];

  constructor(
    private readonly sessions: Sessions,
    readonly session: Session,
    command: string,
    private readonly mostQueuedBytes = MOST_QUEUED_BYTES,
  ) {
    const { socket } = session;
    this.driver = socket.listeners("data") as Listener[];
    socket.removeAllListeners("data").on("data", this.take).on("close", this.lose);
    if (socket.destroyed) this.lose();
    this.send("Q", Buffer.from(`${command}\0`));
  }

  send(type: "Q" | "d", body: Buffer): void {
    const message = Buffer.concat([Buffer.from(`${type}\0\0\0\0`), body]);
    message.writeUInt32BE(message.length - 1, 1);
    if (this.session.socket.writable) this.session.socket.write(message);
  }

  /** False when no whole message has arrived. */
  next(): boolean {
    while (this.has(HEADER_BYTES)) {
      const length = 1 + this.bytes.readUInt32BE(this.end + 1);
      if (length < HEADER_BYTES) throw new Error("PostgreSQL sent a damaged message.");
      if (length > MOST_MESSAGE_BYTES) throw new Error("PostgreSQL sent a damaged message, which claims over 1 GB.");
      if (!this.has(length)) return false;
      const type = this.bytes[this.end];
      this.start = this.end + HEADER_BYTES;
      this.end += length;
      if (type === COPY_DATA) return true;
      if (type === ERROR) throw serverError(this.bytes.toString("utf8", this.start, this.end));
      if (type === READY) return this.finish();
    }
    return false;
  }

  /** Resolves when more has arrived, or after that long. Fails if the connection is lost. */
  async wait(milliseconds = 1000): Promise<void> {
    if (this.failure) throw this.failure;
    const timer = setTimeout(() => {
      this.silentMilliseconds += milliseconds;
      this.wake?.();
    }, milliseconds);
    await new Promise<void>((resolve) => (this.wake = resolve));
    clearTimeout(timer);
    if (this.silentMilliseconds < SILENCE_MILLISECONDS) return;
    const isWorking = await this.sessions.isWorking(this.session);
    if (!isWorking && this.silentMilliseconds > 0) throw new Error("The connection to PostgreSQL has fallen silent.");
    this.silentMilliseconds = 0;
  }

  /**
   * For a backlog. The server sends each message of its log by itself, and waking a reader for each costs it a third
   * of its time. So after a small read, they are left to pile up.
   */
  async waitForMany(milliseconds?: number): Promise<void> {
    const isSmall = this.takenBytes < SMALL_READ_BYTES;
    this.takenBytes = 0;
    if (isSmall) {
      this.session.socket.pause();
      await delay(PILE_MILLISECONDS);
      this.session.socket.resume();
    }
    if (this.takenBytes === 0) await this.wait(milliseconds);
  }

  /** Whether this many bytes follow the last message. If so, they are in `bytes`. */
  private has(length: number): boolean {
    const left = this.bytes.length - this.end;
    if (left >= length) return true;
    if (this.isDone) return false;
    if (this.queuedBytes < Math.max(length, this.mostQueuedBytes)) this.session.socket.resume();
    if (left + this.queuedBytes < length) return false;
    // Only a message that spans two reads of the socket is copied.
    const parts = left > 0 ? [this.bytes.subarray(this.end)] : [];
    for (let missing = length - left; missing > 0; missing -= parts.at(-1)!.length) {
      const [first] = this.queue;
      if (parts.length > 0 && first.length > missing) this.queue[0] = first.subarray(missing);
      else this.queue.shift();
      parts.push(parts.length > 0 ? first.subarray(0, missing) : first);
      this.queuedBytes -= parts.at(-1)!.length;
    }
    this.bytes = parts.length > 1 ? Buffer.concat(parts) : parts[0];
    this.end = 0;
    return true;
  }

  private finish(): false {
    const { socket } = this.session;
    socket.off("data", this.take).off("close", this.lose);
    for (const listener of this.driver) socket.on("data", listener);
    socket.resume();
    this.isDone = true;
    return false;
  }

  private readonly take = (bytes: Buffer): void => {
    this.queue.push(bytes);
    this.takenBytes += bytes.length;
    this.silentMilliseconds = 0;
    if ((this.queuedBytes += bytes.length) >= this.mostQueuedBytes) this.session.socket.pause();
    this.wake?.();
  };

  private readonly lose = (): void => {
    this.failure = new Error("The connection to PostgreSQL was lost.");
    this.wake?.();
  };
}

/** Only the code and the message: the details may hold a row's values. */
function serverError(text: string): Error {
  const fields = new Map(text.split("\0").map((field) => [field[0], field.slice(1)]));
  return Object.assign(new Error(fields.get("M")), { code: fields.get("C") });
}
