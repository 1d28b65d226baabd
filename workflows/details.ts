/** The Markdown that the Temporal UI shows on a workflow's page. */
import { setCurrentDetails } from "@temporalio/workflow";
import type { FailureReport, Problem } from "../schemas/failure.ts";
import { durationText, type Phase, PHASES, type PipelineStatus, progressText } from "../schemas/status.ts";
import { VERDICTS, type VerifyReport } from "../schemas/verify.ts";

const MOST_ROWS = 100;
/** Well within the 20 KB that Temporal allows, whatever the characters. */
const MOST_CHARACTERS = 6000;

let describe: (() => string) | undefined;

/** Drawing takes a pass over every table, so it waits for a query, which is how the UI reads the page. */
export function showWhenAsked(details: () => string): void {
  describe = details;
}

export function drawDetails(): void {
  if (describe) setCurrentDetails(describe());
}

/** Text that renders as itself: no name or message can become a link, an image, HTML or another cell. */
export const markdownText = (text: string): string =>
  text.replace(/(?:[^\S\u00a0]|\p{Cc})+/gu, " ").replace(/[\\`*_[\]<>|&!#~@]|:(?=\/\/)|(?<=www)\./gi, "\\$&");

type ShownError = Pick<Problem, "message" | "remedy"> & Pick<FailureReport, "source">;

const errorText = (error?: ShownError) =>
  error
    ? `${error.source ? `${error.source}: ` : ""}${error.message.slice(0, 400)} ${error.remedy?.slice(0, 400) ?? ""}`
    : "";

const SIGNALS =
  'Signals: `pause`, `resume`, `resync`, `approve` and `throttle`. Narrow one with `{"table": "…", "sink": "…", "shard": "…"}`.';

export function pipelineDetails({ state, tables, problems }: PipelineStatus): string {
  const counts = PHASES.flatMap((phase) => {
    const count = tables.filter((table) => table.phase === phase).length;
    return count > 0 ? `${count} ${phase}` : [];
  });
  return [
    `**${state}**${counts.length > 0 ? `: ${counts.join(", ")}` : ""} (as of ${new Date().toISOString().slice(11, 19)} UTC)`,
    ...problems.slice(0, 5).map((problem) => `**${problem.severity}:** ${markdownText(errorText(problem))}`),
    markdownTable(["Table", "Sink", "Phase", "Progress", "Lag", "Last error"], urgentFirst(tables), (table) => [
      table.table,
      table.sink,
      table.phase,
      [progressText(table), table.note].filter(Boolean).join(". "),
      table.lagSeconds === undefined ? "" : durationText(table.lagSeconds).replace(" ", "\u00a0"),
      errorText(table.error),
    ]),
    SIGNALS,
  ].join("\n\n");
}

interface ShardStatus {
  shard: string;
  sink: string;
  phase: Phase;
  error?: ShownError;
}

export function tableDetails(shards: ShardStatus[], notice: string | undefined): string {
  const cells = ({ shard, sink, phase, error }: ShardStatus) => [shard, sink, phase, errorText(error)];
  const notices = notice ? [`**warning:** ${markdownText(notice)}`] : [];
  return [
    ...notices,
    markdownTable(["Shard", "Sink", "Phase", "Last error"], urgentFirst(shards), cells),
    SIGNALS,
  ].join("\n\n");
}

export function verifyDetails({ tables }: VerifyReport): string {
  const worstFirst = VERDICTS.flatMap((verdict) => tables.filter((table) => table.verdict === verdict));
  const cells = ({ table, sink, verdict, rows }: (typeof tables)[number]) => [table, sink, verdict, String(rows)];
  return markdownTable(["Table", "Sink", "Verdict", "Rows"], worstFirst, cells);
}

const urgentFirst = <Row extends { phase: Phase }>(rows: Row[]): Row[] =>
  PHASES.flatMap((phase) => rows.filter((row) => row.phase === phase));

function markdownTable<Row>(head: string[], rows: Row[], cells: (row: Row) => string[]): string {
  // The UI gives cells no padding, and does not decode entities.
  const line = (texts: string[]) => `| ${texts.map(markdownText).join("\u2003| ")} |\n`;
  let text = `${line(head)}|${":---|".repeat(head.length)}\n`;
  let shown = 0;
  for (const row of rows) {
    if (shown === MOST_ROWS || text.length > MOST_CHARACTERS) break;
    text += line(cells(row));
    shown++;
  }
  return shown < rows.length ? `${text}\n${rows.length - shown} more are listed by the \`status\` query.` : text;
}
