import type { IcebergSettings } from "../../../../schemas/config/warehouse.ts";
import type { Day } from "../../../../schemas/warehouse.ts";
import type { DailyTable, SqlTable } from "../../catalog.ts";
import { type LocalParquet, send } from "../../engines/duckdb.ts";
import { HiveDialect } from "../../engines/hive-dialect.ts";
import { folderOf, parquetName } from "../../names.ts";
import { DAY_COLUMN, type Partition, spellDay } from "../../partitions.ts";
import type { Files } from "../../storage/files.ts";
import type { Store } from "../../store.ts";
import type { ColumnarTable, Committed, Registry } from "../registry.ts";
import { tryShowCurrentRows } from "./current-rows.ts";
import type { Group } from "./manifests.ts";
import { RestCatalog } from "./rest-catalog.ts";
import { type IcebergShape, IcebergTable, uriOf } from "./table.ts";

/** Shows the warehouse's files as Iceberg tables. The journal stays the one record of what is committed. */
export class IcebergRegistry implements Registry {
  readonly sparesReplacedFiles = true;
  readonly storesCurrentRows = true;
  private readonly catalog: RestCatalog;

  constructor(
    settings: IcebergSettings,
    private readonly files: Files,
  ) {
    this.catalog = new RestCatalog(settings, files);
  }

  ping(): Promise<void> {
    return this.catalog.ping();
  }

  /** As Spark would spell them. */
  statements(table: DailyTable): string[] {
    const spark = new HiveDialect("");
    const columns = spark
      .columns([...table.fields, { name: DAY_COLUMN, type: "STRING" }])
      .replace(/` TIMESTAMP\b/g, "$&_NTZ");
    const location = spark.text(uriOf(this.files, folderOf(table)));
    return [
      `CREATE TABLE ${spark.table(table)} ${columns}\nUSING iceberg PARTITIONED BY (${DAY_COLUMN})\nLOCATION ${location}`,
    ];
  }

  async reserve(table: DailyTable): Promise<void> {
    await this.open({ ...table, isPartitioned: true });
  }

  define(committed: Committed): Promise<void> {
    return this.showDays(committed);
  }

  showPartitions(committed: Committed, partitions: Partition[]): Promise<void> {
    return this.showDays(committed, [...new Set(partitions.map(({ day }) => day))]);
  }

  async showDays({ table, days: allDays, folderOf, isLatest }: Committed, days?: Day[]): Promise<void> {
    for (;;) {
      const opened = await this.open({ ...table, isPartitioned: true });
      const isWhole = !days || !opened.ownSnapshot;
      const folders = (isWhole ? allDays() : days).map((day) => [spellDay(table.format, day), folderOf(day)] as const);
      const groups = await partitionGroups(opened, folders);
      if (!(await isLatest()) || (await opened.tryCommit({ groups, isWhole }))) return;
    }
  }

  async shownPartitions(): Promise<undefined> {}

  async showDatasets(table: ColumnarTable, changed: string[]): Promise<void> {
    for (;;) {
      const opened = await this.open({ ...table, isPartitioned: "partitions" in table });
      if ("dataset" in table) {
        const groups = new Map([["rows", { files: await opened.filesIn(table.dataset.folder) }]]);
        if (await opened.tryCommit({ groups, isWhole: true })) return;
        continue;
      }
      const shown = await opened.groupNames();
      const due = [...new Set([...shown, ...table.partitions.keys()])].filter(
        (dt) => changed.includes(dt) || shown.includes(dt) !== table.partitions.has(dt),
      );
      const groups = await partitionGroups(
        opened,
        due.map((dt) => [dt, table.partitions.get(dt)?.folder]),
      );
      if (await opened.tryCommit({ groups, isWhole: false })) return;
    }
  }

  /** The part's last file stays, for queries that began on it. */
  async showPart(table: SqlTable, part: string, file: LocalParquet): Promise<void> {
    const [{ files }, folder] = [this, `${folderOf(table)}/data/${part}`];
    const earlier = [...(await files.sizes(folder)).keys()].sort();
    const path = `${folder}/${parquetName(String(Date.now()), process.pid, file)}`;
    const { bytes } = await send(files, file, path);
    const groups = new Map([[part, { files: [{ uri: uriOf(files, path), rows: file.rows, bytes }] }]]);
    while (!(await (await this.open(table)).tryCommit({ groups, isWhole: false })));
    for (const name of earlier.slice(0, -1)) await files.remove(`${folder}/${name}`);
  }

  async showCurrent(store: Store, id: string): Promise<void> {
    while (!(await this.tryShow(store, id, false)));
  }

  tryFoldCurrent(store: Store, id: string): Promise<boolean> {
    return this.tryShow(store, id, true);
  }

  private tryShow(store: Store, id: string, folds: boolean): Promise<boolean> {
    return store.inTurn("show", id, () => tryShowCurrentRows(store, id, (shape) => this.open(shape), folds));
  }

  private open(shape: IcebergShape): Promise<IcebergTable> {
    return IcebergTable.open(this.catalog, this.files, shape);
  }
}

async function partitionGroups(table: IcebergTable, folders: (readonly [string, string | undefined])[]) {
  const groups = new Map<string, Group>();
  for (const [partition, folder] of folders)
    groups.set(partition, { partition, files: folder ? await table.filesIn(folder) : [] });
  return groups;
}
