/**
 * The records that a pipeline keeps in each sink. This is a stored format: a later release must read it.
 *
 * A shard's records are written only by the writer of the owner that they name. To take a shard over, one opens that
 * owner's writer, which fences it, and commits the new owner through it.
 */
import { z } from "zod";
import type { ChangePlace, Transaction } from "./change.ts";
import { Failure, refusal } from "./failure.ts";
import type { LogPoint, Position } from "./position.ts";
import type { Command } from "./signals.ts";
import type { Key, KeyRange } from "./source.ts";
import { qualifiedName, type Shard, type TableDefinition } from "./table.ts";
import type { Microseconds } from "./time.ts";

const FORMAT_VERSION = 1;

const SHARD_PHASES = ["backfill", "catch-up", "streaming", "announced", "dropped"] as const;

/**
 * Beside the phases of a `Target`: an `announced` shard stands before its CREATE TABLE, and a `dropped` one has no
 * table in the source.
 */
export type ShardPhase = (typeof SHARD_PHASES)[number];

export interface ShardRecord {
  shard: Shard;
  /** The `qualifiedName` of each table that it writes to. */
  tables: string[];
  /** Whether the first of those is merged. Absent until a stream has had the shard. */
  merged?: boolean;
  owner: string;
  /** Of the claim. The owner's checkpoint counts for this shard only if it has the same generation and run. */
  generation: number;
  run?: string;
  phase: ShardPhase;
  position: Position;
  watermark: Microseconds;
  /** The generation at which its last copy began. A resync asked for at or before that is done. */
  copiedAt: number;
  /** A hash of where its rows go and of the transforms on the way. Rows delivered under another one are stale. */
  shape: string;
  /** A hash of the module that made its rows, or empty. Rows of other code are stale. Release 0.1.0 left it out. */
  code?: string;
  /** The columns that are hidden from its rows, if any are. */
  hidden?: string[];
  /** Its cascades are worked out from rows that are kept at its position, under `recordKeys.kept`. */
  derivesCascades?: true;
  /** In `backfill`. */
  copy?: CopyProgress;
  /** In `catch-up`: the shard is exact once its position contains `at`. `latest` is at or after all its changes. */
  cutover?: { at: LogPoint; latest: Transaction } & Pick<CopyProgress, "seen">;
  /** While a renamed table's rows are written under this name, with the statement's `eventId`. */
  move?: { eventId: string; isEmpty: boolean; isWritten?: boolean };
  /** The columns whose values were within the `Limits` of the latest statement that had any. */
  withinLimits?: { eventId: string; columns: string[] };
  /** In `announced`. */
  like?: Likeness;
  /** When the log created it, if it began there. */
  createdAt?: Microseconds;
  /** Where it began with no copy, if the source's other tables had begun before: that may be after its first rows. */
  adoptedLate?: LogPoint;
  /** After a `replay`: the changes before this place had been delivered already. */
  replayedBefore?: ChangePlace;
  /** No longer in the pipeline. It goes on from its position if it comes back. */
  retired?: boolean;
}

export interface CopyProgress {
  transaction: Transaction;
  /** Begun, less the rows that are committed. */
  ranges: KeyRange[];
  /** The keys above this are in no range yet. Absent when there are none. */
  unplanned?: { after: Key | null };
  rows: number;
  /** Holds all that its reads have seen. If the log loses it, the copy has rows that the source no longer has. */
  seen?: Position;
}

export interface Checkpoint {
  generation: number;
  /** Tells one start of the owner's stream from the others of its generation. */
  run?: string;
  /** Absent until the owner has read some log. */
  position?: Position;
  watermark: Microseconds;
}

/** Of a merged table. Written only by the owner that has the record's key as its name. */
export interface LayoutRecord {
  /** What the table in the sink has. */
  definition: TableDefinition;
  /** The shards, by `shardName`, grouped by the columns that they need. One that is changing is in two groups. */
  groups: { definition: TableDefinition; shards: string[] }[];
  /** By `shardName`: the other key that a shard has stopped for, until every shard has come to it. */
  awaitedKeys?: Record<string, string[]>;
  /** The columns that an approved conflict made text or bytes. */
  textColumns?: string[];
}

/** Every shard that a merged table waits for, by `shardName`, begun or not. */
export interface ShardListRecord {
  shards: string[];
}

/** A selected table that a stream saw appear, and that has no record yet. */
export interface CreatedRecord {
  shard: Shard;
  /** Just before the statement that gave it its name. Absent if the log cannot say with which rows. */
  position?: Position;
  /** It is a selected table under a new name, so `position` only serves a sink that can move rows. */
  isRenamed?: boolean;
  like?: Likeness;
}

/** What a CREATE TABLE … LIKE made, for a stream that does not follow `model`. */
export interface Likeness {
  eventId: string;
  model: Shard;
  definition: TableDefinition;
}

/** One page of what operators have asked for. */
export interface RequestsRecord {
  commands: Command[];
}

/** Edits of a shard's kept rows. Their packed bytes are in the record as base64, or in blobs. */
export interface PageRecord {
  bytes: number;
  deadBytes: number;
  inline?: string;
  blobs?: string[];
}

export interface AuditRecord {
  transaction: Transaction;
  position: LogPoint;
  schema: string;
  statement: string;
  /** The followed table that this entry is about, by `qualifiedName`. */
  table?: string;
  /** A `DdlAction`, or `OTHER_DDL`. */
  action: string;
  outcome: string;
}

const segment = (text: string): string => text.replaceAll("%", "%25").replaceAll("/", "%2F");
const shardPath = (shard: Shard): string => `${segment(shard.source)}/${segment(qualifiedName(shard))}/`;

/** Each key is a prefix of no other, and each function of fewer arguments gives the prefix of its family. */
export const recordKeys = {
  shards: (source?: string) => (source === undefined ? "shard/" : `shard/${segment(source)}/`),
  shard: (shard: Shard) => `shard/${shardPath(shard)}`,
  definitions: (source: string) => `definition/${segment(source)}/`,
  definition: (shard: Shard) => `definition/${shardPath(shard)}`,
  kept: (shard: Shard) => `kept/${shardPath(shard)}`,
  keptFamily: (shard: Shard) => `kept/${shardPath(shard)}family/`,
  keptPage: (shard: Shard, page: number) => `kept/${shardPath(shard)}${String(page).padStart(9, "0")}/`,
  blob: (id: string) => `blob/${id}/`,
  allCreated: () => "created/",
  created: (shard: Shard) => `created/${shardPath(shard)}`,
  allRequests: () => "requests/",
  requests: (page: number) => `requests/${String(page).padStart(4, "0")}/`,
  checkpoints: () => "checkpoint/",
  checkpoint: (owner: string) => `checkpoint/${segment(owner)}/`,
  layouts: () => "layout/",
  layout: (table: string) => `layout/${segment(table)}/`,
  shardLists: () => "roster/",
  shardList: (table: string) => `roster/${segment(table)}/`,
  allClearValues: () => "clear/",
  clearValues: (table: string) => `clear/${segment(table)}/`,
  audits: () => "audit/",
  audit: ({ source, eventId }: Transaction, table?: string) =>
    `audit/${segment(source)}/${segment(eventId)}/${table === undefined ? "" : `${segment(table)}/`}`,
};

export const encodeRecord = (record: object): string => JSON.stringify({ version: FORMAT_VERSION, ...record });

const position = z.looseObject({ resume: z.string(), through: z.string() });
const tableName = { schema: z.string(), table: z.string() };
const definition = z.looseObject({ ...tableName, columns: z.array(z.looseObject({ name: z.string() })) });

export function decoder<Stored>(essentials: z.ZodType): (key: string, text: string) => Stored {
  return (key, text) => {
    let parsed: unknown;
    try {
      parsed = JSON.parse(text);
    } catch {
      throw damaged(key);
    }
    const { version, ...record } = (parsed ?? {}) as { version?: unknown };
    if (typeof version === "number" && version > FORMAT_VERSION) {
      throw new Failure({
        kind: "retry",
        message: `The sink's record ${key} has format ${version}, and this release reads up to ${FORMAT_VERSION}.`,
        remedy: "Upgrade this worker.",
      });
    }
    if (version !== FORMAT_VERSION || !essentials.safeParse(record).success) throw damaged(key);
    return record as Stored;
  };
}

const damaged = (key: string): Failure =>
  refusal(
    `The sink's record ${key} is damaged.`,
    "Restore it from a backup and resume, or run `tunnel remove` and `tunnel start` to copy everything again.",
  );

export const decodeShard = decoder<ShardRecord>(
  z.looseObject({
    shard: z.looseObject({ source: z.string(), ...tableName }),
    tables: z.array(z.string()),
    owner: z.string(),
    generation: z.number(),
    phase: z.enum(SHARD_PHASES),
    position,
    watermark: z.number(),
    copiedAt: z.number(),
  }),
);
export const decodeCheckpoint = decoder<Checkpoint>(
  z.looseObject({ generation: z.number(), position: position.optional(), watermark: z.number() }),
);
export const decodeDefinition = decoder<TableDefinition>(definition);
export const decodeFamily = decoder<{ packed: string }>(z.looseObject({ packed: z.string() }));
export const decodePage = decoder<PageRecord>(z.looseObject({ bytes: z.number(), deadBytes: z.number() }));
export const decodeBlob = decoder<{ bytes: string }>(z.looseObject({ bytes: z.string() }));
export const decodeLayout = decoder<LayoutRecord>(z.looseObject({ definition, groups: z.array(z.unknown()) }));
export const decodeShardList = decoder<ShardListRecord>(z.looseObject({ shards: z.array(z.string()) }));
export const decodeCreated = decoder<CreatedRecord>(
  z.looseObject({ shard: z.looseObject(tableName), position: position.optional() }),
);
export const decodeRequests = decoder<RequestsRecord>(z.looseObject({ commands: z.array(z.looseObject({})) }));
export const decodeAudit = decoder<AuditRecord>(
  z.looseObject({
    transaction: z.looseObject({ source: z.string(), eventId: z.string(), seqno: z.string(), time: z.number() }),
    statement: z.string(),
  }),
);
