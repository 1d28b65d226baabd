import type { LogOrder, LogPoint } from "../../schemas/position.ts";

/**
 * A place in redo as one number: the SCN, then 18 digits that order the commits which share it. It is the `seqno`.
 * Those digits are the commit's thread, block and offset, so they do not depend on what else a reader has seen.
 */
export type Place = bigint;

const RANKS = 10n ** 18n;
const RANKS_OF_A_THREAD = 10n ** 15n;

/** After every commit of this SCN. */
export const endOfScn = (scn: bigint): Place => scn * RANKS + RANKS - 1n;

export const scnOf = (place: Place): bigint => place / RANKS;

/** `address` is RS_ID: the log's sequence, the block and the offset, in hexadecimal. One SCN lies in one log. */
export function placeOfCommit(scn: bigint, thread: number, address: string): Place {
  const [block, offset] = [address.indexOf(".") + 1, address.lastIndexOf(".") + 1];
  const rank = Number.parseInt(address.slice(block), 16) * 1e5 + Number.parseInt(address.slice(offset), 16);
  return scn * RANKS + BigInt(thread) * RANKS_OF_A_THREAD + BigInt(rank);
}

/** `incarnation:scn`, and `:rank` between two commits of one SCN. */
export function pointAt(incarnation: string, place: Place): LogPoint {
  const scn = scnOf(place);
  return place === endOfScn(scn) ? `${incarnation}:${scn}` : `${incarnation}:${scn}:${place % RANKS}`;
}

export function parsePoint(point: LogPoint): { incarnation: string; place: Place } {
  const [incarnation, scn = "0", rank] = point.split(":");
  return { incarnation, place: rank ? BigInt(scn) * RANKS + BigInt(rank) : endOfScn(BigInt(scn)) };
}

function contains(outer: LogPoint, inner: LogPoint): boolean {
  const [first, second] = [parsePoint(outer), parsePoint(inner)];
  return first.incarnation === second.incarnation && first.place >= second.place;
}

export const redoOrder: LogOrder = {
  contains,
  earliest: (first, second) => (contains(first, second) ? second : first),
  latest: (first, second) => (contains(first, second) ? first : second),
};
