import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { OnnxBackend } from "../../src/backend/onnx/backend.js";
import { readSafetensors } from "../../src/checkpoint/safetensors.js";
import { memoryTensor } from "../../src/checkpoint/tensor.js";
import { slotsOf, storedName } from "../../src/model/layout.js";
import { openModel } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { factorNames } from "../../src/model/sublayers/sublayer.js";
import { InputError } from "../../src/support/errors.js";
import { product, range, sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { adaptableMatrices, withFactors } from "../../src/train/lora.js";
import { plannedBytes, settlePlan, Trainer } from "../../src/train/trainer.js";
import { backend, referenceGradients, where } from "../fixtures.js";
import { isTried, RUNS_SLOW } from "../slow.js";

const FAMILIES = join(import.meta.dirname, "../fixtures/families");
const families = readdirSync(FAMILIES).filter((name) => !name.endsWith(".json"));
const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
const steps = readJson(FAMILIES, "../training/steps.json");
const batches = steps.batches.map((batch) => batch.map((ids) => Int32Array.from(ids)));

const open = (family) => openModel(join(FAMILIES, family));
const namesOf = (model, selector) =>
  (selector
    ? select(model.architecture, selector)
    : slotsOf(model.architecture).filter(({ name }) => model.tensors.has(name))
  )
    .filter(({ isFixed }) => !isFixed)
    .map(({ name }) => name);
const trainerOf = (model, selector, plan?) =>
  Trainer.create(model, namesOf(model, selector), steps.settings, backend, plan);
const digests = (tensors) => Promise.all([...tensors.values()].map((tensor) => tensor.digest()));

async function valuesOf(tensor) {
  const values = new Float32Array(product(tensor.shape));
  await tensor.read(values);
  return values;
}

async function train(trainer, from, to) {
  const results = [];
  for (let step = from; step < to; step++) results.push(await trainer.step(batches[step], steps.rates[step]));
  return results;
}

/** With a beta1 of 0 and no clipping, the first moment is the gradient. */
async function expectReferenceGradients(family, selector, plan?) {
  const model = await open(family);
  const reference = readJson(FAMILIES, family, "reference.json");
  const expected = await referenceGradients(family);
  const settings = { ...steps.settings, window: reference.ids[0].length, batch: 2, beta1: 0, clip: Infinity };
  const names = namesOf(model, selector);
  const trainer = await Trainer.create(model, names, settings, backend, plan);
  const windows = reference.ids.map((ids) => Int32Array.from(ids));
  expect((await trainer.step(windows, 0)).loss).toBeCloseTo(reference.loss, 4);
  const state = trainer.optimizer.state();
  expect(state.size).toBe(2 * (selector ? names.length : expected.size));
  for (const name of names) {
    const ours = await valuesOf(state.get(`${name}.exp_avg`));
    const theirs = await valuesOf(expected.get(name));
    const error = Math.hypot(...ours.map((value, index) => value - theirs[index])) / Math.hypot(...theirs);
    expect(error, name).toBeLessThan(1e-4);
  }
}

describe("gradients equal PyTorch's", () => {
  test.each(families)("for every tensor of %s", (family) => expectReferenceGradients(family, null));

  test("under any plan, for any part of the model", async () => {
    const plans = fc.record({
      formatVersion: fc.constant(2),
      microBatch: fc.integer({ min: 1, max: 2 }),
      recomputedLayers: fc.integer({ min: 0, max: 3 }),
      lossChunk: fc.integer({ min: 11, max: 80 }),
      vocabularyBlock: fc.integer({ min: 37, max: 330 }),
    });
    const selectors = fc.constantFrom(null, "attention@1", "norms@1+ffn@0", "embeddings", "final-norm");
    const kinds = fc.constantFrom("gemma2", "gemma3", "gpt2", "phi3", "qwen2", "gpt-neox", "gemma4", "qwen3.5-moe");
    await fc.assert(fc.asyncProperty(kinds, selectors, plans, expectReferenceGradients), { seed: 1, numRuns: 14 });
  });
});

describe("steps follow PyTorch's", () => {
  // A step of a tiny model is all overhead, and more of it through Python.
  const most = RUNS_SLOW && where.engine !== "torch" ? 50 : 12;
  const runs = steps.runs.map((run) => [run.family, run.selector ?? "all", JSON.stringify(run.config), run]);
  test.each(runs.filter(([family]) => isTried(family)))(
    "%s, training %s, with %s",
    async (family, _part, _config, { selector, config, losses, norms }) => {
      const model = await open(family);
      const trainer = await trainerOf({ ...model, config: { ...model.config, ...config } }, selector);
      for (const [step, { loss, gradientNorm }] of (await train(trainer, 0, Math.min(most, losses.length))).entries()) {
        expect(Math.abs(loss - losses[step]), `loss ${step}`).toBeLessThan(1e-4);
        expect(Math.abs(gradientNorm / norms[step] - 1), `norm ${step}`).toBeLessThan(1e-3);
      }
    },
  );

  // Some runs magnify rounding, which differs by chip, so their late steps are each taken from PyTorch's own weights.
  test.each(runs.filter(([, , , run]) => run.singles))("late in %s, training %s", async (family, part, _, run) => {
    const model = await open(family);
    const saved = await readSafetensors(join(FAMILIES, "../training/late-weights.safetensors"));
    const tensors = new Map(model.tensors);
    for (const name of namesOf(model, run.selector)) {
      const tensor = saved.get(`${family} ${part}/${storedName(model.architecture, name)}`);
      tensors.set(name, memoryTensor(await valuesOf(tensor), tensors.get(name).shape));
    }
    for (const { step, rate, loss, norm, lossAfter } of run.singles) {
      const trainer = await trainerOf({ ...model, tensors }, run.selector);
      const [before, after] = [await trainer.step(batches[step], rate), await trainer.step(batches[step], 0)];
      expect(Math.abs(before.loss - loss), `loss ${step}`).toBeLessThan(1e-5);
      expect(Math.abs(before.gradientNorm / norm - 1), `norm ${step}`).toBeLessThan(5e-5);
      expect(Math.abs(after.loss - lossAfter), `loss after ${step}`).toBeLessThan(2e-5);
    }
  });
});

describe("a trainer", () => {
  test("resumes to the same bytes as an unbroken run", async () => {
    const model = await open("gemma3");
    const plan = { ...(await trainerOf(model, null)).plan, microBatch: 2, lossChunk: 25, recomputedLayers: 1 };
    const [unbroken, broken] = [await trainerOf(model, null, plan), await trainerOf(model, null, plan)];
    const results = await train(unbroken, 0, 8);
    await train(broken, 0, 4);
    const resumed = await trainerOf(broken.model, null, JSON.parse(JSON.stringify(broken.plan)));
    await resumed.optimizer.restore(broken.optimizer.state(), 4);
    expect(await train(resumed, 4, 8)).toEqual(results.slice(4));
    expect(await digests(resumed.model.tensors)).toEqual(await digests(unbroken.model.tensors));
    expect(await digests(resumed.optimizer.state())).toEqual(await digests(unbroken.optimizer.state()));
  });

  test("counts the windows of each micro-batch, the last being short", async () => {
    const model = await open("llama");
    const trainer = await trainerOf(model, null, { ...(await trainerOf(model, null)).plan, microBatch: 2 });
    const counts = [];
    const { loss, gradientNorm } = await trainer.step(batches[0], 0, (count) => counts.push(count));
    expect(counts).toEqual([2, 1]);
    expect(loss).toBeCloseTo(steps.runs[0].losses[0], 4);
    expect(gradientNorm).toBeCloseTo(steps.runs[0].norms[0], 4);
  });

  test("leaves frozen tensors alone, and runs nothing backward below the lowest trained layer", async () => {
    const model = await open("gemma3");
    const name = "layers.1.self_attn.v_proj.weight";
    const trainer = await Trainer.create(model, [name], steps.settings, backend);
    const run = vi.spyOn(backend, "run");
    await train(trainer, 1, 2);
    const gradientsByRun = run.mock.calls
      .map(([, , into = {}]) => Object.keys(into).flatMap((output) => output.split("gradient of ").slice(1)))
      .filter((names) => names.length > 0);
    run.mockRestore();
    // The head, the final norm, both sublayers of layer 2, and those of layer 1.
    expect(gradientsByRun).toEqual([...new Array(5).fill(["input"]), ["self_attn.v_proj.weight"]]);
    expect([...trainer.optimizer.state().keys()]).toEqual([`${name}.exp_avg`, `${name}.exp_avg_sq`]);
    for (const [key, tensor] of model.tensors) expect(trainer.model.tensors.get(key) === tensor).toBe(key !== name);
    expect(trainer.model.tensors.get(name).dtype).toBe("F32");
  });

  test.each([Number.NaN, Infinity])("updates nothing when a weight is %d", async (poison) => {
    const model = await open("llama");
    const values = (await valuesOf(model.tensors.get("norm.weight"))).fill(poison, 0, 1);
    const tensors = new Map(model.tensors).set("norm.weight", memoryTensor(values, [values.length]));
    const trainer = await trainerOf({ ...model, tensors }, null);
    const all = () => Promise.all([trainer.model.tensors, trainer.optimizer.state()].map(digests));
    const before = await all();
    expect(Number.isFinite((await trainer.step(batches[0], 0.1)).loss)).toBe(false);
    expect(await all()).toEqual(before);
  });

  test("refuses what it cannot train", async () => {
    const model = await open("gpt2");
    const create = (names, changes = {}, plan = undefined) =>
      Trainer.create(model, names, { ...steps.settings, ...changes }, backend, plan);
    const trainer = await create(["ln_f.bias"]);
    const other = await create(["ln_f.weight"]);
    const misshapen = new Map(
      [...trainer.optimizer.state().keys()].map((key) => [key, memoryTensor(Float32Array.of(0), [1])]),
    );
    const refusals = [
      [() => create(["ln_f.bias"], {}, { ...trainer.plan, lossChunk: 0 }), /lossChunk/],
      [() => trainer.step(batches[0].with(1, batches[0][1].with(3, 300)), 0), /token 300/],
      [() => trainer.optimizer.restore(other.optimizer.state(), 1), /ln_f\.weight\.exp_avg, which is not trained/],
      [() => trainer.optimizer.restore(new Map(), 1), /lacks ln_f\.bias\.exp_avg/],
      [() => trainer.optimizer.restore(misshapen, 1), /shape \[1\], not \[24\]/],
    ];
    for (const [attempt, message] of refusals) {
      const error = await attempt().catch((thrown) => thrown);
      expect(error).toBeInstanceOf(InputError);
      expect(error.message).toMatch(message);
    }
  });
});

/** Counts the bytes of every buffer that it has given out and not been given back. */
class CountingBackend extends OnnxBackend {
  live = new Map();
  most = 0;

  bytes = () => sum(this.live.values());

  count(buffer) {
    // A view of a trained tensor has no owner.
    if (buffer.owner) this.live.set(buffer, buffer.values.buffer.byteLength);
    this.most = Math.max(this.most, this.bytes());
    return buffer;
  }

  zeros = (shape) => this.count(super.zeros(shape));
  load = async (...given) => this.count(await super.load(...given));

  async run(...given) {
    const outputs = await super.run(...given);
    for (const buffer of Object.values(outputs)) this.count(buffer);
    return outputs;
  }

  keep(buffer) {
    super.keep(buffer);
    this.count(buffer);
  }

  free(...buffers) {
    for (const buffer of buffers) this.live.delete(buffer);
    super.free(...buffers);
  }
}

describe.skipIf(where.engine === "torch")("the buffers that a step really holds", () => {
  const settings = { ...steps.settings, window: 64, batch: 5 };
  const windows = range(settings.batch).map((first) => Int32Array.from(range(settings.window), (at) => first + at));

  test.each([
    ["llama", "all", null, {}],
    ["llama", "all", null, { microBatch: 1, recomputedLayers: 2, lossChunk: 16 }],
    ["llama", "ffn@1", null, { microBatch: 2 }],
    ["llama", "attention+ffn", 16, {}],
    ["llama", "attention+ffn", 16, { microBatch: 2, recomputedLayers: 2, lossChunk: 16 }],
    ["gpt2", "attention+ffn", 4, {}],
    ["gemma4", "all", null, {}],
    ["qwen3.5-moe", "all", null, {}],
    ["qwen3.5-moe", "all", null, { microBatch: 1, recomputedLayers: 4, lossChunk: 16 }],
  ])("are those of its plan: %s, %s, rank %s, %j", async (family, selector, rank, changes) => {
    const base = await open(family);
    const matrices = rank && adaptableMatrices(select(base.architecture, selector), silentReporter);
    const model = rank ? withFactors(base, { rank, alpha: 1, matrices }, 0) : base;
    const names = rank
      ? matrices.flatMap(factorNames)
      : namesOf(model, selector).filter((name) => model.tensors.has(name));
    const workload = { model, trained: new Set(names), settings };
    const counting = new CountingBackend({ threads: 1 });
    const plan = { ...settlePlan(workload, counting.budget), ...changes };
    const { held, buffers } = plannedBytes(workload, plan);
    const trainer = await Trainer.create(model, names, settings, counting, plan);
    await trainer.step(windows, 0.01);
    expect(counting.bytes()).toBe(held);
    expect((counting.most - held) / buffers).toBeGreaterThan(0.7);
    expect((counting.most - held) / buffers).toBeLessThanOrEqual(1);
  });
});

describe("the plan for a model of SmolLM2-135M's shape", async () => {
  const tiny = await open("llama");
  const sizes = { hiddenSize: 576, ffnSize: 1536, heads: 9, keyValueHeads: 3, headSize: 64, vocabularySize: 49152 };
  const architecture = { ...tiny.architecture, ...sizes, layers: Array(30).fill(tiny.architecture.layers[0]) };
  const names = select(architecture, "embeddings+layers+final-norm").map((slot) => slot.name);
  const model = { ...tiny, architecture, tensors: new Map(names.map((name) => [name, null])) };
  const workload = (window, batch) => ({ model, trained: new Set(names), settings: { window, batch } });
  const within = (gigabytes) => new OnnxBackend({ threads: 2, memory: gigabytes * 2 ** 30 }).budget;

  test("recomputes only as many layers as memory demands", () => {
    const recomputed = [8, 3.8, 3.2].map((size) => settlePlan(workload(2048, 8), within(size)).recomputedLayers);
    expect(recomputed[0]).toBe(0);
    expect(recomputed[1]).toBeGreaterThan(0);
    expect(recomputed[2]).toBeGreaterThan(recomputed[1]);
  });

  test("exists for any batch, and for LoRA in under half the memory", () => {
    for (const batch of [1, 3, 5000])
      expect(settlePlan(workload(100, batch), within(3.2)).microBatch).toBeLessThanOrEqual(batch);
    const matrices = adaptableMatrices(select(architecture, "layers"), silentReporter);
    const adapted = { ...model, architecture: { ...architecture, lora: { rank: 16, alpha: 32, matrices } } };
    const withLora = { ...workload(2048, 8), model: adapted, trained: new Set(matrices.flatMap(factorNames)) };
    // PEFT counts 4,884,480 parameters.
    expect(plannedBytes(withLora, settlePlan(withLora, within(1.5))).held).toBe(16 * 4_884_480);
  });

  test("is refused with the figures when nothing fits, before any weight is read", async () => {
    await expect(
      Trainer.create(model, names, { ...steps.settings, window: 2048 }, { budget: within(2) }),
    ).rejects.toThrow(/but 2\.0 GB is allowed: 2\.0 GB for the trained weights/);
  });
});
