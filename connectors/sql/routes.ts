import { type ChangeBatch, NO_IMAGE, skipsCascades } from "../../schemas/change.ts";
import type { Target } from "../../schemas/sink.ts";
import { Conversions } from "./conversions.ts";
import { findShadow } from "./converted-columns.ts";
import type { Connection, Database } from "./database.ts";
import { Destination } from "./destination.ts";
import { Links } from "./links.ts";
import { Plan } from "./plan.ts";
import { Route } from "./route.ts";
import { type Mark, State, tableId, type TableState } from "./state.ts";

/** The key of the plan for the writer's own session, which commits together with the records. */
export const OWN_SESSION = -1;

/** Up to this many tables, asking for each one's state is cheaper than reading all. */
const FEW_TABLES = 4;

/** What a writer knows of its targets from one step to the next, and how it deals their changes out. */
export class Routes {
  /** Those that have had a change since the last commit. */
  readonly active = new Set<Route>();
  readonly conversions = new Conversions();
  private readonly routes = new WeakMap<Target, Route>();
  private readonly groups = new Map<string, number>();
  private readonly channels: number;

  private constructor(
    private readonly database: Database,
    readonly links: Links,
    private readonly marks: Map<string, Map<string, Mark>>,
  ) {
    this.channels = database.settings.parallel?.channels ?? 1;
  }

  static async read(connection: Connection): Promise<Routes> {
    const marks = new Map<string, Map<string, Mark>>();
    for (const [id, mark] of await new State(connection).list("mark")) {
      const [target] = id.split("/");
      marks.set(target, (marks.get(target) ?? new Map<string, Mark>()).set(id, mark));
    }
    return new Routes(connection, await Links.read(connection), marks);
  }

  unknownTargets(batches: ChangeBatch<Target>[]): Target[] {
    return [...new Set(batches.flatMap(({ tables }) => tables))].filter((target) => !this.routes.has(target));
  }

  async learn(connection: Connection, targets: Target[]): Promise<void> {
    const state = new State(connection);
    const all = targets.length > FEW_TABLES ? await state.list("table") : undefined;
    for (const target of targets) {
      const shadow = target.phase === "streaming" ? undefined : await findShadow(connection, target);
      const place = shadow ?? (await this.conversions.heldAs(connection, target));
      const id = tableId(target.definition);
      let known: TableState | undefined;
      if (!shadow) known = all ? all.get(id) : await state.get("table", id);
      const destination = new Destination(this.database, target, place, known);
      const marks = this.marks.get(destination.id) ?? new Map<string, Mark>();
      this.marks.set(destination.id, marks);
      this.routes.set(target, new Route(this.database, destination, this.links, marks, (group) => this.assign(group)));
    }
  }

  /** By channel. Every target must have been learnt. */
  plan(batches: ChangeBatch<Target>[]): Map<number, Plan> {
    const plans = new Map<number, Plan>();
    const planOf = (channel: number): Plan => {
      let plan = plans.get(channel);
      if (!plan) plans.set(channel, (plan = new Plan(this.links)));
      return plan;
    };
    const planFor = (route: Route, channel: number): Plan => {
      if (this.channels === 1) return planOf(OWN_SESSION);
      route.given[channel] = route.seen;
      return planOf(channel);
    };
    for (const batch of batches) {
      const { cells } = batch;
      const routes = batch.tables.map((target) => this.routes.get(target)!);
      for (let change = 0; change < batch.count; change++) {
        const route = routes[batch.tableIndexes[change]];
        const { destination } = route;
        let before = batch.before[change];
        let after = batch.after[change];
        // What does not come from the log has no place in it that a mark could name.
        if (batch.rowNumbers[change] === 0) {
          if (destination.target.phase === "backfill") planOf(OWN_SESSION).copiedRows(destination).add(cells, after);
          else planOf(OWN_SESSION).add(destination, batch, change, before, after);
          continue;
        }
        const transaction = batch.transactions[batch.transactionIndexes[change]];
        if (route.seen !== transaction) {
          route.enter(transaction);
          this.active.add(route);
        }
        // The two halves of a key change may go to two channels, of which only one has committed.
        if (before !== NO_IMAGE && route.isApplied(cells, before)) before = NO_IMAGE;
        if (after !== NO_IMAGE && route.isApplied(cells, after)) after = NO_IMAGE;
        if (before === NO_IMAGE && after === NO_IMAGE) continue;
        const channel = route.channelOf(cells, before === NO_IMAGE ? after : before);
        if (route.isLinked) {
          const below = skipsCascades(transaction, batch.rowNumbers[change]) ? [] : route.below;
          planFor(route, channel).addLinked(destination, batch, change, below, route.isChild);
          continue;
        }
        const second = before === NO_IMAGE || after === NO_IMAGE ? channel : route.channelOf(cells, after);
        planFor(route, channel).add(destination, batch, change, before, second === channel ? after : NO_IMAGE);
        if (second !== channel) planFor(route, second).add(destination, batch, change, NO_IMAGE, after);
      }
    }
    return plans;
  }

  /** In turn, which spreads a few tables more evenly than a hash. Marks do not depend on it. */
  private assign(group: string): number {
    if (!this.groups.has(group)) this.groups.set(group, this.groups.size % this.channels);
    return this.groups.get(group)!;
  }
}
