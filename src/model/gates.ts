// A neuron is one unit of an FFN's gate. This finds its weights wherever a family keeps them, runs them alone, and
// silences them.
import type { Tensor } from "../checkpoint/tensor.js";
import type { Graph } from "../runtime/graph.js";
import { digestOf } from "../support/digest.js";
import { product } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { Decoder } from "./decoder.js";
import { type LayerRunner, rowsFeed } from "./layer-runner.js";
import { layerPrefix } from "./layout.js";
import { type Model, tensorOf } from "./model.js";

export interface Gates {
  /** [units, D] */
  weights: Float32Array;
  biases: Float32Array;
}

/** In a fused matrix the gate comes first, so a unit has the same index there. */
function gateModule(architecture: Architecture, layer: number): string {
  return layerPrefix(architecture, layer) + architecture.family.modules.ffnInputs[0];
}

async function readAll(tensor: Tensor): Promise<Float32Array> {
  const values = new Float32Array(product(tensor.shape));
  await tensor.read(values);
  return values;
}

export async function readGates(model: Model, layer: number, units: readonly number[]): Promise<Gates> {
  const { hiddenSize, ffnSize, family } = model.architecture;
  const module = gateModule(model.architecture, layer);
  const matrix = tensorOf(model, `${module}.weight`);
  const weights = new Float32Array(units.length * hiddenSize);
  const columns = family.transposed ? await readAll(matrix) : null;
  for (const [index, unit] of units.entries()) {
    const row = weights.subarray(index * hiddenSize, (index + 1) * hiddenSize);
    if (columns) for (let input = 0; input < hiddenSize; input++) row[input] = columns[input * ffnSize + unit];
    else await matrix.read(row, unit * hiddenSize);
  }
  const bias = model.tensors.get(`${module}.bias`);
  const biases = bias && (await readAll(bias));
  return { weights, biases: Float32Array.from(units, (unit) => biases?.[unit] ?? 0) };
}

/** [T, D] -> [T, units] */
export async function activationsOf(gates: Gates, ffnInput: Float32Array, runner: LayerRunner): Promise<Float32Array> {
  const { architecture } = runner;
  const build = (graph: Graph): void => {
    const gate = graph.add(graph.linear(graph.input("input"), graph.input("weights")), graph.input("biases"));
    graph.output("activations", new Decoder(graph, architecture).activate(gate));
  };
  const feeds = {
    input: rowsFeed(ffnInput, architecture.hiddenSize),
    weights: rowsFeed(gates.weights, architecture.hiddenSize),
    biases: rowsFeed(gates.biases, gates.biases.length),
  };
  return (await runner.runtime.run({ key: `gates ${runner.graphKey}`, build }, feeds)).activations;
}

/** The model with these units' gates read as zero. Every activation function maps zero to zero. */
export function silenced(model: Model, unitsByLayer: ReadonlyMap<number, readonly number[]>): Model {
  const { hiddenSize, ffnSize, family } = model.architecture;
  const tensors = new Map(model.tensors);
  for (const [layer, units] of unitsByLayer) {
    const module = gateModule(model.architecture, layer);
    const unitOfWeight = (element: number): number =>
      family.transposed ? element % ffnSize : Math.floor(element / hiddenSize);
    tensors.set(`${module}.weight`, withZeros(tensorOf(model, `${module}.weight`), units, unitOfWeight));
    const bias = tensors.get(`${module}.bias`);
    if (bias) tensors.set(`${module}.bias`, withZeros(bias, units, Number));
  }
  return { ...model, tensors };
}

function withZeros(tensor: Tensor, units: readonly number[], unitOf: (element: number) => number): Tensor {
  const isSilent = new Uint8Array(Math.max(...tensor.shape));
  for (const unit of units) isSilent[unit] = 1;
  return {
    shape: tensor.shape,
    dtype: tensor.dtype,
    file: tensor.file,
    async read(target, firstElement = 0) {
      await tensor.read(target, firstElement);
      for (let index = 0; index < target.length; index++) if (isSilent[unitOf(firstElement + index)]) target[index] = 0;
    },
    digest: async () => digestOf(["silenced", await tensor.digest(), units]),
  };
}
