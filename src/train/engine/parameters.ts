// The weights in memory, and the sums of their gradients.
import { memoryTensor } from "../../checkpoint/memory-tensor.js";
import { embeddingsName, headName, type Slot } from "../../model/layout.js";
import { isTied, type Model } from "../../model/model.js";
import type { Shape } from "../../runtime/gradient-rules.js";
import type { Feeds } from "../../runtime/runtime.js";
import { InputError } from "../../support/errors.js";
import { product } from "../../support/lists.js";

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

/** The model with these tensors as live views of the parameters. */
export function modelInMemory(model: Model, parameters: Parameters, names: Iterable<string>): Model {
  const tensors = new Map(model.tensors);
  for (const name of names) {
    const { values, shape } = parameterOf(parameters, name);
    tensors.set(name, memoryTensor(values, shape));
  }
  const { name, config, architecture, tokenizer } = model;
  return { name, config, architecture, tokenizer, tensors };
}

/** The weights of one stage, by their names in its graph. */
export interface StageWeights {
  feeds: Feeds;
  shapes: Record<string, Shape>;
  /** Of the trained ones. */
  gradients: Record<string, Float32Array>;
}

export function stageWeights(parameters: Parameters, slots: readonly Slot[]): StageWeights {
  const weights: StageWeights = { feeds: {}, shapes: {}, gradients: {} };
  for (const { name, localName } of slots) {
    const { values, shape, gradient } = parameterOf(parameters, name);
    weights.feeds[localName] = { values, shape };
    weights.shapes[localName] = shape;
    if (gradient) weights.gradients[localName] = gradient;
  }
  return weights;
}
