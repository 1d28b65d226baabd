import { Pool } from "tarn";
import { type HiveSettings, isOnS3 } from "../../../schemas/config/warehouse.ts";
import { addressText } from "../../../schemas/config/hive-url.ts";
import { type HiveServer, HiveServers } from "../hadoop/hive-servers.ts";
import { allRows, type ColumnarFormat, type Dataset, type Engine, type Query, type Row } from "./engine.ts";
import { HiveDialect } from "./hive-dialect.ts";
import { HiveSession, Patience } from "./hive-session.ts";

/** A session that has run a job holds a container of the cluster. */
const IDLE_MILLISECONDS = 60_000;
const MOST_SESSIONS = 32;
const ASK_AGAIN_MILLISECONDS = 60_000;
/** The longest that a timer can be set to. A session is waited for until one is free. */
const FOR_EVER = 2 ** 31 - 1;

export class HiveEngine implements Engine {
  readonly dialect: HiveDialect;
  readonly columnarFormat: ColumnarFormat;
  private readonly sessions: Pool<HiveSession>;
  private readonly inUse = new Set<HiveSession>();
  private readonly servers: HiveServers;
  private readonly patience = new Patience();
  private lastServer?: string;
  private readonly isOnS3: boolean;
  private closed = false;
  private zoneAnswer?: Promise<boolean>;
  private askZoneAgainAt = Infinity;

  constructor(settings: HiveSettings, directory: string) {
    this.servers = new HiveServers(settings, directory);
    this.sessions = new Pool({
      create: () => this.openSession(),
      validate: ({ isAlive }) => isAlive,
      destroy: (session) => session.close(),
      min: 0,
      max: MOST_SESSIONS,
      idleTimeoutMillis: IDLE_MILLISECONDS,
      acquireTimeoutMillis: FOR_EVER,
      createTimeoutMillis: FOR_EVER,
      propagateCreateError: true,
    });
    this.isOnS3 = isOnS3(settings);
    this.dialect = new HiveDialect(settings.path);
    this.columnarFormat = settings.fileFormat;
  }

  async ping(): Promise<void> {
    await allRows(this.query({ sql: "SHOW DATABASES LIKE 'default'" }));
  }

  /** A Hive that cannot be asked counts as one that does, which costs only room. Only the first try is waited for. */
  skipsHours(): Promise<boolean> {
    if (performance.now() >= this.askZoneAgainAt)
      void this.askZone().then((answer) => (this.zoneAnswer = Promise.resolve(answer)));
    return (this.zoneAnswer ??= this.askZone());
  }

  async *query({ sql, datasets = [], database }: Query, signal?: AbortSignal): AsyncIterable<Row[]> {
    if (this.closed) throw new Error("The connection to Hive was closed.");
    const session = await this.sessions.acquire().promise;
    this.inUse.add(session);
    let reusable = false;
    try {
      if (database) await allRows(session.run(`USE ${this.dialect.name(database)}`));
      for (const dataset of datasets) await allRows(session.run(this.dialect.mount(dataset)));
      yield* session.run(sql, signal);
      for (const dataset of datasets) await allRows(session.run(`DROP TABLE ${this.dialect.dataset(dataset)}`));
      reusable = true;
    } finally {
      this.inUse.delete(session);
      if (!reusable) await session.close();
      this.sessions.release(session);
    }
  }

  async write(dataset: Dataset, { sql, datasets = [] }: Query, signal?: AbortSignal): Promise<void> {
    // Each branch of a last UNION would get a folder, and not every object store can rename one that is empty.
    const rows = this.isOnS3
      ? `SELECT * FROM (${sql}) u DISTRIBUTE BY ${this.dialect.name(dataset.fields[0].name)}`
      : sql;
    const insert = `INSERT OVERWRITE TABLE ${this.dialect.dataset(dataset)}\n${rows}`;
    await allRows(this.query({ sql: insert, datasets: [...datasets, dataset] }, signal));
  }

  async close(): Promise<void> {
    this.closed = true;
    // The pool would wait for their queries.
    await Promise.all(Array.from(this.inUse, (session) => session.close().then(() => this.sessions.release(session))));
    await this.sessions.destroy();
    this.servers.close();
  }

  /** Hive 2 holds a timestamp as an instant in its JVM's zone, and no setting of a session changes that. */
  private async askZone(): Promise<boolean> {
    this.askZoneAgainAt = Infinity;
    const offsets = [1960, new Date().getFullYear()].flatMap((year) =>
      ["01", "07"].map((month) => `unix_timestamp('${year}-${month}-01 00:00:00') % 86400`),
    );
    try {
      const [[version, ...seconds]] = await allRows(this.query({ sql: `SELECT version(), ${offsets.join(", ")}` }));
      return version!.startsWith("2.") && seconds.some((each) => each !== "0");
    } catch {
      this.askZoneAgainAt = performance.now() + ASK_AGAIN_MILLISECONDS;
      return true;
    }
  }

  /** On the first server that gives one, from the one that gave the last. */
  private async openSession(): Promise<HiveSession> {
    const wasLast = (server: HiveServer) => Number(addressText(server) === this.lastServer);
    const failures: unknown[] = [];
    for (const server of (await this.servers.list()).sort((one, other) => wasLast(other) - wasLast(one))) {
      const session = await HiveSession.open(server, this.patience).catch((error) => void failures.push(error));
      if (!session) continue;
      this.lastServer = addressText(server);
      return session;
    }
    throw failures[0];
  }
}
