// Trainers and wrappers each leave their mark on tensor names. They are removed here, once.
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import { requireFloats, type StoredEntries } from "./stored-tensor.js";
import type { Tensor } from "./tensor.js";

const TORCH_WRAPPER = /(?<=^|\.)(_orig_mod|module|_checkpoint_wrapped_module|_fsdp_wrapped_module)\./g;
const MODEL_WRAPPER = /(?<=^|\.)(language_model|base_model)\./g;
const ROOT_PREFIXES = /^(?:(?:model|transformer|gpt_neox)\.){1,8}/;
const BUFFER = /(^|\.)(inv_freq|rotary_emb\.\w+|masked_bias|(attn|attention)\.bias|position_ids|_extra_state)$/;
const VISION = /^(vision_tower|multi_modal_projector)\./;

export function withoutTorchWrappers(storedName: string): string {
  return storedName.replace(TORCH_WRAPPER, "");
}

function canonicalName(storedName: string): string {
  return withoutTorchWrappers(storedName).replace(MODEL_WRAPPER, "").replace(ROOT_PREFIXES, "");
}

export interface NamedWeight {
  storedName: string;
  tensor: Tensor;
}

/** The language model's weights by canonical name, without buffers. */
export function canonicalWeights(
  entries: StoredEntries,
  directory: string,
  reporter: Reporter,
): Map<string, NamedWeight> {
  const weights = new Map<string, NamedWeight>();
  let visionCount = 0;
  for (const [storedName, entry] of entries) {
    const name = canonicalName(storedName);
    if (BUFFER.test(name)) continue;
    if (VISION.test(name)) {
      visionCount++;
      continue;
    }
    const other = weights.get(name);
    if (other) {
      throw new InputError(
        `${entry.file} holds ${storedName}, and ${other.tensor.file} holds ${other.storedName}: both mean ${name}. ` +
          "Save the checkpoint with one copy of the model.",
      );
    }
    const tensor = requireFloats(storedName, entry);
    if (tensor.shape.includes(0) || /(^|\.)_?flat_param/.test(name)) {
      throw new InputError(
        `${tensor.file} holds ${storedName} with shape [${tensor.shape}]: one process's share of a ZeRO-3 or FSDP ` +
          "model, not whole weights. Gather them with zero_to_fp32.py, or save a full state dictionary.",
      );
    }
    weights.set(name, { storedName, tensor });
  }
  if (visionCount > 0) {
    reporter.notice(`${directory}: only the language model is used; ${visionCount} vision tensors are left out.`);
  }
  if (weights.size === 0) throw new InputError(`${directory} holds weight files with no weights. Save it again.`);
  return weights;
}

/** Transformers 5.13 and later call GPT-NeoX's head what they call every other. */
export function withFamilyNames<Value>(weights: Map<string, Value>, modelType: unknown): Map<string, Value> {
  if (modelType !== "gpt_neox") return weights;
  const isOld = [...weights.keys()].some((name) => name.startsWith("embed_out."));
  return isOld
    ? weights
    : new Map([...weights].map(([name, value]) => [name.replace(/^lm_head\./, "embed_out."), value]));
}
