import { cp, rm } from "node:fs/promises";
import { userInfo } from "node:os";
import { dirname, join } from "node:path";
import { installFromCondaForge, installOnce, programOnPath } from "../../workers/programs.ts";
import { queryMysql } from "../support/mysql.ts";
import { freePort } from "./ports.ts";
import { run, startServer } from "./process.ts";

export interface MysqlOptions {
  /** 5.7, 8.0, 8.4, 9, or `mariadb` for the MariaDB that is on PATH. */
  version?: string;
  gtid?: boolean;
  /** Sync each commit to disk, as a production server does. */
  durable?: boolean;
  /** More options for mysqld. They override the ones set here. */
  flags?: string[];
  /** More of its environment. */
  env?: Record<string, string>;
}

const BASE_FLAGS = ["--no-defaults", `--user=${userInfo().username}`, "--character-set-server=utf8mb4"];
/** The default is off before MySQL 9.5, and on since. */
const gtidFlags = (mode: string) => [`--gtid-mode=${mode}`, `--enforce-gtid-consistency=${mode}`];
/** What MySQL 8 has by default. */
const LOG_FLAGS = ["--log-bin=binlog", "--binlog-format=ROW", "--max-allowed-packet=64M"];
const NO_SYNC_FLAGS = [
  "--sync-binlog=0",
  "--innodb-flush-log-at-trx-commit=0",
  "--innodb-doublewrite=OFF",
  "--innodb-flush-method=nosync",
];

/** A server that starts clears its temporary folder, also of another's files. */
const foldersOfInstall = (folder: string) => [`--datadir=${folder}`, `--tmpdir=${dirname(folder)}`];

export async function installMysql(version = process.env.TUNNEL_TEST_MYSQL || "8.4") {
  if (version === "mariadb") return installMariadb();
  const isOld = version === "5.7";
  const packages = isOld ? ["mysql=5.7.20"] : [`mysql-server=${version}`, `mysql-client=${version}`];
  const bin = join(await installFromCondaForge(`mysql-${version}`, packages), "bin");
  const template = await installOnce(`mysql-${version}-data`, async (folder) => {
    const flags = ["--initialize-insecure", ...foldersOfInstall(folder)];
    if (!isOld) flags.push("--skip-log-bin", "--innodb-redo-log-capacity=8M");
    await run(join(bin, "mysqld"), [...BASE_FLAGS, ...NO_SYNC_FLAGS, ...flags]);
    // It holds the server's UUID, of which each copy needs its own.
    await rm(join(folder, "auto.cnf"));
  });
  return { version, bin, template, program: join(bin, "mysqld") };
}

/** conda-forge has no MariaDB server. */
async function installMariadb() {
  const program = programOnPath("mariadbd");
  if (!program)
    throw new Error('mariadbd is not on PATH. Get it with "apt install mariadb-server" or "brew install mariadb".');
  const template = await installOnce("mariadb-data", async (folder) => {
    const flags = ["--auth-root-authentication-method=normal", "--skip-test-db", "--innodb-log-file-size=16M"];
    await run("mariadb-install-db", [...BASE_FLAGS, ...flags, ...foldersOfInstall(folder)]);
  });
  return { version: "mariadb", bin: dirname(program), template, program };
}

export async function startMysql({ gtid = false, durable = false, flags = [], env, ...options }: MysqlOptions = {}) {
  const { version, bin, template, program } = await installMysql(options.version);
  return startServer("mysql", async ({ folder, launch }) => {
    const port = await freePort();
    const url = `mysql://root@127.0.0.1:${port}`;
    const dataFolder = join(folder, "data");
    await cp(template, dataFolder, { recursive: true, dereference: true });
    const mysqld = await launch({
      command: [
        program,
        ...BASE_FLAGS,
        `--datadir=${dataFolder}`,
        `--tmpdir=${folder}`,
        `--socket=${join(folder, "socket")}`,
        "--bind-address=127.0.0.1",
        `--port=${port}`,
        `--server-id=${port}`,
        ...(version === "mariadb" || version === "5.7" ? LOG_FLAGS : ["--mysqlx=OFF"]),
        ...(version === "mariadb" ? [] : gtidFlags(gtid ? "ON" : "OFF")),
        ...(durable ? [] : NO_SYNC_FLAGS),
        ...flags,
      ],
      options: { env: { ...process.env, ...env } },
      // That build of 5.7 lacks the texts of its messages.
      ready: (log) =>
        version === "5.7" ? queryMysql(url, "SELECT 1").then(Boolean) : log.includes("ready for connections"),
    });
    return {
      port,
      url,
      version,
      bin,
      dataFolder,
      pid: mysqld.pid,
      // A clean shutdown, since a kill would lose the commits that were not synced.
      restart: (whileDown?: () => unknown) => mysqld.restart("SIGTERM", whileDown),
      crash: () => mysqld.restart("SIGKILL"),
    };
  });
}
