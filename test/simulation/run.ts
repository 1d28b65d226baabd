import { loadConfig } from "../../workers/config/load.ts";
import { Dice } from "../support/dice.ts";
import type { Options } from "./main.ts";
import { Schedule } from "./schedule.ts";
import { newWorld, takeOverTime } from "./world.ts";

const REPORT_SECONDS = 15;

export async function run({ firstSeed, schedules, mostViolations, isDeep, isTraced }: Options): Promise<void> {
  const [one, two] = (await loadConfig("test/simulation/tunnel.yaml")).pipelines.values();
  // A table of more rows than this counts as large.
  for (const { settings } of [one, two]) Object.assign(settings.backfill, { chunkRows: 4, concurrency: 1 });
  if (!isTraced) Error.stackTraceLimit = 0;
  takeOverTime(isDeep);

  const tally = { faults: 0, signals: 0 };
  const [began, cpu] = [process.uptime(), process.cpuUsage()];
  let [count, violations, reportAt] = [0, 0, began + REPORT_SECONDS];
  function report(): void {
    const { user, system } = process.cpuUsage(cpu);
    const [rate, cpuRate] = [process.uptime() - began, (user + system) / 1e6].map((seconds) =>
      Math.round(count / seconds),
    );
    console.log(
      `${count} schedules with ${tally.faults} faults and ${tally.signals} signals had ${violations} violations ` +
        `(${rate} a second, ${cpuRate} a second of CPU).`,
    );
    reportAt = process.uptime() + REPORT_SECONDS;
  }
  while (count < schedules && violations < mostViolations) {
    if (process.uptime() > reportAt) report();
    const seed = firstSeed + count++;
    const world = newWorld(new Dice(seed), isDeep, isTraced);
    await world
      .run(() => new Schedule(world.dice.oneIn(isDeep ? 2 : 5) ? two : one, tally).run())
      .catch((error: Error) => {
        violations++;
        console.log(`Seed ${seed}, at ${world.seconds} s: ${isTraced ? error.stack : error.message}`);
      });
  }
  report();
  process.exitCode = violations > 0 ? 1 : 0;
}
