/** Crashes, freezes and broken networks. */
import { setTimeout } from "node:timers/promises";
import type { Dice } from "../support/dice.ts";
import { type Fault, NOT_LATE } from "./director.ts";
import type { Proxy, Sink } from "./sinks.ts";
import type { Stage } from "./stage.ts";

const TABLE_IS_FULL = 1114;

export const fault = (
  name: string,
  parts: string | string[],
  weight: number,
  strike: Fault["strike"],
  more?: Partial<Fault>,
): Fault => ({ name, parts: [parts].flat(), weight, strike, ...more });

export function crashes(stage: Stage, dice: Dice): Fault[] {
  const briefly = () => setTimeout(500 + dice.below(3000));
  /** Mostly for so long that another worker takes over, while this one believes that it still has the work. */
  const pastHeartbeat = () => setTimeout(13_000 + dice.below(8000));
  const slow = { within: 0.8 };

  const network = (what: string, part: string, proxy: Proxy, weight = 1) => [
    fault(`cut the connections to ${what}`, part, 3 * weight, async () => proxy.cut()),
    fault(`partition ${what} briefly`, part, weight, () => proxy.whilePartitioned(briefly)),
    fault(`partition ${what} for long`, part, 0.1, () => proxy.whilePartitioned(pastHeartbeat), { within: NOT_LATE }),
  ];

  const ofWorkers = stage.workers.flatMap((worker) => {
    const replace = (signal: NodeJS.Signals) => () => worker.end(signal).then(() => worker.start(stage.main()));
    const freeze = (time: () => Promise<void>) => async () => {
      worker.signal("SIGSTOP");
      await time().finally(() => worker.signal("SIGCONT"));
    };
    return [
      fault("kill a worker", worker.name, 0.4, replace("SIGKILL"), slow),
      fault("stop a worker", worker.name, 0.3, replace("SIGTERM"), slow),
      fault("freeze a worker briefly", worker.name, 0.6, freeze(briefly)),
      fault("freeze a worker for long", worker.name, 0.2, freeze(pastHeartbeat), slow),
      ...network("Temporal", worker.name, worker.proxy, 0.6),
    ];
  });

  const ofSources = stage.sources.flatMap((source) => [
    ...network("a source", source.name, source.proxy, 0.6),
    fault("end a source's sessions", source.name, 1, () => source.engine.endSessions(source.server)),
    fault("restart a source", source.name, 0.2, () => source.server.restart(), slow),
    fault("crash a source", source.name, 0.2, () => source.server.crash(), slow),
  ]);

  const ofSinks = stage.sinks().flatMap((sink) => {
    const { name, proxy, isCommit, crash, restart } = sink;
    if (!proxy) return [];
    async function loseReply() {
      const isLost = await Promise.race([proxy!.loseReplyTo(isCommit!), setTimeout(10_000, false)]);
      void proxy!.loseReplyTo(() => false);
      return isLost;
    }
    return [
      ...network(name, name, proxy),
      fault(`lose the reply to a commit in ${name}`, name, 5, loseReply),
      ...(crash ? [fault(`crash ${name}`, name, 0.6, crash, slow)] : []),
      ...(restart ? [fault(`restart ${name}`, name, 0.25, restart, { within: NOT_LATE })] : []),
      ...(name === "mysql" ? [fault("fill mysql's disk", name, 0.2, () => fill(sink), { within: NOT_LATE })] : []),
    ];
  });

  /** The resync makes sure that the pipeline needs room. */
  async function fill({ name, query, crash }: Sink) {
    await query!("CREATE DATABASE ballast; CREATE TABLE ballast.bytes (id SERIAL, filler LONGBLOB)");
    try {
      for (const size of [1_000_000, 100_000, 4000]) {
        for (let hasRoom = true; hasRoom;) {
          await query!(`INSERT INTO ballast.bytes (filler) VALUES (REPEAT('x', ${size}))`).catch((error) => {
            if (error.errno !== TABLE_IS_FULL) throw error;
            hasRoom = false;
          });
        }
      }
      await stage.signal("resync", { table: "bank0.account", sink: name });
      await setTimeout(3000);
      await query!("DROP DATABASE ballast");
    } catch {
      // MySQL ends itself when some kinds of write find no room.
      await crash!();
      await query!("DROP DATABASE IF EXISTS ballast");
    }
  }

  return [
    ...ofWorkers,
    ...ofSources,
    ...ofSinks,
    fault("crash Temporal", "temporal", 0.4, () => stage.temporal.restart(), slow),
  ];
}
