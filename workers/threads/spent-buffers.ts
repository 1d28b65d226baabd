/**
 * The row path makes many buffers and few objects, so V8 seldom collects its young ones by itself. Once the buffers
 * add up to the size of the heap, it collects the whole heap instead, which costs far more.
 */
import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/** Of the heap's size. Much less, and batches that are still in use would live through two collections and become old. */
const SHARE = 1 / 3;

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc") as (options: { type: "minor" }) => void;
let leastBytes = Infinity;

/** Call it for each batch. */
export function freeSpentBuffers(): void {
  const { external_memory: bytes, used_heap_size: heapBytes } = getHeapStatistics();
  leastBytes = Math.min(leastBytes, bytes);
  if (bytes - leastBytes < heapBytes * SHARE) return;
  collect({ type: "minor" });
  leastBytes = Infinity;
}
