/**
 * RENAME TABLE. Two tables that swap names look the same before and after, so an empty table is renamed in the same
 * atomic step. After a crash, its name says whether that step was taken.
 */
import type { Transaction } from "../../schemas/change.ts";
import { isSameKeeping, keepsPast } from "../../schemas/keeping.ts";
import type { Move } from "../../schemas/sink.ts";
import { qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { type Connection, createTable, dropTableIfExists, keepsDropped, makeRoomFor } from "./database.ts";
import { needsCopy } from "./failures.ts";
import { hasOriginals, moveOriginals } from "./originals.ts";
import { moveCounts } from "./remarks.ts";
import { State, type TableState } from "./state.ts";
import { digest, SHARD_COLUMN, targetDigest } from "./tables.ts";
import { TargetTable } from "./target-table.ts";

/** Gives whether the tables were renamed. Their counts and originals go to the new names either way. */
export async function moveTables(connection: Connection, moves: Move[], transaction: Transaction): Promise<boolean> {
  const { session, dialect } = connection;
  const [step, key] = [digest(transaction.source, transaction.eventId), targetDigest(moves[0].to)];
  const beside = ({ schema }: TableName, label: string): TableName => ({ schema, table: `_tunnel_${step}_${label}` });
  const [before, after] = ["before", "after"].map((label) => beside(moves[0].to.definition, label));
  const passing = moves.map(({ from }, at) => beside(from.definition, String(at)));
  const replaced = moves.map(({ to }, at) => beside(to.definition, `${at}_old`));
  const state = new State(connection);

  async function rename(): Promise<TableState[] | undefined> {
    const { states, inTheWay } = (await ownTables(connection, moves)) ?? {};
    if (!states || !inTheWay) return undefined;
    for (const { to } of moves) await makeRoomFor(connection, to.definition);
    if (!(await session.describe(before))) await createTable(connection, emptyTable(before, moves[0].to.definition));
    await state.set("move", key, { step, states, isDone: false });
    await session.commit();
    const renames = [
      ...moves.flatMap(({ to }, at) => (inTheWay[at] ? { from: to.definition, to: replaced[at] } : [])),
      ...moves.map(({ from }, at) => ({ from: from.definition, to: passing[at] })),
      ...moves.map(({ to }, at) => ({ from: passing[at], to: to.definition })),
      { from: before, to: after },
    ];
    try {
      await session.alter(moves[0].from.definition, dialect.renameTables(renames));
      return states;
    } catch (error) {
      const cause = dialect.explain(error)?.cause;
      if (cause !== "table" && cause !== "denied") throw error;
      await session.rollback();
      await dropTableIfExists(connection, before);
      return undefined;
    }
  }

  let move = await state.get("move", key);
  if (move?.step !== step || !move.isDone) {
    await requireMovableOriginals(connection, moves);
    const states = move?.step === step && (await session.describe(after)) ? move.states : await rename();
    for (const [at, own] of states?.entries() ?? []) await (await TargetTable.open(connection, moves[at].to)).save(own);
    await moveOriginals(connection, moves, step);
    await moveCounts(connection, moves);
    await state.set("move", key, (move = { step, states: states && [], isDone: true }));
    await session.commit();
  }
  for (const name of move.states ? [after, ...replaced] : []) await dropTableIfExists(connection, name);
  return move.states !== undefined;
}

/** Originals are found by a row's key as it is held, and where a past is kept, belong to rows that stay behind. */
async function requireMovableOriginals(connection: Connection, moves: Move[]): Promise<void> {
  for (const { from, to } of moves) {
    const isAlike = from.merged === to.merged && ![from, to].some(({ definition }) => keepsPast(definition.keeping));
    if (!isAlike && (await hasOriginals(connection, from)))
      throw needsCopy(to, `the stand-ins of ${qualifiedName(from.definition)} cannot follow it to its new name`);
  }
}

/** Undefined unless all may be renamed. What the user made or added, a past and other shards' rows stay with the name. */
async function ownTables(connection: Connection, moves: Move[]) {
  // Only these rename several tables in one atomic step, also into another schema.
  if (!["mysql", "postgres"].includes(connection.dialect.engine) || keepsDropped(connection)) return undefined;
  const moving = new Set(moves.map(({ from }) => qualifiedName(from.definition)));
  const [states, inTheWay]: [TableState[], boolean[]] = [[], []];
  for (const { from, to } of moves) {
    const [old, other] = [await TargetTable.open(connection, from), await TargetTable.open(connection, to)];
    const [stored, existing] = [await old.describe(), await other.describe()];
    const isOwn = stored && (await old.isReplaceable(stored)) && (!existing || (await other.isReplaceable(existing)));
    const hasPast = keepsPast(old.state?.keeping) || keepsPast(other.state?.keeping);
    if (!isOwn || to.merged || hasPast || !isSameKeeping(old.state!.keeping, to.definition.keeping)) return undefined;
    states.push(old.state!);
    inTheWay.push(existing !== undefined && !moving.has(qualifiedName(to.definition)));
  }
  return { states, inTheWay };
}

const emptyTable = (name: TableName, { engine }: TableDefinition): TableDefinition => ({
  ...name,
  engine,
  columns: [SHARD_COLUMN],
  key: [SHARD_COLUMN.name],
  indexes: [],
  foreignKeys: [],
});
