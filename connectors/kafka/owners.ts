/**
 * A table in a topic has one owner among the pipelines that share a prefix. A pipeline notes its claim among its own
 * checkpoints and then reads the others', so of two that claim at once, at least one sees the other.
 */
import { Failure, type Problem } from "../../schemas/failure.ts";
import type { RecordChanges, Step, Target } from "../../schemas/sink.ts";
import { qualifiedName, shardName } from "../../schemas/table.ts";
import { CheckpointReader } from "./checkpoints.ts";
import { isKafkaError } from "./errors.ts";
import { NOTES } from "./notes.ts";
import type { SinkParts } from "./parts.ts";

/** How long a claim counts before a shard's record bears it out. */
const CLAIM_MILLISECONDS = 30_000;
const BEGINS = new Set<Step["action"]>(["RESET", "ADOPT", "CREATE_TABLE"]);
const REMEDY =
  "Give the table another name with `as`. Or let the other pipeline give it up: take it out of that one's `tables`, or `tunnel remove` that one.";

/** A stored format. `at` is in milliseconds. */
interface Claim {
  topic: string;
  at: number;
}

const claimKey = ({ definition }: Target): string => `${NOTES}claim/${qualifiedName(definition)}`;

const tablesOf = ({ shards }: CheckpointReader): Set<string> =>
  new Set(shards.flatMap(({ tables, retired, phase }) => (retired || phase === "dropped" ? [] : tables)));

export class Owners {
  private readonly others = new Map<string, CheckpointReader>();

  constructor(private readonly parts: SinkParts) {}

  async problems(targets: Target[]): Promise<Problem[]> {
    const rivals = await this.rivalsFor(await this.unowned(targets));
    return rivals.flatMap(({ message, isSettled }) =>
      isSettled ? { severity: "error", message, remedy: REMEDY } : [],
    );
  }

  /** Comes before any of the steps' messages. */
  async claim(steps: Step[], commit: (notes: RecordChanges) => Promise<void>): Promise<void> {
    const targets = await this.unowned(
      steps.flatMap((step) => (BEGINS.has(step.action) && "target" in step ? step.target : [])),
    );
    if (targets.length === 0) return;
    const claimOf = (target: Target): Claim => ({ topic: this.topicOf(target), at: Date.now() });
    await commit(new Map(targets.map((target) => [claimKey(target), JSON.stringify(claimOf(target))])));
    const rivals = await this.rivalsFor(targets);
    if (rivals.length === 0) return;
    await commit(new Map(rivals.map(({ target }) => [claimKey(target), null])));
    const { message, isSettled, target } = rivals[0];
    throw new Failure({
      kind: isSettled ? "stop" : "retry",
      message,
      remedy: REMEDY,
      shards: [shardName(target.shard)],
    });
  }

  private topicOf({ definition }: Target): string {
    return this.parts.names.table(definition, "").name;
  }

  private async unowned(targets: Target[]): Promise<Target[]> {
    if (targets.length === 0) return [];
    const { checkpoints } = this.parts;
    await checkpoints.refresh();
    const owned = tablesOf(checkpoints);
    return targets.filter(({ definition }) => !owned.has(qualifiedName(definition)));
  }

  private async rivalsFor(targets: Target[]) {
    if (targets.length === 0) return [];
    const { cluster, topics, names } = this.parts;
    const all = await cluster.retrying(() => cluster.topicNames());
    const stems = new Set(all.map((topic) => names.withoutPeriod(topic)[0]));
    const found = all.map(async (topic) => {
      const pipeline = names.otherPipelineOf(topic);
      if (pipeline === undefined) return [];
      const reader = this.others.get(topic) ?? new CheckpointReader(cluster, topics, topic);
      this.others.set(topic, reader);
      // An account may see a topic that it may not read.
      await reader
        .refresh()
        .catch((error: unknown) => isKafkaError(error, "TOPIC_AUTHORIZATION_FAILED") || Promise.reject(error));
      const owned = tablesOf(reader);
      return targets.flatMap((target) => {
        const [table, own] = [qualifiedName(target.definition), this.topicOf(target)];
        const claim = JSON.parse(reader.notes.get(claimKey(target)) ?? "null") as Claim | null;
        // Release 0.1.0 noted no claims.
        const isSameTopic = claim ? claim.topic === own : stems.has(own);
        const isSettled = owned.has(table);
        if (!isSameTopic || !(isSettled || Date.now() < (claim?.at ?? 0) + CLAIM_MILLISECONDS)) return [];
        return { target, isSettled, message: `${table} in Kafka's topic ${own} belongs to the pipeline ${pipeline}.` };
      });
    });
    return (await Promise.all(found)).flat();
  }
}
