import type { Cluster } from "./cluster.ts";
import { expectSuccess } from "./errors.ts";
import { fetchPartition, type Isolation, type Partition } from "./kafkajs.ts";
import { type FetchedBatch, readBatches } from "./record-batch.ts";

const FETCH_WAIT_MILLISECONDS = 500;

/** The next batches, if any come soon. With `committed`, those of aborted transactions have no messages. */
export async function fetchBatches(
  cluster: Cluster,
  partition: Partition,
  offset: number,
  isolation: Isolation,
): Promise<FetchedBatch[]> {
  const [[leader]] = await cluster.byLeader([partition]);
  const { errorCode, aborted, bytes } = await fetchPartition(
    leader,
    partition,
    offset,
    isolation,
    FETCH_WAIT_MILLISECONDS,
  );
  expectSuccess(errorCode, "read", partition.topic);
  const batches = await readBatches(bytes);
  const aborting = new Set<string | undefined>();
  aborted.sort((first, second) => second.firstOffset - first.firstOffset);
  for (const batch of batches) {
    while (aborted.length > 0 && aborted.at(-1)!.firstOffset < batch.nextOffset)
      aborting.add(aborted.pop()!.producerId);
    if (batch.outcome) aborting.delete(batch.producerId);
    else if (aborting.has(batch.producerId)) batch.messages = [];
  }
  return batches;
}

/** Every message from `offset` on that was committed before the call. It waits for the transactions that are open. */
export async function* readCommitted(cluster: Cluster, partition: Partition, offset: number) {
  const end = await cluster.retrying(() => cluster.offset(partition, "end"));
  while (offset < end) {
    for (const batch of await cluster.retrying(() => fetchBatches(cluster, partition, offset, "committed"))) {
      yield batch.messages.filter((message) => message.offset >= offset);
      offset = batch.nextOffset;
    }
  }
}
