// Trainers and wrappers each leave their mark on tensor names. They are removed here, once.
import { familyOf } from "../families/families.js";
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import { requireFloats, type StoredEntries } from "./stored-tensor.js";
import type { Tensor } from "./tensor.js";

const TORCH_WRAPPER = /(?<=^|\.)(_orig_mod|module|_checkpoint_wrapped_module|_fsdp_wrapped_module)\./g;
const MODEL_WRAPPER = /(?<=^|\.)(language_model|base_model|pretrained_model)\./g;
const ROOT_PREFIXES = /^(?:(?:model|transformer|gpt_neox)\.){1,8}/;
const BUFFER = /(^|\.)(inv_freq|rotary_emb\.\w+|masked_bias|(attn|attention)\.bias|position_ids|_extra_state)$/;
const OTHER_SENSES = /^((vision|audio)_tower|multi_modal_projector|visual|vision_embedder|embed_(vision|audio))\./;
/** Layers that draft further tokens when a model is served, and TRL's value head. Transformers loads neither. */
const NOT_FOR_SCORES = /^(mtp|v_head)\./;

export function withoutTorchWrappers(storedName: string): string {
  return storedName.replace(TORCH_WRAPPER, "");
}

function canonicalName(storedName: string): string {
  return withoutTorchWrappers(storedName).replace(MODEL_WRAPPER, "").replace(ROOT_PREFIXES, "");
}

/** The weights of the language model among these stored names, as PEFT's own files would name them. */
export function languageModelNames(storedNames: Iterable<string>): string[] {
  return [...storedNames]
    .map((name) => canonicalName(name).replace(/(\.modules_to_save)?\.default(?=\.|$)/, ""))
    .filter((name) => ![BUFFER, NOT_FOR_SCORES, OTHER_SENSES].some((other) => other.test(name)));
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
  let otherCount = 0;
  for (const [storedName, entry] of entries) {
    const name = canonicalName(storedName);
    if (BUFFER.test(name) || NOT_FOR_SCORES.test(name)) continue;
    if (OTHER_SENSES.test(name)) {
      otherCount++;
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
  if (otherCount > 0) {
    reporter.notice(
      `${directory}: only the language model is used; ${otherCount} vision or audio tensors are left out.`,
    );
  }
  if (weights.size === 0) throw new InputError(`${directory} holds weight files with no weights. Save it again.`);
  return weights;
}

/** With the head under its family's own name. */
export function withFamilyNames<Value>(
  weights: Map<string, Value>,
  config: Record<string, unknown>,
): Map<string, Value> {
  const { head, headAlias } = familyOf(config) ?? {};
  if (!headAlias || [...weights.keys()].some((name) => name.startsWith(`${head}.`))) return weights;
  return new Map(
    [...weights].map(([name, value]) => [
      name.startsWith(`${headAlias}.`) ? head + name.slice(headAlias.length) : name,
      value,
    ]),
  );
}
