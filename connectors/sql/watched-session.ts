/**
 * No time limit tells a connection that has fallen silent from a statement that takes an hour. So when a call lasts,
 * a second connection asks the server whether it is working on it.
 */
import { randomUUID } from "node:crypto";
import { Failure } from "../../schemas/failure.ts";
import type { Database } from "./database.ts";
import type { Session } from "./dialect.ts";

const LOOK_MILLISECONDS = 10_000;
const ANSWER_MILLISECONDS = 15_000;
/** One look may fall between two statements of a call. */
const LOOKS_IN_VAIN = 2;

const silence = ({ context }: Database): Failure =>
  new Failure({
    kind: "retry",
    message: `The connection to ${context.connection} fell silent.`,
    remedy: "It is opened again. If this recurs, look for a firewall or proxy that drops connections.",
  });

/** A new session for `work`, which is closed unless that ends in time. */
function promptly<Result>(database: Database, work: (session: Session) => Promise<Result>): Promise<Result> {
  return new Promise((resolve, reject) => {
    const opening = database.dialect.connect();
    const fail = (error: Error) => {
      clearTimeout(deadline);
      reject(error);
      opening.then((session) => session.close()).catch(() => {});
    };
    const deadline = setTimeout(() => fail(silence(database)), ANSWER_MILLISECONDS);
    opening.then(work).then((result) => (clearTimeout(deadline), resolve(result)), fail);
  });
}

/** A session whose calls fail once its connection is silent. It is then ended on the server, which frees its locks. */
export async function watchedSession(database: Database, onSilence: () => void): Promise<Session> {
  // The server knows the session by this lock, also behind a proxy, and another server does not.
  const lock = `data_tunnel_${randomUUID()}`;
  const session = await promptly(database, async (opened) => {
    await opened.tryLock(lock);
    await opened.commit();
    return opened;
  });
  let call: { fail(error: Error): void; isOld?: boolean; looksInVain: number } | undefined;
  let isLooking = false;

  async function look(): Promise<void> {
    const current = call;
    if (!current || isLooking) return;
    if (!current.isOld) return void (current.isOld = true);
    isLooking = true;
    const isLast = current.looksInVain + 1 >= LOOKS_IN_VAIN;
    const isWorking = await promptly(database, async (other) => {
      const isWorking = await other.isHolderWorking(lock);
      if (!isWorking && isLast && call === current) await other.endHolders([lock]);
      await other.close();
      return isWorking;
      // A server that refuses one more connection is alive, and says nothing of this one.
    }).catch((error: unknown) => database.dialect.explain(error) !== undefined);
    isLooking = false;
    current.looksInVain = isWorking ? 0 : current.looksInVain + 1;
    if (current.looksInVain < LOOKS_IN_VAIN || call !== current) return;
    onSilence();
    current.fail(silence(database));
    await close();
  }

  const timer = setInterval(() => void look(), LOOK_MILLISECONDS).unref();
  const close = () => (clearInterval(timer), session.close());
  const watch = <Result>(result: Promise<Result>) =>
    new Promise<Result>((resolve, fail) => {
      call = { fail, looksInVain: 0 };
      result.finally(() => (call = undefined)).then(resolve, fail);
    });
  const read: Session["read"] = (table, condition) => {
    const pieces = session.read(table, condition)[Symbol.asyncIterator]();
    return {
      [Symbol.asyncIterator]: () => ({ next: () => watch(pieces.next()), return: pieces.return?.bind(pieces) }),
    };
  };

  return new Proxy(session, {
    get(_, name: keyof Session) {
      if (name === "close" || name === "read") return { close, read }[name];
      if (name === "requireRow" || name === "isFull") return session[name]?.bind(session);
      const method = session[name] as ((...parts: unknown[]) => Promise<unknown>) | undefined;
      return method && ((...parts: unknown[]) => watch(method.apply(session, parts)));
    },
  });
}
