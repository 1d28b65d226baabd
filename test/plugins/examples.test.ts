import { createClient } from "@redis/client";
import { connect } from "amqplib";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  batchOf,
  definitionOf,
  insert,
  read,
  targetOf,
  transactionOf,
} from "../../connectors/conformance/batch-builder.ts";
import { openPlugin, qualifiedName, shardName, sinkConformance } from "../../index.ts";
import { importPlugin } from "../../workers/config/modules.ts";
import { startProxy } from "../servers/proxy.ts";
import { startRabbitmq } from "../servers/rabbitmq.ts";
import { sharedValkey } from "../servers/shared.ts";
import { eventually } from "../support/eventually.ts";
import { uniqueName } from "../support/unique-name.ts";
import { scratchFolder } from "../unit/config/files.ts";
import { rowsAfter, valuesOf } from "./replay.ts";

const example = (name: string): Promise<any> => importPlugin(`./examples/plugins/${name}.ts`, process.cwd());
const target = targetOf(definitionOf("crm", "user"));

describe("the Redis cache", () => {
  let url: string, redis: any, plugin: any;
  beforeAll(async () => {
    ({ url } = await sharedValkey());
    redis = await createClient({ url }).connect();
    plugin = await example("redis-cache");
  });
  afterAll(() => redis?.destroy());

  const cases = sinkConformance(() => {
    const prefix = uniqueName("cache");
    return {
      schema: "crm",
      open: () => openPlugin(plugin, { url, prefix }, { pipeline: "p", directory: "." }),
      async readRows(target) {
        const hash = `${prefix}:${qualifiedName(target.definition)}${target.merged ? `:${shardName(target.shard)}` : ""}`;
        const rows = Object.entries<string>(await redis.hGetAll(hash)).flatMap(([field, value]) =>
          target.definition.key.length ? [value] : Array(Number(value)).fill(field),
        );
        return rows.map((row) => valuesOf(JSON.parse(row), target));
      },
    };
  });
  for (const { name, run } of cases) test(name, run);

  test("a column that is added during a copy is added to the copy", async () => {
    const prefix = uniqueName("cache");
    const sink = await openPlugin(plugin, { url, prefix }, { pipeline: "p", directory: "." });
    const [writer, transaction] = [await sink.openWriter("owner"), transactionOf(1)];
    const old = targetOf(definitionOf("crm", "user", { columns: target.definition.columns.slice(0, 1) }), {
      phase: "backfill",
    });
    await writer.apply({ action: "RESET", target: old, transaction, first: true });
    await writer.write(batchOf(transaction, [read(old, ["42"])]));
    await writer.commit(new Map());
    const alter = { statement: "", previous: old.definition, origins: [{ from: "id" }, { fill: "Jim" }] };
    await writer.apply({ action: "ALTER_TABLE", target: { ...target, phase: "catch-up" }, transaction, ...alter });
    await writer.apply({ action: "CUTOVER", target, transaction });
    await writer.commit(new Map());
    expect(await redis.hVals(`${prefix}:crm.user`)).toEqual(['{"id":"42","name":"Jim"}']);
    await sink.close();
  });

  test("a server that evicts keys fails check", async () => {
    const sink = await openPlugin(plugin, { url }, { pipeline: "p", directory: "." });
    expect(await sink.check([])).toEqual([]);
    await redis.configSet({ maxmemory: "100gb", "maxmemory-policy": "allkeys-lru" });
    const problems = await sink
      .check([])
      .finally(() => redis.configSet({ maxmemory: "0", "maxmemory-policy": "noeviction" }));
    expect(problems).toMatchObject([{ severity: "error", remedy: expect.stringContaining("noeviction") }]);
    await sink.close();
  });

  test("goes on by itself when its connection falls silent", async () => {
    const proxy = await startProxy(Number(new URL(url).port));
    onTestFinished(proxy.close);
    const options = { url: proxy.through(url), prefix: uniqueName("cache") };
    const sink = await openPlugin(plugin, options, { pipeline: "p", directory: ".", timeout: "2s" });
    const writer = await sink.openWriter("owner");
    proxy.silence();
    await expect(writer.commit(new Map([["lost/", "1"]]))).rejects.toMatchObject({ kind: "retry" });
    await (await sink.openWriter("owner")).commit(new Map([["kept/", "1"]]));
    expect(await sink.readRecords("")).toEqual(new Map([["kept/", "1"]]));
    await sink.close();
  });

  test("connects again after its connection is cut", async () => {
    const prefix = uniqueName("cache");
    const known = new Set((await redis.clientList()).map(({ id }) => id));
    const sink = await openPlugin(plugin, { url, prefix }, { pipeline: "p", directory: "." });
    const writer = await sink.openWriter("owner");
    const { id } = (await redis.clientList()).find(({ id }) => !known.has(id));
    await redis.clientKill({ filter: "ID", id });
    await eventually(() => sink.readRecords(""));
    await writer.write(batchOf(transactionOf(1), [insert(target, ["42", "Jim"])]));
    await writer.commit(new Map());
    expect(await redis.hGet(`${prefix}:crm.user`, '["42"]')).toBe('{"id":"42","name":"Jim"}');
    await sink.close();
  });
});

describe("the RabbitMQ publisher", () => {
  let server: any, connection: any, plugin: any;
  beforeAll(async () => {
    server = await startRabbitmq();
    connection = await connect(server.url);
    plugin = await example("rabbitmq");
  });
  afterAll(async () => {
    await connection?.close();
    await server?.stop();
  });

  async function subscribe(exchange: string) {
    const channel = await connection.createConfirmChannel();
    await channel.assertExchange(exchange, "topic");
    const { queue } = await channel.assertQueue("", { exclusive: true });
    await channel.bindQueue(queue, exchange, "#");
    const records: any[] = [];
    let reachedEnd = () => {};
    const take = ({ content }) => (content.length ? records.push(JSON.parse(content)) : reachedEnd());
    await channel.consume(queue, take, { noAck: true });
    return async () => {
      await new Promise<void>((resolve) => {
        reachedEnd = resolve;
        channel.sendToQueue(queue, Buffer.alloc(0));
      });
      return records;
    };
  }

  const cases = sinkConformance(async () => {
    const [exchange, directory] = [uniqueName("exchange"), scratchFolder()];
    const received = await subscribe(exchange);
    return {
      schema: "crm",
      rowsKeepTheirShape: true,
      open: () => openPlugin(plugin, { url: server.url, exchange }, { pipeline: "p", directory }),
      readRows: async (target) => rowsAfter(await received(), target),
    };
  });
  for (const { group, name, run } of cases) if (group !== "commits") test(name, run);

  test("a missing exchange or queue fails the commit, and the same instance goes on once both exist", async () => {
    const exchange = uniqueName("exchange");
    const sink = await openPlugin(plugin, { url: server.url, exchange }, { pipeline: "p", directory: scratchFolder() });
    const deliver = async () => {
      const writer = await sink.openWriter("owner");
      await writer.write(batchOf(transactionOf(1), [insert(target, ["1", "a"])]));
      await writer.commit(new Map([["checkpoint/", "1"]]));
    };
    expect((await sink.check([]))[0]).toMatchObject({ severity: "error", remedy: expect.stringContaining(exchange) });
    await expect(deliver()).rejects.toThrow();
    expect(await sink.readRecords("")).toEqual(new Map());
    await (await connection.createChannel()).assertExchange(exchange, "topic");
    await expect(deliver()).rejects.toThrow("No queue is bound");
    const received = await subscribe(exchange);
    await deliver();
    expect(await received()).toMatchObject([{ Action: "INSERT", After: { id: "1", name: "a" } }]);
    await sink.close();
  });
});
