import { setTimeout } from "node:timers/promises";
import { freePort } from "../../test/servers/ports.ts";
import type { Contender } from "../contenders/contender.ts";
import { tunnel, tunnelUp } from "../contenders/tunnel.ts";
import { bulk, emptyTables, fill, type MakeDataset } from "../datasets.ts";
import type { OpenDestination } from "../destinations/destination.ts";
import { toKafka } from "../destinations/kafka.ts";
import { peakMegabytes } from "../processes.ts";
import { kafkaServer, type Stage } from "../stage.ts";
import { CUSTOMER } from "../tables.ts";
import { timeArrival, untilArrived, untilWritten } from "./arrival.ts";
import { attended, type Figures } from "./trial.ts";

const STALL_MILLISECONDS = 6000;
const HEALTH_MILLISECONDS = 100;

export const throughput =
  (work: "backfill" | "backlog", makeDataset: MakeDataset, contender: Contender, open: OpenDestination) =>
  async (stage: Stage): Promise<Figures> => {
    const dataset = await stage.once(makeDataset);
    const destination = await open(stage, dataset);
    const log = work === "backlog" ? dataset : undefined;
    const running = await contender(stage, { tables: dataset, log, destination });
    return attended(running, [destination], () => timeArrival(stage, running, destination, dataset.digest));
  };

/** The broker is frozen in the middle of a backlog. */
export async function stalledSink(stage: Stage): Promise<Figures> {
  const dataset = await stage.once(bulk.medium);
  const [broker, destination] = [await stage.once(kafkaServer), await toKafka(stage, dataset)];
  const running = await tunnel(stage, { tables: dataset, log: dataset, destination });
  return attended(running, [destination], async () => {
    await untilWritten(destination, dataset.digest.changes / 50);
    process.kill(broker.pid(), "SIGSTOP");
    await setTimeout(STALL_MILLISECONDS);
    process.kill(broker.pid(), "SIGCONT");
    await untilArrived(destination, dataset.digest);
    return { peakMegabytes: peakMegabytes(running.pids()[0]) };
  });
}

/** Tables join a stream at different times, so the backlog is written while the worker is down. */
export const acrossTables =
  (count: number, open = toKafka, rows = 8_000_000, rowsPerTransaction = 100) =>
  async (stage: Stage): Promise<Figures> => {
    const tables = await emptyTables(stage, CUSTOMER, count);
    const destination = await open(stage, tables);
    const running = await tunnelUp(stage, tables, [destination], { backfill: false });
    return attended(running, [destination], async () => {
      await running.settled();
      // Until every table has its workflow, whose start would otherwise be timed.
      await running.tunnel.wait(running.name, 600);
      const peakAtStart = peakMegabytes(running.pids()[0]);
      const [{ digest }, earlier] = await running.whileDown(
        async () =>
          [await fill(stage, tables, stage.scaled(rows), rowsPerTransaction), await destination.written()] as const,
      );
      const backlog = { ...destination, written: async () => (await destination.written()) - earlier };
      const figures = await timeArrival(stage, running, backlog, digest);
      return { ...figures, peakMegabytes: Math.max(peakAtStart, figures.peakMegabytes ?? 0) };
    });
  };

/** One backlog goes to two sinks at once. /health needs the event loop that heartbeats need. */
export async function twoSinks(stage: Stage): Promise<Figures> {
  const dataset = await stage.once(bulk.medium);
  const destinations = [await toKafka(stage, dataset), await toKafka(stage, dataset)];
  const port = await freePort();
  const settings = { backfill: false, startFrom: dataset.from };
  const running = await tunnelUp(stage, dataset, destinations, settings, [`--metrics-port=${port}`]);
  const written = async () => (await destinations[0].written()) + (await destinations[1].written());
  const changes = 2 * dataset.digest.changes;
  const digest = async () => {
    for (const destination of destinations) await untilArrived(destination, dataset.digest);
    return { changes, checksum: 0 };
  };
  const both = { ...destinations[0], written, digest };
  async function longestPause(): Promise<number> {
    let longest = 0;
    for (await untilWritten(both, changes / 10); (await written()) < changes; await setTimeout(HEALTH_MILLISECONDS)) {
      const asked = performance.now();
      await (await fetch(`http://127.0.0.1:${port}/health`)).text();
      longest = Math.max(longest, performance.now() - asked);
    }
    return longest;
  }
  return attended(running, destinations, async () => {
    const timing = timeArrival(stage, running, both, { changes, checksum: 0 });
    const [figures, pause] = await Promise.all([timing, longestPause()]);
    return { ...figures, longestPause: pause };
  });
}
