import pLimit, { type LimitFunction } from "p-limit";
import type { Microseconds } from "../../../schemas/time.ts";
import { parquetName } from "../names.ts";
import { ParquetFile } from "../parquet/file.ts";
import { partitionAt, zoneOf } from "../partitions.ts";
import type { Contents } from "../storage/contents.ts";
import type { Lease, Store } from "../store.ts";
import type { CommitTimes } from "./commit-times.ts";
import { FILE_BYTES, FileBuffer, type FileKind, minuteOf } from "./file-buffer.ts";
import type { StagedFile } from "./publication.ts";

/** The most that one writer holds in open files. */
const OPEN_BYTES = 2 * FILE_BYTES;
/** And in those on their way. HDFS often waits 400 ms to close a file, so several must overlap. */
const SENDING_BYTES = 4 * FILE_BYTES;
/** Thousands of files may be open, so they are measured only after this much has come. */
const UNMEASURED_BYTES = 2 ** 19;

export interface Staged {
  folder: string;
  files: { file: StagedFile; form: number; contents: Required<Contents> }[];
  /** By table and shard. */
  times: Map<string, CommitTimes>;
}

/**
 * The files of one writer's next commit: one open for each table and partition, sent in the background when large.
 * A file ends only where a transaction does, so whoever reads the table's files sees no part of one.
 */
export class Staging {
  /** For the files that are opened next. */
  skipsHours = false;
  private readonly open = new Map<string, FileBuffer>();
  private readonly uploads = new Set<Promise<void>>();
  private readonly sending: LimitFunction;
  private staged: Staged;
  private unmeasuredBytes = 0;
  private sendingBytes = 0;
  private fileCount = 0;
  private failure?: { error: unknown };

  constructor(
    private readonly store: Store,
    private readonly lease: Lease,
  ) {
    this.sending = pLimit(store.settings.maxOpenFiles);
    this.staged = this.nothingStaged();
  }

  get times(): Staged["times"] {
    return this.staged.times;
  }

  /** The caller must add a row to it. */
  fileFor(kind: FileKind, time: Microseconds, transaction?: string): FileBuffer {
    const { format, form, fields } = kind.table;
    const clock = zoneOf(format).periodStart(time, format.periodMilliseconds);
    const key = `${clock} ${form} ${fields.length} ${kind.id}`;
    if (this.open.get(key)?.isFull && this.open.get(key)!.transaction !== transaction) this.send(key);
    let buffer = this.open.get(key);
    if (!buffer) {
      const readers = { isHive: this.store.settings.type === "hive", skipsHours: this.skipsHours };
      buffer = new FileBuffer(kind, partitionAt(format, clock), new ParquetFile(fields, readers));
      this.open.set(key, buffer);
    }
    buffer.minute = minuteOf(time);
    return buffer;
  }

  /** Resolves when there is room for another batch. Only the transaction `unfinished` may go on in that. */
  async makeRoom(addedBytes: number, unfinished: string | undefined): Promise<void> {
    if ((this.unmeasuredBytes += addedBytes) >= UNMEASURED_BYTES) await this.freeOpenFiles(unfinished);
    while (this.sendingBytes > SENDING_BYTES) await Promise.race(this.uploads);
    if (this.failure) throw this.failure.error;
  }

  /** Sends all that is open. The result is no longer this object's to clear away. */
  async finish(): Promise<Staged> {
    for (const key of this.open.keys()) this.send(key);
    await Promise.all(this.uploads);
    if (this.failure) throw this.failure.error;
    const { staged } = this;
    this.staged = this.nothingStaged();
    return staged;
  }

  async abandon(reason: unknown): Promise<void> {
    this.failure ??= { error: reason };
    const spilled = Array.from(this.open.values(), (buffer) => buffer.removeSpilled());
    this.open.clear();
    const { folder, files } = this.staged;
    await Promise.all([...this.uploads, ...spilled]);
    if (files.length > 0) await this.store.files.remove(folder);
  }

  /** Those that are full go. If the open files hold too much, so do the largest. */
  private async freeOpenFiles(unfinished: string | undefined): Promise<void> {
    this.unmeasuredBytes = 0;
    for (const buffer of this.open.values()) buffer.pack();
    const measured = Array.from(this.open, ([key, buffer]) => ({ key, buffer, bytes: buffer.heldBytes }));
    const openBytes = measured.reduce((sum, { bytes }) => sum + bytes, 0);
    let excess = openBytes > OPEN_BYTES ? openBytes - OPEN_BYTES / 2 : 0;
    if (excess > 0) measured.sort((first, second) => second.bytes - first.bytes);
    for (const { key, buffer, bytes } of measured) {
      if (this.failure) return;
      if (unfinished !== undefined && buffer.transaction === unfinished) {
        if (excess > 0) await buffer.spill(this.store.duckdb.scratch);
      } else if (excess > 0 || buffer.isFull) this.send(key);
      excess -= bytes;
    }
  }

  private send(key: string): void {
    const buffer = this.open.get(key)!;
    const { folder, files } = this.staged;
    buffer.sealed = true;
    this.open.delete(key);
    const [place, number] = [files.length++, this.fileCount++];
    const write = async () => {
      if (this.failure) return;
      const [{ id, table }, { content, contents, rows }] = [buffer.kind, buffer.finish()];
      const name = parquetName(`f${table.form}-${this.lease.token}`, number, { rows });
      // As a draft, since `beginPublication` writes beside it.
      await this.store.files.write(`${folder}/${name}`, content, true);
      files[place] = { file: { table: id, name, ...buffer.partition }, form: table.form, contents };
    };
    // What waits on disk counts too, so that it cannot pile up there.
    const bytes = Math.max(buffer.heldBytes, buffer.parquet.bytes);
    this.sendingBytes += bytes;
    const upload: Promise<void> = this.sending(write)
      .finally(() => buffer.removeSpilled())
      .catch((error: unknown) => void (this.failure ??= { error }))
      .finally(() => {
        this.sendingBytes -= bytes;
        this.uploads.delete(upload);
      });
    this.uploads.add(upload);
  }

  private nothingStaged(): Staged {
    return { folder: this.lease.newStagingFolder(), files: [], times: new Map() };
  }
}
