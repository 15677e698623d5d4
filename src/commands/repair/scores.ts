// A blend's loss in each language, held against the base's and the checkpoint's.
import { lossMeasurement } from "../../measure/loss.js";
import type { Measurement } from "../../measure/measurement.js";
import type { LossRecord } from "../../measure/records.js";
import { hybridOf } from "../../model/hybrid.js";
import type { Model, StoredModel } from "../../model/model.js";
import { selectShares } from "../../model/selector.js";
import { lossSample } from "../../scoring/outcomes.js";
import {
  difference,
  type Estimate,
  intervalOf,
  ratioInterval,
  type Sample,
  sideOfZero,
} from "../../stats/intervals.js";
import type { Language } from "./languages.js";
import type { Complete } from "./tracked-workbench.js";

export interface Pair {
  base: StoredModel;
  model: StoredModel;
}

export function blendOf({ base, model }: Pair, take: string): Model {
  return take === "" ? model : hybridOf(base, model, selectShares(model.architecture, take));
}

/** One language's loss in bits per byte, paired by document. */
export interface Ends {
  language: Language;
  base: Sample;
  model: Sample;
}

/** What a kept language gained, or a restored one forgot. */
export function stakeOf({ language, base, model }: Ends): Sample {
  return language.role === "keep" ? difference(base, model) : difference(model, base);
}

export function isAtStake(ends: Ends): boolean {
  return sideOfZero(intervalOf(stakeOf(ends))) === 1;
}

/** The gain kept, or the forgetting undone. It has no interval where what is at stake is within noise. */
export function shareOf(ends: Ends, blend: Sample): { value: number | null; interval: Estimate | null } {
  const [part, whole] = [difference(ends.language.role === "keep" ? ends.base : ends.model, blend), stakeOf(ends)];
  return whole.value > 0
    ? { value: part.value / whole.value, interval: ratioInterval(part, whole) }
    : { value: null, interval: null };
}

/** The losses on one part of every language's text. */
export class Losses {
  private readonly measurements: Measurement<LossRecord>[];

  constructor(
    private readonly pair: Pair,
    private readonly languages: readonly Language[],
    part: "choice" | "heldOut",
  ) {
    this.measurements = languages.map((own) =>
      lossMeasurement(own[part], { base: pair.base, separateLines: own.separateLines, label: `loss (${own.name})` }),
    );
  }

  /** By language. It completes one unit. */
  async of(model: Model, complete: Complete): Promise<Sample[]> {
    const workbench = await complete(
      this.measurements.map((measurement) => ({ subject: model.name, measurement, models: [model] })),
      1,
    );
    return Promise.all(this.measurements.map(async (own) => lossSample(await workbench.read(own, model))));
  }

  /** It completes two units. */
  async ends(complete: Complete): Promise<Ends[]> {
    const [base, model] = [await this.of(this.pair.base, complete), await this.of(this.pair.model, complete)];
    return this.languages.map((language, index) => ({ language, base: base[index], model: model[index] }));
  }
}
