import type { KafkaSettings } from "../../schemas/config/kafka.ts";
import { zoneOf } from "../../schemas/config/pipeline.ts";
import type { ConnectorContext } from "../../schemas/connector.ts";
import type { Problem } from "../../schemas/failure.ts";
import type { KeptPast, Sink, SinkWriter, Target } from "../../schemas/sink.ts";
import { shardOf, type TableDefinition } from "../../schemas/table.ts";
import { durationMilliseconds, type TimeZone } from "../../schemas/time.ts";
import { debeziumAvroFormat } from "./avro/debezium.ts";
import { avroRecordFormat } from "./avro/record.ts";
import { schemaBody, SchemaRegistry, subjectPath } from "./avro/registry.ts";
import { Subjects, subjectsOf } from "./avro/subjects.ts";
import { KafkaBlobs } from "./blobs.ts";
import { checkKafka } from "./check.ts";
import { CheckpointReader, checkpointTopic, expectCompacted } from "./checkpoints.ts";
import { Cluster } from "./cluster.ts";
import { canalFormat } from "./formats/canal.ts";
import { connectFormat } from "./formats/connect.ts";
import { debeziumFormat } from "./formats/debezium.ts";
import type { Format } from "./formats/format.ts";
import { RecordFormat } from "./formats/record.ts";
import { Losses } from "./losses.ts";
import { Messages } from "./messages.ts";
import { Notes } from "./notes.ts";
import { Outbox, OutgoingTopic } from "./outbox.ts";
import { Owners } from "./owners.ts";
import type { SinkParts } from "./parts.ts";
import { Producer } from "./producer.ts";
import { createCommand } from "./rights.ts";
import { rowsTopic } from "./rows/store.ts";
import { Sasl } from "./sasl.ts";
import { tableNameOf, TopicNames } from "./topic-names.ts";
import { isTopic, partitionsOf, Topics } from "./topics.ts";
import { Watermarks } from "./watermarks.ts";
import { KafkaWriter } from "./writer.ts";

export function formatOf(settings: KafkaSettings, zone: TimeZone, names: TopicNames): Format {
  switch (settings.format) {
    case "record":
      return new RecordFormat(zone);
    case "avro":
      return avroRecordFormat();
    case "debezium":
      return debeziumFormat(settings);
    case "debezium-connect":
      return connectFormat(settings, names);
    case "debezium-avro":
      return debeziumAvroFormat;
    case "canal":
      return canalFormat;
  }
}

export class KafkaSink implements Sink {
  readonly commitIntervalMilliseconds = 5;
  readonly splitsTransactions = true;
  readonly blobs: KafkaBlobs;
  private readonly parts: SinkParts;
  private readonly sasl?: Sasl;
  private readonly watermarks: Watermarks;
  private readonly losses: Losses;
  private readonly owners: Owners;

  constructor(
    settings: KafkaSettings,
    private readonly context: ConnectorContext,
  ) {
    const zone = zoneOf(context.settings);
    const names = new TopicNames(settings, context, zone);
    const format = formatOf(settings, zone, names);
    this.sasl = settings.sasl && new Sasl(settings.sasl, context.directory);
    const registry = settings.registry && new SchemaRegistry(settings.registry, context);
    const cluster = new Cluster(settings, context.directory, this.sasl);
    const topics = new Topics(cluster, settings);
    const checkpoints = new CheckpointReader(cluster, topics, names.checkpoints);
    this.parts = { settings, zone, log: context.log, names, format, cluster, topics, checkpoints, registry };
    this.blobs = new KafkaBlobs(cluster, topics, names.blobs);
    this.losses = new Losses(this.parts);
    this.owners = new Owners(this.parts);
    this.watermarks = new Watermarks(this.parts, this);
  }

  async check(targets: Target[]): Promise<Problem[]> {
    const problems = await checkKafka(this.parts, targets);
    return problems.some(({ severity }) => severity === "error")
      ? problems
      : [...problems, ...(await this.owners.problems(targets))];
  }

  async keptPast(table: string): Promise<KeptPast | undefined> {
    const { cluster, topics, names } = this.parts;
    const { name, fallback } = names.table(tableNameOf(table), "");
    const own = (await cluster.topicNames()).filter((topic) =>
      [name, fallback].includes(names.withoutPeriod(topic)[0]),
    );
    if (own.length === 0) return undefined;
    const found = (await topics.find(own.map((name) => ({ name })))).filter(isTopic);
    await topics.readSettings(found);
    const since = await cluster.retrying(() => cluster.oldestTime(found.flatMap(partitionsOf)));
    const retention = Math.max(...found.map(({ retentionMilliseconds = Infinity }) => retentionMilliseconds));
    return { since: since * 1000, retentionSeconds: retention / 1000 };
  }

  get movesRows(): Sink["movesRows"] {
    if (!this.parts.format.carriesSteps) return "fills";
    return this.parts.settings.movesRows ? "announces" : undefined;
  }

  deletesRows(): boolean {
    return !this.parts.format.carriesSteps || this.parts.settings.deletesRows;
  }

  schema(definition: TableDefinition, merged: boolean): string[] {
    const { settings, names, format } = this.parts;
    const topic = names.table(definition, settings.topicRotation === "none" ? "" : ".PERIOD");
    const topics = [topic, ...(format.carriesSteps ? [] : [rowsTopic(names.rows(definition), merged)])];
    const target: Target = { definition, merged, shard: shardOf("", definition), phase: "streaming" };
    const registrations = subjectsOf(format, names, target, names.table(definition, "").name).map(
      ({ subject, schema }) =>
        `curl --json '${JSON.stringify(schemaBody(schema))}' "$REGISTRY/${subjectPath(subject)}/versions"`,
    );
    return [...topics.map((spec) => createCommand(spec, settings)), ...registrations];
  }

  async readRecords(prefix: string): Promise<Map<string, string>> {
    await this.parts.checkpoints.refresh();
    return this.parts.checkpoints.records.startingWith(prefix);
  }

  async openWriter(owner: string): Promise<SinkWriter> {
    const { settings, names, topics, zone, registry } = this.parts;
    const checkpoints = await topics.open(checkpointTopic(names.checkpoints));
    expectCompacted(checkpoints);
    const cluster = new Cluster(settings, this.context.directory, this.sasl);
    const producer = new Producer(cluster, {
      owner,
      transactionalId: names.transactionalId(owner),
      transactionTimeout: durationMilliseconds(settings.transactionTimeout),
      compressionOf: (topic) => (topic === checkpoints.name ? "none" : settings.compression),
    });
    try {
      await this.takeOver(producer);
    } catch (error) {
      cluster.close();
      throw error;
    }
    const [format, notes] = [formatOf(settings, zone, names), new Notes(this.parts.checkpoints)];
    const subjects = registry && new Subjects({ registry, format, names, notes });
    const parts = { cluster, losses: this.losses, outbox: new Outbox(), notes, subjects };
    return new KafkaWriter({
      ...parts,
      owner,
      producer,
      owners: this.owners,
      messages: new Messages({ ...parts, topics, names, format }, zone),
      checkpoints: new OutgoingTopic(checkpoints),
      onCommit: () => this.watermarks.schedule(),
    });
  }

  /** Deletes each record and leaves the topic, which an account may have no right to delete. The notes describe the data, and stay. */
  async forget(): Promise<void> {
    const keys = [...(await this.readRecords("")).keys()];
    if (keys.length === 0) return;
    const writer = await this.openWriter("forget");
    try {
      await writer.commit(new Map(keys.map((key) => [key, null])));
    } finally {
      await writer.close();
    }
    await this.blobs.clear();
  }

  async close(): Promise<void> {
    this.watermarks.close();
    this.parts.cluster.close();
    this.sasl?.close();
  }

  /**
   * Kafka 4 ends a transaction without marking it in partitions that have no leader, as in a broker's shutdown. The
   * producer's next marker would then commit those rows beside their repeat, so they are aborted first.
   */
  private async takeOver(producer: Producer): Promise<void> {
    for (;;) {
      await producer.start();
      const unmarked = await this.parts.checkpoints.unmarked(producer.identity.producerId);
      if (unmarked.length === 0) return;
      await producer.discard(unmarked);
    }
  }
}
