/** Decides when each fault strikes. Faults on different parts overlap, and most wait until their part is at work. */
import { setTimeout } from "node:timers/promises";
import type { Dice } from "../support/dice.ts";
import type { Deliveries } from "./workers.ts";

export interface Fault {
  /** What it is counted under. */
  name: string;
  /** No other fault is on these meanwhile. */
  parts: string[];
  /** What should be at work when it strikes, if not its first part. */
  meets?: string;
  /** How often it comes, beside the others. */
  weight: number;
  /** The share of a round within which it may begin. */
  within?: number;
  /** It goes beside the faults, as DDL does, and is not counted among them. */
  isRoutine?: boolean;
  /** It resolves when the fault is over: with false if there was no occasion for it, or with a text for the log. */
  strike(): Promise<unknown>;
}

/** One that has tables copied again would wipe out what earlier faults did to them, so it comes early. */
export const EARLY = 0.2;
/** One that takes up to a minute to be noticed would hold up the judge. */
export const NOT_LATE = 0.5;

/** A part is at work if rows have passed through it this recently, and since its last fault. */
const RECENT_MILLISECONDS = 2500;
/** With no part at work for this long, the round ends, and the judge says why. */
const STALL_MILLISECONDS = 90_000;

export class Director {
  readonly counts = new Map<string, { struck: number; atWork: number }>();
  readonly total = { struck: 0, atWork: 0, routine: 0 };
  /** The faults that failed. Their round goes on, so that the judge still sees it. */
  readonly mishaps: string[] = [];
  /** The times are those of `clock`. One fault in eight strikes whatever it meets, such as a recovery. */
  private readonly next = new Map<string, { due: number; waits: boolean }>();
  private readonly freedAt = new Map<string, number>();
  /** In milliseconds. It stands still between rounds. */
  private clock = 0;

  constructor(
    private readonly deliveries: Deliveries,
    private readonly dice: Dice,
    private readonly perMinute: number,
    private readonly log: { say(text: string): void; note(text: string): void },
  ) {}

  /** Strikes so many, or until `isOver`. It returns when all are over. */
  async round(faults: Fault[], count: number, isOver: () => boolean): Promise<void> {
    const weights = faults.reduce((sum, { weight }) => sum + weight, 0);
    const plan = ({ name, parts, weight }: Fault, isFirst = false) => {
      const key = `${name} ${parts}`;
      const period = (60_000 / this.perMinute) * (weights / weight);
      const due = () => this.clock + period * (this.dice.below(1000) / 1000 + (isFirst ? 0 : 0.5));
      if (!isFirst || !this.next.has(key)) this.next.set(key, { due: due(), waits: !this.dice.oneIn(8) });
      return this.next.get(key)!;
    };
    const running = new Map<Fault, Promise<void>>();
    const [first, began] = [this.total.struck, performance.now() - this.clock];
    for (let lastStruck = this.clock; !isOver(); await setTimeout(50)) {
      this.clock = performance.now() - began;
      if (this.total.struck - first >= count || this.clock > lastStruck + STALL_MILLISECONDS) break;
      const begun = this.total.struck - first + [...running.keys()].filter(({ isRoutine }) => !isRoutine).length;
      const busy = new Set([...running.keys()].flatMap(({ parts }) => parts));
      const [fault] = faults
        .filter((fault) => {
          const { due, waits } = plan(fault, true);
          if (due > this.clock || begun >= count * (fault.within ?? 1)) return false;
          return !fault.parts.some((part) => busy.has(part)) && (!waits || this.isAtWork(fault));
        })
        .sort((one, other) => plan(one, true).due - plan(other, true).due);
      if (!fault) continue;
      plan(fault);
      lastStruck = this.clock;
      running.set(
        fault,
        this.strike(fault).finally(() => running.delete(fault)),
      );
    }
    await Promise.all(running.values());
  }

  async strike(fault: Fault): Promise<void> {
    const { name, parts, isRoutine } = fault;
    const [isAtWork, title] = [this.isAtWork(fault), `${name} (${parts.join(", ")})`];
    this.log.note(`Begins: ${title}`);
    const outcome = await fault.strike().catch((error) => {
      this.mishaps.push(`Could not ${title}: ${error.stack}`);
      this.log.say(`Could not ${title}: ${error.message}`);
      return false;
    });
    if (outcome === false) return;
    const text = typeof outcome === "string" ? `${title}: ${outcome.replace(/\s+/g, " ")}` : title;
    if (isRoutine) {
      this.total.routine++;
      return this.log.note(text);
    }
    for (const part of parts) this.freedAt.set(part, performance.now());
    if (!this.counts.has(name)) this.counts.set(name, { struck: 0, atWork: 0 });
    for (const count of [this.total, this.counts.get(name)!]) {
      count.struck++;
      count.atWork += Number(isAtWork);
    }
    this.log.say(`${this.total.struck}: ${text}`);
  }

  private isAtWork({ parts, meets = parts[0] }: Fault): boolean {
    const since = Math.max(performance.now() - RECENT_MILLISECONDS, this.freedAt.get(meets) ?? 0);
    return (this.deliveries.get(meets) ?? 0) > since;
  }
}
