// The course of training: its log, and reasons to read a checkpoint's figures with care.

import { z } from "zod";
import { type TrainingLogEntry, trainingLogEntry } from "../../../checkpoint/training-run.js";
import { type Score, scoreOf } from "../../../scoring/kind.js";
import { figure, percent } from "../../../scoring/wording.js";
import { leastBy, quantile } from "../../../stats/descriptive.js";
import { groupDrift } from "../../../stats/drift-groups.js";
import { cached } from "../../../support/lists.js";
import type { Analysis, Evidence } from "../analysis.js";
import type { CheckpointRecords } from "../records.js";
import type { CheckpointResult } from "../results.js";

const flag = z.object({
  kind: z.enum(["retrieval-collapse", "gradient-spike", "duplicate", "drift-jump", "unchanged", "deleted"]),
  text: z.string(),
});

type Flag = z.infer<typeof flag>;

export const trainingKeys = {
  atCheckpoint: { flags: z.array(flag) },
  ofStudy: { training: z.object({ log: z.array(trainingLogEntry), spikes: z.array(z.number()) }) },
};

/** In steps. */
const SPIKE_REACH = 50;

export const trainingAnalysis: Analysis = {
  atCheckpoint: (evidence, earlier) => ({ flags: flagsOf(evidence, earlier) }),
  conclude: ({ study: { trainingLog: log } }) => ({ training: { log, spikes: spikesIn(log).map(({ step }) => step) } }),
  page: () => import("./section.js"),
};

const foundSpikes = new WeakMap<readonly TrainingLogEntry[], Spike[]>();

/** Once for all the checkpoints, since a log may have a million rows. */
function spikesIn(log: readonly TrainingLogEntry[]): Spike[] {
  return cached(foundSpikes, log, () => findSpikes(log));
}

/** Whether the trainer deleted its folder after a watching study had measured it. */
export function isGone({ flags }: CheckpointResult): boolean {
  return flags.some(({ kind }) => kind === "deleted");
}

function flagsOf({ study, checkpoint, references, isTrained }: Evidence, earlier: readonly CheckpointResult[]): Flag[] {
  const retrieval = references.find(({ outcome }) => outcome.id === "retrieval");
  const before = retrieval ? [scoreOf(retrieval.base), ...earlier.map(({ scores }) => scores.retrieval)] : [];
  // A run's first gradient is usually its largest, and no spike.
  const spikes = spikesIn(study.trainingLog).filter(({ step }) => step > Math.max(1, earlier.at(-1)?.step ?? 0));
  const twin = earlier.find((other) => other.weightsDigest === checkpoint.weightsDigest);
  const texts: [Flag["kind"], string | null][] = [
    ["unchanged", isTrained ? null : "Its weights are the base's."],
    ["duplicate", twin ? `Its weights are those of step ${twin.step}.` : sharedPartText(checkpoint, study.checkpoints)],
    ["drift-jump", driftJumpText(checkpoint, earlier.at(-1))],
    ["retrieval-collapse", retrieval ? collapseText(scoreOf(retrieval.cpt), before) : null],
    ["gradient-spike", spikeText(checkpoint.step, spikes)],
  ];
  return texts.flatMap(([kind, text]) => (text === null ? [] : [{ kind, text }]));
}

/** Tensors that moved exactly as far as another step's are that step's, as when a shard is overwritten by a later save. */
function sharedPartText(checkpoint: CheckpointRecords, all: CheckpointRecords[]): string | null {
  const movesOf = ({ drift }: CheckpointRecords): number[] =>
    [drift.embeddings, ...drift.matrices].map(({ meanAbs }) => meanAbs);
  const own = movesOf(checkpoint);
  for (const other of all.filter(({ weightsDigest }) => weightsDigest !== checkpoint.weightsDigest)) {
    const count = movesOf(other).filter((move, place) => move > 0 && move === own[place]).length;
    if (count === 0) continue;
    return `${count} of its trained matrices are the same as at step ${other.step}. Unless they were frozen meanwhile, a shard is from the wrong save.`;
  }
  return null;
}

function driftJumpText(checkpoint: CheckpointRecords, previous?: CheckpointResult): string | null {
  const driftOf = ({ drift }: CheckpointRecords | CheckpointResult): number =>
    groupDrift(drift.matrices, "relative") ?? 0;
  const now = driftOf(checkpoint);
  if (!previous) {
    if (now < 1) return null;
    return `Its weights differ from the base's by ${percent(now)} of their size. Check that it was trained from this base.`;
  }
  const before = driftOf(previous);
  if (before === 0 || previous.step <= 0) return null;
  // Drift grows at most with the square of the step, as it can during a linear warm-up.
  if (now >= 0.75 * before && now <= 2 * before * (checkpoint.step / previous.step) ** 2) return null;
  return (
    `Relative drift goes from ${percent(before)} at step ${previous.step} to ${percent(now)}. ` +
    "Check that both come from one run."
  );
}

function collapseText(score: Score, earlier: Score[]): string | null {
  const best = leastBy(earlier, ({ value }) => -value);
  if (!best || score.value >= best.value / 2 || score.high >= best.low) return null;
  const fall = `Retrieval is ${percent(score.value)}, down from ${percent(best.value)}`;
  if (score.centredAccuracy === undefined) return `${fall}.`;
  const cause =
    score.centredAccuracy >= best.value / 2 ? ", so an offset between the languages explains much of it" : "";
  return `${fall}. Centred retrieval is ${percent(score.centredAccuracy)}${cause}.`;
}

function spikeText(step: number, spikes: Spike[]): string | null {
  // Any noisy series has a local maximum every hundred steps or so; only a marked one earns a flag.
  const spike = spikes.findLast(
    (spike) => spike.step <= step && step - spike.step <= SPIKE_REACH && spike.norm >= 2 * spike.usualNorm,
  );
  if (!spike) return null;
  return `The gradient norm reached ${figure(spike.norm)} at step ${spike.step}, against ${figure(spike.usualNorm)} around it.`;
}

interface Spike {
  step: number;
  norm: number;
  /** The median gradient norm around it. */
  usualNorm: number;
}

/** Gradient norms above all others within 50 steps. In a sparser log, they must top the entry on each side. */
export function findSpikes(log: readonly TrainingLogEntry[]): Spike[] {
  // A resumed run logs some steps again; the last entry counts.
  const norms = new Map<number, number>();
  for (const { step, gradientNorm } of log) {
    if (gradientNorm !== null && Number.isFinite(gradientNorm)) norms.set(step, gradientNorm);
  }
  const entries = [...norms].sort(([a], [b]) => a - b);
  return entries.flatMap(([step, norm], index) => {
    const around: number[] = [];
    for (const direction of [-1, 1]) {
      for (let other = index + direction; other >= 0 && other < entries.length; other += direction) {
        if (other !== index + direction && Math.abs(entries[other][0] - step) > SPIKE_REACH) break;
        if (entries[other][1] >= norm) return [];
        around.push(entries[other][1]);
      }
    }
    return around.length > 0 ? [{ step, norm, usualNorm: quantile(around, 0.5) }] : [];
  });
}
