import { isIP } from "node:net";
import sql from "mssql";
import type { SqlserverSettings } from "../../schemas/config/sqlserver.ts";
import { type Address, addressOf } from "../../schemas/config/url.ts";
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
import { loadTls } from "../tls.ts";

/** Errors whose text names objects only. Others, such as a failed conversion or a duplicate key, quote values. */
const QUOTABLE = new Set([
  207, 208, 229, 230, 262, 297, 300, 515, 547, 916, 1088, 1205, 1222, 1919, 2714, 2760, 3701, 3906, 3952, 3961, 4902,
  5074, 9002,
]);
const REASONS = new Map<number, Reason>([
  ...[207, 208, 3961].map((number) => [number, "missing-object"] as const),
  ...[229, 230, 262, 297, 300, 916].map((number) => [number, "denied"] as const),
  [1222, "lock-timeout"],
]);

function translate(error: unknown): Error {
  const { number, code, precedingErrors } = error as { number?: number; code?: string; precedingErrors?: unknown[] };
  // The first error is the cause. Those after it say that the statement was ended.
  if (precedingErrors?.length) return translate(precedingErrors[0]);
  if (typeof number !== "number") {
    const message = `SQL Server: ${code === "EPARAM" ? "the driver refused a value." : messageOf(error)}`;
    const remedy =
      code === "ELOGIN"
        ? "Check the user, the password and the database in the connection's url."
        : "Check the host and the port, and that `tls` trusts the server's certificate. It is tried again.";
    // A database that is starting or failing over refuses logins too.
    return new Failure({ kind: "retry", message, remedy });
  }
  const message = `SQL Server error ${number}${QUOTABLE.has(number) ? `: ${messageOf(error)}` : "."}`;
  const remedy = `It is tried again. If it lasts, look up ${number} in sys.messages.`;
  return new ServerFailure(message, remedy, number, REASONS.get(number));
}

function configOf(address: Address<"sqlserver">, directory: string): sql.config {
  const { host, port, user, password, database, tls } = address;
  const { rejectUnauthorized, ...cryptoCredentialsDetails } = loadTls(tls, directory) ?? {};
  const [, domain, account = user] = /^(.+)\\(.+)$/.exec(user) ?? [];
  return {
    server: host,
    port: port ?? 1433,
    domain,
    user: account,
    password,
    database,
    requestTimeout: 0,
    arrayRowMode: true,
    options: {
      appName: address.applicationName ?? "data-tunnel",
      encrypt: address.strict ? "strict" : tls.mode !== "off",
      trustServerCertificate: !rejectUnauthorized,
      // The driver gives Node the host as the name to ask for, which must not be an IP address.
      serverName: address.certificateName ?? (isIP(host) && !rejectUnauthorized ? "sqlserver" : undefined),
      multiSubnetFailover: address.multiSubnetFailover,
      readOnlyIntent: address.readOnly,
      connectTimeout: address.connectMilliseconds,
      cryptoCredentialsDetails,
      packetSize: 16_383,
      abortTransactionOnError: true,
    },
  };
}

/** Not a public interface of the driver. */
interface Login {
  messageIo: { tlsNegotiationComplete: boolean };
  sendLogin7Packet(): void;
}

export async function isEncrypted(settings: SqlserverSettings, directory: string): Promise<boolean> {
  const session = await SqlserverSession.open(settings, directory);
  session.close();
  return session.encrypted;
}

/**
 * One connection. `mssql` offers only pools, which replace a lost connection silently and close only when every
 * request has ended, so this holds a pool of one and the connection inside it.
 */
export class SqlserverSession implements Session {
  usable = true;
  encrypted = false;
  private readonly pool: sql.ConnectionPool;
  private connection: sql.Connection | undefined;
  private pinned = false;

  private constructor(address: Address<"sqlserver">, directory: string) {
    this.pool = new sql.ConnectionPool({
      ...configOf(address, directory),
      pool: { min: 1, max: 1 },
      validateConnection: false,
      beforeConnect: (connection) => {
        if (this.pinned) connection.close();
        else this.connection = connection;
        this.guardLogin(connection as unknown as Login, address);
      },
    });
    this.pool.on("error", () => this.close());
  }

  static async open(settings: SqlserverSettings, directory: string): Promise<SqlserverSession> {
    const session = new SqlserverSession(addressOf("sqlserver", settings), directory);
    await session.attempt(() => session.pool.connect());
    try {
      await session.run({ text: "SET DEADLOCK_PRIORITY LOW" });
    } catch (error) {
      session.close();
      throw error;
    }
    session.pinned = true;
    session.connection!.once("end", () => session.close());
    return session;
  }

  /** For statements whose results are small. */
  async run<Shape extends Row>(query: Query): Promise<{ rows: Shape[]; affected: number[] }> {
    const { recordset, rowsAffected } = await this.attempt(() => send(this.pool.request(), query));
    return { rows: (recordset ?? []) as unknown as Shape[], affected: rowsAffected };
  }

  async bulk(table: sql.Table): Promise<void> {
    await this.attempt(() => this.pool.request().bulk(table, { keepNulls: true }));
  }

  async *rows(query: Query): AsyncGenerator<Row[]> {
    const request = this.pool.request();
    request.stream = true;
    let group: Row[] = [];
    let bytes = 0;
    let ended = false;
    let failure: unknown;
    let wake = () => {};
    request.on("error", (error) => (failure ??= error));
    request.on("row", (row: Row) => {
      group.push(row);
      if ((bytes += rowBytes(row)) < GROUP_BYTES) return;
      request.pause();
      wake();
    });
    const finished = this.attempt(async () => {
      await send(request, query);
      if (failure) throw failure;
    });
    const settled = finished
      .catch(() => {})
      .then(() => {
        ended = true;
        wake();
      });
    try {
      while (!ended) {
        if (bytes < GROUP_BYTES) await new Promise<void>((resolve) => (wake = resolve));
        if (ended) break;
        const full = group;
        [group, bytes] = [[], 0];
        request.resume();
        yield full;
      }
      await finished;
      if (group.length > 0) yield group;
    } finally {
      if (!ended) {
        request.removeAllListeners("row");
        request.cancel();
        request.resume();
        await settled;
      }
    }
  }

  close(): void {
    if (!this.usable) return;
    this.usable = false;
    this.pool.close().catch(() => {});
    this.connection?.close();
  }

  /** Even when told to encrypt, the driver logs in in clear text if the server's first answer declines TLS. */
  private guardLogin(connection: Login, { tls, strict }: Address<"sqlserver">): void {
    const prototype = Object.getPrototypeOf(connection) as Login;
    connection.sendLogin7Packet = () => {
      this.encrypted = strict || connection.messageIo.tlsNegotiationComplete;
      if (!this.encrypted && tls.mode !== "off" && tls.mode !== "preferred") throw new Error("it does not offer TLS.");
      prototype.sendLogin7Packet.call(connection);
    };
  }

  private async attempt<Result>(work: () => Promise<Result>): Promise<Result> {
    if (!this.usable) throw new Error("The connection to SQL Server has ended.");
    try {
      return await work();
    } catch (error) {
      throw translate(error);
    }
  }
}

/** A batch keeps its settings, transaction and temporary tables. A query with parameters runs in a scope of its own. */
function send(request: sql.Request, { text, parameters = [] }: Query) {
  parameters.forEach((value, index) => request.input(`p${index}`, typeOf(value), value));
  return parameters.length > 0 ? request.query(text) : request.batch(text);
}

/** Fixed sizes, so that the server reuses its plans. */
function typeOf(value: string | number | Buffer) {
  if (typeof value === "number") return sql.Int();
  if (typeof value === "string") return sql.NVarChar(value.length > 4000 ? sql.MAX : 4000);
  return sql.VarBinary(8000);
}
