import { Failure, refusal } from "../../schemas/failure.ts";

/** For `catch`: gives a `refusal` back, and throws any other error again. */
export function refusalIn(error: unknown): Failure {
  if (error instanceof Failure && error.kind === "stop") return error;
  throw error;
}

export const damagedFolder = ({ pipeline }: { pipeline: string }, folder: string): Failure =>
  refusal(
    `The warehouse's files in ${folder} are not as they were committed: some are missing, changed or foreign.`,
    `Restore that folder from a backup. If there is none, run \`tunnel repair ${pipeline}\`, which keeps all that is intact.`,
  );

export const lostChanges = ({ pipeline }: { pipeline: string }, id: string): Failure =>
  refusal(
    `Changes of ${id} were lost from the warehouse, and its rows at that time cannot be known without them.`,
    `Times from the next snapshot or copy on are known. If there is none yet, run \`tunnel resync ${pipeline} ${id}\`.`,
  );

export class ReplacedFiles extends Failure {
  constructor(what: string) {
    const message = `The warehouse replaced files of ${what} while they were read.`;
    super({ kind: "retry", message, remedy: "Run the command again." });
  }
}
