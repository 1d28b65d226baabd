/** A sharded bank under load, its sinks, and the workers between them. */
import { setTimeout } from "node:timers/promises";
import { type Command, InvalidArgumentError, Option } from "commander";
import { wholeNumber } from "../../cli/invocation.ts";
import { run } from "../servers/process.ts";
import { startTemporal } from "../servers/temporal.ts";
import { createTunnel, TUNNEL_MAIN } from "../support/tunnel.ts";
import { startCalendar, TOLERATED_DAYS } from "./calendar.ts";
import { type EngineName, ENGINES } from "./engines.ts";
import { Load } from "./load.ts";
import { SINK_NAMES, type SinkName, startSinks } from "./sinks.ts";
import { startSource } from "./source.ts";
import { type Row, RULES } from "./tables.ts";
import { createWorker, type Deliveries } from "./workers.ts";

export const PIPELINE = "chaos";
/** Temporal asks a workflow to continue as new after so many events. Its default would take hours to reach. */
export const HISTORY_EVENTS = 500;
const RELEASED_SINKS: SinkName[] = ["mysql", "postgres", "kafka", "redis", "duckdb", "hive"];

export interface StageOptions {
  seed: number;
  source: EngineName;
  shards: number;
  sinks: SinkName[];
  /** For the sinks to catch up, in seconds. */
  patience: number;
}

export const withStageOptions = (command: Command) =>
  command
    .option("--seed <n>", "also decides on GTIDs, parallel apply and which source fails over", wholeNumber(0), 1)
    .addOption(new Option("--source <engine>").choices(Object.keys(ENGINES)).default("mysql"))
    .option("--shards <n>", "the source's servers", wholeNumber(1, 9), 2)
    .option(
      "--sinks <names>",
      `"all", or some of ${SINK_NAMES}`,
      sinkNames,
      sinkNames("mysql,postgres,kafka,debezium,redis,duckdb"),
    )
    .option("--patience <seconds>", "how long the sinks may take to catch up", wholeNumber(1), 240);

function sinkNames(text: string): SinkName[] {
  const names = text === "all" ? [...SINK_NAMES] : (text.split(",") as SinkName[]);
  if (names.every((name) => SINK_NAMES.includes(name))) return names;
  throw new InvalidArgumentError(`The sinks are ${SINK_NAMES}.`);
}

interface Extras {
  workers: number;
  hasStandby: boolean;
  hasCalendar: boolean;
  /** The command line of the release that it begins with. */
  release?: string;
  note(text: string): void;
}

/** Repeats a request while Temporal is away. */
export async function persist<Result>(request: () => Promise<Result>): Promise<Result> {
  for (const deadline = Date.now() + 120_000; ; await setTimeout(300)) {
    try {
      return await request();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export type Stage = Awaited<ReturnType<typeof setStage>>;

export async function setStage({ seed, shards, patience, ...options }: StageOptions, extras: Extras) {
  const calendar = extras.hasCalendar ? await startCalendar() : undefined;
  const [temporal, allSinks, ...sources] = await Promise.all([
    startTemporal({ flags: [`--dynamic-config-value=limit.historyCount.suggestContinueAsNew=${HISTORY_EVENTS}`] }),
    startSinks(options.sinks, seed),
    ...Array.from({ length: shards }, (_, number) =>
      startSource(ENGINES[options.source], number, {
        gtid: seed % 4 < 2,
        isPaired: extras.hasStandby && number === seed % shards,
        env: calendar?.env,
      }),
    ),
  ]);
  let { release } = extras;
  const sinks = () => allSinks.filter(({ name }) => !release || RELEASED_SINKS.includes(name));
  const settings = () => ({
    connections: Object.fromEntries([...sources, ...sinks()].map(({ name, settings }) => [name, settings])),
    pipelines: {
      [PIPELINE]: {
        from: sources.map(({ name }) => name),
        to: sinks().map(({ name }) => name),
        tables: RULES,
        timezone: calendar?.zone.name,
        // So a table of some hundred rows counts as large.
        backfill: { chunkRows: 200 },
        onLostPosition: "resync",
        ...(release ? { acceptMissingCascades: true } : calendar && { clockTolerance: `${TOLERATED_DAYS}d` }),
      },
    },
  });
  const tunnel = await createTunnel(temporal, settings());
  const deliveries: Deliveries = new Map();
  const workers = await Promise.all(
    Array.from({ length: extras.workers }, (_, number) =>
      createWorker(`worker${number}`, tunnel, temporal, deliveries),
    ),
  );
  const main = () => release ?? TUNNEL_MAIN;
  const startWorkers = () => Promise.all(workers.map((worker) => worker.start(main())));

  async function wait() {
    if (!release) return tunnel.wait(PIPELINE, patience);
    await run(process.execPath, [release, "wait", PIPELINE, `--timeout=${patience}`], workers[0].options);
  }

  return {
    engine: options.source,
    patience,
    temporal,
    sources,
    sinks,
    calendar,
    tunnel,
    workers,
    deliveries,
    main,
    wait,
    load: new Load(
      sources,
      seed,
      () => calendar?.shift() ?? 0,
      (error) => extras.note(`The load met: ${error}`),
    ),
    /** The days that have ended since the last judgement, with some tables' rows at their end. */
    endedDays: new Map<string, Map<string, Row[]>>(),
    /** On this machine's clock, if it began with the release. */
    upgradedAt: undefined as number | undefined,
    signal: (name: string, payload?: object) => persist(() => tunnel.signal(PIPELINE, name, payload)),

    async begin() {
      await Promise.all([startWorkers(), tunnel.startWorkflow(PIPELINE)]);
      await wait();
      // So a copy of these lasts long enough to be struck.
      for (const { schema } of sources)
        await this.signal("throttle", { table: `${schema}.account`, rowsPerSecond: 500 });
    },

    /** As the changelog says. It also adds the sinks that the release lacked. */
    async upgrade() {
      await Promise.all(workers.map((worker, at) => worker.end(at === 0 ? "SIGTERM" : "SIGKILL")));
      [release, this.upgradedAt] = [undefined, Date.now()];
      tunnel.write(settings());
      await startWorkers();
    },

    async close() {
      for (const { readers } of allSinks) readers?.stop();
      await Promise.all(workers.map((worker) => (worker.hasDied() ? undefined : worker.end("SIGKILL"))));
      await tunnel.close();
    },
  };
}
