// Shares out the change in a text's loss, from the base to a checkpoint, over the weights that changed. A weight's share
// is minus its change times the loss's gradient, averaged along the straight path between the two models.

import { type DirectionalDerivatives, derivativesCost, derivativesOf } from "../engine/derivatives.js";
import type { RunContext } from "../engine/forward.js";
import { requireFinite } from "../engine/head.js";
import { Path } from "../model/hybrid.js";
import { holdsTokens, type Slot, storedName, unitCounts } from "../model/layout.js";
import { type Model, weightsDigest } from "../model/model.js";
import { digestOf } from "../support/files.js";
import { range, sum } from "../support/lists.js";
import { type LossOptions, lossMeasurement, lossRequests } from "./loss.js";
import { defineMeasurement, type Measurement, oneByOne, resultsOf } from "./measurement.js";
import type { AttributionRecord } from "./records.js";
import type { Continuation } from "./scoring.js";

/** Of the change in loss. */
export const RESIDUAL_LIMIT = 0.02;
/** Of the loss itself: what float32 leaves over, and more points would not remove. */
const ROUNDING = 1e-6;
/** Tried in turn. No rule shares a point with another. */
const POINT_COUNTS = [3, 6, 12, 24];
/** The loss jumps where a token changes experts. No number of points sees a jump, so more would be spent in vain. */
const POINT_COUNTS_WITH_EXPERTS = POINT_COUNTS.slice(0, 2);
/** So many tokens at each end of the ranking go by name. */
export const TOP_COUNT = 10;

type Shares = Pick<AttributionRecord, "tensors" | "heads" | "neurons" | "experts" | "tokens">;
type Requests = readonly (Continuation & { document: number })[];

interface AttributionOptions extends Pick<LossOptions, "window" | "separateLines"> {
  points?: number;
  /** With separate lines: whether the loss counts each one's first token. */
  firstTokens?: boolean;
  label?: string;
}

/** Without `points`, more are taken until the shares add up. */
export function attributionMeasurement(
  base: Model,
  documents: readonly string[],
  { points, window, separateLines, firstTokens = true, label = "attribution" }: AttributionOptions,
): Measurement<AttributionRecord> {
  const options = { window, base, separateLines };
  const skipsFirst = separateLines && !firstTokens;
  const loss = lossMeasurement(documents, options);
  const inTurn = base.architecture.experts ? POINT_COUNTS_WITH_EXPERTS : POINT_COUNTS;
  const counts = points === undefined ? inTurn : [points];

  const attribute = async (model: Model, requests: Requests, context: RunContext): Promise<AttributionRecord> => {
    const path = new Path(base, model);
    const start = { ...path.at(() => 1), name: base.name };
    const ends = await resultsOf(await loss.prepare(model), [start, model], context);
    const [{ bytes }] = ends;
    const [baseNats, nats] = ends.map((end) =>
      end.nats.map((own, at) => own - ((skipsFirst && end.firstNats?.[at]) || 0)),
    );
    for (let round = 0; ; round++) {
      context.progress.advance(0, `${counts[round]} points`);
      const shares = await sharesAlong(path, requests, documents.length, counts[round], context);
      const record = { points: counts[round], bytes, baseNats, nats, ...shares };
      if (addsUp(record) || round === counts.length - 1)
        return { ...record, tokenNames: namesOfTop(model, record.tokens) };
    }
  };

  return defineMeasurement({
    label,
    identity: async (model) =>
      digestOf([
        "attribution",
        await weightsDigest(base),
        base.tokenizer.digest,
        await loss.identity(model),
        counts,
        ...(skipsFirst ? ["without first tokens"] : []),
      ]),
    async prepare(model) {
      const requests = (await lossRequests(documents, model, options)).map((own, at, all) =>
        !skipsFirst || all[at - 1]?.document === own.document ? own : { ...own, scored: own.scored - 1 },
      );
      return {
        cost(models, budget) {
          const cost = derivativesCost(model.architecture, requests, budget);
          // Each end of the path costs a third of a point.
          const flops = models.length * (counts[0] + 2 / 3) * cost.flops;
          // Only the first round shows whether the second is needed, so half of that is counted.
          const further = (counts[1] ?? 0) / 2;
          const otherFlops = models.length * further * cost.flops;
          // A point makes each weight three times, from two that it reads.
          return { ...cost, flops, otherFlops, chunks: (2 + 6 * (counts[0] + further)) * cost.chunks };
        },
        run: oneByOne((own, context) => attribute(own, requests, context)),
      };
    },
  });
}

/** In nats: the fall in loss, less the sum of the shares. */
export function residualOf({ baseNats, nats, tensors }: Omit<AttributionRecord, "tokenNames">): number {
  return sum(baseNats) - sum(nats) - sum(tensors.map(({ shares }) => sum(shares)));
}

export function addsUp(record: Omit<AttributionRecord, "tokenNames">): boolean {
  const [before, after] = [sum(record.baseNats), sum(record.nats)];
  return Math.abs(residualOf(record)) <= Math.max(RESIDUAL_LIMIT * Math.abs(before - after), ROUNDING * after);
}

export async function sharesAlong(
  path: Path,
  requests: Requests,
  documentCount: number,
  points: number,
  context: RunContext,
): Promise<Shares> {
  const { architecture } = path.model;
  const zeros = (count: number): number[] => new Array(count).fill(0);
  const byUnit = (kind: "head" | "neuron" | "expert"): number[][] =>
    architecture.layers.map((_, layer) => zeros(unitCounts(architecture, layer)[kind]));
  const shares: Shares = {
    tensors: path.slots.map(({ name, layer, component, matrix }) => ({
      ...{ name: storedName(architecture, name), layer, component, matrix },
      shares: zeros(documentCount),
    })),
    heads: byUnit("head"),
    neurons: byUnit("neuron"),
    ...(architecture.experts && { experts: byUnit("expert") }),
    tokens: zeros(architecture.vocabularySize),
  };
  for (const { at, weight } of gaussLegendre(points)) {
    const blend = path.at(() => 1 - at);
    const derivatives = await derivativesOf(blend, path.change, requests, context);
    for (const [index, slot] of path.slots.entries()) {
      const byRequest = requireFinite(path.model, derivatives.byDocument.get(slot.name) ?? new Float64Array());
      for (const [request, derivative] of byRequest.entries()) {
        shares.tensors[index].shares[requests[request].document] -= weight * derivative;
      }
      addToUnits(shares, slot, derivatives, -weight, holdsTokens(architecture, slot.name));
    }
  }
  return shares;
}

/** The query heads that share a key-value head each get an equal part of it. */
function addToUnits(
  shares: Shares,
  { name, layer, units }: Slot,
  derivatives: DirectionalDerivatives,
  weight: number,
  byToken: boolean,
): void {
  const along = derivatives.alongAxis.get(name);
  if (!along) return;
  if (byToken) for (const [token, derivative] of along.entries()) shares.tokens[token] += weight * derivative;
  for (const { kind, start, count, size } of units) {
    const byLayer = kind === "neuron" ? shares.neurons : kind === "expert" ? (shares.experts ?? []) : shares.heads;
    const totals = byLayer[layer ?? 0];
    const group = totals.length / count;
    for (const unit of range(totals.length)) {
      const first = start + Math.floor(unit / group) * size;
      totals[unit] += (weight * sum(along.subarray(first, first + size))) / group;
    }
  }
}

function namesOfTop({ tokenizer }: Model, tokens: readonly number[]): AttributionRecord["tokenNames"] {
  const ranked = range(tokens.length).sort((a, b) => tokens[b] - tokens[a]);
  return Object.fromEntries(
    [...ranked.slice(0, TOP_COUNT), ...ranked.slice(-TOP_COUNT)].map((id) => [id, tokenizer.text(id)]),
  );
}

/** Gauss-Legendre points for an integral from 0 to 1, ascending. They are exact up to degree 2·`count` − 1. */
export function gaussLegendre(count: number): { at: number; weight: number }[] {
  return range(count).map((index) => {
    let root = Math.cos((Math.PI * (index + 0.75)) / (count + 0.5));
    let slope = 0;
    // Newton's method on the Legendre polynomial doubles the digits each time.
    for (let round = 0; round < 8; round++) {
      let [value, before] = [root, 1];
      for (let degree = 2; degree <= count; degree++) {
        [value, before] = [((2 * degree - 1) * root * value - (degree - 1) * before) / degree, value];
      }
      slope = (count * (root * value - before)) / (root ** 2 - 1);
      root -= value / slope;
    }
    return { at: (1 - root) / 2, weight: 1 / ((1 - root ** 2) * slope ** 2) };
  });
}
