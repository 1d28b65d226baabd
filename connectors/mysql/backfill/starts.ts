import { escape } from "mysql2";
import { notAhead } from "../../../schemas/clock.ts";
import type { StartFrom } from "../../../schemas/config/pipeline.ts";
import { Failure } from "../../../schemas/failure.ts";
import { positionAt } from "../../../schemas/position.ts";
import type { Start } from "../../../schemas/source.ts";
import type { Microseconds } from "../../../schemas/time.ts";
import type { Access } from "../access.ts";
import { landmarkAtEnd, type PositionState } from "../binlog/landmark.ts";
import { fileBegun, scan, startOfFile, type Visit } from "../binlog/scans.ts";
import { GtidSet } from "../gtid-set.ts";
import { type FilePlace, GtidPoint, isAtOrAfter, placeIn, type Point } from "../log-point.ts";
import type { ServerLog } from "../server-log.ts";
import { awaitVisibility } from "./visibility.ts";

const notInLog = (what: string): Failure =>
  new Failure({
    kind: "lost-position",
    message: `startFrom ${what}.`,
    remedy: "Choose a start that the server's log holds, or copy the tables with a backfill.",
  });

/** Finds the places where tables begin to be followed. */
export class Starts {
  /** How far the log has been searched for its last commit. */
  private searched: { server: string; end: FilePlace; time: Microseconds | undefined } | undefined;

  constructor(private readonly access: Access) {}

  /** `head` is one that `log` gave. It is waited for until it is visible. `time` is for one from a while ago. */
  async at(log: ServerLog, head: Point, time?: Microseconds): Promise<Start> {
    const { now, isPrimary } = await log.clock();
    await awaitVisibility(this.access.sessions, log, head);
    const clockCounts = this.access.idleWatermark && isPrimary;
    return this.startOf(
      log,
      head,
      time ?? notAhead(clockCounts ? now : ((await this.lastCommitTime(log)) ?? now), this.access.clockTolerance),
    );
  }

  locate(from: Exclude<StartFrom, "now">): Promise<Start> {
    return this.access.withOwnLog(async (log) => {
      if ("slot" in from) throw notInLog("names a slot, which only PostgreSQL has");
      if ("gtid" in from) return this.afterGtids(log, from.gtid);
      const files = await log.files();
      if ("time" in from) return this.atTime(log, files, Date.parse(from.time) * 1000);
      const end = files.find(({ file }) => file === from.file);
      if (!end || end.offset < from.position)
        throw notInLog(`names ${from.file}:${from.position}, which the log lacks`);
      const wanted = placeIn(from.file, from.position);
      const { place, point, time } = await this.readUntil(log, wanted, () => false);
      if (place.offset !== wanted.offset && place.file === wanted.file) {
        throw notInLog(`lies inside a transaction or event, which ends at ${place.file}:${place.offset}`);
      }
      return this.startOf(log, point, time);
    });
  }

  private async startOf(log: ServerLog, found: Point, time: Microseconds): Promise<Start> {
    const point = await log.withExactGtids(found, { isHead: true });
    const sourceState: PositionState = { landmark: await landmarkAtEnd(this.access.sessions, log) };
    const position = { ...positionAt(`${point}`), sourceState };
    return {
      position,
      transaction: { source: this.access.source, eventId: position.through, seqno: point.seqno, time },
    };
  }

  /** Before the first transaction that committed at or after the time. */
  private async atTime(log: ServerLog, files: FilePlace[], time: Microseconds): Promise<Start> {
    if (time > (await log.clock()).now) throw notInLog("is a time that the server's clock has not reached");
    const end = await log.end();
    // A file is begun after every commit of those before it, and its first event says in which second.
    let [low, high] = [0, files.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if ((await this.begun(files[middle])) + 1e6 <= time) low = middle;
      else high = middle - 1;
    }
    if (low === 0 && files[0].fileNumber > 1 && (await this.begun(files[0])) > time) {
      throw notInLog(`is a time before ${files[0].file}, the oldest file that the server has`);
    }
    const { point } = await this.readUntil(log, end, (commit) => commit >= time, files[low]);
    await awaitVisibility(this.access.sessions, log, point);
    return this.startOf(log, point, time);
  }

  private async afterGtids(log: ServerLog, text: string): Promise<Start> {
    const set = GtidSet.parse(text);
    if (!set || !log.usesGtids)
      throw notInLog(set ? "is a GTID set, but GTIDs are not in use" : "is not a MySQL GTID set");
    const point = new GtidPoint(set);
    if (!(await log.logged()).contains(point)) throw notInLog("holds GTIDs that the server has not executed");
    if (!set.contains(await log.gtids("purged"))) throw notInLog("lacks GTIDs that the server has purged");
    let time = (await log.clock()).now;
    await scan(this.access.sessions, point, log.pointAt(await log.end()), (step, { header }) => {
      if (step === "begin") time = header.time - 1;
      return step === "begin";
    });
    return this.startOf(log, point, time);
  }

  /** Reads from the start of a file up to `end`, or up to the first group whose time `stops` it. */
  private async readUntil(log: ServerLog, end: FilePlace, stops: (time: Microseconds) => boolean, first = end) {
    const gtids = log.usesGtids ? await gtidsBefore(log, first.file) : undefined;
    let place = startOfFile(first);
    let time = await this.begun(first);
    const visit: Visit = (step, { header, dump, inGroup }) => {
      if (step === "begin" && stops(header.time)) return true;
      if (step === "commit") {
        gtids?.add(header.origin, header.number);
        time = header.time;
      }
      if (step === "commit" || !inGroup) place = { ...dump.place };
      return false;
    };
    await scan(this.access.sessions, log.pointAt(place), log.pointAt(end), visit);
    return { place, time, point: gtids ? new GtidPoint(gtids) : log.pointAt(place) };
  }

  private async begun(file: FilePlace): Promise<Microseconds> {
    return (await fileBegun(this.access.sessions, file)) * 1e6;
  }

  /** Where commits take their time from another clock, a start takes that of the last one. */
  private async lastCommitTime(log: ServerLog): Promise<Microseconds | undefined> {
    const end = await log.end();
    const { searched } = this;
    const known = searched?.server === log.identity && isAtOrAfter(end, searched.end) ? searched : undefined;
    let time: Microseconds | undefined;
    const earlier = (await log.files()).filter(({ fileNumber }) => fileNumber < end.fileNumber);
    for (const file of [end, ...earlier.reverse()]) {
      const continues = known?.end.file === file.file;
      const visit: Visit = (step, { header }) => {
        if (step === "begin") time = header.time;
        return false;
      };
      await scan(
        this.access.sessions,
        log.pointAt(continues ? known.end : startOfFile(file)),
        log.pointAt(file),
        visit,
      );
      if (continues) time ??= known.time;
      if (continues || time !== undefined) break;
    }
    this.searched = { server: log.identity, end, time };
    return time;
  }
}

/** The second event of each file lists the GTIDs of all earlier files. */
async function gtidsBefore(log: ServerLog, file: string): Promise<GtidSet> {
  const [, { Info }] = await log.query(`SHOW BINLOG EVENTS IN ${escape(file)} LIMIT 2`);
  return GtidSet.parse(String(Info))!.union(await log.gtids("purged"));
}
