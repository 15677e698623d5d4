import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { recordNotices } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { BREAK, commonestPairs, trainTokenizer } from "../../src/tokenizer/train.js";
import { scratchFolder } from "../scratch.js";
import { readCases } from "./cases.js";

const texts = readCases().texts.slice(0, 6);

async function trained(corpus, size) {
  const folder = scratchFolder();
  await trainTokenizer(corpus, size, folder);
  return { folder, file: readFileSync(join(folder, "tokenizer.json"), "utf8") };
}

test("joins the commonest pair first, and stops when none is left", async () => {
  const { folder, file } = await trained(["xyz", "xyz", "yz", "ab", "aaa"], 1000);
  expect(JSON.parse(file).model.merges.join(" ")).toBe("y,z a,a x,yz a,b aa,a");
  expect((await loadTokenizer(folder)).size).toBe(257 + 5);
});

test("does not depend on the order of the texts", async () => {
  expect((await trained(texts.toReversed(), 300)).file).toBe((await trained(texts, 300)).file);
});

test("has the size asked for and an EOS, and spells unseen text", async () => {
  const tokenizer = await loadTokenizer((await trained(texts, 300)).folder);
  expect(tokenizer).toMatchObject({ size: 300, eosId: 0, bosId: null, addsBos: false });
  expect(await tokenizer.decode((await tokenizer.encode(["Ωμέγα 🦉"], "plain"))[0])).toBe("Ωμέγα 🦉");
});

test("is one tokenizer whatever the model's family", async () => {
  const [{ folder }, reporter] = [await trained(texts, 300), recordNotices()];
  const families = ["llama", "qwen2", "gpt2", "gemma2"];
  const loaded = await Promise.all(
    families.map((model_type) => loadTokenizer(folder, { config: { model_type }, reporter })),
  );
  expect(new Set(loaded.map(({ digest }) => digest)).size).toBe(1);
  expect(reporter.notices).toEqual([]);
});

test("refuses a size below the alphabet", async () => {
  await expect(trainTokenizer(texts, 256, scratchFolder())).rejects.toThrow(/at least 257, not 256/);
});

/** Counts every pair afresh for each merge. */
function plainMerges(words, counted, fewest, isRefused) {
  const merges = [];
  for (let cut = words.map((word) => [...word]); ; ) {
    const pairs = cut.slice(0, counted).flatMap((word) => word.slice(1).map((right, at) => `${word[at]} ${right}`));
    const count = (pair) => pairs.filter((own) => own === pair).length;
    const best = pairs
      .filter((pair) => !isRefused(pair))
      .sort()
      .sort((a, b) => count(b) - count(a))[0];
    if (!best || count(best) < fewest) return merges;
    const before = cut.flat().length;
    const pattern = new RegExp(`\\b${best}\\b`, "g");
    cut = cut.map((word) => word.join(" ").replace(pattern, best.replace(" ", "")).split(" "));
    merges.push([best, before - cut.flat().length]);
  }
}

test("learns what counting afresh does, with refused pairs and text that is not counted", () => {
  const word = fc.string({ unit: fc.constantFrom("a", "a", "b", "c"), minLength: 1, maxLength: 12 });
  const words = fc.array(word, { minLength: 2, maxLength: 12 });
  const isRefused = (pair) => pair === "b a" || pair.length === 6;
  const property = fc.property(words, fc.integer({ min: 1, max: 2 }), (all, fewest) => {
    const spellings = ["a", "b", "c"];
    const symbols = Int32Array.from(
      all.flatMap((own) => [...Array.from(own, (letter) => spellings.indexOf(letter)), BREAK]),
    );
    const nameOf = ({ left, right }) => `${spellings[left]} ${spellings[right]}`;
    const rules = {
      counted: symbols.length - all.at(-1).length - 1,
      fewest,
      allows: (pair) => !isRefused(nameOf(pair)),
    };
    const merges = Array.from(commonestPairs(symbols, spellings, rules), (pair) => [nameOf(pair), pair.places.length]);
    expect(merges).toEqual(plainMerges(all, all.length - 1, fewest, isRefused));
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
