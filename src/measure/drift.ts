// How far each tensor has moved from the base. Tensors stream through two small buffers.
import { roundTo } from "../checkpoint/dtypes.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { type Cost, PROCESS_BYTES } from "../model/cost.js";
import { readGates } from "../model/gates.js";
import { sameVocabulary } from "../model/hybrid.js";
import { embeddingsName, type Slot, slotsOf, storedName } from "../model/layout.js";
import { headOf, isTied, type Model, parameterCount, tensorOf, weightsDigest } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { product, sum } from "../support/lists.js";
import type { Progress } from "../support/reporter.js";
import { unitsByLayer } from "./lape.js";
import type { Measurement } from "./measurement.js";
import type { DriftRecord, MatrixDrift, Neuron } from "./records.js";

const PIECE_ELEMENTS = 2 ** 18;

/** Reading and comparing one parameter takes about as long as this many operations of a matrix product. */
const FLOPS_PER_PARAMETER = 400;

/** Consecutive rows of the base that pair with consecutive rows of the model. */
interface RowRun {
  baseRow: number;
  row: number;
  count: number;
}

class Sums {
  count = 0;
  absolute = 0;
  squares = 0;
  baseSquares = 0;

  add(before: Float32Array, after: Float32Array): void {
    let [absolute, squares, baseSquares] = [0, 0, 0];
    for (let index = 0; index < before.length; index++) {
      const value = before[index];
      const change = after[index] - value;
      absolute += Math.abs(change);
      squares += change * change;
      baseSquares += value * value;
    }
    this.count += before.length;
    this.absolute += absolute;
    this.squares += squares;
    this.baseSquares += baseSquares;
  }

  get meanAbs(): number {
    return this.count === 0 ? 0 : this.absolute / this.count;
  }

  get relative(): number | null {
    if (this.baseSquares > 0) return Math.sqrt(this.squares / this.baseSquares);
    return this.squares === 0 ? 0 : null;
  }
}

/** A measure that reads weights and runs nothing. `parameters` is how many it reads of one model. */
function weightMeasurement<Result>(
  label: string,
  identity: () => Promise<unknown>,
  parameters: (model: Model) => number,
  measure: (model: Model, progress: Progress) => Promise<Result>,
): Measurement<Result> {
  const cost = (models: readonly Model[]): Cost => {
    const flops = FLOPS_PER_PARAMETER * sum(models.map(parameters));
    return { flops, chunks: 1, bytes: PROCESS_BYTES, leastBytes: 0 };
  };
  return {
    label,
    identity,
    prepare: async () => ({
      cost,
      async run(models, { progress }, deliver) {
        for (const [index, model] of models.entries()) await deliver(index, await measure(model, progress));
      },
    }),
  };
}

/** `slots` limits the tensors that are compared. */
export function driftMeasurement(base: Model, slots?: readonly Slot[]): Measurement<DriftRecord> {
  return weightMeasurement(
    "drift",
    async () => ["drift", await weightsDigest(base), base.tokenizer.digest, slots?.map((slot) => slot.name)],
    parameterCount,
    (model, progress) => measureDrift(base, model, slots ?? slotsOf(model.architecture), progress),
  );
}

/** The mean absolute drift of these neurons' gate rows. */
export function gateDriftMeasurement(base: Model, neurons: readonly Neuron[]): Measurement<number> {
  const measure = async (model: Model): Promise<number> => {
    const sums = new Sums();
    for (const [layer, units] of unitsByLayer(neurons)) {
      sums.add((await readGates(base, layer, units)).weights, (await readGates(model, layer, units)).weights);
    }
    return sums.meanAbs;
  };
  const identity = async (): Promise<unknown> => ["gate drift", await weightsDigest(base), neurons];
  return weightMeasurement("drift of the neurons", identity, () => 0, measure);
}

async function measureDrift(
  base: Model,
  model: Model,
  slots: readonly Slot[],
  progress: Progress,
): Promise<DriftRecord> {
  const { architecture } = model;
  const tokenRows = pairTokens(base, model);
  const pairedRows = sum(tokenRows.map((run) => run.count));
  const [before, after] = [new Float32Array(PIECE_ELEMENTS), new Float32Array(PIECE_ELEMENTS)];
  const rounding = new Sums();
  let isCoarser = false;

  const compare = async (slot: Slot, original: Tensor, changed: Tensor, isMatrix: boolean): Promise<Sums> => {
    const sums = new Sums();
    const width = product(slot.shape.slice(1));
    const byToken = slot.component === "head" || slot.name === embeddingsName(architecture);
    const allRows = { baseRow: 0, row: 0, count: Math.min(original.shape[0], changed.shape[0]) };
    const rounds = isMatrix && changed.dtype !== "F32" && changed.dtype !== original.dtype;
    isCoarser ||= rounds;
    for (const { baseRow, row, count } of byToken ? tokenRows : [allRows]) {
      for (let done = 0; done < count * width; done += PIECE_ELEMENTS) {
        const size = Math.min(PIECE_ELEMENTS, count * width - done);
        const [was, is] = [before.subarray(0, size), after.subarray(0, size)];
        await Promise.all([original.read(was, baseRow * width + done), changed.read(is, row * width + done)]);
        sums.add(was, is);
        progress.advance(FLOPS_PER_PARAMETER * size);
        if (!rounds) continue;
        is.set(was);
        roundTo(is, changed.dtype);
        rounding.add(was, is);
      }
    }
    if (Number.isFinite(sums.squares)) return sums;
    throw new InputError(
      `${(Number.isFinite(sums.baseSquares) ? changed : original).file} holds values that are not finite in ` +
        `${slot.name}, so its training has probably diverged. Use another checkpoint, or leave this one out of a ` +
        "study with --skip.",
    );
  };

  const tensors: DriftRecord["tensors"] = {};
  const matrices: MatrixDrift[] = [];
  // Spare rows belong to no token, so they are not new.
  const newRows = Math.max(0, model.tokenizer.vocabulary().size - pairedRows);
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
      matrices.push({
        ...drift,
        layer,
        component,
        matrix,
        parameters: sums.count,
        baseNorm: Math.sqrt(sums.baseSquares),
      });
    }
  }
  const matrixParameters = sum(matrices.map((row) => row.parameters));
  return { tensors, matrices, embeddings, roundingDrift: isCoarser ? rounding.absolute / matrixParameters : null };
}

/** With one vocabulary every row pairs with itself, padding included. Otherwise rows pair by their token's text. */
function pairTokens(base: Model, model: Model): RowRun[] {
  if (sameVocabulary(base, model)) return [{ baseRow: 0, row: 0, count: model.architecture.vocabularySize }];
  const baseRows = base.tokenizer.vocabulary();
  const runs: RowRun[] = [];
  for (const [token, row] of [...model.tokenizer.vocabulary()].sort((a, b) => a[1] - b[1])) {
    const baseRow = baseRows.get(token);
    const last = runs.at(-1);
    if (baseRow === undefined) continue;
    if (last && last.row + last.count === row && last.baseRow + last.count === baseRow) last.count++;
    else runs.push({ baseRow, row, count: 1 });
  }
  return runs;
}
