/**
 * The system's MIT Kerberos library, called through `koffi`, so that nothing is compiled and the machine's krb5.conf
 * holds. Only a connection that uses Kerberos loads this file. Calls that may ask the KDC run off the main thread.
 */
import { promisify } from "node:util";
import koffi from "koffi";

koffi.config({ async_stack_size: 1 << 20 });
// Without `deep`, a library that was built with the system's OpenSSL would call the one inside Node.
const library = koffi.load("libgssapi_krb5.so.2", { deep: true });

koffi.struct("Bytes", { length: "size_t", value: "void *" });
koffi.struct("Oid", { length: "uint32_t", elements: "void *" });
koffi.struct("Place", { key: "str", value: "str" });
koffi.struct("Places", { count: "uint32_t", elements: "Place *" });

const gss = (name: string, parameters: string) =>
  library.func(`uint32_t gss_${name}(_Out_ int32_t *minor, ${parameters})`);
const importName = gss("import_name", "Bytes *text, Oid *type, _Out_ void **name");
const acquire = gss(
  "acquire_cred_from",
  "void *name, uint32_t, void *, int usage, Places *, _Out_ void **credentials, void *, _Out_ uint32_t *seconds",
);
const initiate = gss(
  "init_sec_context",
  "void *credentials, _Inout_ void **context, void *service, Oid *mechanism, uint32_t flags, uint32_t, void *, " +
    "Bytes *input, void *, _Out_ Bytes *output, void *, void *",
);
const wrap = gss("wrap", "void *context, int encrypt, uint32_t, Bytes *input, void *, _Out_ Bytes *output");
const unwrap = gss("unwrap", "void *context, Bytes *input, _Out_ Bytes *output, void *, void *");
const display = gss("display_status", "int32_t code, int type, void *, _Inout_ uint32_t *more, _Out_ Bytes *text");
const releaseBytes = gss("release_buffer", "Bytes *");
const releaseName = gss("release_name", "void **");
const releaseCredentials = gss("release_cred", "void **");
const deleteContext = gss("delete_sec_context", "_Inout_ void **, void *");
const newLibraryContext = library.func("int32_t krb5_init_context(_Out_ void **)");
const freeLibraryContext = library.func("void krb5_free_context(void *)");
const findCache = library.func("int32_t krb5_cc_resolve(void *, str name, _Out_ void **cache)");
const destroyCache = library.func("int32_t krb5_cc_destroy(void *, void *cache)");

const oid = (hex: string) => ({ length: hex.length / 2, elements: Buffer.from(hex, "hex") });
const KERBEROS = oid("2a864886f712010202");
const PRINCIPAL_NAME = oid("2a864886f71201020201");
const SERVICE_AT_HOST = oid("2a864886f71201020104");
const INITIATE = 1;
const CONTINUE_NEEDED = 1;
/** The server proves who it is, and messages can be signed, encrypted, and checked for replay and order. */
const FLAGS = 2 | 4 | 8 | 16 | 32;
const KRB5_ERRORS_START = -1765328384;

type Handle = [unknown];
type Bytes = { length?: number; value?: unknown };

class GssError extends Error {
  /** The number in MIT's table of Kerberos errors, which begins with those of RFC 4120. */
  readonly code: number;

  constructor(major: number, minor: number) {
    const text: Bytes = {};
    display([0], minor || major, minor ? 2 : 1, null, [0], text);
    super(taken(text).toString().replace(/\0$/, ""));
    this.code = minor - KRB5_ERRORS_START;
  }
}

const given = (value: Buffer): Bytes => ({ length: value.length, value });

function taken(bytes: Bytes): Buffer {
  const copy = Buffer.from(bytes.length ? koffi.decode(bytes.value, "uint8_t", Number(bytes.length)) : []);
  releaseBytes([0], bytes);
  return copy;
}

function call(routine: typeof wrap, ...parameters: unknown[]): void {
  const minor = [0];
  const major = routine(minor, ...parameters);
  if (major !== 0) throw new GssError(major, minor[0]);
}

/** Whether the routine has finished its work. */
async function callOffThread(routine: typeof wrap, ...parameters: unknown[]): Promise<boolean> {
  const minor = [0];
  const offThread = promisify(routine.async) as (...all: unknown[]) => Promise<number>;
  const major = await offThread(minor, ...parameters);
  if (major > CONTINUE_NEEDED) throw new GssError(major, minor[0]);
  return major === 0;
}

async function withName<Result>(text: string | undefined, type: object, use: (name: unknown) => Promise<Result>) {
  const name: Handle = [null];
  if (text !== undefined) call(importName, given(Buffer.from(text)), type, name);
  return use(name[0]).finally(() => releaseName([0], name));
}

export interface Credentials {
  handle: unknown;
  secondsLeft: number;
  release(): void;
}

/** With a keytab, the library logs in when the cache is empty, and again when half of the ticket's life is over. */
export function acquireCredentials(
  principal: string | undefined,
  places: { ccache?: string; client_keytab?: string },
): Promise<Credentials> {
  const elements = Object.entries(places).flatMap(([key, value]) => (value ? [{ key, value }] : []));
  return withName(principal, PRINCIPAL_NAME, async (name) => {
    const [handle, seconds]: [Handle, number[]] = [[null], [0]];
    const store = elements.length > 0 ? { count: elements.length, elements } : null;
    await callOffThread(acquire, name, 0, null, INITIATE, store, handle, null, seconds);
    return { handle: handle[0], secondsLeft: seconds[0], release: () => releaseCredentials([0], handle) };
  });
}

export function emptyCache(name: string): void {
  const [context, cache]: Handle[] = [[null], [null]];
  if (newLibraryContext(context) !== 0) return;
  if (findCache(context[0], name, cache) === 0) destroyCache(context[0], cache[0]);
  freeLibraryContext(context[0]);
}

/** What a client shares with one server. `service` is a principal, or `name@host`. */
export class SecurityContext {
  isEstablished = false;
  private readonly handle: Handle = [null];

  constructor(private readonly service: string) {}

  /** The next token to send. Only the first step needs credentials. */
  step(credentials: Credentials | undefined, received: Buffer = Buffer.alloc(0)): Promise<Buffer> {
    return withName(this.service, this.service.includes("/") ? PRINCIPAL_NAME : SERVICE_AT_HOST, async (name) => {
      const [input, output] = [given(received), {}];
      const parameters = [this.handle, name, KERBEROS, FLAGS, 0, null, input, null, output, null, null];
      this.isEstablished = await callOffThread(initiate, credentials?.handle ?? null, ...parameters);
      return taken(output);
    });
  }

  wrap(message: Buffer, encrypt: boolean): Buffer {
    const output = {};
    call(wrap, this.handle[0], Number(encrypt), 0, given(message), null, output);
    return taken(output);
  }

  unwrap(message: Buffer): Buffer {
    const output = {};
    call(unwrap, this.handle[0], given(message), output, null, null);
    return taken(output);
  }

  /** It is safe to repeat. */
  close(): void {
    deleteContext([0], this.handle, null);
  }
}
