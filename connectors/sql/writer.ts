/**
 * The row path. A writer holds batches back, collapses them into `Statements`, and runs those on its session while the
 * next are being made. With parallel apply, a target's `Split` deals its changes out to more sessions.
 */
import type { ChangeBatch, Transaction } from "../../schemas/change.ts";
import { Failure, superseded } from "../../schemas/failure.ts";
import type { Move, RecordChanges, ShardStep, SinkWriter, Step, Target } from "../../schemas/sink.ts";
import type { TableName } from "../../schemas/table.ts";
import { Cascades } from "./cascades.ts";
import { Conversions } from "./conversions.ts";
import { finishCopy } from "./copy-steps.ts";
import type { Connection } from "./database.ts";
import { diagnose } from "./diagnosis.ts";
import type { Session } from "./dialect.ts";
import { concerning, failureOf, Refused } from "./failures.ts";
import type { Fence } from "./fence.ts";
import { applyLayout } from "./layout.ts";
import { Links } from "./links.ts";
import { Load } from "./load.ts";
import { moveTables } from "./move-tables.ts";
import type { Named, Naming } from "./naming.ts";
import { Originals } from "./originals.ts";
import { OWN_CHANNEL, Split } from "./parallel.ts";
import { type PreparedTarget, prepareTargets } from "./prepared-target.ts";
import { Records } from "./records.ts";
import { storeCounts } from "./remarks.ts";
import type { Rows } from "./rows.ts";
import { withStamps } from "./stamps.ts";
import { State } from "./state.ts";
import { Statements } from "./statements.ts";
import { applyShardStep } from "./steps.ts";
import { advanceIdentity } from "./write-rules.ts";

/** Changes are held back and collapsed up to a size that grows with the tables, so that each gets a long statement. */
const LEAST_HELD_BYTES = 1024 * 1024;
/** The server idles between two statements, so a copy that has no `Load` gathers up to this much while one runs. */
const COPIED_BYTES = 8 * 1024 * 1024;
const MOST_HELD_BYTES = 16 * 1024 * 1024;
const HELD_BYTES_PER_TABLE = 16 * 1024;

const LEAST_CREATED_TOGETHER = 20;
const CREATING_CHANNELS = [OWN_CHANNEL, 0, 1, 2, 3, 4, 5, 6];

/** How often identities are moved on, where that takes DDL. */
const ADVANCE_MILLISECONDS = 5000;

export interface OtherSessions {
  open(): Promise<Connection>;
  /** For when the writer's own session has failed or been ended. */
  ask<Answer>(question: (connection: Connection) => Promise<Answer>): Promise<Answer>;
}

/** What a writer has read of its tables, which a step may outdate. */
const noKnowledge = () => ({
  targets: new WeakMap<Target, PreparedTarget>(),
  splits: new WeakMap<PreparedTarget, Split>(),
  conversions: new Conversions(),
  cascades: new Map<Connection, Cascades>(),
});

export class SqlWriter implements SinkWriter {
  private readonly sessions: Session[];
  /** By number: gives the channel's connection once all that it was given has run, or fails as that did. */
  private readonly channels = new Map<number, Promise<Connection>>();
  private readonly groups = new Map<string, number>();
  private readonly uncommittedSplits = new Set<Split>();
  private readonly uncommittedTargets = new Set<PreparedTarget>();
  private readonly dueAdvances = new Set<string>();
  private advancedAt = -Infinity;
  private known = noKnowledge();
  private links?: Links;
  private load?: Load;
  private held: ChangeBatch<Target>[] = [];
  private heldBytes = 0;
  /** How many sessions are running `Statements`. */
  private runs = 0;
  private isAmongSteps = false;
  private closed = false;

  /** `own` has claimed the fence. */
  constructor(
    private readonly own: Connection,
    private readonly fence: Fence,
    private readonly others: OtherSessions,
    private readonly naming: Naming,
  ) {
    this.sessions = [own.session];
    this.channels.set(OWN_CHANNEL, Promise.resolve(own));
  }

  get isFull(): boolean {
    return this.sessions.some((session) => session.isFull?.());
  }

  write(batch: ChangeBatch<Target>): Promise<void> {
    return this.guarded(async () => {
      if (batch.count === 0) return;
      this.held.push(batch);
      this.heldBytes += batch.byteSize;
      // Each statement that looks for rows with no key may scan its table.
      const scans = batch.tables.some(({ definition, phase }) => definition.key.length === 0 && phase !== "backfill");
      const least = batch.tables[0].phase === "backfill" && this.runs > 0 ? COPIED_BYTES : LEAST_HELD_BYTES;
      const wanted = scans ? Infinity : Math.max(least, batch.tables.length * HELD_BYTES_PER_TABLE);
      if (this.heldBytes >= Math.min(wanted, MOST_HELD_BYTES)) await this.send();
    });
  }

  apply(given: Step): Promise<void> {
    if (given.action === "OTHER_DDL") return this.guarded(async () => {});
    return this.asStep([given.action === "LAYOUT" ? { ...given, merged: true } : given.target], (connection) => {
      const step = this.naming.step(given);
      return step.action === "LAYOUT"
        ? concerning(connection, step, () => applyLayout(connection, step))
        : concerning(connection, step.target, () => applyShardStep(connection, step));
    });
  }

  /** A new table costs a dozen round trips and several flushes of the server's log, so many are made side by side. */
  async createTables(steps: ShardStep[]): Promise<void> {
    await this.guarded(() => this.settleNames(steps.map(({ target }) => target.definition)));
    const [schemas, independent] = [new Set<string>(), [] as ShardStep[]];
    for (const step of steps) {
      const { definition, merged } = step.target;
      const sharesNothing =
        schemas.has(definition.schema) && !merged && !this.own.dialect.createTypes?.(definition).length;
      schemas.add(definition.schema);
      if (sharesNothing && steps.length >= LEAST_CREATED_TOGETHER) independent.push(this.naming.step(step));
      else await this.apply(step);
    }
    const createShare = async (channel: number, place: number) => {
      const share = independent.filter((_, at) => at % CREATING_CHANNELS.length === place);
      if (share.length === 0) return;
      const connection = await this.idle(channel);
      for (const step of share) await concerning(connection, step.target, () => applyShardStep(connection, step));
      await connection.session.commit();
    };
    await this.guarded(() => Promise.all(CREATING_CHANNELS.map(createShare)));
  }

  async moveTables(given: Move[], transaction: Transaction): Promise<boolean> {
    let isRenamed = false;
    await this.asStep(
      given.flatMap(({ from, to }) => [from, to]),
      async (connection) => {
        const moves = given.map(({ from, to }) => ({ from: this.naming.target(from), to: this.naming.target(to) }));
        isRenamed = await concerning(connection, moves[0].to, () => moveTables(connection, moves, transaction));
      },
    );
    return isRenamed;
  }

  finishCopy(given: Target): Promise<void> {
    return this.asStep([given], (connection) => {
      const target = this.naming.target(given);
      return concerning(connection, target, () => finishCopy(connection, target));
    });
  }

  private asStep(about: Named[], work: (connection: Connection) => Promise<void>): Promise<void> {
    return this.guarded(async () => {
      await this.settleNames(about.map(({ definition }) => definition));
      const connection = await this.idle(OWN_CHANNEL);
      await this.naming.learnColumns(connection, about);
      this.known = noKnowledge();
      // From here on, a successor finds this session by its lock and ends it.
      if (!this.isAmongSteps) await this.fence.commit(connection);
      this.isAmongSteps = true;
      await work(connection);
      // Other writers must not wait for the locks of a step until its records come.
      await connection.session.commit();
    });
  }

  /** The other channels commit first, each with its own checkpoints, so the records never say more than the tables hold. */
  commit(records: RecordChanges): Promise<void> {
    return this.guarded(async () => {
      await this.send();
      const splits = [...this.uncommittedSplits];
      this.uncommittedSplits.clear();
      const committing = [...this.channels.keys()].map(async (channel) => {
        const checkpoints = splits.flatMap((split) => split.takeCheckpoint(channel));
        if (checkpoints.length === 0) return;
        const connection = await this.idle(channel);
        await new State(connection).setAll("channel", checkpoints);
        await this.commitRows(connection);
      });
      await Promise.all(committing);
      const connection = await this.idle(OWN_CHANNEL);
      const passed = splits.flatMap((split) => split.takePassedCheckpoints());
      await new State(connection).setAll("channel", passed);
      const due = [...this.uncommittedTargets].flatMap((target) => target.due ?? []);
      if (connection.dialect.rules.advancesByDdl) for (const advance of due) this.dueAdvances.add(advance);
      else if (due.length > 0) await connection.session.execute(due.join(";"));
      for (const target of this.uncommittedTargets) target.due = undefined;
      await storeCounts(connection, this.uncommittedTargets);
      this.uncommittedTargets.clear();
      await new Records(connection).write(records);
      await this.commitRows(connection);
      await this.advanceIfDue(connection);
      this.isAmongSteps = false;
      if (this.links?.revision !== this.fence.revision) [this.links, this.known] = [undefined, noKnowledge()];
    });
  }

  async close(): Promise<void> {
    this.closed = true;
    this.held = [];
    await Promise.all(this.sessions.splice(0).map((session) => session.close()));
  }

  private async advanceIfDue(connection: Connection): Promise<void> {
    if (this.dueAdvances.size === 0 || performance.now() < this.advancedAt + ADVANCE_MILLISECONDS) return;
    for (const advance of this.dueAdvances) await advanceIdentity(connection, advance);
    this.dueAdvances.clear();
    this.advancedAt = performance.now();
  }

  private async commitRows(connection: Connection): Promise<void> {
    await this.known.conversions.requireCurrent(connection);
    await this.fence.commit(connection);
  }

  /** Resolves when the statements have begun to run. */
  private async send(): Promise<void> {
    const batches = this.held;
    if (batches.length === 0) return;
    this.held = [];
    this.heldBytes = 0;
    const links = await this.prepare(batches);
    const { targets, splits, conversions, cascades } = this.known;
    const byChannel = new Map<number, Statements>();
    const statementsOf = (channel: number): Statements => {
      if (!byChannel.has(channel)) byChannel.set(channel, new Statements(links));
      return byChannel.get(channel)!;
    };
    const own = statementsOf(OWN_CHANNEL);
    const originals = (own.originals = new Originals(this.own));
    for (const given of batches) {
      const prepared = given.tables.map((target) => targets.get(target)!);
      const batch = withStamps(originals.take(given, prepared), prepared);
      for (const target of prepared) this.uncommittedTargets.add(target);
      const splitOf = prepared.map((target) => splits.get(target));
      for (const split of splitOf) if (split) this.uncommittedSplits.add(split);
      for (let change = 0; change < batch.count; change++) {
        const table = batch.tableIndexes[change];
        // What does not come from the log has no place in it that a channel's checkpoint could name.
        if (splitOf[table] && batch.rowNumbers[change] > 0) splitOf[table].add(batch, change, statementsOf);
        else own.add(prepared[table], batch, change, batch.before[change], batch.after[change]);
      }
    }
    const copy = this.own.session.load && byChannel.size === 1 && own.soleCopy;
    if (copy) return this.addToLoad(...copy);
    const starting = [...byChannel].map(async ([channel, statements]) => {
      const connection = await this.idle(channel);
      if (!cascades.has(connection)) cascades.set(connection, new Cascades(connection, links, conversions));
      const running = statements.run(connection, cascades.get(connection)!).then(() => connection);
      this.runs++;
      running.finally(() => this.runs--).catch(() => {});
      this.channels.set(channel, running);
    });
    await Promise.all(starting);
  }

  private async addToLoad(target: PreparedTarget, rows: Rows): Promise<void> {
    if (!this.load?.takes(target)) {
      this.load = new Load(await this.idle(OWN_CHANNEL), target);
      this.channels.set(OWN_CHANNEL, this.load.done);
    }
    await this.load.add(rows);
  }

  /** Reads what is not yet known of the batches' targets. */
  private async prepare(batches: ChangeBatch<Target>[]): Promise<Links> {
    const { targets, splits, conversions } = this.known;
    const unknown = [...new Set(batches.flatMap(({ tables }) => tables))].filter((target) => !targets.has(target));
    if (this.links && unknown.length === 0) return this.links;
    await this.settleNames(unknown.map(({ definition }) => definition));
    const connection = await this.idle(OWN_CHANNEL);
    await this.naming.learnColumns(connection, unknown);
    const named = unknown.map((target) => this.naming.target(target));
    const links = (this.links ??= await Links.read(connection, this.fence.revision));
    if (unknown.some(({ phase }) => phase === "catch-up")) await links.readOrphaning(connection);
    const isRepair = batches.some(({ rowNumbers }) => rowNumbers[0] === 0);
    const checkpoints = await new State(connection).list("channel");
    for (const [index, prepared] of (await prepareTargets(connection, named, links, conversions, isRepair)).entries()) {
      targets.set(unknown[index], prepared);
      const split = Split.of(connection, prepared, links, checkpoints, this.groups);
      if (split) splits.set(prepared, split);
    }
    return links;
  }

  private async settleNames(tables: TableName[]): Promise<void> {
    if (!this.naming.isSettled(tables))
      await this.others.ask((other) => this.naming.learn(other, tables, { stores: true }));
  }

  private idle(channel: number): Promise<Connection> {
    if (channel === OWN_CHANNEL) this.load?.end();
    if (!this.channels.has(channel)) this.channels.set(channel, this.openChannel(channel));
    return this.channels.get(channel)!;
  }

  private async openChannel(channel: number): Promise<Connection> {
    const connection = await this.others.open();
    this.sessions.push(connection.session);
    if (this.closed) await this.close();
    await this.fence.join(connection, channel);
    return connection;
  }

  private async guarded(work: () => Promise<unknown>): Promise<void> {
    if (this.closed) throw new Error("The writer is closed.");
    try {
      await work();
    } catch (error) {
      // To a superseded writer, the end of its session looks like any lost connection. To one that a conversion
      // overtook, the table looks broken.
      const mayMislead = !this.closed && !(error instanceof Failure && error.kind === "superseded");
      const cause = mayMislead && (await this.others.ask((other) => this.hiddenCause(other)).catch(() => undefined));
      if (cause || !mayMislead || !(error instanceof Refused)) throw cause || failureOf(this.own, error);
      await this.close();
      throw await this.others.ask((other) => diagnose(other, error)).catch(() => error);
    }
  }

  private async hiddenCause(connection: Connection): Promise<Failure | undefined> {
    if (!(await this.fence.isCurrent(connection))) return superseded(this.fence.owner);
    return this.known.conversions.overtaken(connection);
  }
}
