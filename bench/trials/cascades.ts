import { queryMysql } from "../../test/support/mysql.ts";
import { tunnelUp } from "../contenders/tunnel.ts";
import { digestOf, emptyTables, insertRows } from "../datasets.ts";
import { toKafka } from "../destinations/kafka.ts";
import { sourceServer, type Stage } from "../stage.ts";
import { CUSTOMER } from "../tables.ts";
import { timeArrival } from "./arrival.ts";
import { attended, type Figures } from "./trial.ts";

const [BLOCK_ROWS, CHILDREN] = [1000, 5];
const COLUMNS = [...CUSTOMER, { name: "owner", type: "BIGINT", value: `(n - 1) DIV ${CHILDREN}` }];

/**
 * A backlog of a child table's inserts. With `firing`, half of each block's parents are then deleted. The parent is not
 * selected, so the kept rows are encrypted. A copy would add changes, and so fail the trial.
 */
export const childBacklog =
  (key: "none" | "quiet" | "firing") =>
  async (stage: Stage): Promise<Figures> => {
    const [{ url }, rows] = [await stage.once(sourceServer), stage.scaled(5_000_000)];
    const tables = await emptyTables(stage, COLUMNS);
    const [child, parent] = [`${tables.schema}.${tables.tables[0]}`, `${tables.schema}_up.owner`];
    const owners = insertRows(parent, [{ name: "id", type: "BIGINT", value: "n" }], 0, rows / CHILDREN);
    await queryMysql(
      url,
      `CREATE DATABASE ${tables.schema}_up; CREATE TABLE ${parent} (id BIGINT PRIMARY KEY);
       SET cte_max_recursion_depth = ${rows}; ${owners};
       ALTER TABLE ${child} ADD FOREIGN KEY (owner) REFERENCES ${parent} (id) ${key === "none" ? "" : "ON DELETE CASCADE"}`,
    );
    const destination = await toKafka(stage, tables);
    const running = await tunnelUp(stage, tables, [destination]);
    return attended(running, [destination], async () => {
      await running.settled();
      const blocks = Array.from({ length: rows / BLOCK_ROWS }, (_, block) => {
        const [first, half] = [(block * BLOCK_ROWS) / CHILDREN, BLOCK_ROWS / CHILDREN / 2];
        const removal = `DELETE FROM ${parent} WHERE id >= ${first} AND id < ${first + half};`;
        return `${insertRows(child, COLUMNS, block * BLOCK_ROWS + 1, BLOCK_ROWS)}; ${key === "firing" ? removal : ""}`;
      });
      const earlier = await running.whileDown(() => queryMysql(url, blocks.join("")).then(destination.written));
      const { changes: left, checksum } = await digestOf(url, tables);
      const backlog = { ...destination, written: async () => (await destination.written()) - earlier };
      return timeArrival(stage, running, backlog, { changes: rows + (rows - left), checksum });
    });
  };
