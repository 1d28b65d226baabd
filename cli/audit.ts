import type { Command } from "commander";
import { zoneOf } from "../schemas/config/pipeline.ts";
import { action, type Invocation, textTable } from "./invocation.ts";

export function addAudit(program: Command): void {
  program
    .command("audit")
    .description("list every DDL on the pipeline's sources, and what was done about it in each sink")
    .argument("<pipeline>")
    .action(action(audit));
}

async function audit(invocation: Invocation, name: string): Promise<void> {
  const connected = await invocation.connections(name);
  const { readAudit } = await import("../replication/audit.ts");
  const { settings } = connected.pipeline;
  const zone = zoneOf(settings);
  const bySink = await Promise.all(
    settings.to.map(async (sink) =>
      (await readAudit(await connected.sink(sink))).map((record) => ({ ...record, sink })),
    ),
  );
  const entries = bySink
    .flat()
    .sort((first, second) => first.transaction.time - second.transaction.time)
    .map(({ transaction: { time, source, eventId }, ...entry }) => ({
      time: zone.format(time),
      source,
      eventId,
      ...entry,
    }));
  const rows = entries.map(({ time, source, eventId, schema, sink, outcome, statement }) =>
    [time, source, eventId, schema, sink, outcome, statement].map((cell) => cell.replace(/\s+/g, " ")),
  );
  const head = ["TIME", "SOURCE", "POSITION", "SCHEMA", "SINK", "OUTCOME", "STATEMENT"];
  invocation.print(entries, rows.length > 0 ? textTable([head, ...rows]) : "No DDL has been read yet.");
}
