import type { Log } from "../../schemas/connector.ts";
import type { Ddl, DdlAction, TableEffect } from "../../schemas/ddl.ts";
import type { FollowedTable } from "../../schemas/source.ts";
import { qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import type { Microseconds } from "../../schemas/time.ts";
import { greatest, least } from "../bigints.ts";
import { needsCopy, tableFailure } from "../failures.ts";
import type { Captures, Catalog } from "./catalog.ts";
import type { ReadTable } from "./changes.ts";
import { effectOfStatements, effectOfSwitch, mismatch, redact } from "./evolution.ts";
import { lostPosition } from "./failures.ts";
import type { CaptureLog, Progress } from "./log.ts";
import { afterDdlOf, commitAt, parsePoint, type Place, type Point } from "./points.ts";
import { type Baseline, type Commit, type Statement, stateOf } from "./server.ts";
import { quoteTable } from "./sql.ts";
import { withBaseline } from "./watch.ts";

/** A worker this close to the limit could lose the race with pruning. */
const RETENTION_SHARE = 0.99;

interface Table {
  name: TableName;
  definition: TableDefinition | null;
  start: Point;
  /** Of the change table, when it was last found to match the definition. */
  matchedStamp?: string;
  dropped?: boolean;
}

interface TableEvent {
  commit: Commit;
  table: Table;
  action: DdlAction;
  statement: string;
  renamedTo?: TableName;
  effect(): Promise<TableEffect | undefined>;
}

/** The tables of one reader: whether their change tables still hold what comes next, and what DDL does to them. */
export class FollowedTables {
  private tables: Table[];

  constructor(
    private readonly log: CaptureLog,
    private readonly catalog: Catalog,
    private readonly logger: Log,
    private readonly addedAreNull: boolean,
    tables: FollowedTable[],
  ) {
    this.tables = tables.map(({ name, definition, position }) => ({
      name,
      definition,
      start: parsePoint(position.through),
    }));
  }

  get earliest(): Point | undefined {
    return this.tables.map(({ start }) => start).sort((first, second) => Number(first.place - second.place))[0];
  }

  get readable(): ReadTable[] {
    return this.tables.flatMap(({ definition, start, dropped }) =>
      definition && !dropped ? [{ definition, delivered: commitAt(start.place) }] : [],
    );
  }

  get definitions(): TableDefinition[] {
    return this.readable.map(({ definition }) => definition);
  }

  /** Puts the baselines, which come by `qualifiedName`, into the definitions. */
  store(baselines: Map<string, Baseline>): TableEffect[] {
    return this.tables.flatMap((table): TableEffect[] => {
      const baseline = baselines.size > 0 && baselines.get(qualifiedName(table.name));
      if (!baseline || !table.definition) return [];
      table.definition = withBaseline(table.definition, baseline);
      return [{ table: table.name, action: "SOURCE_STATE", definition: table.definition }];
    });
  }

  /** Fails unless this is the log that the positions are in. All after `place` was committed after `time`. */
  async verifyLog({ log, captured, now }: Progress, place: Place, time: Microseconds): Promise<void> {
    const { source, server } = this.log;
    const refuse = (cause: string, isLost: (table: Table) => boolean) => {
      const lost = this.tables.filter(isLost).map(({ name }) => name);
      if (lost.length > 0) throw lostPosition(source, lost, cause);
    };
    refuse(
      "the position is in another database's log, or from before a restore or a cold start.",
      ({ start }) => start.log !== log,
    );
    if (captured === undefined) return;
    refuse("the position is beyond all that the database has captured.", (table) => delivered(table, place) > captured);
    const retention = server.prunesByAge && captured > commitAt(place) ? await server.retentionSeconds() : undefined;
    if (retention === undefined) return;
    refuse(
      "the position is older than the retention limit, so changes after it may have been pruned.",
      (table) =>
        delivered(table, place) < captured &&
        Math.max(time, table.start.time ?? 0) < now - retention * RETENTION_SHARE * 1e6,
    );
  }

  /**
   * Fails unless each change table holds all after `place`, in the definition's types. Cleanup and DDL make a read
   * come short without an error, so this runs after each read too, before its rows are handed on.
   */
  async verify(place: Place): Promise<Captures> {
    const { source, server } = this.log;
    const captures = await this.catalog.captures();
    const cleaned: TableName[] = [];
    let existing: Set<string> | undefined;
    for (const table of this.tables) {
      const { name, definition } = table;
      if (!definition) {
        if (captures.of(name).length > 0) throw needsCopy(source, [name], "a table of this name is now captured.");
        continue;
      }
      const capture = captures.byId.get(stateOf(definition).capture);
      if (!capture) {
        table.dropped = !(existing ??= await this.catalog.tableNames()).has(qualifiedName(name));
        if (table.dropped) continue;
        throw lostPosition(source, [name], "the change table that it was read from is gone.");
      }
      if (!capture.table) {
        throw tableFailure("stop", source, [name], "the account can no longer see it.", server.grantRemedy(name));
      }
      if (capture.floor === undefined) throw lostPosition(source, [name], "its changes are no longer captured.");
      if (capture.floor > delivered(table, place)) cleaned.push(name);
      if (table.matchedStamp === capture.stamp) continue;
      const shape = await this.catalog.shape(capture, capture.table);
      const cause = mismatch(definition, shape, server.statements !== undefined);
      if (cause) throw needsCopy(source, [name], cause);
      for (const { severity, message, remedy } of shape.problems) {
        if (severity !== "note") this.logger.warn({ table: qualifiedName(name), remedy }, message);
      }
      table.matchedStamp = capture.stamp;
    }
    if (cleaned.length > 0) throw lostPosition(source, cleaned, "changes after the position have been cleaned up.");
    return captures;
  }

  /** The first DDL after `place` that needs no rows beyond `through` to be delivered before it. */
  async nextDdl(captures: Captures, place: Place, through: Commit, captured: Commit) {
    const statements = through > commitAt(place) ? await this.log.server.statements?.(commitAt(place), through) : [];
    const events: TableEvent[] = [];
    for (const table of this.tables) {
      const event = await this.nextEvent(table, captures, place, captured, statements ?? []);
      if (event && event.commit <= through + 1n) events.push(event);
    }
    if (events.length === 0) return undefined;
    const commit = events.map((event) => event.commit).reduce(least);
    return { commit, apply: () => this.apply(events.filter((event) => event.commit === commit)) };
  }

  private async nextEvent(
    table: Table,
    captures: Captures,
    place: Place,
    captured: Commit,
    statements: Statement[],
  ): Promise<TableEvent | undefined> {
    const { name, definition } = table;
    if (!definition) return undefined;
    const next = delivered(table, place) + 1n;
    const quoted = (table: TableName) => quoteTable(this.log.server.dialect, table);
    const gone = (commit: Commit, action: "DROP_TABLE" | "RENAME_TABLE", statement: string): TableEvent => {
      return { commit, table, action, statement, effect: async () => ({ table: name, action }) };
    };
    const capture = captures.byId.get(stateOf(definition).capture);
    if (!capture?.table) return gone(next, "DROP_TABLE", `DROP TABLE ${quoted(name)}`);
    if (qualifiedName(capture.table) !== qualifiedName(name)) {
      const statement = `RENAME TABLE ${quoted(name)} TO ${quoted(capture.table)}`;
      return { ...gone(captured + 1n, "RENAME_TABLE", statement), renamedTo: capture.table };
    }

    const successor = captures.of(name).length > 1 ? await this.catalog.best(captures, name) : undefined;
    const floor = successor?.capture.id === capture.id ? undefined : successor?.capture.floor;
    const switchAt = floor === undefined ? undefined : greatest(floor + 1n, next);
    const unread = statements.filter(
      ({ capture: id, commit }) => id === capture.id && afterDdlOf(commit) > greatest(place, table.start.place),
    );
    if (unread.length > 0 && (switchAt === undefined || unread[0].commit <= switchAt)) {
      const together = unread.filter(({ commit }) => commit === unread[0].commit);
      return {
        commit: unread[0].commit,
        table,
        action: "ALTER_TABLE",
        statement: together.map(({ text }) => redact(text)).join(";\n"),
        effect: async () => effectOfStatements(definition, await this.catalog.shape(capture, name), together),
      };
    }
    if (!successor || switchAt === undefined) return undefined;
    return {
      commit: switchAt,
      table,
      action: "ALTER_TABLE",
      statement: `-- ${quoted(name)} is now read from ${quoted(successor.capture.changeTable)}`.replace(/[\r\n]/g, " "),
      effect: async () => effectOfSwitch(definition, successor, this.addedAreNull),
    };
  }

  private async apply(events: TableEvent[]): Promise<Ddl> {
    const effects: TableEffect[] = [];
    for (const { table, effect: find } of events) {
      const effect = await find();
      if (!effect) continue;
      effects.push(effect);
      table.definition = "definition" in effect ? effect.definition : null;
      table.matchedStamp = undefined;
      if (effect.action === "UNKNOWN") this.tables = this.tables.filter((other) => other !== table);
    }
    return {
      statement: events.map(({ statement }) => statement).join("\n"),
      schema: events[0].table.name.schema,
      named: events.map(({ action, table }) => ({ action, table: table.name })),
      derived: events.flatMap(({ table, renamedTo }) => (renamedTo ? [{ table: renamedTo, from: table.name }] : [])),
      effects,
    };
  }
}

const delivered = (table: Table, place: Place): Commit => commitAt(greatest(place, table.start.place));
