import type { Column } from "../../../schemas/table.ts";
import { ByteWriter } from "../../sql/byte-writer.ts";
import { type Field, removalOf, type Rows, type RowTable } from "../../sql/rows.ts";
import { quoteName, quoteTable } from "../connection.ts";
import { valuesInPieces } from "./large-values.ts";
import { HEADER_BYTES } from "./raw-query.ts";
import type { Server } from "./server.ts";
import { addValue, type Form, formOf, hasErrorValue, literal } from "./values.ts";

/** A packet holds many statements: long ones overflow the server's CPU caches, and cost a quarter more for each row. */
const STATEMENT_BYTES = 32 * 1024;
const PACKET_BYTES = 1024 * 1024;
/** Beyond some thousands of alternatives, planning a DELETE costs more than running it. */
const KEYS_PER_DELETE = 2000;

/** A statement made of `head`, then a piece for each row with `separator` between, then `tail`. */
export interface RowStatement {
  head: Buffer;
  /** The text before each value. */
  leads: Buffer[];
  fields: Field[];
  cells: number[];
  forms: Form[];
  /** The text after a row's last value. */
  close: Buffer;
  separator: Buffer;
  tail: Buffer;
  /** Ends one statement and begins the next. */
  restart: Buffer;
  mostRows: number;
  /** The cells in which an empty text is an ENUM's error value. */
  enumCells: number[];
}

interface Wording {
  head: string;
  row: (string | Field)[];
  separator?: string;
  tail?: string;
  mostRows?: number;
  writes?: boolean;
  comparesText?: boolean;
}

function compile(
  { source }: RowTable,
  { head, row, separator = ",", tail = "", mostRows = Infinity, writes, comparesText }: Wording,
) {
  const leads: Buffer[] = [];
  const fields: Field[] = [];
  let text = "";
  for (const piece of row) {
    if (typeof piece === "string") text += piece;
    else if (piece.constant !== undefined) text += literal(piece.constant, piece, source);
    else {
      leads.push(Buffer.from(text));
      fields.push(piece);
      text = "";
    }
  }
  return {
    head: Buffer.from(head),
    leads,
    fields,
    cells: fields.map(({ cell }) => cell),
    forms: fields.map((field) => formOf(field, source, !comparesText)),
    close: Buffer.from(text),
    separator: Buffer.from(separator),
    tail: Buffer.from(tail),
    restart: Buffer.from(`${tail};${head}`),
    mostRows,
    enumCells: writes ? fields.filter((field) => hasErrorValue(field, source)).map(({ cell }) => cell) : [],
  } satisfies RowStatement;
}

const joined = (parts: (string | Field)[][], separator: string) =>
  parts.flatMap((part, index) => (index === 0 ? part : [separator, ...part]));

function insertWording({ name, fields }: RowTable): Wording {
  const head = `INSERT INTO ${quoteTable(name)} (${fields.map(({ name }) => quoteName(name)).join(",")}) VALUES `;
  return {
    head,
    row: [
      "(",
      ...joined(
        fields.map((field) => [field]),
        ",",
      ),
      ")",
    ],
    writes: true,
  };
}

/**
 * The key is assigned too: a collation may call a new spelling equal. MySQL would overwrite a row that is in the way in
 * any unique index. Unless the source has that index, it is another row, so the key is set to NULL, which fails.
 */
export function onDuplicateKey(
  names: string[],
  key: Column[],
  unique: string[][],
  given: (name: string) => string,
  table = "",
) {
  const whole = key.filter(({ name, native }) => names.includes(name) && !native?.keyPrefix).map(({ name }) => name);
  const areSame = (some: string[]) =>
    some
      .map(quoteName)
      .map((name) => `${table}${name}=${given(name)}`)
      .join(" AND ");
  const isSameRow = [whole, ...unique].map(areSame).join(" OR ");
  const assignments = [...new Set([...whole, ...names])]
    .map(quoteName)
    .map((name, index) =>
      index === 0 && whole.length > 0 ? `${name}=IF(${isSameRow},${given(name)},NULL)` : `${name}=${given(name)}`,
    );
  return ` ON DUPLICATE KEY UPDATE ${assignments.join(",")}`;
}

function upsertWording(table: RowTable): Wording {
  const { fields, key, unique = [] } = table;
  const names = fields.map(({ name }) => name);
  return { ...insertWording(table), tail: onDuplicateKey(names, key, unique, (name) => `VALUES(${name})`) };
}

/** The hint keeps MySQL from scanning a small table, which would wait for the rows of other channels. MariaDB has none. */
function deleteWording(table: RowTable, { isMariadb }: Server): Wording {
  const { name, key, retirement } = table;
  const head = isMariadb
    ? `${retirement ? "" : "SET STATEMENT sql_safe_updates = 1 FOR "}${removalOf(table, quoteTable(name))} WHERE `
    : `${removalOf(table, `${quoteTable(name)} t`, "/*+ INDEX(t) */ ")} WHERE `;
  const equal = (field: Field) => [`${quoteName(field.name)}=`, field];
  if (key.length > 1) {
    return { head, row: ["(", ...joined(key.map(equal), " AND "), ")"], separator: " OR ", mostRows: KEYS_PER_DELETE };
  }
  return { head: `${head}${quoteName(key[0].name)} IN (`, row: [key[0]], tail: ")", mostRows: KEYS_PER_DELETE };
}

/** The condition that a row has exactly the values of `fields`, with each field in the place of its value. */
export function sameRow(fields: Field[]): (string | Field)[] {
  const same = (field: Field): (string | Field)[] => {
    const column = quoteName(field.name);
    if (field.constant !== undefined) return [`${column}=`, field];
    switch (field.kind) {
      case "text":
      case "json":
        return [
          // An index cannot serve the exact comparison.
          ...(field.kind === "text" && isPlainUnicode(field) ? [`${column}<=>`, field, " AND "] : []),
          `CAST(CONVERT(${column} USING utf8mb4) AS BINARY)<=>CAST(CONVERT(`,
          field,
          " USING utf8mb4) AS BINARY)",
        ];
      case "bytes":
        return [`CAST(${column} AS BINARY)<=>`, field];
      default:
        return [`${column}<=>`, field];
    }
  };
  return joined(fields.map(same), " AND ");
}

const isPlainUnicode = ({ native }: Field): boolean => native?.charset === "utf8mb4" && !native.labels;

function deleteOneWording(table: RowTable): Wording {
  return {
    head: `${removalOf(table, quoteTable(table.name))} WHERE `,
    row: sameRow(table.fields),
    tail: " LIMIT 1",
    mostRows: 1,
    comparesText: true,
  };
}

const WORDINGS = {
  insert: insertWording,
  upsert: upsertWording,
  deleteByKey: deleteWording,
  deleteOneEach: deleteOneWording,
};
export type RowOperation = keyof typeof WORDINGS;

/** All sinks share the objects of the tunnel's own tables, so a statement is kept for each kind of server. */
const compiled = new WeakMap<RowTable, Partial<Record<`${RowOperation} ${boolean}`, RowStatement>>>();

export interface RowPacket {
  /** The text, after `HEADER_BYTES` that are left free. */
  packet: Buffer;
  /** Whether its rows hold an ENUM's error value. */
  lenient: boolean;
  /** The first row of each statement. */
  firstRows: number[];
}

/** The packets that do the operation for all rows, each built only when it is asked for. A statement begins at `known`. */
export function* rowPackets(
  { server, largestPacket }: { server: Server; largestPacket: number },
  table: RowTable,
  operation: RowOperation,
  rows: Rows,
  known = 0,
) {
  if (!compiled.has(table)) compiled.set(table, {});
  const kind = `${operation} ${server.isMariadb}` as const;
  const statement = (compiled.get(table)![kind] ??= compile(table, WORDINGS[operation](table, server)));
  const { head, separator, tail, restart, mostRows, enumCells } = statement;
  const room = Math.min(PACKET_BYTES, largestPacket - 1) - tail.length;
  for (let row = 0; row < rows.count;) {
    const out = new ByteWriter(Math.min(PACKET_BYTES + 4096, 512 + 256 * (rows.count - row)));
    out.length = HEADER_BYTES;
    out.add(head);
    const lenient = holdsErrorValue(enumCells, rows, row);
    let [firstRow, firstByte] = [row, out.length];
    const firstRows = [row];
    addRow(out, statement, rows, row++);
    if (out.length + tail.length >= largestPacket) {
      const variables = yield* valuesInPieces(statement, rows, firstRow, largestPacket);
      out.length = firstByte;
      addRow(out, statement, rows, firstRow, variables);
      out.add(tail);
      out.addText(`;SET ${[...variables.keys(), -1].map((field) => `@v${field + 1}=NULL`).join()}`);
      yield { packet: out.written(), lenient, firstRows };
      continue;
    }
    while (row < rows.count && out.length < room && holdsErrorValue(enumCells, rows, row) === lenient) {
      const before = out.length;
      const isFull = row === known || row - firstRow === mostRows || before - firstByte >= STATEMENT_BYTES;
      out.add(isFull ? restart : separator);
      if (isFull) [firstRow, firstByte] = [row, out.length];
      addRow(out, statement, rows, row++);
      // So a huge row goes alone, and only its own size counts against `max_allowed_packet`.
      if (out.length > room) {
        out.length = before;
        row--;
        break;
      }
      if (isFull) firstRows.push(firstRow);
    }
    out.add(tail);
    yield { packet: out.written(), lenient, firstRows } satisfies RowPacket;
  }
}

function addRow(
  out: ByteWriter,
  { leads, cells, forms, close }: RowStatement,
  rows: Rows,
  row: number,
  variables?: Map<number, string>,
): void {
  const source = rows.cells[row];
  const start = rows.starts[row];
  for (let field = 0; field < cells.length; field++) {
    out.add(leads[field]);
    if (variables?.has(field)) out.addText(variables.get(field)!);
    else addValue(out, forms[field], source, start + cells[field]);
  }
  out.add(close);
}

function holdsErrorValue(enumCells: number[], rows: Rows, row: number): boolean {
  const { nulls, offsets } = rows.cells[row];
  for (let index = 0; index < enumCells.length; index++) {
    const cell = rows.starts[row] + enumCells[index];
    if (!nulls[cell] && offsets[cell] === offsets[cell + 1]) return true;
  }
  return false;
}
