import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { readSafetensors } from "../../src/checkpoint/safetensors.js";
import { recordNotices } from "../../src/support/reporter.js";
import { scratchFolder } from "../scratch.js";
import {
  contentsOf,
  copyOfLayout,
  editJson,
  expectRefusal,
  layout,
  modelFolder,
  randomTensor,
  rawSafetensors,
  writeFile,
} from "./layouts.js";

const INDEX = "model.safetensors.index.json";
const SECOND_SHARD = "model-00002-of-00002.safetensors";
const plain = await contentsOf((await openCheckpoint(layout("llama"))).tensors);
const weightMap = JSON.parse(readFileSync(layout(`sharded/${INDEX}`), "utf8")).weight_map;

async function opened(folder) {
  const reporter = recordNotices();
  const checkpoint = await openCheckpoint(folder, { reporter });
  return { ...checkpoint, contents: await contentsOf(checkpoint.tensors), notices: reporter.notices };
}

it("describes a folder", async () => {
  expect(await opened(`${layout("gpt2")}/`)).toMatchObject({
    name: "gpt2",
    config: { model_type: "gpt2" },
    configFile: layout("gpt2/config.json"),
    adapter: null,
    contents: { "wte.weight": { shape: [11, 4] }, "h.0.attn.c_attn.bias": { shape: [12] } },
    notices: [],
  });
});

it.each(["value-head", "value-head-wrapped"])("reads the language model alone from TRL's %s", async (name) => {
  expect((await opened(layout(name))).contents).toEqual(plain);
});

describe("shards", () => {
  it("give the same tensors as one file, and a stale file beside them a notice", async () => {
    const folder = copyOfLayout("sharded");
    expect(await opened(folder)).toMatchObject({ contents: plain, notices: [] });
    cpSync(layout("tied/model.safetensors"), join(folder, "model.safetensors"));
    writeFile(join(folder, "model-00001-of-00009.safetensors"), "");
    writeFile(join(folder, "pytorch_model.bin"), "");
    const { contents, notices } = await opened(folder);
    expect(contents).toEqual(plain);
    expect(notices).toEqual([
      expect.stringMatching(/stray: model-00001-of-00009.safetensors, model.safetensors\. Transformers would load/),
    ]);
  });

  it("are read through the Hub cache's links", async () => {
    const repo = join(scratchFolder(), "models--org--tiny");
    const snapshot = join(repo, "snapshots", "abcdef0123".repeat(4));
    mkdirSync(snapshot, { recursive: true });
    for (const [index, name] of readdirSync(layout("sharded")).entries()) {
      cpSync(layout(`sharded/${name}`), join(repo, "blobs", `${index}`));
      symlinkSync(`../../blobs/${index}`, join(snapshot, name));
    }
    expect(await opened(snapshot)).toMatchObject({ name: "org/tiny@abcdef0", contents: plain });
  });

  it("also give a tensor that the index lacks", async () => {
    const folder = copyOfLayout("sharded");
    editJson(join(folder, INDEX), { weight_map: { ...weightMap, "lm_head.weight": undefined } });
    expect((await opened(folder)).contents).toEqual(plain);
  });

  it.each([
    [SECOND_SHARD, /model-00002-of-00002.safetensors is missing \(1 of the index's 2/],
    [INDEX, /a shard with no index/],
    ["config.json", /config.json is missing/],
  ])("are refused without %s", async (name, message) => {
    const folder = copyOfLayout("sharded");
    rmSync(join(folder, name));
    await expectRefusal(openCheckpoint(folder), message);
  });

  it.each([
    ["../llama/model.safetensors", /plain file name/],
    ["..\\model.safetensors", /plain file name/],
    [layout("llama/model.safetensors"), /plain file name/],
    ["..", /plain file name/],
    [7, /plain file name/],
    [SECOND_SHARD, /lacks extra, which the index puts there/],
  ])("are refused when the index sends a tensor to a wrong place (%#)", async (shard, message) => {
    const folder = copyOfLayout("sharded");
    editJson(join(folder, INDEX), { weight_map: { ...weightMap, extra: shard } });
    await expectRefusal(openCheckpoint(folder), message);
  });
});

describe("names", () => {
  it.each([
    ["_orig_mod.", (name) => `_orig_mod.${name}`],
    ["stacked wrappers", (name) => `module._orig_mod.base_model.model.${name}`],
    ["language_model. outside", (name) => `language_model.${name}`],
    ["language_model. inside", (name) => name.replace("model.", "model.language_model.")],
    ["mid-name wrappers", (name) => name.replace(/\.\d\./, "$&_fsdp_wrapped_module._checkpoint_wrapped_module.")],
    ["no root", (name) => name.replace("model.", "")],
    ["gpt_neox.", (name) => name.replace("model.", "gpt_neox.")],
  ])("are the same with %s", async (_, rename) => {
    const stored = [...(await readSafetensors(layout("llama/model.safetensors")))];
    const folder = await modelFolder(Object.fromEntries(stored.map(([name, tensor]) => [rename(name), tensor])));
    expect((await opened(folder)).contents).toEqual(plain);
  });

  it("leave out buffers of any type, and vision tensors with a notice", async () => {
    const kept = ["h.0.attn.c_attn.bias", "layers.0.attention.dense.bias", "layers.0.my_module.weight"];
    const dropped = [
      "transformer.h.0.attn.bias",
      "h.0.attn.masked_bias",
      "gpt_neox.layers.0.attention.bias",
      "model.layers.0.self_attn.rotary_emb.inv_freq",
      "model.vision_tower.vision_model.head.weight",
      "multi_modal_projector.mm_soft_emb_norm.weight",
    ];
    const header = [...kept, ...dropped].map((name, index) => [
      name,
      { dtype: kept.includes(name) ? "F16" : "I16", shape: [1], data_offsets: [2 * index, 2 * index + 2] },
    ]);
    const folder = await modelFolder({});
    writeFile(join(folder, "model.safetensors"), rawSafetensors(Object.fromEntries(header), new Uint8Array(18)));
    const { tensors, notices } = await opened(folder);
    expect([...tensors.keys()]).toEqual(kept);
    expect(notices).toEqual([expect.stringContaining("2 vision or audio tensors")]);
  });
});

const vector = randomTensor([2]);

it.each([
  [
    "two copies of a tensor",
    { "model.norm.weight": vector, "module.norm.weight": vector },
    {},
    /both mean norm.weight/,
  ],
  ["quantised weights", { a: vector }, { quantization_config: { quant_method: "awq" } }, /\(awq\)\. Quantised/],
  ["a quantised text model", { a: vector }, { text_config: { quantization_config: {} } }, /quantization_config/],
  ["ZeRO-3 placeholders", { "model.norm.weight": randomTensor([0]) }, {}, /ZeRO-3.*zero_to_fp32/],
  ["FSDP's flat parameters", { "model._flat_param": vector }, {}, /FSDP/],
  ["an adapter among the weights", { "model.up_proj.lora_A.default.weight": vector }, {}, /not merged/],
  ["no tensors", {}, {}, /no weights/],
])("refuses %s", async (_, tensors, config, message) => {
  await expectRefusal(openCheckpoint(await modelFolder(tensors, config)), message);
});

it.each([
  ["global_step50/zero_pp_rank_0_mp_rank_00_model_states.pt", /DeepSpeed.*zero_to_fp32.py/],
  ["pytorch_model_fsdp_0/__0_0.distcp", /FSDP.*accelerate merge-weights/],
  ["model-q4.gguf", /GGUF/],
  ["consolidated.00.pth", /consolidated.00.pth.*save_pretrained/],
  ["checkpoint-50/config.json", /Name one of its checkpoints/],
  ["model.safetensors/inside", /not a file/],
  ["README.md", /model.safetensors or pytorch_model.bin is missing/],
])("explains a folder that holds only %s", async (path, message) => {
  const folder = scratchFolder();
  writeFile(join(folder, path), "");
  writeFile(join(folder, "config.json"), {});
  await expectRefusal(openCheckpoint(folder), message);
});
