import { setMaxListeners } from "node:events";
import pLimit, { type LimitFunction } from "p-limit";
import { Cells } from "../../../schemas/cells.ts";
import { type ChangeBatch, DELETE, INSERT, READ, type Transaction } from "../../../schemas/change.ts";
import { Failure } from "../../../schemas/failure.ts";
import { recordKeys } from "../../../schemas/ledger.ts";
import type { RecordChanges, ShardStep, SinkWriter, Step, Target } from "../../../schemas/sink.ts";
import { nowInMicroseconds } from "../../../schemas/time.ts";
import { keyIndexes, qualifiedName, shardName } from "../../../schemas/table.ts";
import { isCrowded } from "../build/compaction.ts";
import { type BranchSpan, BRANCHES, type Catalog, type ChangeTable, type DailyTable } from "../catalog.ts";
import { joinedSpan, watermarkIn } from "../catalog.ts";
import { CHORES, type Chores } from "../chores.ts";
import { inParallel, unlessAborted } from "../concurrency.ts";
import { transformsOf } from "../history/hiding.ts";
import { enterFile } from "../integrity/inventory.ts";
import { setAsideStrays } from "../integrity/strays.ts";
import { NameTaken, tableNames } from "../names.ts";
import { zoneOf } from "../partitions.ts";
import { claimCurrent } from "../read/current-view.ts";
import type { Lease, Store } from "../store.ts";
import { newBranchTable, newChangeTable, selects } from "../tables.ts";
import type { FileKind } from "./file-buffer.ts";
import { beginPublication, type Publication } from "./publication.ts";
import { RowEncoder } from "./rows.ts";
import { SourceClock } from "./source-clock.ts";
import { type Staged, Staging } from "./staging.ts";
import { applyStep, neverBegun, noteRenames } from "./steps.ts";

const ENDS_ROWS = new Set(["RESET", "TRUNCATE_TABLE", "DROP_TABLE", "RENAME_TABLE"]);

/** About what the bookkeeping fields add to a row. */
const ROW_BYTES = 100;

interface ShardOutput {
  rows: RowEncoder;
  key: number[];
}

/** Stages rows as files. Steps wait for the commit, which applies them to the catalog as it then stands. */
export class WarehouseWriter implements SinkWriter {
  private readonly staging: Staging;
  private outputs = new WeakMap<Target, ShardOutput>();
  private steps: ShardStep[] = [];
  /** The tables and shards that have a waiting step. */
  private readonly stepped = new Set<string>();
  /** With the waiting steps applied, to find out early whether they can be. */
  private preview?: Catalog;
  /** By id: the tables that the next commit creates, unless another writer is first. */
  private readonly newTables = new Map<string, DailyTable>();
  /** New tables are registered side by side. None rejects: the commit throws what they give. */
  private preparations: Promise<unknown>[] = [];
  private readonly preparing: LimitFunction;
  /** By table: what the encoders in `outputs` depend on. */
  private readonly encoded = new Map<string, string>();
  private branches?: FileKind;
  /** By day and source. */
  private readonly spans = new Map<string, { day: string; span: BranchSpan }>();
  /** By table: the last day whose folder was cleared of strays. */
  private readonly clearedDays = new Map<string, string>();
  private readonly closing = new AbortController();

  static async open(store: Store, chores: Chores, owner: string): Promise<WarehouseWriter> {
    const lease = await store.lease(`writer/${owner}`);
    const key = recordKeys.checkpoint(owner);
    const clock = new SourceClock(store, watermarkIn(key, (await store.read()).record(key)) ?? 0);
    chores.begin();
    return new WarehouseWriter(store, chores, lease, clock, key);
  }

  private constructor(
    private readonly store: Store,
    private readonly chores: Chores,
    private readonly lease: Lease,
    private readonly clock: SourceClock,
    private readonly checkpointKey: string,
  ) {
    setMaxListeners(store.settings.maxOpenFiles + 10, this.closing.signal);
    this.staging = new Staging(store, lease);
    this.preparing = pLimit(store.settings.maxOpenFiles);
  }

  write(batch: ChangeBatch<Target>): Promise<void> {
    return this.whileOpen(async () => {
      if (this.steps.length > 0) throw new Error("A commit must follow a step.");
      const { cells, actions, tableIndexes, transactionIndexes, rowNumbers, before, after } = batch;
      const transactions = this.clock.corrected(batch.transactions);
      const outputs = await this.outputsOf(batch.tables);
      this.staging.skipsHours = await this.store.engine.skipsHours();
      for (let change = 0; change < batch.count; change++) {
        const { rows, key } = outputs[tableIndexes[change]];
        const transaction = transactions[transactionIndexes[change]];
        const row = rowNumbers[change];
        const action = actions[change];
        if (action === INSERT) rows.add(transaction, row, "I", false, cells, after[change]);
        else if (action === READ) rows.add(transaction, row, "R", false, cells, after[change]);
        else if (action === DELETE) rows.add(transaction, row, "D", false, cells, before[change]);
        else if (key.length > 0 && !batch.changes(change, key))
          rows.add(transaction, row, "U", false, cells, after[change]);
        else {
          rows.add(transaction, row, "D", true, cells, before[change]);
          rows.add(transaction, row, "I", true, cells, after[change]);
        }
      }
      const branches = transactions.filter(({ xa }) => xa);
      if (branches.length > 0) await this.logBranches(branches);
      const last = batch.count - 1;
      if (last < 0) return;
      const unfinished = actions[last] === READ ? undefined : transactions[transactionIndexes[last]].seqno;
      await this.staging.makeRoom(cells.byteLength + ROW_BYTES * batch.count, unfinished);
    });
  }

  apply(given: Step): Promise<void> {
    return this.whileOpen(async () => {
      // A merged table's fields follow from its shards' own steps.
      if (given.action === "LAYOUT" || given.action === "OTHER_DDL") return;
      const step = { ...given, transaction: this.clock.corrected([given.transaction])[0] };
      const { definition, merged } = step.target;
      const id = qualifiedName(definition);
      const preview = (this.preview ??= await this.store.read());
      try {
        if (!preview.table(id)) {
          const { settings, zone, namedApart } = this.store;
          const table = newChangeTable(settings, zone.name, definition, merged, namedApart.has(id));
          const prepare = () => this.whileOpen(() => this.prepare(id, table));
          this.preparations.push(this.preparing(prepare).catch((error: unknown) => naming(step.target, error)));
          this.newTables.set(id, table);
        }
        const pair = JSON.stringify([id, shardName(step.target.shard)]);
        if (ENDS_ROWS.has(step.action) && !this.stepped.has(pair)) this.writeEndOfRows(preview, step);
        this.stepped.add(pair);
        this.applyTo(preview, step);
      } catch (error) {
        if (step.action === "ALTER_TABLE") await this.lease.commit(async (catalog) => noteRenames(catalog, step));
        throw naming(step.target, error);
      }
      this.steps.push(step);
    });
  }

  commit(records: RecordChanges): Promise<void> {
    return this.whileOpen(async () => {
      for (const failure of await Promise.all(this.preparations)) if (failure) throw failure;
      const staged = await this.staging.finish();
      await this.clearStrays(staged);
      if (staged.files.length > 0 || this.steps.length > 0) await beginPublication(this.store.files, staged.folder);
      const shown = this.clock.believed;
      let [hasChores, areEncodersOutdated] = [false, false];
      await this.lease.commit(async (catalog) => {
        this.closing.signal.throwIfAborted();
        const publication = this.updateCatalog(catalog, staged);
        this.clock.judge(catalog, records, this.checkpointKey);
        for (const [key, text] of records) catalog.setRecord(key, text);
        this.noteTransforms(catalog);
        for (const id of this.tablesToShow(catalog, staged)) {
          catalog.askFor("show", id, shown, this.clock.believed);
          if (this.store.registry.storesCurrentRows) catalog.askFor("fold", id);
        }
        for (const { table, day } of this.store.registry.storesCurrentRows ? (publication?.files ?? []) : [])
          if (isCrowded(catalog.day(table, day))) catalog.askFor("merge", table);
        hasChores = CHORES.some((chore) => catalog.due(chore).size > 0);
        areEncodersOutdated = staged.files.some(
          ({ file }) =>
            file.table !== BRANCHES && this.encoded.get(file.table) !== encoding(catalog.table(file.table)!),
        );
        return publication;
      });
      if (hasChores) this.chores.begin();
      if (this.steps.length > 0 || areEncodersOutdated) {
        this.outputs = new WeakMap();
        this.encoded.clear();
      }
      this.steps = [];
      this.stepped.clear();
      this.preparations = [];
      this.preview = undefined;
      this.newTables.clear();
      this.spans.clear();
    });
  }

  async close(): Promise<void> {
    this.closing.abort(new Error("The warehouse's writer was closed."));
    // Not awaited, as HDFS may be down. What stays behind goes when the owner is next opened.
    this.staging.abandon(this.closing.signal.reason).catch(() => {});
  }

  /** Before this writer first adds to a day, since its new files take the numbers that strays have. */
  private async clearStrays({ files }: Staged): Promise<void> {
    const { store, clearedDays } = this;
    const due = new Map(
      files.flatMap(({ file }) =>
        clearedDays.get(file.table) === file.day ? [] : [[file.day + file.table, file] as const],
      ),
    );
    if (due.size === 0) return;
    const catalog = await store.read();
    await inParallel(due.values(), store.settings.maxOpenFiles, async ({ table, day }) => {
      await setAsideStrays(store, table, catalog.table<DailyTable>(table) ?? this.newTables.get(table)!, day);
      clearedDays.set(table, day);
    });
  }

  /** A table whose name another of this pipeline has taken is named apart. */
  private async prepare(id: string, table: ChangeTable): Promise<void> {
    const [{ store }, purpose] = [this, `the changes of ${id}`];
    // A stored table of current rows has the source's own name, which may be that of another's changes.
    const withCurrent = store.registry.storesCurrentRows;
    const reserve = async () => {
      if (withCurrent) await claimCurrent(store, id, table);
      await store.prepare(table, purpose);
    };
    try {
      await reserve();
    } catch (error) {
      if (!(error instanceof NameTaken && store.isOwn(error.holder))) throw error;
      Object.assign(table, tableNames(store.settings, table.target, true));
      await reserve();
    }
  }

  private updateCatalog(catalog: Catalog, { folder, files: staged, times }: Staged): Publication | undefined {
    const touched = new Set([
      ...this.steps.map(({ target }) => qualifiedName(target.definition)),
      ...staged.map(({ file }) => file.table),
    ]);
    const before = new Map([...touched].map((id) => [id, catalog.table<DailyTable>(id)]));
    for (const step of this.steps) this.applyTo(catalog, step);
    if (touched.has(BRANCHES) && !catalog.table(BRANCHES)) catalog.setTable(BRANCHES, this.newTables.get(BRANCHES)!);
    for (const { day, span } of this.spans.values()) catalog.widenBranchSpan(day, span);
    for (const shardTimes of times.values()) shardTimes.record(catalog, this.store.zone);
    const files = staged.map(({ file, contents, form }) => ({
      ...file,
      publishedName: enterFile(catalog, file, contents, form),
    }));

    const after = new Map([...touched].map((id) => [id, catalog.table<DailyTable>(id)!]));
    for (const [id, table] of before) if (table && table.form < after.get(id)!.form) catalog.askFor("renew", id);
    for (const { file, form } of staged) if (form < after.get(file.table)!.form) catalog.askFor("renew", file.table);
    const redefined = [...touched].filter((id) => registration(after.get(id)) !== registration(before.get(id)));
    return touched.size > 0 ? { folder, redefined, files } : undefined;
  }

  /** Comes after the commit's records, which hold the definitions that the steps bring. */
  private noteTransforms(catalog: Catalog): void {
    for (const { action, target } of this.steps) {
      if (action === "CUTOVER" || !this.store.hiding) continue;
      const [id, shard] = [qualifiedName(target.definition), shardName(target.shard)];
      const history = catalog.history(id, shard)!;
      const epoch = history.epochs.at(-1)!;
      epoch.transformed = transformsOf(this.store, catalog, shard, catalog.table(id)!.layouts[epoch.layout].columns);
      catalog.setHistory(id, shard, history);
    }
  }

  /** A view follows new files by itself, unless they may lie before the snapshot that it starts from. */
  private tablesToShow(catalog: Catalog, { files }: Staged): string[] {
    const { registry, settings } = this.store;
    const isOld = (id: string, day: string) => day < zoneOf(catalog.table(id)!.format).day(nowInMicroseconds());
    const ids = new Set([
      ...this.steps.flatMap(({ action, target }) => (action === "RESET" ? [] : qualifiedName(target.definition))),
      ...files.flatMap(({ file: { table, day } }) => (registry.storesCurrentRows || isOld(table, day) ? table : [])),
    ]);
    return [...ids].filter((id) => id !== BRANCHES && selects(settings.currentTables, id));
  }

  private applyTo(catalog: Catalog, step: ShardStep): void {
    try {
      applyStep(catalog, step, this.newTables.get(qualifiedName(step.target.definition)) as ChangeTable);
    } catch (error) {
      throw naming(step.target, error);
    }
  }

  private async outputsOf(targets: Target[]): Promise<ShardOutput[]> {
    const unknown = targets.filter((target) => !this.outputs.has(target));
    if (unknown.length > 0) {
      const catalog = await this.store.read();
      for (const target of unknown) {
        this.outputs.set(target, { rows: this.encoderOf(catalog, target), key: keyIndexes(target.definition) });
      }
    }
    return targets.map((target) => this.outputs.get(target)!);
  }

  private encoderOf(catalog: Catalog, target: Target): RowEncoder {
    const [id, shard] = [qualifiedName(target.definition), shardName(target.shard)];
    const epoch = catalog.history(id, shard)?.epochs.at(-1);
    if (!epoch) throw neverBegun(id, shard);
    const table = catalog.table(id)!;
    if (!this.encoded.has(id)) this.encoded.set(id, encoding(table));
    return new RowEncoder(id, table, epoch, target, this.staging);
  }

  /** A row for those who read the change table themselves. This product's queries go by epochs. */
  private writeEndOfRows(catalog: Catalog, { target, transaction }: ShardStep): void {
    if (!catalog.history(qualifiedName(target.definition), shardName(target.shard))) return;
    const withoutColumns = { ...target, definition: { ...target.definition, columns: [] } };
    this.encoderOf(catalog, withoutColumns).add(transaction, 0, "T", false, new Cells(0, 0), 0);
  }

  private async logBranches(transactions: Transaction[]): Promise<void> {
    const kind = (this.branches ??= await this.openBranchTable());
    for (const { source, xa, time } of transactions) {
      const file = this.staging.fileFor(kind, time);
      file.beginRow({ fields: [0, 1, 2, 3], values: [source, xa!.id, String(xa!.prepareTime), String(time)] });
      const { day } = file.partition;
      const span = { source, firstPrepare: Math.min(xa!.prepareTime, time), lastCommit: time };
      this.spans.set(day + source, { day, span: joinedSpan(this.spans.get(day + source)?.span, span) });
    }
  }

  private async openBranchTable(): Promise<FileKind> {
    const { store } = this;
    let table = (await store.read()).table<DailyTable>(BRANCHES);
    if (!table) {
      table = newBranchTable(store.settings, store.zone.name, store.pipeline);
      await store.prepare(table, "the XA branches");
      this.newTables.set(BRANCHES, table);
    }
    return { id: BRANCHES, table };
  }

  private async whileOpen(work: () => Promise<void>): Promise<void> {
    const { signal } = this.closing;
    signal.throwIfAborted();
    await unlessAborted(signal, work());
  }
}

/** All of a table that its engine is told. */
const registration = (table: DailyTable | undefined): string =>
  JSON.stringify(table ? [table.fields, table.comment] : null);

const encoding = ({ form, fields, keptFrom }: ChangeTable): string => String([form, fields.length, keptFrom]);

const naming = ({ shard }: Target, error: unknown): unknown =>
  error instanceof Failure && (error.kind === "stop" || error.kind === "resync")
    ? new Failure({ kind: error.kind, message: error.message, remedy: error.remedy, shards: [shardName(shard)] })
    : error;
