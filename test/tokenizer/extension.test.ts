// The forms and ids are those of reference/extended_ids.py.
import { cpSync, readdirSync } from "node:fs";
import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { readDeclaration } from "../../src/data/udhr.js";
import { range, sum } from "../../src/support/lists.js";
import { recordNotices } from "../../src/support/reporter.js";
import { learnExtension } from "../../src/tokenizer/extension.js";
import { curveOf } from "../../src/tokenizer/extension-curve.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { fixture, folderWith, readCases } from "./cases.js";

const { corpora, added, texts, cases } = JSON.parse(fixture("extended/cases.json").toString());
const filesOf = (name) => [...cases, ...readCases().cases].find((own) => own.name === name).files;
const open = (name) => loadTokenizer(folderWith(filesOf(name)));
const declaration = async (language) => [...(await readDeclaration(language)).values()].flat();

/** Saved over a copy of the base, whose files would be stale. */
async function saved(base, extension, count) {
  const folder = scratchFolder();
  cpSync(base.directory, folder, { recursive: true });
  await extension.saveTo(folder, count);
  return loadTokenizer(folder);
}

describe.each(cases)("$name", ({ name, size, ids }) => {
  let [base, extension, extended] = [];
  beforeAll(async () => {
    base = await open(name);
    extension = await learnExtension(base, { texts: corpora, most: added });
    extended = await saved(base, extension, added);
  });

  test("gives transformers' ids, keeps every old one, and leaves no other vocabulary file", async () => {
    expect(await extended.encode(texts, "sentence")).toEqual(ids);
    expect(extended).toMatchObject({ size, bosId: base.bosId, eosId: base.eosId, addsBos: base.addsBos });
    const added = extension.tokens.map(({ token, id }) => [token, id]);
    expect(extended.vocabulary()).toEqual(new Map([...base.vocabulary(), ...added]));
    const stale = ["tokenizer.model", "vocab.json", "merges.txt"];
    expect(readdirSync(extended.directory).filter((file) => stale.includes(file))).toEqual([]);
  });

  test("each new token is what its text gives, and its pieces are what the base gives", async () => {
    const whole = extension.tokens.filter(({ text }) => !text.includes("<0x"));
    expect(whole.length).toBeGreaterThan(added / 2);
    // After a line feed, so that no space is put in front.
    const lines = ["\n", ...whole.map(({ text }) => `\n${text}`)];
    const cut = async (tokenizer) => {
      const [lead, ...all] = await tokenizer.encode(lines, "plain");
      return all.map((own) => own.slice(lead.length));
    };
    expect(await cut(extended)).toEqual(whole.map(({ id }) => [id]));
    expect(await cut(base)).toEqual(whole.map(({ pieces }) => pieces));
    expect(whole.map(({ lengths }) => sum(lengths))).toEqual(whole.map(({ text }) => Buffer.byteLength(text)));
  });

  test("knows the held-out tokens at every size", async () => {
    for (const [count, tokenizer] of [
      [0, base],
      [37, await saved(base, extension, 37)],
      [added, extended],
    ]) {
      for (const { heldOut, tokens } of Object.values(extension.languages)) {
        expect((await tokenizer.encode(heldOut, "plain")).flat()).toHaveLength(tokens[count]);
      }
    }
    const { tokens, heldOut, learned } = extension.languages.zho;
    expect(tokens[added]).toBeLessThan(0.8 * tokens[0]);
    expect(learned).not.toContain(heldOut[0]);
  });

  test("any text decodes to itself", async () => {
    const words = fc.constantFrom(...extension.tokens.map(({ text }) => text), " ", "\n", "  ");
    const parts = fc.array(fc.oneof(words, words, fc.string({ unit: "binary", maxLength: 3 })), { maxLength: 20 });
    // Qwen composes accents, and SentencePiece cannot tell its own sign for a space from one.
    const any = fc
      .sample(parts, { seed: 1, numRuns: 200 })
      .map((own) => `x${own.join("")}`.normalize().replaceAll("▁", ""));
    const encoded = await extended.encode(any, "plain");
    expect(encoded.flat().filter((id) => id >= base.size).length).toBeGreaterThan(200);
    expect(await Promise.all(encoded.map((own) => extended.decode(own)))).toEqual(any);
  });
});

describe.each(["Llama 2", "Llama 3"])("protection in %s", (name) => {
  const changed = async (base, options, lines) => {
    const extension = await learnExtension(base, options);
    const tokenizers = [base, await saved(base, extension, extension.tokens.length)];
    const [before, after] = await Promise.all(tokenizers.map((own) => own.encode(lines, "plain")));
    return lines.filter((_, line) => String(before[line]) !== String(after[line]));
  };

  test("protected text is cut as before, line by line and as a whole", async () => {
    const [base, french] = [await open(name), await declaration("fra")];
    const [texts, lines] = [{ cat: "udhr:cat" }, [...french, french.join("\n")]];
    expect((await changed(base, { texts }, lines)).length).toBeGreaterThan(french.length / 2);
    expect(await changed(base, { texts, protect: { fra: french } }, lines)).toEqual([]);
  });

  test("English and code within a corpus of another script give no token", async () => {
    const lines = ["Our café sold 1,234 “quick” snacks — 50% off… 🙂", "for (let idx = 0; idx <= maxLen; idx++) {\t}"];
    const chinese = await declaration("zho");
    const mixed = chinese.flatMap((row, index) => (index % 8 === 0 ? [row, ...lines] : row));
    expect(await changed(await open(name), { texts: { zho: mixed } }, [...lines, chinese[1]])).toEqual([chinese[1]]);
  });
});

test("of two equally common words, the one that is spelled like English gets no token", async () => {
  const base = await open("Llama 3");
  const rows = [...range(300).map(() => " qz wa".repeat(20)), ...range(3).map(() => "a qzx wat")];
  const learned = async (count) => {
    const texts = { eus: [...rows, ...range(count).map(() => "a qzx wat")] };
    return (await learnExtension(base, { texts })).tokens.map(({ text }) => text);
  };
  const [rare, common] = [await learned(0), await learned(100)];
  expect([rare.includes(" qzx"), rare.includes(" wat"), common.includes(" wat")]).toEqual([true, false, true]);
});

test("learns from all through a corpus that is larger than the sample", async () => {
  const rows = ["жук", "λόγος"].flatMap((word) => range(200).map(() => `${word} `.repeat(50)));
  const { tokens, languages } = await learnExtension(await open("Qwen"), { texts: { x: rows }, sampleBytes: 20_000 });
  expect(tokens.map(({ text }) => text)).toEqual(expect.arrayContaining([" жук", " λόγος"]));
  expect(languages.x.learned.length).toBeLessThan(40);
});

test("a corpus that is there twice gives no token that only its held-out text holds", async () => {
  const rows = range(400).map((row) => `${String.fromCodePoint(0x4e00 + row)} `.repeat(100).trim());
  const { tokens, languages } = await learnExtension(await open("Gemma"), {
    texts: { zho: [...rows, ...rows] },
    separateLines: true,
  });
  const learned = new Set(tokens.map(({ text }) => text));
  expect(learned.size).toBeGreaterThan(600);
  expect(languages.zho.heldOut.filter((text) => learned.has(text[0]))).toEqual([]);
});

test("says where splits at combining marks cap the saving", async () => {
  const hindi = async (name) => {
    const reporter = recordNotices();
    const { languages } = await learnExtension(await open(name), { texts: { hin: "udhr:hin" }, reporter });
    return { ...languages.hin, notices: reporter.notices };
  };
  const [qwen, gemma] = [await hindi("Qwen"), await hindi("Gemma")];
  const least = Math.floor((100 * qwen.leastTokens) / qwen.tokens[0]);
  expect(qwen.notices).toEqual([expect.stringMatching(`hin at their combining marks.*at least ${least}%`)]);
  expect(qwen.tokens.at(-1)).toBeGreaterThanOrEqual(qwen.leastTokens);
  expect(qwen.leastTokens).toBeGreaterThan(1.5 * gemma.leastTokens);
  expect(gemma).toMatchObject({ splitsAtMarks: false, notices: [] });
});

test("a listed token without a row gives up its id", async () => {
  const added_tokens_decoder = { 400: { content: "<image_soft_token>", special: true } };
  const config = { "config.json": { model_type: "gemma3_text" }, "tokenizer_config.json": { added_tokens_decoder } };
  const base = await loadTokenizer(folderWith({ ...filesOf("Gemma"), ...config }));
  const { size, directory } = await saved(base, await learnExtension(base, { texts: corpora, most: 5 }), 5);
  expect([size, readJson(directory, "tokenizer_config.json").added_tokens_decoder]).toEqual([405, {}]);
});

const vocab = { "[UNK]": 0, a: 1 };
const wordPiece = {
  type: "WordPiece",
  vocab,
  unk_token: "[UNK]",
  continuing_subword_prefix: "##",
  max_input_chars_per_word: 9,
};
test.each([
  ["Unigram", { type: "Unigram", vocab: [["a", -1]] }],
  ["WordPiece", wordPiece],
  ["BPE with marks", { type: "BPE", vocab, merges: [], end_of_word_suffix: "</w>" }],
  ["BPE with neither", { type: "BPE", vocab, merges: [] }],
])("refuses %s by name, before it reads the text", async (kind, model) => {
  const files = { "tokenizer.json": { model }, "tokenizer_config.json": { tokenizer_class: "TokenizersBackend" } };
  const learning = learnExtension(await loadTokenizer(folderWith(files)), { texts: { zho: "no such file" } });
  await expect(learning).rejects.toThrow(`is of the kind "${kind}`);
});

test("refuses a text that leaves nothing to hold out", async () => {
  await expect(learnExtension(await open("Qwen"), { texts: { zho: ["人人"] } })).rejects.toThrow(
    /zho has only 6 bytes/,
  );
});

describe("the curve", () => {
  const costs = { rows: 1300, hiddenSize: 100, isTied: false, flopsPerToken: 6e7 };
  const extensionWith = (tokensAt) => ({
    tokens: range(5000).map((index) => ({ id: 1000 + index })),
    languages: { x: { tokens: range(5001).map(tokensAt) } },
  });

  test("charges only for rows past the spare ones, and bends where the saving stops", () => {
    const extension = extensionWith((count) => 10_000 - 2 * Math.min(count, 2000) - Math.floor(count / 100));
    const { points, knee, isWorthwhile } = curveOf(extension, costs, 1300);
    expect([knee, isWorthwhile, points.at(-1).added]).toEqual([2000, true, 5000]);
    expect(points[1]).toMatchObject({ added: 250, parameters: 0, arithmeticShare: 0.9498 });
    const point = points.find(({ added }) => added === 1300);
    expect(point).toMatchObject({ tokens: { x: 7387 }, parameters: 2 * 1000 * 100 });
    expect(point.arithmeticShare).toBeCloseTo(0.7387 * 1.01, 12);
  });

  test("a small saving is not worthwhile, and neither is one that the longer head eats up", () => {
    expect(
      curveOf(
        extensionWith((count) => 10_000 - Math.min(count, 1000)),
        costs,
      ),
    ).toMatchObject({ knee: 1000, isWorthwhile: false });
    const steady = extensionWith((count) => 10_000 - count);
    expect([costs, { ...costs, rows: 1000, flopsPerToken: 6e5 }].map((own) => curveOf(steady, own).knee)).toEqual([
      5000, 0,
    ]);
  });
});
