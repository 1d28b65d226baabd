/** What a stream tells others of: tables that the log brings into being, and foreign keys that link tables. */
import { readShardRecords } from "../schemas/shard-records.ts";
import { groupBy } from "../schemas/group-by.ts";
import { type CreatedRecord, encodeRecord, recordKeys } from "../schemas/ledger.ts";
import { linkedGroups } from "../schemas/links.ts";
import type { Position } from "../schemas/position.ts";
import { readKeys } from "../schemas/read-keys.ts";
import { qualifiedName, type Shard, shardName, shardOf } from "../schemas/table.ts";
import type { Selected } from "../schemas/work.ts";
import { createsForCertain } from "./adopt.ts";
import { inStep, selectedParents } from "./cascades/in-step.ts";
import type { Committer } from "./committer.ts";
import { describeOnce } from "./describe-once.ts";
import { selectedOf } from "./discover.ts";
import type { Member, Members } from "./members.ts";
import { renamesIn } from "./renames.ts";
import { addToShardList } from "./shard-list.ts";
import type { Route } from "./route.ts";
import type { LoggedDdl } from "./schema-change.ts";
import { storableLikeness } from "./transform/stored-labels.ts";
import { Outdated } from "./writers.ts";

/** Each call resolves once the pipeline is sure to hear of it. */
export interface Listener {
  /** Whether the pipeline keeps this new table out. */
  refuses(shard: Shard): boolean;
  /** Whether the shard is being adopted just now, too late to learn where it was created. */
  noteCreated(created: CreatedRecord): boolean;
  parentsOf(shard: Shard): string[];
  announce(tables: Selected[]): Promise<void>;
  /** For a table that was taken for an old one: all its rows are changes to deliver. */
  copyAfterAll(shard: Shard): Promise<void>;
}

/** A statement that gave a selected table its name. */
interface Appearance extends CreatedRecord {
  ddl: LoggedDdl;
}

export class Newcomers {
  private readonly appearances: Appearance[] = [];

  constructor(
    private readonly route: Route,
    private readonly members: Members,
    private readonly listener: Listener,
    private readonly signal: AbortSignal,
  ) {}

  note(ddl: LoggedDdl, before: Position): void {
    const { pipeline, sourceName } = this.route;
    const newNames = new Set(renamesIn(this.route, ddl).map(([, to]) => qualifiedName(to)));
    for (const { action, table } of ddl.named) {
      const shard = shardOf(sourceName, table);
      const isOwn = ddl.effects.some((effect) => qualifiedName(effect.table) === qualifiedName(table));
      if (action !== "CREATE_TABLE" && action !== "RENAME_TABLE") continue;
      if (isOwn || !pipeline.select(shard) || this.listener.refuses(shard)) continue;
      const isRenamed = newNames.has(qualifiedName(table)) || undefined;
      const isCreated = action === "CREATE_TABLE" && createsForCertain(ddl.statement);
      const { definition, from } = (isCreated && ddl.derived?.[0]) || {};
      const like = definition && { eventId: ddl.transaction.eventId, model: shardOf(sourceName, from!), definition };
      this.appearances.push({ shard, position: isCreated || isRenamed ? before : undefined, isRenamed, like, ddl });
    }
  }

  /** Whether it only creates a table that no other one has to wait for: no shard, no child and no new name of an old one. */
  standsAlone({ named: [first, ...others], statement }: LoggedDdl): boolean {
    const { pipeline, sourceName } = this.route;
    if (first?.action !== "CREATE_TABLE" || others.length > 0) return false;
    if (pipeline.select(shardOf(sourceName, first.table))?.merged) return false;
    // Only a followed table's statement is parsed. A wrong match costs a look at the catalog, and nothing else.
    return createsForCertain(statement) && !/REFERENCES/i.test(statement);
  }

  /** The statement, with the definition that the model's stream found if it creates a member like another table. */
  withLikeness(ddl: LoggedDdl): LoggedDdl {
    const [effect] = ddl.effects;
    const like = effect?.action === "UNKNOWN" ? this.members.named(effect.table)?.record.like : undefined;
    if (like?.eventId !== ddl.transaction.eventId) return ddl;
    return { ...ddl, effects: [{ table: effect.table, action: "CREATE_TABLE", definition: like.definition }] };
  }

  /** Comes before the commit that passes their statements, so that whoever sees that commit can learn of them. */
  async announce(committer: Committer): Promise<void> {
    if (this.appearances.length === 0) return;
    const { sink } = this.route;
    const created = await this.withoutRecords(this.appearances.splice(0));
    const noted = await readKeys(
      sink,
      recordKeys.allCreated(),
      created.map(({ shard }) => recordKeys.created(shard)),
    );
    await this.announceNew(
      created.filter(({ shard }) => !noted.has(recordKeys.created(shard))),
      committer,
    );
    // A parent waits before its new child's CREATE, so that the two go on in step with no copy.
    const parents = new Set(created.flatMap(({ shard }) => this.listener.parentsOf(shard)));
    if (sink.reproducesCascades && parents.size > 0 && this.members.all.some(({ name }) => parents.has(name)))
      throw regrouping();
  }

  /** The first appearance of each table that the sink has yet to begin. */
  private async withoutRecords(appearances: Appearance[]): Promise<Appearance[]> {
    const { source, sourceName, sink } = this.route;
    const auditKey = ({ ddl, shard }: Appearance) => recordKeys.audit(ddl.transaction, qualifiedName(shard));
    // A stream that reads old log meets tables that have come and gone.
    const applied = await readKeys(sink, recordKeys.audits(), appearances.map(auditKey));
    const unapplied = appearances.filter((each) => !applied.has(auditKey(each)));
    const beingAdopted = unapplied.filter(({ ddl, ...created }) => this.listener.noteCreated(created));
    const stored = await readShardRecords(
      sink,
      recordKeys.shards(sourceName),
      unapplied.map(({ shard }) => recordKeys.shard(shard)),
    );
    const records = new Map(stored.map((record) => [shardName(record.shard), record]));
    const created = new Map<string, Appearance>();
    for (const appearance of unapplied) {
      const { ddl, shard } = appearance;
      const record = records.get(shardName(shard));
      const wasAdoptedAfter = record?.adoptedLate && source.contains(record.adoptedLate, ddl.position.through);
      const hasBegun = this.members.named(shard) || (record && !record.retired && record.phase !== "dropped");
      if (wasAdoptedAfter || beingAdopted.includes(appearance)) await this.listener.copyAfterAll(shard);
      else if (!hasBegun && !created.has(shardName(shard))) created.set(shardName(shard), appearance);
    }
    return [...created.values()];
  }

  private async announceNew(created: Appearance[], committer: Committer): Promise<void> {
    const { pipeline, source, sink } = this.route;
    if (created.length === 0) return;
    // The catalog is slow to answer while tables are being made, and the stream's other tables would wait for it.
    const asked = created.filter(({ ddl }) => !this.standsAlone(ddl));
    const answers = await Promise.all(describeOnce(source, asked));
    const definitions = new Map(asked.map((appearance, index) => [appearance, answers[index]]));
    const tables = created.flatMap((appearance) => {
      const { ddl, ...each } = appearance;
      const definition = definitions.get(appearance);
      if (definition === null && !each.position) return [];
      const like = storableLikeness(this.route, each.shard, each.like);
      committer.record([recordKeys.created(each.shard), encodeRecord({ ...each, like })]);
      return selectedOf(pipeline, each.shard, definition ?? undefined)!;
    });
    // Or else this stream's next watermark would call the merged table complete without its new shard.
    const newShards = groupBy(
      tables.filter(({ merged }) => merged),
      ({ table }) => table,
    );
    for (const [table, added] of newShards) {
      const names = added.map(({ shard }) => shardName(shard));
      await addToShardList(sink, table, names, this.signal);
    }
    if (tables.length > 0) await this.listener.announce(tables);
  }

  /** `positionOf` is absent before the stream has read anything, when its members can still be brought into step. */
  async keepLinkedInStep(positionOf?: (member: Member) => Position): Promise<void> {
    const { pipeline, source, sourceName, sink } = this.route;
    if (!sink.reproducesCascades) return;
    const byName = new Map(this.members.all.map((member) => [member.name, member]));
    const links: [string, string][] = [];
    const unheardOf: Selected[] = [];
    for (const { name, shard, definition, record } of byName.values()) {
      const found = definition ? selectedParents(pipeline, sourceName, definition) : [];
      const known = this.listener.parentsOf(shard);
      // A table with kept rows follows its parents for itself.
      for (const parent of record.derivesCascades ? [] : definition ? found : known)
        if (byName.has(parent)) links.push([name, parent]);
      if (found.some((parent) => parent !== name && !known.includes(parent))) {
        unheardOf.push(selectedOf(pipeline, shard, definition!)!);
      }
    }
    if (unheardOf.length > 0) {
      await this.listener.announce(unheardOf);
      throw regrouping();
    }
    for (const names of new Set(linkedGroups(links).values())) {
      const group = names.flatMap((name) => byName.get(name) ?? []).filter(({ record }) => record.phase !== "dropped");
      if (group.length < 2) continue;
      const aligned = inStep(
        source,
        group.map((member) => ({ ...member.record, position: positionOf?.(member) ?? member.record.position })),
      );
      if (!positionOf) group.forEach((member, index) => this.members.update(member, aligned[index]));
    }
  }
}

const regrouping = () => new Outdated("Tables that a foreign key links are regrouped into one stream.");
