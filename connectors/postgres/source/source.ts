import type { StartFrom } from "../../../schemas/config/pipeline.ts";
import type { PostgresSettings } from "../../../schemas/config/postgres.ts";
import type { ConnectorContext } from "../../../schemas/connector.ts";
import { Failure } from "../../../schemas/failure.ts";
import type { KeptLog, Source, Start } from "../../../schemas/source.ts";
import { least } from "../../bigints.ts";
import { quoteTable } from "../types.ts";
import { Access } from "./access.ts";
import { PARTS_SQL } from "./catalog-queries.ts";
import { checkSource } from "./check.ts";
import { Copies } from "./copy.ts";
import { commitsIn, requireOnLog, stateAt } from "./log/history.ts";
import { PostgresReader } from "./log/reader.ts";
import { logOrder, lsnOf } from "./points.ts";
import { Publication } from "./publication.ts";
import { sameRun } from "./server.ts";
import { Slots } from "./slots.ts";
import { Starts } from "./starts.ts";
import { startAtSlot } from "./takeover.ts";

/** The planner's own guess: the density at the last ANALYZE, or 50 rows a page, times the pages that there are now. */
const ESTIMATE_SQL = `WITH ${PARTS_SQL}
  SELECT coalesce(sum(pg_relation_size(oid) / current_setting('block_size')::integer
    * CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples / relpages ELSE 50 END), 0)::float8 AS estimate
  FROM pg_class WHERE oid = to_regclass($1) OR oid IN (SELECT oid FROM parts WHERE root = to_regclass($1))`;

export function postgresSource(settings: PostgresSettings, context: ConnectorContext): Source {
  const access = new Access(settings, context);
  const { catalog, server, sessions } = access;
  const [slots, publication] = [new Slots(access), new Publication(access)];
  const starts = new Starts(access, publication, slots);
  const copies = new Copies(access, starts);
  return {
    ...logOrder,
    keptLog: keptLog(access, slots, publication),
    check: (tables) => checkSource(access, publication, slots, tables),
    listTables: async () => [...(await catalog.list()).byOid.values()].map(({ schema, table }) => ({ schema, table })),
    describe: (tables, { toFollow = false } = {}) => starts.describe(tables, toFollow),
    locate: (place) =>
      "slot" in place ? startAtSlot(access, slots, starts, place.slot) : locate(access, slots, starts, place),
    keyAfter: (table, after, rows) => copies.keyAfter(table, after, rows),
    readRange: (table, range, start) => copies.readRange(table, range, start),
    openSnapshot: (table) => copies.openSnapshot(table),
    readLog: (tables) => PostgresReader.open(access, slots, tables),
    retentionSeconds: async () => undefined,
    close: () => sessions.close(),

    requireHeld: async (tables) => requireOnLog(access, slots, await server.identity(await server.status()), tables),

    async watchReads() {
      const before = await server.status();
      return async () => {
        const { lsn, identity, status } = await server.head();
        return (await starts.startAt(lsn, identity, sameRun(status, before))).position;
      };
    },

    async head() {
      const { lsn, identity } = await server.head();
      return identity.lineage.point(lsn);
    },

    async estimateRows(table) {
      const [{ estimate }] = await sessions.query<{ estimate: number }>(ESTIMATE_SQL, [quoteTable(table)]);
      return Math.round(estimate);
    },
  };
}

function keptLog({ server }: Access, slots: Slots, publication: Publication): KeptLog {
  return {
    heldBytes: async () => (await slots.lasting())?.heldBytes,
    strays: () => slots.strayProblems(),
    keepOnly: (isWanted) => publication.prune(isWanted),

    async release(needed) {
      const [status, slot] = [await server.status(), await slots.lasting()];
      if (slot?.from === undefined || slot.isLost) return;
      const { from } = slot;
      const { lineage, run } = await server.identity(status);
      const holds = needed.flatMap((position) => {
        const lsn = lineage.lsnOf(position.resume);
        // A position that is lost holds nothing. One from before a restart holds what proves that the log is the same.
        if (lsn === undefined || lsn < from) return [];
        return [undefined, run].includes(stateAt(position)?.run) ? lsn : from;
      });
      if (holds.length === 0) return;
      const to = holds.reduce(least);
      if (slots.isWorthMoving(slot, Number(to - from))) await slots.advance(to);
    },

    async hold() {
      const slot = await slots.lasting();
      if (slot?.from === undefined || slot.isLost) return () => {};
      const { session } = await slots.copy(await server.identity(await server.status()));
      return () => session.close();
    },

    async remove() {
      await slots.drop();
      await publication.drop();
    },
  };
}

/** A time, or an LSN as `status` shows it, within what the slot holds. */
async function locate(access: Access, slots: Slots, starts: Starts, place: Exclude<StartFrom, "now">): Promise<Start> {
  const { lsn: head, status, identity } = await access.server.head();
  const refuse = (message: string) =>
    new Failure({ kind: "stop", message, remedy: "Give a time, or an LSN such as 0/16B3748." });
  if (!("time" in place)) {
    const text = "gtid" in place ? /^[\dA-F]{1,8}\/[\dA-F]{1,8}(?=@|$)/i.exec(place.gtid)?.[0] : undefined;
    if (text === undefined) throw refuse("That is no place in PostgreSQL's log.");
    if (lsnOf(text) > head) throw refuse(`The log has not come to ${text}.`);
    return starts.startAt(lsnOf(text), identity, status);
  }
  const time = Date.parse(place.time) * 1000;
  const copy = await slots.copy(identity);
  for await (const commit of commitsIn(access, copy, copy.from, head)) {
    if (commit.time >= time) return starts.startAt(commit.lsn, identity, status, time);
  }
  if (time > status.clock) throw refuse(`The server's clock has not come to ${place.time}.`);
  return starts.startAt(head, identity, status, time);
}
