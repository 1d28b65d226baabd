/** What the workflows use of `@temporalio/workflow`, on the simulated Temporal. `main.ts` puts it in its place. */
import { ActivityFailure, CancelledFailure } from "@temporalio/common";
import { Activity, millisecondsOf } from "./activity.ts";
import type { Execution } from "./temporal.ts";
import { copied, here, NOWHERE, SETTLED, within, world } from "./world.ts";

export { ActivityCancellationType, ActivityFailure, ApplicationFailure, TimeoutFailure } from "@temporalio/common";

const running = (): Execution => here().workflow;

const CANCELLED = new CancelledFailure("Cancelled");

export class CancellationScope {
  private isCancelled = false;
  /** Undefined once they have been told. */
  private listeners: ((reason: unknown) => void)[] | undefined = [];
  private readonly cancellable: boolean;

  constructor({ cancellable = true, parent = here().scope as CancellationScope | undefined } = {}) {
    this.cancellable = cancellable;
    if (!parent?.cancellable) return;
    this.isCancelled = parent.isCancelled;
    parent.listen(() => this.cancel());
  }

  static current = (): CancellationScope => here().scope;
  static nonCancellable = <Result>(work: () => Promise<Result>) =>
    new CancellationScope({ cancellable: false }).run(work);

  get consideredCancelled(): boolean {
    return this.isCancelled && this.cancellable;
  }

  get cancelRequested(): Promise<never> {
    return new Promise((_, reject) => this.listen(reject));
  }

  run<Result>(work: () => Promise<Result>): Promise<Result> {
    return within({ workflow: running(), scope: this }, work);
  }

  cancel(): void {
    const { listeners = [] } = this;
    [this.isCancelled, this.listeners] = [true, undefined];
    for (const listener of listeners) this.listen(listener);
  }

  /** Unless the scope is shielded from that. */
  onCancel(act: (reason: unknown) => void): void {
    if (this.cancellable) this.listen(act);
  }

  private listen(act: (reason: unknown) => void): void {
    if (this.listeners) this.listeners.push(act);
    else void SETTLED.then(() => act(CANCELLED));
  }
}

export const isCancellation = (error: unknown): boolean =>
  error instanceof CancelledFailure || (error instanceof ActivityFailure && error.cause instanceof CancelledFailure);

function cancellable<Result>(begin: (resolve: (result: Result) => void, reject: (reason: unknown) => void) => void) {
  const scope = CancellationScope.current();
  if (scope.consideredCancelled) return scope.cancelRequested;
  return new Promise<Result>((resolve, reject) => (scope.onCancel(reject), begin(resolve, reject)));
}

export function sleep(duration: number | string): Promise<void> {
  const execution = running();
  return cancellable((resolve) => world.after(millisecondsOf(duration)!, () => execution.activate(resolve), NOWHERE));
}

export const condition = (holds: () => boolean): Promise<void> =>
  cancellable((resolve) => running().conditions.push({ holds, resolve }));

const ACTIVITIES: ProxyHandler<object> = {
  get:
    (options, name: string) =>
    (...given: unknown[]) => {
      const scope = CancellationScope.current();
      if (scope.consideredCancelled) return scope.cancelRequested;
      const activity = new Activity(running(), name, given.map(copied), options);
      scope.onCancel(() => activity.cancel());
      return activity.result;
    },
};
export const proxyActivities = (options: object) => new Proxy(options, ACTIVITIES);

export const getExternalWorkflowHandle = (id: string) => ({
  signal(name: string, ...given: unknown[]) {
    const [execution, payload] = [running(), given.map(copied)];
    return cancellable<void>((resolve, reject) => {
      const send = () => {
        try {
          execution.temporal.running(id).signal(name, payload);
          execution.activate(resolve);
        } catch (error) {
          execution.activate(() => reject(error));
        }
      };
      world.after(world.latency(), send, NOWHERE);
    });
  },
});

export function continueAsNew(...given: unknown[]): Promise<never> {
  running().continueAsNew(given.map(copied));
  return new Promise(() => {});
}

const named = (name: string) => name;
export const [defineSignal, defineQuery, defineUpdate] = [named, named, named];
export const setHandler = (name: string, handler: () => unknown) => running().setHandler(name, handler);
export const workflowInfo = () => running().info;
export const allHandlersFinished = () => true;

const ignored = () => {};
export const [setDefaultSignalHandler, setCurrentDetails, upsertMemo, upsertSearchAttributes] = Array(4).fill(ignored);
/** Only for `resend`, and for a pipeline that is started under another id. */
export const [startChild, uuid4, ParentClosePolicy] = [];
