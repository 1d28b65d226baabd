import { Failure, type Problem } from "../../../schemas/failure.ts";

const problem =
  (severity: Problem["severity"]) =>
  (message: string, remedy: string): Problem => ({ severity, message, remedy });

export const [error, warning, note] = [problem("error"), problem("warning"), problem("note")];

/** Throws the first error. */
export function refuse(problems: Problem[], shards?: string[]): void {
  const { message, remedy = "" } = problems.find(({ severity }) => severity === "error") ?? {};
  if (message !== undefined) throw new Failure({ kind: "stop", message, remedy, shards });
}
