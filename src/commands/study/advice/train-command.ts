// The command that tests a recommendation: the studied run again, with only the recommended changes.

import { languageOf } from "../../../scoring/outcomes.js";
import { listText, sum } from "../../../support/lists.js";
import { flagOf } from "../../../support/settings.js";
import { shellWord } from "../../../support/shell.js";
import type { Evidence } from "../evidence.js";
import type { StudyFacts } from "../results.js";

/** Old tokens for each new one: the mix that docs/findings.md tests. */
const REPLAY_SHARE = 0.25;
const NAMED_SETTINGS = { lr: "rate", batch: "batch", window: "window" };

/** Tokens, or shares, by language. Without a record of the run, its languages are taken to be those that it improved. */
export function trainedMix({ study, gained }: Evidence): Record<string, number> {
  if (Object.keys(study.run.mix).length > 0) return study.run.mix;
  const learned = gained.flatMap(({ outcome }) => languageOf(outcome) ?? []);
  return Object.fromEntries([study.targetLanguage, ...learned].map((language) => [language, 1]));
}

/** `note` says what the user must fill in. `replayed` are languages to add to the run's own. */
export function trainCommand(
  evidence: Evidence,
  selector: string | null,
  replayed: string[],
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

export function folderBeside(
  { settings: { out }, name }: Pick<StudyFacts, "settings" | "name">,
  suffix: string,
): string {
  return `${typeof out === "string" ? out.replace(/[\\/]+$/, "") : name}-${suffix}`;
}
