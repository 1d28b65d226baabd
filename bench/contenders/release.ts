import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { createCaptureAccount } from "../../test/support/mysql.ts";
import { createTunnel } from "../../test/support/tunnel.ts";
import { uniqueName } from "../../test/support/unique-name.ts";
import { installRelease } from "../../test/upgrade/release.ts";
import { end, spawnTethered } from "../../workers/tether.ts";
import { childWorkers } from "../processes.ts";
import { sourceServer, temporalServer } from "../stage.ts";
import type { Contender } from "./contender.ts";

/** Release 0.1.0's `tunnel up` on a backlog, with default settings. */
export const release: Contender = async (stage, { tables, log, destination }) => {
  const [main, temporal, name] = [await installRelease(), await stage.once(temporalServer), uniqueName("bench")];
  const source = { type: "mysql", url: await createCaptureAccount((await stage.once(sourceServer)).url), tls: false };
  const tunnel = await createTunnel(temporal, {
    connections: { source, sink: destination.connection },
    pipelines: {
      [name]: { from: "source", to: "sink", tables: [`${tables.schema}.*`], backfill: false, startFrom: log!.from },
    },
  });
  const env = { ...process.env, TEMPORAL_ADDRESS: temporal.address, TEMPORAL_TASK_QUEUE: tunnel.taskQueue };
  const output = openSync(join(tunnel.folder, "workers.log"), "a");
  const up = spawnTethered([process.execPath, main, "up"], output, { cwd: tunnel.folder, env });
  closeSync(output);
  return {
    pids: () => [up.pid!, ...childWorkers(up.pid!)],
    diagnosis: async () => tunnel.log().slice(-3000),
    stop: () => end(up, "SIGKILL").then(tunnel.close),
  };
};
