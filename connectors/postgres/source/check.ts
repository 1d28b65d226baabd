/** Every problem of the server's settings, of the user's rights and of the tables. It changes nothing. */
import { type Problem, reportOf } from "../../../schemas/failure.ts";
import { qualifiedName, type TableName } from "../../../schemas/table.ts";
import { error, note, warning } from "../../failures.ts";
import type { Access } from "./access.ts";
import { tableProblems } from "./fitness.ts";
import type { Publication } from "./publication.ts";
import type { Slots } from "./slots.ts";
import { startFromProblems } from "./takeover.ts";

/**
 * By major version: those of August 2025. Before May's, advancing a slot and DDL beside an open transaction could lose
 * changes, and May's could run out of memory in decoding.
 */
const FIRST_SOUND_RELEASE: Record<number, number> = { 13: 22, 14: 19, 15: 14, 16: 10, 17: 6 };
/** The lasting slot, a stream and a catch-up. */
const FEWEST_SLOTS = 3;
const MOST_NAMED = 10;

interface Facts {
  isStandby: boolean;
  settings: Record<string, string | undefined>;
  otherSlots: number;
  hasStandbys: boolean;
}

const FACTS_SQL = `SELECT pg_is_in_recovery() AS "isStandby",
  (SELECT json_object_agg(name, setting) FROM pg_settings WHERE name IN ('server_version_num', 'server_encoding', 'wal_level',
    'max_replication_slots', 'max_slot_wal_keep_size', 'max_prepared_transactions', 'hot_standby_feedback',
    'synchronized_standby_slots')) AS settings,
  (SELECT count(*)::integer FROM pg_replication_slots WHERE NOT starts_with(slot_name, $1) AND NOT temporary) AS "otherSlots",
  EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical') AS "hasStandbys"`;

export async function checkSource(
  access: Access,
  publication: Publication,
  slots: Slots,
  names: TableName[],
): Promise<Problem[]> {
  const [facts] = await access.sessions.query<Facts>(FACTS_SQL, [await access.slot()]);
  const problems = [...serverProblems(access, facts), ...(await slots.strayProblems())];
  try {
    (await access.sessions.openForReplication()).close();
  } catch (failure) {
    const { message, remedy } = reportOf(failure);
    problems.push(error(`${access.source} allows no replication connection: ${message}`, remedy));
  }
  const tables = await access.catalog.named(names);
  problems.push(...(await publication.problems(tables)), ...(await tableProblems(access, tables)).flat());
  problems.push(...(await startFromProblems(access, slots, tables)));
  const keyOnly = tables.filter(
    ({ row, definition }) => definition.keyOnlyBefore && definition.key.length > 0 && access.keepsHistory(row),
  );
  if (keyOnly.length > 0) {
    const named = keyOnly.slice(0, MOST_NAMED).map(({ row }) => qualifiedName(row));
    const more = keyOnly.length > MOST_NAMED ? ` and ${keyOnly.length - MOST_NAMED} more` : "";
    problems.push(
      note(
        `Of a row before its update or delete, the log has only the key: ${named.join(", ")}${more}.`,
        "For whole rows, run `ALTER TABLE … REPLICA IDENTITY FULL`. A table must have that before it holds values of over 2 KB.",
      ),
    );
  }
  return problems;
}

function* serverProblems({ source, context }: Access, facts: Facts): Iterable<Problem> {
  const { settings, isStandby, otherSlots, hasStandbys } = facts;
  const [major, release] = [
    Math.floor(Number(settings.server_version_num) / 10000),
    Number(settings.server_version_num) % 100,
  ];
  if (release < (FIRST_SOUND_RELEASE[major] ?? 0)) {
    const message = `${source} runs PostgreSQL ${major}.${release}, whose logical decoding can go wrong around concurrent DDL.`;
    yield warning(message, `Upgrade to ${major}.${FIRST_SOUND_RELEASE[major]} or later.`);
  }
  if (settings.wal_level !== "logical") {
    yield error(
      `${source} has wal_level = ${settings.wal_level}.`,
      "Run `ALTER SYSTEM SET wal_level = logical` and restart the server. On Amazon RDS, set `rds.logical_replication`.",
    );
  }
  const [free, wanted] = [
    Number(settings.max_replication_slots) - otherSlots,
    FEWEST_SLOTS + 2 * context.settings.to.length,
  ];
  if (free < wanted) {
    const remedy = `Raise \`max_replication_slots\` to ${otherSlots + wanted} or more, and restart the server.`;
    yield (free < FEWEST_SLOTS ? error : warning)(
      `${source} has only ${free} replication slots left for this pipeline.`,
      remedy,
    );
  }
  if (settings.max_slot_wal_keep_size === "-1") {
    yield warning(
      `${source} has no max_slot_wal_keep_size, so its log grows without limit while the pipeline or a table stands still.`,
      "Set it to what the disk can spare, as in `ALTER SYSTEM SET max_slot_wal_keep_size = '100GB'`, and reload.",
    );
  }
  if (isStandby && major < 16) {
    yield error(
      `${source} is a standby, which has logical decoding only from version 16.`,
      "Point the url at the primary.",
    );
  } else if (isStandby && settings.hot_standby_feedback !== "on") {
    const message = `${source} is a standby with hot_standby_feedback off, so the primary's vacuum will invalidate its slots.`;
    yield error(message, "Turn it on, and give the standby a `primary_slot_name`.");
  } else if (!isStandby && hasStandbys && !settings.synchronized_standby_slots) {
    const remedy =
      "On version 17 or later, list the standby's slot in `synchronized_standby_slots`, and turn on its `sync_replication_slots`.";
    yield note(`After a failover of ${source}, the tables may have to be copied again.`, remedy);
  }
  if (major < 15 && settings.max_prepared_transactions !== "0" && context.settings.from.length > 1) {
    const message = `Before version 15, the log of ${source} does not name prepared transactions, so no cut across shards joins them.`;
    yield warning(message, "Upgrade if transactions span the shards.");
  }
  if (settings.server_encoding === "SQL_ASCII") {
    yield warning(
      `The encoding of ${source} is SQL_ASCII. Text that is not UTF-8 stops its delivery.`,
      "Keep its text in UTF-8.",
    );
  }
}
