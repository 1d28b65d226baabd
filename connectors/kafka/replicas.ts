import { setTimeout } from "node:timers/promises";
import type { Cluster } from "./cluster.ts";
import { createTopics, describeConfigs } from "./kafkajs.ts";

const SAFE_REPLICAS = 3;
const BROKER_RESOURCE = 4;
const INVALID_REPLICATION_FACTOR = 38;
/** A few of a broker's heartbeats. One that takes no replica for longer is being drained. */
const SHUTDOWN_MILLISECONDS = 15_000;

export interface Replicas {
  count: number;
  /** The `min.insync.replicas` to ask for, where the brokers' own would confirm a message that has one copy. */
  leastInSync?: number;
}

/**
 * Three, or the brokers' default if that is more, or as many as the cluster has. The controller is asked what it can
 * place, since a broker that is down is in no list. `probe` names no topic.
 */
export async function safeReplicas(cluster: Cluster, probe: string, chosen: number | undefined): Promise<Replicas> {
  const send = await cluster.controllerBroker();
  const configNames = ["default.replication.factor", "min.insync.replicas"];
  const resources = [{ type: BROKER_RESOURCE, name: String(cluster.controllerId), configNames }];
  const [{ configEntries }] = (await describeConfigs(send, { resources })).resources;
  const [usual, usualInSync] = configNames.map((name) =>
    Number(configEntries.find(({ configName }) => configName === name)?.configValue ?? 1),
  );
  const canPlace = async (replicationFactor: number) => {
    const topics = [{ topic: probe, numPartitions: 1, replicationFactor, configEntries: [] }];
    const { topicErrors } = await createTopics(send, { topics, timeout: 10_000, validateOnly: true });
    return topicErrors[0].errorCode !== INVALID_REPLICATION_FACTOR;
  };
  let count = chosen ?? Math.max(SAFE_REPLICAS, usual);
  const deadline = performance.now() + SHUTDOWN_MILLISECONDS;
  while (!chosen && count > usual && !(await canPlace(count))) {
    // A broker that is shutting down is still listed, and takes no replica until it is down.
    if (count <= cluster.brokerCount && performance.now() < deadline) await setTimeout(200);
    else count--;
  }
  return { count, leastInSync: count >= SAFE_REPLICAS && usualInSync < 2 ? 2 : undefined };
}
