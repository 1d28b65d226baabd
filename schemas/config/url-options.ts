import { refusal } from "../failure.ts";

/** Clients spell one option as `ssl-mode`, `sslMode` and `ssl_mode`. */
const plain = (name: string): string => name.toLowerCase().replace(/[-_]/g, "");

/** The options of a url. Those that nobody asks for are refused. No message quotes a value, which may be a secret. */
export class UrlOptions {
  private readonly given = new Map<string, { name: string; value: string }>();
  private readonly known: string[] = [];

  constructor(query: string) {
    for (const part of query.split(/[&;]/).filter(Boolean)) {
      const [name, ...value] = part.split("=").map(decodeURIComponent);
      if (!/^[\w.-]+$/.test(name) || value.length === 0) {
        throw refusal("The url has an option that is not name=value.", "Write ? as %3F in a name or a password.");
      }
      if (this.given.has(plain(name))) throw refusal(`The url has the option ${name} twice.`, "Remove one.");
      this.given.set(plain(name), { name, value: value.join("=") });
    }
  }

  /** In just this spelling. */
  has(name: string): boolean {
    return this.given.get(plain(name))?.name === name;
  }

  text(name: string): string | undefined {
    this.known.push(name);
    return this.given.get(plain(name))?.value;
  }

  choice<const Meaning>(name: string, meanings: Record<string, Meaning>): Meaning | undefined {
    const value = this.text(name);
    if (value === undefined) return undefined;
    const found = Object.keys(meanings).find((allowed) => plain(allowed) === plain(value));
    if (found !== undefined) return meanings[found];
    throw refusal(
      `The url's option ${name} has a value that is not supported.`,
      `Give one of: ${Object.keys(meanings).join(", ")}.`,
    );
  }

  flag(name: string): boolean | undefined {
    return this.choice(name, {
      true: true,
      false: false,
      yes: true,
      no: false,
      on: true,
      off: false,
      1: true,
      0: false,
    });
  }

  /** In milliseconds. Undefined for 0, which clients take as their default. */
  duration(name: string, unitMilliseconds: number): number | undefined {
    const value = this.text(name) ?? "0";
    if (/^\d{1,6}$/.test(value)) return Number(value) * unitMilliseconds || undefined;
    throw refusal(`The url's option ${name} is not a whole number.`, "Give one of up to six digits.");
  }

  refuseOthers(): void {
    const known = new Set(this.known.map(plain));
    const others = [...this.given].filter(([key]) => !known.has(key)).map(([, { name }]) => name);
    if (others.length === 0) return;
    throw refusal(
      `The url has options that are not supported: ${others.join(", ")}.`,
      `Remove them. The supported ones are ${this.known.join(", ")}.`,
    );
  }
}
