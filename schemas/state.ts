/** What the `pipeline` and `table` workflows know and tell each other. Running workflows carry it across releases. */
import type { Problem } from "./failure.ts";
import { type Delivery, deliveryKey, isInScope, type Message, receive } from "./lifecycle.ts";
import type { Command, Scope, StopAt, Throttle } from "./signals.ts";
import type { Start } from "./source.ts";
import type { Outline, Progress, Refusal, Selected, StreamReport } from "./work.ts";

export const STATE_VERSION = 2;

export interface TableState {
  version: number;
  pipeline: string;
  /** The target's `qualifiedName`. */
  table: string;
  merged: boolean;
  searchable: boolean;
  deliveries: Delivery[];
  /** The number of the last message that it has taken. Each start skips ahead, at least to the time in milliseconds. */
  heard: number;
  /** The pipeline knows all this, and waits for no report of it. */
  isKnown?: boolean;
}

/** From the pipeline to a table. It is safe to repeat. */
export interface Mail {
  /** The number of the message before these. */
  after: number;
  messages: Message[];
  merged: boolean;
  /** Asks it to end. */
  stop?: boolean;
}

/** From a table to the pipeline. */
export interface TableReport {
  table: string;
  heard: number;
  /** The `after` of mail that was meant for a later workflow of the table. */
  missed?: number;
  /** Those that changed. */
  deliveries: Delivery[];
  /** Those that came to the table itself, which also hold for tables that are linked to it. */
  commands: Command[];
  hasEnded: boolean;
}

/** The pipeline's copy of a table's last report. While the table has no workflow, it stands in for one. */
export interface TableEntry extends Pick<TableState, "table" | "merged" | "deliveries" | "heard"> {
  hasWorkflow: boolean;
  /** While it waits for one: its stream has been asked to take its first step. */
  isAhead?: boolean;
  /** Those that follow the `heard` ones. */
  unheard: Message[];
  /** When it was sent mail, in milliseconds, and the number of its last message. Absent once it has answered. */
  mailed?: { at: number; messages: number; stop?: boolean };
}

export interface SourceState {
  name: string;
  digest: string;
  retentionSeconds?: number;
  now?: Start;
  keepsLog?: boolean;
  report?: StreamReport;
}

export interface PipelineState {
  version: typeof STATE_VERSION;
  name: string;
  /** Absent until the first plan is made. */
  outline?: Outline;
  /** Set while a plan is to be made: with the hash that `tunnel start` gave, or for whatever file the worker has. */
  reload?: { hash?: string };
  stopping?: boolean;
  stopAt?: StopAt;
  /** The sources whose `stream` workflows may be running, and the point that those were given. */
  streams?: { sources: string[]; stopAt?: StopAt; isStopping?: boolean };
  /** At least as high as any in the sinks at the last plan. */
  generation: number;
  sources: SourceState[];
  tables: TableEntry[];
  /** By `shardName`: the selected tables whose deletes and key changes cascade into that one. */
  parents: Record<string, string[]>;
  /** The sources that are to be searched for new tables. */
  unlisted: string[];
  /** Tables that were found and are yet to be let in. */
  arrivals: Selected[];
  /** New tables that were not let in, and why. */
  refused: Refusal[];
  /** Those that came before the first plan. */
  commands: Command[];
  /** The inputs of `resend` workflows that are yet to be started. */
  resends: object[];
  /** The histories that may be rewritten under the present settings. */
  rewrites: { sink: string; tables: string[] }[];
  /** Sinks that were paused as a whole, where a new table starts paused. */
  pausedSinks: string[];
  throttle?: Throttle;
  /** The sinks whose copy of the operators' requests is out of date. */
  unsaved: string[];
  /** By `deliveryKey`: the large copies that have begun. */
  copies: Record<string, Progress>;
  /** Of the last plan. */
  problems: Problem[];
  /** Only in the answer to a query. */
  warnings?: Problem[];
  /** About the last signal, if it came to nothing. */
  notice?: string;
}

export const initialState = (name: string): PipelineState => ({
  version: STATE_VERSION,
  name,
  reload: {},
  generation: 0,
  sources: [],
  tables: [],
  parents: {},
  unlisted: [],
  arrivals: [],
  refused: [],
  commands: [],
  resends: [],
  rewrites: [],
  pausedSinks: [],
  unsaved: [],
  copies: {},
  problems: [],
});

/** The tables that have deliveries in the scope, each with only those. */
export const tablesIn = <Table extends Pick<TableEntry, "table" | "deliveries">>(
  tables: Table[],
  scope: Scope,
): Table[] =>
  tables.flatMap((entry) => {
    if (scope.table !== undefined && entry.table !== scope.table) return [];
    const deliveries = entry.deliveries.filter((delivery) => isInScope(delivery, scope));
    return deliveries.length > 0 ? { ...entry, deliveries } : [];
  });

/** The table as it will be once it has taken its messages, if nothing else happens to it. */
export function afterMail(entry: TableEntry): TableEntry {
  if (entry.unheard.length === 0) return entry;
  const deliveries = byKey(entry.deliveries);
  for (const message of entry.unheard) {
    for (const delivery of receive(deliveries, message, Date.now())) deliveries.set(deliveryKey(delivery), delivery);
  }
  return { ...entry, deliveries: living(deliveries), heard: entry.heard + entry.unheard.length, unheard: [] };
}

export const byKey = (deliveries: Delivery[]): Map<string, Delivery> =>
  new Map(deliveries.map((each) => [deliveryKey(each), each]));

export const living = (deliveries: Map<string, Delivery>): Delivery[] =>
  [...deliveries.values()].filter(({ stage }) => stage.name !== "gone");
