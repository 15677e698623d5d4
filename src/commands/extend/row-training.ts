// A short training of the new rows alone. The old weights stream through the engine, so only those rows are held.
//
// A few steps see most new tokens once or never, and a model's last states share one large direction, along which a row
// of the head acts as a bias. AdamW would drive every unseen token down along it, and end worse than it began. So that
// direction is first calibrated by the tokens' counts in far more text, and the steps, of plain momentum, leave it alone.
//
// Text that is cut as before holds no new token, so its states stay the base's whatever the rows become. Only the
// probability p of new tokens can change there, and the KL from the base is −log(1 − p). So those states are found once,
// and a step pays only the new rows' logits to keep p small.

import { join } from "node:path";
import { serialize } from "node:v8";
import {
  type Backend,
  collect,
  copyInto,
  type DeviceBuffer,
  type Inputs,
  offsetSpan,
  rowsOfWidth,
  type Span,
  scalarOf,
  spansOf,
} from "../../backend/backend.js";
import { memoryTensor, residentTensor, type Tensor } from "../../checkpoint/tensor.js";
import { requireAgreement } from "../../engine/agreement.js";
import { backward } from "../../engine/backward.js";
import { blockRowsFor, PROCESS_BYTES } from "../../engine/cost.js";
import type { RunContext } from "../../engine/forward.js";
import { type GradientPiece, GradientSums } from "../../engine/gradient-sinks.js";
import { requireFinite } from "../../engine/head.js";
import { graphKeyOf } from "../../engine/stages.js";
import { ANY_SIZE } from "../../graph/gradient-rules.js";
import { differentiate } from "../../graph/gradients.js";
import type { Graph, Program, Value } from "../../graph/graph.js";
import { lossRequests } from "../../measure/loss.js";
import type { Architecture } from "../../model/architecture.js";
import { headName } from "../../model/layout.js";
import { heldName, type Model, modelDigest } from "../../model/model.js";
import { Modules } from "../../model/sublayers/sublayer.js";
import { InputError } from "../../support/errors.js";
import { digestOf, readSerialized, VERSION, writeAtomically } from "../../support/files.js";
import { addInto, inBatches, product, range, sum } from "../../support/lists.js";
import { randomFor } from "../../support/random.js";
import { noProgress, type Reporter, withProgress } from "../../support/reporter.js";
import { formatBytes } from "../../support/settings.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";
import { learningRateAt } from "../../train/recipe.js";
import { plannedBytes } from "../../train/trainer.js";
import { type Rows, type States, statesOf, tablesOf, WINDOW, windowOf, withRows } from "./rows.js";

/** The peak size of a step, as a share of the norm of a table's new rows. */
const RATE = 0.01;
const MOMENTUM = 0.9;
/** Of the text that is cut as before: the states in a step, and their weight beside the new languages' loss. */
const [KEPT_STATES, KEPT_WEIGHT] = [2048, 4];
/** The steps whose text gives the states for calibrating, its rounds, and the most that one moves a logit. */
const [CALIBRATING_STEPS, ROUNDS, MOST_SHIFT] = [3, 3, 6];
/** More would fit the states at hand, and no others. */
const SOLVER_ROUNDS = 8;

interface RowTraining {
  /** Where the result is kept, for a run that is stopped later on. */
  folder?: string;
  /** The passages of each step. */
  batches: string[][];
  /** By language: text in which the new tokens are counted. */
  counted: string[][];
  /** Texts that are cut as before. */
  kept: string[];
  seed: number;
  separateLines?: boolean;
}

interface TrainedRows<Values> {
  calibrated: Values;
  trained: Values;
  /** Each step's tokens, and their mean loss in nats. */
  steps: { tokens: number; loss: number }[];
}

/** Refuses, before any work, so many new rows as could not be trained. */
export function requireRowMemory(base: Model, count: number, { budget }: Backend): void {
  const { architecture } = base;
  const tables = new Map(tablesOf(base));
  const settings = { window: Math.max(WINDOW, blockRowsFor(architecture, budget)), batch: 1 };
  const plan = { microBatch: 1, recomputedLayers: Infinity, lossChunk: WINDOW, vocabularyBlock: budget.vocabularyRows };
  const workload = { model: base, trained: new Set(tables.keys()), settings };
  const { buffers, inRuns } = plannedBytes(workload, { formatVersion: 2, ...plan });
  // A value, its gradient and its velocity; and its start, calibrated and trained.
  const held = 24 * count * sum([...tables.values()].map(({ shape }) => shape[1]));
  const needed = held + (PROCESS_BYTES + buffers + inRuns) / budget.workShare;
  if (needed <= budget.memory) return;
  throw new InputError(
    `Training the rows of ${count} new tokens needs ${formatBytes(needed)} of memory, but ${formatBytes(budget.memory)} ` +
      `is allowed. Raise ${budget.memoryFlag}, lower --new-tokens, or leave the rows untrained with --steps 0.`,
  );
}

/** The rows have the type of those that they start from. */
export async function trainRows(
  base: Model,
  tokenizer: Tokenizer,
  start: Rows,
  { folder, ...plan }: RowTraining,
  backend: Backend,
  reporter: Reporter,
): Promise<TrainedRows<Rows>> {
  const file =
    folder && join(folder, digestOf([VERSION, await modelDigest(base), tokenizer.digest, backend.precision, plan]));
  let found = file ? await readSerialized<TrainedRows<Map<string, Float32Array>>>(file) : undefined;
  if (!found) {
    found = await withProgress(reporter, "Training the new rows", CALIBRATING_STEPS + plan.batches.length, (progress) =>
      trainedValues(base, tokenizer, start, plan, { backend, progress }),
    );
    if (file) await writeAtomically(file, serialize(found));
  }
  const rowsOf = (values: Map<string, Float32Array>): Rows =>
    new Map(
      [...start].map(([name, { shape, dtype }]) => [
        name,
        memoryTensor(values.get(name) as Float32Array, shape, dtype),
      ]),
    );
  return { steps: found.steps, calibrated: rowsOf(found.calibrated), trained: rowsOf(found.trained) };
}

async function trainedValues(
  base: Model,
  tokenizer: Tokenizer,
  start: Rows,
  { batches, counted, kept, seed, separateLines }: RowTraining,
  { backend, progress }: RunContext,
): Promise<TrainedRows<Map<string, Float32Array>>> {
  const { architecture } = base;
  const fresh = { start: base.tokenizer.size, end: tokenizer.size };
  const head = heldName(base, headName(architecture));
  const first = withRows(base, tokenizer, start);
  await requireAgreement(first, backend, "backward");
  const ofKept = await statesOf(first, kept, fresh, backend);
  const ofNew = await statesOf(first, batches.slice(-CALIBRATING_STEPS).flat(), fresh, backend);
  const rates = await ratesOf(tokenizer, counted, fresh);
  const shared = weightedSum(ofNew.normed, Array(ofNew.normed.length).fill(1));
  const length = Math.sqrt(dot(shared, shared));

  const found: TrainedRows<Map<string, Float32Array>> = { calibrated: new Map(), trained: new Map(), steps: [] };
  const [tables, live] = [new Map<string, Table>(), new Map<string, Tensor>()];
  for (const [name, given] of start) {
    const rows = name === head ? await calibrate(given, rates, ofNew, ofKept, architecture, backend) : given;
    const [values, gradient, velocity] = range(3).map(() => backend.zeros(rows.shape));
    await copyInto(backend, rows, values);
    const all = await valuesOf(rows);
    const fixed = shared.map((value) => (name === head ? value / length : 0));
    tables.set(name, { values, gradient, velocity, fixed, norm: Math.sqrt(dot(all, all)) });
    live.set(name, residentTensor(backend, values, rows.shape));
    found.calibrated.set(name, all);
  }
  progress.advance(CALIBRATING_STEPS);

  const [model, sink] = [withRows(base, tokenizer, live), sinkOfRows(tables, fresh, backend)];
  const random = randomFor("kept states", seed);
  for (const passages of batches) {
    for (const { gradient } of tables.values()) backend.clear(gradient);
    const requests = await lossRequests(passages, model, { window: windowOf(architecture), separateLines });
    const tokens = sum(requests.map(({ scored }) => scored));
    const documents = requests.map(({ ids, scored }) => ({ ids, scored, weight: 1 / tokens }));
    let loss = 0;
    for (const some of inBatches(documents, ({ ids }) => ids.length, blockRowsFor(architecture, backend.budget)))
      loss += sum(await backward(model, some, { backend, progress: noProgress }, sink)) / tokens;
    requireFinite(base, Float64Array.of(loss));
    const step = found.steps.push({ tokens, loss });

    const drawn = random.sample(ofKept.normed.length, Math.min(KEPT_STATES, ofKept.normed.length));
    const { values, gradient } = tables.get(head) as Table;
    const ofHead = { head: values, "sum of head": gradient, weight: scalarOf(KEPT_WEIGHT / drawn.length) };
    for (const states of inputsOf(ofKept, drawn))
      await backend.run(keepingProgram(architecture), { ...states, ...ofHead }, { "gradient of head": gradient });
    const rate = learningRateAt(step, { steps: batches.length, lr: RATE, warmup: 0 });
    for (const { norm, fixed, ...buffers } of tables.values()) {
      const inputs = { ...buffers, fixed: rowsOfWidth(fixed, fixed.length), size: scalarOf(rate * norm) };
      await backend.run(STEP, inputs, { "new values": buffers.values, "new velocity": buffers.velocity });
    }
    progress.advance(1, `step ${step}/${batches.length}, loss ${loss.toFixed(3)}`);
  }
  for (const [name, rows] of live) found.trained.set(name, await valuesOf(rows));
  for (const { values, gradient, velocity } of tables.values()) backend.free(values, gradient, velocity);
  return found;
}

/** The new rows of one tensor, in training. Tensors differ in scale, so each takes steps of its own size. */
interface Table {
  values: DeviceBuffer;
  gradient: DeviceBuffer;
  velocity: DeviceBuffer;
  /** A unit vector along which no row moves, or zeros. */
  fixed: Float32Array;
  norm: number;
}

const STEP: Program = {
  key: "step of new rows",
  build(graph) {
    const [given, fixed] = [graph.input("gradient"), graph.input("fixed")];
    const along = graph.reduce("ReduceSum", graph.multiply(given, fixed), 1);
    const gradient = graph.subtract(given, graph.multiply(along, fixed));
    const squares = graph.reduce("ReduceSum", graph.reduce("ReduceSumSquare", gradient, -1), 0);
    const unit = graph.divide(gradient, graph.apply("Sqrt", [graph.add(squares, graph.scalar(1e-24))]));
    const velocity = graph.add(graph.scale(graph.input("velocity"), MOMENTUM), graph.scale(unit, 1 - MOMENTUM));
    graph.output("new values", graph.subtract(graph.input("values"), graph.multiply(velocity, graph.input("size"))));
    graph.output("new velocity", velocity);
  },
};

const ADD: Program = {
  key: "add",
  build: (graph) => graph.output("new sum", graph.add(graph.input("sum"), graph.input("values"))),
};

/** The gradient of a table comes in slices, of which only the new rows are kept. */
function sinkOfRows(tables: ReadonlyMap<string, Table>, fresh: Span, backend: Backend): GradientSums {
  const onGradients = async (pieces: GradientPiece[]): Promise<void> => {
    for (const { name, rows, buffer } of pieces) {
      const shared = { start: Math.max(rows.start, fresh.start), end: Math.min(rows.end, fresh.end) };
      if (shared.start >= shared.end) continue;
      const total = backend.view((tables.get(name) as Table).gradient, offsetSpan(shared, -fresh.start));
      const values = backend.view(buffer, offsetSpan(shared, -rows.start));
      await backend.run(ADD, { sum: total, values }, { "new sum": total });
    }
  };
  return new GradientSums({ names: new Set(tables.keys()), onGradients }, backend);
}

/** These of the states, a block at a time, for `newTokensOf`. */
function* inputsOf({ normed, oldTotals }: States, positions: number[]): Generator<Inputs> {
  for (const { start, end } of spansOf(positions.length, WINDOW)) {
    const [own, width] = [positions.slice(start, end), normed[0].length];
    const input = new Float32Array(own.length * width);
    for (const [place, position] of own.entries()) input.set(normed[position], place * width);
    const totals = Float32Array.from(own, (at) => oldTotals[at]);
    yield { input: rowsOfWidth(input, width), oldTotals: rowsOfWidth(totals, 1) };
  }
}

/** Both are [T, N], for the N rows of the input `head`. */
function newTokensOf(graph: Graph, architecture: Architecture): { logits: Value; probabilities: Value } {
  const logits = new Modules(graph, architecture).logits(graph.input("input"), graph.input("head"), false);
  const both = graph.concat([graph.apply("LogSumExp", [logits]), graph.input("oldTotals")], 1);
  return { logits, probabilities: graph.apply("Exp", [graph.subtract(logits, graph.apply("LogSumExp", [both]))]) };
}

/** Adds the gradient of `weight` · Σ −log(1 − p) to that of the head's new rows. */
function keepingProgram(architecture: Architecture): Program {
  const shape = [ANY_SIZE, architecture.hiddenSize];
  return differentiate({
    key: `keeping new tokens unlikely ${graphKeyOf(architecture)}`,
    shapes: { input: shape, head: shape },
    returned: [],
    summed: ["head"],
    savesProducts: false,
    build(graph) {
      const { logits, probabilities } = newTokensOf(graph, architecture);
      return { result: logits, seed: graph.multiply(probabilities, graph.input("weight")) };
    },
  }).backward;
}

/** Each new token's share of the tokens, as a mean over the languages. One that is not seen counts half. */
async function ratesOf(tokenizer: Tokenizer, counted: string[][], { start, end }: Span): Promise<Float64Array> {
  const rates = new Float64Array(end - start);
  for (const texts of counted) {
    const ids = (await tokenizer.encode(texts, "plain")).flat();
    const counts = new Float64Array(end - start).fill(0.5 / counted.length);
    for (const id of ids) if (id >= start) counts[id - start]++;
    for (const [token, count] of counts.entries()) rates[token] += count / ids.length / counted.length;
  }
  return rates;
}

/** Shifts each row of the head until its token's mean probability in the new languages is its rate there. */
async function calibrate(
  rows: Tensor,
  rates: Float64Array,
  ofNew: States,
  ofKept: States,
  architecture: Architecture,
  backend: Backend,
): Promise<Tensor> {
  const program: Program = {
    key: `probabilities of new tokens ${graphKeyOf(architecture)}`,
    build: (graph) =>
      graph.output("totals", graph.reduce("ReduceSum", newTokensOf(graph, architecture).probabilities, 0)),
  };
  // Along this, a row gains one in its logit in the new languages, and nothing in the text that is cut as before.
  const gains = [...ofNew.normed.map(() => 1 / (architecture.logitScale ?? 1)), ...ofKept.normed.map(() => 0)];
  const direction = leastSquares([...ofNew.normed, ...ofKept.normed], gains);
  const values = await valuesOf(rows);
  for (let round = 0; round < ROUNDS; round++) {
    const [head, totals] = [backend.upload({ values: values.slice(), shape: rows.shape }), rates.map(() => 0)];
    for (const states of inputsOf(ofNew, range(ofNew.normed.length)))
      addInto(totals, (await collect(backend, await backend.run(program, { ...states, head }))).totals);
    backend.free(head);
    for (const [token, rate] of rates.entries()) {
      const shift = Math.max(-MOST_SHIFT, Math.min(MOST_SHIFT, Math.log((rate * ofNew.normed.length) / totals[token])));
      for (const [at, value] of direction.entries()) values[token * direction.length + at] += shift * value;
    }
  }
  return memoryTensor(values, rows.shape, rows.dtype);
}

/** A vector whose products with `rows` are near `targets`, by conjugate gradients. */
function leastSquares(rows: Float32Array[], targets: number[]): Float32Array {
  let [solution, residuals] = [rows[0].map(() => 0), targets];
  let slope = weightedSum(rows, residuals);
  let direction = slope;
  for (let round = 0; round < SOLVER_ROUNDS && dot(slope, slope) > 0; round++) {
    const [images, before] = [rows.map((row) => dot(row, direction)), dot(slope, slope)];
    const step = before / dot(images, images);
    solution = weightedSum([solution, direction], [1, step]);
    residuals = residuals.map((value, row) => value - step * images[row]);
    slope = weightedSum(rows, residuals);
    direction = weightedSum([slope, direction], [1, dot(slope, slope) / before]);
  }
  return solution;
}

function dot(left: ArrayLike<number>, right: ArrayLike<number>): number {
  let total = 0;
  for (let at = 0; at < left.length; at++) total += left[at] * right[at];
  return total;
}

function weightedSum(rows: Float32Array[], weights: number[]): Float32Array<ArrayBuffer> {
  const total = new Float64Array(rows[0].length);
  for (const [index, row] of rows.entries())
    for (let at = 0; at < row.length; at++) total[at] += weights[index] * row[at];
  return Float32Array.from(total);
}

async function valuesOf(tensor: Tensor): Promise<Float32Array> {
  const values = new Float32Array(product(tensor.shape));
  await tensor.read(values);
  return values;
}
