// The tensors that an architecture has: their names, their shapes, and the part of the model that each belongs to.
import { product, range, sum } from "../support/lists.js";
import type { Architecture } from "./architecture.js";

export type Component = "embeddings" | "attention" | "ffn" | "norms" | "final-norm" | "head";

export interface Slot {
  /** Hugging Face's name without the root prefix: `layers.0.mlp.up_proj.weight`. */
  name: string;
  /** The name inside its layer, `mlp.up_proj.weight`; outside the layers, the same as `name`. */
  localName: string;
  shape: number[];
  component: Component;
  layer: number | null;
  /** For the weight and the bias of a layer's matrix: its short name, `up_proj`. */
  matrix: string | null;
}

type LocalSlot = Omit<Slot, "name" | "layer">;

export const QUERY_NORM = "self_attn.q_norm";
export const KEY_NORM = "self_attn.k_norm";

export function embeddingsName(architecture: Architecture): string {
  return `${architecture.family.embeddings}.weight`;
}

export function headName(architecture: Architecture): string {
  return `${architecture.family.head}.weight`;
}

/** The name that transformers gives a tensor. */
export function storedName(architecture: Architecture, name: string): string {
  return name === headName(architecture) ? name : architecture.family.root + name;
}

export function layerPrefix(architecture: Architecture, layer: number): string {
  return `${architecture.family.layers}.${layer}.`;
}

/** Every tensor, from input to output. The head is listed, though a model with tied embeddings does not hold it. */
export function slotsOf(architecture: Architecture): Slot[] {
  return [
    ...embeddingSlots(architecture),
    ...range(architecture.layers.length).flatMap((layer) => layerSlots(architecture, layer)),
    ...finalNormSlots(architecture),
    outerSlot(headName(architecture), [architecture.vocabularySize, architecture.hiddenSize], "head"),
  ];
}

export function embeddingSlots(architecture: Architecture): Slot[] {
  const { family, vocabularySize, maxPositions, hiddenSize } = architecture;
  const slots = [outerSlot(embeddingsName(architecture), [vocabularySize, hiddenSize], "embeddings")];
  if (family.positions) slots.push(outerSlot(`${family.positions}.weight`, [maxPositions, hiddenSize], "embeddings"));
  return slots;
}

export function finalNormSlots(architecture: Architecture): Slot[] {
  return normSlots(architecture, architecture.family.finalNorm, architecture.hiddenSize, "final-norm").map((slot) =>
    outerSlot(slot.localName, slot.shape, slot.component),
  );
}

export function layerSlots(architecture: Architecture, layer: number): Slot[] {
  const { family, hiddenSize, ffnSize, headSize } = architecture;
  const { modules } = family;
  const [queries, keys] = attentionWidths(architecture);
  const matrices = (names: string[], inputs: number, widths: number[], component: Component): LocalSlot[] =>
    names.flatMap((module, index) => {
      const outputs = names.length === 1 ? sum(widths) : widths[index];
      const shared = { component, matrix: module.slice(module.lastIndexOf(".") + 1) };
      const shape = family.transposed ? [inputs, outputs] : [outputs, inputs];
      const bias = architecture.biased.includes(module) ? [{ localName: `${module}.bias`, shape: [outputs] }] : [];
      return [{ localName: `${module}.weight`, shape }, ...bias].map((slot) => ({ ...slot, ...shared }));
    });
  const headNorm = (module: string, width: number): LocalSlot[] =>
    family.queryKeyNorm
      ? normSlots(architecture, module, family.queryKeyNorm === "head" ? headSize : width, "attention")
      : [];
  const slots = [
    ...matrices(modules.attentionInputs, hiddenSize, attentionWidths(architecture), "attention"),
    ...matrices([modules.attentionOutput], queries, [hiddenSize], "attention"),
    ...headNorm(QUERY_NORM, queries),
    ...headNorm(KEY_NORM, keys),
    ...matrices(modules.ffnInputs, hiddenSize, family.gated ? [ffnSize, ffnSize] : [ffnSize], "ffn"),
    ...matrices([modules.ffnOutput], ffnSize, [hiddenSize], "ffn"),
    ...[modules.beforeAttention, modules.afterAttention, modules.beforeFfn, modules.afterFfn].flatMap((module) =>
      module ? normSlots(architecture, module, hiddenSize, "norms") : [],
    ),
  ];
  return slots.map((slot) => ({ ...slot, name: layerPrefix(architecture, layer) + slot.localName, layer }));
}

/** Of the queries, the keys and the values: H·d, G·d, G·d. */
export function attentionWidths({ heads, keyValueHeads, headSize }: Architecture): [number, number, number] {
  return [heads * headSize, keyValueHeads * headSize, keyValueHeads * headSize];
}

export function countParameters(slots: readonly Slot[]): number {
  return sum(slots.map((slot) => product(slot.shape)));
}

function normSlots(architecture: Architecture, module: string, width: number, component: Component): LocalSlot[] {
  const kinds = architecture.family.norm === "layer" ? ["weight", "bias"] : ["weight"];
  return kinds.map((kind) => ({ localName: `${module}.${kind}`, shape: [width], component, matrix: null }));
}

function outerSlot(name: string, shape: number[], component: Component): Slot {
  return { name, localName: name, shape, component, layer: null, matrix: null };
}
