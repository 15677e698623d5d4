import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { corpusDigest } from "../../src/data/corpus.js";
import { range, sum } from "../../src/support/lists.js";
import { recordNotices, silentReporter } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/load.js";
import { planRun } from "../../src/train/plan.js";
import { recipeSchema } from "../../src/train/recipe.js";
import { chooseHeldOut } from "../../src/train/text/held-out.js";
import { sourcesByLanguage } from "../../src/train/text/languages.js";
import { placeOfWindow, planMixture } from "../../src/train/text/mixture.js";
import { ShuffledTokens } from "../../src/train/text/shuffled-tokens.js";
import { tokenizeCorpus } from "../../src/train/text/token-cache.js";
import { openTokenStream } from "../../src/train/text/token-stream.js";
import { scratchFolder } from "../scratch.js";
import { BASE, ENGLISH, IRISH, tinyRecipe } from "./runs.js";

const SIZES = { segment: 500, block: 60 };
const tokenizer = await loadTokenizer(BASE);
const planOf = (changes) => planRun(recipeSchema.parse(tinyRecipe(changes)), silentReporter);

async function corpusOf(lines) {
  const source = join(scratchFolder(), "corpus.txt");
  writeFileSync(source, lines.join("\n"));
  return { source, digest: await corpusDigest(source), excluded: new Set() };
}

function documentsIn(tokens) {
  return ` ${tokens.join(" ")}`
    .split(new RegExp(` ${tokenizer.eosId}\\b`))
    .slice(0, -1)
    .map((text) => text.trim());
}

const encoded = async (lines) => (await tokenizer.encode(lines, "prompt")).map((ids) => ids.join(" "));

test("each pass holds every document once, in a new order, and can be entered anywhere", async () => {
  const lines = range(200).map((index) => `line ${index}`);
  const { blocks } = await tokenizeCorpus(await corpusOf(lines), tokenizer, 1e9, silentReporter, SIZES);
  const open = (seed) => new ShuffledTokens(blocks, tokenizer.eosId, seed, 4);
  const { length } = open(0);
  const all = await open(0).read(0, 3 * length);
  const passes = range(3).map((pass) => documentsIn(all.subarray(pass * length, (pass + 1) * length)));
  for (const pass of passes) expect(pass.toSorted()).toEqual((await encoded(lines)).sort());
  expect(passes[1]).not.toEqual(passes[0]);
  expect(documentsIn(await open(1).read(0, length))).not.toEqual(passes[0]);
  const anywhere = fc.asyncProperty(fc.nat(2 * length), fc.nat(length), async (first, count) => {
    expect(await open(0).read(first, count)).toEqual(all.slice(first, first + count));
  });
  await fc.assert(anywhere, { seed: 1, numRuns: 15 });
});

test("a corpus is read only as far as needed, once, and the cache's history does not show", async () => {
  const lines = range(300).map((index) => `sentence ${index}`);
  const corpus = await corpusOf(lines);
  const seen = [];
  const watched = { ...tokenizer, encode: (texts, mode) => seen.push(texts[0]) && tokenizer.encode(texts, mode) };
  const read = (wanted) => tokenizeCorpus(corpus, watched, wanted, silentReporter, SIZES);
  const short = await read(600);
  expect(short.isWhole).toBe(false);
  expect(sum(short.blocks.map(({ tokens }) => tokens))).toSatisfy((count) => count >= 600 && count < 1100);

  const whole = await read(1e9);
  expect(seen.splice(0).filter((text) => text === lines[0])).toHaveLength(1);
  expect([await read(600), await read(1e9)]).toEqual([short, whole]);
  expect(seen).toEqual([]);

  truncateSync(short.blocks.at(-1).file, 8);
  const stream = new ShuffledTokens((await read(1e9)).blocks, tokenizer.eosId, 0);
  expect(documentsIn(await stream.read(0, stream.length)).sort()).toEqual((await encoded(lines)).sort());
});

test("a mixture gives each language its windows, in order and evenly spread", () => {
  const phase = fc.array(fc.nat(30), { minLength: 3, maxLength: 3 });
  const property = fc.property(fc.array(phase, { minLength: 1, maxLength: 3 }), (mixture) => {
    const taken = [0, 0, 0];
    for (const counts of mixture) {
      const before = [...taken];
      for (const position of range(sum(counts))) {
        const { language, index } = placeOfWindow(mixture, sum(taken));
        expect(index).toBe(taken[language]++);
        const fair = ((position + 1) * counts[language]) / sum(counts);
        expect(Math.abs(taken[language] - before[language] - fair)).toBeLessThanOrEqual(2);
      }
      expect(taken.map((count, language) => count - before[language])).toEqual(counts);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
  expect(planMixture([{ eng: 3e8, gle: 15e8 }], ["eng", "gle"], 600)).toEqual([[100, 500]]);
  expect(() => planMixture([{ eng: 1, gle: 99 }], ["eng", "gle"], 10)).toThrow('too few for "eng"');
});

test("phases follow one another, and give the run its length", async () => {
  const [first, second] = [await corpusOf(["1 1 1 1"]), await corpusOf(["2 2 2 2"])];
  const text = { one: first.source, two: second.source };
  const plan = await planOf({ text, phases: [{ two: 64 }, { one: 32, two: 32 }], steps: undefined });
  const stream = await openTokenStream(plan, silentReporter);
  let order = "";
  for (const step of range(plan.steps)) {
    for (const window of await stream.windowsOf(step + 1)) order += /\d/.exec(await tokenizer.decode([...window]))[0];
  }
  expect(order).toBe("22222121");
  expect(stream.text.map(({ used }) => used)).toEqual([32, 96]);
});

test("the held-out slice is never trained on, and is the same in other runs on that text", async () => {
  const plan = await planOf({ steps: 400 });
  const other = await planOf({ steps: 9, lr: 1, seed: 5, only: "ffn", text: { gle: IRISH, eng: ENGLISH } });
  const slice = plan.heldOut.get("gle");
  expect(slice.length).toBeGreaterThan(1);
  expect(other.heldOut.get("gle")).toEqual(slice);

  const stream = await openTokenStream(plan, silentReporter);
  const tokens = [];
  for (const step of range(plan.steps)) for (const window of await stream.windowsOf(step + 1)) tokens.push(...window);
  const rest = readFileSync(IRISH, "utf8")
    .split("\n")
    .filter((line) => line && !slice.includes(line));
  expect(new Set(documentsIn(tokens))).toEqual(new Set(await encoded(rest)));
});

test("a corpus of a few repeated lines keeps them all, with a notice", async () => {
  const { source } = await corpusOf(range(300).map((index) => `line ${index % 3}`));
  const reporter = recordNotices();
  const { documents } = await chooseHeldOut(new Map([["x", [source]]]), new Map(), 100, reporter);
  expect([documents.size, reporter.notices]).toEqual([0, [expect.stringContaining("too few documents")]]);
});

test("only a language's name before = labels a file", async () => {
  expect(
    Object.fromEntries(await sourcesByLanguage(["gle=a=b.txt", "data/lang=ga/x.txt", "gle=wikipedia:ga"])),
  ).toEqual({
    gle: ["a=b.txt", "wikipedia:ga"],
    text: ["data/lang=ga/x.txt"],
  });
});

test("a held-out document that is scored only in part is kept out whole", async () => {
  const article = "Tá an aimsir go breá inniu.";
  const sources = new Map([["gle", [(await corpusOf([article, "Níl."])).source]]]);
  const { documents, excluded } = await chooseHeldOut(sources, sources, 6, silentReporter);
  expect([documents.get("gle"), [...excluded.get("gle")]]).toEqual([["Tá an"], [article]]);
});
