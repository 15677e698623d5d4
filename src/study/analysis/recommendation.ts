// Train what could not be put back. Only swaps that were really run count: two harmless swaps may be harmful together.
import { leastBy } from "../../stats/descriptive.js";
import { sum } from "../../support/lists.js";
import { shellWord } from "../../support/shell.js";
import type { Recommendation } from "../results.js";
import type { Evidence } from "./evidence.js";
import { mergekitRecipe } from "./mergekit-recipe.js";
import { isTaken, type Part, parametersOf, partsOf, selectorOfParts } from "./model-parts.js";
import { headroom, type Swap, sampleOf, statusOf } from "./swaps.js";
import { namesOf, percent } from "./wording.js";

const CAVEAT = "A swap shows what is needed, not what would suffice: only a training run can show that.";

export function recommendationOf(evidence: Evidence): Recommendation {
  const { study, checkpoint, gained } = evidence;
  const parts = partsOf(study, checkpoint);
  const sizeOf = (some: Part[]): number => sum(some.map((part) => parametersOf(part, study)));
  const moved = parts.filter((part) => part.moved);
  const options = [null, ...harmlessSwaps(evidence, parts)].map((swap) => ({
    swap,
    trained: moved.filter((part) => !swap || !isTaken(part, swap)),
  }));
  const best = leastBy(
    options.filter(({ trained }) => trained.length > 0),
    ({ trained }) => sizeOf(trained),
  );
  const marginText = `the ${percent(study.margin)} margin`;
  if (gained.length === 0 || !best || best.trained.length === parts.length) {
    const reason =
      gained.length === 0
        ? `Training did not clearly gain more than ${marginText} on any outcome`
        : `No swap clearly stayed within ${marginText}`;
    const more = gained.length > 0 && study.controls === "basic" ? " --controls full tries more swaps." : "";
    return {
      selector: null,
      parameters: study.parameters.total,
      parameterShare: 1,
      explanation: `${reason}, so this run gives no ground for freezing anything.${more} ${textNote(evidence)}`,
      trainCommand: trainCommand(evidence, null),
      mergekitRecipe: null,
    };
  }
  const { swap, trained } = best;
  const selector = selectorOfParts(trained, parts);
  const parameters = sizeOf(trained);
  const parameterShare = parameters / study.parameters.total;
  const grounds = swap ? groundsOf(evidence, swap, marginText) : "Nothing else changed in this run.";
  const fromBase = swap && parts.filter((part) => isTaken(part, swap));
  return {
    selector,
    parameters,
    parameterShare,
    explanation: `Try training only ${selector}, ${percent(parameterShare)} of the parameters. ${grounds} ${CAVEAT} ${textNote(evidence)}`,
    trainCommand: trainCommand(evidence, selector),
    mergekitRecipe: fromBase && mergekitRecipe(study, checkpoint, fromBase, parts),
  };
}

function harmlessSwaps({ study, swaps, judged, gained }: Evidence, parts: Part[]): Swap[] {
  const { margin } = study;
  const candidates = swaps.filter((swap) => swap.kind !== "random");
  const tasks = judged.filter(({ outcome }) => outcome.kind === "choice" || outcome.kind === "generation");
  // Tasks are seldom large enough to rule harm out, so for them it is enough that none beyond the margin was seen.
  const failing = candidates.filter((swap) =>
    judged.some((reference) => {
      const sample = sampleOf(swap, reference);
      if (!sample) return false;
      if (!gained.includes(reference)) return statusOf(sample, reference, margin, judged.length) === "harmed";
      return headroom(sample, reference, margin).value < 0;
    }),
  );
  const failingTasks = failing.filter((swap) =>
    tasks.some((task) => {
      const sample = sampleOf(swap, task);
      return sample && headroom(sample, task, margin).value < 0;
    }),
  );
  const contains = (outer: Swap, inner: Swap): boolean =>
    parts.every((part) => !isTaken(part, inner) || isTaken(part, outer));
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

function groundsOf({ study, gained }: Evidence, swap: Swap, marginText: string): string {
  const preserved = gained.filter((reference) => {
    const sample = sampleOf(swap, reference);
    return sample && statusOf(sample, reference, study.margin) === "preserved";
  });
  const open = gained.filter((reference) => !preserved.includes(reference));
  const doubt = open.length > 0 ? `; harm to ${namesOf(open)} is not ruled out` : "";
  return `Putting back the base's ${swap.draws[0].take} kept ${namesOf(preserved)} within ${marginText}${doubt}.`;
}

function textNote({ study }: Evidence): string {
  const vocabulary = study.sameVocabulary ? "" : " The base needs the checkpoint's vocabulary first.";
  return `In the command, CORPUS is your training text; keep the study's text held out.${vocabulary}`;
}

function trainCommand({ study, checkpoint }: Evidence, selector: string | null): string {
  const { out } = study.settings;
  const folder = typeof out === "string" ? out.replace(/[\\/]+$/, "") : study.name;
  const words = [
    ...["cptscope", "train", "--base", study.base.source],
    ...["--text", "CORPUS"],
    ...(selector === null ? [] : ["--only", selector]),
    ...["--steps", String(Math.max(1, checkpoint.step)), "--out", `${folder}-retrained`],
  ];
  return words.map(shellWord).join(" ");
}
