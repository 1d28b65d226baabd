/** Watches rows arrive, from outside. */
import { setTimeout } from "node:timers/promises";
import type { Running } from "../contenders/contender.ts";
import type { Destination } from "../destinations/destination.ts";
import { cpuSeconds, machineCpuSeconds, peakMegabytes, serverCpuSeconds, threadCpuSeconds } from "../processes.ts";
import { sourceServer, type Stage } from "../stage.ts";
import { middleOf } from "../statistics.ts";
import { type Digest, expectDigest } from "../tables.ts";
import type { Figures } from "./trial.ts";

const POLL_MILLISECONDS = 25;
const LONGEST_POLL_MILLISECONDS = 600;
/** Reading the rows back is heavy, so it waits until the writing seems over. */
const QUIET_MILLISECONDS = { changes: 200, bytes: 1500 };
const PATIENCE_MILLISECONDS = 45_000;

/** Calls `note` with each new total, until all of `expected` is committed, and then checks it. */
export async function untilArrived(destination: Destination, expected: Digest, note = (_written: number) => {}) {
  const { countsChanges } = destination;
  // MySQL's counter misses some inserts when threads make them side by side.
  const least = countsChanges ? 0.9 * expected.changes : 1;
  const quiet = QUIET_MILLISECONDS[countsChanges ? "changes" : "bytes"];
  for (let most = 0, movedAt = Date.now(); Date.now() - movedAt < PATIENCE_MILLISECONDS;) {
    const asked = Date.now();
    const written = await destination.written();
    // Asking about thousands of topics must not take the time that is measured.
    const pause = Math.max(POLL_MILLISECONDS, Math.min(20 * (Date.now() - asked), LONGEST_POLL_MILLISECONDS));
    if (written > most) {
      movedAt = Date.now();
      note((most = written));
    } else if (written >= least && Date.now() - movedAt >= quiet) {
      const arrived = await destination.digest(expected.changes);
      if (arrived.changes >= expected.changes) return expectDigest(arrived, expected);
    }
    await setTimeout(pause);
  }
  expectDigest(await destination.digest(), expected);
}

export async function untilWritten(destination: Destination, least: number): Promise<void> {
  const deadline = Date.now() + PATIENCE_MILLISECONDS;
  while ((await destination.written()) < least) {
    if (Date.now() > deadline) throw new Error("No rows arrive.");
    await setTimeout(POLL_MILLISECONDS);
  }
}

/** The rate and its cost, between 10% and 90% of the work. */
export async function timeArrival(
  stage: Stage,
  running: Running,
  destination: Destination,
  expected: Digest,
  server: (stage: Stage) => Promise<{ pid(): number }> = sourceServer,
): Promise<Figures> {
  const source = await stage.once(server);
  const sample = (written: number) => ({
    written,
    seconds: performance.now() / 1000,
    own: cpuSeconds(...running.pids()),
    threads: threadCpuSeconds(running.pids()[0]),
    servers: serverCpuSeconds(...stage.pids),
    source: serverCpuSeconds(source.pid()),
    machine: machineCpuSeconds() - cpuSeconds(process.pid),
  });
  const samples: ReturnType<typeof sample>[] = [];
  await untilArrived(destination, expected, (written) => samples.push(sample(written)));
  const { first, last, share } = middleOf(samples, await destination.written());
  const spent = (what: Exclude<keyof typeof first, "threads">) => last[what] - first[what];
  const millions = (expected.changes * share) / 1e6;
  const pids = running.pids();
  const inThread = (thread: number) => (last.threads.get(thread)! - (first.threads.get(thread) ?? 0)) / millions;
  const own = pids.length > 0 && {
    ownCpu: spent("own") / millions,
    mainCpu: inThread(pids[0]),
    secondCpu: Math.max(...[...last.threads.keys()].filter((thread) => thread !== pids[0]).map(inThread)),
    peakMegabytes: Math.max(...pids.map(peakMegabytes)),
  };
  return {
    rowsPerSecond: (millions * 1e6) / spent("seconds"),
    timedSeconds: spent("seconds"),
    ...own,
    serverCpu: spent("servers") / millions,
    sourceCost: spent("source") / millions,
    otherLoad: (100 * Math.max(0, spent("machine") - spent("own") - spent("servers"))) / spent("seconds"),
  };
}
