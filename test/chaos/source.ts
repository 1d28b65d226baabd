import type { Session } from "../pipeline/workload.ts";
import { startProxy } from "../servers/proxy.ts";
import { type Engine, queryOnce } from "./engines.ts";
import { tablesOf } from "./tables.ts";

export type Source = Awaited<ReturnType<typeof startSource>>;

/** One of the bank's servers, with its standby if it has one. The pipeline reaches it through `proxy`. */
export async function startSource(engine: Engine, number: number, options: Parameters<Engine["start"]>[0]) {
  let primary = await engine.start(options);
  const [proxy, url] = [await startProxy(primary.port), await engine.createAccount(primary)];
  let standby = options.isPaired ? await engine.startStandby(primary, options) : undefined;
  const schema = `bank${number}`;
  const run = (sql: string) => queryOnce(engine, primary.url, sql, schema);
  await queryOnce(engine, primary.url, `CREATE SCHEMA ${schema}; CREATE SCHEMA other`);
  await run(tablesOf(engine, number));

  const [sessions, running] = [new Set<Session>(), new Set<Promise<unknown>>()];
  let quiet: Promise<unknown> | undefined;

  async function whenAllowed<Result>(work: () => Promise<Result>): Promise<Result> {
    while (quiet) await quiet;
    const result = work();
    running.add(result);
    return result.finally(() => running.delete(result));
  }

  /** The load's statements wait meanwhile. Its prepared branches stay open. */
  function whileQuiet<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = Promise.allSettled(running).then(work);
    quiet = result.catch(() => {}).then(() => (quiet = undefined));
    return result;
  }

  return {
    name: `crm${number}`,
    schema,
    engine,
    proxy,
    settings: { type: engine.type, url: proxy.through(url) },
    hasStandby: options.isPaired,
    get server() {
      return primary;
    },
    run,
    whileQuiet,

    /** For the load. */
    connect: () =>
      whenAllowed(async (): Promise<Session> => {
        const session = await engine.connect(primary.url, schema);
        sessions.add(session);
        return {
          query: (sql) => whenAllowed(() => session.query(sql)),
          destroy: () => void (sessions.delete(session) && session.destroy()),
        };
      }),

    failOver: () =>
      whileQuiet(async () => {
        for (const session of sessions) session.destroy();
        sessions.clear();
        const next = await engine.promote({ primary, standby: standby! }, options, () =>
          proxy.moveTo((primary = standby!)),
        );
        standby = next ?? standby;
        return next !== undefined;
      }),

    /** Those that the pipeline selects. */
    async tables(): Promise<string[]> {
      const found = await run(
        `SELECT table_name AS name FROM information_schema.tables WHERE table_schema = '${schema}'`,
      );
      return found.map(({ name }) => name).sort();
    },
    clock: async () => Number((await run(engine.readClock))[0].now),
  };
}
