import type { DuckdbSettings } from "../../schemas/config/warehouse.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import { DuckdbEngine } from "./engines/duckdb.ts";
import { DuckdbViews } from "./registries/duckdb-views.ts";
import { WarehouseSink } from "./sink.ts";
import type { Files } from "./storage/files.ts";
import { Store } from "./store.ts";

export function duckdbWarehouse(settings: DuckdbSettings, context: ConnectorContext, files: Files): WarehouseSink {
  const duckdb = new DuckdbEngine(files, settings);
  const registry = new DuckdbViews(files);
  return new WarehouseSink(new Store(context, settings, { files, duckdb, engine: duckdb, registry }));
}
