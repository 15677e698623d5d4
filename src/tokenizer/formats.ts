// The three ways in which a vocabulary is saved, each read into a pipeline.
import { join } from "node:path";
import { InputError } from "../support/errors.js";
import { readJsonObject } from "../support/files.js";
import { CLASSES, type TokenizerClass } from "./classes.js";
import { type Merge, parseWith, pipelineSchema, type Source, vocabularySchema } from "./pipeline.js";
import { readSentencePiece } from "./sentencepiece.js";
import type { Settings } from "./settings.js";

export async function readSource(
  directory: string,
  files: ReadonlyMap<string, Buffer>,
  settings: Settings,
  className: string,
): Promise<Source> {
  if (files.has("tokenizer.json")) {
    const path = join(directory, "tokenizer.json");
    return { path, pipeline: parseWith(pipelineSchema, await readJsonObject(path, Infinity), path) };
  }
  const named = CLASSES.get(className);
  const merges = files.get("merges.txt");
  const pieces = files.get("tokenizer.model");
  if (pieces && !(merges && named?.byteLevel)) {
    return readSentencePiece(pieces, join(directory, "tokenizer.model"), settings);
  }
  if (!merges || !files.has("vocab.json")) {
    const [found, missing] = merges ? ["merges.txt", "vocab.json"] : ["vocab.json", "merges.txt"];
    throw new InputError(`${directory} has ${found} but no ${missing}. Copy that file, or tokenizer.json, there too.`);
  }
  if (!named?.byteLevel) {
    throw new InputError(
      `vocab.json and merges.txt in ${directory} do not say how text is split into words. Add tokenizer.json, or set ` +
        `"tokenizer_class" in tokenizer_config.json to GPT2Tokenizer, GPTNeoXTokenizer or Qwen2Tokenizer.`,
    );
  }
  return readVocabularyAndMerges(directory, merges, named.steps(settings));
}

async function readVocabularyAndMerges(
  directory: string,
  mergeBytes: Buffer,
  steps: ReturnType<TokenizerClass["steps"]>,
): Promise<Source> {
  const path = join(directory, "vocab.json");
  const vocab = parseWith(vocabularySchema, await readJsonObject(path), path);
  const merges: Merge[] = [];
  for (const [index, line] of new TextDecoder().decode(mergeBytes).split(/\r?\n/).entries()) {
    if (line === "" || line.startsWith("#version")) continue;
    const parts = line.split(" ");
    if (parts.length !== 2 || ![...parts, parts.join("")].every((token) => Object.hasOwn(vocab, token))) {
      throw new InputError(
        `Line ${index + 1} of ${join(directory, "merges.txt")} does not join two tokens of vocab.json into a third. ` +
          "Copy both files again from the same model.",
      );
    }
    merges.push([parts[0], parts[1]]);
  }
  if (mergeBytes.length === 0) throw new InputError(`${join(directory, "merges.txt")} has no merges. Copy it again.`);
  return {
    path,
    pipeline: { ...steps, added_tokens: [], post_processor: null, model: { type: "BPE", vocab, merges } },
  };
}
