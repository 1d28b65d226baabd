import { readdirSync, statSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { DuckdbEngine } from "../../connectors/warehouse/engines/duckdb.ts";
import { allRows } from "../../connectors/warehouse/engines/engine.ts";
import { rowsInFile } from "../../connectors/warehouse/names.ts";
import { LocalFiles } from "../../connectors/warehouse/storage/local-files.ts";
import { uniqueName } from "../../test/support/unique-name.ts";
import type { Tables } from "../datasets.ts";
import { hadoopServer } from "../stage.ts";
import { addDigest, type Digest, emptyDigest } from "../tables.ts";
import type { OpenDestination } from "./destination.ts";

/** A change table's files hold only what is committed. The datasets that go here are inserts with no bytes. */
async function digestOfFiles(
  { schema, columns }: Tables,
  allPaths: string[],
  least = 0,
  read: (path: string) => Promise<Buffer>,
): Promise<Digest> {
  const paths = allPaths.filter((path) => path.includes(`/${schema}.db/chg_`) && /\/\d[^/]*\.parquet$/.test(path));
  const changes = paths.reduce((sum, path) => sum + rowsInFile(path), 0);
  if (changes < least) return { changes, checksum: 0 };
  const digest = emptyDigest();
  const duckdb = new DuckdbEngine(new LocalFiles(tmpdir()), { type: "duckdb" });
  const copy = duckdb.scratch.newPath();
  const values = columns.map(({ name, type }) =>
    type === "DATETIME(3)" ? `strftime(${name}, '%Y-%m-%d %H:%M:%S.%g')` : `CAST(${name} AS STRING)`,
  );
  for (const path of paths) {
    await writeFile(copy, await read(path));
    // A thousand rows at a time, since the driver is slow to give each.
    const sql = `SELECT string_agg(concat_ws('|', ${values.join(", ")}), chr(10))
      FROM read_parquet('${copy}', file_row_number = true) GROUP BY file_row_number // 1000`;
    for (const [lines] of await allRows(duckdb.query({ sql })))
      for (const line of lines!.split("\n")) addDigest(digest, 1, crc32(line));
  }
  await duckdb.close();
  return digest;
}

/** A staging folder may go while it is being listed. */
function filesIn(folder: string): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) =>
      entry.isDirectory() ? filesIn(join(folder, entry.name)) : join(folder, entry.name),
    );
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
    throw error;
  }
}

export const toDuckdb: OpenDestination = async (_, tables) => {
  const path = await mkdtemp(join(tmpdir(), "tunnel-bench-"));
  const sizeOf = (file: string) => statSync(file, { throwIfNoEntry: false })?.size ?? 0;
  return {
    connection: { type: "duckdb", path },
    countsChanges: false,
    written: async () => filesIn(path).reduce((sum, file) => sum + sizeOf(file), 0),
    digest: (least) => digestOfFiles(tables, filesIn(path), least, (file) => readFile(file)),
    close: () => rm(path, { recursive: true, force: true }),
  };
};

/** Release 0.1.0 stored changes as delimited text, with the columns first. */
export const toTextFiles: OpenDestination = async (stage, tables) => {
  const destination = await toDuckdb(stage, tables);
  const { columns } = tables;
  async function digest(): Promise<Digest> {
    const [sum, paths] = [emptyDigest(), filesIn(destination.connection.path as string)];
    for (const path of paths.filter((path) => /\/chg_[^/]*\/dt=.*\.txt$/.test(path))) {
      for (const line of (await readFile(path, "utf8")).split("\n").slice(0, -1)) {
        addDigest(sum, 1, crc32(line.split("\x01", columns.length).join("|")));
      }
    }
    return sum;
  }
  return { ...destination, digest };
};

export const toHive: OpenDestination = async (stage, tables) => {
  const { webhdfs, hiveserver } = await stage.once(hadoopServer);
  const schemaPrefix = `${uniqueName("run")}_`;
  const path = `/${schemaPrefix}`;
  const ask = (file: string, operation: string, method = "GET") =>
    fetch(`${webhdfs}/webhdfs/v1${file}?user.name=hive&op=${operation}`, { method });
  const list = async (folder: string): Promise<string[]> => {
    const { FileStatuses } = await (await ask(folder, "LISTSTATUS")).json();
    const entries: { pathSuffix: string; type: string }[] = FileStatuses?.FileStatus ?? [];
    const nested = entries.map(({ pathSuffix, type }) =>
      type === "FILE" ? `${folder}/${pathSuffix}` : list(`${folder}/${pathSuffix}`),
    );
    return (await Promise.all(nested)).flat();
  };
  const prefixed = { ...tables, schema: schemaPrefix + tables.schema };
  return {
    connection: { type: "hive", webhdfs, hiveserver, path, schemaPrefix },
    countsChanges: false,
    written: async () => (await (await ask(path, "GETCONTENTSUMMARY")).json()).ContentSummary?.length ?? 0,
    digest: async (least) =>
      digestOfFiles(prefixed, await list(path), least, async (file) =>
        Buffer.from(await (await ask(file, "OPEN")).arrayBuffer()),
      ),
    close: async () => void (await ask(path, "DELETE&recursive=true", "DELETE")),
  };
};
