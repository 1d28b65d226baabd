/** Runs a pipeline that stores something in every format, and keeps it all as `test/fixtures/NAME`. */
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { historyToJSON } from "@temporalio/common/lib/proto-utils";
import { format } from "mysql2";
import { until } from "../../cli/wait.ts";
import { addDays, nowInMicroseconds, TimeZone } from "../../schemas/time.ts";
import { startKafka } from "../servers/kafka.ts";
import { startMysql } from "../servers/mysql.ts";
import { startPostgres } from "../servers/postgres.ts";
import { run } from "../servers/process.ts";
import { startTemporal } from "../servers/temporal.ts";
import { queryMysql } from "../support/mysql.ts";
import { createTunnel } from "../support/tunnel.ts";
import { saveTopics } from "./topics.ts";
import { ANYWHERE, copyWarehouse } from "./warehouse.ts";

const [name] = process.argv.slice(2);
if (!name) throw new Error("Name the release: npm run fixtures -- 0.2.0");
const staging = mkdtempSync(join(tmpdir(), "tunnel-fixture-"));
const save = (file: string, text: string) => writeFileSync(join(staging, file), text);

const HOOK = `import { appendFileSync } from "node:fs";
export default (_, { directory }) => ({
  write: async (changes) =>
    appendFileSync(directory + "/hook.jsonl", changes.map(({ record }) => JSON.stringify(record) + "\\n").join("")),
});
`;

const pipeline = `stored_${name.replace(/\W/g, "_")}`;
const [source, target, kafka, temporal] = await Promise.all([
  startMysql({ gtid: true }),
  startPostgres(),
  startKafka(),
  startTemporal({ flags: ["--dynamic-config-value=limit.historyCount.suggestContinueAsNew=200"] }),
]);
const topics = { type: "kafka", brokers: ["${KAFKA_BROKER}"], partitions: 1 };
const settingsWith = (sourceName: string) => ({
  connections: {
    [sourceName]: { type: "mysql", url: "${SOURCE_URL}", cascadeSecret: "the sample's own secret" },
    ods: { type: "postgres", url: "${TARGET_URL}" },
    events: { ...topics, topicPrefix: `${pipeline}.` },
    dbz: { ...topics, topicPrefix: `${pipeline}.dbz.`, format: "debezium" },
    lake: { type: "duckdb", path: "./warehouse", syncInterval: "1s" },
    hook: { type: "plugin", module: "./hook.mjs" },
  },
  pipelines: {
    [pipeline]: {
      from: sourceName,
      clockTolerance: "2d",
      to: ["ods", "events", "dbz", "lake", "hook"],
      tables: [{ match: "shop.user_*", as: "shop.user", transform: { mask: "phone" } }, "shop.*"],
    },
  },
});
Object.assign(process.env, { SOURCE_URL: source.url, TARGET_URL: target.url, KAFKA_BROKER: kafka.brokers[0] });
const tunnel = await createTunnel(temporal, settingsWith("crm"), { files: { "hook.mjs": HOOK } });
const onSource = (sql: string) => queryMysql(source.url, `CREATE DATABASE IF NOT EXISTS shop; USE shop; ${sql}`);
const wait = () => tunnel.wait(pipeline, 60);
const untilAll = (table: string, phase: string) =>
  until(pipeline, 40, async () => {
    const phases = (await tunnel.status(pipeline)).tables.flatMap((each) => (each.table === table ? each.phase : []));
    return phases.length > 0 && phases.every((each) => each === phase) ? undefined : `${table} is ${phases}`;
  });

// PostgreSQL needs a stand-in for the NUL. The kept rows of `visit` are sealed, and those of `part` are not.
await onSource(`CREATE TABLE item (id INT PRIMARY KEY, note VARCHAR(20), price DECIMAL(9, 2), photo BLOB);
  INSERT INTO item VALUES (1, '客户\\0', 1.5, x'00ff'), (2, NULL, 0, ''), (3, 'c', 3, NULL);
  CREATE TABLE part (id INT PRIMARY KEY, item_id INT, FOREIGN KEY (item_id) REFERENCES item (id) ON DELETE CASCADE ON UPDATE CASCADE);
  INSERT INTO part VALUES (10, 1), (11, 3);
  CREATE TABLE user_0 (id INT PRIMARY KEY, phone VARCHAR(20)); CREATE TABLE user_1 LIKE user_0;
  INSERT INTO user_0 VALUES (1, '555'); INSERT INTO user_1 VALUES (1, '556');
  CREATE TABLE visit (id INT PRIMARY KEY, user_id INT, FOREIGN KEY (user_id) REFERENCES user_0 (id) ON DELETE CASCADE);
  INSERT INTO visit VALUES (20, 1)`);
const worker = tunnel.startWorker();
await tunnel.command("start", pipeline);
await wait();
await onSource(`ALTER TABLE item ADD tier INT DEFAULT 3; UPDATE item SET id = 4 WHERE id = 3;
  CREATE TABLE heir LIKE user_1; INSERT INTO heir VALUES (1, '557');
  CREATE TABLE supplier (name VARCHAR(9) PRIMARY KEY, phone VARCHAR(20)); INSERT INTO supplier VALUES ('a', '100')`);
await untilAll("shop.supplier", "held");
await tunnel.signal(pipeline, "approve", "shop.supplier");
await untilAll("shop.supplier", "streaming");
await tunnel.signal(pipeline, "throttle", { rowsPerSecond: 1000 });
await tunnel.signal(pipeline, "resync", { table: "shop.heir", sink: "ods" });
const settings = settingsWith("head");
await wait();
tunnel.write(settings);
await tunnel.command("start", pipeline);
await wait();
await tunnel.command("verify", pipeline, "shop.item", "--sink=ods");

// A commit dated tomorrow moves the watermark past midnight, so that today can be built.
const zone = new TimeZone("UTC");
const day = zone.day(nowInMicroseconds());
const at = zone.instant(addDays(day, 1)) + 1e6;
await onSource(`SET original_commit_timestamp = ${at + 1e6}; DELETE FROM item WHERE id = 2`);
const { taskQueue, client } = tunnel;
await client.workflow.execute("nightly", { workflowId: `${pipeline}/night`, taskQueue, args: [{ pipeline, day }] });
await wait();
await tunnel.signal(pipeline, "pause", "shop.heir");
await untilAll("shop.heir", "paused");
await wait();
await worker.end("SIGTERM");

const statements = ["SET sql_log_bin = 0, foreign_key_checks = 0", "CREATE DATABASE shop", "USE shop"];
for (const table of (await queryMysql(source.url, "SHOW TABLES FROM shop")).flatMap(Object.values)) {
  const [created] = await queryMysql<any>(source.url, "SHOW CREATE TABLE shop.??", [table]);
  const rows = await queryMysql<any>(source.url, "SELECT * FROM shop.??", [table]);
  statements.push(created["Create Table"], ...rows.map((row) => format("INSERT INTO ?? SET ?", [table, row])));
}
const [{ gtids }] = await queryMysql(source.url, "SELECT @@gtid_executed AS gtids");
save("source.sql", `${statements.join(";\n")};\nSET GLOBAL gtid_purged = '${gtids}';\n`);
await run(join(target.bin, "pg_dump"), [`--file=${join(staging, "target.sql")}`, target.url]);
copyWarehouse(tunnel.folder, staging, tunnel.folder, ANYWHERE);
for (const file of ["hook.mjs", "tunnel-records"])
  cpSync(join(tunnel.folder, file), join(staging, file), { recursive: true });
save("topics.json", JSON.stringify(await saveTopics(kafka.brokers, pipeline)));
const rows = await tunnel.command("flashback", pipeline, "shop.item", `--at=${zone.format(at)}`);
save("stored.json", JSON.stringify({ pipeline, settings, flashback: { at: zone.format(at), rows } }, null, 2));

const histories = [];
for await (const { workflowId, history } of client.workflow.list().intoHistories()) {
  const json = historyToJSON(history)
    .replace(/"(identity|name)": "\d+@[^"]*"/g, '"$1": "worker"')
    .replace(/"stackTrace": "(\\.|[^"\\])*"/g, '"stackTrace": ""');
  histories.push(JSON.stringify({ workflowId, history: JSON.parse(json) }));
}
save("histories.jsonl", `${histories.join("\n")}\n`);
await tunnel.close();

const folder = join(import.meta.dirname, "../fixtures", name);
mkdirSync(folder);
await run("tar", ["--owner=0", "--group=0", "--numeric-owner", "-czf", join(folder, "stored.tgz"), "-C", staging, "."]);
rmSync(staging, { recursive: true });
process.exit();
