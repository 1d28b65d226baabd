import oracledb, { type BindParameter } from "oracledb";
import { doubleText, type Value } from "../../schemas/cells.ts";
import { Failure } from "../../schemas/failure.ts";
import type { Column } from "../../schemas/table.ts";
import { baseTypeOf, LARGE_TYPES } from "./columns.ts";
import { DATE_FORMAT, quoteName, TIMESTAMP_FORMAT, ZONED_FORMAT } from "./connection.ts";
import { spellerOf, spellForOracle } from "./values/spelling.ts";

export type FetchedRow = (string | number | Buffer | null)[];

/** The driver would round numbers and times and move them through the process's zone, so the server prints them. */
function printed(column: Column, name: string): string {
  switch (baseTypeOf(column)) {
    case "NUMBER":
    case "FLOAT":
      return `TO_CHAR(${name}, 'TM')`;
    case "DATE":
      return `TO_CHAR(${name}, '${DATE_FORMAT}')`;
    case "TIMESTAMP":
    case "TIMESTAMP WITH LOCAL TIME ZONE":
      return `TO_CHAR(${name}, '${TIMESTAMP_FORMAT}')`;
    case "TIMESTAMP WITH TIME ZONE":
      return `TO_CHAR(${name}, '${ZONED_FORMAT}')`;
    case "INTERVAL YEAR TO MONTH":
    case "INTERVAL DAY TO SECOND":
      return `TO_CHAR(${name})`;
    case "XMLTYPE":
      return `XMLSERIALIZE(CONTENT ${name} AS CLOB)`;
    case "JSON":
      return `JSON_SERIALIZE(${name} RETURNING CLOB)`;
    default:
      return name;
  }
}

/** The column of a table whose alias is `t`. */
export const columnSql = ({ name }: Column): string => `t.${quoteName(name)}`;

/** A select list that gives these columns exactly, and the reading of its rows. */
export class Selection {
  readonly sql: string;
  /** How many rows to fetch at once, for about a megabyte at their widest. */
  readonly fetchRows: number;
  private readonly readers: ((row: FetchedRow) => Value)[];

  constructor(columns: Column[]) {
    const items = columns.map((column) => printed(column, columnSql(column)));
    this.readers = columns.map((column, index) => {
      // The driver gives an empty large object as null, so the server is asked which it is.
      const isNull = baseTypeOf(column).endsWith("LOB")
        ? items.push(`CASE WHEN ${columnSql(column)} IS NULL THEN 1 ELSE 0 END`) - 1
        : undefined;
      const empty = column.kind === "bytes" ? Buffer.alloc(0) : "";
      const spell = spellerOf(column);
      return (row) => {
        const value = row[index];
        if (value === null) return isNull === undefined || row[isNull] ? null : empty;
        if (typeof value === "number") return doubleText(value);
        return typeof value === "string" ? (spell(value) ?? refuse(column)) : value;
      };
    });
    this.sql = items.join(", ");
    const widthOf = (column: Column) => (LARGE_TYPES.has(baseTypeOf(column)) ? 65_536 : (column.length ?? 24));
    const width = columns.reduce((sum, column) => sum + widthOf(column), 0);
    this.fetchRows = Math.min(5000, Math.max(16, Math.floor(2 ** 20 / width)));
  }

  values(row: FetchedRow): Value[] {
    return this.readers.map((read) => read(row));
  }
}

/** As a NUMBER that is infinite. Once it is corrected, its earlier version is still in redo and undo. */
export class DamagedValue extends Failure {
  constructor(readonly finding: string) {
    const remedy = "Correct the value on the server, then run `tunnel resync` for the table.";
    super({ kind: "stop", message: `${finding}.`, remedy });
  }
}

function refuse({ name, native }: Column): never {
  throw new DamagedValue(`The column ${name} holds a value that is no valid ${native?.type}`);
}

/** An expression of the column's type for a bound `boundText`. */
function typedBind(column: Column, bind: string): string {
  switch (baseTypeOf(column)) {
    case "NUMBER":
    case "FLOAT":
      return `TO_NUMBER(${bind})`;
    case "BINARY_FLOAT":
      return `TO_BINARY_FLOAT(${bind})`;
    case "BINARY_DOUBLE":
      return `TO_BINARY_DOUBLE(${bind})`;
    case "DATE":
      return `TO_DATE(${bind}, '${DATE_FORMAT}')`;
    case "TIMESTAMP":
    case "TIMESTAMP WITH LOCAL TIME ZONE":
      return `TO_TIMESTAMP(${bind}, '${TIMESTAMP_FORMAT}')`;
    case "TIMESTAMP WITH TIME ZONE":
      return `TO_TIMESTAMP_TZ(${bind}, '${column.scale ? ZONED_FORMAT : `${DATE_FORMAT} TZH:TZM`}')`;
    case "INTERVAL YEAR TO MONTH":
      return `TO_YMINTERVAL(${bind})`;
    case "INTERVAL DAY TO SECOND":
      return `TO_DSINTERVAL(${bind})`;
    case "RAW":
      return `HEXTORAW(${bind})`;
    default:
      return bind;
  }
}

export const boundText = (value: Value): string => (Buffer.isBuffer(value) ? value.toString("hex") : String(value));

/** The named binds of one statement. */
export class Binds {
  readonly values: Record<string, BindParameter> = {};
  private count = 0;

  /** Gives the placeholder. */
  add(text: string, national = false): string {
    const name = `b${this.count++}`;
    this.values[name] = { val: text, type: national ? oracledb.DB_TYPE_NVARCHAR : oracledb.DB_TYPE_VARCHAR };
    return `:${name}`;
  }

  /** Gives an expression to compare the column with. */
  addFor(column: Column, text: string): string {
    return typedBind(column, this.add(spellForOracle(text, column), /^N(VAR)?CHAR/.test(baseTypeOf(column))));
  }
}
