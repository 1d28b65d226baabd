import type { ChangeBatch } from "../../schemas/change.ts";
import { Failure, superseded } from "../../schemas/failure.ts";
import type { RecordChanges, SinkWriter, Step, Target } from "../../schemas/sink.ts";
import { Channel } from "./channel.ts";
import type { Connection, Database } from "./database.ts";
import type { Session } from "./dialect.ts";
import { concerning, failureOf } from "./failures.ts";
import type { Fence } from "./fence.ts";
import { applyLayout } from "./layout.ts";
import { Records } from "./records.ts";
import { OWN_SESSION, Routes } from "./routes.ts";
import { State } from "./state.ts";
import { applyShardStep } from "./steps.ts";

/** Changes are held back and collapsed up to a size that grows with the tables, so that each gets a long statement. */
const LEAST_HELD_BYTES = 1024 * 1024;
const MOST_HELD_BYTES = 16 * 1024 * 1024;
const HELD_BYTES_PER_TABLE = 16 * 1024;

export class SqlWriter implements SinkWriter {
  private readonly database: Database;
  private readonly sessions: Session[];
  private readonly own: Channel;
  private readonly channels = new Map<number, Channel>();
  private routes?: Routes;
  private held: ChangeBatch<Target>[] = [];
  private heldBytes = 0;
  private closed = false;

  /** `connection` has claimed the fence. `ask` uses another, for when this one has failed or been ended. */
  constructor(
    connection: Connection,
    private readonly fence: Fence,
    private readonly ask: <Answer>(question: (connection: Connection) => Promise<Answer>) => Promise<Answer>,
  ) {
    this.database = connection;
    this.sessions = [connection.session];
    this.own = new Channel(Promise.resolve(connection));
  }

  write(batch: ChangeBatch<Target>): Promise<void> {
    return this.guarded(async () => {
      if (batch.count === 0) return;
      this.held.push(batch);
      this.heldBytes += batch.byteSize;
      const wanted = Math.max(LEAST_HELD_BYTES, batch.tables.length * HELD_BYTES_PER_TABLE);
      if (this.heldBytes >= Math.min(wanted, MOST_HELD_BYTES)) await this.send();
    });
  }

  apply(step: Step): Promise<void> {
    return this.guarded(async () => {
      if (step.action === "OTHER_DDL") return;
      const connection = await this.own.idle();
      this.routes = undefined;
      await this.fence.commit(connection);
      if (step.action === "LAYOUT") await concerning(connection, step, () => applyLayout(connection, step));
      else await concerning(connection, step.target, () => applyShardStep(connection, step));
      // Other writers must not wait for the locks of a step until its records come.
      await connection.session.commit();
    });
  }

  /** Channels commit first, each with its marks, so the records never say more than the tables hold. */
  commit(records: RecordChanges): Promise<void> {
    return this.guarded(async () => {
      await this.send();
      const active = [...(this.routes?.active ?? [])];
      this.routes?.active.clear();
      const committing = [...this.channels].map(async ([number, channel]) => {
        const marks = active.map((route) => route.takeMark(number)).filter((mark) => mark !== undefined);
        if (marks.length === 0) return;
        const connection = await channel.idle();
        await new State(connection).setAll("mark", marks);
        await this.commitRows(connection);
      });
      await Promise.all(committing);
      const connection = await this.own.idle();
      const passed = active.flatMap((route) => route.takePassedMarks());
      await new State(connection).setAll(
        "mark",
        passed.map((id) => [id, null]),
      );
      await new Records(connection).write(records);
      await this.commitRows(connection);
    });
  }

  async close(): Promise<void> {
    this.closed = true;
    this.held = [];
    await Promise.all(this.sessions.splice(0).map((session) => session.close()));
  }

  private async commitRows(connection: Connection): Promise<void> {
    await this.routes?.conversions.requireCurrent(connection);
    await this.fence.commit(connection);
  }

  private async send(): Promise<void> {
    const batches = this.held;
    if (batches.length === 0) return;
    this.held = [];
    this.heldBytes = 0;
    const routes = (this.routes ??= await Routes.read(await this.own.idle()));
    const unknown = routes.unknownTargets(batches);
    if (unknown.length > 0) await routes.learn(await this.own.idle(), unknown);
    const plans = [...routes.plan(batches)];
    await Promise.all(plans.map(([number, plan]) => this.channel(number).start(plan, routes)));
  }

  private channel(number: number): Channel {
    if (number === OWN_SESSION) return this.own;
    let channel = this.channels.get(number);
    if (!channel) this.channels.set(number, (channel = new Channel(this.connectChannel(number))));
    return channel;
  }

  private async connectChannel(number: number): Promise<Connection> {
    const connection = { ...this.database, session: await this.database.dialect.connect() };
    this.sessions.push(connection.session);
    if (this.closed) await this.close();
    await this.fence.join(connection, number);
    return connection;
  }

  private async guarded(work: () => Promise<void>): Promise<void> {
    if (this.closed) throw new Error("The writer is closed.");
    try {
      await work();
    } catch (error) {
      // To a superseded writer, the end of its session looks like any lost connection. To one that a conversion
      // overtook, the table looks broken.
      const mayMislead = !this.closed && !(error instanceof Failure && error.kind === "superseded");
      const cause = mayMislead ? await this.ask((other) => this.hiddenCause(other)).catch(() => undefined) : undefined;
      throw cause ?? failureOf(this.database, error);
    }
  }

  private async hiddenCause(connection: Connection): Promise<Failure | undefined> {
    if (!(await this.fence.isCurrent(connection))) return superseded(this.fence.owner);
    return this.routes?.conversions.overtaken(connection);
  }
}
