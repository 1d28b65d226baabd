/** What workflows may ask of a running stream. Each is an activity on the stream's own task queue, so it runs beside it. */
import { setTimeout } from "node:timers/promises";
import type { Client } from "@temporalio/client";
import pLimit from "p-limit";
import type { SourceStreams } from "../replication/streams/source-streams.ts";
import { type Delivery, deliveryKey, type Outcome, waitsForPerson } from "../schemas/lifecycle.ts";
import { PIPELINE_QUERIES, type Scope } from "../schemas/signals.ts";
import type { PipelineState } from "../schemas/state.ts";
import type { Shard } from "../schemas/table.ts";
import type { StreamNews, StreamOrder } from "../schemas/work.ts";
import { visibleFailure } from "./attempt.ts";
import { isRunning, queryWorkflow } from "./running.ts";

/** An answer that takes longer goes to the table through the pipeline. */
const ANSWER_MILLISECONDS = 5000;
const RESEND_MILLISECONDS = 1000;

/**
 * Fails if another attempt has replaced this stream. It comes between getting a request and acting on it, so that the
 * next attempt finds in the pipeline's state whatever this one may answer.
 */
type Confirm = () => Promise<void>;

/** The state holds the requests from before the stream began. There is none if the pipeline no longer wants the stream. */
export async function startingState(client: Client, { pipeline, hash }: StreamOrder, confirm: Confirm) {
  if (!(await isRunning(client, pipeline))) return undefined;
  const state = await queryWorkflow<PipelineState>(client, pipeline, PIPELINE_QUERIES.state);
  if (state.outline?.hash !== hash || state.stopping) return undefined;
  await confirm();
  return state;
}

export const streamRequests = (streams: SourceStreams, answers: Answers, confirm: Confirm) => ({
  /** Has the stream do what the delivery's stage calls for. */
  async follow(delivery: Delivery): Promise<Outcome | undefined> {
    await confirm();
    const outcome = streams.follow(delivery) ?? (await answers.next(delivery));
    // So that the table's timeline shows the cause and the remedy.
    if (waitsForPerson(delivery)) throw visibleFailure(delivery.failure!, outcome);
    return outcome;
  },

  /** For tables whose workflows are yet to start. The answers come as news. */
  async begin(deliveries: Delivery[]): Promise<void> {
    await confirm();
    for (const delivery of deliveries) streams.follow(delivery);
  },

  halt: async (scope: Scope, generation: number) => streams.halt(scope, generation),

  refuse: async (shards: Shard[]) => streams.refuse(shards),

  /** A heartbeat's reply is what tells it of its cancellation. */
  beat: () => confirm().catch(() => {}),
});

export type StreamRequests = ReturnType<typeof streamRequests>;

/** The requests for one generation of a delivery. Any of them may be one that its workflow has given up. */
interface Waiting {
  generation: number;
  waiters: ((outcome: Outcome) => void)[];
  /** One has ended with no answer, so that its workflow expects news. */
  isOverdue?: boolean;
}

/** Gives news to the requests that wait for it, and else to the pipeline, in order. */
export class Answers {
  /** By `deliveryKey`. */
  private readonly waiting = new Map<string, Waiting>();
  private readonly unsent: StreamNews[] = [];
  private readonly inTurn = pLimit(1);

  constructor(
    private readonly send: (news: StreamNews[]) => Promise<void>,
    private readonly signal: AbortSignal,
  ) {}

  async next(delivery: Delivery): Promise<Outcome | undefined> {
    const [key, { generation }] = [deliveryKey(delivery), delivery];
    const earlier = this.waiting.get(key);
    const waiting: Waiting = earlier?.generation === generation ? earlier : { generation, waiters: [] };
    this.waiting.set(key, waiting);
    const answered = new AbortController();
    const answer = new Promise<Outcome>((resolve) => waiting.waiters.push(resolve));
    const giveUp = () => void (waiting.isOverdue = true);
    const stop = () => answered.abort();
    this.signal.addEventListener("abort", stop);
    // If the stream ends first, the next one takes the request over from the pipeline's state.
    const outcome = await Promise.race([
      answer,
      setTimeout(ANSWER_MILLISECONDS, undefined, answered).then(giveUp, giveUp),
    ]);
    this.signal.removeEventListener("abort", stop);
    stop();
    return outcome;
  }

  async tell(news: StreamNews): Promise<void> {
    const { event } = news;
    const waiting = this.waiting.get(deliveryKey(news));
    if ("generation" in event && event.generation === waiting?.generation) {
      this.waiting.delete(deliveryKey(news));
      for (const waiter of waiting.waiters) waiter(event);
      if (!waiting.isOverdue) return;
    }
    this.unsent.push(news);
    await this.inTurn(async () => {
      const batch = this.unsent.splice(0);
      while (
        batch.length > 0 &&
        !(await this.send(batch).then(
          () => true,
          () => false,
        ))
      ) {
        await setTimeout(RESEND_MILLISECONDS, undefined, { signal: this.signal });
      }
      this.signal.throwIfAborted();
    });
  }
}
