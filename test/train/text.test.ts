import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { corpusDigest, streamWithBlanks } from "../../src/data/corpus.js";
import { blocksOf, lineDigest, runningLines } from "../../src/data/running-text.js";
import { range, sum } from "../../src/support/lists.js";
import { recordNotices, silentReporter } from "../../src/support/reporter.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { chooseHeldOut } from "../../src/train/held-out.js";
import { planRun } from "../../src/train/plan.js";
import { recipeSchema, sourcesByLanguage } from "../../src/train/recipe.js";
import { tokenizeCorpus, tokensIn } from "../../src/train/token-cache.js";
import { openTokenStream, placeOfWindow, planMixture, ShuffledTokens } from "../../src/train/token-stream.js";
import { fileOf, folderOf, jsonLines } from "../data/samples.js";
import { scratchFolder } from "../scratch.js";
import { BASE, ENGLISH, IRISH, tinyRecipe } from "./runs.js";

const SIZES = { segment: 500, span: 60, block: 40 };
const tokenizer = await loadTokenizer(BASE);
const planOf = (changes) => planRun(recipeSchema.parse(tinyRecipe(changes)), silentReporter);

async function corpusOf(lines, reading = {}) {
  const source = join(scratchFolder(), "corpus.txt");
  writeFileSync(source, lines.join("\n"));
  return { source, digest: await corpusDigest(source), excluded: new Set(), ...reading };
}

function documentsIn(tokens) {
  return ` ${tokens.join(" ")}`
    .split(new RegExp(` ${tokenizer.eosId}\\b`))
    .slice(0, -1)
    .map((text) => text.trim());
}

const encoded = async (lines) => (await tokenizer.encode(lines, "prompt")).map((ids) => ids.join(" "));

test("each pass holds every separate line once, in a new order, and can be entered anywhere", async () => {
  const lines = range(200).map((index) => `line ${index}`);
  const spans = await tokenizeCorpus(
    await corpusOf(lines, { separateLines: true }),
    tokenizer,
    1e9,
    silentReporter,
    SIZES,
  );
  const open = (seed) => new ShuffledTokens(spans, tokenizer.eosId, seed, undefined, 4);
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

test("each pass holds all of a running text, in windows within which it runs on", async () => {
  const lines = range(200).map((index) => `line ${index}`);
  const spans = await tokenizeCorpus(await corpusOf(lines), tokenizer, 1e9, silentReporter, { ...SIZES, span: 400 });
  const stream = new ShuffledTokens(spans, tokenizer.eosId, 0, 32, 2);
  const [whole] = await tokenizer.encode([lines.join("\n")], "prompt");
  for (const pass of range(2)) {
    const tokens = await stream.read(pass * stream.length, stream.length);
    expect(tokens.toSorted()).toEqual(Int32Array.from([...whole, tokenizer.eosId]).sort());
  }
  const windows = [];
  for (const index of range(Math.floor(stream.length / 32))) windows.push((await stream.read(32 * index, 32)).join());
  const places = windows.map((window) => whole.join().indexOf(window));
  expect(places.filter((place) => place < 0).length).toBeLessThanOrEqual(spans.length + 1);
  expect(places).not.toEqual(places.toSorted((a, b) => a - b));
});

test("a corpus far larger than the run is drawn from all through, once, and the cache's history does not show", async () => {
  const corpus = await corpusOf(range(3000).map((index) => `sentence ${index}`));
  const modes = [];
  const watched = { ...tokenizer, encode: (texts, mode) => modes.push(mode) && tokenizer.encode(texts, mode) };
  const read = (wanted) => tokenizeCorpus(corpus, watched, wanted, silentReporter, SIZES);
  const textOf = async (spans) => {
    const stream = new ShuffledTokens(spans, tokenizer.eosId, 0, 1e6);
    return tokenizer.decode([...(await stream.read(0, stream.length))]);
  };
  const short = await read(1500);
  const text = await textOf(short);
  expect(tokensIn(short)).toSatisfy((count) => count >= 1500 && count < 5000);
  expect(new Set(text.match(/\d+/g).map((number) => Math.floor(number / 500))).size).toBe(6);

  const whole = await read(1e9);
  expect((await textOf(whole)).match(/\d+/g)).toHaveLength(3000);
  modes.length = 0;
  expect([await read(1500), await read(1e9)]).toEqual([short, whole]);
  expect(modes).not.toContain("prompt");

  truncateSync(short.at(-1).file, 8);
  expect(await textOf(await read(1500))).toBe(text);
});

test("a run of the first format goes on with the start of its corpus, as it is written", async () => {
  const lines = range(300).map((index) => `sentence ${index}</s>`);
  const corpus = await corpusOf(lines, { separateLines: true, isFirstFormat: true });
  const spans = await tokenizeCorpus(corpus, tokenizer, 600, silentReporter, SIZES);
  const stream = new ShuffledTokens(spans, tokenizer.eosId, 0, undefined);
  const start = (await tokenizer.encode(lines, "prompt")).flatMap((ids) => [...ids, tokenizer.eosId]);
  expect(stream.length).toSatisfy((count) => count >= 600 && count < 1100);
  expect((await stream.read(0, stream.length)).sort()).toEqual(Int32Array.from(start.slice(0, stream.length)).sort());
});

async function windowsOf(changes) {
  const plan = await planOf(changes);
  const stream = await openTokenStream(plan, silentReporter);
  const windows = [];
  for (const step of range(plan.steps)) windows.push(...(await stream.windowsOf(step + 1)));
  return { plan, windows };
}

test("a corpus gives the same windows however it is saved, with line feeds and one EOS", async () => {
  const lines = readFileSync(IRISH, "utf8").trimEnd().split("\n");
  const rows = (texts) => jsonLines(texts.map((text) => ({ text })));
  const [plain, ...others] = [
    IRISH,
    fileOf("a.txt.gz", gzipSync(`\uFEFF${lines.join("\r\n\r\n")}`)),
    fileOf("a.jsonl", rows(lines.map((line) => `${line}\n`))),
    fileOf("a.jsonl", rows(lines.map((line) => `<s>${line}</s>`))),
    fileOf("a.csv", `id,text\n${lines.map((line, id) => `${id},"${line}"\n`).join("")}`),
    folderOf({ "1.txt": lines.slice(0, 20).join("\n"), "2.jsonl": rows(lines.slice(20)) }),
  ];
  const { plan, windows } = await windowsOf({ text: plain, steps: 1, batch: 300 });
  for (const text of others) {
    const other = await windowsOf({ text, steps: 1, batch: 300 });
    expect([other.windows, other.plan.heldOut]).toEqual([windows, plan.heldOut]);
  }
  const predicted = windows.flatMap((ids) => [...ids.subarray(1)]);
  expect(new Set(windows.map(([first]) => first))).toEqual(new Set([tokenizer.bosId]));
  expect(predicted.filter((id) => id === tokenizer.eosId || id === tokenizer.bosId).length).toBeLessThan(2);
  expect((await tokenizer.decode(predicted)).split("\n").length).toBeGreaterThan(35);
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
  const [first, second] = [await corpusOf(["a1 a1 a1 a1."]), await corpusOf(["a2 a2 a2 a2."])];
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

describe.each([false, true])("with separate lines %s", (separateLines) => {
  test("the held-out slice is never trained on, and is the same in other runs on that text", async () => {
    // Each line is known by its number, which comes twice, so that the end of a window cannot hide it.
    const lines = range(300).map((index) => `#${100 + index}# agus an bád #${100 + index}#`);
    const text = { gle: (await corpusOf([...lines, ...lines.slice(0, 100)])).source };
    const { plan, windows } = await windowsOf({ text, steps: 1, batch: 400, window: 64, separateLines });
    const other = await planOf({ steps: 9, seed: 5, only: "ffn", text: { ...text, eng: ENGLISH }, separateLines });
    expect(other.heldOut.get("gle")).toEqual(plan.heldOut.get("gle"));

    const numbersIn = (texts) => new Set(texts.join(" ").match(/#\d{3}#/g));
    const slice = numbersIn(plan.heldOut.get("gle"));
    const trained = numbersIn(await Promise.all(windows.map((ids) => tokenizer.decode([...ids]))));
    expect(slice.size).toBeGreaterThan(3);
    expect(trained).toEqual(new Set([...numbersIn(lines)].filter((number) => !slice.has(number))));
  });

  test("a corpus of a few repeated lines keeps them all, with a notice", async () => {
    const { source } = await corpusOf(range(300).map((index) => `line ${index % 3}`));
    const reporter = recordNotices();
    const settings = { heldOutBytes: 100, separateLines };
    const { passages } = await chooseHeldOut(new Map([["x", [source]]]), new Map(), settings, reporter);
    expect([passages.size, reporter.notices]).toEqual([0, [expect.stringContaining("too few documents")]]);
  });
});

describe("held-out text", () => {
  const sentence = (index) => `Sentence #${index}# tells of a river and the boats on it.`;
  const documentsOf = (count, size) => range(count).map((at) => range(size).map((own) => sentence(at * size + own)));
  const rowsFile = (rows) => fileOf("a.jsonl", jsonLines(rows.map((text) => ({ text }))));
  const numbersIn = (texts) => (texts.join(" ").match(/#\d+#/g) ?? []).map((found) => Number(found.slice(1, -1)));
  async function split(source, file, separateLines = false) {
    const [training, given] = [new Map([["x", [source]]]), new Map(file && [["x", [file]]])];
    const { passages, excluded } = await chooseHeldOut(
      training,
      given,
      { heldOutBytes: 8192, separateLines },
      silentReporter,
    );
    const keeps = (digest) => !excluded.get("x").has(digest);
    const trained = [];
    for await (const blocks of blocksOf(runningLines(streamWithBlanks(source), { keeps, separateLines }), Infinity)) {
      trained.push(...blocks.map(({ text }) => text));
    }
    return { scored: passages.get("x"), trained };
  }

  test.each([false, true])("is kept out however its lines are grouped, with separate lines %s", async (separate) => {
    const documents = documentsOf(40, 30).map((lines) => lines.join("\n"));
    const forms = [rowsFile, (texts) => fileOf("a.txt", texts.join("\n\n"))];
    for (const [corpus, file] of [forms, forms.toReversed()]) {
      const { trained } = await split(corpus(documents), file(documents.slice(0, 4)), separate);
      expect(numbersIn(trained)).toEqual(range(1200).slice(120));
    }
  });

  test("takes the rest of its documents with it, in any format", async () => {
    const documents = documentsOf(300, 30).map((lines) => lines.join("\n"));
    const { scored, trained } = await split(fileOf("a.txt", documents.join("\n\n")));
    const touched = new Set(numbersIn(scored).map((number) => Math.floor(number / 30)));
    expect(touched.size).toBeGreaterThan(8);
    expect(trained).toEqual(documents.filter((_, at) => !touched.has(at)));
    expect(await split(rowsFile(documents))).toEqual({ scored, trained });
  });

  test("leaves a footer in training, and is drawn from the text around it as from any other", async () => {
    const lines = range(8000).map((at) => sentence(at) + (at < 7200 && at % 4 === 3 ? "\nRead more at our site" : ""));
    const { scored, trained } = await split(fileOf("a.txt", lines.join("\n")));
    const numbers = numbersIn(scored);
    expect([numbers.length > 130, numbers.filter((at) => at < 7200).length > 0.7 * numbers.length]).toEqual([
      true,
      true,
    ]);
    expect(scored.join("\n").split("\n")).toEqual(numbers.map(sentence));
    expect(trained.join().match(/Read more/g)).toHaveLength(1800);
  });

  test.each([
    ["long documents", 20, "\n"],
    ["a book in one row", 1, "\n"],
    ["a book in one line", 1, " "],
  ])("is spread over %s", async (_, count, between) => {
    const { scored, trained } = await split(rowsFile(documentsOf(count, 8000 / count).map((own) => own.join(between))));
    const numbers = new Set(numbersIn(scored));
    expect(new Set([...numbers].map((number) => Math.floor(number / 400))).size).toBeGreaterThan(8);
    expect(numbersIn(trained)).toEqual(range(8000).filter((number) => !numbers.has(number)));
  });
});

test("only a language's name before = labels a file", async () => {
  expect(
    Object.fromEntries(await sourcesByLanguage(["gle=a=b.txt", "data/lang=ga/x.txt", "gle=wikipedia:ga"])),
  ).toEqual({
    gle: ["a=b.txt", "wikipedia:ga"],
    text: ["data/lang=ga/x.txt"],
  });
});

test("a held-out row that is scored only in part is kept out whole", async () => {
  const articles = range(3).map((index) => `Tá an aimsir go breá inniu ${index}. `.repeat(50).trim());
  const sources = new Map([["gle", [(await corpusOf(articles)).source]]]);
  const { passages, excluded } = await chooseHeldOut(sources, sources, { heldOutBytes: 130 }, silentReporter);
  const [passage] = passages.get("gle");
  expect(passage.length).toBeLessThan(130);
  expect([...excluded.get("gle")]).toEqual(articles.filter((article) => article.includes(passage)).map(lineDigest));
});
