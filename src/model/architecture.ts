// Everything about a model's arithmetic, as plain data. Two configs that mean the same give equal architectures.
//
// Shapes, everywhere: T rows of text, D hidden size, F FFN units, H query heads, G key-value heads, d head size, V tokens.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { FAMILIES } from "../families/families.js";
import {
  ACTIVATIONS,
  type Config,
  configSchema,
  type Family,
  type FamilyShape,
  familySchema,
  NEUTRAL_VALUES,
  shapeOf,
} from "../families/family.js";
import { InputError } from "../support/errors.js";
import { isRecord, parseWith } from "../support/files.js";
import { range } from "../support/lists.js";
import { type Rope, ropeOf, ropeSettings } from "./rope.js";

export interface Sizes {
  ffnSize: number;
  heads: number;
  keyValueHeads: number;
  headSize: number;
}

/** Here and in `Architecture`, an optional key is absent unless it applies: stored results are found by their digest. */
interface LayerSettings {
  /** A row sees this many positions, its own included; null for all. */
  window: number | null;
  rope: Rope | null;
  attentionScale: number;
  /** In place of softmax attention, and of the dense FFN. */
  mixer?: "delta";
  ffn?: "experts";
  /** Those that are not the model's. */
  sizes?: Partial<Sizes>;
  /** The earlier layer whose keys and values it uses, and has none of its own. */
  keysFrom?: number;
  /** Later layers share its keys and values. */
  lendsKeys?: true;
  /** One matrix gives both. */
  valuesAreKeys?: true;
}

/** Of linear attention. `taps` is the width of its convolution. */
export type DeltaSettings = Record<"keyHeads" | "valueHeads" | "keySize" | "valueSize" | "taps", number>;

export interface ExpertSettings {
  count: number;
  /** So many take each row. */
  picks: number;
  /** Neurons of each, and of the shared expert that takes every row, if there is one. */
  size: number;
  sharedSize: number;
  /** The shares of a row's picks add up to 1. */
  normalizes: boolean;
}

/** Each of `matrices`, named as its tensor is, has two factors, and acts as W + (`alpha` / `rank`)·B·A. */
export interface LoraSettings {
  rank: number;
  alpha: number;
  matrices: string[];
}

export interface Architecture extends Sizes {
  modelType: string;
  family: FamilyShape;
  hiddenSize: number;
  vocabularySize: number;
  maxPositions: number;
  activation: (typeof ACTIVATIONS)[keyof typeof ACTIVATIONS];
  normEpsilon: number;
  attentionSoftcap: number | null;
  logitSoftcap: number | null;
  /** Attention and FFN both read the layer's input. */
  parallelResidual: boolean;
  /** The modules that have a bias, by their names inside a layer. */
  biased: string[];
  layers: LayerSettings[];
  logitScale?: number;
  delta?: DeltaSettings;
  experts?: ExpertSettings;
  /** A second table gives each of `count` layers `size` more values for each token. */
  layerInputs?: { count: number; size: number };
  /** Only in training. An adapter that is opened is merged instead. */
  lora?: LoraSettings;
}

export function sizesOf(architecture: Architecture, layer: number): Sizes {
  const { ffnSize, heads, keyValueHeads, headSize } = architecture;
  return { ffnSize, heads, keyValueHeads, headSize, ...architecture.layers[layer].sizes };
}

/** `file` is named in errors. */
export function architectureOf(raw: Record<string, unknown>, file: string): Architecture & { tied: boolean } {
  const { family, config } = readConfig(raw, file);
  const heads = config.num_attention_heads;
  const sharesKeys = !family.fusedByHead && !family.positions;
  const sizes = {
    ffnSize: config.intermediate_size ?? 4 * config.hidden_size,
    heads,
    keyValueHeads: (sharesKeys && config.num_key_value_heads) || heads,
    headSize: config.head_dim ?? Math.floor(config.hidden_size / heads),
  };
  for (const key of ["layer_types", "no_rope_layers"] as const) {
    const { length } = config[key] ?? { length: config.num_hidden_layers };
    if (length === config.num_hidden_layers || (key === "no_rope_layers" && length > config.num_hidden_layers))
      continue;
    throw new InputError(`${file} lists ${length} ${key} for ${config.num_hidden_layers} layers. Make them agree.`);
  }
  const layers = range(config.num_hidden_layers).map((layer) => layerOf(family, config, sizes, layer, file));
  for (const { keysFrom } of layers) if (keysFrom !== undefined) layers[keysFrom].lendsKeys = true;
  return {
    modelType: String(raw.model_type),
    family: { ...shapeOf(family), ...(config.use_qk_norm && { queryKeyNorm: "each-head" }) },
    hiddenSize: config.hidden_size,
    ...sizes,
    vocabularySize: config.vocab_size,
    maxPositions: config.max_position_embeddings,
    activation: ACTIVATIONS[config.hidden_act],
    normEpsilon: config.rms_norm_eps,
    attentionSoftcap: config.attn_logit_softcapping ?? null,
    logitSoftcap: config.final_logit_softcapping ?? null,
    parallelResidual: config.use_parallel_residual ?? false,
    biased: biasedModules(family, config),
    layers,
    ...optionalParts(config, layers, file),
    tied: config.tie_word_embeddings,
  };
}

function layerOf(family: Family, config: Config, common: Sizes, layer: number, file: string): LayerSettings {
  const type = config.layer_types?.[layer];
  if (type === (config.linear_num_key_heads ? "sliding_attention" : "linear_attention")) {
    throw new InputError(`${file} lists ${type} in layer_types, which this family does not have. Mend it.`);
  }
  const hasExperts =
    config.num_experts &&
    (layer + 1) % (config.decoder_sparse_step ?? 1) === 0 &&
    !config.mlp_only_layers?.includes(layer);
  const ffn = hasExperts ? { ffn: "experts" as const } : {};
  if (type === "linear_attention") return { window: null, rope: null, attentionScale: 1, mixer: "delta", ...ffn };

  const firstSharing = config.num_hidden_layers - (config.num_kv_shared_layers ?? 0);
  const reusesKeys = layer >= firstSharing;
  const keysFrom = config.layer_types?.findLastIndex((other, at) => other === type && at < firstSharing) ?? -1;
  if (reusesKeys && keysFrom < 0) {
    throw new InputError(`${file} has no layer whose keys layer ${layer} could share. Lower num_kv_shared_layers.`);
  }
  const own = Object.entries(config.per_layer_config ?? {}).find(([key]) => Number(key) === layer)?.[1];
  const sizes: Sizes = {
    ffnSize: common.ffnSize * (reusesKeys && config.use_double_wide_mlp ? 2 : 1),
    heads: common.heads,
    keyValueHeads: own?.num_key_value_heads ?? common.keyValueHeads,
    headSize: own?.head_dim ?? common.headSize,
  };
  if (sizes.heads % sizes.keyValueHeads !== 0 || sizes.headSize < 1) {
    throw new InputError(
      `${file} has ${sizes.heads} heads, which do not fit its ${sizes.keyValueHeads} key-value heads and hidden size of ` +
        `${config.hidden_size}. Mend num_attention_heads or num_key_value_heads.`,
    );
  }
  const scale = config.scale_attn_weights === false ? 1 : 1 / Math.sqrt(config.query_pre_attn_scalar ?? sizes.headSize);
  const rotates = !family.positions && config.no_rope_layers?.[layer] !== 0;
  return {
    window: slides(config, layer) ? (config.sliding_window ?? null) : null,
    rope: rotates ? layerRope(family, config, sizes.headSize, slides(config, layer), file) : null,
    attentionScale: config.scale_attn_by_inverse_layer_idx ? scale / (layer + 1) : scale,
    ...ffn,
    ...(!isDeepStrictEqual(sizes, common) && { sizes }),
    ...(reusesKeys && { keysFrom }),
    ...(config.attention_k_eq_v && type === "full_attention" && { valuesAreKeys: true }),
  };
}

function optionalParts(config: Config, layers: LayerSettings[], file: string): Partial<Architecture> {
  const parts: Partial<Architecture> = config.logit_scale ? { logitScale: config.logit_scale } : {};
  const refuse = (cause: string): InputError => new InputError(`${file} ${cause}. Mend it, or use another model.`);
  if (layers.some(({ mixer }) => mixer)) {
    const { linear_num_key_heads: keyHeads = 0, linear_num_value_heads: valueHeads = 0 } = config;
    const { linear_key_head_dim: keySize = 0, linear_value_head_dim: valueSize = 0 } = config;
    if (valueHeads % keyHeads !== 0) throw refuse("has linear_num_key_heads that do not divide linear_num_value_heads");
    parts.delta = { keyHeads, valueHeads, keySize, valueSize, taps: config.linear_conv_kernel_dim ?? 0 };
  }
  if (layers.some(({ ffn }) => ffn)) {
    const { num_experts: count = 0, num_experts_per_tok: picks = 0, moe_intermediate_size: size } = config;
    if (picks > count || !size) throw refuse("has more num_experts_per_tok than experts, or no size for them");
    const sharedSize = config.shared_expert_intermediate_size ?? 0;
    parts.experts = { count, picks, size, sharedSize, normalizes: !!config.norm_topk_prob };
  }
  if (config.hidden_size_per_layer_input) {
    if (config.vocab_size_per_layer_input !== config.vocab_size) {
      throw refuse(
        `has a vocab_size of ${config.vocab_size} but a vocab_size_per_layer_input of ` +
          `${config.vocab_size_per_layer_input}, and both tables need a row for each token`,
      );
    }
    parts.layerInputs = { count: layers.length, size: config.hidden_size_per_layer_input };
  }
  if (config.hidden_act === "xielu" && (parts.delta || parts.experts || parts.layerInputs)) {
    throw refuse("has the activation xielu, which only a dense FFN can have");
  }
  return parts;
}

function biasedModules({ modules, biases }: Family, config: Config): string[] {
  const attention = config.attention_bias ?? biases === "all";
  return [
    ...(attention || biases === "inputs-of-attention" ? modules.attentionInputs : []),
    ...(attention ? [modules.attentionOutput] : []),
    ...((config.mlp_bias ?? biases === "all") ? [...modules.ffnInputs, modules.ffnOutput] : []),
  ];
}

function slides(config: Config, layer: number): boolean {
  if (config.use_sliding_window === false) return false;
  if (config.layer_types) return config.layer_types[layer] === "sliding_attention";
  if (config.sliding_window_pattern) return (layer + 1) % config.sliding_window_pattern !== 0;
  return layer >= (config.max_window_layers ?? 0);
}

/** Transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes `rope_parameters`, for some families by type of layer. */
function layerRope(family: Family, config: Config, headSize: number, sliding: boolean, file: string): Rope {
  const local = sliding ? config.rope_local_base_freq : null;
  const ofType = config.rope_parameters?.[sliding ? "sliding_attention" : "full_attention"];
  const scaling = local ? null : config.rope_scaling;
  const given = isRecord(ofType) ? { ...ofType, ...scaling } : (scaling ?? config.rope_parameters ?? {});
  // As in transformers, this key wins where it stands outside the rotary settings.
  const original = config.original_max_position_embeddings;
  const ropeType = given.rope_type ?? given.type ?? "default";
  // Phi-3 once called its own scaling "su", and then "yarn".
  const isLong = ["longrope", "su", "yarn"].includes(String(ropeType)) && "long_factor" in given;
  const positions = config.max_position_embeddings;
  const stated = {
    rope_theta: local ?? config.rope_theta,
    original_max_position_embeddings: positions,
    ...(isLong && { factor: positions / Number(original ?? given.original_max_position_embeddings ?? positions) }),
    ...given,
    ...(original && !isRecord(ofType) && { original_max_position_embeddings: original }),
    rope_type: isLong ? "longrope" : ropeType,
  };
  const settings = parseSettings(ropeSettings, stated, file);
  const share = Number(given.partial_rotary_factor ?? config.partial_rotary_factor ?? 1);
  // That kind pairs dimensions across the whole head, and lets the pairs past its share stand still.
  const size = settings.rope_type === "proportional" ? headSize : Math.floor(headSize * share);
  if (!(size > 0 && size <= headSize && size % 2 === 0) || (size !== headSize && !config.partial_rotary_factor)) {
    throw new InputError(
      `${file} has a partial_rotary_factor of ${share} for heads of size ${headSize}, which is not supported for this ` +
        "model. An even number of each head's dimensions must rotate, and only Phi-3, GPT-NeoX and Qwen3.5 may leave some out.",
    );
  }
  const rope = ropeOf(settings, size);
  if ([rope, rope.long].some((own) => own && own.frequencies.length !== size / 2)) {
    throw new InputError(`${file} needs ${size / 2} numbers in each of short_factor and long_factor. Mend it.`);
  }
  if (!family.growsQueries) return rope;
  const { llama_4_scaling_beta: rate } = parseSettings(z.object({ llama_4_scaling_beta: z.number() }), given, file);
  return { ...rope, growth: { rate, every: settings.original_max_position_embeddings } };
}

/** The length past which a text is rotated otherwise, so that it can share nothing with a shorter one. */
export function longTextLimit({ layers }: Architecture): number {
  return layers.find(({ rope }) => rope?.long)?.rope?.long?.after ?? Infinity;
}

// Settles the quirks of config.json once: the family, its own key names, its defaults, and keys that we must refuse.

function readConfig(raw: Record<string, unknown>, file: string): { family: Family; config: Config } {
  const family = FAMILIES.get(String(raw.model_type));
  if (!family) {
    const experts = Object.keys(raw).some((key) => key.endsWith("_experts")) ? ", a mixture of experts" : "";
    throw new InputError(
      `${file} has model_type ${JSON.stringify(raw.model_type)}${experts}, which is not supported. ` +
        `Use a model of one of these types: ${[...FAMILIES.keys()].join(", ")}.`,
    );
  }
  const reads = (key: string): boolean => family.defaults[key] !== undefined || !!family.renames?.[key];
  for (const [key, neutral] of Object.entries(NEUTRAL_VALUES)) {
    // Qwen2 has its biases whether or not a config says so.
    const implied = key === "attention_bias" && family.biases !== undefined;
    if (reads(key) || implied || (raw[key] ?? neutral) === neutral) continue;
    throw new InputError(
      `${file} sets ${key} to ${JSON.stringify(raw[key])}, which would change the arithmetic and is not supported for ` +
        `${raw.model_type}. If the model was trained without it, remove the key.`,
    );
  }
  const values = { ...family.defaults, ...raw };
  for (const [own, common] of Object.entries(family.renames ?? {})) {
    if (values[own] !== undefined) values[common] = values[own] ?? raw[common] ?? null;
  }
  const familyValues = Object.fromEntries(Object.entries(values).filter(([key]) => reads(key)));
  const config = { ...parseSettings(configSchema, values, file), ...parseSettings(familySchema, familyValues, file) };
  const refuse = (cause: string): InputError =>
    new InputError(`${file} ${cause}. Use the config that was published with the base model.`);
  return { family, config: { ...config, ...family.settle?.(config, refuse) } };
}

function parseSettings<Value>(schema: z.ZodType<Value>, values: unknown, file: string): Value {
  return parseWith(schema, values, file, "Mend it, or use another model.");
}
