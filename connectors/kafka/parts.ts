import type { KafkaSettings } from "../../schemas/config/kafka.ts";
import type { Log } from "../../schemas/connector.ts";
import type { TimeZone } from "../../schemas/time.ts";
import type { SchemaRegistry } from "./avro/registry.ts";
import type { CheckpointReader } from "./checkpoints.ts";
import type { Cluster } from "./cluster.ts";
import type { Format } from "./formats/format.ts";
import type { TopicNames } from "./topic-names.ts";
import type { Topics } from "./topics.ts";

/** What all of one sink's work shares. */
export interface SinkParts {
  settings: KafkaSettings;
  zone: TimeZone;
  log: Log;
  names: TopicNames;
  format: Format;
  cluster: Cluster;
  topics: Topics;
  checkpoints: CheckpointReader;
  registry?: SchemaRegistry;
}
