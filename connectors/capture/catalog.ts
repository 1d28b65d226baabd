import { type Column, type Index, qualifiedName, type TableDefinition, type TableName } from "../../schemas/table.ts";
import { tableFailure } from "../failures.ts";
import type { CaptureLog, Head } from "./log.ts";
import type { Capture, CaptureServer, Shape } from "./server.ts";
import { observe, withBaseline } from "./watch.ts";

/** The change tables at one moment. */
export class Captures {
  readonly byId = new Map<string, Capture>();
  private readonly byTable = new Map<string, Capture[]>();

  constructor(captures: Capture[]) {
    for (const capture of captures) {
      this.byId.set(capture.id, capture);
      if (capture.table) this.byTable.set(qualifiedName(capture.table), [...this.of(capture.table), capture]);
    }
  }

  /** Oldest first. */
  of(table: TableName): Capture[] {
    return this.byTable.get(qualifiedName(table)) ?? [];
  }

  /** Changes with any DDL on the tables or on their change tables. */
  stamp(tables: TableName[]): string {
    return JSON.stringify(tables.map((table) => this.of(table).map(({ id, stamp }) => [id, stamp])));
  }
}

/** Reads a table's columns again only when its stamp has changed. */
export class Catalog {
  private readonly shapes = new Map<string, Shape>();

  constructor(private readonly server: CaptureServer) {}

  async captures(): Promise<Captures> {
    const captures = new Captures(await this.server.captures());
    for (const id of this.shapes.keys()) if (!captures.byId.has(id)) this.shapes.delete(id);
    return captures;
  }

  async tableNames(): Promise<Set<string>> {
    return new Set((await this.server.listTables()).map(qualifiedName));
  }

  async shape(capture: Capture, table: TableName): Promise<Shape> {
    let shape = this.shapes.get(capture.id);
    if (shape?.capture.stamp !== capture.stamp || qualifiedName(shape.definition) !== qualifiedName(table)) {
      shape = await this.server.shape({ ...capture, table: { schema: table.schema, table: table.table } });
      this.shapes.set(capture.id, shape);
    }
    return { ...shape, capture };
  }

  /** Of a table's change tables, the one with the most columns, and of those the newest. */
  async best(captures: Captures, table: TableName): Promise<Shape | undefined> {
    let best: Shape | undefined;
    for (const capture of captures.of(table)) {
      const shape = await this.shape(capture, table);
      if (!best || shape.definition.columns.length >= best.definition.columns.length) best = shape;
    }
    return best;
  }
}

export interface Description {
  head: Head;
  definitions: TableDefinition[];
  /** See `Captures.stamp`. */
  stamp: string;
}

/** The definitions at a point that capture has reached, from which on their change tables are complete. */
export async function describeTables(log: CaptureLog, catalog: Catalog, wanted: TableName[]): Promise<Description> {
  for (const deadline = log.deadline(); ; await log.pause(deadline)) {
    const existing = await catalog.tableNames();
    const tables = wanted.filter((table) => existing.has(qualifiedName(table)));
    const captures = await catalog.captures();
    const shapes: Shape[] = [];
    // This comes before the wait for capture, since a caller may go through many such tables.
    for (const table of tables)
      shapes.push((await catalog.best(captures, table)) ?? (await refuseUncaptured(log, table)));
    const found = shapes.map(({ definition }) => definition);
    const baselinesAt = await observe(log, found);
    const head = await log.head();
    const later = await catalog.captures();
    const stamp = captures.stamp(tables);
    if (later.stamp(tables) !== stamp) continue;

    const ready: TableDefinition[] = [];
    for (const [index, table] of tables.entries()) {
      const shape = shapes[index];
      const floor = later.byId.get(shape.capture.id)?.floor ?? (await refuseUncaptured(log, table));
      const error = shape.problems.find(({ severity }) => severity === "error");
      if (error) throw tableFailure("stop", log.source, [table], error.message, error.remedy ?? "Run `tunnel check`.");
      if (floor <= head.captured) ready.push(shape.definition);
    }
    if (ready.length < tables.length) continue;
    const baselines = await baselinesAt(head);
    return { head, definitions: ready.map((definition, at) => withBaseline(definition, baselines[at])), stamp };
  }
}

async function refuseUncaptured({ source, server }: CaptureLog, table: TableName): Promise<never> {
  throw tableFailure("stop", source, [table], "its changes are not being captured.", await server.captureRemedy(table));
}

export interface CatalogIndex extends Index {
  primary: boolean;
}

/** A table's identity and its other indexes, from those whose columns are all delivered. */
export function keyAndIndexes(columns: Column[], all: CatalogIndex[]): Pick<TableDefinition, "key" | "indexes"> {
  const nullable = new Map(columns.map((column) => [column.name, column.nullable]));
  const usable = all.filter((index) => index.columns.every(({ name }) => nullable.has(name)));
  const identity =
    usable.find(({ primary }) => primary) ??
    usable.find((index) => index.kind === "unique" && index.columns.every(({ name }) => !nullable.get(name)));
  return {
    key: identity?.columns.map(({ name }) => name) ?? [],
    indexes: usable.filter((index) => index !== identity).map(({ primary, ...index }) => index),
  };
}

/** Gathers catalog rows, which come in the order of each index's columns. */
export function groupIndexes(
  rows: { index: string; primary: boolean; unique: boolean; column: string; descending: boolean }[],
): CatalogIndex[] {
  const indexes = new Map<string, CatalogIndex>();
  for (const { index: name, primary, unique, column, descending } of rows) {
    const index = indexes.get(name) ?? { name, primary, kind: unique ? "unique" : "plain", columns: [] };
    indexes.set(name, index);
    index.columns.push({ name: column, ...(descending && { descending }) });
  }
  return [...indexes.values()];
}
