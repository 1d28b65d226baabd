import { expect, test } from "vitest";
import { addToShardList, replaceShardList } from "../../replication/shard-list.ts";
import { superseded } from "../../schemas/failure.ts";

/** `connect` stands for one worker, which awaits `beforeCommit` as if it were frozen. */
function sinkInMemory() {
  const records = new Map<string, string>();
  let current: object;
  const connect = (beforeCommit = async () => {}): any => ({
    readRecords: async () => new Map(records),
    async openWriter(owner) {
      const writer = {
        close: async () => {},
        async commit(changes) {
          await beforeCommit();
          if (current !== writer) throw superseded(owner);
          for (const [key, text] of changes) records.set(key, text);
        },
      };
      return (current = writer);
    },
  });
  return { connect, listed: () => JSON.parse([...records.values()][0]).shards };
}

test("a worker that froze while it replaced a merged table's list of shards does not put that list back", async () => {
  const { signal } = new AbortController();
  const { connect, listed } = sinkInMemory();
  await addToShardList(connect(), "shop.user", ["b", "a"], signal);
  let isGivenUp = false;
  const confirm = async () => (isGivenUp ? Promise.reject(new Error("Given up")) : undefined);
  const freeze = async () => {
    isGivenUp = true;
    await replaceShardList(connect(), "shop.user", ["a", "b"], async () => {}, signal);
  };

  await expect(replaceShardList(connect(freeze), "shop.user", ["a"], confirm, signal)).rejects.toThrow("Given up");

  expect(listed()).toEqual(["a", "b"]);
});
