/** The workers' processes, and what their metrics say is being delivered. */
import type { ChildProcess } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { end, hasEnded, spawnTethered } from "../../workers/tether.ts";
import { freePort, isListening } from "../servers/ports.ts";
import { startProxy } from "../servers/proxy.ts";
import type { Tunnel } from "../support/tunnel.ts";

const SCRAPE_MILLISECONDS = 400;
const STREAMED_ROWS = /^tunnel_rows_total(?=.*source="(\w+)")(?=.*sink="(\w+)").*kind="stream".* (\d+)$/gm;

/** By the name of a source, a sink or a worker, or `temporal` for any: a time after which rows have passed through it. */
export type Deliveries = Map<string, number>;

export type Worker = Awaited<ReturnType<typeof createWorker>>;

/** It reaches Temporal through a proxy of its own, so that it alone can be cut off. */
export async function createWorker(
  name: string,
  tunnel: Tunnel,
  temporal: { address: string },
  deliveries: Deliveries,
) {
  const [proxy, port] = [await startProxy(Number(temporal.address.split(":")[1])), await freePort()];
  const own = { TEMPORAL_ADDRESS: proxy.through(temporal.address), TEMPORAL_TASK_QUEUE: tunnel.taskQueue };
  const options = { cwd: tunnel.folder, env: { ...process.env, ...own, TZ: "Pacific/Chatham", TUNNEL_WORKERS: "1" } };
  let [child, isEnding] = [undefined as unknown as ChildProcess, false];
  const metrics = async (milliseconds: number) =>
    (await fetch(`http://127.0.0.1:${port}/metrics`, { signal: AbortSignal.timeout(milliseconds) })).text();

  async function watch(watched: ChildProcess) {
    const counts = new Map<string, number>();
    for (let since = performance.now(); !hasEnded(watched); await setTimeout(SCRAPE_MILLISECONDS)) {
      const asked = performance.now();
      const text = await metrics(2000).catch(() => undefined);
      if (text === undefined) continue;
      for (const [, source, sink, count] of text.matchAll(STREAMED_ROWS)) {
        if (Number(count) > (counts.get(source + sink) ?? 0))
          for (const part of [source, sink, name, "temporal"])
            deliveries.set(part, Math.max(since, deliveries.get(part) ?? 0));
        counts.set(source + sink, Number(count));
      }
      since = asked;
    }
  }

  return {
    name,
    proxy,
    /** For a command. */
    options,
    metrics,
    pid: () => child.pid!,
    signal: (signal: NodeJS.Signals) => child.kill(signal),
    hasDied: () => hasEnded(child) && !isEnding,

    /** `main` is a release's command line. */
    async start(main: string) {
      const output = openSync(join(tunnel.folder, "workers.log"), "a");
      const node = [process.execPath, "--import", join(import.meta.dirname, "clock-jump.mjs")];
      [child, isEnding] = [spawnTethered([...node, main, "worker", `--metrics-port=${port}`], output, options), false];
      closeSync(output);
      for (const deadline = Date.now() + 120_000; !(await isListening(port)); await setTimeout(100))
        if (hasEnded(child) || Date.now() > deadline)
          throw new Error(`${name} did not start:\n${tunnel.log().slice(-2000)}`);
      void watch(child);
    },

    end(signal: NodeJS.Signals) {
      if (this.hasDied()) throw new Error(`${name} has ended by itself.`);
      isEnding = true;
      return end(child, signal);
    },
  };
}
