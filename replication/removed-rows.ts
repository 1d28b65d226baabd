/** Takes the rows of a dropped or truncated partition out of the sink. */
import { ChangeBatch, DELETE, NO_IMAGE } from "../schemas/change.ts";
import type { Failure } from "../schemas/failure.ts";
import { membership, withColumnNames } from "../schemas/row-set.ts";
import type { Sink, Step, Target } from "../schemas/sink.ts";
import { qualifiedName } from "../schemas/table.ts";
import type { Committer } from "./committer.ts";
import type { Member } from "./members.ts";
import type { Route } from "./route.ts";

type Deletion = Extract<Step, { action: "DELETE_ROWS" }>;

/** Gives the step that does it, or else writes a DELETE for each row. After a failure, those must not be committed. */
export async function removeRows(
  { sink, shaper }: Route,
  committer: Committer,
  { shard, definition, targets, record }: Member,
  removal: Omit<Deletion, "action" | "target">,
  resync: (reason: string) => Failure,
): Promise<Step[]> {
  const rows = withColumnNames(removal.rows, (name) => {
    const column = shaper.plainName(shard, definition!, name);
    if (column === undefined) throw resync("a transform hides which rows were in the partition");
    return column;
  });
  const step: Deletion = { ...removal, action: "DELETE_ROWS", target: targets[0], rows };
  if (sink.deletesRows?.(rows)) return [step];
  if (!record.cutover && (await deleteEach(sink, committer, step))) return [];
  throw resync("the sink cannot tell which rows were in the partition");
}

/** Finds them among the rows that the sink holds. False if one cannot be placed. */
async function deleteEach(sink: Sink, committer: Committer, { target, rows, transaction }: Deletion): Promise<boolean> {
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
