import { Failure, type Problem } from "../../../schemas/failure.ts";

/** Throws the first error. */
export function refuse(problems: Problem[], shards?: string[]): void {
  const { message, remedy = "" } = problems.find(({ severity }) => severity === "error") ?? {};
  if (message !== undefined) throw new Failure({ kind: "stop", message, remedy, shards });
}
