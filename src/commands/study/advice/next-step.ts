// The one thing to do next. It reads only the results, so that a study of any release gets one.

import { z } from "zod";
import { languageName } from "../../../data/languages.js";
import { selectorInWords } from "../../../model/selector.js";
import { healthFaults } from "../../../report/health.js";
import { html, listing, type SectionItem } from "../../../report/sections.js";
import { failedLimits, type Health } from "../../../scoring/health.js";
import { lossId } from "../../../scoring/kinds/loss.js";
import { languageOf } from "../../../scoring/outcomes.js";
import { nameOf } from "../../../scoring/wording.js";
import { isRecord } from "../../../support/files.js";
import { entryOf, listText } from "../../../support/lists.js";
import { commandWords } from "../../../support/settings.js";
import { commandOf } from "../../../support/shell.js";
import { movedOutcomes } from "../gains.js";
import { studySchema } from "../input/settings.js";
import type { Results, StudyFacts } from "../results.js";
import { isGone } from "../training/analysis.js";

export const nextStep = z.object({
  kind: z.enum(["repair", "freeze", "train", "measure", "none"]),
  /** One sentence, and why. */
  action: z.string(),
  reason: z.string(),
  command: z.string().nullable(),
});

type NextStep = z.infer<typeof nextStep>;

const CHAT_PATH = "For a chat model, run repair with --add and the base's chat model.";

function step(kind: NextStep["kind"], action: string, reason: string, command: string | null = null): NextStep {
  return { kind, action, reason, command };
}

/** The base's own text stands in for its main language, the first that is not new. It may hold little of the others. */
export function besidesMainLanguage(
  some: string[],
  { languages, targetLanguage }: { languages: readonly { name: string }[]; targetLanguage: string },
): string[] {
  return some.filter((own) => own !== languages.find(({ name }) => name !== targetLanguage)?.name);
}

export function nextStepOf(results: Results): NextStep {
  const { recommendation, health } = results;
  if (!results.isTrained) {
    const reason = "The final checkpoint has the base's weights, so there is nothing to judge.";
    return step("none", "Check the paths of the base and the checkpoints.", reason);
  }
  const [better, worse] = movedOutcomes(results);
  const [learned, forgotten] = [better, worse].map((some) => some.flatMap((outcome) => languageOf(outcome) ?? []));
  if (health?.ok === false) return afterBreaking(results, health, learned, forgotten);
  const freezing =
    recommendation?.selector &&
    (recommendation.frozen
      ? `freeze ${selectorInWords(recommendation.frozen)}`
      : `train only ${selectorInWords(recommendation.selector)}`);
  if (learned.length > 0 && (forgotten.length > 0 || (health && failedLimits(health).length > 0)))
    return repairStep(results, learned, forgotten, freezing ? [`try to ${freezing}`] : []);
  if (!recommendation) return step("none", "Wait for the swaps.", "They show what could have been frozen.");

  const command = recommendation.trainCommand;
  if (better.length === 0) {
    const targets = results.targets.map(({ targetLanguage }) => targetLanguage);
    const mayBeSmall = targets.some((target) => !forgotten.includes(target));
    const action = `For ${listText(targets.map(languageName))}, keep the base: train again on text more like this study's, or with more steps.`;
    const reason = `Training shows no clear gain on this data.${mayBeSmall ? " A small gain may need more text to be seen." : ""}`;
    return step("train", action, reason, command);
  }
  const harm = worse.length > 0 ? ` Freezing may not prevent the harm to ${listText(worse.map(nameOf))}.` : "";
  const chat = learned.length > 0 ? ` ${CHAT_PATH}` : "";
  if (freezing) {
    const reason = `That is the most that could go back to the base with the gain held within the margin. Only a training run can show that the rest suffices.${harm}${chat}`;
    return step("freeze", `Next time, ${freezing}.`, reason, command);
  }
  const reason = `No swap so far shows a part that could be frozen.${chat}`;
  if (results.controls === "full")
    return step("train", "Use this checkpoint, and go on training the whole model.", reason, command);
  const action = "Use this checkpoint, and try more swaps to see what could have been frozen.";
  return step("measure", action, reason, studyCommand({ ...results.settings, controls: "full" }));
}

/** A repair where training broke a checkpoint that has learned more than any sound one. Otherwise the best one. */
function afterBreaking(results: Results, health: Health, learned: string[], forgotten: string[]): NextStep {
  const { final, checkpoints, settings } = results;
  const hasWrongFiles = health.models[health.models.length - 1].checks.files.status === "broken";
  const best = checkpoints.find(({ name }) => name === health.best);
  const broken = `${final.name} is broken, so the paper's claims are not judged.`;
  const isAhead = learned.some(
    (language) => !best || final.scores[lossId(language)].value < best.scores[lossId(language)].value,
  );
  // No blend mends wrong files.
  if (isAhead && !hasWrongFiles) return repairStep(results, learned, forgotten);
  if (best && !isGone(best)) {
    const later = checkpoints.filter(({ step }) => step > best.step).map(({ name }) => name);
    const command = studyCommand({ ...settings, skip: [settings.skip ?? [], later].flat() });
    return step("measure", `Use ${best.name}, the best checkpoint, and study the run up to there.`, broken, command);
  }
  if (results.pending) return step("none", "Wait for the rest of the study.", broken);
  const choice = best ? `The best was ${best.name}, but its folder is gone.` : "No checkpoint here is sound.";
  const action = hasWrongFiles ? `Mend the files of ${final.name}.` : "Train again.";
  return step("train", action, `${broken} ${choice} ${healthFaults(health)[0]}`);
}

/** `alsoNextTime` is advice for another run, beyond what would prevent this one's faults. */
function repairStep(results: Results, learned: string[], forgotten: string[], alsoNextTime: string[] = []): NextStep {
  const { base, final, recommendation } = results;
  const [kept, lost] = [learned, forgotten].map((some) => listText(some.map(languageName)));
  const again = [...(recommendation?.prevention ?? []), ...alsoNextTime].join(", and ");
  const textsOf = (some: string[]): string[] => some.map((language) => `${language}=${sourceOf(results, language)}`);
  const restored = textsOf(besidesMainLanguage(forgotten, results.targets[0]));
  const words = [
    ...["cptscope", "repair", base.source, final.source],
    ...["--keep", ...textsOf(learned), ...(restored.length > 0 ? ["--restore", ...restored] : [])],
    ...["--out", folderBeside(results, "repaired")],
  ];
  return step(
    "repair",
    `Repair ${final.name}: win back ${lost || "what it lost"}, and keep the gain in ${kept}.`,
    `A repair blends part of the base back in, and trains nothing. ${CHAT_PATH}${again && ` If you train again, ${again}.`}`,
    commandOf(words),
  );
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
