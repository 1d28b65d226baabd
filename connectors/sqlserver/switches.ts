import { groupBy } from "../../schemas/group-by.ts";
import { slices } from "../../schemas/slices.ts";
import { stateOf, type TableWatch } from "../capture/server.ts";
import type { SessionPool } from "../capture/session.ts";

const TABLES_AT_ONCE = 1000;

/** In the order of their numbers. A switch and a rebuild both give a partition other storage. */
type Partitions = [storage: string, rows: number][];

/**
 * Capture misses the rows that `ALTER TABLE … SWITCH` brings, and its history may name only the table that they left.
 * Unlike a rebuild, a switch needs an empty partition, and adds rows.
 */
export const watchSwitches = (pool: SessionPool): TableWatch<Partitions> => ({
  isInsert: "t.[__$operation] = 2",
  isDelete: "t.[__$operation] = 1",

  async observe(tables) {
    const ids = tables.map((table) => Number.parseInt(stateOf(table).capture));
    const parts: [number, string, string][][] = [];
    for (const some of slices(ids, TABLES_AT_ONCE)) {
      parts.push(
        await pool.query(
          `SELECT c.object_id, p.hobt_id, p.rows
             FROM cdc.change_tables AS c JOIN sys.partitions AS p ON p.object_id = c.source_object_id
            WHERE p.index_id IN (0, 1) AND c.object_id IN (${some.join(", ")})
            ORDER BY p.partition_number`,
        ),
      );
    }
    const byId = groupBy(parts.flat(), ([id]) => id);
    return ids.map((id) => {
      const signs = byId.get(id)?.map(([, storage, rows]): Partitions[number] => [storage, Number(rows)]);
      return signs && { rows: signs.reduce((sum, [, rows]) => sum + rows, 0), signs };
    });
  },

  async missedWrite(then, now, captured) {
    const known = new Set(then.signs.map(([storage]) => storage));
    const keepsNumbers = then.signs.length === now.signs.length;
    const rowsBefore = now.signs.flatMap(([storage, rows], at) =>
      rows === 0 || known.has(storage) ? [] : keepsNumbers ? then.signs[at][1] : 0,
    );
    if (rowsBefore.length === 0) return undefined;
    const { leastRows, mostDeletes } = await captured();
    if (now.rows <= leastRows || rowsBefore.every((rows) => rows > mostDeletes)) return undefined;
    return "a partition seems to have been switched in, and CDC does not capture its rows.";
  },
});
