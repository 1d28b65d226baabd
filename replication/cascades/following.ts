/**
 * What a stream asks of its log reader: its members, and the tables that their cascades come from. A reader follows a
 * table from one position, so one that several need is read from the earliest, and the others skip what they have.
 */
import type { Transaction } from "../../schemas/change.ts";
import { Failure } from "../../schemas/failure.ts";
import { laterPosition, type Position } from "../../schemas/position.ts";
import type { FollowedTable, Source } from "../../schemas/source.ts";
import { qualifiedName, shardName, shardOf } from "../../schemas/table.ts";
import type { Member } from "../members.ts";
import type { Relatives } from "./family.ts";

/** Whether a member already has the transaction's row of that number. */
export type Skip = (transaction: Transaction, row: number) => boolean;

export class Following {
  private readonly byName = new Map<string, FollowedTable>();
  /** By a followed table's `shardName`: the member whose position it is read from, where that is another. */
  private readonly readFor = new Map<string, string>();
  private readonly ahead = new Map<Member, { position: Position; skip: Skip }>();

  constructor(
    private readonly source: Source,
    members: Member[],
    families: Map<Member, Relatives>,
    positionOf: (member: Member) => Position,
  ) {
    const { byName } = this;
    const positions = new Map(members.map((member) => [member, positionOf(member)]));
    for (const [{ shard, definition }, position] of positions) {
      byName.set(qualifiedName(shard), { name: { schema: shard.schema, table: shard.table }, definition, position });
    }
    const shared = new Set<string>();
    for (const [member, relatives] of families) {
      const position = positions.get(member)!;
      for (const [name, { name: table, definition }] of [...relatives].slice(1)) {
        const other = byName.get(name)?.position;
        if (other) shared.add(name);
        if (other && this.hasReached(position, other)) continue;
        const earliest = (field: "resume" | "through") => source.earliest(position[field], other![field]);
        const isFirst = !other || this.hasReached(other, position);
        const from = isFirst ? position : { resume: earliest("resume"), through: earliest("through") };
        byName.set(name, { name: table, definition, position: from });
        this.readFor.set(shardName(shardOf(member.shard.source, table)), member.name);
      }
    }
    for (const [member, position] of shared.size > 0 ? positions : []) {
      const names = [...(families.get(member)?.keys() ?? [qualifiedName(member.shard)])];
      if (names.every((name) => !shared.has(name) || this.hasReached(byName.get(name)!.position, position))) continue;
      const [holds, { open }] = [source.cascades!.holds(position.through), position];
      const skip: Skip = (transaction, row) =>
        holds(transaction) || (open?.eventId === transaction.eventId && row <= open.rows);
      this.ahead.set(member, { position, skip });
    }
  }

  get tables(): FollowedTable[] {
    return [...this.byName.values()];
  }

  skipOf(member: Member): Skip | undefined {
    return this.ahead.get(member)?.skip;
  }

  /** The reader has come this far. */
  reach(read: Position): void {
    for (const [member, { position }] of this.ahead) if (this.hasReached(read, position)) this.ahead.delete(member);
  }

  /** The reader's failure for a table is that of the member which it is read for. */
  blamed(error: unknown): unknown {
    if (!(error instanceof Failure) || !error.shards?.some((name) => this.readFor.has(name))) return error;
    const shards = [...new Set(error.shards.map((name) => this.readFor.get(name) ?? name))];
    return error.about(shards);
  }

  private hasReached(one: Position, other: Position): boolean {
    return one === other || laterPosition(this.source, other, one) === one;
  }
}
