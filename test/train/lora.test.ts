import { createHash } from "node:crypto";
import { cpSync, readdirSync, rmSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { trainAdapter } from "../../reference/lora-adapters.js";
import { readSafetensors, writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { listSeries } from "../../src/checkpoint/series.js";
import { splicedTensor } from "../../src/checkpoint/tensor.js";
import { readRunSettings } from "../../src/checkpoint/training-run.js";
import { bitsPerByte } from "../../src/measure/loss.js";
import { measureOne } from "../../src/measure/measurement.js";
import { writeModel } from "../../src/model/export.js";
import { openModel } from "../../src/model/model.js";
import { select } from "../../src/model/selector.js";
import { recordNotices, silentReporter } from "../../src/support/reporter.js";
import { publishedSize } from "../../src/tokenizer/tokenizer.js";
import { adaptableMatrices, adapterBaseOf } from "../../src/train/lora.js";
import { heldOutLosses, planRun } from "../../src/train/plan.js";
import { recipeSchema } from "../../src/train/recipe.js";
import { train } from "../../src/train/train.js";
import { editJson, randomTensor, valuesOf, writeFile } from "../checkpoint/layouts.js";
import { backend, expectClose, FAMILIES, FIXTURES, readJson, score, where } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { isTried } from "../slow.js";
import { afterStep, BASE, filesUnder, tinyRecipe } from "./runs.js";

const WEIGHTS = "adapter_model.safetensors";
const onTorch = where.engine === "torch";

describe("LoRA follows PEFT", () => {
  const { rates, runs } = readJson(FIXTURES, "training/lora.json");
  const unseen = readJson(FIXTURES, "training/steps.json").batches[rates.length];
  // A step of a tiny model is all overhead, and more of it through Python.
  const chosen = runs.filter(({ model }) => (onTorch ? /gpt2|qwen3.5-moe/.test(model) : isTried(basename(model))));
  test.each(chosen)("$model, adapting $selector, with rows $rows", async (run) => {
    const folder = scratchFolder();
    const { base, results } = await trainAdapter({ ...run, rates }, folder, backend);
    const [losses, norms] = [results.map(({ loss }) => loss), results.map(({ gradientNorm }) => gradientNorm)];
    expectClose(losses, run.losses, 1e-4);
    expectClose(
      norms.map((norm, step) => norm / run.norms[step]),
      rates.map(() => 1),
      1e-3,
    );

    const adapter = join(folder, "end");
    const config = { ...readJson(adapter, "adapter_config.json"), base_model_name_or_path: null };
    const layout = JSON.stringify([config, [...(await readSafetensors(join(adapter, WEIGHTS))).keys()].sort()]);
    expect(createHash("sha256").update(layout).digest("hex").slice(0, 16)).toBe(run.layout);
    const requests = unseen.map((ids) => ({ ids, scored: ids.length - 1 }));
    expectClose(await score([await openModel(adapter, { base })], requests), run.scores, 1e-3);
  });
});

describe.skipIf(onTorch)("train --lora", () => {
  const LORA = { lora: 4, lr: 0.02, only: "attention@1-2+down_proj@3" };

  test("lowers the held-out loss, and writes adapters that score as the run said", async () => {
    const recipe = tinyRecipe(LORA);
    const result = await train(recipe);
    const { start, trained, ...plan } = await planRun(recipeSchema.parse(recipe), silentReporter);
    const sides = trained.flatMap((name) => start.tensors.get(name).shape);
    expect(trained).toHaveLength(9);
    expect(result).toMatchObject({ trainedParameters: 4 * sides.reduce((a, b) => a + b), totalParameters: 78_752 });

    const last = (await listSeries([recipe.out])).checkpoints[2].source;
    expect(readdirSync(last)).not.toContain("model.safetensors");
    const stated = { r: 4, lora_alpha: 8, base_model_name_or_path: resolve(BASE) };
    expect(readJson(last, "adapter_config.json")).toMatchObject(stated);
    expect((await readRunSettings(last)).settings).toMatchObject({ lora: 4, loraAlpha: 8 });
    const merged = await openModel(last);
    expect(merged.checkpoint.adapter.changed).toEqual(trained.toSorted());
    const bitsOf = async (model) =>
      bitsPerByte(await measureOne(heldOutLosses(plan).get("gle"), model, { backend, reporter: silentReporter }));
    const [before, after] = [await bitsOf(start), await bitsOf(merged)];
    expectClose(
      [0, 3].map((index) => result.heldOut[index].bitsPerByte.gle),
      [before, after],
      1e-5,
    );
    expect(after).toBeLessThan(before - 0.02);
  });

  test("resumes to the same bytes, also once its base has moved, and only as it began", async () => {
    const [first, second] = [scratchFolder(), scratchFolder()];
    for (const folder of [first, second]) cpSync(BASE, folder, { recursive: true });
    const [whole, broken] = [tinyRecipe({ ...LORA, base: second }), tinyRecipe({ ...LORA, base: first })];
    await train(whole);
    const reporter = afterStep(3, () => {
      throw new Error("stopped");
    });
    await expect(train(broken, { reporter })).rejects.toThrow("stopped");
    rmSync(first, { recursive: true });
    const moved = { ...broken, base: second };
    await expect(train({ ...moved, lora: 2 })).rejects.toThrow("lora was 4 and is now 2");
    await expect(train({ ...moved, loraAlpha: 1 })).rejects.toThrow("loraAlpha was 8 and is now 1");
    await expect(train({ ...moved, lora: undefined })).rejects.toThrow("lora was 4 and is now unset");

    const damaged = { ...moved, out: join(scratchFolder(), "run") };
    cpSync(moved.out, damaged.out, { recursive: true });
    const file = join(damaged.out, "checkpoint-2", WEIGHTS);
    await writeSafetensors(file, new Map([...(await readSafetensors(file))].slice(1)));
    await expect(train(damaged)).rejects.toThrow(/checkpoint-2 lacks layers\.1\.self_attn\.k_proj\.lora_A/);

    expect((await train(moved)).resumedFrom).toBe(2);
    expect(filesUnder(join(moved.out, "checkpoint-6"))).toEqual(filesUnder(join(whole.out, "checkpoint-6")));
  });

  const stopAfter = (step) => ({
    reporter: afterStep(step, () => {
      throw new Error("stopped");
    }),
  });

  /** With two common words as new tokens. */
  async function extended(isTied) {
    const [model, folder] = [await openModel(BASE), scratchFolder()];
    const tensors = new Map(model.tensors);
    for (const name of ["embed_tokens.weight", "lm_head.weight"])
      tensors.set(name, splicedTensor(tensors.get(name), randomTensor([2, 32]), [{ baseRow: 0, row: 360, count: 2 }]));
    if (isTied) tensors.delete("lm_head.weight");
    await writeModel({ ...model, tensors, architecture: { ...model.architecture, vocabularySize: 362 } }, folder);
    writeFile(join(folder, "added_tokens.json"), { " agus": 360, " an": 361 });
    return folder;
  }

  /** For each table, the rows in which the last checkpoint differs from the base. */
  async function movedRows({ base, out }) {
    const [before, after] = [await openModel(base), await openModel(join(out, "checkpoint-6"))];
    const moved = [];
    for (const name of ["embed_tokens.weight", "lm_head.weight"].filter((own) => after.tensors.has(own))) {
      const [old, now] = await Promise.all([before, after].map(({ tensors }) => valuesOf(tensors.get(name))));
      moved.push([...new Set([...now].flatMap((value, at) => (value === old[at] ? [] : Math.floor(at / 32))))]);
    }
    return moved;
  }

  test.each([true, false])(
    "trains added tokens' rows and no others, and resumes them exactly; tied: %s",
    async (isTied) => {
      const settings = { ...LORA, base: await extended(isTied), weightDecay: 0.1 };
      const [whole, broken] = [tinyRecipe(settings), tinyRecipe(settings)];
      await train(whole);
      expect(await movedRows(whole)).toEqual(Array(isTied ? 1 : 2).fill([360, 361]));
      await expect(train(broken, stopAfter(3))).rejects.toThrow("stopped");
      expect((await train(broken)).resumedFrom).toBe(2);
      expect(filesUnder(join(broken.out, "checkpoint-6"))).toEqual(filesUnder(join(whole.out, "checkpoint-6")));
    },
  );

  test("leaves a vocabulary without added tokens alone, and a run that began without rows goes on so", async () => {
    const earlier = tinyRecipe({ lora: 2 });
    await expect(train(earlier, stopAfter(3))).rejects.toThrow("stopped");
    expect((await train({ ...earlier, only: "attention+ffn+embeddings" })).resumedFrom).toBe(2);
    expect(await movedRows(earlier)).toEqual([[], []]);
  });

  test("knows a published vocabulary by its last token, within a longer one", () => {
    const sizeWith = (tokens) => publishedSize({ token: (id) => tokens[id] ?? "other" });
    expect(sizeWith({ 31999: "给" })).toBe(32_000);
    expect(sizeWith({ 31999: "给", 32010: "<|user|>" })).toBe(32_011);
    expect(sizeWith({ 32000: "给" })).toBeUndefined();
  });

  test("an adapter is merged only into the base as it was", async () => {
    const [base, copy] = [scratchFolder(), scratchFolder()];
    cpSync(BASE, base, { recursive: true });
    const recipe = tinyRecipe({ ...LORA, base, steps: 2 });
    await train(recipe);
    const [inRun, original] = [join(recipe.out, "checkpoint-2"), await openModel(BASE)];
    cpSync(inRun, copy, { recursive: true });
    // As released adapters are: known by their run's record alone.
    rmSync(join(inRun, "adapter_base.json"));
    const name = "layers.1.self_attn.q_proj.weight";
    const right = await valuesOf((await openModel(copy)).tensors.get(name));

    editJson(join(base, "config.json"), { rms_norm_eps: 0.1 });
    await expect(openModel(copy)).rejects.toThrow(/trained on other weights or another config/);
    const oneRow = splicedTensor(original.tensors.get(name), randomTensor([1, 32]), [{ baseRow: 0, row: 9, count: 1 }]);
    await writeModel({ ...original, tensors: new Map(original.tensors).set(name, oneRow) }, base);
    for (const adapter of [copy, inRun]) {
      for (const given of [undefined, await openModel(base)])
        await expect(openModel(adapter, { base: given })).rejects.toThrow(/trained on other weights/);
      expect(await valuesOf((await openModel(adapter, { base: original })).tensors.get(name))).toEqual(right);
    }
  });

  test.each([
    [{ lora: 0 }, /lora/],
    [{ lora: 1000 }, /no chosen matrix has a rank above 32/],
    [{ loraAlpha: 8 }, /needs --lora/],
    [{ lora: 4, base: undefined, config: BASE }, /From scratch, leave it out/],
    [{ lora: 4, only: "embeddings+norms" }, /--only names none/],
  ])("refuses %j", (changes, message) => expect(train(tinyRecipe(changes))).rejects.toThrow(message));

  test.each([
    ["qwen2", "attention+ffn", undefined],
    ["llama", "all", "embeddings, norms, final-norm and head"],
    ["qwen3.5-moe", "attention+ffn", "linear_attn.conv1d.weight, router and experts"],
  ])("names what it leaves out of %s's %s", async (family, selector, parts) => {
    const reporter = recordNotices();
    adaptableMatrices(select((await openModel(join(FAMILIES, family))).architecture, selector), reporter);
    expect(reporter.notices.map((notice) => notice.split(": ")[1])).toEqual(parts ? [`${parts}.`] : []);
  });

  test.each([
    ["owner/model", null],
    ["owner/model@step-10", "step-10"],
  ])("records %s as PEFT names a Hub model", async (source, revision) => {
    const base = await openModel(BASE);
    const fromHub = { ...base, checkpoint: { ...base.checkpoint, source } };
    expect(await adapterBaseOf(fromHub)).toMatchObject({ name: "owner/model", revision });
  });
});
