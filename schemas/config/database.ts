import { z } from "zod";

export const tlsSettings = z
  .union([
    z.boolean(),
    z.strictObject({
      ca: z.string().optional().describe("A PEM file of the authorities to trust"),
      cert: z.string().optional().describe("A PEM file of the client's certificate"),
      key: z.string().optional().describe("A PEM file of the client's key"),
      verify: z.boolean().default(true).describe("Whether the server's certificate and name are checked"),
    }),
  ])
  .optional()
  .describe("Encryption: true, false, or PEM files");

export type TlsSettings = z.infer<typeof tlsSettings>;

export const webAddress = (example: string) => z.url({ protocol: /^https?$/, error: `Write it as ${example}` });

export const taskQueue = z
  .string()
  .min(1)
  .optional()
  .describe("As a source: only workers on this Temporal task queue read it");

/** The settings that every database connection has. */
export const databaseSettings = <Type extends string>(type: Type) => ({
  type: z.literal(type),
  url: z
    .url({ protocol: new RegExp(`^${type}$`), error: `Write it as ${type}://user:password@host:port` })
    .describe("As TYPE://user:password@host:port/database"),
  tls: tlsSettings,
  taskQueue,
});

export const DATABASE_SINKS = ["mysql", "postgres", "sqlserver", "oracle"];

export const MOST_CHANNELS = 32;

/** The settings that a database connection has as a sink. */
export const databaseSinkSettings = {
  existingRows: z
    .enum(["stop", "replace"])
    .optional()
    .describe("As a sink: whether a copy may replace rows that the pipeline did not write. By default the table stops"),
  unfitValues: z
    .enum(["stand-in", "nullify", "stop"])
    .optional()
    .describe("As a sink: what becomes of a value that this database cannot hold. By default a stand-in is written"),
  parallel: z
    .strictObject({
      by: z.enum(["database", "table", "row"]).describe("What stays on one channel, and so in order and atomic"),
      channels: z.int().min(1).max(MOST_CHANNELS).describe("Connections that apply one stream's changes at once"),
    })
    .optional()
    .describe("As a sink: applies changes over several connections"),
};

export type DatabaseSinkSettings = z.infer<z.ZodObject<typeof databaseSinkSettings>>;
