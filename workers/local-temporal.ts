import { once } from "node:events";
import { chmod, mkdir, open, readFile, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, connect, createServer } from "node:net";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { refusal } from "../schemas/failure.ts";
import { temporalProgram } from "./programs.ts";
import { addressFile, localFolder } from "./temporal.ts";
import { end, hasEnded, spawnTethered } from "./tether.ts";

const HOST = "127.0.0.1";
const WITH_PRIVATE_FILES = ["sh", "-c", 'umask 077; exec "$@"', "sh"];
/** By default the server reports to its makers each day, to learn of new versions. */
export const NO_CALLING_HOME = "--dynamic-config-value=frontend.enableServerVersionCheck=false";

export interface LocalTemporal {
  address: string;
  uiUrl: string;
  /** Settles when the server ends, for whatever reason. */
  ended: Promise<unknown>;
  stop(): Promise<void>;
}

/** Temporal's single-process server, on loopback, with its state beside `tunnel.yaml`. A port in use is passed over. */
export async function startLocalTemporal(
  directory: string,
  ports: { port: number; uiPort: number },
): Promise<LocalTemporal> {
  const folder = localFolder(directory);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  // A mounted folder may be someone else's. The files in it are private in any case.
  await chmod(folder, 0o700).catch(() => {});
  await refuseSecond(directory);
  const program = await temporalProgram();
  const [port, uiPort] = [await availablePort(ports.port), await availablePort(ports.uiPort)];
  const logFile = join(folder, "temporal.log");
  const log = await open(logFile, "w", 0o600);
  const options = [`--ip=${HOST}`, `--port=${port}`, `--ui-port=${uiPort}`, "--sqlite-pragma=journal_mode=WAL"];
  const database = [`--db-filename=${join(folder, "temporal.db")}`, "--sqlite-pragma=synchronous=NORMAL"];
  const server = spawnTethered(
    [...WITH_PRIVATE_FILES, program, "server", "start-dev", ...options, ...database, NO_CALLING_HOME],
    log.fd,
  );
  const ended = once(server, "exit");
  await log.close();
  const [address, uiUrl] = [`${HOST}:${port}`, `http://${HOST}:${uiPort}`];
  const isReady = () =>
    fetch(`${uiUrl}/api/v1/namespaces/default`).then(
      ({ ok }) => ok,
      () => false,
    );
  while (!(await isReady())) {
    if (hasEnded(server)) {
      const message = `The local Temporal did not start:\n${(await readFile(logFile, "utf8")).slice(-1000)}`;
      const remedy = `If its database is damaged, delete ${join(folder, "temporal.db")}*. The pipelines go on from their checkpoints.`;
      throw refusal(message, remedy);
    }
    await setTimeout(100);
  }
  await writeFile(addressFile(directory), `${address}\n`, { mode: 0o600 });
  const stop = async () => {
    await rm(addressFile(directory), { force: true });
    await end(server, "SIGTERM");
  };
  return { address, uiUrl, ended, stop };
}

/** Two servers on one database would corrupt it. */
async function refuseSecond(directory: string): Promise<void> {
  const address = await readFile(addressFile(directory), "utf8").catch(() => undefined);
  if (address === undefined) return;
  const socket = connect(Number(address.split(":")[1]), HOST);
  const isRunning = await once(socket, "connect").then(
    () => true,
    () => false,
  );
  socket.destroy();
  if (!isRunning) return;
  throw refusal(
    `\`tunnel up\` seems to be running in this folder already: ${address.trim()} answers.`,
    `Apply changes with \`tunnel start\`. If that is another program, delete ${addressFile(directory)}.`,
  );
}

async function availablePort(preferred: number): Promise<number> {
  const probe = createServer();
  await once(probe.listen(preferred, HOST), "listening").catch(() => once(probe.listen(0, HOST), "listening"));
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}
