/** Runs one worker for hours under a steady load, and fails if anything that it holds keeps growing. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Command } from "commander";
import { wholeNumber } from "../../cli/invocation.ts";
import { readCommitted } from "../kafka/consumer.ts";
import { Dice } from "../support/dice.ts";
import { Director } from "./director.ts";
import { fault } from "./faults.ts";
import { Judge } from "./judge.ts";
import { Report } from "./report.ts";
import { midnights, requests, schemaChanges } from "./routines.ts";
import { isWarehouse, type Sink } from "./sinks.ts";
import { HISTORY_EVENTS, PIPELINE, setStage, type StageOptions, withStageOptions } from "./stage.ts";
import { growthOf, type Measures } from "./trends.ts";

const [EVENTS_PER_MINUTE, MOST_SAMPLES, LEAST_SAMPLE_MILLISECONDS] = [30, 240, 5000];

const options = withStageOptions(new Command("npm run soak --"))
  .option("--minutes <n>", "how long the load lasts", wholeNumber(1), 120)
  .option("--slower <n>", "divides the rates of transactions and of other events", wholeNumber(1), 1)
  .parse()
  .opts<StageOptions & { minutes: number; slower: number }>();
const [report, dice] = [new Report(), new Dice(options.seed * 7919)];
const stage = await setStage(options, {
  workers: 1,
  hasStandby: false,
  hasCalendar: true,
  note: (text) => report.note(text),
});
const { tunnel, sources, workers } = stage;
const [director, judge] = [
  new Director(stage.deliveries, dice, EVENTS_PER_MINUTE / options.slower, report),
  new Judge(stage, dice),
];

let serial = 0;
async function liveBriefly() {
  const [{ run }, table] = [sources[0], `brief_${++serial}`];
  await run(`CREATE TABLE ${table} (id INT PRIMARY KEY); INSERT INTO ${table} VALUES (1), (2)`);
  await setTimeout(dice.below(8000));
  await run(`DROP TABLE ${table}`);
}

async function ofWorker(): Promise<Measures> {
  const text = await workers[0].metrics(30_000);
  const metric = (name: string) => Number(text.match(new RegExp(`^${name}\\b\\S* (\\d+)`, "m"))![1]);
  return {
    "worker: resident MB": [metric("process_resident_memory_bytes") / 1e6, 30],
    "worker: heap MB": [metric("nodejs_heap_size_used_bytes") / 1e6, 15],
    "worker: file handles": [metric("process_open_fds"), 15],
    "worker: metric series": [text.split("\n").length, 50],
  };
}

async function ofTemporal(): Promise<Measures> {
  const running = [];
  for await (const { workflowId } of tunnel.client.workflow.list({ query: 'ExecutionStatus = "Running"' }))
    running.push(await tunnel.client.workflow.getHandle(workflowId).describe());
  return {
    "Temporal: running workflows": [running.length, 3],
    "Temporal: longest history": [Math.max(...running.map(({ historyLength }) => historyLength)), HISTORY_EVENTS],
    "Temporal: largest history KB": [
      Math.max(...running.map(({ historySize = 0 }) => historySize)) / 1e3,
      HISTORY_EVENTS,
    ],
  };
}

/** Kafka's topic also has the sink's own notes. It is read on from where the last sample left it. */
const topics = new Map<string, { offset: number; keys: Set<string> }>();
async function keysInTopic({ name, brokers, settings }: Sink): Promise<string[]> {
  const seen = topics.get(name) ?? { offset: 0, keys: new Set() };
  const topic = `${settings.topicPrefix ?? ""}_tunnel.${PIPELINE}.${name}.checkpoints`;
  for (const { key, value, offset } of await readCommitted(brokers!, topic, seen.offset)) {
    seen.keys[value === null ? "delete" : "add"](key!);
    topics.set(name, Object.assign(seen, { offset: offset + 1 }));
  }
  return [...seen.keys];
}

/** The audit is meant to grow, and so is what goes with days, or with a dropped table's changes or topic, which are kept. */
async function ofSink(sink: Sink): Promise<Measures> {
  const { name, query, brokers, settings } = sink;
  const counts = (key: string) =>
    !key.startsWith("audit/") && !(key.includes("brief_") && (isWarehouse(sink) || key.startsWith("_kafka/")));
  const stored = await tunnel.withConnections(PIPELINE, async (connected) =>
    (await connected.sink(name)).readRecords(""),
  );
  const records = [...stored].filter(([key]) => counts(key));
  const keys = query
    ? (await query("SELECT record_key FROM data_tunnel.records_v1")).map(({ record_key }) => record_key)
    : brokers
      ? await keysInTopic(sink)
      : records.map(([key]) => key);
  const isKept = (key: string) => /^(kept|blob)\//.test(key);
  const kilobytes = (wanted: boolean) =>
    records.reduce((sum, [key, text]) => sum + (isKept(key) === wanted ? text.length : 0), 0) / 1e3;
  const measures: Measures = {
    [`${name}: records`]: [keys.filter((key) => counts(key) && !isKept(key)).length, 15],
    [`${name}: records' KB`]: [kilobytes(false), 15],
    // Outdated ones are cleared out only beyond 32 MB.
    [`${name}: kept rows' KB`]: [kilobytes(true), 32_000],
  };
  if (!settings.path?.startsWith("./")) return measures;
  const files = readdirSync(join(tunnel.folder, settings.path, "_tunnel"), { recursive: true, encoding: "utf8" });
  return {
    ...measures,
    [`${name}: journal's files`]: [files.filter((path) => !/builds|blobs/.test(path)).length, 100],
  };
}

const samples: Measures[] = [];
async function sampleUntil(signal: AbortSignal) {
  while (!signal.aborted) {
    // A folder or a workflow may go while it is being looked at.
    const parts = await Promise.all([ofWorker(), ofTemporal(), ...stage.sinks().map(ofSink)]).catch((error) =>
      report.say(`No sample: ${error}`),
    );
    if (parts) samples.push(Object.assign({}, ...parts));
    if (parts) report.note(JSON.stringify(samples.at(-1), (_, value) => (Array.isArray(value) ? value[0] : value)));
    await setTimeout(Math.max(LEAST_SAMPLE_MILLISECONDS, (options.minutes * 60_000) / MOST_SAMPLES), undefined, {
      signal,
    }).catch(() => {});
  }
}

try {
  report.say("The servers are up");
  await stage.begin();
  report.say("The first copy is done");
  const over = AbortSignal.timeout(options.minutes * 60_000);
  const routines = [
    ...schemaChanges(stage, dice),
    ...requests(stage, dice),
    ...midnights(stage),
    fault("create and drop a table", "brief tables", 3, liveBriefly, { meets: sources[0].name }),
  ];
  stage.load.start(options.slower);
  await Promise.all([
    director
      .round(routines, Infinity, () => over.aborted || judge.violations.length > 0)
      .then(() => {
        if (!over.aborted) throw new Error("It has stopped early: after a violation, or since nothing was delivered.");
      }),
    judge.glanceUntil(over),
    sampleUntil(over),
  ]);
  await stage.load.stop();
  await stage.wait();
  await judge.judge();
  const trends = growthOf(samples);
  console.table(trends);
  for (const [name, { second, last, isFlat }] of Object.entries(trends))
    if (!isFlat) judge.report(name, [`it has grown from ${second} to ${last}`]);
} catch (error) {
  judge.violations.push(String((error as Error).stack));
}

judge.violations.push(...director.mishaps);
console.table(Object.fromEntries(director.counts));
report.say(
  `${options.minutes} minutes, ${samples.length} samples, ${stage.load.transactions} transactions, ` +
    `${director.total.routine} schema changes, ${judge.seen.snapshots} snapshots judged, ${judge.violations.length} violations`,
);
await report.end(stage, judge.violations);
