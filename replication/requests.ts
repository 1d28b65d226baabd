/** What operators have asked for is kept in each sink too, so that it outlasts a stop and the loss of Temporal. */
import { decodeRequests, encodeRecord, recordKeys } from "../schemas/ledger.ts";
import type { Command } from "../schemas/signals.ts";
import type { Sink } from "../schemas/sink.ts";
import { borrowWriter } from "./writers.ts";

const COMMANDS_IN_A_RECORD = 500;

export async function readRequests(sink: Sink): Promise<Command[]> {
  const pages = [...(await sink.readRecords(recordKeys.allRequests()))].sort(([one], [other]) =>
    one < other ? -1 : 1,
  );
  return pages.flatMap((page) => decodeRequests(...page).commands);
}

/**
 * An attempt that froze must not put back what a later one has replaced. So each opens the writer, which fences those
 * before it, and then calls `confirm`, which fails if it has been given up.
 */
export async function saveRequests(sink: Sink, commands: Command[], confirm: () => Promise<void>, signal: AbortSignal) {
  await borrowWriter(sink, "requests", signal, async (writer) => {
    await confirm();
    if (JSON.stringify(await readRequests(sink)) === JSON.stringify(commands)) return;
    const changes = new Map<string, string | null>();
    for (const key of (await sink.readRecords(recordKeys.allRequests())).keys()) changes.set(key, null);
    for (let page = 0; page * COMMANDS_IN_A_RECORD < commands.length; page++) {
      const start = page * COMMANDS_IN_A_RECORD;
      changes.set(
        recordKeys.requests(page),
        encodeRecord({ commands: commands.slice(start, start + COMMANDS_IN_A_RECORD) }),
      );
    }
    await writer.commit(changes);
  });
}
