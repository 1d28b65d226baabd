// Short reads of the log that answer one question each.
import { setImmediate } from "node:timers/promises";
import { type FilePlace, type FilePoint, GtidPoint, isAtOrAfter, placeIn, type Point } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import type { Sessions } from "../sessions.ts";
import { Dump, DUMP_SETTINGS, FIRST_OFFSET } from "./dump.ts";
import { Progress } from "./progress.ts";
import { type PreparedBranch, type Step, Transactions } from "./transactions.ts";

/** Unpacking needs no input, so work that may be long lets others run after this many steps. */
export const STEPS_IN_TURN = 20_000;

/** True ends the scan. */
export type Visit = (step: Step, transactions: Transactions) => Promise<boolean> | boolean;

export const startOfFile = ({ file }: FilePlace): FilePlace => placeIn(file, FIRST_OFFSET);

/** Fails if the address leads to any other server than the one with this identity. */
export async function openTransactions(sessions: Sessions, from: Point, identity: string): Promise<Transactions> {
  const { session, log } = await sessions.open(DUMP_SETTINGS);
  try {
    if (log.identity !== identity) throw new Error("The connection's address now leads to another MySQL server.");
    if (from instanceof GtidPoint) return new Transactions(new Dump(session, from.set), new Progress(from));
    if (from.server === identity || !from.gtids)
      return new Transactions(new Dump(session, from.place), new Progress(from));
    const end = log.pointAt(await log.end());
    await session.query(`SET @slave_connect_state = '${from.gtids}'`);
    return new Transactions(new Dump(session, placeIn("", FIRST_OFFSET)), new Progress(from, end));
  } catch (error) {
    session.destroy();
    throw error;
  }
}

/** When the file was begun, in seconds. */
export async function fileBegun(sessions: Sessions, file: FilePlace): Promise<number> {
  const dump = new Dump((await sessions.open(DUMP_SETTINGS)).session, startOfFile(file), true);
  try {
    while (dump.place.begun === undefined) if (!dump.next()) await dump.wire.arrival();
    return dump.place.begun;
  } finally {
    dump.wire.close();
  }
}

/** Shows `visit` every step until `end`, or until it returns true. */
export async function scan(sessions: Sessions, from: Point, end: FilePoint, visit: Visit): Promise<void> {
  closeBranches(await undecidedAfterScan(sessions, from, end, visit));
}

async function undecidedAfterScan(sessions: Sessions, from: Point, end: FilePoint, visit: Visit) {
  const transactions = await openTransactions(sessions, from, end.server);
  try {
    for (let steps = 1; !isAtOrAfter(transactions.progress.place, end.place); steps++) {
      const step = transactions.next();
      if (step === "wait" || steps % STEPS_IN_TURN === 0)
        await (step === "wait" ? transactions.dump.wire.arrival() : setImmediate());
      const stops = step !== "wait" && visit(step, transactions);
      if (stops && (await stops)) break;
      if (step === "commit") transactions.endGroup();
    }
    const undecided = new Map(transactions.prepared);
    transactions.prepared.clear();
    return undecided;
  } finally {
    transactions.close();
  }
}

/** Those that the file of `end` has prepared, and not decided by then. The caller closes them. */
export const undecidedAt = (sessions: Sessions, log: ServerLog, end: FilePlace, isCancelled: () => boolean) =>
  undecidedAfterScan(sessions, log.pointAt(startOfFile(end)), log.pointAt(end), isCancelled);

export function closeBranches(branches: Map<string, PreparedBranch>): void {
  for (const { events } of branches.values()) events.close();
}

/**
 * Searches back from `commit` for the prepare of its branch. The result lacks it if its file is purged.
 * The other undecided branches of the commit's own file come with it, so that they need no search of their own.
 */
export async function findPrepared(
  sessions: Sessions,
  log: ServerLog,
  commit: FilePlace,
  branch: string,
  isCancelled: () => boolean,
): Promise<Map<string, PreparedBranch>> {
  const found = await undecidedAt(sessions, log, commit, isCancelled);
  try {
    const earlier = (await log.files()).filter(({ fileNumber }) => fileNumber < commit.fileNumber);
    while (!found.has(branch) && earlier.length > 0 && !isCancelled()) {
      const undecided = await undecidedAt(sessions, log, earlier.pop()!, isCancelled);
      if (undecided.has(branch)) found.set(branch, undecided.get(branch)!);
      undecided.delete(branch);
      closeBranches(undecided);
    }
  } catch (error) {
    closeBranches(found);
    throw error;
  }
  for (const prepared of found.values()) prepared.resume = undefined;
  return found;
}
