import { Cells } from "../../schemas/cells.ts";
import { ChangeBatch, DELETE, INSERT, NO_IMAGE } from "../../schemas/change.ts";
import { keepsPast } from "../../schemas/keeping.ts";
import type { Target } from "../../schemas/sink.ts";
import { copyOwner, idleOwner, shardEntry, withClaim } from "../claim.ts";
import type { Comparison } from "./compare.ts";
import { type Reading, readRecord } from "./reading.ts";

const MOST_HELD_BYTES = 64 * 1024 * 1024;

/** Keeps the stream from the shard for the time of `work`. */
export type Hold = (work: () => Promise<void>) => Promise<void>;

/**
 * Reads the ranges with differences again, and writes the rows that differ. Gives the number of ranges, or undefined
 * when only a resync will do.
 *
 * The shard is claimed as a copy claims it, so its position stands still and a late attempt is fenced. A key that the log
 * has named since the comparison is left to the stream. Any other has the same value at the shard's position as in the
 * read, so the table is exact at that position, unique indexes included.
 */
export async function repairRanges(comparison: Comparison, hold: Hold): Promise<number | undefined> {
  const { reading, differences } = comparison;
  const { route, fingerprints } = reading;
  const isKeyed = [reading, ...fingerprints.targets].every(({ definition }) => definition.key.length > 0);
  // The rows that are kept for cascades have drifted too, and only a copy renews them.
  if (reading.record.derivesCascades) return undefined;
  if (!route.sink.takesRepairs || !isKeyed || !differences.isComplete) return undefined;

  const numbers = new Set([...differences.byKey.values()].flatMap(({ range }) => range ?? []));
  const rows = new KeyedRows();
  for (const key of differences.byKey.keys()) rows.starts.set(key, NO_IMAGE);
  await reading.readSource(
    (batch) => rows.add(reading, batch, (key) => rows.starts.has(key) && rows.cells.byteLength <= MOST_HELD_BYTES),
    [...numbers].map((number) => ({ ...comparison.ranges[number] })),
  );
  if (rows.cells.byteLength > MOST_HELD_BYTES) return undefined;

  const leaveChangedKeys = () =>
    reading.readLog((batch) => fingerprints.forEachImage(batch, (key) => rows.starts.delete(key)));
  // Most of the log is read before the hold, to keep that short.
  await leaveChangedKeys();
  await hold(() => writeAtRest(reading, () => leaveChangedKeys().then(() => rows.asRepairs(reading))));
  return numbers.size;
}

/** `changes` is called once the shard's position stands still. */
export async function writeAtRest(
  { route, record: opened, signal }: Reading,
  changes: () => Promise<ChangeBatch<Target>>,
): Promise<void> {
  const { shard } = opened;
  const { generation } = (await readRecord(route, shard)) ?? opened;
  await withClaim(route, { owner: copyOwner(shard), generation, shards: [shard] }, signal, async (writer, [record]) => {
    await writer.write(await changes());
    await writer.commit(new Map([shardEntry({ ...record, owner: idleOwner(shard.source) })]));
  });
}

/** The right row of each of some keys. */
export class KeyedRows {
  readonly cells = new Cells();
  /** By key: the row's first cell, or `NO_IMAGE` where there should be none. */
  readonly starts = new Map<string, number>();

  add({ fingerprints }: Reading, batch: ChangeBatch<Target>, isWanted = (_key: string) => true): void {
    fingerprints.forEachImage(batch, (key, start) => {
      if (!isWanted(key)) return;
      const { columns } = fingerprints.parse(key).target.definition;
      this.starts.set(key, this.cells.addRow(batch.cells, start, columns.length));
    });
  }

  asRepairs(reading: Reading): ChangeBatch<Target> {
    const { cells } = this;
    const batch = new ChangeBatch<Target>(cells);
    batch.enter(reading.start.transaction);
    for (const [key, row] of this.starts) {
      const { target, values } = reading.fingerprints.parse(key);
      const { columns, indexes, keeping } = target.definition;
      // One wrong row may hold the unique value that another is to get.
      if (row === NO_IMAGE || (indexes.some(({ kind }) => kind === "unique") && !keepsPast(keeping))) {
        batch.add(DELETE, batch.tableIndex(target), 0, cells.count, NO_IMAGE);
        for (const { name } of columns) cells.addValue(values.get(name) ?? null);
      }
      if (row !== NO_IMAGE) batch.add(INSERT, batch.tableIndex(target), 0, NO_IMAGE, row);
    }
    return batch;
  }
}
