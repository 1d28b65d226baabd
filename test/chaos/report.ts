/** What a run prints, and what it leaves for whoever must explain a violation. */
import { appendFileSync, cpSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { historyToJSON } from "@temporalio/common/lib/proto-utils";
import { readCommitted } from "../kafka/consumer.ts";
import { PIPELINE, type Stage } from "./stage.ts";

export class Report {
  readonly folder = mkdtempSync(join(tmpdir(), "tunnel-chaos-"));

  constructor() {
    this.note(process.argv.slice(2).join(" "));
  }

  /** Only in the journal, with the time that the workers' log would give. */
  note(text: string): void {
    appendFileSync(join(this.folder, "journal.log"), `${new Date().toISOString()} ${text}\n`);
  }

  say(text: string): void {
    this.note(text);
    console.log(`[${Math.round(process.uptime())} s] ${text}`);
  }

  async end(stage: Stage, violations: string[]): Promise<never> {
    if (violations.length > 0) {
      this.say(`Violations:\n${violations.join("\n")}`);
      await this.keep(stage);
      console.error(`The journal, logs, records, topics and histories are in ${this.folder}`);
    } else console.log(`The journal is in ${this.folder}`);
    await stage.close();
    process.exit(violations.length > 0 ? 1 : 0);
  }

  private async keep({ tunnel, sinks, sources }: Stage): Promise<void> {
    const save = (name: string, text: string) => writeFileSync(join(this.folder, name), text);
    const lines = (values: unknown[]) => values.map((each) => `${JSON.stringify(each)}\n`).join("");
    const parts = [
      async () => cpSync(tunnel.folder, join(this.folder, "workers"), { recursive: true }),
      async () => save("status.json", JSON.stringify(await tunnel.status(PIPELINE), null, 1)),
      async () => {
        const histories = await tunnel.histories(PIPELINE);
        save(
          "histories.jsonl",
          lines(
            histories.map(({ workflowId, history }) => ({ workflowId, history: JSON.parse(historyToJSON(history)) })),
          ),
        );
      },
      ...sinks().map(({ name, brokers, settings }) => async () => {
        const records = await tunnel.withConnections(PIPELINE, async (connected) =>
          (await connected.sink(name)).readRecords(""),
        );
        save(`records-${name}.jsonl`, lines([...records]));
        const { tables } = brokers ? await tunnel.status(PIPELINE) : { tables: [] };
        for (const topic of new Set(tables.map(({ table }) => (settings.topicPrefix ?? "") + table)))
          save(
            `topic-${topic}.jsonl`,
            lines(
              (await readCommitted(brokers!, topic)).map(({ partition, offset, value }) => [partition, offset, value]),
            ),
          );
      }),
      ...sources.map(
        ({ name, server }) =>
          async () =>
            cpSync(server.dataFolder, join(this.folder, name), {
              recursive: true,
              filter: (path) => !/data\/(?!binlog)/.test(path),
            }),
      ),
    ];
    const keeping = Promise.all(parts.map((part) => part().catch((error) => this.note(`Not kept: ${error.message}`))));
    await Promise.race([keeping, new Promise((resolve) => setTimeout(resolve, 60_000))]);
  }
}
