/**
 * Finds the first names of a pipeline and its connections. A source is known by its log, a sink by its settings, and a
 * pipeline by the tables that it goes on with. Once anything is renamed, each sink has a record of that among the
 * pipeline's own, and another under the names of the file, which leads there.
 */
import { z } from "zod";
import { Failure, refusal } from "../schemas/failure.ts";
import { groupBy } from "../schemas/group-by.ts";
import { decoder, encodeRecord, recordKeys, type ShardRecord } from "../schemas/ledger.ts";
import { type FirstNames, firstSinkName, firstSourceName, isRenamed, type Naming } from "../schemas/names.ts";
import type { LogPoint } from "../schemas/position.ts";
import { readShardRecords } from "../schemas/shard-records.ts";
import type { Sink } from "../schemas/sink.ts";
import { isWarehouse } from "../schemas/warehouse.ts";
import type { Connected } from "./route.ts";
import { borrowWriter } from "./writers.ts";

const KEY = "names/";

const decode = decoder<FirstNames>(z.looseObject({ label: z.string(), pipeline: z.string() }));

/** What the sinks alone cannot tell. */
export interface Clues {
  /** Of the pipelines that these workers have run, this one among them. */
  earlier: FirstNames[];
  /** By label: the end of the log of each source that this process cannot reach. */
  heads?: Record<string, LogPoint>;
}

/** The connectors under the names that the pipeline was last started with. */
export async function underRecordedNames(connected: Connected): Promise<Connected> {
  return connected.under(await recall(connected));
}

/** It changes nothing. `connected` has the names of the file. */
export async function findNames(connected: Connected, { earlier, heads = {} }: Clues): Promise<Naming> {
  const { name } = connected.pipeline;
  const recalled = await recall(
    connected,
    earlier.find(({ label }) => label === name),
  );
  const predecessors = earlier.filter(({ label }) => label !== name && !connected.otherPipelines.includes(label));
  const goingOnFrom = async (last: FirstNames) => {
    const names = withSinks(connected, last);
    const records = (
      await Promise.all((await sinksOf(connected.under(names))).map((sink) => readShardRecords(sink)))
    ).flat();
    const { sources, kept } = await matchSources(connected, names, records, heads);
    const found = { ...names, sources };
    const formerly = last.label === name ? undefined : last.label;
    const naming: Naming = { names: found, formerly, isRecorded: isRenamed(last) || isRenamed(found) };
    return { naming, hasBegun: records.length > 0, keepsTables: kept.some(({ retired }) => !retired) };
  };
  const own = await goingOnFrom(recalled);
  for (const candidate of own.hasBegun ? [] : predecessors) {
    const last = (await readNames(connected.under(withSinks(connected, candidate)))) ?? candidate;
    const taken = connected.otherPipelines.includes(last.label) ? undefined : await goingOnFrom(last);
    if (taken?.keepsTables) return taken.naming;
  }
  return own.naming;
}

/** The pipeline's former workflow has ended. */
export async function recordNames(connected: Connected, names: FirstNames, signal: AbortSignal): Promise<void> {
  const text = isRenamed(names) ? encodeRecord(names) : null;
  const own = await sinksOf(connected.under(names));
  for (const sink of new Set([...own, ...(await sinksOf(connected))])) {
    await borrowWriter(sink, "names", signal, async (writer) => {
      const holder = own.includes(sink) ? await namesIn(sink) : undefined;
      if (holder && connected.otherPipelines.includes(holder.label)) {
        const message = `The pipeline ${holder.label} has just taken over from ${names.pipeline}.`;
        throw new Failure({ kind: "retry", message, remedy: "None is needed: this one starts as a new pipeline." });
      }
      await writer.commit(new Map([[KEY, text]]));
    });
  }
}

/** The record under the file's names may be out of date, and the one that it leads to decides. */
async function recall(connected: Connected, known?: FirstNames): Promise<FirstNames> {
  const { name } = connected.pipeline;
  const lead = known && isRenamed(known) ? known : ((await readNames(connected)) ?? known);
  if (!lead) return connected.names;
  const last = (isRenamed(lead) && (await readNames(connected.under(withSinks(connected, lead))))) || lead;
  if (!connected.otherPipelines.includes(last.label)) return last;
  if (last.pipeline !== name) return connected.names;
  throw refusal(
    `${name} is the first name of the pipeline ${last.label}, whose checkpoints still go by it.`,
    "Give the new pipeline another name.",
  );
}

const sinksOf = ({ pipeline, sink }: Connected): Promise<Sink[]> => Promise.all(pipeline.settings.to.map(sink));

async function namesIn(sink: Sink): Promise<FirstNames | undefined> {
  const [entry] = await sink.readRecords(KEY);
  return entry && decode(...entry);
}

/** Any sink that has begun can tell. Warehouses are asked first, since their commands should need no other sink. */
async function readNames(connected: Connected): Promise<FirstNames | undefined> {
  const sinks = await sinksOf(connected).catch(() => []);
  for (const sink of sinks.sort((one, other) => Number(isWarehouse(other)) - Number(isWarehouse(one)))) {
    try {
      const names = await namesIn(sink);
      if (names || (await sink.readRecords(recordKeys.checkpoints())).size > 0) return names;
    } catch {
      // Work that needs this sink says what is wrong with it.
    }
  }
}

/** A sink that was taken out is remembered, in case it is put back. */
function withSinks({ names: { label, sinks: present } }: Connected, last: FirstNames): FirstNames {
  const known = new Map(Object.values(last.sinks).map(({ name, settings }) => [name, settings]));
  const given = assign(
    Object.keys(present),
    (sink) => firstSinkName(last, sink),
    [...known.keys()],
    (sink, name) => Number(known.get(name) === present[sink].settings),
  );
  const absent = Object.entries(last.sinks).filter(
    ([sink, { name }]) => !given.has(sink) && ![...given.values()].includes(name),
  );
  const named = [...given].map(([sink, name]) => [sink, { ...present[sink], name }] as const);
  return { ...last, label, sinks: Object.fromEntries([...absent, ...named]) };
}

/** `kept` are the records that the sources go on from. */
async function matchSources(
  connected: Connected,
  last: FirstNames,
  records: ShardRecord[],
  heads: Record<string, LogPoint>,
) {
  const { pipeline } = connected;
  const bySource = groupBy(records, ({ shard }) => shard.source);
  const fitting = new Map<string, ShardRecord[]>();
  for (const label of records.length > 0 ? pipeline.settings.from : []) {
    const source = await connected.source(label);
    const head = Object.hasOwn(heads, label) ? heads[label] : await source.head();
    const isInLog = ({ position }: ShardRecord) => {
      try {
        return source.contains(head, position.through);
      } catch {
        // Another engine wrote it.
        return false;
      }
    };
    for (const [name, stored] of bySource) {
      const selected = stored.filter(({ shard }) => pipeline.select({ ...shard, source: label }));
      fitting.set(`${label}/${name}`, selected.length > 0 && isInLog(selected[0]) ? selected : []);
    }
  }
  const keptBy = (label: string, name: string) => fitting.get(`${label}/${name}`) ?? [];
  const given = assign(
    pipeline.settings.from,
    (label) => firstSourceName(last, label),
    [...bySource.keys()],
    (label, name) => keptBy(label, name).length,
  );
  return { sources: Object.fromEntries(given), kept: [...given].flatMap((each) => keptBy(...each)) };
}

/** Gives each label one name: its last one if that fits, or else the best that is left, or else one of its own. */
export function assign(
  labels: string[],
  lastName: (label: string) => string,
  known: string[],
  fit: (label: string, name: string) => number,
): Map<string, string> {
  const given = new Map<string, string>();
  const isFree = (name: string) => ![...given.values()].includes(name);
  const give = (choose: (label: string) => string | undefined) => {
    for (const label of labels) {
      const name = given.get(label) ?? choose(label);
      if (name !== undefined && isFree(name)) given.set(label, name);
    }
  };
  give((label) => (fit(label, lastName(label)) > 0 ? lastName(label) : undefined));
  give((label) =>
    known
      .filter((name) => isFree(name) && fit(label, name) > 0)
      .sort((one, other) => fit(label, other) - fit(label, one))
      .at(0),
  );
  give((label) => (lastName(label) === label ? undefined : lastName(label)));
  give((label) => label);
  for (let number = 2; given.size < labels.length; number++)
    give((label) => (known.includes(`${label}-${number}`) ? undefined : `${label}-${number}`));
  return given;
}
