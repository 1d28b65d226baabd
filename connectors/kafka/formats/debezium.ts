import { isReplayed, NO_IMAGE, READ, type Transaction } from "../../../schemas/change.ts";
import type { KafkaSettings } from "../../../schemas/config/kafka.ts";
import type { Target } from "../../../schemas/sink.ts";
import { type Column, shardName } from "../../../schemas/table.ts";
import { JsonBytes } from "../json-bytes.ts";
import { debeziumValue } from "./debezium-values.ts";
import {
  type Change,
  CLOSE_BRACE,
  type Format,
  keyWriter,
  members,
  membersOf,
  NULL,
  ObjectWriter,
  type StoredChange,
} from "./format.ts";

const BEFORE = JsonBytes.of('{"before":');
const AFTER = JsonBytes.of(',"after":');
export const OPERATIONS = ["c", "u", "d", "r"];
/** Where Debezium puts the source table in the key, when it routes several tables to one topic. */
export const SHARD_FIELD = "__dbz__physicalTableIdentifier";

const [MILLIS, MICROS, NANOS] = ['"ts_ms":', ',"ts_us":', ',"ts_ns":'].map(JsonBytes.of);
const SNAPSHOTS = [false, true].map((is) => JsonBytes.of(`,"snapshot":"${is}","sequence":"`));
const [GTID, ROW] = ['","gtid":', ',"row":'].map(JsonBytes.of);
const OPS = OPERATIONS.map((op) => JsonBytes.of(`},"transaction":null,"op":"${op}",`));

function writeTimes(out: JsonBytes, microseconds: number): void {
  out.append(MILLIS);
  out.integer(Math.floor(microseconds / 1000));
  out.append(MICROS);
  out.integer(microseconds);
  out.append(NANOS);
  out.integer(microseconds);
  if (microseconds !== 0) out.digits(0, 3);
}

/** Writes all that follows the images. What the next change may share is kept. */
function restWriter(target: Target): (out: JsonBytes, change: Change | StoredChange) => void {
  const source = JsonBytes.of(`,"source":{${members(sourceNames(target))},`);
  const [place, sent] = [new JsonBytes(), new JsonBytes()];
  const last = { transaction: undefined as Transaction | undefined, isRead: false, now: NaN };
  return (out, { transaction, rowNumber, action, keyChange, now }) => {
    if (transaction !== last.transaction || last.isRead !== (action === READ)) {
      last.transaction = transaction;
      last.isRead = action === READ;
      place.length = 0;
      place.append(source);
      writeTimes(place, transaction.time);
      place.append(SNAPSHOTS[Number(last.isRead)]);
      place.ascii(transaction.seqno);
      place.append(GTID);
      place.string(transaction.eventId);
      place.append(ROW);
    }
    if (now !== last.now) {
      sent.length = 0;
      writeTimes(sent, (last.now = now) * 1000);
      sent.byte(CLOSE_BRACE);
    }
    out.append(place);
    out.digits(rowNumber);
    if (transaction.xa) out.raw(`,"xid":${JSON.stringify(transaction.xa.id)}`);
    if (keyChange) out.ascii(',"key_change":true');
    if (isReplayed(target, transaction, rowNumber)) out.ascii(',"replayed":true');
    out.append(OPS[action]);
    out.append(sent);
  };
}

/** The fields of `source` that are the same for all of a target's changes. */
export const sourceNames = ({ definition, shard, merged }: Target) => ({
  version: "data-tunnel",
  connector: definition.engine,
  name: shard.source,
  db: definition.schema,
  schema: definition.engine === "mysql" ? undefined : definition.schema,
  table: definition.table,
  shard: merged ? shardName(shard) : undefined,
});

/** Debezium's envelope. Flink fails on any `op` but these four, so it carries no markers. */
export const debeziumFormat = ({ debeziumDecimals }: KafkaSettings): Format => ({
  carriesSteps: false,
  tombstones: true,
  table(target) {
    const { definition } = target;
    const writerOf = (column: Column) => debeziumValue(column, definition.engine, debeziumDecimals);
    const image = new ObjectWriter(definition.columns, writerOf);
    const writeRest = restWriter(target);
    const key = keyWriter(target, writerOf, SHARD_FIELD);
    return {
      key,
      writeValue(out, change) {
        const { cells, before, after } = change;
        out.append(BEFORE);
        if (before === NO_IMAGE || (definition.keyOnlyBefore && after !== NO_IMAGE)) out.append(NULL);
        else image.write(out, cells, before);
        out.append(AFTER);
        if (after === NO_IMAGE) out.append(NULL);
        else image.write(out, cells, after);
        writeRest(out, change);
      },
      stored: {
        image,
        keyOf: (row) => key.fromMembers(membersOf(row)),
        write(out, change) {
          out.raw(`{"before":${change.before},"after":${change.after}`);
          writeRest(out, change);
        },
      },
    };
  },
});
