import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import pLimit, { type LimitFunction } from "p-limit";
import { inParallel } from "../concurrency.ts";
import { ReplacedFiles } from "../failures.ts";
import type { Files } from "../storage/files.ts";

const DOWNLOADS_AT_ONCE = 8;
const IDLE_MILLISECONDS = 30 * 60_000;

interface Copy {
  paths: Set<string>;
  readers: number;
  turn: LimitFunction;
  removal?: NodeJS.Timeout;
}

/** The embedded DuckDB reads only local files, so it works on copies of remote folders. A file never changes. */
export class LocalCopies {
  private readonly copies = new Map<string, Copy>();

  constructor(
    private readonly files: Files,
    private readonly base: () => string,
  ) {}

  /** Brings the folders up to date, and keeps them until a while after the function that it gives is called. */
  async hold(folders: string[]): Promise<() => void> {
    const held = [...new Set(folders)].map((folder) => {
      const copy = this.copies.get(folder) ?? { paths: new Set<string>(), readers: 0, turn: pLimit(1) };
      this.copies.set(folder, copy);
      clearTimeout(copy.removal);
      copy.readers++;
      return { folder, copy };
    });
    const release = () => {
      for (const { folder, copy } of held) {
        if (--copy.readers > 0) continue;
        const remove = () => void copy.turn(() => this.keepOnly(folder, copy, new Set())).catch(() => {});
        copy.removal = setTimeout(remove, IDLE_MILLISECONDS).unref();
      }
    };
    try {
      await inParallel(held, 2, ({ folder, copy }) => copy.turn(() => this.update(folder, copy)));
    } catch (error) {
      release();
      throw error;
    }
    return release;
  }

  private async update(folder: string, copy: Copy): Promise<void> {
    const paths = new Set((await this.files.sizes(folder)).keys());
    await this.keepOnly(folder, copy, paths);
    const missing = [...paths].filter((path) => !copy.paths.has(path));
    await inParallel(missing, DOWNLOADS_AT_ONCE, async (path) => {
      const content = await this.files.read(`${folder}/${path}`);
      if (!content) throw new ReplacedFiles(folder);
      // Another query may be reading the folder.
      const [file, draft] = [join(this.base(), folder, path), join(this.base(), crypto.randomUUID())];
      await mkdir(dirname(file), { recursive: true });
      await writeFile(draft, content);
      await rename(draft, file);
      copy.paths.add(path);
    });
  }

  private async keepOnly(folder: string, { paths }: Copy, kept: Set<string>): Promise<void> {
    for (const path of paths) {
      if (kept.has(path)) continue;
      paths.delete(path);
      await rm(join(this.base(), folder, path), { force: true });
    }
    if (kept.size === 0) await rm(join(this.base(), folder), { recursive: true, force: true });
  }
}
