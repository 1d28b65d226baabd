/**
 * What happens next:
 * - `retry`: it may pass by itself, so the work is tried again for ever. Any other `Error` counts as this.
 * - `stop`: a person must act. The named shards wait for `resume`; the others go on.
 * - `resync`: the log cannot say what happened to the rows of the named shards, so they are copied again.
 * - `lost-position`: the log no longer holds the position of the named shards.
 * - `approval`: the named shards wait for `approve`.
 * - `superseded`: a newer writer took over. This one wrote nothing more.
 */
export type FailureKind = "retry" | "stop" | "resync" | "lost-position" | "approval" | "superseded";

/** A failure as status shows it. Neither text holds a secret or a row's values. */
export interface FailureReport {
  kind: FailureKind;
  message: string;
  remedy: string;
  /** By `shardName`. Absent when it concerns all that the failed work had in hand. */
  shards?: string[];
  /** The transaction that it happened in. */
  eventId?: string;
  /** Of an `approval`: names what is asked for, so that an `approve` covers this and nothing later. */
  consent?: string;
  /** The name of the source whose failure it is. */
  source?: string;
  /** Of a `retry`: it has outlasted what a restart takes, so a person should look. */
  isLasting?: boolean;
}

export class Failure extends Error implements FailureReport {
  readonly kind: FailureKind;
  readonly remedy: string;
  readonly shards?: string[];
  readonly eventId?: string;
  readonly consent?: string;

  constructor(report: FailureReport, options?: ErrorOptions) {
    super(report.message, options);
    this.kind = report.kind;
    this.remedy = report.remedy;
    this.shards = report.shards;
    this.eventId = report.eventId;
    this.consent = report.consent;
  }

  /** The same failure, as that of other shards. */
  about(shards: string[] | undefined): Failure {
    return new Failure({ ...this, message: this.message, shards });
  }
}

/** For what only a person can put right. */
export const refusal = (message: string, remedy: string): Failure => new Failure({ kind: "stop", message, remedy });

export const superseded = (owner: string): Failure =>
  new Failure({
    kind: "superseded",
    message: `A newer writer has taken over from ${owner}.`,
    remedy: "None is needed: the newer writer goes on from the last commit.",
  });

export function reportOf(error: unknown): FailureReport {
  const { source } = Object(error) as { source?: unknown };
  const origin = typeof source === "string" && { source };
  if (error instanceof Failure) {
    const { kind, message, remedy, shards, eventId, consent } = error;
    return { kind, message, remedy, shards, eventId, consent, ...origin };
  }
  return {
    kind: "retry",
    message: messageOf(error),
    remedy: "It is tried again. If it lasts, run `tunnel check`.",
    ...origin,
  };
}

export function messageOf(error: unknown): string {
  // A refused connection to a name with several addresses has no message of its own.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return error instanceof Error ? error.message : String(error);
}

/** One finding of `tunnel check`. Only an `error` keeps a pipeline from starting. */
export interface Problem {
  severity: "error" | "warning" | "note";
  message: string;
  remedy?: string;
}

export const distinctProblems = (problems: Problem[]): Problem[] => [
  ...new Map(problems.map((problem) => [problem.message, problem])).values(),
];
