/** A deep schedule's worker runs the real activities, and with them all of `replication/`. */
import { createActivities } from "../../activities/index.ts";
import { LiveLimits } from "../../activities/limits.ts";
import type { Worker } from "./schedule.ts";
import { world } from "./world.ts";

export function deepActivities({ pipeline, client, source, sinks, serve }: Worker) {
  const names = { label: pipeline.name, pipeline: pipeline.name, sources: { shop: "shop" }, sinks: {} };
  const ownSource = Object.create(source);
  const note = (details: object, message: string) => world.note(message, details);
  const lease: any = {
    pipeline,
    names,
    otherPipelines: [],
    connections: { shop: {} },
    log: { info: note, warn: note, error: note, debug: note },
    source: async () => ownSource,
    sink: async (name: string) => sinks.get(name),
    under: () => lease,
    conceal: (text: string) => text,
    isOutdated: async () => false,
    release() {},
  };
  const unwatched = () => () => {};
  return {
    ...createActivities({
      client,
      liveLimits: new LiveLimits(client),
      lease: async () => lease,
      async serve(taskQueue, activities) {
        const stop = serve(taskQueue, activities);
        return async () => stop();
      },
      watch: unwatched,
      watchHealth: unwatched,
    }),
    findNames: async () => ({ names, isRecorded: false }),
    scheduleNightly: async () => {},
  };
}
