import pLimit, { type LimitFunction } from "p-limit";
import { toleranceOf } from "../../schemas/clock.ts";
import { zoneOf } from "../../schemas/config/pipeline.ts";
import type { WarehouseSettings } from "../../schemas/config/warehouse.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { superseded } from "../../schemas/failure.ts";
import type { Microseconds, TimeZone } from "../../schemas/time.ts";
import { BuildLog } from "./build/build-log.ts";
import { Catalog, type DailyTable } from "./catalog.ts";
import type { DuckdbEngine } from "./engines/duckdb.ts";
import type { Engine } from "./engines/engine.ts";
import { isFirstFormat, upgradeCatalog } from "./history/first-format.ts";
import type { Registry } from "./registries/registry.ts";
import { displayName, folderOf, NameTaken, pipelineTableName, shortHash, type WarehouseName } from "./names.ts";
import { type Files, readText, replaceFile } from "./storage/files.ts";
import { type AnyJournal, openJournal } from "./storage/journal.ts";
import { damagedManifest } from "./storage/manifest.ts";
import type { Values } from "./storage/values.ts";
import { TableIndex } from "./table-index.ts";
import { committedIn, type Publication, publish } from "./write/publication.ts";

const PUBLICATION = "publication";
const OWNERS = "owner/";
/** The tokens that owners hold. */
const LEASES = "lease/";
const LONGEST_FILE_NAME = 255;
const BUILDS_AT_ONCE = 2;
const BUILD_LOGS_KEPT = 500;
const PUBLICATION_ATTEMPTS = 3;

/** What differs between warehouses. */
export interface BackEnd {
  files: Files;
  /** Writes and rewrites change files. */
  duckdb: DuckdbEngine;
  /** Answers queries and makes snapshots and zippers. */
  engine: Engine;
  registry: Registry;
}

/** Edits the catalog, and says what must then be shown to queries. It runs again if another commit came first. */
export type Change = (catalog: Catalog) => Promise<Publication | void>;

/** The right to commit as one owner, until someone opens that owner again. */
export interface Lease {
  token: string;
  /** A new folder to stage files in. No query looks there. */
  newStagingFolder(): string;
  commit(change: Change): Promise<void>;
}

/**
 * One pipeline's part of a warehouse. A commit is one entry of its journal: records, catalog changes, and the staged
 * files that it makes visible. Whoever next touches the journal first finishes that publication, so no one sees a
 * commit whose files are not in place, and at most one publication is ever unfinished.
 *
 *     crm.db/chg_user/dt=2026-10-10/              changes
 *     crm.db/chg_user/rewritten/dt=2026-10-09.1/  each rewriting of a day has a new folder
 *     crm.db/snap_user/dt=2026-10-09/r7-1f0c9a2e/ and so has each build
 *     crm.db/zip_user/r7-b41d07c3/
 *     _tunnel/bank/log/, states/                  the journal; on S3, `head.json` takes the place of `log`
 *     _tunnel/bank/staging/                       files that are not committed yet
 *     _tunnel/bank/builds/                        one more journal for each table's builds
 *     _tunnel/bank/blobs/                         the rows that are kept for cascades
 */
export class Store implements BackEnd {
  readonly files: Files;
  readonly duckdb: DuckdbEngine;
  readonly engine: Engine;
  readonly registry: Registry;
  readonly hiding: ConnectorContext["hiding"];
  /** The ids of the tables that are to be named apart when they are created. */
  readonly namedApart = new Set<string>();
  readonly pipeline: string;
  readonly log: ConnectorContext["log"];
  readonly zone: TimeZone;
  readonly clockTolerance: Microseconds;
  readonly folder: string;
  readonly index = new TableIndex();
  /** However many tables are due at midnight, few are built at once. */
  readonly building = pLimit(BUILDS_AT_ONCE);
  private readonly journal: AnyJournal;
  private readonly turn = pLimit(1);
  private readonly turns = new Map<string, LimitFunction>();
  private readonly asking = pLimit(1);
  private readonly buildLogs = new Map<string, BuildLog>();
  private published?: string;
  /** The last values that left nothing to publish. */
  private caughtUp?: Values;
  private hasLeftTrace = false;

  constructor(
    { pipeline, log, hiding, settings: pipelineSettings }: ConnectorContext,
    readonly settings: WarehouseSettings,
    { files, duckdb, engine, registry }: BackEnd,
  ) {
    [this.files, this.duckdb, this.engine, this.registry] = [files, duckdb, engine, registry];
    this.hiding = hiding;
    this.pipeline = pipeline;
    this.log = log;
    this.zone = zoneOf(pipelineSettings);
    this.clockTolerance = toleranceOf(pipelineSettings);
    this.folder = `_tunnel/${pipeline}`;
    this.journal = openJournal(files, this.folder, (key, text) => this.index.note(key, text));
  }

  /** With every commit made before the call. Later ones do not change it. */
  read(): Promise<Catalog> {
    return this.turn(async () => {
      await this.catchUp();
      return new Catalog(this.journal.values);
    });
  }

  /** For work on the files. It ends the use of the warehouse by release 0.1.0, which a mere `read` does not. */
  async readUpgraded(): Promise<Catalog> {
    const catalog = await this.read();
    if (!isFirstFormat(catalog) || this.journal.revision === 0) return catalog;
    await this.commit(async () => {});
    return this.read();
  }

  commit(change: Change): Promise<void> {
    return this.turn(async () => {
      for (;;) {
        await this.catchUp();
        const catalog = new Catalog(this.journal.values);
        if (isFirstFormat(catalog) && !(await upgradeCatalog(this, catalog, catalog.get(PUBLICATION)))) {
          const { revision } = this.journal;
          await this.refresh();
          if (this.journal.revision === revision) throw damagedManifest(`${this.folder}/log`);
          continue;
        }
        const publication = await change(catalog);
        catalog.set(PUBLICATION, publication || undefined);
        if (await this.journal.tryAppend(catalog.changes)) return publication ? this.catchUp() : undefined;
      }
    });
  }

  /** Fences the owner's earlier leases, and clears away what leases that are no longer valid had staged. */
  async lease(owner: string): Promise<Lease> {
    const token = crypto.randomUUID().replaceAll("-", "");
    const staging = `${this.folder}/staging`;
    // Listed first: a folder is only made once its lease is in the journal.
    const found = (await this.files.list(staging)) ?? [];
    let stale: string[] = [];
    await this.commit(async (catalog) => {
      catalog.set(LEASES + catalog.get<string>(OWNERS + owner), undefined);
      catalog.set(OWNERS + owner, token);
      catalog.set(LEASES + token, true);
      stale = found.filter((name) => !catalog.get(LEASES + name.split("-")[0]));
    });
    if (!this.hasLeftTrace && !(await this.hasTrace())) await replaceFile(this.files, this.trace, []);
    this.hasLeftTrace = true;
    for (const name of stale) await this.files.remove(`${staging}/${name}`);

    let folders = 0;
    return {
      token,
      newStagingFolder: () => `${staging}/${token}-${folders++}`,
      commit: (change) =>
        this.commit(async (catalog) => {
          if (!catalog.get(LEASES + token)) throw superseded(owner);
          return change(catalog);
        }),
    };
  }

  buildLog(table: WarehouseName): BuildLog {
    const name = displayName(table);
    const folder = `${this.folder}/builds/${Buffer.byteLength(name) > LONGEST_FILE_NAME ? shortHash(name) : name}`;
    const log = this.buildLogs.get(folder) ?? new BuildLog(this.files, folder);
    // The one that was used longest ago is first.
    this.buildLogs.delete(folder);
    this.buildLogs.set(folder, log);
    if (this.buildLogs.size > BUILD_LOGS_KEPT) this.buildLogs.delete(this.buildLogs.keys().next().value!);
    return log;
  }

  /** Within a process, such work on a table takes turns, so that none is done twice. */
  inTurn<Result>(kind: "rewrite" | "show", id: string, work: () => Promise<Result>): Promise<Result> {
    if (!this.turns.has(kind + id)) this.turns.set(kind + id, pLimit(1));
    return this.turns.get(kind + id)!(work);
  }

  /** Ends every lease. */
  revokeLeases(catalog: Catalog): void {
    for (const family of [OWNERS, LEASES]) {
      for (const key of catalog.all(family).keys()) catalog.set(family + key, undefined);
    }
  }

  /** Reserves a table's folder for one purpose of this pipeline, so that two tables never mix their files. */
  async claim(table: WarehouseName, purpose: string): Promise<void> {
    const folder = folderOf(table);
    if (!(await this.files.list(folder))?.some((name) => !name.startsWith("."))) {
      const draft = `${folder}/.${crypto.randomUUID()}`;
      await this.files.write(draft, [Buffer.from(this.claimant(purpose))], true);
      if (await this.files.move(draft, `${folder}/_owner`)) return;
      await this.files.remove(draft);
    }
    const rival = await this.rivalOf(table, purpose);
    if (rival !== undefined) throw new NameTaken(table, rival);
  }

  /** Who else holds the table's folder. */
  async rivalOf(table: WarehouseName, purpose: string): Promise<string | undefined> {
    const names = (await this.files.list(folderOf(table))) ?? [];
    const holder = await readText(this.files, `${folderOf(table)}/_owner`);
    if (holder !== undefined) return holder === this.claimant(purpose) ? undefined : holder;
    return names.some((name) => !name.startsWith(".")) ? "files that this product did not write" : undefined;
  }

  /** Registers a table that no commit names yet, so that a refusal concerns that table alone. */
  async prepare(table: DailyTable, purpose: string): Promise<void> {
    await this.claim(table, purpose);
    await this.registry.reserve(table);
  }

  /** Whether `rivalOf` has named another table of this pipeline. */
  isOwn(rival: string): boolean {
    return rival.endsWith(this.claimant(""));
  }

  /** Lies with the data, and shows that a journal was begun. A new one would give the old epochs' ids out again. */
  private get trace(): string {
    return `${folderOf(pipelineTableName(this.settings, this.pipeline, "days"))}/_has_journal`;
  }

  private async hasTrace(): Promise<boolean> {
    return (await readText(this.files, this.trace)) !== undefined;
  }

  private async refresh(): Promise<void> {
    await this.journal.refresh();
    if (this.journal.revision > 0 || !(await this.hasTrace())) return;
    await this.journal.refresh();
    if (this.journal.revision === 0) throw damagedManifest(`${this.folder}/log`);
  }

  /** Only for use within a turn. */
  private async isLatest(revision: number): Promise<boolean> {
    await this.asking(() => this.refresh());
    return this.journal.revision === revision;
  }

  private claimant(purpose: string): string {
    return `${purpose} of the pipeline ${this.pipeline}`;
  }

  private async catchUp(): Promise<void> {
    /** The tables that this process registered while others may have gone on, by the text that it registered. */
    const registered = new Map<string, string>();
    for (let failures = 0; ;) {
      await this.refresh();
      if (this.journal.values === this.caughtUp) return;
      const catalog = new Catalog(this.journal.values);
      if (isFirstFormat(catalog)) return;
      const publication = catalog.get<Publication>(PUBLICATION);
      const { revision } = this.journal;
      const isLatest = () => this.isLatest(revision);
      const register = async (id: string) => {
        const table = catalog.table<DailyTable>(id)!;
        if (!table.text) await this.registry.define(committedIn(catalog, id, isLatest));
        registered.set(id, JSON.stringify(table));
      };
      const outdated = [...registered].filter(([id, text]) => JSON.stringify(catalog.table(id)) !== text);
      if (outdated.length === 0 && (!publication || publication.folder === this.published)) {
        this.caughtUp = this.journal.values;
        return;
      }
      try {
        for (const [id] of outdated) await register(id);
        if (publication) await publish(this, catalog, publication, register, isLatest);
        this.published = publication?.folder;
      } catch (error) {
        // Two processes that publish one commit can trip each other up in the metastore.
        if (++failures === PUBLICATION_ATTEMPTS) throw error;
      }
    }
  }
}
