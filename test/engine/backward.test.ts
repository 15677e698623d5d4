// The backward sweep as an observer sees it, on documents of many lengths.

import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { backward } from "../../src/engine/backward.js";
import { derivativesCost, derivativesOf } from "../../src/engine/derivatives.js";
import { GradientSums } from "../../src/engine/gradient-sinks.js";
import { softTargetsOf } from "../../src/measure/own-text.js";
import { layerSlots } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { product, range, sum } from "../../src/support/lists.js";
import { Random } from "../../src/support/random.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { backend, contextWith, expectClose, FAMILIES, readJson, referenceGradients, score } from "../fixtures.js";
import { RUNS_SLOW } from "../slow.js";

const families = readdirSync(FAMILIES).filter((name) => existsSync(join(FAMILIES, name, "reference.json")));

/** Adds up the pieces, by name. */
async function gradientsOf(model, documents, { blockRows = 1024, frozenToken, ...options } = {}) {
  const gradients = new Map([...model.tensors].map(([name, { shape }]) => [name, new Float64Array(product(shape))]));
  const onGradients = async (pieces) => {
    for (const { name, rows, buffer } of pieces) {
      const first = rows.start * product(model.tensors.get(name).shape.slice(1));
      for (const [index, value] of (await backend.read(buffer)).entries()) gradients.get(name)[first + index] += value;
    }
  };
  const sink = new GradientSums({ names: new Set(gradients.keys()), onGradients, frozenToken }, backend);
  return { gradients, nats: await backward(model, documents, { ...contextWith(), blockRows }, sink, options) };
}

function relativeError(ours, theirs) {
  return Math.sqrt(
    sum(Array.from(ours, (value, at) => (value - theirs[at]) ** 2)) / sum(Array.from(theirs, (value) => value ** 2)),
  );
}

function documentsOf(lengths) {
  const random = new Random(2);
  return lengths.map((length) => ({
    ids: Int32Array.from(range(length), () => 2 + random.below(250)),
    weight: 0.5 + random.uniform(),
  }));
}

test.each(families)("%s: streamed pieces add up to PyTorch's gradients", async (family) => {
  const model = await openModel(join(FAMILIES, family));
  const { ids, logProbabilities } = readJson(FAMILIES, family, "reference.json");
  const documents = ids.map((own) => ({ ids: Int32Array.from(own), weight: 1 / (2 * (own.length - 1)) }));
  const sizes = { blockRows: ids[0].length, lossRows: 30, vocabularyRows: 110, frozenToken: model.config.pad_token_id };
  const { gradients, nats } = await gradientsOf(model, documents, sizes);
  expectClose(
    nats,
    logProbabilities.map((own) => -sum(own)),
    1e-3,
  );
  for (const [name, theirs] of await referenceGradients(family)) {
    expect(relativeError(gradients.get(name), await valuesOf(theirs)), name).toBeLessThan(1e-4);
  }
});

test.each(["gemma2", "gpt2", "qwen3.5-moe", ...(RUNS_SLOW ? ["gpt-neox", "gemma4"] : [])])(
  "%s: documents of any lengths give the sum of their own gradients",
  async (family) => {
    const model = await openModel(join(FAMILIES, family));
    const documents = documentsOf([2, 200, 7, 7, 61, 3, 130]);
    const alone = [];
    for (const document of documents) alone.push(await gradientsOf(model, [document]));
    const [scores] = await score(
      [model],
      documents.map(({ ids }) => ({ ids, scored: ids.length - 1 })),
    );
    for (const options of [{}, { blockRows: 100, firstSavingLayer: 1 }]) {
      const { gradients, nats } = await gradientsOf(model, documents, options);
      expectClose(
        nats,
        scores.map((value) => -value),
        1e-3,
      );
      for (const [name, ours] of gradients) {
        // The final norm undoes this one, so its gradient is all rounding.
        if (name === "layers.3.layer_scalar") continue;
        const total = ours.map((_, at) => sum(alone.map((own) => own.gradients.get(name)[at])));
        expect(relativeError(ours, total), name).toBeLessThan(1e-4);
      }
    }
  },
);

test("rows that are not scored skip the head, and count for nothing", async () => {
  const model = await openModel(join(FAMILIES, "gemma2"));
  const [first, second, third] = documentsOf([20, 9, 14]);
  const some = [{ ...first, scored: 4 }, { ...second, scored: 0 }, third];
  const run = vi.spyOn(backend, "run");
  const ours = await gradientsOf(model, some, { lossRows: 7 });
  const headRuns = run.mock.calls.filter(([{ key }]) => key.startsWith("head"));
  expect(headRuns).toHaveLength(Math.ceil((4 + 13) / 7));
  run.mockRestore();
  const whole = await gradientsOf(model, [first, third]);
  const start = await gradientsOf(model, [{ ...first, ids: first.ids.subarray(0, -4) }]);
  expectClose(ours.nats, [whole.nats[0] - start.nats[0], 0, whole.nats[1]], 1e-3);
  for (const [name, own] of ours.gradients) {
    const due = whole.gradients.get(name).map((value, at) => value - start.gradients.get(name)[at]);
    expect(relativeError(own, due), name).toBeLessThan(1e-4);
  }
  expect((await gradientsOf(model, [some[1]])).nats).toEqual([0]);
});

test.each(["gemma2", "qwen3.5-moe"])(
  "%s: derivatives save products as memory allows, to one result",
  async (family) => {
    const model = await openModel(join(FAMILIES, family));
    const documents = documentsOf([30, 9]);
    const { budget } = backend;
    const { memory } = budget;
    const bytesIn = (own) => derivativesCost(model.architecture, documents, { ...budget, memory: own }).bytes;
    const [least, most] = [bytesIn(0), bytesIn(memory)];
    const keep = vi.spyOn(backend, "keep");
    const results = [];
    for (const allowed of [least, most, memory]) {
      keep.mockClear();
      budget.memory = allowed / budget.workShare;
      expect(bytesIn(budget.memory)).toBeLessThanOrEqual(allowed);
      const { byDocument } = await derivativesOf(model, model.tensors, documents, contextWith()).finally(() => {
        budget.memory = memory;
      });
      results.push({ kept: keep.mock.calls.length, values: [...byDocument.values()] });
    }
    keep.mockRestore();
    for (const index of [1, 2]) {
      expect(results[index].kept).toBeGreaterThan(results[index - 1].kept);
      expectClose(results[index].values, results[0].values, 1e-4);
    }
  },
);

test("holds the weights of no more than two stages at a time", async () => {
  const model = await openModel(join(FAMILIES, "gemma3"));
  const [load, free] = [backend.load.bind(backend), backend.free.bind(backend)];
  const held = new Set();
  let most = 0;
  vi.spyOn(backend, "load").mockImplementation(async (...given) => {
    const buffer = await load(...given);
    most = Math.max(most, held.add(buffer).size);
    return buffer;
  });
  vi.spyOn(backend, "free").mockImplementation((...buffers) => {
    for (const buffer of buffers) held.delete(buffer);
    free(...buffers);
  });
  await gradientsOf(model, documentsOf([30, 9]));
  vi.restoreAllMocks();
  expect([most, held.size]).toEqual([layerSlots(model.architecture, 0).length, 0]);
});

/** One for each way of laying out heads and neurons. */
const LAYOUTS = ["qwen2", "phi3", "gpt-neox", "gpt2", "gemma4", "qwen3.5-moe"];

test.each(RUNS_SLOW ? families : LAYOUTS)(
  "%s: a unit's axes name weights that act through that unit alone",
  async (family) => {
    const model = await openModel(join(FAMILIES, family));
    // With a head's or a neuron's way out set to zero, nothing that leads into it gets a gradient.
    // Where the second layer's mixer or FFN is not of the family's own kind, the first one's is.
    const layer = model.architecture.delta || model.architecture.experts ? 0 : 1;
    for (const kind of ["head", model.architecture.experts ? "expert" : "neuron"]) {
      const slots = layerSlots(model.architecture, layer).filter(({ units }) => units.some((own) => own.kind === kind));
      const isIn = ({ shape, units }, element) =>
        units.some(({ kind: own, axis, start, size }) => {
          const index = Math.floor(element / product(shape.slice(axis + 1))) % shape[axis];
          return own === kind && Math.floor((index - start) / size) === 1;
        });
      const out = slots.at(-1);
      const values = (await valuesOf(model.tensors.get(out.name))).map((value, at) => (isIn(out, at) ? 0 : value));
      const tensors = new Map(model.tensors).set(out.name, memoryTensor(values, out.shape));
      const { gradients } = await gradientsOf({ ...model, tensors }, documentsOf([20]));
      // A norm over all heads carries a gradient from each to the others.
      if (kind === "head" && model.architecture.family.queryKeyNorm === "all-heads") continue;
      for (const slot of slots.slice(0, -1)) {
        const own = gradients.get(slot.name).filter((_, at) => isIn(slot, at));
        expect([own.length > 0, own.every((value) => value === 0)], slot.name).toEqual([true, true]);
        expect(gradients.get(slot.name).some((value) => value !== 0)).toBe(true);
      }
    }
  },
);

test("soft targets weigh as their tokens would one by one, beside plain documents and in either sink", async () => {
  const model = await openModel(join(FAMILIES, "gemma2"));
  const [plain, { ids, weight }] = documentsOf([9, 6]);
  const [tokens, shares] = [Int32Array.of(3, 200, 0, 120, 7, 121), Float32Array.of(0.75, 0.25, 0, 0.5, 0.3, 0.2)];
  const soft = { ids, weight, scored: 2, targets: { width: 3, tokens, shares, nats: Float32Array.of(1, 2) } };
  const apart = [0, 1, 3, 4, 5].map((cell) => ({
    ids: Int32Array.of(...ids.subarray(0, cell < 3 ? 4 : 5), tokens[cell]),
    weight: weight * shares[cell],
    scored: 1,
  }));
  const ours = await gradientsOf(model, [plain, soft], { lossRows: 4, vocabularyRows: 110 });
  const theirs = await gradientsOf(model, [plain, ...apart]);
  const crossEntropy = sum(apart.map((own, at) => (own.weight / weight) * theirs.nats[at + 1]));
  expectClose(ours.nats, [theirs.nats[0], crossEntropy - 3], 1e-4);
  for (const [name, own] of ours.gradients) expect(relativeError(own, theirs.gradients.get(name))).toBeLessThan(1e-4);

  const { gradients } = await gradientsOf(model, [{ ...soft, weight: 1 }]);
  const { byDocument } = await derivativesOf(model, model.tensors, [plain, soft], contextWith());
  for (const [name, tensor] of model.tensors) {
    const due = sum(Array.from(await valuesOf(tensor), (value, at) => value * gradients.get(name)[at]));
    expect(byDocument.get(name)[1]).toBeCloseTo(due, 3);
  }
});

test("a model is at no distance from its own soft targets, and has no gradient if they are whole", async () => {
  const model = await openModel(join(FAMILIES, "gemma2"));
  const [document] = documentsOf([12]);
  const text = { ...document, scored: 8 };
  const pull = async (width) => {
    const [targets] = width ? await softTargetsOf(model, [text], backend, width) : [];
    const { nats, gradients } = await gradientsOf(model, [{ ...text, targets }]);
    if (targets) expect(nats[0]).toBeCloseTo(0, 3);
    return Math.sqrt(sum([...gradients.values()].map((own) => own.reduce((total, value) => total + value ** 2, 0))));
  };
  const plain = await pull();
  expect(await pull(32)).toBeLessThan(plain / 4);
  expect(await pull(model.architecture.vocabularySize)).toBeLessThan(plain / 1e4);
});
