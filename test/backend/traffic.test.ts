// What the torch backend sends to its device. The worker is a stand-in that only listens, so no Python is needed.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { eachKeyOf } from "../../src/backend/tiles.js";
import { TorchBackend } from "../../src/backend/torch/backend.js";
import { layoutOf } from "../../src/backend/torch/lowering.js";
import { forward } from "../../src/engine/forward.js";
import { PromptTree } from "../../src/engine/prompt-tree.js";
import { prepareWriting } from "../../src/measure/generation.js";
import { architectureOf } from "../../src/model/architecture.js";
import { slotsOf } from "../../src/model/layout.js";
import { openModel, parameterCount } from "../../src/model/model.js";
import { product, range, sum } from "../../src/support/lists.js";
import { silentReporter } from "../../src/support/reporter.js";
import { BASE } from "../fixtures.js";

describe("weights", async () => {
  const { tokenizer } = await openModel(BASE);
  const config = {
    model_type: "llama",
    num_hidden_layers: 32,
    hidden_size: 4096,
    intermediate_size: 11008,
    num_attention_heads: 32,
    vocab_size: 32000,
  };
  const { tied: _tied, ...architecture } = architectureOf(config, "7b");
  const modelAt = (path, dtype = "BF16") => {
    const tensorOf = ({ shape }, position) => ({ shape, dtype, stored: { path, position, stamp: "" }, read() {} });
    const tensors = new Map(slotsOf(architecture).map((slot, at) => [slot.name, tensorOf(slot, at)]));
    return { name: path, config, architecture, tokenizer, tensors };
  };
  const [base, checkpoint] = [modelAt("base"), modelAt("checkpoint")];
  const prompts = new PromptTree(range(20).map((item) => [1, 2, 3 + item]));

  /** Each way to run gives the weights that it sent, in models. Nothing may overfill the device. */
  async function deviceOf(deviceMemory) {
    const sizes = new Map();
    let [sent, held] = [0, 0];
    const send = ({ action, id, shape, dtype, isNarrow }) => {
      if (action === "load") sent += product(shape);
      if (action === "load" || action === "zeros")
        sizes.set(id, product(shape) * (isNarrow || dtype === "BF16" ? 2 : 4));
      held += (action === "free" ? -1 : 1) * (sizes.get(id) ?? 0);
      if (held > deviceMemory) throw new Error("The device is full.");
    };
    const worker = { send, ask: async () => ({ header: {}, payload: Buffer.alloc(0) }) };
    const backend = await TorchBackend.start({ deviceMemory, precision: "bfloat16" }, silentReporter, worker);
    const context = { backend, progress: silentReporter.progress("", 0) };
    const sentBy = async (work) => {
      sent = 0;
      await work();
      return sent / parameterCount(base);
    };
    const writing = { stop: [], maxTokens: 5 };
    return {
      sweep: (...models) => sentBy(() => forward(models, prompts, context, () => ({}))),
      write: (...models) =>
        sentBy(() => prepareWriting(base, prompts, writing, () => {}).run(models, context, () => {})),
    };
  }

  test("of a model that fits beside its keys are sent once for all tokens, in the run's precision", async () => {
    const { write } = await deviceOf(0.9 * 24e9);
    expect([await write(base), await write(base)]).toEqual([1, 0]);
    expect(await write(checkpoint, base)).toBeLessThanOrEqual(2);
    expect(await write(modelAt("saved wide", "F32"))).toBe(1);
  });

  test("that do not fit stream past those that do", async () => {
    const { write } = await deviceOf(12e9);
    // Over half of them stay, for the four steps after the prompts.
    expect(await write(base)).toBeLessThan(1 + 4 * 0.5);
  });

  test("of two models that take turns stay as far as they fit, and make way when no longer wanted", async () => {
    // There is room for one and a half.
    const { sweep } = await deviceOf((3 * parameterCount(base)) / 0.6);
    expect(await sweep(base, checkpoint)).toBeGreaterThan(1.9);
    expect(await sweep(base, checkpoint)).toBeLessThan(0.5);
    for (const model of [base, checkpoint, base, checkpoint]) expect(await sweep(model)).toBeLessThan(0.52);
    const later = modelAt("later");
    expect([(await sweep(later)) > 0.9, await sweep(later)]).toEqual([true, 0]);
  });
});

describe("masks", () => {
  function visibilityOf(parents, start, window = null) {
    const positions = new Int32Array(parents.length);
    for (const [row, parent] of parents.entries()) positions[row] = parent < 0 ? 0 : positions[parent] + 1;
    const queries = Int32Array.from(range(parents.length - start));
    return { parents, positions, block: { start, end: parents.length }, queries, past: { count: start }, window };
  }

  test("show each query its ancestors within the window, once each", () => {
    const gaps = fc.array(fc.oneof(fc.constant(0), fc.nat(3), fc.nat(40)), {
      minLength: 1,
      maxLength: 60,
      size: "max",
    });
    fc.assert(
      fc.property(gaps, fc.nat(59), fc.option(fc.integer({ min: 1, max: 9 })), (own, start, window) => {
        const parents = own.map((gap, row) => Math.max(-1, row - 1 - gap));
        const visibility = visibilityOf(parents, start % own.length, window);
        const { kinds, arrays, masks } = layoutOf(visibility);
        fc.pre(kinds[0] !== "whole");
        const seen = kinds.flatMap((_, batch) => {
          const [[count, height], keys] = [arrays[`queries ${batch}`].shape, arrays[`keys ${batch}`]];
          const [mask, width] = [masks[`mask ${batch}`], keys.shape[1]];
          return range(count * height).map((slot) => {
            const [row, first] = [slot % height, Math.floor(slot / height) * width];
            const sees = (at) =>
              mask ? mask.firsts.values[at] <= row && row < mask.ends.values[at] : at - first <= row;
            return range(width).flatMap((at) => (sees(first + at) ? keys.values[first + at] : []));
          });
        });
        expect(seen.every((keys) => keys.length > 0)).toBe(true);
        for (const query of visibility.queries) {
          const wanted = [];
          eachKeyOf(visibility, query, (place) => wanted.push(place) > 0);
          expect(seen[arrays.order.values[query]].toSorted()).toEqual(wanted.toSorted());
        }
      }),
      { seed: 1 },
    );
  });

  const chain = (length) => range(length).map((row) => row - 1);
  const step = (shots) => [...chain(shots), ...range(64_000).map((at) => (at < 1000 ? shots - 1 : shots + at - 1000))];
  test.each([
    ["a step of 1,000 items after shots", visibilityOf(step(400), 400 + 63_000), 1000 * 464],
    ["a step of 1,000 samples", visibilityOf(step(1), 1 + 63_000), 1000 * 65],
    ["a sliding window", visibilityOf(chain(32_768), 0, 1024), 32_768 * 1024],
  ])("for %s are a few times the needed pairs, and are made on the device", (_, visibility, needed) => {
    const { arrays, masks } = layoutOf(visibility);
    const pairs = Object.values(masks).map(({ firsts, counting }) => firsts.values.length * counting.values.length);
    expect(sum(pairs)).toBeLessThan(4.5 * needed);
    const sent = [arrays, ...Object.values(masks)].flatMap(Object.values).map(({ values }) => values.byteLength);
    expect(sum(sent)).toBeLessThan(2e6);
  });
});
