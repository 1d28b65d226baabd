/** One walsender, reading through a temporary slot. */
import { greatest } from "../../../bigints.ts";
import { quoteName } from "../../types.ts";
import type { Access } from "../access.ts";
import { type Lsn, lsnText } from "../points.ts";
import type { Copy } from "../slots.ts";
import { Wire } from "../wire.ts";
import { damaged, Message } from "./messages.ts";

const [DATA, KEEPALIVE, STATUS] = Buffer.from("wkr");
const STATUS_MILLISECONDS = 200;
/** The slot stays this far behind, so that a reader which goes back a little can begin from a copy of it. */
const CONFIRM_MILLISECONDS = 15_000;

export class LogConnection {
  /** After `next`, one of `pgoutput`'s. */
  readonly message = new Message();
  /** The server has sent every transaction up to here, and `next` has passed them. */
  passed: Lsn;
  /** False where the server would take a confirmation for that of a synchronous standby, and have commits wait for it. */
  mayConfirm = false;
  readonly openedAt = performance.now();
  private confirmed = { now: 0n, next: 0n, at: performance.now() };

  static async open(access: Access, copy: Copy, from: Lsn, twoPhase: boolean): Promise<LogConnection> {
    const publication = quoteName(await access.publication()).replaceAll("'", "''");
    const options = `${twoPhase ? "proto_version '3', two_phase 'on'" : "proto_version '1'"}, publication_names '${publication}'`;
    const command = `START_REPLICATION SLOT ${copy.name} LOGICAL ${lsnText(from)} (${options})`;
    return new LogConnection(new Wire(access.sessions, copy.session, command), from);
  }

  private constructor(
    private readonly wire: Wire,
    from: Lsn,
  ) {
    this.passed = from;
    // Also while a slow sink keeps it from reading, or the server would end the connection.
    const timer = setInterval(() => this.report(true), STATUS_MILLISECONDS).unref();
    wire.session.socket.once("close", () => clearInterval(timer));
  }

  /** False when no message has arrived. */
  next(): boolean {
    const { wire, message } = this;
    while (wire.next()) {
      const type = message.of(wire.bytes, wire.start, wire.end).byte();
      if (type === DATA) return message.skip(3 * 8) >= 0;
      if (type !== KEEPALIVE) throw damaged();
      this.passed = greatest(this.passed, message.lsn());
      message.skip(8);
      if (message.byte() === 0) continue;
      // A server that shuts down waits until all is confirmed.
      this.confirmed.now = this.confirmed.next = this.passed;
      this.report(false);
    }
    if (wire.isDone) throw new Error("PostgreSQL has ended the stream of its log.");
    return false;
  }

  wait(milliseconds?: number, isBacklog = false): Promise<void> {
    return isBacklog ? this.wire.waitForMany(milliseconds) : this.wire.wait(milliseconds);
  }

  /** With `asks`, the server answers with how far it has come. */
  report(asks: boolean): void {
    if (performance.now() > this.confirmed.at + CONFIRM_MILLISECONDS) {
      this.confirmed = { now: this.confirmed.next, next: this.passed, at: performance.now() };
    }
    const status = Buffer.alloc(34);
    status[0] = STATUS;
    status.writeBigUInt64BE(this.passed, 1);
    status.writeBigUInt64BE(this.mayConfirm ? this.confirmed.now : 0n, 9);
    status[33] = Number(asks && !this.wire.session.socket.isPaused());
    this.wire.send("d", status);
  }

  close(): void {
    this.wire.session.close();
  }
}
