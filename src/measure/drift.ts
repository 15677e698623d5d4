// How far each tensor has moved from the base.

import { type Backend, collect, type Dtype, loadInTurn, offsetSpan, spansOf } from "../backend/backend.js";
import type { RowRun, Tensor } from "../checkpoint/tensor.js";
import { type Cost, PROCESS_BYTES } from "../engine/cost.js";
import type { RunContext } from "../engine/forward.js";
import { NotFiniteError } from "../engine/head.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import { readGates } from "../model/gates.js";
import { embeddingsName, holdsTokens, type Slot, slotsOf, storedName } from "../model/layout.js";
import {
  headOf,
  isTied,
  type Model,
  pairTokens,
  parameterCount,
  type RowPairing,
  tensorOf,
  type Weights,
  weightsDigest,
} from "../model/model.js";
import { expertMatrices, expertSettingsOf } from "../model/sublayers/ffn.js";
import { product, range, sum } from "../support/lists.js";
import { type Measurement, oneByOne } from "./measurement.js";
import { unitsByLayer } from "./neurons.js";
import type { DriftRecord, MatrixDrift, Neuron } from "./records.js";

/** Reading and comparing one parameter takes about as long as this many operations of a matrix product. */
export const FLOPS_PER_PARAMETER = 500;

const FRACTION_BITS = { F32: 23, F16: 10, BF16: 7 };

/** A measure that reads weights and runs nothing. `parameters` is how many it reads of one model. */
function weightMeasurement<Result>(
  label: string,
  identity: () => Promise<unknown>,
  parameters: (model: Model) => number,
  measure: (model: Model, context: RunContext) => Promise<Result>,
): Measurement<Result> {
  const cost = (models: readonly Model[]): Cost => {
    const flops = FLOPS_PER_PARAMETER * sum(models.map(parameters));
    return { flops, chunks: 1, bytes: PROCESS_BYTES, leastBytes: 0 };
  };
  return { label, identity, prepare: async () => ({ cost, run: oneByOne(measure) }) };
}

export function driftMeasurement(base: Model): Measurement<DriftRecord> {
  return weightMeasurement(
    "drift",
    async () => ["drift", await weightsDigest(base), base.tokenizer.digest],
    parameterCount,
    (model, context) => measureDrift(base, model, slotsOf(model.architecture), pairTokens(base, model), context),
  );
}

/** The mean absolute drift of these neurons' gate rows. */
export function gateDriftMeasurement(base: Model, neurons: readonly Neuron[]): Measurement<number> {
  const measure = async (model: Model): Promise<number> => {
    let total = 0;
    for (const [layer, units] of unitsByLayer(neurons)) {
      const [before, after] = [await readGates(base, layer, units), await readGates(model, layer, units)];
      total += after.weights.reduce((own, value, index) => own + Math.abs(value - before.weights[index]), 0);
    }
    return total / (neurons.length * model.architecture.hiddenSize);
  };
  const identity = async (): Promise<unknown> => ["gate drift", await weightsDigest(base), neurons];
  return weightMeasurement("drift of the neurons", identity, () => 0, measure);
}

export async function measureDrift(
  base: Weights,
  model: Weights,
  slots: readonly Slot[],
  { runs, newRows }: RowPairing,
  { backend, progress }: RunContext,
): Promise<DriftRecord> {
  const { architecture } = model;
  const pairedRows = sum(runs.map((run) => run.count));
  let rounding: number | null = null;
  const experts: Sums[][] = architecture.layers.map(() => []);

  const byExpert = async ({ layer, localName }: Slot, sumsOver: (rows: RowRun[]) => Promise<Sums>): Promise<Sums> => {
    const [total, own] = [new Sums(), experts[layer ?? 0]];
    for (const expert of range(expertSettingsOf(architecture).count)) {
      const matrices = expertMatrices(architecture, expert).filter((matrix) => matrix.localName === localName);
      const sums = await sumsOver(
        matrices.map(({ rows: { start, end } }) => ({ baseRow: start, row: start, count: end - start })),
      );
      own[expert] = (own[expert] ?? new Sums()).add(sums);
      total.add(sums);
    }
    return total;
  };

  const compare = async (slot: Slot, original: Tensor, changed: Tensor, isMatrix: boolean): Promise<Sums> => {
    const allRows = { baseRow: 0, row: 0, count: Math.min(original.shape[0], changed.shape[0]) };
    const { dtype } = changed;
    const rounds = isMatrix && FRACTION_BITS[dtype] < FRACTION_BITS[original.dtype];
    const sumsOver = (rows: readonly RowRun[]): Promise<Sums> =>
      compareTensors(original, changed, rows, { backend, roundsTo: rounds ? dtype : undefined });
    const sums = slot.ofExperts
      ? await byExpert(slot, sumsOver)
      : await sumsOver(holdsTokens(architecture, slot.name) ? runs : [allRows]);
    if (rounds) rounding = (rounding ?? 0) + sums.rounding;
    progress.advance(FLOPS_PER_PARAMETER * sums.count);
    if (Number.isFinite(sums.squares)) return sums;
    throw new NotFiniteError(
      `${(Number.isFinite(sums.baseSquares) ? changed : original).file} holds values that are not finite in ` +
        `${slot.name}, so its training has probably diverged. Use an earlier checkpoint. A study can leave this one ` +
        "out with --skip.",
    );
  };

  const tensors: DriftRecord["tensors"] = {};
  const matrices: MatrixDrift[] = [];
  const embeddings = { meanAbs: 0, relative: 0, pairedRows, newRows };
  for (const slot of slots) {
    const { name, component, layer, matrix } = slot;
    if (component === "head" && isTied(base) && isTied(model)) continue;
    const [original, changed] = [base, model].map((own) => (component === "head" ? headOf(own) : tensorOf(own, name)));
    const sums = await compare(slot, original, changed, matrix !== null && slot.shape.length === 2);
    tensors[storedName(architecture, name)] = { meanAbs: sums.meanAbs, relative: sums.relative };
    const drift = { meanAbs: sums.meanAbs, relative: sums.relative ?? 0 };
    if (name === embeddingsName(architecture)) Object.assign(embeddings, drift);
    if (layer !== null && matrix && slot.shape.length === 2 && (component === "attention" || component === "ffn")) {
      const baseNorm = Math.sqrt(sums.baseSquares);
      matrices.push({ ...drift, layer, component, matrix, parameters: sums.count, baseNorm });
    }
  }
  const matrixParameters = sum(matrices.map((row) => row.parameters));
  return {
    tensors,
    matrices,
    embeddings,
    roundingDrift: rounding === null ? null : rounding / matrixParameters,
    ...(architecture.experts && {
      experts: experts.map((own) => own.map(({ meanAbs, relative }) => ({ meanAbs, relative: relative ?? 0 }))),
    }),
  };
}

const TOTALS = ["absolute", "squares", "baseSquares", "rounding"] as const;

/** Gives `TOTALS`. Rows are summed first, then their sums, so that float32 never adds many values in a run. */
function pieceTotals(roundsTo: Dtype | undefined): Program {
  const build = (graph: Graph): void => {
    const before = graph.toFloat(graph.input("before"));
    const change = graph.subtract(graph.input("after"), before);
    const absolute = (values: Value): Value => graph.reduce("ReduceSum", graph.apply("Abs", [values]), -1);
    const byRow = [
      absolute(change),
      graph.reduce("ReduceSumSquare", change, -1),
      graph.reduce("ReduceSumSquare", before, -1),
      ...(roundsTo ? [absolute(graph.subtract(graph.apply("RoundTo", [before], { type: roundsTo }), before))] : []),
    ];
    graph.output("totals", graph.reduce("ReduceSum", graph.concat(byRow.map((own) => graph.reshape(own, [1, -1]))), 1));
  };
  return { key: `differences ${roundsTo}`, build };
}

class Sums {
  count = 0;
  absolute = 0;
  squares = 0;
  baseSquares = 0;
  /** Of the absolute changes that rounding the base alone would make. */
  rounding = 0;

  add(other: Sums): this {
    for (const key of ["count", ...TOTALS] as const) this[key] += other[key];
    return this;
  }

  get meanAbs(): number {
    return this.count === 0 ? 0 : this.absolute / this.count;
  }

  get relative(): number | null {
    if (this.baseSquares > 0) return Math.sqrt(this.squares / this.baseSquares);
    return this.squares === 0 ? 0 : null;
  }
}

/** Sums over the differences of two tensors, in float32 whatever the run's precision. */
async function compareTensors(
  original: Tensor,
  changed: Tensor,
  runs: readonly RowRun[],
  { backend, roundsTo }: { backend: Backend; roundsTo?: Dtype },
): Promise<Sums> {
  const width = product(original.shape.slice(1));
  const pieces = runs.flatMap(({ baseRow, row, count }) =>
    spansOf(count, Math.ceil((2 * backend.budget.pieceElements) / width)).map((span) => [
      { localName: "before", tensor: original, rows: offsetSpan(span, baseRow) },
      { localName: "after", tensor: changed, rows: offsetSpan(span, row) },
    ]),
  );
  const results: Promise<Record<string, Float32Array>>[] = [];
  for await (const [, inputs] of loadInTurn(backend, pieces, (piece) => piece)) {
    results.push(collect(backend, await backend.run(pieceTotals(roundsTo), inputs)));
  }
  const sums = new Sums();
  sums.count = width * sum(runs.map(({ count }) => count));
  for (const { totals } of await Promise.all(results)) {
    for (const [index, total] of totals.entries()) sums[TOTALS[index]] += total;
  }
  return sums;
}
