import {
  type CheckpointedRecord,
  readShardRecords,
  readTableRecords,
  type TableRecords,
} from "../../../schemas/shard-records.ts";
import { Failure } from "../../../schemas/failure.ts";
import { shardName } from "../../../schemas/table.ts";
import { type Microseconds, nowInMicroseconds } from "../../../schemas/time.ts";
import type { Day } from "../../../schemas/warehouse.ts";
import {
  BRANCHES,
  type BranchSpan,
  type Catalog,
  type ChangeTable,
  type DayEntry,
  type Epoch,
  isBeingCopied,
  knownThrough,
  type ShardHistory,
  type DailyTable,
} from "../catalog.ts";
import { isWithin, zoneOf } from "../partitions.ts";
import type { Store } from "../store.ts";

/** Later than every commit. */
export const END_OF_TIME = Number.MAX_SAFE_INTEGER;

/** Both ends are included. */
interface TimeRange {
  from: Microseconds;
  through: Microseconds;
}

/** What a table's timeline takes from the ledger. */
interface Standing {
  /** Undefined if the pipeline does not follow the table. */
  tableRecords: TableRecords | undefined;
  retired: CheckpointedRecord[];
  /** Of the table's sources. None if XA branches are to count at their own commit times. */
  spans: BranchSpan[];
  /** Every source has logged its XA branches up to this time. */
  slowestSource: Microseconds;
  /** No later time can have passed. */
  present: Microseconds;
}

const sourceOf = (shard: string): string => shard.slice(0, shard.indexOf("/"));

/** The past of one table: which epochs make it up at a time, and at which times it is exact. */
export class Timeline {
  readonly table: ChangeTable;
  readonly branches: DailyTable | undefined;
  /** Of the table's sources. */
  readonly spans: BranchSpan[];
  /** When the first shard began. */
  readonly start: Microseconds;
  /** The time up to which nothing more can be learned. Undefined until every shard of a new table has been copied. */
  readonly watermark: Microseconds | undefined;
  private readonly histories: Map<string, ShardHistory>;
  private readonly tableRecords: TableRecords | undefined;
  private entries?: Map<Day, DayEntry>;

  constructor(
    readonly id: string,
    readonly catalog: Catalog,
    { tableRecords, retired, spans, slowestSource, present }: Standing,
  ) {
    this.table = catalog.table(id)!;
    this.branches = catalog.table<DailyTable>(BRANCHES);
    this.histories = catalog.histories(id);
    this.tableRecords = tableRecords;
    this.start = Math.min(...Array.from(this.histories.values(), ({ epochs }) => epochs[0].time));
    this.spans = spans;

    const own = this.ownWatermark(this.tableRecords?.shards ?? retired);
    // An XA branch of this table may take effect at the commit of a branch on a source that is further behind.
    const undecided = this.spans.filter(({ lastCommit }) => lastCommit > slowestSource);
    this.watermark =
      own && Math.min(own, present, ...undecided.map(({ firstPrepare }) => Math.max(slowestSource, firstPrepare - 1)));
  }

  /** In order. */
  get days(): Map<Day, DayEntry> {
    return (this.entries ??= this.catalog.days(this.id));
  }

  /** Rises with each commit that holds a change of that day or an earlier one. */
  commitsThrough(last: Day): number {
    let sum = 0;
    for (const [day, { commits }] of this.days) {
      if (day > last) break;
      sum += commits;
    }
    return sum;
  }

  /** Whether its watermark can still move. */
  get isFollowed(): boolean {
    return this.tableRecords !== undefined;
  }

  /** The epochs whose rows make the shard up at that time, if it has begun. An unfinished copy is left out. */
  runAt(shard: string, time: Microseconds): Epoch[] | undefined {
    const { epochs = [] } = this.histories.get(shard) ?? {};
    const unfinished = epochs.findIndex(isBeingCopied);
    const finished = unfinished < 0 ? epochs : epochs.slice(0, unfinished);
    const past = finished.slice(0, finished.findLastIndex((epoch) => epoch.time <= time) + 1);
    const first = past.findLastIndex(({ start }) => start !== "continued");
    return past.length > 0 ? past.slice(Math.max(first, 0)) : undefined;
  }

  /** One for each shard that has begun. */
  runsAt(time: Microseconds): Epoch[][] {
    return Array.from(this.histories.keys(), (shard) => this.runAt(shard, time)).filter((run) => run !== undefined);
  }

  /** The times at which the table is exact, in order. An unfinished copy holds the watermark, unless it was given up. */
  exactRanges(): TimeRange[] {
    const { watermark } = this;
    if (watermark === undefined) return [];
    const gaps = [...this.histories.values()]
      .flatMap(({ epochs }) => epochs)
      .flatMap(({ gap }) => (gap?.until === undefined ? [] : { after: gap.after ?? 0, until: gap.until }))
      .filter(({ after, until }) => after < until)
      .sort((first, second) => first.after - second.after);
    const ranges: TimeRange[] = [];
    let from = this.start;
    for (const { after, until } of gaps) {
      ranges.push({ from, through: Math.min(after, watermark) });
      from = Math.max(from, until);
    }
    return [...ranges, { from, through: watermark }].filter((range) => range.from <= range.through);
  }

  /** Whether every change after `after` and up to `through` is known, from the table's first copy on. */
  hasAllChanges(after: Microseconds, through: Microseconds): boolean {
    const zone = zoneOf(this.table.format);
    const days = { from: zone.day(after + 1), through: zone.day(through) };
    const isLost = ([day, entry]: [Day, DayEntry]) =>
      entry.lostThroughEpoch !== undefined && !entry.isExpired && isWithin(days, day);
    const isMissed = ({ gap }: Epoch) =>
      gap?.after !== undefined && Math.max(gap.after, after) < Math.min(gap.until ?? Infinity, through);
    return ![...this.days].some(isLost) && ![...this.histories.values()].some(({ epochs }) => epochs.some(isMissed));
  }

  isExactAt(time: Microseconds): boolean {
    return this.exactRanges().some(({ from, through }) => from <= time && time <= through);
  }

  /** Shards that are no longer followed keep the rows that they had, and hold back none that still are. */
  private ownWatermark(shards: CheckpointedRecord[]): Microseconds | undefined {
    if (!this.table.founded && this.tableRecords?.watermark === undefined) return undefined;
    let times = shards.flatMap(({ shard, phase, watermark }) => {
      const history = this.histories.get(shardName(shard));
      return history ? knownThrough(history, watermark) : phase === "announced" ? watermark : [];
    });
    if (times.length === 0) {
      times = [...this.histories.values()].flatMap((history) =>
        history.forgottenAt === undefined ? [] : knownThrough(history, 0),
      );
    }
    return times.length > 0 ? Math.min(...times) : undefined;
  }
}

/** Of every table, or of the one that is `wanted`. */
export async function readTimelines(store: Store, wanted?: string): Promise<Timeline[]> {
  const catalog = await store.read();
  const allSpans = store.settings.consistentCut ? catalog.branchSpans() : [];
  const ids =
    wanted === undefined ? catalog.changeTableIds() : wanted !== BRANCHES && catalog.table(wanted) ? [wanted] : [];
  const timelines: Timeline[] = [];
  let slowest: Microseconds | undefined;
  for (const id of ids) {
    const records = store.index.recordsOf(catalog, id);
    const sources = new Set([...catalog.histories(id).keys()].map(sourceOf));
    const spans = allSpans.filter(({ source }) => sources.has(source));
    timelines.push(
      new Timeline(id, catalog, {
        tableRecords: (await readTableRecords(records)).get(id),
        retired: (await readShardRecords(records)).filter(({ retired, tables }) => retired && tables.includes(id)),
        spans,
        present: nowInMicroseconds() + store.clockTolerance,
        slowestSource: spans.length > 0 ? (slowest ??= await slowestSourceOf(catalog)) : END_OF_TIME,
      }),
    );
  }
  return timelines;
}

/** A source has come as far as its foremost shard. */
async function slowestSourceOf(catalog: Catalog): Promise<Microseconds> {
  const bySource = new Map<string, Microseconds>();
  for (const { shard, retired, watermark } of await readShardRecords(catalog)) {
    if (!retired) bySource.set(shard.source, Math.max(watermark, bySource.get(shard.source) ?? 0));
  }
  return Math.min(...bySource.values());
}

const TABLES_NAMED = 20;

export async function readTimeline(store: Store, id: string): Promise<Timeline> {
  const [timeline] = await readTimelines(store, id);
  if (timeline) return timeline;
  const known = (await store.read()).changeTableIds();
  const more = known.length > TABLES_NAMED ? ` and ${known.length - TABLES_NAMED} more` : "";
  throw new Failure({
    kind: "stop",
    message: `The warehouse holds no table ${id} of the pipeline ${store.pipeline}.`,
    remedy:
      known.length > 0 ? `Name one of ${known.slice(0, TABLES_NAMED).join(", ")}${more}.` : "Start the pipeline first.",
  });
}

/** A query that ran beside a rewriting may have missed the files that it replaced. */
export async function wasRewrittenSince(store: Store, { id, catalog }: Timeline): Promise<boolean> {
  const latest = await store.read();
  const hasMoved = (table: string) =>
    [...catalog.days(table)].some(([day, { revision }]) => latest.day(table, day).revision !== revision);
  return hasMoved(id) || hasMoved(BRANCHES);
}
