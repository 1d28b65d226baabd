import { isSameKeeping, keepsPast } from "../../schemas/keeping.ts";
import { addCounts, type Counts } from "../../schemas/remarks.ts";
import type { Target } from "../../schemas/sink.ts";
import { keyIndexes, qualifiedName, shardName, type TableDefinition } from "../../schemas/table.ts";
import { namesIn, sameNames } from "./compatibility.ts";
import type { Conversions } from "./conversions.ts";
import { findShadow } from "./converted-columns.ts";
import type { Connection, Database } from "./database.ts";
import type { Session } from "./dialect.ts";
import { tableFailure } from "./failures.ts";
import type { Link, Links } from "./links.ts";
import type { NetChanges } from "./net-changes.ts";
import { hasOriginals } from "./originals.ts";
import { flagged } from "./past.ts";
import type { Field, Rows, RowTable } from "./rows.ts";
import { flagOf, flagValue, type Stamp, stampsOf } from "./stamps.ts";
import { StandIns } from "./stand-ins.ts";
import { State, tableId, type TableState } from "./state.ts";
import { SHARD_COLUMN, targetDigest } from "./tables.ts";
import { TargetTable } from "./target-table.ts";
import { identityAdvance } from "./write-rules.ts";

export const mixedKeeping = (table: TableDefinition) => ({
  message: `The rules that merge into ${qualifiedName(table)} differ in \`mode\`, \`commitTimeColumn\` or \`actionColumn\`.`,
  remedy: "Give them all the same.",
});

const [DIGIT_0, DIGIT_1] = Buffer.from("01");

export async function prepareTargets(
  connection: Connection,
  targets: Target[],
  links: Links,
  conversions: Conversions,
  isRepair: boolean,
): Promise<PreparedTarget[]> {
  const ids = new Set(targets.map(({ definition }) => tableId(definition)));
  const states = await new State(connection).list("table", [...ids]);
  const prepared: PreparedTarget[] = [];
  for (const target of targets) {
    const state = states.get(tableId(target.definition));
    const table = state ? new TargetTable(connection, target, state) : await TargetTable.open(connection, target);
    if (state && target.merged && !isSameKeeping(state.keeping, target.definition.keeping)) {
      const { message, remedy } = mixedKeeping(target.definition);
      throw tableFailure("stop", target, message, remedy);
    }
    const shadow = target.phase === "streaming" ? undefined : await findShadow(connection, target);
    const place = shadow ?? (await conversions.heldAs(connection, target));
    const one = new PreparedTarget(connection, target, place, links.below(target.shard), shadow ? undefined : state);
    if (isRepair && target.phase === "streaming" && one.upserts) {
      one.repairsInPlace = (await table.otherColumns(await table.describeExisting())).users.length > 0;
    }
    if (one.standIns && target.definition.keyOnlyBefore) one.hasOriginals = await hasOriginals(connection, target);
    prepared.push(one);
  }
  return prepared;
}

/** A target with all that is worked out once, and not for each row. */
export class PreparedTarget {
  readonly id: string;
  readonly isBackfill: boolean;
  readonly isLinked: boolean;
  readonly keyed: boolean;
  /** The columns that tell rows apart: the key, or else all. */
  readonly identity: number[];
  /** The columns of unique indexes, whose old values must go before another row can take them. */
  readonly uniqueColumns: number[];
  /** False for a history, and while the shards of a merged table disagree on its key. */
  readonly upserts: boolean;
  /**
   * Whether an update of a unique value is made in place and in the log's order, which keeps the values of the user's
   * columns. Otherwise it is a delete and an insert: only MySQL keeps a value unique after every row.
   */
  readonly updatesInOrder: boolean;
  /** Whether a repair overwrites a row that it would delete and insert, for the same reason. */
  repairsInPlace = false;
  /** Since the last commit. */
  counts: Counts = {};
  /** A statement that is due before the next commit. */
  due?: string;
  /** Known only where a before image does not show it. */
  hasOriginals = false;
  private readonly advance?: string;
  readonly standIns?: StandIns;
  readonly stamps: Stamp[];
  readonly keepsPast: boolean;
  readonly isHistory: boolean;
  /** Whether a soft delete comes with no values but the key. */
  readonly marksByKey: boolean;
  readonly table: RowTable;
  private readonly marks: RowTable;
  /** For finding the rows that the source has now. */
  private readonly live: RowTable;

  /**
   * `place` is the table or its shadow, with the columns as it takes them. `below` are the links that refer to it.
   * `state` is absent for a shadow.
   */
  constructor(
    database: Database,
    readonly target: Target,
    place: TableDefinition,
    readonly below: Link[],
    state?: TableState,
  ) {
    const { definition, merged, shard } = target;
    const columns = place.columns.map((column, cell): Field => ({ ...column, cell }));
    const constants = merged ? [{ ...SHARD_COLUMN, cell: -1, constant: shardName(shard) }] : [];
    this.stamps = stampsOf(definition);
    this.keepsPast = keepsPast(definition.keeping);
    this.isHistory = definition.keeping?.mode === "history";
    const own = columns.filter(({ name }) => !state?.computed.includes(name));
    const stamps = this.stamps.map((stamp, at): Field => ({ ...stamp, cell: columns.length + at }));
    this.id = targetDigest(target);
    this.isBackfill = target.phase === "backfill";
    this.isLinked = definition.foreignKeys.length > 0 || below.length > 0;
    this.keyed = definition.key.length > 0;
    this.identity = this.keyed ? keyIndexes(definition) : columns.map(({ cell }) => cell);
    const key = this.keyed ? [...constants, ...this.identity.map((cell) => columns[cell])] : [];
    const unique =
      merged || this.keepsPast ? [] : definition.indexes.filter(({ kind }) => kind === "unique").map(namesIn);
    this.table = { name: place, source: definition.engine, fields: [...constants, ...own, ...stamps], key, unique };
    this.marksByKey = this.keepsPast && definition.keyOnlyBefore === true;
    this.marks = this.marksByKey ? { ...this.table, fields: [...key, ...stamps] } : this.table;
    const flag = flagOf(definition);
    const isLive = flag ? [{ ...flag, cell: -1, constant: flagValue(flag, true) }] : [];
    this.live = {
      ...this.table,
      fields: [...constants, ...isLive, ...own],
      key: this.keyed ? [...key, ...isLive] : [],
      retirement: this.isHistory ? flagged(database.dialect, flag!, false) : undefined,
    };
    this.uniqueColumns = columns.filter(({ name }) => unique.flat().includes(name)).map(({ cell }) => cell);
    this.upserts = this.keyed && !this.isHistory && (!state || sameNames(state.key, namesIn({ columns: key })));
    this.updatesInOrder =
      ["mysql", "postgres"].includes(definition.engine) || !state || state.generated || state.hasOwnColumns;
    this.advance = identityAdvance(database.dialect, definition, state?.rules);
    this.standIns = StandIns.of(database, target);
  }

  async change(session: Session, changes: NetChanges): Promise<void> {
    const { table } = this;
    const isCounted =
      changes.isExact && this.target.phase === "streaming" && (this.upserts || !this.keyed || this.isHistory);
    // A soft-deleted row is there to be overwritten.
    const count = ({ missingRows = 0, unexpectedRows = 0 }: Counts) =>
      isCounted &&
      addCounts(this.counts, { missingRows, unexpectedRows: this.keepsPast && this.upserts ? 0 : unexpectedRows });
    const removed = changes.removed();
    if (removed.rows.count > 0) {
      const found = await this.remove(session, removed.rows);
      count({ missingRows: removed.known - found, unexpectedRows: found - removed.known });
    }
    if (this.isHistory) this.flagCurrent(changes);
    if (changes.logged.count > 0) await session.insert(table, changes.logged);
    const { rows, known } = changes.written();
    if (rows.count === 0) return;
    if (rows.count > known) this.due = this.advance;
    if (this.upserts) count(await session.upsert(table, rows, isCounted ? known : undefined));
    else await session.insert(table, rows);
  }

  /** Gives the number of rows that it found. */
  private async remove(session: Session, rows: Rows): Promise<number> {
    if (!this.keyed) return session.deleteOneEach(this.live, rows);
    if (this.keepsPast && this.upserts) return (await session.upsert(this.marks, rows, 0)).unexpectedRows ?? 0;
    return session.deleteByKey(this.live, rows);
  }

  /** Of the images that are stamped as current, only the last of each row stays so. They take all that was to be written. */
  private flagCurrent(changes: NetChanges): void {
    const { cells, starts, count } = changes.logged;
    const flag = this.table.fields.at(-1)!.cell;
    for (let row = count - 1; row >= 0; row--) {
      const { bytes, offsets } = cells[row];
      const at = offsets[starts[row] + flag];
      if (bytes[at] === DIGIT_1 && !changes.take(cells[row], starts[row])) bytes[at] = DIGIT_0;
    }
  }
}
