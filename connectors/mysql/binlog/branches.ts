import { createHash } from "node:crypto";
import type { LogPoint } from "../../../schemas/position.ts";
import { qualifiedName, type TableName } from "../../../schemas/table.ts";
import type { Microseconds } from "../../../schemas/time.ts";
import * as Event from "./event-types.ts";
import { eventsIn, Spool } from "./packed-events.ts";
import { readTableMap } from "./table-map.ts";
import { contentStep, type PreparedBranch } from "./transactions.ts";

/** All that a later reader needs to pass the branch's commit, when its prepare may be purged. */
export interface UnfollowedBranch {
  name: string;
  prepareTime: Microseconds;
  /** Hashes, since a sink must not learn the names of tables that nobody selected. */
  tables: string[];
}

const hashOf = (table: TableName): string =>
  createHash("sha256").update(qualifiedName(table).toLowerCase()).digest("hex").slice(0, 12);

/** A reader's undecided XA branches. Only one that wrote to a followed table holds the position and the watermark. */
export class Branches {
  private readonly written = new WeakMap<PreparedBranch, string[] | null>();
  private followedHashes: Set<string> | undefined;

  constructor(
    private readonly prepared: Map<string, PreparedBranch>,
    private readonly followed: TableName[],
    private readonly mariadb: boolean,
    stored: UnfollowedBranch[] = [],
  ) {
    for (const { name, prepareTime, tables } of stored) {
      const branch = { events: new Spool(), prepareTime };
      this.written.set(branch, tables);
      if (!this.isFollowed(branch)) prepared.set(name, branch);
    }
  }

  /** Oldest first. */
  get holding(): PreparedBranch[] {
    return [...this.prepared.values()].filter((branch) => this.isFollowed(branch));
  }

  /** The point before the oldest prepare that must be read again. */
  get resumePoint(): LogPoint | undefined {
    return this.holding.find(({ resume }) => resume !== undefined)?.resume;
  }

  get unfollowed(): UnfollowedBranch[] {
    return [...this.prepared]
      .filter(([, branch]) => !this.isFollowed(branch))
      .map(([name, branch]) => ({ name, prepareTime: branch.prepareTime, tables: this.written.get(branch)! }));
  }

  /** `tables` are as `tablesIn` gives them. */
  followsAny(tables: string[] | null): boolean {
    const followed = (this.followedHashes ??= new Set(this.followed.map(hashOf)));
    return tables?.some((table) => followed.has(table)) ?? true;
  }

  private isFollowed(branch: PreparedBranch): boolean {
    if (!this.written.has(branch)) this.written.set(branch, tablesIn(branch, this.mariadb));
    return this.followsAny(this.written.get(branch)!);
  }
}

/** Their hashes. Null for a branch with a statement, which may have written anywhere. */
export function tablesIn({ events }: PreparedBranch, mariadb: boolean): string[] | null {
  const tables = new Set<string>();
  for (const event of eventsIn(events.chunks())) {
    if (contentStep(event.type) === "statement") return null;
    if (event.type === Event.TABLE_MAP) tables.add(hashOf(readTableMap(event, mariadb)));
  }
  return [...tables];
}
