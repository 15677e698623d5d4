// LoRA leaves a matrix W as it is, and learns two thin factors whose product is added to it: W + scale·B·A. A model with
// such factors is one more architecture, so the engine and the optimizer treat them as any other tensors.
import { join, resolve } from "node:path";
import { ADAPTER_CONFIG, ADAPTER_WEIGHTS } from "../checkpoint/layout.js";
import { memoryTensor } from "../checkpoint/memory-tensor.js";
import { readSafetensors } from "../checkpoint/safetensors.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { writeSafetensors } from "../checkpoint/write.js";
import { familyOf, textConfigOf } from "../families/families.js";
import { parseModelName } from "../huggingface/repository.js";
import type { LoraSettings } from "../model/architecture.js";
import { type Slot, slotsOf } from "../model/layout.js";
import { type Model, type StoredModel, tensorOf } from "../model/model.js";
import { factorNames } from "../model/sublayers/modules.js";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, writeAtomically } from "../support/files.js";
import { listText, product } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";

/** What PEFT puts before the names of the model that it wraps. */
const PEFT_PREFIX = "base_model.model.";

/** An adapter's files name its base, and its matrices as transformers does in that base. */
export interface AdapterBase {
  /** A Hub name, or an absolute path. */
  name: string;
  revision: string | null;
  /** In place of the family's own. */
  root: string;
}

/** The names of those that take factors. A notice lists the other parts, but for biases and the like. */
export function adaptableMatrices(slots: readonly Slot[], reporter: Reporter): string[] {
  // Routers and experts are no linear layers in transformers, and PEFT stores their factors in another way.
  const takesFactors = ({ matrix, shape, ofExperts }: Slot): boolean =>
    matrix !== null && matrix !== "router" && shape.length === 2 && !ofExperts;
  const partOf = ({ component, localName, matrix, layer, shape, ofExperts }: Slot): string | never[] => {
    if (layer === null || component === "norms") return component;
    if (shape.length === 1) return [];
    return ofExperts ? "experts" : (matrix ?? localName);
  };
  const others = [...new Set(slots.filter((slot) => !takesFactors(slot)).flatMap(partOf))];
  const limit = "LoRA adapts only the layers' linear matrices";
  const names = slots.filter(takesFactors).map(({ name }) => name);
  if (names.length === 0) throw new InputError(`${limit}, and --only names none. Name some, or leave --lora out.`);
  if (others.length > 0) reporter.notice(`${limit}, so these stay as they are: ${listText(others)}.`);
  return names;
}

/** As PEFT starts them: A is uniform within ±1/√inputs and B is zero, so the model at first equals its base. */
export function withFactors(base: Model, lora: LoraSettings, seed: number): Model {
  const fullRank = Math.max(...lora.matrices.map((name) => Math.min(...tensorOf(base, name).shape)));
  if (lora.rank > fullRank) {
    throw new InputError(`--lora is ${lora.rank}, but no chosen matrix has a rank above ${fullRank}. Lower it.`);
  }
  const architecture = { ...base.architecture, lora };
  const shapes = new Map(slotsOf(architecture).map(({ name, shape }) => [name, shape]));
  const tensors = new Map(base.tensors);
  for (const [A, B] of lora.matrices.map(factorNames)) {
    tensors.set(A, initialFactor(shapes.get(A) as number[], [seed, A]));
    tensors.set(B, initialFactor(shapes.get(B) as number[], null));
  }
  return { ...base, architecture, tensors };
}

/** Drawn when it is read, so that a plan holds no memory. Zero without a `purpose` to seed it. */
function initialFactor(shape: number[], purpose: (string | number)[] | null): Tensor {
  const made = (): Tensor => {
    const random = purpose && randomFor("weights", ...purpose);
    const zeros = new Float32Array(product(shape));
    return memoryTensor(random ? zeros.map(() => (2 * random.uniform() - 1) / Math.sqrt(shape[1])) : zeros, shape);
  };
  return {
    shape,
    dtype: "F32",
    file: "the initial factors",
    read: (target, first) => made().read(target, first),
    digest: () => made().digest(),
  };
}

export async function adapterBaseOf({ checkpoint, architecture }: StoredModel): Promise<AdapterBase> {
  const { source, directory, config } = checkpoint;
  const hub = (await kindOfPath(source)) === "folder" ? undefined : parseModelName(source);
  const isWrapped = textConfigOf(config) !== config && !familyOf(config)?.leavesWrapper;
  return {
    name: hub?.name ?? resolve(directory),
    revision: hub && hub.revision !== "main" ? hub.revision : null,
    root: isWrapped ? "model.language_model." : architecture.family.root,
  };
}

/** Fills a folder with what PEFT needs to put the model's factors on `base`. */
export async function writeAdapter(model: Model, base: AdapterBase, directory: string): Promise<void> {
  const { rank, alpha, matrices } = model.architecture.lora as LoraSettings;
  const factors = matrices.flatMap(factorNames).map((name) => [PEFT_PREFIX + base.root + name, tensorOf(model, name)]);
  await writeSafetensors(join(directory, ADAPTER_WEIGHTS), new Map(factors as [string, Tensor][]));
  await model.tokenizer.saveTo(directory);
  const config = {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: base.name,
    revision: base.revision,
    r: rank,
    lora_alpha: alpha,
    fan_in_fan_out: model.architecture.family.transposed ?? false,
    target_modules: matrices.map((name) => base.root + name.replace(/\.weight$/, "")),
  };
  await writeAtomically(join(directory, ADAPTER_CONFIG), jsonText(config));
}

/** Those that `writeAdapter` wrote, unmerged, under the model's names. Their base is not opened, so it may have moved. */
export async function readFactors(directory: string, { root }: AdapterBase): Promise<Map<string, Tensor>> {
  const stored = await readSafetensors(join(directory, ADAPTER_WEIGHTS));
  return new Map([...stored].map(([name, tensor]) => [name.replace(PEFT_PREFIX + root, ""), tensor]));
}
