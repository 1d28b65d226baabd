/** The usual ways to load PostgreSQL, each from a file that is written before the timing begins. */
import { execFile } from "node:child_process";
import { createReadStream } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { from as copyFrom } from "pg-copy-streams";
import { unpackFromDebian, withLibraries } from "../../test/servers/debian.ts";
import { clientOf, runSql } from "../../test/sources/postgres/database.ts";
import { queryMysql } from "../../test/support/mysql.ts";
import { uniqueName } from "../../test/support/unique-name.ts";
import { createTable, postgresTarget } from "../postgres/data.ts";
import { sourceServer, type Stage } from "../stage.ts";
import type { Contender } from "./contender.ts";

/** The table has its key from the start. */
async function prepare(stage: Stage, schema: string) {
  const [source, { url }] = [await stage.once(sourceServer), await stage.once(postgresTarget)];
  const file = join(source.dataFolder, "..", `${uniqueName("rows")}.tsv`);
  await queryMysql(source.url, `SELECT * FROM ${schema}.t0 INTO OUTFILE ?`, [file]);
  await runSql(url, createTable(schema));
  return { file, url };
}

const until = (outcome: Promise<string>, file: string) => ({
  pids: () => [],
  diagnosis: () => outcome,
  stop: () => outcome.then(() => rm(file)),
});

export const copy: Contender = async (stage, { tables: { schema } }) => {
  const { file, url } = await prepare(stage, schema);
  const client = await clientOf(url);
  const copying = pipeline(createReadStream(file), client.query(copyFrom(`COPY ${schema}.t0 FROM STDIN`)));
  return until(copying.finally(() => client.end()).then(String, String), file);
};

export const pgloader: Contender = async (stage, { tables: { schema, columns } }) => {
  const { file, url } = await prepare(stage, schema);
  const usr = await unpackFromDebian("pgloader", ["pgloader", "libsybdb5"]);
  const words = [
    "--type",
    "copy",
    ...columns.flatMap(({ name }) => ["--field", name]),
    file,
    `${url}?tablename=${schema}.t0`,
  ];
  const outcome = new Promise<string>((resolve) =>
    execFile(join(usr, "bin", "pgloader"), words, { env: withLibraries(usr) }, (_, out, errors) =>
      resolve(out + errors),
    ),
  );
  return until(outcome, file);
};
