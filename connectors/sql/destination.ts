import { Cells } from "../../schemas/cells.ts";
import type { Target, UnfitTest } from "../../schemas/sink.ts";
import { keyIndexes, qualifiedName, shardName, type TableDefinition } from "../../schemas/table.ts";
import { namesIn, sameNames } from "./compatibility.ts";
import type { Database } from "./database.ts";
import { tableFailure } from "./failures.ts";
import type { Field, Rows, RowTable } from "./rows.ts";
import type { TableState } from "./state.ts";
import { SHARD_COLUMN, targetDigest } from "./tables.ts";

/** How one target's rows are written: all that is worked out once, and not for each row. */
export class Destination {
  readonly id: string;
  readonly table: RowTable;
  readonly keyed: boolean;
  /** The columns that tell rows apart: the key, or else all. */
  readonly identity: number[];
  /** The columns of unique indexes, whose old values must go before another row can take them. */
  readonly uniqueColumns: number[];
  /** False while the shards of a merged table disagree on its key. */
  readonly upserts: boolean;
  readonly hasOwnColumns: boolean;
  private readonly tests: { field: Field; test: UnfitTest }[];

  /** `place` is the table or its shadow, with the columns as it takes them. `state` is absent for a shadow, and in a backfill. */
  constructor(
    private readonly database: Database,
    readonly target: Target,
    place: TableDefinition,
    state?: TableState,
  ) {
    const { definition, merged, shard } = target;
    const columns = place.columns.map((column, cell): Field => ({ ...column, cell }));
    const constants = merged ? [{ ...SHARD_COLUMN, cell: -1, constant: shardName(shard) }] : [];
    const fields = [...constants, ...columns.filter(({ name }) => !state?.computed.includes(name))];
    this.id = targetDigest(target);
    this.keyed = definition.key.length > 0;
    this.identity = this.keyed ? keyIndexes(definition) : columns.map(({ cell }) => cell);
    const key = this.keyed ? [...constants, ...this.identity.map((cell) => columns[cell])] : [];
    this.table = { name: place, source: definition.engine, fields, key };
    const unique = merged ? [] : definition.indexes.filter(({ kind }) => kind === "unique").flatMap(namesIn);
    this.uniqueColumns = columns.filter(({ name }) => unique.includes(name)).map(({ cell }) => cell);
    this.upserts = this.keyed && (!state || sameNames(state.key, namesIn({ columns: key })));
    this.hasOwnColumns = state?.hasOwnColumns ?? false;
    this.tests = columns.flatMap((field) => {
      // By the shard's own kind, which a converted column may get back.
      const test = database.dialect.unfitTest(definition.columns[field.cell], definition.engine);
      return test ? [{ field, test }] : [];
    });
  }

  /** Applies `unfitValues`. Rows that are only looked for never stop the table: an unfit one was never written. */
  fit(rows: Rows, purpose: "write" | "find"): Rows {
    const width = this.target.definition.columns.length;
    let replacements: Cells | undefined;
    for (const { field, test } of this.tests) {
      let [count, reason] = [0, ""];
      for (let row = 0; row < rows.count; row++) {
        const cells = rows.cells[row];
        const cell = rows.starts[row] + field.cell;
        const unfit = cells.nulls[cell] ? undefined : test(cells.bytes, cells.offsets[cell], cells.offsets[cell + 1]);
        if (unfit === undefined) continue;
        if (purpose === "write") this.requireNullable(field, unfit);
        replacements ??= new Cells();
        const start = replacements.count;
        for (let column = 0; column < width; column++) {
          if (column === field.cell) replacements.addNull();
          else replacements.addCell(cells, rows.starts[row] + column);
        }
        [rows.cells[row], rows.starts[row], reason] = [replacements, start, unfit];
        count++;
      }
      if (count > 0 && purpose === "write") {
        const fields = { table: qualifiedName(this.target.definition), column: field.name, reason, count };
        this.database.context.log.warn(fields, "Values that the target cannot hold were written as NULL");
      }
    }
    return rows;
  }

  private requireNullable({ name }: Field, unfit: string): void {
    const { settings, context } = this.database;
    const { definition } = this.target;
    const isKey = definition.key.includes(name);
    if (settings.unfitValues === "nullify" && !isKey) return;
    throw tableFailure(
      "stop",
      this.target,
      `The column ${name} of ${qualifiedName(definition)} has ${unfit}, which ${context.connection} cannot hold.`,
      isKey
        ? "Change the value with a transform, or in the source. Then resync the table."
        : "Set `unfitValues: nullify` on the connection, or change the value with a transform. Then resync the table.",
    );
  }
}
