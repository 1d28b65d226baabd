/** What the bank's applications write, through every fault. */
import { setTimeout } from "node:timers/promises";
import { type Session, Workload } from "../pipeline/workload.ts";
import { Dice } from "../support/dice.ts";
import type { Source } from "./source.ts";
import { ACCOUNTS, HIDDEN, WALLETS } from "./tables.ts";

const MOST_PAUSE_MILLISECONDS = { account: 700, others: 300 };
/** The rows of the shop's last so many steps are kept. */
const SHOP_STEPS = 1000;

/** A session that connects again after an error. */
function lasting(source: Source): Session {
  let session: Session | undefined;
  const destroy = () => (session = void session?.destroy());
  return {
    destroy,
    async query(sql) {
      try {
        return await (session ??= await source.connect()).query(sql);
      } catch (error) {
        destroy();
        throw error;
      }
    },
  };
}

export class Load {
  /** For each source, with its own record of what it wrote to `account`. */
  readonly workloads: Map<Source, Workload>;
  readonly done = { transfers: 0, shop: 0 };
  /** Of the transfers since `start`: this machine's time just after the first branch had committed. */
  halfDone: number[] = [];
  private readonly dice: Dice;
  private readonly serials = { transfer: 0, shop: 0 };
  private loops: Promise<void>[] = [];
  private isStopping = false;

  constructor(
    private readonly sources: Source[],
    seed: number,
    private readonly shiftOfClocks: () => number,
    private readonly onError: (error: unknown) => void,
  ) {
    this.dice = new Dice(seed);
    this.workloads = new Map(sources.map((source, at) => [source, new Workload(source.connect, ACCOUNTS, seed + at)]));
  }

  get transactions(): number {
    const receipts = [...this.workloads.values()].reduce((sum, { receipts }) => sum + receipts.length, 0);
    return receipts + this.done.transfers + this.done.shop;
  }

  /** `slower` multiplies the pauses between transactions. */
  start(slower = 1): void {
    [this.isStopping, this.halfDone] = [false, []];
    for (const workload of this.workloads.values()) workload.start(slower * MOST_PAUSE_MILLISECONDS.account);
    const pause = slower * MOST_PAUSE_MILLISECONDS.others;
    this.loops = [
      this.repeat(pause, (sessions) => this.transfer(sessions)),
      this.repeat(pause, ([first]) => this.shop(first)),
    ];
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    await Promise.all([...this.loops, ...[...this.workloads.values()].map((workload) => workload.stop())]);
  }

  private async repeat(mostPause: number, step: (sessions: Session[]) => Promise<void>): Promise<void> {
    const sessions = this.sources.map(lasting);
    while (!this.isStopping) {
      await step(sessions).catch(this.onError);
      await setTimeout(this.dice.below(mostPause));
    }
    for (const session of sessions) session.destroy();
  }

  /** Between two wallets, with a branch on each one's server. So all wallets together always hold 0. */
  private async transfer(sessions: Session[]): Promise<void> {
    const { dice } = this;
    const { engine } = this.sources[0];
    const [version, amount, first] = [++this.serials.transfer, 1 + dice.below(99), dice.below(sessions.length)];
    const xid = `t${version}`;
    const branches = new Map<Session, string[]>();
    for (const [at, gain] of [amount, -amount].entries()) {
      const session = sessions[(first + at) % sessions.length];
      const sql = `UPDATE wallet SET version = ${version}, amount = amount + ${gain} WHERE id = ${dice.below(WALLETS)}`;
      branches.set(session, [...(branches.get(session) ?? []), sql]);
    }
    let outcome: "COMMIT" | "ROLLBACK" = dice.oneIn(10) ? "ROLLBACK" : "COMMIT";
    try {
      for (const [session, statements] of branches) await session.query(engine.prepare(xid, statements.join(";")));
    } catch (error) {
      outcome = "ROLLBACK";
      this.onError(error);
    }
    for (const [at, session] of [...branches.keys()].entries()) {
      await setTimeout(dice.oneIn(20) ? 1500 : dice.below(50));
      if (at > 0) this.halfDone.push(Date.now() * 1000 + this.shiftOfClocks());
      await this.decide(session, xid, outcome);
    }
    if (outcome === "COMMIT") this.done.transfers++;
  }

  private async decide(session: Session, xid: string, outcome: "COMMIT" | "ROLLBACK"): Promise<void> {
    const { engine } = this.sources[0];
    for (const deadline = Date.now() + 180_000; Date.now() < deadline; await setTimeout(200)) {
      try {
        const prepared = await session.query(engine.listPrepared);
        if (prepared.some(({ data }) => String(data) === xid)) await session.query(engine.decide(xid, outcome));
        return;
      } catch (error) {
        this.onError(error);
      }
    }
  }

  /** Cascades, hidden values and rows with no key. The source's rows tell what became of a step that was cut off. */
  private async shop(session: Session): Promise<void> {
    const { dice } = this;
    const id = ++this.serials.shop;
    const near = (table: string) =>
      `(SELECT id FROM (SELECT min(id) AS id FROM ${table} WHERE id >= ${id - dice.below(SHOP_STEPS)}) one)`;
    const phone = `'${HIDDEN}-555-${String(id).padStart(4, "0")}'`;
    const buy = (
      customer: string | number,
    ) => `INSERT INTO purchase (id, customer_id, note) VALUES (${id}, ${customer}, 0);
      INSERT INTO item VALUES (${id}, ${id})`;
    const enrol = `INSERT INTO customer VALUES (${id}, ${phone}, '${HIDDEN}${id}@example.com', '${HIDDEN}${id}'); ${buy(id)}`;
    const step = dice.pick([
      enrol,
      enrol,
      enrol,
      buy(near("customer")),
      buy(near("customer")),
      `UPDATE customer SET id = ${id} WHERE id = ${near("customer")}`,
      `UPDATE customer SET phone = ${phone} WHERE id = ${near("customer")}`,
      `UPDATE purchase SET note = ${id} WHERE id = ${near("purchase")}`,
      `DELETE FROM customer WHERE id = ${near("customer")}`,
      ["customer", "purchase", "item", "visit"]
        .map((table) => `DELETE FROM ${table} WHERE id < ${id - SHOP_STEPS}`)
        .join(";"),
    ]);
    await session.query(`BEGIN; ${step}; INSERT INTO visit VALUES (${id - (id % 2)}, 0); COMMIT`);
    this.done.shop++;
  }
}
