/** One pipeline's life in a storm of crashes, freezes and signals, after which it must come right by itself. */
import assert from "node:assert/strict";
import { Context } from "@temporalio/activity";
import type { Pipeline } from "../../schemas/pipeline.ts";
import { PIPELINE_QUERIES, PIPELINE_SIGNALS, streamWorkflowId, tableWorkflowId } from "../../schemas/signals.ts";
import type { PipelineState } from "../../schemas/state.ts";
import { pipeline } from "../../workflows/pipeline.ts";
import { stream } from "../../workflows/stream.ts";
import { table } from "../../workflows/table.ts";
import { deepActivities } from "./deep.ts";
import { MemorySink } from "./sink.ts";
import { MemorySource, type Rows } from "./source.ts";
import { type Execution, Temporal } from "./temporal.ts";
import { thinActivities } from "./thin.ts";
import { copied, here, NOWHERE, Process, world } from "./world.ts";

/** A pipeline looks for a `stream` workflow that someone has ended only every ten minutes. */
const RECOVERY_SECONDS = 700;
const TABLES = ["small1", "large1", "small2", "large2"];
/** Activities time out after 8 seconds of silence, and streams after 15. */
const FREEZES = [500, 5000, 9000, 17_000, 25_000];

const FAULTS = ["crash", "freeze"] as const;
const SIGNALS = ["pause", "resume", "resync", "start", "stop"] as const;
const HAPPENINGS = [
  ...FAULTS,
  ...SIGNALS,
  "freeze before a commit",
  "continue as new",
  "cancel or terminate",
  "ddl",
] as const;
type Happening = (typeof HAPPENINGS)[number];

Context.current = () => here().activity;

export class Schedule {
  private readonly temporal = new Temporal({ pipeline, table, stream });
  private readonly source = new MemorySource();
  private readonly sinks: MemorySink[];
  private readonly workers: Process[] = [];
  /** By sink and table: when a resync was last asked for, and of which table's workflow if not of the pipeline. */
  private readonly resyncs = new Map<MemorySink, Map<string, { at: number; of?: Execution }>>();

  constructor(
    private readonly pipeline: Pipeline,
    private readonly tally: { faults: number; signals: number },
  ) {
    this.sinks = pipeline.settings.to.map((name) => new MemorySink(name));
    for (const sink of this.sinks) this.resyncs.set(sink, new Map());
  }

  async run(): Promise<void> {
    const { dice, isDeep } = world;
    const first = dice.below(2);
    for (const table of TABLES.slice(first, first + (isDeep ? 1 + dice.below(3) : dice.oneIn(4) ? 2 : 1)))
      this.source.run({ table, action: "CREATE_TABLE" });
    for (let count = 1 + dice.below(isDeep ? 15 : 8); count > 0; count--) this.source.write();
    dice.several(2, () => this.startWorker());
    this.start();
    const writing = isDeep ? setInterval(() => this.source.write(), dice.pick([400, 1000, 2500])) : undefined;
    const storm: Happening[] = Array.from({ length: dice.below(isDeep || dice.oneIn(8) ? 7 : 2) }, () =>
      dice.pick(HAPPENINGS),
    );
    for (const kind of [FAULTS, SIGNALS]) storm.splice(dice.below(storm.length + 1), 0, dice.pick<Happening>(kind));
    for (const happening of storm) {
      if (isDeep) await world.sleep(dice.below(dice.pick([100, 1000, 4000, 12_000])));
      await this.inMidWork(happening);
    }
    await world.sleep(dice.below(3000));
    [world.isStormy, world.onWork] = [false, undefined];
    clearInterval(writing);
    await this.comeRight();
  }

  /** Has it happen as a worker makes a call, and to that worker if it is a fault. Meanwhile the source is written to. */
  private async inMidWork(happening: Happening): Promise<void> {
    const { dice } = world;
    const deadline = world.seconds + RECOVERY_SECONDS;
    let [calls, isBusy, hasHappened] = [dice.below(dice.pick([4, 16, 48])), true, false];
    for (let wait = 300; !hasHappened; wait = isBusy ? 300 : Math.min(wait * 2, 5000)) {
      if (world.seconds > deadline) assert.fail(`No work is being done. ${this.wrong()}`);
      if (!isBusy) this.revive();
      if (!isBusy) this.source.write();
      isBusy = false;
      await new Promise<void>((resolve) => {
        world.after(wait, resolve);
        world.onWork = (worker) => {
          isBusy = true;
          if (dice.oneIn(world.isDeep ? 30 : 12)) this.source.write();
          // A signal must have a workflow to reach.
          if (hasHappened || calls-- > 0 || (!this.open(this.pipeline.name) && happening !== "start")) return;
          hasHappened = true;
          world.note(`*** ${happening}`, worker.name);
          this.happen(happening, worker);
          resolve();
        };
      });
    }
  }

  private happen(happening: Happening, worker: Process): void {
    const { dice } = world;
    const { name } = this.pipeline;
    if (FAULTS.some((each) => each === happening)) this.tally.faults++;
    if (SIGNALS.some((each) => each === happening)) this.tally.signals++;
    if (happening.startsWith("freeze") && this.workers.filter(({ isSilent }) => !isSilent).length < 2 && !dice.oneIn(4))
      this.startWorker();
    switch (happening) {
      case "crash":
        worker.freeze(Infinity);
        return void world.after(dice.below(5000), () => this.startWorker(), NOWHERE);
      case "freeze":
        return worker.freeze(dice.pick(FREEZES));
      case "freeze before a commit":
        return void (worker.freezesAtCommit = dice.pick(FREEZES.slice(1)));
      case "pause":
      case "resume":
      case "resync":
        return this.command(happening);
      case "start":
        return this.start();
      case "stop":
        return this.signal(name, PIPELINE_SIGNALS.stop);
      case "continue as new":
        for (const { info } of this.temporal.executions) info.continueAsNewSuggested ||= dice.oneIn(2);
        return;
      case "cancel or terminate": {
        const ids = [name, streamWorkflowId(name, "shop"), tableWorkflowId(name, `shop.${this.someTable()}`)];
        const execution = this.open(dice.pick(ids));
        if (dice.oneIn(2)) return execution?.activate(() => execution.root.cancel());
        execution?.end("TERMINATED");
        // What a workflow has not yet saved goes with it.
        return this.forgetResyncs();
      }
      case "ddl": {
        const table = dice.pick(TABLES);
        if (!this.source.tables.has(table)) return this.source.run({ table, action: "CREATE_TABLE" });
        const drops = world.isDeep && this.source.tables.size > 1 && dice.oneIn(2);
        return this.source.run({ table, action: drops ? "DROP_TABLE" : "TRUNCATE_TABLE" });
      }
    }
  }

  /** The operator only starts what is stopped, and resumes what is paused. */
  private revive(): void {
    const { name } = this.pipeline;
    const state = this.state();
    if (!this.open(name)) return this.start();
    const isPaused = state?.tables.some(({ deliveries }) => deliveries.some(({ requests }) => requests.paused));
    if (isPaused || state?.pausedSinks.length) this.signal(name, "resume");
  }

  private async comeRight(): Promise<void> {
    const deadline = world.seconds + RECOVERY_SECONDS;
    // A worker that is still frozen gets its chance to do harm, and then new changes must still arrive.
    const thaw = Math.max(...this.workers.map(({ frozenUntil, hasCrashed }) => (hasCrashed ? 0 : frozenUntil + 1000)));
    for (let rounds = 0, wait = 200; ; await world.sleep((wait = Math.min(wait * 1.5, 4000)))) {
      this.revive();
      const wrong = this.wrong();
      if (world.seconds > deadline) assert.fail(`${wrong} ${JSON.stringify(this.state()?.tables)}`);
      if (world.now < thaw) this.source.write();
      if (wrong || world.now < thaw) continue;
      if (++rounds === 2) return;
      for (let count = 0; count < 3; count++) this.source.write();
      wait = 200;
    }
  }

  /** Between two of its tasks, where a query would find it. */
  private state(): PipelineState | undefined {
    return this.open(this.pipeline.name)?.handlers.get(PIPELINE_QUERIES.state)?.();
  }

  private wrong(): string | undefined {
    const state = this.state();
    if (!state || state.stopping) return "The pipeline is not running.";
    const { tables } = state;
    for (const sink of this.sinks) {
      for (const table of new Set([...this.source.tables.keys(), ...sink.tables.keys()])) {
        const entry = tables.find((each) => each.table === `shop.${table}`);
        const delivery = entry?.deliveries.find((each) => each.sink === sink.name);
        const place = `${table} in ${sink.name}`;
        if (!this.source.tables.has(table)) return `${place} has not been dropped.`;
        if (delivery?.stage.name !== "streaming") return `${place} is not streaming.`;
        if (entry!.unheard.length > 0 || !entry!.hasWorkflow) return `${table} has no workflow that answers.`;
        if (!isSame(sink.tables.get(table), this.source.tables.get(table)!)) return `${place} differs from the source.`;
        const resync = this.resyncs.get(sink)!.get(table);
        const isCalledOff = resync?.of?.status === "TERMINATED" || resync?.of?.status === "FAILED";
        if (resync && !isCalledOff && sink.begunAt.get(table)! < resync.at) return `${place} has not had its resync.`;
      }
    }
  }

  private command(name: string): void {
    const { dice } = world;
    const [table, sink] = [
      dice.oneIn(3) ? undefined : this.someTable(),
      dice.oneIn(2) ? undefined : dice.pick(this.sinks),
    ];
    // A table that outlives its pipeline has nobody to tell.
    const isDirect = dice.oneIn(2) && !this.state()?.stopping;
    const of = isDirect ? this.open(tableWorkflowId(this.pipeline.name, `shop.${table}`)) : undefined;
    this.signal(of?.workflowId ?? this.pipeline.name, name, { table: table && `shop.${table}`, sink: sink?.name });
    if (name !== "resync") return;
    for (const each of sink ? [sink] : this.sinks) {
      for (const held of each.tables.keys())
        if ((table ?? held) === held) this.resyncs.get(each)!.set(held, { at: world.now, of });
    }
  }

  private forgetResyncs(): void {
    for (const asked of this.resyncs.values()) asked.clear();
  }

  private start(): void {
    const { name, hash } = this.pipeline;
    if (!this.open(name)) {
      // A pipeline that stops before its first plan has had no sink to save a request in.
      if (!this.temporal.latest(name)?.handlers.get(PIPELINE_QUERIES.state)?.().outline) this.forgetResyncs();
      this.temporal.start("pipeline", name, [name]);
    }
    this.signal(name, PIPELINE_SIGNALS.reload, hash);
  }

  private signal(id: string, name: string, ...given: unknown[]): void {
    this.open(id)?.signal(name, given.map(copied));
  }

  private open(id: string) {
    const execution = this.temporal.latest(id);
    return execution?.status === "RUNNING" ? execution : undefined;
  }

  private someTable = () => world.dice.pick([...this.source.tables.keys()]);

  private startWorker(): void {
    const { pipeline, temporal } = this;
    const process = new Process(`worker${this.workers.length}`);
    this.workers.push(process);
    const serve = (taskQueue: string, activities: any) => temporal.serve({ taskQueue, process, activities });
    // Each process has connectors of its own.
    const sinks = new Map(this.sinks.map((sink) => [sink.name, sink.connect()]));
    const worker = { pipeline, client: temporal.client, source: this.source, sinks, serve };
    serve("tunnel", world.isDeep ? deepActivities(worker) : thinActivities(worker));
  }
}

export interface Worker {
  pipeline: Pipeline;
  client: Temporal["client"];
  source: MemorySource;
  sinks: Map<string, ReturnType<MemorySink["connect"]>>;
  /** Until the returned function is called. */
  serve(taskQueue: string, activities: object): () => void;
}

const isSame = (held: Rows | undefined, rows: Rows): boolean =>
  held?.size === rows.size && [...rows].every(([id, written]) => held.get(id) === written);
