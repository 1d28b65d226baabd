import pLimit from "p-limit";
import { Failure } from "../../../schemas/failure.ts";
import type { Start } from "../../../schemas/source.ts";
import { qualifiedName, shardName, shardOf, type TableDefinition, type TableName } from "../../../schemas/table.ts";
import type { Access } from "../access.ts";
import { type Query, readDefinitions, readServer } from "../catalog.ts";
import { quoteTable } from "../connection.ts";
import { isServerError, LOCK_NOT_GIVEN, NO_SUCH_TABLE, SELECT_DENIED } from "../server-errors.ts";
import { PATIENCE_SECONDS } from "../session.ts";
import { DEFAULT_SETTINGS, NEXT_TRANSACTION_SQL } from "../sessions.ts";
import type { Starts } from "./starts.ts";
import { areTouched } from "./touched.ts";

export interface Description {
  start: Start;
  definitions: TableDefinition[];
}

/** Enough to share the cost of a start, and few enough that their locks are brief. */
const MOST_COALESCED_TABLES = 200;

interface Request {
  tables: TableName[];
  resolve(description: Description): void;
  reject(error: unknown): void;
}

/** Calls that arrive while one is under way are answered together by the next. */
export class Describer {
  private readonly waiting: Request[] = [];
  private readonly inTurn = pLimit(1);

  constructor(
    private readonly access: Access,
    private readonly starts: Starts,
  ) {}

  describe(tables: TableName[]): Promise<Description> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ tables, resolve, reject });
      void this.inTurn(() => this.answerWaiting());
    });
  }

  private async answerWaiting(): Promise<void> {
    let count = 0;
    const firstLeft = this.waiting.findIndex(
      ({ tables }, index) => (count += tables.length) > MOST_COALESCED_TABLES && index > 0,
    );
    if (this.waiting.length > 0) await this.answer(this.waiting.splice(0, firstLeft < 0 ? Infinity : firstLeft));
  }

  private async answer(requests: Request[]): Promise<void> {
    try {
      const wanted = new Map(requests.flatMap(({ tables }) => tables).map((table) => [qualifiedName(table), table]));
      const { start, definitions } = await this.read([...wanted.values()]);
      const byName = new Map(definitions.map((definition) => [qualifiedName(definition), definition]));
      for (const { tables, resolve } of requests) {
        resolve({ start, definitions: tables.flatMap((table) => byName.get(qualifiedName(table)) ?? []) });
      }
    } catch (error) {
      // One table's fault must not fail the calls that only shared its turn.
      if (requests.length === 1 || !(error instanceof Failure)) return requests.forEach(({ reject }) => reject(error));
      const half = requests.length >> 1;
      await this.answer(requests.slice(0, half));
      await this.answer(requests.slice(half));
    }
  }

  /**
   * While a transaction has read a table, no DDL on it can be under way. Writers are not held up. For a table that
   * could not be read, as under LOCK TABLES, the log must show that no DDL came between the head and the definition.
   */
  private read(tables: TableName[]): Promise<Description> {
    const { access } = this;
    return access.withOwnLog(async (log) => {
      const { query } = log;
      const server = await readServer(query);
      await query(NEXT_TRANSACTION_SQL);
      for (;;) {
        await query(`SET lock_wait_timeout = 1, wait_timeout = ${PATIENCE_SECONDS}`);
        const held = await holdDefinitions(query, access.source, tables);
        const head = await log.head();
        const definitions = await readDefinitions(query, server, access.source, tables);
        await query(NEXT_TRANSACTION_SQL);
        await query(`SET ${DEFAULT_SETTINGS}`);
        const loose = definitions.filter((definition) => !held.has(qualifiedName(definition)));
        if (loose.length === 0 || !(await areTouched(access, loose, { from: head, end: log.pointAt(await log.end()) })))
          return { start: await this.starts.at(log, head), definitions };
      }
    });
  }
}

/** Gives the `qualifiedName`s of those that are held. It waits for one locked table at most. */
async function holdDefinitions(query: Query, source: string, tables: TableName[]): Promise<Set<string>> {
  const held = new Set<string>();
  for (const table of tables) {
    try {
      await query(`SELECT 1 FROM ${quoteTable(table)} LIMIT 0`);
      held.add(qualifiedName(table));
    } catch (error) {
      if (isServerError(error, NO_SUCH_TABLE)) continue;
      if (isServerError(error, LOCK_NOT_GIVEN)) {
        // A deadlock ends the transaction, and with it the holds.
        await query(NEXT_TRANSACTION_SQL);
        return new Set();
      }
      if (!isServerError(error, SELECT_DENIED)) throw error;
      throw new Failure({
        kind: "stop",
        message: `The account may not read ${qualifiedName(table)}.`,
        remedy: `Grant it SELECT ON ${quoteTable(table)}, then run \`tunnel resume\`.`,
        shards: [shardName(shardOf(source, table))],
      });
    }
  }
  return held;
}
