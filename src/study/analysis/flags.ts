// Reasons to read a checkpoint's figures with care.
import { leastBy } from "../../stats/descriptive.js";
import { groupDrift } from "../../stats/drift-groups.js";
import type { CheckpointMeasurements, StudyMeasurements } from "../measurements.js";
import type { CheckpointResult, Score } from "../results.js";
import { SPIKE_REACH, type Spike } from "./spikes.js";
import { figure, percent } from "./wording.js";

type Flag = CheckpointResult["flags"][number];

export function isUnchanged({ base }: StudyMeasurements, { weightsDigest, drift }: CheckpointMeasurements): boolean {
  if (weightsDigest === base.weightsDigest) return true;
  const parts = [...Object.values(drift.tensors), ...drift.matrices, drift.embeddings];
  return drift.embeddings.newRows === 0 && parts.every((part) => part.meanAbs === 0);
}

/** `retrieval` holds the scores of the base and of the checkpoints up to the one at `index`. */
export function flagsOf(study: StudyMeasurements, index: number, retrieval: Score[], spikes: Spike[]): Flag[] {
  const checkpoint = study.checkpoints[index];
  const earlier = study.checkpoints.slice(0, index);
  const twin = earlier.find((other) => other.weightsDigest === checkpoint.weightsDigest);
  const texts: [Flag["kind"], string | null][] = [
    ["unchanged", isUnchanged(study, checkpoint) ? "Its weights are the base's." : null],
    ["duplicate", twin ? `Its weights are those of step ${twin.step}.` : null],
    ["drift-jump", driftJumpText(checkpoint, earlier.at(-1))],
    ["retrieval-collapse", collapseText(retrieval[index + 1], retrieval.slice(0, index + 1))],
    [
      "gradient-spike",
      spikeText(
        checkpoint.step,
        spikes.filter(({ step }) => step > (earlier.at(-1)?.step ?? -1)),
      ),
    ],
  ];
  return texts.flatMap(([kind, text]) => (text === null ? [] : [{ kind, text }]));
}

function driftJumpText(checkpoint: CheckpointMeasurements, previous?: CheckpointMeasurements): string | null {
  const driftOf = ({ drift }: CheckpointMeasurements): number => groupDrift(drift.matrices, "relative") ?? 0;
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
