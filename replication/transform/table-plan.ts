import { isDeepStrictEqual } from "node:util";
import { Cells } from "../../schemas/cells.ts";
import { NO_IMAGE } from "../../schemas/change.ts";
import type { ColumnOrigin } from "../../schemas/ddl.ts";
import { type Shard, type TableDefinition, withoutUserType } from "../../schemas/table.ts";
import type { LoadedStep } from "../selection/selection.ts";
import { CodeStep } from "./code-step.ts";
import { ColumnStep } from "./column-step.ts";
import { generatedSeenByCode, withGeneratedHidden } from "./generated.ts";
import type { Refuse } from "./refusal.ts";

/** One sink's steps for one shard, fitted to one shape of its table. */
export class TablePlan {
  /** The shard's own table, then any that it reroutes to, still under the source's name. */
  readonly outputs: TableDefinition[];
  readonly code?: CodeStep;
  /** Holds the rows between steps. */
  readonly scratch = new Cells();
  readonly steps: ColumnStep[] = [];

  constructor(
    steps: LoadedStep[],
    shard: Shard,
    private readonly input: TableDefinition,
    readonly refuse: Refuse,
  ) {
    let definition = input;
    for (const step of withGeneratedHidden(steps, input)) {
      requireWholeRows(step, definition, refuse);
      if (step.loaded) {
        this.code = new CodeStep(step, definition, generatedSeenByCode(steps, input), shard, refuse);
      } else {
        this.steps.push(new ColumnStep(step, definition, refuse));
        definition = this.steps.at(-1)!.output;
      }
    }
    this.outputs = this.code?.outputs ?? [definition];
  }

  /** Adds a row to `output` as the steps without code leave it, and gives its first cell there, or `NO_IMAGE`. */
  write(cells: Cells, first: number, output: Cells): number {
    const last = this.steps.length - 1;
    if (last < 0) return first === NO_IMAGE ? first : output.addRow(cells, first, this.input.columns.length);
    for (let index = 0; index <= last && first !== NO_IMAGE; index++) {
      first = this.steps[index].write(cells, first, index === last ? output : this.scratch);
      cells = this.scratch;
    }
    return first;
  }

  origins(previous: TablePlan, origins: ColumnOrigin[]): ColumnOrigin[][] | undefined {
    if (previous.steps.length !== this.steps.length) return undefined;
    let [before, after, current] = [previous.input, this.input, origins];
    for (const [index, step] of this.steps.entries()) {
      const next = step.origins(before, current);
      if (!next) return undefined;
      [before, after, current] = [previous.steps[index].output, step.output, next];
    }
    if (!this.code) return [current];
    // What code makes of a changed row cannot be told without running it.
    const unchanged =
      isDeepStrictEqual(before.columns.map(withoutUserType), after.columns.map(withoutUserType)) &&
      current.every(
        (origin, index) => "from" in origin && !origin.converted && origin.from === after.columns[index].name,
      );
    return unchanged ? this.outputs.map(({ columns }) => columns.map(({ name }) => ({ from: name }))) : undefined;
  }
}

/** What a step made of a row before its change decides what the sink must remove. */
function requireWholeRows({ loaded, filter = {} }: LoadedStep, table: TableDefinition, refuse: Refuse): void {
  if (!table.keyOnlyBefore || (!loaded && Object.keys(filter).every((name) => table.key.includes(name)))) return;
  throw refuse(
    `${loaded ? "has a module" : "filters by more than the key"}, and the log has only the key of a row before its change`,
    "Give the table REPLICA IDENTITY FULL, and send `resync` if it has begun.",
  );
}
