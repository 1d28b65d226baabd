import { recordKeys } from "../../schemas/ledger.ts";
import type { Target } from "../../schemas/sink.ts";
import { keyIndexes, shardName } from "../../schemas/table.ts";
import { schemasLost, type Subjects } from "./avro/subjects.ts";
import { expectCompacted } from "./checkpoints.ts";
import type { Cluster } from "./cluster.ts";
import { blame, type Origin } from "./errors.ts";
import type { Format, TableFormat } from "./formats/format.ts";
import { JsonBytes } from "./json-bytes.ts";
import type { Losses } from "./losses.ts";
import { noteKeys, type Notes } from "./notes.ts";
import { type Outbox, OutgoingTopic } from "./outbox.ts";
import { outdateOtherRows, rowsTopic, StoredRows } from "./rows/store.ts";
import type { TopicNames } from "./topic-names.ts";
import type { Topics, TopicSpec } from "./topics.ts";

/** How one target's messages are spelled, and where they go. */
export interface Route {
  target: Target;
  format: TableFormat;
  keyColumns: number[];
  /** Stands in for the key of a table that has none, so that a shard's rows stay in one partition, in order. */
  shardKey: JsonBytes;
  lostKey: string;
  /** With a format that carries no steps. */
  rows?: StoredRows;
  /** The topic that was used last, and its period. */
  topic: OutgoingTopic;
  period: string;
  /** Those for which the target has been opened. */
  periods: Set<string>;
}

export interface RouteParts {
  cluster: Cluster;
  topics: Topics;
  names: TopicNames;
  losses: Losses;
  format: Format;
  outbox: Outbox;
  notes: Notes;
  /** With a format whose schemas are in a registry. */
  subjects?: Subjects;
}

export type Wanted = Origin & { period: string; startsAnew?: boolean };

/** One writer's routes, and the topics that it has opened. */
export class Routes {
  private readonly routes = new WeakMap<Target, Route>();
  private readonly opened = new Map<string, OutgoingTopic>();
  private readonly rows = new Map<string, StoredRows>();

  constructor(private readonly parts: RouteParts) {}

  /** Undefined until it has been opened. */
  of(target: Target): Route | undefined {
    return this.routes.get(target);
  }

  /** Points the route at the period's topic, if that is open. */
  turn(route: Route, period: string): boolean {
    if (!route.periods.has(period)) return false;
    const topic = this.opened.get(this.parts.names.table(route.target.definition, period).name);
    Object.assign(route, { topic, period });
    return true;
  }

  /** Creates the missing topics together, and reads what other writers have left for these targets. */
  async open(wanted: Wanted[]): Promise<void> {
    const { cluster, names, losses, format } = this.parts;
    if (wanted.length === 0) return;
    const found = await Promise.all(
      wanted.map(async ({ period, ...origin }) => {
        const { definition, merged } = origin.target;
        const topic = await this.topic(names.table(definition, period), origin);
        if (format.carriesSteps) return { topic };
        const rows = await this.topic(rowsTopic(names.rows(definition), merged, topic.topic.maxMessageBytes), origin);
        expectCompacted(rows.topic);
        return { topic, rows };
      }),
    );
    await losses.search([...new Set(found.flatMap((topics) => Object.values(topics).map(({ topic }) => topic.name)))]);
    const stored = found.map(({ topic, rows }, index) => rows && this.storedRows(wanted[index].target, rows, topic));
    const ids = await Promise.all(wanted.map((each, index) => this.register(each, found[index].topic, stored[index])));
    const partitions = new Map(
      stored
        .flatMap((rows) => rows ?? [])
        .map(({ to, partition }) => [`${to.topic.name}/${partition}`, { topic: to.topic.name, partition }]),
    );
    const ends = await cluster.retrying(() => cluster.offsets([...partitions.values()], "end"));
    outdateOtherRows(this.parts.notes, wanted, stored);
    for (const [index, { target, period }] of wanted.entries()) {
      const [earlier, rows] = [this.of(target), stored[index]];
      rows?.continueFrom(ends.get(rows.to.topic.name)![rows.partition]);
      this.routes.set(target, {
        target,
        format: earlier?.format ?? format.table(target, ids[index]),
        keyColumns: keyIndexes(target.definition),
        shardKey: JsonBytes.of(shardName(target.shard)),
        lostKey: noteKeys.lost(recordKeys.shard(target.shard)),
        rows,
        topic: found[index].topic,
        period,
        periods: (earlier?.periods ?? new Set<string>()).add(period),
      });
    }
  }

  async topic(spec: TopicSpec, origin?: Origin): Promise<OutgoingTopic> {
    if (!this.opened.has(spec.name)) {
      const topic = await this.parts.topics.open(spec).catch((error: unknown) => Promise.reject(blame(error, origin)));
      // One object for each topic: two would fill batches of one partition side by side.
      if (!this.opened.has(spec.name)) this.opened.set(spec.name, new OutgoingTopic(topic));
    }
    return this.opened.get(spec.name)!;
  }

  /** Nothing is registered after a loss, since it might take an id that a restored registry would need. */
  private async register({ startsAnew, ...origin }: Wanted, { topic }: OutgoingTopic, rows?: StoredRows) {
    const { subjects } = this.parts;
    if (!subjects) return undefined;
    if (!(await subjects.areKept(origin.target))) {
      if (!startsAnew) throw schemasLost(origin.target);
      // No consumer can read the rows that were sent.
      if (rows) rows.note = undefined;
    }
    return subjects.register(origin.target, topic.name).catch((error: unknown) => Promise.reject(blame(error, origin)));
  }

  /** One object for each shard, which numbers its entries. */
  private storedRows(target: Target, to: OutgoingTopic, tableTopic: OutgoingTopic): StoredRows {
    const rows = new StoredRows(to, tableTopic.topic.name, target, this.parts);
    if (!this.rows.has(rows.noteKey)) this.rows.set(rows.noteKey, rows);
    return this.rows.get(rows.noteKey)!;
  }
}
