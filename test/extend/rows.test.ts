// The rows of new tokens: their start, their calibration and their gradient.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { trainRows } from "../../src/commands/extend/row-training.js";
import { meanRows, probabilityOf, withRows } from "../../src/commands/extend/rows.js";
import { backward } from "../../src/engine/backward.js";
import { GradientSums } from "../../src/engine/gradient-sinks.js";
import { lossRequests } from "../../src/measure/loss.js";
import { writeModel } from "../../src/model/export.js";
import { headName } from "../../src/model/layout.js";
import { heldName, openModel } from "../../src/model/model.js";
import { range, sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { learnExtension } from "../../src/tokenizer/extension.js";
import { loadTokenizer } from "../../src/tokenizer/tokenizer.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { BASE, backend, contextWith, expectClose, FAMILIES, score, TEXT } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel } from "../study/studies.js";

const ADDED = 24;
const dot = (a, b) => sum(a.map((value, at) => value * b[at]));
const linesOf = (path) => readFileSync(path, "utf8").trimEnd().split("\n");

async function prepared(source) {
  const [base, folder] = [await openModel(source), scratchFolder()];
  const extension = await learnExtension(base.tokenizer, { texts: { gle: TEXT.gle }, most: ADDED });
  await extension.saveTo(folder, ADDED);
  const tokenizer = await loadTokenizer(folder, { config: base.config });
  const start = await meanRows(base, extension.tokens);
  const fresh = { start: base.tokenizer.size, end: tokenizer.size };
  const trained = (batches, kept) =>
    trainRows(base, tokenizer, start, { batches, counted: [batches.flat()], kept, seed: 0 }, backend, silentReporter);
  return { base, tokens: extension.tokens, tokenizer, start, fresh, trained };
}

test("a row starts as the mean of its pieces, by their lengths in a head of its own", async () => {
  const base = await openModel(BASE);
  const rows = await meanRows(base, [{ pieces: [50, 70], lengths: [1, 3] }]);
  for (const [name, share] of Object.entries({ "embed_tokens.weight": 0.5, "lm_head.weight": 0.75 })) {
    const table = await valuesOf(base.tensors.get(name));
    const expected = range(32).map((at) => (1 - share) * table[50 * 32 + at] + share * table[70 * 32 + at]);
    expectClose(await valuesOf(rows.get(name)), expected, 1e-7);
  }
});

// Tied with some spare rows; untied; and with a second table, scaled embeddings and capped logits.
test.each(["qwen2", "gpt-neox", "gemma4"])("%s: a step follows the whole tables' gradient", async (family) => {
  const exact = await editedModel(join(FAMILIES, family), () => ({ dtype: "F32" }));
  const { base, tokenizer, start, fresh, trained } = await prepared(exact);
  const [passages, folder] = [linesOf(TEXT.gle).slice(0, 3), scratchFolder()];
  const { calibrated, trained: stepped } = await trained([passages], []);
  await writeModel(withRows(base, tokenizer, calibrated), folder);
  const model = await openModel(folder);
  expect(model.architecture.vocabularySize).toBe(300 + ADDED);
  const sums = new Map([...start.keys()].map((name) => [name, backend.zeros(model.tensors.get(name).shape)]));
  const documents = (await lossRequests(passages, model, {})).map((own) => ({ ...own, weight: 1 }));
  await backward(model, documents, contextWith(), new GradientSums({ names: new Set(sums.keys()), sums }, backend));

  for (const [name, rows] of stepped) {
    const [gradient, before] = [
      await backend.read(backend.view(sums.get(name), fresh)),
      await valuesOf(calibrated.get(name)),
    ];
    const step = (await valuesOf(rows)).map((value, at) => before[at] - value);
    const scale = dot(step, gradient) / dot(step, step);
    expect(scale).toBeGreaterThan(0);
    // What the step leaves of the gradient: nothing, but in the head one direction for all rows.
    const [rest, width] = [gradient.map((value, at) => value - scale * step[at]), rows.shape[1]];
    const left = range(ADDED).map((row) => rest.subarray(row * width, (row + 1) * width));
    const longest = left.reduce((a, b) => (dot(a, a) > dot(b, b) ? a : b));
    const along =
      name === heldName(base, headName(base.architecture))
        ? sum(left.map((row) => dot(row, longest) ** 2)) / dot(longest, longest)
        : 0;
    expect((dot(rest, rest) - along) / dot(gradient, gradient)).toBeLessThan(1e-4);
  }
  expect(start.size).toBe(family === "qwen2" ? 1 : 2);
});

test("new tokens get their rate in the new language, and stay unlikely in text that is cut as before", async () => {
  const { base, tokenizer, start, fresh, trained } = await prepared(BASE);
  const [english, irish] = [TEXT.eng, TEXT.gle].map(linesOf);
  const probability = (rows, texts) => probabilityOf(withRows(base, tokenizer, rows), texts, fresh, backend);
  const ids = [tokenizer.bosId, ...(await tokenizer.encode(["The cat"], "plain"))[0]];
  const requests = ids.flatMap((_, end) =>
    range(ADDED).map((token) => ({ ids: [...ids.slice(0, end + 1), fresh.start + token], scored: 1 })),
  );
  const [logs] = await score([withRows(base, tokenizer, start)], requests);
  expect(await probability(start, ["The cat"])).toBeCloseTo(sum(logs.map(Math.exp)) / ids.length, 6);

  const batches = range(3).map((step) => irish.slice(3 * step, 3 * step + 3));
  const [free, kept] = [await trained(batches, []), await trained(batches, english.slice(0, 12))];
  const tokens = (await tokenizer.encode(batches.flat(), "plain")).flat();
  const rate = (tokens.filter((id) => id >= fresh.start).length + ADDED / 2) / tokens.length;
  expect((await probability(free.calibrated, batches.flat())) / rate).toBeCloseTo(1, 1);
  // A backend that kept a copy of the rows would go on scoring the first.
  const { steps } = await trained([batches[0], batches[0]], []);
  expect(steps[1].loss).toBeLessThan(steps[0].loss);
  const inEnglish = [];
  for (const rows of [free.calibrated, kept.calibrated, kept.trained])
    inEnglish.push(await probability(rows, english.slice(12, 20)));
  expect(inEnglish[1]).toBeLessThan(inEnglish[0]);
  expect(inEnglish[2]).toBeLessThan(inEnglish[1]);
});
