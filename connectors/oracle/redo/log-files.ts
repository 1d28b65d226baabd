import type { Connection } from "oracledb";
import { greatest, least } from "../../bigints.ts";
import { query } from "../connection.ts";

export interface LogFile {
  path: string;
  thread: number;
  sequence: number;
  first: bigint;
  /** The first SCN past it. Undefined while it is being written. */
  next: bigint | undefined;
}

/** One instance's redo. A RAC database has several. */
export interface RedoThread {
  thread: number;
  open: boolean;
  sequence: number;
  enabledAt: bigint;
  /** Of an open thread, the last redo on disk; of a closed one, where it ends. */
  writtenTo: bigint;
  /** The sequence of its last log that ends by the SCN that was asked about. */
  endedBefore: number | null;
}

const OF_THIS_INCARNATION =
  "JOIN v$database d ON d.resetlogs_change# = a.resetlogs_change# AND d.resetlogs_time = a.resetlogs_time";

export async function readThreads(connection: Connection, from: bigint): Promise<RedoThread[]> {
  const rows = await query<[number, string, number, number | null, ...(string | null)[]]>(
    connection,
    `SELECT t.thread#, t.status, t.sequence#,
            (SELECT MAX(a.sequence#) FROM v$archived_log a ${OF_THIS_INCARNATION}
              WHERE a.thread# = t.thread# AND a.next_change# <= :from_scn),
            TO_CHAR(t.enable_change#), TO_CHAR(t.last_redo_change#), TO_CHAR(t.checkpoint_change#)
       FROM v$thread t`,
    { from_scn: String(from) },
  );
  return rows.map(([thread, status, sequence, endedBefore, ...scns]) => {
    const [enabledAt, lastRedo, checkpoint] = scns.map((scn) => BigInt(scn ?? 0));
    const open = status === "OPEN";
    return {
      thread,
      open,
      sequence,
      endedBefore,
      enabledAt,
      writtenTo: open ? lastRedo : greatest(lastRedo, checkpoint - 1n),
    };
  });
}

/** The last SCN that every instance has wholly written. CURRENT_SCN runs ahead of it. */
export const flushedScn = (threads: RedoThread[], current: bigint): bigint =>
  threads.filter(({ open }) => open).reduce((scn, { writtenTo }) => least(scn, writtenTo - 1n), current);

/** Every copy of every log of this incarnation that reaches `from` or lies past it. Archived copies come first. */
export async function listLogFiles(connection: Connection, from: bigint): Promise<LogFile[]> {
  const rows = await query<[number, string, number, number, string, string | null]>(
    connection,
    `SELECT 1, a.name, a.thread#, a.sequence#, TO_CHAR(a.first_change#), TO_CHAR(a.next_change#) FROM v$archived_log a
       ${OF_THIS_INCARNATION}
      WHERE a.status = 'A' AND a.name IS NOT NULL AND a.standby_dest = 'NO' AND a.next_change# > :from_scn
     UNION ALL
     SELECT 2, f.member, g.thread#, g.sequence#, TO_CHAR(g.first_change#),
            CASE WHEN g.status <> 'CURRENT' THEN TO_CHAR(g.next_change#) END
       FROM v$log g JOIN v$logfile f ON f.group# = g.group#
      WHERE f.status IS NULL AND (g.status = 'CURRENT' OR g.status IN ('ACTIVE', 'INACTIVE') AND g.next_change# > :from_scn)
      ORDER BY 1, 2`,
    { from_scn: String(from) },
  );
  return rows.map(([, path, thread, sequence, first, next]) => ({
    path,
    thread,
    sequence,
    first: BigInt(first),
    next: next === null ? undefined : BigInt(next),
  }));
}

/** LogMiner reads every file that it is given before it ends a query, so a reader that is behind takes a few. */
const FILES_PER_THREAD = 4;

export type LogChoice =
  /** `start` is the earliest SCN that the files cover for every thread. */
  | { files: LogFile[]; start: bigint; upto: bigint }
  /** Some redo from `from` on is missing. The log has no hole from this SCN on. */
  | { wholeFrom: bigint };

/** One copy of each log that holds redo from `from` up to at most `flushed`, and of the listed logs just before. */
export function chooseLogFiles(threads: RedoThread[], copies: LogFile[], from: bigint, flushed: bigint): LogChoice {
  let wholeFrom = from;
  let upto = flushed;
  const starts: bigint[] = [];
  const chosen: LogFile[] = [];
  for (const { thread, open, sequence, endedBefore, enabledAt, writtenTo } of threads) {
    if (!open && writtenTo < from) {
      starts.push(writtenTo + 1n);
      continue;
    }
    const bySequence = new Map<number, LogFile>();
    for (const copy of copies) {
      if (copy.thread === thread && !bySequence.has(copy.sequence)) bySequence.set(copy.sequence, copy);
    }
    const run: LogFile[] = [];
    // A closed thread may name a log that it never began.
    const ended = !open && (bySequence.get(sequence - 1)?.next ?? 0n) > writtenTo;
    const newest = ended ? sequence - 1 : sequence;
    for (let at = newest; bySequence.has(at); at--) run.push(bySequence.get(at)!);
    run.reverse();
    if (run.length === 0) wholeFrom = greatest(wholeFrom, writtenTo + 1n);
    else if (run[0].first <= from) starts.push(run[0].first);
    // A thread that was closed for a time has no redo between one log and the next.
    else if (run[0].first <= enabledAt || run[0].sequence - 1 === endedBefore) starts.push(from);
    else wholeFrom = greatest(wholeFrom, run[0].first);
    // A switch since the threads were read has ended even the last file, so it too may bound the range.
    const last = run
      .filter(({ next }) => next === undefined || next > from)
      .slice(0, FILES_PER_THREAD)
      .at(-1);
    if (last?.next !== undefined && (open || last.sequence < newest)) upto = least(upto, last.next - 1n);
    chosen.push(...run);
  }
  return wholeFrom > from
    ? { wholeFrom }
    : { files: chosen.filter(({ first }) => first <= upto), start: starts.reduce(greatest, 0n) || from, upto };
}
