import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, InputError, messageOf } from "../support/errors.js";
import { accessToken, endpoint, isOffline } from "./environment.js";
import { HubRefusalError, HubUnreachableError } from "./errors.js";
import { describe, pageAddress, type Repository } from "./repository.js";

const MAX_REDIRECTS = 10;
const MAX_PAUSE_MILLISECONDS = 300_000;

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
  if (isOffline()) throw new HubUnreachableError("The Hub is switched off by HF_HUB_OFFLINE.");
  const token = await accessToken();
  let url = new URL(address);
  for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
    // Large files come from other hosts, which must never see the token.
    const isHub = url.origin === new URL(endpoint()).origin;
    const response = await fetch(url, {
      headers: token && isHub ? { ...headers, authorization: `Bearer ${token}` } : headers,
      redirect: "manual",
      signal,
    });
    if (response.ok) return response;
    await response.body?.cancel();
    const location = response.headers.get("location");
    if (response.status >= 400 || !location) throw failureOf(response, repository, token !== undefined);
    url = new URL(location, url);
  }
  throw new Error("too many redirects");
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
  if (code === "RepoNotFound" || status === 401 || (status === 404 && !code)) {
    const advice = hasToken ? "check that your token is valid and may read it" : "set HF_TOKEN";
    return new HubRefusalError(
      `The Hub has no ${describe(repository)}. Check the spelling; if it is private, ${advice}.`,
    );
  }
  if (code || reason) return new HubRefusalError(`The Hub refused the ${describe(repository)}: ${reason ?? code}`);
  // The Hub explains its refusals in those headers, so this one comes from a proxy or a firewall.
  return unreachableError(`status ${status}`);
}

export function gatedError(repository: Repository, hasToken: boolean): HubRefusalError {
  const advice = hasToken ? "with the account that owns your token" : 'and set HF_TOKEN or run "hf auth login"';
  return new HubRefusalError(
    `The ${describe(repository)} is gated. Accept its terms at ${pageAddress(repository)} ${advice}.`,
  );
}

function unreachableError(cause: string): HubUnreachableError {
  const hasProxy = process.env.HTTPS_PROXY || process.env.https_proxy;
  const hint = hasProxy ? " Node uses HTTPS_PROXY only from version 24, with NODE_USE_ENV_PROXY=1." : "";
  return new HubUnreachableError(`The Hub at ${endpoint()} cannot be reached (${cause}).${hint}`);
}

export interface RetryLimits {
  /** How many failures in a row end the work. */
  attempts: number;
  /** No attempt starts after this has fired, and no pause outlasts it. */
  deadline?: AbortSignal;
  /** Failures count anew whenever this has grown. */
  achieved?(): number;
}

/** Tries again after faults of the network or the server, pausing longer each time. */
export async function withRetries<Result>(attempt: () => Promise<Result>, limits: RetryLimits): Promise<Result> {
  let best = 0;
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof InputError || isDiskError(error)) throw error;
      const achieved = limits.achieved?.() ?? 0;
      if (achieved > best) [best, failures] = [achieved, 1];
      const failure = unreachableError(causeOf(error));
      if (failures >= limits.attempts) throw failure;
      const asked = error instanceof BusyError ? Math.min(error.pauseMilliseconds, MAX_PAUSE_MILLISECONDS) : 0;
      await sleep(Math.max(asked, 100 * 3 ** (failures - 1)), undefined, { signal: limits.deadline }).catch(() => {
        throw failure;
      });
    }
  }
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
