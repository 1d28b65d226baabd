import { setTimeout as sleep } from "node:timers/promises";
import type { Snapshot, Start } from "../../schemas/source.ts";
import type { TableDefinition, TableName } from "../../schemas/table.ts";
import type { Microseconds } from "../../schemas/time.ts";
import { needsCopy } from "../failures.ts";
import { ItemSpool } from "../spool.ts";
import { type Catalog, describeTables } from "./catalog.ts";
import { copyFailure, readBatch, refuseFiltered } from "./copy.ts";
import { type CaptureLog, CLOCK_TICK } from "./log.ts";
import { stateOf } from "./server.ts";
import { failedBecause, GROUP_BYTES, type Row, type Session } from "./session.ts";
import { buildQuery, exactColumns, quoteTable, select } from "./sql.ts";

/** A table's rows, which no commit after `fixedBy` shows in. */
interface View {
  fixedBy: Microseconds;
  groups(): AsyncIterable<Row[]> | Iterable<Row[]>;
  close(): Promise<void>;
}

/**
 * Neither database reads a table as of a log position. So the rows are fixed first, and their position is the last
 * commit before that moment. That is exact if writers were locked out, or if the table had no change since a point
 * that was visible before the read.
 */
export async function openSnapshot(
  log: CaptureLog,
  catalog: Catalog,
  table: TableName,
  locked: boolean,
): Promise<Snapshot | undefined> {
  const { head: before, definitions, stamp } = await describeTables(log, catalog, [table]);
  const [definition] = definitions;
  if (!definition) throw needsCopy(log.source, [table], "the table no longer exists.");
  await refuseFiltered(log, table);
  let view: View | undefined;
  let snapshot: Snapshot | undefined;
  try {
    view = await openView(log, definition, locked);
    const after = await log.head();
    const commit = await log.lastCommitBy(view.fixedBy, before.captured, after);
    const { changeTable, capture } = stateOf(definition);
    const changed = locked ? [] : await log.changed([changeTable], (name) => name, before.captured, commit);
    const captures = await catalog.captures();
    const floor = captures.byId.get(capture)?.floor;
    const undisturbed = after.log === before.log && after.offset === before.offset && captures.stamp([table]) === stamp;
    if (changed.length > 0 || !undisturbed || floor === undefined || floor > before.captured) return undefined;
    const start = log.start(after.log, commit, view.fixedBy);
    return (snapshot = { start, definition, batches: batchesOf(view, definition, start), close: view.close });
  } catch (error) {
    if (failedBecause(error, "lock-timeout")) return undefined;
    throw copyFailure(error, log.source, definition);
  } finally {
    if (!snapshot) await view?.close();
  }
}

async function openView(log: CaptureLog, table: TableDefinition, locked: boolean): Promise<View> {
  const { server } = log;
  const { dialect } = server;
  const everything = buildQuery(dialect, () =>
    select({ columns: exactColumns(dialect, table), from: quoteTable(dialect, table) }),
  );
  const reader = await server.copyPool.open();
  let locker: Session | undefined;
  let spool: ItemSpool<Row[]> | undefined;
  const close = async () => {
    reader.close();
    spool?.close();
  };
  try {
    if (locked) await server.lock((locker = await server.pool.open()), table);
    if (!(await server.freeze?.(reader, table))) {
      spool = new ItemSpool(() => GROUP_BYTES);
      for await (const group of reader.rows(everything)) {
        spool.push(group);
        spool.spill();
      }
      reader.close();
    }
    const fixedBy = (await log.progress()).now + CLOCK_TICK;
    if (locker) {
      // The next writer's commit must carry a later time. Locking again proves that the session still lives.
      await sleep(server.clockResolutionMilliseconds + (2 * CLOCK_TICK) / 1000);
      await server.lock(locker, table);
    }
    return { fixedBy, groups: () => spool ?? reader.rows(everything), close };
  } catch (error) {
    await close();
    throw error;
  } finally {
    locker?.close();
  }
}

async function* batchesOf(view: View, table: TableDefinition, start: Start) {
  try {
    for await (const rows of view.groups()) yield readBatch(table, rows, start);
  } catch (error) {
    throw copyFailure(error, start.transaction.source, table);
  }
}
