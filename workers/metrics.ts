import { collectDefaultMetrics, Counter, Gauge, Registry } from "prom-client";
import type { SourceHealth, WorkLabels } from "../activities/attempt.ts";
import type { FailureReport } from "../schemas/failure.ts";
import { countsIn } from "../schemas/remarks.ts";
import type { Microseconds } from "../schemas/time.ts";
import type { Progress } from "../schemas/work.ts";

/** A failed stream's lag goes on growing here until it is tried again, which may be on another worker. */
const FAILED_LINGER_MILLISECONDS = 30_000;

interface Watched {
  labels: WorkLabels;
  progress: Progress;
  counted?: Pick<Progress, "rows" | "bytes">;
  failedAt?: number;
}

const ROUTE = ["pipeline", "source", "sink"] as const;
const COUNTED_FAILURES = ["retry", "stop", "resync", "lost-position", "approval"];

/** Reads each running copy's and stream's `Progress` when scraped, so the row path pays nothing for it. */
export class Metrics {
  private readonly registry = new Registry();
  private readonly gauges: Gauge[] = [];
  private readonly watched = new Map<string, Watched>();
  private readonly rows = this.counter("rows", "Rows committed to the sink", "kind");
  private readonly bytes = this.counter("bytes", "Bytes of values committed to the sink", "kind");
  private readonly errors = this.counter("errors", "Failures of copies and streams", "kind");
  private readonly lag = this.gauge("lag_seconds", "Time since the stream's watermark", "stream");
  private readonly watermark = this.gauge(
    "watermark_seconds",
    "All committed up to this time is in the sink",
    "stream",
  );
  private readonly copied = this.gauge("backfill_rows", "Rows of the running copy that are committed", "shard");
  private readonly estimated = this.gauge("backfill_estimated_rows", "The source's estimate of its rows", "shard");
  private readonly halted = this.gauge("halted_shards", "Shards that are failed, held or paused", "phase");
  private readonly unbuilt = this.gauge("nightly_overdue_seconds", "Time since midnight, while yesterday is not built");
  private readonly retention = this.gauge("log_retention_seconds", "How long the source keeps its log");
  private readonly counts = this.gauge(
    "table_count",
    "What the sink has counted since the table's last copy",
    "table",
    "kind",
  );
  private readonly notices = this.gauge(
    "table_notices",
    "The sink's notices that `status` shows for the table",
    "table",
  );
  private readonly heldLog = this.gauge("held_log_bytes", "How much log the source keeps for this pipeline");
  private readonly sources = new Set<() => SourceHealth>();
  readonly contentType = this.registry.contentType;

  /** Adds the process's own memory, CPU and event-loop figures, whose sampling costs a little also when idle. */
  includeProcess(): void {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
  }

  watch(labels: WorkLabels, progress: Progress): (failure?: FailureReport) => void {
    const key = JSON.stringify(labels);
    const watched: Watched = { labels, progress };
    progress.watermark ??= this.watched.get(key)?.progress.watermark;
    this.watched.set(key, watched);
    const { pipeline, source, sink } = labels;
    // Prometheus sees no increase in a series that begins at 1.
    for (const kind of COUNTED_FAILURES) this.errors.inc({ pipeline, source, sink, kind }, 0);
    return (failure) => {
      this.count(watched);
      if (failure && failure.kind !== "superseded") this.errors.inc({ pipeline, source, sink, kind: failure.kind });
      if (failure?.kind === "retry" && labels.kind === "stream") watched.failedAt = performance.now();
      else if (this.watched.get(key) === watched) this.watched.delete(key);
    };
  }

  watchHealth(health: () => SourceHealth): () => void {
    this.sources.add(health);
    return () => this.sources.delete(health);
  }

  text(): Promise<string> {
    return this.read().metrics();
  }

  series() {
    return this.read().getMetricsAsJSON();
  }

  private read(): Registry {
    for (const gauge of this.gauges) gauge.reset();
    for (const health of this.sources) this.showHealth(health());
    for (const [key, watched] of this.watched) {
      const { labels, progress, failedAt = Infinity } = watched;
      const { name, kind, ...route } = labels;
      this.count(watched);
      if (performance.now() > failedAt + FAILED_LINGER_MILLISECONDS) this.watched.delete(key);
      else if (progress.estimatedRows !== undefined) {
        this.copied.set({ ...route, shard: name }, progress.rows);
        this.estimated.set({ ...route, shard: name }, progress.estimatedRows);
      } else if (kind === "stream" && progress.watermark) this.showLag({ ...route, stream: name }, progress.watermark);
    }
    return this.registry;
  }

  private showHealth({ pipeline, source, retentionSeconds, heldLogBytes, sinks }: SourceHealth): void {
    for (const { sink, halted, haltedWatermark, unbuiltSince, remarks = [] } of sinks) {
      const route = { pipeline, source, sink };
      for (const [phase, count] of Object.entries(halted)) this.halted.set({ ...route, phase }, count);
      if (haltedWatermark) this.showLag({ ...route, stream: "halted" }, haltedWatermark);
      if (retentionSeconds) this.retention.set(route, retentionSeconds);
      if (heldLogBytes !== undefined) this.heldLog.set(route, heldLogBytes);
      this.unbuilt.set(route, unbuiltSince ? secondsSince(unbuiltSince) : 0);
      for (const { table, counts, notices } of remarks) {
        for (const [kind, count] of countsIn(counts)) this.counts.set({ ...route, table, kind }, count);
        if (notices) this.notices.set({ ...route, table }, notices.length);
      }
    }
  }

  private showLag(labels: Record<string, string>, watermark: Microseconds): void {
    this.watermark.set(labels, watermark / 1e6);
    this.lag.set(labels, secondsSince(watermark));
  }

  private count(watched: Watched): void {
    const { name, ...labels } = watched.labels;
    const { rows, bytes, earlierRows = 0 } = watched.progress;
    this.rows.inc(labels, rows - earlierRows - (watched.counted?.rows ?? 0));
    this.bytes.inc(labels, bytes - (watched.counted?.bytes ?? 0));
    watched.counted = { rows: rows - earlierRows, bytes };
  }

  private counter(name: string, help: string, label: string): Counter {
    return new Counter({
      name: `tunnel_${name}_total`,
      help,
      labelNames: [...ROUTE, label],
      registers: [this.registry],
    });
  }

  private gauge(name: string, help: string, ...labels: string[]): Gauge {
    const labelNames = [...ROUTE, ...labels];
    this.gauges.push(new Gauge({ name: `tunnel_${name}`, help, labelNames, registers: [this.registry] }));
    return this.gauges.at(-1)!;
  }
}

const secondsSince = (time: Microseconds): number => Math.max(0, Date.now() / 1000 - time / 1e6);
