import { randomUUID } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import type { KafkaSettings } from "../../schemas/config/kafka.ts";
import { slices } from "../../schemas/slices.ts";
import type { Cluster } from "./cluster.ts";
import { type KafkaError, refusal } from "./errors.ts";
import { createTopics, describeConfigs, type NewTopic, type Partition } from "./kafkajs.ts";
import { type Replicas, safeReplicas } from "./replicas.ts";
import type { TopicName } from "./topic-names.ts";

const UNKNOWN_TOPIC = 3;
const INVALID_TOPIC = 17;
const TOPIC_EXISTS = 36;
const INVALID_CONFIG = 40;
const POLICY_VIOLATION = 44;
const IN_SYNC = "min.insync.replicas";
const TOPIC_RESOURCE = 2;
const TOPICS_PER_REQUEST = 500;
const CREATE_TIMEOUT_MILLISECONDS = 25_000;
const REPLICAS_FRESH_MILLISECONDS = 10_000;
/** Kafka's own default, for an account that may not read a topic's settings. */
const USUAL_MESSAGE_BYTES = 1_000_000;

export interface TopicSpec extends TopicName {
  partitions?: number;
  config?: Record<string, string | number>;
  /** Settings that are left out if the cluster refuses them. */
  preferences?: Record<string, string | number>;
}

export interface Topic {
  name: string;
  partitions: number;
  replicas: number;
  maxMessageBytes: number;
  /** Absent if the account may not read it. */
  cleanupPolicy?: string;
  /** Absent if age deletes nothing. */
  retentionMilliseconds?: number;
}

type Answer = { errorCode: number; errorMessage: string | null };

/** A topic, why it cannot be had, or undefined if it does not exist. */
type Found = Topic | KafkaError | undefined;

/** Finds and creates topics. Those that are asked for at about the same time share requests. */
export class Topics {
  private asked: TopicSpec[] = [];
  private readonly inTurn = pLimit(1);
  private replicas?: Replicas & { askedAt: number };
  private answers: Promise<Found[]> = Promise.resolve([]);

  constructor(
    private readonly cluster: Cluster,
    private readonly settings: KafkaSettings,
  ) {}

  /** Creates it if it is missing. */
  async open(spec: TopicSpec): Promise<Topic> {
    if (this.asked.length === 0 || this.asked.length === TOPICS_PER_REQUEST) {
      const specs = (this.asked = []);
      this.answers = this.inTurn(async () => {
        await setImmediate();
        if (this.asked === specs) this.asked = [];
        return this.cluster.retrying(() => this.openAll(specs));
      });
    }
    const index = this.asked.push(spec) - 1;
    const found = (await this.answers)[index]!;
    if (found instanceof Error) throw found;
    return found;
  }

  /** Without each topic's settings. */
  async find(names: TopicName[]): Promise<Found[]> {
    const candidates = names.map(({ name, fallback }) => (fallback ? [fallback, name] : [name]));
    const described = await this.cluster.describe([...new Set(candidates.flat())]);
    return candidates.map((either) => {
      const name = either.find((name) => described.get(name)!.errorCode === 0) ?? either.at(-1)!;
      const { errorCode, partitions, replicas } = described.get(name)!;
      if (errorCode === 0) return { name, partitions, replicas, maxMessageBytes: USUAL_MESSAGE_BYTES };
      return errorCode === UNKNOWN_TOPIC ? undefined : refusal(errorCode, "describe", name);
    });
  }

  async exists(name: string): Promise<boolean> {
    const [found] = await this.find([{ name }]);
    if (found instanceof Error) throw found;
    return found !== undefined;
  }

  /** Zero for a topic that does not exist. One that cannot be told is left out. */
  async partitionCounts(names: string[]): Promise<Map<string, number>> {
    const described = [...(await this.cluster.describe(names))];
    const counts = new Map(
      described.flatMap(([name, { errorCode, partitions }]) => (errorCode ? [] : [[name, partitions]])),
    );
    // A broker may not have heard of a topic yet, so only the controller can say that there is none.
    const unknown = described.filter(([, { errorCode }]) => errorCode === UNKNOWN_TOPIC);
    const answers = await this.ask(
      unknown.map(([topic]) => ({ topic, configEntries: [] })),
      true,
    );
    for (const [topic, { errorCode }] of answers) if ([0, POLICY_VIOLATION].includes(errorCode)) counts.set(topic, 0);
    return counts;
  }

  /** For each topic, why it cannot be created. With `validateOnly`, none is. */
  async create(specs: TopicSpec[], validateOnly = false): Promise<(KafkaError | undefined)[]> {
    if (specs.length === 0) return [];
    const { topicPrefix, replicationFactor } = this.settings;
    if (!this.replicas || performance.now() > this.replicas.askedAt + REPLICAS_FRESH_MILLISECONDS) {
      const found = await safeReplicas(this.cluster, `${topicPrefix}_tunnel.${randomUUID()}`, replicationFactor);
      this.replicas = { ...found, askedAt: performance.now() };
    }
    const { replicas } = this;
    const { leastInSync } = replicas;
    const inSync = leastInSync && { [IN_SYNC]: leastInSync };
    const safe = specs.map((spec) => ({ ...spec, preferences: { ...inSync, ...spec.preferences } }));
    return this.createWith(replicas, safe, validateOnly);
  }

  async readSettings(found: Found[]): Promise<void> {
    const topics = found.filter(isTopic);
    if (topics.length === 0) return;
    const configNames = ["max.message.bytes", "cleanup.policy", "retention.ms"];
    const resources = [...new Set(topics.map(({ name }) => name))].map((name) => ({
      type: TOPIC_RESOURCE,
      name,
      configNames,
    }));
    const reply = await this.cluster.anyBroker((send) => describeConfigs(send, { resources }));
    const entries = new Map(reply.resources.map(({ resourceName, configEntries }) => [resourceName, configEntries]));
    for (const topic of topics) {
      const [maxMessageBytes, cleanupPolicy, retention] = configNames.map(
        (name) => entries.get(topic.name)?.find(({ configName }) => configName === name)?.configValue,
      );
      topic.maxMessageBytes = Number(maxMessageBytes ?? USUAL_MESSAGE_BYTES);
      topic.cleanupPolicy = cleanupPolicy;
      topic.retentionMilliseconds =
        cleanupPolicy?.includes("delete") && Number(retention) >= 0 ? Number(retention) : undefined;
    }
  }

  private async openAll(specs: TopicSpec[]): Promise<Found[]> {
    const found = await this.find(specs);
    const missing = () => [...specs.keys()].filter((index) => !found[index]);
    const uncreated = missing();
    const refusals = await this.create(uncreated.map((index) => specs[index]));
    uncreated.forEach((index, nth) => (found[index] = refusals[nth]));
    // Brokers hear of a new topic a moment after the controller has made it.
    await this.cluster.retrying(async () => {
      const unseen = missing();
      if (unseen.length === 0) return;
      (await this.find(unseen.map((index) => specs[index]))).forEach((topic, nth) => (found[unseen[nth]] = topic));
      const [late] = missing();
      if (late !== undefined) throw refusal(UNKNOWN_TOPIC, "describe the new", specs[late].name);
    });
    const passing = found.find((outcome) => outcome instanceof Error && outcome.passing);
    if (passing) throw passing;
    await this.readSettings(found);
    return found;
  }

  private async createWith(
    replicas: Replicas,
    specs: TopicSpec[],
    validateOnly: boolean,
  ): Promise<(KafkaError | undefined)[]> {
    if (specs.length === 0) return [];
    const topics = specs.map(({ name, partitions, config, preferences }) => ({
      topic: name,
      numPartitions: partitions ?? this.settings.partitions,
      replicationFactor: replicas.count,
      configEntries: Object.entries({ ...preferences, ...config }).map(([name, value]) => ({
        name,
        value: String(value),
      })),
    }));
    const answers = await this.ask([...new Map(topics.map((each) => [each.topic, each])).values()], validateOnly);
    const others = specs.map((spec) => otherWay(spec, answers.get(spec.name)!));
    const secondTries = await this.createWith(
      replicas,
      others.filter((spec) => spec !== undefined),
      validateOnly,
    );
    return specs.map(({ name }, index) => {
      if (others[index]) return secondTries.shift();
      const { errorCode, errorMessage } = answers.get(name)!;
      return [0, TOPIC_EXISTS].includes(errorCode) ? undefined : refusal(errorCode, "create", name, errorMessage);
    });
  }

  /** A controller takes only so many partitions in one request. */
  private async ask(all: NewTopic[], validateOnly: boolean) {
    const answers = new Map<string, Answer>();
    for (const topics of slices(all, TOPICS_PER_REQUEST)) {
      const request = { topics, timeout: CREATE_TIMEOUT_MILLISECONDS, validateOnly };
      const { topicErrors } = await createTopics(await this.cluster.controllerBroker(), request);
      for (const answer of topicErrors) answers.set(answer.topic, answer);
    }
    return answers;
  }
}

/** What to try after a refusal, if anything. The preferences that it names go first, and the one for safety last. */
function otherWay(spec: TopicSpec, { errorCode, errorMessage }: Answer): TopicSpec | undefined {
  if (spec.fallback && errorCode === INVALID_TOPIC) return { ...spec, name: spec.fallback, fallback: undefined };
  const all = Object.entries(spec.preferences ?? {});
  if (all.length === 0 || ![INVALID_CONFIG, POLICY_VIOLATION].includes(errorCode)) return undefined;
  const words = errorMessage?.match(/\w+(\.\w+)+/g) ?? ([] as string[]);
  const choices = [all.filter(([name]) => !words.includes(name)), all.filter(([name]) => name === IN_SYNC), []];
  return { ...spec, preferences: Object.fromEntries(choices.find(({ length }) => length < all.length)!) };
}

export const partitionsOf = ({ name: topic, partitions }: Topic): Partition[] =>
  Array.from({ length: partitions }, (_, partition) => ({ topic, partition }));

export const isTopic = (found: Found): found is Topic => found !== undefined && !(found instanceof Error);
