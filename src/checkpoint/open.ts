import { basename, resolve } from "node:path";
import { resolveModelFolder } from "../huggingface/models.js";
import { InputError } from "../support/errors.js";
import { isRecord, kindOfPath } from "../support/files.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { applyAdapter, isLoraFactor } from "./adapter.js";
import { type AdapterConfig, parseAdapterConfig } from "./adapter-config.js";
import { readWeightFolder, type WeightFolder } from "./layout.js";
import { canonicalWeights } from "./names.js";
import { displayName, repoOfCachePath } from "./series-sources.js";
import type { Tensor } from "./tensor.js";

export interface Checkpoint {
  /** Short, for display. */
  name: string;
  /** The folder or Hub name, as it was given. */
  source: string;
  directory: string;
  /**
   * config.json as it is stored. An adapter has its base's, with `vocab_size` and `tie_word_embeddings`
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

/** Opens a folder or Hub name, reading headers only. `base` is used only if it holds an adapter. */
export async function openCheckpoint(
  source: string,
  { base, reporter = silentReporter }: { base?: Checkpoint; reporter?: Reporter } = {},
): Promise<Checkpoint> {
  return openStacked(source, base, reporter, 0);
}

async function openStacked(
  source: string,
  givenBase: Checkpoint | undefined,
  reporter: Reporter,
  depth: number,
): Promise<Checkpoint> {
  const directory = await resolveModelFolder(source, { reporter });
  const place = { name: displayName(source, directory), source, directory };
  const folder = await readWeightFolder(directory, reporter);
  if (!folder.isAdapter) {
    const tensors = wholeWeights(folder, directory, reporter);
    return { ...place, config: folder.config, configFile: folder.configFile, tensors, adapter: null };
  }

  const settings = parseAdapterConfig(folder.config, folder.configFile);
  const weights = canonicalWeights(folder.entries, directory, reporter);
  if (depth === MAX_STACKED_ADAPTERS) {
    throw new InputError(
      `${settings.file} is in a chain of over ${MAX_STACKED_ADAPTERS} adapters, or is its own base. Name a base model.`,
    );
  }
  if (givenBase) noteOtherBase(settings, givenBase, reporter);
  const base = givenBase ?? (await openRecordedBase(settings, directory, reporter, depth + 1));
  const { config, tensors, changed } = applyAdapter(base, weights, settings, reporter);
  return { ...place, config, configFile: base.configFile, tensors, adapter: { changed } };
}

function wholeWeights(folder: WeightFolder, directory: string, reporter: Reporter): Map<string, Tensor> {
  const { config, configFile, entries } = folder;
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
  return new Map([...weights].map(([name, { tensor }]) => [name, tensor]));
}

async function openRecordedBase(
  settings: AdapterConfig,
  directory: string,
  reporter: Reporter,
  depth: number,
): Promise<Checkpoint> {
  const recorded = settings.base_model_name_or_path;
  if (!recorded) throw new InputError(`${settings.file} does not name its base model. Name it with --base.`);
  let source = settings.revision ? `${recorded}@${settings.revision}` : recorded;
  for (const folder of [resolve(directory, recorded), recorded]) {
    if ((await kindOfPath(folder)) === "folder") source = folder;
  }
  try {
    return await openStacked(source, undefined, reporter, depth);
  } catch (error) {
    if (!(error instanceof InputError) || depth > 1) throw error;
    throw new InputError(
      `${settings.file} names ${recorded} as its base, which cannot be opened; name another with --base. ${error.message}`,
    );
  }
}

/** Paths differ between machines, so only the last part is compared. */
function noteOtherBase(settings: AdapterConfig, base: Checkpoint, reporter: Reporter): void {
  const recorded = settings.base_model_name_or_path;
  const lastPart = (path: string): string => basename(repoOfCachePath(path) ?? resolve(path)).toLowerCase();
  if (recorded && lastPart(recorded) !== lastPart(base.directory)) {
    reporter.notice(`An adapter trained on ${recorded} is applied to ${base.source}. Check that they are one model.`);
  }
}
