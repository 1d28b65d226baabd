import type { CaptureSettings } from "../../schemas/config/capture.ts";
import { backfillOf, type StartFrom } from "../../schemas/config/pipeline.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { Failure } from "../../schemas/failure.ts";
import type { Source, Start } from "../../schemas/source.ts";
import { PollingReader } from "../polling-reader.ts";
import { Catalog, describeTables } from "./catalog.ts";
import { checkCapture } from "./check.ts";
import { keyAfter, readRange } from "./copy.ts";
import { FollowedTables } from "./followed.ts";
import { CaptureLog, type Head } from "./log.ts";
import { afterRowsOf, captureOrder } from "./points.ts";
import type { CaptureServer } from "./server.ts";
import { openSnapshot } from "./snapshot.ts";
import { CaptureStream } from "./stream.ts";
import { Watch } from "./watch.ts";

/** A source that polls the change tables which the database's own capture program fills. */
export function captureSource(
  server: CaptureServer,
  settings: CaptureSettings & { addedColumns?: "resync" | "empty" },
  context: ConnectorContext,
): Source {
  const log = new CaptureLog(server, context.connection, settings);
  const catalog = new Catalog(server);
  const mayLock = backfillOf(context.settings).lockKeylessTables;
  const startAt = (head: Head) => log.start(head.log, head.captured, head.settled);
  return {
    ...captureOrder,
    check: (tables) => checkCapture(log, catalog, tables, mayLock),
    listTables: () => server.listTables(),
    estimateRows: (table) => server.estimateRows(table),
    retentionSeconds: () => server.retentionSeconds(),
    head: async () => startAt(await log.head()).position.through,
    locate: (startFrom) => locate(log, startFrom),
    keyAfter: (table, after, rows) => keyAfter(log, table, after, rows),
    readRange: (table, range, start) => readRange(log, table, range, start),

    async describe(tables) {
      const { head, definitions } = await describeTables(log, catalog, tables);
      return { start: startAt(head), definitions };
    },

    async openSnapshot(table) {
      const unlocked = await openSnapshot(log, catalog, table, false);
      return unlocked ?? (mayLock ? openSnapshot(log, catalog, table, true) : undefined);
    },

    async readLog(followed) {
      const tables = new FollowedTables(log, catalog, context.log, settings.addedColumns === "empty", followed);
      const progress = await log.progress();
      const start = tables.earliest ?? { log: progress.log, place: afterRowsOf(progress.captured ?? 0n) };
      await tables.verifyLog(progress, start.place, 0);
      await tables.verify(start.place);
      const watch = new Watch(log, context.log);
      await watch.open(tables.definitions, progress);
      return new PollingReader(new CaptureStream(log, tables, watch, start));
    },

    async close() {
      server.pool.close();
      server.copyPool.close();
    },
  };
}

/** The last commit before a time, by bisecting the commits: their times have no index to rely on. */
async function locate(log: CaptureLog, startFrom: Exclude<StartFrom, "now">): Promise<Start> {
  const remedy = "Set `startFrom` to `now`, or to a `time` that the change tables still cover.";
  if (!("time" in startFrom)) {
    throw new Failure({ kind: "stop", message: `${log.server.product} has no GTIDs and no binlog files.`, remedy });
  }
  const time = Date.parse(startFrom.time) * 1000;
  const head = await log.head();
  let [earlier, limit] = [0n, head.captured];
  while (earlier < limit) {
    const middle = (earlier + limit) / 2n;
    const { times, through } = await log.commits(head, middle, limit, 1);
    const [committed = Infinity] = times.values();
    if (committed < time) earlier = through;
    else limit = middle;
  }
  if (earlier === 0n) {
    throw new Failure({ kind: "stop", message: `The change tables do not reach back to ${startFrom.time}.`, remedy });
  }
  // Just short of the next commit, since cleanup may have left nothing older.
  const next = await log.commits(head, earlier, head.captured, 1);
  return log.start(head.log, next.times.size > 0 ? next.through - 1n : head.captured, Math.min(time, head.settled));
}
