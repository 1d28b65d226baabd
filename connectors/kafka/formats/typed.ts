/**
 * What the formats with schemas share. They store rows as the source spells them, so that a row can be sent again under
 * whatever schema its table has by then. A key is stored with the bytes that were sent, which its tombstone must have.
 */
import { Cells, type Value } from "../../../schemas/cells.ts";
import { NO_IMAGE } from "../../../schemas/change.ts";
import type { RecordImage } from "../../../schemas/record.ts";
import type { Target } from "../../../schemas/sink.ts";
import { type Column, type ColumnKind, keyIndexes } from "../../../schemas/table.ts";
import { JsonBytes } from "../json-bytes.ts";
import { asRecordValue, ObjectWriter, type RowWriter, type StoredFormat, type TableFormat } from "./format.ts";

/** A key's bytes depend on its types, so they stay the same when its integers grow. */
export const widened = (column: Column): Column =>
  column.kind === "integer" && column.bits! < 64 ? { ...column, bits: 64, unsigned: false } : column;

const NUMBER = /^-?(\d+(\.\d+)?(e[+-]\d+)?|Infinity)$|^NaN$/;
const MOMENT = /^-?(\d+-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?( BC)?|infinity)$/;
const SPELLINGS: Partial<Record<ColumnKind, RegExp>> = {
  boolean: /^[01]$/,
  integer: /^-?\d+$/,
  decimal: /^-?(\d+(\.\d+)?|Infinity)$|^NaN$/,
  float: NUMBER,
  double: NUMBER,
  date: /^-?(\d+-\d\d-\d\d( BC)?|infinity)$/,
  time: /^-?\d+:\d\d:\d\d(\.\d+)?$/,
  datetime: MOMENT,
  timestamp: MOMENT,
};

/** The column may have had another type when the value was stored. What its present type cannot hold is null. */
function fitted(text: unknown, { kind, scale, bits = 64, unsigned }: Column): Value {
  if (typeof text !== "string" || SPELLINGS[kind]?.test(text) === false) return null;
  if (kind === "bytes") return Buffer.from(text, "base64");
  if (kind === "integer")
    return BigInt[unsigned ? "asUintN" : "asIntN"](bits, BigInt(text)) === BigInt(text) ? text : null;
  if (scale === undefined || !SPELLINGS[kind] || ["float", "double", "date"].includes(kind)) return text;
  const fraction = (digits = "") => (scale > 0 ? `.${digits.padEnd(scale, "0").slice(0, scale)}` : "");
  return text.replace(/(?<=\d)(?:\.(\d+))?(?=( BC)?$)/, (_, digits?: string) => fraction(digits));
}

const cells = new Cells();
const [sentKey, storedKey] = [new JsonBytes(), new JsonBytes()];

export function typedTable({ definition }: Target, key: RowWriter, writeValue: TableFormat["writeValue"]): TableFormat {
  const { columns } = definition;
  const keyColumns = new ObjectWriter(columns, asRecordValue, keyIndexes(definition));
  const addImage = (image: string | null): number => {
    if (image === null) return NO_IMAGE;
    const [firstCell, row] = [cells.count, JSON.parse(image) as RecordImage];
    for (const column of columns) cells.addValue(fitted(row[column.name], column));
    return firstCell;
  };
  // No column has an empty name.
  const writeKey: Required<StoredFormat>["writeKey"] = (out, messageKey, cells, firstCell) => {
    keyColumns.write(out, cells, firstCell);
    out.length--;
    out.ascii(',"":');
    out.base64(messageKey.bytes, 0, messageKey.length);
    out.ascii("}");
  };
  return {
    key,
    writeValue,
    stored: {
      image: new ObjectWriter(columns, asRecordValue),
      write(out, change) {
        cells.truncate(0);
        writeValue(out, { ...change, cells, before: addImage(change.before), after: addImage(change.after) });
      },
      writeKey,
      keyOf(image) {
        cells.truncate(0);
        key.write(sentKey.reset(""), cells, addImage(image));
        writeKey(storedKey.reset(""), sentKey, cells, 0);
        return storedKey.text;
      },
      writeMessageKey(out, storedKey) {
        const bytes = Buffer.from((JSON.parse(storedKey) as RecordImage)[""]!, "base64");
        out.copy(bytes, 0, bytes.length);
      },
    },
  };
}
