/** Moves the reading and decoding of logs to other threads, so that the main one only encodes and sends. */
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";
import type { LogChunk, LogReader } from "../../schemas/source.ts";
import { qualifiedName } from "../../schemas/table.ts";
import { createLog } from "../log.ts";
import { makeSource, READ_IN_THREADS } from "../registry.ts";
import { accepted, type PackedChunk, type ReaderOrder, type Reply, type SourceOrder, Unpacker } from "./messages.ts";
import { freeSpentBuffers } from "./spent-buffers.ts";

/** The main thread encodes for all of them, and could not keep up with more. */
const MOST_THREADS = 3;

const threads: (Worker | undefined)[] = [];
let turn = 0;

function nextThread(): Worker {
  const index = turn++ % Math.max(1, Math.min(availableParallelism() - 1, MOST_THREADS));
  if (threads[index]) return threads[index];
  const thread = new Worker(new URL("reader-thread.js", import.meta.url));
  const logError = (error: unknown) =>
    createLog().error({ error: String(error) }, "An error in a log reader's thread was not handled");
  // Its ports close with it, so its readers fail and are opened again in a new one.
  thread
    .on("message", logError)
    .on("error", logError)
    .on("exit", () => (threads[index] = undefined));
  thread.unref();
  return (threads[index] = thread);
}

/** The thread has a source of its own, which shares nothing with this one but the server. */
export const makeThreadedSource: typeof makeSource = async (settings, given) => {
  const source = await makeSource(settings, given);
  if (!READ_IN_THREADS.includes(settings.type)) return source;
  const { log, hiding, unreadColumns, keepsPast, ...context } = given;
  let sourcePort: MessagePort | undefined;
  function connect(): MessagePort {
    const { port1, port2 } = new MessageChannel();
    nextThread().postMessage({ settings, context, port: port2 } satisfies SourceOrder, [port2]);
    port1.on("close", () => (sourcePort = undefined));
    return port1;
  }
  return {
    ...source,
    readLog(tables) {
      const keepingPast = tables.flatMap(({ name }) => (keepsPast?.(name) ? qualifiedName(name) : []));
      return ThreadReader.open((sourcePort ??= connect()), { tables, keepingPast });
    },
    close() {
      sourcePort?.close();
      return source.close();
    },
  };
};

class ThreadReader implements LogReader {
  private readonly closed = new AbortController();
  private received: PackedChunk[] = [];
  private ahead: Promise<PackedChunk[]> | undefined;

  private constructor(
    private readonly port: MessagePort,
    private readonly unpacker: Unpacker,
  ) {
    port.on("close", () => this.closed.abort());
  }

  static async open(sourcePort: MessagePort, order: Omit<ReaderOrder, "port">): Promise<LogReader> {
    const { port1, port2 } = new MessageChannel();
    const reader = new ThreadReader(port1, new Unpacker(order.tables));
    sourcePort.postMessage({ ...order, port: port2 } satisfies ReaderOrder, [port2]);
    await reader.reply().catch((error: unknown) => reader.close().then(() => Promise.reject(error)));
    return reader;
  }

  async next(): Promise<LogChunk> {
    if (this.received.length === 0) {
      this.received = await (this.ahead ?? this.ask());
      // At the head it waits to be asked, so that a chunk holds all that has come by then.
      this.ahead = this.received.at(-1)!.behind ? this.ask() : undefined;
      this.ahead?.catch(() => {});
      freeSpentBuffers();
    }
    return this.unpacker.unpack(this.received.shift()!);
  }

  async close(): Promise<void> {
    this.port.close();
  }

  private ask(): Promise<PackedChunk[]> {
    this.port.postMessage("next");
    return this.reply();
  }

  private async reply(): Promise<PackedChunk[]> {
    const [reply] = await once(this.port, "message", this.closed).catch(() => [{ error: "The log reader has ended." }]);
    return accepted(reply as Reply);
  }
}
