import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { relative } from "node:path";
import { fileURLToPath } from "node:url";
import type { Command } from "commander";
import { refusal } from "../schemas/failure.ts";
import { qualifiedName } from "../schemas/table.ts";
import { splitPassword, withEscapedPassword, withPassword } from "../workers/config/variables.ts";
import { knownSecrets } from "../workers/log.ts";
import { action, type Invocation } from "./invocation.ts";
import { EXAMPLE, fileFor, type Findings } from "./starting-file.ts";

const SCHEMA = new URL("../../tunnel.schema.json", import.meta.url);
const MOST_TABLES_SHOWN = 20;

export function addInit(program: Command): void {
  program
    .command("init")
    .description("write a starting file, unless there is one")
    .option("--from <url>", "a source whose schemas the file is to select, as mysql://user:password@host:3306")
    .option("--to <url>", "with --from: a database's url, kafka://host:9092, or a warehouse's folder")
    .action(action(init));
}

async function init(invocation: Invocation, { from, to }: { from?: string; to?: string }): Promise<void> {
  const { path, directory } = invocation;
  if ((from === undefined) !== (to === undefined))
    throw refusal("--from and --to go together.", "Give both or neither.");
  if (existsSync(path))
    return invocation.print({ file: path, outcome: "unchanged" }, `${path} exists already, and is unchanged.`);
  const findings = from === undefined ? undefined : await survey(from, to!, directory);
  // A relative path also works in another checkout of the user's project.
  const nearby = relative(directory, fileURLToPath(SCHEMA));
  const schema = nearby.startsWith("node_modules/") ? `./${nearby}` : SCHEMA.href;
  const text = findings ? fileFor(findings) : EXAMPLE;
  await mkdir(directory, { recursive: true });
  await writeFile(path, `# yaml-language-server: $schema=${schema}\n\n${text}`, { flag: "wx" });

  const { schemas, personal = [] } = findings ?? {};
  const variables = text.match(/(?<!\$)(?<=\$\{)(SOURCE|TARGET)_\w+/g) ?? [];
  const lines = [
    schemas
      ? `Wrote ${path}, which selects every table of ${schemas.join(", ")}.`
      : `Wrote ${path}. Name your tables in it.`,
    ...(personal.length > 0
      ? ["These columns look personal. The file has a line for each table that would mask them:"]
      : []),
    ...personal.slice(0, MOST_TABLES_SHOWN).map((table) => `  ${qualifiedName(table)}: ${table.columns.join(", ")}`),
    `${variables.length > 0 ? `Set ${variables.join(" and ")}, then run` : "Run"} \`tunnel check\` and \`tunnel up\`.`,
  ];
  invocation.print({ file: path, outcome: "written", ...(schemas && { schemas, personal }) }, lines.join("\n"));
}

function connectionOf(address: string) {
  const [, scheme, rest] = /^(\w+):\/\/(.*)/s.exec(address) ?? [];
  if (scheme === undefined) return { type: "duckdb", path: address };
  if (scheme === "kafka") return { type: scheme, brokers: rest.split(",") };
  const type = scheme === "postgresql" ? "postgres" : scheme;
  for (const secret of splitPassword(address).spellings) if (secret) knownSecrets.add(secret);
  return { type, url: withEscapedPassword(`${type}://${rest}`) };
}

async function survey(from: string, to: string, directory: string): Promise<Findings> {
  const [{ connectionSettings }, { personalColumns, readCatalog }] = await Promise.all([
    import("../schemas/config/file.ts"),
    import("../workers/catalog.ts"),
  ]);
  const [source, target] = [connectionOf(from), connectionOf(to)];
  const [settings] = Object.entries({ "--from": source, "--to": target }).map(([option, connection]) => {
    const { data, error } = connectionSettings.safeParse(connection);
    if (data && ((data.type !== "kafka" && data.type !== "duckdb") || option === "--to")) return data;
    const remedy = "Write it as mysql://user:password@host:3306, or likewise for postgres, oracle, sqlserver or db2.";
    throw refusal(`${option} cannot be used: ${error?.issues[0].message ?? "it is no database"}.`, remedy);
  });
  // For the other engines, the path is a database, which holds schemas.
  const only = source.type === "mysql" ? decodeURIComponent(new URL(source.url!).pathname.slice(1)) : "";
  const { tables, definitions } = await readCatalog(settings, directory, only || undefined);
  if (tables.length === 0)
    throw refusal("The source shows this account no table.", "Grant it SELECT on the tables to deliver.");
  const written = (connection: { url?: string }, variable: string) => ({
    ...connection,
    ...(connection.url && { url: withPassword(connection.url, `\${${variable}}`) }),
  });
  return {
    connections: { source: written(source, "SOURCE_PASSWORD"), target: written(target, "TARGET_PASSWORD") },
    schemas: [...new Set(tables.map(({ schema }) => schema))],
    personal: definitions
      .map((definition) => ({
        schema: definition.schema,
        table: definition.table,
        columns: personalColumns(definition),
      }))
      .filter(({ columns }) => columns.length > 0),
  };
}
