import type { Command } from "commander";
import { commonDefinition } from "../replication/common-columns.ts";
import { describeSelected, listSelected } from "../replication/discover.ts";
import { recallOrigins } from "../replication/transform/inheritance.ts";
import { refusal } from "../schemas/failure.ts";
import { groupBy } from "../schemas/group-by.ts";
import { qualifiedName, shardOf } from "../schemas/table.ts";
import { action, chosenSinks, type Invocation } from "./invocation.ts";

export function addSchema(program: Command): void {
  program
    .command("schema")
    .description("print the DDL that each sink would get")
    .argument("<pipeline>")
    .option("--sink <name>", "only this sink")
    .action(action(schema));
}

async function schema(invocation: Invocation, name: string, options: { sink?: string }): Promise<void> {
  const connected = await invocation.connectionsInFile(name);
  const { pipeline } = connected;
  const sinkNames = chosenSinks(pipeline, options.sink);
  const sources = await Promise.all(
    pipeline.settings.from.map(async (source) => {
      const { definitions } = await describeSelected(connected, source, await listSelected(connected, source));
      return definitions.map((definition) => ({ shard: shardOf(source, definition), definition }));
    }),
  );
  const tables = [];
  for (const sinkName of sinkNames) {
    const [sink, shaper] = [await connected.sink(sinkName), pipeline.shaper(sinkName)];
    // The statements may be wanted for a sink that is not set up yet.
    await recallOrigins({ sink, shaper }).catch(() =>
      console.error(`${sinkName} cannot be read, so any hiding that a table has inherited there is not shown.`),
    );
    const targets = sources.flat().flatMap(({ shard, definition }) => shaper.targets(shard, definition, "streaming"));
    await sink
      .findNames?.(targets.map(({ definition }) => definition))
      .catch(() =>
        console.error(`${sinkName} cannot be read, so what depends on its server is shown as for the usual one.`),
      );
    const made = new Set<string>();
    for (const [table, shards] of groupBy(targets, ({ definition }) => qualifiedName(definition))) {
      const definitions = shards.map(({ definition }) => definition);
      const [{ merged }] = shards;
      const common = merged ? commonDefinition(definitions, undefined, () => true) : { definition: definitions[0] };
      if (!("definition" in common)) {
        throw refusal(`The shards of ${table} disagree on the key.`, "Merge only shards that have the same key.");
      }
      // Tables may share a type, which can only be made once.
      const isDue = (statement: string) =>
        !/^CREATE (TYPE|DOMAIN)/.test(statement) || (!made.has(statement) && made.add(statement));
      tables.push({ sink: sinkName, table, statements: sink.schema(common.definition, merged).filter(isDue) });
    }
  }
  const sections = tables.map(({ sink, table, statements }) =>
    [`-- ${sink}: ${table.replace(/\s/g, " ")}`, ...statements.map((statement) => `${statement};`)].join("\n"),
  );
  invocation.print({ pipeline: name, tables }, sections.join("\n\n"));
}
