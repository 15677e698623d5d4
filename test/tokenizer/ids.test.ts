import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { scratchFolder } from "../scratch.js";
import { fixture, folderWith, readCases } from "./cases.js";

const { texts, cases } = readCases();
const filesOf = (name) => cases.find((each) => each.name === name).files;
const load = (name, options = {}, more = {}) => loadTokenizer(folderWith({ ...filesOf(name), ...more }), options);

async function noticesOf(name, more = {}) {
  const reporter = recordNotices();
  await load(name, { reporter }, more);
  return reporter.notices;
}

test.each(cases)("gives the ids of transformers: $name", async (expected) => {
  const tokenizer = await load(expected.name);
  expect(await tokenizer.encode(texts, "plain")).toEqual(expected.plain);
  expect(await tokenizer.encode([texts[0]], "sentence")).toEqual([expected.firstSentence]);
  expect(await tokenizer.decode(expected.plain[0])).toBe(expected.firstDecoded);
  expect([tokenizer.size, tokenizer.eosId]).toEqual([expected.size, expected.eosId]);
  expect(tokenizer.vocabulary().get(tokenizer.token(expected.size - 1))).toBe(expected.size - 1);
});

describe("special tokens", () => {
  test.each(["pieces, EOS left on", "json, padded with EOS"])("EOS ends a sentence and no prompt: %s", async (name) => {
    const tokenizer = await load(name);
    const { bosId, eosId } = tokenizer;
    const plain = await tokenizer.encode([texts[0], "", "a"], "plain");
    expect(plain[0].length).toBeGreaterThan(4);
    expect(plain[1]).toEqual([]);
    expect(await tokenizer.encode([texts[0], "", "a"], "prompt")).toEqual(plain.map((ids) => [bosId, ...ids]));
    expect(await tokenizer.encode([texts[0], "", "a"], "sentence")).toEqual(plain.map((ids) => [bosId, ...ids, eosId]));
  });

  test.each(["prompt", "sentence"])("BOS in the text is not doubled in a %s", async (mode) => {
    const tokenizer = await load("json, Llama 2");
    const [plain] = await tokenizer.encode(["<s>the end"], "plain");
    expect(plain[0]).toBe(1);
    expect(await tokenizer.encode(["<s>the end"], mode)).toEqual([plain]);
  });

  test("the user can turn BOS on or off", async () => {
    const [off, on] = [await load("pieces", { addBos: false }), await load("merges, GPT-2", { addBos: true })];
    expect([off.addsBos, on.addsBos]).toEqual([false, true]);
    expect(await off.encode(["a"], "sentence")).toEqual(await off.encode(["a"], "plain"));
    expect(await on.encode(["a"], "prompt")).toEqual([[0, on.vocabulary().get("a")]]);
  });

  test("config.json supplies the ids that the tokenizer lacks", async () => {
    const config = { model_type: "qwen2", bos_token_id: 7, eos_token_id: [9, 8] };
    expect(await load("merges, Qwen2", { config })).toMatchObject({ bosId: null, eosId: 0 });
    expect(await load("merges, Qwen2", { config, addBos: true })).toMatchObject({ bosId: 7, addsBos: true });
    const bare = folderWith({ "tokenizer.json": "bytes.json" });
    expect(await loadTokenizer(bare, { config: { eos_token_id: [9, 8] } })).toMatchObject({ eosId: 9 });
    expect(await loadTokenizer(bare, { config: { eos_token_id: 50256 } })).toMatchObject({ eosId: null });
    await expect(loadTokenizer(bare, { addBos: true })).rejects.toThrow(/BOS was asked for.*has none/);
  });
});

describe("notices", () => {
  test.each(["pieces", "merges, GPT-2", "json", "json, Llama 2", "json, mislabelled Llama"])(
    "none for files that agree: %s",
    async (name) => expect(await noticesOf(name)).toEqual([]),
  );

  test.each([
    ["json, Qwen2 imposed", /rebuilt as a Qwen2Tokenizer/],
    ["pieces, appended, Mistral", /appended pieces of equal score/],
    ["pieces, Unigram as Llama", /rebuilt as a LlamaTokenizer.*PreTrainedTokenizerFast/],
    ["json, BOS only in settings", /add_bos_token: true .* the opposite/],
    ["json, Llama 2, BOS off in settings", /add_bos_token: false .* the opposite/],
    ["pieces, BOS not set", /does not say whether text starts with BOS/],
  ])("one for files that leave doubt: %s", async (name, pattern) => {
    expect(await noticesOf(name)).toEqual([expect.stringMatching(pattern)]);
  });

  test.each([
    [{ tokenizer_class: "HomeMadeTokenizer" }, /HomeMadeTokenizer is not known/],
    [{ auto_map: { AutoTokenizer: ["mine.Tokenizer", null] } }, /Python code/],
    [{ added_tokens_decoder: { 450: { content: "<far>" } } }, /lists "<far>" as id 450, but it gets id 400/],
  ])("one for a setting that is not followed: %j", async (settings, pattern) => {
    expect(await noticesOf("json", { "tokenizer_config.json": settings })).toEqual([expect.stringMatching(pattern)]);
  });

  test.each([{ tokenizer_class: "HomeMadeTokenizer" }, { auto_map: { AutoTokenizer: ["mine.Tokenizer", null] } }])(
    "without tokenizer.json, %j is refused",
    (settings) => expect(load("pieces", {}, { "tokenizer_config.json": settings })).rejects.toThrow(/would be a guess/),
  );

  test("split_special_tokens is refused only for a text on which it bears", async () => {
    const [usual, splitting] = await Promise.all(
      [false, true].map((split) =>
        load("json", {}, { "tokenizer_config.json": { split_special_tokens: split, eos_token: "!" } }),
      ),
    );
    expect(await splitting.encode(["a b"], "plain")).toEqual(await usual.encode(["a b"], "plain"));
    await expect(splitting.encode(["a b!"], "plain")).rejects.toThrow(/holds !.*split_special_tokens/);
  });

  test("a class that would garble the vocabulary is passed over", async () => {
    const reporter = recordNotices();
    const tokenizer = await load("json, Mistral", { config: { model_type: "qwen2" }, reporter });
    expect(await tokenizer.encode(texts, "plain")).toEqual(cases.find(({ name }) => name === "json, Mistral").plain);
    expect(reporter.notices).toEqual([expect.stringMatching(/Qwen2Tokenizer does not suit its vocabulary/)]);
  });
});

describe("digest", () => {
  const edited = (edit) => {
    const file = JSON.parse(fixture("bytes.json"));
    edit(file);
    return load("json", {}, { "tokenizer.json": file });
  };

  test("is the same in every format", async () => {
    expect((await load("pieces")).digest).toBe((await load("json, Llama 2")).digest);
    expect((await load("merges, GPT-2")).digest).toBe((await load("json, GPT-2 by class")).digest);
  });

  test("ignores how the file was written, and settings that change no id", async () => {
    const rewritten = await edited((file) => {
      file.model.merges = file.model.merges.map((pair) => pair.join(" "));
      file.model.vocab = Object.fromEntries(Object.entries(file.model.vocab).reverse());
      file.model.dropout = 0.5;
      delete file.model.ignore_merges;
      delete file.pre_tokenizer.pretokenizers[1].use_regex;
      file.normalizer = { type: "Sequence", normalizers: [file.normalizer] };
      file.truncation = { max_length: 2, stride: 0, strategy: "LongestFirst" };
    });
    const original = await load("json");
    expect(await rewritten.encode(texts, "sentence")).toEqual(await original.encode(texts, "sentence"));
    expect(rewritten.digest).toBe(original.digest);
  });

  test("differs wherever ids do", async () => {
    const tokenizers = await Promise.all([
      ...cases.map(({ name }) => load(name)),
      load("pieces", { addBos: false }),
      edited((file) => file.model.merges.reverse()),
    ]);
    const idsByDigest = new Map();
    for (const tokenizer of tokenizers) {
      const ids = await tokenizer.encode(texts, "sentence");
      if (!idsByDigest.has(tokenizer.digest)) idsByDigest.set(tokenizer.digest, ids);
      expect(idsByDigest.get(tokenizer.digest)).toEqual(ids);
    }
  });

  test("survives saving over another tokenizer", async () => {
    const [tokenizer, folder] = [await load("pieces, added_tokens.json"), scratchFolder()];
    await (await load("json")).saveTo(folder);
    await tokenizer.saveTo(folder);
    expect((await loadTokenizer(folder)).digest).toBe(tokenizer.digest);
  });
});

test.each(["merges, GPT-2", "pieces, no prefix space"])("any text decodes to itself: %s", async (name) => {
  const tokenizer = await load(name);
  const anyText = fc.string({ unit: "binary" }).filter((text) => !text.includes("▁"));
  await fc.assert(
    fc.asyncProperty(anyText, async (text) => {
      expect(await tokenizer.decode((await tokenizer.encode([text], "plain"))[0])).toBe(text);
    }),
    { seed: 1 },
  );
});

test("a list longer than a batch keeps its order", async () => {
  const tokenizer = await load("merges, GPT-2");
  const numbers = Array.from({ length: 1200 }, (_, index) => `${index}`);
  const encoded = await tokenizer.encode(numbers, "plain");
  expect(await Promise.all(encoded.map((ids) => tokenizer.decode(ids)))).toEqual(numbers);
});
