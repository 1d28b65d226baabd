import { Failure } from "../../schemas/failure.ts";
import type { ShardStep, Target } from "../../schemas/sink.ts";
import { shardName } from "../../schemas/table.ts";
import { errorOfCode } from "./kafkajs.ts";

/** The row or step that a message was made from. */
export interface Origin {
  target: Target;
  eventId: string;
}

const REMEDIES: Record<string, string> = {
  NETWORK_EXCEPTION:
    "Check that the broker runs, that `brokers` and its advertised listeners are right, and whether it needs `tls` or `sasl`.",
  TLS_FAILED:
    "Name the broker's certificate authority in `tls.ca`, and reach the broker by a name that its certificate has.",
  SASL_AUTHENTICATION_FAILED: "Correct the connection's `sasl` settings.",
  NO_TOKEN: "Correct `sasl.oauth`. A private certificate authority goes in its `tls.ca`.",
  NO_AWS_CREDENTIALS: "Give the worker a role or a profile, or set `sasl.accessKeyId` and `sasl.secretAccessKey`.",
  TOPIC_AUTHORIZATION_FAILED: "Grant the rights on the topics that `tunnel check` prints.",
  TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "Grant the right on the transactional ids that `tunnel check` prints.",
  REGISTRY_FAILED: "Check that it runs, and the connection's `registry`: its `url`, `username`, `password` and `tls`.",
  REGISTRY_CHANGED: "None is needed yet: each table that this concerns stops, and says what to do.",
  SCHEMA_INCOMPATIBLE:
    "Once its consumers are ready for the change, set the subject's compatibility to NONE, send `resume`, and set it back.",
  SCHEMA_REFUSED:
    "Let the account read and write the subject, or register the schemas that `tunnel schema` prints; then send `resume`.",
  INVALID_REPLICATION_FACTOR: "Set `replicationFactor` to no more than the number of brokers that run.",
  NOT_ENOUGH_REPLICAS: "Bring back the brokers that are down: a message is confirmed only once it is safe on several.",
  INVALID_TRANSACTION_TIMEOUT: "Set `transactionTimeout` to no more than the broker's transaction.max.timeout.ms.",
  GROUP_COORDINATOR_NOT_AVAILABLE:
    "With fewer than three brokers, lower their transaction.state.log.replication.factor and transaction.state.log.min.isr.",
  POLICY_VIOLATION:
    "Create the topic yourself, or set `partitions` and `replicationFactor` as the cluster's policy asks.",
  INVALID_TOPIC_EXCEPTION: "Change `topicPrefix` or `topicTemplate`, or rename the table with `as`.",
  INVALID_RECORD: "A compacted topic takes no rows of a table without a key: set its cleanup.policy to delete.",
  MESSAGE_TOO_LARGE:
    "Raise the topic's max.message.bytes, or leave the large column out with a transform; then resume the table.",
  UNREADABLE_BATCH: "The topics with `_tunnel` in their names must have no other writer.",
  MESSAGES_LOST: "None is needed: its tables are copied again.",
  LIMIT_UNKNOWN: "It is tried again. If it lasts, grant DescribeConfigs on the topic.",
  TRANSACTION_TIMED_OUT: "It is tried again. If it lasts, raise `transactionTimeout` or lower `backfill.chunkRows`.",
  RECORD_LIST_TOO_LARGE: "Raise the topic's segment.bytes above its max.message.bytes; then resume the table.",
};

/** These concern one topic, and last until a person acts. */
const STOPS_A_TABLE = new Set([
  "TOPIC_AUTHORIZATION_FAILED",
  "POLICY_VIOLATION",
  "INVALID_TOPIC_EXCEPTION",
  "INVALID_RECORD",
  "MESSAGE_TOO_LARGE",
  "RECORD_LIST_TOO_LARGE",
  "SCHEMA_INCOMPATIBLE",
  "SCHEMA_REFUSED",
]);

/** A `retry` failure with the protocol's name for its cause. */
export class KafkaError extends Failure {
  constructor(
    readonly type: string,
    message: string,
    /** Whether the same request may succeed in a moment. */
    readonly passing = false,
    readonly topic?: string,
  ) {
    super({
      kind: "retry",
      message,
      remedy: REMEDIES[type] ?? "It is tried again. If it lasts, see the broker's log.",
    });
  }
}

export const isKafkaError = (error: unknown, ...types: string[]): error is KafkaError =>
  error instanceof KafkaError && types.includes(error.type);

/** `work` completes "Kafka refused to…". */
export function refusal(code: number, work: string, topic?: string, reason?: string | null): KafkaError {
  const { type, retriable } = errorOfCode(code);
  const subject = topic === undefined ? work : `${work} topic ${topic}`;
  const message = `Kafka refused to ${subject}: ${type} (error ${code}).${reason ? ` ${reason}` : ""}`;
  return new KafkaError(type, message, retriable, topic);
}

export function expectSuccess(code: number, work: string, topic?: string): void {
  if (code !== 0) throw refusal(code, work, topic);
}

export const copyAgain = ({ target: { shard }, transaction }: ShardStep, reason: string): Failure =>
  new Failure({
    kind: "resync",
    message: `${shardName(shard)} is copied again: ${reason}.`,
    remedy: "None is needed: consumers keep the earlier rows until the new copy is complete.",
    shards: [shardName(shard)],
    eventId: transaction.eventId,
  });

/** Turns an error that only this shard's topic causes into a `stop` of that shard. */
export function blame(error: unknown, origin: Origin | undefined): unknown {
  if (!origin || !(error instanceof KafkaError) || !STOPS_A_TABLE.has(error.type)) return error;
  const { message, remedy } = error;
  return new Failure({
    kind: "stop",
    message,
    remedy,
    shards: [shardName(origin.target.shard)],
    eventId: origin.eventId,
  });
}
