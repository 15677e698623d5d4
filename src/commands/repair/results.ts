// The shape of `repair.json`, and what it says in words and tables. Keys may be added; none may be removed or change meaning
// within a format version.

import { languageName } from "../../data/languages.js";
import { healthSideBySide, namesWith } from "../../report/health.js";
import { COUNT, DECIMAL, PERCENT, quantity } from "../../report/numbers.js";
import { type Table, tableOf } from "../../report/sections.js";
import type { Health } from "../../scoring/health.js";
import { changeText, figure, nameOf, percent, scoreText } from "../../scoring/wording.js";
import { type Estimate, sideOfZero } from "../../stats/intervals.js";
import { listText, mapValues } from "../../support/lists.js";
import type { FrontierPoint } from "./frontier.js";
import { type BlendCheck, harmOf } from "./scores.js";
import { OWN_ANSWERS, OWN_TEXT } from "./settings.js";

export const REPAIR_FORMAT_VERSION = 2;
export const RESULTS_FILE = "repair.json";
/** The ways to make a written model again: its selector, and its recipe. */
export const BLEND_FILES = ["take.txt", "mergekit.yml"] as const;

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
  /** Whether the blend passed every check. Only then is there a model. */
  ok: boolean;
  /** Whether there is a model, and no check of its health is broken. Null where there is one, but health was not checked. */
  ships: boolean | null;
  /** That, in a sentence. */
  verdict: string;
  /** Of the checkpoint and then the blend. With a chat model, both are held against that. */
  health: Health | null;
  /** Equal for repairs that trace the same frontier. */
  identity: string;
  baseName: string;
  modelName: string;
  /** Of `--add`. In `languages` and `checks`, `base` is then this model, and `model` its sum with all of the change. */
  chatName: string | null;
  retain: number;
  kind: FrontierPoint["kind"];
  /** The best blend that moves all tensors alike. */
  uniform: Standing;
  /** Also has `own text`, or with a chat model `own answers`. */
  languages: Record<string, LanguageResult>;
  /** On the text for choosing. */
  frontier: FrontierPoint[];
  /** How far each tensor went back to the base, by its Hugging Face name. */
  tensors: { name: string; layer: number | null; component: string; matrix: string | null; share: number }[];
  /** The same for the end token's row, which passes the base above 1. Null where it went with its tensor. */
  endTokenShare: number | null;
  /** On the held-out half of their items. */
  checks: BlendCheck[];
  /** Why there is no model. `findings` starts with these. */
  harms: string[];
  findings: string[];
  mergekitRecipe: string | null;
  /** Why the pair can have no recipe. */
  mergekitObstacle: string | null;
  modelPath: string | null;
  reportPath: string;
  notices: string[];
}

export type Choice = Pick<RepairResult, "kind" | "take" | "frontier">;
type Judged = Choice &
  Pick<RepairResult, keyof Standing | "retain" | "uniform" | "languages" | "checks" | "health" | "chatName">;

const MORE_TEXT = "Give more text and raise --loss-bytes, which narrows the noise";

/** In the middle of a sentence. */
function textName(code: string): string {
  return code === OWN_TEXT
    ? "the base's own text"
    : code === OWN_ANSWERS
      ? "the chat model's own answers"
      : languageName(code);
}

/** What the figures call the two ends of the blends. */
function endsOf({ chatName }: Pick<RepairResult, "chatName">): { base: string; model: string } {
  return chatName === null ? { base: "base", model: "checkpoint" } : { base: "chat model", model: "plain sum" };
}

export function headingsOf(result: Pick<RepairResult, "chatName">): [base: string, model: string] {
  const { base, model } = mapValues(endsOf(result), (name) => name[0].toUpperCase() + name.slice(1));
  return [base, model];
}

export function lossTable(result: Pick<RepairResult, "languages" | "chatName">): Table[] {
  const [baseHeading, modelHeading] = headingsOf(result);
  const about = {
    name: "held-out",
    title: "On held-out text",
    caption:
      "Losses are in bits per byte. The last two columns give the gain kept for a kept language, and the forgetting " +
      "undone for a restored one, with 95% intervals over documents. Neither the fit nor the choice saw this text.",
  };
  return tableOf(about, Object.entries(result.languages), {
    Text: ([name]) => languageName(name),
    Role: ([, { role }]) => role,
    Documents: ([, { documents }]) => quantity(documents.heldOut, COUNT),
    [baseHeading]: ([, { base }]) => quantity(base.value, DECIMAL),
    [modelHeading]: ([, { model }]) => quantity(model.value, DECIMAL),
    Blend: ([, { blend }]) => quantity(blend.loss.value, DECIMAL),
    "This blend (%)": ([, { blend, counts }]) => quantity(counts ? (blend.interval ?? blend.share) : null, PERCENT),
    "Best uniform (%)": ([, { uniform, counts }]) =>
      quantity(counts ? (uniform.interval ?? uniform.share) : null, PERCENT),
  });
}

export function healthTables(result: Pick<RepairResult, "health" | "chatName">): Table[] {
  return result.health ? healthSideBySide(result.health, [...headingsOf(result), "Blend"]) : [];
}

function isHarmed(check: BlendCheck): boolean {
  return sideOfZero(harmOf(check)) > 0;
}

function passedOverFor(frontier: FrontierPoint[]): string {
  return listText([...new Set(frontier.flatMap(({ mayHarm = [] }) => mayHarm))]);
}

export function harmsOf({ take, forgettingUndone, checks, languages, retain, frontier, health }: Judged): string[] {
  if (take === "") {
    return [
      frontier.some(({ mayHarm }) => mayHarm)
        ? `Every blend that undoes forgetting and keeps enough may harm ${passedOverFor(frontier)}. Keep the checkpoint.`
        : `No blend undoes any forgetting while it safely keeps ${percent(retain)} of the gain. ${MORE_TEXT}, or lower --retain.`,
    ];
  }
  const onChecks = checks
    .filter((check) => !check.isGuessed && isHarmed(check))
    .map(
      (check) =>
        `The repair harms ${nameOf(check)}: ${scoreText(check, check.blend.value)} against the checkpoint's ` +
        `${scoreText(check, check.model.value)}, a change of ${changeText(check, check.blend.change)}. Raise --retain, or keep the checkpoint.`,
    );
  const onLoss = Object.entries(languages).flatMap(([code, { role, counts, blend, overWorse }]) => {
    const name = textName(code);
    if (sideOfZero(overWorse) > 0) return `The repair leaves ${name} worse than both the base and the checkpoint.`;
    if (role !== "keep" || !counts || (blend.share ?? 1) >= retain) return [];
    return `On held-out text ${name} keeps ${shareText(blend)} of its gain, short of the ${percent(retain)} asked for. ${MORE_TEXT}.`;
  });
  const inVain = (forgettingUndone ?? 1) > 0 ? [] : [`On held-out text the blend undoes no forgetting. ${MORE_TEXT}.`];
  const [before, after] = health?.models ?? [];
  const onHealth = Object.entries(after?.checks ?? {}).flatMap(([id, { status, text }]) =>
    status === "broken" && before.checks[id]?.status === "fine" ? `The repair breaks what was sound. ${text}` : [],
  );
  return [...onChecks, ...onLoss, ...onHealth, ...inVain];
}

export function verdictOf(harms: string[], { health, chatName }: Judged): Pick<RepairResult, "ships" | "verdict"> {
  if (harms.length > 0) return { ships: false, verdict: "No blend passed its checks, so no model was written." };
  if (!health) return { ships: null, verdict: "The blend passed its checks, but its health was not checked." };
  const [broken, worse] = (["broken", "worse"] as const).map((status) =>
    listText(namesWith(health, health.models[1], status)),
  );
  if (broken) {
    const { files } = health.models[1].checks;
    const wayOut =
      files.status === "broken"
        ? files.text
        : "Lower --retain, repair an earlier checkpoint, or train again with --self-replay 0.2.";
    return { ships: false, verdict: `Do not ship it: the blend is still broken in ${broken}. ${wayOut}` };
  }
  const rest = worse && `, though it is worse than the ${endsOf({ chatName }).base} in ${worse}`;
  return { ships: true, verdict: `Ship it: no check of the blend's health is broken${rest}.` };
}

function shareText({ share, interval }: BlendScore): string {
  const range = interval
    ? `95% interval ${percent(interval.low)} to ${percent(interval.high)}`
    : "too little text for an interval";
  return `${percent(share ?? 0)} (${range})`;
}

export function findingsOf(result: Judged): string[] {
  const { take, kind, uniform, languages, checks, frontier, health } = result;
  const ends = endsOf(result);
  if (take === "") return [];
  const ofLanguages = Object.entries(languages).map(([code, { role, counts, base, model, blend }]) => {
    const name = textName(code);
    const losses = `${ends.base} ${figure(base.value)}, ${ends.model} ${figure(model.value)}, blend ${figure(blend.loss.value)} bits per byte`;
    const stake = role === "keep" ? "gain" : "forgetting";
    if (!counts || blend.share === null) return `There is no clear ${stake} in ${name}: ${losses}.`;
    return `In ${name}, the blend ${role === "keep" ? "keeps" : "undoes"} ${shareText(blend)} of the ${stake}: ${losses}.`;
  });
  const [kept, undone] = [uniform.gainKept, uniform.forgettingUndone].map((share) =>
    share === null ? "an unknown part" : percent(share),
  );
  const restored = Object.values(languages).filter(({ role, counts }) => role === "restore" && counts).length;
  const rival =
    kind === "uniform"
      ? `The uniform blend ${take} did better than any fitted one that passed, and is the one taken.`
      : uniform.take === ""
        ? "No uniform blend undoes any forgetting while it keeps enough."
        : `The best uniform blend, ${uniform.take}, keeps ${kept} and undoes ${undone}${restored > 1 ? ` on average over the ${restored} restored texts` : ""}.`;
  const passedOver = frontier.some(({ mayHarm }) => mayHarm)
    ? [`Blends that undo more were passed over, since they may harm ${passedOverFor(frontier)}.`]
    : [];
  const unchecked =
    checks.length === 0 && !health
      ? ["Only loss was checked, which can hide harm to a task. Add --task or --parallel."]
      : [];
  return [...ofLanguages, ...passedOver, rival, ...checkFindings(checks), ...unchecked];
}

function checkFindings(checks: BlendCheck[]): string[] {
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
