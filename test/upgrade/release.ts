/** Release 0.1.0, built from the project's history. */
import { execSync } from "node:child_process";
import { readdirSync, readFileSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import ts from "typescript";
import { installOnce } from "../../workers/programs.ts";
import { run } from "../servers/process.ts";

const ROOT = join(import.meta.dirname, "../..");
const compilerOptions = {
  target: ts.ScriptTarget.ES2023,
  module: ts.ModuleKind.ESNext,
  verbatimModuleSyntax: true,
  rewriteRelativeImportExtensions: true,
};

/** It runs on this checkout's packages. */
function linkPackages(folder: string): void {
  rmSync(join(folder, "node_modules"), { force: true });
  symlinkSync(realpathSync(join(ROOT, "node_modules")), join(folder, "node_modules"));
}

/** Gives the path of its command line. */
export async function installRelease(): Promise<string> {
  const folder = await installOnce("data-tunnel-0.1.0", async (folder) => {
    await mkdir(folder);
    const parts = "package.json index.ts activities cli connectors replication schemas workers workflows";
    execSync(`git archive ed7910f ${parts} | tar -x -C "$FOLDER"`, {
      cwd: ROOT,
      env: { ...process.env, FOLDER: folder },
    });
    for (const path of readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((path) =>
      /(?<!\.d)\.ts$/.test(path),
    )) {
      const built = join(folder, "dist", path.replace(/ts$/, "js"));
      await mkdir(dirname(built), { recursive: true });
      await writeFile(built, ts.transpile(readFileSync(join(folder, path), "utf8"), compilerOptions));
    }
    linkPackages(folder);
    await run(process.execPath, [join(folder, "dist/workers/write-artifacts.js")]);
  });
  linkPackages(folder);
  return join(folder, "dist/cli/main.js");
}
