/** The Temporal Schedule that starts `nightly`. A pipeline has one for as long as it has a warehouse. */
import {
  type Client,
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  type ScheduleOptions,
  ScheduleOverlapPolicy,
} from "@temporalio/client";
import { warehousesOf } from "../replication/nightly.ts";
import type { Connected } from "../replication/route.ts";
import { zoneOf } from "../schemas/config/pipeline.ts";
import { nightlyScheduleId } from "../schemas/signals.ts";
import { addDays, nowInMicroseconds, type TimeZone } from "../schemas/time.ts";

const STOPPED = "The pipeline is stopped.";

export async function syncSchedule(client: Client, connected: Connected, taskQueue: string): Promise<void> {
  const { name, settings } = connected.pipeline;
  if ((await warehousesOf(connected)).size === 0) return deleteSchedule(client, name);
  const scheduleId = nightlyScheduleId(name);
  const zone = zoneOf(settings);
  const options = {
    spec: { calendars: [{ hour: skipsMidnight(zone) ? 1 : 0 }], timezone: zone.name },
    action: { type: "startWorkflow", workflowType: "nightly", workflowId: scheduleId, args: [name], taskQueue },
    // A night that waits for a late table must not hold up the next night's other tables.
    policies: { overlap: ScheduleOverlapPolicy.ALLOW_ALL, catchupWindow: "1 day" },
  } satisfies Partial<ScheduleOptions>;
  try {
    await client.schedule.create({ scheduleId, ...options });
  } catch (error) {
    if (!(error instanceof ScheduleAlreadyRunning)) throw error;
    await client.schedule.getHandle(scheduleId).update(({ state }) => {
      // An operator's own pause stays.
      return { state: state.note === STOPPED ? { paused: false } : state, ...options };
    });
  }
}

export const deleteSchedule = (client: Client, pipeline: string): Promise<void> =>
  client.schedule.getHandle(nightlyScheduleId(pipeline)).delete().catch(ignoreAbsent);

/** The first build after the next start makes up for the days between. */
export async function pauseSchedule(client: Client, pipeline: string): Promise<void> {
  const schedule = client.schedule.getHandle(nightlyScheduleId(pipeline));
  const description = await schedule.describe().catch(ignoreAbsent);
  if (description && !description.state.paused) await schedule.pause(STOPPED);
}

function ignoreAbsent(error: unknown): undefined {
  if (!(error instanceof ScheduleNotFoundError)) throw error;
}

/** Temporal never fires at a time that daylight saving skips. */
function skipsMidnight(zone: TimeZone): boolean {
  const today = zone.day(nowInMicroseconds());
  const days = Array.from({ length: 370 }, (_, ahead) => addDays(today, ahead));
  return days.some((day) => !zone.format(zone.instant(day)).includes(" 00:00"));
}
