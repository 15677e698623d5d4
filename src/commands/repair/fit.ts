// Finds a blend's shares: those of the tensors by gradient descent, and that of the end token's row by a search. No share
// up to the base cures a model that was taught to stop, since its layers have learned to point at that row.
import { derivativesCost, derivativesOf, type UnweightedDocument } from "../../engine/derivatives.js";
import { requireFinite } from "../../engine/head.js";
import { defineMeasurement, type Measurement, oneByOne } from "../../measure/measurement.js";
import { headName } from "../../model/layout.js";
import { heldName, type Model, weightsDigest } from "../../model/model.js";
import { FARTHEST_END_SHARE } from "../../model/selector.js";
import { hasClearEffect, trainingEffect } from "../../scoring/comparison.js";
import { COPYING_LIMITS, copyingMeasurement, repeatedStrings, secondCopy } from "../../scoring/kinds/in-context.js";
import { STOPPING_LIMITS, stoppingContexts, stoppingMeasurement } from "../../scoring/kinds/running-text.js";
import { leastBy } from "../../stats/descriptive.js";
import type { Measurer } from "../../store/measurer.js";
import { digestOf } from "../../support/files.js";
import { mean, range, sum } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import { type BlendSpace, rounded, type Shares } from "./blends.js";
import type { LanguageReference } from "./scores.js";
import type { CheckedSettings } from "./settings.js";

const [MOMENTUM, SMOOTHING] = [0.9, 0.999];
/** Of the loss of copying undone, against the forgetting undone. */
const COPYING_WEIGHT = 0.25;

/** What the search for a blend works with. */
export interface Search {
  space: BlendSpace;
  /** On the text for choosing. */
  references: readonly LanguageReference[];
  measurer: Measurer;
  settings: CheckedSettings;
}

interface FitPlan {
  start: Shares;
  /** Of forgetting undone against gain kept. */
  weight: number;
  steps: number;
  /** Of the first step. It falls evenly to zero. */
  rate: number;
}

/** By tensor, then by batch: the slope of that batch's nats, towards the checkpoint. */
export function batchSlopes(space: BlendSpace, batches: readonly UnweightedDocument[][]): Measurement<number[][]> {
  const { blends, slots, change } = space;
  const names = slots.map(({ name }) => name);
  const owners = batches.flatMap((documents, batch) => documents.map(() => batch));
  const documents = batches.flat();
  return defineMeasurement({
    label: "slopes",
    identity: async () => {
      const ends = await Promise.all([blends.base, blends.model].map((end) => weightsDigest(end)));
      return digestOf(["slopes of batches", ends, blends.base.tokenizer.digest, names, batches]);
    },
    prepare: async ({ architecture }) => ({
      cost: (_, budget) => derivativesCost(architecture, documents, budget),
      run: oneByOne(async (blend, context) => {
        const { byDocument } = await derivativesOf(blend, change, documents, context);
        return names.map((name) => {
          const slopes = requireFinite(blend, byDocument.get(name) ?? new Float64Array());
          return batches.map((_, batch) => sum(slopes.filter((_, index) => owners[index] === batch)));
        });
      }),
    }),
  });
}

/**
 * Fits how far each tensor goes back to the base, by Adam on gain kept plus a weight times what is undone. The gradient for
 * a tensor's share is the derivative of the loss along that tensor's change. The end token's row stays where it starts.
 * This measures one unit, and a fit one for each step.
 */
export async function fitterOf(search: Search): Promise<(plan: FitPlan) => Promise<Shares>> {
  const { space, references, measurer, settings } = search;
  const { base, model } = space.blends;
  const copying = [copyingMeasurement(base)];
  const [[before], [after]] = [await measurer.results(copying, base, 0.5), await measurer.results(copying, model, 0.5)];
  /** In nats a token. So little that health calls it fine is left out: as a share of itself it is all noise. */
  const lostCopying = mean(after) - mean(before);
  let stepsTaken = 0;

  /** With the weight of each one's nats. */
  const nextBatches = async (weight: number): Promise<[batches: UnweightedDocument[][], weights: number[]]> => {
    const [batches, weights]: [UnweightedDocument[][], number[]] = [[], []];
    for (const own of references) {
      const { documents, bytes } = await own.language.nextBatch(settings.batchBytes);
      // Each language counts by the share of its gain or forgetting, so the weight means the same for a small change as
      // for a large one. One with no clear change is guarded as the others of its role are.
      const alike = references.filter(({ role }) => role === own.role);
      const effects = (hasClearEffect(own) ? [own] : alike.filter(hasClearEffect)).map(
        (one) => trainingEffect(one).value,
      );
      batches.push(documents);
      weights.push((own.role === "kept" ? 1 : weight) / alike.length / mean(effects) / Math.LN2 / bytes);
    }
    if (lostCopying >= COPYING_LIMITS.worse) {
      const random = randomFor("copying in a fit", settings.seed, stepsTaken++);
      const copy = secondCopy((await repeatedStrings(model, base, random))[0]);
      batches.push([copy]);
      weights.push((COPYING_WEIGHT * weight) / lostCopying / copy.scored);
    }
    return [batches, weights];
  };

  return async ({ start, weight, steps, rate }) => {
    const tensors = [...start.tensors];
    const [moments, squares] = [tensors.map(() => 0), tensors.map(() => 0)];
    for (const step of range(steps)) {
      const [batches, weights] = await nextBatches(weight);
      const [byTensor] = await measurer.results([batchSlopes(space, batches)], space.at({ ...start, tensors }));
      for (const [tensor, slopes] of byTensor.entries()) {
        // A share moves a tensor away from the checkpoint, so the loss falls with it where this is positive.
        const pull = sum(slopes.map((slope, index) => weights[index] * slope));
        moments[tensor] = MOMENTUM * moments[tensor] + (1 - MOMENTUM) * pull;
        squares[tensor] = SMOOTHING * squares[tensor] + (1 - SMOOTHING) * pull ** 2;
        const size = Math.sqrt(squares[tensor] / (1 - SMOOTHING ** (step + 1)));
        const move = size > 0 ? moments[tensor] / (1 - MOMENTUM ** (step + 1)) / size : 0;
        tensors[tensor] = Math.min(1, Math.max(0, tensors[tensor] + rate * (1 - step / steps) * move));
      }
    }
    return { ...start, tensors };
  };
}

/** How much more often than the base a blend may stop at a sentence's end, in the language where that is worst. */
const SPARE_STOPS = 0.01;
/** In log-odds from that mark: near enough. Going further would take away the model's way to end a document. */
const NEAR = { below: -0.5, above: 0.25 };
const [MOST_TRIES, FIRST_STRIDE] = [4, 3];

/**
 * Gives what sets the end token's row so that a blend stops in the middle of a passage about as seldom as the base. That
 * does nothing where health would find the checkpoint's stopping fine, or training left the row alone. This measures one unit.
 */
export async function endRowSetterOf({
  space,
  references,
  measurer,
}: Search): Promise<(shares: Shares) => Promise<Shares>> {
  const { base, model, sources } = space.blends;
  const { eosId, token } = sources.model.tokenizer;
  const hasMoved = space.change.has(heldName(sources.model, headName(model.architecture)));
  // The row can do nothing about other end tokens, such as a chat model's.
  const measurements = references.flatMap(({ language: { passages } }) =>
    hasMoved && eosId !== null && stoppingContexts(passages).length > 0
      ? stoppingMeasurement(passages, base, token(eosId))
      : [],
  );
  const chancesOf = async (own: Model, units: number): Promise<number[]> =>
    (await measurer.results(measurements, own, units)).map((chances) => mean(chances));
  const [before, after] = [await chancesOf(base, 0.5), await chancesOf(model, 0.5)];
  if (after.every((chance, at) => chance - before[at] < STOPPING_LIMITS.worse)) return async (shares) => shares;

  const logOdds = (chance: number): number => Math.log(Math.max(1e-9, chance) / Math.max(1e-4, 1 - chance));
  /** The fall in log-odds for a share of one, as last seen. */
  let slope: number | undefined;
  // By secants, since the log-odds are nearly linear in the row's share. That never falls short of the base's row.
  return async (shares) => {
    const tries: { endRow: number; excess: number }[] = [];
    for (let endRow = rounded(shares.endRow ?? 1); tries.length < MOST_TRIES; ) {
      const chances = await chancesOf(space.written({ ...shares, endRow }), 0);
      const excess = Math.max(...chances.map((chance, at) => logOdds(chance) - logOdds(before[at] + SPARE_STOPS)));
      if (excess <= NEAR.above && (excess >= NEAR.below || endRow === 1)) return { ...shares, endRow };
      const last = tries.at(-1);
      tries.push({ endRow, excess });
      if (last) slope = (last.excess - excess) / (endRow - last.endRow);
      if (slope !== undefined && slope <= 0) break;
      const stride = slope === undefined ? Math.sign(excess) * FIRST_STRIDE : excess / slope;
      endRow = rounded(Math.min(FARTHEST_END_SHARE, Math.max(1, endRow + stride)));
      if (tries.some((own) => own.endRow === endRow)) break;
    }
    return { ...shares, endRow: leastBy(tries, ({ excess }) => Math.abs(excess))?.endRow };
  };
}
