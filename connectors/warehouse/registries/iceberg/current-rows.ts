/**
 * A stored table of current rows has three parts: a large base, the positions of its rows that are gone, and a tail of
 * the rows that came since. Each commit writes the two small parts anew, and folds them into the base once they have
 * grown. So a scan never meets more than that, however many commits there were. Even one deleted position more than
 * doubles the cost of PyIceberg's scan, so the chore `fold` does not wait for them to grow.
 */
import { nowInMicroseconds } from "../../../../schemas/time.ts";
import type { Day } from "../../../../schemas/warehouse.ts";
import { bookkeepingField, type DailyTable, dataFields, type Field } from "../../catalog.ts";
import { DuckdbDialect, FILE, fileNumber } from "../../engines/duckdb-dialect.ts";
import type { ParquetOrder } from "../../engines/duckdb.ts";
import { lostChanges } from "../../failures.ts";
import { pendingHidings } from "../../history/hiding.ts";
import { renewedTimeline } from "../../history/renew.ts";
import { refuseDamage } from "../../integrity/damage.ts";
import { folderOf, shortHash } from "../../names.ts";
import { dayFolder, type DayRange } from "../../partitions.ts";
import { baseAt } from "../../read/base.ts";
import { bookkeepingAlias, dayRows, foldersIn } from "../../read/changes-query.ts";
import { currentShape, hasCurrentTable } from "../../read/current-view.ts";
import { hiddenState, stateFrom } from "../../read/state.ts";
import { END_OF_TIME, type Timeline, wasRewrittenSince } from "../../read/timeline.ts";
import { readText, writeText } from "../../storage/files.ts";
import type { Store } from "../../store.ts";
import { currentTable } from "../../tables.ts";
import { alias, exactRows, exactSlots, type Shape, subquery, typedRows, unionAll } from "../../typing.ts";
import { type IcebergShape, type IcebergTable, uriOf } from "./table.ts";

/** A base of fewer rows is simply written again. */
const SMALL_BASE = 10_000;
/** The most rows in the small parts: as a share of the base's, and at all. */
const [SMALL_SHARE, MOST_SMALL_ROWS] = [1 / 16, 500_000];

const DELETE_FIELDS = [
  { name: "file_path", id: 2147483546 },
  { name: "pos", id: 2147483545 },
];

/** In a snapshot's summary: the folders of its parts, and of its `Progress`. */
const [BASE, LATEST] = ["tunnel.base", "tunnel.latest"];

interface Part {
  folder: string;
  rows: number;
}

/** What a snapshot holds. It is written before the snapshot that names it. */
interface Progress {
  /** Of all but new changes that decides the table's rows. With another, they are made anew. */
  signature: string;
  /** By day: it holds the changes in the files below this number. */
  numbered: Record<Day, number>;
  base: Part;
  tail?: Part;
  deletes?: Part;
}

/** Reads just the changes that were committed between two catalogs, whatever has been added since. */
class Between extends DuckdbDialect {
  constructor(
    private readonly plain: DuckdbDialect,
    private readonly timeline: Timeline,
    private readonly from: Progress["numbered"] = {},
  ) {
    super(plain.base);
  }

  override days(table: DailyTable, range: DayRange, folders: string[]): string {
    const field = table.fields.find(({ holds }) => holds === "file number");
    if (!field) return this.plain.days(table, range, folders);
    const parts = [...this.timeline.days].flatMap(([day, entry]) => {
      const [folder, first] = [dayFolder(table, day, entry), this.from[day] ?? 0];
      if (!folders.includes(folder) || first >= entry.numbered) return [];
      const number = `COALESCE(${this.name(field.name)}, ${fileNumber(FILE)})`;
      return `SELECT * FROM ${this.plain.days(table, range, [folder])}
WHERE ${fileNumber(FILE)} >= ${first} AND ${number} >= ${first} AND ${number} < ${entry.numbered}`;
    });
    return parts.length > 0 ? `(${unionAll(parts)})` : this.plain.days(table, range, []);
  }
}

/** False if another commit came first. */
export async function tryShowCurrentRows(
  store: Store,
  id: string,
  open: (shape: IcebergShape) => Promise<IcebergTable>,
  folds: boolean,
): Promise<boolean> {
  const known = await renewedTimeline(store, id);
  if (!hasCurrentTable(store, known)) return true;
  const { table } = known;
  const fields = currentShape(known).map(({ alias: name, field }) => ({ ...field, id: Number(name.slice(1)) + 1 }));
  const opened = await open({ ...currentTable(table), comment: table.comment, fields });
  // Read after the snapshot, so that it is no older than what that holds.
  const builds = await store.buildLog(table).read();
  const timeline = await renewedTimeline(store, id);
  if (JSON.stringify(currentShape(timeline)) !== JSON.stringify(currentShape(known))) return false;
  const update = new Update(store, timeline, opened, fields, folds);
  try {
    return await update.tryCommit(() => baseAt(store, timeline, builds, END_OF_TIME));
  } catch (error) {
    const isOvertaken = (await open({ ...currentTable(table), fields })).nextSequence !== opened.nextSequence;
    if (!isOvertaken && !(await wasRewrittenSince(store, timeline))) throw error;
    return false;
  }
}

const without = (positions?: string): string => (positions ? ` ANTI JOIN ${positions} d USING (file_path, pos)` : "");

type Parts = Pick<Progress, "base" | "tail" | "deletes">;
type FindBase = () => ReturnType<typeof baseAt>;

/** The making of one snapshot. */
class Update {
  private readonly shape: Shape;
  private readonly runs;
  private readonly root: string;
  private readonly folder: string;

  constructor(
    private readonly store: Store,
    private readonly timeline: Timeline,
    private readonly opened: IcebergTable,
    private readonly fields: (Field & { id: number })[],
    private readonly folds: boolean,
  ) {
    this.shape = currentShape(timeline);
    this.runs = timeline.runsAt(END_OF_TIME);
    this.root = `${folderOf(currentTable(timeline.table))}/data`;
    this.folder = `${this.root}/${opened.nextSequence}-${crypto.randomUUID().slice(0, 8)}`;
  }

  async tryCommit(findBase: FindBase): Promise<boolean> {
    const [{ store, timeline, opened, folder, runs }, { files }] = [this, this.store];
    const { id, table, catalog } = timeline;
    const hidings = pendingHidings(store, catalog, id).map(({ field, epochs, veil }) => [field, epochs, veil]);
    const past = shortHash(JSON.stringify([table.form, table.revised]));
    const signature =
      past + shortHash(JSON.stringify([runs.map((run) => run.map((epoch) => epoch.id)), this.fields, hidings]));
    const numbered = Object.fromEntries(Array.from(timeline.days, ([day, entry]) => [day, entry.numbered]));

    const latest = opened.ownSnapshot?.summary[LATEST];
    const text = latest && (await readText(files, `${this.root}/${latest}/_progress.json`));
    const earlier = text ? (JSON.parse(text) as Progress) : undefined;
    const days = Object.keys({ ...earlier?.numbered, ...numbered })
      .filter((day) => earlier?.numbered[day] !== numbered[day])
      .sort();
    if (earlier?.signature === signature && days.length === 0 && !(this.folds && earlier.deletes?.rows)) return true;
    const isBehind = days.every(
      (day) => (earlier?.numbered[day] ?? 0) < numbered[day] && timeline.days.get(day)!.lostThroughEpoch === undefined,
    );
    const canFollow = earlier?.signature === signature && isBehind && this.identity() && (await this.isWhole(earlier));
    let parts: Parts;
    if (!canFollow) parts = await this.rebuild(findBase);
    else if (days.length === 0) parts = await this.fold(earlier);
    else parts = await this.follow(earlier, { from: days[0], through: days.at(-1) });
    if (await wasRewrittenSince(store, timeline)) return false;

    const progress: Progress = { signature, numbered, ...parts };
    await writeText(files, `${folder}/_progress.json`, JSON.stringify(progress));
    const filesOf = async (part?: Part) => (part ? opened.filesIn(part.folder) : []);
    const groups = new Map([
      ["rows", { files: [...(await filesOf(parts.base)), ...(await filesOf(parts.tail))] }],
      ["deletes", { files: await filesOf(parts.deletes), holdsDeletes: true }],
    ]);
    const nameOf = (path: string) => path.slice(this.root.length + 1).split("/")[0];
    const through = new Date(Math.min(timeline.watermark ?? 0, nowInMicroseconds()) / 1000).toISOString();
    const summary = { [BASE]: nameOf(parts.base.folder), [LATEST]: nameOf(folder), "tunnel.watermark": through };
    // Earlier snapshots may show what has just been erased or hidden.
    const forgetsPast = !earlier?.signature.startsWith(past);
    const [sequence, before] = [opened.nextSequence, opened.ownSnapshots.length];
    if (!(await opened.tryCommit({ groups, isWhole: true, summary, forgetsPast }))) return false;

    if (opened.ownSnapshots.length > before && !forgetsPast) return true;
    const inUse = new Set(opened.ownSnapshots.flatMap(({ summary }) => [summary[BASE], summary[LATEST]]));
    for (const name of (await files.list(this.root)) ?? [])
      if (Number.parseInt(name) <= sequence && !inUse.has(name)) await files.remove(`${this.root}/${name}`);
    return true;
  }

  /** The aliases that tell rows apart, or undefined while shards disagree on them. */
  private identity(): { columns: string[]; isKey: boolean } | undefined {
    const { table } = this.timeline;
    const keys = this.lastEpochs().map(({ layout }) => table.layouts[layout].key.toSorted());
    if (new Set(keys.map(String)).size !== 1) return undefined;
    const fields = [...(keys[0].length > 0 ? keys[0] : dataFields(table)), bookkeepingField(table, "shard")];
    const columns = fields.map(alias).filter((name) => this.shape.some((slot) => slot.alias === name));
    return { columns, isKey: keys[0].length > 0 };
  }

  private lastEpochs() {
    return this.runs.map((run) => run.at(-1)!).filter(({ start }) => start !== "gone");
  }

  private async isWhole({ base, tail, deletes }: Progress): Promise<boolean> {
    for (const { folder, rows } of [base, tail, deletes].flatMap((part) => part ?? []))
      if ((await this.opened.filesIn(folder)).reduce((sum, file) => sum + file.rows, 0) !== rows) return false;
    return true;
  }

  private async rebuild(findBase: FindBase): Promise<Parts> {
    const [{ store, timeline, runs }, base] = [this, await findBase()];
    const state = await stateFrom(store, timeline, runs, END_OF_TIME, base);
    if (!state) throw lostChanges(store, timeline.id);
    const { sql } = hiddenState(store, timeline, runs, END_OF_TIME, base, new Between(store.duckdb.dialect, timeline));
    const written = await this.writeRows("base", sql, state.folders!);
    await state.check();
    return { base: written };
  }

  private async fold({ base, tail, deletes }: Parts): Promise<Parts> {
    const sql = unionAll([base, tail!].map((part) => this.staying(part, this.positionsIn(deletes!))));
    return { base: await this.writeRows("base", sql, [base.folder, tail!.folder, deletes!.folder]) };
  }

  private async follow(earlier: Progress, range: DayRange): Promise<Parts> {
    const [{ store, timeline, list }, { duckdb }] = [this, this.store];
    const [{ dialect }, { id, table, catalog }, { base, tail, deletes }] = [duckdb, timeline, earlier];
    const { columns, isKey } = this.identity()!;
    const identity = columns.join(", ");
    const [action, epoch, seqno, row] = (["action", "epoch", "seqno", "row"] as const).map((name) =>
      bookkeepingAlias(table, name),
    );
    await refuseDamage(store, id, range, "sizes");
    const folders = [...foldersIn(catalog, id, range), ...[base, tail, deletes].flatMap((part) => part?.folder ?? [])];

    const changes = subquery(
      `SELECT *, if(${action} = 'D', -1, 1) AS weight FROM (${dayRows(new Between(dialect, timeline, earlier.numbered), catalog, id, range)})
WHERE ${action} <> 'T' AND ${epoch} IN (${this.lastEpochs()
        .map((each) => each.id)
        .join(", ")})`,
      "c",
    );
    // With a key, its last change replaces the row. Without one, equal rows come and go by their number.
    const leaving = `SELECT ${identity}, ${isKey ? "1" : "-SUM(weight)"} AS copies FROM ${changes} GROUP BY ${identity}`;
    const coming = isKey
      ? `SELECT ${list} FROM ${changes}
QUALIFY row_number() OVER (PARTITION BY ${identity} ORDER BY ${seqno} DESC, ${row} DESC, weight DESC) = 1 AND weight = 1`
      : `SELECT ${list} FROM ${changes} QUALIFY row_number() OVER (PARTITION BY ${identity}) <= SUM(weight) OVER (PARTITION BY ${identity})`;

    const deleted = deletes && this.positionsIn(deletes);
    const matches = [base, tail].flatMap((part) => {
      const isSame = columns.map((name) => `r.${name} ${isKey ? "=" : "IS NOT DISTINCT FROM"} l.${name}`).join(" AND ");
      return part ? `SELECT r.*, copies FROM (${this.stored(part)}) r JOIN (${leaving}) l ON ${isSame}` : [];
    });
    const dropped = `SELECT file_path, pos FROM (${unionAll(matches)}) m${without(deleted)}
QUALIFY row_number() OVER (PARTITION BY ${identity}) <= copies`;

    const order = { fields: DELETE_FIELDS, isOneFile: true };
    return duckdb.withParquet({ sql: dropped, folders }, order, async ([positions]) => {
      const gone = `(${unionAll([`read_parquet(${dialect.file(positions.path)})`, ...(deleted ? [deleted] : [])].map((each) => `SELECT file_path, pos FROM ${each}`))})`;
      const staying = (part?: Part) => (part ? [this.staying(part, gone)] : []);
      const smallRows = (tail?.rows ?? 0) + (deletes?.rows ?? 0) + positions.rows;
      const haveGrown = smallRows > Math.min(base.rows * SMALL_SHARE, MOST_SMALL_ROWS);
      if (base.rows < SMALL_BASE || haveGrown || (this.folds && positions.rows + (deletes?.rows ?? 0) > 0))
        return { base: await this.writeRows("base", unionAll([...staying(base), ...staying(tail), coming]), folders) };

      const inBase = `starts_with(file_path, ${dialect.text(uriOf(store.files, `${base.folder}/`))})`;
      const sql = `SELECT * FROM ${gone} WHERE ${inBase}`;
      return {
        base,
        tail: await this.writeRows("tail", unionAll([...staying(tail), coming]), folders),
        deletes: await this.write("deletes", sql, folders, { ...order, isSorted: true }),
      };
    });
  }

  private get list(): string {
    return exactSlots(this.shape)
      .map((slot) => slot.alias)
      .join(", ");
  }

  private positionsIn({ folder }: Part): string {
    return `read_parquet(${this.store.duckdb.dialect.pattern(folder, "*.parquet")}, hive_partitioning = false)`;
  }

  private staying(part: Part, gone: string): string {
    return `SELECT ${this.list} FROM (${this.stored(part)}) r${without(gone)}`;
  }

  /** A part's exact rows, each with its `file_path` and `pos`. */
  private stored({ folder }: Part): string {
    const { dialect } = this.store.duckdb;
    const fields = this.fields.map((field) => ({ ...field, name: `c${field.id}` }));
    const place: Field[] = [
      { name: "file_path", type: "STRING" },
      { name: "pos", type: "BIGINT" },
    ];
    const uri = `${dialect.text(uriOf(this.store.files, `${folder}/`))} || parse_filename(${FILE})`;
    const relation = `(SELECT *, ${uri} AS file_path, file_row_number AS pos FROM ${dialect.parquet([dialect.pattern(folder, "*.parquet")], fields)})`;
    return exactRows(
      dialect,
      relation,
      [...fields, ...place],
      [...this.shape, ...place.map((field) => ({ alias: field.name, field }))],
    );
  }

  private writeRows(name: string, sql: string, folders: string[]): Promise<Part> {
    return this.write(name, typedRows(this.store.duckdb.dialect, sql, this.shape), folders, { fields: this.fields });
  }

  private async write(name: string, sql: string, folders: string[], order: ParquetOrder): Promise<Part> {
    const folder = `${this.folder}/${name}`;
    return { folder, rows: await this.store.duckdb.writeParquet(folder, name, { sql, folders }, order) };
  }
}
