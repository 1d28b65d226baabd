/** New tables: streams announce them as they pass their CREATE, and a listing finds those that none passed. */
import { groupBy } from "../schemas/group-by.ts";
import { isVacant } from "../schemas/lifecycle.ts";
import { Links } from "../schemas/links.ts";
import { afterMail } from "../schemas/state.ts";
import { shardName } from "../schemas/table.ts";
import type { Selected } from "../schemas/work.ts";
import { activities, requestsTo } from "./calls.ts";
import type { Control } from "./control.ts";
import type { Tables } from "./tables.ts";

/** In a burst, new tables are admitted no more often, since each time costs several of the pipeline's tasks. */
const BURST = { tables: 10, gapMilliseconds: 700 };

export class Arrivals {
  private admitAt = 0;

  constructor(
    private readonly control: Control,
    private readonly tables: Tables,
  ) {}

  listSoon(): void {
    const { state } = this.control;
    state.unlisted = state.sources.map(({ name }) => name);
  }

  hearOf(found: Selected[]): void {
    const { state } = this.control;
    const links = new Links(state.parents);
    const waiting = new Set(state.arrivals.map(nameOf));
    for (const [table, ofTable] of groupBy(found, (each) => each.table)) {
      const entry = this.tables.named(table);
      const deliveries = groupBy(entry ? afterMail(entry).deliveries : [], nameOf);
      for (const selected of ofTable) {
        const name = nameOf(selected);
        links.add(name, selected.parents);
        const alive = deliveries.get(name)?.filter((each) => !isVacant(each)) ?? [];
        if (alive.length < (state.outline?.sinks.length ?? 1) && !waiting.has(name)) state.arrivals.push(selected);
      }
    }
  }

  schedule(): void {
    const { control } = this;
    for (const source of control.state.unlisted) control.begin(`list/${source}`, () => this.list(source));
    if (control.state.arrivals.length > 0 && control.hasCome(this.admitAt)) control.begin("admit", () => this.admit());
  }

  private async list(sourceName: string): Promise<void> {
    const { state, job } = this.control;
    const source = state.sources.find(({ name }) => name === sourceName);
    const isOfSource = ({ shard }: Selected) => shard.source === sourceName;
    const knownDigest = state.refused.some(isOfSource) ? "" : source?.digest;
    const listing = activities(`Look for new tables in ${sourceName}`, this.control.taskQueueOf(sourceName));
    // First, since a request that comes meanwhile may be for a table that this listing misses.
    state.unlisted = state.unlisted.filter((name) => name !== sourceName);
    if (!source) return;
    const found = await listing.discover(job, sourceName, knownDigest ?? "").catch((error: unknown) => {
      if (!state.unlisted.includes(sourceName)) state.unlisted.push(sourceName);
      throw error;
    });
    if (!found || !state.sources.includes(source)) return;
    Object.assign(source, { digest: found.digest, retentionSeconds: found.retentionSeconds });
    const existing = new Set(found.tables.map(nameOf));
    state.refused = state.refused.filter((each) => !isOfSource(each) || existing.has(nameOf(each)));
    this.hearOf(found.tables);
  }

  private async admit(): Promise<void> {
    const { state, job } = this.control;
    const { outline } = state;
    const batch = new Map(state.arrivals.map((each) => [nameOf(each), each]));
    if (batch.size >= BURST.tables) this.admitAt = Date.now() + BURST.gapMilliseconds;
    const alive = state.tables.flatMap((entry) => afterMail(entry).deliveries.filter((each) => !isVacant(each)));
    const members = new Map(alive.map((each) => [nameOf(each), each.shard]));
    for (const name of batch.keys()) members.delete(name);
    const refusals = await activities(`Check ${batch.size} new tables`).admit(
      job,
      [...members.values()],
      [...batch.values()],
    );
    if (state.outline !== outline) return;
    const isUndecided = (selected: Selected) => !batch.has(nameOf(selected));
    state.arrivals = state.arrivals.filter(isUndecided);
    state.refused = [...state.refused.filter(isUndecided), ...refusals];
    for (const [source, refused] of groupBy(refusals, ({ shard }) => shard.source)) {
      requestsTo(state.name, source, "Refuse new tables")
        .refuse(refused.map(({ shard }) => shard))
        .catch(() => {});
    }
    for (const refusal of refusals) {
      batch.delete(nameOf(refusal));
      // The stream has put it on its table's list of shards, which the table now writes anew.
      const entry = this.tables.named(refusal.table);
      if (entry) this.tables.post(entry, { added: [] });
    }
    for (const selected of batch.values())
      this.tables.add(
        selected,
        outline!.sinks.map(({ name }) => [name, { name: "new", copy: {} }]),
      );
  }
}

const nameOf = ({ shard }: Pick<Selected, "shard">): string => shardName(shard);
