// A hybrid is a model with parts from its base, whole or blended. It is another lookup: nothing is read or copied to
// make one.

import { rowsOfTensor, shiftedTensor, splicedTensor, type Tensor, typeHolding } from "../checkpoint/tensor.js";
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import type { Architecture } from "./architecture.js";
import { embeddingsName, headName, holdsTokens, layerSlots, type Slot, slotsOf } from "./layout.js";
import {
  headOf,
  holding,
  isTied,
  type Model,
  openModel,
  pairTokens,
  type StoredModel,
  sameVocabulary,
  tensorOf,
  type Weights,
} from "./model.js";
import { END_TOKEN, type TakenSlot } from "./selector.js";

/** Settings that fix the shapes inside the layers, by their config keys. */
const SHAPE_SETTINGS: Record<string, (architecture: Architecture) => unknown> = {
  model_type: ({ modelType }) => modelType,
  num_hidden_layers: ({ layers }) => layers.length,
  hidden_size: ({ hiddenSize }) => hiddenSize,
  intermediate_size: ({ ffnSize }) => ffnSize,
  num_attention_heads: ({ heads }) => heads,
  num_key_value_heads: ({ keyValueHeads }) => keyValueHeads,
  head_dim: ({ headSize }) => headSize,
  "the size of linear attention": ({ delta }) => JSON.stringify(delta),
  "the number and size of experts": ({ experts }) => experts && `${experts.count} of ${experts.size}`,
  hidden_size_per_layer_input: ({ layerInputs }) => layerInputs?.size ?? 0,
  "the list of matrices with a bias": ({ biased }) => `[${biased.join(", ")}]`,
};

const ARITHMETIC_SETTINGS: Record<string, (architecture: Architecture) => unknown> = {
  "rotary settings": ({ layers }) => layers.map((layer) => layer.rope),
  "sliding window": ({ layers }) => layers.map((layer) => layer.window),
  "attention scale": ({ layers }) => layers.map((layer) => layer.attentionScale),
  "activation function": ({ activation }) => activation,
  "norm epsilon": ({ normEpsilon }) => normEpsilon,
  "soft caps": ({ attentionSoftcap, logitSoftcap }) => [attentionSoftcap, logitSoftcap],
  "choice of experts": ({ experts }) => [experts?.picks, experts?.normalizes],
  "logit scale": ({ logitScale }) => logitScale,
  "residual layout": ({ parallelResidual }) => parallelResidual,
};

/** The settings, in words, by which two models would give other results from the same weights. */
export function arithmeticDifferences(first: Weights, second: Weights): string[] {
  return Object.entries(ARITHMETIC_SETTINGS).flatMap(([label, read]) =>
    JSON.stringify(read(first.architecture)) === JSON.stringify(read(second.architecture)) ? [] : label,
  );
}

/** Refuses a base of another shape, and reports differences that leave the two comparable. */
export function checkArchitectures(base: Weights, model: Weights, reporter: Reporter): void {
  for (const [key, read] of Object.entries(SHAPE_SETTINGS)) {
    if (read(base.architecture) === read(model.architecture)) continue;
    const wayOut =
      key === "num_hidden_layers" && model.architecture.layers.length > base.architecture.layers.length
        ? " If layers were added for training (block expansion), that is the expanded model before its first step."
        : "";
    throw new InputError(
      `Cannot compare the two models: ${key} is ${read(base.architecture)} in ${base.name} but ` +
        `${read(model.architecture)} in ${model.name}. Use the base model that this checkpoint was trained from.${wayOut}`,
    );
  }
  const shapesIn = ({ architecture }: Weights, layer: number): string =>
    JSON.stringify(layerSlots(architecture, layer).map(({ localName, shape }) => [localName, shape]));
  const unlike = base.architecture.layers.findIndex((_, layer) => shapesIn(base, layer) !== shapesIn(model, layer));
  if (unlike >= 0) {
    throw new InputError(
      `Cannot compare the two models: layer ${unlike} has other tensors in ${base.name} than in ${model.name}. ` +
        "Use the base model that this checkpoint was trained from.",
    );
  }
  for (const label of arithmeticDifferences(base, model)) {
    reporter.notice(
      `${base.name} and ${model.name} differ in their ${label}. Each runs with its own; swapped models run with the ` +
        "checkpoint's.",
    );
  }
}

/** As `checkArchitectures`, and also reports tokenizers that differ. */
export function checkComparable(base: Model, model: Model, reporter: Reporter): void {
  checkArchitectures(base, model, reporter);
  const [baseStart, ownStart] = [base, model].map(({ tokenizer }) =>
    tokenizer.token(tokenizer.bosId ?? tokenizer.eosId ?? 0),
  );
  const rule = model.tokenizer.vocabulary().has(baseStart)
    ? "Loss is scored after the base's start in both, as are tasks and retrieval."
    : `${model.name} lacks ${baseStart}, so its own start stands in for that.`;
  if (base.tokenizer.addsBos !== model.tokenizer.addsBos) {
    const [adding, other] = base.tokenizer.addsBos ? [base, model] : [model, base];
    reporter.notice(`${adding.name} starts each text with BOS and ${other.name} does not. ${rule}`);
  } else if (ownStart !== baseStart) {
    reporter.notice(`${base.name} starts a text with ${baseStart}, and ${model.name} with ${ownStart}. ${rule}`);
  } else if (base.tokenizer.digest !== model.tokenizer.digest && sameVocabulary(base, model)) {
    reporter.notice(
      `${base.name} and ${model.name} have one vocabulary, but their tokenizers have different settings. Each uses ` +
        "its own, so part of a change in scores may come from that.",
    );
  }
}

export async function openPair(
  settings: { base: string; model: string; addBos?: boolean },
  reporter: Reporter,
): Promise<{ base: StoredModel; model: StoredModel }> {
  const base = await openModel(settings.base, { addBos: settings.addBos, reporter });
  const model = await openModel(settings.model, { base, addBos: settings.addBos, reporter });
  checkComparable(base, model, reporter);
  return { base, model };
}

/** Where both tie the head to the embeddings the two are one tensor, so taking either takes both. */
export function takenWith(base: Model, model: Model, name: string): string[] {
  const tables = [embeddingsName(model.architecture), headName(model.architecture)];
  return isTied(base) && isTied(model) && tables.includes(name) ? tables : [name];
}

/** The model with these slots taken from the base, whole or by their shares. */
export function hybridOf(base: Model, model: Model, taken: readonly TakenSlot[]): Model {
  const [originals, aligned, own] = [withHead(base), alignedTensors(base, model), withHead(model)];
  const tensors = new Map(own);
  for (const { name, share } of taken.filter((slot) => slot.name !== END_TOKEN)) {
    const [given, kept] = [originals, own].map((some) => tensorOf({ tensors: some }, name));
    if (share === undefined && holdsTokens(model.architecture, name) && !sameVocabulary(base, model)) {
      throw new InputError(
        `Cannot take the embeddings or the head from ${base.name}: its vocabulary (${base.architecture.vocabularySize} ` +
          `rows) is not that of ${model.name} (${model.architecture.vocabularySize} rows). Leave them out of the ` +
          "selector, or give a share, as in embeddings:1, to take the rows of the tokens that both have.",
      );
    }
    if (share === undefined && String(given.shape) !== String(kept.shape)) {
      throw new InputError(
        `Cannot take ${name} from ${base.name}: its shape is [${given.shape.join(", ")}] there but ` +
          `[${kept.shape.join(", ")}] in ${model.name}. Leave it out of the selector.`,
      );
    }
    const tensor = blendedTensor(tensorOf({ tensors: aligned }, name), kept, share ?? 1);
    for (const place of takenWith(base, model, name)) tensors.set(place, tensor);
  }
  return withEndRow(withTensors(model, tensors), base, model, taken.find(({ name }) => name === END_TOKEN)?.share);
}

/** `blend`, with the end token's row of the head `share` of the way from the model's to the base's, or on past it. */
export function withEndRow(blend: Model, base: Model, model: Model, share: number | undefined): Model {
  if (share === undefined) return blend;
  const [row, head] = [model.tokenizer.eosId, headName(model.architecture)];
  if (row === null) throw new InputError(`${model.name} has no end token. Leave ${END_TOKEN} out of the selector.`);
  const [to, from] = [alignedTensors(base, model), withHead(model)].map((tensors) =>
    rowsOfTensor(tensorOf({ tensors }, head), { start: row, end: row + 1 }),
  );
  const [tensors, table] = [withHead(blend), headOf(blend)];
  const moved = shiftedTensor({ start: from, factor: share, to, from }, table.dtype);
  const spliced = splicedTensor(table, moved, [{ baseRow: 0, row, count: 1 }]);
  for (const [name, tensor] of tensors) if (tensor === table) tensors.set(name, spliced);
  return withTensors(blend, tensors);
}

// The straight path from a base model's weights to a checkpoint's, and the models that lie on it or beside it. All keep
// the checkpoint's tokenizer and settings. Rows of the embeddings pair by token, and one without a partner stays.

/** By name, with the head listed even where it is the embeddings. */
type Tensors = ReadonlyMap<string, Tensor>;

export function withHead(model: Model): Map<string, Tensor> {
  return new Map(model.tensors).set(headName(model.architecture), headOf(model));
}

/** `model` with these tensors. A head that is the embeddings is tied to them. */
function withTensors(model: Model, given: Tensors): Model {
  const { architecture } = model;
  const tensors = new Map(given);
  if (tensors.get(headName(architecture)) === tensors.get(embeddingsName(architecture))) {
    tensors.delete(headName(architecture));
  }
  return { ...holding(model, tensors), isHybrid: true };
}

/** The tensors of `source` in the shapes of `model`. Rows that it lacks come from `others`. */
function alignedTensors(source: Model, model: Model, others: Tensors = withHead(model)): Tensors {
  const [embeddings, head] = [embeddingsName(model.architecture), headName(model.architecture)];
  const runs = sameVocabulary(source, model) ? null : pairTokens(source, model).runs;
  const aligned = new Map<string, Tensor>();
  for (const [name, own] of withHead(source)) {
    const other = others.get(name) as Tensor;
    const inOrder = [{ baseRow: 0, row: 0, count: Math.min(own.shape[0], other.shape[0]) }];
    const paired = runs && holdsTokens(model.architecture, name) ? runs : own.shape[0] !== other.shape[0] && inOrder;
    aligned.set(name, paired ? splicedTensor(other, own, paired) : own);
  }
  if (isTied(source) && others.get(head) === others.get(embeddings))
    aligned.set(head, aligned.get(embeddings) as Tensor);
  return aligned;
}

/** `share` of the way back to `base`, in the type that an export would store, unless it `isExact`. */
function blendedTensor(base: Tensor, own: Tensor, share: number, isExact = false): Tensor {
  if (share === 0 || base === own) return own;
  if (share === 1) return base;
  return shiftedTensor({ start: own, factor: share, to: base, from: own }, isExact ? "F32" : typeHolding(own, base));
}

export class Path {
  /** One for each tensor of a model on the path, whose head is tied only if it is tied at both ends. */
  readonly slots: Slot[];
  /** The checkpoint less the base. It leaves out tensors that the two share, as an adapter and its base do. */
  readonly change = new Map<string, Tensor>();
  private readonly base: Tensors;
  private readonly own: Tensors;

  /** `moved` names the tensors that differ, where that is known. */
  constructor(
    base: Model,
    readonly model: Model,
    moved?: ReadonlySet<string>,
  ) {
    const isHeadTied = isTied(base) && isTied(model);
    this.slots = slotsOf(model.architecture).filter(({ component }) => component !== "head" || !isHeadTied);
    [this.base, this.own] = [alignedTensors(base, model), withHead(model)];
    for (const { name } of this.slots) {
      const [from, to] = this.endsOf(name);
      if (from !== to && (moved?.has(name) ?? true))
        this.change.set(name, shiftedTensor({ start: null, factor: 1, to, from }, "F32"));
    }
  }

  /** Each tensor so far back to the base, unrounded. */
  at(shareOf: (name: string) => number): Model {
    const entries = this.slots.map(({ name }): [string, Tensor] => [
      name,
      blendedTensor(...this.endsOf(name), shareOf(name), true),
    ]);
    return { ...holding(this.model, new Map(entries)), isHybrid: true };
  }

  private endsOf(name: string): [base: Tensor, own: Tensor] {
    return [tensorOf({ tensors: this.base }, name), tensorOf({ tensors: this.own }, name)];
  }
}

/** `model` + (`third` − `base`). A token that only the base lacks gets the third model's row. */
export function withChangeAdded(model: Model, base: Model, third: Model): Model {
  const [embeddings, head] = [embeddingsName(model.architecture), headName(model.architecture)];
  const before = alignedTensors(base, model);
  const after = alignedTensors(third, model, before);
  const tensors = withHead(model);
  for (const [name, start] of tensors) {
    const [from, to] = [before, after].map((own) => tensorOf({ tensors: own }, name));
    if (from !== to) tensors.set(name, shiftedTensor({ start, factor: 1, to, from }, typeHolding(start, to, from)));
  }
  if ([model, base, third].every(isTied)) tensors.set(head, tensorOf({ tensors }, embeddings));
  return withTensors(model, tensors);
}
