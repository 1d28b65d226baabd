import { Failure } from "../../schemas/failure.ts";
import type { LogOrder, LogPoint } from "../../schemas/position.ts";
import type { Microseconds } from "../../schemas/time.ts";
import type { Commit } from "./server.ts";

/** A transaction's DDL counts as coming before its rows, so each commit has two places. */
export type Place = bigint;

export const afterDdlOf = (commit: Commit): Place => commit * 2n;
export const afterRowsOf = (commit: Commit): Place => commit * 2n + 1n;
/** The last commit whose rows lie at or before the place. */
export const commitAt = (place: Place): Commit => (place - 1n) / 2n;

export const commitOf = (hex: string): Commit => BigInt(`0x${hex}`);

export interface Point {
  log: string;
  place: Place;
  /** All that follows the point was committed after this. Kept only where rows are pruned by age. */
  time?: Microseconds;
}

/** `log/commit[/ddl][@time]`. This is a stored format. */
const POINT = /^([0-9a-f]{8})\/([0-9a-f]+(?::[0-9a-f]+)*)(\/ddl)?(?:@(\d{4}-\d\d-\d\dT\d\d:\d\dZ))?$/;

export function parsePoint(text: LogPoint): Point {
  const match = POINT.exec(text);
  if (!match) {
    throw new Failure({
      kind: "lost-position",
      message: `${text} is not a position in this kind of database.`,
      remedy: "Point the connection back at the database that the pipeline began with, or run `tunnel resync`.",
    });
  }
  const [, log, digits, ddl, time] = match;
  const commit = commitOf(digits.replaceAll(":", ""));
  return {
    log,
    place: ddl ? afterDdlOf(commit) : afterRowsOf(commit),
    time: time ? Date.parse(time) * 1000 : undefined,
  };
}

export function formatPoint({ log, place, time }: Point, commitDigits: number[]): LogPoint {
  const minute = time === undefined ? "" : `@${new Date(time / 1000).toISOString().slice(0, 16)}Z`;
  return `${log}/${formatHex(commitHex(place / 2n, commitDigits), commitDigits)}${place % 2n === 0n ? "/ddl" : ""}${minute}`;
}

/** A commit as the database's own tools show it. */
export function formatHex(hex: string, commitDigits: number[]): string {
  const lower = hex.toLowerCase();
  let text = lower.slice(0, commitDigits[0]);
  for (let part = 1, at = commitDigits[0]; part < commitDigits.length; part++) {
    text += `:${lower.slice(at, (at += commitDigits[part]))}`;
  }
  return text;
}

export const commitHex = (commit: Commit, commitDigits: number[]): string =>
  commit.toString(16).padStart(
    commitDigits.reduce((sum, digits) => sum + digits),
    "0",
  );

/** Of two points at one place, the one with the later time says more. */
function follows(first: LogPoint, second: LogPoint): boolean {
  const [one, other] = [parsePoint(first), parsePoint(second)];
  if (one.log !== other.log) return false;
  return one.place === other.place ? (one.time ?? 0) > (other.time ?? 0) : one.place > other.place;
}

export const captureOrder: LogOrder = {
  contains(outer, inner) {
    const [one, other] = [parsePoint(outer), parsePoint(inner)];
    return one.log === other.log && one.place >= other.place;
  },
  earliest: (first, second) => (follows(first, second) ? second : first),
  latest: (first, second) => (follows(first, second) ? first : second),
};
