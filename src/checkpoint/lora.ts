// A weight plus a low-rank update, added as it is read. The product goes to ONNX Runtime, a few rows at a time:
// a 7B model at rank 64 needs 800 GFLOP for each pass, which is minutes in JavaScript.
import { collect, type HostArray, scalarOf } from "../backend/backend.js";
import { OnnxBackend } from "../backend/onnx/backend.js";
import { familyOf } from "../families/families.js";
import type { Program } from "../graph/graph.js";
import { digestOf } from "../support/files.js";
import { range } from "../support/lists.js";
import {
  CHUNK_ELEMENTS,
  checkReadRange,
  chunksOfTensor,
  reshapedTensor,
  rowsOfTensor,
  stackedTensor,
  type Tensor,
} from "./tensor.js";

/** `[count, rank]`, or `[rank, count]` when `rankFirst`. */
interface Factor {
  tensor: Tensor;
  rankFirst: boolean;
}

/** Adds `scale * Σ_k rows[i, k] * columns[j, k]` to element `[i, j]`. */
interface LowRankUpdate {
  rows: Factor;
  columns: Factor;
  rank: number;
  scale: number;
}

const MERGE_VERSION = 2;

/** One CPU thread, so that a weight's values do not depend on the device or the thread count of the study. */
let merger: OnnxBackend | undefined;

export function loraTensor(base: Tensor, { rows, columns, rank, scale }: LowRankUpdate): Tensor {
  const width = base.shape[1];
  const rowsPerPass = Math.ceil(CHUNK_ELEMENTS / width);
  const program = mergeProgram(rows.rankFirst, columns.rankFirst);
  return {
    shape: base.shape,
    dtype: "F32",
    file: rows.tensor.file,
    async read(target: Float32Array, firstElement = 0): Promise<void> {
      checkReadRange(base.shape, firstElement, target.length);
      merger ??= new OnnxBackend({ threads: 1 });
      const firstRow = Math.floor(firstElement / width);
      const endRow = Math.ceil((firstElement + target.length) / width);
      const buffer = new Float32Array(Math.min(rowsPerPass, endRow - firstRow) * width);
      const feeds = { scale: scalarOf(scale), right: await readFactor(columns, rank, 0, width) };
      for (let row = firstRow; row < endRow; row += rowsPerPass) {
        const count = Math.min(rowsPerPass, endRow - row);
        const weight = { values: buffer.subarray(0, count * width), shape: [count, width] };
        await base.read(weight.values, row * width);
        const left = await readFactor(rows, rank, row, count);
        const { merged } = await collect(merger, await merger.run(program, { ...feeds, left, weight }));
        // The first and last rows may hang over the ends of the target.
        const start = row * width - firstElement;
        target.set(merged.subarray(Math.max(0, -start), target.length - start), Math.max(0, start));
      }
    },
    async digest(): Promise<string> {
      const parts = await Promise.all([base, rows.tensor, columns.tensor].map((tensor) => tensor.digest()));
      return digestOf(["lora", MERGE_VERSION, parts, rows.rankFirst, columns.rankFirst, scale]);
    },
  };
}

/** DoRA: each output's weights keep their direction, and get the length that `magnitude` gives. */
export function rescaledTensor(matrix: Tensor, magnitude: Tensor, outputAxis: 0 | 1): Tensor {
  const width = matrix.shape[1];
  const outputAt = (element: number): number => (outputAxis === 0 ? Math.floor(element / width) : element % width);
  const findFactors = async (): Promise<Float32Array> => {
    const squares = new Float64Array(matrix.shape[outputAxis]);
    for await (const [values, first] of chunksOfTensor(matrix)) {
      for (let at = 0; at < values.length; at++) squares[outputAt(first + at)] += values[at] ** 2;
    }
    const lengths = new Float32Array(squares.length);
    await magnitude.read(lengths);
    return lengths.map((length, output) => length / Math.sqrt(squares[output]));
  };
  let found: Promise<Float32Array> | undefined;
  return {
    ...matrix,
    async read(target, firstElement = 0) {
      found ??= findFactors();
      const factors = await found;
      await matrix.read(target, firstElement);
      for (let at = 0; at < target.length; at++) target[at] *= factors[outputAt(firstElement + at)];
    },
    digest: async () => digestOf(["dora", await matrix.digest(), await magnitude.digest(), outputAxis]),
  };
}

function mergeProgram(leftIsRankFirst: boolean, rightIsRankFirst: boolean): Program {
  return {
    key: `lora ${leftIsRankFirst} ${rightIsRankFirst}`,
    build(graph): void {
      const left = graph.multiply(graph.input("left"), graph.input("scale"));
      const layout = { transA: Number(leftIsRankFirst), transB: Number(!rightIsRankFirst) };
      graph.output("merged", graph.apply("Gemm", [left, graph.input("right"), graph.input("weight")], layout));
    },
  };
}

/** The part of a factor that belongs to `count` rows or columns of the weight, in the factor's own layout. */
async function readFactor(
  { tensor, rankFirst }: Factor,
  rank: number,
  first: number,
  count: number,
): Promise<HostArray> {
  const values = new Float32Array(count * rank);
  if (!rankFirst || count === tensor.shape[1]) await tensor.read(values, first * rank);
  else {
    for (let index = 0; index < rank; index++) {
      await tensor.read(values.subarray(index * count, (index + 1) * count), index * tensor.shape[1] + first);
    }
  }
  return { values, shape: rankFirst ? [rank, count] : [count, rank] };
}

// LoRA by PEFT's `target_parameters`: on weights that are no linear layers in transformers, the routers and the experts.

/** In the order in which PEFT wraps them, from the inside out. */
const EXPERT_PARAMETERS = ["gate_up_proj", "down_proj"];

/**
 * The parameter that the factors stored under `module` belong to, if `targets` lists one. PEFT does not store its
 * name: where it adapts both of the experts', the inner one's factors lie under `base_layer`.
 */
export function parameterOf(module: string, targets: readonly string[]): string | undefined {
  const owner = module.replace(/\.base_layer$/, "");
  const listed = (owner.endsWith(".experts") ? EXPERT_PARAMETERS : ["weight"]).filter((parameter) =>
    targets.some((target) => `.${owner}.${parameter}`.endsWith(`.${target}`)),
  );
  return listed.at(owner === module ? -1 : -2);
}

/** Puts a router or experts under `name` as transformers holds them, where the files have other names or one tensor each. */
export function holdAsTransformers(tensors: Map<string, Tensor>, name: string, config: Record<string, unknown>): void {
  const names = familyOf(config)?.expertNames;
  if (!names || tensors.has(name)) return;
  const take = (own: string): Tensor => {
    const tensor = tensors.get(own) as Tensor;
    tensors.delete(own);
    return tensor;
  };
  const stored = name.replace(".mlp.", `.${names.ffn}.`);
  if (tensors.has(stored)) {
    tensors.set(name, take(stored));
    return;
  }
  const [, prefix, parameter] = /^(.+\.experts)\.(\w+)$/.exec(stored) ?? [];
  const roles = parameter === "down_proj" ? [names.down] : [names.gate, names.up];
  const matrices: Tensor[] = [];
  for (let expert = 0; roles.every((role) => tensors.has(`${prefix}.${expert}.${role}.weight`)); expert++)
    matrices.push(...roles.map((role) => take(`${prefix}.${expert}.${role}.weight`)));
  if (matrices.length === 0) return;
  const [height, width] = matrices[0].shape;
  const shape = [matrices.length / roles.length, roles.length * height, width];
  tensors.set(name, reshapedTensor(stackedTensor(matrices), shape));
}

/** `experts` are [E, outputs, inputs]. A is [E·rank, inputs], but B is [outputs, rank·E]: there the experts alternate. */
export function expertsLoraTensor(experts: Tensor, A: Tensor, B: Tensor, rank: number, scale: number): Tensor {
  const [count, height, width] = experts.shape;
  const blockOf = (tensor: Tensor, index: number, rows: number): Tensor =>
    rowsOfTensor(tensor, { start: index * rows, end: (index + 1) * rows });
  const outputsOf = (expert: number): Tensor => ({
    ...reshapedTensor(B, [height, rank]),
    stored: undefined,
    async read(target, firstElement = 0) {
      const all = new Float32Array(target.length * count);
      await B.read(all, firstElement * count);
      for (let at = 0; at < target.length; at++) target[at] = all[at * count + expert];
    },
  });
  const merged = range(count).map((expert) =>
    loraTensor(blockOf(reshapedTensor(experts, [count * height, width]), expert, height), {
      rows: { tensor: outputsOf(expert), rankFirst: false },
      columns: { tensor: blockOf(A, expert, rank), rankFirst: true },
      rank,
      scale,
    }),
  );
  return {
    ...reshapedTensor(stackedTensor(merged), experts.shape),
    digest: async () => digestOf(["experts' lora", await experts.digest(), await A.digest(), await B.digest(), scale]),
  };
}
