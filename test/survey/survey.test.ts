import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseHTML } from "linkedom";
import { beforeAll, describe, expect, test } from "vitest";
import { extendCommands, findingsOf } from "../../src/commands/survey/results.js";
import { corpusTokens, countCorpus } from "../../src/commands/survey/training-cost.js";
import { evaluate, retrieve, survey } from "../../src/index.js";
import { openModel } from "../../src/model/model.js";
import { sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { BASE, data, expectClose, FAMILIES, FINAL, PARALLEL, readJson, reference, TEXT } from "../fixtures.js";
import { HOSTILE } from "../report/studies.js";
import { scratchFolder } from "../scratch.js";
import { storedFiles } from "../study/studies.js";

const [GPT2, MIXTRAL] = ["gpt2", "mixtral"].map((family) => join(FAMILIES, family));
const SENTENCES = { eng: PARALLEL[0], gle: PARALLEL[1] };
const small = (changes) => ({ models: [BASE], text: { gle: PARALLEL[1] }, lossBytes: 300, threads: 1, ...changes });

function fileWith(text) {
  const file = join(scratchFolder(), "text.txt");
  writeFileSync(file, text);
  return file;
}

function copyOf(model, name) {
  const folder = join(scratchFolder(), name);
  cpSync(model, folder, { recursive: true });
  return folder;
}

describe("a survey of three families", () => {
  const task = `choices:${data("choices.jsonl")}`;
  const models = [BASE, FINAL, GPT2, MIXTRAL];
  const settings = {
    models,
    text: SENTENCES,
    separateLines: true,
    parallel: PARALLEL,
    tasks: [task],
    tflops: 0.001,
    threads: 1,
  };
  const out = join(scratchFolder(), "survey");
  let result: Awaited<ReturnType<typeof survey>>;
  beforeAll(async () => {
    result = await survey({ ...settings, out });
  }, 120_000);

  test.each(["base", "checkpoint-12"])("gives transformers' loss, tokens, retrieval and accuracy for %s", (model) => {
    for (const language of ["eng", "gle"]) {
      const { nats, bytes, tokens } = reference.loss[language];
      const { bitsPerByte, training } = result.models[model][language];
      expectClose(bitsPerByte, sum(nats[model]) / Math.LN2 / sum(bytes), 1e-5);
      // Training puts a BOS before each document, and an EOS after it.
      expect(training.tokens.value).toBe(sum(tokens) + 2 * tokens.length);
    }
    expectClose(result.models[model].gle.retrieval.accuracy, reference.retrieval[model].accuracy, 1e-6);
    expect(result.models[model].eng.retrieval).toBeNull();
    expectClose(result.tasks.choices.scores[model].value, reference.tasks.choices.results[model].acc, 1e-6);
  });

  test("measures a model of another family and tokenizer as the single commands do", async () => {
    const { loss } = await evaluate({ model: GPT2, text: SENTENCES, separateLines: true, threads: 1 });
    const { layers } = await retrieve({ model: GPT2, parallel: PARALLEL, threads: 1 });
    const { gle } = result.models.gpt2;
    expectClose(gle.bitsPerByte, loss.gle.value, 1e-6);
    expect(gle.retrieval.accuracy).toEqual(layers.map(({ accuracy }) => accuracy));
    expect(gle.tokensPerWord / result.models.base.gle.tokensPerWord).toBeCloseTo(
      loss.gle.tokens / sum(reference.loss.gle.tokens),
      12,
    );
  });

  test("costs six operations for each token and each weight that it meets, at the given speed", () => {
    // Two layers of width 24. GPT-2's FFN is four times as wide; Mixtral routes to two of four experts of width 12.
    const head = 300 * 24;
    const met = { gpt2: 2 * 12 * 24 ** 2 + head, mixtral: 2 * 24 * (2 * 24 + 2 * 12 + 4 + 2 * 3 * 12) + head };
    for (const [model, weights] of Object.entries(met)) {
      const { tokens, flops, seconds } = result.models[model].gle.training;
      expect([flops, seconds]).toEqual([6 * weights * tokens.value, expect.closeTo(flops / 1e9, 12)]);
    }
  });

  test("names the best model of each language, with its lead over every other", () => {
    expect(["eng", "gle"].map((language) => result.languages[language].lead.model)).toEqual(["base", "checkpoint-12"]);
    const bitsOf = (model) => result.models[model].gle.bitsPerByte;
    for (const model of ["base", "gpt2", "mixtral"]) {
      expectClose(result.languages.gle.lead.over[model].value, bitsOf(model) - bitsOf("checkpoint-12"), 1e-9);
    }
    expect(result.findings.join()).toMatch(/In Irish, checkpoint-12 has the lowest loss.*It leads the next/);
  });

  test("warns of retrieval that is no better than the first layer's", () => {
    const { accuracy, overFirstLayer } = result.models.gpt2.gle.retrieval;
    expectClose(overFirstLayer.value, accuracy[1] - accuracy[0], 1e-9);
    const warning = (scores) => findingsOf(scores).find((finding) => finding.includes("names and numbers"));
    expect(warning(result)).toContain("gpt2");
    const deeper = structuredClone(result);
    deeper.models.gpt2.gle.retrieval.overFirstLayer = { value: 0.3, low: 0.1, high: 0.5 };
    expect(warning(deeper)).not.toContain("gpt2");
  });

  test("writes a page with the table and each model's curve, and computes nothing a second time", async () => {
    const { document } = parseHTML(readFileSync(result.reportPath, "utf8"));
    expect(document.querySelector("#table-survey").textContent).toContain(
      result.models.gpt2.gle.bitsPerByte.toFixed(3),
    );
    expect(document.querySelectorAll('[id^="figure-hub-gle"]')).toHaveLength(models.length);
    expect(readJson(out, "survey.json")).toEqual(result);
    const before = storedFiles(out);
    expect((await survey({ ...settings, out })).models).toEqual(result.models);
    expect(storedFiles(out)).toEqual(before);
  });
});

test("a tokenizer that loses text is left out of the ranking", async () => {
  const lowering = copyOf(FINAL, "lowering");
  const tokenizer = { ...readJson(lowering, "tokenizer.json"), normalizer: { type: "Lowercase" } };
  writeFileSync(join(lowering, "tokenizer.json"), JSON.stringify(tokenizer));
  const { models, languages, notices } = await survey(small({ models: [lowering, BASE, GPT2] }));
  expect(models.lowering.gle.bitsPerByte).toBeLessThan(models.base.gle.bitsPerByte);
  expect([languages.gle.lead.model, ...Object.keys(languages.gle.lead.over)].sort()).toEqual(["base", "gpt2"]);
  expect(notices.join()).toMatch(/tokenizer of lowering drops, changes or does not know/);
});

test("two copies of a model go by their paths, and neither leads", async () => {
  const models = [BASE, copyOf(BASE, "base")];
  const result = await survey(small({ models }));
  expect(Object.keys(result.models)).toEqual(models);
  expect(result.findings[0]).toContain("is within noise");
});

test("says how many tokens to add for a script that the base lacks, and not to bother for its own language", async () => {
  const result = await survey(small({ text: { zho: "udhr:zho", eng: "udhr:eng" } }));
  const { models, findings } = result;
  const { knee, isWorthwhile } = models.base.zho.extension;
  expect([knee > 0, isWorthwhile, models.base.eng.extension.knee]).toEqual([true, true, 0]);
  expect(findings).toEqual([
    expect.stringMatching(`^In Chinese, extend base by about ${knee} tokens`),
    expect.stringMatching(/^In English, don't bother .* for base \(0%\)\. That is for only /),
  ]);
  expect(extendCommands(result).map(({ lines }) => lines[1])).toEqual([
    `cptscope extend ${BASE} --text zho=udhr:zho --out base-zho`,
  ]);
});

test("a window that cuts documents gets a notice", async () => {
  expect((await survey(small({ window: 8 }))).notices.join()).toMatch(/documents of Irish are longer than the window/);
});

test("pairs go to the language that their text is in, whatever the names and their order", async () => {
  const parallel = PARALLEL.toReversed().map((side) => fileWith(readFileSync(side)));
  const { languages } = await survey(small({ text: { english: TEXT.eng, mine: TEXT.gle }, parallel, pairs: 30 }));
  expect([languages.english.parallel, languages.mine.parallel.pairs]).toEqual([null, 30]);
});

test("names stay text in the page", async () => {
  const name = '<img src="x" onerror="window.injected=1">';
  const text = { [HOSTILE.language]: PARALLEL[1] };
  const { reportPath } = await survey(
    small({ models: [copyOf(BASE, name), GPT2], text, parallel: PARALLEL, pairs: 8, out: scratchFolder() }),
  );
  const { document } = parseHTML(readFileSync(reportPath, "utf8"));
  expect(document.querySelectorAll("img, [onerror]")).toHaveLength(0);
  for (const own of [name, HOSTILE.language])
    expect(document.querySelector("#table-survey").textContent).toContain(own);
});

test("a corpus is sampled from all through it, and its interval holds the true count", async () => {
  const { tokenizer } = await openModel(BASE);
  // Its first half takes far fewer tokens than its second.
  const corpus = fileWith(
    Object.values(TEXT)
      .map((file) => readFileSync(file, "utf8").repeat(40))
      .join(""),
  );
  const [whole, sample] = [
    await countCorpus(corpus, { seed: 0 }, silentReporter),
    await countCorpus(corpus, { seed: 0 }, silentReporter, 256_000),
  ];
  expect([whole.isWhole, sample.isWhole, sample.bytes]).toEqual([true, false, whole.bytes]);
  const [exact, { low, high }] = [(await corpusTokens(whole, tokenizer)).value, await corpusTokens(sample, tokenizer)];
  expect([low < exact, exact < high, (high - low) / exact < 0.1]).toEqual([true, true, true]);
});

test.each([
  [{ models: [BASE, BASE] }, /is given twice/],
  [{ text: {} }, /at least one language/],
  [{ corpus: { irish: TEXT.gle } }, /--corpus names irish, but --text has gle/],
  [{ text: { gle: fileWith("\n\n") } }, /text\.txt/],
  [{ text: { eng: TEXT.eng, eus: "udhr:eus" }, parallel: PARALLEL }, /no --text is left.*language of gle/],
  [{ out: BASE }, /holds files that "cptscope survey" did not make/],
  [
    { models: ["./no/model"], corpus: { gle: "no-corpus.txt" }, tasks: ["choices:none.jsonl"] },
    /no-corpus.*no\/model.*none/s,
  ],
])("bad input is refused before anything is written (%#)", async (changes, message) => {
  const out = join(scratchFolder(), "survey");
  await expect(survey(small({ out, ...changes }))).rejects.toMatchObject({
    name: "InputError",
    message: expect.stringMatching(message),
  });
  expect(existsSync(out)).toBe(false);
});
