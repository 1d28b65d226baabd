// A commit is in the log before readers can see it: for as long as a sync or a semi-synchronous replica takes.
import { setTimeout } from "node:timers/promises";
import { Failure } from "../../../schemas/failure.ts";
import { scan } from "../binlog/scans.ts";
import { type FilePlace, GtidPoint, isAtOrAfter, placeIn, type Point } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import { NEXT_TRANSACTION_SQL, type Sessions } from "../sessions.ts";

const LONGEST_WAIT_MILLISECONDS = 30_000;

/** Returns once every transaction up to a point that `ServerLog.head` gave is visible. It needs no further grant. */
export async function awaitVisibility(sessions: Sessions, log: ServerLog, point: Point): Promise<void> {
  if (point instanceof GtidPoint) return;
  const began = performance.now();
  const owned = log.mariadb ? undefined : await log.gtids("owned");
  const isVisible = async () =>
    owned
      ? (owned.size === 0 || owned.intersection(await log.gtids("owned")).size === 0) &&
        (await anonymousCommitsEnded(sessions, log, point.place))
      : mariadbHolds(log, point.place);
  for (let pause = 1; !(await isVisible()); pause = Math.min(pause * 2, 100)) {
    if (performance.now() - began > LONGEST_WAIT_MILLISECONDS) {
      throw new Failure({
        kind: "retry",
        message: "For 30 seconds, a transaction in the binary log may not have finished its commit.",
        remedy:
          "It is tried again. Look for a semi-synchronous replica that does not answer, " +
          "and keep binlog_order_commits = ON.",
      });
    }
    await setTimeout(pause);
  }
}

/**
 * The server counts a transaction with no GTID from before it is logged until it is visible. Commits finish in the
 * log's order, so one that is unfinished is counted together with all that were logged after it.
 */
async function anonymousCommitsEnded(sessions: Sessions, log: ServerLog, place: FilePlace): Promise<boolean> {
  const end = await log.end();
  const unfinished = await log.counter("Ongoing_anonymous_transaction_count");
  if (unfinished === 0) return true;
  if (isAtOrAfter(place, end)) return false;
  if ((await log.variables(["binlog_order_commits"])).get("binlog_order_commits") !== "ON") return false;
  let later = 0;
  await scan(
    sessions,
    log.pointAt(place),
    log.pointAt(end),
    (step, { header }) => step === "begin" && !header.origin && isAtOrAfter(header, place) && ++later >= unfinished,
  );
  return later >= unfinished;
}

async function mariadbHolds(log: ServerLog, place: FilePlace): Promise<boolean> {
  await log.query("START TRANSACTION WITH CONSISTENT SNAPSHOT");
  const [file, offset] = (await log.query("SHOW STATUS LIKE 'binlog_snapshot_%'")).map(({ Value }) => String(Value));
  await log.query(NEXT_TRANSACTION_SQL);
  return isAtOrAfter(placeIn(file, Number(offset)), place);
}
