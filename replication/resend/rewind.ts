/** Sets shards back in the log. Their streams then send it again, in order, and mark what had been sent before. */
import { setTimeout } from "node:timers/promises";
import { type ChangePlace, isBefore, type Transaction } from "../../schemas/change.ts";
import { Failure, refusal } from "../../schemas/failure.ts";
import { recordKeys, type ShardRecord } from "../../schemas/ledger.ts";
import type { LogPoint, Position } from "../../schemas/position.ts";
import { readShardRecords } from "../../schemas/shard-records.ts";
import type { StopAt } from "../../schemas/signals.ts";
import { qualifiedName, type Shard, shardName, type TableName } from "../../schemas/table.ts";
import { createsForCertain, statementsBetween } from "../adopt.ts";
import { idleOwner, shardEntry, streamOwner, withClaim } from "../claim.ts";
import { readDefinitions } from "../definitions.ts";
import type { Route } from "../route.ts";
import { placeOf } from "../streams/stop-point.ts";
import { recallOrigins } from "../transform/inheritance.ts";
import { withLabels } from "../transform/stored-labels.ts";
import type { Hold } from "../verify/repair.ts";
import { cascadeRefusal } from "./plan.ts";

/** Either all of the shards are set back, or none. */
export async function rewind(
  route: Route,
  shards: Shard[],
  point: StopAt,
  hold: Hold,
  signal: AbortSignal,
): Promise<void> {
  const { source, sourceName, sink } = route;
  if (source.keptLog) {
    throw refusal(
      `${sourceName} lets go of its log once the sinks have it, and a replication slot cannot be moved back.`,
      "Use `resync`, with `--where` for only some rows, to send them as they are now.",
    );
  }
  const { position: from } = await source.locate(placeOf(point, sourceName)).catch((error: unknown) => {
    if (!(error instanceof Failure) || error.kind === "retry") throw error;
    throw refusal(error.message.replace("startFrom", "The point"), "Name a point that the source's log holds.");
  });
  // Most of the log is searched before the hold, to keep that short.
  await statementsBetween(source, from, await source.head(), signal);
  await hold(async () => {
    const stored = await readShardRecords(sink, recordKeys.shards(sourceName));
    const generation = stored.reduce((highest, record) => Math.max(highest, record.generation), 0);
    await withClaim(
      route,
      { owner: streamOwner(sourceName, "replay"), generation, shards },
      signal,
      async (writer, records) => {
        for (const { shard, derivesCascades } of records) if (derivesCascades) throw cascadeRefusal(shard);
        const past = records.filter(
          ({ phase, position }) => phase === "streaming" && source.contains(position.through, from.through),
        );
        const [starts, unsent] = [await startsOf(route, past, from, signal), await firstUnsent(route, past, signal)];
        const rewound = past.map((record, index) => {
          const places = [unsent[index], record.replayedBefore ?? unsent[index]];
          return {
            ...record,
            position: starts[index],
            replayedBefore: places[Number(isBefore(places[0].seqno, places[0].row, places[1]))],
          };
        });
        await writer.commit(
          new Map([...records, ...rewound].map((record) => shardEntry({ ...record, owner: idleOwner(sourceName) }))),
        );
      },
    );
  });
}

/** Only a table's shape at its position is known, so the log that is sent again must have no other. */
async function startsOf(
  { source }: Route,
  records: ShardRecord[],
  from: Position,
  signal: AbortSignal,
): Promise<Position[]> {
  const statements = await statementsBetween(source, from, await source.head(), signal);
  return records.map(({ shard, position: reached }) => {
    const isOwn = ({ table }: { table: TableName }) => qualifiedName(table) === qualifiedName(shard);
    const last = statements.findLast(({ named, statement, position }) => {
      const action = named.find(isOwn)?.action;
      return (
        action &&
        (action !== "CREATE_TABLE" || createsForCertain(statement)) &&
        source.contains(reached.through, position.through)
      );
    });
    if (!last || last.named.find(isOwn)?.action === "CREATE_TABLE") return last?.position ?? from;
    throw refusal(
      `${shardName(shard)} was changed by DDL in transaction ${last.eventId}, so its earlier changes cannot be sent again.`,
      "Name a point after that transaction, or other tables.",
    );
  });
}

/** For each shard, a place after all its changes that were sent, and at or before the others. */
async function firstUnsent(route: Route, records: ShardRecord[], signal: AbortSignal): Promise<ChangePlace[]> {
  const { source, sourceName, sink } = route;
  if (records.length === 0) return [];
  await recallOrigins(route);
  const stored = await readDefinitions(sink, recordKeys.definitions(sourceName));
  const definitions = await withLabels(
    route,
    records.map(({ shard }) => stored.get(recordKeys.definition(shard))!),
  );
  const end = await visibleEnd(
    route,
    records.map(({ position }) => position.through),
    signal,
  );
  const found = new Map<string, ChangePlace>();
  const note = (table: TableName, { seqno }: Transaction, row: number) =>
    found.has(qualifiedName(table)) || found.set(qualifiedName(table), { seqno, row });
  const reader = await source.readLog(
    records.map(({ shard: { schema, table }, position }, index) => ({
      name: { schema, table },
      definition: definitions[index],
      position,
    })),
  );
  try {
    for (let isDone = false; !isDone; signal.throwIfAborted()) {
      const { batch, ddl, position } = await reader.next();
      for (const [index, table] of batch.tables.entries()) {
        const first = batch.tableIndexes.subarray(0, batch.count).indexOf(index);
        if (first >= 0) note(table, batch.transactions[batch.transactionIndexes[first]], batch.rowNumbers[first]);
      }
      const reached = ddl?.position ?? position;
      isDone =
        found.size === records.length ||
        (!!reached && !reached.open && source.contains(reached.through, end.position.through));
    }
  } finally {
    await reader.close();
  }
  const afterEnd = { seqno: String(BigInt(end.transaction.seqno) + 1n), row: 0 };
  return records.map(({ shard }) => {
    const first = found.get(qualifiedName(shard));
    return first && isBefore(first.seqno, first.row, afterEnd) ? first : afterEnd;
  });
}

/** A transaction reaches the log, and so the sink, a moment before readers of the source can see it. */
async function visibleEnd({ source }: Route, points: LogPoint[], signal: AbortSignal) {
  const wanted = points.reduce((one, other) => source.latest(one, other), await source.head());
  for (; ; await setTimeout(100, undefined, { signal })) {
    const { start } = await source.describe([]);
    if (source.contains(start.position.through, wanted)) return start;
  }
}
