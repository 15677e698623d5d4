// The tensors that an architecture has: their names, their shapes, and the part of the model that each belongs to.

import type { Span } from "../backend/backend.js";
import type { Checkpoint } from "../checkpoint/open.js";
import { reshapedTensor, rowsOfTensor, stackedTensor, type Tensor } from "../checkpoint/tensor.js";
import { InputError } from "../support/errors.js";
import { product, range, sum } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { attention } from "./sublayers/attention.js";
import { denseFfn, EXPERT_INPUTS, EXPERT_OUTPUTS, expertMatrices, expertSettingsOf, experts } from "./sublayers/ffn.js";
import { layerInput, lookedUp, prelude, SECOND_TABLE } from "./sublayers/layer-inputs.js";
import { linearAttention } from "./sublayers/linear-attention.js";
import { factorSlots, type LocalSlot, normSlots, plainSlot, type Sublayer, type Units } from "./sublayers/sublayer.js";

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

export function layerPrefix(architecture: Architecture, layer: number): string {
  return `${architecture.family.layers}.${layer}.`;
}

/** Every tensor, from input to output. The head is listed, though a model with tied embeddings does not hold it. */
export function slotsOf(architecture: Architecture): Slot[] {
  return [
    ...embeddingSlots(architecture),
    ...preludeSlots(architecture),
    ...range(architecture.layers.length).flatMap((layer) => layerSlots(architecture, layer)),
    ...finalNormSlots(architecture),
    outerSlot(plainSlot(headName(architecture), [architecture.vocabularySize, architecture.hiddenSize], "head")),
  ];
}

/** The tables in which tokens and positions are looked up. */
export function embeddingSlots(architecture: Architecture): Slot[] {
  const { family, vocabularySize, maxPositions, hiddenSize } = architecture;
  const shapes = { [embeddingsName(architecture)]: [vocabularySize, hiddenSize] };
  if (family.positions) shapes[`${family.positions}.weight`] = [maxPositions, hiddenSize];
  if (architecture.layerInputs) shapes[SECOND_TABLE] = [vocabularySize, lookedUp(architecture).width];
  return Object.entries(shapes).map(([name, shape]) => outerSlot(plainSlot(name, shape, "embeddings")));
}

/** Whether a tensor has a row for each token. */
export function holdsTokens(architecture: Architecture, name: string): boolean {
  return [embeddingsName(architecture), headName(architecture), SECOND_TABLE].includes(name);
}

export function preludeSlots(architecture: Architecture): Slot[] {
  return (architecture.layerInputs ? prelude.slots(architecture, 0) : []).map(outerSlot);
}

export function finalNormSlots(architecture: Architecture): Slot[] {
  return normSlots(architecture, architecture.family.finalNorm, architecture.hiddenSize, "final-norm").map(outerSlot);
}

/** The layer's mixer, then its FFN, then any input of its own. */
export function sublayersOf({ layers, layerInputs }: Architecture, layer: number): Sublayer[] {
  const { mixer, ffn } = layers[layer];
  return [mixer ? linearAttention : attention, ffn ? experts : denseFfn, ...(layerInputs ? [layerInput] : [])];
}

export const LAYER_SCALAR = "layer_scalar";

/** How many units of each kind a layer has. The query heads that share a key-value head each count. */
export function unitCounts(architecture: Architecture, layer: number): Record<"head" | "neuron" | "expert", number> {
  const units = layerSlots(architecture, layer).flatMap((slot) => slot.units);
  const countOf = (wanted: Units["kind"]): number => units.find(({ kind }) => kind === wanted)?.count ?? 0;
  return { head: countOf("head"), neuron: countOf("neuron"), expert: countOf("expert") };
}

export function layerSlots(architecture: Architecture, layer: number): Slot[] {
  return sublayerSlots(architecture, layer, sublayersOf(architecture, layer));
}

/** Then their norms, then any of LoRA's factors. Digests of whole models depend on this order. */
export function sublayerSlots(architecture: Architecture, layer: number, sublayers: Sublayer[]): Slot[] {
  const norms = new Set(sublayers.flatMap((sublayer) => sublayer.norms(architecture)));
  const isScaled = architecture.family.scalesLayers && sublayers.at(-1) === sublayersOf(architecture, layer).at(-1);
  const slots = [
    ...sublayers.flatMap((sublayer) => sublayer.slots(architecture, layer)),
    ...[...norms].flatMap((module) => normSlots(architecture, module, architecture.hiddenSize, "norms")),
    ...(isScaled ? [plainSlot(LAYER_SCALAR, [1], "norms", { isFixed: true })] : []),
  ];
  const inLayer = (slot: LocalSlot): Slot => ({
    ...slot,
    name: layerPrefix(architecture, layer) + slot.localName,
    layer,
  });
  const own = slots.map(inLayer);
  return [...own, ...adaptedSlots(architecture, own).flatMap((slot) => factorSlots(architecture, slot).map(inLayer))];
}

/** Those that have LoRA's factors. */
export function adaptedSlots({ lora }: Architecture, slots: readonly Slot[]): Slot[] {
  return slots.filter(({ name }) => lora?.matrices.includes(name));
}

/** The tensors that weight decay acts on. */
export function decayingNames(architecture: Architecture): Set<string> {
  return new Set(slotsOf(architecture).flatMap(({ name, shape, decays }) => (decays || shape.length > 1 ? name : [])));
}

export function countParameters(slots: readonly Slot[]): number {
  return sum(slots.map((slot) => product(slot.shape)));
}

function outerSlot({ localName, shape, component }: LocalSlot): Slot {
  return { name: localName, localName, shape, component, layer: null, matrix: null, units: [] };
}

// Between the tensors of files and those of a model's slots. A slot has one axis or two, and one of experts holds them all,
// whether the files have a tensor for each expert or fuse them.

/** Files may hold these for a layer that shares another's keys and values, and transformers passes over them. */
const UNUSED_WITH_SHARED_KEYS = ["k_proj.weight", "v_proj.weight", "k_norm.weight"].map((name) => `self_attn.${name}`);

/** The matrices of a slot of experts, in the order of its rows. */
function matricesIn(
  architecture: Architecture,
  { localName, layer }: Slot,
): { name: string; rows: Span; shape: number[] }[] {
  const prefix = `${layerPrefix(architecture, layer ?? 0)}mlp.experts.`;
  return range(expertSettingsOf(architecture).count).flatMap((expert) =>
    expertMatrices(architecture, expert)
      .filter((matrix) => matrix.localName === localName)
      .map(({ role, rows, width }) => ({
        name: `${prefix}${expert}.${architecture.family.expertNames?.[role]}.weight`,
        rows,
        shape: [rows.end - rows.start, width],
      })),
  );
}

/** The slot that holds a tensor of the files. */
export function slotNameOf({ family: { expertNames } }: Architecture, name: string): string {
  if (!expertNames) return name;
  return name
    .replace(`.${expertNames.ffn}.`, ".mlp.")
    .replace(/mlp\.experts\.\d+\.(\w+)\.weight$/, (_, own) =>
      own === expertNames.down ? EXPERT_OUTPUTS : EXPERT_INPUTS,
    );
}

/** A tensor for each slot, in their order. Refuses files that lack one, or hold others. */
export function tensorsOfSlots(
  checkpoint: Checkpoint,
  architecture: Architecture,
  stored: ReadonlyMap<string, Tensor>,
  tied: boolean,
): Map<string, Tensor> {
  const ffn = architecture.family.expertNames?.ffn ?? "mlp";
  const left = new Map([...stored].map(([name, tensor]) => [name.replace(`.${ffn}.`, ".mlp."), tensor]));
  const take = (name: string, shape: readonly number[]): Tensor => {
    const tensor = left.get(name);
    if (!tensor) {
      throw new InputError(
        `${checkpoint.directory} lacks the tensor ${storedName(architecture, name)}, which its config calls for. ` +
          "Save the whole causal language model again with save_pretrained, or use the config that belongs to it.",
      );
    }
    if (String(tensor.shape) !== String(shape)) {
      throw new InputError(
        `${tensor.file} holds ${storedName(architecture, name)} with shape [${tensor.shape.join(", ")}], but ` +
          `${checkpoint.configFile} calls for [${shape.join(", ")}]. Use the config that belongs to these weights.`,
      );
    }
    left.delete(name);
    return tensor;
  };
  const tensors = new Map<string, Tensor>();
  for (const slot of slotsOf(architecture)) {
    const { name, shape, storedShape } = slot;
    if (tied && slot.component === "head" && !left.has(name)) continue;
    if (slot.ofExperts && !left.has(name)) {
      tensors.set(name, stackedTensor(matricesIn(architecture, slot).map((own) => take(own.name, own.shape))));
    } else {
      tensors.set(name, storedShape ? reshapedTensor(take(name, storedShape), shape) : take(name, shape));
    }
  }
  for (const [layer, { keysFrom }] of architecture.layers.entries()) {
    if (keysFrom !== undefined)
      for (const name of UNUSED_WITH_SHARED_KEYS) left.delete(layerPrefix(architecture, layer) + name);
  }
  for (const [name, { file }] of left) {
    throw new InputError(
      `${file} holds the tensor ${name}, for which ${checkpoint.configFile} has no place. Leaving it out ` +
        "could change the results: use the config that belongs to these weights, or save the model without it.",
    );
  }
  return tensors;
}

/**
 * Under the names and in the shapes of files. Each expert gets its own tensors, which every reader takes. With
 * `isFused`, all are as transformers holds them in memory.
 */
export function tensorsOfFiles(
  architecture: Architecture,
  tensors: ReadonlyMap<string, Tensor>,
  isFused = false,
): Map<string, Tensor> {
  const ffn = (!isFused && architecture.family.expertNames?.ffn) || "mlp";
  const entries = slotsOf(architecture).flatMap((slot): [string, Tensor][] => {
    const tensor = tensors.get(slot.name);
    if (!tensor) return [];
    if (slot.ofExperts && !isFused)
      return matricesIn(architecture, slot).map(({ name, rows }) => [name, rowsOfTensor(tensor, rows)]);
    return [[slot.name, slot.storedShape ? reshapedTensor(tensor, slot.storedShape) : tensor]];
  });
  return new Map(
    entries.map(([name, tensor]) => [storedName(architecture, name).replace(".mlp.", `.${ffn}.`), tensor]),
  );
}
