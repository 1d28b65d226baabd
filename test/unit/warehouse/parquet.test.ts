import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import {
  batchOf,
  ID_COLUMN,
  insert,
  textColumn,
  transactionOf,
} from "../../../connectors/conformance/batch-builder.ts";
import { tryRewriteDay } from "../../../connectors/warehouse/history/rewrite-day.ts";
import { newDuckdb } from "../../warehouse/back-ends.ts";
import { at, day, Shop } from "../../warehouse/shop.ts";
import { NOTE } from "../../warehouse/typed.ts";

const decimal = (precision, scale) => ({ kind: "decimal", precision, scale, native: { type: "numeric" } });
const days = ["0001-01-01", "1582-10-10", "1583-01-01", "1900-03-01", "1969-12-31", "2000-02-29", "9999-12-31"];
const clocks = ["00:00:00.000000000", "04:00:00.010000000", "21:59:59.123456789", "23:59:59.999999000"];

const CASES: [column: object, values: any[]][] = [
  [textColumn(""), [NOTE, "", "\0", "😀", "\uFFFD", "abcd", "abcde", "é".repeat(5000)]],
  [{ kind: "bytes" }, [Buffer.alloc(0), Buffer.from([0, 255, 34, 10, 200]), Buffer.alloc(400, 255)]],
  [{ kind: "boolean" }, [..."01101000111"]],
  [{ kind: "integer", bits: 32 }, ["0", "-1", "-2147483648", "2147483647"]],
  [{ kind: "integer", bits: 64 }, ["-4294967297", "4294967296", "9007199254740991"]],
  [{ kind: "integer", bits: 64 }, ["-9223372036854775808", "9007199254740993", "9223372036854775807", "5"]],
  [{ kind: "integer", bits: 64, unsigned: true }, ["0", "18446744073709551615"]],
  [{ kind: "double" }, ["0", "-0", "0.1", "5e-324", "-1.7976931348623157e+308", "NaN", "-Infinity"]],
  [decimal(5, 5), ["0.00000", "-0.99999", "0.10000", "NaN"]],
  [decimal(18, 2), ["-9999999999999999.99", "7.00", "-0.01"]],
  [decimal(38, 10), [`-${"9".repeat(28)}.${"9".repeat(10)}`, "0.0000000001", "-128.0000000000"]],
  [{ kind: "date" }, [...days, "0000-00-00", "2023-02-31", "1900-02-29", "12000-01-01", "2000-01-01 BC", "infinity"]],
  [{ kind: "datetime", scale: 3 }, ["2026-01-01 12:00:00.500", "1969-01-01 12:00:00.001"]],
  [
    { kind: "datetime", scale: 9 },
    [...[...days, "2020-00-00"].flatMap((day) => clocks.map((clock) => `${day} ${clock}`)), "-infinity"],
  ],
];

const filesOf = ({ place }) => `'${place.folder.replaceAll("'", "''").replace("[", "[[]")}/*/chg_item/**/*.parquet'`;

test.for(["duckdb", "hive"])(
  "a file for %s is exact, and has the types and values that DuckDB gives it",
  async (type) => {
    const columns = [ID_COLUMN, ...CASES.map(([column], place) => ({ ...column, name: `c${place}`, nullable: true }))];
    const shop = new Shop(newDuckdb("UTC"), { columns: columns as never });
    const { store } = shop.warehouse;
    store.settings.type = type;
    store.engine.skipsHours = async () => type === "hive";
    const rows = CASES.flatMap(([, values], place) =>
      values.map((value) => CASES.map(() => null).with(place, value)),
    ).map((row, id) => [String(id), ...row]);
    await shop.change(at(1), ...rows.map((row) => insert(shop.target, row))).deliver(at(2));

    const found: unknown[] = [];
    for await (const page of (await shop.warehouse.flashback(shop.table, at(2))).rows()) found.push(...page);
    expect(found).toEqual(rows);

    // Statistics that were too narrow would hide a value from a search.
    const searches = CASES.flatMap((_, place) =>
      ["min", "max"].map(
        (end) => `(SELECT count(*) > 0 FROM read_parquet(${filesOf(shop)})
        WHERE c${place} = (SELECT list_${end}(list(c${place})) FROM read_parquet(${filesOf(shop)})))`,
      ),
    );
    expect(await shop.place.ask(`SELECT CAST(${searches.join(" AND ")} AS STRING)`)).toEqual([["true"]]);

    const stored = async () => [
      await shop.place.ask(`SELECT name, field_id, type, duckdb_type FROM parquet_schema(${filesOf(shop)}) OFFSET 1`),
      await shop.place.ask(
        `SELECT CAST(key AS STRING), CAST(value AS STRING) FROM parquet_kv_metadata(${filesOf(shop)})`,
      ),
      await shop.place.ask(
        `SELECT CAST(COLUMNS(* EXCLUDE cdc_file_number) AS STRING) FROM read_parquet(${filesOf(shop)}, hive_partitioning = false) ORDER BY cdc_row`,
      ),
    ];
    const written = await stored();
    expect(await tryRewriteDay(store, shop.table, day(1))).toBe(true);
    await store.files.remove(`${shop.place.schema}.db/chg_item/dt=${day(1)}`);
    expect(written).toEqual(await stored());
  },
);

test("bytes that are not UTF-8 spoil no file, and a number that does not fit stops its table", async () => {
  const shop = new Shop(newDuckdb("UTC"));
  await shop.insert(at(1), "1", Buffer.from("61eda08062", "hex")).deliver(at(1));
  expect(await shop.current()).toEqual(["1 a\uFFFD\uFFFD\uFFFDb"]);
  for (const id of ["9223372036854775808", "1.5", "", "x"]) {
    const writer = await shop.warehouse.openWriter("other");
    await expect(writer.write(batchOf(transactionOf(1), [insert(shop.target, [id, null])]))).rejects.toMatchObject({
      kind: "stop",
      message: expect.stringContaining("column id does not fit"),
      shards: [expect.stringContaining("item")],
    });
    await writer.close();
  }
});

test("files end only between transactions, also after one that outgrows memory", async () => {
  const shop = new Shop(newDuckdb("UTC"), { columns: [ID_COLUMN, { name: "name", kind: "bytes", nullable: true }] });
  await shop.deliver(at(1));
  const noise = (seed) =>
    createHash("shake128", { outputLength: 2 ** 14 })
      .update(String(seed))
      .digest();
  const writer = await shop.warehouse.openWriter("other");
  let id = 0;
  for (const [seqno, batches] of [40, 8, 8, 1].entries()) {
    for (let batch = 0; batch < batches; batch++) {
      const rows = Array.from({ length: 96 }, () => [String(++id), id % 3 ? noise(id) : null]);
      await writer.write(
        batchOf(
          transactionOf(seqno),
          rows.map((row) => insert(shop.target, row)),
        ),
      );
    }
  }
  await writer.commit(new Map());
  expect(await shop.warehouse.repair()).toEqual([]);
  const sql = `SELECT CAST(list_sort(list(DISTINCT cdc_seqno)) AS STRING), count(*), count(DISTINCT md5(name))
    FROM read_parquet(${filesOf(shop)}, filename = true) WHERE (name IS NULL) = (id % 3 = 0) GROUP BY filename ORDER BY 1`;
  expect(await shop.place.ask(sql)).toEqual([
    ["[0]", "3840", "2560"],
    ["[1, 2]", "1536", "1024"],
    ["[3]", "96", "64"],
  ]);
});
