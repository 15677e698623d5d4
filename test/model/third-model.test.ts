// What `swap --add` brings besides weights, and what any export must not call for.
import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { swap } from "../../src/index.js";
import { openModel } from "../../src/model/model.js";
import { valuesOf } from "../checkpoint/layouts.js";
import { BASE, expectClose, FAMILIES, FINAL, RUN, readJson } from "../fixtures.js";
import { scratchFolder } from "../scratch.js";
import { editedModel, extendedModel, reorderedModel } from "../study/studies.js";

const { hiddenSize, vocabularySize: size } = (await openModel(BASE)).architecture;
const EARLY = join(RUN, "checkpoint-4");
const TEMPLATE = "<turn>{{ messages[0].content }}{{ eos_token }}";
const TOOLS = "additional_chat_templates/tool_use.jinja";
const newFolder = () => join(scratchFolder(), "out");
const read = async (folder, name) => valuesOf((await openModel(folder)).tensors.get(name));
const textOf = (...path) => readFileSync(join(...path), "utf8");

/** A copy of a folder with these files written, or with these keys set in its JSON files. */
function changed(source, files) {
  const folder = scratchFolder();
  cpSync(source, folder, { recursive: true });
  for (const [name, content] of Object.entries(files)) {
    const path = join(folder, name);
    mkdirSync(dirname(path), { recursive: true });
    const isText = typeof content === "string";
    writeFileSync(path, isText ? content : JSON.stringify({ ...(existsSync(path) && readJson(path)), ...content }));
  }
  return folder;
}

const chatModel = async (source = EARLY) =>
  changed(await extendedModel(source, ["<turn>", "<end>"]), {
    "tokenizer_config.json": { eos_token: "<end>", chat_template: TEMPLATE },
    "config.json": { eos_token_id: size + 1 },
    "generation_config.json": { eos_token_id: [size + 1, 50] },
  });

test.each([[[]], [["ceart", "cearr", "cead"]]])(
  "a chat model brings its template, end tokens and new rows to a model that added %j",
  async (own) => {
    const model = changed(await extendedModel(FINAL, own), {
      "chat_template.jinja": "its own",
      [TOOLS]: "its own",
      "special_tokens_map.json": { eos_token: "</s>" },
      "generation_config.json": '{"eos_token_id": 1, "temperature": 1.0}',
    });
    const add = await chatModel(await reorderedModel(EARLY, 50, 60));
    const { out, parameters } = await swap({ base: BASE, model, add, out: newFolder() });
    for (const name of ["embed_tokens.weight", "lm_head.weight", "layers.3.mlp.down_proj.weight"]) {
      const [start, third, before] = await Promise.all([model, EARLY, BASE].map((folder) => read(folder, name)));
      const sum = start.map((value, at) => value + (third[at] ?? 0) - (before[at] ?? 0));
      const rows = name.startsWith("layers") ? [] : (await read(add, name)).slice(size * hiddenSize);
      expectClose(await read(out, name), [...sum, ...rows], 1e-6);
    }
    const [turn, end] = [size + own.length, size + own.length + 1];
    const { tokenizer, config, generation, tensors } = await openModel(out);
    expect(await tokenizer.encode([`${own.join("")}<turn><end>`], "plain")).toEqual([
      [...own.map((_, at) => size + at), turn, end],
    ]);
    expect([tokenizer.eosId, config.eos_token_id, config.vocab_size]).toEqual([end, end, end + 1]);
    expect(generation.settings).toEqual({ bos_token_id: 0, eos_token_id: [end, 60, 1], temperature: 1 });
    expect(readJson(out, "special_tokens_map.json").eos_token).toBe("<end>");
    expect([textOf(out, "chat_template.jinja"), existsSync(join(out, TOOLS))]).toEqual([TEMPLATE, false]);
    expect(parameters).toBe([...tensors.values()].reduce((all, { shape }) => all + shape[0] * (shape[1] ?? 1), 0));
  },
);

test("new tokens take spare rows before the tables grow", async () => {
  const padded = (source) =>
    editedModel(source, (name, values) => {
      if (!/embed_tokens|lm_head/.test(name)) return;
      return {
        shape: [size + 4, hiddenSize],
        values: Float32Array.from([...values, ...Array(4 * hiddenSize).fill(7)]),
      };
    });
  const add = await chatModel();
  const { out } = await swap({ base: await padded(BASE), model: await padded(FINAL), add, out: newFolder() });
  const [rows, thirds] = await Promise.all([out, add].map((folder) => read(folder, "lm_head.weight")));
  expect([...rows.slice(size * hiddenSize)]).toEqual([
    ...thirds.slice(size * hiddenSize),
    ...Array(2 * hiddenSize).fill(7),
  ]);
});

test("a chat model keeps its template and end token when the third model only has the base's", async () => {
  const [base, add] = [BASE, FINAL].map((source) => changed(source, { "chat_template.jinja": "the base's" }));
  const { out } = await swap({ base, model: await chatModel(), add, out: newFolder() });
  expect((await openModel(out)).tokenizer.eosId).toBe(size + 1);
  expect(readJson(out, "tokenizer_config.json").chat_template).toBe(TEMPLATE);
  expect(existsSync(join(out, "chat_template.jinja"))).toBe(false);
});

test("a third model whose new tokens come from merges is refused, and nothing is written", async () => {
  const { model } = readJson(EARLY, "tokenizer.json");
  const add = changed(await extendedModel(EARLY, ["qq"]), {
    "tokenizer.json": {
      ...readJson(EARLY, "tokenizer.json"),
      model: { ...model, vocab: { ...model.vocab, qq: size }, merges: [...model.merges, ["q", "q"]] },
    },
  });
  const out = newFolder();
  await expect(swap({ base: BASE, model: FINAL, add, out })).rejects.toThrow(/such as qq.*give it as MODEL/);
  expect(existsSync(out)).toBe(false);
});

test("the rotary base comes from the model that changed it, and two changes are refused", async () => {
  const rotated = (source, theta) =>
    changed(source, { "config.json": { rope_parameters: { rope_type: "default", rope_theta: theta } } });
  const thetaOf = async (model, add) =>
    readJson((await swap({ base: BASE, model, add, out: newFolder() })).out, "config.json").rope_parameters.rope_theta;
  expect(await thetaOf(FINAL, rotated(EARLY, 123))).toBe(123);
  expect(await thetaOf(rotated(FINAL, 456), EARLY)).toBe(456);
  expect(await thetaOf(rotated(FINAL, 123), rotated(EARLY, 123))).toBe(123);
  await expect(thetaOf(rotated(FINAL, 456), rotated(EARLY, 123))).rejects.toThrow(/rotary settings.*neither config/);
});

test("an export calls for no code, processor, layer or file that it lacks", async () => {
  const base = await editedModel(join(FAMILIES, "qwen3.5"), () => {});
  const model = changed(base, {
    "config.json": {
      auto_map: { AutoModelForCausalLM: "modeling.Own" },
      mtp_num_hidden_layers: 1,
      transformers_weights: "own.safetensors",
    },
    "tokenizer_config.json": {
      auto_map: { AutoTokenizer: [null, "tokenization.OwnTokenizer"] },
      tokenizer_class: "OwnTokenizer",
      processor_class: "Qwen3VLProcessor",
    },
  });
  const { out } = await swap({ base, model, take: "ffn", out: newFolder() });
  expect(readJson(out, "config.json")).toEqual(readJson(base, "config.json"));
  expect(readJson(out, "tokenizer_config.json")).toEqual({
    ...readJson(base, "tokenizer_config.json"),
    tokenizer_class: "PreTrainedTokenizerFast",
  });
});

test.each([
  [{ "chat_template.json": { chat_template: TEMPLATE } }, { "chat_template.jinja": TEMPLATE }],
  [
    { "chat_template.jinja": TEMPLATE, [TOOLS]: "tools" },
    { "chat_template.jinja": TEMPLATE, [TOOLS]: "tools" },
  ],
])("an export has every chat template where a tokenizer looks for it: %#", async (files, expected) => {
  for (const given of [
    { model: changed(FINAL, files), take: "ffn" },
    { model: FINAL, add: changed(EARLY, files) },
  ]) {
    const { out } = await swap({ base: BASE, ...given, out: newFolder() });
    for (const [name, text] of Object.entries(expected)) expect(textOf(out, name)).toBe(text);
  }
});
