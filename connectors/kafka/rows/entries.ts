/**
 * A table's rows topic holds the rows that its consumers hold, so that they can be deleted one by one however old they
 * are. It is compacted. This is a stored format; an entry's key is `SHARD_TAG KIND IDENTITY \n STATE [NUMBER]`.
 *
 * | Kind      | Identity        | `SENT` entry                       | `HELD` entry: a change that waits for the cutover   |
 * | --------- | --------------- | ---------------------------------- | --------------------------------------------------- |
 * | `KEYED`   | The stored key  | The row. It has no number          | `TRANSACTION \n [row, action, keyChange] \n NEW_ROW` |
 * | `KEYLESS` | The row         | How many such rows came, or went   | The same                                            |
 */
import { createHash } from "node:crypto";
import { type Shard, shardName } from "../../../schemas/table.ts";

export const [KEYED, KEYLESS] = ["k", "r"];
export const [SENT, HELD] = ["0", "1"];
export const TAG_LENGTH = 12;

export const shardTag = (shard: Shard): string =>
  createHash("sha256").update(shardName(shard)).digest("base64url").slice(0, TAG_LENGTH);

/** A shard's numbers rise, sort as text, and are never above their entries' offsets. */
export const entryNumber = (number: number): string => String(number).padStart(16, "0");

/** What ALTERs have done since a table's oldest entry. */
export interface Alterations {
  /** In the order in which they came. A row that lacks one has its value under an earlier name, or has this JSON. */
  newColumns: ({ name: string } & ({ from: string } | { fill: string }))[];
  formerNames: string[];
}

export const UNALTERED: Alterations = { newColumns: [], formerNames: [] };

/** Where one shard's entries are. A shard with no note has none. */
export interface RowsNote {
  /** The table's topic when the note was made. */
  topic: string;
  partition: number;
  /** No entry has a lower offset. */
  from: number;
  /** It has had no row since it was created or truncated. */
  isEmpty?: true;
  /** The transforms under which the rows were sent. Absent until a copy has needed it. */
  shape?: string;
  /** Present while the entries and these give exactly the source's rows, so that they can fill a renamed table. */
  alterations?: Alterations;
  /** Between a RESET and its CUTOVER. */
  copy?: {
    /** Whether consumers hold rows from before the copy. The whole copy is then held. */
    replaces: boolean;
    /** The first number of this copy's held entries. Absent while it has none. */
    heldFrom?: number;
    /** Those that count from the cutover on. */
    alterations?: Alterations;
  };
  /** With no key: the number from which its entries are due to be added up. */
  addUpAt?: number;
}
