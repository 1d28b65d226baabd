import { Failure, messageOf } from "../../schemas/failure.ts";

/** The driver renames some errors, and the server nests the deciding one under others, so every line counts. */
export function errorCodes(error: unknown): string[] {
  if (error instanceof Failure) return error.cause ? errorCodes(error.cause) : [];
  return messageOf(error).match(/^(ORA|NJS|DPI|PLS)-\d+/gm) ?? [];
}

export const hasCode = (error: unknown, ...codes: string[]): boolean =>
  errorCodes(error).some((code) => codes.includes(code));

export const NO_PRIVILEGE = ["ORA-01031", "ORA-41900"];

const USE_THICK = "Install Oracle Instant Client on the workers and set `thick: true` on this connection.";

/** Trying these again cures nothing, and a wrong password would lock the account. */
const SET_UP_REMEDIES: Record<string, string> = {
  "ORA-01017": "Correct the user and password in the url.",
  "ORA-28000": "Run: ALTER USER <user> ACCOUNT UNLOCK;",
  "ORA-28001": "Give the account a new password.",
  "ORA-01045": "Run: GRANT CREATE SESSION TO <user>;",
  "ORA-01031": "Run `tunnel check`, which prints the missing grants.",
  "ORA-01325": "Run: ALTER DATABASE ADD SUPPLEMENTAL LOG DATA;",
  "ORA-65040": "Use a common user (C##…), or upgrade: before 19.10 a pluggable database cannot be mined from inside.",
  "NJS-100": USE_THICK,
  "NJS-116": USE_THICK,
  "NJS-138": USE_THICK,
  "NJS-533": USE_THICK,
  "NJS-118": "A process uses one mode: give every Oracle connection the same `thick` setting, and restart the worker.",
  "NJS-090": "A process uses one client: give every Oracle connection the same `thick` setting.",
  "DPI-1047": "Install Oracle Instant Client. On Linux add its folder to ldconfig; elsewhere set `thick.libDir`.",
};

/** A `stop` failure if a person must change the set-up, else the error as it is. */
export function explained(error: unknown): unknown {
  if (hasCode(error, "ORA-16331") && !(error instanceof Failure)) {
    const remedy =
      "LogMiner needs every pluggable database whose redo it passes. Run: ALTER PLUGGABLE DATABASE ALL OPEN;";
    return new Failure({ kind: "retry", message: messageOf(error).split("\n")[0], remedy }, { cause: error });
  }
  const code = errorCodes(error).find((code) => code in SET_UP_REMEDIES);
  if (!code || error instanceof Failure) return error;
  const message = messageOf(error).split("\n")[0];
  return new Failure({ kind: "stop", message, remedy: SET_UP_REMEDIES[code] }, { cause: error });
}
