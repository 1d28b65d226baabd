/** Lets days pass in minutes: the sources' clocks jump ahead together. */
import { chmodSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { nowInMicroseconds, TimeZone } from "../../schemas/time.ts";
import { unpackFromDebian, withLibraries } from "../servers/debian.ts";
import { CACHE } from "../servers/postgres.ts";
import { startServer } from "../servers/process.ts";

export const DAY = 86_400e6;
/** The pipeline believes clocks that are this far ahead. */
export const TOLERATED_DAYS = 1000;

export type Calendar = Awaited<ReturnType<typeof startCalendar>>;

export async function startCalendar() {
  const { LD_LIBRARY_PATH } = withLibraries(await unpackFromDebian("faketime", ["libfaketime"], CACHE));
  // There it is just past one in the morning, so that no midnight comes by itself.
  const west = ((new Date().getUTCHours() + 11) % 24) - 12;
  const zone = new TimeZone(`Etc/GMT${west < 0 ? "" : "+"}${west}`);
  return startServer("calendar", async ({ folder }) => {
    let days = 0;
    function setClocks() {
      writeFileSync(join(folder, "next"), `+${days}d`, { mode: 0o644 });
      renameSync(join(folder, "next"), join(folder, "clock"));
    }
    chmodSync(folder, 0o755);
    setClocks();
    return {
      zone,
      /** For a server that goes by it. */
      env: {
        LD_PRELOAD: join(LD_LIBRARY_PATH, "faketime", "libfaketimeMT.so.1"),
        FAKETIME_TIMESTAMP_FILE: join(folder, "clock"),
        FAKETIME_CACHE_DURATION: "1",
        FAKETIME_DONT_FAKE_MONOTONIC: "1",
        // With that fix, waits on the monotonic clock end at once, and InnoDB spins.
        FAKETIME_FORCE_MONOTONIC_FIX: "0",
        NO_FAKE_STAT: "1",
      },
      shift: () => days * DAY,
      /** Gives the day that has ended, once every process has noticed. */
      async nextDay() {
        const ended = zone.day(nowInMicroseconds() + days++ * DAY);
        setClocks();
        await setTimeout(2100);
        return ended;
      },
    };
  });
}
