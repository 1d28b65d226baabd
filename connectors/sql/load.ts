import { PassThrough } from "node:stream";
import type { Connection } from "./database.ts";
import { concerning } from "./failures.ts";
import type { PreparedTarget } from "./prepared-target.ts";
import type { Rows } from "./rows.ts";

/** A statement that went on waiting for rows would pass for a silent connection. */
const LONGEST_MILLISECONDS = 5000;

/** One statement that takes a copy's rows as they come, so that the server does not idle and the worker holds few. */
export class Load {
  /** Gives the connection back once the statement has ended, or fails as that did. */
  readonly done: Promise<Connection>;
  private readonly pieces = new PassThrough({ objectMode: true, highWaterMark: 1 });
  private readonly timer = setTimeout(() => this.end(), LONGEST_MILLISECONDS).unref();

  constructor(
    connection: Connection,
    private readonly target: PreparedTarget,
  ) {
    const load = () => connection.session.load!(target.table, this.pieces);
    this.done = concerning(connection, target.target, load).then(() => connection);
  }

  takes(target: PreparedTarget): boolean {
    return target === this.target && this.pieces.writable;
  }

  /** Resolves when the rows before these have been sent. */
  async add(rows: Rows): Promise<void> {
    await Promise.race([new Promise((resolve) => this.pieces.write(rows, resolve)), this.done]);
  }

  end(): void {
    clearTimeout(this.timer);
    if (this.pieces.writable) this.pieces.end();
  }
}
