import fc from "fast-check";
import { afterAll, describe, expect, test, onTestFinished, vi } from "vitest";
import { quoteTable } from "../../../connectors/oracle/connection.ts";
import { spellerOf } from "../../../connectors/oracle/values/spelling.ts";
import { textOfStored } from "../../../connectors/oracle/values/stored-values.ts";
import type { Column } from "../../../schemas/table.ts";
import { exactValues } from "../../sources/oracle/exact-values.ts";
import { ModelHarness } from "../../sources/oracle/harness.ts";
import { storedBytes } from "../../sources/oracle/model/redo-text.ts";
import { Exact } from "../../sources/oracle/model/values.ts";
import { changesIn, follow, readToHead } from "../../sources/reading.ts";

const column = (kind: Column["kind"], type: string, scale?: number): Column => ({
  name: "C",
  kind,
  nullable: true,
  scale,
  native: { type },
});
const NUMBER = column("decimal", "NUMBER");
const fromStored = (of: Column, stored: Buffer) => spellerOf(of)(textOfStored(stored, of)!);

describe("stored bytes", () => {
  test.each([
    [NUMBER, "80", "0"],
    [NUMBER, "c12b", "42"],
    [NUMBER, "c033", "0.5"],
    [NUMBER, "c2021833", "123.5"],
    [NUMBER, "3e3b66", "-42"],
    [NUMBER, "3f3366", "-0.5"],
    [column("datetime", "DATE", 0), "787d030e0a1b36", "2025-03-14 09:26:53"],
    [column("double", "BINARY_DOUBLE"), "bff8000000000000", "1.5"],
    [column("text", "INTERVAL YEAR(2) TO MONTH"), "8000000243", "+02-07"],
  ])("%#: %s", (of, hex, text) => expect(fromStored(of, Buffer.from(hex, "hex"))).toBe(text));

  test("any number is spelled the same from its bytes and from its text, and loses no digit", () => {
    const limit = 10n ** 38n - 1n;
    fc.assert(
      fc.property(fc.bigInt(-limit, limit), fc.integer({ min: -120, max: 80 }), (units, exponent) => {
        const number = Exact.parse(`${units}E${exponent}`);
        const spelled = spellerOf(NUMBER)(String(number))!;
        expect(spelled).toMatch(/^-?(0|[1-9]\d*)(\.\d*[1-9])?$/);
        expect(Exact.parse(spelled)).toEqual(number);
        expect(fromStored(NUMBER, storedBytes(number, { dataType: "NUMBER" }))).toBe(spelled);
      }),
      { seed: 4, numRuns: 1000 },
    );
  });

  test("a date that lost its time to the connection's format is not guessed", () => {
    expect(spellerOf(column("datetime", "DATE", 0))("14-MAR-25")).toBeUndefined();
  });
});

exactValues("a model of Oracle", () => new ModelHarness());
exactValues("a contrary model of Oracle", () => new ModelHarness({ contrary: true }));

describe.each([19, 23] as const)("values that redo leaves out, on release %i", (version) => {
  const harness = new ModelHarness({ version, contrary: version === 23 });
  const source = harness.openSource();
  afterAll(() => source.close());

  async function lobTable() {
    const table = await harness.create("id NUMBER(9) PRIMARY KEY, n NUMBER(9), body CLOB, scan BLOB");
    const t = quoteTable(table);
    const insert = (id: number, body: string) => `INSERT INTO ${t} (id, n, body) VALUES (${id}, 0, '${body}')`;
    return { t, insert, followed: await follow(source, [table]) };
  }
  const images = ({ changes }: Awaited<ReturnType<typeof readToHead>>) =>
    changes.map(({ before, after }) => [before, after]);
  const long = "long ".repeat(300);

  test("large objects are whole in every image, as they were at each commit", async () => {
    const { t, insert, followed } = await lobTable();
    await harness.run(insert(1, "short"), insert(2, long));
    await harness.run(`UPDATE ${t} SET n = 5 WHERE id = 2`);
    await harness.run(`UPDATE ${t} SET body = '${long}!' WHERE id = 1`);
    await harness.run(`UPDATE ${t} SET body = NULL, scan = HEXTORAW('cafe') WHERE id = 2`);
    await harness.run(`DELETE FROM ${t} WHERE id = 1`);
    expect(images(await readToHead(source, followed))).toEqual([
      [null, ["1", "0", "short", null]],
      [null, ["2", "0", long, null]],
      [
        ["2", "0", long, null],
        ["2", "5", long, null],
      ],
      [
        ["1", "0", "short", null],
        ["1", "0", `${long}!`, null],
      ],
      [
        ["2", "5", long, null],
        ["2", "5", null, Buffer.from("cafe", "hex")],
      ],
      [["1", "0", `${long}!`, null], null],
    ]);
  });

  test("a partial rollback among large objects leaves exactly what was committed", async () => {
    const { t, insert, followed } = await lobTable();
    await harness.run(insert(1, "kept"), insert(2, "untouched"));
    await harness.run(
      `UPDATE ${t} SET n = 1 WHERE id = 1`,
      "SAVEPOINT mark",
      `UPDATE ${t} SET body = '${long}' WHERE id = 1`,
      insert(3, long),
      `DELETE FROM ${t} WHERE id = 2`,
      "ROLLBACK TO mark",
      insert(4, "new"),
    );
    expect(images(await readToHead(source, followed)).slice(2)).toEqual([
      [
        ["1", "0", "kept", null],
        ["1", "1", "kept", null],
      ],
      [null, ["4", "0", "new", null]],
    ]);
  });

  test("a change of only a large object arrives beside another row's change", async () => {
    const { t, insert, followed } = await lobTable();
    await harness.run(insert(1, "a"), insert(2, "b"), insert(3, "c"));
    await harness.run(`UPDATE ${t} SET n = 1 WHERE id = 1`, `UPDATE ${t} SET body = '${long}' WHERE id > 1`);
    expect((await readToHead(source, followed)).changes.slice(3).map(({ after }) => after)).toEqual([
      ["1", "1", "a", null],
      ["2", "0", long, null],
      ["3", "0", long, null],
    ]);
  });

  test("a write that names no row belongs to the INSERT beside it, and else causes a resync", async () => {
    const { t, insert, followed } = await lobTable();
    const { records } = harness.model.redo;
    const withoutLocators = async (...statements: string[]) => {
      const first = records.length;
      await harness.run(...statements);
      const own = records.slice(first).filter(({ table }) => table);
      for (const record of own.filter(({ operation }) => operation >= 9)) {
        Object.assign(
          record,
          { change: undefined, sql: "dbms_lob.trim(loc_c, 4);" },
          record.operation === 9 && { operation: 0 },
        );
      }
      return own;
    };
    const [inserted, locator, ...writes] = await withoutLocators(insert(1, long));
    records.splice(records.indexOf(inserted), 2 + writes.length, locator, ...writes, inserted);
    await harness.run(insert(2, "b"));
    expect(images(await readToHead(source, followed))[0]).toEqual([null, ["1", "0", long, null]]);
    await withoutLocators(`UPDATE ${t} SET n = 1 WHERE id = 2`, `UPDATE ${t} SET body = '${long}!' WHERE id = 1`);
    await expect(readToHead(source, followed)).rejects.toMatchObject({ kind: "resync" });
  });

  test("an XML document's rows are read although they are not executable", async () => {
    const table = await harness.create("id NUMBER(9) PRIMARY KEY, spec XMLTYPE");
    const [t, followed] = [quoteTable(table), await follow(source, [table])];
    await harness.run(`INSERT INTO ${t} (id) VALUES (1)`, `UPDATE ${t} SET spec = '<a/>'`);
    expect((await readToHead(source, followed)).changes.at(-1)!.after).toEqual(["1", "<a/>"]);
  });

  test("no text in an extended string, with its apostrophes undoubled, changes another value", async () => {
    const table = await harness.create("n NUMBER(9), note VARCHAR2(8000), tag VARCHAR2(99), id NUMBER(9) PRIMARY KEY");
    const [t, followed] = [quoteTable(table), await follow(source, [table])];
    const notes = ["l'eau", "'", "a''b", "a','b", `x', "N" = '7`, `x' where "N" = '7`, `x', "NONE" = '7`, `l'${long}`];
    const expected = [];
    for (const [id, note] of notes.entries()) {
      const quoted = `'${note.replaceAll("'", "''")}'`;
      await harness.run(`INSERT INTO ${t} (id, n, note, tag) VALUES (${id}, 0, ${quoted}, 'it''s')`);
      await harness.run(`UPDATE ${t} SET note = ${quoted} WHERE id = ${id}`);
      await harness.run(`UPDATE ${t} SET note = ${quoted}, tag = 'b' WHERE id = ${id}`);
      expected.push(...["it's", "it's", "b"].map((tag) => ["0", note, tag, String(id)]));
    }
    expect((await readToHead(source, followed)).changes.map(({ after }) => after)).toEqual(expected);
  });

  test("expired undo stops the table, unless today's values are allowed", async () => {
    const { t, insert, followed } = await lobTable();
    await harness.run(insert(1, "first"));
    await harness.run(`UPDATE ${t} SET body = 'second'`);
    harness.model.undoFrom = harness.model.tick();
    await expect(readToHead(source, followed)).rejects.toMatchObject({
      kind: "stop",
      remedy: expect.stringContaining("UNDO_RETENTION"),
    });
    const lenient = harness.openSource({ expiredLobs: "latest" });
    const { changes } = await readToHead(lenient, followed).finally(() => lenient.close());
    expect(changes.map(({ after }) => after![2])).toEqual(["second", "second"]);
  });

  test("a grant that a table's large values need stops only that table when it is revoked", async () => {
    const { insert, followed } = await lobTable();
    await harness.run(insert(1, "first"));
    harness.model.revoked.add("FLASHBACK");
    const failure = await readToHead(source, followed).catch((error) => error);
    harness.model.revoked.delete("FLASHBACK");
    expect(failure).toMatchObject({ kind: "stop", shards: [expect.stringContaining(followed[0].name.table)] });
  });

  test("a damaged number stops only its table", async () => {
    const { t, followed } = await lobTable();
    const print = Exact.prototype.toString;
    const damage = vi.spyOn(Exact.prototype, "toString").mockImplementation(function (this: Exact) {
      return print.call(this).replace(/^777$/, "~");
    });
    onTestFinished(() => damage.mockRestore());
    await harness.run(`INSERT INTO ${t} (id, n) VALUES (1, 777)`);
    await expect(readToHead(source, followed)).rejects.toMatchObject({
      kind: "stop",
      message: expect.stringContaining("column N holds a value that is no valid"),
      shards: [expect.stringContaining(followed[0].name.table)],
    });
  });

  test("a default that older rows do not store is not taken for NULL", async () => {
    const table = await harness.create("id NUMBER(9) PRIMARY KEY, n NUMBER(9)");
    const t = quoteTable(table);
    await harness.run(
      `INSERT INTO ${t} (id, n) VALUES (1, 0)`,
      `ALTER TABLE ${t} ADD (tier NUMBER(1) DEFAULT 7 NOT NULL)`,
    );
    const followed = await follow(source, [table]);
    await harness.run(`UPDATE ${t} SET n = 1`);
    expect(images(await readToHead(source, followed))).toEqual([
      [
        ["1", "0", "7"],
        ["1", "1", "7"],
      ],
    ]);
  });

  test("a change without supplemental logging stops the table with the SQL to run", async () => {
    const table = await harness.create("id NUMBER(9) PRIMARY KEY, n NUMBER(9)");
    const t = quoteTable(table);
    await harness.run(`ALTER TABLE ${t} DROP SUPPLEMENTAL LOG DATA (ALL) COLUMNS`);
    const followed = await follow(source, [table]);
    await harness.run(`INSERT INTO ${t} (id, n) VALUES (1, 0)`, `UPDATE ${t} SET n = 1`);
    await expect(readToHead(source, followed)).rejects.toMatchObject({
      kind: "stop",
      shards: [`ora/APP.${table.table}`],
      remedy: expect.stringContaining(`ALTER TABLE ${t} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;`),
    });
  });
});

test("a copy reads the rows that in-database archiving hides", async () => {
  const harness = new ModelHarness();
  const source = harness.openSource();
  const table = await harness.createTable({ keyless: true });
  await harness.run(`INSERT INTO ${quoteTable(table)} (id) VALUES (1)`);
  const [{ archived, versions }] = harness.model.tables;
  archived.add([...versions.keys()][0]);
  expect(await changesIn((await source.openSnapshot(table)).batches).finally(() => source.close())).toHaveLength(1);
});
