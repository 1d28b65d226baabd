import { setTimeout } from "node:timers/promises";
import type { KafkaSettings } from "../../schemas/config/kafka.ts";
import { groupBy } from "../../schemas/group-by.ts";
import { tlsOptions } from "../tls.ts";
import { Connection } from "./connection.ts";
import { expectSuccess, isKafkaError, KafkaError } from "./errors.ts";
import { type Address, listOffsets, metadata, type Partition, type Send } from "./kafkajs.ts";
import type { Sasl } from "./sasl.ts";

/** Long enough for an election or a broker's restart. After it the work starts again from its checkpoint. */
const PATIENCE_MILLISECONDS = 30_000;
const LONGEST_PAUSE_MILLISECONDS = 200;
const OFFSET_TIMES = { first: -2, end: -1 };

interface Login {
  connection: Connection;
  done: Promise<void>;
  renewAt: number;
}

/**
 * Connections to one cluster's brokers, and where its partitions are. A broker works on one request of a connection at
 * a time, so each writer has its own instance.
 */
export class Cluster {
  isClosed = false;
  /** As the last `describe` named it. */
  controllerId = -1;
  brokerCount = 0;
  private readonly logins = new Map<string, Login>();
  private readonly connections = new Set<Connection>();
  private readonly leaders = new Map<string, (Address | undefined)[]>();
  private brokers: Address[] = [];
  private controller?: Address;

  constructor(
    private readonly settings: KafkaSettings,
    private readonly directory: string,
    private readonly sasl?: Sasl,
  ) {}

  /** Repeats `work` while its errors may pass. A cluster that was never reached fails at once. */
  async retrying<Result>(work: () => Promise<Result>): Promise<Result> {
    const deadline = performance.now() + PATIENCE_MILLISECONDS;
    for (let pause = 1; ; pause = Math.min(pause * 1.5, LONGEST_PAUSE_MILLISECONDS)) {
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof KafkaError)) throw error;
        if (error.type !== "CONCURRENT_TRANSACTIONS") this.leaders.clear();
        if (!error.passing || this.brokers.length === 0 || performance.now() > deadline) throw error;
      }
      await setTimeout(pause);
    }
  }

  async broker(address: Address): Promise<Send> {
    if (this.isClosed) throw new KafkaError("CLOSED", "The connection to Kafka was closed.");
    const key = `${address.host}:${address.port}`;
    let login = this.logins.get(key);
    if (!login || login.connection.failure || performance.now() > login.renewAt) {
      this.logins.set(key, (login = this.logIn(address)));
    }
    await login.done;
    return login.connection.send;
  }

  /** The broker that last answered, or else the first that does. */
  async anyBroker<Result>(ask: (send: Send) => Promise<Result>): Promise<Result> {
    const addresses = [...this.brokers, ...this.settings.brokers.map(parseAddress)];
    for (const address of addresses) {
      try {
        const result = await ask(await this.broker(address));
        this.brokers = [
          address,
          ...this.brokers.filter(({ host, port }) => host !== address.host || port !== address.port),
        ];
        return result;
      } catch (error) {
        if (!isKafkaError(error, "NETWORK_EXCEPTION") || address === addresses.at(-1)) throw error;
      }
    }
    throw new Error("The connection names no broker.");
  }

  /** Each topic's partitions and its fewest replicas, or the code of its error. */
  async describe(topics: string[]): Promise<Map<string, { partitions: number; replicas: number; errorCode: number }>> {
    const reply = await this.anyBroker((send) => metadata(send, { topics, allowAutoTopicCreation: false }));
    const nodes = new Map(reply.brokers.map(({ nodeId, host, port }) => [nodeId, { host, port }]));
    this.brokers = [this.brokers[0], ...nodes.values()];
    [this.controllerId, this.brokerCount] = [reply.controllerId, nodes.size];
    this.controller = nodes.get(reply.controllerId);
    return new Map(
      reply.topicMetadata.map(({ topic, topicErrorCode, partitionMetadata }) => {
        const leaders: (Address | undefined)[] = [];
        for (const { partitionId, leader } of partitionMetadata) leaders[partitionId] = nodes.get(leader);
        if (topicErrorCode === 0) this.leaders.set(topic, leaders);
        const replicas = Math.min(...partitionMetadata.map(({ replicas }) => replicas.length));
        return [topic, { partitions: leaders.length, replicas, errorCode: topicErrorCode }];
      }),
    );
  }

  /** All that the account may see. */
  async topicNames(): Promise<string[]> {
    return [...(await this.describe([])).keys()];
  }

  /** As the last `describe` named it. */
  controllerBroker(): Promise<Send> {
    return this.broker(this.controller ?? this.brokers[0]);
  }

  /** Keeps the order of each leader's items. */
  async byLeader<Item extends Partition>(items: Item[]): Promise<[Send, Item[]][]> {
    const unknown = new Set(items.map(({ topic }) => topic).filter((topic) => !this.leaders.has(topic)));
    if (unknown.size > 0) {
      for (const [topic, { errorCode }] of await this.describe([...unknown])) expectSuccess(errorCode, "find", topic);
    }
    const leaderOf = ({ topic, partition }: Partition): Address => {
      const leader = this.leaders.get(topic)?.[partition];
      if (leader) return leader;
      throw new KafkaError(
        "LEADER_NOT_AVAILABLE",
        `Partition ${partition} of Kafka's topic ${topic} has no leader.`,
        true,
      );
    };
    const groups = groupBy(items, (item) => `${leaderOf(item).host}:${leaderOf(item).port}`);
    return Promise.all([...groups.values()].map(async (group) => [await this.broker(leaderOf(group[0])), group]));
  }

  /** By topic and partition. The end lies past open transactions too. */
  async offsets(partitions: Partition[], which: keyof typeof OFFSET_TIMES): Promise<Map<string, number[]>> {
    const offsets = new Map(partitions.map(({ topic }) => [topic, [] as number[]]));
    for (const { topic, partition, offset } of await this.listOffsets(partitions, OFFSET_TIMES[which]))
      offsets.get(topic)![partition] = offset;
    return offsets;
  }

  async offset(partition: Partition, which: keyof typeof OFFSET_TIMES): Promise<number> {
    return (await this.listOffsets([partition], OFFSET_TIMES[which]))[0].offset;
  }

  /** When the first message that these partitions still hold was sent, in milliseconds. */
  async oldestTime(partitions: Partition[]): Promise<number> {
    const answers = await this.listOffsets(partitions, 0);
    return answers.reduce((oldest, { timestamp }) => (timestamp < 0 ? oldest : Math.min(oldest, timestamp)), Infinity);
  }

  close(): void {
    this.isClosed = true;
    for (const connection of this.connections) connection.close("the work was stopped");
  }

  /** Of each partition's first message from `timestamp` on. */
  private async listOffsets(partitions: Partition[], timestamp: number) {
    const answers = [];
    for (const [send, led] of await this.byLeader(partitions)) {
      const topics = [...groupBy(led, ({ topic }) => topic)].map(([topic, ofTopic]) => ({
        topic,
        partitions: ofTopic.map(({ partition }) => ({ partition, timestamp })),
      }));
      for (const { topic, partitions } of (await listOffsets(send, { isolationLevel: 0, topics })).responses) {
        for (const { errorCode, partition, ...found } of partitions) {
          expectSuccess(errorCode, "give the offsets of", topic);
          answers.push({ topic, partition, offset: Number(found.offset), timestamp: Number(found.timestamp) });
        }
      }
    }
    return answers;
  }

  private logIn(address: Address): Login {
    const { sasl } = this;
    const connection = new Connection(address, tlsOptions(this.settings.tls, this.directory));
    for (const old of this.connections) if (old.failure) this.connections.delete(old);
    this.connections.add(connection);
    const logIn = async (): Promise<void> => {
      try {
        const lifetime = await sasl!.logIn(connection.send, address);
        // The broker drops a connection that outlives its login, so a new one replaces it in good time.
        if (lifetime > 0) login.renewAt = performance.now() + lifetime / 2;
      } catch (error) {
        connection.close("the login failed");
        throw error;
      }
    };
    const login: Login = { connection, done: sasl ? logIn() : Promise.resolve(), renewAt: Infinity };
    return login;
  }
}

function parseAddress(broker: string): Address {
  const colon = broker.lastIndexOf(":");
  return { host: broker.slice(0, colon).replace(/^\[|\]$/g, ""), port: Number(broker.slice(colon + 1)) };
}
