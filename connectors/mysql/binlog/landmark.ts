// A log that was reset or restored gives out the same file names and GTIDs again. A landmark tells the two apart.
import type { LogPoint, Position } from "../../../schemas/position.ts";
import type { Microseconds } from "../../../schemas/time.ts";
import { type FilePlace, type FilePoint, GtidPoint, parsePoint, type Point } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import type { Sessions } from "../sessions.ts";
import type { UnfollowedBranch } from "./branches.ts";
import type { GroupHeader } from "./group-header.ts";
import { fileBegun, scan } from "./scans.ts";

/** A position's `sourceState`. This is a stored format. */
export interface PositionState {
  landmark?: Landmark;
  branches?: UnfollowedBranch[];
}

export const stateOf = ({ sourceState }: Position): PositionState => sourceState ?? {};

export interface Landmark {
  /** A place that the log had reached, in a file that is known by the second in which it was begun. */
  point: LogPoint;
  /** The last transaction that was read, by which another server can be checked. */
  gtid?: { origin: string; number: number; time?: Microseconds };
}

export function landmarkOf(server: ServerLog, header: GroupHeader): Landmark {
  const { file, fileNumber, offset, begun, origin, number, time, timeIsOriginal } = header;
  const point = `${server.pointAt({ file, fileNumber, offset: offset + 1, begun })}`;
  return origin ? { point, gtid: { origin, number, ...(timeIsOriginal && { time }) } } : { point };
}

export async function landmarkAtEnd(sessions: Sessions, log: ServerLog): Promise<Landmark> {
  const end = await log.end();
  return { point: `${log.pointAt({ ...end, begun: await fileBegun(sessions, end) })}` };
}

/** Checks landmarks against one server's log, and reads each file's beginning only once. */
export class LandmarkCheck {
  private readonly begun = new Map<string, number>();

  constructor(
    private readonly sessions: Sessions,
    private readonly log: ServerLog,
    private readonly files: FilePlace[],
  ) {}

  /** False if the log is another one than that in which `through` was reached. */
  async passes({ point, gtid }: Landmark, through: Point): Promise<boolean> {
    const { log, files } = this;
    const { server, place } = parsePoint(point) as FilePoint;
    if (server === log.identity && (await this.holds(place))) return true;
    const isPurged = place.fileNumber < files[0].fileNumber;
    if (!(through instanceof GtidPoint)) return isPurged || server !== log.identity;
    const purged = await log.gtids("purged");
    if (gtid && purged.has(gtid.origin, gtid.number)) return true;
    if (gtid?.time) return (await this.commitTimeOf(gtid)) === gtid.time;
    return server !== log.identity || (isPurged && purged.contains(through.set));
  }

  /** A server begins a new file when it starts, so a file that a backup or a crash cut short never grows again. */
  private async holds(place: FilePlace): Promise<boolean> {
    const end = this.files.find(({ file }) => file === place.file);
    if (!end || end.offset < place.offset) return false;
    if (!this.begun.has(end.file)) this.begun.set(end.file, await fileBegun(this.sessions, end));
    return this.begun.get(end.file) === place.begun;
  }

  private async commitTimeOf({ origin, number }: NonNullable<Landmark["gtid"]>): Promise<Microseconds | undefined> {
    const { sessions, log } = this;
    const others = new GtidPoint((await log.gtids("executed")).without(origin, number));
    let time: Microseconds | undefined;
    await scan(sessions, others, log.pointAt(await log.end()), (step, { header }) => {
      if (step === "begin" && header.origin === origin && header.number === number) time = header.time;
      return time !== undefined;
    });
    return time;
  }
}
