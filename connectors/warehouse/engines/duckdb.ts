import { createReadStream } from "node:fs";
import { rm } from "node:fs/promises";
import { availableParallelism, totalmem } from "node:os";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import type { DuckDBInstance } from "@duckdb/node-api";
import { Failure, messageOf } from "../../../schemas/failure.ts";
import type { Field } from "../catalog.ts";
import { parquetName } from "../names.ts";
import { HIVE_METADATA } from "../parquet/file.ts";
import type { Contents } from "../storage/contents.ts";
import type { Files } from "../storage/files.ts";
import { DuckdbDialect } from "./duckdb-dialect.ts";
import { allRows, type Dataset, type Engine, type Query, type Row } from "./engine.ts";
import { LocalCopies } from "./local-copies.ts";
import { Scratch } from "./scratch.ts";

/** Two threads that share this much spill so much more that they take nearly twice the CPU. */
const MEGABYTES_A_THREAD = 256;
const USUAL_MEGABYTES = 256;
const MOST_MEGABYTES = Math.min(process.constrainedMemory() || Infinity, totalmem()) / 2e6;

/** Hive before 4 reads only INT96 timestamps, and zstd only with a native library. */
const FOR_HIVE = `COMPRESSION snappy, WRITE_TIMESTAMP_AS_INT96 true,
  KV_METADATA {${HIVE_METADATA.map(({ key, value }) => `'${key}': '${value}'`).join(", ")}}`;

/** Hive before 4 reads a decimal only from bytes, and DuckDB writes one of up to 18 digits as an integer. */
const inBytes = (name: string, type = ""): string =>
  type.startsWith("DECIMAL")
    ? `CAST(${name} AS ${type.replace(/\d+/, (digits) => String(Math.max(19, +digits)))}) AS ${name}`
    : name;

/** A file in the scratch folder. */
export interface LocalParquet {
  path: string;
  rows: number;
}

export interface ParquetOrder {
  /** Their ids are their places from 1 on, unless they have their own. */
  fields: (Pick<Field, "name"> & { id?: number; type?: string })[];
  /** Otherwise there are as many as it takes. */
  isOneFile?: boolean;
  /** By all of its fields. */
  isSorted?: boolean;
  signal?: AbortSignal;
}

/**
 * An in-memory DuckDB over the files, opened by the first query. A database file would admit only one process. Every
 * warehouse has one, to rewrite its files.
 */
export class DuckdbEngine implements Engine {
  readonly columnarFormat = "parquet";
  readonly scratch = new Scratch();
  private readonly copies?: LocalCopies;
  private usual?: Promise<DuckDBInstance>;
  private ownDialect?: DuckdbDialect;

  constructor(
    private readonly files: Files,
    private readonly settings: { type: string; memoryLimitMegabytes?: number },
  ) {
    if (!files.isLocal) this.copies = new LocalCopies(files, () => this.base);
  }

  get dialect(): DuckdbDialect {
    return (this.ownDialect ??= new DuckdbDialect(this.base));
  }

  forUsers(sql: string): string {
    const opening = (dialect: DuckdbDialect) => dialect.pattern("").slice(0, -1);
    return sql.replaceAll(opening(this.dialect), () => opening(new DuckdbDialect(this.files.address)));
  }

  async ping(): Promise<void> {
    await allRows(this.query({ sql: "SELECT 1" }));
  }

  async skipsHours(): Promise<boolean> {
    return false;
  }

  async *query({ sql, datasets = [], folders = [] }: Query, signal?: AbortSignal): AsyncIterable<Row[]> {
    const release = await this.copies?.hold([...datasets.map(({ folder }) => folder), ...folders]);
    try {
      yield* this.run(sql, signal);
    } finally {
      release?.();
    }
  }

  /** Writes the query's rows as Parquet, and lends the files to `use`. With no rows there is one empty file. */
  async withParquet<Result>(
    query: Query,
    { fields, isOneFile, isSorted, signal }: ParquetOrder,
    use: (files: LocalParquet[]) => Promise<Result>,
  ): Promise<Result> {
    const [{ dialect }, path] = [this, this.scratch.newPath()];
    const names = fields.map(({ name }) => dialect.name(name));
    const isForHive = this.settings.type === "hive";
    const values = isForHive ? fields.map(({ type }, index) => inBytes(names[index], type)) : names;
    const options = [
      `FIELD_IDS {${fields.map(({ id }, index) => `${names[index]}: ${id ?? index + 1}`).join(", ")}}`,
      isForHive ? FOR_HIVE : "COMPRESSION zstd",
      ...(isOneFile ? [] : ["FILE_SIZE_BYTES '256MB', OVERWRITE"]),
    ];
    const sql = `COPY (SELECT ${values.join(", ")} FROM (${query.sql}) q(${names.join(", ")})${isSorted ? " ORDER BY ALL" : ""}) TO ${dialect.text(path)}
  (FORMAT parquet, ROW_GROUP_SIZE_BYTES '32MB', RETURN_STATS, ${options.join(", ")})`;
    try {
      const written = await allRows(this.query({ ...query, sql }, signal));
      return await use(written.map(([file, rows]) => ({ path: file!, rows: Number(rows) })));
    } finally {
      await rm(path, { recursive: true, force: true });
    }
  }

  /** Writes the query's rows to files in one of the warehouse's folders, and gives their number. */
  writeParquet(folder: string, prefix: string, query: Query, order: ParquetOrder): Promise<number> {
    return this.withParquet(query, order, async (written) => {
      for (const [index, file] of written.entries())
        await send(this.files, file, `${folder}/${parquetName(prefix, index, file)}`);
      return written.reduce((sum, { rows }) => sum + rows, 0);
    });
  }

  async write({ folder, fields }: Dataset, query: Query, signal?: AbortSignal): Promise<void> {
    await this.writeParquet(folder, "data", query, { fields, signal });
  }

  async close(): Promise<void> {
    const { usual } = this;
    this.usual = undefined;
    (await usual)?.closeSync();
    this.scratch.close();
  }

  private get base(): string {
    return this.copies ? join(this.scratch.folder, "copies") : this.files.address;
  }

  /** Long values cannot be spilled in pieces. With no limit set, a query that holds some is given the memory it needs. */
  private async *run(sql: string, signal?: AbortSignal): AsyncIterable<Row[]> {
    const limit = this.settings.memoryLimitMegabytes;
    const first = limit ?? USUAL_MEGABYTES;
    const most = limit ?? MOST_MEGABYTES;
    for (let megabytes = first; ; megabytes = Math.floor(Math.min(4 * megabytes, most))) {
      const database = await (megabytes === first ? (this.usual ??= this.open(first)) : this.open(megabytes));
      const connection = await database.connect();
      const interrupt = () => connection.interrupt();
      signal?.addEventListener("abort", interrupt);
      try {
        signal?.throwIfAborted();
        // A streamed result ends quietly when its query fails midway, so the rows are all made first.
        const result = await connection.run(sql);
        const { pagesOf } = await import("./duckdb-rows.ts");
        for await (const chunk of result) yield* pagesOf(chunk);
        return;
      } catch (error) {
        signal?.throwIfAborted();
        if (!messageOf(error).startsWith("Out of Memory") || megabytes + 1 > most) throw new DuckdbFailure(error);
      } finally {
        signal?.removeEventListener("abort", interrupt);
        connection.closeSync();
        if (megabytes !== first) database.closeSync();
      }
    }
  }

  private async open(megabytes: number): Promise<DuckDBInstance> {
    const threads = Math.ceil((this.settings.memoryLimitMegabytes ?? USUAL_MEGABYTES) / MEGABYTES_A_THREAD);
    const { DuckDBInstance } = await import("@duckdb/node-api");
    return DuckDBInstance.create(":memory:", {
      memory_limit: `${megabytes}MB`,
      threads: String(Math.min(availableParallelism(), threads)),
      temp_directory: this.scratch.newPath(),
      preserve_insertion_order: "false",
      autoinstall_known_extensions: "false",
      enable_external_file_cache: "false",
    });
  }
}

export async function send(files: Files, file: LocalParquet, path: string): Promise<Required<Contents>> {
  const contents = { files: 1, bytes: 0, checksum: 0 };
  async function* measured(): AsyncIterable<Buffer> {
    for await (const chunk of createReadStream(file.path, { highWaterMark: 2 ** 20 }) as AsyncIterable<Buffer>) {
      contents.bytes += chunk.length;
      contents.checksum = crc32(chunk, contents.checksum);
      yield chunk;
    }
  }
  await files.write(path, measured());
  return contents;
}

/** DuckDB gives no codes: a message starts with the error's type. Those about data go on to quote it. */
export class DuckdbFailure extends Failure {
  readonly isAboutData: boolean;

  constructor(error: unknown) {
    const [firstLine] = messageOf(error).split("\n");
    const [type] = firstLine.split(":");
    const isAboutData = /Conversion|Invalid Input/.test(type);
    super(
      {
        kind: "retry",
        message: `DuckDB could not run a query: ${isAboutData ? type : firstLine}`,
        remedy: /Out of Memory/.test(type)
          ? "Raise the connection's `memoryLimitMegabytes`."
          : "Try again. If it lasts, see whether the temporary folder is full, or something else changed the warehouse's files.",
      },
      { cause: error },
    );
    this.isAboutData = isAboutData;
  }
}
