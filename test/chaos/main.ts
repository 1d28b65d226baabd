/** The fault campaign. A seed fixes the choices, but their timing is the machine's, so no run repeats another. */
import { Command, Option } from "commander";
import { wholeNumber } from "../../cli/invocation.ts";
import { Dice } from "../support/dice.ts";
import { replayFailures } from "../support/replay.ts";
import { Director } from "./director.ts";
import { crashes, fault } from "./faults.ts";
import { Judge } from "./judge.ts";
import { Report } from "./report.ts";
import { midnights, requests, schemaChanges } from "./routines.ts";
import { restoreSource, secondDay } from "./second-day.ts";
import { persist, PIPELINE, setStage, type StageOptions, withStageOptions } from "./stage.ts";

const command = withStageOptions(new Command("npm run chaos --"))
  .option("--faults <n>", "how many to strike", wholeNumber(1), 300)
  .option("--round <n>", "after how many the sinks are judged", wholeNumber(1), 150)
  .option("--rate <n>", "how many fall due in a minute; fewer find their part at work", wholeNumber(1), 100)
  .addOption(new Option("--only <kind>", "crashes, or what changes underneath").choices(["crashes", "second-day"]))
  .option("--named <pattern>", "only the faults whose names match", "")
  .option("--evenly", "each fault as often as any other, however slow it is or whatever it has copied again")
  .option("--upgrade", "begin with release 0.1.0, and upgrade a third into the first round")
  .parse();
const options = command.opts<
  StageOptions & {
    faults: number;
    round: number;
    rate: number;
    only?: string;
    named: string;
    evenly?: true;
    upgrade?: true;
  }
>();
if (options.upgrade && options.source === "postgres") command.error("Release 0.1.0 could not read PostgreSQL.");

const [report, dice, hasSecondDay] = [new Report(), new Dice(options.seed * 7919), options.only !== "crashes"];
const stage = await setStage(options, {
  workers: 2,
  note: (text) => report.note(text),
  hasStandby: hasSecondDay,
  hasCalendar: hasSecondDay,
  release: options.upgrade && (await (await import("../upgrade/release.ts")).installRelease()),
});
const [director, judge] = [new Director(stage.deliveries, dice, options.rate, report), new Judge(stage, dice)];
const [{ total }, { violations }, ddl] = [director, judge, schemaChanges(stage, dice)];
const isNamed = ({ name }: { name: string }) => name.match(options.named);
const hasFailed = () => violations.length > 0;

/** The release meets no fault of the second day, since it is known to fail under those. */
function faultsNow(isReleased: boolean) {
  const first = options.only === "second-day" && !isReleased ? [] : [...crashes(stage, dice), ...requests(stage, dice)];
  const second = hasSecondDay && !isReleased ? [...secondDay(stage, dice), ...midnights(stage)] : [];
  const chosen = [...first, ...second].filter(isNamed);
  return [...(options.evenly ? chosen.map((each) => ({ ...each, weight: 1, within: 1 })) : chosen), ...ddl];
}

async function upgrade() {
  const scope = { table: "bank0.receipt", sink: stage.sinks()[0].name };
  await stage.signal("pause", scope);
  await stage.upgrade();
  await persist(async () => {
    const status = await stage.tunnel.tableStatus(PIPELINE, scope.table, scope.sink);
    if (status?.phase !== "paused") throw new Error(`The upgrade has lost a pause: ${JSON.stringify(status)}`);
  });
  await stage.signal("resume", scope);
}

let began = performance.now();
function summary() {
  const rate = Math.round(total.struck / ((performance.now() - began) / 60_000));
  const { tables, glances, instants, snapshots } = judge.seen;
  return (
    `${total.struck} faults, ${total.routine} schema changes, ${violations.length} violations. ` +
    `${total.atWork} faults met their part at work, and ${rate} came in a minute. ${stage.load.transactions} transactions; ` +
    `judged ${tables} tables, ${glances} glances, ${instants} instants and ${snapshots} snapshots`
  );
}

try {
  report.say("The servers are up");
  await stage.begin();
  report.say("The first copy is done");
  began = performance.now();
  let faults = faultsNow(options.upgrade ?? false);
  const restores = hasSecondDay ? restoreSource(stage).filter(isNamed) : [];
  for (let round = 0; total.struck < options.faults && !hasFailed(); round++) {
    const isReleased = options.upgrade && round === 0;
    const [before, last] = [total.struck, Math.min(total.struck + options.round, options.faults)];
    if (options.evenly ? !isReleased : round % 4 === 1) for (const restore of restores) await director.strike(restore);
    const over = new AbortController();
    const glancing = judge.glanceUntil(over.signal);
    stage.load.start();
    if (isReleased) {
      await director.round(faults, Math.ceil(last / 3), hasFailed);
      await director.strike(
        fault(
          "upgrade",
          stage.workers.map(({ name }) => name),
          0,
          upgrade,
          { meets: "temporal" },
        ),
      );
      faults = faultsNow(false);
    }
    await director.round(faults, last - total.struck, hasFailed);
    await stage.load.stop();
    report.say("The load has stopped");
    await stage.wait();
    report.say("The sinks have caught up");
    over.abort();
    await glancing;
    await judge.judge();
    violations.push(...director.mishaps.splice(0));
    if (total.struck === before) violations.push("No fault found an occasion.");
    if (total.struck < options.faults) report.say(summary());
  }
  const startOf = ({ history }: any) => Number(history.events[0].eventTime.seconds) * 1000;
  const histories = await stage.tunnel.histories(PIPELINE);
  violations.push(...(await replayFailures(histories.filter((each) => startOf(each) > (stage.upgradedAt ?? 0)))));
} catch (error) {
  violations.push(...director.mishaps, String((error as Error).stack));
}

console.table(Object.fromEntries([...director.counts].sort()));
report.say(summary());
await report.end(stage, violations);
