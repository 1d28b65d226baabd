/** A pipeline can only start in the past where another slot has kept the log, as that of the tool which it replaces. */
import { startFromOf } from "../../../schemas/config/pipeline.ts";
import { Failure, type Problem } from "../../../schemas/failure.ts";
import type { Start } from "../../../schemas/source.ts";
import { qualifiedName } from "../../../schemas/table.ts";
import { error } from "../../failures.ts";
import type { Access } from "./access.ts";
import { PARTS_SQL } from "./catalog-queries.ts";
import type { CatalogTable } from "./catalog.ts";
import { commitsIn } from "./log/history.ts";
import type { Slots } from "./slots.ts";
import type { Starts } from "./starts.ts";

const WITHOUT = "Or leave `startFrom` out.";

/** Those of the tables $1 that may have been altered, or published by $2, since the place of the slot $3. */
const ALTERED_SQL = `WITH ${PARTS_SQL}
  SELECT t.oid FROM unnest($1::oid[]) t(oid), LATERAL (SELECT t.oid || ARRAY(SELECT oid FROM parts WHERE root = t.oid) AS oids) own
  WHERE EXISTS (SELECT FROM (
    SELECT xmin FROM pg_class WHERE oid = ANY (oids) UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY (oids)
    UNION ALL SELECT xmin FROM pg_publication_rel WHERE prrelid = t.oid
    UNION ALL SELECT xmin FROM pg_publication WHERE pubname = $2 UNION ALL SELECT xmin FROM pg_enum) written(xid)
    WHERE age(xid) BETWEEN 0 AND (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $3))`;

export async function startFromProblems(access: Access, slots: Slots, tables: CatalogTable[]): Promise<Problem[]> {
  const startFrom = startFromOf(access.context.settings, access.source);
  if (startFrom === "now") return [];
  if (!("slot" in startFrom)) {
    const remedy = `Use \`startFrom: { slot: NAME }\` to go on where another tool's slot stands. ${WITHOUT}`;
    return [error(`${access.source} keeps only the log that a replication slot holds.`, remedy)];
  }
  const { slot: name } = startFrom;
  const [own, other] = [await slots.lasting(), await slots.named(name)];
  // The pipeline has gone on from there.
  if (own?.from !== undefined && (other?.from === undefined || own.from > other.from)) return [];
  if (other?.from === undefined || other.isLost) {
    const remedy = `Name a logical one from \`pg_replication_slots\`. ${WITHOUT}`;
    return [error(`The database has no usable slot ${name}.`, remedy)];
  }
  if (other.isActive) return [error(`The slot ${name} is in use.`, "Stop the tool that reads it.")];
  if (access.ownsPublication) {
    const remedy = "Set `publication` to the one that the slot was read with, such as `dbz_publication`.";
    return [error(`The log of ${name} can only be read through a publication that was there at the time.`, remedy)];
  }
  const values = [tables.map(({ row }) => row.oid), await access.publication(), name];
  const altered = new Set((await access.sessions.query<{ oid: number }>(ALTERED_SQL, values)).map(({ oid }) => oid));
  return tables
    .filter(({ row }) => altered.has(row.oid))
    .map(({ row }) =>
      error(
        `${qualifiedName(row)}, its grants or its publication may have been changed since the place of the slot ${name}.`,
        `Let the tool that reads the slot run for another minute, and stop it again. ${WITHOUT}`,
      ),
    );
}

export async function startAtSlot(access: Access, slots: Slots, starts: Starts, name: string): Promise<Start> {
  const { lsn: head, status, identity } = await access.server.head();
  const from = (await slots.named(name))?.from;
  const copy = await slots.copy(identity);
  if (from === undefined || from < copy.from) {
    copy.session.close();
    const message = `The pipeline's slot does not hold the log from the place of the slot ${name}.`;
    throw new Failure({ kind: "stop", message, remedy: `Send \`resync\` to copy the table. ${WITHOUT}` });
  }
  for await (const { time } of commitsIn(access, copy, from, head))
    return starts.startAt(from, identity, status, time - 1);
  return starts.startAt(from, identity, status);
}
