import { expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../servers/postgres.ts";
import { sharedTemporal } from "../../servers/shared.ts";
import { eventually } from "../../support/eventually.ts";
import { createTunnel } from "../../support/tunnel.ts";
import { uniqueName } from "../../support/unique-name.ts";
import { flashbackRows, withWarehouse } from "../../warehouse/reading.ts";
import { testDatabase } from "./database.ts";

const CREATED =
  "SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()";

test("merges two databases, cuts across their prepared transaction, stops at a time, and leaves nothing behind", async () => {
  const server = await startPostgres({
    flags: [
      "--wal-level=logical",
      "--max-prepared-transactions=5",
      "--max-replication-slots=20",
      "--max-wal-senders=20",
    ],
  });
  onTestFinished(() => server.stop());
  const [east, west, ods] = [await testDatabase(server), await testDatabase(server), await testDatabase(server)];
  await east.sql(
    "CREATE TABLE account (id integer PRIMARY KEY, balance integer, card text); INSERT INTO account VALUES (1, 100, '1234')",
  );
  await west.sql(
    "CREATE TABLE account (id integer PRIMARY KEY, balance bigint, card uuid); INSERT INTO account VALUES (2, 100, NULL)",
  );
  const name = uniqueName("bank");
  const settings = {
    connections: {
      ...Object.fromEntries(
        Object.entries({ east, west, ods }).map(([label, { url }]) => [label, { type: "postgres", url }]),
      ),
      lake: { type: "duckdb", path: "./lake", syncInterval: "1s" },
    },
    pipelines: {
      [name]: {
        from: ["east", "west"],
        to: ["ods", "lake"],
        tables: [{ match: "public.account", as: "bank.account", transform: { mask: "card" } }],
      },
    },
  };
  const tunnel = await createTunnel(await sharedTemporal(), settings);
  onTestFinished(() => tunnel.close());
  await tunnel.startWorkerInProcess();
  await tunnel.startWorkflow(name);
  await tunnel.wait(name);

  const clock = async () =>
    Number((await east.sql("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint"))[0][0]);
  // The log tells of this only with the branch's commit.
  await west.sql("ALTER TABLE account ADD tier integer DEFAULT 3");
  await east.sql("BEGIN; UPDATE account SET balance = 70; PREPARE TRANSACTION '1_dHJhbnNmZXI=_MQ=='");
  await west.sql("BEGIN; UPDATE account SET balance = 130; PREPARE TRANSACTION '1_dHJhbnNmZXI=_Mg=='");
  await east.sql("COMMIT PREPARED '1_dHJhbnNmZXI=_MQ=='");
  const between = await clock();
  await west.sql("COMMIT PREPARED '1_dHJhbnNmZXI=_Mg=='");
  await tunnel.wait(name);
  const seen = await withWarehouse(tunnel, name, "lake", (lake) => flashbackRows(lake, "bank.account", between));
  expect(seen.reduce((sum, { balance }) => sum + Number(balance), 0)).toBe(200);

  const balances = () => ods.sql("SELECT balance FROM bank.account WHERE card IS DISTINCT FROM '1234' ORDER BY id");
  await ods.sql("UPDATE bank.account SET balance = 0 WHERE id = 1");
  await tunnel.command("resync", name, "bank.account", "--sink", "ods", "--where", "id: 1");
  expect(await balances()).toEqual([["70"], ["130"]]);

  tunnel.write({
    pipelines: { [name]: { ...settings.pipelines[name], from: "east" } },
    connections: { ...settings.connections, west: undefined },
  });
  await tunnel.command("start", name);
  await eventually(async () => expect(await west.sql(CREATED)).toEqual([]));

  const at = Date.now() + 6000;
  const stopping = tunnel.command("stop", name, "--at", new Date(at).toISOString());
  await east.sql("UPDATE account SET balance = 71");
  await eventually(async () => (await clock()) > at * 1000);
  await east.sql("UPDATE account SET balance = 72");
  await stopping;
  expect(await balances()).toEqual([["71"]]);

  await tunnel.command("remove", name);
  await eventually(async () => expect([await east.sql(CREATED), await west.sql(CREATED)]).toEqual([[], []]));
});
