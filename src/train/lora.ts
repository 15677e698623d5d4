// LoRA leaves a matrix W as it is, and learns two thin factors whose product is added to it: W + scale·B·A. A model with
// such factors is one more architecture, so the engine and the optimizer treat them as any other tensors.
import { realpath } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { Span } from "../backend/backend.js";
import { readSafetensors, writeSafetensors } from "../checkpoint/safetensors.js";
import { rowsOfTensor, splicedTensor, type Tensor, tensorFrom } from "../checkpoint/tensor.js";
import { recordBaseDigest } from "../checkpoint/training-run.js";
import { familyOf, textConfigOf } from "../families/families.js";
import { ADAPTER_CONFIG, ADAPTER_WEIGHTS } from "../huggingface/model-files.js";
import { parseModelName, type Repository, snapshotAt } from "../huggingface/repository.js";
import { cachedCommit } from "../huggingface/snapshot.js";
import type { LoraSettings } from "../model/architecture.js";
import { headName, holdsTokens, type Slot, slotsOf } from "../model/layout.js";
import { type Model, modelDigest, type StoredModel, tensorOf } from "../model/model.js";
import { factorNames } from "../model/sublayers/sublayer.js";
import { InputError } from "../support/errors.js";
import { jsonText, kindOfPath, writeAtomically } from "../support/files.js";
import { listText, range } from "../support/lists.js";
import { randomFor } from "../support/random.js";
import type { Reporter } from "../support/reporter.js";

/** What PEFT puts before the names of the model that it wraps. */
const PEFT_PREFIX = "base_model.model.";
const TRAINED_ROWS = ".token_adapter.trainable_tokens_delta";

/** An adapter's files name its base, and its matrices as transformers does in that base. */
export interface AdapterBase {
  /** A Hub name, or an absolute path. */
  name: string;
  revision: string | null;
  /**
   * In place of the family's own. Some multimodal models also load as their text model alone. No one name serves both
   * ways, and a reader that finds none of its own runs the base. So each tensor is stored under both roots.
   */
  roots: string[];
  digest(): Promise<string>;
}

/** The same rows of some tensors that have one for each token: the embeddings and the head. */
export interface TrainedRows {
  tables: string[];
  rows: Span;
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
  const read = async (target: Float32Array, first: number): Promise<void> => {
    const random = purpose && randomFor("weights", ...purpose);
    for (let at = 0; at < first; at++) random?.uniform();
    target.set(target.map(() => (random ? (2 * random.uniform() - 1) / Math.sqrt(shape[1]) : 0)));
  };
  return tensorFrom({ shape, dtype: "F32", file: "the initial factors", read });
}

export async function adapterBaseOf(base: StoredModel): Promise<AdapterBase> {
  const { source, directory, config } = base.checkpoint;
  const hub = (await kindOfPath(source)) === "folder" ? await cachedAs(directory) : parseModelName(source);
  const isWrapped = textConfigOf(config) !== config;
  const loadsAlone = !isWrapped || familyOf(config)?.leavesWrapper;
  return {
    name: hub?.name ?? resolve(directory),
    revision: hub && hub.revision !== "main" ? hub.revision : null,
    roots: [...(loadsAlone ? [base.architecture.family.root] : []), ...(isWrapped ? ["model.language_model."] : [])],
    digest: () => modelDigest(base),
  };
}

/** A path into the user's own Hub cache has a public name, by which the same folder is found again. */
async function cachedAs(folder: string): Promise<Repository | undefined> {
  const hub = snapshotAt(await realpath(folder));
  return hub && (await cachedCommit(hub)) ? hub : undefined;
}

/** The path in transformers of the module that holds a tensor. */
function moduleOf({ architecture, config }: Model, root: string, name: string): string {
  const module = name.replace(/\.weight$/, "");
  return name === headName(architecture) ? (familyOf(config)?.headAlias ?? module) : root + module;
}

/** Where an adapter's file has a factor, or a table's trained rows. */
function keyOf(model: Model, root: string, name: string): string {
  return (
    PEFT_PREFIX + (holdsTokens(model.architecture, name) ? moduleOf(model, root, name) + TRAINED_ROWS : root + name)
  );
}

/** Fills a folder with what PEFT needs to put the model's factors and trained rows on `base`. */
export async function writeAdapter(
  model: Model,
  base: AdapterBase,
  directory: string,
  trained?: TrainedRows,
): Promise<void> {
  const { rank, alpha, matrices } = model.architecture.lora as LoraSettings;
  const tensors = [
    ...matrices.flatMap(factorNames).map((name) => [name, tensorOf(model, name)] as const),
    ...(trained?.tables.map((name) => [name, rowsOfTensor(tensorOf(model, name), trained.rows)] as const) ?? []),
  ];
  const stored = base.roots.flatMap((root) =>
    tensors.map(([name, tensor]) => [keyOf(model, root, name), tensor] as const),
  );
  await writeSafetensors(join(directory, ADAPTER_WEIGHTS), new Map(stored));
  await model.tokenizer.saveTo(directory);
  await recordBaseDigest(directory, await base.digest());
  // PEFT matches the ends of paths.
  const listed = (name: string): string => moduleOf(model, base.roots.length === 1 ? base.roots[0] : "", name);
  const ids = trained && range(trained.rows.end).slice(trained.rows.start);
  const config = {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: base.name,
    revision: base.revision,
    r: rank,
    lora_alpha: alpha,
    fan_in_fan_out: model.architecture.family.transposed ?? false,
    target_modules: matrices.map(listed),
    trainable_token_indices: trained && Object.fromEntries(trained.tables.map((name) => [listed(name), ids])),
  };
  await writeAtomically(join(directory, ADAPTER_CONFIG), jsonText(config));
}

/** What `writeAdapter` wrote, as tensors of `start`. The adapter's base is not opened, so it may have moved. */
export async function readLearned(
  directory: string,
  start: Model,
  { roots: [root] }: AdapterBase,
  rows?: Span,
): Promise<Map<string, Tensor>> {
  const stored = await readSafetensors(join(directory, ADAPTER_WEIGHTS));
  const learned = new Map<string, Tensor>();
  for (const [name, original] of start.tensors) {
    const tensor = stored.get(keyOf(start, root, name));
    if (!tensor) continue;
    if (!rows || !holdsTokens(start.architecture, name)) learned.set(name, tensor);
    else if (String(tensor.shape) === String(original.shape.with(0, rows.end - rows.start)))
      learned.set(name, splicedTensor(original, tensor, [{ baseRow: 0, row: rows.start, count: tensor.shape[0] }]));
  }
  return learned;
}
