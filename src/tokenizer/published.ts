// Where published vocabularies end. Tokens past that point were added by someone, and so may have untrained rows. The
// weights cannot tell that, since good ways of starting a row make it look like a trained one.
import type { Tokenizer } from "./tokenizer.js";

/** Each size with its last token. */
const ENDS: [size: number, last: string][] = [
  [32_000, "给"], // Llama 2
  [32_011, "<|user|>"], // Phi-3
  [32_000, "梦"], // Mistral and Mixtral
  [32_768, "梦"],
  [49_152, "ectable"], // SmolLM2
  [50_257, "<|endoftext|>"], // GPT-2
  [50_277, "  "], // GPT-NeoX
  [100_278, "<|pad|>"], // OLMo 2
  [128_256, "<|reserved_special_token_250|>"], // Llama 3
  [128_256, "<|reserved_special_token_247|>"], // Llama 3.1 and SmolLM3
  [151_646, "<|im_end|>"], // Qwen2
  [151_665, "<|file_sep|>"], // Qwen2.5
  [151_669, "</think>"], // Qwen3
  [248_070, "</think>"], // Qwen3.5
  [248_077, "<|audio_pad|>"],
  [256_000, "<unused99>"], // Gemma 2
  [262_144, "<unused6241>"], // Gemma 3
  [262_145, "<image_soft_token>"],
  [262_144, "<unused6226>"], // Gemma 4
];

/** The size of the published vocabulary that this one starts with, if it is a known one. */
export function publishedSize(tokenizer: Pick<Tokenizer, "token">): number | undefined {
  return ENDS.findLast(([size, last]) => tokenizer.token(size - 1) === last)?.[0];
}
