// Traces gain kept against forgetting undone along two curves from the checkpoint to the base, and picks a blend. One
// curve moves all tensors alike. The other runs through two fitted blends, on either side of the gain that is asked for
// where it can.

import { byteCount } from "../../data/running-text.js";
import { derivativesCost, derivativesOf } from "../../engine/derivatives.js";
import { requireFinite } from "../../engine/head.js";
import { lossRequests, scoredBytes } from "../../measure/loss.js";
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { startToken } from "../../measure/scoring.js";
import { Path } from "../../model/hybrid.js";
import { weightsDigest } from "../../model/model.js";
import { selectorOfShares } from "../../model/selector.js";
import { hasClearEffect, shareOf, trainingEffect } from "../../scoring/comparison.js";
import { leastBy } from "../../stats/descriptive.js";
import type { Estimate } from "../../stats/intervals.js";
import { combine, difference, intervalOf, type Sample } from "../../stats/intervals.js";
import type { Complete, Measurer } from "../../store/measurer.js";
import { digestOf } from "../../support/files.js";
import { mean, range, sum } from "../../support/lists.js";
import { type BaseAndModel, blendOf, type LanguageReference, type Losses, leansAbove } from "./scores.js";
import type { CheckedSettings } from "./settings.js";

/** The first fit starts from the uniform blend that usually does best. */
const FIRST_FIT = { share: 0.3, weight: 0.8, rate: 0.15 };
/** The second goes on from the first, with forgetting counting so many times as much, or as little. */
const SECOND_FIT = { factor: 4, stepShare: 0.4, rate: 0.1 };
/** Places on the curves, from 0 at the checkpoint to 1 at the base. The fitted blends lie at thirds. */
const PLACES = { uniform: [0.15, 0.3, 0.5, 0.75], fitted: [1 / 6, 1 / 3, 2 / 3, 7 / 9, 8 / 9] };
/** Of the stretch in which a curve falls below the gain that is asked for. */
const HALVINGS = 2;

export interface FrontierPoint {
  kind: "uniform" | "fitted";
  take: string;
  /** Of the kept language that keeps least. */
  gainKept: number;
  /** The mean over the restored languages. */
  forgettingUndone: number;
  /** Whether every kept language is likely to keep enough on other text, and none to end worse than in both models. */
  keepsEnough: boolean;
  /** The checks for which it was passed over. */
  mayHarm?: string[];
}

const UNCHANGED = { take: "", gainKept: 1, forgettingUndone: 0, keepsEnough: true };

export interface Search {
  pair: BaseAndModel;
  /** The tensors that training changed. */
  moved: ReadonlySet<string>;
  /** On the text for choosing. */
  losses: Losses;
  measurer: Measurer;
  settings: Pick<CheckedSettings, "retain" | "steps" | "batchBytes">;
}

/** Each curve from the checkpoint on. */
export async function traceFrontier(search: Search): Promise<FrontierPoint[]> {
  const { pair, losses, measurer, settings } = search;
  const path = new Path(pair.base, pair.model, search.moved);
  const slots = path.slots.filter(({ name }) => path.change.has(name));
  const rounded = (share: number): number => Number(share.toFixed(2));
  // Blends are scored by their selectors, so that a selector gives exactly the model that was scored.
  const takeOf = (shares: readonly number[]): string =>
    selectorOfShares(
      pair.model.architecture,
      slots.map((slot, index) => ({ ...slot, share: rounded(shares[index]) })),
    );

  const fitter = new Fitter(pair, path, losses.references, settings.batchBytes);
  const moreSteps = Math.ceil(SECOND_FIT.stepShare * settings.steps);
  const fits = await measurer.track("Fitting the blend", settings.steps + 1 + moreSteps, async (complete) => {
    const start = slots.map(() => FIRST_FIT.share);
    const first = await fitter.fit({ ...FIRST_FIT, start, steps: settings.steps }, complete);
    const { keepsEnough } = await pointOf(search, "fitted", takeOf(first), complete);
    const weight = FIRST_FIT.weight * SECOND_FIT.factor ** (keepsEnough ? 1 : -1);
    const second = await fitter.fit({ start: first, weight, steps: moreSteps, rate: SECOND_FIT.rate }, complete);
    return keepsEnough ? [first, second] : [second, first];
  });

  const corners = [slots.map(() => 0), ...fits, slots.map(() => 1)];
  const fittedAt = (place: number): string => {
    const stretch = Math.min(2, Math.floor(3 * place));
    const [from, to, along] = [corners[stretch], corners[stretch + 1], 3 * place - stretch];
    return takeOf(from.map((share, index) => share + along * (to[index] - share)));
  };
  const count = PLACES.uniform.length + PLACES.fitted.length + 2 * HALVINGS;
  return measurer.track("Tracing the frontier", count, async (complete) => [
    ...(await traceCurve(search, "uniform", (place) => `all:${rounded(place)}`, complete)),
    ...(await traceCurve(search, "fitted", fittedAt, complete)),
  ]);
}

async function traceCurve(
  search: Search,
  kind: FrontierPoint["kind"],
  takeAt: (place: number) => string,
  complete: Complete,
): Promise<FrontierPoint[]> {
  const points = new Map<number, FrontierPoint>([[0, { kind, ...UNCHANGED }]]);
  const add = async (place: number): Promise<void> => {
    points.set(place, await pointOf(search, kind, takeAt(place), complete));
  };
  for (const place of PLACES[kind]) await add(place);
  for (let halving = 0; halving < HALVINGS; halving++) {
    const last = Math.max(...[...points].flatMap(([place, { keepsEnough }]) => (keepsEnough ? place : [])));
    await add((last + Math.min(1, ...[...points.keys()].filter((place) => place > last))) / 2);
  }
  return [...points].sort(([a], [b]) => a - b).map(([, point]) => point);
}

async function pointOf(
  search: Search,
  kind: FrontierPoint["kind"],
  take: string,
  complete: Complete,
): Promise<FrontierPoint> {
  const { losses, pair, settings } = search;
  const { references } = losses;
  const blend = await losses.of(blendOf(pair, take), complete);
  const kept = references.filter((own) => own.language.role === "keep" && hasClearEffect(own));
  const keepsEnough = references.every((own, index) => {
    if (!kept.includes(own)) return !leansAbove(overWorse(own, blend[index]));
    return keepsWithMargin(own, blend[index], settings.retain, kept.length);
  });
  const { gainKept, forgettingUndone } = overall(references, blend, references.map(hasClearEffect));
  return { kind, take, gainKept: gainKept ?? 0, forgettingUndone: forgettingUndone ?? 0, keepsEnough };
}

/**
 * A blend that just reached the mark on this text would miss it on the held-out part every other time. That part's figure
 * is as noisy as this one's, so the margin is that of a prediction: 95% sure, on one side, for all the kept `languages`.
 */
export function keepsWithMargin(own: LanguageReference, blend: Sample, retain: number, languages: number): boolean {
  const { choice, heldOut } = own.language;
  const spare = combine([1, difference(own.base.sample, blend)], [-retain, trainingEffect(own)]);
  const { value, low } = intervalOf(spare, languages / 2);
  return value >= Math.sqrt(1 + choice.length / heldOut.length) * (value - low);
}

/** The blend's loss less that of the worse of the base and the checkpoint. */
export function overWorse({ base, cpt }: LanguageReference, blend: Sample): Estimate {
  return intervalOf(difference(blend, (base.sample.value > cpt.sample.value ? base : cpt).sample));
}

/** Over the languages that count. Null where none of them shows a gain or forgetting on this text. */
export function overall(
  references: readonly LanguageReference[],
  blend: readonly Sample[],
  counts: readonly boolean[],
): Record<"gainKept" | "forgettingUndone", number | null> {
  const [kept, restored] = ["keep", "restore"].map((role) =>
    references.flatMap((own, index) =>
      own.language.role === role && counts[index] ? (shareOf(blend[index], own).value ?? []) : [],
    ),
  );
  return {
    gainKept: kept.length > 0 ? Math.min(...kept) : null,
    forgettingUndone: restored.length > 0 ? mean(restored) : null,
  };
}

/** The one that undoes most while keeping enough. On a tie the simpler, uniform one wins, since it comes first. */
export function bestOf(points: readonly FrontierPoint[]): FrontierPoint {
  const able = points.filter(({ keepsEnough }) => keepsEnough);
  return leastBy(able, ({ forgettingUndone }) => -forgettingUndone) as FrontierPoint;
}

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

/**
 * Fits how far each tensor goes back to the base, by Adam on gain kept plus a weight times forgetting undone. The
 * gradient for a tensor's share is the derivative of the loss along that tensor's change.
 */
class Fitter {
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
