// `results.json`: its shape, the one function that gives results that shape, and the one reader. Each analysis gives its
// own keys. Keys may be added; none may be removed or change meaning within a format version. A number that cannot be
// computed is null, never NaN.

import { join } from "node:path";
import { z } from "zod";
import { languageName } from "../../data/languages.js";
import { type Outcome, outcomeSchema, scoreSchema } from "../../scoring/kind.js";
import { lossLabel } from "../../scoring/kinds/loss.js";
import { inReadingOrder, languageOf } from "../../scoring/outcomes.js";
import { estimate } from "../../stats/intervals.js";
import { MAX_RESULTS_BYTES, poolingCaveat } from "../../store/stored-hub.js";
import { InputError } from "../../support/errors.js";
import { kindOfPath, readJsonObject, VERSION } from "../../support/files.js";
import { adviceKeys } from "./advice/analysis.js";
import { nextStepOf } from "./advice/next-step.js";
import { isBroken, type Verdict, verdictSchema } from "./analysis.js";
import { attributionKeys } from "./attribution.js";
import { driftKeys } from "./drift/analysis.js";
import { expertsKeys } from "./experts/analysis.js";
import { answerOf } from "./gains.js";
import { healthKeys } from "./health.js";
import { hubKeys } from "./hub/analysis.js";
import { itemsKeys } from "./items/analysis.js";
import { neuronsKeys } from "./neurons/analysis.js";
import { swapsKeys } from "./swaps/analysis.js";
import { trainingKeys } from "./training/analysis.js";

const RESULTS_FORMAT_VERSION = 1;

const [text, number] = [z.string(), z.number()];

const modelFacts = z.object({
  name: text,
  /** The folder or Hugging Face name, as a command would take it. */
  source: text,
  weightsDigest: text,
  tokenizerDigest: text,
  addsBos: z.boolean(),
});

/** `scores` go by outcome id. */
const model = modelFacts.extend({ scores: z.record(text, scoreSchema), ...hubKeys.atModel });

const checkpoint = model.extend({
  step: number,
  /** This score minus the base's, paired by item. */
  gains: z.record(text, estimate),
  ...swapsKeys.atCheckpoint,
  ...driftKeys.atCheckpoint,
  ...neuronsKeys.atCheckpoint,
  ...trainingKeys.atCheckpoint,
});

/** What differs from one target language to the next. */
const targetResults = z.object({
  targetLanguage: text,
  /** Without parallel text, `pairs` is 0 and the rest is blank. */
  parallel: z.object({ names: z.tuple([text, text]), pairs: number, digest: text }),
  outcomes: z.array(outcomeSchema),
  base: model,
  checkpoints: z.array(checkpoint).min(1),
  /** In plain sentences: what training did, and then what the scores alone do not show. */
  findings: z.array(text),
  /** Empty where the final checkpoint equals the base, or is broken. */
  verdicts: z.array(verdictSchema),
  ...hubKeys.ofTarget,
  ...swapsKeys.ofTarget,
  ...neuronsKeys.ofTarget,
  ...attributionKeys.ofTarget,
});

/** What is known without any analysis. */
const studyFacts = z.object({
  name: text,
  /** The study's settings, defaults included, in the form of a study file. */
  settings: z.record(text, z.unknown()),
  controls: z.enum(["basic", "full"]),
  /** The largest loss, as a fraction of the checkpoint's own score, that still counts as "preserved". */
  margin: number,
  family: text,
  layerCount: z.int().min(1),
  /** A tied head counts once. `attention` and `ffn` are those of a layer, on average. */
  parameters: z.object({ total: number, embeddings: number, attention: number, ffn: number, layer: number }),
  languages: z.array(
    z.object({ name: text, digest: text, tokensPerWord: number, unknownRate: number, byteRate: number }),
  ),
  /** Whether the hub was chosen on one half of the sentences, and the swaps judged on the other. */
  splitHalf: z.boolean(),
  skipped: z.array(z.object({ name: text, reason: text })),
  notices: z.array(text),
  /** What is still being measured. Only early reports have this, and `results.json` never does. */
  pending: z.array(text).optional(),
  ...targetResults.pick({ targetLanguage: true, parallel: true }).shape,
});

/** The top level is that of the first target language, but its scores and swaps cover all of them. */
const resultsSchema = targetResults
  .extend({
    formatVersion: z.literal(RESULTS_FORMAT_VERSION),
    /** The release that wrote this. */
    version: text,
    ...studyFacts.shape,
    ...adviceKeys.ofStudy,
    ...driftKeys.ofStudy,
    ...expertsKeys.ofStudy,
    ...healthKeys.ofStudy,
    ...itemsKeys.ofStudy,
    ...trainingKeys.ofStudy,
    /** Each further target language, at the final checkpoint. Its own retrieval is `retrieval` there. */
    otherTargets: z.array(targetResults).optional(),
  })
  .superRefine((results, context) => {
    for (const [place, own] of [results, ...(results.otherTargets ?? [])].entries()) {
      const layers = own.parallel.pairs > 0 ? results.layerCount : 0;
      for (const [index, { scores, retrieval }] of [own.base, ...own.checkpoints].entries()) {
        const path = [
          ...(place > 0 ? ["otherTargets", place - 1] : []),
          ...(index > 0 ? ["checkpoints", index - 1] : ["base"]),
        ];
        const refuse = (message: string): void => context.addIssue({ code: "custom", path, message });
        // zod leaves a key named `__proto__` out of its copy.
        const unscored = own.outcomes.find(({ id }) => id !== "__proto__" && !Object.hasOwn(scores, id));
        if (unscored) refuse(`no score for ${JSON.stringify(unscored.id)}`);
        if (retrieval.accuracy.length !== layers)
          refuse(`retrieval for ${retrieval.accuracy.length} layers, not ${layers}`);
      }
    }
  });

export type StudyResults = z.infer<typeof resultsSchema>;
export type StudyFacts = z.infer<typeof studyFacts>;
export type ModelFacts = z.infer<typeof modelFacts>;
export type CheckpointResult = z.infer<typeof checkpoint>;

/** The study as one target language sees it. */
export interface TargetResults extends Omit<StudyResults, "otherTargets" | "nextStep"> {
  final: CheckpointResult;
}

/**
 * Results as pages and other commands read them. `outcomes` are in reading order. `hub` is the split that drift and the
 * controls go by, which is the first target's. `findings` lack those that a verdict gives as its reason.
 */
export interface Results extends Omit<TargetResults, "targetLanguage" | "verdicts" | "neurons"> {
  targets: TargetResults[];
  /** By the swaps and by attribution. `target` is the language's name. */
  verdicts: (Verdict & { target: string })[];
  /** False where the final checkpoint has the base's weights. */
  isTrained: boolean;
  /** Whether losses are of separate lines, and not of passages. */
  separateLines: boolean;
}

/** What the analyses found for one target language. */
export type Conclusions = Omit<StudyResults, "formatVersion" | "version" | keyof StudyFacts>;

/** Gives results their documented shape, in which the first target is the top level. */
export function documented([[facts, found], ...others]: [StudyFacts, Conclusions][]): StudyResults {
  const otherTargets = others.map(([its, own]) => picked({ ...its, ...own }, targetResults));
  const results: StudyResults = {
    formatVersion: RESULTS_FORMAT_VERSION,
    version: VERSION,
    ...picked(facts, studyFacts),
    ...found,
    ...(others.length > 0 && { otherTargets }),
  };
  return withNextStep({ ...results, findings: [answerOf(upgraded(results)), ...found.findings] });
}

export function withNextStep(results: StudyResults): StudyResults {
  return { ...results, nextStep: nextStepOf(upgraded(results)) };
}

/** Not by parsing, which would lose a language or task named `__proto__`. */
function picked<Schema extends z.ZodObject>(value: z.infer<Schema>, { shape }: Schema): z.infer<Schema> {
  return Object.fromEntries(Object.entries(value).filter(([key]) => Object.hasOwn(shape, key))) as z.infer<Schema>;
}

/** Takes the results of any release. What the earlier ones lack, or word otherwise, is settled here alone. */
export function upgraded({ otherTargets = [], nextStep: _nextStep, ...top }: StudyResults): Results {
  const languages = [top, ...otherTargets].map(({ targetLanguage }) => targetLanguage);
  const targets = [top, ...otherTargets].map((own) => ({
    ...{ ...top, hubs: undefined, trends: undefined, attribution: undefined, ...own },
    outcomes: inReadingOrder(own.outcomes.map(withLanguageNamed), languages),
    final: own.checkpoints[own.checkpoints.length - 1],
  }));
  const verdicts = targets.flatMap(({ verdicts, attribution, targetLanguage }) =>
    [...verdicts, ...(attribution?.verdicts ?? [])].map((own) => ({ ...own, target: languageName(targetLanguage) })),
  );
  // Results without `hubs` have no finding on the pooling. A further target's findings repeat the first one's, but for that.
  const caveats = targets.slice(1).flatMap((own) => {
    const caveat = poolingCaveat(own);
    return caveat ? `${languageName(own.targetLanguage)}: ${caveat}` : [];
  });
  const findings = [(!top.hubs && poolingCaveat(top)) || [], top.findings, caveats].flat();
  return {
    ...targets[0],
    targets,
    verdicts,
    findings: findings.filter((finding) => verdicts.every(({ explanation }) => explanation !== finding)),
    isTrained: top.verdicts.length > 0 || isBroken(top),
    separateLines: top.settings.separateLines !== false,
  };
}

/** The earliest results have a language's code in the label. */
function withLanguageNamed(outcome: Outcome): Outcome {
  const language = languageOf(outcome);
  return language && outcome.label === `Loss (${language})` ? { ...outcome, label: lossLabel(language) } : outcome;
}

const RERUN = 'Run "cptscope study" again with the same --out: it reuses what it has measured.';

/** Reads and checks the `results.json` of a study's folder. */
export async function readResults(directory: string): Promise<StudyResults> {
  const kind = await kindOfPath(directory);
  if (kind !== "folder") {
    const cause = kind === "file" ? "is a file" : "does not exist";
    throw new InputError(`${directory} ${cause}. Give a study's folder, the one that holds results.json.`);
  }
  const path = join(directory, "results.json");
  if ((await kindOfPath(path)) !== "file") {
    throw new InputError(`${path} is missing. Give the --out folder of a study that has finished.`);
  }
  const content = await readJsonObject(path, MAX_RESULTS_BYTES);
  const { formatVersion } = content;
  if (typeof formatVersion !== "number") {
    throw new InputError(`${path} has no formatVersion, so it is not a study's results. Give a study's --out folder.`);
  }
  if (formatVersion > RESULTS_FORMAT_VERSION) {
    throw new InputError(
      `${path} has format ${formatVersion}, and this release reads up to format ${RESULTS_FORMAT_VERSION}. Update cptscope.`,
    );
  }
  const checked = resultsSchema.safeParse(content);
  if (!checked.success) {
    const [issue] = checked.error.issues;
    throw new InputError(`${path} is damaged at ${issue.path.join(".")} (${issue.message}). ${RERUN}`);
  }
  // Not `checked.data`, which lacks the keys that later releases may add.
  return content as unknown as StudyResults;
}
