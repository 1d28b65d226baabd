import { DELETE, isReplayed, UPDATE } from "../../../schemas/change.ts";
import { Failure, type Problem } from "../../../schemas/failure.ts";
import type { Target } from "../../../schemas/sink.ts";
import { type Column, type ColumnKind, shardName } from "../../../schemas/table.ts";
import { JsonBytes } from "../json-bytes.ts";
import {
  asString,
  type Change,
  type Format,
  keyWriter,
  members,
  membersOf,
  NULL,
  ObjectWriter,
  type StoredChange,
  type ValueWriter,
} from "./format.ts";

const DATA = JsonBytes.of('{"data":[');
const OLD = JsonBytes.of('],"old":');
const TYPES = ["INSERT", "UPDATE", "DELETE", "INSERT"];

/** Each kind's nearest MySQL type, for a column that has none. */
const MYSQL_TYPES: Record<ColumnKind, string> = {
  boolean: "tinyint(1)",
  integer: "bigint",
  decimal: "decimal",
  float: "float",
  double: "double",
  text: "varchar",
  json: "json",
  bytes: "blob",
  date: "date",
  time: "time",
  datetime: "datetime",
  timestamp: "timestamp",
  datetimeoffset: "varchar",
};

/** The numbers of `java.sql.Types` that Canal gives MySQL's types. Any other type is a VARCHAR. */
const JDBC_TYPES: [RegExp, number][] = [
  [/^bit|^set/, -7],
  [/^bigint.*unsigned|^decimal/, 3],
  [/^int.*unsigned|^bigint/, -5],
  [/^smallint.*unsigned|^mediumint|^int|^enum/, 4],
  [/^tinyint.*unsigned|^smallint/, 5],
  [/^tinyint/, -6],
  [/^float/, 7],
  [/^double/, 8],
  [/^char/, 1],
  [/^\w*text/, 2005],
  [/^\w*(blob|binary)/, 2004],
  [/^datetime|^timestamp/, 93],
  [/^date/, 91],
  [/^time/, 92],
];
const VARCHAR = 12;

/** Canal gives each byte as the character of that number. */
const asLatin1: ValueWriter = (out, bytes, start, end) => out.raw(JSON.stringify(bytes.toString("latin1", start, end)));
const writerOf = ({ kind }: Column) => (kind === "bytes" ? asLatin1 : asString);

/** The earlier values of the columns that differ. */
function changedColumns(before: string, after: string): string {
  const [old, fresh] = [before, after].map(membersOf);
  const changed = [...new Set([...old.keys(), ...fresh.keys()])].filter((name) => old.get(name) !== fresh.get(name));
  return `{${changed.map((name) => `${JSON.stringify(name)}:${old.get(name) ?? null}`)}}`;
}

export function canalProblem({ definition, shard }: Target): Required<Problem> | undefined {
  if (!definition.keyOnlyBefore) return undefined;
  return {
    severity: "error",
    message: `Canal's format needs the old values of a row, and the log of ${shardName(shard)} has only its key.`,
    remedy: "Give the table REPLICA IDENTITY FULL, and send `resync` if it has begun.",
  };
}

/** Canal's flat message, one row in each. Flink fails on Canal's own ALTER and TRUNCATE, so it carries no DDL. */
export const canalFormat: Format = {
  carriesSteps: false,
  tombstones: false,
  table(target) {
    const { definition, shard, merged } = target;
    const { columns, engine, key } = definition;
    const problem = canalProblem(target);
    if (problem)
      throw new Failure({ kind: "stop", message: problem.message, remedy: problem.remedy, shards: [shardName(shard)] });
    const image = new ObjectWriter(columns, writerOf);
    const types = columns.map(({ name, kind, native }) => [
      name,
      (engine === "mysql" && native?.type) || MYSQL_TYPES[kind],
    ]);
    const jdbcType = (type: string) => JDBC_TYPES.find(([pattern]) => pattern.test(type))?.[1] ?? VARCHAR;
    const constants = JsonBytes.of(
      `,${members({
        database: definition.schema,
        table: definition.table,
        ...(merged && { shard: shardName(shard) }),
        isDdl: false,
        sql: "",
        pkNames: key.length > 0 ? key : null,
        mysqlType: Object.fromEntries(types),
        sqlType: Object.fromEntries(types.map(([name, type]) => [name, jdbcType(type)])),
      })}`,
    );
    const writeRest = (out: JsonBytes, { transaction, rowNumber, action, keyChange, now }: Change | StoredChange) => {
      const { time, seqno, eventId, xa } = transaction;
      out.append(constants);
      // The id is a Java long.
      const id = seqno.length <= 18 ? seqno : 0;
      out.raw(
        `,"id":${id},"gtid":${JSON.stringify(eventId)},"es":${Math.floor(time / 1000)},"ts":${now}` +
          `${xa ? `,"xid":${JSON.stringify(xa.id)}` : ""}${keyChange ? ',"keyChange":true' : ""}` +
          `${isReplayed(target, transaction, rowNumber) ? ',"replayed":true' : ""},"type":"${TYPES[action]}"}`,
      );
    };
    const messageKey = keyWriter(target, writerOf);
    return {
      key: messageKey,
      writeValue(out, change) {
        const { cells, action, before, after } = change;
        out.append(DATA);
        image.write(out, cells, action === DELETE ? before : after);
        out.append(OLD);
        if (action === UPDATE) {
          out.ascii("[");
          image.write(out, cells, before, after);
          out.ascii("]");
        } else out.append(NULL);
        writeRest(out, change);
      },
      stored: {
        image,
        keyOf: (row) => messageKey.fromMembers(membersOf(row)),
        write(out, change) {
          const { before, after } = change;
          out.raw(
            `{"data":[${after ?? before}],"old":${before && after ? `[${changedColumns(before, after)}]` : null}`,
          );
          writeRest(out, change);
        },
      },
    };
  },
};
