// A neuron is one unit of an FFN's gate. This finds its weights wherever a family keeps them, and silences them.
import type { Tensor } from "../checkpoint/tensor.js";
import { digestOf } from "../support/files.js";
import { product } from "../support/lists.js";
import { layerSlots, type Slot } from "./layout.js";
import { type Model, tensorOf, type Weights } from "./model.js";

interface Gates {
  /** [units, D] */
  weights: Float32Array;
  biases: Float32Array;
}

/** The gate's weight, then its bias if it has one. In a fused matrix the gate comes first. */
function gateSlots({ architecture }: Weights, layer: number): Slot[] {
  const ofNeurons = layerSlots(architecture, layer).filter(({ units }) => units[0]?.kind === "neuron");
  return ofNeurons.filter(({ localName }) => localName.startsWith(ofNeurons[0].localName.replace(/weight$/, "")));
}

async function readAll(tensor: Tensor): Promise<Float32Array> {
  const values = new Float32Array(product(tensor.shape));
  await tensor.read(values);
  return values;
}

export async function readGates(model: Weights, layer: number, units: readonly number[]): Promise<Gates> {
  const { hiddenSize } = model.architecture;
  const [weight, bias] = gateSlots(model, layer);
  const matrix = tensorOf(model, weight.name);
  const weights = new Float32Array(units.length * hiddenSize);
  const columns = weight.units[0].axis === 1 ? await readAll(matrix) : null;
  for (const [index, unit] of units.entries()) {
    const row = weights.subarray(index * hiddenSize, (index + 1) * hiddenSize);
    if (columns) for (let input = 0; input < hiddenSize; input++) row[input] = columns[input * weight.shape[1] + unit];
    else await matrix.read(row, unit * hiddenSize);
  }
  const biases = bias && (await readAll(tensorOf(model, bias.name)));
  return { weights, biases: Float32Array.from(units, (unit) => biases?.[unit] ?? 0) };
}

/** The model with these units' gates read as zero. Every activation function maps zero to zero. */
export function silenced(model: Model, unitsByLayer: ReadonlyMap<number, readonly number[]>): Model {
  const tensors = new Map(model.tensors);
  for (const [layer, units] of unitsByLayer) {
    for (const { name, shape, units: roles } of gateSlots(model, layer)) {
      const { axis } = roles[0];
      const stride = product(shape.slice(axis + 1));
      const unitOf = (element: number): number => Math.floor(element / stride) % shape[axis];
      tensors.set(name, withZeros(tensorOf(model, name), units, unitOf));
    }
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
