import { readdir, readFile } from "node:fs/promises";
import { basename, join, resolve, sep } from "node:path";
import { HubUnreachableError } from "../huggingface/http.js";
import { listRevisions, resolveModelFolder } from "../huggingface/models.js";
import { COMMIT_PATTERN } from "../huggingface/repository.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { ADAPTER_CONFIG, holdsWeights, listFolder, MODEL_CONFIG } from "./layout.js";
import { TRAINER_STATE } from "./trainer-state.js";

export interface Candidate {
  source: string;
  name: string;
  directory: string;
  stepInName: number | undefined;
  /** A run's end product, or another name for one of its checkpoints, rather than a checkpoint. */
  isFinal: boolean;
  /** Named by the user, rather than found in a folder or by a pattern. */
  isListed: boolean;
  /** Why a revision could not be fetched. It then has no folder. */
  failure?: InputError;
}

const STEP_IN_NAME =
  /(?<![a-z])(?:(?:global)?steps?|checkpoint|ckpt|iter(?:ation)?|ba(?:tch)?)[-_=]?(?:(\d+(?:\.\d+)?)k(?![a-z])|(\d+)(?![\da-z]))/gi;
/** A folder so named is a checkpoint even while it is empty. DeepSpeed's `global_step` folders are parts of one. */
const CHECKPOINT_FOLDER = /^(tmp-)?(checkpoint|ckpt|step|global_step_|iter|ba)[-_]?\d+$/i;
/** The whole name, since `llama-7B` is no count of tokens. */
const TOKENS_AS_NAME = /(?:^|@)(?:(?:checkpoint|ckpt|tokens?)[-_=]?)?(\d+(?:\.\d+)?)([kmbt])(?:[-_]?tok(?:ens)?)?$/i;
const FINAL_NAME = /(?<![a-z])(final|last|latest|best|main)(?![a-z])/i;

const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

/** The last step that a name mentions: `checkpoint-900`, `stage1-step1000-tokens5B`, `step-50K`, `ba500`, `000300`. `1.5B` gives its tokens. */
function stepInName(name: string): number | undefined {
  const [, count, unit] = TOKENS_AS_NAME.exec(name) ?? [];
  if (count) return Math.round(Number(count) * 1000 ** (1 + "kmbt".indexOf(unit.toLowerCase())));
  const [, thousands, units] = [...name.matchAll(STEP_IN_NAME)].at(-1) ?? [];
  const step = thousands ? Math.round(Number(thousands) * 1000) : Number(units ?? /(?:^|@)(\d+)$/.exec(name)?.[1]);
  return Number.isSafeInteger(step) ? step : undefined;
}

export function isNamedByTokens(name: string): boolean {
  return /[mbt]/i.test(TOKENS_AS_NAME.exec(name)?.[2] ?? "");
}

function candidateAt(source: string, directory: string, name = displayName(source, directory)): Candidate {
  // A shortened commit may happen to be all digits.
  const isCommit = COMMIT_PATTERN.test(basename(source)) && basename(source).startsWith(name.slice(-7));
  const step = isCommit ? undefined : stepInName(name);
  const isFinal = step === undefined && FINAL_NAME.test(name.slice(name.indexOf("@") + 1));
  return { source, name, directory, stepInName: step, isFinal, isListed: false };
}

export async function expandSource(source: string, reporter: Reporter): Promise<Candidate[]> {
  if ((await kindOfPath(source)) === "folder") return expandFolder(source);
  if (/@.*\*/.test(source)) return expandPattern(source, reporter);
  return [{ ...candidateAt(source, await resolveModelFolder(source, { reporter })), isListed: true }];
}

async function expandPattern(source: string, reporter: Reporter): Promise<Candidate[]> {
  const [repo, pattern] = [source.slice(0, source.indexOf("@")), source.slice(source.indexOf("@") + 1)];
  const literals = pattern.split(/\*+/).map((literal) => literal.replace(/[^\w]/g, "\\$&"));
  const matcher = new RegExp(`^${literals.join(".*")}$`);
  const revisions = (await listRevisions(repo, { reporter })).toSorted(byNumbers);
  const candidates: Candidate[] = [];
  for (const revision of revisions.filter((name) => matcher.test(name))) {
    const name = `${repo}@${revision}`;
    try {
      candidates.push(candidateAt(name, await resolveModelFolder(name, { reporter })));
    } catch (failure) {
      if (!(failure instanceof InputError) || failure instanceof HubUnreachableError) throw failure;
      candidates.push({ ...candidateAt(name, name, name), failure });
    }
  }
  if (candidates.length > 0) return candidates;
  throw new InputError(
    `No revision of ${repo} matches ${pattern}. It has ${revisions.length}, such as ${revisions.slice(0, 5).join(", ")}.`,
  );
}

async function expandFolder(folder: string): Promise<Candidate[]> {
  const names = await listFolder(folder);
  if (!holdsWeights(names)) {
    if (names.includes("snapshots") && (names.includes("refs") || repoOfCachePath(folder))) return expandCache(folder);
    if (basename(resolve(folder)) === "snapshots" && repoOfCachePath(folder)) return expandCache(join(folder, ".."));
  }
  const inside: Candidate[] = [];
  for (const [name, path] of await subfolders(folder)) {
    const contents = await listFolder(path);
    const candidate = candidateAt(path, path);
    // A model's own folder may hold exports and variants of it, which are not steps of its training.
    const isStep = contents.includes(TRAINER_STATE) || candidate.stepInName !== undefined;
    const isCheckpoint = CHECKPOINT_FOLDER.test(name) || isNamedByTokens(name);
    if (isCheckpoint || (isModelFolder(contents) && (isStep || !holdsWeights(names)))) {
      inside.push(candidate);
    }
  }
  const itself = candidateAt(folder, folder);
  // A step's model may lie one folder down.
  const isOneStep = CHECKPOINT_FOLDER.test(itself.name) && inside.every(({ stepInName }) => stepInName === undefined);
  if (inside.length > 0 && !(isOneStep && !holdsWeights(names))) {
    return holdsWeights(names) ? [...inside, { ...itself, stepInName: undefined, isFinal: true }] : inside;
  }
  const isCheckpoint = isModelFolder(names) || CHECKPOINT_FOLDER.test(itself.name);
  return isCheckpoint ? [{ ...itself, isListed: true }] : [];
}

function isModelFolder(names: string[]): boolean {
  return holdsWeights(names) || [MODEL_CONFIG, ADAPTER_CONFIG, TRAINER_STATE].some((name) => names.includes(name));
}

async function subfolders(folder: string): Promise<[name: string, path: string][]> {
  const found: [string, string][] = [];
  for (const name of (await listFolder(folder)).sort(byNumbers)) {
    const path = join(folder, name);
    if (!name.startsWith(".") && (await kindOfPath(path)) === "folder") found.push([name, path]);
  }
  return found;
}

/** Snapshots are named by commit, and `refs/` says which branch or tag each one is. */
async function expandCache(folder: string): Promise<Candidate[]> {
  const repo = repoOfCachePath(folder) ?? basename(resolve(folder));
  const refs = join(folder, "refs");
  const revisionOfCommit = new Map<string, string>();
  for (const ref of (await kindOfPath(refs)) === "folder" ? (await readdir(refs, { recursive: true })).sort() : []) {
    if ((await kindOfPath(join(refs, ref))) !== "file") continue;
    const commit = (await readFile(join(refs, ref), "utf8")).trim();
    if (!revisionOfCommit.has(commit) || stepInName(ref) !== undefined) {
      revisionOfCommit.set(commit, ref.replaceAll(sep, "/"));
    }
  }
  const snapshots = (await subfolders(join(folder, "snapshots"))).map(([commit, path]) => {
    const candidate = candidateAt(path, path, `${repo}@${revisionOfCommit.get(commit) ?? commit.slice(0, 7)}`);
    return { ...candidate, isFinal: candidate.stepInName === undefined };
  });
  return snapshots.sort((a, b) => byNumbers(a.name, b.name));
}

/** `org/name` for a path inside the Hub cache's folder for that model. */
export function repoOfCachePath(path: string): string | undefined {
  return /[/\\]models--([^/\\]+)([/\\]snapshots([/\\][^/\\]+)?)?$/.exec(resolve(path))?.[1].replace("--", "/");
}

/** A Hub name as it was given, or a folder's own name. `directory` is where `source` led. */
export function displayName(source: string, directory: string): string {
  if (resolve(source) !== resolve(directory)) return source;
  const repo = repoOfCachePath(directory);
  const name = basename(resolve(directory));
  return repo ? `${repo}@${COMMIT_PATTERN.test(name) ? name.slice(0, 7) : name}` : name;
}
