import { toleranceOf } from "../../schemas/clock.ts";
import type { MysqlSettings } from "../../schemas/config/mysql.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { OldBranches } from "./binlog/old-branches.ts";
import { connectionOptions } from "./connection.ts";
import { ServerLog } from "./server-log.ts";
import { Sessions } from "./sessions.ts";
import { Charsets } from "./values/charsets.ts";

/** So that a query is the same packet for every server. */
const PLAIN_QUERIES = ["-CLIENT_QUERY_ATTRIBUTES"];
const FIRST_WITH_JSON_TABLE = 80004;

/** The ways into one source, which all its work shares. */
export class Access {
  readonly source: string;
  readonly useGtids: boolean;
  readonly idleWatermark: boolean;
  readonly clockTolerance: number;
  readonly sessions: Sessions;
  /** Where ranges are read: the replica if there is one, and else `sessions`. */
  readonly backfillSessions: Sessions;
  readonly charsets: Charsets;
  readonly oldBranches: OldBranches;
  readonly unreadColumns: NonNullable<ConnectorContext["unreadColumns"]>;
  private readonly hasMysqlSink: boolean;

  constructor(settings: MysqlSettings, context: ConnectorContext) {
    const { connection, directory, sinkTypes = [] } = context;
    const sessionsAt = (url: string) =>
      new Sessions(
        () => ({ ...connectionOptions({ url, tls: settings.tls }, directory), flags: PLAIN_QUERIES }),
        this.useGtids,
      );
    this.source = connection;
    this.unreadColumns = context.unreadColumns ?? (() => []);
    this.useGtids = settings.useGtids ?? true;
    this.idleWatermark = settings.idleWatermark ?? true;
    this.clockTolerance = toleranceOf(context.settings);
    this.sessions = sessionsAt(settings.url);
    this.backfillSessions = settings.replica ? sessionsAt(settings.replica) : this.sessions;
    this.oldBranches = new OldBranches(this.sessions);
    this.hasMysqlSink = sinkTypes.includes("mysql");
    const hasOtherSink = sinkTypes.some((type) => type !== "mysql");
    const hasCode = context.settings.tables.some(({ transform }) => transform?.some(({ module }) => module));
    this.charsets = new Charsets(this.sessions, this.hasMysqlSink && !hasOtherSink && !hasCode);
  }

  /** Whether the types inside documents are read. A copy pays for them, and only MySQL keeps them. */
  typesJson({ version }: { version: number }): boolean {
    return this.hasMysqlSink && version >= FIRST_WITH_JSON_TABLE;
  }

  withLog<Result>(work: (log: ServerLog) => Promise<Result>): Promise<Result> {
    return this.sessions.pooled(async (query) => work(await ServerLog.read(query, this.useGtids)));
  }

  /** On a session of its own, for work that is long or takes locks. */
  withOwnLog<Result>(work: (log: ServerLog) => Promise<Result>): Promise<Result> {
    return this.sessions.alone(work);
  }

  close(): void {
    this.oldBranches.close();
    this.sessions.close();
    this.backfillSessions.close();
  }
}
