/** What a `table` workflow does around its steps: it takes signals, runs each delivery's step, and reports. */
import {
  allHandlersFinished,
  ApplicationFailure,
  CancellationScope,
  condition,
  continueAsNew,
  defineQuery,
  defineSignal,
  defineUpdate,
  getExternalWorkflowHandle,
  setDefaultSignalHandler,
  setHandler,
  workflowInfo,
} from "@temporalio/workflow";
import { type FailureReport, messageOf } from "../schemas/failure.ts";
import { groupBy } from "../schemas/group-by.ts";
import {
  type Delivery,
  deliveryKey,
  isInScope,
  type LifeEvent,
  type Message,
  type Outcome,
  receive,
} from "../schemas/lifecycle.ts";
import { isResend, REPLAY_SIGNAL } from "../schemas/resend.ts";
import {
  BUILD_UPDATE,
  type Command,
  COMMANDS,
  MAIL_SIGNAL,
  parseCommand,
  PIPELINE_QUERIES,
  PIPELINE_SIGNALS,
} from "../schemas/signals.ts";
import { byKey, living, type Mail, type TableReport, type TableState } from "../schemas/state.ts";
import { mostUrgent, phaseOf } from "../schemas/status.ts";
import { qualifiedName, shardName } from "../schemas/table.ts";
import type { TableNight } from "../schemas/warehouse.ts";
import { showAttributes } from "./attributes.ts";
import { failureOf, followIn } from "./calls.ts";
import { showWhenAsked, tableDetails } from "./details.ts";
import { ShardLists } from "./shard-lists.ts";

/** Temporal allows a workflow 2,000 activities at once. */
const MOST_STEPS = 200;
/** Continuing as new interrupts a copy, so it waits for copies up to here. */
const LONGEST_HISTORY = 20_000;

type TakeStep = (life: Life, delivery: Delivery) => Promise<Outcome | LifeEvent | undefined>;

export class Life {
  readonly shardLists: ShardLists;
  private readonly deliveries: Map<string, Delivery>;
  /** These are by `deliveryKey`. */
  private readonly steps = new Map<string, CancellationScope>();
  private readonly due: Set<string>;
  private readonly unreported = new Set<string>();
  /** A stream that restarts learns from the pipeline what was asked of it, so a generation is reported before it asks. */
  private readonly reportedGenerations: Map<string, number>;
  private readonly commands: Command[] = [];
  /** Operators' signals that found no pipeline. The workflow fails for them, or else they would seem to have been obeyed. */
  private readonly unobeyed = new Set<string>();
  private readonly builds = new CancellationScope({
    cancellable: true,
    parent: new CancellationScope({ cancellable: false }),
  });
  private owesReport: boolean;
  private isReporting = false;
  private asking = 0;
  private isAwake = true;
  private ending: "stop" | "renew" | undefined;
  private notice: string | undefined;
  private missed: number | undefined;

  constructor(
    private readonly state: TableState,
    private readonly takeStep: TakeStep,
    private readonly build: (state: TableState, night: TableNight) => Promise<FailureReport | undefined>,
  ) {
    this.owesReport = !state.isKnown;
    this.deliveries = byKey(state.deliveries);
    this.due = new Set(this.deliveries.keys());
    this.reportedGenerations = new Map([...this.deliveries].map(([key, { generation }]) => [key, generation]));
    this.shardLists = new ShardLists(state, () => living(this.deliveries));
  }

  async run(): Promise<void> {
    this.listen();
    // Cancel is the UI's main button. The pipeline starts the workflow again, paused.
    CancellationScope.current().cancelRequested.catch(() => {
      this.obey("pause", undefined);
      this.end("stop");
    });
    await CancellationScope.nonCancellable(async () => {
      this.shardLists.rewrite();
      this.forgetShortLived();
      while (!(await this.turn()));
      if (this.ending === "renew") await continueAsNew({ ...this.state, deliveries: living(this.deliveries) });
    });
    if (this.unobeyed.size === 0) return;
    throw ApplicationFailure.nonRetryable(
      `The pipeline had ended, so ${[...this.unobeyed].join(" and ")} had no effect. Start it, and send the signal again.`,
      "unobeyed",
    );
  }

  /** For a step's name. */
  placeOf({ shard, sink }: Delivery): string {
    return this.state.merged ? `in ${sink} (${shard.source}/${qualifiedName(shard)})` : `in ${sink}`;
  }

  askStream(summary: string, delivery: Delivery): Promise<Outcome | undefined> {
    this.asking++;
    return followIn(this.state.pipeline, summary, delivery).finally(() => this.asking--);
  }

  /** Whether the run is over. */
  private async turn(): Promise<boolean> {
    await condition(() => this.isAwake);
    this.isAwake = false;
    const deliveries = living(this.deliveries);
    const { continueAsNewSuggested, historyLength } = workflowInfo();
    const isCopying = deliveries.some(({ stage }) => stage.name === "backfill");
    if (deliveries.length === 0) this.end("stop");
    if (continueAsNewSuggested && (!isCopying || historyLength > LONGEST_HISTORY) && allHandlersFinished())
      this.end("renew");
    if (!this.ending) this.startSteps();
    // The steps that have just begun say whether they ask the stream.
    await Promise.resolve();
    if (this.state.searchable)
      showAttributes(this.state.pipeline, this.ending === "stop" ? [] : deliveries.map(phaseOf));
    if (this.isReporting) return false;
    if (this.ending) {
      await condition(() => this.steps.size === 0 && allHandlersFinished());
      // Whatever comes meanwhile is reported too, and the workflow ends with the report that says so.
      while (this.owesReport) await this.report(false);
      this.owesReport = this.ending === "stop";
      while (this.owesReport) await this.report(true).then(() => condition(allHandlersFinished));
      return true;
    }
    // A small table's first report can then say that it streams.
    const mayWait = this.asking > 0 && !this.state.merged && this.due.size === 0 && !this.missed;
    if (this.owesReport && !mayWait) void this.report(false);
    return false;
  }

  private startSteps(): void {
    for (const key of this.due) {
      const delivery = this.deliveries.get(key)!;
      if (this.steps.size === MOST_STEPS) return;
      if (this.steps.has(key) || this.reportedGenerations.get(key) !== delivery.generation) continue;
      this.due.delete(key);
      void this.step(key, delivery);
    }
  }

  private async step(key: string, delivery: Delivery): Promise<void> {
    const scope = new CancellationScope();
    this.steps.set(key, scope);
    const outcome = await scope
      .run(() => this.takeStep(this, delivery))
      .catch((error: unknown): Outcome => {
        const failure = failureOf(
          error,
          delivery.stage.name === "backfill" ? delivery.stage.turn.taskQueue : undefined,
        );
        return failure.kind === "superseded" ? { name: "interrupted" } : { name: "failed", failure };
      });
    this.steps.delete(key);
    const event = outcome && { ...outcome, generation: delivery.generation };
    if (event && !scope.consideredCancelled) this.take({ keys: [key], event });
    this.isAwake = true;
  }

  /** The one place where a delivery changes. */
  private take(message: Message): void {
    const changed = receive(this.deliveries, message, Date.now());
    for (const delivery of changed) {
      const key = deliveryKey(delivery);
      if (delivery.stage !== this.deliveries.get(key)?.stage) {
        this.steps.get(key)?.cancel();
        this.due.add(key);
      }
      this.deliveries.set(key, delivery);
      this.unreported.add(key);
    }
    this.owesReport ||= changed.length > 0;
    this.isAwake = true;
    if ("added" in message || changed.some(({ stage }) => stage.name === "gone")) this.shardLists.rewrite();
    if (changed.some(({ stage }) => stage.name === "dropped")) this.forgetShortLived();
  }

  /** Only once every sink has passed its DROP can none take its CREATE for a new one. */
  private forgetShortLived(): void {
    for (const ofShard of groupBy(living(this.deliveries), ({ shard }) => shardName(shard)).values()) {
      const isOver = ofShard.every(({ stage }) => stage.name === "dropped" && stage.isShortLived);
      if (isOver) this.take({ keys: ofShard.map(deliveryKey), event: { name: "forget" } });
    }
  }

  private end(reason: "stop" | "renew"): void {
    if (this.ending === "stop" || this.ending === reason) return;
    this.ending = reason;
    this.isAwake = true;
    this.shardLists.stop();
    if (reason === "stop") this.builds.cancel();
    for (const scope of this.steps.values()) scope.cancel();
  }

  private async report(hasEnded: boolean): Promise<void> {
    const { table, heard } = this.state;
    const deliveries = [...this.unreported].map((key) => this.deliveries.get(key)!);
    const commands = this.commands.splice(0);
    const report: TableReport = { table, heard, missed: this.missed, deliveries, commands, hasEnded };
    this.unreported.clear();
    [this.owesReport, this.isReporting] = [false, true];
    const carried = commands.map(({ name }) => name);
    await this.tellPipeline(PIPELINE_SIGNALS.table, report, carried);
    for (const delivery of deliveries) this.reportedGenerations.set(deliveryKey(delivery), delivery.generation);
    [this.isReporting, this.isAwake] = [false, true];
  }

  /** With no pipeline, nothing reads the log. `carried` names the operators' signals that this one stands for. */
  private tellPipeline(signal: string, payload: unknown, carried: string[]): Promise<void> {
    return getExternalWorkflowHandle(this.state.pipeline)
      .signal(signal, payload)
      .catch(() => {
        for (const name of carried) this.unobeyed.add(name);
        this.end("stop");
      });
  }

  private obey(name: Command["name"], payload: unknown): void {
    this.notice = undefined;
    try {
      const { scope, ...event } = parseCommand(name, payload);
      if ((scope.table ?? this.state.table) !== this.state.table) throw new Error("It names another table.");
      const keys = living(this.deliveries)
        .filter((each) => isInScope(each, scope))
        .map(deliveryKey);
      if (keys.length === 0) throw new Error(`Nothing matches ${JSON.stringify(scope)}.`);
      this.take({ keys, event });
      this.commands.push({ ...event, scope: { ...scope, table: this.state.table } });
      this.owesReport = true;
    } catch (error) {
      this.notice = `The signal ${name} was ignored: ${messageOf(error)}`;
    }
  }

  private listen(): void {
    const { state } = this;
    const passOn = (name: string, payload: unknown) =>
      this.tellPipeline(name, { ...Object(payload), table: state.table }, [name]).then(
        () => void (this.isAwake = true),
      );
    setHandler(defineSignal<[unknown]>(REPLAY_SIGNAL), (payload) => passOn(REPLAY_SIGNAL, payload));
    for (const name of COMMANDS) {
      setHandler(defineSignal<[unknown]>(name), (payload) =>
        isResend(name, payload) ? passOn(name, payload) : this.obey(name, payload),
      );
    }
    setHandler(defineSignal<[Mail]>(MAIL_SIGNAL), (mail) => {
      if (!Array.isArray(mail?.messages)) return;
      [this.owesReport, this.isAwake] = [true, true];
      if (mail.after <= state.heard) {
        state.merged = mail.merged;
        for (const message of mail.messages.slice(state.heard - mail.after)) this.take(message);
        state.heard = Math.max(state.heard, mail.after + mail.messages.length);
      } else this.missed = mail.after;
      if (mail.stop) this.end("stop");
    });
    setDefaultSignalHandler(
      (name) => void (this.notice = `There is no signal ${name.slice(0, 50)}. Send ${COMMANDS.join(", ")}.`),
    );
    setHandler(
      defineUpdate<FailureReport | undefined, [TableNight]>(BUILD_UPDATE),
      (night) => this.builds.run(() => this.build(state, night)),
      {
        validator: (night) => {
          if (this.ending || typeof night?.day !== "string")
            throw new Error("Only the `nightly` workflow asks for this.");
        },
      },
    );
    const shards = () =>
      living(this.deliveries).map((delivery) => {
        const { shard, sink, stall, failure = stall } = delivery;
        return {
          shard: shardName(shard),
          sink,
          phase: phaseOf(delivery),
          error: failure && { message: failure.message, remedy: failure.remedy, source: failure.source },
        };
      });
    setHandler(defineQuery(PIPELINE_QUERIES.status), () => ({
      table: state.table,
      phase: mostUrgent(shards().map(({ phase }) => phase)),
      shards: shards(),
    }));
    showWhenAsked(() => tableDetails(shards(), this.notice));
  }
}
