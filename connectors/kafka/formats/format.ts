import type { Cells } from "../../../schemas/cells.ts";
import type { RowAction, Transaction } from "../../../schemas/change.ts";
import type { ChangeRecord } from "../../../schemas/record.ts";
import type { Target } from "../../../schemas/sink.ts";
import { type Column, keyIndexes, shardName } from "../../../schemas/table.ts";
import type { RecordSchema } from "../avro/schemas.ts";
import { JsonBytes } from "../json-bytes.ts";

/** The change in hand. One object is reused for every row. */
export interface Change {
  cells: Cells;
  transaction: Transaction;
  rowNumber: number;
  action: RowAction;
  before: number;
  after: number;
  /** It is one half of an UPDATE that changed the key. */
  keyChange: boolean;
  /** When it is sent, in milliseconds. */
  now: number;
}

/** A change whose rows are JSON already, as `StoredFormat.image` wrote them. */
export interface StoredChange extends Omit<Change, "cells" | "before" | "after"> {
  before: string | null;
  after: string | null;
}

export interface RowWriter {
  write(out: JsonBytes, cells: Cells, firstCell: number): void;
}

/** How a rows topic holds a table's rows, and how they are sent from there. */
export interface StoredFormat {
  image: ObjectWriter;
  /** The stored key of a stored row. */
  keyOf(image: string): string;
  write(out: JsonBytes, change: StoredChange): void;
  /** Where the stored key, which is JSON, is not the message key itself: from one to the other, and back. */
  writeKey?(out: JsonBytes, messageKey: JsonBytes, cells: Cells, firstCell: number): void;
  writeMessageKey?(out: JsonBytes, storedKey: string): void;
}

export interface TableFormat {
  key: RowWriter;
  writeValue(out: JsonBytes, change: Change): void;
  /** Of a format that carries no steps. */
  stored?: StoredFormat;
  /** Of one that carries them, but not as JSON. */
  writeStep?(key: JsonBytes, value: JsonBytes, transaction: Transaction, record: ChangeRecord): void;
}

export interface SchemaIds {
  key: number;
  value: number;
}

/** One kind of message. An instance serves one writer. */
export interface Format {
  /** Whether its consumers can take markers and DDL among the rows. If not, each step is sent as the row changes that it means. */
  readonly carriesSteps: boolean;
  /** Whether a message with no value follows each DELETE. */
  readonly tombstones: boolean;
  /** Whatever beside their names, kinds and scales decides how the key's columns are spelled. */
  keyTypes?(target: Target): unknown;
  /** Of a format whose schemas are in a registry. `table` then gets their ids. */
  schemas?(target: Target, namespace: string): Record<keyof SchemaIds, RecordSchema>;
  table(target: Target, ids?: SchemaIds): TableFormat;
}

/** Writes a value that is not NULL. */
export type ValueWriter = (out: JsonBytes, bytes: Buffer, start: number, end: number) => void;

export const asString: ValueWriter = (out, bytes, start, end) => out.quoted(bytes, start, end);
export const asBase64: ValueWriter = (out, bytes, start, end) => out.base64(bytes, start, end);
export const asRecordValue = ({ kind }: Column) => (kind === "bytes" ? asBase64 : asString);

export const NULL = JsonBytes.of("null");
export const CLOSE_BRACE = 0x7d;

/** The members of an object, without its braces. */
export const members = (object: object): string => JSON.stringify(object).slice(1, -1);

const STRING = String.raw`"[^"\\]*(?:\\.[^"\\]*)*"`;
const MEMBER = new RegExp(String.raw`(${STRING}):(${STRING}|\{[^}]*\}|[^,}]*)`, "g");

/** By name, the JSON of each value that an `ObjectWriter` wrote. `JSON.parse` would round large numbers. */
export const membersOf = (row: string): Map<string, string> =>
  new Map(Array.from(row.matchAll(MEMBER), ([, name, json]) => [JSON.parse(name) as string, json]));

interface Field {
  name: string;
  column: number;
  /** `,"name":` */
  label: JsonBytes;
  write: ValueWriter;
}

/** Writes some of a row's columns as a JSON object. */
export class ObjectWriter {
  private readonly fields: Field[];
  private readonly ending: JsonBytes;

  constructor(columns: Column[], writerOf: (column: Column) => ValueWriter, indexes = [...columns.keys()], more = "") {
    this.fields = indexes.map((column) => ({
      name: columns[column].name,
      column,
      label: JsonBytes.of(`,${JSON.stringify(columns[column].name)}:`),
      write: writerOf(columns[column]),
    }));
    this.ending = JsonBytes.of(more ? `,${more}}` : "}");
  }

  /** With `unlessAsIn`, the columns that have the same value in that image are left out. */
  write(out: JsonBytes, cells: Cells, firstCell: number, unlessAsIn = -1): void {
    const { bytes, offsets, nulls } = cells;
    const { fields } = this;
    const start = out.length;
    for (let index = 0; index < fields.length; index++) {
      const { column, label, write } = fields[index];
      const cell = firstCell + column;
      if (unlessAsIn >= 0 && cells.equal(cell, unlessAsIn + column)) continue;
      out.append(label);
      if (nulls[cell]) out.append(NULL);
      else if (write === asString) out.quoted(bytes, offsets[cell], offsets[cell + 1]);
      else write(out, bytes, offsets[cell], offsets[cell + 1]);
    }
    if (out.length === start) out.byte(0);
    out.append(this.ending);
    // The opening brace takes the place of the first comma.
    out.bytes[start] = 0x7b;
  }

  /** The same object, from values that are JSON already. */
  fromMembers(row: Map<string, string>): string {
    return `{${this.fields.map(({ name }) => `${JSON.stringify(name)}:${row.get(name)}`)}${this.ending.text}`;
  }
}

/** The key's columns, and in a merged table the shard under the name `shardField`. */
export function keyWriter(target: Target, writerOf: (column: Column) => ValueWriter, shardField = "cdc_shard") {
  const { definition, merged, shard } = target;
  const more = merged ? members({ [shardField]: shardName(shard) }) : "";
  return new ObjectWriter(definition.columns, writerOf, keyIndexes(definition), more);
}
