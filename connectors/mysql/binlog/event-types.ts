export const QUERY = 2;
export const ROTATE = 4;
export const FORMAT_DESCRIPTION = 15;
export const XID = 16;
export const EXECUTE_LOAD_QUERY = 18;
export const TABLE_MAP = 19;
// In each kind of row event, the number of an update lies between those of a write and a delete.
export const WRITE_ROWS_V1 = 23;
export const DELETE_ROWS_V1 = 25;
export const INCIDENT = 26;
export const HEARTBEAT = 27;
export const WRITE_ROWS = 30;
export const DELETE_ROWS = 32;
export const GTID = 33;
export const ANONYMOUS_GTID = 34;
export const XA_PREPARE = 38;
export const PARTIAL_UPDATE_ROWS = 39;
export const TRANSACTION_PAYLOAD = 40;
export const TAGGED_GTID = 42;
export const MARIADB_GTID = 162;
export const MARIADB_COMPRESSED_QUERY = 165;
export const MARIADB_COMPRESSED_WRITE_ROWS = 166;
export const MARIADB_COMPRESSED_DELETE_ROWS = 168;

/**
 * Events that change no rows: stop, a statement's variables and load files, the text behind row events,
 * earlier GTIDs, group replication's records, and MariaDB's annotations, checkpoints and starts of encryption.
 */
export const WITHOUT_EFFECT = new Set([3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 160, 161, 163, 164]);

export const HEADER_BYTES = 19;
export const TYPE_AT = 4;
export const SIZE_AT = 9;
export const END_OFFSET_AT = 13;
export const FLAGS_AT = 17;

export const USES_TEMPORARY_TABLE_FLAG = 0x04;
export const ARTIFICIAL_FLAG = 0x20;
export const IGNORABLE_FLAG = 0x80;

/** One event: its header begins at `start`, and `end` lies before any checksum. */
export interface LogEvent {
  type: number;
  bytes: Buffer;
  start: number;
  end: number;
}
