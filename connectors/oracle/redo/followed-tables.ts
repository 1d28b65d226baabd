import type { Failure } from "../../../schemas/failure.ts";
import type { FollowedTable } from "../../../schemas/source.ts";
import { qualifiedName, shardName, shardOf, type TableDefinition, type TableName } from "../../../schemas/table.ts";
import { needsCopy, tableFailure } from "../../failures.ts";
import { layoutOf } from "../catalog.ts";
import { parsePoint, type Place, scnOf } from "../position.ts";
import { RowDecoder } from "./row-images.ts";

/** A table as one reader follows it. */
export class MinedTable {
  readonly name: TableName;
  readonly shard: string;
  readonly incarnation: string;
  readonly resume: bigint;
  readonly through: Place;
  /** Undefined while no table has the name, and once it is given up. */
  decoder: RowDecoder | undefined;
  givenUp = false;

  constructor(
    readonly index: number,
    private readonly source: string,
    { name, definition, position }: FollowedTable,
  ) {
    this.name = name;
    this.shard = shardName(shardOf(source, name));
    ({ incarnation: this.incarnation, place: this.through } = parsePoint(position.through));
    this.resume = scnOf(parsePoint(position.resume).place);
    this.define(definition);
  }

  define(definition: TableDefinition | null): void {
    this.decoder = definition ? new RowDecoder(definition) : undefined;
  }

  needsCopy(cause: string): Failure {
    return needsCopy(this.source, [this.name], `${cause}.`);
  }

  stop(cause: string, remedy: string): Failure {
    return tableFailure("stop", this.source, [this.name], `${cause}.`, remedy);
  }
}

/** Finds the table that a row of redo belongs to. */
export class FollowedTables {
  readonly all: MinedTable[];
  readonly definitions: TableDefinition[];
  private readonly byObjectId = new Map<number | null, MinedTable>();
  private readonly byName = new Map<string, MinedTable>();

  constructor(source: string, tables: FollowedTable[]) {
    this.all = tables.map((table, index) => new MinedTable(index, source, table));
    this.definitions = tables.flatMap(({ definition }) => definition ?? []);
    for (const table of this.all) {
      this.byName.set(qualifiedName(table.name), table);
      for (const id of table.decoder ? layoutOf(table.decoder.definition).objectIds : []) {
        this.byObjectId.set(id, table);
      }
    }
  }

  withObjectId(objectId: number | null): MinedTable | undefined {
    return this.byObjectId.get(objectId);
  }

  named(name: TableName): MinedTable | undefined {
    return this.byName.get(qualifiedName(name));
  }
}
