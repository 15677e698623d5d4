// Requests to the Hub: the token, retries, and what each failure means to the user.
import { setTimeout as sleep } from "node:timers/promises";
import { listFiles } from "@huggingface/hub";
import retry from "p-retry";
import { z } from "zod";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import {
  accessToken,
  COMMIT_PATTERN,
  contactTimeout,
  type Entry,
  endpoint,
  isOffline,
  pageAddress,
  type Repository,
  repositoryText,
  stallTimeout,
  staysInside,
} from "./repository.js";

/** The Hub counts requests in windows of five minutes. */
const MAX_PAUSE_MILLISECONDS = 301_000;

/** The Hub is switched off or out of reach, and the cache cannot stand in for it. */
export class HubUnreachableError extends InputError {}

/** The Hub answered that something is missing or closed to this user. */
export class HubRefusalError extends InputError {}

/** The server is overloaded or is limiting this user. */
class BusyError extends Error {
  constructor(
    status: number,
    readonly pauseMilliseconds: number,
  ) {
    super(`status ${status}`);
  }
}

/** A successful response, or an error that says why there is none. */
export async function request(
  address: string,
  repository: Repository,
  signal: AbortSignal,
  headers: Record<string, string> = {},
): Promise<Response> {
  if (isOffline()) throw new HubUnreachableError("Hugging Face is switched off by HF_HUB_OFFLINE.");
  const token = await accessToken();
  const get = async (isSigned: boolean): Promise<Response> => {
    const authorization = isSigned && { authorization: `Bearer ${token}` };
    const response = await fetch(address, { headers: { ...headers, ...authorization }, signal });
    if (!response.ok) await response.body?.cancel();
    return response;
  };
  // Other hosts must never see the token. Large files come from such, and fetch drops it when it is sent on to one.
  const response = await get(!!token && new URL(address).origin === new URL(endpoint()).origin);
  // The Hub refuses an expired token even where it needs none.
  const last = token && response.status === 401 ? await get(false) : response;
  if (last.ok) return last;
  throw failureOf(last.status === 401 ? response : last, repository, token !== undefined);
}

function failureOf({ status, headers }: Response, repository: Repository, hasToken: boolean): Error {
  if (status >= 500 || status === 429 || status === 408) {
    const seconds = headers.get("retry-after") ?? /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1];
    return new BusyError(status, 1000 * Number(seconds) || 0);
  }
  const code = headers.get("x-error-code");
  const reason = headers.get("x-error-message");
  if (code === "GatedRepo") return gatedError(repository, hasToken);
  if (code === "RevisionNotFound") {
    return new HubRefusalError(
      `${repository.name} has no branch, tag or commit "${repository.revision}". See ${pageAddress(repository)}.`,
    );
  }
  if (status === 401 && hasToken && code !== "RepoNotFound") {
    return new HubRefusalError(
      `Hugging Face refused your token${reason ? ` (${reason})` : ""}, and does not give the ${repositoryText(repository)} ` +
        'without one. Check the name, and run "hf auth login" or renew HF_TOKEN.',
    );
  }
  if (code === "RepoNotFound" || status === 401 || (status === 404 && !code)) {
    const advice = hasToken ? "check that your token is valid and may read it" : "set HF_TOKEN";
    return new HubRefusalError(
      `Hugging Face has no ${repositoryText(repository)}. Check the spelling; if it is private, ${advice}.`,
    );
  }
  if (code || reason)
    return new HubRefusalError(`Hugging Face refused the ${repositoryText(repository)}: ${reason ?? code}`);
  // The Hub explains its refusals in those headers, so this one comes from a proxy or a firewall.
  return unreachableError(`status ${status}`);
}

export function gatedError(repository: Repository, hasToken: boolean): HubRefusalError {
  const advice = hasToken
    ? "with the account that owns your token, and renew that if it has expired"
    : 'and set HF_TOKEN or run "hf auth login"';
  return new HubRefusalError(
    `The ${repositoryText(repository)} is gated. Accept its terms at ${pageAddress(repository)} ${advice}.`,
  );
}

function unreachableError(cause: string): HubUnreachableError {
  const hasProxy = process.env.HTTPS_PROXY || process.env.https_proxy;
  const hint = hasProxy ? " Node uses HTTPS_PROXY only from version 24, with NODE_USE_ENV_PROXY=1." : "";
  return new HubUnreachableError(`Hugging Face at ${endpoint()} cannot be reached (${cause}).${hint}`);
}

interface RetryLimits {
  /** How many failures in a row end the work. */
  attempts: number;
  /** No attempt starts after this has fired. */
  deadline?: AbortSignal;
  /** Failures do not count while this grows. */
  achieved?(): Promise<number>;
  /** Hears of each pause that the server asks for. Without it, such a server counts as out of reach. */
  reporter?: Reporter;
}

/** Tries again after faults of the network or the server, pausing longer each time. */
export async function withRetries<Result>(attempt: () => Promise<Result>, limits: RetryLimits): Promise<Result> {
  const { attempts, deadline, achieved, reporter } = limits;
  const isFinal = (error: unknown): boolean => error instanceof InputError || isDiskError(error);
  let best = 0;
  return retry(attempt, {
    ...{ retries: attempts - 1, minTimeout: 100, factor: 3 },
    async shouldConsumeRetry() {
      const before = best;
      best = Math.max(best, (await achieved?.()) ?? 0);
      return best === before;
    },
    async onFailedAttempt({ error, retriesLeft }) {
      const pause = error instanceof BusyError ? Math.min(error.pauseMilliseconds, MAX_PAUSE_MILLISECONDS) : 0;
      if (isFinal(error) || (pause > 0 ? !reporter : deadline?.aborted)) throw error;
      if (pause === 0 || retriesLeft === 0) return;
      reporter?.notice(
        `Hugging Face limits requests, so the next one waits ${pause / 1000} s. HF_TOKEN raises the limit.`,
      );
      await sleep(pause);
    },
  }).catch((error) => {
    throw isFinal(error) ? error : unreachableError(causeOf(error));
  });
}

/** fetch wraps the system errors of its sockets, so one that arrives bare comes from a file. */
export function isDiskError(error: unknown): boolean {
  return error instanceof Error && "syscall" in error;
}

function causeOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  if (error.name === "TimeoutError" || error.name === "AbortError") return "no answer in time";
  if (error instanceof SyntaxError || error.name === "ZodError") return "something else answered in its place";
  return codeOf(error.cause) ?? messageOf(error.cause ?? error);
}

// Questions about a repository. Answers are checked, since a mirror or a captive portal may give them.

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
  const address = `${endpoint()}/api/${repository.type}s/${repository.name}/${path}`;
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
        if (!staysInside(path)) {
          throw new InputError(`${name} lists a file named ${JSON.stringify(path)}, which is not a safe path.`);
        }
        entries.push({ path, isFolder: type === "directory", size, hash: lfs?.oid ?? oid });
      }
      return entries;
    },
    { attempts: 4, reporter },
  );
}
