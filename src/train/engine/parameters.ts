// The weights in memory, and the sums of their gradients.
import { embeddingsName, headName, type Slot } from "../../model/layout.js";
import { isTied, type Model } from "../../model/model.js";
import type { Shape } from "../../runtime/gradient-rules.js";
import type { Feeds } from "../../runtime/runtime.js";
import { InputError } from "../../support/errors.js";
import { product } from "../../support/lists.js";
import { absorb } from "./arrays.js";

export interface Parameter {
  values: Float32Array;
  shape: readonly number[];
  /** Null for a frozen tensor. */
  gradient: Float32Array | null;
}

export type Parameters = ReadonlyMap<string, Parameter>;

/** A head that is tied to the embeddings goes by their name. */
export function heldName(model: Model, name: string): string {
  return name === headName(model.architecture) && isTied(model) ? embeddingsName(model.architecture) : name;
}

export function trainedNames(model: Model, names: readonly string[]): Set<string> {
  const trained = new Set(names.map((name) => heldName(model, name)));
  if (trained.size === 0) throw new InputError("There is nothing to train. Name a part of the model with --only.");
  const unknown = [...trained].find((name) => !model.tensors.has(name));
  if (unknown !== undefined) {
    throw new InputError(`${model.name} has no tensor ${unknown} to train. Name parts of it with --only.`);
  }
  return trained;
}

export async function readParameters(model: Model, trained: ReadonlySet<string>): Promise<Parameters> {
  const parameters = new Map<string, Parameter>();
  for (const [name, tensor] of model.tensors) {
    const values = new Float32Array(product(tensor.shape));
    await tensor.read(values);
    const gradient = trained.has(name) ? new Float32Array(values.length) : null;
    parameters.set(name, { values, shape: tensor.shape, gradient });
  }
  return parameters;
}

export function parameterOf(parameters: Parameters, name: string): Parameter {
  const parameter = parameters.get(name);
  if (!parameter) throw new Error(`There is no parameter ${name}.`);
  return parameter;
}

/** The weights of one stage, by their names in its graph. */
export class StageWeights {
  readonly feeds: Feeds = {};
  readonly shapes: Record<string, Shape> = {};
  readonly gradients = new Map<string, Float32Array>();

  constructor(parameters: Parameters, slots: readonly Slot[]) {
    for (const { name, localName } of slots) {
      const { values, shape, gradient } = parameterOf(parameters, name);
      this.feeds[localName] = { values, shape };
      this.shapes[localName] = shape;
      if (gradient) this.gradients.set(localName, gradient);
    }
  }

  /** Adds what a backward run gave to the sums, and frees it. */
  absorb(outputs: Record<string, Float32Array>): void {
    for (const [name, total] of this.gradients) absorb(total, outputs[name]);
  }
}
