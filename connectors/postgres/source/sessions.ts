import pg from "pg";
import { Pool } from "tarn";
import type { Reach } from "../../../schemas/config/url.ts";
import { Failure } from "../../../schemas/failure.ts";
import { connect } from "../connection.ts";

const MOST_SESSIONS = 4;
/** Short, so that work follows an address to its new server after a failover. */
const SESSION_LIFE_MILLISECONDS = 30_000;
/** A session that is left over from one range of a copy is kept this long for the next. */
const SPARE_MILLISECONDS = 1000;
const ANSWER_MILLISECONDS = 30_000;
export const LONGEST_TIMER_MILLISECONDS = 2 ** 31 - 1;
const TOO_MANY_CONNECTIONS = "53300";
export const DENIED = "42501";

/**
 * No value's text depends on the server's defaults, in a copy or in the log. With `row_security` off, a query that a
 * policy would filter fails. How many digits of `money` follow the point is the one thing that the locale decides.
 */
const SESSION_SQL = `SET search_path = pg_catalog;
  SELECT scale(1::money::numeric) AS "moneyScale", current_setting('server_version_num')::integer AS version;
  SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; SET bytea_output = 'hex';
  SET extra_float_digits = 3; SET lc_monetary = 'C'; SET client_encoding = 'UTF8'; SET row_security = off;
  SET quote_all_identifiers = off; SET default_transaction_isolation = 'read committed'; SET jit = off;
  SET statement_timeout = 0; SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = 0;
  SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('transaction_timeout', 'idle_session_timeout')`;

const AS_PRINTED = { getTypeParser: () => (text: string) => text } as pg.CustomTypesConfig;

export const codeOf = (error: unknown): string | undefined => (error as { code?: string }).code;

export class Session {
  readonly openedAt = performance.now();

  private constructor(
    private readonly client: pg.Client,
    /** As `server_version_num`. */
    readonly version: number,
    readonly moneyScale: number,
  ) {}

  static async open(client: pg.Client): Promise<Session> {
    try {
      const settings = { text: SESSION_SQL, query_timeout: ANSWER_MILLISECONDS };
      const results = (await client.query(settings)) as unknown as pg.QueryResult<Session>[];
      const [{ version, moneyScale }] = results[1].rows;
      return new Session(client, version, moneyScale);
    } catch (error) {
      client.connection.stream.destroy();
      throw error;
    }
  }

  get socket() {
    return this.client.connection.stream;
  }

  /** Its server process, which the driver keeps to cancel queries. */
  get pid(): number {
    return (this.client as unknown as { processID: number }).processID;
  }

  /** A `name` has the server plan it only once. */
  async query<Row>(text: string, values?: unknown[], { name, milliseconds = ANSWER_MILLISECONDS }: QueryOptions = {}) {
    const query = { text, values, name, query_timeout: milliseconds };
    return (await this.client.query(query)).rows as Row[];
  }

  /** Each value as the server prints it. */
  async printed(text: string, values?: unknown[]): Promise<(string | null)[][]> {
    const query = {
      text,
      values,
      rowMode: "array" as const,
      types: AS_PRINTED,
      query_timeout: 10 * ANSWER_MILLISECONDS,
    };
    return (await this.client.query<(string | null)[]>(query)).rows;
  }

  /** Says goodbye without waiting for an answer, so that the server's log shows no broken connection. */
  close(): void {
    if (this.socket.writable) this.socket.write(Buffer.from("X\0\0\0\x04", "latin1"));
    this.socket.destroy();
  }
}

interface QueryOptions {
  name?: string;
  milliseconds?: number;
}

interface Borrowed {
  session: Session;
  release: () => void;
}

/** The sessions of one database. */
export class Sessions {
  private readonly pool = this.newPool(MOST_SESSIONS, SESSION_LIFE_MILLISECONDS);
  /** Copies have a limit of their own, and must never hold up the log's sessions. */
  private readonly copyPool = this.newPool(Infinity, SPARE_MILLISECONDS);
  private readonly opened = new Set<Session>();
  private isClosed = false;

  constructor(
    private readonly settings: Reach,
    private readonly directory: string,
  ) {}

  /** A session outside the pool, which the caller closes. */
  async open(config?: { replication: "database" }): Promise<Session> {
    const session = await Session.open(await connect(this.settings, this.directory, config));
    this.opened.add(session);
    session.socket.once("close", () => this.opened.delete(session));
    if (this.isClosed) session.close();
    return session;
  }

  /** A session that takes the commands of the replication protocol, and SQL with no parameters. */
  async openForReplication(): Promise<Session> {
    try {
      return await this.open({ replication: "database" });
    } catch (error) {
      const remedy = {
        [DENIED]: "Run `ALTER ROLE … REPLICATION` for the url's user. On Amazon RDS, `GRANT rds_replication` to it.",
        [TOO_MANY_CONNECTIONS]: "Raise `max_wal_senders`: each reader of the log takes one.",
      }[codeOf(error) ?? ""];
      throw remedy ? new Failure({ kind: "retry", message: (error as Error).message, remedy }) : error;
    }
  }

  /** Runs `work` on a pooled session. It must ask for no second one. */
  async pooled<Result>(work: (session: Session) => Promise<Result>): Promise<Result> {
    const { session, release } = await this.borrow(this.pool);
    try {
      return await work(session);
    } catch (error) {
      session.close();
      throw error;
    } finally {
      release();
    }
  }

  /** The caller ends the session's transaction, or else closes it, before it calls `release`. */
  forCopy(): Promise<Borrowed> {
    return this.borrow(this.copyPool);
  }

  query<Row>(text: string, values?: unknown[], options?: QueryOptions): Promise<Row[]> {
    return this.pooled((session) => session.query<Row>(text, values, options));
  }

  /** Whether a session that has been silent is busy on the server, rather than cut off. */
  async isWorking({ pid }: Session): Promise<boolean> {
    const working = await this.query(
      `SELECT FROM pg_stat_activity WHERE pid = $1 AND usename = session_user
         AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')`,
      [pid],
    );
    return working.length > 0;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    for (const session of this.opened) session.close();
    // This would wait for a copy that its reader has abandoned.
    void this.copyPool.destroy();
    await this.pool.destroy();
  }

  private async borrow(pool: Pool<Session>): Promise<Borrowed> {
    if (this.isClosed) throw new Error("The source is closed.");
    const session = await pool.acquire().promise;
    return { session, release: () => void pool.release(session) };
  }

  private newPool(max: number, idleTimeoutMillis: number): Pool<Session> {
    return new Pool<Session>({
      min: 0,
      max,
      idleTimeoutMillis,
      create: () => this.open(),
      validate: ({ socket, openedAt }) => socket.writable && performance.now() - openedAt < SESSION_LIFE_MILLISECONDS,
      destroy: (session) => session.close(),
      propagateCreateError: true,
      // Each session notices by itself when it is stuck.
      createTimeoutMillis: LONGEST_TIMER_MILLISECONDS,
      acquireTimeoutMillis: LONGEST_TIMER_MILLISECONDS,
    });
  }
}
