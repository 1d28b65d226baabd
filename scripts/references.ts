/** Writes the manual's tables of settings and commands from the schemas and the command line's own help. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Argument, Command, Option } from "commander";
import { z } from "zod";
import { createProgram } from "../cli/program.ts";
import { connectionSettings } from "../schemas/config/file.ts";
import { pipelineSettings } from "../schemas/config/pipeline.ts";
import { groupBy } from "../schemas/group-by.ts";

type Schema = z.core.JSONSchema.JSONSchema;

const code = (value: unknown) => `\`${String(value)}\``;
const sentence = (text: string) => text[0].toUpperCase() + text.slice(1);
const row = (...cells: string[]) => `|${cells.map((cell) => cell.replaceAll("|", "\\|")).join("|")}|`;
const table = (head: string[], rows: string[]) => [row(...head), row(...head.map(() => "-")), ...rows].join("\n");

const jsonSchema = (schema: z.ZodType) => z.toJSONSchema(schema, { io: "input" }) as Schema;
const formsOf = (schema: Schema): Schema[] => (schema.anyOf ?? schema.oneOf)?.flatMap(formsOf) ?? [schema];
const mappingOf = (schema: Schema) => formsOf(schema).find(({ properties }) => properties)!;
const settingsOf = ({ properties = {} }: Schema) => Object.entries(properties as Record<string, Schema>);

/** Two types have a setting in common if this is the same. */
const identityOf = ([name, setting]: [string, Schema]) => JSON.stringify([name, setting.description, setting.default]);

const WAREHOUSES = "Warehouses";

/** Where the setting takes one of several mappings, this has the settings of them all. */
function describedMapping(setting: Schema): Schema | undefined {
  const mappings = formsOf(setting).filter(({ properties }) => properties);
  const all = mappings.flatMap(settingsOf);
  if (!all.some(([, { description }]) => description)) return undefined;
  const properties: Record<string, Schema> = {};
  for (const [name, each] of all) properties[name] = properties[name] ? { anyOf: [properties[name], each] } : each;
  const required = Object.keys(properties).filter((name) => mappings.every((each) => each.required?.includes(name)));
  return { properties, required };
}

const ROLE = /(?<=\|)(As a sink|As a source|In database sinks): (.)/;

/** Takes each setting's rows. Settings whose meaning starts with a role go last, under a row that names it. */
function byRole(settings: string[][]): string[] {
  const groups = groupBy(settings, ([first]) => ROLE.exec(first)?.[1] ?? "");
  return [...groups.keys()].sort().flatMap((role) => [
    ...(role ? [row(`**${role}**`, "", "")] : []),
    ...groups
      .get(role)!
      .flat()
      .map((text) => text.replace(ROLE, (_, _role, letter: string) => letter.toUpperCase())),
  ]);
}

function settingsReference(): string {
  const pipeline = jsonSchema(pipelineSettings);
  const rule = mappingOf((pipeline.properties!.tables as Schema).items as Schema);
  const step = mappingOf(rule.properties!.transform as Schema);
  const listed = new Set([JSON.stringify(step.properties)]);

  /** A mapping whose settings are described has rows of its own, the first time that it appears. */
  function rowsOf(mapping: Schema, [name, setting]: [string, Schema], prefix = ""): string[] {
    const inner = describedMapping(setting);
    const isNew = inner && !listed.has(JSON.stringify(inner.properties));
    if (isNew) listed.add(JSON.stringify(inner.properties));
    const choices = formsOf(setting).flatMap((form) => {
      if (form.properties) return isNew ? [] : `{ ${Object.keys(form.properties).join(", ")} }`;
      return form.enum ?? (typeof form.const === "string" ? form.const : []);
    });
    const fallback = typeof setting.default === "object" || setting.default === "" ? undefined : setting.default;
    const values = [
      ...(fallback === undefined ? [] : [`**${code(fallback)}**`]),
      ...choices.filter((choice) => choice !== fallback).map(code),
    ];
    if (!setting.description && !prefix) throw new Error(`The setting ${name} needs a description.`);
    const label = code(prefix + name) + (mapping.required?.includes(name) ? " (required)" : "");
    const own = row(label, values.join(", "), setting.description ?? "");
    return [own, ...(isNew ? settingsOf(inner).flatMap((each) => rowsOf(inner, each, `${prefix}${name}.`)) : [])];
  }

  const firstSections = new Map<string, string>();
  function section(title: string, mapping: Schema): string {
    const rows: string[][] = [];
    const shared = new Map<string, string[]>();
    for (const entry of settingsOf(mapping).filter(([name]) => name !== "type")) {
      const key = identityOf(entry);
      const first = firstSections.get(key);
      if (first) shared.set(first, [...(shared.get(first) ?? []), code(entry[0])]);
      else rows.push(rowsOf(mapping, entry));
      firstSections.set(key, first ?? title);
    }
    const references = [...shared].map(([first, names]) =>
      first === WAREHOUSES
        ? "It also takes the settings of [warehouses](#warehouses)."
        : `As for [${first}](#${first}): ${names.join(", ")}.`,
    );
    const own = rows.length > 0 ? [table(["Setting", "Values", "Meaning"], byRole(rows))] : [];
    return [`## ${title}`, ...references, ...own].join("\n\n");
  }

  const types = new Map(connectionSettings.options.map((type) => [type.shape.type.value, jsonSchema(type)]));
  const ofDuckdb = new Set(settingsOf(types.get("duckdb")!).map(identityOf));
  const ofWarehouses = settingsOf(types.get("hive")!).filter((entry) => ofDuckdb.has(identityOf(entry)));

  return [
    section("Pipeline", pipeline),
    section("Table rule", rule),
    section("Transform step", step),
    ...[...types].flatMap(([type, mapping]) => [
      ...(type === "hive" ? [section(WAREHOUSES, { properties: Object.fromEntries(ofWarehouses) })] : []),
      section(type, mapping),
    ]),
  ].join("\n\n");
}

function commandsReference(): string {
  const { commands } = createProgram();
  const isCommon = ({ flags, description }: Option) =>
    /^--(sink|shard) /.test(flags) && description.startsWith("only ");
  const argumentText = (argument: Argument) =>
    argument.required ? argument.name().toUpperCase() : `[${argument.name().toUpperCase()}]`;
  const flagsText = ({ flags }: Option) => flags.replace(/<(.*)>/, (_, name: string) => name.toUpperCase());
  const described = new Set<string>();
  function optionText(option: Option): string {
    const key = option.flags + option.description;
    if (described.has(key)) return `${code(flagsText(option))}: as above`;
    described.add(key);
    const choices = option.argChoices ? `: ${option.argChoices.join(", ")}` : "";
    const fallback = option.defaultValue === undefined ? "" : ` (default: ${option.defaultValue})`;
    return `${code(flagsText(option))}${option.mandatory ? " (required)" : ""}: ${option.description}${choices}${fallback}`;
  }
  function rowOf(command: Command): string {
    const common = command.options.filter(isCommon).map(({ long }) => `[${long}]`);
    const usage = [command.name(), ...command.registeredArguments.map(argumentText), ...common].join(" ");
    const options = command.options.filter((option) => !isCommon(option) && !option.hidden).map(optionText);
    return row(code(usage), [sentence(command.description()), ...options].join("<br>"));
  }
  return table(["Command", "Does"], commands.map(rowOf));
}

const GENERATED = /(?<=<!-- Written by `npm run docs` -->\n)[^]*(?=<!-- End -->)/;

/** Each page's text as it should be, by its path. */
export const references = (): [string, string][] =>
  Object.entries({ settings: settingsReference(), commands: commandsReference() }).map(([page, text]) => {
    const path = join(import.meta.dirname, `../docs/${page}.md`);
    return [path, readFileSync(path, "utf8").replace(GENERATED, () => `\n${text}\n\n`)];
  });

if (process.argv[1] === import.meta.filename) for (const [path, text] of references()) writeFileSync(path, text);
