import type { RecordChanges } from "../../schemas/sink.ts";
import { slices } from "../../schemas/slices.ts";
import { type Connection, createTable } from "./database.ts";
import { ORIGINALS_TABLE } from "./originals.ts";
import { compare, ownTable, readRows, rowsOf, rowTableOf, textColumn, writeRows } from "./own-tables.ts";

const [PIPELINE, KEY, VALUE] = [textColumn("pipeline", 128), textColumn("record_key", 500), textColumn("record_value")];

/** A stored format. The version of each value is in the value. */
export const RECORDS_TABLE = ownTable(
  "records_v1",
  [PIPELINE, KEY],
  [VALUE],
  "Checkpoints of Data Tunnel. Back them up together with the tables",
);
const RECORD_ROWS = rowTableOf(RECORDS_TABLE);

const PREFIXES_PER_READ = 200;

export async function ensureOwnTables(connection: Connection): Promise<void> {
  for (const table of [RECORDS_TABLE, ORIGINALS_TABLE]) {
    if (!(await connection.session.describe(table))) await createTable(connection, table);
  }
  await connection.session.commit();
}

/** Text by key under one name, read and written in the session's transaction. */
export class Records {
  constructor(
    private readonly connection: Connection,
    private readonly name = connection.context.pipeline,
  ) {}

  /** The keys with the prefix, under every name. */
  static async namesWith(connection: Connection, prefix: string): Promise<{ name: string; key: string }[]> {
    const found = await readRows(connection, RECORDS_TABLE, [PIPELINE, KEY], range(connection, prefix));
    return found.filter(([, key]) => key.startsWith(prefix)).map(([name, key]) => ({ name, key }));
  }

  async read(wanted: string | string[]): Promise<Map<string, string>> {
    const [{ connection }, prefixes] = [this, [wanted].flat()];
    const records = new Map<string, string>();
    const ofName = compare(connection, PIPELINE, "=", this.name);
    for (const some of slices(prefixes, PREFIXES_PER_READ)) {
      const condition = some.map((prefix) => `(${ofName} AND ${range(connection, prefix)})`).join(" OR ");
      for (const [key, value] of await readRows(connection, RECORDS_TABLE, [KEY, VALUE], condition)) {
        if (some.some((prefix) => key.startsWith(prefix))) records.set(key, value);
      }
    }
    return records;
  }

  /** The condition on `RECORDS_TABLE` that the key has this value. */
  holds(key: string, value: string): string {
    const values = [this.name, key, value];
    return RECORDS_TABLE.columns.map((column, at) => compare(this.connection, column, "=", values[at])).join(" AND ");
  }

  /** Fails if the key is taken, also by a transaction that commits meanwhile. */
  insert(key: string, value: string): Promise<void> {
    return this.connection.session.insert(RECORD_ROWS, rowsOf([[this.name, key, value]]));
  }

  write(changes: RecordChanges): Promise<void> {
    const rows = [...changes].map(([key, value]) => [this.name, key, value]);
    return writeRows(this.connection, RECORD_ROWS, rows);
  }

  /** By key, since deleting a range would wait for other writers' records at its edge. */
  async clear(prefixes: string | string[]): Promise<string[]> {
    const keys = [...(await this.read(prefixes)).keys()];
    await this.write(new Map(keys.map((key) => [key, null])));
    return keys;
  }
}

/** Holds at least the keys with the prefix. Databases agree on the order of ASCII only. */
function range(connection: Connection, prefix: string): string {
  const ascii = /^[!-}]*/.exec(prefix)![0];
  if (ascii === "") return "1 = 1";
  const next = ascii.slice(0, -1) + String.fromCharCode(ascii.charCodeAt(ascii.length - 1) + 1);
  return `${compare(connection, KEY, ">=", ascii)} AND ${compare(connection, KEY, "<", next)}`;
}
