import { ChangeBatch, DELETE, NO_IMAGE, type Transaction } from "../schemas/change.ts";
import { membership, type PartitionRows } from "../schemas/row-set.ts";
import type { Sink, Target } from "../schemas/sink.ts";
import { qualifiedName } from "../schemas/table.ts";
import type { Committer } from "./committer.ts";

/**
 * A DELETE for every row of a dropped partition, found among the rows that the sink holds.
 * False if one cannot be placed. What was written must then not be committed.
 */
export async function deleteEach(
  sink: Sink,
  committer: Committer,
  { target, rows, transaction }: { target: Target; rows: PartitionRows; transaction: Transaction },
): Promise<boolean> {
  const { columns } = target.definition;
  const remarks = (await sink.remarks?.())?.find(({ table }) => table === qualifiedName(target.definition));
  if (!sink.readRows || remarks?.counts?.standIns) return false;
  const places = new Map(columns.map(({ name }, at) => [name, at]));
  const isRemoved = membership(rows, target.definition);
  let rowNumber = 0;
  for await (const { cells, count, after } of sink.readRows(target)) {
    const batch = new ChangeBatch<Target>(cells);
    batch.enter(transaction);
    for (let row = 0; row < count; row++) {
      const verdict = isRemoved((name) => cells.text(after[row] + places.get(name)!));
      if (verdict === undefined) return false;
      if (verdict) batch.add(DELETE, batch.tableIndex(target), ++rowNumber, after[row], NO_IMAGE);
    }
    if (batch.count > 0) await committer.writeAsItIs(batch);
  }
  return true;
}
