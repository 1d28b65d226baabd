import { createReadStream } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { crc32 } from "node:zlib";
import type { Microseconds } from "../../../schemas/time.ts";
import type { DailyTable } from "../catalog.ts";
import type { Scratch } from "../engines/scratch.ts";
import type { ParquetFile } from "../parquet/file.ts";
import type { Partition } from "../partitions.ts";
import type { Contents } from "../storage/contents.ts";
import type { Content } from "../storage/files.ts";

/** Of its values, before they are compressed. */
const ROW_GROUP_BYTES = 2 * 2 ** 20;
/** A file is sent once it has this much, so that sending overlaps with reading the log. */
export const FILE_BYTES = 12 * 2 ** 20;

export const minuteOf = (time: Microseconds): number => Math.floor(time / 60_000_000);

export interface FileKind {
  id: string;
  table: DailyTable;
}

/** What many rows share, such as their transaction's time. The fields beyond the last value are NULL. */
export interface Stamp {
  fields: number[];
  values: (string | null)[];
}

/** One file that is being written: in memory, and its beginning on disk if a transaction outgrew that. */
export class FileBuffer {
  sealed = false;
  /** A minute that is known to lie in the file's partition. */
  minute = NaN;
  /** The `seqno` of the last row's. */
  transaction?: string;
  private stamp?: Stamp;
  /** The last rows, which have yet to get the stamp's values. */
  private unstampedRows = 0;
  private readonly pieces: Buffer[] = [];
  private checksum = 0;
  private spilled?: string;

  constructor(
    readonly kind: FileKind,
    readonly partition: Partition,
    readonly parquet: ParquetFile,
  ) {}

  get isFull(): boolean {
    return this.parquet.bytes >= FILE_BYTES;
  }

  get heldBytes(): number {
    const packed = this.pieces.reduce((sum, { length }) => sum + length, 0);
    return this.parquet.columns.reduce((sum, { heldBytes }) => sum + heldBytes, packed);
  }

  /** Whether a new transaction of that time may go on in it. */
  holds(time: Microseconds): boolean {
    return !this.sealed && !this.isFull && minuteOf(time) === this.minute;
  }

  /** The caller then gives a value to each column that the stamp lacks. */
  beginRow(stamp: Stamp): void {
    if (stamp !== this.stamp) {
      this.writeStamp();
      this.stamp = stamp;
    }
    this.unstampedRows++;
  }

  /** Compresses the rows so far, if their values have more than `leastBytes`. */
  pack(leastBytes = ROW_GROUP_BYTES): void {
    this.writeStamp();
    if (this.parquet.columns.reduce((sum, { length }) => sum + length, 0) > leastBytes)
      this.keep(this.parquet.takeRowGroup());
  }

  /** Moves the rows to disk. None may be added meanwhile. */
  async spill(scratch: Scratch): Promise<void> {
    this.pack(0);
    for (const column of this.parquet.columns) column.freeMemory();
    await writeFile((this.spilled ??= scratch.newPath()), this.pieces.splice(0), { flag: "a" });
  }

  finish(): { content: Content; contents: Required<Contents>; rows: number } {
    this.pack(0);
    this.keep(this.parquet.takeFooter());
    const [{ spilled, checksum }, { bytes, rows }, pieces] = [this, this.parquet, this.pieces.splice(0)];
    async function* content(): AsyncIterable<Buffer> {
      if (spilled) yield* createReadStream(spilled, { highWaterMark: 2 ** 20 });
      while (pieces.length > 0) yield pieces.shift()!;
    }
    return { content: content(), contents: { files: 1, bytes, checksum }, rows };
  }

  async removeSpilled(): Promise<void> {
    if (this.spilled) await rm(this.spilled, { force: true });
  }

  private writeStamp(): void {
    if (this.unstampedRows === 0) return;
    const { fields, values } = this.stamp!;
    for (let place = 0; place < fields.length; place++)
      this.parquet.columns[fields[place]].addText(values[place], this.unstampedRows);
    this.unstampedRows = 0;
  }

  private keep(piece: Buffer): void {
    this.pieces.push(piece);
    this.checksum = crc32(piece, this.checksum);
  }
}
