/** Concurrent random transactions on a source, and a record of them that owes nothing to the log or to the product. */
import { setTimeout } from "node:timers/promises";
import { seededRandom } from "../sources/history.ts";
import { connectMysql } from "../support/mysql.ts";
import { accountOf } from "./checker.ts";

export const WRITERS = 3;

export interface Account {
  id: number;
  /** Unique over all rows and all time, so it names a change. */
  version: number;
  amount: number;
}

/** A key change counts as a delete and an insert. */
export interface Change {
  before?: Account;
  after?: Account;
}

/** A connection to any engine. A query may hold several statements. */
export interface Session {
  query(sql: string): Promise<any[]>;
  destroy(): void;
}

export async function mysqlSession(url: string): Promise<Session> {
  const connection = (await connectMysql(url)).on("error", () => {});
  return { query: async (sql) => (await connection.query<any[]>(sql))[0], destroy: () => connection.destroy() };
}

/** Every transaction keeps the sum of the amounts at 0. */
export const accountTable = (rows: number) => `
  CREATE TABLE account (id BIGINT PRIMARY KEY, version BIGINT NOT NULL, amount BIGINT NOT NULL, UNIQUE (version));
  CREATE TABLE receipt (serial BIGINT PRIMARY KEY);
  INSERT INTO account VALUES ${Array.from({ length: rows }, (_, at) => `(${2 * (at + 1)}, ${-(at + 1)}, 0)`)};`;

/** Each writer has keys of its own, so the order of its transactions is the order of each key's changes. */
export class Workload {
  readonly accounts = new Map<number, Account>();
  /** For each writer, what it committed to `account`, in order. */
  readonly changes: Change[][] = Array.from({ length: WRITERS }, () => []);
  /** One for each committed transaction, which is how a writer that lost its connection learns the outcome. */
  readonly receipts: number[] = [];
  private serial = 0;
  private writers: Promise<void>[] = [];
  private isStopping = false;
  private readonly random: (bound: number) => number;

  constructor(
    /** A MySQL url, or what opens a session. */
    private readonly source: string | (() => Promise<Session>),
    private readonly rows: number,
    seed = 1,
  ) {
    this.random = seededRandom(seed);
    for (let row = 1; row <= rows; row++) this.accounts.set(2 * row, { id: 2 * row, version: -row, amount: 0 });
  }

  start(mostPauseMilliseconds = 60): void {
    this.isStopping = false;
    this.writers = this.changes.map((_, writer) => this.write(writer, mostPauseMilliseconds));
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    await Promise.all(this.writers);
  }

  /** After the source has gone back to a backup. Every row gets a new version, so that no change's name comes twice. */
  async startOver(): Promise<void> {
    const session = await this.connect();
    await session.query(`UPDATE account SET version = -id - ${++this.serial * 1e6}`);
    this.accounts.clear();
    for (const row of await session.query("SELECT * FROM account")) this.accounts.set(Number(row.id), accountOf(row)!);
    const receipts = await session.query("SELECT * FROM receipt ORDER BY 1");
    this.receipts.splice(0, Infinity, ...receipts.map(({ serial }) => Number(serial)));
    session.destroy();
  }

  private async write(writer: number, mostPauseMilliseconds: number): Promise<void> {
    let connection = await this.connect();
    while (!this.isStopping) {
      const receipt = ++this.serial;
      const { statements, changes } = this.transaction(writer);
      const commits = this.random(10) > 0;
      const sql = ["BEGIN", ...statements, `INSERT INTO receipt VALUES (${receipt})`, commits ? "COMMIT" : "ROLLBACK"];
      let outcome = await connection.query(sql.join(";")).then(
        () => commits,
        () => undefined,
      );
      while (outcome === undefined) {
        connection.destroy();
        connection = await this.connect();
        outcome = await connection.query(`SELECT 1 FROM receipt WHERE serial = ${receipt} FOR UPDATE`).then(
          (rows) => rows.length > 0,
          () => undefined,
        );
      }
      if (outcome) this.record(writer, receipt, changes);
      await setTimeout(this.random(mostPauseMilliseconds));
    }
    connection.destroy();
  }

  private record(writer: number, receipt: number, changes: Change[]): void {
    this.receipts.push(receipt);
    this.changes[writer].push(...changes);
    for (const { before, after } of changes) {
      if (before) this.accounts.delete(before.id);
      if (after) this.accounts.set(after.id, after);
    }
  }

  private async connect(): Promise<Session> {
    for (const { source } = this; ;) {
      const session = await (typeof source === "string" ? mysqlSession(source) : source()).catch(() => undefined);
      if (session) return session;
      if (this.isStopping) throw new Error("The source is down, so a transaction's outcome is unknown.");
      await setTimeout(200);
    }
  }

  private transaction(writer: number) {
    const [statements, changes, touched] = [[] as string[], [] as Change[], new Set<number>()];
    const keys = Math.floor((2 * this.rows) / WRITERS);
    /** The first fitting key from a random place. */
    const pick = (exists: boolean) => {
      for (let step = 0, start = this.random(keys); step < keys; step++) {
        const id = ((start + step) % keys) * WRITERS + writer;
        if (touched.has(id) || this.accounts.has(id) !== exists) continue;
        touched.add(id);
        return this.accounts.get(id) ?? { id, version: ++this.serial, amount: 0 };
      }
      throw new Error(`The workload's ${this.rows} rows are too few.`);
    };
    const update = (before: Account, gain: number, id = before.id) => {
      const after = { id, version: ++this.serial, amount: before.amount + gain };
      const values = `id = ${id}, version = ${after.version}, amount = ${after.amount}`;
      statements.push(`UPDATE account SET ${values} WHERE id = ${before.id}`);
      changes.push(...(id === before.id ? [{ before, after }] : [{ before }, { after }]));
    };
    const insert = () => {
      const after = pick(false);
      statements.push(`INSERT INTO account (id, version, amount) VALUES (${after.id}, ${after.version}, 0)`);
      changes.push({ after });
    };
    const remove = () => {
      const before = pick(true);
      statements.push(`DELETE FROM account WHERE id = ${before.id}`);
      changes.push({ before });
      update(pick(true), before.amount);
    };
    // The fuller its keys are, the likelier a delete, so a writer never runs out of rows or of room.
    const insertOrRemove = () => (this.accounts.has(this.random(keys) * WRITERS + writer) ? remove() : insert());
    const operations = [
      () => [1, -1].forEach((sign) => update(pick(true), sign * (writer + 7))),
      () => update(pick(true), 0, pick(false).id),
      insertOrRemove,
      insertOrRemove,
    ];
    for (let left = 1 + this.random(4); left > 0; left--) operations[this.random(operations.length)]();
    return { statements, changes };
  }
}
