/** Places in the write-ahead log. A point holds every transaction whose commit record starts before its LSN. */
import type { Transaction } from "../../../schemas/change.ts";
import type { LogOrder, LogPoint } from "../../../schemas/position.ts";
import type { Microseconds } from "../../../schemas/time.ts";

export type Lsn = bigint;

const POINT = /^([\dA-F]+\/[\dA-F]+)@(\d+)\.(\d+)$/;

export function lsnOf(text: string): Lsn {
  const [high, low] = text.split("/");
  return (BigInt(`0x${high}`) << 32n) + BigInt(`0x${low}`);
}

export const lsnText = (lsn: Lsn): string =>
  `${Number(lsn >> 32n).toString(16)}/${Number(lsn & 0xffffffffn).toString(16)}`.toUpperCase();

function parse(point: LogPoint) {
  const [, lsn, cluster, timeline] = POINT.exec(point) ?? [];
  return lsn === undefined ? undefined : { lsn: lsnOf(lsn), cluster, timeline: Number(timeline) };
}

function contains(outer: LogPoint, inner: LogPoint): boolean {
  const [first, second] = [parse(outer), parse(inner)];
  if (!first || first.cluster !== second?.cluster) return false;
  return first.timeline === second.timeline ? first.lsn >= second.lsn : first.timeline > second.timeline;
}

export const logOrder: LogOrder = {
  contains,
  earliest: (first, second) => (contains(first, second) ? second : first),
  latest: (first, second) => (contains(first, second) ? first : second),
};

/** The history of one server's log. Each promotion and each recovery to a point in time begins a new timeline. */
export class Lineage {
  private readonly earlier: { timeline: number; end: Lsn }[];

  /** `history` is the timeline's history file. */
  constructor(
    private readonly cluster: string,
    private readonly timeline: number,
    history: string,
  ) {
    this.earlier = [...history.matchAll(/^(\d+)\t(\w+\/\w+)/gm)].map(([, number, end]) => ({
      timeline: Number(number),
      end: lsnOf(end),
    }));
  }

  point(lsn: Lsn): LogPoint {
    return `${lsnText(lsn)}@${this.cluster}.${this.timelineAt(lsn)}`;
  }

  /** Undefined for a point of another cluster, or of a branch of the log that this server has left behind. */
  lsnOf(point: LogPoint): Lsn | undefined {
    const parsed = parse(point);
    return parsed?.cluster === this.cluster && parsed.timeline === this.timelineAt(parsed.lsn) ? parsed.lsn : undefined;
  }

  /** Of the commit record that starts at the LSN. It goes on rising when a new timeline takes the LSN back. */
  transactionAt(source: string, lsn: Lsn, time: Microseconds): Transaction {
    const timeline = this.timelineAt(lsn + 1n);
    if (timeline === 1) return { source, eventId: lsnText(lsn), seqno: String(lsn), time };
    const seqno = String((BigInt(timeline - 1) << 64n) + lsn);
    return { source, eventId: `${lsnText(lsn)}.${timeline}`, seqno, time };
  }

  private timelineAt(lsn: Lsn): number {
    for (const { timeline, end } of this.earlier) if (lsn <= end) return timeline;
    return this.timeline;
  }
}

/** What a position's `sourceState` holds. */
export interface PositionState {
  /** Tells one start of a server from all others. */
  run: string;
  /** The last transaction before the position that changed a published table. Without a time, none has since the LSN. */
  last: { lsn: string; time?: Microseconds };
  /** Of a position that no reader gave: the server's clock there. */
  clock?: Microseconds;
  /** By transaction id: when each was prepared that is still undecided. */
  prepared?: Record<string, Microseconds>;
  /** A table with a higher oid is new. */
  newestTable: number;
}
