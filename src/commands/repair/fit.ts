// Fits how far each tensor goes back to the base, by Adam on gain kept plus a weight times forgetting undone. The
// gradient for a tensor's share is the slope of the loss along that tensor's change.

import { byteCount } from "../../data/running-text.js";
import { derivativesCost, derivativesOf } from "../../engine/derivatives.js";
import { requireFinite } from "../../engine/head.js";
import { lossRequests, scoredBytes } from "../../measure/loss.js";
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { startToken } from "../../measure/scoring.js";
import type { Path } from "../../model/hybrid.js";
import { weightsDigest } from "../../model/model.js";
import { hasClearEffect, trainingEffect } from "../../scoring/comparison.js";
import type { Complete } from "../../store/measurer.js";
import { digestOf } from "../../support/files.js";
import { mean, range, sum } from "../../support/lists.js";
import type { BaseAndModel, LanguageReference } from "./scores.js";

const [MOMENTUM, SMOOTHING] = [0.9, 0.999];

interface FitPlan {
  /** By tensor, in the order of the path's change. */
  start: readonly number[];
  /** Of forgetting undone against gain kept. */
  weight: number;
  steps: number;
  /** Of the first step. It falls evenly to zero. */
  rate: number;
}

/** By tensor, then by batch: the slope of that batch's nats, towards the checkpoint. */
export function batchSlopes(
  { base, model }: BaseAndModel,
  path: Path,
  batches: readonly string[][],
  separateLines?: boolean,
): Measurement<number[][]> {
  const owners = batches.flatMap((documents, batch) => documents.map(() => batch));
  return defineMeasurement({
    label: "slopes",
    identity: async () =>
      digestOf([
        ...["slopes", await weightsDigest(base), base.tokenizer.digest, await weightsDigest(model)],
        ...[startToken(model, base), [...path.change.keys()], batches, ...(separateLines ? [] : ["passages"])],
      ]),
    async prepare() {
      const requests = await lossRequests(batches.flat(), model, { base, separateLines });
      return {
        cost: (_, budget) => derivativesCost(model.architecture, requests, budget),
        async run([blend], context, deliver) {
          const { byDocument } = await derivativesOf(blend, path.change, requests, context);
          const slopes = [...byDocument.values()].map((own) => {
            const totals = batches.map(() => 0);
            for (const [request, slope] of requireFinite(blend, own).entries()) {
              totals[owners[requests[request].document]] += slope;
            }
            return totals;
          });
          await deliver(0, slopes);
        },
      };
    },
  });
}

export class Fitter {
  /** By language: its next document. Fits go on through the text, and round again if it ends. */
  private readonly cursors: number[];

  constructor(
    private readonly pair: BaseAndModel,
    private readonly path: Path,
    private readonly references: readonly LanguageReference[],
    private readonly batchBytes: number,
  ) {
    this.cursors = references.map(() => 0);
  }

  /** Gives each tensor's share. It completes one unit for each step. */
  async fit({ start, weight, steps, rate }: FitPlan, complete: Complete): Promise<number[]> {
    const places = new Map([...this.path.change.keys()].map((name, index) => [name, index]));
    const shares = [...start];
    const [moments, squares] = [shares.map(() => 0), shares.map(() => 0)];
    for (const step of range(steps)) {
      const batches = this.nextBatches();
      const [{ language }] = this.references;
      const measurement = batchSlopes(this.pair, this.path, batches, language.separateLines);
      const blend = this.path.at((name) => shares[places.get(name) ?? -1] ?? 0);
      const measurer = await complete([{ subject: blend.name, measurement, models: [blend] }], 1);
      const weights = this.references.map(
        (own, index) => this.weightOf(own, weight) / Math.LN2 / sum(scoredBytes(batches[index], language)),
      );
      for (const [tensor, slopes] of (await measurer.read(measurement, blend)).entries()) {
        // A share moves a tensor away from the checkpoint, so the loss falls with it where this is positive.
        const pull = sum(slopes.map((slope, index) => weights[index] * slope));
        moments[tensor] = MOMENTUM * moments[tensor] + (1 - MOMENTUM) * pull;
        squares[tensor] = SMOOTHING * squares[tensor] + (1 - SMOOTHING) * pull ** 2;
        const size = Math.sqrt(squares[tensor] / (1 - SMOOTHING ** (step + 1)));
        const move = size > 0 ? moments[tensor] / (1 - MOMENTUM ** (step + 1)) / size : 0;
        shares[tensor] = Math.min(1, Math.max(0, shares[tensor] + rate * (1 - step / steps) * move));
      }
    }
    return shares;
  }

  /**
   * Of a language's bits per byte. Each counts by the share of its gain or forgetting, so the weight means the same
   * for a small change as for a large one. One with no clear change is guarded as the others of its role are.
   */
  private weightOf(own: LanguageReference, weight: number): number {
    const { role } = own.language;
    const alike = this.references.filter(({ language }) => language.role === role);
    const effects = (hasClearEffect(own) ? [own] : alike.filter(hasClearEffect)).map(
      (references) => trainingEffect(references).value,
    );
    return (role === "keep" ? 1 : weight) / alike.length / mean(effects);
  }

  /** Forgetting is the smaller change, and so the harder to see through the noise of a batch: it gets more text. */
  private nextBatches(): string[][] {
    return this.references.map(({ language: { fit, role } }, index) => {
      const batch: string[] = [];
      for (let room = this.batchBytes * (role === "keep" ? 1 : 2); room > 0 && batch.length < fit.length; ) {
        batch.push(fit[this.cursors[index]++ % fit.length]);
        room -= byteCount(batch.slice(-1));
      }
      return batch;
    });
  }
}
