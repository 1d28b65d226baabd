/** Carries one statement of the log into the sink. Either all its effects are committed, or none. */
import { isDeepStrictEqual } from "node:util";
import type { ColumnOrigin, TableEffect } from "../schemas/ddl.ts";
import { Failure } from "../schemas/failure.ts";
import type { AuditRecord } from "../schemas/ledger.ts";
import type { Move, Step, Target } from "../schemas/sink.ts";
import type { LogChunk } from "../schemas/source.ts";
import {
  qualifiedName,
  type Shard,
  shardName,
  shardOf,
  type TableDefinition,
  type TableName,
} from "../schemas/table.ts";
import { auditEntry, type OtherStatements, readAudit, withAuditWriter } from "./audit.ts";
import { targetsFor } from "./cascades/ancestors.ts";
import type { Committer } from "./committer.ts";
import { changeLayouts } from "./layout.ts";
import { settleLimits } from "./limits.ts";
import type { Member, Members } from "./members.ts";
import { moveRows } from "./moves.ts";
import { printNumbers } from "./printed-numbers.ts";
import { removeRows } from "./removed-rows.ts";
import { movesRows } from "./renames.ts";
import type { Route } from "./route.ts";
import { noteDerived, recallOrigin } from "./transform/inheritance.ts";
import { screen } from "./transform/screening.ts";

export type LoggedDdl = NonNullable<LogChunk["ddl"]>;

const OUTCOMES = { resync: "resynced", approval: "held for approval", stop: "stopped" };

/**
 * Whether the statement left alone all that a copy under way reads. Its rows then lack only the new columns, and the
 * replay brings every one in which such a column has another value than its first.
 */
function keepsCopy(previous: TableDefinition, effect: TableEffect): boolean {
  if (effect.action !== "ALTER_TABLE") return false;
  const { definition, origins } = effect;
  const kept = definition.columns.filter(({ name }, at) => isDeepStrictEqual(origins[at], { from: name }));
  const added = origins.filter((origin) => "fill" in origin);
  return (
    kept.length + added.length === origins.length &&
    isDeepStrictEqual(
      [kept, definition.key, definition.foreignKeys],
      [previous.columns, previous.key, previous.foreignKeys],
    )
  );
}

const changesValues = (origin: ColumnOrigin) => "from" in origin && origin.converted && !origin.padded;

export class SchemaChange {
  /** By `shardName`: the tables whose columns are known to be no copies of hidden ones. */
  private readonly screened = new Set<string>();

  constructor(
    private readonly route: Route,
    private readonly ddl: LoggedDdl,
    private readonly signal: AbortSignal,
  ) {}

  /** Leaves steps and records in `committer`, and returns what is to be done once they are committed. */
  async apply(members: Members, committer: Committer): Promise<() => Promise<void>> {
    const { route, ddl, signal } = this;
    const effects = ddl.effects.flatMap((effect) => {
      const member = members.named(effect.table);
      return member ? [{ member, effect }] : [];
    });
    await noteDerived(route, ddl, signal);
    for (const { member, effect } of effects) this.refuseIfDue(member, effect);
    for (const each of effects) {
      each.effect = await settleLimits(
        { route, members, committer },
        each.member,
        each.effect,
        ddl.transaction.eventId,
      );
      if (each.effect.action === "UNKNOWN") throw this.resync(each.member, each.effect.reason);
    }
    await this.keepHidden(members, effects);
    const moves = this.moves(members, effects);
    const moving = { route, members, committer, transaction: ddl.transaction, signal };
    const steps = await moveRows(moving, moves, ({ from }) => this.shownStatement(from.shard));
    const announced = new Set(
      route.sink.movesRows === "announces" ? moves.map(({ from }) => shardName(from.shard)) : [],
    );
    const deriving = new Set(effects.flatMap(({ member }) => (member.record.derivesCascades ? member : [])));
    const [changed, gone]: Target[][] = [[], []];
    for (const { member, effect } of effects) {
      const { targets: before } = member;
      if (effect.action === "MOVED_IN")
        members.update(member, { derivesCascades: deriving.has(members.named(effect.from)!) || undefined });
      const printed = await printNumbers(moving, member, effect, (reason) => this.resync(member, reason));
      const own = this.change(members, member, effect);
      if ("removed" in effect && effect.removed) {
        const removal = {
          rows: effect.removed,
          transaction: ddl.transaction,
          statement: this.shownStatement(member.shard),
        };
        steps.push(...(await removeRows(route, committer, member, removal, (reason) => this.resync(member, reason))));
      } else if (!announced.has(member.name)) steps.push(...(printed ?? own));
      if (effect.action === "SOURCE_STATE") continue;
      await changeLayouts(route, "widen", member.targets, signal, member.consents);
      if (member.definition) changed.push(...member.targets);
      else gone.push(...before);
      const isKept = route.pipeline.settings.schemaChanges === "keep" && this.drops(effect, before, member.targets);
      const outcome = member.consents.includes(this.consent) ? "approved and applied" : "applied";
      committer.record(auditEntry(this.entry(effect.table, isKept ? "applied without dropping" : outcome)));
    }
    await committer.apply(steps);
    return async () => {
      await changeLayouts(route, "settle", changed, signal);
      await changeLayouts(route, "leave", gone, signal);
    };
  }

  /** For a statement that changed none of the stream's tables. Any stream may call it, any number of times. */
  logAsOther(others: OtherStatements): void {
    const { route, ddl } = this;
    if (!ddl.statement || ddl.effects.some(({ action }) => action !== "SOURCE_STATE")) return;
    const isSelected = ddl.named.some(({ table }) => route.pipeline.select(shardOf(route.sourceName, table)));
    const entry = this.entry(undefined, isSelected ? "left to the table's own copy or catch-up" : "no selected table");
    others.add(entry, isSelected ? undefined : this.otherStep(entry));
  }

  /** Logs why the statement was not applied, through a writer of its own, since the stream's may have failed. */
  async logRefusal({ kind, shards, message }: Failure): Promise<void> {
    const { route, ddl } = this;
    if (kind !== "resync" && kind !== "approval" && kind !== "stop") return;
    const refused = ddl.effects.filter(({ table }) => shards?.includes(shardName(shardOf(route.sourceName, table))));
    const entries = refused.map(({ table }) => this.entry(table, `${OUTCOMES[kind]}: ${message}`));
    if (entries.length === 0) return;
    await withAuditWriter(route, this.signal, async (writer) => {
      const logged = await readAudit(route.sink, ddl.transaction);
      // The resync passes the statement by, so this is the only time that a sink hears of it.
      if (kind === "resync" && !logged.some(({ outcome }) => outcome.startsWith(OUTCOMES.resync))) {
        await writer.apply(this.otherStep(entries[0]));
      }
      await writer.commit(new Map(entries.map(auditEntry)));
    });
  }

  /** Gives the tables the hiding that they inherit, and holds one that may have come by hidden values. */
  private async keepHidden(members: Members, effects: { member: Member; effect: TableEffect }[]): Promise<void> {
    const { route, ddl, signal } = this;
    const { shaper } = route;
    const concerned = new Set(ddl.derived?.flatMap(({ table }) => members.named(table) ?? []));
    for (const { shard } of concerned) await recallOrigin(route, shard);
    for (const { member, effect } of effects) {
      if ("definition" in effect && effect.action !== "SOURCE_STATE") {
        const { shard, consents } = member;
        const previous = effect.action === "MOVED_IN" ? undefined : member.definition;
        const { eventId } = ddl.transaction;
        await screen(route, { shard, definition: effect.definition, previous, consents, occasion: eventId }, signal);
        concerned.add(member);
      }
      this.screened.add(member.name);
    }
    for (const member of concerned) {
      const [shape, code] = [shaper.shape(member.shard), shaper.code(member.shard)];
      if (!member.definition) members.update(member, { shape, code });
      else if (member.record.shape !== shape) throw this.resync(member, "it derives from a table with hidden columns");
    }
  }

  private get consent(): string {
    return `ddl/${this.ddl.transaction.eventId}`;
  }

  private refuseIfDue(member: Member, effect: TableEffect): void {
    if (effect.action === "SOURCE_STATE") return;
    if (member.definition) this.screened.add(member.name);
    if (member.record.cutover && !keepsCopy(member.definition!, effect)) {
      throw this.resync(member, "its schema changed while it was being copied");
    }
    const isHeld = this.route.pipeline.settings.schemaChanges === "hold" && member.record.phase !== "announced";
    if (isHeld && !member.consents.includes(this.consent)) {
      throw new Failure({
        kind: "approval",
        message: `${member.name} is held before: ${this.shownStatement(member.shard).slice(0, 500)}`,
        remedy: "Send `approve` to apply it and go on.",
        shards: [member.name],
        eventId: this.ddl.transaction.eventId,
        consent: this.consent,
      });
    }
  }

  private change(members: Members, member: Member, effect: TableEffect): Step[] {
    const { definition: previous, targets: before } = member;
    const common = { transaction: this.ddl.transaction, statement: this.shownStatement(member.shard) };
    switch (effect.action) {
      case "UNKNOWN":
        return [];
      case "SOURCE_STATE":
        members.update(member, {}, effect.definition);
        return [];
      case "MOVED_IN":
        members.update(member, { phase: "streaming", move: undefined }, effect.definition);
        return [];
      case "CREATE_TABLE":
        members.update(member, { phase: "streaming", like: undefined }, effect.definition);
        return member.targets.map((target) => ({ ...common, action: effect.action, target }));
      case "ALTER_TABLE": {
        const { definition, action } = effect;
        const origins = previous && this.route.shaper.origins(member.shard, previous, definition, effect.origins);
        if (!origins) throw this.resync(member, "its transform may give other values under the new columns");
        // Those who read such a sink would keep the old values.
        if (!this.route.sink.readRows && origins.flat().some(changesValues))
          throw this.resync(member, "the source may have changed values to fit a new type, without logging them");
        const cutover = member.record.cutover && { ...member.record.cutover, latest: common.transaction };
        members.update(member, { cutover, move: undefined }, definition);
        return member.targets.map((target, index) => ({
          ...common,
          action,
          target,
          previous: before[index].definition,
          origins: origins[index],
        }));
      }
      default:
        if (effect.action !== "TRUNCATE_TABLE") members.update(member, { phase: "dropped" }, null);
        return before.map((target) => ({ ...common, action: effect.action, target }));
    }
  }

  private moves(members: Members, effects: { member: Member; effect: TableEffect }[]): Move[] {
    const { route } = this;
    const moved = new Set(effects.map(({ member }) => member));
    return effects.flatMap(({ member, effect }) => {
      if (effect.action !== "MOVED_IN") return [];
      const origin = members.named(effect.from);
      const { derivesCascades } = origin?.record ?? {};
      const [to] = targetsFor(route, { shard: member.shard, derivesCascades }, effect.definition, "streaming");
      const from = origin && moved.has(origin) ? origin.targets[0] : undefined;
      if (!from || !movesRows(route) || !route.shaper.shapesAlike(from.shard, to.shard)) {
        throw this.resync(
          member,
          `it has the rows of ${qualifiedName(effect.from)}, which cannot be moved in the sink`,
        );
      }
      return { from, to };
    });
  }

  private drops(effect: TableEffect, before: Target[], after: Target[]): boolean {
    if (effect.action !== "ALTER_TABLE") return after.length === 0;
    const kept = new Set(effect.origins.flatMap((origin) => ("from" in origin ? origin.from : [])));
    const remains = (name: string) => kept.has(name) || after[0].definition.columns.some((each) => each.name === name);
    return !before[0].definition.columns.every(({ name }) => remains(name));
  }

  private resync({ name }: Member, reason: string): Failure {
    return new Failure({
      kind: "resync",
      message: `${name} is copied again: ${reason.replace(/\.$/, "")}.`,
      remedy: "None is needed: readers see the earlier rows until the new copy is complete.",
      shards: [name],
      eventId: this.ddl.transaction.eventId,
    });
  }

  /** A default, a label or a comment can give a value away, so the text is only for tables that the sink gets whole. */
  private shownStatement(concerned: TableName | undefined): string {
    const { pipeline, shaper, sourceName } = this.route;
    const { named, statement } = this.ddl;
    if (named.length === 0 && !concerned) return statement;
    const selected = [...(concerned ? [concerned] : []), ...named.map(({ table }) => table)]
      .map((table) => shardOf(sourceName, table))
      .filter((shard) => pipeline.select(shard));
    const isWhole = (shard: Shard) =>
      !shaper.hiding.isInUse || (this.screened.has(shardName(shard)) && !shaper.hiding.hides(shard));
    if (selected.length > 0 && selected.every(isWhole)) return statement;
    const outline = named.map(({ action, table }) => `${action.replace("_", " ")} ${qualifiedName(table)}`);
    return `/* The text is withheld: ${(outline.join(", ") || qualifiedName(concerned!)).replaceAll("*/", "* /")} */`;
  }

  private entry(table: TableName | undefined, outcome: string): AuditRecord {
    const { transaction, position, schema } = this.ddl;
    const name = table && qualifiedName(table);

    return {
      transaction,
      position: position.through,
      schema,
      statement: this.shownStatement(table),
      table: name,
      action: this.about(name)?.action ?? "OTHER_DDL",
      outcome,
    };
  }

  private otherStep({ transaction, schema, statement, table }: AuditRecord): Step {
    return { action: "OTHER_DDL", transaction, schema, statement, about: this.about(table) };
  }

  private about(table: string | undefined) {
    const { named } = this.ddl;
    return named.find((each) => qualifiedName(each.table) === table) ?? named.at(0);
  }
}
