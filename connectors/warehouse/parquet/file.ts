/**
 * Change files are written here, since a query engine or a general writer would parse or box each value, which costs
 * several times as much as all else that is done to a row. The library spells the headers and the footer.
 */
import { ByteWriter } from "hyparquet-writer";
import { writePageHeader } from "hyparquet-writer/src/datapage.js";
import { writeMetadata } from "hyparquet-writer/src/metadata.js";
import { compressSync } from "snappy";
import type { Field } from "../catalog.ts";
import { ParquetColumn, type Readers } from "./column.ts";

type RowGroup = Parameters<typeof writeMetadata>[1]["row_groups"][number];

const MAGIC = Buffer.from("PAR1");

/** Tells Hive not to shift dates and times. */
export const HIVE_METADATA = Object.entries({
  "writer.time.zone": "UTC",
  "writer.date.proleptic": "true",
  "writer.zone.conversion.legacy": "false",
}).map(([key, value]) => ({ key, value }));

function spelled(write: (writer: ByteWriter) => void): Uint8Array {
  const writer = new ByteWriter(64);
  write(writer);
  return writer.getBytes();
}

/** Gives a file's bytes piece by piece. A row group has one page for each column. A field's id is its place from 1 on. */
export class ParquetFile {
  readonly columns: ParquetColumn[];
  /** This and `bytes` count what has been taken. */
  rows = 0;
  bytes = 0;
  private readonly groups: RowGroup[] = [];

  constructor(
    private readonly fields: Field[],
    private readonly readers: Readers,
  ) {
    this.columns = fields.map(({ type }) => new ParquetColumn(type, readers));
  }

  /** Each column must have been given the same rows, and at least one. */
  takeRowGroup(): Buffer {
    const pieces: Uint8Array[] = [];
    const add = (piece: Uint8Array) => (pieces.push(piece), (this.bytes += piece.length));
    if (this.bytes === 0) add(MAGIC);
    const group: RowGroup = { columns: [], total_byte_size: 0n, num_rows: 0n };
    for (const [index, column] of this.columns.entries()) {
      const { content, rows, nulls, bounds } = column.takePage();
      const [packed, offset] = [compressSync(content), BigInt(this.bytes)];
      const header = spelled((writer) =>
        writePageHeader(writer, {
          type: "DATA_PAGE",
          uncompressed_page_size: content.length,
          compressed_page_size: packed.length,
          data_page_header: {
            num_values: rows,
            encoding: "PLAIN",
            definition_level_encoding: "RLE",
            repetition_level_encoding: "RLE",
          },
        }),
      );
      add(header);
      add(packed);
      const [min, max] = bounds?.map((bound) => (column.storage.precision ? BigInt(bound) : bound)) ?? [];
      group.num_rows = BigInt(rows);
      group.total_byte_size += BigInt(header.length + content.length);
      group.columns.push({
        file_offset: offset,
        meta_data: {
          type: column.storage.type!,
          encodings: ["PLAIN", "RLE"],
          path_in_schema: [this.fields[index].name],
          codec: "SNAPPY",
          num_values: BigInt(rows),
          total_uncompressed_size: BigInt(header.length + content.length),
          total_compressed_size: BigInt(header.length + packed.length),
          data_page_offset: offset,
          // Old readers know only `min` and `max`, and take statistics without them to mean that all values are 0.
          statistics: bounds && { min, max, min_value: min, max_value: max, null_count: BigInt(nulls) },
        },
      });
    }
    this.groups.push(group);
    this.rows += Number(group.num_rows);
    return Buffer.concat(pieces);
  }

  /** The last piece. Only the counts are kept. */
  takeFooter(): Buffer {
    const elements = this.columns.splice(0).map(({ storage }, index) => ({
      ...storage,
      name: this.fields[index].name,
      repetition_type: "OPTIONAL" as const,
      field_id: index + 1,
    }));
    const footer = spelled((writer) =>
      writeMetadata(writer, {
        version: 1,
        created_by: "Data Tunnel",
        schema: [{ name: "root", num_children: elements.length }, ...elements],
        num_rows: BigInt(this.rows),
        row_groups: this.groups.splice(0),
        key_value_metadata: this.readers.isHive ? HIVE_METADATA : undefined,
        metadata_length: 0,
      }),
    );
    this.bytes += footer.length + MAGIC.length;
    return Buffer.concat([footer, MAGIC]);
  }
}
