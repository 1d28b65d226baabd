import { z } from "zod";
import { MOST_CONCURRENT_READS } from "../signals.ts";
import { DURATION, TimeZone } from "../time.ts";
import type { Limits } from "../work.ts";
import { oneOrMore, tableRule } from "./table-rule.ts";

function isTimeZone(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat("en-US", { timeZone });
    return true;
  } catch {
    return false;
  }
}

export const timeZone = z.string().refine(isTimeZone, "Use an IANA time zone, such as Asia/Shanghai");

export const duration = z
  .string()
  .regex(DURATION, { error: "Write a duration such as 10s, 10m, 6h or 1d", abort: true });

const count = z.int().positive();

const backfill = z.strictObject({
  chunkRows: count.default(100_000).describe("Rows in one short read of the source"),
  concurrency: count
    .max(MOST_CONCURRENT_READS)
    .default(4)
    .describe("Reads of one source that run at once, for each sink. At most 64"),
  rowsPerSecond: count.optional().describe("The most rows that are read from one source in a second, for each sink"),
  lockKeylessTables: z
    .boolean()
    .default(false)
    .describe("Consent to lock a table with no key for an instant, when it is never quiet"),
});

const startFrom = z.union([
  z.literal("now"),
  z.strictObject({ time: z.iso.datetime({ offset: true }) }),
  z.strictObject({ gtid: z.string() }),
  z.strictObject({ slot: z.string() }),
  z.strictObject({ file: z.string(), position: count }),
]);

export const pipelineSettings = z.strictObject({
  from: oneOrMore.describe("The connections to read"),
  to: oneOrMore.describe("The connections to deliver to"),
  tables: z.array(tableRule).min(1).describe("Patterns or table rules"),
  timezone: timeZone.optional().describe("For days, partitions and topic rotation. UTC by default"),
  clockTolerance: duration.default("1m").describe("How far a source's clock may be ahead of the worker's"),
  backfill: z
    .union([z.literal(false), z.literal(true).transform(() => backfill.parse({})), backfill])
    .prefault({})
    .describe("How the rows that exist are copied. With false, only changes are delivered"),
  startFrom: z
    .union([startFrom, z.record(z.string(), startFrom)])
    .optional()
    .describe("With `backfill: false`: where to start in the log, for all sources or by each one's name"),
  schemaChanges: z
    .enum(["apply", "keep", "hold"])
    .default("apply")
    .describe("`keep` never drops a target's column or table; `hold` makes the table wait for `approve`"),
  autoResyncRows: z
    .int()
    .nonnegative()
    .default(10_000_000)
    .describe("A larger table that needs a resync waits for `approve`"),
  onLostPosition: z
    .enum(["stop", "resync"])
    .default("stop")
    .describe("What a table does when the source's log no longer holds its position"),
});

export type PipelineSettings = z.infer<typeof pipelineSettings>;
export type BackfillSettings = z.infer<typeof backfill>;
export type StartFrom = z.infer<typeof startFrom>;

export const timeZoneOf = (settings: PipelineSettings): string => settings.timezone ?? "UTC";
export const zoneOf = (settings: PipelineSettings): TimeZone => new TimeZone(timeZoneOf(settings));

/** The limits on reading a source, which hold for a resync and for `verify` also with `backfill: false`. */
export const backfillOf = (settings: PipelineSettings): BackfillSettings => settings.backfill || backfill.parse({});

export function limitsOf(settings: PipelineSettings): Limits {
  const { concurrency, rowsPerSecond = 0 } = backfillOf(settings);
  return { concurrency, rowsPerSecond };
}

export function startFromOf({ startFrom: setting = "now" }: PipelineSettings, source: string): StartFrom {
  const forAllSources = startFrom.safeParse(setting);
  return forAllSources.success ? forAllSources.data : ((setting as Record<string, StartFrom>)[source] ?? "now");
}
