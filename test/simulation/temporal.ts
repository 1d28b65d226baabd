/** Temporal's server, as far as a pipeline uses it: workflows, signals, queries and task queues. */
import { WorkflowNotFoundError } from "@temporalio/client";
import type { Attempt } from "./activity.ts";
import { CancellationScope } from "./workflow-api.ts";
import { copied, NOWHERE, type Place, type Process, within, world } from "./world.ts";

type Functions = Record<string, (...given: any[]) => any>;

/** One run of a workflow. Its code runs only in tasks, each of which takes all that has come since the last. */
export class Execution {
  status = "RUNNING";
  readonly startedAt = world.now;
  conditions: { holds: () => boolean; resolve: () => void }[] = [];
  readonly info;
  readonly root = within(NOWHERE, () => new CancellationScope());
  /** Each is called when this run ends, or the last that it continues as. */
  onEnd: (() => void)[] = [];
  readonly handlers = new Map<string, Functions[string]>();
  private readonly place: Place = { workflow: this, scope: this.root };
  private unhandled: [string, unknown[]][] = [];
  private inbox: { run: () => void; turn: number }[] = [];

  constructor(
    readonly temporal: Temporal,
    readonly type: string,
    readonly workflowId: string,
    given: unknown[],
    readonly runId: string,
    continuedFromExecutionRunId?: string,
  ) {
    this.info = {
      workflowId,
      continuedFromExecutionRunId,
      taskQueue: "tunnel",
      historyLength: 0,
      continueAsNewSuggested: false,
    };
    const start = () =>
      temporal.workflows[type](...given).then(
        () => this.end("COMPLETED"),
        (error) => {
          if (error.type === "unobeyed") this.end("FAILED");
          else if (this.root.consideredCancelled) this.end("CANCELLED");
          else world.violation ??= error;
        },
      );
    this.activate(start, 1);
  }

  /** As in the SDK, a task's signals come first. Its queries come when nothing else can move. */
  activate(run: () => void, turn = 1): void {
    if (this.inbox.push({ run, turn }) === 1) world.after(world.latency(), () => this.takeTask(), this.place);
  }

  signal(name: string, given: unknown[]): void {
    if (world.isTraced) world.note(`signal ${name} to ${this.workflowId}`, given);
    this.activate(
      () => (this.handlers.has(name) ? this.handlers.get(name)!(...given) : this.unhandled.push([name, given])),
      0,
    );
  }

  query(name: string, given: unknown[]): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.activate(
        () =>
          this.handlers.has(name)
            ? resolve(copied(this.handlers.get(name)!(...given)))
            : reject(new Error("No such query.")),
        2,
      ),
    );
  }

  setHandler(name: string, handler: Functions[string]): void {
    this.handlers.set(name, handler);
    if (this.unhandled.length === 0) return;
    const waiting = this.unhandled.filter(([signal]) => signal === name);
    this.unhandled = this.unhandled.filter(([signal]) => signal !== name);
    for (const [, given] of waiting) handler(...given);
  }

  continueAsNew(given: unknown[]): void {
    this.status = "CONTINUED_AS_NEW";
    this.temporal.start(this.type, this.workflowId, given, this.runId).onEnd = this.onEnd;
  }

  end(status: string): void {
    world.note(`${this.workflowId} ends`, status);
    if (this.status === "RUNNING") this.status = status;
    for (const tell of this.onEnd.splice(0)) tell();
  }

  private takeTask(): void {
    const jobs = this.inbox;
    this.inbox = [];
    if (jobs.length > 1) jobs.sort((one, other) => one.turn - other.turn);
    for (const { run, turn } of jobs) if (turn < 2 && this.status === "RUNNING") run();
    const settle = () => {
      const waiting = this.conditions;
      if (this.status === "RUNNING") this.conditions = waiting.filter(({ holds, resolve }) => !holds() || resolve());
      if (this.conditions.length < waiting.length) world.next(settle);
      else for (const { run, turn } of jobs) if (turn === 2) run();
    };
    world.next(settle);
  }
}

export interface Poller {
  taskQueue: string;
  process: Process;
  activities: Functions;
}

export class Temporal {
  readonly executions: Execution[] = [];
  private readonly lastRuns = new Map<string, Execution>();
  private pollers: Poller[] = [];
  private readonly unserved: (() => void)[] = [];

  constructor(readonly workflows: Functions) {}

  latest(id: string): Execution | undefined {
    return this.lastRuns.get(id);
  }

  running(id: string, runId?: string): Execution {
    const execution = this.latest(id);
    if (execution?.status === "RUNNING" && (runId ?? execution.runId) === execution.runId) return execution;
    throw new WorkflowNotFoundError("Not found", id, runId);
  }

  start(type: string, id: string, given: unknown[], continuedFrom?: string): Execution {
    world.note(`${id} starts`, given);
    const execution = new Execution(this, type, id, given, String(this.executions.length), continuedFrom);
    this.executions.push(execution);
    this.lastRuns.set(id, execution);
    return execution;
  }

  /** Until the returned function is called. */
  serve(poller: Poller): () => void {
    this.pollers.push(poller);
    this.offerAgain();
    return () => void (this.pollers = this.pollers.filter((other) => other !== poller));
  }

  /** With none, `again` is called when there may be one. A frozen worker's open poll may still swallow a task. */
  pollerFor(taskQueue: string, again: () => void): Poller | undefined {
    const open = this.pollers.filter((each) => each.taskQueue === taskQueue && !each.process.hasCrashed);
    const polling = open.filter(({ process }) => !process.isSilent || world.dice.oneIn(20));
    if (polling.length > 0) return world.dice.pick(polling);
    this.unserved.push(again);
    for (const { process } of open) world.after(process.frozenUntil - world.now, () => this.offerAgain(), NOWHERE);
  }

  private offerAgain(): void {
    for (const again of this.unserved.splice(0)) again();
  }

  /** What activities and operators use of `Client`. */
  readonly client: any = {
    activity: { heartbeat: (attempt: Attempt) => attempt.sendHeartbeat() },
    schedule: { getHandle: () => ({ describe: async () => undefined }) },
    workflow: {
      count: () => Promise.reject(new Error("No search attributes.")),
      start: (type: string, { workflowId, args, workflowIdConflictPolicy }: any) => {
        const given = copied(args);
        return world.work(() => {
          const earlier = this.latest(workflowId);
          if (earlier?.status === "RUNNING" && workflowIdConflictPolicy === "USE_EXISTING") return;
          if (earlier?.status === "RUNNING") earlier.end("TERMINATED");
          this.start(type, workflowId, given);
        });
      },
      list: ({ query }: { query: string }) => this.list(query),
      getHandle: (id: string, runId?: string) => ({
        signal: (name: string, ...given: unknown[]) => {
          const payload = given.map(copied);
          return world.work(() => this.running(id, runId).signal(name, payload));
        },
        query: (name: string, ...given: unknown[]) => world.call(() => this.known(id).query(name, given)),
        describe: () =>
          world.call(() => ({
            status: { name: this.known(id).status },
            startTime: new Date(this.known(id).startedAt),
          })),
        result: () => world.call(() => this.ended(this.known(id))),
        terminate: () => world.work(() => this.running(id, runId).end("TERMINATED")),
        cancel: () => world.work(() => this.running(id).activate(() => this.latest(id)!.root.cancel())),
      }),
    },
  };

  private known(id: string): Execution {
    return this.latest(id) ?? this.running(id);
  }

  private ended({ status, onEnd }: Execution): Promise<void> | undefined {
    if (status === "RUNNING") return new Promise((resolve) => onEnd.push(resolve));
  }

  private async *list(query: string) {
    const [status, type] = [/Status = "(\w+)"/, /Type = "(\w+)"/].map((pattern) => pattern.exec(query)?.[1]);
    const isListed = (each: Execution) =>
      each.workflowId.includes("/") && each.status === status!.toUpperCase() && (type ?? each.type) === each.type;
    yield* await world.call(() => this.executions.filter(isListed));
  }
}
