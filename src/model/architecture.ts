// Everything about a model's arithmetic, as plain data. Two configs that mean the same give equal architectures.
//
// Shapes, everywhere: T rows of text, D hidden size, F FFN units, H query heads, G key-value heads, d head size, V tokens.
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { range } from "../support/lists.js";
import { ACTIVATIONS, type Config, parseSettings, readConfig } from "./config.js";
import type { Family } from "./families.js";
import { type Rope, ropeOf, ropeSettings } from "./rope.js";

export interface LayerSettings {
  /** A row sees this many positions, its own included; null for all. */
  window: number | null;
  rope: Rope | null;
  attentionScale: number;
}

export interface Architecture {
  modelType: string;
  family: Omit<Family, "defaults" | "renames">;
  hiddenSize: number;
  ffnSize: number;
  heads: number;
  keyValueHeads: number;
  headSize: number;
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
}

/** `file` is named in errors. */
export function architectureOf(raw: Record<string, unknown>, file: string): Architecture & { tied: boolean } {
  const { family, config } = readConfig(raw, file);
  const { defaults: _defaults, renames: _renames, ...shape } = family;
  const heads = config.num_attention_heads;
  const keyValueHeads = (family.gated && config.num_key_value_heads) || heads;
  const headSize = config.head_dim ?? Math.floor(config.hidden_size / heads);
  if (heads % keyValueHeads !== 0 || headSize < 1) {
    throw new InputError(
      `${file} has ${heads} heads, which do not fit its ${keyValueHeads} key-value heads and hidden size of ` +
        `${config.hidden_size}. Mend num_attention_heads or num_key_value_heads.`,
    );
  }
  if (config.layer_types && config.layer_types.length !== config.num_hidden_layers) {
    throw new InputError(
      `${file} lists ${config.layer_types.length} layer_types for ${config.num_hidden_layers} layers. Make them agree.`,
    );
  }
  const scale = config.scale_attn_weights === false ? 1 : 1 / Math.sqrt(config.query_pre_attn_scalar ?? headSize);
  return {
    modelType: String(raw.model_type),
    family: shape,
    hiddenSize: config.hidden_size,
    ffnSize: config.intermediate_size ?? 4 * config.hidden_size,
    heads,
    keyValueHeads,
    headSize,
    vocabularySize: config.vocab_size,
    maxPositions: config.max_position_embeddings,
    activation: ACTIVATIONS[config.hidden_act],
    normEpsilon: config.rms_norm_eps,
    attentionSoftcap: config.attn_logit_softcapping ?? null,
    logitSoftcap: config.final_logit_softcapping ?? null,
    parallelResidual: config.use_parallel_residual ?? false,
    biased: biasedModules(family, config),
    layers: range(config.num_hidden_layers).map((layer) => ({
      window: slides(config, layer) ? (config.sliding_window ?? null) : null,
      rope: family.positions ? null : layerRope(config, headSize, slides(config, layer), file),
      attentionScale: config.scale_attn_by_inverse_layer_idx ? scale / (layer + 1) : scale,
    })),
    tied: config.tie_word_embeddings,
  };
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

/** Transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes `rope_parameters`, for Gemma 3 by type of layer. */
function layerRope(config: Config, headSize: number, sliding: boolean, file: string): Rope {
  const local = sliding ? config.rope_local_base_freq : null;
  const ofType = config.rope_parameters?.[sliding ? "sliding_attention" : "full_attention"];
  const scaling = local ? null : config.rope_scaling;
  const given = isRecord(ofType) ? { ...ofType, ...scaling } : (scaling ?? config.rope_parameters ?? {});
  // As in transformers, this key wins where it stands outside the rotary settings.
  const original = config.original_max_position_embeddings;
  const ropeType = given.rope_type ?? given.type ?? "default";
  // Phi-3 once called its own scaling "su", and then "yarn".
  const isLong = ["longrope", "su", "yarn"].includes(String(ropeType)) && "long_factor" in given;
  const settings = parseSettings(
    ropeSettings,
    {
      rope_theta: local ?? config.rope_theta,
      original_max_position_embeddings: config.max_position_embeddings,
      ...(isLong && {
        factor:
          config.max_position_embeddings /
          Number(original ?? given.original_max_position_embeddings ?? config.max_position_embeddings),
      }),
      ...given,
      ...(original && !isRecord(ofType) && { original_max_position_embeddings: original }),
      rope_type: isLong ? "longrope" : ropeType,
    },
    file,
  );
  const share = Number(given.partial_rotary_factor ?? config.partial_rotary_factor ?? 1);
  const size = Math.floor(headSize * share);
  if (!(size > 0 && size <= headSize && size % 2 === 0) || (share !== 1 && !config.partial_rotary_factor)) {
    throw new InputError(
      `${file} has a partial_rotary_factor of ${share} for heads of size ${headSize}, which is not supported for this ` +
        "model. An even number of each head's dimensions must rotate, and only Phi-3 and GPT-NeoX may leave some out.",
    );
  }
  const rope = ropeOf(settings, size);
  if ([rope, rope.long].some((own) => own && own.frequencies.length !== size / 2)) {
    throw new InputError(`${file} needs ${size / 2} numbers in each of short_factor and long_factor. Mend it.`);
  }
  return rope;
}

/** The length past which a text is rotated otherwise, so that it can share nothing with a shorter one. */
export function longTextLimit({ layers }: Architecture): number {
  return layers[0].rope?.long?.after ?? Infinity;
}
