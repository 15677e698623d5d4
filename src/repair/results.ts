// The shape of `repair.json`, and what it says in words. Keys may be added; none may be removed or change meaning
// within a format version.
import { languageName } from "../data/languages.js";
import { type Estimate, sideOfZero } from "../stats/estimate.js";
import { directionOf } from "../store/scores.js";
import { changeText, figure, nameOf, percent, scoreText } from "../store/wording.js";
import { listText } from "../support/lists.js";
import type { BlendCheck } from "./checks.js";
import type { FrontierPoint } from "./frontier.js";

export const REPAIR_FORMAT_VERSION = 1;

/** A blend on one language's held-out text. */
export interface BlendScore {
  /** In bits per byte. */
  loss: Estimate;
  /** The gain kept, or the forgetting undone. Null where this text shows nothing at stake. */
  share: number | null;
  /** Null too where what is at stake is within noise. */
  interval: Estimate | null;
}

export interface LanguageResult {
  role: "keep" | "restore";
  /** False where the text for choosing showed no clear gain to keep, or no clear forgetting. */
  counts: boolean;
  documents: { fit: number; choice: number; heldOut: number };
  /** Held-out loss, in bits per byte. */
  base: Estimate;
  model: Estimate;
  blend: BlendScore;
  uniform: BlendScore;
  /** The blend's loss less that of the worse of the base and the checkpoint. */
  overWorse: Estimate;
}

/** On held-out text, over the languages that count. */
interface Standing {
  /** A selector, for `--take`. Empty for the checkpoint itself. */
  take: string;
  /** Of the kept language that keeps least. */
  gainKept: number | null;
  /** The mean over the restored languages. */
  forgettingUndone: number | null;
}

export interface RepairResult extends Standing {
  formatVersion: typeof REPAIR_FORMAT_VERSION;
  version: string;
  /** Equal for repairs that choose the same blend. */
  identity: string;
  baseName: string;
  modelName: string;
  retain: number;
  kind: FrontierPoint["kind"];
  /** The best blend that moves all tensors alike. */
  uniform: Standing;
  languages: Record<string, LanguageResult>;
  /** On the text for choosing. */
  frontier: FrontierPoint[];
  /** How far each tensor went back to the base, by its Hugging Face name. */
  tensors: { name: string; layer: number | null; component: string; matrix: string | null; share: number }[];
  checks: BlendCheck[];
  /** What the blend made worse. `findings` starts with these. */
  harms: string[];
  findings: string[];
  mergekitRecipe: string;
  modelPath: string;
  reportPath: string;
  notices: string[];
}

type Evidence = Pick<RepairResult, "take" | "kind" | "retain" | "uniform" | "languages" | "checks">;

function isHarmed(check: BlendCheck): boolean {
  return sideOfZero(check.blend.change) === -directionOf(check);
}

export function harmsOf({ checks, languages, retain }: Evidence): string[] {
  const onChecks = checks
    .filter((check) => !check.isGuessed && isHarmed(check))
    .map(
      (check) =>
        `The repair harms ${nameOf(check)}: ${scoreText(check, check.blend.value)} against the checkpoint's ` +
        `${scoreText(check, check.model.value)}, a change of ${changeText(check, check.blend.change)}. Raise --retain, or keep the checkpoint.`,
    );
  const onLoss = Object.entries(languages).flatMap(([code, { role, counts, blend, overWorse }]) => {
    const name = languageName(code);
    if (sideOfZero(overWorse) > 0) return `The repair leaves ${name} worse than both the base and the checkpoint.`;
    if (role !== "keep" || !counts || (blend.share ?? 1) >= retain) return [];
    return `On held-out text ${name} keeps ${shareText(blend)} of its gain, short of the ${percent(retain)} asked for. Raise --loss-bytes or --retain.`;
  });
  return [...onChecks, ...onLoss];
}

function shareText({ share, interval }: BlendScore): string {
  const range = interval
    ? `95% interval ${percent(interval.low)} to ${percent(interval.high)}`
    : "too little text for an interval";
  return `${percent(share ?? 0)} (${range})`;
}

export function findingsOf({ take, kind, retain, uniform, languages, checks }: Evidence): string[] {
  if (take === "") {
    return [
      `No blend undoes any forgetting while it keeps ${percent(retain)} of the gain, so the model is the checkpoint itself. Lower --retain.`,
    ];
  }
  const ofLanguages = Object.entries(languages).map(([code, { role, counts, base, model, blend }]) => {
    const name = languageName(code);
    const losses = `base ${figure(base.value)}, checkpoint ${figure(model.value)}, blend ${figure(blend.loss.value)} bits per byte`;
    const stake = role === "keep" ? "gain" : "forgetting";
    if (!counts || blend.share === null) return `${name} shows no clear ${stake}: ${losses}.`;
    return `In ${name}, the blend ${role === "keep" ? "keeps" : "undoes"} ${shareText(blend)} of the ${stake}: ${losses}.`;
  });
  const [kept, undone] = [uniform.gainKept, uniform.forgettingUndone].map((share) =>
    share === null ? "an unknown share" : percent(share),
  );
  const rival =
    kind === "uniform"
      ? `The uniform blend ${take} did better than any fitted one, and is the one taken.`
      : uniform.take === ""
        ? "No uniform blend undoes any forgetting while it keeps enough."
        : `The best uniform blend, ${uniform.take}, keeps ${kept} and undoes ${undone}.`;
  return [...ofLanguages, rival, ...checkFindings(checks)];
}

function checkFindings(checks: BlendCheck[]): string[] {
  if (checks.length === 0) return ["Only loss was checked, which can hide harm to a task. Add --task or --parallel."];
  const guessed = checks.filter(({ isGuessed }) => isGuessed).map(nameOf);
  const judged = checks.filter((check) => !check.isGuessed && !isHarmed(check));
  return [
    ...judged.map(
      (check) =>
        `On ${nameOf(check)}, the blend differs from the checkpoint by ${changeText(check, check.blend.change)}` +
        `${check.blend.status === "preserved" ? "" : ", which does not rule out harm"}.`,
    ),
    ...(guessed.length > 0 ? [`No model clearly beats guessing on ${listText(guessed)}, so that checks nothing.`] : []),
  ];
}
