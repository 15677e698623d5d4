// The checkpoints that folders, patterns and Hub names stand for, in the order of their steps, now or as they come.
import { readdir, realpath, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { HubUnreachableError } from "../huggingface/http.js";
import { ADAPTER_CONFIG, MODEL_CONFIG, TRAINER_STATE } from "../huggingface/model-files.js";
import { listRevisions, resolveModelFolder } from "../huggingface/models.js";
import { COMMIT_PATTERN, repoOfCachePath } from "../huggingface/repository.js";
import { cachedRevisions } from "../huggingface/snapshot.js";
import { InputError } from "../support/errors.js";
import { kindOfPath } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { displayName, folderOfWeights, holdsWeights, listFolder, readWeightFolder } from "./layout.js";
import { readTrainerState, type TrainerState, type TrainingLogEntry } from "./training-run.js";

export interface SeriesEntry {
  /** For `openCheckpoint`. */
  source: string;
  /** Unique within the series. */
  name: string;
  step: number;
  /** Set where no step is known, so that `step` only counts the checkpoints. */
  numbered?: true;
  /** The training log up to this step; empty without a trainer_state.json. */
  log: TrainingLogEntry[];
}

interface Series {
  /** In order of step. */
  checkpoints: SeriesEntry[];
  /** Folders whose files are missing, cut short or otherwise unreadable. The caller waits, skips them or stops. */
  unfinished: { source: string; name: string; step?: number; reason: string }[];
}

type Found = Candidate & TrainerState;
type Placed = Found & Pick<SeriesEntry, "step" | "numbered">;

const STEP_REMEDY = 'give it a trainer_state.json with a "global_step", or a name such as step1000';

/** Finds the checkpoints that `sources` stand for, checks that their files are whole, and orders them. */
export async function listSeries(
  sources: string[],
  { reporter = silentReporter }: { reporter?: Reporter } = {},
): Promise<Series> {
  const found: Found[] = [];
  const unfinished: Series["unfinished"] = [];
  for (const candidate of await distinctCandidates(sources, reporter)) {
    try {
      if (candidate.failure) throw candidate.failure;
      // Notices about the files are left to whoever opens the checkpoint.
      const { directory } = await readWeightFolder(candidate.directory, silentReporter);
      const isStateBelow = (await kindOfPath(join(directory, TRAINER_STATE))) === "file";
      const state = await readTrainerState(isStateBelow ? directory : candidate.directory);
      const { name, stepInName } = candidate;
      if (state.step !== undefined && stepInName !== undefined && state.step !== stepInName) {
        reporter.notice(`${name} is taken as step ${state.step}, as its trainer_state.json says.`);
      }
      found.push({ ...candidate, ...state, step: state.step ?? stepInName });
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      const { source, name, stepInName: step } = candidate;
      unfinished.push({ source, name, step, reason: error.message });
    }
  }
  const ordered = orderBySteps(withoutBestModels(found, reporter), reporter);
  const byName = groupBy(ordered, ({ name }) => name);
  const checkpoints = ordered.map(({ source, name, step, numbered, log }) => {
    return { source, name: byName.get(name)?.length === 1 ? name : source, step, ...(numbered && { numbered }), log };
  });
  return { checkpoints, unfinished };
}

/** One folder may be reached twice, as when `latest` links to `checkpoint-900`. */
async function distinctCandidates(sources: string[], reporter: Reporter): Promise<Candidate[]> {
  const byFolder = new Map<string, Candidate>();
  for (const source of sources) {
    const candidates = await expandSource(source, reporter);
    if (candidates.length === 0 && sources.length > 1) reporter.notice(`${source} holds no checkpoint of its own.`);
    for (const candidate of candidates) {
      const folder = await realpath(candidate.directory).catch(() => candidate.directory);
      const earlier = byFolder.get(folder);
      if (earlier?.stepInName === undefined) byFolder.set(folder, candidate);
      else if (candidate.stepInName !== undefined && candidate.stepInName !== earlier.stepInName) {
        reporter.notice(`${candidate.name} is left out: it is the very same folder as ${earlier.name}.`);
      }
    }
  }
  return [...byFolder.values()];
}

/** A run that ends on its best model saves those weights under its last step. One that the user names is kept. */
function withoutBestModels(found: Found[], reporter: Reporter): Found[] {
  const doubtful = found.filter(({ isFinal, isListed, keepsBest }) => isFinal && keepsBest && !isListed);
  if (doubtful.length === found.length) return found;
  for (const { name } of doubtful) {
    reporter.notice(`${name} is left out: its run kept a best model, so its weights may be those of any step.`);
  }
  return found.filter((entry) => !doubtful.includes(entry));
}

function isPlaced(found: Found): found is Placed {
  return found.step !== undefined;
}

function orderBySteps(found: Found[], reporter: Reporter): Placed[] {
  const placed = found.filter(isPlaced).sort((a, b) => a.step - b.step);
  const stepless = found.filter((entry) => !isPlaced(entry));
  const last = placed.at(-1);
  const finalStep = last?.keepsBest ? undefined : last?.finalStep;
  const strangers = stepless.filter(({ isFinal, isListed }) => !isFinal || (isListed && finalStep === undefined));
  if (!last || strangers.length > 0) {
    const isGivenInOrder = found.filter(isPlaced).every(({ step }, index) => step === placed[index].step);
    if (last && !(isGivenInOrder && strangers.every(({ isListed }) => isListed))) {
      throw new InputError(
        `No step is known for ${strangers[0].source}, so it cannot be ordered among the others. ` +
          `List the checkpoints one by one in order, or ${STEP_REMEDY}.`,
      );
    }
    return numberInGivenOrder(found, stepless, reporter);
  }

  const ordered = withoutFinalCopies(placed, reporter);
  for (const final of stepless) {
    if (finalStep !== undefined && finalStep > last.step && stepless.length === 1) {
      reporter.notice(`${final.name} records no step. It is taken as step ${finalStep}, the run's max_steps.`);
      ordered.push({ ...final, step: finalStep });
    } else {
      reporter.notice(`${final.name} records no step and is left out as a final copy. To study it, ${STEP_REMEDY}.`);
    }
  }
  checkStages(ordered);
  return ordered;
}

function numberInGivenOrder(found: Found[], stepless: Found[], reporter: Reporter): Placed[] {
  if (found.length > 0) {
    reporter.notice(
      `No step is known for ${stepless[0].name}, so the checkpoints are numbered from 1 in this order: ` +
        `${found.map(({ name }) => name).join(", ")}.`,
    );
  }
  return found.map((entry, index) => ({ ...entry, step: index + 1, numbered: true }));
}

function withoutFinalCopies(placed: Placed[], reporter: Reporter): Placed[] {
  return [...groupBy(placed, ({ step }) => step)].map(([step, sameStep]) => {
    const [kept, ...others] = sameStep.toSorted((a, b) => Number(a.isFinal) - Number(b.isFinal));
    for (const other of others) {
      if (!other.isFinal) {
        throw new InputError(
          `${kept.source} and ${other.source} are both step ${step}. ` +
            "A series is one run: leave one out, or study the runs apart and compare them.",
        );
      }
      reporter.notice(`${other.name} is left out as the final copy of ${kept.name}: both are step ${step}.`);
    }
    return kept;
  });
}

/** Some runs count steps from zero in each stage, and ordering by step would shuffle the stages together. */
function checkStages(ordered: Placed[]): void {
  const staged = ordered
    .map(({ name }) => ({ name, stage: Number(/stage[-_]?(\d+)/i.exec(name)?.[1]) }))
    .filter(({ stage }) => !Number.isNaN(stage));
  const index = staged.findIndex(({ stage }, at) => at > 0 && stage < staged[at - 1].stage);
  if (index < 0) return;
  throw new InputError(
    `${staged[index - 1].name} has a lower step than ${staged[index].name} of an earlier stage, so steps start anew ` +
      "in each stage. Study one stage at a time.",
  );
}

const MODEL_FILE = /\.(safetensors|bin|json|model|txt)$/;

/** The names, sizes and times of a model's files: a change shows here without reading any weights. */
export async function stampOfFolder(given: string): Promise<unknown[]> {
  const directory = await folderOfWeights(given).catch(() => given);
  const stamp: unknown[] = [];
  const names = await readdir(directory).catch(() => []);
  for (const name of names.filter((entry) => MODEL_FILE.test(entry)).sort()) {
    const file = await stat(join(directory, name)).catch(() => undefined);
    stamp.push(name, file?.size, file?.mtimeMs);
  }
  return stamp;
}

/** The signature changes when a checkpoint comes, goes, is finished or is written again. */
async function look(sources: string[]): Promise<{ signature: string; count: number; isOver: boolean }> {
  const { checkpoints, unfinished } = await listSeries(sources);
  const last = checkpoints.at(-1);
  const finalStep = last && (await readTrainerState(await resolveModelFolder(last.source))).finalStep;
  const stamps = [];
  for (const { source, step, log } of checkpoints) stamps.push([source, step, log.length, await stampOfFolder(source)]);
  return {
    signature: JSON.stringify([stamps, unfinished.length]),
    count: checkpoints.length,
    isOver: last !== undefined && finalStep !== undefined && last.step >= finalStep,
  };
}

/**
 * Follows a training job: does `work` again whenever its checkpoints change, and gives the outcome at its last step.
 * Without a `max_steps` in trainer_state.json, only `signal` ends the watch.
 */
export async function watchCheckpoints<Outcome>(
  { checkpoints: sources, watchInterval }: { checkpoints: string[]; watchInterval: number },
  work: () => Promise<Outcome>,
  reporter: Reporter,
  signal?: AbortSignal,
): Promise<Outcome> {
  const pause = (): Promise<void> => sleep(1000 * watchInterval, undefined, { signal });
  let done: string | undefined;
  // A checkpoint counts once it has looked the same twice, since a trainer writes its small files after the weights.
  for (let earlier = await look(sources); ; ) {
    if (!earlier.isOver) await pause();
    const now = await look(sources);
    if (now.signature === earlier.signature && now.signature !== done) {
      try {
        const outcome = now.count > 0 ? await work() : undefined;
        if (outcome !== undefined && now.isOver) return outcome;
        done = now.signature;
        reporter.notice(`Waiting for checkpoint number ${now.count + 1} in ${sources.join(", ")}.`);
      } catch (error) {
        // A trainer that keeps only its last few checkpoints may remove one in the middle of the work.
        if (!(error instanceof InputError) || (await look(sources)).signature === now.signature) throw error;
        reporter.notice("The checkpoints changed during the work, so it starts again with what it has measured.");
      }
    }
    earlier = now;
  }
}

interface Candidate {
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

async function expandSource(source: string, reporter: Reporter): Promise<Candidate[]> {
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
  const revisionOfCommit = new Map<string, string>();
  for (const [revision, commit] of await cachedRevisions(folder)) {
    if (!revisionOfCommit.has(commit) || stepInName(revision) !== undefined) revisionOfCommit.set(commit, revision);
  }
  const snapshots = (await subfolders(join(folder, "snapshots"))).map(([commit, path]) => {
    const candidate = candidateAt(path, path, `${repo}@${revisionOfCommit.get(commit) ?? commit.slice(0, 7)}`);
    return { ...candidate, isFinal: candidate.stepInName === undefined };
  });
  return snapshots.sort((a, b) => byNumbers(a.name, b.name));
}
