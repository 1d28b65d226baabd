/** Brings the rows of renamed tables to their new names, with no read of the source. */
import type { Cells } from "../schemas/cells.ts";
import { ChangeBatch, NO_IMAGE, READ, type Transaction } from "../schemas/change.ts";
import type { Move, Sink, Step, Target } from "../schemas/sink.ts";
import { qualifiedName, shardName } from "../schemas/table.ts";
import type { Committer } from "./committer.ts";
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

/** `convert` is given where each row starts, and gives them end to end. */
type Rewrite = Move & { convert?(cells: Cells, starts: Iterable<number>): Cells };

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
  return isRenamed ? moves.map(({ to }) => ({ action: "ADOPT", target: to, transaction })) : rewriteRows(moving, moves);
}

function progressOf({ members, transaction }: Moving, { shard }: Target) {
  const { move } = members.named(shard)!.record;
  return move?.eventId === transaction.eventId ? move : undefined;
}

/**
 * The new names get a copy of the sink's own rows. No cutover comes before all are complete, and from then on the old
 * names are not read again: after a crash, two that swap might hold each other's rows.
 */
export async function rewriteRows(moving: Moving, moves: Rewrite[]): Promise<Step[]> {
  const { route, members, committer, transaction, signal } = moving;
  const cutovers = moves.map(({ to }): Step => ({ action: "CUTOVER", target: to, transaction }));
  if (moves.every(({ to }) => progressOf(moving, to)?.isWritten)) return cutovers;
  const newNames = new Set(moves.map(({ to }) => shardName(to.shard)));
  const copies = [];
  for (const { from, to, convert } of moves) {
    const [member, earlier] = [members.named(to.shard)!, progressOf(moving, to)];
    // A copy may go straight into an empty table, which then no longer shows that it was empty.
    const isEmpty = earlier?.isEmpty ?? (newNames.has(shardName(from.shard)) && !(await hasRows(route.sink, from)));
    const first = !earlier && !member.record.tables.includes(qualifiedName(to.definition));
    const target: Target = { ...to, phase: "backfill" };
    await changeLayouts(route, "copy", [target], signal, member.consents);
    copies.push({ member, from, target, first, convert, move: { eventId: transaction.eventId, isEmpty } });
  }
  await committer.apply(
    copies.map(({ from, target, first }) => ({ action: "RESET", target, transaction, first, from })),
  );
  for (const { member, move } of copies) members.update(member, { move });
  await committer.commit();
  for (const { from, target, convert, move } of copies) {
    for await (const { cells, count, after } of move.isEmpty ? [] : rowsToMove(route.sink, from)) {
      signal.throwIfAborted();
      const batch = new ChangeBatch<Target>(convert?.(cells, after.subarray(0, count)) ?? cells, count);
      batch.enter(transaction);
      for (let row = 0; row < count; row++) {
        const start = convert ? row * target.definition.columns.length : after[row];
        batch.add(READ, batch.tableIndex(target), 0, NO_IMAGE, start);
      }
      await committer.writeAsItIs(batch);
      if (committer.isDueInBacklog(route.sink.commitIntervalMilliseconds)) await committer.commit();
    }
  }
  for (const { member, move } of copies) members.update(member, { move: { ...move, isWritten: true } });
  await committer.commit();
  return cutovers;
}

const rowsToMove = (sink: Sink, from: Target) => (sink.movesRows === "fills" ? [] : sink.readRows!(from));

async function hasRows(sink: Sink, target: Target): Promise<boolean> {
  for await (const { count } of rowsToMove(sink, target)) if (count > 0) return true;
  return false;
}
