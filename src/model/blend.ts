// The straight path from a base model's weights to a checkpoint's, and the models that lie on it or beside it. All keep
// the checkpoint's tokenizer and settings. Rows of the embeddings pair by token, and one without a partner stays.
import { shiftedTensor, splicedTensor, typeHolding } from "../checkpoint/derived-tensors.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { embeddingsName, headName, holdsTokens, type Slot, slotsOf } from "./layout.js";
import { headOf, holding, isTied, type Model, tensorOf } from "./model.js";
import { pairTokens, sameVocabulary } from "./vocabulary.js";

/** By name, with the head listed even where it is the embeddings. */
type Tensors = ReadonlyMap<string, Tensor>;

export function withHead(model: Model): Map<string, Tensor> {
  return new Map(model.tensors).set(headName(model.architecture), headOf(model));
}

/** `model` with these tensors. A head that is the embeddings is tied to them. */
export function withTensors(model: Model, given: Tensors): Model {
  const { architecture } = model;
  const tensors = new Map(given);
  if (tensors.get(headName(architecture)) === tensors.get(embeddingsName(architecture))) {
    tensors.delete(headName(architecture));
  }
  return { ...holding(model, tensors), isHybrid: true };
}

/** The tensors of `source` in the shapes of `model`. Rows that it lacks come from `others`. */
export function alignedTensors(source: Model, model: Model, others: Tensors = withHead(model)): Tensors {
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
export function blendedTensor(base: Tensor, own: Tensor, share: number, isExact = false): Tensor {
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
