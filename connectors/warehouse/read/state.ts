import type { Microseconds } from "../../../schemas/time.ts";
import type { Builds } from "../build/builds.ts";
import { datasetRows, snapshotShape } from "../build/datasets.ts";
import type { Epoch } from "../catalog.ts";
import type { Dataset, Dialect, Query, Row } from "../engines/engine.ts";
import { damagedFolder, ReplacedFiles } from "../failures.ts";
import { type Hiding, hiddenRows, pendingHidings } from "../history/hiding.ts";
import { isWhole } from "../integrity/damage.ts";
import { dayFolderName, spellDay } from "../partitions.ts";
import type { Depth } from "../storage/contents.ts";
import type { Store } from "../store.ts";
import { snapshotTable } from "../tables.ts";
import { fieldsOf } from "../typing.ts";
import { baseAt, checkChanges, isLost, type SnapshotBase } from "./base.ts";
import { foldersRead } from "./changes-query.ts";
import { changesFrom, stateQuery } from "./state-query.ts";
import { type Timeline, wasRewrittenSince } from "./timeline.ts";

/** A query whose files were as they had been committed when it was made. */
export interface State extends Query {
  /** What it hides that the files do not. */
  hidings: Hiding[];
  /** Fails if they no longer are. */
  check(): Promise<void>;
  /** Also fails if a build has replaced some, so that the query may have missed them. */
  confirm(): Promise<void>;
}

/**
 * The rows of these shards at `time`, or undefined if changes that they depend on were lost. The query names only tables
 * that users can see, unless no other snapshot reaches past such a loss.
 */
export async function stateAt(
  store: Store,
  timeline: Timeline,
  runs: Epoch[][],
  time: Microseconds,
): Promise<State | undefined> {
  const builds = await store.buildLog(timeline.table).read();
  const shown = await stateFrom(store, timeline, runs, time, await shownBase(store, timeline, builds, time));
  return shown ?? stateFrom(store, timeline, runs, time, await baseAt(store, timeline, builds, time));
}

export async function stateFrom(
  store: Store,
  timeline: Timeline,
  runs: Epoch[][],
  time: Microseconds,
  base: SnapshotBase | undefined,
): Promise<State | undefined> {
  if (isLost(timeline, runs, time, base)) return undefined;
  const [from, cuts] = [changesFrom(runs, base), base ? [base.cut, time] : [time]];
  const checkTo = (depth: Depth) => checkChanges(store, timeline, from, cuts, depth);
  const isRebuilt = async () =>
    base &&
    (await store.buildLog(timeline.table).read()).days().get(base.day)?.snapshot?.folder !== base.snapshot.folder;
  async function check(): Promise<void> {
    await checkTo("sizes");
    if (base && !(await isWhole(store, base.snapshot, "sizes")) && !(await isRebuilt()))
      throw damagedFolder(store, base.snapshot.folder);
  }
  await checkTo("bytes");
  return {
    ...hiddenState(store, timeline, runs, time, base),
    datasets: base && !base.isShown ? [base.snapshot] : [],
    folders: [...foldersRead(timeline, from, cuts), ...(base ? [base.snapshot.folder] : [])],
    check,
    async confirm() {
      await check();
      if ((await isRebuilt()) || (await wasRewrittenSince(store, timeline))) throw new ReplacedFiles(timeline.id);
    },
  };
}

/** `stateQuery` under the table's present hiding. A query that is `keptIn` a view holds no secret, and masks instead. */
export function hiddenState(
  store: Store,
  timeline: Timeline,
  runs: Epoch[][],
  time: Microseconds,
  base: SnapshotBase | undefined,
  keptIn?: Dialect,
): Pick<State, "sql" | "hidings"> {
  const [{ id, table, catalog }, dialect] = [timeline, keptIn ?? store.engine.dialect];
  const read = new Set(runs.flat().map((epoch) => epoch.id));
  const hidings = pendingHidings(store, catalog, id)
    .filter(({ epochs }) => epochs.some((epoch) => read.has(epoch)))
    .map((hiding): Hiding => (keptIn && hiding.secret ? { ...hiding, veil: [0, 0] } : hiding));
  const sql = stateQuery(dialect, timeline, runs, time, base);
  return { sql: hiddenRows(store, dialect, table, hidings, sql, snapshotShape(table)), hidings };
}

/** A state's rows come only after all its files were read, so the first page is the time to confirm it. */
export async function* confirmedRows(
  store: Store,
  state: State,
  sql: string,
  signal?: AbortSignal,
): AsyncIterable<Row[]> {
  let confirmed: Promise<void> | undefined;
  try {
    for await (const page of store.engine.query({ ...state, sql }, signal)) {
      await (confirmed ??= state.confirm());
      yield page;
    }
  } finally {
    // Also after the engine's error, which says less about a file that has gone.
    await (confirmed ?? state.confirm());
  }
}

/** Engines differ in how they read old files after a rename or a change of type, so such a snapshot is passed over. */
export async function shownBase(
  store: Store,
  timeline: Timeline,
  builds: Builds,
  time: Microseconds,
  { dialect, depth }: { dialect: Dialect; depth: Depth } = { dialect: store.engine.dialect, depth: "bytes" },
): Promise<SnapshotBase | undefined> {
  const [{ registry }, { table }, { shownFields, unshown }] = [store, timeline, builds];
  if (!shownFields) return undefined;
  const partitions = await registry.shownPartitions(snapshotTable(table));
  // The snapshot table changes before that is noted here, but only towards the change table's fields.
  const current = fieldsOf(snapshotShape(table));
  const accepts = (day: string, { fields, form }: Dataset) =>
    form === table.form &&
    !unshown.includes(day) &&
    partitions?.has(dayFolderName(table.format, day)) !== false &&
    fields.every(({ name, type }, index) =>
      [shownFields.at(index), current.at(index)].every((field) => field?.name === name && field.type === type),
    );
  const base = await baseAt(store, timeline, builds, time, accepts, depth);
  if (!base) return undefined;
  const { snapshot, day } = base;
  const shown = { ...snapshotTable(table), fields: snapshot.fields };
  const relation = dialect.snapshot(shown, spellDay(table.format, day), snapshot);
  return {
    ...base,
    isShown: true,
    rows: datasetRows(store, timeline, snapshot, snapshotShape(table), dialect, relation),
  };
}
