import { expect, test } from "vitest";
import {
  batchOf,
  definitionOf,
  ID_COLUMN,
  insert,
  read,
  remove,
  targetOf,
  textColumn,
  transactionOf,
} from "../../connectors/conformance/batch-builder.ts";
import { sharedKafka } from "../servers/shared.ts";
import { readCommitted } from "./consumer.ts";
import { mirrorsOf } from "./mirror.ts";
import { kafkaPipeline, NO_RECORDS } from "./support.ts";

const transaction = transactionOf(1);
const step = (action: string, target, more = {}): any => ({ action, target, transaction, statement: "", ...more });
const reset = (target, from?) => step("RESET", { ...target, phase: "backfill" }, { from });
const table = (name: string, more = {}, merged = false) => targetOf(definitionOf("crm", name, more), { merged });

async function topics(format: string) {
  const { brokers } = await sharedKafka();
  const { prefix, open, writer } = kafkaPipeline(brokers, { format });
  const sink = open();
  let stream = await writer("stream", sink);
  const messages = (name: string) => readCommitted(brokers, `${prefix}crm.${name}`);
  return {
    messages,
    changeFormat: async (format: string) => void (stream = await writer("stream", open({ format }))),
    mirrors: async (name: string) => mirrorsOf(await messages(name)),
    async commit(...work: any[]) {
      for (const each of work) await (each.action ? stream.apply(each) : stream.write(batchOf(transaction, each)));
      await stream.commit(NO_RECORDS).catch(async (error) => {
        stream = await writer("stream", sink);
        throw error;
      });
    },
  };
}

test.each(["debezium", "canal"])(
  "%s topics that swap names get each other's rows, also on a repeat",
  async (format) => {
    const { commit, mirrors } = await topics(format);
    const [blue, bag] = [table("blue", {}, true), table("green", { key: [] })];
    const [newBlue, newGreen] = [table("blue", { key: [] }, true), table("green")];
    await commit(step("CREATE_TABLE", blue), step("CREATE_TABLE", bag), [
      ...[1, 2].map((id) => insert(blue, [`${id}`, 'é"},\\'])),
      ...[7, 7, 7, 8].map((id) => insert(bag, [`${id}`, "b"])),
      ...[7, 8].map((id) => remove(bag, [`${id}`, "b"])),
    ]);
    for (const _ of ["first", "repeat"]) await commit(reset(newBlue, bag), reset(newGreen, blue));
    await commit(step("CUTOVER", newBlue), step("CUTOVER", newGreen), [remove(newGreen, ["1", 'é"},\\'])]);
    expect((await mirrors("blue")).counted).toEqual(Array(2).fill("source/crm.blue 7 b"));
    expect(await mirrors("green")).toEqual({ counted: ['2 é"},\\'], byKey: ['2 é"},\\'] });
  },
);

test.each(["debezium", "debezium-connect"])("moved rows in %s have the columns of later ALTERs", async (format) => {
  const { commit, messages } = await topics(format);
  const id = { ...ID_COLUMN, bits: 64 };
  const day = { name: "day", kind: "date", nullable: false };
  const shapes = [
    [id, textColumn("name"), textColumn("gone")],
    [id, textColumn("nick"), day],
  ];
  const [first, altered, moved] = [0, 1, 1].map((shape, at) => table(at < 2 ? "a" : "b", { columns: shapes[shape] }));
  const origins = [{ from: "id" }, { from: "name" }, { fill: "1970-01-03" }];
  await commit(reset(first), [read({ ...first, phase: "backfill" }, ["9007199254740993", "old", "x"])]);
  await commit(step("CUTOVER", first));
  await commit(step("ALTER_TABLE", altered, { previous: first.definition, origins }));
  await commit([insert(altered, ["2", null, "1970-01-05"])]);
  await commit(reset(moved, altered));
  await commit(step("CUTOVER", moved), [insert(moved, ["3", "new", "1970-01-01"])]);
  await commit([remove(moved, ["2", null, "1970-01-05"])]);
  const sent = await messages("b");
  expect(sent.slice(0, 2).map(({ bytes }) => /"after":(\{.*?\})/.exec(String(bytes))![1])).toEqual([
    '{"id":2,"nick":null,"day":4}',
    '{"id":9007199254740993,"nick":"old","day":2}',
  ]);
  expect(sent[0].key).toBe(sent.at(-1)!.key);
});

test("a table whose stored rows may not be the source's is copied", async () => {
  const { commit } = await topics("canal");
  const old = table("a");
  const alter = (origin: object) =>
    step("ALTER_TABLE", old, { previous: old.definition, origins: [{ from: "id" }, origin] });
  for (const doubt of [step("ADOPT", old), alter({ from: "name", converted: true }), alter({ fill: "again" })]) {
    await commit(step("TRUNCATE_TABLE", old), [insert(old, ["1", "a"])]);
    await commit(reset(table("b"), old));
    await commit(doubt);
    await expect(commit(reset(table("b"), old))).rejects.toMatchObject({ kind: "resync", shards: ["source/crm.b"] });
  }
});

test.each(["record", "debezium"])("a table is copied if it had rows in the format %s meanwhile", async (other) => {
  const { commit, changeFormat } = await topics("canal");
  const old = table("a");
  await commit(step("CREATE_TABLE", old), [insert(old, ["1", "a"])]);
  await changeFormat(other);
  await commit([insert(old, ["2", "b"])]);
  await changeFormat("canal");
  await expect(commit(reset(table("b"), old))).rejects.toMatchObject({ kind: "resync", shards: ["source/crm.b"] });
});
