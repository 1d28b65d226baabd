import type { Value } from "../../schemas/cells.ts";
import type { Target } from "../../schemas/sink.ts";
import { slices } from "../../schemas/slices.ts";
import { type ReferentialAction, shardName, type TableDefinition } from "../../schemas/table.ts";
import { Conversions } from "./conversions.ts";
import { findShadow, inOwnSpelling } from "./converted-columns.ts";
import type { Connection } from "./database.ts";
import { concerning, needsCopy } from "./failures.ts";
import { type Link, linkedColumns, type LinkedTable, Links, parentOf } from "./links.ts";
import { State } from "./state.ts";
import { digest, shardCondition, targetDigest } from "./tables.ts";
import { keptStamps } from "./write-rules.ts";

const PARENTS_PER_STATEMENT = 200;

/** What a parent's change asks of one child table. */
export interface Cascade {
  link: Link;
  /** The referenced values of the parent rows. */
  from: Value[][];
  /** What the one parent row has now. Absent when the rows were deleted. */
  to?: Value[];
  /** The shards whose deleted rows may leave orphans from now on, to be stored with it. */
  orphaning?: string[];
}

const actionOf = ({ link, to }: Cascade): ReferentialAction => (to ? link.key.onUpdate : link.key.onDelete);

/** Carries out referential actions in one session's transaction. */
export class Cascades {
  private readonly places = new Map<LinkedTable, TableDefinition | undefined>();

  constructor(
    private readonly connection: Connection,
    private readonly links: Links,
    private readonly conversions: Conversions,
  ) {}

  /** On exact tables: down every chain, as the source did. */
  async follow(cascade: Cascade): Promise<void> {
    const { link, from } = cascade;
    for (const parents of slices(from, PARENTS_PER_STATEMENT)) {
      const part = { ...cascade, from: parents };
      const next = await concerning(this.connection, link.child, async () => {
        const caused = await this.causedBy(part);
        await this.execute(part);
        return caused;
      });
      for (const caused of next) await this.follow(caused);
    }
  }

  /**
   * On copies, whose rows may be from any time up to the cutover. A row that is hit wrongly got its value later, and its
   * own change will restore it; its children have no such change, so a chain is left to `sweepOrphans`. A row that got
   * its value from a later cascade has none either. Where that may be so, only a new copy is sure.
   */
  async replay(cascade: Cascade): Promise<void> {
    const { link, from, to, orphaning = [] } = cascade;
    const { child, key } = link;
    const state = new State(this.connection);
    const vacatedId = (values: Value[]) =>
      `${targetDigest(child)}/${digest(key.name, JSON.stringify(values).toLowerCase())}`;
    const rewrites = to !== undefined || key.onDelete === "set null";
    const movesIdentity = child.definition.key.some((name) => key.columns.includes(name));
    if (rewrites && (movesIdentity || this.affectedLinks(cascade).length > 0)) {
      throw needsCopy(child, `a cascade changed its key, or columns that others refer to, while it was being copied`);
    }
    if (to && key.onUpdate === "cascade" && (await state.get("vacated", vacatedId(to)))) {
      throw needsCopy(child, `a parent took over the key of another while it was being copied`);
    }
    await state.setAll(
      "orphaning",
      orphaning.map((id) => [id, {}]),
    );
    for (const part of slices(from, PARENTS_PER_STATEMENT)) {
      const changed = await concerning(this.connection, child, () => this.execute({ ...cascade, from: part }));
      if (changed > 0 && key.onUpdate === "cascade") {
        await state.setAll(
          "vacated",
          part.map((values) => [vacatedId(values), {}]),
        );
      }
    }
  }

  /** Treats the parents that the link's rows refer to in vain as deleted. */
  async sweep(link: Link, parent: LinkedTable): Promise<void> {
    const { dialect } = this.connection;
    const [childPlace, parentPlace] = [await this.placeOf(link.child), await this.placeOf(parent)];
    if (!childPlace || !parentPlace) return;
    const { columns, parentColumns } = link.key;
    const refers = columns.map(
      (name, index) =>
        `parent.${dialect.quote(parentColumns[index])} = ${dialect.quoteTable(childPlace)}.${dialect.quote(name)}`,
    );
    const match = [shardCondition(dialect, parent, "parent"), ...refers].join(" AND ");
    const orphaned = `NOT EXISTS (SELECT 1 FROM ${dialect.quoteTable(parentPlace)} parent WHERE ${match})`;
    const known = columns.map((name) => `${dialect.quote(name)} IS NOT NULL`);
    const condition = [shardCondition(dialect, link.child), ...known, orphaned].join(" AND ");
    await this.follow({ link, from: await this.read(link.child, columns, () => condition) });
  }

  /** The links further down that this cascade sets off. */
  private affectedLinks(cascade: Cascade): Link[] {
    const { link, to } = cascade;
    const deletes = !to && link.key.onDelete === "cascade";
    return this.links
      .below(link.child.shard)
      .filter(({ key }) =>
        deletes
          ? key.onDelete !== "none"
          : key.onUpdate !== "none" && key.parentColumns.some((name) => link.key.columns.includes(name)),
      );
  }

  private async causedBy(cascade: Cascade): Promise<Cascade[]> {
    const { child, key } = cascade.link;
    const assigned = this.assigned(cascade);
    const caused: Cascade[] = [];
    for (const link of actionOf(cascade) === "none" ? [] : this.affectedLinks(cascade)) {
      const { parentColumns } = link.key;
      const from = await this.read(child, parentColumns, (place) => this.condition(cascade, place));
      if (!assigned) caused.push({ link, from });
      else {
        for (const values of from) {
          const to = parentColumns.map((name, index) =>
            key.columns.includes(name) ? assigned[key.columns.indexOf(name)] : values[index],
          );
          if (JSON.stringify(to) !== JSON.stringify(values)) caused.push({ link, from: [values], to });
        }
      }
    }
    return caused;
  }

  /** What the child's columns become. Undefined when its rows are deleted. */
  private assigned(cascade: Cascade): Value[] | undefined {
    return actionOf(cascade) === "set null" ? cascade.link.key.columns.map(() => null) : cascade.to;
  }

  private async execute(cascade: Cascade): Promise<number> {
    const { dialect, session } = this.connection;
    const place = await this.placeOf(cascade.link.child);
    if (!place || actionOf(cascade) === "none") return 0;
    const assigned = this.assigned(cascade);
    const kept = keptStamps(dialect, cascade.link.child.definition, cascade.link.key.columns);
    const change = assigned
      ? `UPDATE ${dialect.quoteTable(place)} SET ${[...this.equalities(cascade.link, place, assigned), ...kept].join(", ")}`
      : `DELETE FROM ${dialect.quoteTable(place)}`;
    return session.execute(`${change} WHERE ${this.condition(cascade, place)}`);
  }

  private equalities({ child, key }: Link, place: TableDefinition, values: Value[]): string[] {
    const { dialect } = this.connection;
    return linkedColumns(child, key.columns).map(({ index }, at) => {
      const [column, value] = [place.columns[index], values[at]];
      const held = column.kind === "bytes" && typeof value === "string" ? Buffer.from(value) : value;
      return `${dialect.quote(column.name)} = ${dialect.literal(held, column, place.engine)}`;
    });
  }

  private condition({ link, from }: Cascade, place: TableDefinition): string {
    const parents = from.map((values) => `(${this.equalities(link, place, values).join(" AND ")})`);
    return `${shardCondition(this.connection.dialect, link.child)} AND (${parents.join(" OR ")})`;
  }

  private async read(table: LinkedTable, names: string[], condition: (place: TableDefinition) => string) {
    const place = await this.placeOf(table);
    if (!place) return [];
    const linked = linkedColumns(table, names);
    const [own, columns] = [linked.map(({ column }) => column), linked.map(({ index }) => place.columns[index])];
    const rows: Value[][] = [];
    for await (const read of this.connection.session.read({ ...place, columns }, condition(place))) {
      const cells = inOwnSpelling(read, own, columns);
      for (let cell = 0; cell < cells.count; cell += own.length) rows.push(cells.row(cell, own));
    }
    return rows.filter((values) => !values.includes(null));
  }

  /** Undefined for a table that left the pipeline and was dropped. */
  private async placeOf(table: LinkedTable): Promise<TableDefinition | undefined> {
    if (!this.places.has(table)) {
      const { connection, conversions } = this;
      const place =
        (await findShadow(connection, table)) ??
        ((await connection.session.describe(table.definition)) && (await conversions.heldAs(connection, table)));
      this.places.set(table, place);
    }
    return this.places.get(table);
  }
}

/** Finishes the chains that the catch-up left, for the table and all above it. Linked tables are exact by now. */
export async function sweepOrphans(connection: Connection, target: Target): Promise<void> {
  if (target.definition.foreignKeys.length === 0 || (await new State(connection).list("orphaning")).size === 0) return;
  const links = await Links.read(connection);
  await links.readOrphaning(connection);
  const conversions = new Conversions();
  const cascades = new Cascades(connection, links, conversions);
  const shards = new Map([[shardName(target.shard), target.shard]]);
  for (const shard of shards.values()) {
    for (const link of links.above(shard)) shards.set(shardName(parentOf(link)), parentOf(link));
    const table = links.above(shard)[0]?.child;
    if (table && links.mayLeaveOrphans(table)) for (const link of links.below(shard)) await cascades.sweep(link, table);
  }
  await conversions.requireCurrent(connection);
  await connection.session.commit();
}
