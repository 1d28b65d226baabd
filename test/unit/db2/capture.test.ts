import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { captureCases, copyByKeys, useModel, watchFor } from "../../sources/capture/cases.ts";
import type { ColumnTypes } from "../../sources/capture/model.ts";
import { modelHarness } from "../../sources/db2/harness.ts";
import { Db2Model } from "../../sources/db2/model.ts";
import { follow, movedTo, readToHead } from "../../sources/reading.ts";

const current = useModel(() => modelHarness(new Db2Model("debezium")));
const CRATE = { ID: "INTEGER NOT NULL", NAME: "VARCHAR(10)" };

function registered(columns: ColumnTypes, options = {}, key = ["ID"], name = "CRATE") {
  const { model } = current.harness;
  const table = model.createTable({ schema: "DOCK", table: name }, columns, key);
  return { model, source: current.source, table, registration: model.register(table, options) };
}

describe("with lag, pruning and faults", () => captureCases(current));

describe("values", () => {
  const CASES: [type: string, stored: unknown, spelled?: unknown][] = [
    ["SMALLINT", -32768, "-32768"],
    ["BIGINT", "9223372036854775807"],
    ["DECIMAL(31,10)", "-123456789012345678901.0123456789"],
    ["DECIMAL(5,2)", "-0.50"],
    ["DECFLOAT(34)", "1.234567890123456789012345678901230E+3", "1234.56789012345678901234567890123"],
    ["REAL", 0.1, "0.10000000149011612"],
    ["DOUBLE", 1e-300, "1e-300"],
    ["DATE", "0001-01-01"],
    ["TIME", "24:00:00"],
    ["TIMESTAMP(12)", "2025-03-14 09:26:53.589793238462"],
    ["TIMESTAMP(6)", "9999-12-31 24:00:00.000000", "9999-12-31 23:59:59.999999"],
    ["TIMESTAMP(3)", "2024-02-29 24:00:00.000", "2024-03-01 00:00:00.000"],
    ["TIMESTAMP(0)", "2025-03-14 09:26:53"],
    ["CHARACTER(4)", "ab  "],
    ["VARCHAR(40)", "東京\0🚀"],
    ["VARGRAPHIC(9)", "東京"],
    ["LONG VARCHAR", "東京\0🚀".padEnd(32_692, "x")],
    ["LONG VARGRAPHIC", "東京"],
    ["LONG VARCHAR FOR BIT DATA", Buffer.from([0, 255])],
    ["VARCHAR(4) FOR BIT DATA", Buffer.from([0, 255, 128])],
    ["VARBINARY(4)", Buffer.from([39, 200])],
  ];

  test.each([true, false])("are exact from a copy and from the log, under hostile names (split: %s)", async (split) => {
    const name = (at: number) => `c"${at}'?; --`;
    const types = Object.fromEntries(CASES.map(([type], at) => [name(at), type]));
    const { model, source, table } = registered({ ID: "INTEGER NOT NULL", ...types }, { split }, ["ID"], `a"."b'c`);
    const values = Object.fromEntries(CASES.map(([, stored], at) => [name(at), stored]));
    await model.insert(table, { ID: 1, ...values });
    const followed = await follow(source, [table]);
    const spelled = ["1", ...CASES.map(([, stored, spelled = stored]) => spelled)];
    expect(await copyByKeys(source, table)).toEqual([spelled]);
    await model.update(table, table.rows[0], Object.fromEntries(Object.keys(values).map((column) => [column, null])));
    expect((await readToHead(source, followed)).changes).toMatchObject([
      { action: "UPDATE", before: spelled, after: ["1", ...CASES.map(() => null)] },
    ]);
  });

  test.each([
    ["VARCHAR(9)", ["B", "a", "é'--"]],
    ["BIGINT", ["9223372036854775806", "9223372036854775807"]],
    ["TIMESTAMP(6)", ["2025-03-14 09:26:53.589792", "2025-03-14 09:26:53.589793"]],
    ["VARCHAR(4) FOR BIT DATA", [Buffer.from([0]), Buffer.from([0x80, 0])]],
  ])("of a %s key bound ranges in the server's order", async (type, keys) => {
    const { model, source, table } = registered({ ID: `${type} NOT NULL`, PART: "INTEGER NOT NULL" }, {}, [
      "ID",
      "PART",
    ]);
    const rows = keys.flatMap((ID) => [9, 10].map((PART) => ({ ID, PART })));
    await model.insert(table, ...rows.toReversed());
    expect(await copyByKeys(source, table)).toEqual(rows.map(({ ID, PART }) => [ID, String(PART)]));
  });

  test("of distinct types are those of their base types, also in a key", async () => {
    const { model } = current.harness;
    const types = { ID: "BIGINT NOT NULL", DUE: "DECIMAL(5,2)", NAME: "VARCHAR(9)", DAY: "DATE" };
    const table = model.createTable({ schema: "DOCK", table: "CRATE" }, types, ["ID"]);
    for (const { name, type } of table.columns) type.distinct = `A ${name}`;
    model.register(table);
    const followed = await follow(current.source, [table]);
    const rows = ["9", "10"].map((id) => [id, "-0.50", "東京\0", "2025-03-14"]);
    await model.insert(table, ...rows.map(([ID, DUE, NAME, DAY]) => ({ ID, DUE, NAME, DAY })));
    expect((await readToHead(current.source, followed)).changes.map(({ after }) => after)).toEqual(rows);
    expect(await copyByKeys(current.source, table)).toEqual(rows);
  });

  test("that are long are left out until they are logged, and then the table is copied again", async () => {
    const { model, source, table, registration } = registered({ ID: "INTEGER NOT NULL", NOTE: "LONG VARCHAR" });
    registration.dataCapture = "Y";
    expect(await source.check([table])).toContainEqual(
      expect.objectContaining({ severity: "warning", remedy: expect.stringContaining("INCLUDE LONGVAR COLUMNS") }),
    );
    const followed = await follow(source, [table]);
    await model.insert(table, { ID: 1, NOTE: "ripe" });
    expect((await readToHead(source, followed)).changes).toMatchObject([{ after: ["1"] }]);
    registration.dataCapture = "L";
    await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "resync" });
  });

  test("of a key at hour 24 bound a range as they are stored", async () => {
    const { model, source, table } = registered({ ID: "TIMESTAMP(0) NOT NULL" });
    await model.insert(table, { ID: "2025-03-14 24:00:00" }, { ID: "2025-03-15 00:00:01" });
    const [definition] = (await source.describe([table])).definitions;
    expect(await source.keyAfter(definition, null, 1)).toEqual(["2025-03-14 24:00:00"]);
  });

  test("that are not numbers stop their table", async () => {
    const { model, source, table } = registered({ ID: "INTEGER NOT NULL", RATE: "DECFLOAT(16)" });
    const followed = await follow(source, [table]);
    await model.insert(table, { ID: 1, RATE: "NaN" });
    await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "stop", shards: ["source/DOCK.CRATE"] });
  });

  test.each([
    [true, ["DELETE", "INSERT"]],
    [false, ["UPDATE"]],
  ])("of a changed key pair up only when the log pairs them (split: %s)", async (split, actions) => {
    const { model, source, table } = registered(CRATE, { split });
    await model.insert(table, { ID: 7, NAME: "plums" });
    const followed = await follow(source, [table]);
    await model.update(table, table.rows[0], { ID: 70 });
    expect((await readToHead(source, followed)).changes.map(({ action }) => action)).toEqual(actions);
  });
});

describe("a position", () => {
  test.each([
    ["retention pruning that leaves no trace", (model: Db2Model) => model.outlastRetention()],
    ...(["CD_OLD_SYNCHPOINT", "CAPTURE_FIRST_SEQ", "STATE"] as const).map(
      (sign) => [`a cold start that shows only in ${sign}`, (model: Db2Model) => model.coldStart(sign)] as const,
    ),
    ["a stopped registration", (model: Db2Model) => (model.registrations[0].state = "S")],
    ["a removed registration", (model: Db2Model) => model.registrations.pop()],
    ["DATA CAPTURE NONE", (model: Db2Model) => (model.registrations[0].dataCapture = "N")],
    ["a later activation", (model: Db2Model) => (model.registrations[0].oldest = model.log([]).lsn)],
  ])("is lost after %s", async (_, happen) => {
    const { model, source, table } = registered(CRATE);
    const followed = await follow(source, [table]);
    await model.insert(table, { ID: 1 });
    happen(model);
    await expect(readToHead(source, followed)).rejects.toMatchObject({
      kind: "lost-position",
      shards: ["source/DOCK.CRATE"],
    });
  });

  test("of a quiet database stays fresh while it is read", async () => {
    const { model, source, table } = registered(CRATE);
    const followed = await follow(source, [table]);
    model.outlastRetention();
    const { position } = await readToHead(source, followed);
    await model.insert(table, { ID: 1 });
    expect((await readToHead(source, movedTo(followed, position))).changes).toHaveLength(1);
  });
});

describe("what Capture does not see", () => {
  const resync = (word: string) => ({
    kind: "resync",
    shards: ["source/DOCK.CRATE"],
    message: expect.stringContaining(word),
  });
  const crates = (count: number, from = 0) => Array.from({ length: count }, (_, at) => ({ ID: from + at }));

  async function watched(rows: number, key = ["ID"]) {
    const { model, source, table } = registered(CRATE, {}, key);
    await model.insert(table, ...crates(rows));
    const followed = await follow(source, [table]);
    const watch = (...minutes: (() => unknown)[]) => watchFor(current.harness, source, followed, ...minutes);
    model.skewMilliseconds += 2000;
    return { model, source, table, followed, watch };
  }

  test.each([
    [3, 0, ["ID"]],
    [3, 3, []],
    [1200, 1500, ["ID"]],
  ])("has the table copied again: a TRUNCATE of %i rows, and then %i new ones", async (rows, refilled, key) => {
    const { model, table, watch } = await watched(rows, key);
    const truncate = () => ((table.rows = []), model.insert(table, ...crates(refilled)));
    await expect(watch(truncate, () => {})).rejects.toMatchObject(resync("TRUNCATE"));
  });

  test("is noticed of rows that came after the copy, across a restart", async () => {
    const { model, source, table, watch } = await watched(0);
    const later = await watch(() => model.insert(table, ...crates(2)), ...Array(11).fill(() => {}));
    expect(later[0].definition!.sourceState).toMatchObject({ mark: { rows: 2 } });
    table.rows = [];
    await expect(source.readLog(later)).rejects.toMatchObject(resync("TRUNCATE"));
  });

  test("is not suspected of a table that is emptied and filled by statements, even during a look", async () => {
    const { model, table, watch } = await watched(20);
    let next = 100;
    model.beforeStatement = async (text) => {
      if (!text.includes("COUNT")) return;
      if (table.rows.length > 0) for (const row of table.rows) await model.update(table, row, null);
      else await model.insert(table, ...crates(5, (next += 5)));
    };
    await expect(watch(...Array(6).fill(() => {}))).resolves.toHaveLength(1);
  });

  test("is a LOAD, once it has ended, and other tables go on meanwhile", async () => {
    const { model, source, table, followed, watch } = await watched(1);
    await watch(() => model.load(table, crates(1, 5), false));
    table.loading = false;
    await expect(source.readLog(followed)).rejects.toMatchObject(resync("LOAD"));
    const copied = await follow(source, [table]);
    await expect(watchFor(current.harness, source, copied, () => model.loads.pop())).resolves.toHaveLength(1);
  });

  test("is looked for from now on in a table that has no baseline", async () => {
    const { source, table, followed } = await watched(2);
    delete (followed[0].definition!.sourceState as any).mark;
    const later = await watchFor(current.harness, source, followed, () => {});
    table.rows = [];
    await expect(watchFor(current.harness, source, later, () => {})).rejects.toMatchObject(resync("TRUNCATE"));
  });
});

test("a quiet database is copied although SYNCHTIME stands still, if the account may read Capture's monitor", async () => {
  const { model, source, table } = registered(CRATE);
  model.synchTimeStands = true;
  await model.insert(table, { ID: 1 });
  expect(await copyByKeys(source, table)).toHaveLength(1);
  model.deniedControlTables.add("IBMSNAP_CAPMON");
  await expect(current.open({ captureTimeout: "1s" }).head()).rejects.toMatchObject({
    remedy: expect.stringContaining("IBMSNAP_CAPMON"),
  });
});

test("goes on past a column that is not registered, and asks for a new copy once it is", async () => {
  const { model, source, table, registration } = registered(CRATE);
  const followed = await follow(source, [table]);
  model.addColumn(table, "NOTE", "INTEGER");
  await model.insert(table, { ID: 1, NOTE: 5 });
  expect((await readToHead(source, followed)).changes).toMatchObject([{ after: ["1", null] }]);
  model.addColumn(registration.changeTable, "NOTE", "INTEGER");
  await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "resync", shards: ["source/DOCK.CRATE"] });
});

test("a table that Capture may not have taken up yet is copied again at its first change", async () => {
  const { model, source, table, registration } = registered(CRATE);
  Object.assign(registration, { newest: null, awaitsReinit: true });
  expect(await source.check([table])).toContainEqual(
    expect.objectContaining({ remedy: expect.stringContaining("reinit") }),
  );
  const followed = await follow(source, [table]);
  await model.insert(table, { ID: 1 });
  await readToHead(source, followed);
  registration.awaitsReinit = false;
  await model.insert(table, { ID: 2 });
  await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "resync", shards: ["source/DOCK.CRATE"] });
  const again = await follow(source, [table]);
  await model.insert(table, { ID: 3 });
  expect((await readToHead(source, again)).changes).toHaveLength(1);
});

test("many tables are read although the server warns of their query", async () => {
  const tables = Array.from({ length: 25 }, (_, at) => registered(CRATE, {}, ["ID"], `T${at}`).table);
  const followed = await follow(current.source, tables);
  await current.harness.model.insert(tables[24], { ID: 1 });
  expect((await readToHead(current.source, followed)).changes).toHaveLength(1);
});

test("a CD table's column may be wider than the table's, and not narrower", async () => {
  const { model, source, table, registration } = registered({ ...CRATE, CODE: "CHARACTER(2)" });
  const retype = (type: string) => {
    registration.changeTable.columns.splice(-1, 1, model.column("CODE", type));
    registration.changeTable.modified = model.stamp();
  };
  retype("VARCHAR(8)");
  const followed = await follow(source, [table]);
  await model.insert(table, { ID: 1, CODE: "a " });
  expect((await readToHead(source, followed)).changes).toMatchObject([{ after: ["1", null, "a "] }]);
  retype("VARCHAR(1)");
  await expect(source.describe([table])).rejects.toMatchObject({ kind: "stop" });
});

test("so may a number's or a time's, and the column of an old value must fit too", async () => {
  const { model, source, table, registration } = registered(
    { ...CRATE, DUE: "DECIMAL(5,2)", AT: "TIMESTAMP(0)" },
    { split: false },
  );
  const { changeTable } = registration;
  const retype = (name: string, type: string) => {
    changeTable.columns = changeTable.columns.map((at) => (at.name === name ? model.column(name, type) : at));
    changeTable.modified = model.stamp();
  };
  retype("DUE", "DECIMAL(9,4)");
  retype("XAT", "TIMESTAMP(6)");
  const followed = await follow(source, [table]);
  await model.insert(table, { ID: 1, DUE: "1.5000", AT: "2025-03-14 09:26:53.000000" });
  expect((await readToHead(source, followed)).changes).toMatchObject([
    { after: ["1", null, "1.50", "2025-03-14 09:26:53"] },
  ]);
  retype("XDUE", "DECIMAL(5,1)");
  await expect(source.describe([table])).rejects.toMatchObject({
    kind: "stop",
    message: expect.stringContaining("DUE"),
  });
});

test("a copy is refused under row or column access control, unless the account is said to be exempt", async () => {
  const { model, source, table } = registered(CRATE);
  await model.insert(table, { ID: 1 });
  table.rowFilter = () => true;
  await expect(copyByKeys(source, table)).rejects.toMatchObject({ kind: "stop", shards: ["source/DOCK.CRATE"] });
  expect(await copyByKeys(current.open({ readsUnfiltered: true }), table)).toHaveLength(1);
});

describe("check", () => {
  const errorsOf = async (source = current.source, tables: any[] = []) =>
    (await source.check(tables)).filter(({ severity }) => severity === "error");

  test("prints what registers and activates a table", async () => {
    const table = current.harness.model.createTable({ schema: "DOCK", table: "O'CRATE" }, CRATE);
    current.harness.model.capturing = false;
    expect((await errorsOf(current.source, [table]))[0].remedy).toMatch(/start asncap.*first start is cold.*CAPSTART/s);
    current.harness.model.scan();
    const [{ remedy }] = await errorsOf(current.source, [table]);
    expect(remedy!.split("\n")).toEqual([
      `ALTER TABLE "DOCK"."O'CRATE" DATA CAPTURE CHANGES INCLUDE LONGVAR COLUMNS;`,
      expect.stringMatching(
        /^-- In asnclp: CREATE REGISTRATION \("DOCK"."O'CRATE"\) DIFFERENTIAL REFRESH STAGE \S+ COLS ALL IMAGE BOTH PREFIX X;$/,
      ),
      expect.stringMatching(/^INSERT INTO "ASNCDC"."IBMSNAP_PRUNCNTL" .* SOURCE_TABLE = 'O''CRATE'/),
      expect.stringContaining("IBMSNAP_PRUNE_SET"),
      expect.stringContaining("'CAPSTART'"),
      "COMMIT;",
      `LOCK TABLE "DOCK"."O'CRATE" IN SHARE MODE;`,
      "COMMIT;",
    ]);
  });

  test("asks for no old value of a LOB, and for a prefix that makes no column's name", async () => {
    const table = current.harness.model.createTable(
      { schema: "DOCK", table: "T" },
      { ID: "INTEGER", XID: "INTEGER", DOC: "CLOB(100)" },
    );
    const [{ remedy }] = await errorsOf(current.source, [table]);
    expect(remedy).toContain(`COLS ("ID" IMAGE BOTH, "XID" IMAGE BOTH, "DOC" IMAGE AFTER) PREFIX Y;`);
  });

  test("names a wrong control schema, and each missing grant", async () => {
    expect(await errorsOf(current.open({ captureSchema: "ASN" }))).toMatchObject([
      { remedy: expect.stringContaining("captureSchema") },
    ]);
    current.harness.model.deniedControlTables.add("IBMSNAP_UOW").add("IBMSNAP_RESTART").add("DB_HISTORY");
    expect((await errorsOf()).map(({ remedy }) => remedy)).toEqual([
      'GRANT SELECT ON TABLE "ASNCDC"."IBMSNAP_UOW" TO USER "TUNNEL";',
      'GRANT SELECT ON TABLE "ASNCDC"."IBMSNAP_RESTART" TO USER "TUNNEL";',
      'GRANT SELECT ON TABLE "SYSIBMADM"."DB_HISTORY" TO USER "TUNNEL";',
    ]);
  });

  test("refuses updates without old values, and warns of LOBs and of other subscribers", async () => {
    const { source, table, registration } = registered(
      { ...CRATE, XID: "INTEGER", DOC: "CLOB(100)" },
      { split: false, prefix: null },
    );
    registration.prefix = "X";
    registration.subscribers.set("APPLY", 0n);
    const problems = (await source.check([table])).filter(({ message }) => message.startsWith("DOCK.CRATE"));
    expect(problems).toMatchObject([
      { severity: "warning", message: expect.stringContaining("DOC is left out") },
      { severity: "error", message: expect.stringContaining("old values") },
      { severity: "warning", remedy: expect.stringContaining("IBMSNAP_PRUNE_SET") },
    ]);
  });

  test("refuses a password that would add to the connection string", async () => {
    const url = current.harness.connection.url.replace("p%40ss", "x%3BHOSTNAME%3Dother");
    expect(await errorsOf(current.open({ url }))).toMatchObject([
      { message: expect.stringContaining("PWD holds a semicolon") },
    ]);
  });

  test("says how to install the driver when it is missing", async () => {
    // In a process of its own, since Vitest resolves imports in its own way.
    const script = `import("./connectors/db2/driver.ts").then((driver) => driver.loadDriver())
      .catch(({ kind, message, remedy }) => console.log(kind, message, remedy))`;
    expect(execFileSync(process.execPath, ["--import", "tsx", "-e", script], { encoding: "utf8" })).toMatch(
      /^stop Db2 needs the package ibm_db, which is not installed\. Run `npm install ibm_db`/,
    );
  });
});
