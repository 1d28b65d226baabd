import { z } from "zod";
import { reportOf } from "../failure.ts";
import { durationMilliseconds } from "../time.ts";
import { tlsSettings, webAddress } from "./database.ts";
import { hiveUrlOf } from "./hive-url.ts";
import { kerberosSettings } from "./kerberos.ts";
import { duration } from "./pipeline.ts";

const DAY_MILLISECONDS = durationMilliseconds("1d");

const rotation = duration.refine((text) => {
  const milliseconds = durationMilliseconds(text);
  return milliseconds % 60_000 === 0 && DAY_MILLISECONDS % milliseconds === 0;
}, "Use whole minutes that divide a day, such as 10m, 6h or 1d");

const prefix = z.string().regex(/^([a-z][a-z0-9_]{0,31})?$/, "Use up to 32 lower-case letters, digits or _");
const columnName = z.string().regex(/^[a-z][a-z0-9_]{0,63}$/, "Use lower-case letters, digits or _");

const template = z
  .string()
  .regex(/^([a-z0-9_]|\{schema\}|\{table\})+$/, "Use lower-case letters, digits, _, {schema} and {table}");
const tableTemplate = template.includes("{table}", { error: "The name must hold {table}" });

const tablePatterns = z.union([z.boolean(), z.array(z.string())]).default(true);

const shared = {
  syncInterval: duration.default("10s").describe("The least time between commits of change files"),
  rotation: rotation.default("1d").describe("The period that one partition of a change table covers"),
  maxOpenFiles: z.int().positive().max(1000).default(20).describe("Files that one writer sends at once"),
  schemaPrefix: prefix.default("").describe("Goes before each database's name"),
  tablePrefix: prefix.default("chg_").describe("Goes before each change table's name"),
  columnPrefix: prefix.default("cdc_").describe("Goes before the names of the bookkeeping columns"),
  databaseName: template.default("{schema}").describe("Each database's name, after its prefix"),
  changeTableName: tableTemplate.default("{table}").describe("Each change table's name, after its prefix"),
  snapshotTableName: tableTemplate.default("snap_{table}").describe("Each snapshot table's name"),
  zipperTableName: tableTemplate.default("zip_{table}").describe("Each zipper table's name"),
  currentTableName: tableTemplate.default("cur_{table}").describe("The name of each table of current rows"),
  dayFormat: z
    .enum(["yyyy-MM-dd", "yyyyMMdd"])
    .default("yyyy-MM-dd")
    .describe("How the partition column `dt` spells a day"),
  zipperColumns: z
    .strictObject({ start: columnName.default("start_date"), end: columnName.default("end_date") })
    .refine(({ start, end }) => start !== end, "Give the two columns different names")
    .prefault({})
    .describe("The names for a version's first and last day"),
  snapshots: tablePatterns.describe("Which tables get snapshots: true, false, or patterns such as crm.*"),
  zippers: tablePatterns.describe("Which tables get a zipper, written as for `snapshots`"),
  currentTables: tablePatterns.describe("Which tables get a table of current rows, written as for `snapshots`"),
  changeRetentionDays: z.int().positive().optional().describe("How many built days keep their changes. All by default"),
  snapshotRetentionDays: z.int().positive().optional().describe("How many days of snapshots are kept. All by default"),
  consistentCut: z.boolean().default(true).describe("With false, each XA branch takes effect at its own commit time"),
};

export const isOnS3 = ({ path }: { path: string }): boolean => path.startsWith("s3://");

const s3Settings = z
  .strictObject({
    endpoint: webAddress("https://s3.example.com").optional().describe("The address of a store other than Amazon's"),
    region: z.string().min(1).optional(),
    accessKeyId: z.string().min(1).optional().describe("By default, credentials are found as AWS's tools find them"),
    secretAccessKey: z.string().min(1).optional(),
  })
  .refine((s3) => !s3.accessKeyId === !s3.secretAccessKey, "Give both accessKeyId and secretAccessKey, or neither");

/** Of a warehouse whose queries run in the worker. */
const embedded = {
  path: z
    .string()
    .regex(/^(s3:\/\/[\w.-]+(\/[^/]+)*\/?$|(?!\w+:\/\/).+)/, "Give a local folder, or write it as s3://bucket/folder")
    .describe("The warehouse's folder: a local one, or s3://bucket/folder"),
  s3: s3Settings.optional().describe("For an s3:// path"),
  memoryLimitMegabytes: z.int().min(128).optional().describe("For queries. By default 256, and more if one needs it"),
  ...shared,
};

export const duckdbSettings = z.strictObject({ type: z.literal("duckdb"), ...embedded });

const icebergFields = z.strictObject({
  type: z.literal("iceberg"),
  catalog: webAddress("https://catalog.example.com/api").describe("The REST catalog's address, up to /v1"),
  warehouse: z.string().min(1).optional().describe("Its name in a catalog that serves several"),
  token: z.string().min(1).optional().describe("A bearer token for the catalog"),
  oauth: z
    .strictObject({
      url: webAddress("https://login.example.com/token").optional().describe("By default, the catalog's own"),
      clientId: z.string().min(1),
      clientSecret: z.string().min(1),
      scope: z.string().default("catalog"),
    })
    .optional()
    .describe("Client credentials, from which tokens are got"),
  sigv4: z
    .string()
    .regex(/^[a-z\d-]+$/, "Give the service's signing name, such as glue")
    .optional()
    .describe("Signs requests for this AWS service, such as glue, with the credentials and region of `s3`"),
  ...embedded,
  currentTableName: tableTemplate.default("{table}").describe("The name of each table of current rows"),
});

export const icebergSettings = icebergFields.refine(
  ({ sigv4, path, token, oauth }) => !sigv4 || (isOnS3({ path }) && !token && !oauth),
  { path: ["sigv4"], error: "It needs a path on S3, and takes the place of token and oauth" },
);

const nameNode = webAddress("http://namenode:9870");

const hiveserver = z.string().superRefine((text, context) => {
  try {
    hiveUrlOf(text);
  } catch (error) {
    const { message, remedy } = reportOf(error);
    context.addIssue(`${message} ${remedy}`.replace(/\.$/, ""));
  }
});

const hiveFields = z.strictObject({
  type: z.literal("hive"),
  webhdfs: z
    .union([nameNode.transform((url) => [url]), z.array(nameNode).min(1)])
    .default([])
    .describe("The web address of a NameNode, HttpFS or Knox, or each of a highly available set. Not for a path on S3"),
  hdfsUser: z
    .string()
    .min(1)
    .default("hive")
    .describe("It must be able to write under `path`. With Kerberos, the principal takes its place"),
  hdfsPassword: z.string().min(1).optional().describe("Of `hdfsUser`, for a gateway such as Knox"),
  hdfsTls: tlsSettings.describe("Certificates for an https address"),
  path: z
    .string()
    .regex(
      /^(s3:\/\/[\w.-]+)?(\/[\w=-][\w.=-]*)+\/?$/,
      "Use an absolute HDFS path, or s3://bucket/folder, of letters, digits and _ . = -",
    )
    .describe("The base path in HDFS, or s3://bucket/folder"),
  s3: embedded.s3,
  hiveserver: hiveserver.describe("As host:port, or as a jdbc:hive2:// url"),
  kerberos: kerberosSettings.optional().describe("For HDFS and HiveServer2, unless a password is given for one"),
  user: z.string().min(1).optional().describe("For HiveServer2. By default the url's, or hive"),
  password: z.string().min(1).optional().describe("For HiveServer2"),
  authentication: z
    .enum(["plain", "nosasl", "kerberos"])
    .optional()
    .describe("Of HiveServer2, if the other settings do not tell. plain serves NONE, LDAP, PAM and CUSTOM"),
  tls: tlsSettings.describe("For HiveServer2"),
  hiveSettings: z
    .record(z.string(), z.union([z.string(), z.number(), z.boolean()]))
    .default({})
    .describe("Set on each connection, such as tez.queue.name"),
  fileFormat: z.enum(["orc", "parquet"]).default("orc").describe("The format of snapshot and zipper tables"),
  ...shared,
});

export const hiveSettings = hiveFields.refine((settings) => isOnS3(settings) === (settings.webhdfs.length === 0), {
  path: ["webhdfs"],
  error: "Give it for a path in HDFS, and not for one on S3",
});

export type DuckdbSettings = z.infer<typeof duckdbSettings>;
export type HiveSettings = z.infer<typeof hiveSettings>;
export type IcebergSettings = z.infer<typeof icebergSettings>;
export type S3Settings = z.infer<typeof s3Settings>;
export type WarehouseSettings = DuckdbSettings | HiveSettings | IcebergSettings;
