// A base model with a PEFT adapter applied: the model as it ran in training. Settings of adapter_config.json under
// which a plain merge would be wrong are refused.
import { runInNewContext } from "node:vm";
import { z } from "zod";
import { familyOf } from "../families/families.js";
import { InputError, messageOf } from "../support/errors.js";
import { isRecord, parseWith } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { expertsLoraTensor, holdAsTransformers, loraTensor, parameterOf, rescaledTensor } from "./lora.js";
import { type NamedWeight, withFamilyNames, withoutTorchWrappers } from "./names.js";
import { splicedTensor, type Tensor } from "./tensor.js";

const PATTERN_TIME_LIMIT_MS = 2000;

const UNSUPPORTED_SETTINGS: Record<string, string> = {
  use_qalora: "QA-LoRA",
  use_bdlora: "block-diagonal LoRA",
  lora_bias: "LoRA with a bias of its own",
  alora_invocation_tokens: "activated LoRA",
  arrow_config: "Arrow routing",
  kasa_config: "KaSA",
  monteclora_config: "MonteCLoRA",
  layer_replication: "layer replication",
};

/** The others (PiSSA, OLoRA, CorDA, LoftQ and so on) change the base's weights before training starts. */
const PLAIN_INITIALISATIONS: unknown[] = [undefined, true, false, "gaussian", "eva", "orthogonal", "mica", "nora"];

const tokenList = z.array(z.int().min(0));

const adapterSchema = z.object({
  r: z.int().positive(),
  lora_alpha: z.number().default(8),
  use_rslora: z.boolean().nullish(),
  rank_pattern: z.record(z.string(), z.int().positive()).nullish(),
  alpha_pattern: z.record(z.string(), z.number()).nullish(),
  use_dora: z.boolean().nullish(),
  trainable_token_indices: z.union([tokenList, z.record(z.string(), tokenList)]).nullish(),
  target_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  target_parameters: z.array(z.string()).nullish(),
  exclude_modules: z.unknown().optional(),
  layers_to_transform: z.unknown().optional(),
  modules_to_save: z.array(z.string()).nullish(),
  ensure_weight_tying: z.boolean().nullish(),
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
});

export type AdapterConfig = z.infer<typeof adapterSchema> & { file: string };

export function parseAdapterConfig(raw: Record<string, unknown>, file: string): AdapterConfig {
  const refuse = (kind: string): never => {
    throw new InputError(
      `${file} describes ${kind}; only LoRA, rsLoRA and DoRA are merged on reading. ` +
        "Merge it with PEFT's merge_and_unload, and give the saved model instead.",
    );
  };
  if (raw.peft_type !== "LORA")
    refuse(typeof raw.peft_type === "string" ? `a ${raw.peft_type} adapter` : "no peft_type");
  for (const [setting, kind] of Object.entries(UNSUPPORTED_SETTINGS)) {
    const value = raw[setting];
    if (Array.isArray(value) ? value.length > 0 : value) refuse(`${kind} (${setting})`);
  }
  if (!PLAIN_INITIALISATIONS.includes(raw.init_lora_weights)) {
    refuse(`an adapter that may have changed its base (init_lora_weights is ${JSON.stringify(raw.init_lora_weights)})`);
  }
  return { ...parseWith(adapterSchema, raw, file, "Mend it, or save the adapter again."), file };
}

interface Scaling {
  rank: number;
  scale: number;
}

/** `modules` are paths in the model as it was trained, such as `model.layers.0.mlp.up_proj`. */
function scalingOf(config: AdapterConfig, modules: string[]): Scaling[] {
  function lookUp(): Scaling[] {
    const [rankOf, alphaOf] = [config.rank_pattern, config.alpha_pattern].map((patterns) => matcherOf(patterns ?? {}));
    return modules.map((module) => {
      const rank = rankOf(module) ?? config.r;
      return { rank, scale: (alphaOf(module) ?? config.lora_alpha) / (config.use_rslora ? Math.sqrt(rank) : rank) };
    });
  }
  try {
    // The patterns are regular expressions from the file, and this is Node's way to put a time limit on one.
    return runInNewContext("lookUp()", { lookUp }, { timeout: PATTERN_TIME_LIMIT_MS });
  } catch (error) {
    throw new InputError(
      `${config.file} has a rank_pattern or alpha_pattern that cannot be used (${messageOf(error)}). ` +
        "Write its keys as plain module names.",
    );
  }
}

/** The first pattern that matches the end of a module's path gives its value. */
function matcherOf(patterns: Record<string, number>): (module: string) => number | undefined {
  // The u flag rejects Python-only escapes such as \Z, which would otherwise match a letter.
  const compiled = Object.entries(patterns).map(([key, value]) => ({
    end: new RegExp(`(^|\\.)(${key})$`, "u"),
    value,
  }));
  return (module) => compiled.find(({ end }) => end.test(module))?.value;
}

interface BaseWeights {
  source: string;
  config: Record<string, unknown>;
  tensors: Map<string, Tensor>;
}

interface LoraPair {
  /** As the adapter's patterns spell it. */
  module: string;
  isEmbedding: boolean;
  A?: Tensor;
  B?: Tensor;
  /** DoRA's length of each output's weights. */
  magnitude?: Tensor;
}

const LORA_FACTOR = /\.lora_(embedding_)?([AB])(\.default)?(\.weight)?$/;
const MAGNITUDE = /\.lora_magnitude_vector(\.default)?(\.weight)?$/;
const TRAINED_TOKENS = /\.trainable_tokens_delta(\.default)?$/;
const ATTENTION = /\.(self_attn|linear_attn|attn|attention)\./;

export function isLoraFactor(name: string): boolean {
  return LORA_FACTOR.test(name);
}

export function applyAdapter(
  given: BaseWeights,
  weights: Map<string, NamedWeight>,
  settings: AdapterConfig,
  reporter: Reporter,
): Omit<BaseWeights, "source"> & { changed: string[] } {
  const family = familyOf(given.config);
  const [embedding, head] = [`${family?.embeddings}.weight`, `${family?.head}.weight`];
  // A tied model may store its one matrix under the head's name alone, which an adapter of the head would then replace.
  const renamed = (name: string): string => (name === head && !given.tensors.has(embedding) ? embedding : name);
  const base = { ...given, tensors: new Map([...given.tensors].map(([name, tensor]) => [renamed(name), tensor])) };
  const { pairs, saved, tokens } = sortWeights(weights, settings.target_parameters ?? []);
  const baseEmbedding = base.tensors.get(embedding);
  const isTied = baseEmbedding && (!base.tensors.has(head) || base.config.tie_word_embeddings === true);
  const tensors = new Map(base.tensors);
  requireListedModules(settings, base, [...saved.keys()], pairs, isTied ? head : undefined);
  if (tokens.size === 0 && Object.keys(settings.trainable_token_indices ?? {}).length > 0) {
    throw new InputError(
      `${settings.file} lists trainable tokens, but the adapter's weights lack them. Save the adapter again.`,
    );
  }
  // Trained tokens keep a tie, unless the head has others of its own.
  const sharesTokens = isTied && tokens.has(embedding) && !tokens.has(head);
  if (sharesTokens && !isCopiedForTraining(head, settings)) saved.delete(head);

  // A tied head is given a tensor of its own: PEFT changes only the module that it wraps, not its twin.
  const touchesVocabulary = [embedding, head].some((name) => pairs.has(name) || saved.has(name) || tokens.has(name));
  const staysTied =
    isTied && (settings.ensure_weight_tying || sharesTokens) && ![pairs, saved, tokens].some((own) => own.has(head));
  if (isTied && touchesVocabulary) {
    const savedShared = isCopiedForTraining(embedding, settings) ? undefined : saved.get(embedding);
    if (staysTied) tensors.delete(head);
    else tensors.set(head, savedShared ?? tensors.get(head) ?? baseEmbedding);
  }

  for (const [name, tensor] of saved) {
    const original = originalOf(name, tensor, tensors, base);
    const firstFixedAxis = name === embedding || name === head ? 1 : 0;
    if (`${tensor.shape.slice(firstFixedAxis)}` !== `${original.shape.slice(firstFixedAxis)}`) {
      throw wrongBase(tensor, `${name} has shape [${tensor.shape}], but [${original.shape}] in ${base.source}`);
    }
    tensors.set(name, tensor);
  }
  for (const [name, rows] of tokens)
    tensors.set(name, withTrainedTokens(name, originalOf(name, rows, tensors, base), rows, settings, base));
  mergePairs(pairs, tensors, base, settings);

  const config = { ...base.config };
  const [rows, headRows] = [embedding, head].map((name) => tensors.get(name)?.shape[0]);
  if (touchesVocabulary && headRows !== undefined && headRows !== rows) {
    throw new InputError(
      `${settings.file}: with this adapter ${embedding} has ${rows} rows but ${head} has ${headRows}. ` +
        "Save the adapter again with save_embedding_layers=True.",
    );
  }
  if (rows !== baseEmbedding?.shape[0]) amend(config, "vocab_size", rows);
  if (isTied && touchesVocabulary && !staysTied) amend(config, "tie_word_embeddings", false);

  const changed = [...new Set([...saved.keys(), ...pairs.keys(), ...tokens.keys()])].sort();
  const trainedMatrices = changed.filter((name) => name !== embedding && name !== head && tensors.get(name)?.shape[1]);
  if (trainedMatrices.length > 0 && trainedMatrices.every((name) => ATTENTION.test(name))) {
    reporter.notice(
      'The adapter trains attention and no FFN matrix, so "attention moved more than the FFN" is true by construction.',
    );
  }
  return { config, tensors, changed };
}

/** The maps are keyed by the canonical name of the weight that they change. */
function sortWeights(
  weights: Map<string, NamedWeight>,
  parameters: string[],
): { pairs: Map<string, LoraPair> } & Record<"saved" | "tokens", Map<string, Tensor>> {
  const pairs = new Map<string, LoraPair>();
  const [saved, tokens] = [new Map<string, Tensor>(), new Map<string, Tensor>()];
  for (const [given, { storedName, tensor }] of weights) {
    const name = given.replace(".token_adapter.", ".");
    const match = LORA_FACTOR.exec(name) ?? MAGNITUDE.exec(name);
    if (match) {
      const path = withoutTorchWrappers(storedName).replace("base_model.model.", "").slice(0, -match[0].length);
      const parameter = parameterOf(path, parameters);
      const within = (owner: string): string => `${owner.replace(/\.base_layer$/, "")}.${parameter}`;
      const owner = name.slice(0, match.index);
      const [target, module] = parameter ? [within(owner), within(path)] : [`${owner}.weight`, path];
      const part = MAGNITUDE.test(name)
        ? { magnitude: tensor }
        : { [match[2]]: tensor, isEmbedding: match[1] !== undefined };
      pairs.set(target, { module, isEmbedding: false, ...pairs.get(target), ...part });
    } else if (TRAINED_TOKENS.test(name)) {
      tokens.set(name.replace(TRAINED_TOKENS, ".weight"), tensor);
    } else if (!name.includes(".original_module.")) {
      // `original_module` is the untrained twin of a module in modules_to_save, and `modules_to_save` its trained one.
      const target = name.replace(/\.(base_layer|modules_to_save(\.default)?)\./, ".");
      if (!saved.has(target) || name.includes(".modules_to_save.")) saved.set(target, tensor);
    }
  }
  return { pairs, saved, tokens };
}

/** DeepSpeed and FSDP have both been known to save an adapter without some of its modules. */
function requireListedModules(
  settings: AdapterConfig,
  base: BaseWeights,
  saved: string[],
  pairs: Map<string, LoraPair>,
  tiedHead?: string,
): void {
  const { modules_to_save: copied, target_modules: targets, exclude_modules, layers_to_transform } = settings;
  const isNarrowed = [exclude_modules, layers_to_transform].some((own) => own !== null && own !== undefined);
  const lists: [string, string[], string[]][] = [
    ["modules_to_save", copied ?? [], saved],
    ["target_modules", Array.isArray(targets) && !isNarrowed ? targets : [], [...pairs.keys(), ...saved]],
  ];
  const refuse = (key: string, lacking: string): never => {
    throw new InputError(
      `${settings.file} lists ${lacking} in ${key}, but the adapter's weights lack it. Save the adapter again. If that ` +
        "module was not trained, take it off the list.",
    );
  };
  for (const target of settings.target_parameters ?? []) {
    if (![...pairs.values()].some(({ module }) => `.${module}`.endsWith(`.${target}`)))
      refuse("target_parameters", target);
  }
  for (const [key, modules, held] of lists) {
    const lacking = modules.find((module) => {
      const isOf = (name: string): boolean => `.${name}`.includes(`.${module}.`);
      return !held.some(isOf) && [...base.tensors.keys()].some((name) => name !== tiedHead && isOf(name));
    });
    if (lacking !== undefined) refuse(key, lacking);
  }
}

/** Despite its name, PEFT's delta holds the new rows themselves. */
function withTrainedTokens(
  name: string,
  table: Tensor,
  rows: Tensor,
  settings: AdapterConfig,
  base: BaseWeights,
): Tensor {
  const listed = settings.trainable_token_indices ?? [];
  const lists = Array.isArray(listed)
    ? { [name]: listed }
    : Object.fromEntries(Object.entries(listed).map(([module, own]) => [weightOf(module), own]));
  const ids = withFamilyNames(new Map(Object.entries(lists)), base.config).get(name) ?? [];
  // New tokens may follow the base's, but a row that neither has would be random in PEFT.
  const end = table.shape[0] + new Set(ids.filter((id) => id >= table.shape[0])).size;
  if (String(rows.shape) !== String([ids.length, table.shape[1]]) || ids.some((id) => id >= end)) {
    throw wrongBase(
      rows,
      `its [${rows.shape}] trained tokens are not those that it lists, or not rows of ${name}, [${table.shape}]`,
    );
  }
  const runs = ids.map((row, baseRow) => ({ baseRow, row, count: 1 }));
  return splicedTensor(table, rows, runs);
}

function mergePairs(
  pairs: Map<string, LoraPair>,
  tensors: Map<string, Tensor>,
  base: BaseWeights,
  settings: AdapterConfig,
): void {
  const family = familyOf(base.config);
  const modules = [...pairs.values()].map(({ module }) => module);
  const scalings = scalingOf(settings, modules);
  for (const [index, [name, { isEmbedding, A, B, magnitude }]] of [...pairs].entries()) {
    if (!A || !B) {
      throw new InputError(`The adapter of ${settings.file} lacks lora_${A ? "B" : "A"} of ${name}. Save it again.`);
    }
    const { rank, scale } = scalings[index];
    holdAsTransformers(tensors, name, base.config);
    const original = originalOf(name, A, tensors, base);
    const experts = original.shape.length === 3 ? original.shape.slice(0, 1) : [];
    const ranks = rank * (experts[0] ?? 1);
    if (A.shape[0] !== ranks || B.shape[1] !== ranks) {
      throw new InputError(
        `${settings.file} gives ${name} rank ${rank}, but its factors have shapes [${A.shape}] and [${B.shape}]. ` +
          "Use the adapter_config.json that was saved with these weights.",
      );
    }
    // Like PEFT, go by the kind of layer and not by fan_in_fan_out, which cannot be right for a mix of kinds.
    const isInputFirst = isEmbedding || (!!family?.transposed && name.startsWith(`${family.layers}.`));
    const [inputs, outputs] = [
      { tensor: A, rankFirst: true },
      { tensor: B, rankFirst: false },
    ];
    const [rows, columns] = isInputFirst ? [inputs, outputs] : [outputs, inputs];
    const [inputShape, outputShape] = [A.shape.slice(1), B.shape.toSpliced(1, 1)];
    const shape = isInputFirst ? [...inputShape, ...outputShape] : [...outputShape, ...inputShape];
    if (shape.length !== 2 || `${[...experts, ...shape]}` !== `${original.shape}`) {
      throw wrongBase(
        A,
        `the update to ${name} has shape [${shape}], but the weight [${original.shape}] in ${base.source}`,
      );
    }
    if (String(magnitude?.shape) !== String(settings.use_dora ? outputShape : undefined)) {
      throw new InputError(
        `${settings.file} and its weights disagree on DoRA's magnitudes for ${name}. Save the adapter again.`,
      );
    }
    const merged =
      experts.length > 0
        ? expertsLoraTensor(original, A, B, rank, scale)
        : loraTensor(original, { rows, columns, rank, scale });
    tensors.set(name, magnitude ? rescaledTensor(merged, magnitude, isInputFirst ? 1 : 0) : merged);
  }
}

function weightOf(module: string): string {
  return `${module.split(".").at(-1)}.weight`;
}

function isCopiedForTraining(name: string, settings: AdapterConfig): boolean {
  return (settings.modules_to_save ?? []).map(weightOf).includes(name);
}

function originalOf(name: string, change: Tensor, tensors: Map<string, Tensor>, base: BaseWeights): Tensor {
  const original = tensors.get(name);
  if (original) return original;
  throw wrongBase(change, `it changes ${name}, which ${base.source} does not have`);
}

function wrongBase(change: Tensor, evidence: string): InputError {
  return new InputError(
    `${change.file} does not fit its base: ${evidence}. Give the model that the adapter was trained on as the base.`,
  );
}

/** A model with a vision part keeps the language model's settings one level down. */
function amend(config: Record<string, unknown>, key: string, value: unknown): void {
  config[key] = value;
  if (isRecord(config.text_config)) config.text_config = { ...config.text_config, [key]: value };
}
