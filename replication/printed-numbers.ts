/** A FLOAT or DOUBLE that an ALTER made text. No sink prints one as the source does, so its rows are written anew. */
import { isDeepStrictEqual } from "node:util";
import { Cells } from "../schemas/cells.ts";
import type { ColumnOrigin, Printing, TableEffect } from "../schemas/ddl.ts";
import type { Failure } from "../schemas/failure.ts";
import type { Step, Target } from "../schemas/sink.ts";
import { targetsFor } from "./cascades/ancestors.ts";
import type { Member } from "./members.ts";
import { type Moving, rewriteRows } from "./moves.ts";

const printingOf = (origin: ColumnOrigin): Printing | undefined => ("from" in origin ? origin.printed : undefined);

/** Gives the steps that end it, in place of the ALTER. Undefined if the sink has no such column. */
export async function printNumbers(
  moving: Moving,
  member: Member,
  effect: TableEffect,
  resync: (reason: string) => Failure,
): Promise<Step[] | undefined> {
  if (effect.action !== "ALTER_TABLE" || !effect.origins.some(printingOf)) return undefined;
  const { route } = moving;
  const [origins] = route.shaper.origins(member.shard, member.definition!, effect.definition, effect.origins) ?? [];
  if (!origins?.some(printingOf)) return undefined;
  const [[from], [to]] = [member.targets, targetsFor(route, member.record, effect.definition, "streaming")];
  if (!route.sink.readRows || member.record.derivesCascades || from.merged || !keepsOthers(from, to, origins))
    throw resync("a floating-point column has become text");

  const printers = origins.map(printingOf).map((printing) => printing && printerOf(printing));
  function convert(cells: Cells, starts: Iterable<number>): Cells {
    const converted = new Cells(cells.byteLength, cells.count);
    for (const start of starts) {
      for (const [place, print] of printers.entries()) {
        const text = print && cells.text(start + place);
        const printed = text && print(text);
        if (text && !printed)
          throw resync(`servers differ on the text of a value of ${to.definition.columns[place].name}`);
        if (printed) converted.addText(printed);
        else converted.addCell(cells, start + place);
      }
    }
    return converted;
  }
  return rewriteRows(moving, [{ from, to, convert }]);
}

/** The originals of stand-ins stay as they are, so each must keep its row's key, its column and its reason. */
function keepsOthers({ definition: before }: Target, { definition: after }: Target, origins: ColumnOrigin[]): boolean {
  const keeps = (origin: ColumnOrigin, place: number) => {
    const [old, { name, kind }] = [before.columns[place], after.columns[place]];
    if (!("from" in origin) || origin.from !== name || old.name !== name) return false;
    if (origin.printed) return before.key.length > 0 && !before.key.includes(name);
    return !origin.converted && (old.kind === kind || !/date|time/.test(old.kind));
  };
  return isDeepStrictEqual(before.key, after.key) && before.columns.length === origins.length && origins.every(keeps);
}

/** It gives undefined for a number outside the range. */
export function printerOf({
  range: [least, below],
  digits = 17,
  scale,
}: Printing): (text: string) => string | undefined {
  const format = new Intl.NumberFormat("en", {
    useGrouping: false,
    roundingMode: "halfEven",
    ...(scale === undefined
      ? { maximumSignificantDigits: digits }
      : { minimumFractionDigits: scale, maximumFractionDigits: scale }),
  });
  return (text) => {
    const size = Math.abs(Number(text));
    return text === "0" || (size >= least && size < below) ? format.format(Number(text)) : undefined;
  };
}
