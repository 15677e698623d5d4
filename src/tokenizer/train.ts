// The Rust library's Node build offers no way to set a trainer's size or alphabet, so the merges are learned here.
import { byteLevelAlphabet } from "tokenizers";
import { InputError } from "../support/errors.js";
import { qwen2 } from "./classes.js";
import { Encoder } from "./encoder.js";
import { writeTokenizerFiles } from "./folder.js";
import type { Merge, Pipeline } from "./pipeline.js";
import { specialToken } from "./settings.js";

const EOS = qwen2.roles.eos_token;

interface Word {
  symbols: string[];
  count: number;
}

/**
 * Writes a byte-level BPE tokenizer of `size` tokens, or fewer if the texts run out of pairs. EOS is id 0.
 * It splits words as Qwen2 does, because transformers imposes that on Qwen2 models whatever the file says.
 */
export async function trainTokenizer(texts: string[], size: number, directory: string): Promise<void> {
  const tokens = new Set([EOS, ...byteLevelAlphabet().sort()]);
  if (!Number.isInteger(size) || size < tokens.size) {
    throw new InputError(
      `A byte-level tokenizer needs a whole number of tokens, at least ${tokens.size}, not ${size}.`,
    );
  }
  const pipelineWith = (merges: Merge[]): Pipeline => ({
    added_tokens: [{ ...specialToken(EOS), id: 0 }],
    ...qwen2.steps({}),
    post_processor: null,
    model: { type: "BPE", vocab: Object.fromEntries([...tokens].map((token, id) => [token, id])), merges },
  });

  const splitter = new Encoder(pipelineWith([]), directory);
  const words = new Map<string, Word>();
  for (const text of texts) {
    for (const spelling of splitter.splitIntoWords(text)) {
      const word = words.get(spelling) ?? { symbols: [...spelling], count: 0 };
      word.count++;
      words.set(spelling, word);
    }
  }
  const merges: Merge[] = [];
  for (const merge of commonestPairs([...words.values()])) {
    if (tokens.size === size) break;
    merges.push(merge);
    tokens.add(merge.join(""));
  }

  const json = (value: unknown): Buffer => Buffer.from(`${JSON.stringify(value)}\n`);
  const files = new Map([
    ["tokenizer.json", json({ version: "1.0", truncation: null, padding: null, ...pipelineWith(merges) })],
    ["tokenizer_config.json", json({ tokenizer_class: "PreTrainedTokenizerFast", eos_token: EOS })],
  ]);
  await writeTokenizerFiles(files, directory);
}

/** Yields the commonest pair of neighbours and joins it, over and over. Ties go to the pair that sorts first. */
function* commonestPairs(words: Word[]): Generator<Merge> {
  // Keyed by "left right": the byte alphabet has no space.
  const pairs = new Map<string, { count: number; words: Set<Word> }>();
  const tally = (word: Word, sign: number): void => {
    for (let index = 1; index < word.symbols.length; index++) {
      const key = `${word.symbols[index - 1]} ${word.symbols[index]}`;
      const pair = pairs.get(key) ?? { count: 0, words: new Set() };
      pair.count += sign * word.count;
      pair.words.add(word);
      if (pair.count === 0) pairs.delete(key);
      else pairs.set(key, pair);
    }
  };
  for (const word of words) tally(word, 1);
  while (pairs.size > 0) {
    let [best, bestCount] = ["", 0];
    for (const [key, { count }] of pairs) {
      if (count > bestCount || (count === bestCount && key < best)) [best, bestCount] = [key, count];
    }
    const [left, right] = best.split(" ");
    yield [left, right];
    for (const word of [...(pairs.get(best)?.words ?? [])]) {
      tally(word, -1);
      const { symbols } = word;
      for (let index = 0; index < symbols.length - 1; index++) {
        if (symbols[index] === left && symbols[index + 1] === right) symbols.splice(index, 2, left + right);
      }
      tally(word, 1);
    }
  }
}
