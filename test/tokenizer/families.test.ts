// Which class each model type gets, on vocabularies whose merges join letters, combining marks and digits.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { FIXTURES, folderWith, readCases } from "./cases.js";

const VOCABULARIES = join(FIXTURES, "families");
const { texts, cases } = readCases(VOCABULARIES);
const caseOf = (name) => cases.find((each) => each.name === name);
const folderOf = (name) => folderWith(caseOf(name).files, VOCABULARIES);

test.each(cases)("gives the ids of transformers: $name", async (expected) => {
  const tokenizer = await loadTokenizer(folderOf(expected.name));
  expect(await tokenizer.encode(texts, "plain")).toEqual(expected.plain);
  expect(await tokenizer.encode([texts[0]], "sentence")).toEqual([expected.firstSentence]);
  expect(await tokenizer.decode(expected.plain[0])).toBe(expected.firstDecoded);
  expect([tokenizer.size, tokenizer.eosId]).toEqual([expected.size, expected.eosId]);
});

test("the texts tell the classes apart, without the help of special tokens", () => {
  const names = ["apertus", "apertus, GPT2Tokenizer", "cohere", "qwen3_moe", "qwen3_5"];
  expect(new Set(names.map((name) => JSON.stringify(caseOf(name).plain.slice(0, 3)))).size).toBe(names.length);
});

describe("the text model of a wrapper", () => {
  test.each([
    ["qwen3_5, Qwen2Tokenizer", "qwen3_5_text"],
    ["qwen3_5, TokenizersBackend", "qwen3_5_text"],
    ["qwen3_5_moe, GPT2Tokenizer", "qwen3_5_moe_text"],
    ["gemma4, named tokens", "gemma4_text"],
    ["mistral3, GPT2Tokenizer", "mistral"],
    ["mistral3, GPT2Tokenizer", "ministral3"],
  ])("keeps the wrapper's ids, also once saved alone: %s as %s", async (name, modelType) => {
    const [config, saved] = [{ model_type: modelType }, scratchFolder()];
    const tokenizer = await loadTokenizer(folderOf(name), { config, embeddingRows: caseOf(name).size });
    expect(await tokenizer.encode(texts, "plain")).toEqual(caseOf(name).plain);
    await tokenizer.saveTo(saved);
    writeFileSync(join(saved, "config.json"), JSON.stringify(config));
    expect((await loadTokenizer(saved)).digest).toBe(tokenizer.digest);
  });

  test("Qwen3.5's copy declares the class that transformers needs, and keeps its other settings", async () => {
    const { files, plain } = caseOf("qwen3_5, Qwen2Tokenizer");
    const settings = { ...files["tokenizer_config.json"], chat_template: "{{ messages }}" };
    const [folder, saved] = [
      folderWith({ ...files, "tokenizer_config.json": settings }, VOCABULARIES),
      scratchFolder(),
    ];
    await (await loadTokenizer(folder, { config: { model_type: "qwen3_5_text" } })).saveTo(saved);
    expect(readJson(saved, "tokenizer_config.json")).toEqual({ ...settings, tokenizer_class: "Qwen3_5Tokenizer" });
    expect(caseOf("qwen3_5_text, Qwen3_5Tokenizer").plain).toEqual(plain);
    expect(caseOf("qwen3_5_text, Qwen2Tokenizer").plain).not.toEqual(plain);
  });

  test("files that need no change are copied as they are", async () => {
    const [folder, saved] = [folderOf("gemma4, named tokens"), scratchFolder()];
    await (await loadTokenizer(folder, { config: { model_type: "gemma4_text" } })).saveTo(saved);
    const [copy, original] = [saved, folder].map((each) => readFileSync(join(each, "tokenizer_config.json"), "utf8"));
    expect(copy).toBe(original);
  });

  test.each([
    ["qwen3_5_text, Qwen2Tokenizer", /as a Qwen2Tokenizer.*set "tokenizer_class"/],
    ["qwen3_5, Qwen2Tokenizer", /as a Qwen3_5Tokenizer.*Check that the model was trained/],
  ])("a notice offers another class only where transformers would take it: %s", async (name, pattern) => {
    const reporter = recordNotices();
    await loadTokenizer(folderOf(name), { config: { model_type: "qwen3_5_text" }, reporter });
    expect(reporter.notices).toEqual([expect.stringMatching(pattern)]);
  });
});

test("fix_mistral_regex is refused unless the file has the corrected pattern", async () => {
  const loadWith = (pattern) => {
    const file = readJson(VOCABULARIES, "marks.json");
    file.pre_tokenizer.pretokenizers[0].pattern = { Regex: pattern };
    const changed = { "tokenizer.json": file, "tokenizer_config.json": { fix_mistral_regex: true } };
    return loadTokenizer(folderWith({ ...caseOf("mistral3").files, ...changed }));
  };
  await expect(loadWith(String.raw`\p{L}+`)).rejects.toThrow(/sets fix_mistral_regex, but/);
  await expect(loadWith(String.raw`\p{Lu}*\p{Ll}+`)).resolves.toHaveProperty("size");
});
