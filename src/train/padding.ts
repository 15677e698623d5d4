import type { Model } from "../model/model.js";

/** Where a config names no `pad_token_id`. */
const DEFAULT_PADDING_IDS: Record<string, number> = { gemma2: 0, gemma3_text: 0, olmo2: 1, phi3: 32_000 };
const TYPES_THAT_LEARN_PADDING = ["gpt2", "gpt_neox"];

/** The embedding row that transformers starts at zero, and gives no gradient from the lookup. */
export function paddingRowOf({ architecture: { modelType }, config }: Pick<Model, "architecture" | "config">): unknown {
  if (TYPES_THAT_LEARN_PADDING.includes(modelType)) return undefined;
  return config.pad_token_id === undefined ? DEFAULT_PADDING_IDS[modelType] : config.pad_token_id;
}
