import type { Microseconds } from "../../../schemas/time.ts";
import type { ServerLog } from "../server-log.ts";
import type { Sessions } from "../sessions.ts";
import { tablesIn } from "./branches.ts";
import { closeBranches, fileBegun, undecidedAt } from "./scans.ts";

/** Nearly every branch is decided sooner, and then needs no search. */
const PATIENCE_MILLISECONDS = 3000;
/** One that was prepared earlier counts as abandoned. If it commits after all, its rows are late changes. */
const SEARCHED_SECONDS = 86_400;

export interface OldBranch {
  prepareTime: Microseconds;
  /** As `tablesIn` gives them. */
  tables: string[] | null;
}

const ABANDONED: OldBranch = { prepareTime: 0, tables: [] };

/**
 * What the log says of the undecided XA branches whose prepare lies before a reader's start. A source's readers share
 * it, since a search is long. It decides only whether a branch holds the watermark, and never what is delivered.
 */
export class OldBranches {
  private readonly known = new Map<string, { since: number; found?: OldBranch }>();
  private isSearching = false;
  private isClosed = false;

  constructor(private readonly sessions: Sessions) {}

  /** Undefined until a search, which this may begin, has ended. */
  find(name: string): OldBranch | undefined {
    if (!this.known.has(name)) this.known.set(name, { since: performance.now() });
    const { since, found } = this.known.get(name)!;
    if (!found && !this.isSearching && performance.now() > since + PATIENCE_MILLISECONDS) void this.searchForAll();
    return found;
  }

  /** A name may be used again once its branch is decided. */
  keepOnly(undecided: string[]): void {
    for (const name of this.known.keys()) if (!undecided.includes(name)) this.known.delete(name);
  }

  close(): void {
    this.isClosed = true;
  }

  private async searchForAll(): Promise<void> {
    const isDue = (since: number) => performance.now() > since + PATIENCE_MILLISECONDS;
    const sought = [...this.known].filter(([, { found, since }]) => !found && isDue(since));
    this.isSearching = true;
    const names = sought.map(([name]) => name);
    const found = await this.sessions.alone((log) => this.search(log, names)).catch(() => undefined);
    for (const [name, entry] of sought) {
      if (found) entry.found = found.get(name) ?? ABANDONED;
      else entry.since = performance.now();
    }
    this.isSearching = false;
  }

  private async search(log: ServerLog, names: string[]): Promise<Map<string, OldBranch>> {
    const { sessions } = this;
    const [found, end, { now }] = [new Map<string, OldBranch>(), await log.end(), await log.clock()];
    const earlier = (await log.files()).filter(({ fileNumber }) => fileNumber < end.fileNumber);
    for (const file of [end, ...earlier.reverse()]) {
      const undecided = await undecidedAt(sessions, log, file, () => this.isClosed);
      for (const name of names) {
        const branch = found.has(name) ? undefined : undecided.get(name);
        if (branch) found.set(name, { prepareTime: branch.prepareTime, tables: tablesIn(branch, log.mariadb) });
      }
      closeBranches(undecided);
      if (this.isClosed || found.size === names.length) break;
      if ((await fileBegun(sessions, file)) < now / 1e6 - SEARCHED_SECONDS) break;
    }
    return found;
  }
}
