/** An ALTER leaves the stored rows as they were sent. These say what it means for them. */
import { Cells } from "../../../schemas/cells.ts";
import type { ShardStep } from "../../../schemas/sink.ts";
import { type Column, findColumn, keyColumns, type TableDefinition } from "../../../schemas/table.ts";
import { copyAgain } from "../errors.ts";
import { bitsOf } from "../formats/debezium-values.ts";
import { type Format, membersOf, type ObjectWriter } from "../formats/format.ts";
import { JsonBytes } from "../json-bytes.ts";
import type { Alterations } from "./entries.ts";

type Alter = Extract<ShardStep, { action: "ALTER_TABLE" }>;

/** Later changes would not name the rows that consumers hold, which would then stay beside their successors. */
export function expectSameIdentities(step: Alter, format: Format): void {
  const { target, previous, origins } = step;
  const identifying = (table: TableDefinition) => (table.key.length > 0 ? keyColumns(table) : table.columns);
  const spelling = (table: TableDefinition) =>
    JSON.stringify([
      table.key,
      identifying(table).map((column) => [column.name, spellingOf(column, table)]),
      format.keyTypes?.({ ...target, definition: table }),
    ]);
  const { definition } = target;
  const keepsValues = identifying(definition).every((column) => {
    const origin = origins[definition.columns.indexOf(column)];
    return "from" in origin && origin.from === column.name && !origin.converted;
  });
  if (keepsValues && spelling(previous) === spelling(definition)) return;
  throw copyAgain(step, "an ALTER changed the columns by which Kafka's consumers know its rows");
}

const spellingOf = (column: Column, { engine }: TableDefinition): string =>
  String([column.kind, column.scale, bitsOf(column, engine)]);

/** Undefined once a stored value may be another than the source's, or a name in a stored row may mean two columns. */
export function withAlter(earlier: Alterations, step: Alter, image: ObjectWriter): Alterations | undefined {
  const { previous, origins } = step;
  const { definition } = step.target;
  const [cells, out] = [new Cells(), new JsonBytes()];
  for (const origin of origins) cells.addValue("fill" in origin ? origin.fill : null);
  image.write(out, cells, 0);
  const fills = membersOf(out.text);

  const taken = [...earlier.formerNames, ...previous.columns.map(({ name }) => name)];
  const newColumns = [...earlier.newColumns];
  for (const [at, column] of definition.columns.entries()) {
    const [{ name }, origin] = [column, origins[at]];
    if ("from" in origin) {
      const before = spellingOf(findColumn(previous, origin.from)!, previous);
      if (origin.converted || before !== spellingOf(column, definition)) return undefined;
      if (origin.from === name) continue;
    }
    if (taken.includes(name)) return undefined;
    newColumns.push("from" in origin ? { name, from: origin.from } : { name, fill: fills.get(name)! });
  }
  return { newColumns, formerNames: taken.filter((name) => !findColumn(definition, name)) };
}

/** The members of a stored row, with the columns that its table has got since. */
export function presentRow(image: string, { newColumns }: Alterations): Map<string, string> {
  const row = membersOf(image);
  for (const column of newColumns) {
    if (!row.has(column.name)) row.set(column.name, "from" in column ? row.get(column.from)! : column.fill);
  }
  return row;
}
