import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { kindOfPath } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { HubUnreachableError } from "./errors.js";

export { HubUnreachableError };

export async function resolveModelFolder(
  source: string,
  _options: { reporter?: Reporter; weights?: boolean } = {},
): Promise<string> {
  if ((await kindOfPath(source)) === "folder") return source;
  const [name, revision = "main"] = source.split("@");
  const home = process.env.HF_HOME ?? join(homedir(), ".cache", "huggingface");
  const folder = join(process.env.HF_HUB_CACHE ?? join(home, "hub"), `models--${name.replace("/", "--")}`);
  const commit = await readFile(join(folder, "refs", revision), "utf8").catch(() => {
    throw new HubUnreachableError(`There is no such folder: ${source}, and no cached model of that name.`);
  });
  return join(folder, "snapshots", commit);
}

export async function listRevisions(repo: string): Promise<string[]> {
  throw new HubUnreachableError(`The revisions of ${repo} are not cached.`);
}
