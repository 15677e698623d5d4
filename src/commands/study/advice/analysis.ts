// What to train next time, and the command that tests it: the studied run again, with only the recommended changes.
// Train what could not be put back. Only swaps that were really run count: two harmless swaps may be harmful together.

import { z } from "zod";
import { languageName } from "../../../data/languages.js";
import { countParameters } from "../../../model/layout.js";
import { html, listing, paragraph, type Section } from "../../../report/sections.js";
import { headroom, type Reference, statusOf } from "../../../scoring/comparison.js";
import { failedLimits } from "../../../scoring/health.js";
import { languageOf, traitsOf } from "../../../scoring/outcomes.js";
import { benefitOf, namesOf, percent } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import { listText, sum } from "../../../support/lists.js";
import { flagOf } from "../../../support/settings.js";
import { commandOf } from "../../../support/shell.js";
import { type Analysis, type Evidence, type MeasuredSwap, movedBy, sampleOf, scoresOf } from "../analysis.js";
import type { CheckpointResult, Results } from "../results.js";
import { SWAP_KINDS } from "../swaps/kinds.js";
import { rankedSwaps } from "../swaps/ranking.js";
import type { ModelPart } from "./model-parts.js";
import { freezingElsewhere, mergekitRecipe, modelPartsOf, partsTakenBy, selectorOfParts } from "./model-parts.js";
import { besidesMainLanguage, folderBeside, nextStep, overview } from "./next-step.js";

const recommendation = z.object({
  /** What to train. Null where the run supports no narrower choice than everything. */
  selector: z.string().nullable(),
  /** All the rest, where there is a selector. */
  frozen: z.string().optional(),
  /** The selector as regular expressions for transformers' parameter names, and Python that applies them to a `model`. */
  parameterPatterns: z.array(z.string()).optional(),
  transformersCode: z.string().optional(),
  parameters: z.number(),
  parameterShare: z.number(),
  explanation: z.string(),
  /** The ids of the outcomes that training clearly made worse. */
  forgotten: z.array(z.string()).optional(),
  /** What would keep the next run from this one's faults, such as "add --self-replay 0.2". */
  prevention: z.array(z.string()).optional(),
  trainCommand: z.string(),
  /** YAML: the final checkpoint with the base's parts outside the selector. */
  mergekitRecipe: z.string().nullable(),
  /** Why the pair can have no such recipe. */
  mergekitObstacle: z.string().optional(),
});

export type Recommendation = z.infer<typeof recommendation>;

export const adviceKeys = { ofStudy: { recommendation: recommendation.nullable(), nextStep: nextStep.optional() } };

/** All the advice that a study's own measurements cannot give. It must agree with docs/findings.md. */
const FROM_EXPERIMENTS = {
  /** Of each step's tokens. */
  selfReplay: 0.2,
  /** Tokens of old languages for each new one. */
  replay: 0.25,
  onForgetting:
    "In our short runs, freezing and LoRA forgot less but also learned less; self-replay and repair kept the gain.",
  onAttentionAlone:
    "It trains no FFN, and in our short runs attention learned clearly less than an FFN matrix of its size.",
};

export const adviceAnalysis: Analysis = {
  conclude(evidence, reported, checkpoints) {
    const awaitsSwaps = evidence.study.pending && evidence.swaps.length === 0;
    const final = checkpoints[checkpoints.length - 1];
    return { recommendation: evidence.isTrained && !awaitsSwaps ? recommendationOf(reported, final) : null };
  },
  page: async () => ({ overview, sections }),
};

function recommendationOf(evidence: Evidence, final: CheckpointResult): Recommendation {
  const { explanation, ...freezing } = freezingOf(evidence, final);
  const forgotten = movedBy(evidence, -1);
  const { advice, prevention, ...replay } = againstForgetting(evidence, forgotten);
  return {
    ...freezing,
    parameterShare: freezing.parameters / evidence.study.parameters.total,
    explanation: [explanation, ...advice, commandNote(evidence)].join(" "),
    forgotten: forgotten.map(({ outcome }) => outcome.id),
    prevention,
    trainCommand: trainCommand(evidence, freezing.selector, replay),
  };
}

/** What training changed, less the largest swap that did no harm. */
function freezingOf(
  evidence: Evidence,
  final: CheckpointResult,
): Omit<Recommendation, "parameterShare" | "trainCommand"> {
  const { study, checkpoint, gained } = evidence;
  const parts = modelPartsOf(study, checkpoint);
  const taken = new Map<MeasuredSwap, ModelPart[]>();
  for (const swap of evidence.swaps.filter(({ kind }) => kind !== "random")) {
    const own = partsTakenBy(swap.take, parts, study);
    if (own) taken.set(swap, own);
  }
  const options = [null, ...harmlessSwaps(evidence, taken)].flatMap((swap) => {
    const fromBase = (swap && taken.get(swap)) ?? [];
    const trained = parts.filter((part) => part.moved && !fromBase.includes(part));
    const parameters = countParameters(trained.flatMap(({ slots }) => slots));
    const size = `${percent(parameters / study.parameters.total)} of the parameters`;
    return trained.length > 0 ? { swap, fromBase, trained, parameters, size } : [];
  });
  const best = leastBy(options, ({ parameters }) => parameters);
  const margin = `the ${percent(study.margin)} margin`;
  if (gained.length === 0 || !best || best.trained.length === parts.length) {
    const reason =
      gained.length === 0
        ? `Training did not clearly gain more than ${margin} on any outcome`
        : `No swap clearly stayed within ${margin} in every language`;
    const more = gained.length > 0 && study.controls === "basic" ? " --controls full tries more swaps." : "";
    const explanation = `${reason}, so this run gives no ground for freezing anything.${more}`;
    return { selector: null, parameters: study.parameters.total, explanation, mergekitRecipe: null };
  }

  const { swap, fromBase, trained, parameters, size } = best;
  const selector = selectorOfParts(trained, parts);
  const frozen = parts.filter((part) => !trained.includes(part));
  const trains = (kind: ModelPart["kind"]): boolean => trained.some((part) => part.kind === kind);
  const [better, worse] = [1, -1].map((benefit) => movedBy(evidence, benefit).map(({ outcome }) => outcome));
  const [top] = rankedSwaps(final, better, worse).rows;
  const first: MeasuredSwap | undefined = evidence.swaps[final.swaps.indexOf(top?.swap)];
  const rival = options.find((option) => option.swap === first);
  const whyNotFirst = rival
    ? `that would leave ${rival.size} to train`
    : taken.has(first)
      ? "that did not clearly stay within the margin on every score"
      : "that names no one set of whole parts to freeze";
  const sentences = [
    `Try training only ${selector}, ${size}.`,
    swap ? groundsOf(evidence, swap, margin) : "Nothing else changed in this run.",
    swap && first && first !== swap && `The ranking by gain kept starts with ${quoted(first)}, but ${whyNotFirst}.`,
    "A swap shows what is needed, not what would suffice: only a training run can show that.",
    trains("attention") && !trains("ffn") && FROM_EXPERIMENTS.onAttentionAlone,
  ];
  return {
    selector,
    frozen: selectorOfParts(frozen, parts),
    ...freezingElsewhere(study.architecture, trained),
    parameters,
    explanation: sentences.filter(Boolean).join(" "),
    ...(swap && study.mergekitObstacle
      ? { mergekitRecipe: null, mergekitObstacle: study.mergekitObstacle }
      : { mergekitRecipe: swap && mergekitRecipe(study, checkpoint, fromBase, parts) }),
  };
}

function quoted({ kind, name }: MeasuredSwap): string {
  return `“${name ?? SWAP_KINDS[kind].label}”`;
}

/** `taken` has the candidates, with the parts that each puts back. */
function harmlessSwaps(
  { study, judged, gained, meaningful }: Evidence,
  taken: Map<MeasuredSwap, ModelPart[]>,
): MeasuredSwap[] {
  const { margin } = study;
  const candidates = [...taken.keys()];
  const tasks = judged.filter(({ outcome }) => traitsOf(outcome).isTask);
  const status = (swap: MeasuredSwap, reference: Reference, comparisons: number): string | undefined => {
    const sample = sampleOf(swap, reference);
    return sample && statusOf(sample, reference, margin, comparisons);
  };
  const exceedsMargin = (swap: MeasuredSwap, reference: Reference): boolean => {
    const sample = sampleOf(swap, reference);
    return !!sample && headroom(sample, reference, margin).value < 0;
  };
  // Tasks are seldom large enough to rule harm out, so for them it is enough that none beyond the margin was seen.
  const failing = candidates.filter((swap) =>
    meaningful.some((own) =>
      gained.includes(own) || languageOf(own.outcome)
        ? exceedsMargin(swap, own)
        : status(swap, own, judged.length) === "harmed",
    ),
  );
  const failingTasks = failing.filter((swap) => tasks.some((task) => exceedsMargin(swap, task)));
  const contains = (outer: MeasuredSwap, inner: MeasuredSwap): boolean =>
    !!taken.get(inner)?.every((part) => taken.get(outer)?.includes(part));
  return candidates.filter((swap) => {
    const skippedTasks = tasks.some((task) => !sampleOf(swap, task));
    if (failing.includes(swap) || (skippedTasks && failingTasks.some((other) => contains(swap, other)))) return false;
    // The best of many swaps is chosen, so each interval allows for their number.
    const preserved = gained.filter((own) => status(swap, own, candidates.length) === "preserved");
    return preserved.length > 0 && gained.every((each) => tasks.includes(each) || preserved.includes(each));
  });
}

/** Names every outcome that the swap made worse, however slightly, and every one where that is not ruled out. */
function groundsOf({ study, gained, meaningful }: Evidence, swap: MeasuredSwap, marginText: string): string {
  const scores = scoresOf(swap, meaningful, study.margin);
  const isPreserved = ({ outcome }: Reference): boolean =>
    scores.some((own) => own.outcome === outcome && own.score.status === "preserved");
  const open = namesOf(meaningful.filter((reference) => !isPreserved(reference)));
  const [improved, worsened] = [1, -1].map((benefit) =>
    namesOf(scores.filter(({ outcome, score }) => benefitOf(outcome, score.change) === benefit)),
  );
  return (
    `The largest swap that passed is ${quoted(swap)}: putting back the base's ${swap.take} kept ` +
    `${namesOf(gained.filter(isPreserved))} within ${marginText}${open && `; harm to ${open} is not ruled out`}.` +
    `${worsened && ` It worsened ${worsened}.`}${improved && ` It improved ${improved}.`}`
  );
}

/** What the next run gets beyond the studied one: the base's own text, and more languages in its mix. */
interface Replay {
  addsOwnText: boolean;
  replayed: string[];
}

/** For a language that lost more than the margin, or a check of health that forgetting failed. */
function againstForgetting(
  evidence: Evidence,
  forgotten: Reference[],
): Replay & Record<"advice" | "prevention", string[]> {
  const { study, checkpoint } = evidence;
  const languages = forgotten
    .filter(({ base, cpt }) => cpt.sample.value > (1 + study.margin) * base.sample.value)
    .flatMap(({ outcome }) => languageOf(outcome) ?? []);
  const failed = checkpoint.health ? failedLimits(checkpoint.health) : [];
  const forgets = languages.length > 0 || failed.some(({ isTaught }) => !isTaught);
  const addsOwnText = forgets && !study.run.settings.selfReplay;
  const prevention = [
    ...(failed.some(({ isTaught }) => isTaught) ? ["use running text"] : []),
    ...(forgets ? [addsOwnText ? `add --self-replay ${FROM_EXPERIMENTS.selfReplay}` : "raise --self-replay"] : []),
  ];
  const trained = Object.keys(trainedMix(evidence));
  const already = languages.filter((own) => trained.includes(own));
  const replayed = besidesMainLanguage(languages, study).filter((own) => !trained.includes(own));
  const advice = [
    forgotten.length > 0 && `Training also worsened ${namesOf(forgotten)}. ${FROM_EXPERIMENTS.onForgetting}`,
    addsOwnText && "Against forgetting, the command replays the base's own text, which this study has not tested.",
    forgets &&
      !addsOwnText &&
      "The run had self-replay, and still forgot: raise --self-replay, or lower the learning rate.",
    replayed.length > 0 &&
      `The base may write little ${listText(replayed.map(languageName))} itself, so the command mixes that in.`,
    already.length > 0 &&
      `The run did train on ${listText(already.map(languageName))}: try a lower rate, or more text like the study's.`,
  ];
  return { addsOwnText, replayed, prevention, advice: advice.filter((sentence) => sentence !== false) };
}

const NAMED_SETTINGS = { lr: "rate", batch: "batch", window: "window" };

/** Tokens, or weights, by language. Without a record of the run, its languages are taken to be those that it improved. */
function trainedMix({ study, gained }: Evidence): Record<string, number> {
  if (Object.keys(study.run.mix).length > 0) return study.run.mix;
  const learned = gained.flatMap(({ outcome }) => languageOf(outcome) ?? []);
  return Object.fromEntries([study.targetLanguage, ...learned].map((language) => [language, 1]));
}

function knowsSteps({ study, checkpoint }: Evidence): boolean {
  return study.hasSteps && checkpoint.step > 0;
}

function trainCommand(evidence: Evidence, selector: string | null, { addsOwnText, replayed }: Replay): string {
  const { study, checkpoint } = evidence;
  const own = Object.entries(trainedMix(evidence));
  const replay = (FROM_EXPERIMENTS.replay * sum(own.map(([, tokens]) => tokens))) / replayed.length;
  const mix = [...own, ...replayed.map((language) => [language, replay] as const)];
  const least = Math.min(...mix.map(([, tokens]) => tokens));
  const words = [
    ...["cptscope", "train", "--base", study.base.source],
    ...["--text", ...mix.map(([language]) => `${asTrainName(language)}=CORPUS`)],
    ...(mix.length > 1
      ? ["--mix", ...mix.map(([name, tokens]) => `${asTrainName(name)}=${Number((tokens / least).toPrecision(3))}`)]
      : []),
    ...(selector === null ? [] : ["--only", selector]),
    ...["--steps", knowsSteps(evidence) ? String(checkpoint.step) : "STEPS"],
    ...Object.entries(study.run.settings).flatMap(([key, value]) => [flagOf(key), String(value)]),
    ...(addsOwnText ? ["--self-replay", String(FROM_EXPERIMENTS.selfReplay)] : []),
    ...["--out", folderBeside(study, "retrained")],
  ];
  return commandOf(words);
}

/** A study's languages may have any name, and `train`'s only letters, digits, _ and -. */
function asTrainName(language: string): string {
  return language
    .replace(/[^\p{L}\p{N}_-]/gu, "_")
    .replace(/^(?!\p{L})/u, "language-")
    .slice(0, 64);
}

/** What the user must fill in. */
function commandNote(evidence: Evidence): string {
  const { study } = evidence;
  const { settings, mix, isFromLog } = study.run;
  const named = Object.entries(NAMED_SETTINGS);
  const [known, unknown] = [true, false].map((isKnown) => named.filter(([key]) => key in settings === isKnown));
  const sentences = [
    "In the command, each CORPUS is your training text in that language; keep the study's text held out.",
    !knowsSteps(evidence) && "The checkpoint records no step, so put the run's length in place of STEPS.",
    unknown.length > 0 &&
      `The run's ${listText(unknown.map(([, name]) => name))} cannot be read from its files: add ` +
        `${listText(unknown.map(([key]) => `--${key}`))}, or the defaults of train apply.`,
    isFromLog &&
      known.length > 0 &&
      `Check the ${listText(known.map(([, name]) => name))}: a training log omits gradient accumulation, other ` +
        "processes and most steps.",
    Object.keys(mix).length === 0 && "The run does not record its languages, so these are the ones that it improved.",
    !study.sameVocabulary && "The base needs the checkpoint's vocabulary first.",
  ];
  return sentences.filter(Boolean).join(" ");
}

function sections({ recommendation }: Results): Section[] {
  if (!recommendation) return [];
  const { explanation, trainCommand, transformersCode, mergekitRecipe } = recommendation;
  const content = [paragraph(explanation), listing("Command", trainCommand)];
  if (transformersCode) content.push(listing("Or in your own trainer, right after from_pretrained", transformersCode));
  if (mergekitRecipe) {
    const recipe = listing("The final checkpoint, with the base’s parts outside the selector", mergekitRecipe);
    content.push(html`<details><summary><b>The mergekit recipe</b></summary>${recipe}</details>`);
  }
  if (recommendation.mergekitObstacle) content.push(paragraph(recommendation.mergekitObstacle));
  return [{ id: "advice", title: "Next time", content }];
}
