// What transforms and plugins import from "data-tunnel".
export { sinkConformance } from "./connectors/conformance/suite.ts";
export type { SinkHarness } from "./connectors/conformance/trial.ts";
export { openPlugin } from "./connectors/plugin/sink.ts";
export { Cells, type Value } from "./schemas/cells.ts";
export { ChangeBatch, DELETE, INSERT, NO_IMAGE, READ, type Transaction, UPDATE } from "./schemas/change.ts";
export type { Log } from "./schemas/connector.ts";
export type { ColumnOrigin } from "./schemas/ddl.ts";
export { Failure, type Problem, superseded } from "./schemas/failure.ts";
export {
  type AtLeastOnceSink,
  type Change,
  type Commit,
  definePlugin,
  type ExactlyOnceSink,
  type Plugin,
  type PluginContext,
} from "./schemas/plugin.ts";
export type { ChangeRecord } from "./schemas/record.ts";
export { membership, type PartitionRows } from "./schemas/row-set.ts";
export type { RecordChanges, Sink, SinkWriter, Step, Target } from "./schemas/sink.ts";
export {
  type Column,
  type ColumnKind,
  qualifiedName,
  type Shard,
  shardName,
  type TableDefinition,
} from "./schemas/table.ts";
export {
  defineTransform,
  type NewColumn,
  type OutputRow,
  type OutputTable,
  type Row,
  type RowContext,
  type RowFunction,
  type Transform,
} from "./schemas/transform.ts";
