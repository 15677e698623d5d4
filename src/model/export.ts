// Writes a model as a folder that transformers loads.

import { join } from "node:path";
import { writeWeights } from "../checkpoint/safetensors.js";
import { type Tensor, typeHolding } from "../checkpoint/tensor.js";
import { InputError } from "../support/errors.js";
import { jsonText, writeAtomically } from "../support/files.js";
import { allFinite } from "../support/lists.js";
import type { Progress, Reporter } from "../support/reporter.js";
import { tensorsOfFiles } from "./layout.js";
import { GENERATION_FILE, isTied, type Model, parameterCount } from "./model.js";

const TORCH_TYPES = { F32: "float32", F16: "float16", BF16: "bfloat16" } as const;

/** JSON's `30.0` comes back as `30`, which transformers refuses where it expects a float. */
const WHOLE_FLOAT =
  /("(?:\w+_(?:softcapping|eps|epsilon|dropout|pdrop|theta|factor|range|penalty|coef|noise|beta)|factor|temperature|top_p|beta_fast|beta_slow|logit_scale|mscale\w*)": \d+)(?=,?\n)/g;

/**
 * Keys that call for what an export lacks: Python code, layers that draft tokens, and a file of weights by another name.
 * And the path that its source was loaded from, which an upload would publish.
 */
const LEFT_BEHIND =
  /^(auto_map|custom_pipelines|mtp_\w+|num_nextn_predict_layers|transformers_weights|_?name_or_path)$/;

/** Transformers casts every tensor to the config's type, and only float32 holds a mix without rounding. */
export function torchTypeOf({ tensors }: Model): string {
  return TORCH_TYPES[typeHolding(...tensors.values())];
}

/** Fills a folder with what transformers needs to load the model. Progress counts parameters. */
export async function writeModel(
  model: Model,
  directory: string,
  { progress, fusesExperts }: { progress?: Progress; fusesExperts?: boolean } = {},
): Promise<void> {
  const { architecture } = model;
  await writeWeights(directory, tensorsOfFiles(architecture, model.tensors, fusesExperts), { progress });
  await model.tokenizer.saveTo(directory);
  if (model.generation) await writeAtomically(join(directory, GENERATION_FILE), model.generation.text);
  const dtype = torchTypeOf(model);
  const config = {
    ...Object.fromEntries(Object.entries(model.config).filter(([key]) => !LEFT_BEHIND.test(key))),
    architectures: [architecture.family.className],
    vocab_size: architecture.vocabularySize,
    tie_word_embeddings: isTied(model),
    dtype,
    torch_dtype: dtype,
  };
  await writeAtomically(join(directory, "config.json"), jsonForPython(config));
}

/** As `writeModel`, for users: it shows progress, and refuses weights that are not finite. */
export async function exportModel(model: Model, directory: string, reporter: Reporter): Promise<void> {
  const tensors = new Map([...model.tensors].map(([name, tensor]) => [name, finiteTensor(name, tensor)]));
  const progress = reporter.progress("Writing the model", parameterCount(model));
  await writeModel({ ...model, tensors }, directory, { progress }).finally(() => progress.finish());
}

function finiteTensor(name: string, tensor: Tensor): Tensor {
  const { shift } = tensor;
  const files = new Set([tensor, shift?.start, shift?.to].flatMap((own) => own?.file ?? []));
  const read: Tensor["read"] = async (target, firstElement) => {
    await tensor.read(target, firstElement);
    if (allFinite(target)) return;
    throw new InputError(
      `${[...files].join(" or ")} holds values that are not finite in ${name}, so its training has probably ` +
        "diverged. Nothing was written. Use another checkpoint.",
    );
  };
  return { ...tensor, read };
}

export function jsonForPython(settings: object): string {
  return jsonText(settings).replace(WHOLE_FLOAT, "$1.0");
}
