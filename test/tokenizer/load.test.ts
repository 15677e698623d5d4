import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/support/errors.js";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { scratchFolder } from "../scratch.js";
import { fixture, folderWith, readCases } from "./cases.js";

const plainFiles = { "tokenizer.json": "bytes.json" };
const mergeFiles = { "vocab.json": "vocab.json", "merges.txt": "merges.txt", "config.json": { model_type: "gpt2" } };

function emptyCheckpointIn(parent) {
  mkdirSync(join(parent, "checkpoint-10"));
  return join(parent, "checkpoint-10");
}

test.each([
  ["tokenizer.json", "bytes.json"],
  ["tokenizer.model", "bpe.model"],
])("the tokens of a %s read as their text", async (name, file) => {
  const tokenizer = await loadTokenizer(folderWith({ [name]: file, "added_tokens.json": { "Ġ▁é": 400 } }));
  const [ids] = await tokenizer.encode(["in the 𓀀"], "plain");
  expect(ids.map(tokenizer.text).join("").trimStart()).toBe("in the <0xF0><0x93><0x80><0x80>");
  expect(tokenizer.text(tokenizer.vocabulary().get("Ġ▁é"))).toBe("Ġ▁é");
  expect(tokenizer.text(9999)).toBe("<row 9999>");
});

describe("finding the tokenizer", () => {
  test("the parent folder comes before the base", async () => {
    const [parent, reporter] = [folderWith(plainFiles), recordNotices()];
    const fallback = await loadTokenizer(folderWith(mergeFiles));
    expect((await loadTokenizer(emptyCheckpointIn(parent), { fallback, reporter })).directory).toBe(parent);
    expect(reporter.notices).toEqual([expect.stringContaining(`parent folder, ${parent}`)]);
  });

  test("the base's is taken only if the sizes fit", async () => {
    const fallback = await loadTokenizer(folderWith(mergeFiles), { embeddingRows: 448 });
    const [checkpoint, reporter] = [emptyCheckpointIn(scratchFolder()), recordNotices()];
    expect(await loadTokenizer(checkpoint, { fallback, embeddingRows: 448, reporter })).toBe(fallback);
    expect(reporter.notices).toEqual([expect.stringContaining(`base model's, from ${fallback.directory}`)]);
    await expect(loadTokenizer(checkpoint, { fallback, embeddingRows: 399 })).rejects.toThrow(/400 tokens.*399 rows/);
    await expect(loadTokenizer(checkpoint, { fallback, embeddingRows: 460 })).rejects.toThrow(/448 .*460 rows/);
    await expect(loadTokenizer(checkpoint)).rejects.toThrow(/no tokenizer in .* or its parent/);
  });

  test("spare rows are allowed and missing ones are not", async () => {
    const folder = folderWith(plainFiles);
    const tokenizer = await loadTokenizer(folder, { embeddingRows: 512 });
    expect([tokenizer.size, tokenizer.token(511), await tokenizer.decode([511])]).toEqual([400, "<row 511>", ""]);
    await expect(loadTokenizer(folder, { embeddingRows: 399 })).rejects.toThrow(/400 tokens.*399 embedding rows/);
  });

  test("an extended model is refused with its old tokenizer, and a padded one is not", async () => {
    const folder = folderWith(plainFiles);
    const fallback = await loadTokenizer(folder, { embeddingRows: 400 });
    for (const options of [{ fallback, embeddingRows: 403 }, { embeddingRows: 2000 }]) {
      await expect(loadTokenizer(folder, options)).rejects.toThrow(/400 tokens.*probably added tokens/);
      expect((await loadTokenizer(folder, { ...options, config: { spare_rows_are_padding: true } })).size).toBe(400);
    }
    expect((await loadTokenizer(folder, { fallback, embeddingRows: 448 })).size).toBe(400);
    expect((await loadTokenizer(folder, { embeddingRows: 2000, isFromScratch: true })).size).toBe(400);
  });

  test("a tokenizer.json that hides appended pieces is refused where the model has rows for them", async () => {
    const folder = folderWith({ ...plainFiles, "tokenizer.model": "appended.model" });
    await expect(loadTokenizer(folder, { embeddingRows: 1000 })).rejects.toThrow(/remove the older tokenizer.json/);
    expect((await loadTokenizer(folder, { embeddingRows: 400 })).size).toBe(400);
  });

  test("Gemma 3's picture token needs no row in a text model", async () => {
    const folder = folderWith({ "tokenizer.model": "gemma.model", "added_tokens.json": { "<image_soft_token>": 400 } });
    expect((await loadTokenizer(folder, { config: { model_type: "gemma3_text" }, embeddingRows: 400 })).size).toBe(400);
  });

  test("equal files in two folders are parsed once", async () => {
    const folders = [folderWith(plainFiles), folderWith(plainFiles)];
    const [first, second] = await Promise.all(folders.map((folder) => loadTokenizer(folder)));
    expect(second.vocabulary()).toBe(first.vocabulary());
    expect([first.directory, second.directory]).toEqual(folders);
  });

  test("it can be saved after its folder is gone", async () => {
    const [folder, copy] = [folderWith(plainFiles), join(scratchFolder(), "new")];
    const tokenizer = await loadTokenizer(folder);
    rmSync(folder, { recursive: true });
    await tokenizer.saveTo(copy);
    expect((await loadTokenizer(copy)).digest).toBe(tokenizer.digest);
  });

  test("a BOM and CRLF change nothing", async () => {
    const windows = (name) => Buffer.from(`\uFEFF${fixture(name).toString().replaceAll("\n", "\r\n")}`);
    const saved = folderWith({
      ...mergeFiles,
      "vocab.json": windows("vocab.json"),
      "merges.txt": windows("merges.txt"),
    });
    expect((await loadTokenizer(saved)).digest).toBe((await loadTokenizer(folderWith(mergeFiles))).digest);
  });
});

describe("damaged files", () => {
  const pointer = Buffer.from("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n");
  const withPiece = (text) => {
    const length = (count) => (count < 128 ? [count] : [(count & 127) | 128, count >> 7]);
    const piece = [10, ...length(text.length), ...Buffer.from(text)];
    return Buffer.concat([fixture("bpe.model"), Buffer.from([10, ...length(piece.length), ...piece])]);
  };
  const json = JSON.parse(fixture("bytes.json"));
  const single = [{ SpecialToken: { id: "<s>" } }, { Sequence: { id: "A" } }];
  const template = { type: "TemplateProcessing", single, special_tokens: {} };
  const addsId = (id) => ({ type: "BertProcessing", sep: ["a", id], cls: ["a", id] });

  test.each([
    [{ "tokenizer.model": pointer }, /tokenizer.model is a Git LFS pointer/],
    [{ "tokenizer.json": pointer }, /tokenizer.json is a Git LFS pointer/],
    [{ "tokenizer.model": Buffer.from("IQ== 0\nIg== 1\n") }, /tiktoken/],
    [{ "tokenizer.model": fixture("bpe.model").subarray(0, 3000) }, /cannot be read as a SentencePiece model/],
    [{ "tokenizer.model": Buffer.alloc(0) }, /ends before its settings/],
    [{ "tokenizer.model": withPiece("<s>") }, /piece 400, "<s>", repeats/],
    [{ "tokenizer.model": withPiece("x".repeat(257)) }, /257 characters, outside the limits/],
    [{ "tokenizer.model": Buffer.alloc(2_000_002, Buffer.from([10, 0])) }, /limit of 1000000 pieces/],
    [{ "tokenizer.model": Buffer.alloc(2 ** 24 + 1) }, /the limit is 16777216/],
    [{ "tokenizer.json": fixture("bytes.json").subarray(0, 900) }, /not valid JSON/],
    [{ "tokenizer.json": {} }, /tokenizer.json cannot be used: model is missing/],
    [{ "tokenizer.json": { ...json, normalizer: { type: "Future" } } }, /not a working tokenizer/],
    [{ "tokenizer.json": { ...json, normalizer: { type: "Precompiled" } } }, /replacements is damaged/],
    [{ "tokenizer.json": { ...json, post_processor: addsId(999) } }, /adds id 999 .* only 400 tokens/],
    [{ "tokenizer.json": { ...json, post_processor: template } }, /adds <s> but gives it no id/],
    [{ "tokenizer.json": { ...json, decoder: { type: "Strip", content: " ", start: 1, stop: 1 } } }, /strips the ends/],
    [{ "tokenizer.json": { model: { vocab: { a: 0 }, merges: ["a a"] } } }, /merge \["a","a"\] gives no token/],
    [{ ...plainFiles, "tokenizer_config.json": { add_bos_token: "yes" } }, /tokenizer_config.json .*add_bos_token/],
    [{ "vocab.json": "vocab.json" }, /has vocab.json but no merges.txt/],
    [{ ...mergeFiles, "config.json": { model_type: "llama" } }, /do not say how text is split/],
    [{ ...mergeFiles, "merges.txt": Buffer.from("#version: 0.2\nq qq\n") }, /Line 2 of .*merges.txt/],
    [{ ...mergeFiles, "merges.txt": Buffer.alloc(0) }, /merges.txt.* no merges/],
    [{ ...mergeFiles, "vocab.json": { a: -1 } }, /vocab.json cannot be used.*ids from 0/],
  ])("are refused by name and cause: %#", async (files, pattern) => {
    const error = await loadTokenizer(folderWith(files)).catch((error) => error);
    expect(error).toBeInstanceOf(InputError);
    expect(error.message).toMatch(pattern);
  });

  test.each(["bpe.model", "unigram.model", "gemma.model", "llama.json", "bytes-padded.json"])(
    "mutations of %s give ids or an InputError",
    async (name) => {
      const [original, { texts }] = [fixture(name), readCases()];
      // Half of the changes fall among the settings: at the end of a model, at the start of a JSON file.
      const isJson = name.endsWith(".json");
      const inSettings = fc.nat(1200).map((offset) => (isJson ? offset : original.length - 1 - offset));
      const change = fc.tuple(fc.oneof(fc.nat(original.length - 1), inSettings), fc.nat(isJson ? 127 : 255));
      await fc.assert(
        fc.asyncProperty(fc.array(change, { minLength: 1, maxLength: 3 }), fc.boolean(), async (changes, asLlama) => {
          const bytes = Buffer.from(original);
          for (const [position, value] of changes) bytes[position] = value;
          const folder = folderWith({ [isJson ? "tokenizer.json" : "tokenizer.model"]: bytes });
          try {
            const tokenizer = await loadTokenizer(folder, {
              config: asLlama ? { tokenizer_class: "LlamaTokenizer" } : {},
            });
            const ids = (await tokenizer.encode(texts, "sentence")).flat();
            await tokenizer.decode(ids);
            expect(Math.max(...ids)).toBeLessThan(tokenizer.size);
          } catch (error) {
            if (!(error instanceof InputError)) throw error;
          }
        }),
        { seed: 7, numRuns: 40 },
      );
    },
  );
});
