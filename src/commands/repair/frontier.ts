// Traces gain kept against forgetting undone along two curves from the checkpoint to the base, and picks a blend. One
// curve moves all tensors alike. The other runs through two fitted blends, on either side of the gain that is asked for
// where it can.

import { hasClearEffect, shareOf, trainingEffect } from "../../scoring/comparison.js";
import { leastBy } from "../../stats/descriptive.js";
import { combine, difference, type Estimate, intervalOf, type Sample } from "../../stats/intervals.js";
import { mean } from "../../support/lists.js";
import { blendOf, rounded, type Shares } from "./blends.js";
import { endRowSetterOf, fitterOf, type Search } from "./fit.js";
import { type LanguageReference, leansAbove, lossesOf } from "./scores.js";

/** The first fit starts from the uniform blend that usually does best. */
const FIRST_FIT = { share: 0.3, weight: 0.7, rate: 0.15 };
/** The second goes on from the first, with forgetting counting so many times as much, or as little. */
const SECOND_FIT = { factor: 3, stepShare: 0.4, rate: 0.1 };
/**
 * Places on the curves, from 0 at the checkpoint to 1 at the base, which are scored until one keeps too little. The fitted
 * blends lie at thirds.
 */
const PLACES = { uniform: [0.25, 0.5, 0.75], fitted: [1 / 3, 2 / 3, 7 / 9, 8 / 9] };
/** So many more are scored where a curve falls below the gain that is asked for, unless one has only this share of it to spare. */
const [CLOSER_LOOKS, CLOSE_ENOUGH] = [2, 0.004];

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

export function stepsInAll(steps: number): number {
  return steps + Math.ceil(SECOND_FIT.stepShare * steps);
}

/** Each curve from the checkpoint on. */
export async function traceFrontier(search: Search): Promise<FrontierPoint[]> {
  const { space, measurer } = search;
  const { steps } = search.settings;
  const all = (share: number): Shares => ({ tensors: space.slots.map(() => share) });
  const { fits, settled } = await measurer.track("Fitting the blend", stepsInAll(steps) + 3, async () => {
    const [fitted, settled] = [await fitterOf(search), await endRowSetterOf(search)];
    const first = await settled(await fitted({ ...FIRST_FIT, start: await settled(all(FIRST_FIT.share)), steps }));
    const { keepsEnough } = await pointOf(search, "fitted", space.takeOf(first));
    const weight = FIRST_FIT.weight * SECOND_FIT.factor ** (keepsEnough ? 1 : -1);
    const plan = { start: first, weight, steps: stepsInAll(steps) - steps, rate: SECOND_FIT.rate };
    const second = await settled(await fitted(plan));
    return { fits: keepsEnough ? [first, second] : [second, first], settled };
  });

  const corners = [{ ...all(0), endRow: fits[0].endRow }, ...fits, { ...all(1), endRow: fits[1].endRow && 1 }];
  const fittedAt = async (place: number): Promise<string> => {
    const stretch = Math.min(2, Math.floor(3 * place));
    const [from, to, along] = [corners[stretch], corners[stretch + 1], 3 * place - stretch];
    if (along === 0) return space.takeOf(from);
    const between = (start: number, end = start): number => start + along * (end - start);
    const tensors = from.tensors.map((share, index) => between(share, to.tensors[index]));
    return space.takeOf(await settled({ tensors, endRow: from.endRow && between(from.endRow, to.endRow) }));
  };
  return measurer.track("Tracing the frontier", 2 * (2 + CLOSER_LOOKS), async () => [
    ...(await traceCurve(search, "uniform", async (place) => `all:${rounded(place)}`)),
    ...(await traceCurve(search, "fitted", fittedAt)),
  ]);
}

async function traceCurve(
  search: Search,
  kind: FrontierPoint["kind"],
  takeAt: (place: number) => Promise<string>,
): Promise<FrontierPoint[]> {
  const points = new Map<number, ScoredPoint>([[0, { kind, ...UNCHANGED, spare: 1 - search.settings.retain }]]);
  const add = async (place: number): Promise<ScoredPoint> => {
    const point = await pointOf(search, kind, await takeAt(place));
    points.set(place, point);
    return point;
  };
  for (const place of PLACES[kind]) if (!(await add(place)).keepsEnough) break;
  for (let look = 0; look < CLOSER_LOOKS; look++) {
    const last = Math.max(...[...points].flatMap(([place, { keepsEnough }]) => (keepsEnough ? place : [])));
    const next = Math.min(1, ...[...points.keys()].filter((place) => place > last));
    const [above, below] = [last, next].map((place) => points.get(place)?.spare ?? 0);
    if (last > 0 && above < CLOSE_ENOUGH) break;
    // The curves bend downwards, so where the chord has nothing to spare the blend still keeps enough.
    const along = last > 0 && below < 0 ? above / (above - below) : 0.5;
    await add(last + along * (next - last));
  }
  return [...points].sort(([a], [b]) => a - b).map(([, { spare: _, ...point }]) => point);
}

/** `spare` is that of the kept language which has least. */
type ScoredPoint = FrontierPoint & { spare: number };

async function pointOf(search: Search, kind: FrontierPoint["kind"], take: string): Promise<ScoredPoint> {
  const { references, space, settings, measurer } = search;
  const blend = await lossesOf(blendOf(space.blends, take), references, measurer);
  const kept = references.filter((own) => own.language.role === "keep" && hasClearEffect(own));
  const spare = Math.min(
    ...kept.map((own) => spareGain(own, blend[references.indexOf(own)], settings.retain, kept.length)),
  );
  const harmsOthers = references.some((own, index) => !kept.includes(own) && leansAbove(overWorse(own, blend[index])));
  const { gainKept, forgettingUndone } = overall(references, blend, references.map(hasClearEffect));
  const keepsEnough = spare >= 0 && !harmsOthers;
  return { kind, take, gainKept: gainKept ?? 0, forgettingUndone: forgettingUndone ?? 0, keepsEnough, spare };
}

/**
 * The share of the gain that a blend keeps beyond `retain` and a margin. One that just reached the mark on this text would
 * miss it on the held-out part every other time. That part's figure is as noisy as this one's, so the margin is that of a
 * prediction: 95% sure, on one side, for all the kept `languages`.
 */
export function spareGain(own: LanguageReference, blend: Sample, retain: number, languages: number): number {
  const { choice, heldOut } = own.language.documents;
  const spare = combine([1, difference(own.base.sample, blend)], [-retain, trainingEffect(own)]);
  const { value, low } = intervalOf(spare, languages / 2);
  return (value - Math.sqrt(1 + choice / heldOut) * (value - low)) / trainingEffect(own).value;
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
