/** What operators and the calendar do to a healthy pipeline. The campaign and the soak share these. */
import { setTimeout } from "node:timers/promises";
import { WorkflowIdConflictPolicy } from "@temporalio/client";
import type { Dice } from "../support/dice.ts";
import type { Fault } from "./director.ts";
import { fault } from "./faults.ts";
import { isWarehouse } from "./sinks.ts";
import { persist, PIPELINE, type Stage } from "./stage.ts";
import { CHILDREN, type Row, schemaChanger, transformed, WALLET } from "./tables.ts";

/** Their snapshots are compared with their rows at each midnight. */
const DAILY = ["account", "customer", ...CHILDREN];

export function schemaChanges(stage: Stage, dice: Dice): Fault[] {
  return stage.sources.map((source, at) => {
    const next = schemaChanger(source, dice);
    const change = (sql: string) => source.run(sql).then(() => sql);
    return fault("change a schema", source.name, at === 0 ? 5 : 1.5, () => change(next()), { isRoutine: true });
  });
}

/** No resync names the receipts or the table with no key, so they show what any fault of a round has lost or doubled. */
export function requests(stage: Stage, dice: Dice): Fault[] {
  const { sources } = stage;
  const resynced = () =>
    dice.pick([
      { table: `${dice.pick(sources).schema}.account` },
      { table: WALLET, shard: dice.pick([undefined, dice.pick(sources).name]) },
      { table: `bank0.${dice.pick(["customer", ...CHILDREN])}` },
    ]);
  const paused = () =>
    dice.pick([resynced(), resynced(), { table: "bank0.visit" }, { shard: dice.pick(sources).name }]);
  return stage.sinks().flatMap(({ name: sink }) => {
    const inSink = (scope: object) => ({ ...scope, sink: dice.oneIn(8) ? undefined : sink });
    async function pause(scope: object) {
      await stage.signal("pause", scope);
      await setTimeout(dice.below(3000));
      await stage.signal("resume", scope);
      return JSON.stringify(scope);
    }
    const resync = (scope: object) => stage.signal("resync", scope).then(() => JSON.stringify(scope));
    return [
      fault("pause and resume", `pauses in ${sink}`, 1.5, () => pause(inSink(paused())), { meets: sink }),
      fault("resync", `resyncs in ${sink}`, 0.8, () => resync(inSink(resynced())), { meets: sink }),
    ];
  });
}

/** The build goes on under the faults that follow. */
export function midnights(stage: Stage): Fault[] {
  const { sources, calendar, tunnel } = stage;
  if (!calendar || !stage.sinks().some(isWarehouse)) return [];
  async function endDay() {
    const tables = new Map<string, Row[]>();
    for (const source of sources) {
      for (const table of (await source.tables()).filter((table) => DAILY.includes(table))) {
        const rows = await source.run(`SELECT * FROM ${table}`);
        tables.set(
          `${source.schema}.${table}`,
          rows.map((row) => transformed(table, row)),
        );
      }
    }
    const day = await calendar!.nextDay();
    stage.endedDays.set(day, tables);
    return day;
  }
  async function pass() {
    const day = await sources.reduce((work, source) => () => source.whileQuiet(work), endDay)();
    await persist(() =>
      tunnel.client.workflow.start("nightly", {
        workflowId: `${PIPELINE}/nightly-${day}`,
        workflowIdConflictPolicy: WorkflowIdConflictPolicy.USE_EXISTING,
        taskQueue: tunnel.taskQueue,
        args: [{ pipeline: PIPELINE, day }],
      }),
    );
    return day;
  }
  return [
    fault(
      "pass midnight, and build the day",
      sources.map(({ name }) => name),
      0.6,
      pass,
      { within: 0.8 },
    ),
  ];
}
