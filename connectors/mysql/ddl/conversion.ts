import type { Limits, Printing } from "../../../schemas/ddl.ts";
import { fixedDigits, integerRange, isGeometry, largeObjectBytes, typeName } from "./column-type.ts";
import { holdsAllUnicode, maxBytesOf, type Session } from "./session.ts";
import { Underivable } from "./statement.ts";
import type { MysqlColumn } from "./table.ts";

/**
 * - `lossless`: every value stays as it is spelled.
 * - `checked`: so it does in strict mode, where a value that does not fit fails the statement.
 * - `padded`: in strict mode, every value stays, and is spelled with more zeros.
 * - `converted`: in strict mode, values change as on any MySQL server.
 * - `unknown`: the outcome depends on the connection, the clock or the kind of server.
 */
type Conversion = "lossless" | "checked" | "padded" | "converted" | "unknown";

/** What a column's origin says beside its old name. */
export function valueChange(
  old: MysqlColumn,
  column: MysqlColumn,
  session: Session,
): { converted?: true; padded?: true; limits?: Limits; printed?: Printing } {
  const { name } = column;
  const isSameType = old.native.type === column.native.type && old.native.charset === column.native.charset;
  const conversion = isSameType ? "lossless" : conversionOf(old, column, session);
  const bounds = conversion === "lossless" ? {} : boundsOf(old, column, session);
  const replacesNulls = old.nullable && !column.nullable && (!session.strict || column.kind === "timestamp");
  const printed = session.strict && family(column) === "text" && printingOf(old);
  if (printed) return { converted: true, printed };
  const isKnown = conversion === "lossless" || (conversion !== "unknown" && session.strict);
  if (isKnown && !replacesNulls && conversion === "padded") return { converted: true, padded: true };
  if (isKnown && !replacesNulls)
    return conversion === "converted" ? { converted: true, ...(bounds && { limits: bounds }) } : {};
  if (bounds) return { limits: { ...bounds, ...(replacesNulls && { notNull: true }) } };
  if (conversion === "unknown") {
    throw new Underivable(`the log does not say what ${name} holds as ${typeName(column).toUpperCase()}`);
  }
  throw new Underivable(`outside strict mode, the server may have cut the values of ${name} to fit`);
}

/** For a change of type that leaves every value within them as it is spelled. */
function boundsOf(old: MysqlColumn, column: MysqlColumn, session: Session): Limits | undefined {
  const [{ charset: from, type }, { charset: to = "" }] = [old.native, column.native];
  const [oldName, name] = [typeName(old), typeName(column)];
  if (family(old) === "integer" && family(column) === "integer") {
    const [least, most] = integerRange(column);
    return { range: [String(least), String(most)] };
  }
  const keepsCharacters = (from === to || holdsAllUnicode(to)) && !(oldName === "char" && session.padsChar);
  const isText = family(old) === "text" && keepsCharacters;
  // Only strict mode refuses labels that the collation takes for one.
  if (name === "enum" && session.strict && (isText || (oldName === "enum" && keepsCharacters)))
    return { labels: column.native.labels };
  const isKept = isText || (family(old) === "integer" && !type.includes("zerofill"));
  return isKept && column.kind === "text" && (name === "varchar" || (name === "char" && oldName === "char"))
    ? { characters: column.length }
    : undefined;
}

/** Outside these ranges, each version has its own rule for when to write an exponent. */
function printingOf(old: MysqlColumn): Printing | undefined {
  if ((old.kind !== "float" && old.kind !== "double") || old.native.type.includes("zerofill")) return undefined;
  const scale = fixedDigits(old);
  if (scale !== undefined) return scale <= 8 ? { range: [1e-9, 10 ** (15 - scale)], scale } : undefined;
  return old.kind === "float" ? { range: [1e-4, 1e9], digits: 6 } : { range: [1e-4, 1e15] };
}

function family(column: MysqlColumn): string {
  const name = typeName(column);
  if (/^(bit|year|enum|set|vector|uuid|inet4|inet6)$/.test(name)) return name;
  return isGeometry(column) ? "geometry" : column.kind;
}

function conversionOf(old: MysqlColumn, column: MysqlColumn, session: Session): Conversion {
  // MariaDB parses and rounds in its own way, which a target would not repeat.
  const asMysqlDoes = session.server.mariadb ? "unknown" : "converted";
  switch (`${family(old)} to ${family(column)}`) {
    case "integer to integer": {
      const [[oldLeast, oldMost], [least, most]] = [integerRange(old), integerRange(column)];
      return least <= oldLeast && most >= oldMost ? "lossless" : "checked";
    }
    case "bit to bit":
      return column.bits! >= old.bits! ? "lossless" : "unknown";
    case "decimal to decimal":
      if (old.scale !== column.scale) return column.scale! > old.scale! ? "padded" : "converted";
      return column.precision! >= old.precision! && !column.native.type.includes("unsigned") ? "lossless" : "checked";
    case "integer to decimal":
      return column.scale === 0 ? "checked" : "padded";
    case "float to double":
      return column.native.type === "double" && fixedDigits(old) === undefined ? "lossless" : "converted";
    case "decimal to integer":
    case "integer to float":
    case "integer to double":
    case "decimal to float":
    case "decimal to double":
    case "float to float":
    case "double to float":
    case "double to double":
      return "converted";
    case "date to datetime":
      return "padded";
    case "time to time":
    case "datetime to datetime":
      if (column.scale! > old.scale!) return "padded";
      return session.roundsFractions ? "converted" : "unknown";
    case "datetime to date":
      return session.roundsFractions ? "converted" : "unknown";
    case "float to decimal":
    case "double to decimal":
    case "text to integer":
    case "text to decimal":
    case "text to json":
    case "text to enum":
      return session.padsChar ? "unknown" : asMysqlDoes;
    case "integer to text":
    case "decimal to text":
      return old.native.type.includes("zerofill") ? "unknown" : "checked";
    case "date to text":
    case "time to text":
    case "datetime to text":
      return "checked";
    case "text to text":
    case "enum to text":
    case "set to text":
    case "bytes to bytes":
      return stringConversion(old, column, session);
    case "enum to enum":
    case "set to set":
      return labelConversion(old, column);
    case "geometry to geometry":
      return "lossless";
    default:
      return "unknown";
  }
}

function stringConversion(old: MysqlColumn, column: MysqlColumn, session: Session): Conversion {
  const [from = "binary", to = "binary"] = [old.native.charset, column.native.charset];
  const [oldName, name] = [typeName(old), typeName(column)];
  if ((from === "binary") !== (to === "binary") || (oldName === "char" && session.padsChar)) return "unknown";
  const characters = old.length ?? largeObjectBytes(oldName)!;
  const keepsBytes = from === to || (/^(ascii|utf8mb3)$/.test(from) && to === "utf8mb4");
  const bytes = old.length === undefined && keepsBytes ? characters : characters * maxBytesOf(to, session);
  const fits = column.length === undefined ? bytes <= largeObjectBytes(name)! : characters <= column.length;
  // Even strict mode drops the spaces that do not fit, and some versions cut a large object with no error.
  if (!fits) return column.length === undefined || old.length === undefined ? "unknown" : "converted";
  if (name === "binary" || (name === "char" && oldName !== "char")) return "converted";
  return from === to || holdsAllUnicode(to) ? "lossless" : "checked";
}

/** Values move by label. A label that is gone may match another under the collation, or be read as a position. */
function labelConversion(old: MysqlColumn, column: MysqlColumn): Conversion {
  const [oldLabels, labels] = [old.native.labels!, column.native.labels!];
  if (oldLabels.every((label, at) => labels[at] === label)) return "lossless";
  const places = new Map(labels.map((label, at) => [label, at]));
  if (!oldLabels.every((label) => places.has(label))) return "converted";
  const keepsOrder = oldLabels.every((label, at) => at === 0 || places.get(oldLabels[at - 1])! < places.get(label)!);
  if (typeName(column) === "set" && !keepsOrder) return "converted";
  return "checked";
}
