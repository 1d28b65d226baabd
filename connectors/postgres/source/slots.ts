/**
 * One lasting slot keeps the log for the whole pipeline, and moves only when the sinks' records allow it. A slot has one
 * reader and one position, so nobody reads from it: each reader takes a temporary copy, which goes with its connection.
 */
import { randomBytes } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { startFromOf } from "../../../schemas/config/pipeline.ts";
import { Failure, type Problem } from "../../../schemas/failure.ts";
import { quoteName, quoteText } from "../types.ts";
import { type Access, SLOT_PREFIX } from "./access.ts";
import { type Lsn, lsnOf, lsnText } from "./points.ts";
import { FLUSHED_SQL, type Identity, requireRun } from "./server.ts";
import { codeOf, LONGEST_TIMER_MILLISECONDS, type Session } from "./sessions.ts";

const [NO_FREE_SLOT, IN_USE] = ["53400", "55006"];
const FAILOVER_VERSION = 170000;
const CREATION_MILLISECONDS = 10_000;
const ADVANCE_MILLISECONDS = 1_800_000;
/** The server goes through this much log in some tens of milliseconds. */
const CHEAP_BYTES = 64 * 1024 ** 2;
const LONGEST_UNMOVED_MILLISECONDS = 60_000;
const DROP_ATTEMPTS = 50;
/** A slot in another database is only named once it holds this much. */
const STALE_BYTES = 1024 ** 3;

/** The lasting slots, but for $1, that no reader has a copy of. */
const UNREAD_SQL = `SELECT slot_name AS name, database, ceil((${FLUSHED_SQL} - restart_lsn) / 1e6) AS megabytes
  FROM pg_replication_slots s WHERE slot_name ~ '^${SLOT_PREFIX}.+_[0-9a-f]{8}$' AND slot_name <> $1 AND NOT temporary AND NOT active
    AND restart_lsn IS NOT NULL AND (database = current_database() OR ${FLUSHED_SQL} - restart_lsn > ${STALE_BYTES})
    AND to_jsonb(s) ->> 'synced' IS DISTINCT FROM 'true'
    AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE temporary AND starts_with(slot_name, s.slot_name))
  ORDER BY restart_lsn LIMIT 10`;

export interface Slot {
  name: string;
  /** It can give the transactions from here on. Undefined while it is being made. */
  from: Lsn | undefined;
  /** The server has removed what it needs. */
  isLost: boolean;
  isActive: boolean;
  heldBytes: number;
  /** Those of them that lie before `from`. */
  passedBytes: number;
  /** How many more the server will hold. Null without a limit. */
  spareBytes: number | null;
}

/** A copy of a slot, for as long as the session is open. */
export interface Copy {
  session: Session;
  name: string;
  from: Lsn;
}

export const temporaryName = (slot: string): string => `${slot}_${randomBytes(4).toString("hex")}`;

export function explainNoSlot(error: unknown): never {
  if (codeOf(error) !== NO_FREE_SLOT) throw error;
  throw new Failure({
    kind: "retry",
    message: "All of PostgreSQL's replication slots are in use.",
    remedy: "Raise `max_replication_slots`: each reader of the log takes a temporary one.",
  });
}

export const waitingForTransactions = (isStandby: boolean): Failure =>
  new Failure({
    kind: "retry",
    message: "PostgreSQL makes a replication slot only once the transactions that were open have ended.",
    remedy: isStandby
      ? "If the primary is idle, run `SELECT pg_log_standby_snapshot()` there."
      : "If this lasts, end the oldest in `pg_stat_activity` and `pg_prepared_xacts`.",
  });

export class Slots {
  /** Where the lasting slot was last seen. */
  lastingFrom: Lsn = 0n;
  private creating: Promise<"made" | "slow"> | undefined;
  private movedAt = -Infinity;

  constructor(private readonly access: Access) {}

  /** Those whose names begin so, as those of a slot's copies do, the furthest first. */
  private async all(prefix: string): Promise<Slot[]> {
    const rows = await this.access.sessions.query<Omit<Slot, "from"> & { from: string | null }>(
      `SELECT slot_name AS name, active AS "isActive", confirmed_flush_lsn AS from, coalesce(${FLUSHED_SQL} - restart_lsn, 0)::float8 AS "heldBytes",
         coalesce(confirmed_flush_lsn - restart_lsn, 0)::float8 AS "passedBytes", safe_wal_size::float8 AS "spareBytes",
         confirmed_flush_lsn IS NOT NULL AND (restart_lsn IS NULL OR wal_status = 'lost'
           OR to_jsonb(s) ->> 'conflicting' = 'true' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL) IS TRUE AS "isLost"
       FROM pg_replication_slots s WHERE starts_with(slot_name, $1) AND database = current_database()
       ORDER BY confirmed_flush_lsn DESC`,
      [prefix],
    );
    return rows.map((row) => ({ ...row, from: row.from === null ? undefined : lsnOf(row.from) }));
  }

  async named(name: string): Promise<Slot | undefined> {
    return (await this.all(name)).find((each) => each.name === name);
  }

  /** Of those that other pipelines, or sources that have left this one, keep while nothing reads them. */
  async strayProblems(): Promise<Problem[]> {
    const { sessions, source } = this.access;
    const unread = await sessions.query<Record<string, string>>(UNREAD_SQL, [await this.access.slot()]);
    return unread.map(({ name, database, megabytes }) => ({
      severity: "warning",
      message: `No running pipeline reads the slot ${name}, which holds ${megabytes} MB of the log of ${source}.`,
      remedy: `If its pipeline or its source is gone for good, run this in ${quoteName(database)}: SELECT pg_drop_replication_slot('${name}'); DROP PUBLICATION IF EXISTS ${name};`,
    }));
  }

  async lasting(): Promise<Slot | undefined> {
    const slot = await this.named(await this.access.slot());
    this.lastingFrom = slot?.from ?? 0n;
    return slot;
  }

  /** A lost slot is replaced. Every position from before then lies behind the new one, and so counts as lost. */
  async ensure(): Promise<void> {
    const slot = await this.lasting();
    if (slot?.from !== undefined && !slot.isLost) return;
    const { isStandby } = await this.access.server.status();
    if (!this.creating && (!slot || slot.isLost)) {
      // It goes on when its callers give up, since beginning again would wait for newer transactions.
      const made = this.create(isStandby, slot !== undefined).finally(() => (this.creating = undefined));
      made.catch(() => {});
      this.creating = Promise.race([made, setTimeout(CREATION_MILLISECONDS, "slow" as const, { ref: false })]);
    }
    if ((await this.creating) !== "made") throw waitingForTransactions(isStandby);
  }

  /**
   * A copy that can give the log from `from` on, if any can. A reader first goes through all the log that its slot
   * holds, so another reader's copy is taken where that is nearer. Without `from`, it is a copy of the lasting slot.
   */
  async copy(identity: Identity, from?: Lsn): Promise<Copy> {
    const slot = await this.access.slot();
    const isNear = (each: Slot) => !each.isLost && each.from !== undefined && from !== undefined && each.from <= from;
    const nearest = (await this.all(slot)).find(isNear)?.name ?? slot;
    // The other reader may have ended or moved on.
    const copy = nearest === slot ? undefined : await this.copyOf(nearest, identity).catch(() => undefined);
    if (copy && copy.from <= from!) return copy;
    copy?.session.close();
    return this.copyOf(slot, identity);
  }

  /** It also moves the start of the held log up to what the last call allowed, so it is of use with the same LSN too. */
  async advance(lsn: Lsn): Promise<void> {
    const values = [await this.access.slot(), lsnText(lsn)];
    await this.access.sessions.query("SELECT pg_replication_slot_advance($1, $2)", values, {
      milliseconds: ADVANCE_MILLISECONDS,
    });
    this.movedAt = performance.now();
  }

  /**
   * To move a slot, the server goes through all the log that it holds, which in a backlog or behind an open transaction
   * is a lot. So a move waits until half of that is new, unless the slot has used half of what it may hold.
   */
  isWorthMoving({ heldBytes, passedBytes, spareBytes }: Slot, byBytes: number): boolean {
    if (spareBytes !== null && spareBytes < heldBytes) return true;
    if (passedBytes <= Math.max(CHEAP_BYTES, byBytes)) return true;
    return performance.now() - this.movedAt >= LONGEST_UNMOVED_MILLISECONDS;
  }

  async drop(): Promise<void> {
    const sql = `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
      WHERE slot_name = $1 AND database = current_database()`;
    for (let attempt = 1; ; attempt++) {
      try {
        return void (await this.access.sessions.query(sql, [await this.access.slot()]));
      } catch (error) {
        if (codeOf(error) !== IN_USE || attempt === DROP_ATTEMPTS) throw error;
        await setTimeout(200);
      }
    }
  }

  private async create(isStandby: boolean, replaces: boolean): Promise<"made"> {
    if (replaces) await this.drop();
    else if (await this.takeOver(isStandby)) return "made";
    const session = await this.access.sessions.open();
    try {
      const failover = session.version >= FAILOVER_VERSION && !isStandby ? ", failover => true" : "";
      await session.query("SET lock_timeout = 0");
      await session
        .query(`SELECT pg_create_logical_replication_slot($1, 'pgoutput'${failover})`, [await this.access.slot()], {
          milliseconds: LONGEST_TIMER_MILLISECONDS,
        })
        .catch(explainNoSlot);
      return "made";
    } finally {
      session.close();
    }
  }

  /** Makes the lasting slot as a copy of the one that `startFrom` names, if there is one. That one stays as it is. */
  private async takeOver(isStandby: boolean): Promise<boolean> {
    const { context, source, sessions } = this.access;
    const startFrom = startFromOf(context.settings, source);
    const other = startFrom !== "now" && "slot" in startFrom ? await this.named(startFrom.slot) : undefined;
    if (!other || other.isLost) return false;
    const [name, session] = [await this.access.slot(), await sessions.openForReplication()];
    try {
      await session
        .query(`SELECT pg_copy_logical_replication_slot(${quoteText(other.name)}, '${name}', false, 'pgoutput')`)
        .catch(explainNoSlot);
      if (session.version >= FAILOVER_VERSION && !isStandby)
        await session.query(`ALTER_REPLICATION_SLOT ${name} (FAILOVER)`);
      return true;
    } finally {
      session.close();
    }
  }

  private async copyOf(original: string, identity: Identity): Promise<Copy> {
    const name = temporaryName(await this.access.slot());
    const session = await this.access.sessions.openForReplication();
    try {
      await requireRun(session, identity);
      const [{ lsn }] = await session
        .query<{ lsn: string }>(
          `SELECT lsn FROM pg_copy_logical_replication_slot(${quoteText(original)}, '${name}', true)`,
        )
        .catch(explainNoSlot);
      return { session, name, from: lsnOf(lsn) };
    } catch (error) {
      session.close();
      throw error;
    }
  }
}
