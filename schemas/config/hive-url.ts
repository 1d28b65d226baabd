/** What `hiveserver` says: `host:port`, or a JDBC url as Apache's driver or Cloudera's takes it. */
import { refusal } from "../failure.ts";
import { UrlOptions } from "./url-options.ts";

export interface HostAndPort {
  host: string;
  port: number;
}

/** A file in the format JKS or PKCS12. */
export interface JavaStore {
  path: string;
  password: string;
}

export interface JavaStores {
  trusted?: JavaStore;
  own?: JavaStore;
}

const JDBC_URL = /^jdbc:hive2:\/\/([^/;?#]+)(?:\/[^;?#]*)?(;[^?#]*)?(?:\?([^#]*))?(?:#.*)?$/s;
const HOST_AND_PORT = /^(?:([\w.-]+)|\[([\da-f:]+)\])(?::(\d{1,5}))?$/i;
const FORM = "Write it as host:port, or as jdbc:hive2://host:port/database;name=value.";

/** These tune Java's driver, and change neither whom it reaches nor how safely. */
const WITHOUT_EFFECT = [
  ...["applicationName", "fetchSize", "retries", "retryInterval", "socketTimeout", "cookieAuth", "cookieName"],
  ...["kerberosAuthType", "kerberosEnableCanonicalHostnameCheck", "twoWay", "trustStoreType", "keyStoreType"],
  ...["zooKeeperTruststoreType", "zooKeeperKeystoreType", "UseNativeQuery", "LogLevel", "LogPath"],
];

export function hostAndPort(text: string, usualPort: number): HostAndPort {
  const [, name, address, port = usualPort] = HOST_AND_PORT.exec(text) ?? [];
  if (!(name ?? address) || Number(port) > 65_535) throw refusal("`hiveserver` names no host and port.", FORM);
  return { host: name ?? address, port: Number(port) };
}

export const addressText = ({ host, port }: HostAndPort): string =>
  `${host.includes(":") ? `[${host}]` : host}:${port}`;

/** Of `name=value;name=value`. */
export const pairsOf = (text: string): Record<string, string> =>
  Object.fromEntries(Array.from(text.matchAll(/([^;=]+)=([^;]*)/g), ([, name, value]) => [name, value]));

export type HiveUrl = ReturnType<typeof readHiveUrl>;

export function hiveUrlOf(text: string): HiveUrl {
  try {
    return readHiveUrl(text);
  } catch (error) {
    throw error instanceof URIError ? refusal("The url has a stray %.", "Write % as %25.") : error;
  }
}

function readHiveUrl(text: string) {
  const [, hosts = text, session = "", query = ""] = JDBC_URL.exec(text) ?? [];
  const given = Object.entries(pairsOf(session));
  const prefixed = (prefix: string) =>
    Object.fromEntries(
      given.flatMap(([name, value]) =>
        name.startsWith(prefix) ? [[name.slice(prefix.length), decodeURIComponent(value)]] : [],
      ),
    );
  const options = new UrlOptions(session.replace(/;http\.(header|cookie)\.[^;]*/g, "").replaceAll("&", "%26"));
  const either = (...names: string[]) => names.map((name) => options.text(name)).find(Boolean);
  const store = (path: string, ...passwords: string[]): JavaStore | undefined => {
    const [file, password = ""] = [either(path), either(...passwords)];
    return file ? { path: file, password } : undefined;
  };
  const {
    "hive.server2.transport.mode": olderTransport,
    "hive.server2.thrift.http.path": olderPath,
    ...settings
  } = pairsOf(decodeURIComponent(query));

  const discovery = options.choice("serviceDiscoveryMode", { none: "none", zooKeeper: "all", zooKeeperHA: "leader" });
  if (discovery === "leader")
    throw refusal(
      "serviceDiscoveryMode=zooKeeperHA is not supported.",
      "List the HiveServer2s instead, as jdbc:hive2://one:10000,two:10000. The first that takes a session is used.",
    );
  const zookeeper = {
    namespace: (either("zooKeeperNamespace") ?? "hiveserver2").replace(/^\/|\/$/g, ""),
    ssl: options.flag("zooKeeperSSLEnable"),
    stores: {
      trusted: store("zooKeeperTruststoreLocation", "zooKeeperTruststorePassword"),
      own: store("zooKeeperKeystoreLocation", "zooKeeperKeystorePassword"),
    },
  };
  const [service = "hive", host = "_HOST", realm] = ["KrbServiceName", "KrbHostFQDN", "KrbRealm"].map((name) =>
    either(name),
  );
  const principal = either("principal");
  const authentication = [
    options.choice("auth", { noSasl: "nosasl", none: "plain", ldap: "plain", kerberos: "kerberos" }),
    options.choice("AuthMech", { 0: "nosasl", 1: "kerberos", 2: "plain", 3: "plain" }),
    principal ? ("kerberos" as const) : undefined,
  ].find(Boolean);
  const protections = { auth: "auth", "auth-int": "auth-int", "auth-conf": "auth-conf" } as const;
  const url = {
    hosts: hosts.split(",").map((each) => hostAndPort(each, discovery === "all" ? 2181 : 10_000)),
    zookeeper: discovery === "all" ? zookeeper : undefined,
    transport: options.choice("transportMode", { binary: "binary", sasl: "binary", http: "http" }) ?? olderTransport,
    httpPath: either("httpPath") ?? olderPath,
    headers: prefixed("http.header."),
    cookies: prefixed("http.cookie."),
    ssl: options.flag("ssl"),
    stores: {
      trusted: store("sslTrustStore", "trustStorePassword", "SSLTrustStorePwd"),
      own: store("sslKeyStore", "keyStorePassword", "SSLKeyStorePwd"),
    },
    authentication,
    user: either("user", "UID"),
    password: either("password", "PWD"),
    principal: principal ?? (realm && `${service}/${host}@${realm}`),
    protection: [options.choice("saslQop", protections), options.choice("sasl.qop", protections)].find(Boolean),
    proxyUser: either("hive.server2.proxy.user", "DelegationUID"),
    settings,
  };
  either(...WITHOUT_EFFECT);
  options.refuseOthers();
  return url;
}
