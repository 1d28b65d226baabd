import { expect } from "vitest";
import { insert, read, remove, update } from "../../connectors/conformance/batch-builder.ts";
import { copyOf } from "../../connectors/conformance/copies.ts";
import { changeLayouts, type LayoutChange } from "../../replication/layout.ts";
import { Failure } from "../../schemas/failure.ts";
import type { Target } from "../../schemas/sink.ts";
import { keyIndexes, shardOf } from "../../schemas/table.ts";
import { printedRows, workbench } from "../mysql/support.ts";
import { sharedMysql } from "../servers/shared.ts";
import { type Options, sqlTrial, type TargetEngine } from "./harness.ts";

/**
 * The real MySQL tables `east` and `west`, made by `sql` and merged into the table `merged` with no workflow between.
 * Every conflict is approved. In a statement, `@` stands for the shard's table.
 */
export async function openShardPair(engine: TargetEngine, sql: string, options: Options = {}) {
  const { source, run, name } = await workbench(await sharedMysql());
  const harness = await sqlTrial(engine, options);
  const { trial } = harness;
  const route = { sink: await trial.sink(), pipeline: { settings: options } } as never;
  /** The kinds of the failures that a stream would have got over by itself. */
  const setbacks: string[] = [];

  function layOut(change: LayoutChange, target: Target, approved = true) {
    const consents = approved ? target.definition.columns.map(({ name }) => `text/${name}`) : [];
    return changeLayouts(route, change, [target], new AbortController().signal, consents);
  }

  async function openShard(table: string) {
    const on = (statement: string) => run(statement.replaceAll("@", table));
    const describe = async () => (await source.describe([name(table)])).definitions[0];
    const sourceRows = async () => printedRows(run, await describe());
    const openWriter = () => trial.writer(`stream/${table}`);
    let writer = await openWriter();
    let target: Target;

    /** Gives the rest of the copy. */
    async function beginCopy() {
      const own = await describe();
      const definition = { ...own, schema: harness.schema, table: "merged" };
      const next: Target = { definition, shard: shardOf("crm", own), merged: true, phase: "streaming" };
      const { backfill, start, reset, cutover } = copyOf(trial, next, false);
      await layOut("copy", next);
      await trial.step(writer, reset);
      const rows = (await sourceRows()).map((row) => read(backfill, row));
      await trial.deliver(writer, rows, start);
      return async () => {
        await trial.step(writer, cutover());
        await layOut("settle", (target = next));
      };
    }

    const copy = async () => (await beginCopy())();

    async function persist(work: () => Promise<void>): Promise<void> {
      try {
        await work();
      } catch (error) {
        if (!(error instanceof Failure) || !["retry", "resync"].includes(error.kind) || setbacks.length > 9)
          throw error;
        setbacks.push(error.kind);
        writer = await openWriter();
        await persist(error.kind === "retry" ? work : copy);
      }
    }

    /** Runs the statement, and delivers the difference that it made. */
    async function change(statement: string) {
      const before = await sourceRows();
      await on(statement);
      const after = await sourceRows();
      const key = keyIndexes(target.definition);
      const identity = (row: unknown[]) => JSON.stringify(key.length > 0 ? key.map((index) => row[index]) : row);
      const twin = (row: unknown[], rows: typeof before) => rows.find((other) => identity(other) === identity(row));
      const changes = [
        ...before.filter((row) => !twin(row, after)).map((row) => remove(target, row)),
        ...after.map((row) => (twin(row, before) ? update(target, twin(row, before)!, row) : insert(target, row))),
      ];
      await persist(() => trial.deliver(writer, changes));
    }

    await on(sql);
    await copy();
    return {
      on,
      copy,
      beginCopy,
      persist,
      change,
      target: () => target,
      writer: () => writer,
      /** As after an ALTER that converts values. */
      async alter(clauses: string) {
        await on(`ALTER TABLE @ ${clauses}`);
        await copy();
      },
      expectEqual: async () => trial.expectRows(target, await sourceRows()),
    };
  }

  const [east, west] = [await openShard("east"), await openShard("west")];
  const column = async (name: string): Promise<string> => {
    const [{ type }] = await harness.sql(
      `SELECT data_type AS type FROM information_schema.columns
       WHERE table_schema = '${harness.schema}' AND table_name = 'merged' AND column_name = '${name}'`,
    );
    return type;
  };
  return {
    ...harness,
    east,
    west,
    setbacks,
    layOut,
    typeOf: column,
    async expectEqual() {
      await east.expectEqual();
      await west.expectEqual();
    },
    async expectIndexOn(name: string, isThere = true) {
      const indexes =
        engine === "mysql"
          ? `information_schema.statistics WHERE table_schema = '${harness.schema}' AND column_name = '${name}'`
          : `pg_indexes WHERE schemaname = '${harness.schema}' AND indexdef LIKE '%(${name})'`;
      expect(await harness.sql(`SELECT 1 FROM ${indexes}`)).toHaveLength(isThere ? 1 : 0);
    },
  };
}
