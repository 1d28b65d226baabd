/** A dataset is written once. Every contender then copies its tables, or reads the same stretch of the log. */
import { queryMysql } from "../test/support/mysql.ts";
import { uniqueName } from "../test/support/unique-name.ts";
import { sourceServer, type Stage } from "./stage.ts";
import { type Column, createTable, CUSTOMER, type Digest, digestInMysql, WIDE } from "./tables.ts";

export interface LogPlace {
  file: string;
  position: number;
}

export interface Tables {
  schema: string;
  tables: string[];
  columns: Column[];
  /** Of a source other than the stage's MySQL. */
  connection?: { type: string; url: string };
}

export interface Dataset extends Tables {
  /** Where the changes lie in the log. */
  from: LogPlace;
  to: LogPlace;
  digest: Digest;
}

export type MakeDataset = (stage: Stage) => Promise<Dataset>;

export async function logEnd(url: string): Promise<LogPlace> {
  const { Log_name, File_size } = (await queryMysql(url, "SHOW BINARY LOGS")).at(-1)!;
  return { file: String(Log_name), position: Number(File_size) };
}

export const digestOf = (url: string, { schema, tables, columns }: Tables): Promise<Digest> =>
  digestInMysql(
    url,
    tables.map((table) => `${schema}.${table}`),
    columns,
  );

export const createTables = ({ schema, tables, columns }: Tables): string =>
  [`CREATE DATABASE ${schema}`, ...tables.map((table) => createTable(`${schema}.${table}`, columns))].join("; ");

export async function emptyTables(stage: Stage, columns: Column[], count = 1): Promise<Tables> {
  const made = { schema: uniqueName("s"), tables: Array.from({ length: count }, (_, index) => `t${index}`), columns };
  await queryMysql((await stage.once(sourceServer)).url, createTables(made));
  return made;
}

/** Inserts `count` rows from the number `first` on. */
export function insertRows(table: string, columns: Column[], first: number | string, count: number): string {
  const numbers = `WITH RECURSIVE steps (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM steps WHERE i + 1 < ${count})`;
  const rows = count === 1 ? `SELECT ${first} AS n` : `${numbers} SELECT ${first} + i AS n FROM steps`;
  return `INSERT INTO ${table} SELECT ${columns.map(({ value }) => value)} FROM (${rows}) AS numbers`;
}

/** The statements go to the tables in turn. The loop runs in the server, which is many times faster than a client. */
export async function fill(
  stage: Stage,
  into: Tables,
  rows: number,
  rowsPerStatement: number,
  autocommit = true,
): Promise<Dataset> {
  const { url } = await stage.once(sourceServer);
  const { schema, tables, columns } = into;
  const round = tables.map(
    (table) => `IF done < ${rows} THEN
      ${insertRows(table, columns, "done + 1", rowsPerStatement)}; SET done = done + ${rowsPerStatement};
    END IF;`,
  );
  const loop = `BEGIN DECLARE done BIGINT DEFAULT 0; WHILE done < ${rows} DO ${round.join(" ")} END WHILE; END`;
  const from = await logEnd(url);
  await queryMysql(
    url,
    `USE ${schema}; SET sql_log_bin = 0; CREATE PROCEDURE fill() ${loop}; SET sql_log_bin = 1;
     SET autocommit = ${autocommit}; CALL fill(); COMMIT`,
  );
  return { ...into, from, to: await logEnd(url), digest: await digestOf(url, into) };
}

export const inserted =
  (columns: Column[], rows: number, rowsPerTransaction: number): MakeDataset =>
  async (stage) =>
    fill(stage, await emptyTables(stage, columns), stage.scaled(rows), rowsPerTransaction);

/** Each contender gets a size that lasts it over ten seconds. */
export const bulk = {
  small: inserted(CUSTOMER, 1_200_000, 1000),
  medium: inserted(CUSTOMER, 2_600_000, 1000),
  large: inserted(CUSTOMER, 6_000_000, 1000),
  huge: inserted(CUSTOMER, 13_000_000, 1000),
};
export const singleRows = {
  small: inserted(CUSTOMER, 40_000, 1),
  medium: inserted(CUSTOMER, 900_000, 1),
  large: inserted(CUSTOMER, 4_000_000, 1),
};
export const wideRows = { small: inserted(WIDE, 250_000, 100), large: inserted(WIDE, 800_000, 100) };
export const oneTransaction: MakeDataset = async (stage) =>
  fill(stage, await emptyTables(stage, CUSTOMER), stage.scaled(5_000_000), 1000, false);
