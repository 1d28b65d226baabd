/** One reader's tables, and the changes to them that the catalog shows and that no row has brought up yet. */
import type { Ddl, TableEffect } from "../../../../schemas/ddl.ts";
import type { FollowedTable } from "../../../../schemas/source.ts";
import { qualifiedName, type TableDefinition, type TableName } from "../../../../schemas/table.ts";
import { greatest } from "../../../bigints.ts";
import type { CatalogTable, Listed, Listing } from "../catalog.ts";
import { stateOf } from "../definition.ts";
import type { Lineage, Lsn } from "../points.ts";
import { effectUpTo, gapReason } from "./evolution.ts";
import type { RowDecoder } from "./row-decoder.ts";
import { creationOf, eventIdOf, statementOf } from "./statements.ts";
import type { Sample } from "./watch.ts";

export interface Followed {
  readonly name: TableName;
  definition: TableDefinition | null;
  /** It has the transactions before here, and so many rows of the one that commits here. */
  readonly from: Lsn;
  readonly openRows: number;
  decoder?: RowDecoder;
  /** What the catalog showed when the decoder was made. */
  shapedBy?: Listing;
  /** The commit of the last transaction that changed it. */
  changedAt?: Lsn;
  /** What the catalog showed when it was last compared. */
  seen?: { table?: CatalogTable; namesake?: number };
  /** That comparison found a change that cannot be derived. */
  needsCopy?: boolean;
}

export type Derived = Ddl & { eventId: string };

export class FollowedTables {
  readonly byOid = new Map<number, Followed>();
  /** Each must take the catalog's shape when the reader has come this far. */
  readonly due = new Map<Followed, Lsn>();
  private readonly all = new Set<Followed>();
  private readonly created: Listed[] = [];
  /** The one that all tables have been compared with. */
  private listing: Listing | undefined;
  private known: Listing["byOid"] | undefined;

  /** Tables above `newestOid` are new, until the catalog has been seen. */
  constructor(
    tables: FollowedTable[],
    lineage: Lineage,
    public newestOid = Infinity,
  ) {
    for (const { name, definition, position } of tables) {
      const table = { name, definition, from: lineage.lsnOf(position.through)!, openRows: position.open?.rows ?? 0 };
      this.all.add(table);
      if (definition) this.byOid.set(stateOf(definition).oid, table);
    }
  }

  readonly listedIn = ({ byOid }: Listing): Listed[] => [...this.byOid.keys()].flatMap((oid) => byOid.get(oid) ?? []);

  /** The statements that belong at `through`, which is between transactions. Their effects are applied. */
  *statementsAt(through: Lsn, sample: Sample): Iterable<Derived> {
    if (sample.listing !== this.listing) this.compare(sample);
    for (const table of this.created.splice(0)) {
      yield { ...creationOf(table), eventId: `table-${table.oid}` };
    }
    this.newestOid = sample.listing.newestOid;
    for (const [table, lsn] of this.due) {
      if (lsn > through) continue;
      this.due.delete(table);
      // A statement that removes rows changes nothing else, so another may follow.
      for (let effect = this.effectOn(table); effect; effect = "removed" in effect ? this.effectOn(table) : undefined)
        yield this.apply(table, effect, table.seen!.table?.row, true);
    }
  }

  /** Whether `statementsAt` may have any. */
  hasNews({ listing }: Sample): boolean {
    return listing !== this.listing || this.due.size > 0;
  }

  /** Whether a table's rows have changed in a way that the log does not show, at a place that may have been passed. */
  get isInDoubt(): boolean {
    return [...this.due.keys()].some(({ needsCopy }) => needsCopy);
  }

  /** `renamed` is the table's name afterwards. Unless the effect `isFinal`, the table is compared with the catalog again. */
  apply(table: Followed, effect: TableEffect, renamed?: TableName, isFinal = false): Derived {
    const { definition: before } = table;
    const ddl = statementOf(effect, before, renamed);
    table.decoder = undefined;
    table.definition = "definition" in effect ? effect.definition : null;
    if (before && !table.definition) this.byOid.delete(stateOf(before).oid);
    this.due.delete(table);
    if (effect.action === "UNKNOWN") this.all.delete(table);
    else if (!isFinal) table.seen = this.listing = undefined;
    return { ...ddl, eventId: eventIdOf(ddl, before) };
  }

  private effectOn({ name, definition, seen }: Followed): TableEffect | undefined {
    return effectUpTo(name, definition, seen!.table, seen!.namesake !== undefined);
  }

  private compare({ listing, tables, end }: Sample): void {
    for (const listed of listing.byOid.values()) {
      if (this.known ? !this.known.has(listed.oid) : listed.oid > this.newestOid) this.created.push(listed);
    }
    [this.listing, this.known] = [listing, listing.byOid];
    for (const table of this.all) {
      const { name, definition, seen, from, openRows } = table;
      const now = definition ? tables.get(stateOf(definition).oid) : undefined;
      const namesake = listing.byName.get(qualifiedName(name))?.oid;
      if (seen && seen.table === now && seen.namesake === namesake) continue;
      table.seen = { table: now, namesake };
      const earliest = openRows > 0 ? from + 1n : from;
      const effect = this.effectOn(table);
      table.needsCopy = effect?.action === "UNKNOWN";
      if (!effect) this.due.delete(table);
      else this.due.set(table, now && gapReason(definition!, now) ? earliest : greatest(earliest, end));
    }
  }
}
