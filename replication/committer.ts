import type { ChangeBatch, Transaction } from "../schemas/change.ts";
import type { Shaper } from "../schemas/pipeline.ts";
import type { Move, ShardStep, SinkWriter, Step, Target } from "../schemas/sink.ts";
import type { TableDefinition } from "../schemas/table.ts";
import type { Progress } from "../schemas/work.ts";

/** Under a backlog, the least time between commits. */
export const BACKLOG_COMMIT_MILLISECONDS = 1000;
/** A commit that is slow, as one to thousands of topics is, comes seldom enough to take a small share of the time. */
const SLOW_COMMITS = { share: 1 / 16, longestGapMilliseconds: 5000 };

/** State that is stored with every commit. */
export interface Companion {
  readonly hasUncommitted: boolean;
  /** Leaves its records in the committer. */
  beforeCommit(): Promise<void>;
  afterCommit(): Promise<void>;
}

/** A writer with the records that its next commit will carry. Rows count as progress once they are committed. */
export class Committer {
  private records = new Map<string, string | null>();
  private creations: ShardStep[] | undefined;
  private rows = 0;
  private bytes = 0;
  private backlogMilliseconds = BACKLOG_COMMIT_MILLISECONDS;
  /** Whether the sink has been given anything since the last commit. */
  hasWritten = false;
  committedAt = performance.now();
  readonly companions = new Set<Companion>();

  constructor(
    private readonly writer: SinkWriter,
    private readonly shaper: Shaper,
    private readonly progress: Progress,
  ) {}

  get isFull(): boolean {
    return this.writer.isFull === true;
  }

  /** While more rows are waiting. `interval` is the least that the sink allows. */
  isDueInBacklog(interval = 0): boolean {
    return this.isFull || performance.now() >= this.committedAt + Math.max(interval, this.backlogMilliseconds);
  }

  async write(batch: ChangeBatch<TableDefinition>, targetsOf: (table: TableDefinition) => Target[]): Promise<void> {
    const shaped = this.shaper.rows(batch, targetsOf);
    for (const entry of shaped.records ?? []) this.record(entry);
    this.hasWritten = true;
    this.rows += batch.count;
    this.bytes += batch.cells.byteLength;
    if (!shaped.batch.isEmpty) await this.writer.write(shaped.batch);
  }

  /** For rows that come from the sink itself. */
  async writeAsItIs(batch: ChangeBatch<Target>): Promise<void> {
    this.hasWritten = true;
    await this.writer.write(batch);
  }

  async moveTables(moves: Move[], transaction: Transaction): Promise<boolean> {
    this.hasWritten = true;
    return (await this.writer.moveTables?.(moves, transaction)) ?? false;
  }

  async finishCopy(targets: Target[]): Promise<void> {
    if (!this.writer.finishCopy) return;
    await this.commit();
    for (const target of targets) await this.writer.finishCopy(target);
    await this.commit();
  }

  async apply(steps: Step[]): Promise<void> {
    this.hasWritten ||= steps.length > 0;
    for (const step of steps) {
      if (this.creations && step.action === "CREATE_TABLE") this.creations.push(step);
      else await this.writer.apply(step);
    }
  }

  /** The tables that `work` creates are handed to the sink at its end, all at once. */
  async creatingTogether(work: () => Promise<void>): Promise<void> {
    if (!this.writer.createTables) return work();
    const creations: ShardStep[] = (this.creations = []);
    await work().finally(() => (this.creations = undefined));
    if (creations.length > 0) await this.writer.createTables(creations);
  }

  record([key, value]: [string, string | null]): void {
    this.records.set(key, value);
  }

  async commit(): Promise<void> {
    const began = performance.now();
    const changed = [...this.companions].filter(({ hasUncommitted }) => hasUncommitted);
    for (const companion of changed) await companion.beforeCommit();
    await this.writer.commit(this.records);
    this.records = new Map();
    this.progress.rows += this.rows;
    this.progress.bytes += this.bytes;
    this.rows = this.bytes = 0;
    this.hasWritten = false;
    this.committedAt = performance.now();
    const gap = Math.min((this.committedAt - began) / SLOW_COMMITS.share, SLOW_COMMITS.longestGapMilliseconds);
    this.backlogMilliseconds = Math.max(gap, BACKLOG_COMMIT_MILLISECONDS);
    for (const companion of changed) await companion.afterCommit();
  }
}
