// Opens a checkpoint, and finds which model an adapter belongs to. Where the files do not say, samples of the weights
// decide, so no model is read whole.
import { basename, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { familyOf } from "../families/families.js";
import { ADAPTER_CONFIG, MODEL_CONFIG } from "../huggingface/model-files.js";
import { cachedModelFolder, resolveModelFolder } from "../huggingface/models.js";
import { repoOfCachePath } from "../huggingface/repository.js";
import { InputError } from "../support/errors.js";
import { isRecord, kindOfPath, readJsonIfPresent } from "../support/files.js";
import { listText, product } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { type AdapterConfig, applyAdapter, isLoraFactor, parseAdapterConfig } from "./adapter.js";
import { displayName, readWeightFolder, type WeightFolder } from "./layout.js";
import { canonicalWeights, withFamilyNames } from "./names.js";
import type { Tensor } from "./tensor.js";
import { recordedBaseDigest } from "./training-run.js";

export interface Checkpoint {
  /** Short, for display. */
  name: string;
  /** The folder or Hub name, as it was given. */
  source: string;
  directory: string;
  /**
   * config.json as it is stored. An adapter has its own or else its base's, with `vocab_size` and `tie_word_embeddings`
   * put right if it resizes the embeddings or parts them from the head.
   */
  config: Record<string, unknown>;
  configFile: string;
  /** By canonical name, such as `layers.0.self_attn.q_proj.weight`: no wrappers, no root prefix, no buffers. */
  tensors: Map<string, Tensor>;
  /** `changed` names the tensors that the adapter updates or replaces. */
  adapter: { changed: string[] } | null;
}

const MAX_STACKED_ADAPTERS = 8;
const BOOKKEEPING =
  /^(_|transformers_version|(torch_)?dtype|use_cache|architectures|quantization_config|unsloth|pad_token)/;

interface Context {
  /** Serves an adapter, and weights without a config. */
  base?: Checkpoint;
  reporter: Reporter;
  /** What our own adapters record of their base. Without it they are taken as any other. */
  digestOf?(base: Checkpoint): Promise<string>;
  /** How many adapters lie on top of it. */
  depth: number;
}

/** Opens a folder or Hub name, reading little but headers. */
export async function openCheckpoint(source: string, options: Partial<Context> = {}): Promise<Checkpoint> {
  const { base: givenBase, reporter = silentReporter, depth = 0 } = options;
  const given = await resolveModelFolder(source, { reporter });
  const { directory, whole, adapter } = await readWeightFolder(given, reporter);
  const place = { name: displayName(source, given), source, directory };
  const stored = whole && { ...place, ...wholeModel(whole, directory, givenBase, reporter), adapter: null };
  if (!adapter) return stored as Checkpoint;

  const settings = parseAdapterConfig(adapter.config, join(directory, ADAPTER_CONFIG));
  if (depth === MAX_STACKED_ADAPTERS) {
    throw new InputError(
      `${settings.file} is in a chain of over ${MAX_STACKED_ADAPTERS} adapters, or is its own base. Name a base model.`,
    );
  }
  const weights = canonicalWeights(adapter.entries, directory, reporter);
  const base = await checkedBaseOf(settings, directory, { ...options, reporter, depth: depth + 1 });
  const config = await configOfTraining(directory, base, reporter);
  const { changed, ...merged } = applyAdapter(
    { ...base, config },
    withFamilyNames(weights, base.config),
    settings,
    reporter,
  );
  if (stored && (await holdsMerged(stored, base, merged, changed))) {
    reporter.notice("A model that lies beside its adapter already has it merged, and is read alone.");
    return { ...stored, adapter: { changed } };
  }
  return { ...place, ...merged, configFile: base.configFile, adapter: { changed } };
}

function wholeModel(
  { config: own, entries }: NonNullable<WeightFolder["whole"]>,
  directory: string,
  base: Checkpoint | undefined,
  reporter: Reporter,
): Pick<Checkpoint, "config" | "configFile" | "tensors"> {
  const ownFile = join(directory, MODEL_CONFIG);
  const described = own ? { config: own, configFile: ownFile } : base;
  if (!described)
    throw new InputError(`${ownFile} is missing. Copy the base model's there, or name that model with --base.`);
  const { config, configFile } = described;
  if (!own) reporter.notice(`A checkpoint without a config.json uses the base model's, ${configFile}.`);
  const quantization =
    config.quantization_config ?? (isRecord(config.text_config) && config.text_config.quantization_config);
  if (quantization) {
    const method = isRecord(quantization) && quantization.quant_method;
    throw new InputError(
      `${configFile} has a quantization_config${typeof method === "string" ? ` (${method})` : ""}. ` +
        "Quantised weights cannot be studied: use the checkpoint from before quantisation.",
    );
  }
  const weights = canonicalWeights(entries, directory, reporter);
  const factor = [...weights.values()].find(({ storedName }) => isLoraFactor(storedName));
  if (factor) {
    throw new InputError(
      `${factor.tensor.file} holds an adapter that is not merged (${factor.storedName}) among the model's weights. ` +
        "Save it with PEFT's save_pretrained, or after merge_and_unload.",
    );
  }
  const tensors = new Map([...weights].map(([name, { tensor }]) => [name, tensor]));
  return { config, configFile, tensors: withFamilyNames(tensors, config) };
}

async function checkedBaseOf(settings: AdapterConfig, directory: string, context: Context): Promise<Checkpoint> {
  const { base: given, digestOf } = context;
  const recorded = await recordedBaseDigest(directory);
  if (!recorded || !digestOf) return baseOf(settings, directory, context);
  if (given && (await digestOf(given)) === recorded.digest) return given;
  const named = await baseOf(settings, directory, { ...context, base: undefined }).catch((error) => {
    if (given && error instanceof InputError) return given;
    throw error;
  });
  if ((await digestOf(named)) !== recorded.digest) {
    const tried = [...new Set([named.source, given?.source ?? named.source])].join(" or ");
    throw new InputError(
      `The adapter in ${directory} was trained on other weights or another config than ${tried} now has, as ` +
        `${recorded.file} shows. Give an unchanged copy of ${settings.base_model_name_or_path} with --base. To put it ` +
        `on another model on purpose, copy it to a folder of its own, without ${basename(recorded.file)}.`,
    );
  }
  if (given)
    context.reporter.notice(
      `An adapter is merged into its own base, ${named.source}, which differs from ${given.source}.`,
    );
  return named;
}

/** A second stage is trained on the first one's merged model. So a recorded base that is on disk counts above a given one. */
async function baseOf(settings: AdapterConfig, directory: string, context: Context): Promise<Checkpoint> {
  const { base: given, reporter, digestOf, depth } = context;
  const recorded = settings.base_model_name_or_path;
  if (!recorded) {
    if (given) return given;
    throw new InputError(`${settings.file} does not name its base model. Name it with --base.`);
  }
  const name = settings.revision ? `${recorded}@${settings.revision}` : recorded;
  let folder: string | undefined;
  for (const place of [recorded, ...[".", "..", "../.."].map((above) => resolve(directory, above, recorded))]) {
    if ((await kindOfPath(place)) === "folder") folder ??= place;
  }
  if (!given) {
    return openCheckpoint(folder ?? name, context).catch((error) => {
      if (!(error instanceof InputError) || depth > 1) throw error;
      throw new InputError(
        `${settings.file} names ${recorded} as its base, which cannot be opened; name another with --base. ${error.message}`,
      );
    });
  }
  const onDisk = folder ?? (await cachedModelFolder(name).catch(() => undefined));
  const own = onDisk && (await openCheckpoint(onDisk, { digestOf, depth }).catch(() => undefined));
  if (own && !(await haveSameWeights(own, given))) {
    reporter.notice(
      `An adapter is merged into its own base, ${recorded}, whose weights are not those of ${given.source}.`,
    );
    return own;
  }
  // Paths differ between machines, so only the last part is compared.
  const lastPart = (path: string): string => basename(repoOfCachePath(path) ?? resolve(path)).toLowerCase();
  if (!own && lastPart(recorded) !== lastPart(given.directory)) {
    reporter.notice(`An adapter trained on ${recorded} is applied to ${given.source}. Check that they are one model.`);
  }
  return given;
}

/** Scripts that stretch the context save the changed config beside the adapter, where PEFT does not look. */
async function configOfTraining(
  directory: string,
  base: Checkpoint,
  reporter: Reporter,
): Promise<Checkpoint["config"]> {
  const file = join(directory, MODEL_CONFIG);
  // Training on a quantised base does not make the given one so.
  const { quantization_config: _, ...own } = await readJsonIfPresent(file);
  const others = Object.keys(own).filter(
    (key) => !BOOKKEEPING.test(key) && !isDeepStrictEqual(own[key] ?? null, base.config[key] ?? null),
  );
  if (others.length === 0) return base.config;
  if (familyOf(own) !== familyOf(base.config)) {
    throw new InputError(
      `${file} lies beside an adapter, but does not describe a model of the kind of its base, ${base.source}. Give the ` +
        "model that it was trained on with --base, or move that file out of the folder.",
    );
  }
  reporter.notice(
    `The config.json beside an adapter is used, which PEFT alone would not do. It differs from its base's in ${listText(others)}.`,
  );
  return own;
}

const SAMPLED_VALUES = 2048;
const BFLOAT16_ROUNDING = 2 ** -7;

/** Its first and last values. Training moves nearly all of a tensor, or only its new rows. */
async function sampleOf(tensor: Tensor): Promise<Float32Array> {
  const size = product(tensor.shape);
  const count = Math.min(size, SAMPLED_VALUES);
  const values = new Float32Array(2 * count);
  await tensor.read(values.subarray(0, count));
  await tensor.read(values.subarray(count), size - count);
  return values;
}

/** As a share of the second one's size. Infinity for another shape. */
async function distance(first: Tensor | undefined, second: Tensor | undefined): Promise<number> {
  if (!first || !second || String(first.shape) !== String(second.shape)) return Infinity;
  const [own, other] = await Promise.all([first, second].map(sampleOf));
  const gap = Math.hypot(...own.map((value, at) => value - other[at]));
  return gap && gap / Math.hypot(...other);
}

async function haveSameWeights(first: Checkpoint, second: Checkpoint): Promise<boolean> {
  if (resolve(first.directory) === resolve(second.directory)) return true;
  for (const [name, tensor] of first.tensors) {
    if (second.tensors.has(name) && (await distance(tensor, second.tensors.get(name))) !== 0) return false;
  }
  return true;
}

/** Whether a model beside an adapter is its merged result, as from torchtune. If not, it must be a copy of the base. */
async function holdsMerged(
  stored: Checkpoint,
  base: Checkpoint,
  merged: Pick<Checkpoint, "tensors">,
  changed: string[],
): Promise<boolean> {
  if (await haveSameWeights(stored, base)) return false;
  for (const name of changed.filter((own) => stored.tensors.has(own))) {
    if ((await distance(stored.tensors.get(name), merged.tensors.get(name))) < BFLOAT16_ROUNDING) continue;
    throw new InputError(
      `${stored.directory} holds both a whole model and an adapter, and the model is neither ${base.source} nor that with ` +
        "the adapter merged. Move one of them to a folder of its own.",
    );
  }
  return true;
}
