import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { parse, stringify } from "yaml";
import { createProgram } from "../../cli/program.ts";
import { references } from "../../scripts/references.ts";
import { loadConfig } from "../../workers/config/load.ts";

const ROOT = join(import.meta.dirname, "../..");
const PAGES = [
  "README.md",
  "README.zh-CN.md",
  "CONTRIBUTING.md",
  "CHANGELOG.md",
  ...readdirSync(join(ROOT, "docs")).map((name) => `docs/${name}`),
].filter((name) => name.endsWith(".md"));
const read = (page: string) => readFileSync(join(ROOT, page), "utf8");
const matches = (pattern: RegExp) =>
  PAGES.flatMap((page) => [...read(page).matchAll(pattern)].map(([, text]) => ({ page, text })));
const blocks = (language: string) => matches(new RegExp(`\`\`\`${language}\n([^]*?)\`\`\``, "g"));

const folder = mkdtempSync(join(tmpdir(), "tunnel-manual-"));
afterAll(() => {
  vi.unstubAllEnvs();
  rmSync(folder, { recursive: true });
});

test("the references are current", () => {
  for (const [path, text] of references()) expect(readFileSync(path, "utf8"), "Run `npm run docs`").toBe(text);
});

/** An example may be only a part of a file. */
function wholeFile(example: any): object {
  if (example.connections && example.pipelines) return example;
  if (example.connections) return { ...example, pipelines: {} };
  if (Array.isArray(example)) return wholeFile({ tables: example });
  if (example.transform) return wholeFile([{ match: "a.b", ...example }]);
  if (Object.values<any>(example).every((value) => value.type)) return wholeFile({ connections: example });
  const database = { type: "mysql", url: "mysql://user@host" };
  const connections = { crm: database, ods: database, events: { type: "kafka", brokers: ["host:1"] } };
  const pipeline = { from: "crm", to: ["ods", "events"], tables: ["a.b"], ...example };
  return { connections, pipelines: example.pipelines ?? { pipeline } };
}

test("every YAML example loads", async () => {
  expect(blocks("yaml").length).toBeGreaterThan(15);
  for (const { page, text } of blocks("yaml")) {
    for (const [, name] of text.matchAll(/\$\{(\w+)/g)) vi.stubEnv(name, "a-value-of-some-length");
    // Each file that it names is a module that changes nothing.
    writeFileSync(join(folder, "file.js"), "export default (row) => row;");
    const local = text
      .replace(/[\w./-]+\.(ts|pem|key|keytab)\b|(?<=\$\{file:)[^}]+/g, "./file.js")
      .replaceAll('"…"', "mysql://user@host");
    writeFileSync(join(folder, "tunnel.yaml"), stringify(wholeFile(parse(local))));
    const mistakes = await loadConfig(join(folder, "tunnel.yaml")).then(
      () => "",
      (error) => error.message,
    );
    expect.soft(mistakes, `${page}:\n${text}`).toBe("");
  }
});

test("every example of a command parses, and every mention names a command and options that exist", () => {
  const lines = blocks("sh").flatMap(({ page, text }) =>
    [...text.matchAll(/^ *(?:npx |docker compose exec \S+ )?tunnel ([^#\n]*)/gm)].map(([, line]) => ({ page, line })),
  );
  expect(lines.length).toBeGreaterThan(30);
  for (const { page, line } of lines) {
    const program = createProgram().exitOverride();
    for (const command of program.commands) command.exitOverride().action(() => {});
    const words = line.match(/'[^']*'|"[^"]*"|\S+/g)!.map((word) => word.replace(/^(['"])(.*)\1$/, "$2"));
    expect.soft(() => program.parse(words, { from: "user" }), `${page}: ${line}`).not.toThrow();
  }
  const program = createProgram();
  for (const { page, text } of matches(/`tunnel ([a-z][^`]*)`/g)) {
    const [name, ...words] = text.split(/\s/);
    const command = program.commands.find((each) => each.name() === name);
    const known = command && [name, ...[...command.options, ...program.options].map(({ long }) => long)];
    for (const word of [name, ...words.filter((each) => each.startsWith("--"))])
      expect.soft(known ?? [], `${page}: ${text}`).toContain(word);
  }
});

test("every table has a line under its head, and as many cells in each row", () => {
  for (const { page, text } of matches(/((?:^\|.*\n)+)/gm)) {
    const rows = text.trimEnd().split("\n");
    expect.soft(rows[1], `${page}: ${rows[0]}`).toMatch(/^[-| :]+$/);
    expect.soft(new Set(rows.map((row) => row.split(/(?<!\\)\|/).length)).size, `${page}: ${rows[0]}`).toBe(1);
  }
});

test("every link leads to a file, and to a heading in it", () => {
  const anchorOf = (heading: string) =>
    heading
      .toLowerCase()
      .replace(/^#+ |[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-");
  const broken = matches(/\]\((?!https:)([^)]+)\)/g).filter(({ page, text }) => {
    const [file, anchor] = text.split("#");
    const target = file ? join(dirname(page), file) : page;
    return (
      !existsSync(join(ROOT, target)) ||
      (anchor &&
        !read(target)
          .match(/^#+ .*/gm)!
          .map(anchorOf)
          .includes(anchor))
    );
  });
  expect(broken).toEqual([]);
});
