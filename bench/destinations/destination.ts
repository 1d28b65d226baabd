import type { Tables } from "../datasets.ts";
import type { Stage } from "../stage.ts";
import type { Digest } from "../tables.ts";

/** An empty place for one run's rows, watched from outside. */
export interface Destination {
  /** As in `tunnel.yaml`. */
  connection: { type: string; topicPrefix?: string; [setting: string]: unknown };
  /** Whether `written` counts changes. Otherwise it counts bytes. */
  countsChanges: boolean;
  /** Committed or not. It is cheap enough to ask many times a second. */
  written(): Promise<number>;
  /** Of what is committed. While that is fewer changes than `least`, the rows need not be read for a checksum. */
  digest(least?: number): Promise<Digest>;
  close(): Promise<void>;
}

export type OpenDestination = (stage: Stage, tables: Tables) => Promise<Destination>;
