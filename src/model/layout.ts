// The tensors that an architecture has: their names, their shapes, and the part of the model that each belongs to.
import { product, range, sum } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { attention } from "./sublayers/attention.js";
import { denseFfn } from "./sublayers/dense-ffn.js";
import { normSlots } from "./sublayers/modules.js";
import type { Component, LocalSlot, Sublayer } from "./sublayers/sublayer.js";

export interface Slot extends LocalSlot {
  /** Hugging Face's name without the root prefix: `layers.0.mlp.up_proj.weight`. */
  name: string;
  layer: number | null;
}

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

function layerPrefix(architecture: Architecture, layer: number): string {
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

/** The layer's mixer, then its FFN. Every family so far has one kind of each. */
export function sublayersOf(_architecture: Architecture, _layer: number): Sublayer[] {
  return [attention, denseFfn];
}

export function layerSlots(architecture: Architecture, layer: number): Slot[] {
  return sublayerSlots(architecture, layer, sublayersOf(architecture, layer));
}

/** With their norms, which come last. Digests of whole models depend on this order. */
export function sublayerSlots(architecture: Architecture, layer: number, sublayers: Sublayer[]): Slot[] {
  const norms = sublayers.flatMap((sublayer) => sublayer.norms(architecture));
  const slots = [
    ...sublayers.flatMap((sublayer) => sublayer.slots(architecture)),
    ...norms.flatMap((module) => normSlots(architecture, module, architecture.hiddenSize, "norms")),
  ];
  return slots.map((slot) => ({ ...slot, name: layerPrefix(architecture, layer) + slot.localName, layer }));
}

export function countParameters(slots: readonly Slot[]): number {
  return sum(slots.map((slot) => product(slot.shape)));
}

function outerSlot(name: string, shape: number[], component: Component): Slot {
  return { name, localName: name, shape, component, layer: null, matrix: null, units: [] };
}
