import { Failure, refusal } from "../../schemas/failure.ts";

export type Path = readonly PropertyKey[];

/** Neither text quotes a value that could be a secret. */
export interface Mistake {
  line: number;
  message: string;
  fix: string;
}

export type Report = (path: Path, message: string, fix: string) => void;

export function failureOf(file: string, mistakes: Mistake[]): Failure {
  const lines = new Set(
    mistakes
      .toSorted((first, second) => first.line - second.line)
      .map(({ line, message, fix }) => `${file}:${line}: ${message} ${fix}`),
  );
  return refusal(
    [...lines].join("\n"),
    `Correct ${lines.size === 1 ? "this mistake" : `these ${lines.size} mistakes`} in ${file}.`,
  );
}

export const isMapping = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;

export const valueAt = (root: unknown, path: Path): unknown =>
  path.reduce((value, key) => (value as Record<PropertyKey, unknown> | null | undefined)?.[key], root);
