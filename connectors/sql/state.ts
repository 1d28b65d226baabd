import { Failure } from "../../schemas/failure.ts";
import type { Target } from "../../schemas/sink.ts";
import { qualifiedName, type TableName } from "../../schemas/table.ts";
import type { Connection } from "./database.ts";
import { Records } from "./records.ts";
import { digest } from "./tables.ts";

const FORMAT_VERSION = 1;

export interface TableState {
  /** The sink made the table, and so may replace or drop it. */
  generated: boolean;
  /** The columns that the table's rows are found by. */
  key: string[];
  /** Columns that the database computes. */
  computed: string[];
  /** Whether it has columns that no source fills, whose values a delete and insert would lose. */
  hasOwnColumns: boolean;
}

/** How a table's changes were spread over channels: by a hash of these columns, or all to one. */
export interface Spread {
  columns: number[];
  channels: number;
}

/** A channel has committed its share of a shard's changes through `seqno`, and the pipeline's records have not. */
export type Mark = Spread & { channel: number; seqno: string };

/** The latest change of a column's kind in a merged table. */
export interface Conversion {
  token: string;
  /** Until then, only the catalog says which kinds the columns have. */
  finished: boolean;
  /** By column: the token of the conversion that gave its values the database's spelling. */
  spellings: Record<string, string>;
}

/** What the sink remembers for itself, by family. This is a stored format. */
interface Families {
  /** The writer that an owner has now. */
  writer: { token: string };
  table: TableState;
  /** The statement that last began to change a shard's table, and the columns that it moves out of the way. */
  alter: { step: string; parked: string[] };
  /** A table with foreign keys whose actions the sink carries out. */
  link: { child: Omit<Target, "phase"> };
  /** During a catch-up: a cascade may have deleted rows of this shard that the copy never held. */
  thinned: object;
  /** During a catch-up: a cascade moved or deleted the rows that referred to this value. */
  vacated: object;
  mark: Mark;
  conversion: Conversion;
  /** The conversions that came before all of a shard's rows. */
  fresh: { tokens: string[] };
}

export const tableId = (name: TableName): string => digest(qualifiedName(name));

/** Beside the pipeline's records, under a name that no pipeline can have. */
export class State {
  private readonly records: Records;

  constructor(connection: Connection) {
    this.records = new Records(connection, `${connection.context.pipeline}/sink`);
  }

  /** By id. */
  async list<Family extends keyof Families>(family: Family, idPrefix = ""): Promise<Map<string, Families[Family]>> {
    const stored = await this.records.read(`${family}/${idPrefix}`);
    return new Map([...stored].map(([key, text]) => [key.slice(family.length + 1), decode(key, text)]));
  }

  async get<Family extends keyof Families>(family: Family, id: string): Promise<Families[Family] | undefined> {
    return (await this.list(family, id)).get(id);
  }

  /** Null deletes. */
  set<Family extends keyof Families>(family: Family, id: string, value: Families[Family] | null): Promise<void> {
    return this.setAll(family, [[id, value]]);
  }

  setAll<Family extends keyof Families>(family: Family, values: [string, Families[Family] | null][]): Promise<void> {
    const encode = (value: object | null) => value && JSON.stringify({ version: FORMAT_VERSION, ...value });
    return this.records.write(new Map(values.map(([id, value]) => [`${family}/${id}`, encode(value)])));
  }

  clear(family?: keyof Families, idPrefix = ""): Promise<void> {
    return this.records.clear(family ? `${family}/${idPrefix}` : "");
  }
}

function decode<Value>(key: string, text: string): Value {
  const { version, ...value } = JSON.parse(text) as { version: number };
  if (version === FORMAT_VERSION) return value as Value;
  throw new Failure({
    kind: "retry",
    message: `The sink's record ${key} has format ${version}, and this release reads ${FORMAT_VERSION}.`,
    remedy: "Upgrade this worker.",
  });
}
