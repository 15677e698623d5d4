import { join } from "node:path";
import { expect, test } from "vitest";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { attribute } from "../../src/index.js";
import { addsUp, attributionMeasurement, residualOf, sharesAlong } from "../../src/measure/attribution.js";
import { measureOne } from "../../src/measure/measurement.js";
import { Path } from "../../src/model/hybrid.js";
import { openModel } from "../../src/model/model.js";
import { summarize } from "../../src/scoring/attribution.js";
import { sum } from "../../src/support/lists.js";
import { valuesOf } from "../checkpoint/layouts.js";
import {
  BASE,
  backend,
  contextWith,
  expectClose,
  FAMILIES,
  FINAL,
  FIXTURES,
  readJson,
  TEXT,
  where,
} from "../fixtures.js";
import { isTried } from "../slow.js";
import { movedFamily } from "../study/studies.js";

const { points, families } = readJson(FIXTURES, "attribution.json");
const DOCUMENTS = ["Tá gach duine saor agus comhionann ina ndínit.", "Ní dhéanfar éinne a choinneáil", "Tá"];
const [base, model] = [await openModel(BASE), await openModel(FINAL)];

const tried = Object.keys(families).filter(isTried);

test.each(tried)("%s: shares equal autograd's, and add up to the fall in loss", async (family) => {
  const expected = families[family];
  const path = new Path(await openModel(join(FAMILIES, family)), await openModel(await movedFamily(family)));
  const { ids } = readJson(FAMILIES, family, "reference.json");
  const requests = ids.map((own, document) => ({ document, ids: Int32Array.from(own), scored: own.length - 1 }));
  const { tensors, ...units } = await sharesAlong(path, requests, ids.length, points, contextWith());
  expect(tensors.map(({ name }) => name).sort()).toEqual(Object.keys(expected.tensors).sort());
  for (const { name, shares } of tensors) expectClose(shares, expected.tensors[name], 1e-3);
  for (const [kind, shares] of Object.entries(units)) {
    if (kind === "neurons" && expected.neurons.flat().length === 0) expect(shares).toEqual(expected.neurons);
    else expectClose(shares, expected[kind], 1e-3);
  }
  // Where a token changes experts, the loss jumps. Along the paths of two other models it bends sharply.
  if (units.experts) return;
  const bends = ["gemma4", "qwen3.5"].includes(family);
  const all = bends ? (await sharesAlong(path, requests, ids.length, 24, contextWith())).tensors : tensors;
  expect(sum(all.flatMap(({ shares }) => shares)) / expected.fall).toBeCloseTo(1, 2);
});

test("a change planted in one head and one neuron is found there, and nowhere else", async () => {
  const { headSize, hiddenSize, heads, ffnSize } = base.architecture;
  const planted = {
    "layers.2.self_attn.q_proj.weight": (at) => Math.floor(at / hiddenSize / headSize) === 1,
    "layers.2.self_attn.o_proj.weight": (at) => Math.floor((at % (heads * headSize)) / headSize) === 1,
    "layers.4.mlp.down_proj.weight": (at) => at % ffnSize === 7,
    "layers.4.mlp.up_proj.weight": (at) => Math.floor(at / hiddenSize) === 7,
  };
  const tensors = new Map(base.tensors);
  for (const [name, isIn] of Object.entries(planted)) {
    const values = (await valuesOf(tensors.get(name))).map((value, at) => (isIn(at) ? -2 * value : value));
    tensors.set(name, memoryTensor(values, tensors.get(name).shape));
  }
  const record = await measureOne(attributionMeasurement(base, DOCUMENTS, {}), { ...base, tensors }, { backend });
  const placesOf = (byLayer) =>
    byLayer.flatMap((own, layer) => own.flatMap((share, index) => (share ? `${layer}.${index}` : [])));
  expect([placesOf(record.heads), placesOf(record.neurons), record.tokens.some(Boolean)]).toEqual([
    ["2.1"],
    ["4.7"],
    false,
  ]);
  expect((record.heads[2][1] + record.neurons[4][7]) / (sum(record.baseNats) - sum(record.nats))).toBeCloseTo(1, 1);
});

test("each document's shares add up to its own change, across windows, blocks and chunks", async () => {
  const measurement = attributionMeasurement(base, DOCUMENTS, { points: 16, window: 8 });
  const record = await measureOne(measurement, model, { backend, chunkRows: 20, blockRows: 10 });
  expectClose(
    DOCUMENTS.map((_, document) => sum(record.tensors.map(({ shares }) => shares[document]))),
    record.baseNats.map((before, document) => before - record.nats[document]),
    0.01,
  );
  const { layers, components, change } = summarize(record);
  expect(sum(components.map(({ value }) => value))).toBeCloseTo(change.value, 3);
  expect(layers.every(({ low, value, high }) => low < value && value < high)).toBe(true);
});

test("more points are taken until the shares add up", async () => {
  const name = "layers.0.self_attn.k_proj.weight";
  const { shape } = base.tensors.get(name);
  const sharpened = memoryTensor(
    (await valuesOf(base.tensors.get(name))).map((value) => -12 * value),
    shape,
  );
  const far = { ...base, tensors: new Map(base.tensors).set(name, sharpened) };
  const first = await measureOne(attributionMeasurement(base, DOCUMENTS, { points: 3 }), far, { backend });
  const last = await measureOne(attributionMeasurement(base, DOCUMENTS, {}), far, { backend });
  expect([addsUp(first), addsUp(last), last.points > 3]).toEqual([false, true, true]);
  expect(Math.abs(residualOf(last))).toBeLessThan(Math.abs(residualOf(first)));
});

test("without first tokens, the shares add up to the change in the other tokens' loss", async () => {
  const settings = {
    base: BASE,
    model: FINAL,
    text: { gle: TEXT.gle },
    lossBytes: 400,
    points: 24,
    separateLines: true,
    ...where,
  };
  const [all, rest] = await Promise.all(
    [true, false].map(async (firstTokens) => (await attribute({ ...settings, firstTokens })).languages.gle),
  );
  expect(rest.base).toBeLessThan(all.base);
  expect(Math.abs(rest.residual)).toBeLessThan(0.1 * Math.abs(all.change.value - rest.change.value));
});
