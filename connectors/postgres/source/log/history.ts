/** Questions about the log that a slot still holds. */
import { Failure } from "../../../../schemas/failure.ts";
import type { Position } from "../../../../schemas/position.ts";
import type { FollowedTable } from "../../../../schemas/source.ts";
import { greatest, least } from "../../../bigints.ts";
import type { Access } from "../access.ts";
import { type Lsn, lsnOf, type PositionState } from "../points.ts";
import type { Identity } from "../server.ts";
import type { Copy, Slots } from "../slots.ts";
import { LogConnection } from "./connection.ts";
import { BEGIN, type Commit, DELETE, INSERT, readBegin, TRUNCATE, UPDATE } from "./messages.ts";

type Standing = Pick<FollowedTable, "name" | "position">;

/** A start reads the clock just before its place. */
const CLOCK_MARGIN = 1_000_000;

export const stateAt = ({ sourceState }: Position) => sourceState as PositionState | undefined;

/** The transactions that changed a published table, and commit from `from` on and before `end`. It closes the copy. */
export async function* commitsIn(access: Access, copy: Copy, from: Lsn, end: Lsn): AsyncIterable<Commit> {
  const log = await LogConnection.open(access, copy, from, false);
  try {
    for (let commit: Commit | undefined; ; await log.wait()) {
      while (log.next()) {
        const type = log.message.byte();
        if (type === BEGIN && (commit = readBegin(log.message)).lsn >= end) return;
        if (!commit || (type !== INSERT && type !== UPDATE && type !== DELETE && type !== TRUNCATE)) continue;
        yield commit;
        commit = undefined;
      }
      if (log.passed >= end) return;
    }
  } finally {
    log.close();
  }
}

export const lostPosition = (access: Access, tables: Standing[], message: string, prevention = ""): Failure =>
  new Failure({
    kind: "lost-position",
    message,
    remedy: `Send \`resync\` to copy the tables again.${prevention}`,
    shards: access.shards(tables.map(({ name }) => name)),
  });

/** Fails unless every table's position is on this server's log. */
export async function requireOnLog(access: Access, slots: Slots, identity: Identity, tables: Standing[]) {
  const { flushed, isStandby } = await access.server.status();
  const lsnAt = ({ position }: Standing) => identity.lineage.lsnOf(position.through);
  const strangers = tables.filter((table) => (lsnAt(table) ?? flushed + 1n) > flushed);
  if (isStandby && strangers.length > 0 && strangers.every((table) => lsnAt(table) !== undefined)) {
    throw new Error("The standby has yet to replay what the sink holds.");
  }
  const restored =
    "The sink holds changes that this server's log does not: it was restored, replaced, or promoted while behind.";
  if (strangers.length > 0) throw lostPosition(access, strangers, restored);
  const slot = await slots.lasting();
  if (slot?.from === undefined || slot.isLost) {
    const [name, cause] = [await access.slot(), slot?.isLost ? "has been invalidated" : "is gone"];
    const prevention = slot?.isLost
      ? " To keep more of the log, raise `max_slot_wal_keep_size`."
      : " A slot outlives a failover only if the standby has `sync_replication_slots` on.";
    throw lostPosition(access, tables, `The replication slot ${name} ${cause}.`, prevention);
  }
  const doubtful = tables.filter(({ position }) => ![undefined, identity.run].includes(stateAt(position)?.run));
  const diverged = doubtful.length > 0 ? await divergedOf(access, await slots.copy(identity), identity, doubtful) : [];
  if (diverged.length > 0) throw lostPosition(access, diverged, restored);
}

/**
 * A server that is started from a backup may keep its timeline, and write other transactions where the sink's were.
 * Its slot went back with it, so the log from there to each position must end in the transaction that the position names.
 * A start names none, so there it must hold none that is younger than the start.
 */
async function divergedOf(access: Access, copy: Copy, { lineage }: Identity, tables: Standing[]) {
  const claims = new Map<
    string,
    { lsn: Lsn; time?: number; latest: number; end: Lsn; isSeen: boolean; isWrong: boolean }
  >();
  const claimOf = ({ position }: Standing) => {
    const { last, clock = Infinity } = stateAt(position)!;
    const key = `${last.lsn} ${last.time} ${position.through}`;
    if (!claims.has(key)) {
      const [lsn, through] = [lsnOf(last.lsn), lineage.lsnOf(position.through)!];
      const isSeen = last.time === undefined || lsn < copy.from;
      claims.set(key, {
        lsn,
        time: last.time,
        latest: clock + CLOCK_MARGIN,
        end: position.open ? through + 1n : through,
        isSeen,
        isWrong: false,
      });
    }
    return claims.get(key)!;
  };
  const all = [...new Set(tables.map(claimOf))];
  const from = greatest(copy.from, all.map(({ lsn, latest }) => (latest < Infinity ? 0n : lsn)).reduce(least));
  for await (const { lsn, time } of commitsIn(access, copy, from, all.map(({ end }) => end).reduce(greatest))) {
    for (const claim of all) {
      if (lsn === claim.lsn && time === claim.time) claim.isSeen = true;
      else if (lsn < claim.end && (lsn >= claim.lsn || time > claim.latest)) claim.isWrong = true;
    }
  }
  return tables.filter((table) => claimOf(table).isWrong || !claimOf(table).isSeen);
}
