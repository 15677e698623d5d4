// What to train next time, and the command that tests it: the studied run again, with only the recommended changes.
// Train what could not be put back. Only swaps that were really run count: two harmless swaps may be harmful together.

import { z } from "zod";
import { languageName } from "../../../data/languages.js";
import { countParameters } from "../../../model/layout.js";
import { COUNT, PERCENT, show } from "../../../report/numbers.js";
import { html, listing, paragraph, type Section } from "../../../report/sections.js";
import { changeBetween, headroom, type Reference, statusOf } from "../../../scoring/comparison.js";
import { failedLimits } from "../../../scoring/health.js";
import { languageOf, traitsOf } from "../../../scoring/outcomes.js";
import { benefitOf, changeText, journeysOf, nameOf, namesOf, percent } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import { listText, sum } from "../../../support/lists.js";
import { flagOf } from "../../../support/settings.js";
import { shellWord } from "../../../support/shell.js";
import { type Analysis, type Evidence, type MeasuredSwap, movedBy, sampleOf } from "../analysis.js";
import type { Results } from "../results.js";
import type { ModelPart } from "./model-parts.js";
import { freezingElsewhere, mergekitRecipe, modelPartsOf, partsTakenBy, selectorOfParts } from "./model-parts.js";
import { besidesMainLanguage, folderBeside, nextStep, overview, SELF_REPLAY } from "./next-step.js";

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
  /** Set where the studied run is known to have had self-replay. */
  hadSelfReplay: z.literal(true).optional(),
  trainCommand: z.string(),
  /** YAML: the final checkpoint with the base's parts outside the selector. */
  mergekitRecipe: z.string().nullable(),
  /** Why the pair can have no such recipe. */
  mergekitObstacle: z.string().optional(),
});

export type Recommendation = z.infer<typeof recommendation>;

export const adviceKeys = { ofStudy: { recommendation: recommendation.nullable(), nextStep: nextStep.optional() } };

const CAVEAT = "A swap shows what is needed, not what would suffice: only a training run can show that.";
/** This and the advice against forgetting rest on the experiment in docs/findings.md. */
const WITHOUT_FFNS =
  "It trains no FFN, so try one beside it: in a short run on Basque, attention gained far less than FFNs of its size.";

export const adviceAnalysis: Analysis = {
  conclude(evidence, reported) {
    const awaitsSwaps = evidence.study.pending && evidence.swaps.length === 0;
    return {
      recommendation: evidence.isTrained && !awaitsSwaps ? recommendationOf(reported) : null,
    };
  },
  page: async () => ({ overview, sections }),
};

function recommendationOf(evidence: Evidence): Recommendation {
  const { study, checkpoint, gained } = evidence;
  const parts = modelPartsOf(study, checkpoint);
  const sizeOf = (some: ModelPart[]): number => countParameters(some.flatMap(({ slots }) => slots));
  const moved = parts.filter((part) => part.moved);
  const taken = new Map<MeasuredSwap, ModelPart[]>();
  for (const swap of evidence.swaps.filter(({ kind }) => kind !== "random")) {
    const own = partsTakenBy(swap.take, parts, study);
    if (own) taken.set(swap, own);
  }
  const options = [null, ...harmlessSwaps(evidence, taken)].map((swap) => ({
    swap,
    trained: moved.filter((part) => !swap || !taken.get(swap)?.includes(part)),
  }));
  const best = leastBy(
    options.filter(({ trained }) => trained.length > 0),
    ({ trained }) => sizeOf(trained),
  );
  const marginText = `the ${percent(study.margin)} margin`;
  const forgotten = movedBy(evidence, -1);
  const { advice, ...replay } = againstForgetting(evidence, forgotten);
  const advise = (
    selector: string | null,
    grounds: string,
  ): Pick<Recommendation, "explanation" | "forgotten" | "hadSelfReplay" | "trainCommand"> => {
    const { command, note } = trainCommand(evidence, selector, replay);
    const explanation = [grounds, ...advice, note].join(" ");
    return {
      explanation,
      forgotten: forgotten.map(({ outcome }) => outcome.id),
      ...(!!study.run.settings.selfReplay && { hadSelfReplay: true }),
      trainCommand: command,
    };
  };
  if (gained.length === 0 || !best || best.trained.length === parts.length) {
    const reason =
      gained.length === 0
        ? `Training did not clearly gain more than ${marginText} on any outcome`
        : `No swap clearly stayed within ${marginText} in every language`;
    const more = gained.length > 0 && study.controls === "basic" ? " --controls full tries more swaps." : "";
    return {
      selector: null,
      parameters: study.parameters.total,
      parameterShare: 1,
      ...advise(null, `${reason}, so this run gives no ground for freezing anything.${more}`),
      mergekitRecipe: null,
    };
  }
  const { swap, trained } = best;
  const selector = selectorOfParts(trained, parts);
  const parameters = sizeOf(trained);
  const parameterShare = parameters / study.parameters.total;
  const grounds = swap ? groundsOf(evidence, swap, marginText) : "Nothing else changed in this run.";
  const trains = (kind: ModelPart["kind"]): boolean => trained.some((part) => part.kind === kind);
  const caveats = trains("attention") && !trains("ffn") ? `${CAVEAT} ${WITHOUT_FFNS}` : CAVEAT;
  const fromBase = swap && (taken.get(swap) as ModelPart[]);
  return {
    selector,
    frozen: selectorOfParts(
      parts.filter((part) => !trained.includes(part)),
      parts,
    ),
    ...freezingElsewhere(study.architecture, trained),
    parameters,
    parameterShare,
    ...advise(
      selector,
      `Try training only ${selector}, ${percent(parameterShare)} of the parameters. ${grounds} ${caveats}`,
    ),
    ...(fromBase && study.mergekitObstacle
      ? { mergekitRecipe: null, mergekitObstacle: study.mergekitObstacle }
      : { mergekitRecipe: fromBase && mergekitRecipe(study, checkpoint, fromBase, parts) }),
  };
}

/** `taken` has the candidates, with the parts that each puts back. */
function harmlessSwaps(
  { study, judged, gained, meaningful }: Evidence,
  taken: Map<MeasuredSwap, ModelPart[]>,
): MeasuredSwap[] {
  const { margin } = study;
  const candidates = [...taken.keys()];
  const tasks = judged.filter(({ outcome }) => traitsOf(outcome).isTask);
  // Tasks are seldom large enough to rule harm out, so for them it is enough that none beyond the margin was seen.
  const failing = candidates.filter((swap) =>
    meaningful.some((reference) => {
      const sample = sampleOf(swap, reference);
      if (!sample) return false;
      if (gained.includes(reference) || languageOf(reference.outcome))
        return headroom(sample, reference, margin).value < 0;
      return statusOf(sample, reference, margin, judged.length) === "harmed";
    }),
  );
  const failingTasks = failing.filter((swap) =>
    tasks.some((task) => {
      const sample = sampleOf(swap, task);
      return sample && headroom(sample, task, margin).value < 0;
    }),
  );
  const contains = (outer: MeasuredSwap, inner: MeasuredSwap): boolean =>
    !!taken.get(inner)?.every((part) => taken.get(outer)?.includes(part));
  return candidates.filter((swap) => {
    const skippedTasks = tasks.some((task) => !sampleOf(swap, task));
    if (failing.includes(swap) || (skippedTasks && failingTasks.some((other) => contains(swap, other)))) return false;
    // The best of many swaps is chosen, so each interval allows for their number.
    const preserved = gained.filter((reference) => {
      const sample = sampleOf(swap, reference);
      return sample && statusOf(sample, reference, margin, candidates.length) === "preserved";
    });
    return preserved.length > 0 && gained.every((each) => tasks.includes(each) || preserved.includes(each));
  });
}

/** Names every outcome that the swap made worse, however slightly, and every one where that is not ruled out. */
function groundsOf({ study, gained, meaningful }: Evidence, swap: MeasuredSwap, marginText: string): string {
  const preserved = meaningful.filter((reference) => {
    const sample = sampleOf(swap, reference);
    return sample && statusOf(sample, reference, study.margin) === "preserved";
  });
  const open = meaningful.filter((reference) => !preserved.includes(reference));
  const doubt = open.length > 0 ? `; harm to ${namesOf(open)} is not ruled out` : "";
  const changes = (benefit: number, verb: string): string[] => {
    const texts = meaningful.flatMap((reference) => {
      const [{ outcome, cpt }, sample] = [reference, sampleOf(swap, reference)];
      const change = sample && changeBetween(sample, cpt.sample);
      return change && benefitOf(outcome, change) === benefit
        ? `${nameOf(outcome)} by ${changeText(outcome, change)}`
        : [];
    });
    return texts.length > 0 ? [`It ${verb} ${listText(texts)}.`] : [];
  };
  const kept = namesOf(preserved.filter((reference) => gained.includes(reference)));
  return [
    `Putting back the base's ${swap.take} kept ${kept} within ${marginText}${doubt}.`,
    ...changes(-1, "worsened"),
    ...changes(1, "improved"),
  ].join(" ");
}

/** What the next run gets beyond the studied one: the base's own text, and more languages in its mix. */
interface Replay {
  addsOwnText: boolean;
  replayed: string[];
}

/** For a language that lost more than the margin, or a check of health that forgetting failed. */
function againstForgetting(evidence: Evidence, forgotten: Reference[]): Replay & { advice: string[] } {
  const { study, checkpoint } = evidence;
  const languages = forgotten
    .filter(({ base, cpt }) => cpt.sample.value > (1 + study.margin) * base.sample.value)
    .flatMap(({ outcome }) => languageOf(outcome) ?? []);
  const forgets =
    languages.length > 0 || (!!checkpoint.health && failedLimits(checkpoint.health).some((own) => !own.isTaught));
  const addsOwnText = forgets && !study.run.settings.selfReplay;
  const trained = Object.keys(trainedMix(evidence));
  const already = languages.filter((own) => trained.includes(own));
  const replayed = besidesMainLanguage(languages, study).filter((own) => !trained.includes(own));
  const advice = [
    forgotten.length > 0 &&
      `Training also worsened ${journeysOf(forgotten)}. Do not count on freezing or LoRA to prevent that: in a short run on Basque, replay and repair did far more.`,
    addsOwnText && "Against forgetting, the command replays the base's own text, which this study has not tested.",
    forgets && !addsOwnText && "The run had self-replay, and still forgot: raise its share, or lower the rate.",
    replayed.length > 0 &&
      `The base may write little ${listText(replayed.map(languageName))} itself, so the command mixes that in, one token for four.`,
    already.length > 0 &&
      `The run did train on ${listText(already.map(languageName))}: try a lower rate, or more text like the study's.`,
  ];
  return { addsOwnText, replayed, advice: advice.filter((sentence) => sentence !== false) };
}

/** Old tokens for each new one: the mix that docs/findings.md tests. */
const REPLAY_SHARE = 0.25;
const NAMED_SETTINGS = { lr: "rate", batch: "batch", window: "window" };

/** Tokens, or shares, by language. Without a record of the run, its languages are taken to be those that it improved. */
function trainedMix({ study, gained }: Evidence): Record<string, number> {
  if (Object.keys(study.run.mix).length > 0) return study.run.mix;
  const learned = gained.flatMap(({ outcome }) => languageOf(outcome) ?? []);
  return Object.fromEntries([study.targetLanguage, ...learned].map((language) => [language, 1]));
}

/** `note` says what the user must fill in. */
function trainCommand(
  evidence: Evidence,
  selector: string | null,
  { addsOwnText, replayed }: Replay,
): { command: string; note: string } {
  const { study, checkpoint } = evidence;
  const own = Object.entries(trainedMix(evidence));
  const replay = (REPLAY_SHARE * sum(own.map(([, tokens]) => tokens))) / replayed.length;
  const mix = [...own, ...replayed.map((language) => [language, replay] as const)];
  const least = Math.min(...mix.map(([, tokens]) => tokens));
  const words = [
    ...["cptscope", "train", "--base", study.base.source],
    ...["--text", ...mix.map(([language]) => `${asTrainName(language)}=CORPUS`)],
    ...(mix.length > 1
      ? ["--mix", ...mix.map(([name, tokens]) => `${asTrainName(name)}=${Number((tokens / least).toPrecision(3))}`)]
      : []),
    ...(selector === null ? [] : ["--only", selector]),
    ...["--steps", study.hasSteps && checkpoint.step > 0 ? String(checkpoint.step) : "STEPS"],
    ...Object.entries(study.run.settings).flatMap(([key, value]) => [flagOf(key), String(value)]),
    ...(addsOwnText ? ["--self-replay", String(SELF_REPLAY)] : []),
    ...["--out", folderBeside(study, "retrained")],
  ];
  return { command: words.map(shellWord).join(" "), note: noteOn(evidence, words.includes("STEPS")) };
}

/** A study's languages may have any name, and `train`'s only letters, digits, _ and -. */
function asTrainName(language: string): string {
  return language
    .replace(/[^\p{L}\p{N}_-]/gu, "_")
    .replace(/^(?!\p{L})/u, "language-")
    .slice(0, 64);
}

function noteOn({ study }: Evidence, lacksSteps: boolean): string {
  const { settings, mix, isFromLog } = study.run;
  const named = Object.entries(NAMED_SETTINGS);
  const [known, unknown] = [true, false].map((isKnown) => named.filter(([key]) => key in settings === isKnown));
  const sentences = [
    "In the command, each CORPUS is your training text in that language; keep the study's text held out.",
    lacksSteps && "The checkpoint records no step, so put the run's length in place of STEPS.",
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
  const { selector, parameters, parameterShare, explanation, trainCommand, transformersCode, mergekitRecipe } =
    recommendation;
  const choice = selector === null ? "The whole model" : html`<code>${selector}</code>`;
  const content = [
    html`<div class="measure"><p>${explanation}</p><p class="effect">${choice}: <b>${show(parameters, COUNT)}</b> parameters, ${show(parameterShare, PERCENT)}% of the total</p></div>`,
    listing("Command", trainCommand),
  ];
  if (transformersCode) content.push(listing("Or in your own trainer, right after from_pretrained", transformersCode));
  if (mergekitRecipe) {
    const recipe = listing("The final checkpoint, with the base’s parts outside the selector", mergekitRecipe);
    content.push(html`<details><summary><b>The mergekit recipe</b></summary>${recipe}</details>`);
  }
  if (recommendation.mergekitObstacle) content.push(paragraph(recommendation.mergekitObstacle));
  return [{ id: "advice", title: "Next time", content }];
}
