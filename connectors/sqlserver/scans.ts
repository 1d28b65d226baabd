import type { Clock } from "../capture/server.ts";
import type { SessionPool } from "../capture/session.ts";
import { clockOf } from "./catalog.ts";

export const REPLICAS_QUERY = `SELECT is_local, CONVERT(varchar(50), last_commit_lsn)
  FROM sys.dm_hadr_database_replica_states WHERE database_id = DB_ID()`;

/** What capture's scans of the log prove while nothing is committed. */
export class Scans {
  private lastEnd = "";
  private previousEnd = "";
  /** The primary's last commit at a moment, and when every secondary was first seen to have it. */
  private awaited?: { at: Clock; lsn: bigint; hardenedAt?: Clock };
  private provenInGroup: Clock = "";

  constructor(private readonly pool: SessionPool) {}

  /** All that was committed before this is in the change tables. Empty until known. */
  async capturedBefore(): Promise<Clock> {
    const began = await this.emptyScanBegan();
    const [[replica, now]] = await this.pool.query<[string | null, Clock]>(
      `SELECT replica_id, ${clockOf("SYSDATETIME()")} FROM sys.databases WHERE database_id = DB_ID()`,
    );
    if (replica === null) return began;
    // In an availability group, a scan ends at what every secondary has hardened.
    if (this.awaited?.hardenedAt && this.awaited.hardenedAt < began) {
      [this.provenInGroup, this.awaited] = [this.awaited.at, undefined];
    }
    const replicas = (await this.pool.queryUnless<[boolean, string | null]>(["denied"], REPLICAS_QUERY)) ?? [];
    const own = replicas.find(([isLocal]) => isLocal)?.[1];
    const awaited = own ? (this.awaited ??= { at: now, lsn: BigInt(own) }) : undefined;
    if (awaited && !awaited.hardenedAt && replicas.every(([, lsn]) => BigInt(lsn ?? 0) >= awaited.lsn)) {
      [[awaited.hardenedAt]] = await this.pool.query<[Clock]>(`SELECT ${clockOf("SYSDATETIME()")}`);
    }
    return this.provenInGroup;
  }

  /**
   * A time after which a scan began that found nothing. Such scans in a row share one entry, which gives only the first
   * start and the last end. But each began after the one before it had ended.
   */
  private async emptyScanBegan(): Promise<Clock> {
    const scans = await this.pool.queryUnless<[Clock, Clock]>(
      ["denied"],
      `SELECT TOP (1) ${clockOf("start_time")}, ${clockOf("end_time")} FROM sys.dm_cdc_log_scan_sessions
          WHERE session_id > 0 AND empty_scan_count > 0 AND error_count = 0 AND end_time IS NOT NULL
          ORDER BY session_id DESC`,
    );
    if (!scans?.length) return "";
    const [[start, end]] = scans;
    if (end !== this.lastEnd) [this.lastEnd, this.previousEnd] = [end, end > this.lastEnd ? this.lastEnd : ""];
    return start > this.previousEnd ? start : this.previousEnd;
  }
}
