// Finds a blend's shares: those of the tensors by gradient descent, and that of the end token's row by a search. No share
// up to the base cures a model that was taught to stop, since its layers have learned to point at that row.
import { derivativesCost, derivativesOf, type UnweightedDocument } from "../../engine/derivatives.js";
import { requireFinite } from "../../engine/head.js";
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { headName } from "../../model/layout.js";
import { heldName, type Model, weightsDigest } from "../../model/model.js";
import { FARTHEST_END_SHARE } from "../../model/selector.js";
import { hasClearEffect, trainingEffect } from "../../scoring/comparison.js";
import { COPYING_LIMITS, copyingMeasurement, repeatedStrings, secondCopy } from "../../scoring/kinds/copying.js";
import { STOPPING_LIMITS, stoppingContexts, stoppingMeasurement } from "../../scoring/kinds/running-text.js";
import { leastBy } from "../../stats/descriptive.js";
import type { Complete } from "../../store/measurer.js";
import { digestOf } from "../../support/files.js";
import { mean, range, sum } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import { type BlendSpace, blendOf, rounded, type Shares } from "./blends.js";
import { type LanguageReference, resultsOf } from "./scores.js";
import type { CheckedSettings } from "./settings.js";

const [MOMENTUM, SMOOTHING] = [0.9, 0.999];
/** Of the loss of copying undone, against the forgetting undone. */
const COPYING_WEIGHT = 0.25;

export interface FitPlan {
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
  const owners = batches.flatMap((documents, batch) => documents.map(() => batch));
  const documents = batches.flat();
  return defineMeasurement({
    label: "slopes",
    identity: async () => {
      const ends = await Promise.all([blends.base, blends.model].map((end) => weightsDigest(end)));
      return digestOf([
        "slopes of batches",
        ends,
        blends.base.tokenizer.digest,
        slots.map(({ name }) => name),
        batches,
      ]);
    },
    prepare: async ({ architecture }) => ({
      cost: (_, budget) => derivativesCost(architecture, documents, budget),
      async run([blend], context, deliver) {
        const { byDocument } = await derivativesOf(blend, change, documents, context);
        const slopes = slots.map(({ name }) => {
          const totals = batches.map(() => 0);
          for (const [index, slope] of requireFinite(blend, byDocument.get(name) ?? new Float64Array()).entries())
            totals[owners[index]] += slope;
          return totals;
        });
        await deliver(0, slopes);
      },
    }),
  });
}

/**
 * Fits how far each tensor goes back to the base, by Adam on gain kept plus a weight times what is undone. The gradient for
 * a tensor's share is the derivative of the loss along that tensor's change.
 */
export class Fitter {
  private stepsTaken = 0;

  /** `lostCopying` is in nats a token. So little that health calls it fine is left out: as a share of itself it is all noise. */
  private constructor(
    private readonly space: BlendSpace,
    private readonly references: readonly LanguageReference[],
    private readonly settings: Pick<CheckedSettings, "batchBytes" | "seed">,
    private readonly lostCopying: number,
  ) {}

  /** It completes one unit. */
  static async open(
    space: BlendSpace,
    references: readonly LanguageReference[],
    settings: Fitter["settings"],
    complete: Complete,
  ): Promise<Fitter> {
    const { base, model } = space.blends;
    const [[before], [after]] = await resultsOf([copyingMeasurement(base)], [base, model], complete, 1);
    return new Fitter(space, references, settings, mean(after) - mean(before));
  }

  /** The end token's row stays where it starts. It completes one unit for each step. */
  async fit({ start, weight, steps, rate }: FitPlan, complete: Complete): Promise<Shares> {
    const tensors = [...start.tensors];
    const [moments, squares] = [tensors.map(() => 0), tensors.map(() => 0)];
    for (const step of range(steps)) {
      const batches = await this.nextBatches(weight);
      const measurement = batchSlopes(
        this.space,
        batches.map(({ documents }) => documents),
      );
      const [[byTensor]] = await resultsOf([measurement], [this.space.at({ ...start, tensors })], complete, 1);
      for (const [tensor, slopes] of byTensor.entries()) {
        // A share moves a tensor away from the checkpoint, so the loss falls with it where this is positive.
        const pull = sum(slopes.map((slope, index) => batches[index].weight * slope));
        moments[tensor] = MOMENTUM * moments[tensor] + (1 - MOMENTUM) * pull;
        squares[tensor] = SMOOTHING * squares[tensor] + (1 - SMOOTHING) * pull ** 2;
        const size = Math.sqrt(squares[tensor] / (1 - SMOOTHING ** (step + 1)));
        const move = size > 0 ? moments[tensor] / (1 - MOMENTUM ** (step + 1)) / size : 0;
        tensors[tensor] = Math.min(1, Math.max(0, tensors[tensor] + rate * (1 - step / steps) * move));
      }
    }
    return { ...start, tensors };
  }

  /** Each with the weight of its nats. */
  private async nextBatches(weight: number): Promise<{ documents: UnweightedDocument[]; weight: number }[]> {
    const batches = [];
    for (const own of this.references) {
      const { documents, bytes } = await own.language.nextBatch(this.settings.batchBytes);
      batches.push({ documents, weight: this.weightOf(own, weight) / Math.LN2 / bytes });
    }
    if (this.lostCopying < COPYING_LIMITS.worse) return batches;
    const { base, model } = this.space.blends;
    const [string] = await repeatedStrings(
      model,
      base,
      randomFor("copying in a fit", this.settings.seed, this.stepsTaken++),
    );
    const copy = secondCopy(string);
    return [...batches, { documents: [copy], weight: (COPYING_WEIGHT * weight) / this.lostCopying / copy.scored }];
  }

  /**
   * Of a language's bits per byte. Each counts by the share of its gain or forgetting, so the weight means the same
   * for a small change as for a large one. One with no clear change is guarded as the others of its role are.
   */
  private weightOf(own: LanguageReference, weight: number): number {
    const alike = this.references.filter(({ role }) => role === own.role);
    const effects = (hasClearEffect(own) ? [own] : alike.filter(hasClearEffect)).map(
      (references) => trainingEffect(references).value,
    );
    return (own.role === "kept" ? 1 : weight) / alike.length / mean(effects);
  }
}

/** How much more often than the base a blend may stop at a sentence's end, in the language where that is worst. */
const SPARE_STOPS = 0.01;
/** In log-odds from that mark: near enough. Going further would take away the model's way to end a document. */
const NEAR = { below: -0.5, above: 0.25 };
const [MOST_TRIES, FIRST_STRIDE] = [4, 3];

/** Sets the end token's row so that a blend stops in the middle of a passage about as seldom as the base. */
export class EndRow {
  /** The fall in log-odds for a share of one, as last seen. */
  private slope: number | undefined;

  private constructor(
    private readonly space: BlendSpace,
    private readonly excessOf: (model: Model, complete: Complete) => Promise<number>,
  ) {}

  /** Undefined where health would find the checkpoint's stopping fine, or training left that row alone. It completes one unit. */
  static async open(
    space: BlendSpace,
    references: readonly LanguageReference[],
    complete: Complete,
  ): Promise<EndRow | undefined> {
    const { base, model, sources } = space.blends;
    const head = heldName(sources.model, headName(model.architecture));
    const { eosId, token } = sources.model.tokenizer;
    if (eosId === null || !space.change.has(head)) return undefined;
    // The row can do nothing about other end tokens, such as a chat model's.
    const measurements = references.flatMap(({ language: { passages } }) =>
      stoppingContexts(passages).length > 0 ? stoppingMeasurement(passages, base, token(eosId)) : [],
    );
    if (measurements.length === 0) return undefined;
    const logOdds = (chance: number): number => Math.log(Math.max(1e-9, chance) / Math.max(1e-4, 1 - chance));
    const [before, after] = await resultsOf(measurements, [base, model], complete, 1);
    if (after.every((chances, at) => mean(chances) - mean(before[at]) < STOPPING_LIMITS.worse)) return undefined;
    const excessOf: EndRow["excessOf"] = async (own, completing) => {
      const [chances] = await resultsOf(measurements, [own], completing, 0);
      return Math.max(...chances.map((each, at) => logOdds(mean(each)) - logOdds(mean(before[at]) + SPARE_STOPS)));
    };
    return new EndRow(space, excessOf);
  }

  /** By secants, since the log-odds are nearly linear in the row's share. That never falls short of the base's row. */
  async settle(shares: Shares, complete: Complete): Promise<Shares> {
    const tries: { endRow: number; excess: number }[] = [];
    for (let endRow = rounded(shares.endRow ?? 1); tries.length < MOST_TRIES; ) {
      const excess = await this.excessOf(
        blendOf(this.space.blends, this.space.takeOf({ ...shares, endRow })),
        complete,
      );
      if (excess <= NEAR.above && (excess >= NEAR.below || endRow === 1)) return { ...shares, endRow };
      const last = tries.at(-1);
      tries.push({ endRow, excess });
      if (last) this.slope = (last.excess - excess) / (endRow - last.endRow);
      if (this.slope !== undefined && this.slope <= 0) break;
      const stride = this.slope === undefined ? Math.sign(excess) * FIRST_STRIDE : excess / this.slope;
      endRow = rounded(Math.min(FARTHEST_END_SHARE, Math.max(1, endRow + stride)));
      if (tries.some((own) => own.endRow === endRow)) break;
    }
    return { ...shares, endRow: leastBy(tries, ({ excess }) => Math.abs(excess))?.endRow };
  }
}
