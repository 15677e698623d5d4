// Base and checkpoint as real runs leave them: another vocabulary, another tying, another type, another shape.
import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { writeSafetensors } from "../../src/checkpoint/safetensors.js";
import { check, drift, evaluate, readStudyFile, retrieve, study, swap } from "../../src/index.js";
import { openModel, weightsDigest } from "../../src/model/model.js";
import { editJson, randomTensor, valuesOf, writeFile } from "../checkpoint/layouts.js";
import { BASE, data, expectClose, FAMILIES, FINAL, PARALLEL, readJson, reference } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, extendedModel, FEW, reorderedModel, runWith, tinyStudy } from "./studies.js";

const base = await openModel(BASE);
const { hiddenSize, vocabularySize } = base.architecture;
const newFolder = () => join(scratchFolder(), "new");
const digestAt = async (folder) => weightsDigest(await openModel(folder));

async function scoresOf(settings) {
  const { items } = await evaluate({ task: `sib200:${data("sib200")}`, shots: 1, limit: 3, threads: 1, ...settings });
  return items.map((item) => item.logLikelihoods);
}

describe("swaps", () => {
  test("taking nothing gives the checkpoint, and taking everything the base", async () => {
    for (const [take, expected] of [
      ["", FINAL],
      ["embeddings+layers+final-norm+head", BASE],
    ]) {
      expect(await scoresOf({ model: FINAL, base: BASE, take })).toEqual(await scoresOf({ model: expected }));
      const { out } = await swap({ base: BASE, model: FINAL, take, out: newFolder() });
      expect(await digestAt(out)).toBe(await digestAt(expected));
    }
  });

  test("an export is the hybrid that transformers scored, and names each tensor's source", async () => {
    const { out, tensors } = await swap({ base: BASE, model: FINAL, take: "ffn@1,4", out: newFolder() });
    const expected = reference.hybrids["ffn@1,4"].sib200.items.map((item) => item.logLikelihoods);
    expectClose(await scoresOf({ model: out, shots: 3, limit: undefined }), expected, 1e-3);
    const fromBase = Object.keys(tensors).filter((name) => tensors[name] === "base");
    expect(fromBase).toEqual(
      [1, 4].flatMap((layer) => ["gate", "up", "down"].map((own) => `model.layers.${layer}.mlp.${own}_proj.weight`)),
    );
  });

  test("no model is ever written over", async () => {
    const out = join(runWith([12]), "checkpoint-12");
    await expect(swap({ base: BASE, model: out, take: "layers", out })).rejects.toThrow(/already holds files/);
    expect(await digestAt(out)).toBe(await digestAt(FINAL));
  });
});

describe("a vocabulary that was extended in training", async () => {
  const extended = await extendedModel(FINAL, ["ceart", "Dearbh"]);

  test("each model runs with its own tokenizer, and hybrids with the checkpoint's", async () => {
    const settings = tinyStudy({ ...FEW, checkpoints: [extended], controls: "full" });
    const { tokensPerWord, base: before } = (await check(settings)).languages[1];
    expect(tokensPerWord).toBeLessThan(before.tokensPerWord);
    const { results } = await study(settings);
    const plain = (await study(tinyStudy({ ...FEW, checkpoints: [FINAL], splitHalf: true }))).results;
    expect(results.base.scores).toEqual(plain.base.scores);
    expect(results.checkpoints[0].scores["loss:gle"]).not.toEqual(plain.checkpoints[0].scores["loss:gle"]);
    expect(results.checkpoints[0].swaps.map((own) => own.variant)).not.toContain("embeddings");
  });

  test("embedding drift pairs tokens by their text, and counts new rows apart", async () => {
    const { embeddings } = await drift({ base: BASE, model: extended });
    const { meanAbs } = reference.drift["checkpoint-12"].tensors["model.embed_tokens.weight"];
    expect(embeddings).toMatchObject({ pairedRows: vocabularySize, newRows: 2, meanAbs: expect.closeTo(meanAbs, 6) });

    const traded = await reorderedModel(BASE, 50, 60);
    expect((await drift({ base: BASE, model: traded })).embeddings).toMatchObject({ meanAbs: 0, newRows: 0 });
  });

  test("the base's embeddings cannot be taken", async () => {
    const refusal = new RegExp(`vocabulary \\(${vocabularySize} rows\\).*\\(${vocabularySize + 2} rows\\)`);
    await expect(swap({ base: BASE, model: extended, take: "embeddings", out: newFolder() })).rejects.toThrow(refusal);
  });
});

describe("tied embeddings", async () => {
  const tied = await editedModel(FINAL, (name) => (name === "lm_head.weight" ? { values: null } : undefined));
  const tiedBase = await editedModel(BASE, (name) => (name === "lm_head.weight" ? { values: null } : undefined));

  test("tied in one model and untied in the other", async () => {
    const take = "embeddings+layers+final-norm+head";
    expect(await scoresOf({ model: tied, base: BASE, take })).toEqual(await scoresOf({ model: BASE }));
    expect(await scoresOf({ model: FINAL, base: tiedBase, take })).toEqual(await scoresOf({ model: tiedBase }));
    const { out } = await swap({ base: BASE, model: tied, take: "head", out: newFolder() });
    expect(readJson(out, "config.json").tie_word_embeddings).toBe(false);
    expect(await scoresOf({ model: out })).toEqual(await scoresOf({ model: FINAL, base: BASE, take: "head" }));
    expect((await drift({ base: BASE, model: tied })).tensors).toHaveProperty(["lm_head.weight"]);
  });

  test("tied in both: the head counts once, and moves with the embeddings", async () => {
    expect((await drift({ base: tiedBase, model: tied })).tensors).not.toHaveProperty(["lm_head.weight"]);
    const result = await swap({ base: tiedBase, model: tied, take: "head", out: newFolder() });
    expect(result.parametersFromBase).toBe(vocabularySize * hiddenSize);
    expect(result.notices.join()).toMatch(/both come from the base/);
  });

  test("tied, yet a head is stored: a different one is used, and a copy is dropped", async () => {
    const different = join(runWith([12]), "checkpoint-12");
    editJson(join(different, "config.json"), { tie_word_embeddings: true });
    expect(await scoresOf({ model: different })).toEqual(await scoresOf({ model: FINAL }));
    expect((await drift({ base: BASE, model: different })).notices.join()).toMatch(/The stored head is used/);

    const embeddings = await valuesOf((await openModel(FINAL)).tensors.get("embed_tokens.weight"));
    const copied = await editedModel(FINAL, (name) => (name === "lm_head.weight" ? { values: embeddings } : undefined));
    editJson(join(copied, "config.json"), { tie_word_embeddings: true });
    expect(await digestAt(copied)).toBe(await digestAt(tied));
  });
});

test("the drift of a change of type alone is reported as such", async () => {
  const result = await drift({ base: BASE, model: await editedModel(BASE, () => ({ dtype: "BF16" })) });
  expect(result.roundingDrift).toBeGreaterThan(Math.min(result.attention, result.ffn));
  expect(result.roundingDrift).toBeLessThan(Math.max(result.attention, result.ffn));
  expect(result.notices.join()).toMatch(/coarser type/);
  expect((await drift({ base: BASE, model: FINAL })).roundingDrift).toBeNull();
});

test("a base of another lineage is flagged", async () => {
  const unrelated = await editedModel(BASE, (_name, values) => ({ values: values.toReversed() }));
  expect((await drift({ base: unrelated, model: FINAL })).notices.join()).toMatch(/as an unrelated model would/);
  expect((await drift({ base: BASE, model: FINAL })).notices).toEqual([]);
});

test("weights that are not finite stop every measure", async () => {
  const model = await editedModel(FINAL, (name, values) => {
    if (name === "layers.3.mlp.up_proj.weight") values[5] = Number.NaN;
  });
  await expect(drift({ base: BASE, model })).rejects.toThrow(/not finite in layers\.3\.mlp\.up_proj/);
  await expect(scoresOf({ model })).rejects.toThrow(/not finite/);
  await expect(retrieve({ model, parallel: PARALLEL, threads: 1 })).rejects.toThrow(/not finite/);
});

test("a run of adapters is studied as the models that they merge into, with a warning", async () => {
  const run = scratchFolder();
  const folder = join(run, "checkpoint-5");
  const settings = {
    peft_type: "LORA",
    r: 2,
    lora_alpha: 1,
    target_modules: ["q_proj"],
    base_model_name_or_path: BASE,
  };
  writeFile(join(folder, "adapter_config.json"), settings);
  const module = "base_model.model.model.layers.2.self_attn.q_proj";
  const factors = { lora_A: randomTensor([2, hiddenSize]), lora_B: randomTensor([hiddenSize, 2]) };
  const tensors = new Map(Object.entries(factors).map(([name, tensor]) => [`${module}.${name}.weight`, tensor]));
  await writeSafetensors(join(folder, "adapter_model.safetensors"), tensors);

  const { results } = await study(tinyStudy({ ...FEW, checkpoints: [run], tasks: [] }));
  const moved = results.checkpoints[0].drift.matrices.filter(({ meanAbs }) => meanAbs > 0);
  expect(moved.map(({ layer, matrix }) => [layer, matrix])).toEqual([[2, "q_proj"]]);
  expect(results.verdicts.find(({ claim }) => claim === "attention-drifts-more").verdict).toBe("inconclusive");
  expect(results.notices.join()).toMatch(/by construction/);

  const { out } = await swap({ base: BASE, model: folder, take: "", out: newFolder() });
  expect(await scoresOf({ model: folder })).toEqual(await scoresOf({ model: out }));
  expect(await scoresOf({ model: folder })).not.toEqual(await scoresOf({ model: BASE }));
});

test("a token that spans the join is counted, and its choice is encoded alone", async () => {
  const folder = scratchFolder();
  const word = [...base.tokenizer.vocabulary().keys()].find((token) => /^[a-z]{3}$/.test(token));
  writeFileSync(
    join(folder, "rows.jsonl"),
    JSON.stringify({ text: word.slice(0, 2), options: [word[2], "."], label: 0 }),
  );
  const lines = [
    "task: glued",
    "dataset_path: json",
    "dataset_kwargs: {data_files: {test: rows.jsonl}}",
    "test_split: test",
  ];
  const fields = [
    "output_type: multiple_choice",
    "doc_to_text: text",
    "doc_to_choice: options",
    "doc_to_target: label",
  ];
  writeFileSync(join(folder, "task.yaml"), [...lines, ...fields, 'target_delimiter: ""'].join("\n"));
  const result = await evaluate({ model: BASE, task: join(folder, "task.yaml"), threads: 1 });
  expect(result.spanning).toBe(1);
  expect(Math.max(...result.items[0].logLikelihoods)).toBeLessThan(0);
  expect(result.notices.join()).toMatch(/a token spans the join/);
});

describe("check", () => {
  test("lists every problem at once, and writes nothing", async () => {
    const run = runWith([4, 8]);
    rmSync(join(run, "checkpoint-8/model.safetensors"));
    const wrong = { checkpoints: [run], base: join(FAMILIES, "llama"), parallel: [PARALLEL[0], data("text-gle.txt")] };
    const settings = tinyStudy({ ...wrong, tasks: ["sib200:nowhere/"], target: "eus" });
    const { message } = await study(settings).catch((error) => error);
    expect(message).toMatch(/^The study has 5 problems/);
    for (const part of [
      /40 .*\d{2,}/,
      /nowhere/,
      /--target is eus/,
      /--skip checkpoint-8/,
      /num_hidden_layers is 2 in llama but 6 in checkpoint-4/,
    ]) {
      expect(message).toMatch(part);
    }
    expect(readdirSync(join(settings.out, ".."))).toEqual([]);
  });

  test("refuses what would fail only in the middle of the work", async () => {
    await expect(check(tinyStudy({ memory: "100MB" }))).rejects.toThrow(/needs at least \d+ MB.*Raise --memory/);
    await expect(check(tinyStudy({ ffnLayers: "2-9" }))).rejects.toThrow(/--ffn-layers: there is no layer 9/);
    await expect(check(tinyStudy({ skip: [5] }))).rejects.toThrow(/--skip names 5/);
  });

  test("a skipped checkpoint is named, and the estimate grows with the work", async () => {
    const [all, fewer] = [await check(tinyStudy()), await check(tinyStudy({ skip: [8] }))];
    expect(fewer.skipped.map(({ name }) => name)).toEqual(["checkpoint-8"]);
    expect(fewer.estimate.flops / all.estimate.flops).toBeCloseTo(0.7, 1);
  });
});

test("a study file has paths relative to itself, yields to flags, and gets suggestions", async () => {
  const folder = scratchFolder();
  mkdirSync(join(folder, "models/base"), { recursive: true });
  const file = join(folder, "study.yaml");
  const lines = [
    "base: models/base",
    "checkpoints: org/model@step*",
    "parallel: [udhr:eng, gle.txt]",
    "out: out",
    "draws: 3",
  ];
  writeFileSync(file, [...lines, "tasks: [sib200:gle_Latn, {task: 'choices:rows.jsonl', shots: 2}]"].join("\n"));
  expect(await readStudyFile(file, { draws: 7 })).toMatchObject({
    base: join(folder, "models/base"),
    checkpoints: ["org/model@step*"],
    parallel: ["udhr:eng", join(folder, "gle.txt")],
    tasks: ["sib200:gle_Latn", { task: `choices:${join(folder, "rows.jsonl")}`, shots: 2 }],
    out: join(folder, "out"),
    draws: 7,
  });
  writeFileSync(file, [...lines, "controlls: full"].join("\n"));
  await expect(readStudyFile(file)).rejects.toThrow(/"controlls" is not a setting\. Did you mean "controls"\?/);
});

test("a checkpoint that treats BOS otherwise than its base is pointed out", async () => {
  const model = join(runWith([12]), "checkpoint-12");
  editJson(join(model, "tokenizer.json"), { post_processor: null });
  const noticesOf = async (changes) => (await check(tinyStudy({ checkpoints: [model], ...changes }))).notices.join();
  expect(await noticesOf({})).toMatch(/base starts each text with BOS and checkpoint-12 does not/);
  expect(await noticesOf({ addBos: true })).not.toMatch(/starts each text/);
});

test("one text under two names is refused", async () => {
  const text = { eng: PARALLEL[0], gle: PARALLEL[0] };
  await expect(check(tinyStudy({ text }))).rejects.toThrow(/eng and gle have the same text/);
});

test("--out may be a link to an empty folder, but not to nothing", async () => {
  const [target, link, broken] = [scratchFolder(), newFolder(), newFolder()];
  symlinkSync(target, link);
  await swap({ base: BASE, model: FINAL, take: "", out: link });
  expect(await digestAt(target)).toBe(await digestAt(FINAL));
  expect(readdirSync(target).filter((name) => name.startsWith("."))).toEqual([]);
  symlinkSync(newFolder(), broken);
  await expect(check(tinyStudy({ out: broken }))).rejects.toThrow(/is a link to .*which is missing/);
});

test.each([
  ["BF16", "BF16"],
  ["F16", "F16"],
  ["F16", "F32"],
])("drift from %s to %s is that of the values as they are read", async (...types) => {
  const [base, model] = await Promise.all(
    [BASE, FINAL].map((from, side) => editedModel(from, () => ({ dtype: types[side] }))),
  );
  const name = "layers.3.mlp.up_proj.weight";
  const [before, after] = await Promise.all(
    [base, model].map(async (folder) => [...(await valuesOf((await openModel(folder)).tensors.get(name)))]),
  );
  const changes = after.map((value, index) => Math.abs(value - before[index]));
  const { meanAbs, relative } = (await drift({ base, model })).tensors[`model.${name}`];
  expect(meanAbs).toBeCloseTo(changes.reduce((total, change) => total + change) / changes.length, 7);
  expect(relative).toBeCloseTo(Math.hypot(...changes) / Math.hypot(...before), 6);
});

test("centred retrieval keeps the study's other settings", async () => {
  const way = { pooling: "last-token", score: "cosine" };
  const { results } = await study(tinyStudy({ ...FEW, checkpoints: [FINAL], tasks: [], pairs: undefined, ...way }));
  const { layers } = await retrieve({ model: FINAL, parallel: PARALLEL, centred: true, ...way });
  expect(results.checkpoints[0].retrieval.views.centred).toEqual(layers.map(({ accuracy }) => accuracy));
});
