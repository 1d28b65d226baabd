import { Pool } from "tarn";
import { Failure } from "../../schemas/failure.ts";

/** A result row, with each value as the driver gives it. */
export type Row = unknown[];

export type Parameter = string | number | Buffer;

export interface Query {
  text: string;
  parameters?: Parameter[];
}

/** One connection. It never reconnects by itself, so a transaction or a lock cannot vanish unnoticed. */
export interface Session {
  /** Rows in groups of about `GROUP_BYTES`, read no further ahead than that. Leaving early cancels the query. */
  rows(query: Query): AsyncIterable<Row[]>;
  readonly usable: boolean;
  /** Rolls back, and fails a query under way. It never fails or waits for the server. */
  close(): void;
}

export const GROUP_BYTES = 256 * 1024;

/** A query that gives nothing for this long has lost its connection. */
const SILENCE_MILLISECONDS = 300_000;
/** Firewalls forget quiet connections. */
const IDLE_MILLISECONDS = 60_000;

const NO_LIMIT = 2 ** 31 - 1;

/** Why a server refused a query, where the caller can say more than the driver. */
export type Reason = "missing-object" | "denied" | "lock-timeout";

/** An error that the server answered with. All but a missing grant are tried again, with `remedy`. */
export class ServerFailure extends Failure {
  constructor(
    message: string,
    remedy: string,
    readonly code: number,
    readonly reason?: Reason,
  ) {
    super(
      reason === "denied"
        ? { kind: "stop", message, remedy: "Run `tunnel check`, which prints the grants, then `tunnel resume`." }
        : { kind: "retry", message, remedy },
    );
  }
}

export const failedBecause = (error: unknown, ...reasons: Reason[]): error is ServerFailure =>
  error instanceof ServerFailure && reasons.includes(error.reason!);

/** About what a row takes in memory. */
export function rowBytes(row: Row): number {
  let bytes = 32 + row.length * 24;
  for (const value of row) if (typeof value === "string" || Buffer.isBuffer(value)) bytes += value.length;
  return bytes;
}

interface Page {
  rows: Row[];
  bytes: number;
  /** Whether the query had more rows than were taken. */
  cut: boolean;
}

export async function readPage(session: Session, query: Query, maxBytes = Infinity): Promise<Page> {
  const page: Page = { rows: [], bytes: 0, cut: false };
  const watchdog = setTimeout(() => session.close(), SILENCE_MILLISECONDS);
  try {
    for await (const group of session.rows(query)) {
      watchdog.refresh();
      for (const row of group) {
        if (page.bytes >= maxBytes) return { ...page, cut: true };
        page.rows.push(row);
        page.bytes += rowBytes(row);
      }
    }
    return page;
  } finally {
    clearTimeout(watchdog);
  }
}

/** Lends sessions for one short query each. */
export class SessionPool {
  private readonly pool: Pool<{ session: Session; workedAt: number }>;
  private readonly sessions = new Set<Session>();
  /** What cut one connection has probably cut all that have not worked since. */
  private cutAt = 0;
  private closed = false;

  constructor(
    private readonly connect: () => Promise<Session>,
    max: number,
  ) {
    this.pool = new Pool({
      create: async () => ({ session: await this.open(), workedAt: performance.now() }),
      validate: ({ session, workedAt }) => session.usable && workedAt > this.cutAt,
      destroy: ({ session }) => session.close(),
      min: 0,
      max,
      idleTimeoutMillis: IDLE_MILLISECONDS,
      acquireTimeoutMillis: NO_LIMIT,
      createTimeoutMillis: SILENCE_MILLISECONDS,
      propagateCreateError: true,
    });
  }

  /** A session outside the pool's limit, which the caller closes. It ends with the pool at the latest. */
  async open(): Promise<Session> {
    this.refuseIfClosed();
    const session = await this.connect();
    if (this.closed) session.close();
    this.refuseIfClosed();
    for (const other of this.sessions) if (!other.usable) this.sessions.delete(other);
    this.sessions.add(session);
    return session;
  }

  async query<Shape extends Row>(text: string, ...parameters: Parameter[]): Promise<Shape[]> {
    return (await this.page({ text, parameters })).rows as Shape[];
  }

  /** Undefined when the server refuses it for one of the reasons. */
  async queryUnless<Shape extends Row>(reasons: Reason[], text: string, ...parameters: Parameter[]) {
    try {
      return await this.query<Shape>(text, ...parameters);
    } catch (error) {
      if (failedBecause(error, ...reasons)) return undefined;
      throw error;
    }
  }

  async page(query: Query, maxBytes?: number): Promise<Page> {
    this.refuseIfClosed();
    const lent = await this.pool.acquire().promise;
    try {
      const page = await readPage(lent.session, query, maxBytes);
      lent.workedAt = performance.now();
      return page;
    } catch (error) {
      lent.session.close();
      if (!(error instanceof ServerFailure && error.reason)) this.cutAt = performance.now();
      throw error;
    } finally {
      this.pool.release(lent);
    }
  }

  close(): void {
    this.closed = true;
    for (const session of this.sessions) session.close();
    void this.pool.destroy();
  }

  private refuseIfClosed(): void {
    if (this.closed) throw new Error("The connection has been closed.");
  }
}

/** Reads an ordered query in short pages, so that no cursor stays open while the rows wait for a sink. */
export class Pager {
  done = false;
  private last: Row | undefined;
  private limit: number;

  constructor(
    private readonly pool: SessionPool,
    private readonly pageBytes: number,
    private readonly queryAfter: (last: Row | undefined, limit: number) => Query,
  ) {
    this.limit = Math.ceil(pageBytes / 1024);
  }

  async next(): Promise<Row[]> {
    const { rows, bytes, cut } = await this.pool.page(this.queryAfter(this.last, this.limit), this.pageBytes);
    this.done = !cut && rows.length < this.limit;
    if (rows.length > 0) {
      this.last = rows.at(-1);
      // Aim a little low: a page that is cut wastes what the server had sent beyond it.
      this.limit = Math.ceil((0.8 * this.pageBytes * rows.length) / bytes);
    }
    return rows;
  }
}
