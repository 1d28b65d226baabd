/** What a statement does to rows without logging them, as the reader derives it, beside what the server did. */
import fc from "fast-check";
import { expect } from "vitest";
import { compareText } from "../../schemas/collation.ts";
import { membership } from "../../schemas/row-set.ts";
import { readToHead } from "../sources/reading.ts";
import { workbench } from "./support.ts";

const range = (by: string, ...bounds: string[]) =>
  `RANGE ${by} (${[...bounds, "MAXVALUE"].map((bound, at) => `PARTITION p${at} VALUES LESS THAN (${bound})`)})`;
const list = (by: string, ...lists: string[]) =>
  `LIST ${by} (${lists.map((values, at) => `PARTITION p${at} VALUES IN (${values})`)})`;

const NUMBERS = ["NULL", "-5", "0", "9", "10", "19", "20", "9007199254740993"];
const DAYS = ["NULL", "'0000-00-00'", "'2023-12-31'", "'2024-01-01'", "'2024-01-02'", "'2024-12-31'", "'2025-01-01'"];
const REAL_DAYS = DAYS.slice(2);
const TIMES = [...DAYS, "'2023-12-31 23:59:59.9'", "'2024-01-01 11:59:59.9'", "'2024-01-01 12:00:00'"];
const NAMES = ["NULL", "''", "'Adam'", "'Émile'", "'G'", "'g 1'", "'M'", "'mA'", "'Mb'", "'zoe'"];
const calls = (name: string) => ["2024-01-01 12:00:00", "2025-01-01"].map((time) => `${name}('${time}')`);

const LAYOUTS: [type: string, partitions: string, values: string[]][] = [
  ["BIGINT", range("(v)", "0", "9007199254740993"), NUMBERS],
  ["BIGINT", range("COLUMNS (v)", "10", "20").replace(") (", ") SUBPARTITION BY KEY (v) SUBPARTITIONS 2 ("), NUMBERS],
  ["BIGINT", list("(v)", "-5, 0", "NULL, 9, 10", "19, 20, 9007199254740993"), NUMBERS],
  ["DATE", range("COLUMNS (v)", "'2024-01-01'", "'2025-01-01'"), DAYS],
  ["DATETIME(1)", range("COLUMNS (v)", "'2024-01-01 12:00:00'", "'2025-01-01'"), TIMES],
  ["DATETIME(1)", range("(YEAR(v))", "2024", "2025"), TIMES],
  ["DATETIME(1)", range("(TO_DAYS(v))", ...calls("TO_DAYS")), TIMES],
  ["DATE", range("(TO_DAYS(v))", "0", "739252"), DAYS],
  ["DATE", range("(TO_SECONDS(v))", ...calls("TO_SECONDS")), DAYS],
  ["TIMESTAMP", range("(UNIX_TIMESTAMP(v))", ...calls("UNIX_TIMESTAMP")), TIMES],
  ["DATE", list("(YEAR(v))", "2023", "2024, NULL", "2025"), DAYS.toSpliced(1, 1)],
  ["CHAR(2)", list("COLUMNS (v)", "'eu'", "'us', 'ca'", "NULL"), ["'eu'", "'us'", "'ca'", "NULL"]],
  ["DATE", range("(YEAR(v) * 100 + MONTH(v))", "202401", "202413"), DAYS],
  ["DATETIME(1)", range("(EXTRACT(YEAR_MONTH FROM v))", "202401", "202412"), TIMES],
  ["DATE", range("(YEARWEEK(v))", "202353", "202452"), [...DAYS, "'2023-12-30'", "'2024-12-28'", "'2024-12-29'"]],
  ["DATE", range("(TO_DAYS(v))", "TO_DAYS('2024-1-1') + 1", "TO_DAYS(20250101)"), DAYS],
  ["DATE", range("COLUMNS (v)", "'20240101'", "'2025-1-1'"), DAYS],
  ["DATE", list("(TO_DAYS(v))", "739250", "739251, TO_DAYS('2024-01-02')", "739616, 739617"), REAL_DAYS],
  ["TIMESTAMP(1)", range("(FLOOR(UNIX_TIMESTAMP(v)))", ...calls("UNIX_TIMESTAMP")), TIMES],
  ["DATE", range("(MONTH(v))", "2", "12"), [...REAL_DAYS, "'2024-02-29'"]],
  ["DATE", list("(DAYOFWEEK(v) + WEEKDAY(v) * QUARTER(v) MOD 2)", "1, 2", "3", "4, 5, 6, 7, 8"), REAL_DAYS],
  ["DATETIME", range("(DAYOFYEAR(v) + DAY(v) + HOUR(v))", "4", "397"), [...REAL_DAYS, "'2024-01-01 12:00:00'"]],
  ["BIGINT", range("(v DIV 10)", "1", "2"), NUMBERS],
  ["BIGINT", list("(ABS(v % 3))", "0", "1, NULL", "2"), NUMBERS],
  ["CHAR(10)", range("COLUMNS (v)", "'2024-01-01'", "'2024-12-01'"), ["NULL", ...REAL_DAYS]],
  ["DATE", range("COLUMNS (w, v)", "1, '2024-01-02'", "1, '2025-01-01'").replace("(MAX", "(MAXVALUE, MAX"), DAYS],
  ["CHAR(2)", list("COLUMNS (v, w)", "('eu', 1)", "('us', 1), ('eu', 2)", "(NULL, 1)"), ["'eu'", "'us'", "NULL"]],
  ["VARCHAR(9) CHARSET utf8mb4", range("COLUMNS (v)", "'g'", "'Ma'"), NAMES],
  ["VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_bin", range("COLUMNS (v)", "'M'", "'g'"), [...NAMES, "'雪'"]],
  [
    "VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_general_ci",
    list("COLUMNS (v)", "'eu'", "'us', '北京'", "'ca'"),
    ["'EU'", "'Éu'", "'us '", "'北京'", "'Ca'"],
  ],
];

export async function expectTextComparedAlike(server: { url: string }) {
  const { run } = await workbench(server);
  const letters = fc.constantFrom(..."aAchlsyzZiI019 -'_@åÄéñßøÿ雪");
  const text = fc.array(letters, { maxLength: 3 }).map((each) => each.join(""));
  const pairs = fc.sample(fc.tuple(text, text), { seed: 1, numRuns: 1500 });
  const literal = (each: string) => `'${each.replaceAll("'", "''")}'`;
  await run(`CREATE TABLE pairs (n SERIAL, a VARCHAR(3), b VARCHAR(3)) CHARSET utf8mb4;
    INSERT INTO pairs (a, b) VALUES ${pairs.map((pair) => `(${pair.map(literal)})`)}`);
  for (const { Collation: name, Charset } of await run("SHOW COLLATION WHERE Charset IN ('utf8mb4', 'latin1')")) {
    const [a, b] = ["a", "b"].map((column) => `CONVERT(${column} USING ${Charset})`);
    const rows = await run(`SELECT ${a} a, ${b} b, STRCMP(${a} COLLATE ${name}, ${b}) sign FROM pairs`);
    const decided = rows.filter(({ a, b }) => !Number.isNaN(compareText(a, b, name)));
    expect
      .soft(decided.filter(({ a, b, sign }) => compareText(a, b, name) !== Number(sign)).slice(0, 3), name)
      .toEqual([]);
    if (name === "utf8mb4_general_ci") expect(decided.length).toBeGreaterThan(pairs.length / 2);
  }
}

export async function expectPartitionsKnown(server: { url: string }) {
  const { source, run, following } = await workbench(server);
  const names = LAYOUTS.map((_, at) => `t${at}`);
  const fromLog = await following(...names);
  await run("SET sql_mode = '', time_zone = '+05:45'");
  for (const [at, [type, partitions]] of LAYOUTS.entries())
    await run(`CREATE TABLE t${at} (v ${type} NULL, w INT DEFAULT 1) PARTITION BY ${partitions}`);
  const fromCatalog = await following(...names);
  const values = async (table: string) =>
    (await run(`SET time_zone = '+00:00'; SELECT CAST(v AS CHAR) AS v FROM ${table}; SET time_zone = '+05:45'`))[1]
      .map(({ v }) => v)
      .sort();
  const steps = [];
  for (const [at, table] of names.entries()) {
    await run(`INSERT INTO ${table} (v) VALUES ${LAYOUTS[at][2].map((value) => `(${value})`)}`);
    for (const change of ["TRUNCATE PARTITION p1", "DROP PARTITION p0", "TRUNCATE PARTITION p2, p1"]) {
      const before = await values(table);
      await run(`ALTER TABLE ${table} ${change}`);
      steps.push({ what: `${change} of ${LAYOUTS[at][1]}`, before, after: await values(table) });
    }
  }
  for (const followed of [fromLog, fromCatalog]) {
    const effects = (await readToHead(source, followed)).effects.filter(({ action }) => action !== "CREATE_TABLE");
    expect(effects.filter(({ action }) => action !== "ALTER_TABLE")).toEqual([]);
    for (const [at, { what, before, after }] of steps.entries()) {
      const { removed, definition } = effects[at];
      const isRemoved = (value) => membership(removed, definition)((name) => (name === "v" ? value : "1"));
      expect.soft(before.map(isRemoved), what).not.toContain(undefined);
      expect
        .soft(
          before.filter((value) => isRemoved(value) === false),
          what,
        )
        .toEqual(after);
    }
  }
}

export async function expectPresentTimeKnown(server: { url: string }) {
  const { source, run, following } = await workbench(server);
  await run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
  const followed = await following("t");
  const columns = [
    ["SYSTEM", "DATETIME DEFAULT CURRENT_TIMESTAMP"],
    ["+05:45", "DATETIME(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6)"],
    ["-08:00", "TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP"],
    ["-08:00", "TIMESTAMP(2) NULL DEFAULT CURRENT_TIMESTAMP(2)"],
    ["-08:00", "TIMESTAMP NULL DEFAULT '2020-01-01 00:00:00'"],
  ];
  for (const [at, [zone, type]] of columns.entries()) {
    await run(`SET time_zone = '${zone}'; ALTER TABLE t ADD c${at} ${type}${at % 2 ? ", ALGORITHM = COPY" : ""}`);
  }
  const { effects } = await readToHead(source, followed);
  const [, [row]] = await run(
    `SET time_zone = '+00:00'; SELECT ${columns.map((_, at) => `CAST(c${at} AS CHAR)`)} FROM t`,
  );
  expect(effects.map(({ origins, reason }) => origins?.at(-1).fill ?? reason)).toEqual(Object.values(row));
}
