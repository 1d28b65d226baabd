import { execFile } from "node:child_process";
import { lookup, lookupService } from "node:dns/promises";
import { access, constants } from "node:fs/promises";
import { resolve } from "node:path";
import pLimit from "p-limit";
import type { KerberosSettings } from "../../schemas/config/kerberos.ts";
import { type Failure, messageOf } from "../../schemas/failure.ts";
import { explained, KDC_UNREACHABLE, kerberosFailure, UNKNOWN_SERVICE } from "./failures.ts";
import type { Credentials, SecurityContext } from "./gssapi.ts";

/** `name` is a service's, such as `HTTP`, or a principal, in which `_HOST` stands for the host. */
interface Service {
  name: string;
  host: string;
}

/** SASL's qualities of protection, weakest first: none after the login, signed messages, encrypted messages. */
const PROTECTIONS = ["auth", "auth-int", "auth-conf"] as const;
export type Protection = (typeof PROTECTIONS)[number];

/** Signs or encrypts each message of a connection. */
export interface SecurityLayer {
  wrap(message: Buffer): Buffer;
  unwrap(message: Buffer): Buffer;
  close(): void;
}

const LONGEST_RENEWAL_SECONDS = 3600;
/** The library may wait for ever on a KDC that took a connection. */
const TIMEOUT_MILLISECONDS = 45_000;

const loadLibrary = () =>
  import("./gssapi.ts").catch((error: unknown) => {
    throw kerberosFailure(
      `Kerberos's library did not load: ${messageOf(error)}`,
      "Install libgssapi-krb5-2 (Debian, Ubuntu) or krb5-libs (Red Hat), and data-tunnel with its optional package koffi.",
    );
  });

/**
 * One principal's logins. Making it loads nothing. The keytab or ticket cache is read anew whenever a ticket is needed,
 * so either may be replaced meanwhile. Every error of its own is a `Failure` with a cause and a remedy.
 */
export class Kerberos {
  private readonly settings: KerberosSettings;
  private readonly ownCache = `MEMORY:${crypto.randomUUID()}`;
  /** A silent KDC then holds only one of Node's few threads. */
  private readonly inTurn = pLimit(1);
  private isLoggedIn = false;
  private isClosed = false;
  private renewal?: NodeJS.Timeout;
  private library?: Awaited<ReturnType<typeof loadLibrary>>;

  /** `directory` is where the files' paths start from. */
  constructor({ principal, keytab, ticketCache }: KerberosSettings, directory: string) {
    const located = (path?: string) => (!path || /^[A-Z]+:/.test(path) ? path : resolve(directory, path));
    this.settings = { principal, keytab: keytab && resolve(directory, keytab), ticketCache: located(ticketCache) };
  }

  /** The `Authorization` header of one HTTP request. Servers refuse a second use of it. */
  async negotiate(service: Service): Promise<string> {
    const { context, token } = await this.begin(service);
    context.close();
    return `Negotiate ${token.toString("base64")}`;
  }

  /**
   * Logs in by SASL's GSSAPI mechanism (RFC 4752), with the strongest protection that the server offers. `exchange`
   * sends a token and gives the server's answer. Undefined if later messages go as they are.
   */
  async sasl(
    service: Service,
    exchange: (token: Buffer, isLast: boolean) => Promise<Buffer>,
    weakest: Protection = "auth",
  ): Promise<SecurityLayer | undefined> {
    const { context, token } = await this.begin(service);
    try {
      let answer = await exchange(token, false);
      while (!context.isEstablished) answer = await exchange(await context.step(undefined, answer), false);
      const level = 31 - Math.clz32(context.unwrap(answer)[0] & 0b111);
      if (level < PROTECTIONS.indexOf(weakest))
        throw kerberosFailure(
          `The server offers only the protection ${PROTECTIONS[level]}, and ${weakest} is asked for.`,
          "Raise the server's protection, or ask for less.",
        );
      // The choice, and three bytes for the largest message that this side takes.
      const choice = Buffer.alloc(4, level === 0 ? 0 : 0xff).fill(1 << level, 0, 1);
      await exchange(context.wrap(choice, false), true);
      if (level === 0) return void context.close();
      return {
        wrap: (message) => context.wrap(message, PROTECTIONS[level] === "auth-conf"),
        unwrap: (message) => context.unwrap(message),
        close: () => context.close(),
      };
    } catch (error) {
      context.close();
      throw error;
    }
  }

  /** For a server that refused a ticket. Its keys may have changed, so the next login from a keytab gets new tickets. */
  refusedBy(server: string, answer: string): Failure {
    this.isLoggedIn = false;
    return kerberosFailure(
      `${server} refused the Kerberos login: ${answer}`,
      /clock skew|not yet valid/i.test(answer)
        ? "The clocks of that server, the KDC and this machine differ too much. Set them by NTP."
        : "See that the server runs as the principal that is asked for, that its keytab is current, and that its clock " +
            "agrees with the KDC's. Its log has the cause.",
    );
  }

  close(): void {
    this.isClosed = true;
    clearTimeout(this.renewal);
    void this.inTurn(() => this.library?.emptyCache(this.ownCache));
  }

  private begin({ name, host }: Service): Promise<{ context: SecurityContext; token: Buffer }> {
    const serviceOn = (host: string) =>
      name.includes("/") ? name.replace("_HOST", host.toLowerCase()) : `${name}@${host}`;
    const begun = this.inTurn(async () => {
      const credentials = await this.credentials();
      const begin = async (host: string) => {
        const context = new this.library!.SecurityContext(serviceOn(host));
        return { context, token: await context.step(credentials) };
      };
      try {
        return await begin(host).catch(async (error: { code: number }) => {
          if (error.code !== UNKNOWN_SERVICE) throw error;
          // As Hadoop's own clients do, for a server that is named by an alias or an address.
          return begin(await canonicalName(host).catch(() => Promise.reject(error)));
        });
      } catch (error) {
        throw explained(error, this.settings, name.includes("/") ? serviceOn(host) : `${name}/${host}`);
      } finally {
        credentials.release();
      }
    });
    return new Promise((resolve, reject) => {
      const silence = Object.assign(new Error("it did not answer in time"), { code: KDC_UNREACHABLE });
      const deadline = setTimeout(() => reject(explained(silence, this.settings)), TIMEOUT_MILLISECONDS);
      begun.finally(() => clearTimeout(deadline)).then(resolve, reject);
    });
  }

  private async credentials(): Promise<Credentials> {
    const { acquireCredentials, emptyCache } = (this.library ??= await loadLibrary());
    const { principal, keytab, ticketCache } = this.settings;
    const acquire = () =>
      acquireCredentials(principal, { client_keytab: keytab, ccache: keytab ? this.ownCache : ticketCache });
    const fail = (error: unknown) => Promise.reject(explained(error, this.settings));
    if (!keytab) {
      const credentials = await acquire().catch(fail);
      if (credentials.secondsLeft === 0) {
        credentials.release();
        return fail(new Error("it has expired"));
      }
      this.keepRenewing(credentials.secondsLeft);
      return credentials;
    }
    if (this.isLoggedIn) {
      const credentials = await acquire().catch(() => undefined);
      if (credentials?.secondsLeft) return credentials;
      credentials?.release();
    }
    // Beside an expired ticket, the library would not say why it got no new one.
    this.isLoggedIn = false;
    emptyCache(this.ownCache);
    await access(keytab, constants.R_OK).catch((error: unknown) => {
      throw kerberosFailure(
        `Kerberos: the keytab cannot be read (${messageOf(error)}).`,
        "Correct `kerberos.keytab`, and let the worker's user read that file.",
      );
    });
    const credentials = await acquire().catch(fail);
    this.isLoggedIn = true;
    return credentials;
  }

  /** An expired ticket cannot be renewed, so this does not wait for the next login, which reports any failure. */
  private keepRenewing(secondsLeft: number): void {
    if (this.renewal || this.isClosed) return;
    const { ticketCache } = this.settings;
    const renew = () =>
      execFile("kinit", ["-R", ...(ticketCache ? ["-c", ticketCache] : [])], { timeout: 60_000 }, () => {
        this.renewal = undefined;
        this.inTurn(async () => (await this.credentials()).release()).catch(() => {});
      });
    this.renewal = setTimeout(renew, 1000 * Math.min(secondsLeft / 2, LONGEST_RENEWAL_SECONDS)).unref();
  }
}

const canonicalName = async (host: string) => (await lookupService((await lookup(host)).address, 0)).hostname;
