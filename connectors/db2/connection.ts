import { resolve } from "node:path";
import type { Db2Settings } from "../../schemas/config/db2.ts";
import { addressOf } from "../../schemas/config/url.ts";
import { Failure, messageOf } from "../../schemas/failure.ts";
import {
  GROUP_BYTES,
  type Query,
  type Reason,
  type Row,
  rowBytes,
  ServerFailure,
  type Session,
} from "../capture/session.ts";
import { type Cursor, type Database, loadDriver } from "./driver.ts";

const FETCH_ARRAY = 3;

/** Errors whose text names objects only. Others can quote values. */
const QUOTABLE = new Set([204, 206, 551, 552, 668, 911, 1224, 1598, 30061, 30081, 30082, 30108]);
const REASONS = new Map<number, Reason>([
  [204, "missing-object"],
  [206, "missing-object"],
  [551, "denied"],
  [552, "denied"],
  [911, "lock-timeout"],
]);
const REMEDIES = new Map([
  [668, "The table is being loaded or needs a REORG. It is tried again."],
  [30061, "Check the database in the connection's url."],
  [30081, "Check the host, the port and `tls`. It is tried again."],
  [30082, "Check the user and the password in the connection's url."],
]);

/** The driver's errors are sometimes plain objects. */
function translate(error: unknown): Error {
  const { sqlcode, message = messageOf(error) } = error as { sqlcode?: number; message?: string };
  const code = Math.abs(sqlcode || Number(/\bSQL(\d{4,5})N\b/.exec(message)?.[1] ?? 0));
  const remedy = REMEDIES.get(code) ?? "It is tried again. If it lasts, run `tunnel check`.";
  const text = code === 0 || QUOTABLE.has(code) ? `Db2: ${message.trim()}` : `Db2 error SQLCODE -${code}.`;
  return new ServerFailure(text, remedy, code, REASONS.get(code));
}

export function connectionString(settings: Db2Settings, directory: string): string {
  const { host, port, user, password, database, tls } = addressOf("db2", settings);
  const { mode, ca, cert, key } = tls;
  if (cert || key || mode === "required") {
    throw new Failure({
      kind: "stop",
      message: "IBM's client takes no PEM client certificate, and always checks the server's.",
      remedy: "Leave only `ca` in the connection's `tls`.",
    });
  }
  const fields = Object.entries({
    DATABASE: database,
    HOSTNAME: host,
    PORT: String(port ?? 50000),
    PROTOCOL: "TCPIP",
    // Otherwise the driver takes a warning, such as that a query is complex, for an error.
    IgnoreWarnings: "1",
    UID: user,
    PWD: password,
    ...(mode !== "off" && { SECURITY: "SSL", SSLClientHostnameValidation: mode === "verify-full" ? "Basic" : "OFF" }),
    ...(ca && { SSLServerCertificate: resolve(directory, ca) }),
  });
  const [unsafe] = fields.find(([, value]) => /[;\0]|^\{/.test(value)) ?? [];
  if (!unsafe) return fields.map(([name, value]) => `${name}=${value};`).join("");
  throw new Failure({
    kind: "stop",
    message: `The Db2 connection's ${unsafe} holds a semicolon or starts with a brace, which IBM's client would misread.`,
    remedy: "Use one without.",
  });
}

/** One connection, which commits after each statement until `begin`. */
export class Db2Session implements Session {
  usable = true;
  private inTransaction = false;
  private cursor: Cursor | null = null;
  /** Fails the call that the driver is working on. Absent when there is none. */
  private abandon: ((error: Error) => void) | undefined;

  private constructor(private readonly database: Database) {}

  static async open(settings: Db2Settings, directory: string): Promise<Db2Session> {
    const text = connectionString(settings, directory);
    const connectTimeout = (addressOf("db2", settings).connectMilliseconds ?? 15_000) / 1000;
    const driver = await loadDriver();
    return new Promise((resolve, reject) =>
      driver.open(text, { fetchMode: FETCH_ARRAY, connectTimeout }, (error, database) =>
        error ? reject(translate(error)) : resolve(new Db2Session(database)),
      ),
    );
  }

  async begin(): Promise<void> {
    if (this.inTransaction) return;
    this.inTransaction = true;
    await this.call<void>((done) => this.database.beginTransaction(done));
  }

  async end(outcome: "commit" | "rollback"): Promise<void> {
    await this.call<void>((done) => this.database[`${outcome}Transaction`](done));
    this.inTransaction = false;
  }

  async execute(text: string): Promise<void> {
    await this.start({ text });
    this.closeCursor();
  }

  async *rows(query: Query): AsyncGenerator<Row[]> {
    await this.start(query);
    try {
      for (let ended = false; !ended;) {
        const group: Row[] = [];
        ended = await this.call<boolean>((done) => fetchGroup(this.cursor!, group, 0, done));
        if (group.length > 0) yield group;
      }
    } finally {
      if (this.usable) this.closeCursor();
    }
  }

  close(): void {
    if (!this.usable) return;
    this.usable = false;
    // A handle must not be freed under a call that uses it, so that call's end does it.
    if (this.abandon) this.abandon(ended());
    else this.release();
  }

  private start({ text, parameters = [] }: Query): Promise<void> {
    return this.call<void>((done) =>
      this.database.queryResult(text, parameters, (error, cursor) => {
        this.cursor = cursor;
        done(error);
      }),
    );
  }

  private call<Result>(work: (done: (error: unknown, result: Result) => void) => void): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (!this.usable) return reject(ended());
      this.abandon = reject;
      work((error, result) => {
        this.abandon = undefined;
        if (!this.usable) this.release();
        else if (error) reject(translate(error));
        else resolve(result);
      });
    });
  }

  private closeCursor(): void {
    try {
      this.cursor?.closeSync();
    } catch {
      // Its connection is lost, which the next call reports.
    }
    this.cursor = null;
  }

  private release(): void {
    this.closeCursor();
    const disconnect = () => this.database.close(() => {});
    if (this.inTransaction) this.database.rollbackTransaction(disconnect);
    else disconnect();
  }
}

const ended = (): Error => new Error("The connection to Db2 has ended.");

function fetchGroup(cursor: Cursor, group: Row[], bytes: number, done: (error: unknown, ended: boolean) => void): void {
  cursor.fetch((error, row) => {
    if (error || !row) return done(error, true);
    group.push(row);
    const total = bytes + rowBytes(row);
    if (total < GROUP_BYTES) fetchGroup(cursor, group, total, done);
    else done(undefined, false);
  });
}
