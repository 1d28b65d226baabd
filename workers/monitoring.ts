import { once } from "node:events";
import { createServer, get, type IncomingMessage, type Server } from "node:http";
import type { ListenOptions } from "node:net";
import { text } from "node:stream/consumers";
import { AggregatorRegistry, type MetricObjectWithValues, type MetricValue } from "prom-client";
import { messageOf, refusal } from "../schemas/failure.ts";
import type { Metrics } from "./metrics.ts";

export interface Monitoring {
  listen: ListenOptions;
  /** The sockets of the worker's other processes, for which it answers too. */
  others: string[];
}

type Series = MetricObjectWithValues<MetricValue<string>>[];

const ANSWER_MILLISECONDS = 4000;

async function ask(socketPath: string, path: string): Promise<string> {
  const request = get({ socketPath, path, signal: AbortSignal.timeout(ANSWER_MILLISECONDS) });
  const [response] = (await once(request, "response").catch(() => {
    throw new Error("One of the worker's processes does not answer.");
  })) as [IncomingMessage];
  const answer = await text(response);
  if (response.statusCode !== 200) throw new Error(answer.trim());
  return answer;
}

/** Each process's series stay apart, so that a restart of one resets only its own counters. */
async function ofAllProcesses(metrics: Metrics, others: string[]): Promise<string> {
  const asked = others.map((socket) => ask(socket, "/metrics.json").then(JSON.parse, () => []) as Promise<Series>);
  const labelled = (await Promise.all([metrics.series(), ...asked])).map((series, process) =>
    series.map((metric) => ({
      ...metric,
      aggregator: "first",
      values: metric.values.map((value) => ({ ...value, labels: { ...value.labels, process } })),
    })),
  );
  return AggregatorRegistry.aggregate(labelled).metrics();
}

/** Serves `/metrics` and `/health`. `checkHealth` throws the reason when the worker cannot work. */
export async function serveMonitoring(
  { listen, others }: Monitoring,
  metrics: Metrics,
  checkHealth: () => Promise<void>,
): Promise<Server> {
  metrics.includeProcess();
  const pages = new Map<string, () => Promise<string>>([
    ["/metrics", () => (others.length > 0 ? ofAllProcesses(metrics, others) : metrics.text())],
    ["/metrics.json", () => metrics.series().then(JSON.stringify)],
    [
      "/health",
      () => Promise.all([checkHealth(), ...others.map((socket) => ask(socket, "/health"))]).then(() => "ok\n"),
    ],
  ]);
  const server = createServer((request, response) => {
    const answer = (status: number, body: string) =>
      response.writeHead(status, { "content-type": metrics.contentType }).end(body);
    const page = pages.get(request.url?.split("?")[0] ?? "");
    if (!page) return answer(404, "Ask for /metrics or /health.\n");
    page().then(
      (body) => answer(200, body),
      (error: unknown) => answer(503, `${messageOf(error)}\n`),
    );
  });
  await once(server.listen(listen), "listening").catch((error: unknown) => {
    const message = `The metrics cannot be served: ${messageOf(error)}.`;
    throw refusal(message, "Choose another --metrics-port.");
  });
  return server;
}
