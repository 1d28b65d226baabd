// Keeps each table's current rows in Redis or Valkey, exactly once. Needs `npm install @redis/client`.
//
//   HGET cache:crm.user '["42"]'   →   {"id":"42","name":"Jim"}
//
// A merged table has one hash for each shard. A table with no key maps each row to how often it occurs.
import { createClient } from "@redis/client";
import {
  type Change,
  type ColumnOrigin,
  definePlugin,
  Failure,
  membership,
  type PartitionRows,
  qualifiedName,
  shardName,
  type Target,
} from "data-tunnel";

type Command = string[];
type Row = Record<string, string | null>;

/** A script runs alone, so the token's check, the rows and the checkpoint are one step. */
const COMMIT = `
  if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
  for _, command in ipairs(cjson.decode(ARGV[3])) do
    local name, key = command[1], command[2]
    if name == 'MOVE' then
      if redis.call('EXISTS', key) == 1 then
        redis.call('RENAME', key, command[3])
        redis.call('HDEL', command[3], '')
      end
    elseif name == 'HINCRBY' then
      if redis.call(unpack(command)) <= 0 then redis.call('HDEL', key, command[3]) end
    else
      redis.call(unpack(command))
    end
  end
  return 1`;

/** As a flat list: the reply to HGETALL would become an object, which loses a field named __proto__. */
const ENTRIES = `
  local found = {}
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    if field:sub(1, #ARGV[1]) == ARGV[1] then
      table.insert(found, field)
      table.insert(found, redis.call('HGET', KEYS[1], field))
    end
  end
  return found`;

/** An ALTER rewrites the rows of a table up to this size. A larger one is copied again. */
const MOST_ROWS_REWRITTEN = 100_000;

const hashOf = (prefix: string, { definition, merged, shard }: Target): string =>
  `${prefix}:${qualifiedName(definition)}${merged ? `:${shardName(shard)}` : ""}`;

/** A copy fills another hash, so that readers keep the earlier rows until the cutover. */
const hashInUse = (prefix: string, target: Target): string =>
  hashOf(target.phase === "streaming" ? prefix : `${prefix}.copy`, target);

const copyAgain = ({ shard }: Target, message: string) =>
  new Failure({ kind: "resync", message, remedy: "None is needed.", shards: [shardName(shard)] });

/** A row, and how often it occurs. */
const parse = (field: string, value: string): [Row, string] =>
  field.startsWith("[") ? [JSON.parse(value) as Row, "1"] : [JSON.parse(field) as Row, value];

export default definePlugin<{ url: string; prefix?: string }>(({ url, prefix = "cache" }, { pipeline, log }) => {
  const [tokens, records] = [`${prefix}.tokens:${pipeline}`, `${prefix}.records:${pipeline}`];
  // With no retries of its own: the pipeline tries again from its checkpoint.
  const client = createClient({ url, socket: { reconnectStrategy: false } });
  client.on("error", (error: Error) => log.warn({ error: error.message }, "Redis reported an error"));
  let connecting: Promise<unknown> | undefined;

  async function redis() {
    if (!client.isOpen) connecting = client.connect();
    await connecting;
    return client;
  }

  async function entriesOf(hash: string, start = ""): Promise<Map<string, string>> {
    const flat = (await (await redis()).eval(ENTRIES, { keys: [hash], arguments: [start] })) as string[];
    return new Map(flat.flatMap((field, index) => (index % 2 ? [] : [[field, flat[index + 1]] as const])));
  }

  const fieldOf = ({ definition }: Target, row: Row) => JSON.stringify(definition.key.map((name) => row[name]));

  const put = (hash: string, target: Target, row: Row, count = "1"): Command =>
    target.definition.key.length
      ? ["HSET", hash, fieldOf(target, row), JSON.stringify(row)]
      : ["HINCRBY", hash, JSON.stringify(row), count];

  const remove = (hash: string, target: Target, row: Row): Command =>
    target.definition.key.length ? ["HDEL", hash, fieldOf(target, row)] : put(hash, target, row, "-1");

  async function rewrite(target: Target, origins: ColumnOrigin[]): Promise<Command[]> {
    const hash = hashInUse(prefix, target);
    const retyped = origins.some((origin) => "from" in origin && origin.converted);
    if (retyped || (await (await redis()).hLen(hash)) > MOST_ROWS_REWRITTEN) {
      throw copyAgain(target, "The cache cannot follow this ALTER in place.");
    }
    const valueOf = (origin: ColumnOrigin, old: Row) =>
      "from" in origin ? old[origin.from] : Buffer.isBuffer(origin.fill) ? origin.fill.toString("base64") : origin.fill;
    const puts = [...(await entriesOf(hash))].map(([field, value]) => {
      if (field === "") return ["HSET", hash, "", ""];
      const [old, count] = parse(field, value);
      const row = target.definition.columns.map(({ name }, index) => [name, valueOf(origins[index], old)]);
      return put(hash, target, Object.fromEntries(row), count);
    });
    return [["UNLINK", hash], ...puts];
  }

  async function dropPartition(target: Target, rows: PartitionRows): Promise<Command[]> {
    const [hash, isRemoved] = [hashInUse(prefix, target), membership(rows, target.definition)];
    const commands: Command[] = [];
    for await (const entries of (await redis()).hScanIterator(hash, { COUNT: 1000 })) {
      for (const { field, value } of entries.filter(({ field }) => field !== "")) {
        const [row] = parse(field, value);
        const verdict = isRemoved((column) => row[column]);
        if (verdict === undefined) throw copyAgain(target, "Only the source can say which rows were in the partition.");
        if (verdict) commands.push(["HDEL", hash, field]);
      }
    }
    return commands;
  }

  /** Holds a renamed table's rows between its two records, so that tables can swap names. */
  const asideFor = ({ Schema, Table, Shard }: { Schema: string; Table: string; Shard?: string }) =>
    `${prefix}.renamed:${JSON.stringify([Schema, Table, Shard])}`;

  function commandsOf({ record, target }: Change): Command[] {
    const [live, copy, hash] = [hashOf(prefix, target), hashOf(`${prefix}.copy`, target), hashInUse(prefix, target)];
    const { Action, Before, After, To } = record;
    if (Before || After)
      return [Before && remove(hash, target, Before), After && put(hash, target, After)].filter((one) => !!one);
    // The mark tells an empty copy from an adopted table, which has a CUTOVER with no RESET.
    if (Action === "RESET")
      return [
        ["UNLINK", copy],
        ["HSET", copy, "", ""],
      ];
    if (Action === "CUTOVER") return [["MOVE", copy, live]];
    if (To) return [["MOVE", live, asideFor(To)]];
    if (Action === "MOVE_IN")
      return [
        ["UNLINK", copy, live],
        ["MOVE", asideFor(record), live],
      ];
    return [["UNLINK", hash]];
  }

  return {
    movesRows: true,
    deletesRows: () => true,

    async check() {
      try {
        const memory = await (await redis()).info("memory");
        if (!/^maxmemory_policy:allkeys/m.test(memory) || /^maxmemory:0\b/m.test(memory)) return [];
        const message = "This Redis evicts keys when it is full, so a table would vanish while its checkpoint stays.";
        return [{ severity: "error", message, remedy: "Set its maxmemory-policy to noeviction." }];
      } catch (error) {
        return [{ severity: "error", message: `Redis: ${(error as Error).message}`, remedy: "Check the url." }];
      }
    },

    fence: async (owner, token) => void (await (await redis()).hSet(tokens, owner, token)),

    async commit({ owner, token, changes, records: changed }) {
      const commands: Command[][] = [];
      for (const change of changes) {
        const { target, origins, record } = change;
        if (origins) commands.push(await rewrite(target, origins));
        else commands.push(record.Where ? await dropPartition(target, record.Where) : commandsOf(change));
      }
      commands.push(
        [...changed].map(([key, text]) => (text === null ? ["HDEL", records, key] : ["HSET", records, key, text])),
      );
      const script = { keys: [tokens], arguments: [owner, token, JSON.stringify(commands.flat())] };
      return (await (await redis()).eval(COMMIT, script)) === 1;
    },

    readRecords: (start) => entriesOf(records, start),

    forget: async () => void (await (await redis()).del([tokens, records])),

    async close() {
      if (client.isOpen) client.destroy();
    },
  };
});
