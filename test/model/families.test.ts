import { cpSync, existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { pooledStates } from "../../reference/pooled-states.js";
import { FAMILIES as supported } from "../../src/families/families.js";
import { measureOne } from "../../src/measure/measurement.js";
import { firingMeasurement } from "../../src/measure/neurons.js";
import { routingMeasurement } from "../../src/measure/probes.js";
import { taskMeasurement } from "../../src/measure/tasks.js";
import { architectureOf } from "../../src/model/architecture.js";
import { writeModel } from "../../src/model/export.js";
import { silenced } from "../../src/model/gates.js";
import { openModel } from "../../src/model/model.js";
import { range } from "../../src/support/lists.js";
import { valuesOf } from "../checkpoint/layouts.js";
import {
  backend,
  contextWith,
  expectClose,
  FAMILIES,
  firstLikeWhole,
  readJson,
  tokenLogProbabilities,
} from "../fixtures.js";
import { scratchFolder } from "../scratch.js";

const WRAPPERS = join(FAMILIES, "../wrappers");
const names = readdirSync(FAMILIES).filter((name) => existsSync(join(FAMILIES, name, "reference.json")));

test("every supported family has a fixture", () => {
  const covered = new Set(names.map((name) => readJson(FAMILIES, name, "config.json").model_type));
  expect([...covered].sort()).toEqual([...supported.keys()].sort());
});

describe.each(names)("%s", async (name) => {
  const folder = join(FAMILIES, name);
  const expected = readJson(folder, "reference.json");
  const model = await openModel(folder);
  const windows = async () => expected.ids.map((ids) => Int32Array.from(ids));

  test("log-probabilities match transformers", async () => {
    const first = firstLikeWhole(model);
    for (const [index, ids] of expected.ids.entries()) {
      const ours = await tokenLogProbabilities(model, ids);
      expectClose(ours.slice(first), expected.logProbabilities[index].slice(first), 1e-4);
    }
  });

  test("pooled states match", async () => {
    expectClose(await pooledStates(model, expected.ids, contextWith()), expected.pooled, 5e-5);
  });

  test("gates fire as they do under hooks, whether counted, probed or silenced", async () => {
    const firing = firingMeasurement("any", windows);
    const { halves, meanActivation } = await measureOne(firing, model, { backend });
    const positive = halves[0].positive.map((units, layer) =>
      units.map((n, unit) => n + halves[1].positive[layer][unit]),
    );
    expect(positive).toEqual(expected.gatePositive);
    expectClose(meanActivation, expected.gateMeans, 1e-5);

    if (model.architecture.experts) return;
    const [[first, second]] = await measureOne(routingMeasurement(windows, [[1, 5]], [model]), model, { backend });
    expectClose((first + second) / 2, expected.gateMeans[1][5], 1e-5);

    const quiet = await measureOne(firing, silenced(model, new Map([[0, [3, 7]]])), { backend });
    const zeroed = expected.gateMeans[0].map((value, unit) => (unit === 3 || unit === 7 ? 0 : value));
    expectClose(quiet.meanActivation[0], zeroed, 1e-5);
  });

  test("greedy generation with a cache matches", async () => {
    const tokenizer = {
      ...model.tokenizer,
      eosId: null,
      encode: async () => [expected.ids[0].slice(0, 20), expected.ids[1].slice(0, 7)],
      decode: async (ids) => ids.join(" "),
    };
    const items = range(2).map((row) => ({ row, context: "", text: "", answers: [expected.greedy.join(" ")] }));
    const task = { kind: "generation", name: "ids", shots: 0, digest: "", stop: [], maxTokens: 12, items };
    const record = await measureOne(taskMeasurement(task), { ...model, config: {}, tokenizer }, { backend });
    expect(record.items[0]).toEqual({ generated: expected.greedy.join(" "), correct: true });
    expect(record.items[1].correct).toBe(false);
  });

  test("the config of transformers 4 means the same", () => {
    const [old, current] = ["config.v4.json", "config.json"].map((file) =>
      architectureOf(readJson(folder, file), file),
    );
    expect(old).toEqual(current);
  });

  test("keys left out take transformers' defaults", () => {
    const { model_type } = model.config;
    const defaults = readJson(FAMILIES, "defaults.json")[model_type];
    const sizes = Object.entries(defaults).filter(([key]) =>
      /^(vocab_size|hidden_size|intermediate_size|num_hidden_layers|num_attention_heads|n_embd|n_layer|n_head)$/.test(
        key,
      ),
    );
    const bare = architectureOf({ model_type, ...Object.fromEntries(sizes) }, "bare");
    expect(bare).toEqual(architectureOf({ ...defaults, model_type }, "full"));
  });

  test("an export opens as the same model", async () => {
    const out = scratchFolder();
    await writeModel(model, out);
    const again = await openModel(out);
    expect(again.architecture).toEqual(model.architecture);
    expect([...again.tensors.keys()]).toEqual([...model.tensors.keys()]);
    for (const [key, tensor] of model.tensors) {
      const other = again.tensors.get(key);
      // Experts that were fused are written one by one, and then go by the digests of their parts.
      if (other.parts && !tensor.parts) expect(await valuesOf(other)).toEqual(await valuesOf(tensor));
      else expect(await other.digest()).toBe(await tensor.digest());
    }
  });
});

test.each(readdirSync(WRAPPERS))("%s, which also sees images, gives its text model", async (name) => {
  const { ids, logProbabilities } = readJson(WRAPPERS, name, "reference.json");
  const model = await openModel(join(WRAPPERS, name), { base: await openModel(join(FAMILIES, "llama")) });
  expectClose(await tokenLogProbabilities(model, ids), logProbabilities, 1e-4);
});

describe("a config is refused by name", () => {
  const open = (change, family = "llama") => {
    const folder = scratchFolder();
    cpSync(join(FAMILIES, family), folder, { recursive: true });
    cpSync(join(FAMILIES, "tokenizer.json"), join(folder, "tokenizer.json"));
    writeFileSync(join(folder, "config.json"), JSON.stringify({ ...readJson(folder, "config.json"), ...change }));
    return openModel(folder);
  };

  test.each([
    [{ model_type: "bert" }, /model_type "bert".*llama, mistral/],
    [{ model_type: "deepseek_v3", n_routed_experts: 8 }, /model_type "deepseek_v3"/],
    [{ rope_parameters: { rope_type: "other", factor: 2 } }, /rope_type is "other"/],
    [{ rope_scaling: { type: "longrope", long_factor: [1] } }, /short_factor is missing/],
    [{ rope_scaling: { type: "linear" } }, /factor is missing/],
    [{ hidden_act: "mish" }, /hidden_act is "mish"/],
    [{ sliding_window: 16 }, /sets sliding_window to 16/],
    [{ partial_rotary_factor: 0.5 }, /partial_rotary_factor/],
    [{ rope_parameters: { partial_rotary_factor: 0.5 } }, /partial_rotary_factor/],
    [{ use_bidirectional_attention: true }, /use_bidirectional_attention/],
    [{ num_key_value_heads: 3 }, /3 key-value heads/],
    [{ hidden_size: "wide" }, /hidden_size is "wide"/],
    [{ num_hidden_layers: 1e9 }, /num_hidden_layers/],
    [{ num_hidden_layers: 3 }, /lacks the tensor model\.layers\.2\./],
    [{ num_hidden_layers: 1 }, /holds the tensor layers\.1\./],
    [{ intermediate_size: 7 }, /gate_proj\.weight with shape \[\d+, \d+\].*calls for \[7, /],
    [{ tie_word_embeddings: false }, /lacks the tensor lm_head\.weight/],
  ])("%j", async (change, message) => {
    await expect(open(change)).rejects.toMatchObject({ name: "InputError", message: expect.stringMatching(message) });
  });

  test("but not for the text model inside Gemma 3's config for images", async () => {
    const text_config = readJson(FAMILIES, "gemma3/config.json");
    const wrapped = await open({ model_type: "gemma3", text_config, hidden_size: undefined }, "gemma3");
    expect(wrapped.architecture).toEqual((await openModel(join(FAMILIES, "gemma3"))).architecture);
  });
});

test("a top-level original_max_position_embeddings wins, as in transformers", () => {
  const config = readJson(FAMILIES, "llama3", "config.json");
  const inside = { ...config.rope_parameters, original_max_position_embeddings: 32 };
  const outside = architectureOf({ ...config, original_max_position_embeddings: 32 }, "outside");
  expect(outside).toEqual(architectureOf({ ...config, rope_parameters: inside }, "inside"));
  expect(outside).not.toEqual(architectureOf(config, "plain"));
});
