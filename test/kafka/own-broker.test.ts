import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  AclOperationTypes,
  AclPermissionTypes,
  AclResourceTypes,
  ConfigResourceTypes,
  ResourcePatternTypes,
} from "kafkajs";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { batchOf, definitionOf, insert, targetOf, transactionOf } from "../../connectors/conformance/batch-builder.ts";
import { KafkaError } from "../../connectors/kafka/errors.ts";
import { Producer } from "../../connectors/kafka/producer.ts";
import type { Problem } from "../../schemas/failure.ts";
import type { Sink } from "../../schemas/sink.ts";
import { javaProgram } from "../servers/java.ts";
import { compilePlugins, startKafka } from "../servers/kafka.ts";
import { freePort } from "../servers/ports.ts";
import { run } from "../servers/process.ts";
import { eventually } from "../support/eventually.ts";
import { readCommitted } from "./consumer.ts";
import { rowsFrom, streamInto, users } from "./numbered-rows.ts";
import { kafkaAdmin, kafkaPipeline, NO_RECORDS } from "./support.ts";

const PASSWORD = "pa55word-of-tunnel";
const LOGIN_MILLISECONDS = 2000;
const MECHANISMS = ["plain", "scram-sha-256", "scram-sha-512"];

let directory: string;
let kafka: Awaited<ReturnType<typeof startKafka>>;

beforeAll(async () => {
  directory = await mkdtemp(join(tmpdir(), "tunnel-kafka-tls-"));
  const keystore = join(directory, "broker.p12");
  const keytool = async (...words: string[]) =>
    run(await javaProgram("keytool"), [...words, "-keystore", keystore, "-storepass", "keystore"]);
  await keytool("-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1");
  await keytool("-exportcert", "-rfc", "-file", join(directory, "ca.pem"));
  const scramLogin = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
  await compilePlugins(directory, join(import.meta.dirname, "TopicPolicy.java"));
  kafka = await startKafka({
    plugins: directory,
    listeners: { SECURE: "SASL_SSL" },
    formatFlags: ["256", "512"].flatMap((bits) => [
      "--add-scram",
      `SCRAM-SHA-${bits}=[name=tunnel,password=${PASSWORD}]`,
    ]),
    properties: {
      "ssl.keystore.location": keystore,
      "ssl.keystore.type": "PKCS12",
      "ssl.keystore.password": "keystore",
      "listener.name.secure.sasl.enabled.mechanisms": MECHANISMS.join().toUpperCase(),
      "listener.name.secure.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_tunnel="${PASSWORD}";`,
      "listener.name.secure.scram-sha-256.sasl.jaas.config": scramLogin,
      "listener.name.secure.scram-sha-512.sasl.jaas.config": scramLogin,
      "connections.max.reauth.ms": LOGIN_MILLISECONDS,
      "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
      "create.topic.policy.class.name": "TopicPolicy",
      "super.users": "User:ANONYMOUS",
      "transaction.partition.verification.enable": false,
      "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
    },
  });
});

afterAll(async () => {
  await kafka?.stop();
  await rm(directory, { recursive: true });
});

const saslOf = (mechanism: string, password = PASSWORD) => ({ mechanism, username: "tunnel", password });

const securePipeline = (mechanism = "plain") =>
  kafkaPipeline([kafka.addresses.SECURE], { tls: { ca: "ca.pem" }, sasl: saslOf(mechanism) }, { directory });

/** The rights in the commands that `check` prints. */
function printedRights(problems: Problem[]) {
  const { CREATE, DESCRIBE_CONFIGS, READ, WRITE } = AclOperationTypes;
  const operations = { Create: CREATE, DescribeConfigs: DESCRIBE_CONFIGS, Read: READ, Write: WRITE };
  return commandsIn(problems, "kafka-acls.sh").flatMap((valuesOf) =>
    [...valuesOf("topic"), ...valuesOf("transactional-id")].flatMap((resourceName) =>
      valuesOf("operation").map((operation) => ({
        resourceType: valuesOf("topic").length > 0 ? AclResourceTypes.TOPIC : AclResourceTypes.TRANSACTIONAL_ID,
        operation: operations[operation],
        resourceName,
        resourcePatternType: ResourcePatternTypes[valuesOf("resource-pattern-type")[0].toUpperCase()],
        principal: valuesOf("allow-principal")[0],
        host: "*",
        permissionType: AclPermissionTypes.ALLOW,
      })),
    ),
  );
}

/** For each command, the values of an option. */
const commandsIn = (problems: Problem[], program: string) =>
  problems
    .flatMap(({ remedy }) => remedy?.split("\n") ?? [])
    .filter((line) => line.startsWith(program))
    .map((line) => (option: string) => line.split(" ").filter((_, at, words) => words[at - 1] === `--${option}`));

const faultsOf = async (sink: Sink) => (await sink.check([users])).filter(({ severity }) => severity !== "note");

async function grantedPipeline(mechanism?: string) {
  const pipeline = securePipeline(mechanism);
  const acl = printedRights(await pipeline.open().check([users]));
  await (await kafkaAdmin(kafka.brokers)).createAcls({ acl });
  await eventually(async () => expect(await faultsOf(pipeline.open())).toEqual([]));
  return pipeline;
}

const idsIn = async (prefix: string) =>
  (await readCommitted(kafka.brokers, `${prefix}crm.user`)).map(({ value }) => Number(value.After.id));

async function settingOf(name: string, setting: string) {
  const resources = [{ type: ConfigResourceTypes.TOPIC, name, configNames: [setting] }];
  const reply = await (await kafkaAdmin(kafka.brokers)).describeConfigs({ includeSynonyms: false, resources });
  return reply.resources[0].configEntries[0].configValue;
}

test.each(MECHANISMS)("TLS with SASL %s delivers, and a wrong password is named but not shown", async (mechanism) => {
  const { prefix, open, writer } = await grantedPipeline(mechanism);
  const stream = await writer();
  await stream.write(rowsFrom(0, 2));
  await stream.commit(new Map([["done/", "1"]]));
  expect(await idsIn(prefix)).toEqual([0, 1]);
  expect((await open().readRecords("")).size).toBe(1);

  const problems = await open({ sasl: saslOf(mechanism, "wrong-password") }).check([]);
  expect(problems).toMatchObject([
    { severity: "error", remedy: expect.stringContaining("`sasl`") },
    { severity: "note" },
  ]);
  expect(JSON.stringify(problems)).not.toContain("wrong-password");
});

test("check names an untrusted certificate, missing TLS and missing rights", async () => {
  const { open } = securePipeline();
  const remedies = async (changed?: object) => (await open(changed).check([users])).map(({ remedy }) => remedy).join();
  expect(await remedies({ tls: true })).toContain("tls.ca");
  expect(await remedies({ tls: false, sasl: undefined })).toContain("needs `tls` or `sasl`");
  expect(await remedies({ sasl: undefined })).toContain("needs `tls` or `sasl`");
  expect(await remedies()).toMatch(/on the topics.*on the transactional ids/s);
});

test("topics that an administrator made as `check` says need the printed rights but Create, and each of them", async () => {
  const { prefix, open: openAs, writer } = securePipeline();
  const open = () => openAs({ format: "debezium" });
  const [admin, printed] = [await kafkaAdmin(kafka.brokers), await open().check([users])];
  const topics = commandsIn(printed, "kafka-topics.sh").map((valuesOf, index) => ({
    topic: valuesOf("topic")[0],
    numPartitions: 3,
    // The broker then compresses with its own libraries what the pipeline reads back.
    configEntries: [...valuesOf("config"), `compression.type=${index % 2 ? "lz4" : "zstd"}`]
      .map((entry) => entry.split("="))
      .map(([name, value]) => ({ name, value })),
  }));
  await admin.createTopics({ topics, waitForLeaders: false });
  const rights = printedRights(printed).filter(({ operation }) => operation !== AclOperationTypes.CREATE);
  const untilFaults = (are: boolean) => eventually(async () => (await faultsOf(open())).length > 0 === are);
  await admin.createAcls({ acl: rights });
  await untilFaults(false);

  const [sink, transaction] = [open(), transactionOf(1)];
  const stream = await writer("stream", sink);
  await stream.apply({ action: "CREATE_TABLE", target: users, transaction, statement: "CREATE" });
  await stream.commit(NO_RECORDS);
  await stream.write(rowsFrom(0, 1));
  await stream.commit(NO_RECORDS);
  await stream.apply({ action: "TRUNCATE_TABLE", target: users, transaction, statement: "TRUNCATE" });
  await stream.commit(new Map([["done/", "1"]]));
  expect((await readCommitted(kafka.brokers, `${prefix}crm.user`)).map(({ value }) => value?.op)).toEqual([
    "c",
    "d",
    undefined,
  ]);
  expect(await open().readRecords("")).toEqual(new Map([["done/", "1"]]));
  expect(await sink.keptPast("crm.user")).toMatchObject({ retentionSeconds: 7 * 86_400 });
  await sink.forget();

  expect(rights).toHaveLength(6);
  for (const right of rights) {
    await admin.deleteAcls({ filters: [right] });
    await untilFaults(true);
    await admin.createAcls({ acl: [right] });
    await untilFaults(false);
  }
});

test("a hosted cluster's policy gets topics that it takes, or gives its own reason", async () => {
  const { prefix, open, writer } = kafkaPipeline(kafka.brokers, { format: "debezium" });
  for (const topicPrefix of [prefix, `${prefix}strict.`, `${prefix}serverless.`]) {
    expect(await open({ topicPrefix }).check([users])).toEqual([]);
    const stream = await writer("stream", open({ topicPrefix }));
    await stream.write(rowsFrom(0, 1));
    await stream.commit(NO_RECORDS);
    expect(await settingOf(`${topicPrefix}_tunnel.bank.events.checkpoints`, "cleanup.policy")).toBe("compact");
  }
  expect(await settingOf(`${prefix}_tunnel.bank.events.checkpoints`, "segment.bytes")).toBe(String(64 << 20));
  expect(await settingOf(`${prefix}strict._tunnel.bank.events.checkpoints`, "max.message.bytes")).toBe(String(4 << 20));
  expect(await open({ topicPrefix: "forbidden." }).check([])).toMatchObject([
    { message: expect.stringContaining("Ask the platform team") },
    { remedy: expect.stringContaining("--topic forbidden._tunnel.bank.events.checkpoints") },
  ]);
});

test("a transaction that timed out is tried again, not taken for a takeover", async () => {
  const { prefix, writer } = kafkaPipeline(kafka.brokers, { transactionTimeout: "1s" });
  const [slow, other] = [await writer("slow"), await writer("other")];
  await slow.write(rowsFrom(0, 50_000));
  await other.write(rowsFrom(50_000, 1));
  await other.commit(NO_RECORDS);
  await eventually(async () => expect(await idsIn(prefix)).toEqual([50_000]));
  await expect(slow.commit(NO_RECORDS)).rejects.toMatchObject({
    kind: "retry",
    remedy: expect.stringContaining("transactionTimeout"),
  });
});

test("a commit that Kafka never marked is not committed beside its repeat", async () => {
  const { prefix, open, writer } = kafkaPipeline(kafka.brokers);
  const first = await writer();
  // A transaction that the coordinator never hears of leaves the same in the partitions as one whose markers it skipped.
  vi.spyOn(Producer.prototype as any, "askCoordinator")
    .mockResolvedValueOnce(undefined)
    .mockRejectedValueOnce(new KafkaError("NETWORK_EXCEPTION", "Gone."));
  onTestFinished(() => void vi.restoreAllMocks());
  await first.write(rowsFrom(0, 2));
  await expect(first.commit(new Map([["next/", "2"]]))).rejects.toThrow("Gone.");

  const second = await writer();
  expect(await open().readRecords("")).toEqual(new Map());
  await second.write(rowsFrom(0, 2));
  await second.commit(new Map([["next/", "2"]]));
  expect(await idsIn(prefix)).toEqual([0, 1]);
});

test("across expiring logins, a clock set back and a broker's restart, every row arrives once and in order", async () => {
  const { prefix, open } = await grantedPipeline("scram-sha-256");
  const stream = streamInto(open());
  await stream.goesOn();
  const now = Date.now;
  onTestFinished(() => void vi.restoreAllMocks());
  vi.spyOn(Date, "now").mockImplementation(() => now() - 3_600_000);
  const loginsExpired = performance.now() + LOGIN_MILLISECONDS;
  await eventually(() => performance.now() > loginsExpired);
  await stream.goesOn();
  expect(stream.failures).toEqual([]);
  await kafka.restart();
  const expected = await stream.finish();
  expect(await idsIn(prefix)).toEqual(expected);
});

async function addBroker(id: number) {
  const broker = await startKafka({
    properties: {
      "process.roles": "broker",
      "node.id": id,
      "controller.quorum.voters": `1@${kafka.addresses.CONTROLLER}`,
      listeners: `PLAINTEXT://127.0.0.1:${await freePort()}`,
    },
  });
  onTestFinished(() => broker.stop());
  return broker;
}

test("topics get as many replicas as are safe, so rows go on while one leader leaves, each once and in order", async () => {
  const second = await addBroker(2);
  const { prefix, open, writer } = kafkaPipeline(kafka.brokers, { partitions: 4 });
  const stream = streamInto(open());
  await stream.goesOn();
  const admin = await kafkaAdmin(kafka.brokers);
  const replicasOf = async (table: string) => {
    const { topics } = await admin.fetchTopicMetadata({ topics: [prefix + table] });
    return topics[0].partitions.map(({ replicas }) => replicas.length);
  };
  const leaders = async () => {
    const { topics } = await admin.fetchTopicMetadata({ topics: [`${prefix}crm.user`] });
    return new Set(topics[0].partitions.map(({ leader }) => leader));
  };
  expect(await leaders()).toEqual(new Set([1, 2]));
  expect(await replicasOf("crm.user")).toEqual([2, 2, 2, 2]);
  expect(await open({ replicationFactor: 1 }).check([users])).toMatchObject([{ severity: "warning" }]);
  await addBroker(3);
  async function expectSafeTopic(table: string) {
    const later = await writer(table);
    await later.write(batchOf(transactionOf(1), [insert(targetOf(definitionOf("crm", table)), ["1", "a"])]));
    await later.commit(NO_RECORDS);
    expect(await replicasOf(`crm.${table}`)).toEqual([3, 3, 3, 3]);
    expect(await settingOf(`${prefix}crm.${table}`, "min.insync.replicas")).toBe("2");
  }
  process.kill(second.pid(), "SIGTERM");
  await eventually(async () => expect(await leaders()).toEqual(new Set([1])));
  await expectSafeTopic("while_one_leaves");
  const expected = await stream.finish();
  const messages = await readCommitted(kafka.brokers, `${prefix}crm.user`);
  const placed = messages.map(({ partition, value }) => [partition, Number(value.After.id)]);
  expect(placed).toEqual(placed.toSorted((a, b) => a[0] - b[0] || a[1] - b[1]));
  expect(placed.map(([, id]) => id).sort((a, b) => a - b)).toEqual(expected);

  await eventually(async () => expect((await admin.describeCluster()).brokers).toHaveLength(2));
  await expectSafeTopic("while_one_is_down");
});
