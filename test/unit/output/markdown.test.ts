import fc from "fast-check";
import { expect, test } from "vitest";
import { markdownText, tableDetails } from "../../../workflows/details.ts";

test.each([
  ["crm.user", "crm.user"],
  ["![a](b)", "\\!\\[a\\](b)"],
  ["<b>&amp;", "\\<b\\>\\&amp;"],
  ["https://a.example WWW.b.example c@d.example", "https\\://a.example WWW\\.b.example c\\@d.example"],
  ["a\r\n\n# b\0", "a \\# b "],
  ["2.6\u00a0s", "2.6\u00a0s"],
  ["a\\|b", "a\\\\\\|b"],
])("%j is written %j", (text, expected) => {
  expect(markdownText(text)).toBe(expected);
});

test("any name renders as itself, in its own cell", () => {
  const name = fc.string({ unit: fc.constantFrom(..."a表\\`*_[]()<>|&!#~@", "://", "www."), minLength: 1 });
  const property = fc.property(name, (shard) => {
    const row = tableDetails([{ shard, sink: "ods", phase: "paused" }], undefined).split("\n")[2];
    const [, cell] = /^\| (.*)\u2003\| ods\u2003\| paused\u2003\| {2}\|$/.exec(row)!;
    expect(cell.replace(/\\./g, "-")).not.toMatch(/[\\`*_[\]<>|&!#~@]|:\/\/|www\./);
    expect(cell.replace(/\\(.)/g, "$1")).toBe(shard);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
