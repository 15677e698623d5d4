// All that sets a family apart. Names are Hugging Face's, without the root prefix.
import type { Config } from "./config-keys.js";

/** Modules inside a layer. A matrix or norm that a family lacks is left out. */
export interface LayerModules {
  /** Queries, keys and values: three matrices, or one that is fused. */
  attentionInputs: [string, string, string] | [string];
  attentionOutput: string;
  /** The gate and the matrix that it multiplies, the two fused, or the one matrix of an FFN without a gate. */
  ffnInputs: [string, string] | [string];
  ffnOutput: string;
  /** Norms on the way into and out of each sublayer. */
  beforeAttention?: string;
  afterAttention?: string;
  beforeFfn?: string;
  afterFfn?: string;
}

/** Names and arithmetic. This is part of an architecture, and so of the key of every stored result. */
export interface FamilyShape {
  /** What transformers puts before every name but the head's. */
  root: string;
  className: string;
  embeddings: string;
  /** Learned positions. Families without them use rotary ones. */
  positions?: string;
  layers: string;
  finalNorm: string;
  head: string;
  modules: LayerModules;
  norm: "rms" | "rms-plus-one" | "layer" | "layer-without-bias";
  gated: boolean;
  /** Whether `q_norm` and `k_norm` exist, and what one of them spans. With `each-head`, every head has its own gains. */
  queryKeyNorm?: "head" | "each-head" | "all-heads";
  /** A fused matrix holds q, k, v of the first head, then of the second, in place of all q, all k, all v. */
  fusedByHead?: boolean;
  /** Matrices are stored [in, out]. */
  transposed?: boolean;
  /** Embeddings are multiplied by the root of their width. */
  scalesEmbeddings?: boolean;
  /** Biases that the family has whatever its config says. */
  biases?: "inputs-of-attention" | "all";
  /** Rotation pairs each dimension of a head with its neighbour, and not with one in the other half. */
  interleavesRope?: boolean;
  /** `q_proj` also gives each head a gate for its result. */
  gatesAttention?: boolean;
  /** Queries grow with their position, by the rotary setting `llama_4_scaling_beta`. */
  growsQueries?: boolean;
  /** Each head's values are normalized, with no gain. */
  normsValues?: boolean;
  /** Each layer's output is multiplied by its `layer_scalar`. */
  scalesLayers?: boolean;
  /** The names in files that hold a tensor for each expert: their FFN's, and those of an expert's three matrices. */
  expertNames?: { ffn: string; gate: string; up: string; down: string };
}

export interface Family extends FamilyShape {
  /** The config keys that transformers reads for this family, beyond those of all families, with its defaults. */
  defaults: Record<string, unknown>;
  /** From the family's own config keys to the common ones. */
  renames?: Record<string, string>;
  /** What the family implies, or works out from its keys. This overrides the config. */
  settle?(config: Config, refuse: (cause: string) => Error): Partial<Config>;
  /** The `model_type` of a model that also sees images, and holds this one in its `text_config`. */
  wrapper?: string;
  /** From such a model's files, AutoModelForCausalLM loads this one alone. */
  leavesWrapper?: boolean;
  /** Another name under which its head may be stored. */
  headAlias?: string;
  /** Its padding token's embedding is drawn and trained like any other. */
  learnsPadding?: boolean;
  /** Matrices of this name start smaller, by the root of twice the depth. */
  startsSmall?: string;
}

export function shapeOf(family: Family): FamilyShape {
  const { defaults, renames, settle, wrapper, leavesWrapper, headAlias, learnsPadding, startsSmall, ...shape } = family;
  return shape;
}
