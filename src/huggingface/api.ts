// Questions about a repository. Answers are checked, since a mirror or a captive portal may give them.

import { listFiles } from "@huggingface/hub";
import { z } from "zod";
import type { Reporter } from "../support/reporter.js";
import { contactTimeout, endpoint, stallTimeout } from "./environment.js";
import { request, withRetries } from "./http.js";
import { apiAddress, COMMIT_PATTERN, checkedPath, type Entry, type Repository } from "./repository.js";

const commitSchema = z.object({ sha: z.string().regex(COMMIT_PATTERN) });
const namesSchema = z.array(z.object({ name: z.string() })).default([]);
const refsSchema = z.object({ branches: namesSchema.unwrap(), tags: namesSchema });
const entrySchema = z.object({
  type: z.string(),
  path: z.string(),
  size: z.int().min(0).default(0),
  oid: z.string().optional(),
  lfs: z.object({ oid: z.string() }).nullish(),
});

/** Gives up quickly, so that the caller can turn to the cache. With a `reporter`, it waits out a rate limit. */
function ask<Answer>(
  repository: Repository,
  path: string,
  schema: z.ZodType<Answer>,
  reporter?: Reporter,
): Promise<Answer> {
  const address = apiAddress(repository, path);
  const inTime = (): AbortSignal => AbortSignal.timeout(contactTimeout());
  const attempt = async (): Promise<Answer> =>
    schema.parse(await (await request(address, repository, inTime())).json());
  return withRetries(attempt, { attempts: 3, deadline: inTime(), reporter });
}

export async function commitOf(repository: Repository, reporter?: Reporter): Promise<string> {
  return (await ask(repository, `revision/${encodeURIComponent(repository.revision)}`, commitSchema, reporter)).sha;
}

export async function branchesAndTags(repository: Repository, reporter: Reporter): Promise<string[]> {
  const { branches, tags } = await ask(repository, "refs", refsSchema, reporter);
  return [...new Set([...branches, ...tags].map(({ name }) => name))];
}

/** What one folder holds at a commit; `""` is the root. */
export function listRemoteFolder(
  repository: Repository,
  commit: string,
  folder: string,
  reporter: Reporter,
): Promise<Entry[]> {
  const fetchPage = async (address: string | URL | Request): Promise<Response> => {
    const page = await request(String(address), repository, AbortSignal.timeout(stallTimeout()));
    // Only the link to the next page is passed on: the library prints what some other headers say.
    const link = page.headers.get("link");
    return new Response(page.body, { headers: link ? { link } : {} });
  };
  const { type, name } = repository;
  const query = { repo: { type, name }, revision: commit, path: folder, hubUrl: endpoint(), fetch: fetchPage };
  return withRetries(
    async () => {
      const entries: Entry[] = [];
      for await (const listed of listFiles(query)) {
        const { type, path, size, oid, lfs } = entrySchema.parse(listed);
        entries.push({
          path: checkedPath(path, repository),
          isFolder: type === "directory",
          size,
          hash: lfs?.oid ?? oid,
        });
      }
      return entries;
    },
    { attempts: 4, reporter },
  );
}
