import { expect, test } from "vitest";
import { tokenStatistics } from "../../src/tokenizer/fertility.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { folderWith } from "./cases.js";

function withLetters(options) {
  const model = { type: "BPE", vocab: { "<unk>": 0, a: 1, b: 2 }, merges: [], ...options };
  return loadTokenizer(folderWith({ "tokenizer.json": { pre_tokenizer: { type: "Whitespace" }, model } }));
}

test("counts unknown tokens", async () => {
  const statistics = await tokenStatistics(await withLetters({ unk_token: "<unk>" }), ["ab ax", "b"]);
  expect(statistics).toEqual({ tokensPerWord: 5 / 3, unknownRate: 1 / 5, byteRate: 0 });
});

test("counts letters that the tokenizer drops as unknown", async () => {
  const statistics = await tokenStatistics(await withLetters({}), ["ab ax", "b"]);
  expect(statistics).toEqual({ tokensPerWord: 4 / 3, unknownRate: 1 / 5, byteRate: 0 });
});

test("knows the unknown token of a Unigram model", async () => {
  const tokenizer = await loadTokenizer(folderWith({ "tokenizer.model": "unigram.model" }));
  // The prefix space, then one unknown.
  expect(await tokenStatistics(tokenizer, ["ж"])).toEqual({ tokensPerWord: 2, unknownRate: 1 / 2, byteRate: 0 });
});

test("finds the words of Chinese, and counts byte fallbacks", async () => {
  const tokenizer = await loadTokenizer(folderWith({ "tokenizer.model": "bpe.model" }));
  // Three words of two characters: the prefix space, then 18 bytes.
  const statistics = await tokenStatistics(tokenizer, ["我们喜欢音乐"]);
  expect(statistics).toEqual({ tokensPerWord: 19 / 3, unknownRate: 0, byteRate: 18 / 19 });
});

test("counts only parts of characters as bytes in a byte-level vocabulary", async () => {
  const tokenizer = await loadTokenizer(folderWith({ "tokenizer.json": "bytes.json" }));
  expect(await tokenStatistics(tokenizer, ["q", "ж"])).toEqual({ tokensPerWord: 1.5, unknownRate: 0, byteRate: 2 / 3 });
  expect(await tokenStatistics(tokenizer, [])).toEqual({ tokensPerWord: 0, unknownRate: 0, byteRate: 0 });
});
