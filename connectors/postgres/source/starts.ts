/** Where the following of a table begins. */
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import { Failure } from "../../../schemas/failure.ts";
import { positionAt } from "../../../schemas/position.ts";
import type { Start } from "../../../schemas/source.ts";
import { qualifiedName, type TableName } from "../../../schemas/table.ts";
import { type Microseconds, nowInMicroseconds } from "../../../schemas/time.ts";
import type { Access } from "./access.ts";
import { PARTS_SQL } from "./catalog-queries.ts";
import type { CatalogTable } from "./catalog.ts";
import { tableProblems } from "./fitness.ts";
import { type Lsn, lsnText, type PositionState } from "./points.ts";
import { refuse } from "./problems.ts";
import type { Publication } from "./publication.ts";
import type { Identity, Status } from "./server.ts";
import type { Slots } from "./slots.ts";

const WRITERS_MILLISECONDS = 10_000;
const POLL_MILLISECONDS = 20;
const ATTEMPTS = 5;

interface Writer {
  id: string;
  pid: number | null;
  oid: number;
  /** It may have written before the table was published. */
  isOlder: boolean;
  /** It is known not to be committing. */
  isIdle: boolean;
}

/** The transactions that write to the tables $1. A standby knows no writer's tables, so there it is all that are open. */
const WRITERS_SQL = `WITH ${PARTS_SQL}, locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted),
  since AS (
    SELECT t.oid, least(age(p.xmin), age(r.xmin)) AS age FROM unnest($1::oid[]) t(oid) JOIN pg_publication p ON pubname = $2
      LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = t.oid)
  SELECT x.transactionid::text AS id, x.pid, since.oid, age(x.transactionid) > since.age AS "isOlder",
    coalesce(a.state LIKE 'idle in transaction%', false) AS "isIdle"
  FROM locks w LEFT JOIN parts ON parts.oid = w.relation JOIN since ON since.oid = coalesce(parts.root, w.relation)
    JOIN locks x ON x.virtualtransaction = w.virtualtransaction AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
    LEFT JOIN pg_stat_activity a ON a.pid = x.pid
  WHERE w.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND NOT pg_is_in_recovery()
    AND w.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  UNION ALL SELECT 'on the primary', NULL, since.oid, true, true FROM since
  WHERE pg_is_in_recovery() AND since.age >= 0 AND since.age < age(xid(pg_snapshot_xmin(pg_current_snapshot())))`;

export class Starts {
  private readonly inTurn = pLimit(1);
  /** By oid: the tables that this process has published, while a writer from before then may be open. */
  private readonly justPublished = new Set<number>();

  constructor(
    private readonly access: Access,
    private readonly publication: Publication,
    private readonly slots: Slots,
  ) {}

  async describe(names: TableName[], toFollow: boolean) {
    const { catalog, server } = this.access;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      if (toFollow) await this.keepLogOf(names);
      const tables = await catalog.named(names);
      const { lsn, status, identity } = await server.head();
      const definitions = tables.map(({ definition }) => definition);
      if (toFollow) {
        // A commit is in the log a moment before it shows, and for as long as it waits for a synchronous standby.
        await this.outwait(tables, ({ isIdle }) => !isIdle);
        const later = (await catalog.named(names)).map(({ definition }) => definition);
        if (!isDeepStrictEqual(definitions, later) || tables.some(({ row }) => row.published === null)) continue;
      }
      return { start: await this.startAt(lsn, identity, status), definitions };
    }
    throw new Error("The tables' definitions changed each time that they were read.");
  }

  async startAt(
    lsn: Lsn,
    { lineage, run }: Identity,
    { prepared, clock, isStandby }: Status,
    // A standby that has replayed no commit since its start has no clock.
    time: Microseconds = clock || nowInMicroseconds(),
  ): Promise<Start> {
    const { newestOid } = await this.access.catalog.list();
    const sourceState: PositionState = {
      run,
      last: { lsn: lsnText(lsn) },
      clock: isStandby ? undefined : clock,
      prepared,
      newestTable: newestOid,
    };
    return {
      position: { ...positionAt(lineage.point(lsn)), sourceState },
      transaction: lineage.transactionAt(this.access.source, lsn - 1n, time),
    };
  }

  /** Once it resolves, the log has all of every transaction that commits a change to the tables later. */
  async keepLogOf(names: TableName[]): Promise<void> {
    const tables = await this.inTurn(() => this.publish(names));
    await this.slots.ensure();
    await this.outwait(tables, ({ isOlder, oid }) => isOlder || this.justPublished.has(oid));
    for (const { row } of tables) this.justPublished.delete(row.oid);
  }

  private async publish(names: TableName[]): Promise<CatalogTable[]> {
    const { access, publication } = this;
    const tables = await access.catalog.named(names);
    refuse(await publication.problems(tables));
    for (const [index, problems] of (await tableProblems(access, tables)).entries()) {
      refuse(problems, access.shards([tables[index].row]));
    }
    if (!(await publication.exists())) {
      // A slot fails on every change that is older than its publication.
      await this.slots.drop();
      await publication.create();
    }
    const missing = tables.map(({ row }) => row).filter(({ published }) => published === null);
    for (const { oid } of missing) this.justPublished.add(oid);
    await publication.add(missing);
    return tables;
  }

  /** Waits for the end of those transactions that write to the tables now and that `matters` picks. It takes no lock. */
  private async outwait(tables: CatalogTable[], matters: (writer: Writer) => boolean): Promise<void> {
    const values = [tables.map(({ row }) => row.oid), await this.access.publication()];
    const writers = async () =>
      (await this.access.sessions.query<Writer>(WRITERS_SQL, values, { name: "writers" })).filter(matters);
    const deadline = performance.now() + WRITERS_MILLISECONDS;
    for (let awaited = await writers(); awaited.length > 0;) {
      if (performance.now() > deadline) {
        const [{ id, pid, oid }] = awaited;
        const table = qualifiedName(tables.find(({ row }) => row.oid === oid)!.row);
        throw new Failure({
          kind: "retry",
          message: `The copy of ${table} waits for the end of an open transaction (${id}${pid ? `, process ${pid}` : ""}).`,
          remedy: "If this lasts, end that transaction. It is in `pg_stat_activity` or in `pg_prepared_xacts`.",
        });
      }
      await setTimeout(POLL_MILLISECONDS);
      const ids = new Set(awaited.map(({ id }) => id));
      awaited = (await writers()).filter(({ id }) => ids.has(id));
    }
  }
}
