/**
 * A snapshot of a table with no key that is never quiet, with no lock. Commits become visible in the log's order, so a
 * snapshot holds the log up to one of the few transactions that committed while it opened. To tell which, rows that
 * those changed are counted, in it and in a snapshot from just before: only one place in the log explains the difference.
 */
import { crc32 } from "node:zlib";
import { escape } from "mysql2";
import { NO_IMAGE } from "../../../schemas/change.ts";
import { type LogPoint, positionAt } from "../../../schemas/position.ts";
import { BATCH_BYTES, type Snapshot, type Start } from "../../../schemas/source.ts";
import type { Column, TableDefinition } from "../../../schemas/table.ts";
import type { Access } from "../access.ts";
import { ChunkBuilder } from "../binlog/chunk-builder.ts";
import { FollowedTables } from "../binlog/followed-tables.ts";
import { scan } from "../binlog/scans.ts";
import { type Query, readServer } from "../catalog.ts";
import { quoteTable } from "../connection.ts";
import { type FilePoint, parsePoint, type Point, type TransactionPlace } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import { selected } from "./keys.ts";
import { snapshotOf } from "./snapshot.ts";
import type { Starts } from "./starts.ts";
import { TableRead } from "./table-read.ts";
import { areTouched } from "./touched.ts";

const MOST_LOGGED_BYTES = 16 * BATCH_BYTES;
const MOST_COMPARED_COLUMNS = 64;
const OPEN_SNAPSHOT = "START TRANSACTION WITH CONSISTENT SNAPSHOT";

/** A transaction that changed the table. */
interface Commit extends TransactionPlace {
  after?: LogPoint;
  /** By a row's signature: how many such rows it added, less those that it removed. */
  added: Map<string, number>;
}

/** A snapshot holds all of `visible`, and nothing beyond `logged`. */
interface Opening {
  query: Query;
  visible: Point;
  logged: Point;
}

class Unplaced extends Error {}

/** Undefined when the counts do not tell. `described` is where the definition was read. */
export function tryBusySnapshot(
  access: Access,
  starts: Starts,
  definition: TableDefinition,
  described: Start,
): Promise<Snapshot | undefined> {
  const attempt = async (log: ServerLog, helper: ServerLog) => {
    const open = async ({ query, identity }: ServerLog): Promise<Opening> => {
      if (identity !== log.identity) throw new Unplaced();
      const visible = parsePoint((await starts.at(log, await log.head())).position.through);
      await query(OPEN_SNAPSHOT);
      return { query, visible, logged: await log.logged() };
    };
    const first = await open(helper);
    let start!: Start;
    const read = await TableRead.open(access, access.sessions, definition, async (own) => {
      const second = await open(own);
      // From here on no DDL can change the table.
      await own.query(`SELECT 1 FROM ${quoteTable(definition)} LIMIT 0`);
      const end = log.pointAt(await log.end());
      const from = parsePoint(described.position.through);
      if (await areTouched(access, [definition], { from, end })) throw new Unplaced();
      const commits = await readCommits(access, definition, first.visible, end);
      const { time } = (await starts.at(log, second.visible)).transaction;
      const held = await countHeld(definition, commits, first, second);
      // The earliest place that fits: a later one could pass over a cascade, which the log does not show.
      const last = commits[held - 1];
      start = await starts.at(log, last && !second.visible.has(last) ? parsePoint(last.after!) : second.visible, time);
    });
    return snapshotOf(read, start, definition);
  };
  return access.withOwnLog(async (log) => {
    if (!(await commitsInOrder(log, definition))) return undefined;
    return access.sessions
      .alone((helper) => attempt(log, helper))
      .catch((error: unknown) => (error instanceof Unplaced ? undefined : Promise.reject(error)));
  });
}

async function commitsInOrder(log: ServerLog, { schema, table }: TableDefinition): Promise<boolean> {
  const [found] = await log.query(
    `SELECT engine AS name FROM information_schema.tables WHERE table_schema = ${escape(schema)} AND table_name = ${escape(table)}`,
  );
  return (
    found?.name === "InnoDB" && (await log.variables(["binlog_order_commits"])).get("binlog_order_commits") !== "OFF"
  );
}

/** Those whose values the server prints exactly as the log spells them. */
const comparedColumns = ({ columns }: TableDefinition): Column[] =>
  columns
    .filter(({ kind }) => kind !== "float" && kind !== "double" && kind !== "json")
    .filter(({ native }) => /^(utf8|latin1|ascii|$)/.test(native!.charset ?? "") && !native!.unverifiedLabels)
    .filter(({ native }) => !/^(year|vector|uuid|inet)/.test(native!.type))
    .slice(0, MOST_COMPARED_COLUMNS);

async function readCommits(access: Access, definition: TableDefinition, from: Point, end: FilePoint) {
  const followed = { name: definition, definition, position: positionAt(`${from}`) };
  const tables = new FollowedTables([followed], access, await access.sessions.pooled(readServer));
  const places = comparedColumns(definition).map((column) => definition.columns.indexOf(column));
  const commits: Commit[] = [];
  let [builder, bytes, after]: [ChunkBuilder | undefined, number, () => LogPoint] = [undefined, 0, () => `${from}`];
  await scan(access.sessions, from, end, (step, transactions) => {
    builder ??= new ChunkBuilder(access.source, transactions, tables);
    after = () => transactions.progress.point();
    if (step === "begin" && commits.length > 0) commits.at(-1)!.after ??= after();
    if (step === "begin") builder.beginGroup();
    else if (step === "table-map") tables.map(transactions.event);
    else if (step === "rows") builder.addRows();
    else if (step === "undo" || step === "unseen-branch" || step === "incident") throw new Unplaced();
    if (builder.ddl || bytes + builder.batch.byteSize > MOST_LOGGED_BYTES) throw new Unplaced();
    if (step !== "commit" || builder.batch.count === 0) return false;
    // An XA branch does not commit in the log's order.
    if (transactions.xa) throw new Unplaced();
    const batch = builder.takeBatch();
    const { cells } = batch;
    const added = new Map<string, number>();
    const count = (image: number, rows: number) => {
      if (image === NO_IMAGE) return;
      const sum = (cell: number) => crc32(cells.bytes.subarray(cells.offsets[cell], cells.offsets[cell + 1]));
      const signature = ["", ...places.map((place) => (cells.nulls[image + place] ? "" : sum(image + place)))].join();
      added.set(signature, (added.get(signature) ?? 0) + rows);
    };
    for (let change = 0; change < batch.count; change++) {
      count(batch.before[change], -1);
      count(batch.after[change], 1);
    }
    bytes += batch.byteSize;
    const { origin, number, mariadbGtid, server, fileNumber, offset } = transactions.header;
    commits.push({ origin, number, mariadbGtid, server, fileNumber, offset, added });
    return false;
  });
  if (commits.length > 0) commits.at(-1)!.after ??= after();
  return commits;
}

/** How many of the commits the second snapshot holds. */
async function countHeld(table: TableDefinition, commits: Commit[], first: Opening, second: Opening): Promise<number> {
  const least = commits.findLastIndex((commit) => second.visible.has(commit)) + 1;
  const most = commits.findLastIndex((commit) => second.logged.has(commit)) + 1;
  if (most <= least) return least;
  // Nothing can be learned from a row that the first snapshot may have seen before or after a change.
  const doubtful = new Set(commits.flatMap((commit) => (first.logged.has(commit) ? [...commit.added.keys()] : [])));
  const telling = ({ added }: Commit) => [...added].find(([signature, rows]) => rows && !doubtful.has(signature))?.[0];
  const signatures = [...new Set(commits.slice(least, most).flatMap((commit) => telling(commit) ?? []))];
  if (signatures.length === 0) throw new Unplaced();

  const [earlier, later] = await Promise.all([first, second].map(({ query }) => countRows(query, table, signatures)));
  const unexplained = signatures.map((signature) => (later.get(signature) ?? 0) - (earlier.get(signature) ?? 0));
  const fitting: number[] = [];
  for (let held = 0; held <= most; held++) {
    if (held >= least && unexplained.every((rows) => rows === 0)) fitting.push(held);
    signatures.forEach((signature, at) => (unexplained[at] -= commits[held]?.added.get(signature) ?? 0));
  }
  if (fitting.length !== 1) throw new Unplaced();
  return fitting[0];
}

async function countRows(query: Query, table: TableDefinition, signatures: string[]): Promise<Map<string, number>> {
  const printed = (column: Column) =>
    column.kind === "bytes" ? selected(column) : `CONVERT(${selected(column)} USING utf8mb4)`;
  const sums = comparedColumns(table).map((column) => `IFNULL(CRC32(${printed(column)}), '')`);
  const signature = `CAST(CONCAT_WS(',', ${["''", ...sums].join(", ")}) AS BINARY)`;
  const rows = await query(
    `SELECT ${signature} AS signature, COUNT(*) AS copies FROM ${quoteTable(table)}
     WHERE ${signature} IN (${escape(signatures)}) GROUP BY 1`,
  );
  return new Map(rows.map(({ signature, copies }) => [String(signature), Number(copies)]));
}
