import type { Connection } from "oracledb";
import { groupBy } from "../../../schemas/group-by.ts";
import { slices } from "../../../schemas/slices.ts";
import type { TableDefinition } from "../../../schemas/table.ts";
import { least } from "../../bigints.ts";
import { layoutOf } from "../catalog.ts";
import { abandon, type Database, fetches, IN_LIST_ITEMS } from "../connection.ts";
import { hasCode } from "../errors.ts";
import { chooseLogFiles, flushedScn, listLogFiles, type LogFile, readThreads } from "./log-files.ts";
import { Binds } from "../select.ts";
import { connectToRoot, type Moment, readMoment } from "../server.ts";

/** Values of OPERATION_CODE. */
export const Operation = {
  insert: 1,
  delete: 2,
  update: 3,
  ddl: 5,
  commit: 7,
  locator: 9,
  missingScn: 34,
  rollback: 36,
  unsupported: 255,
} as const;

/** These name the row whose LOB, XML document or extended string is written next. */
export const LOCATORS = [Operation.locator, 68, 91];
/** These write, trim and erase it. From release 23 each names the row itself. The value is read from the table. */
export const LOB_WRITES = [10, 11, 29];

export type RedoRow = [
  scn: string,
  operation: number,
  xid: string,
  owner: string | null,
  table: string | null,
  objectId: number | null,
  rowId: string | null,
  undoes: number,
  continues: number,
  status: number,
  info: string | null,
  thread: number,
  address: string,
  clock: string,
  container: string | null,
  sql: string | null,
];

/** The redo of one range of SCNs, in its order, with each statement whole. */
export interface Round {
  moment: Moment;
  upto: bigint;
  /** Whether the range was cut short at the end of a finished log. */
  behind: boolean;
  /** Whether the rows begin with some from before the range, which an earlier reader has had. */
  repeats: boolean;
  rows: AsyncIterable<RedoRow[]> | RedoRow[][];
}

/** No copy of some needed log can be read. */
export class MissingRedo extends Error {
  constructor(readonly wholeFrom: bigint) {
    super(`The redo before SCN ${wholeFrom} is missing`);
  }
}

const UNREADABLE_FILE = ["ORA-01284", "ORA-00308"];
const FETCH_ROWS = 1000;
/** LogMiner leaks server memory for as long as its connection lives. */
const CONNECTION_MILLISECONDS = 10 * 60_000;

/** LogMiner, on a connection of its own, in the root container if the account may go there. */
export class LogMiner {
  private connection?: Connection;
  private connectedAt = 0;
  private addedFiles = "";
  private closed = false;
  /** Inside a pluggable database the server chooses the logs itself. */
  private addsFiles = true;
  /** The last address that each thread's rows have had. Undefined before the first round. */
  private addresses?: Map<number, string>;
  private readonly unreadablePaths = new Set<string>();
  private readonly binds = new Binds();
  private readonly contentsSql: string;

  constructor(
    private readonly database: Database,
    private readonly container: string | undefined,
    tables: TableDefinition[],
  ) {
    this.contentsSql = contentsSql(tables, container, this.binds);
  }

  /**
   * The redo that has not been given yet: all past `read`, and what has reached the log late. An open transaction's redo
   * may do that, with its first SCNs, until its log ends. So mining starts where that log does, or, given `wholeFrom`,
   * in the log before the one of that SCN, as far as those logs are there.
   */
  async round(read: bigint, wholeFrom?: bigint): Promise<Round> {
    const connection = await this.connected();
    const moment = await readMoment(connection);
    const threads = await readThreads(connection, read + 1n);
    const flushed = flushedScn(threads, moment.scn);
    if (flushed <= read) return { moment, upto: read, behind: false, repeats: false, rows: [] };
    let copies = await listLogFiles(connection, (wholeFrom ?? read) + 1n);
    if (wholeFrom !== undefined) {
      copies = await listLogFiles(connection, copies.map(({ first }) => first).reduce(least, wholeFrom) - 1n);
    }
    for (;;) {
      const readable = copies.filter(({ path }) => !this.unreadablePaths.has(path));
      const choice = chooseLogFiles(threads, readable, read + 1n, flushed);
      if ("wholeFrom" in choice) {
        this.unreadablePaths.clear();
        throw new MissingRedo(choice.wholeFrom);
      }
      const { files, start, upto } = choice;
      if (this.addsFiles && !(await this.add(connection, files))) continue;
      await this.start(connection, start, upto);
      const repeats = !this.addresses;
      const addresses = (this.addresses ??= new Map());
      const binds = { ...this.binds.values, after_scn: String(read), upto_scn: String(upto) };
      const unseen = threads.map(({ thread }) => {
        if (!addresses.has(thread)) return `thread# = ${thread}`;
        Object.assign(binds, { [`address${thread}`]: addresses.get(thread) });
        return `thread# = ${thread} AND rs_id > :address${thread}`;
      });
      const sql = `${this.contentsSql} AND scn <= :upto_scn AND (scn > :after_scn OR ${unseen.join(" OR ")})`;
      const rows = joinContinued(fetches<RedoRow>(connection, sql, binds, FETCH_ROWS), addresses);
      return { moment, upto, behind: upto < flushed, repeats, rows };
    }
  }

  /** The next round gives the whole of its first log again. */
  async restart(): Promise<void> {
    this.addresses = undefined;
    await this.disconnect();
  }

  /** Ends LogMiner. The next round connects again. */
  private async disconnect(): Promise<void> {
    const { connection } = this;
    this.connection = undefined;
    this.addedFiles = "";
    if (connection) await abandon(connection);
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.disconnect();
  }

  private async connected(): Promise<Connection> {
    if (performance.now() - this.connectedAt > CONNECTION_MILLISECONDS) await this.disconnect();
    if (!this.connection && !this.closed) {
      const root = this.container ? await connectToRoot(this.database) : undefined;
      this.addsFiles = !this.container || root !== undefined;
      this.connection = root ?? (await this.database.connect());
      this.connectedAt = performance.now();
    }
    if (this.closed) await this.disconnect();
    if (!this.connection) throw new Error("The log reader is closed.");
    return this.connection;
  }

  private async start(connection: Connection, first: bigint, last: bigint): Promise<void> {
    try {
      await connection.execute(
        `BEGIN SYS.DBMS_LOGMNR.START_LOGMNR(STARTSCN => :start_scn, ENDSCN => :end_scn,
           OPTIONS => SYS.DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + SYS.DBMS_LOGMNR.NO_ROWID_IN_STMT); END;`,
        { start_scn: String(first), end_scn: String(last) },
      );
    } catch (error) {
      throw !this.addsFiles && hasCode(error, ...UNREADABLE_FILE) ? new MissingRedo(last + 1n) : error;
    }
  }

  /** False if a file is listed but is not there, as after `rm`. */
  private async add(connection: Connection, files: LogFile[]): Promise<boolean> {
    const description = files.map(({ path, thread, sequence }) => `${thread}/${sequence}/${path}`).join();
    if (description === this.addedFiles) return true;
    if (this.addedFiles) await connection.execute("BEGIN SYS.DBMS_LOGMNR.END_LOGMNR; END;");
    this.addedFiles = "";
    for (const [at, { path }] of files.entries()) {
      const option = `SYS.DBMS_LOGMNR.${at === 0 ? "NEW" : "ADDFILE"}`;
      try {
        await connection.execute(
          `BEGIN SYS.DBMS_LOGMNR.ADD_LOGFILE(LOGFILENAME => :path, OPTIONS => ${option}); END;`,
          { path },
        );
      } catch (error) {
        if (!hasCode(error, ...UNREADABLE_FILE)) throw error;
        this.unreadablePaths.add(path);
        return false;
      }
    }
    this.addedFiles = description;
    return true;
  }
}

/** It has no ORDER BY: only LogMiner's own order keeps the rows of one SCN, and the pieces of one statement, right. */
function contentsSql(tables: TableDefinition[], container: string | undefined, binds: Binds): string {
  const byName = [...groupBy(tables, ({ schema }) => schema)].flatMap(([schema, owned]) =>
    slices(owned, IN_LIST_ITEMS).map(
      (slice) =>
        `seg_owner = ${binds.add(schema)} AND table_name IN (${slice.map(({ table }) => binds.add(table)).join(", ")})`,
    ),
  );
  const objectIds = tables.flatMap((table) => layoutOf(table).objectIds.map(Number));
  const byId = slices(objectIds, IN_LIST_ITEMS).map((slice) => `data_obj# IN (${slice.join(", ")})`);
  // A partition that is gone has no name, and one that was made after its table was described has no known id.
  const nameless = tables.some((table) => layoutOf(table).partitioned) ? ["NVL(seg_owner, 'UNKNOWN') = 'UNKNOWN'"] : [];
  const { insert, update, ddl, commit, missingScn, rollback, unsupported } = Operation;
  const changes = [insert, Operation.delete, update, unsupported, ...LOCATORS, ...LOB_WRITES];
  const ofTables = ` OR operation_code IN (${changes.join(", ")}) AND (${[...byName, ...byId, ...nameless].join(" OR ")})`;
  const wanted = `(operation_code IN (${ddl}, ${rollback})${tables.length > 0 ? ofTables : ""})`;
  // The commits of every container show how far the log has been read.
  return `SELECT TO_CHAR(scn), operation_code, RAWTOHEX(xid), seg_owner, table_name, data_obj#, row_id, rollback, csf,
      status, info, thread#, rs_id, TO_CHAR(timestamp, 'YYYY-MM-DD HH24:MI:SS'), ${container ? "src_con_name" : "NULL"},
      sql_redo
    FROM v$logmnr_contents
    WHERE (operation_code IN (${commit}, ${missingScn})
      OR ${container ? `src_con_name = ${binds.add(container)} AND ` : ""}${wanted})`;
}

const OPERATION = 1;
const CONTINUES = 8;
const THREAD = 11;
const ADDRESS = 12;
const SQL = 15;

/** A statement of over 4,000 bytes comes in pieces, which may span fetches. It notes each thread's last address. */
async function* joinContinued(
  fetched: AsyncIterable<RedoRow[]>,
  addresses: Map<number, string>,
): AsyncIterable<RedoRow[]> {
  let head: RedoRow | undefined;
  let torn = false;
  for await (const rows of fetched) {
    const whole: RedoRow[] = [];
    for (const row of rows) {
      if (head) {
        // A cut inside a character has destroyed it. Without its text the change makes the table resync.
        torn ||= row[SQL]?.startsWith("\uFFFD") === true;
        if (!torn) head[SQL] = (head[SQL] ?? "") + (row[SQL] ?? "");
        // Of a write to a large object only the beginning is needed.
        else if (!LOB_WRITES.includes(head[OPERATION])) head[SQL] = null;
      }
      head ??= row;
      if (row[CONTINUES]) continue;
      if (head[ADDRESS] > (addresses.get(head[THREAD]) ?? "")) addresses.set(head[THREAD], head[ADDRESS]);
      whole.push(head);
      head = undefined;
      torn = false;
    }
    if (whole.length > 0) yield whole;
  }
  if (head) throw new Error("LogMiner ended in the middle of a statement.");
}
