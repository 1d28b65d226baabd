import { Cascades } from "./cascades.ts";
import type { Connection } from "./database.ts";
import type { Plan } from "./plan.ts";
import type { Routes } from "./routes.ts";

/** One session of a writer, which works through one plan while the next is being made. */
export class Channel {
  private running: Promise<void> = Promise.resolve();
  private cascades?: { routes: Routes; on: Cascades };

  constructor(private readonly opening: Promise<Connection>) {
    opening.catch(() => {});
  }

  /** Gives the connection once all that was started has run, or fails as that did. */
  async idle(): Promise<Connection> {
    await this.running;
    return this.opening;
  }

  /** Resolves when the plan begins. */
  async start(plan: Plan, routes: Routes): Promise<void> {
    const connection = await this.idle();
    if (this.cascades?.routes !== routes) {
      this.cascades = { routes, on: new Cascades(connection, routes.links, routes.conversions) };
    }
    this.running = plan.run(connection, this.cascades.on);
    this.running.catch(() => {});
  }
}
