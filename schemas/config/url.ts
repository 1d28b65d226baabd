/** What a database connection's `url` and `tls` say together. Options mean what they do in the engine's own clients. */
import { refusal } from "../failure.ts";
import type { TlsSettings } from "./database.ts";
import { UrlOptions } from "./url-options.ts";

/** From the weakest. `preferred` encrypts if the server offers it, and `verify-ca` does not check the host's name. */
const TLS_MODES = ["off", "preferred", "required", "verify-ca", "verify-full"] as const;

export type TlsMode = (typeof TLS_MODES)[number];

/** The files are paths. */
export interface Tls {
  mode: TlsMode;
  ca?: string;
  cert?: string;
  key?: string;
}

type Wish = TlsMode | false | undefined;

const strictest = (...wishes: Wish[]): TlsMode | undefined => TLS_MODES.findLast((mode) => wishes.includes(mode));

const switched = (flag: boolean | undefined, on: TlsMode): Wish => (flag === undefined ? undefined : flag ? on : "off");

export const POSTGRES_MODES: Record<string, TlsMode> = {
  disable: "off",
  allow: "preferred",
  prefer: "preferred",
  require: "required",
  "no-verify": "required",
  "verify-ca": "verify-ca",
  "verify-full": "verify-full",
};

function mysql(options: UrlOptions) {
  const named = strictest(
    options.choice("ssl-mode", {
      DISABLED: "off",
      PREFERRED: "preferred",
      REQUIRED: "required",
      VERIFY_CA: "verify-ca",
      VERIFY_IDENTITY: "verify-full",
    }),
    switched(options.flag("ssl"), "required"),
    switched(options.flag("useSSL"), "required"),
    options.flag("requireSSL") && "required",
    options.flag("verifyServerCertificate") && "verify-ca",
    options.flag("ssl-verify-server-cert") && "verify-full",
  );
  const [ca, cert, key] = ["ssl-ca", "ssl-cert", "ssl-key"].map((name) => options.text(name));
  // Every session is in UTF-8 and UTC already.
  options.choice("charset", { utf8mb4: true, utf8: true });
  options.choice("characterEncoding", { "UTF-8": true });
  options.choice("useUnicode", { true: true });
  options.choice("serverTimezone", { UTC: true });
  return {
    tls: { mode: named === "off" ? named : strictest(named, !!cert && "required", !!ca && "verify-ca"), ca, cert, key },
    allowPublicKeyRetrieval: options.flag("allowPublicKeyRetrieval"),
    // Connector/J counts milliseconds, and the mysql client seconds.
    connectMilliseconds: options.duration("connectTimeout", options.has("connectTimeout") ? 1 : 1000),
  };
}

function postgres(options: UrlOptions) {
  const named = strictest(options.choice("sslmode", POSTGRES_MODES), switched(options.flag("ssl"), "verify-full"));
  const [root, cert, key] = ["sslrootcert", "sslcert", "sslkey"].map((name) => options.text(name));
  const direct = options.choice("sslnegotiation", { postgres: false, direct: true });
  const binding = options.choice("channel_binding", { disable: "off", prefer: "preferred", require: "required" });
  const ca = root === "system" ? undefined : root;
  const mode = strictest(
    named ?? (!!(root ?? cert) && "verify-full"),
    named !== "off" && !!ca && "verify-ca",
    direct && "required",
    // The driver cannot insist on channel binding. Checking the server's name keeps the same impostor out.
    (root === "system" || binding === "required") && "verify-full",
  );
  return {
    tls: { mode, ca, cert, key },
    direct,
    bindsChannel: binding !== "off",
    /** A socket's folder, or a host. */
    server: options.text("host"),
    applicationName: options.text("application_name"),
    serverOptions: options.text("options"),
    connectMilliseconds: options.duration("connect_timeout", 1000),
  };
}

function oracle(options: UrlOptions) {
  const secure = [options.choice("protocol", { tcp: false, tcps: true }), options.flag("ssl")];
  const matchesName = options.flag("ssl_server_dn_match");
  const [serverDn, wallet] = ["ssl_server_cert_dn", "wallet_location"].map((name) => options.text(name));
  const on = matchesName === false ? "verify-ca" : "verify-full";
  if (/["()]/.test(`${serverDn}${wallet}`)) {
    throw refusal("The url's ssl_server_cert_dn or wallet_location has a quote or a bracket.", "Leave it out.");
  }
  return {
    tls: { mode: strictest(...secure.map((flag) => switched(flag, on)), !!(matchesName || serverDn || wallet) && on) },
    serverDn,
    wallet,
    connectMilliseconds: options.duration("connect_timeout", 1000),
  };
}

function sqlserver(options: UrlOptions) {
  const encrypt = options.choice("encrypt", {
    ...({ true: "on", yes: "on", mandatory: "on", strict: "strict" } as const),
    // Microsoft's clients still encrypt the login then, and all of it if the server insists.
    ...({ false: "preferred", no: "preferred", optional: "preferred", disable: "off" } as const),
  });
  const trusts = options.flag("trustServerCertificate");
  const certificateName = options.text("hostNameInCertificate");
  const on: TlsMode = trusts && encrypt !== "strict" ? "required" : "verify-full";
  const implied = trusts === false || certificateName ? on : undefined;
  return {
    tls: { mode: strictest(encrypt === "on" || encrypt === "strict" ? on : (encrypt ?? implied)) },
    strict: encrypt === "strict",
    certificateName,
    multiSubnetFailover: options.flag("multiSubnetFailover"),
    readOnly: options.choice("applicationIntent", { ReadWrite: false, ReadOnly: true }),
    applicationName: options.text("applicationName"),
    connectMilliseconds: options.duration("loginTimeout", 1000),
  };
}

function db2(options: UrlOptions) {
  const ca = options.text("sslServerCertificate") ?? options.text("sslCertLocation");
  const on = options.choice("sslClientHostnameValidation", { Basic: "verify-full", Off: "verify-ca" }) ?? "verify-full";
  const wishes = [options.choice("security", { SSL: on }), switched(options.flag("sslConnection"), on), !!ca && on];
  return { tls: { mode: strictest(...wishes), ca }, connectMilliseconds: options.duration("connectTimeout", 1000) };
}

/** Oracle and Db2 serve TLS on a port of its own, so a client cannot take it up when offered. */
const ENGINES = {
  mysql: { read: mysql, unasked: "preferred", needsDatabase: false },
  postgres: { read: postgres, unasked: "preferred", needsDatabase: false },
  oracle: { read: oracle, unasked: "off", needsDatabase: true },
  sqlserver: { read: sqlserver, unasked: "preferred", needsDatabase: true },
  db2: { read: db2, unasked: "off", needsDatabase: true },
} as const;

export type UrlEngine = keyof typeof ENGINES;

export const hasUrl = (type: string): type is UrlEngine => Object.hasOwn(ENGINES, type);

export interface Reach {
  url: string;
  tls?: TlsSettings;
}

export type Address<Engine extends UrlEngine> = Omit<ReturnType<(typeof ENGINES)[Engine]["read"]>, "tls"> & {
  host: string;
  port: number | undefined;
  user: string;
  password: string;
  database: string;
  tls: Tls;
};

export function tlsOf(settings: TlsSettings): Partial<Tls> {
  if (typeof settings !== "object") return { mode: switched(settings, "verify-full") || undefined };
  const { verify, ...files } = settings;
  return { ...files, mode: verify === false ? "required" : "verify-full" };
}

/** JDBC's urls put options after `;` or `:`. Read as a database's name, those would be dropped. */
const PATH_AND_OPTIONS = /^\/?(.*?)(?:(?:\?|[:;](?=[\w.-]+=))(.*))?$/s;

/** Where the url and `tls` differ, the stricter one holds. `unasked` is the mode if neither names one. */
export function addressOf<Engine extends UrlEngine>(
  engine: Engine,
  { url: text, tls }: Reach,
  unasked: TlsMode = ENGINES[engine].unasked,
): Address<Engine> {
  const url = new URL(text);
  const form = `Write it as ${engine}://user:password@host:port/database, with % as %25, ? as %3F and # as %23.`;
  const [, path, query = ""] = PATH_AND_OPTIONS.exec(url.pathname + url.search + url.hash)!;
  if (!path && ENGINES[engine].needsDatabase) throw refusal("The url has no database.", form);
  // An Oracle service's name may hold a #.
  if ((engine === "oracle" ? query : url.hash).includes("#")) throw refusal("The url has a stray #.", form);
  try {
    const options = new UrlOptions(query);
    const read = ENGINES[engine].read(options);
    options.refuseOthers();
    const [host, user, password, database] = [url.hostname, url.username, url.password, path].map(decodeURIComponent);
    return {
      ...read,
      host: host.replace(/^\[|\]$/g, ""),
      port: Number(url.port) || undefined,
      user,
      password,
      database,
      tls: combined(read.tls, tlsOf(tls), unasked),
    } as unknown as Address<Engine>;
  } catch (error) {
    throw error instanceof URIError ? refusal("The url has a stray %.", form) : error;
  }
}

function combined(ofUrl: Partial<Tls>, ofSetting: Partial<Tls>, unasked: TlsMode): Tls {
  const [ca, cert, key] = (["ca", "cert", "key"] as const).map((file) => {
    if (!ofUrl[file] || !ofSetting[file] || ofUrl[file] === ofSetting[file]) return ofUrl[file] || ofSetting[file];
    throw refusal(`The url and tls.${file} name different files.`, "Keep one.");
  });
  return { mode: strictest(ofUrl.mode, ofSetting.mode) ?? unasked, ca, cert, key };
}
