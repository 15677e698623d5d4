// Sampling, the base's own text, and greedy continuations.
import { cpSync, readdirSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { rowsOfWidth } from "../../src/backend/backend.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { PromptTree } from "../../src/engine/prompt-tree.js";
import { isChatModel, nextTokens } from "../../src/measure/decoding.js";
import { prepareWriting } from "../../src/measure/generation.js";
import { measureOne } from "../../src/measure/measurement.js";
import { ownSamples, ownText, softTargetsOf } from "../../src/measure/own-text.js";
import { startToken } from "../../src/measure/scoring.js";
import { embeddingsName, headName } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { range, sum } from "../../src/support/lists.js";
import { randomFor } from "../../src/support/random.js";
import { silentReporter } from "../../src/support/reporter.js";
import { BASE, backend, contextWith, continuation, FINAL, score } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

const base = await openModel(BASE);
const start = startToken(base);
const withSettings = (settings) => ({ ...base, generation: { text: "", settings } });
const withBudget = (changes) =>
  new Proxy(backend, {
    get: (own, key) => (key === "budget" ? { ...own.budget, ...changes } : (own[key]?.bind?.(own) ?? own[key])),
  });

beforeEach(() => void vi.stubEnv("CPTSCOPE_CACHE", scratchFolder()));

function sampler(model, count, maxTokens, { seed = 0, first = 0 } = {}) {
  const prompts = new PromptTree(range(count).map(() => [start]));
  return prepareWriting(model, prompts, { stop: [], maxTokens, sampling: { seed, first } }, (written) => written);
}

function sample(prepared, model = base, options = {}) {
  return measureOne({ label: "", identity: () => 0, prepare: async () => prepared }, model, { backend, ...options });
}

/** Pearson's statistic in standard deviations from its mean. Rare values are pooled until 10 are expected. */
function misfit(drawn, chances) {
  const cells = [{ seen: 0, due: 0 }];
  for (const [value, chance] of chances.entries()) {
    if (cells[0].due >= 10) cells.unshift({ seen: 0, due: 0 });
    cells[0].seen += drawn.filter((own) => own === value).length;
    cells[0].due += chance * drawn.length;
  }
  expect(cells.length).toBeGreaterThan(10);
  return (sum(cells.map(({ seen, due }) => (seen - due) ** 2 / due)) - cells.length + 1) / Math.sqrt(2 * cells.length);
}

async function chancesAfter(ids) {
  const requests = range(base.architecture.vocabularySize).map((token) => ({ ids: [...ids, token], scored: 1 }));
  return (await score([base], requests))[0].map(Math.exp);
}

test("first and second tokens follow the model's own probabilities", async () => {
  const written = await sample(sampler(base, 3000, 2));
  const tokenAt = (place) => (own) => own.ids[place] ?? base.tokenizer.eosId;
  const chances = await chancesAfter([start]);
  expect(misfit(written.map(tokenAt(0)), chances)).toBeLessThan(3);
  const cooler = chances.map((chance) => chance ** 1.2);
  const atLowerTemperature = cooler.map((weight) => weight / sum(cooler));
  expect(misfit(written.map(tokenAt(0)), atLowerTemperature)).toBeGreaterThan(3);

  // Each second token's place in its own distribution is uniform, if it is drawn afresh.
  const [random, places] = [randomFor("places"), []];
  const likeliest = range(chances.length).sort((a, b) => chances[b] - chances[a]);
  for (const first of likeliest.slice(0, 12)) {
    const next = await chancesAfter([start, first]);
    for (const token of written.filter(({ ids }) => ids[0] === first).map(tokenAt(1)))
      places.push(Math.floor(20 * (sum(next.slice(0, token)) + random.uniform() * next[token])));
  }
  expect(misfit(places, Array(20).fill(1 / 20))).toBeLessThan(3);
});

test("the tail of a large vocabulary gets its share, however the head is sliced", async () => {
  const [size, rows, width] = [5000, 3000, base.architecture.hiddenSize];
  const logits = range(size).map((token) => (token % 1000 === 999 ? 7 : (token % 7) / 7));
  const head = new Float32Array(size * width).map((_, at) => (at % width === 0 ? logits[at / width] : 0));
  const architecture = { ...base.architecture, vocabularySize: size };
  const table = memoryTensor(head, [size, width]);
  const tensors = new Map([embeddingsName(architecture), headName(architecture)].map((name) => [name, table]));
  const buffer = backend.upload(rowsOfWidth(new Float32Array(rows * width).fill(1), width));
  const draw = async (vocabularyRows) => {
    const drafts = range(rows).map((row) => ({ prompt: [], ids: [], random: randomFor(row) }));
    const context = { ...contextWith(), backend: withBudget({ vocabularyRows }) };
    return [...(await nextTokens({ ...base, architecture, tensors }, { buffer, rows }, drafts, context))];
  };
  const drawn = await draw(2000);
  const total = sum(logits.map(Math.exp));
  const chances = logits.map((logit) => Math.exp(logit) / total);
  expect(Math.abs(misfit(drawn, chances))).toBeLessThan(3);
  expect(await draw(777)).toEqual(drawn);
});

test("a sample depends on its seed and index, and not on the batch, the memory or generation_config.json", async () => {
  const prepared = sampler(base, 12, 20);
  const all = await sample(prepared);
  expect(new Set(all.map(({ text }) => text)).size).toBe(12);
  expect(await sample(sampler(base, 1, 20, { first: 7 }))).toEqual([all[7]]);
  expect(await sample(sampler(base, 1, 20, { seed: 1 }))).not.toEqual([all[0]]);
  expect(await sample(prepared, base, { blockRows: 5 })).toEqual(all);

  const { bytes, leastBytes } = prepared.cost([base], backend.budget);
  const tight = withBudget({ memory: (bytes + leastBytes) / 2, workShare: 1 });
  expect(prepared.cost([base], tight.budget).bytes).toBeLessThan(tight.budget.memory);
  expect(await sample(prepared, base, { backend: tight })).toEqual(all);

  const steered = withSettings({ repetition_penalty: 5, no_repeat_ngram_size: 1, num_beams: 4, top_k: 1 });
  expect(await sample(sampler(steered, 12, 20), steered)).toEqual(all);
});

test("own text is cached by the base, more samples extend fewer, and a damaged file is written again", async () => {
  const own = (samples, model = base, seed = 0) =>
    ownText(model, backend, silentReporter, { samples, tokens: 12, seed });
  const few = await own(3);
  const many = await own(40);
  expect(many.length).toBeGreaterThan(35);
  expect(many.slice(0, 3)).toEqual(few);
  const runs = vi.spyOn(backend, "run");
  expect(await own(3)).toEqual(few);
  expect(runs).not.toHaveBeenCalled();
  runs.mockRestore();

  const folder = join(process.env.CPTSCOPE_CACHE, "own-text-v1");
  truncateSync(join(folder, readdirSync(folder)[0], "0-40"), 100);
  expect(await own(40)).toEqual(many);
  expect(await own(3, base, 1)).not.toEqual(few);
  expect(await own(40, await openModel(FINAL))).not.toEqual(many);
});

test("own text fits the positions, is never empty, and ends on a whole character", async () => {
  const endsOften = withSettings({
    eos_token_id: range(base.architecture.vocabularySize).filter((id) => id % 2 === 0),
  });
  const decoding = (decode) => ({
    ...endsOften,
    architecture: { ...base.architecture, maxPositions: 4 },
    tokenizer: { ...base.tokenizer, decode },
  });
  const counting = decoding(async (ids) => `${ids.length}\uFFFD`);
  const [totals, steps] = [[], []];
  const progress = (_label, total) => {
    totals.push(total);
    return { advance: (units) => steps.push(units), finish() {} };
  };
  const texts = await ownText(counting, backend, { ...silentReporter, progress });
  expect(new Set(texts)).toEqual(new Set(["1", "2", "3"]));
  expect([totals, sum(steps)]).toEqual([[64 * 3], 64 * 3]);
  const blank = decoding(async () => "\n");
  await expect(ownText(blank, backend, silentReporter, { seed: 1 })).rejects.toThrow("only blank text");
});

test("a continuation tells whether an end token closed it, and goes on where those are suppressed", async () => {
  const write = async (model, leastTokens?) => continuation(model, "The", { maxTokens: 8, leastTokens });
  const { ids, text, ended } = await write(base);
  expect([ids.length, text, ended]).toEqual([8, await base.tokenizer.decode(ids), false]);
  const stopping = withSettings({ eos_token_id: ids[2] });
  const before = ids.slice(0, ids.indexOf(ids[2]));
  expect(await write(stopping)).toMatchObject({ ids: before, ended: true });
  const endless = await write(stopping, 8);
  expect([endless.ids.length, endless.ids.slice(0, before.length), endless.ended]).toEqual([8, before, false]);
  expect(endless.ids).not.toContain(ids[2]);
});

/** [positions, vocabulary], one request for each. */
async function distributionsOf(model, ids) {
  const all = range(model.architecture.vocabularySize);
  const requests = range(ids.length - 1).flatMap((at) =>
    all.map((token) => ({ ids: Int32Array.of(...ids.subarray(0, at + 1), token), scored: 1 })),
  );
  const [logs] = await score([model], requests);
  return range(ids.length - 1).map((at) => all.map((token) => Math.exp(logs[at * all.length + token])));
}

test("soft targets keep the likeliest tokens exactly, draw the others without bias, and ignore how work is cut", async () => {
  const [{ ids }] = await ownSamples(withSettings({ eos_token_id: [] }), backend, silentReporter, {
    samples: 1,
    tokens: 100,
  });
  const text = { ids, scored: ids.length - 1 };
  const [{ tokens, shares, nats }] = await softTargetsOf(base, [text], backend, 16);
  const chances = await distributionsOf(base, ids);
  let [rare, dueRare] = [0, 0];
  for (const [at, own] of chances.entries()) {
    const kept = range(16).map((place) => ({ chance: own[tokens[16 * at + place]], share: shares[16 * at + place] }));
    expect(sum(kept.map(({ share }) => share))).toBeCloseTo(1, 5);
    expect(nats[at]).toBeCloseTo(-sum(kept.map(({ chance, share }) => share * Math.log(chance))), 3);
    const best = Math.max(...own);
    if (best > 0.2) expect(kept.find(({ chance }) => chance === best).share).toBeCloseTo(best, 4);
    // These are never among the 16 likeliest.
    const bar = own.toSorted((a, b) => b - a)[32];
    rare += sum(kept.map(({ chance, share }) => (chance < bar ? share : 0)));
    dueRare += sum(own.filter((chance) => chance < bar));
  }
  expect(dueRare).toBeGreaterThan(3);
  expect(Math.abs(rare / dueRare - 1)).toBeLessThan(0.15);

  const texts = [
    { ids: Int32Array.of(start, 5, 6), scored: 2 },
    { ids, scored: 7 },
  ];
  const [, last] = await softTargetsOf(base, texts, withBudget({ vocabularyRows: 50 }), 16);
  expect(last.tokens).toEqual(tokens.slice(-7 * 16));
});

test("a chat model's samples are its answers in its template, closed by the token that ends a turn", async () => {
  const folder = join(scratchFolder(), "chat");
  cpSync(BASE, folder, { recursive: true });
  const { eosId } = base.tokenizer;
  const withTemplate = (end) => {
    const turns = `{% for m in messages %}{{ m.content[:9] }}{% if m.role == 'assistant' %}{{ m.content[9:] }}${end}{% endif %}{% endfor %}:`;
    writeFileSync(join(folder, "chat_template.jinja"), turns);
    return openModel(folder);
  };
  expect([await isChatModel(base), await isChatModel(await withTemplate("<other>"))]).toEqual([false, false]);
  const chat = await withTemplate(base.tokenizer.token(eosId));
  expect(await isChatModel(chat)).toBe(true);

  const endsOften = { ...chat, generation: { text: "", settings: { eos_token_id: range(80) } } };
  const ask = () => ownSamples(endsOften, backend, silentReporter, { samples: 8, tokens: 6, answers: true });
  const samples = await ask();
  for (const { ids, scored, prompt, text, ended, targets } of samples) {
    const [asked, answer] = [[...ids.subarray(0, -scored)], [...ids.subarray(-scored)]];
    expect(await base.tokenizer.decode(asked)).toBe(`${prompt.slice(0, 9)}:`);
    expect(await base.tokenizer.decode(answer, { skipSpecial: true })).toContain(text);
    expect([answer.at(-1) === eosId, targets.nats.length]).toEqual([ended, scored]);
  }
  expect(new Set(samples.map(({ prompt }) => prompt)).size).toBe(8);
  expect(samples.some(({ ended }) => ended)).toBe(true);
  const runs = vi.spyOn(backend, "run");
  expect(await ask()).toEqual(samples);
  expect(runs).not.toHaveBeenCalled();
  runs.mockRestore();
});
