import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { loraTensor } from "../../src/checkpoint/lora.js";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { readSafetensors, writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { openWeights } from "../../src/model/model.js";
import { recordNotices } from "../../src/support/reporter.js";
import { scratchFolder } from "../scratch.js";
import { copyOfLayout, editJson, expectRefusal, layout, randomTensor, valuesOf, writeFile } from "./layouts.js";

const base = await openCheckpoint(layout("llama"));
const openAdapter = (name, options) => openCheckpoint(layout(`adapters/${name}`), options);

function editedAdapter(settings, name = "lora") {
  const folder = copyOfLayout(`adapters/${name}`);
  editJson(join(folder, "adapter_config.json"), settings);
  return folder;
}

async function withTensors(name, edit) {
  const folder = editedAdapter({}, name);
  const file = join(folder, "adapter_model.safetensors");
  await writeSafetensors(file, new Map(edit([...(await readSafetensors(file))])));
  return folder;
}

async function expectMergedAsByPeft({ tensors, config }, name) {
  const merged = await readSafetensors(layout(`merged/${name}.safetensors`));
  expect(tensors.size).toBe(merged.size - (config.tie_word_embeddings ? 1 : 0));
  for (const [storedName, expected] of merged) {
    const isTiedHead = storedName === "lm_head.weight" && config.tie_word_embeddings;
    const tensor = isTiedHead
      ? (tensors.get("embed_tokens.weight") ?? tensors.get("wte.weight"))
      : tensors.get(storedName.replace(/^(model|transformer)\./, ""));
    expect(tensor.shape).toEqual(expected.shape);
    const [actual, wanted] = [await valuesOf(tensor), await valuesOf(expected)];
    const error = Math.max(...actual.map((value, index) => Math.abs(value - wanted[index])));
    expect(error, storedName).toBeLessThan(1e-6);
  }
}

it.each(readdirSync(layout("adapters")))("merges %s as PEFT does", async (name) => {
  await expectMergedAsByPeft(await openAdapter(name), name);
});

it.each(readdirSync(layout("expert-adapters")))("merges %s, by target_parameters, as PEFT does", async (name) => {
  const [own, merged] = await Promise.all(
    ["expert-adapters", "merged"].map((kind) => openWeights(layout(`${kind}/${name}`), {})),
  );
  expect([...own.tensors.keys()]).toEqual([...merged.tensors.keys()]);
  for (const [key, tensor] of own.tensors) {
    for (const first of [0, 1]) {
      const wanted = [...(await valuesOf(merged.tensors.get(key), first))].map((value) => expect.closeTo(value, 5));
      expect([...(await valuesOf(tensor, first))], key).toEqual(wanted);
    }
  }
});

it("matches patterns through wrappers in the stored names", async () => {
  const wrap = ([name, tensor]) => [name.replace(/\.\d\./, "$&_checkpoint_wrapped_module."), tensor];
  const folder = await withTensors("patterns", (tensors) => tensors.map(wrap));
  await expectMergedAsByPeft(await openCheckpoint(folder, { base }), "patterns");
});

it("lists what changed, shares the rest with the base, and notices an attention-only adapter", async () => {
  const reporter = recordNotices();
  await openAdapter("lora", { base, reporter });
  expect(reporter.notices).toEqual([]);
  const { adapter, tensors, config, configFile } = await openAdapter("rslora", { base, reporter });
  expect(reporter.notices).toEqual([expect.stringContaining("true by construction")]);
  expect(adapter.changed).toEqual(
    ["0q", "0v", "1q", "1v"].map(([layer, m]) => `layers.${layer}.self_attn.${m}_proj.weight`),
  );
  expect(tensors.get("norm.weight")).toBe(base.tensors.get("norm.weight"));
  expect([config, configFile]).toEqual([base.config, base.configFile]);
});

it("amends the config for resized and parted embeddings", async () => {
  const tied = await openCheckpoint(layout("tied"));
  const { config } = await openAdapter("tied-resized", { base: tied });
  expect(config).toEqual({ ...tied.config, vocab_size: 14, tie_word_embeddings: false });
  expect(tied.config.vocab_size).toBe(11);
});

it("keeps the head tied when PEFT did and saved the embeddings alone", async () => {
  const folder = await withTensors("kept-tied-saved", (tensors) => tensors.filter(([name]) => !/lm_head/.test(name)));
  const { config, tensors } = await openCheckpoint(folder, { base: await openCheckpoint(layout("tied")) });
  expect([config.tie_word_embeddings, tensors.has("lm_head.weight")]).toEqual([true, false]);
});

it("notices a base of another name than the recorded one", async () => {
  const reporter = recordNotices();
  await openCheckpoint(editedAdapter({ base_model_name_or_path: "org/other" }), { base, reporter });
  expect(reporter.notices).toEqual([expect.stringContaining("trained on org/other")]);
});

it("gives a merged tensor a digest that follows the scale and not the folder", async () => {
  const digests = [];
  for (const settings of [{}, {}, { lora_alpha: 6 }]) {
    const { tensors } = await openCheckpoint(editedAdapter(settings), { base });
    digests.push(await tensors.get("layers.0.mlp.up_proj.weight").digest());
  }
  expect(digests[1]).toBe(digests[0]);
  expect(digests[2]).not.toBe(digests[0]);
});

it("adds the product of the factors to any range, also of a weight that takes several passes", async () => {
  const size = (max) => fc.integer({ min: 1, max });
  const shapes = fc.tuple(size(30), size(9), size(4), fc.boolean());
  const property = fc.asyncProperty(shapes, fc.nat(), fc.nat(), async ([height, width, rank, flipped], a, b) => {
    const factor = (count, rankFirst) => ({
      tensor: randomTensor(rankFirst ? [rank, count] : [count, rank], "BF16", count),
      rankFirst,
    });
    const [weight, rows, columns] = [randomTensor([height, width]), factor(height, flipped), factor(width, !flipped)];
    const [before, left, right] = await Promise.all([weight, rows.tensor, columns.tensor].map((t) => valuesOf(t)));
    const first = a % (height * width);
    const count = b % (height * width - first + 1);
    const merged = await valuesOf(loraTensor(weight, { rows, columns, rank, scale: 0.3 }), first, count);
    return merged.every((value, index) => {
      const [i, j] = [Math.floor((first + index) / width), (first + index) % width];
      let expected = before[first + index];
      for (let k = 0; k < rank; k++) {
        expected +=
          0.3 * (flipped ? left[k * height + i] * right[j * rank + k] : left[i * rank + k] * right[k * width + j]);
      }
      return Math.abs(value - expected) < 1e-6;
    });
  });
  const large = [true, false].map((flipped) => [[1100, 1001, 2, flipped], 1500, 1_090_000]);
  await fc.assert(property, { seed: 4, numRuns: 100, examples: large });
});

describe("refuses", () => {
  it.each([
    [{ use_dora: true }, /disagree on DoRA's magnitudes/],
    [{ peft_type: "IA3" }, /IA3/],
    [{ init_lora_weights: "pissa_niter_4" }, /pissa_niter_4/],
    [{ trainable_token_indices: [0] }, /trainable tokens/],
    [{ modules_to_save: ["lm_head"] }, /lists lm_head in modules_to_save, but the adapter's weights lack it/],
    [{ target_parameters: ["experts.down_proj"] }, /lists experts.down_proj in target_parameters/],
    [{ r: "three" }, /adapter_config.json cannot be used: r is "three"/],
    [{ r: 4 }, /rank 4, but its factors have shapes \[3,/],
    [{ alpha_pattern: { "q_proj\\Z": 1 } }, /alpha_pattern that cannot be used/],
    [{ alpha_pattern: { "(.*.*.*)*x": 1 } }, /alpha_pattern that cannot be used.*timed out/],
  ])("%j", async (settings, message) => {
    await expectRefusal(openCheckpoint(editedAdapter(settings), { base }), message);
  });

  it.each([
    [null, /does not name its base/],
    ["/no/such/folder", /names \/no\/such\/folder as its base.*--base/],
    ["../model", /its own base/],
  ])("the recorded base %s", async (recorded, message) => {
    await expectRefusal(openCheckpoint(editedAdapter({ base_model_name_or_path: recorded })), message);
  });

  it("a base of other shapes or with fewer layers", async () => {
    const tensors = new Map(base.tensors).set("layers.0.mlp.up_proj.weight", randomTensor([9, 4]));
    await expectRefusal(openAdapter("lora", { base: { ...base, tensors } }), /shape \[7,4\], but the weight \[9,4\]/);
    tensors.delete("layers.0.mlp.down_proj.weight");
    await expectRefusal(
      openAdapter("lora", { base: { ...base, tensors } }),
      /down_proj.weight, which .* does not have/,
    );
  });

  it.each([
    ["lora", /1.mlp.up_proj.lora_B/, /lacks lora_B of layers.1.mlp.up_proj/],
    ["resized", /lm_head/, /14 rows but lm_head.weight has 11/],
  ])("%s without %s", async (adapter, lost, message) => {
    const folder = await withTensors(adapter, (tensors) => tensors.filter(([name]) => !lost.test(name)));
    await expectRefusal(openCheckpoint(folder, { base }), message);
  });

  it("a folder with an adapter and a model that is neither its base nor its result", async () => {
    const folder = editedAdapter({});
    cpSync(layout("llama"), folder, { recursive: true });
    cpSync(layout("merged/dora.safetensors"), join(folder, "model.safetensors"));
    await expectRefusal(openCheckpoint(folder, { base }), /both a whole model and an adapter/);
  });
});

it.each(["llama/model", "merged/lora"])("an adapter beside %s is merged just once", async (weights) => {
  const folder = editedAdapter({});
  cpSync(layout("llama/config.json"), join(folder, "config.json"));
  cpSync(layout(`${weights}.safetensors`), join(folder, "model.safetensors"));
  await expectMergedAsByPeft(await openCheckpoint(folder, { base }), "lora");
});

it("a second stage is merged into its own base, whatever --base is", async () => {
  const first = copyOfLayout("llama");
  cpSync(layout("merged/rslora.safetensors"), join(first, "model.safetensors"));
  const reporter = recordNotices();
  const folder = editedAdapter({ base_model_name_or_path: layout("llama") });
  await expectMergedAsByPeft(await openCheckpoint(folder, { base: await openCheckpoint(first), reporter }), "lora");
  expect(reporter.notices).toEqual([expect.stringContaining("merged into its own base")]);
});

it("finds an adapter one folder down, and runs it with the config that lies beside it", async () => {
  const step = scratchFolder();
  const folder = copyOfLayout("adapters/lora", join(step, "pt_lora_model"));
  const stretched = { ...base.config, rope_parameters: { rope_type: "linear", factor: 4, rope_theta: 10_000 } };
  writeFile(join(folder, "config.json"), { ...stretched, quantization_config: { quant_method: "bitsandbytes" } });
  const opened = await openCheckpoint(step, { base });
  await expectMergedAsByPeft(opened, "lora");
  expect(opened.config).toEqual(stretched);
  cpSync(layout("gpt2/config.json"), join(folder, "config.json"));
  await expectRefusal(openCheckpoint(step, { base }), /config.json lies beside an adapter, but does not describe/);
});

it("passes over a copy of an adapter or a value head beside it, and refuses other weights", async () => {
  const folder = editedAdapter({});
  const own = await readSafetensors(join(folder, "adapter_model.safetensors"));
  const copy = [...own].map(([name, tensor]) => [name.replace(".weight", ".default.weight"), tensor]);
  await writeSafetensors(join(folder, "copy.safetensors"), new Map(copy));
  await writeSafetensors(join(folder, "value_head.safetensors"), new Map([["v_head.summary.bias", randomTensor([1])]]));
  await expectMergedAsByPeft(await openCheckpoint(folder, { base }), "lora");
  await writeSafetensors(join(folder, "extra.safetensors"), new Map([["model.norm.weight", randomTensor([4])]]));
  await expectRefusal(
    openCheckpoint(folder, { base }),
    /extra.safetensors lies beside an adapter, and holds norm.weight/,
  );
  cpSync(layout("torch/nested.bin"), join(folder, "also.pt"));
  await expectRefusal(openCheckpoint(folder, { base }), /also.pt lies beside an adapter, and may hold trained weights/);
});

it("leaves the embeddings alone where a tied base stores them under the head's name", async () => {
  const tied = await openCheckpoint(layout("tied"));
  const renamed = [...tied.tensors].map(([name, tensor]) => [name.replace("embed_tokens", "lm_head"), tensor]);
  await expectMergedAsByPeft(
    await openAdapter("tied-head", { base: { ...tied, tensors: new Map(renamed) } }),
    "tied-head",
  );
});
