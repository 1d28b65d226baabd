/** Runs pages' own settings and commands on real servers. Only addresses, and names that tests would share, are replaced. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DuckDBInstance } from "@duckdb/node-api";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { sharedMysql, sharedPostgres, sharedTemporal } from "../servers/shared.ts";
import { eventually } from "../support/eventually.ts";
import { createCaptureAccount, queryMysql } from "../support/mysql.ts";
import { createTunnel } from "../support/tunnel.ts";
import { uniqueName } from "../support/unique-name.ts";

/** `names` are the page's schema and pipeline. */
async function openPage(file: string, names: RegExp) {
  const [mysql, postgres, temporal] = await Promise.all([sharedMysql(), sharedPostgres(), sharedTemporal()]);
  const name = uniqueName("guide");
  const page = readFileSync(join(import.meta.dirname, "../../docs", file), "utf8").replace(names, name);
  const blocks = (language: string) => page.match(new RegExp(`(?<=\`\`\`${language}\n)[^\`]*`, "g"))!;
  const onSource = (sql: string) => queryMysql(mysql.url, `USE ${name}; ${sql}`);
  await queryMysql(mysql.url, `CREATE DATABASE ${name}`);
  onTestFinished(async () => void (await onSource(`DROP DATABASE ${name}`)));
  await onSource(`CREATE TABLE user (id INT AUTO_INCREMENT PRIMARY KEY, city VARCHAR(20) DEFAULT 'Oslo');
    INSERT INTO user VALUES (1, 'Lima'), (2, 'Pune')`);

  const settings = parse(blocks("yaml")[0]);
  const urls = { mysql: await createCaptureAccount(mysql.url), postgres: postgres.url };
  for (const connection of Object.values<any>(settings.connections)) connection.url &&= urls[connection.type];
  const tunnel = await createTunnel(temporal, settings);
  onTestFinished(() => tunnel.close());

  async function type(commands: string) {
    for (const [, line] of commands.matchAll(/tunnel ([^#\n]*)/g)) {
      const words = line.trim().split(" ");
      if (words[0] !== "up") await tunnel.command(...words);
      else {
        tunnel.spawn(...words);
        await eventually(() => expect(tunnel.log()).toContain("Watch with"));
      }
    }
  }
  return { name, blocks, type, onSource, folder: tunnel.folder, postgres };
}

test("an application moves from MySQL to PostgreSQL as the guide says", async () => {
  const { name, blocks, type, onSource, postgres } = await openPage(
    "mysql-to-postgres.md",
    /\bshop\b|\bmove(?=[:\s`])/g,
  );
  const [start, switchOver] = blocks("sh");
  await type(`${start}tunnel verify ${name}`);
  await onSource("INSERT INTO user VALUES (3, 'Kyiv')");
  await type(switchOver);

  const application = new pg.Client(postgres.url);
  await application.connect();
  onTestFinished(() => application.query(`DROP SCHEMA ${name} CASCADE`).then(() => application.end()));
  await application.query(`INSERT INTO ${name}.user DEFAULT VALUES`);
  const { rows } = await application.query(`SELECT city FROM ${name}.user ORDER BY id`);
  expect(rows.map(({ city }) => city)).toEqual(["Lima", "Pune", "Kyiv", "Oslo"]);
});

test("the warehouse's first example gives a table to query", async () => {
  const { name, blocks, type, folder } = await openPage("warehouse.md", /\b(crm|bank)\b/g);
  await type(`tunnel up\ntunnel wait ${name}`);
  const [, view, query] = /\.read (.*)\n(.*)/.exec(blocks("sql")[0])!;
  const duckdb = await (await DuckDBInstance.create()).connect();
  await duckdb.run(readFileSync(join(folder, view), "utf8"));
  expect((await duckdb.runAndReadAll(query)).getRows()).toEqual([[2n]]);
});
