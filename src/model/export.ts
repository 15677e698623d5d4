import { join } from "node:path";
import { writeWeights } from "../checkpoint/write.js";
import { writeAtomically } from "../support/files.js";
import type { Progress } from "../support/reporter.js";
import { storedName } from "./layout.js";
import { isTied, type Model } from "./model.js";

const TORCH_TYPES = { F32: "float32", F16: "float16", BF16: "bfloat16" } as const;

/** JSON's `30.0` comes back as `30`, which transformers refuses where it expects a float. */
const WHOLE_FLOAT =
  /("(?:\w+_(?:softcapping|eps|epsilon|dropout|pdrop|theta|factor|range)|factor|beta_fast|beta_slow)": \d+)(?=,?\n)/g;

/** Fills a folder with what transformers needs to load the model. Progress counts parameters. */
export async function writeModel(model: Model, directory: string, progress?: Progress): Promise<void> {
  const { architecture } = model;
  const tensors = new Map([...model.tensors].map(([name, tensor]) => [storedName(architecture, name), tensor]));
  await writeWeights(directory, tensors, { progress });
  await model.tokenizer.saveTo(directory);
  // Transformers casts every tensor to the config's type, and only float32 holds a mix without rounding.
  const types = new Set([...tensors.values()].map((tensor) => tensor.dtype));
  const dtype = TORCH_TYPES[types.size === 1 ? [...types][0] : "F32"];
  const config = {
    ...model.config,
    architectures: [architecture.family.className],
    vocab_size: architecture.vocabularySize,
    tie_word_embeddings: isTied(model),
    dtype,
    torch_dtype: dtype,
  };
  await writeAtomically(
    join(directory, "config.json"),
    `${JSON.stringify(config, null, 2).replace(WHOLE_FLOAT, "$1.0")}\n`,
  );
}
