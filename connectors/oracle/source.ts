import { isDeepStrictEqual } from "node:util";
import type { Connection } from "oracledb";
import type { OracleSettings } from "../../schemas/config/oracle.ts";
import { startFromOf } from "../../schemas/config/pipeline.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { Failure } from "../../schemas/failure.ts";
import type { FollowedTable, Key, KeyRange, Snapshot, Source, Start } from "../../schemas/source.ts";
import { shardName, shardOf, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { needsCopy, tableFailure } from "../failures.ts";
import { PollingReader } from "../polling-reader.ts";
import { keyAfter, readRows } from "./backfill/table-read.ts";
import { estimateRows, listTables, readCatalog } from "./catalog.ts";
import { checkSource, problemOf, shapeProblems } from "./check.ts";
import { Database } from "./connection.ts";
import { hasCode } from "./errors.ts";
import { OR_PROMISE, readFilters } from "./filters.ts";
import { FollowedTables } from "./redo/followed-tables.ts";
import { endOfScn, pointAt, redoOrder, scnOf } from "./position.ts";
import { lostPosition, RedoStream } from "./redo/stream.ts";
import { BROKEN_BY_DDL, UNDO_EXPIRED } from "./redo/reread.ts";
import { readIdentity, readMoment, readStart } from "./server.ts";

const NO_START_IN_THE_PAST = new Failure({
  kind: "stop",
  message: "An Oracle source cannot start in the past: the server does not say which transactions were open then.",
  remedy: "Set `startFrom: now`, or let the pipeline backfill.",
});

/** Oracle, read by LogMiner and flashback queries. */
export class OracleSource implements Source {
  readonly contains = redoOrder.contains;
  readonly earliest = redoOrder.earliest;
  readonly latest = redoOrder.latest;
  private readonly name: string;
  private readonly database: Database;

  constructor(
    private readonly settings: OracleSettings,
    private readonly context: ConnectorContext,
  ) {
    this.name = context.connection;
    this.database = new Database(settings, context.directory);
  }

  async check(tables: TableName[]) {
    const problems = await checkSource(this.database, this.settings, tables);
    const startsNow = startFromOf(this.context.settings, this.name) === "now";
    return startsNow ? problems : [...problems, problemOf(NO_START_IN_THE_PAST)];
  }

  listTables() {
    return this.database.use(listTables);
  }

  estimateRows(table: TableName) {
    return this.database.use((connection) => estimateRows(connection, table));
  }

  async describe(tables: TableName[]) {
    const { start, definitions } = await this.database.use((connection) => this.describeOn(connection, tables));
    return { start, definitions };
  }

  head() {
    return this.database.use(async (connection) => {
      const { incarnation } = await readIdentity(connection);
      return pointAt(incarnation, endOfScn((await readMoment(connection)).scn));
    });
  }

  async locate(): Promise<Start> {
    throw NO_START_IN_THE_PAST;
  }

  async keyAfter(table: TableDefinition, after: Key | null, rows: number) {
    try {
      return await this.database.use((connection) => keyAfter(connection, table, after, rows));
    } catch (error) {
      throw await this.readFailure(table, error);
    }
  }

  /** Each range is read at an SCN of its own, so a long copy needs no long undo retention. */
  async *readRange(table: TableDefinition, range: KeyRange, start: Start) {
    try {
      yield* this.database.stream(async function* (connection) {
        yield* readRows(connection, table, range, (await readMoment(connection)).scn, start.transaction);
      });
    } catch (error) {
      throw await this.readFailure(table, error);
    }
  }

  /** A flashback query is exact at its SCN however busy the table is, and takes no lock. */
  async openSnapshot(table: TableName): Promise<Snapshot> {
    const { start, scn, definitions } = await this.database.use((connection) => this.describeOn(connection, [table]));
    const [definition] = definitions;
    if (!definition) throw needsCopy(this.name, [table], "the table no longer exists.");
    const batches = this.snapshotBatches(definition, scn, start);
    return { start, definition, batches, close: async () => void (await batches.return()) };
  }

  async readLog(followed: FollowedTable[]) {
    const tables = new FollowedTables(this.name, followed);
    const { identity, scn } = await this.database.use(async (connection) => ({
      identity: await readIdentity(connection),
      scn: (await readMoment(connection)).scn,
    }));
    const foreign = tables.all.filter((at) => at.incarnation !== identity.incarnation || scnOf(at.through) > scn);
    if (foreign.length > 0) {
      throw lostPosition(foreign, "The position belongs to another database, or to this one before it was restored");
    }
    return new PollingReader(new RedoStream(this.database, this.settings, this.context, identity, tables));
  }

  /** RMAN decides when archived logs go, and no view says when that will be. */
  async retentionSeconds() {
    return undefined;
  }

  close() {
    return this.database.close();
  }

  private async describeOn(connection: Connection, tables: TableName[]) {
    for (let before = await readCatalog(connection, tables); ;) {
      const { start, scn } = await readStart(connection, this.name);
      const after = await readCatalog(connection, tables);
      if (!isDeepStrictEqual(before, after)) {
        before = after;
        continue;
      }
      const filters = await readFilters(connection, this.settings.readsUnfiltered ? [] : tables);
      for (const table of after) {
        for (const { cause, exemption } of filters(table.definition)) {
          throw tableFailure(
            "stop",
            this.name,
            [table.definition],
            cause,
            `Grant the account ${exemption}. ${OR_PROMISE}`,
          );
        }
        const [problem] = shapeProblems(table);
        if (!problem) continue;
        const shards = [shardName(shardOf(this.name, table.definition))];
        throw new Failure({ kind: "stop", message: problem.message, remedy: problem.remedy!, shards });
      }
      return { start, scn, definitions: after.map(({ definition }) => definition) };
    }
  }

  private async *snapshotBatches(table: TableDefinition, scn: bigint, { transaction }: Start) {
    const whole = { after: null, through: null };
    try {
      for await (const { batch } of this.database.stream((on) => readRows(on, table, whole, scn, transaction))) {
        yield batch;
      }
    } catch (error) {
      if (!hasCode(error, ...UNDO_EXPIRED)) throw await this.readFailure(table, error);
      const remedy = "Raise UNDO_RETENTION above the time that its copy takes, or give it a key. Then `tunnel resume`.";
      throw tableFailure("stop", this.name, [table], "it has no key, and undo did not last for its one read.", remedy);
    }
  }

  /** A flashback query also fails for a few seconds after DDL that changed nothing, which a retry cures. */
  private async readFailure(table: TableDefinition, error: unknown): Promise<unknown> {
    if (!hasCode(error, ...BROKEN_BY_DDL)) return error;
    const [now] = await this.database.use((connection) => readCatalog(connection, [table]));
    if (isDeepStrictEqual(now?.definition.columns, table.columns)) return error;
    return needsCopy(this.name, [table], "DDL changed the table while it was being copied.");
  }
}
