// Which files of a folder hold its weights, and what is wrong when none do.
import { readdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import {
  ADAPTER_CONFIG,
  ADAPTER_WEIGHTS,
  chooseWeights,
  MODEL_CONFIG,
  shardsInIndex,
  TRAINED_BESIDE_ADAPTER,
} from "../huggingface/model-files.js";
import { COMMIT_PATTERN, repoOfCachePath } from "../huggingface/repository.js";
import { codeOf, InputError } from "../support/errors.js";
import { readJsonObject } from "../support/files.js";
import { listText } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { languageModelNames } from "./names.js";
import { readSafetensorsEntries } from "./safetensors.js";
import { inspectFile } from "./stored-file.js";
import type { StoredEntries } from "./stored-tensor.js";
import type { Tensor } from "./tensor.js";
import { readTorchEntries } from "./torch-file.js";

/** What accelerate calls a whole state dictionary gathered from FSDP. */
const GATHERED_FILE = "pytorch_model_fsdp.bin";
const SHARD = /^(pytorch_)?model-\d+-of-\d+\.(safetensors|bin)$/;

const OTHER_LAYOUTS: [sign: RegExp, explanation: string][] = [
  [SHARD, "a shard with no index. Wait until the checkpoint is written, or copy its .index.json file"],
  [
    /^global_step\d+$|^zero_to_fp32\.py$|zero_pp_rank.*\.pt$/,
    "part of a DeepSpeed ZeRO checkpoint. Gather the weights with its zero_to_fp32.py",
  ],
  [
    /^pytorch_model_fsdp_|\.distcp$/,
    'part of a sharded FSDP checkpoint. Gather the weights with "accelerate merge-weights"',
  ],
  [/^mp_rank_\d+/, "part of a Megatron checkpoint. Convert it to Hugging Face's format with that trainer's script"],
  [/\.gguf$/, "a GGUF file. Use the Hugging Face checkpoint that it was made from"],
  [
    /\.(safetensors|pth|ckpt|h5|msgpack|onnx)$/,
    "which is not a name that is read. Save the model with save_pretrained",
  ],
];

/** Files that trainers save beside an adapter and that hold no weights of the model. */
const TRAINERS_OWN =
  /^(optimizer|scheduler|scaler|rng_state|training_args|random_states|recipe_state|adapter_|sampler|dl_state|data_?loader|custom_checkpoint)/;
const WEIGHT_FILE = /\.(safetensors|bin|pt|pth)$/;
const STEP_FOLDER = /^(checkpoint|ckpt|(global_?)?step|iter|ba|epoch)[-_]?\d/i;

export interface WeightFolder {
  /** The folder that was given, or the one below it that holds its weights. */
  directory: string;
  /** Without `config` where the folder has none. */
  whole?: { config?: Record<string, unknown>; entries: StoredEntries };
  adapter?: { config: Record<string, unknown>; entries: StoredEntries };
}

export async function listFolder(directory: string): Promise<string[]> {
  try {
    return (await readdir(directory)).sort();
  } catch (error) {
    throw new InputError(`${directory} cannot be read as a folder (${codeOf(error)}). Check its path and permissions.`);
  }
}

/** Whether a folder with these names in it holds weights, whole or not. */
export function holdsWeights(names: readonly string[]): boolean {
  return weightFilesAmong(names).length > 0 || names.some((name) => SHARD.test(name));
}

/** The best form of the whole model and the best form of an adapter, where there is one. */
function weightFilesAmong(names: readonly string[]): string[] {
  const chosen = chooseWeights((name) => names.includes(name));
  return chosen.length === 0 && names.includes(GATHERED_FILE) ? [GATHERED_FILE] : chosen;
}

/** Some trainers save a step's model one folder down, as in `checkpoint-900/pt_lora_model`. */
export async function folderOfWeights(given: string): Promise<string> {
  const names = await listFolder(given);
  if (holdsWeights(names)) return given;
  const below: string[] = [];
  for (const name of names.filter((own) => !own.startsWith(".") && !STEP_FOLDER.test(own))) {
    if (holdsWeights(await readdir(join(given, name)).catch(() => []))) below.push(name);
  }
  if (below.length < 2) return below.length === 0 ? given : join(given, below[0]);
  throw new InputError(
    `${given} has no weights of its own, but several models: ${listText(below.slice(0, 5))}. Name one of them.`,
  );
}

/** Reads the settings and every header, so that a missing or cut file is found before any work. */
export async function readWeightFolder(given: string, reporter: Reporter): Promise<WeightFolder> {
  const directory = await folderOfWeights(given);
  if (directory !== given)
    reporter.notice(`A folder without weights stands for the model in its ${basename(directory)}/.`);
  const names = await listFolder(directory);
  const weightFiles = weightFilesAmong(names);
  const adapterFile = weightFiles.find((name) => name.startsWith("adapter"));
  const hasConfig = names.includes(MODEL_CONFIG);
  const modelFile = weightFiles.find((name) => name !== adapterFile && (hasConfig || !adapterFile));
  if (!modelFile && !adapterFile) throw noWeights(directory, names);
  const folder: WeightFolder = { directory };
  if (modelFile) {
    const config = hasConfig ? await readJsonObject(join(directory, MODEL_CONFIG)) : undefined;
    folder.whole = { config, entries: await readWholeModel(directory, names, modelFile, reporter) };
  }
  if (adapterFile) {
    const config = await readJsonObject(join(directory, ADAPTER_CONFIG));
    const entries = await withoutTwins(await readWeightFile(join(directory, adapterFile)));
    const others = modelFile ? [] : names.filter((name) => WEIGHT_FILE.test(name) && !TRAINERS_OWN.test(name));
    for (const name of others) {
      if (TRAINED_BESIDE_ADAPTER.includes(name)) {
        for (const entry of await readWeightFile(join(directory, name))) entries.set(...entry);
        reporter.notice(`The file ${name} beside an adapter is applied with it, which PEFT alone would not do.`);
      } else await requireNothingNew(join(directory, name), entries);
    }
    folder.adapter = { config, entries };
  }
  return folder;
}

/** An adapter may hold each tensor under two names, for the text model alone and within its multimodal wrapper. */
async function withoutTwins(entries: StoredEntries): Promise<StoredEntries> {
  for (const [name, entry] of entries) {
    const twin = entries.get(name.replace(".language_model.", "."));
    if (!twin || twin === entry || !("digest" in twin && "digest" in entry)) continue;
    if ((await twin.digest()) === (await entry.digest())) entries.delete(name);
  }
  return entries;
}

/** A trainer's copy of the adapter, or a value head, may lie beside it. Other weights would be left out of the scores. */
async function requireNothingNew(path: string, adapter: StoredEntries): Promise<void> {
  const held = new Set(languageModelNames(adapter.keys()));
  const entries = await readWeightFile(path).catch(() => undefined);
  const stranger = entries ? languageModelNames(entries.keys()).find((name) => !held.has(name)) : "trained weights";
  if (stranger === undefined) return;
  throw new InputError(
    `${path} lies beside an adapter, and ${entries ? "holds" : "may hold"} ${stranger}, which the adapter lacks. If it ` +
      `holds trained tensors by the model's names, save them with torch.save as ${TRAINED_BESIDE_ADAPTER[0]}, which is ` +
      "applied. Then, or if it holds none, move it out of the folder.",
  );
}

async function readWholeModel(
  directory: string,
  names: string[],
  best: string,
  reporter: Reporter,
): Promise<StoredEntries> {
  const single = best.replace(".index.json", "");
  const shards = best === single ? undefined : await shardsInIndex(directory, best, (name) => names.includes(name));
  const weightFile = shards ? best : single;
  const entries = shards
    ? await readShards(directory, names, shards, reporter)
    : await readWeightFile(join(directory, single));
  const isSameFormat = (name: string): boolean => name.includes(".safetensors") === weightFile.includes(".safetensors");
  const isUsed = (name: string): boolean => name === weightFile || shards?.has(name) === true;
  const strays = names.filter(
    (name) => holdsWeights([name]) && isSameFormat(name) && !isUsed(name) && !name.startsWith("adapter"),
  );
  if (strays.length > 0) {
    const warning = strays.includes(single) ? ` Transformers would load ${single}.` : "";
    reporter.notice(
      `${directory}: the weights follow ${weightFile}; ignored as stray: ${strays.join(", ")}.${warning}`,
    );
  }
  return entries;
}

async function readWeightFile(path: string): Promise<StoredEntries> {
  const file = await inspectFile(path);
  return path.endsWith(".safetensors") ? readSafetensorsEntries(file) : readTorchEntries(file);
}

async function readShards(
  directory: string,
  names: readonly string[],
  shards: Map<string, string[]>,
  reporter: Reporter,
): Promise<StoredEntries> {
  const missing = [...shards.keys()].filter((shard) => !names.includes(shard));
  if (missing.length > 0) {
    throw new InputError(
      `${join(directory, missing[0])} is missing (${missing.length} of the index's ${shards.size} shards absent). ` +
        "Wait until the checkpoint is written, or copy it again.",
    );
  }
  const entries: StoredEntries = new Map();
  const listed = new Set([...shards.values()].flat());
  for (const [shard, tensorNames] of shards) {
    const path = join(directory, shard);
    const stored = await readWeightFile(path);
    const lacking = tensorNames.find((name) => !stored.has(name));
    if (lacking !== undefined) {
      throw new InputError(`${path} lacks ${lacking}, which the index puts there. Copy all the files of one save.`);
    }
    // As transformers does, whatever else a shard holds is read too.
    const unlisted = [...stored.keys()].filter((name) => !listed.has(name) && !entries.has(name));
    for (const name of [...tensorNames, ...unlisted]) {
      entries.set(name, stored.get(name) as Tensor);
      stored.delete(name);
    }
    const [example] = stored.keys();
    if (stored.size > 0) {
      reporter.notice(
        `${path}: ignored ${stored.size} tensor(s) that are read from another shard, such as ${example}.`,
      );
    }
  }
  return entries;
}

function noWeights(directory: string, names: readonly string[]): InputError {
  for (const [sign, explanation] of OTHER_LAYOUTS) {
    const found = names.find((name) => sign.test(name));
    if (found) return new InputError(`${directory} has no whole weights. It holds ${found}, ${explanation}.`);
  }
  const checkpoint = names.find((name) => /^checkpoint-\d+$/.test(name));
  const expected = names.includes(ADAPTER_CONFIG) ? ADAPTER_WEIGHTS : "model.safetensors or pytorch_model.bin";
  const remedy = checkpoint
    ? `Name one of its checkpoints, such as ${join(directory, checkpoint)}`
    : "Check the path, or wait until the checkpoint is written";
  return new InputError(`${directory} has no weights: ${expected} is missing. ${remedy}.`);
}

/** A Hub name as it was given, or a folder's own name. `directory` is where `source` led. */
export function displayName(source: string, directory: string): string {
  if (resolve(source) !== resolve(directory)) return source;
  const repo = repoOfCachePath(directory);
  const name = basename(resolve(directory));
  return repo ? `${repo}@${COMMIT_PATTERN.test(name) ? name.slice(0, 7) : name}` : name;
}
