/** Brings the rows of renamed tables to their new names, with no read of the source. */
import { ChangeBatch, NO_IMAGE, READ, type Transaction } from "../schemas/change.ts";
import type { Move, Sink, Step, Target } from "../schemas/sink.ts";
import { qualifiedName, shardName } from "../schemas/table.ts";
import { BACKLOG_COMMIT_MILLISECONDS, type Committer } from "./committer.ts";
import { changeLayouts } from "./layout.ts";
import type { Members } from "./members.ts";
import type { Route } from "./route.ts";

export interface Moving {
  route: Route;
  members: Members;
  committer: Committer;
  transaction: Transaction;
  signal: AbortSignal;
}

/** Gives the steps that end it. Only the commit that follows them may pass the statement. */
export async function moveRows(moving: Moving, moves: Move[], statementOf: (move: Move) => string): Promise<Step[]> {
  const { route, committer, transaction } = moving;
  if (moves.length === 0) return [];
  if (route.sink.movesRows === "announces") {
    const leave = (move: Move): Step => {
      return { action: "RENAME_TABLE", target: move.from, to: move.to, transaction, statement: statementOf(move) };
    };
    const arrive = ({ from, to }: Move): Step[] => [
      { action: "RESET", target: { ...to, phase: "backfill" }, transaction, first: false },
      { action: "ADOPT", target: to, from, transaction },
    ];
    return [...moves.map(leave), ...moves.flatMap(arrive)];
  }
  const isRenamed = !moves.some(({ to }) => progressOf(moving, to)) && (await committer.moveTables(moves, transaction));
  if (!isRenamed) await rewrite(moving, moves);
  return moves.map(({ to }) => ({ action: isRenamed ? "ADOPT" : "CUTOVER", target: to, transaction }));
}

function progressOf({ members, transaction }: Moving, { shard }: Target) {
  const { move } = members.named(shard)!.record;
  return move?.eventId === transaction.eventId ? move : undefined;
}

/**
 * The new names get a copy of the sink's own rows. No cutover comes before all are complete, and from then on the old
 * names are not read again: after a crash, two that swap might hold each other's rows.
 */
async function rewrite(moving: Moving, moves: Move[]): Promise<void> {
  const { route, members, committer, transaction, signal } = moving;
  if (moves.every(({ to }) => progressOf(moving, to)?.isWritten)) return;
  const newNames = new Set(moves.map(({ to }) => shardName(to.shard)));
  const copies = [];
  for (const { from, to } of moves) {
    const [member, earlier] = [members.named(to.shard)!, progressOf(moving, to)];
    // A copy may go straight into an empty table, which then no longer shows that it was empty.
    const isEmpty = earlier?.isEmpty ?? (newNames.has(shardName(from.shard)) && !(await hasRows(route.sink, from)));
    const first = !earlier && !member.record.tables.includes(qualifiedName(to.definition));
    const target: Target = { ...to, phase: "backfill" };
    await changeLayouts(route, "copy", [target], signal, member.consents);
    copies.push({ member, from, target, first, move: { eventId: transaction.eventId, isEmpty } });
  }
  await committer.apply(
    copies.map(({ from, target, first }) => ({ action: "RESET", target, transaction, first, from })),
  );
  for (const { member, move } of copies) members.update(member, { move });
  await committer.commit();
  const interval = Math.max(route.sink.commitIntervalMilliseconds, BACKLOG_COMMIT_MILLISECONDS);
  for (const { from, target, move } of copies) {
    for await (const { cells, count, after } of move.isEmpty ? [] : rowsToMove(route.sink, from)) {
      signal.throwIfAborted();
      const batch = new ChangeBatch<Target>(cells, count);
      batch.enter(transaction);
      for (let row = 0; row < count; row++) batch.add(READ, batch.tableIndex(target), 0, NO_IMAGE, after[row]);
      await committer.writeAsItIs(batch);
      if (committer.isFull || performance.now() > committer.committedAt + interval) await committer.commit();
    }
  }
  for (const { member, move } of copies) members.update(member, { move: { ...move, isWritten: true } });
  await committer.commit();
}

const rowsToMove = (sink: Sink, from: Target) => (sink.movesRows === "fills" ? [] : sink.readRows!(from));

async function hasRows(sink: Sink, target: Target): Promise<boolean> {
  for await (const { count } of rowsToMove(sink, target)) if (count > 0) return true;
  return false;
}
