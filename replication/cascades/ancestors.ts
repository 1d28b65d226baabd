/** Finds the tables above a child in the source's catalog, and whether its rows must be kept at all. */
import { Failure } from "../../schemas/failure.ts";
import type { ShardRecord } from "../../schemas/ledger.ts";
import type { LogPoint } from "../../schemas/position.ts";
import type { Target } from "../../schemas/sink.ts";
import {
  generatedColumns,
  qualifiedName,
  type Shard,
  shardName,
  shardOf,
  type TableDefinition,
} from "../../schemas/table.ts";
import type { Route } from "../route.ts";
import { foldOf, overlap, type Relative, type Relatives, rewrites, trace } from "./family.ts";
import { holdsHidden, secretOf } from "./seal.ts";

/** Whether the sink can carry out the table's own keys, exactly, on the rows that it holds. */
export function isLeftToSink({ sink, shaper, sourceName }: Route, definition: TableDefinition): boolean {
  const { foreignKeys, columns } = definition;
  if (foreignKeys.length === 0) return true;
  if (!sink.reproducesCascades || !shaper.keepsForeignKeys(shardOf(sourceName, definition), definition)) return false;
  const referring = foreignKeys.flatMap((key) => key.columns);
  const rewritten = foreignKeys.flatMap((key) => (rewrites(key) ? key.columns : []));
  // Only a sink of the source's own engine compares text as the source does.
  const ignoresCase = columns.some((column) => referring.includes(column.name) && foldOf(column) === "letters");
  if (ignoresCase && !sink.keepsExact) return false;
  return !generatedColumns(definition).some(({ inputs }) => overlap(inputs, rewritten));
}

/** A sink that gets a table's cascades as rows is not told of its keys. */
export function targetsFor(
  route: Route,
  { shard, derivesCascades }: Pick<ShardRecord, "shard" | "derivesCascades">,
  definition: TableDefinition,
  phase: Target["phase"],
): Target[] {
  const targets = route.shaper.targets(shard, definition, phase);
  if (definition.foreignKeys.length === 0 || (!derivesCascades && isLeftToSink(route, definition))) return targets;
  return targets.map((target) => ({ ...target, definition: { ...target.definition, foreignKeys: [] } }));
}

export const alone = (definition: TableDefinition): Relatives =>
  new Map([[qualifiedName(definition), { name: { schema: definition.schema, table: definition.table }, definition }]]);

/** A failure on a table above the child is the child's. */
export const asOwn = (shard: Shard) => (error: unknown) => {
  const isOwn = error instanceof Failure && error.kind !== "superseded" && (error.kind !== "retry" || error.shards);
  throw isOwn ? error.about([shardName(shard)]) : error;
};

/** Remembers what it has read, for the children that share parents. */
export class Ancestors {
  private readonly described = new Map<string, Relative>();

  constructor(private readonly route: Route) {}

  know(definitions: TableDefinition[], describedAt: LogPoint): void {
    for (const definition of definitions) {
      for (const [name, relative] of alone(definition)) this.described.set(name, { ...relative, describedAt });
    }
  }

  /** Adds the missing ones, as they are at `position` or later. */
  async complete(relatives: Relatives, position: LogPoint): Promise<Relatives> {
    const { source, sourceName } = this.route;
    const { described } = this;
    const [own] = relatives.values();
    for (;;) {
      const missing = trace(relatives).parents.filter((name) => !relatives.has(qualifiedName(name)));
      if (missing.length === 0) return relatives;
      const unknown = missing.filter((name) => {
        const known = described.get(qualifiedName(name));
        return !known || !source.contains(known.describedAt!, position);
      });
      if (unknown.length > 0) {
        const { start, definitions } = await source
          .describe(unknown, { toFollow: true })
          .catch(asOwn(shardOf(sourceName, own.name)));
        const describedAt = start.position.through;
        for (const name of unknown) described.set(qualifiedName(name), { name, definition: null, describedAt });
        this.know(definitions, describedAt);
      }
      for (const name of missing.map(qualifiedName)) relatives.set(name, described.get(name)!);
    }
  }

  /** The table's family if its cascades must be worked out for the sink, and otherwise undefined. */
  async toKeep(definition: TableDefinition, position: LogPoint, always = false): Promise<Relatives | undefined> {
    if (definition.foreignKeys.length === 0) return undefined;
    const relatives = await this.complete(alone(definition), position);
    // During a copy, a sink can finish only those chains of which it has carried out every link.
    const mayBeLeft = trace(relatives).kept.every((table) => isLeftToSink(this.route, table));
    if (mayBeLeft && !always) return undefined;
    if (holdsHidden(this.route, relatives)) secretOf(this.route, shardOf(this.route.sourceName, definition));
    return relatives;
  }
}
