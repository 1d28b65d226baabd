import { z } from "zod";
import { tlsSettings, webAddress } from "./database.ts";
import { kerberosSettings } from "./kerberos.ts";
import { duration } from "./pipeline.ts";

const saslSettings = z.discriminatedUnion("mechanism", [
  z.strictObject({
    mechanism: z.enum(["plain", "scram-sha-256", "scram-sha-512"]),
    username: z.string(),
    password: z.string(),
  }),
  z.strictObject({
    mechanism: z.literal("gssapi"),
    kerberos: kerberosSettings.optional().describe("Whom to log in as. By default, the holder of `kinit`'s ticket"),
    service: z.string().min(1).default("kafka").describe("The brokers' sasl.kerberos.service.name"),
  }),
  z
    .strictObject({
      mechanism: z.literal("oauthbearer"),
      token: z.string().min(1).optional().describe("A bearer token that something else keeps fresh"),
      oauth: z
        .strictObject({
          url: webAddress("https://login.example.com/token").describe("The issuer's token endpoint"),
          clientId: z.string().min(1),
          clientSecret: z.string().min(1),
          scope: z.string().min(1).optional(),
          tls: tlsSettings,
        })
        .optional()
        .describe("Client credentials, from which tokens are got"),
      extensions: z
        .record(z.string().regex(/^[A-Za-z]+$/, "Use letters"), z.string().regex(/^[ -~]+$/, "Use printable ASCII"))
        .optional()
        .describe("Sent with the token, such as Confluent Cloud's logicalCluster and identityPoolId"),
    })
    .refine(({ token, oauth }) => !token !== !oauth, "Give either `token` or `oauth`"),
  z
    .strictObject({
      mechanism: z.literal("aws-iam"),
      region: z
        .string()
        .regex(/^[a-z0-9-]+$/, "Write it as eu-west-1")
        .describe("Of the Amazon MSK cluster"),
      accessKeyId: z.string().min(1).optional().describe("By default, credentials are found as AWS's tools find them"),
      secretAccessKey: z.string().min(1).optional(),
    })
    .refine(
      (iam) => !iam.accessKeyId === !iam.secretAccessKey,
      "Give both accessKeyId and secretAccessKey, or neither",
    ),
]);

export const kafkaSettings = z
  .strictObject({
    type: z.literal("kafka"),
    brokers: z
      .array(z.string().regex(/^[^\s/@,]+:\d{1,5}$/, "Write each broker as host:port"))
      .min(1)
      .describe("Each as host:port"),
    tls: tlsSettings,
    sasl: saslSettings
      .optional()
      .describe("How to log in: a `mechanism`, with a password, Kerberos, OAuth or Amazon's IAM"),
    format: z
      .enum(["record", "avro", "debezium", "debezium-connect", "debezium-avro", "canal"])
      .default("record")
      .describe("The envelope and the encoding of each change"),
    registry: z
      .strictObject({
        url: webAddress("https://registry.example.com:8081").describe("Where it serves Confluent's API"),
        username: z.string().min(1).optional(),
        password: z.string().optional(),
        tls: tlsSettings,
      })
      .optional()
      .describe("The schema registry, for `avro` and `debezium-avro`"),
    debeziumDecimals: z
      .enum(["string", "precise"])
      .default("string")
      .describe("With `debezium` and `debezium-connect`: as Debezium's decimal.handling.mode"),
    deletesRows: z
      .boolean()
      .default(true)
      .describe("With `record` and `avro`: whether consumers handle `DELETE_ROWS`, which spares a copy"),
    movesRows: z.boolean().default(false).describe("The same for `MOVE_IN`"),
    topicPrefix: z
      .string()
      .regex(/^[\w.-]{0,100}$/, "Use up to 100 letters, digits, dots, _ and -")
      .default("")
      .describe("Starts the name of every topic and transactional id"),
    topicTemplate: z
      .string()
      .regex(/^([\w.-]|\{schema\}|\{table\})+$/, "Use {schema}, {table}, letters, digits, dots, _ and -")
      .default("{schema}.{table}")
      .describe("A table's topic, after the prefix"),
    topicRotation: z
      .union([z.literal("none"), duration])
      .default("none")
      .describe("Starts a new topic for each period of commit time: 1d, 6h, 10m"),
    partitions: z.int().positive().optional().describe("Of a new table's topic. The broker's default if absent"),
    replicationFactor: z
      .int()
      .positive()
      .max(32_767)
      .optional()
      .describe(
        "Of new topics. If absent: three, or as many as the cluster has brokers, or the brokers' default if more",
      ),
    compression: z.enum(["none", "gzip", "snappy", "lz4", "zstd"]).default("none").describe("Of record batches"),
    transactionTimeout: duration
      .default("2m")
      .describe("How long a dead worker's transaction holds consumers back, if no other worker takes over"),
  })
  .refine(({ format, registry }) => format.endsWith("avro") === Boolean(registry), {
    path: ["registry"],
    error: "The formats avro and debezium-avro need a `registry`, and the others take none",
  });

export type SaslSettings = z.infer<typeof saslSettings>;
export type KafkaSettings = z.infer<typeof kafkaSettings>;
