// An analysis is one thing that a study finds out. This is what it may measure, what it concludes from, and the form of
// its verdicts. Its keys in `results.json` stand in its own file, and `results.ts` takes them in.

import { z } from "zod";
import type { Measurement } from "../../measure/measurement.js";
import type { Architecture } from "../../model/architecture.js";
import type { Model, StoredModel } from "../../model/model.js";
import type { Section, SectionItem } from "../../report/sections.js";
import {
  against,
  changeBetween,
  type Reference,
  referencesOf,
  type SwapScore,
  statusOf,
} from "../../scoring/comparison.js";
import { type Measured, scoreOf } from "../../scoring/kind.js";
import { allGuess, beatsGuessing, languageOf, type Scorer } from "../../scoring/outcomes.js";
import { benefitOf } from "../../scoring/wording.js";
import { estimate, type Sample } from "../../stats/intervals.js";
import type { Work } from "../../store/measurer.js";
import { groupBy } from "../../support/lists.js";
import type { Reporter } from "../../support/reporter.js";
import type { TargetStudy } from "./plan.js";
import type { CheckpointRecords, StudyRecords, Swap } from "./records.js";
import type { CheckpointResult, Results, StudyResults, TargetResults } from "./results.js";
import type { SwapKind } from "./swaps/kinds.js";
import { measureSwap, type Trend, trendsOf } from "./swaps/samples.js";

export interface Analysis {
  /** What it measures of the base, and of each checkpoint. */
  planModel?(study: TargetStudy, model: StoredModel, reporter: Reporter): Work<Partial<CheckpointRecords>> | undefined;
  /** What it measures once, for the first report. */
  planFinal?(study: TargetStudy, reporter: Reporter): Work<Partial<StudyRecords>> | undefined;
  /** What can wait until the swaps. */
  planControls?(study: TargetStudy, reporter: Reporter): Work<Partial<StudyRecords>> | undefined;
  /** Its keys in a checkpoint's results. */
  atCheckpoint?(evidence: Evidence, earlier: readonly CheckpointResult[]): Partial<CheckpointResult>;
  /** The paper's claims that it decides. */
  judges?: Judges;
  /**
   * Its keys at the top, for one target language. The `findings` of all analyses are joined, and say only what no table
   * or verdict does. `own` holds that target's swaps and retrieval alone, and `reported` all that its results show.
   */
  conclude(own: Evidence, reported: Evidence, checkpoints: CheckpointResult[]): Partial<StudyResults>;
  /** Loaded with the first page, since the libraries that draw take most of a second to load. */
  page(): Promise<{
    /** Its part of the first screen, where there is room for very little. */
    overview?(results: Results): SectionItem[];
    sections?(results: Results): Section[];
    /** These come once for each target language. */
    targetSections?(target: TargetResults): Section[];
  }>;
}

export function measuring<Result>(measurement: Measurement<Result>, model: Model, subject = model.name): Work<Result> {
  return {
    requests: [{ subject, measurement, models: [model] }],
    gather: (measurer) => measurer.read(measurement, model),
  };
}

/** By the measurements' names. */
export function measuringEach<Result>(
  measurements: ReadonlyMap<string, Measurement<Result>>,
  model: Model,
  subject = model.name,
): Work<Record<string, Result>> {
  const requests = [...measurements.values()].map((measurement) => ({ subject, measurement, models: [model] }));
  return { requests, gather: (measurer) => measurer.readEach(measurements, model) };
}

type ResultOf<Own> = Own extends Work<infer Result> ? Result : undefined;

/** Several pieces of work as one. Any that is absent gives `undefined`. */
export function combined<const Works extends readonly (Work<unknown> | undefined)[], Result>(
  works: Works,
  combine: (results: { [Place in keyof Works]: ResultOf<Works[Place]> }) => Result | Promise<Result>,
): Work<Result> {
  return {
    requests: works.flatMap((work) => work?.requests ?? []),
    async gather(measurer) {
      const results = [];
      for (const work of works) results.push(await work?.gather(measurer));
      return combine(results as never);
    },
  };
}

/** What every analysis concludes from: one checkpoint and its swaps, held against the base. */
export interface Evidence {
  study: StudyRecords;
  checkpoint: CheckpointRecords;
  references: Reference[];
  /** No conclusion rests on these. */
  trends: Trend[];
  swaps: MeasuredSwap[];
  /** The loss of the target and of any other language that was learned, and the accuracies that beat guessing. */
  judged: Reference[];
  /** Those of `judged` where training gained more than the margin. On the others, even the base would pass. */
  gained: Reference[];
  /** Every loss, and the accuracies on which the base or the checkpoint beats guessing. Only these can really change. */
  meaningful: Reference[];
  /** False where the checkpoint has the base's weights. */
  isTrained: boolean;
}

export interface MeasuredSwap extends Swap {
  /** Only `random` has several. The keys above are the first one's, and `measured` is their mean. */
  draws: Swap[];
  /** By outcome id. */
  measured: Map<string, Measured>;
}

export function evidenceOf(study: StudyRecords, scorers: Scorer[], checkpoint: CheckpointRecords): Evidence {
  const references = referencesOf(scorers, study.base, checkpoint);
  const judged = references.filter((reference) =>
    languageOf(reference.outcome)
      ? languageOf(reference.outcome) === study.targetLanguage ||
        statusOf(reference.base.sample, reference, study.margin) === "harmed"
      : beatsGuessing(scoreOf(reference.cpt), reference.outcome),
  );
  const gained = judged.filter(
    (reference) => statusOf(reference.base.sample, reference, study.margin, judged.length) === "harmed",
  );
  const meaningful = references.filter(({ outcome, base, cpt }) => !allGuess([base, cpt].map(scoreOf), outcome));
  const trends = trendsOf(study, scorers, checkpoint);
  return {
    study,
    checkpoint,
    references,
    trends,
    swaps: swapsOf([...references, ...trends], checkpoint),
    judged,
    gained,
    meaningful,
    isTrained: !isUnchanged(study, checkpoint),
  };
}

/** The outcomes that training clearly improved (1) or worsened (-1), or neither (0). */
export function movedBy({ meaningful }: Evidence, benefit: number): Reference[] {
  return meaningful.filter(
    ({ outcome, base, cpt }) => benefitOf(outcome, changeBetween(cpt.sample, base.sample)) === benefit,
  );
}

function swapsOf(references: Reference[], checkpoint: CheckpointRecords): MeasuredSwap[] {
  return [...groupBy(checkpoint.swaps, (swap) => (swap.kind === "random" ? swap.kind : swap)).values()].map((draws) => {
    const measured = new Map<string, Measured>();
    for (const reference of references) {
      const own = measureSwap(reference, draws, checkpoint);
      if (own) measured.set(reference.outcome.id, own);
    }
    return { ...draws[0], draws, measured };
  });
}

export function swapOf({ swaps }: Evidence, kind: SwapKind): MeasuredSwap | undefined {
  return swaps.find((swap) => swap.kind === kind);
}

export function sampleOf(swap: MeasuredSwap, { outcome }: Scorer): Sample | undefined {
  return swap.measured.get(outcome.id)?.sample;
}

/** A swap against its checkpoint, on each of `references` that it was measured on. */
export function scoresOf(
  swap: MeasuredSwap,
  references: Reference[],
  margin: number,
): (Reference & { sample: Sample; score: SwapScore })[] {
  return references.flatMap((reference) => {
    const measured = swap.measured.get(reference.outcome.id);
    return measured ? { ...reference, sample: measured.sample, score: against(measured, reference, margin) } : [];
  });
}

function isUnchanged({ base }: StudyRecords, { weightsDigest, drift }: CheckpointRecords): boolean {
  if (weightsDigest === base.weightsDigest) return true;
  const parts = [...Object.values(drift.tensors), ...drift.matrices, drift.embeddings];
  return drift.embeddings.newRows === 0 && parts.every((part) => part.meanAbs === 0);
}

/** In the order of the verdicts. Those that start with `hub` need parallel text. */
const CLAIMS = {
  "hub-exists": "A semantic hub exists",
  "hub-survives-swap": "The hub survives being swapped",
  "hub-beats-random": "The hub swap beats random swaps",
  "hub-beats-depth-matched": "The hub swap beats depth-matched swaps",
  "attention-drifts-more": "Attention drifts more than FFN",
  "attention-routes-neurons": "Attention routes the language's neurons",
  "attention-swap-hurts-more": "Attention swaps hurt more than FFN swaps",
  "hub-learns-little": "The hub learns less than its part",
  "attention-learns-more": "Attention learns more than FFN",
  "neurons-learn-more": "The language's neurons learn more than others",
};

type Claim = keyof typeof CLAIMS;

/** On one of the paper's claims, from this run. */
export const verdictSchema = z.object({
  claim: z.enum(Object.keys(CLAIMS) as Claim[]),
  title: z.string(),
  verdict: z.enum(["supported", "contradicted", "inconclusive"]),
  /** Null where nothing was measured for it. */
  effect: estimate.extend({ label: z.string() }).nullable(),
  /** One to three plain sentences with the figures. */
  explanation: z.string(),
});

export type Verdict = z.infer<typeof verdictSchema>;
export type Judgement = Omit<Verdict, "claim" | "title">;
export type Judge = (evidence: Evidence) => Judgement;
type Judges = Partial<Record<Claim, Judge>>;

export function verdictsBy(judges: Judges, evidence: Evidence): Verdict[] {
  if (!evidence.isTrained || isBroken(evidence.checkpoint)) return [];
  return (Object.keys(CLAIMS) as Claim[]).flatMap((claim) => {
    const judge = (evidence.study.hubs || !claim.startsWith("hub")) && judges[claim];
    return judge ? { claim, title: CLAIMS[claim], ...judge(evidence) } : [];
  });
}

/** Such a checkpoint says nothing of the paper. */
export function isBroken({ health }: Pick<CheckpointRecords, "health">): boolean {
  return health?.ok === false;
}

export const USE_FULL_CONTROLS = "Run the study with --controls full.";

export function whyNoNeurons({ experts }: Architecture): string {
  const cause = experts ? "LAPE does not apply to a model with experts" : "that needs --text in two languages or more";
  return `No neurons were looked for, since ${cause}.`;
}

export function inconclusive(explanation: string, effect: Judgement["effect"] = null): Judgement {
  return { verdict: "inconclusive", effect, explanation };
}

export function verdictOfSide(side: number): Judgement["verdict"] {
  if (side === 0) return "inconclusive";
  return side > 0 ? "supported" : "contradicted";
}
