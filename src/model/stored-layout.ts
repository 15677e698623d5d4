// Between the tensors of files and those of a model's slots. A slot has one axis or two, and one of experts holds them all,
// whether the files have a tensor for each expert or fuse them.

import type { Span } from "../backend/backend.js";
import { reshapedTensor, rowsOfTensor, stackedTensor } from "../checkpoint/derived-tensors.js";
import type { Checkpoint } from "../checkpoint/open.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { InputError } from "../support/errors.js";
import { range } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { layerPrefix, type Slot, slotsOf, storedName } from "./layout.js";
import { EXPERT_INPUTS, EXPERT_OUTPUTS, expertMatrices, expertSettingsOf } from "./sublayers/experts.js";

/** Files may hold these for a layer that borrows its keys and values, and transformers passes over them. */
const UNUSED_BY_BORROWERS = ["k_proj.weight", "v_proj.weight", "k_norm.weight"].map((name) => `self_attn.${name}`);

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
      for (const name of UNUSED_BY_BORROWERS) left.delete(layerPrefix(architecture, layer) + name);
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
