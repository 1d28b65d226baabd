/** The program of a thread that reads and decodes logs. */
import { parentPort } from "node:worker_threads";
import { BATCH_BYTES, type LogChunk, type LogReader, type Source } from "../../schemas/source.ts";
import { qualifiedName, type TableName } from "../../schemas/table.ts";
import { createLog } from "../log.ts";
import { makeSource } from "../registry.ts";
import { pack, type ReaderOrder, refusal, type SourceOrder } from "./messages.ts";
import { freeSpentBuffers } from "./spent-buffers.ts";

const MOST_CHUNKS = 50;

// As on the main thread, a driver's stray rejection fails only its own reader. That thread logs it, as it knows the secrets.
process.on("unhandledRejection", (error) => parentPort!.postMessage(String(error)));

parentPort!.on("message", ({ port, settings, context }: SourceOrder) => {
  const keepingPast = new Set<string>();
  const keepsPast = (table: TableName) => keepingPast.has(qualifiedName(table));
  const source = makeSource(settings, { ...context, keepsPast, log: createLog("silent") });
  port.on("message", (order: ReaderOrder) => {
    for (const name of order.keepingPast) keepingPast.add(name);
    serve(source, order);
  });
  port.on("close", () => void source.then((each) => each.close()));
});

function serve(source: Promise<Source>, { port, tables }: ReaderOrder): void {
  const refuse = (error: unknown) => port.postMessage(refusal(error));
  const opening = source.then((each) => each.readLog(tables));
  opening.then(() => port.postMessage({ chunks: [] }), refuse);
  port.on("close", () => void opening.then((reader) => reader.close()).catch(() => {}));
  let failed: Promise<LogChunk> | undefined;
  /** Each statement ends a chunk, so a burst of them would cost a message each. */
  async function nextChunks(reader: LogReader): Promise<LogChunk[]> {
    const chunks = [await (failed ?? reader.next())];
    for (let bytes = 0; !failed && chunks.length < MOST_CHUNKS;) {
      const { ddl, behind, batch } = chunks.at(-1)!;
      if (!ddl || !behind || (bytes += batch.byteSize) >= BATCH_BYTES) break;
      const next = reader.next();
      await next.then(
        (chunk) => chunks.push(chunk),
        () => void (failed = next),
      );
    }
    return chunks;
  }
  port.on("message", () => {
    opening
      .then(async (reader) => {
        const packed = (await nextChunks(reader)).map(pack);
        port.postMessage(
          { chunks: packed.map(([chunk]) => chunk) },
          packed.flatMap(([, transferred]) => transferred),
        );
        freeSpentBuffers();
      })
      .catch(refuse);
  });
}
