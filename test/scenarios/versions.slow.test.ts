import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { runnable } from "../mysql/support.ts";
import { expectPartitionsKnown, expectPresentTimeKnown, expectTextComparedAlike } from "../mysql/unlogged-rows.ts";
import { startMysql } from "../servers/mysql.ts";
import { run as runProgram } from "../servers/process.ts";
import { expectRandomDdlFollowed } from "./differential.ts";
import { loadScenarios } from "./load.ts";
import { replication } from "./sinks.ts";
import { stage } from "./stage.ts";

const WAIT_SECONDS = Number(process.env.TUNNEL_TEST_WAIT ?? 400);

describe.each(["5.7", "mariadb"])("%s", (version) => {
  let server: Awaited<ReturnType<typeof startMysql>>;
  beforeAll(async () => void (server = await startMysql({ version, gtid: true })));
  afterAll(() => server?.stop());

  test("random DDL", () => expectRandomDdlFollowed(server));
  test("partitions", () => expectPartitionsKnown(server));
  test("collations", () => expectTextComparedAlike(server));
  test("the present time", () => expectPresentTimeKnown(server));

  // The tool refuses this on MySQL 8, and takes Debian's MariaDB for that.
  test.runIf(version === "5.7")("a swap that drops the table first", async () => {
    const pipeline = await replication({ source: server });
    const { name, run, tunnel } = pipeline;
    await run(`CREATE TABLE posts (id INT PRIMARY KEY, views INT); INSERT INTO posts VALUES (1, 1), (2, 2);
      CREATE TABLE notes (id INT PRIMARY KEY, post INT, FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE);
      INSERT INTO notes VALUES (1, 1), (2, 2)`);
    await pipeline.start(WAIT_SECONDS);
    await runProgram("pt-online-schema-change", [
      ...["--execute", "--force", "--recursion-method=none", "--no-version-check", "--no-check-alter"],
      ...["--alter-foreign-keys-method=drop_swap", "--alter", "MODIFY views SMALLINT NOT NULL, ADD title TEXT"],
      `h=127.0.0.1,P=${new URL(server.url).port},u=root,D=${name},t=posts`,
    ]);
    await run("DELETE FROM posts WHERE id = 1");
    await tunnel.wait(name, WAIT_SECONDS);
    await pipeline.expectEqual();
    expect(await pipeline.resyncs("ods")).toEqual([]);
    expect((await pipeline.audit()).map(({ table, action }) => `${action} ${table}`)).not.toContain(
      `DROP_TABLE ${name}.posts`,
    );
  });

  test("the scenarios", async () => {
    // With GTIDs, 5.7 refuses CREATE TABLE … SELECT.
    const source = await startMysql({ version });
    onTestFinished(() => source.stop());
    const pipeline = await replication({ source });
    const scenarios = runnable([...loadScenarios(), ...loadScenarios("variations")], version);
    const { playStream, expectNoNeedlessResync } = await stage(pipeline, scenarios);
    await pipeline.start(WAIT_SECONDS);
    await playStream();
    await pipeline.tunnel.wait(pipeline.name, WAIT_SECONDS);
    await pipeline.expectEqual();
    await expectNoNeedlessResync();
  });
});
