import fc from "fast-check";
import { expect, test } from "vitest";
import { Speller } from "../../../connectors/postgres/source/values.ts";
import { Rows } from "../../../connectors/sql/rows.ts";
import { copyChunks } from "../../../connectors/sql/tab-separated.ts";
import { Cells } from "../../../schemas/cells.ts";

const ESCAPES = { "\t": "\\t", "\n": "\\n", "\r": "\\r", "\\": "\\\\" };
const text = fc.string({ unit: fc.constantFrom(..."abcdefg\t\n\r\\\x01é字"), maxLength: 12 });
const value = fc.option(text);

test("COPY's text has each value escaped and is read back, whatever lies beside it in its buffer", () => {
  fc.assert(
    fc.property(text, fc.array(fc.tuple(value, value, value, value), { minLength: 1 }), (constant, values) => {
      const [cells, rows] = [new Cells(), new Rows()];
      for (const row of values) {
        rows.add(cells, cells.count);
        for (const each of row) cells.addValue(each);
      }
      cells.bytes = cells.bytes.subarray(0, cells.byteLength);
      const fields: any = [{ cell: -1, constant }, { cell: 0 }, { cell: 1, kind: "bytes" }, { cell: 3 }];
      const escaped = (each) => each?.replace(/[\t\n\r\\]/g, (special) => ESCAPES[special]) ?? "\\N";
      const lines = values.map(([first, bytes, , last]) => {
        const hex = bytes === null ? null : `\\x${Buffer.from(bytes).toString("hex")}`;
        return `${[constant, first, hex, last].map(escaped).join("\t")}\n`;
      });
      const written = Buffer.concat([...copyChunks(fields, rows)]);
      expect(written.toString()).toBe(lines.join(""));

      const [speller, read] = [new Speller(fields), new Cells()];
      let at = 0;
      for (const line of lines) speller.addLine(read, written, at, (at += Buffer.byteLength(line)));
      expect(Array.from({ length: read.count }, (_, cell) => read.text(cell))).toEqual(
        values.flatMap(([first, bytes, , last]) => [constant, first, bytes, last]),
      );
    }),
    { seed: 1, numRuns: 300 },
  );
});
