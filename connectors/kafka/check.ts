import type { KafkaSettings } from "../../schemas/config/kafka.ts";
import { type Problem, reportOf } from "../../schemas/failure.ts";
import { groupBy } from "../../schemas/group-by.ts";
import type { Target } from "../../schemas/sink.ts";
import { qualifiedName, type TableDefinition } from "../../schemas/table.ts";
import { nowInMicroseconds } from "../../schemas/time.ts";
import { subjectsOf } from "./avro/subjects.ts";
import { blobsTopic } from "./blobs.ts";
import { checkpointTopic, expectCompacted } from "./checkpoints.ts";
import type { Cluster } from "./cluster.ts";
import { isKafkaError, refusal } from "./errors.ts";
import { canalProblem } from "./formats/canal.ts";
import { allowedOperations, findCoordinator } from "./kafkajs.ts";
import { ddlTopic } from "./messages.ts";
import type { SinkParts } from "./parts.ts";
import { createCommand, neededRights } from "./rights.ts";
import { rowsTopic } from "./rows/store.ts";
import { isTopic, type Topic, type TopicSpec } from "./topics.ts";
import { watermarkTopic } from "./watermarks.ts";

/** Kafka's codes. */
const OPERATIONS = { Read: 3, Write: 4, DescribeConfigs: 10 };
const MOST_COMMANDS = 20;

export async function checkKafka(parts: SinkParts, all: Target[]): Promise<Problem[]> {
  const { settings, names } = parts;
  const targets = [...new Map(all.map((target) => [qualifiedName(target.definition), target])).values()];
  const tables = targets.map(({ definition }) => definition);
  const problems = [...settingProblems(settings), ...nameProblems(parts, tables)];
  for (const find of [clusterProblems, registryProblems]) {
    try {
      for await (const problem of find(parts, targets)) problems.push(problem);
    } catch (error) {
      problems.push(errorProblem(error));
    }
  }
  if (settings.format === "canal") problems.push(...all.flatMap((target) => canalProblem(target) ?? []));
  const hasAccount = settings.sasl || (typeof settings.tls === "object" && settings.tls.cert);
  const lacksRights = problems.some(({ message }) => message.includes("AUTHORIZATION_FAILED"));
  return hasAccount || lacksRights ? [...problems, neededRights(settings, names, tables)] : problems;
}

function errorProblem(error: unknown): Problem {
  const { message, remedy } = reportOf(error);
  return { severity: "error", message, remedy };
}

function* settingProblems({ sasl, tls }: KafkaSettings): Generator<Problem> {
  if (sasl && ["plain", "oauthbearer", "aws-iam"].includes(sasl.mechanism) && !tls) {
    const secret = sasl.mechanism === "plain" ? "SASL PLAIN sends the password" : "SASL OAUTHBEARER sends its token";
    yield { severity: "warning", message: `${secret} to Kafka unencrypted.`, remedy: "Set `tls`." };
  }
}

function* nameProblems({ names, settings }: SinkParts, tables: TableDefinition[]): Generator<Problem> {
  const topics = new Map(tables.map((table) => [names.table(table, "").name, table]));
  for (const alike of groupBy(topics.keys(), (name) => name.replaceAll(".", "_")).values()) {
    if (alike.length === 1) continue;
    yield {
      // With rotation, the two would race for the plain name in every period.
      severity: settings.topicRotation === "none" ? "warning" : "error",
      message: `Kafka takes only one of the topics ${alike.join(" and ")}; the later one gets a hash after its name.`,
      remedy: "Rename one of the tables with `as`, or set `topicTemplate` to `{schema}-{table}`.",
    };
  }
}

/** A table whose schema will be refused stops by itself, so it keeps no other from starting. */
async function* registryProblems({ registry, format, names }: SinkParts, targets: Target[]): AsyncGenerator<Problem> {
  if (!registry) return;
  await registry.reach();
  const subjects = targets.flatMap((target) =>
    subjectsOf(format, names, target, names.table(target.definition, "").name),
  );
  for (const outcome of await Promise.allSettled(
    subjects.map(({ subject, schema }) => registry.rehearse(subject, schema)),
  )) {
    if (outcome.status === "fulfilled") continue;
    if (isKafkaError(outcome.reason, "REGISTRY_FAILED")) throw outcome.reason;
    yield { ...errorProblem(outcome.reason), severity: "warning" };
  }
}

async function* missingRights(cluster: Cluster, topics: Topic[], read: Set<unknown>): AsyncGenerator<Problem> {
  if (topics.length === 0) return;
  const names = [...new Set(topics.map(({ name }) => name))];
  const allowed = await cluster.anyBroker((send) => allowedOperations(send, names));
  for (const [operation, code] of Object.entries(OPERATIONS)) {
    const needing = operation === "Read" ? topics.filter((topic) => read.has(topic)) : topics;
    const lacking = needing.filter(({ name }) => !(allowed.get(name)! & (1 << code)));
    if (lacking.length === 0) continue;
    yield {
      // Without the settings, messages are taken to be limited to 1 MB, and the pipeline's own topics to be compacted.
      severity: operation === "DescribeConfigs" ? "warning" : "error",
      message: `Kafka's account lacks ${operation} on ${lacking.length} of the topics, such as ${lacking[0].name}.`,
      remedy: "Grant the rights on the topics that `tunnel check` prints.",
    };
  }
}

function creationProblem(settings: KafkaSettings, missing: TopicSpec[]): Problem {
  const commands = [...new Set(missing.map((spec) => createCommand(spec, settings)))];
  const more = commands.length > MOST_COMMANDS ? ["`tunnel schema` prints the others."] : [];
  return {
    severity: "note",
    message: "An administrator can make the topics that are missing.",
    remedy: [...commands.slice(0, MOST_COMMANDS), ...more].join("\n"),
  };
}

async function* clusterProblems(parts: SinkParts, targets: Target[]): AsyncGenerator<Problem> {
  const { cluster, topics, names, settings, format } = parts;
  const tables = targets.map(({ definition }) => definition);
  const period = names.period(nowInMicroseconds());
  const state = [
    checkpointTopic(names.checkpoints),
    ...(tables.some(({ foreignKeys }) => foreignKeys.length > 0) ? [blobsTopic(names.blobs)] : []),
    ...(format.carriesSteps ? [] : targets.map(({ definition, merged }) => rowsTopic(names.rows(definition), merged))),
  ];
  const ofTables = tables.map((table) => names.table(table, period));
  const specs: TopicSpec[] = [ddlTopic(names.ddl), watermarkTopic(names.watermarks), ...state, ...ofTables];
  const found = await topics.find(specs);
  const [foundState, foundOfTables] = [found.slice(2, 2 + state.length), found.slice(2 + state.length)];
  const uncreatable = await topics.create(
    specs.filter((_, index) => !found[index]),
    true,
  );
  const errors = [...found, ...uncreatable].filter((outcome) => outcome instanceof Error);
  for (const [first, ...others] of groupBy(errors, ({ type }) => type).values()) {
    const more = others.length > 0 ? ` So it did for ${others.length} more topics.` : "";
    yield { ...errorProblem(first), message: first.message + more };
  }
  if (errors.some((error) => isKafkaError(error, "TOPIC_AUTHORIZATION_FAILED", "POLICY_VIOLATION"))) {
    yield creationProblem(
      settings,
      specs.filter((_, index) => !isTopic(found[index])),
    );
  }
  yield* missingRights(cluster, found.filter(isTopic), new Set(foundState));

  const single = found.filter(isTopic).filter(({ replicas }) => replicas === 1);
  if (cluster.brokerCount > 1 && (single.length > 0 || settings.replicationFactor === 1)) {
    const which =
      single.length > 0 ? `${single.length} of the topics, such as ${single[0].name}, have` : "New topics get";
    yield {
      severity: "warning",
      message: `${which} one replica, though Kafka has ${cluster.brokerCount} brokers. A broker's loss then costs a resync.`,
      remedy: "Leave `replicationFactor` out, and add replicas to existing topics with kafka-reassign-partitions.sh.",
    };
  }

  const request = { groupId: names.transactionalId("check"), coordinatorType: 1 } as const;
  const { errorCode } = await cluster.anyBroker((send) => findCoordinator(send, request));
  // A new cluster has no coordinator until one was first asked for.
  const noCoordinator = errorCode === 0 ? undefined : refusal(errorCode, "name a transaction coordinator");
  if (noCoordinator && !noCoordinator.passing) yield errorProblem(noCoordinator);

  await topics.readSettings(found);
  for (const [index, table] of tables.entries()) {
    const topic = foundOfTables[index];
    if (!isTopic(topic) || !topic.cleanupPolicy?.includes("compact") || table.key.length > 0) continue;
    yield {
      severity: "error",
      message: `${qualifiedName(table)} has no key, and its topic ${topic.name} is compacted.`,
      remedy: "Set the topic's cleanup.policy to delete.",
    };
  }
  for (const topic of foundState.filter(isTopic)) expectCompacted(topic);
}
