/** The expressions by which MySQL partitions a table. */
import type { Expression } from "./write-rules.ts";

export const DAY = 86_400_000;
/** TO_DAYS('1970-01-01'). */
const DAYS_TO_EPOCH = 719_528;

const dayOfYear = (time: Date) => Math.floor((+time - new Date(0).setUTCFullYear(time.getUTCFullYear())) / DAY) + 1;

export const OF_TIME: Record<string, (time: Date) => number> = {
  YEAR: (time) => time.getUTCFullYear(),
  YEAR_MONTH: (time) => time.getUTCFullYear() * 100 + time.getUTCMonth() + 1,
  YEARWEEK(time) {
    const sunday = new Date(+time - time.getUTCDay() * DAY);
    return sunday.getUTCFullYear() * 100 + Math.ceil(dayOfYear(sunday) / 7);
  },
  TO_DAYS: (time) => Math.floor(+time / DAY) + DAYS_TO_EPOCH,
  TO_SECONDS: (time) => (+time + DAYS_TO_EPOCH * DAY) / 1000,
  UNIX_TIMESTAMP: (time) => +time / 1000,
  QUARTER: (time) => Math.floor(time.getUTCMonth() / 3) + 1,
  MONTH: (time) => time.getUTCMonth() + 1,
  DAYOFYEAR: dayOfYear,
  DAY: (time) => time.getUTCDate(),
  DAYOFMONTH: (time) => time.getUTCDate(),
  DAYOFWEEK: (time) => time.getUTCDay() + 1,
  WEEKDAY: (time) => (time.getUTCDay() + 6) % 7,
  HOUR: (time) => time.getUTCHours(),
  MINUTE: (time) => time.getUTCMinutes(),
};

const remainder = (first: bigint, second: bigint) => (second === 0n ? null : first % second);

const OF_NUMBERS: Record<string, (first: bigint, second: bigint) => bigint | null> = {
  "+": (first, second) => first + second,
  "-": (first, second) => first - second,
  "*": (first, second) => first * second,
  DIV: (first, second) => (second === 0n ? null : first / second),
  MOD: remainder,
  "%": remainder,
  ABS: (number) => (number < 0n ? -number : number),
  FLOOR: (number) => number,
};

export const columnsIn = (expression: Expression): string[] =>
  "column" in expression ? [expression.column] : "call" in expression ? expression.operands.flatMap(columnsIn) : [];

/** To the second, as a `datetime` is spelled. */
export function spelledTime(text: string): string | undefined {
  const parts =
    /^(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d?):(\d\d?))?$/.exec(text) ??
    /^(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d))?$/.exec(text);
  const [year, month, day, ...clock] = parts?.slice(1).map((part = "") => part.padStart(2, "0")) ?? [];
  return year && `${year}-${month}-${day} ${clock.join(":")}`;
}

/** Undefined for a date that no calendar has, and for one that a sink may hold in place of such a date. */
function timeOf(text: string | null | undefined): Date | undefined {
  const spelled = text ? spelledTime(text.slice(0, 19)) : undefined;
  const time = new Date(`${spelled?.replace(" ", "T")}Z`);
  return spelled && spelled >= "1000" && time.getUTCDate() === Number(spelled.slice(8, 10)) ? time : undefined;
}

/** Undefined where only the server could say. `inUtc` is for a time that UNIX_TIMESTAMP is given as a constant. */
export function evaluate(
  expression: Expression,
  valueOf: (column: string) => string | null | undefined,
  inUtc: (time: string) => string | undefined = () => undefined,
): bigint | null | undefined {
  const textOf = (each: Expression) =>
    "column" in each ? valueOf(each.column) : "constant" in each ? each.constant : undefined;
  if (!("call" in expression)) {
    const text = "constant" in expression && expression.kind === "bytes" ? undefined : textOf(expression);
    return text === null ? null : /^-?\d+$/.test(text ?? "") ? BigInt(text!) : undefined;
  }
  const { call, operands } = expression;
  if (Object.hasOwn(OF_TIME, call)) {
    const [operand, mode] = operands;
    if (!operand || (mode && textOf(mode) !== "0")) return undefined;
    const time = timeOf(call === "UNIX_TIMESTAMP" && "constant" in operand ? inUtc(operand.constant) : textOf(operand));
    return time && BigInt(OF_TIME[call](time));
  }
  const numbers = operands.map((operand) => evaluate(operand, valueOf, inUtc));
  if (!Object.hasOwn(OF_NUMBERS, call) || numbers.includes(undefined)) return undefined;
  return numbers.includes(null) ? null : OF_NUMBERS[call](numbers[0]!, numbers[1]!);
}
