import { generateKeyPairSync } from "node:crypto";
import { resolve } from "node:path";
import oracledb, { type BindParameters, type Connection, type ExecuteOptions } from "oracledb";
import type { OracleSettings } from "../../schemas/config/oracle.ts";
import { addressOf } from "../../schemas/config/url.ts";
import { Failure } from "../../schemas/failure.ts";
import type { TableName } from "../../schemas/table.ts";
import { loadTls, type TlsOptions } from "../tls.ts";
import { explained } from "./errors.ts";

export const DATE_FORMAT = "SYYYY-MM-DD HH24:MI:SS";
export const TIMESTAMP_FORMAT = `${DATE_FORMAT}.FF9`;
export const ZONED_FORMAT = `${TIMESTAMP_FORMAT} TZH:TZM`;

/**
 * LogMiner prints values by the reader's settings, and key ranges must sort as the key's index does.
 * The calendar comes first, since setting it resets the formats.
 */
const SESSION_SETTINGS = `ALTER SESSION SET NLS_CALENDAR = 'GREGORIAN' NLS_DATE_FORMAT = '${DATE_FORMAT}' NLS_TIMESTAMP_FORMAT = '${TIMESTAMP_FORMAT}'
  NLS_TIMESTAMP_TZ_FORMAT = '${ZONED_FORMAT}' NLS_NUMERIC_CHARACTERS = '.,'
  NLS_SORT = 'BINARY' NLS_COMP = 'BINARY' TIME_ZONE = '+00:00'`;

/** No Oracle name can hold a double quote, so the server refuses the doubled one. */
export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export const quoteTable = ({ schema, table }: TableName): string => `${quoteName(schema)}.${quoteName(table)}`;

export const majorVersion = (connection: Connection): number => Math.floor(connection.oracleServerVersion / 1e8);

async function prepare(connection: Connection): Promise<void> {
  await connection.execute(SESSION_SETTINGS);
  // Redo holds the changes of rows that in-database archiving hides from a query.
  if (majorVersion(connection) >= 12) await connection.execute("ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ALL");
}

/** The most items that an IN list may have. */
export const IN_LIST_ITEMS = 1000;

const FETCH_OPTIONS: ExecuteOptions = {
  outFormat: oracledb.OUT_FORMAT_ARRAY,
  fetchTypeHandler({ dbType }) {
    if (dbType === oracledb.DB_TYPE_CLOB || dbType === oracledb.DB_TYPE_NCLOB) return { type: oracledb.STRING };
    return dbType === oracledb.DB_TYPE_BLOB ? { type: oracledb.BUFFER } : undefined;
  },
};

export async function query<Row>(connection: Connection, sql: string, binds: BindParameters = {}): Promise<Row[]> {
  return (await connection.execute<Row>(sql, binds, { ...FETCH_OPTIONS, fetchArraySize: 1000 })).rows ?? [];
}

/** The rows of a query, one round trip at a time. */
export async function* fetches<Row>(connection: Connection, sql: string, binds: BindParameters, size: number) {
  const options = { ...FETCH_OPTIONS, resultSet: true, fetchArraySize: size, prefetchRows: 0 };
  const resultSet = (await connection.execute<Row>(sql, binds, options)).resultSet!;
  try {
    for (let rows = await resultSet.getRows(size); rows.length > 0; rows = await resultSet.getRows(size)) yield rows;
  } finally {
    await resultSet.close().catch(() => {});
  }
}

/** Interrupts the running call, and rolls back. It never fails. */
export async function abandon(connection: Connection): Promise<void> {
  await connection.break().catch(() => {});
  await connection.close().catch(() => {});
}

/** The connections to one service. */
export class Database {
  private pool?: Promise<oracledb.Pool>;

  constructor(
    private readonly settings: OracleSettings,
    private readonly directory: string,
  ) {}

  /** A connection outside the pool, in the service's container unless another is named. */
  async connect(container?: string): Promise<Connection> {
    let connection: Connection | undefined;
    try {
      connection = await oracledb.getConnection(this.attributes());
      if (container) await connection.execute(`ALTER SESSION SET CONTAINER = ${quoteName(container)}`);
      await prepare(connection);
      return connection;
    } catch (error) {
      await connection?.close().catch(() => {});
      throw explained(error);
    }
  }

  async use<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    const connection = await this.borrow();
    try {
      return await work(connection);
    } catch (error) {
      throw explained(error);
    } finally {
      await connection.close().catch(() => {});
    }
  }

  /** Like `use`, for as long as the caller iterates. */
  async *stream<Item>(work: (connection: Connection) => AsyncIterable<Item>): AsyncIterable<Item> {
    const connection = await this.borrow();
    try {
      yield* work(connection);
    } catch (error) {
      throw explained(error);
    } finally {
      await connection.close().catch(() => {});
    }
  }

  async close(): Promise<void> {
    const { pool } = this;
    this.pool = undefined;
    await pool?.then((opened) => opened.close(0)).catch(() => {});
  }

  private async borrow(): Promise<Connection> {
    try {
      this.pool ??= this.createPool();
      return await (await this.pool).getConnection();
    } catch (error) {
      throw explained(error);
    }
  }

  private createPool(): Promise<oracledb.Pool> {
    const pool = oracledb.createPool({
      ...this.attributes(),
      poolMin: 0,
      // Callers bound their own concurrency.
      poolMax: 256,
      sessionCallback: (connection, _tag, done) => void prepare(connection).then(() => done(), done),
    });
    pool.catch(() => (this.pool = undefined));
    return pool;
  }

  private attributes() {
    const { thick } = this.settings;
    if (thick) oracledb.initOracleClient(thick === true ? {} : { libDir: resolve(this.directory, thick.libDir) });
    const address = addressOf("oracle", this.settings);
    const { host, port = 1521, user, password, database, serverDn, wallet, connectMilliseconds } = address;
    const tls = loadTls(address.tls, this.directory);
    const walletContent = tls && walletOf(tls);
    if (walletContent && (thick || wallet)) {
      throw new Failure({
        kind: "stop",
        message: "With `thick` or wallet_location, Oracle's client does not read the PEM files of `tls`.",
        remedy: "Put the certificates in a wallet, and name only that, with ?wallet_location=FOLDER in the url.",
      });
    }
    const matchesName = address.tls.mode === "verify-full";
    const walletLocation = wallet && resolve(this.directory, wallet);
    // Thick mode reads these only from the descriptor.
    const security = [
      `(SSL_SERVER_DN_MATCH=${matchesName ? "YES" : "NO"})`,
      serverDn && `(SSL_SERVER_CERT_DN="${serverDn}")`,
      walletLocation && `(MY_WALLET_DIRECTORY="${walletLocation}")`,
    ];
    const description = [
      // Keep-alive probes find a dead peer during a long LogMiner fetch.
      "(EXPIRE_TIME=1)",
      connectMilliseconds && `(CONNECT_TIMEOUT=${connectMilliseconds / 1000})`,
      `(ADDRESS=(PROTOCOL=${tls ? "TCPS" : "TCP"})(HOST=${host})(PORT=${port}))`,
      `(CONNECT_DATA=(SERVICE_NAME=${database}))`,
      tls && `(SECURITY=${security.join("")})`,
    ];
    return { user, password, connectString: `(DESCRIPTION=${description.join("")})`, walletContent };
  }
}

/**
 * The thin driver reads one text as the authorities, the client's certificate and its key, and fails without a key.
 * A key of a kind that no Oracle certificate has pairs with none, so the client then presents no certificate.
 */
function walletOf({ ca, cert, key }: TlsOptions): string | undefined {
  if (!ca && !cert) return undefined;
  const unused = () => generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "pem" });
  return [key ?? unused(), cert, ca].join("\n");
}
