import type { Command } from "commander";
import { zoneOf } from "../schemas/config/pipeline.ts";
import { action, chosenSinks, type Invocation, textTable } from "./invocation.ts";

interface Options {
  sink?: string;
  clear?: boolean;
}

export function addDeadLetters(program: Command): void {
  program
    .command("dead-letters")
    .description("list the rows that a transform with `onError: dead-letter` failed on")
    .argument("<pipeline>")
    .argument("[table]", "a target table, as schema.table")
    .option("--sink <name>", "only in this sink")
    .option("--clear", "delete the letters that are listed")
    .action(action(deadLetters));
}

async function deadLetters(invocation: Invocation, name: string, table: string | undefined, options: Options) {
  const connected = await invocation.connections(name);
  const { deleteDeadLetters, readDeadLetters } = await import("../replication/transform/dead-letter.ts");
  const { settings } = connected.pipeline;
  const bySink = await Promise.all(
    chosenSinks(connected.pipeline, options.sink).map(async (sink) => {
      const stored = await readDeadLetters(await connected.sink(sink));
      return { sink, listed: stored.filter(({ letter }) => table === undefined || letter.table === table) };
    }),
  );
  const zone = zoneOf(settings);
  const letters = bySink
    .flatMap(({ sink, listed }) => listed.map(({ letter }) => ({ ...letter, sink })))
    .sort((first, second) => first.time - second.time || first.row - second.row)
    .map((letter) => ({ ...letter, time: zone.format(letter.time) }));
  const rows = letters.map(({ time, sink, shard, eventId, row, action, values, cause }) =>
    [time, sink, shard, eventId, row, action, JSON.stringify(values), cause].map(String),
  );
  const head = ["TIME", "SINK", "SHARD", "POSITION", "ROW", "ACTION", "VALUES", "THE TRANSFORM"];
  const none = `There are no dead letters${table === undefined ? "" : ` of a target named ${table}`}.`;
  invocation.print(letters, rows.length > 0 ? textTable([head, ...rows]) : none);
  if (!options.clear) return;
  for (const { sink, listed } of bySink.filter(({ listed }) => listed.length > 0)) {
    await deleteDeadLetters(await connected.sink(sink), listed);
  }
}
