// The one thing to do next. It reads only the results, so that a study of any release gets one.

import { z } from "zod";
import { languageName } from "../../../data/languages.js";
import { selectorInWords } from "../../../model/selector.js";
import { healthFaults } from "../../../report/health.js";
import { html, listing, type SectionItem } from "../../../report/sections.js";
import { failedLimits, type Health } from "../../../scoring/health.js";
import type { Limits, Outcome } from "../../../scoring/kind.js";
import { lossId } from "../../../scoring/kinds/loss.js";
import { languageOf } from "../../../scoring/outcomes.js";
import { nameOf } from "../../../scoring/wording.js";
import { isRecord } from "../../../support/files.js";
import { entryOf, listText } from "../../../support/lists.js";
import { commandWords } from "../../../support/settings.js";
import { commandOf } from "../../../support/shell.js";
import { trainingBenefit } from "../gains.js";
import { isGone } from "../health.js";
import { studySchema } from "../input/settings.js";
import type { Results, StudyFacts } from "../results.js";

export const nextStep = z.object({
  kind: z.enum(["repair", "freeze", "train", "measure", "none"]),
  /** One sentence, and why. */
  action: z.string(),
  reason: z.string(),
  command: z.string().nullable(),
});

type NextStep = z.infer<typeof nextStep>;

export const NOTHING_TRAINED: NextStep = {
  kind: "none",
  action: "Check the paths of the base and the checkpoints.",
  reason: "The final checkpoint has the base's weights, so there is nothing to judge.",
  command: null,
};

/** Of each step's tokens. */
export const SELF_REPLAY = 0.2;
const CHAT_PATH = "For a chat model, run repair with --add and the base's chat model.";
const ABOUT_REPAIR = `A repair blends part of the base back in, and trains nothing. ${CHAT_PATH}`;

/** The base's own text stands in for its main language, the first that is not new. It may hold little of the others. */
export function besidesMainLanguage(
  some: string[],
  { languages, targetLanguage }: { languages: readonly { name: string }[]; targetLanguage: string },
): string[] {
  return some.filter((own) => own !== languages.find(({ name }) => name !== targetLanguage)?.name);
}

export function nextStepOf(results: Results): NextStep {
  const { recommendation, outcomes, health } = results;
  if (!results.isTrained) return { ...NOTHING_TRAINED };
  const [better, worse] = [1, -1].map((benefit) => outcomes.filter((own) => trainingBenefit(results, own) === benefit));
  const [learned, forgotten] = [better, worse].map((some) => some.flatMap((outcome) => languageOf(outcome) ?? []));
  if (health?.ok === false) return afterBreaking(results, health, learned, forgotten);
  const namesIn = (some: Outcome[]): string => listText(some.map(nameOf));
  const freezing =
    recommendation?.selector &&
    (recommendation.frozen
      ? `freeze ${selectorInWords(recommendation.frozen)}`
      : `train only ${selectorInWords(recommendation.selector)}`);
  const failed = health ? failedLimits(health) : [];
  if (learned.length > 0 && forgotten.length + failed.length > 0) {
    const [kept, restored] = [learned, forgotten].map((some) => listText(some.map(languageName)));
    const again = [...prevention(results, forgotten, failed), ...(freezing ? [`try to ${freezing}`] : [])];
    return {
      kind: "repair",
      action: `Repair the checkpoint: win back ${restored || "what it lost"}, and keep the gain in ${kept}.`,
      reason: `${ABOUT_REPAIR} If you train again, ${again.join(", and ")}.`,
      command: repairCommand(results, learned, forgotten),
    };
  }
  if (!recommendation) {
    return {
      kind: "none",
      action: "Wait for the swaps.",
      reason: "They show what could have been frozen.",
      command: null,
    };
  }
  const command = recommendation.trainCommand;
  const harm = worse.length > 0 ? ` Training also worsened ${namesIn(worse)}, which freezing may not prevent.` : "";
  const chat = learned.length > 0 ? ` ${CHAT_PATH}` : "";
  if (freezing) {
    const reason = `With the base's weights there, the gain held within the margin. Only a training run can show that the rest suffices.${harm}${chat}`;
    return { kind: "freeze", action: `Next time, ${freezing}.`, reason, command };
  }
  if (better.length === 0) {
    const targets = results.targets.map(({ targetLanguage }) => targetLanguage);
    const cost = worse.length > 0 ? `, and it worsened ${namesIn(worse)}` : "";
    const mayBeSmall = targets.some((target) => !forgotten.includes(target));
    return {
      kind: "train",
      action: `For ${listText(targets.map(languageName))}, keep the base: train again on text more like this study's, or with more steps.`,
      reason: `Training shows no clear gain on this data${cost}.${mayBeSmall ? " A small gain may need more text to be seen." : ""}`,
      command,
    };
  }
  const reason = `Training improved ${namesIn(better)}, and no swap so far shows a part that could be frozen.${harm}${chat}`;
  if (results.controls === "basic") {
    const action = "Use this checkpoint, and try more swaps to see what could have been frozen.";
    return { kind: "measure", action, reason, command: studyCommand({ ...results.settings, controls: "full" }) };
  }
  return { kind: "train", action: "Use this checkpoint, and go on training the whole model.", reason, command };
}

/** What keeps the next run from these faults. */
function prevention({ recommendation }: Results, forgotten: string[], failed: Limits[]): string[] {
  const forgets = forgotten.length > 0 || failed.some(({ isTaught }) => !isTaught);
  const replay = recommendation?.hadSelfReplay ? "raise --self-replay" : `add --self-replay ${SELF_REPLAY}`;
  return [...(failed.some(({ isTaught }) => isTaught) ? ["use running text"] : []), ...(forgets ? [replay] : [])];
}

/** A repair where training broke a checkpoint that has learned more than any sound one. Otherwise the best one. */
function afterBreaking(results: Results, health: Health, learned: string[], forgotten: string[]): NextStep {
  const { final, checkpoints, settings } = results;
  const { checks } = health.models[health.models.length - 1];
  const best = checkpoints.find(({ name }) => name === health.best);
  const broken = `${final.name} is broken, so the paper's claims are not judged.`;
  const isAhead = learned.some(
    (language) => !best || final.scores[lossId(language)].value < best.scores[lossId(language)].value,
  );
  // No blend mends wrong files.
  if (isAhead && checks.files.status !== "broken") {
    const again = prevention(results, forgotten, failedLimits(health)).join(", and ");
    const gain = listText(learned.map(languageName));
    return {
      kind: "repair",
      action: `Repair ${final.name}: win back what it lost, and keep the gain in ${gain}.`,
      reason: `${broken}${best ? ` The best as it stands is ${best.name}.` : ""} ${ABOUT_REPAIR} If you train again, ${again}.`,
      command: repairCommand(results, learned, forgotten),
    };
  }
  if (best && !isGone(best)) {
    const later = checkpoints.filter(({ step }) => step > best.step).map(({ name }) => name);
    return {
      kind: "measure",
      action: `Use ${best.name}, the best checkpoint, and study the run up to there.`,
      reason: broken,
      command: studyCommand({ ...settings, skip: [settings.skip ?? [], later].flat() }),
    };
  }
  if (results.pending) {
    return { kind: "none", action: "Wait for the rest of the study.", reason: broken, command: null };
  }
  const choice = best ? `The best was ${best.name}, but its folder is gone.` : "No checkpoint here is sound.";
  const action = checks.files.status === "broken" ? `Mend the files of ${final.name}.` : "Train again.";
  return { kind: "train", action, reason: `${broken} ${choice} ${healthFaults(health)[0]}`, command: null };
}

function repairCommand(results: Results, learned: string[], forgotten: string[]): string {
  const textsOf = (some: string[]): string[] => some.map((language) => `${language}=${sourceOf(results, language)}`);
  const restored = textsOf(besidesMainLanguage(forgotten, { ...results, ...results.targets[0] }));
  const words = [
    ...["cptscope", "repair", results.base.source, results.final.source],
    ...["--keep", ...textsOf(learned), ...(restored.length > 0 ? ["--restore", ...restored] : [])],
    ...["--out", folderBeside(results, "repaired")],
  ];
  return commandOf(words);
}

/** Of a language's text. A column of a table cannot be named, and gets a placeholder. */
function sourceOf({ settings, languages }: Results, language: string): string {
  const { text, parallel, languages: codes } = settings;
  if (isRecord(text) && Object.keys(text).length > 0) return String(entryOf(text, language));
  if (codes) return `moscar:${language}`;
  const sides = [parallel].flat();
  return sides.length === languages.length
    ? String(sides[languages.findIndex(({ name }) => name === language)])
    : "FILE";
}

/** Null where a task has settings of its own, which only a file can hold. */
function studyCommand(settings: Record<string, unknown>): string | null {
  if ([settings.tasks].flat().some(isRecord)) return null;
  return commandOf(["cptscope", "study", ...commandWords(studySchema, settings)]);
}

export function folderBeside(
  { settings: { out }, name }: Pick<StudyFacts, "settings" | "name">,
  suffix: string,
): string {
  return `${typeof out === "string" ? out.replace(/[\\/]+$/, "") : name}-${suffix}`;
}

export function overview(results: Results): SectionItem[] {
  const { action, reason, command } = nextStepOf(results);
  return [
    html`<div id="next-step"><h3>${action}</h3><p>${reason}</p>${command && listing("Next step", command)}</div>`,
  ];
}
