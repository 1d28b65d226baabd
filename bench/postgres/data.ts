/** The customers' table in PostgreSQL, and a PostgreSQL that takes it. */
import { startPostgres } from "../../test/servers/postgres.ts";
import { clientOf, runSql } from "../../test/sources/postgres/database.ts";
import type { OpenDestination } from "../destinations/destination.ts";
import { server } from "../stage.ts";
import type { Digest } from "../tables.ts";

const ROOMY = ["--shared-buffers=1GB", "--max-wal-size=8GB"];
export const postgresSource = server(() =>
  startPostgres({ flags: [...ROOMY, "--wal-level=logical", "--autovacuum=off"] }),
);
export const postgresTarget = server(() => startPostgres({ durable: true, flags: ROOMY }));

/** With the columns of `CUSTOMER`. */
export const createTable = (schema: string): string => `CREATE SCHEMA ${schema};
  CREATE TABLE ${schema}.t0 (id bigint PRIMARY KEY, name varchar(64), email varchar(128), city varchar(32),
    created timestamp(3), balance numeric(12,2), points integer)`;

export const insertRows = (schema: string, rows: number, rowsPerTransaction: number): string => `DO $$ BEGIN
  FOR low IN 1..${rows} BY ${rowsPerTransaction} LOOP
    INSERT INTO ${schema}.t0 SELECT n, 'Customer ' || n, 'user' || crc32(n::text::bytea) || '@example.com',
      (ARRAY['Shanghai', 'Amsterdam', 'Lima', 'Johannesburg'])[1 + n % 4], timestamp '2026-01-01' + n * interval '1234 ms',
      crc32(n::text::bytea) / 1000.0, n * 7 % 100000
    FROM generate_series(low, low + ${rowsPerTransaction - 1}) n;
    COMMIT;
  END LOOP; END $$`;

export async function digestIn(url: string, schema: string): Promise<Digest> {
  const row = "concat_ws('|', id, name, email, city, to_char(created, 'YYYY-MM-DD HH24:MI:SS.MS'), balance, points)";
  const [[changes, checksum]] = await runSql(
    url,
    `SELECT count(*), sum(crc32(${row}::bytea)) % ${2 ** 32} FROM ${schema}.t0`,
  );
  return { changes: Number(changes), checksum: Number(checksum) };
}

export const toPostgres: OpenDestination = async (stage, { schema }) => {
  const { url } = await stage.once(postgresTarget);
  const client = await clientOf(url);
  // With the key, so that the time to build one after the rows is counted.
  const size = `SELECT coalesce(sum(pg_relation_size(oid) + pg_indexes_size(oid)), 0) AS bytes FROM pg_class
    WHERE relnamespace = to_regnamespace('${schema}') AND relkind = 'r'`;
  return {
    connection: { type: "postgres", url, tls: false },
    countsChanges: false,
    written: async () => Number((await client.query(size)).rows[0].bytes),
    // A copy has another name until it is complete.
    digest: () => digestIn(url, schema).catch(() => ({ changes: 0, checksum: 0 })),
    async close() {
      await client.query(`DROP SCHEMA IF EXISTS ${schema} CASCADE`);
      await client.end();
    },
  };
};
