import fc from "fast-check";
import { expect, test } from "vitest";
import { architectureOf } from "../../src/model/architecture.js";
import { slotsOf } from "../../src/model/layout.js";
import { select, selectorOf } from "../../src/model/selector.js";
import { InputError } from "../../src/support/errors.js";
import { BASE, FAMILIES, readJson } from "../fixtures.js";

const llama = architectureOf(readJson(BASE, "config.json"), "");
const family = (name) => architectureOf(readJson(FAMILIES, name, "config.json"), "");
const names = (architecture, selector, roles?) => select(architecture, selector, roles).map((slot) => slot.name);
const roles = { hub: [3, 4], interface: [0, 1, 2, 5] };

test("parts name the tensors that the manual says", () => {
  expect(names(llama, "")).toEqual([]);
  expect(names(llama, "q_proj@0-1,5 + embeddings")).toEqual([
    "embed_tokens.weight",
    ...[0, 1, 5].map((layer) => `layers.${layer}.self_attn.q_proj.weight`),
  ]);
  expect(names(llama, "ffn@2")).toEqual(["gate", "up", "down"].map((matrix) => `layers.2.mlp.${matrix}_proj.weight`));
  expect(names(llama, "layers@hub", roles)).toEqual(names(llama, "layers@3-4"));
  expect(names(family("qwen2"), "k_proj@0")).toEqual(
    ["weight", "bias"].map((own) => `layers.0.self_attn.k_proj.${own}`),
  );
  expect(names(family("qwen3"), "attention@0")).toContain("layers.0.self_attn.q_norm.weight");
  expect(names(family("gemma2"), "norms@0")).toHaveLength(4);
  expect(names(family("gpt2"), "embeddings")).toEqual(["wte.weight", "wpe.weight"]);
});

test.each(["llama2", "olmo2", "phi3", "gpt-neox", "gpt2"])("%s: the six parts cover each tensor once", (name) => {
  const parts = ["embeddings", "attention", "ffn", "norms", "final-norm", "head"];
  const all = slotsOf(family(name)).map((slot) => slot.name);
  expect(parts.flatMap((part) => names(family(name), part)).sort()).toEqual(all.sort());
  expect(names(family(name), "attention+ffn+norms")).toEqual(names(family(name), "layers"));
});

test.each([
  ["attn@0", /"attn" is no part/],
  ["attention@6", /layers 0 to 5/],
  ["attention@4-2", /backwards/],
  ["attention@", /"" is not a layer/],
  ["attention@-1", /"-1" is not a layer/],
  ["attention@hub", /--study/],
  ["embeddings@0", /takes no @/],
  ["ffn@1@2", /more than one @/],
  ["ffn+", /"" is no part/],
  ["ffn@0-99999999999999999999", /no layer/],
  ["ffn+".repeat(30_000), /the limit is/],
])("a bad selector is refused with its cause (%#)", (selector, message) => {
  expect(() => select(llama, selector)).toThrow(message);
});

test("a fused matrix goes by its own name, and a study of another depth is refused", () => {
  expect(() => select(family("phi3"), "q_proj")).toThrow(/qkv_proj/);
  expect(() => select(family("llama"), "layers@hub", roles)).toThrow(/6 layers, but this model has 2/);
});

test.each([
  ["qwen3.5", "ffn+q_proj@0", "nothing in layer 0 is named q_proj"],
  ["gemma4", "k_proj@2-3", "nothing in layers 2"],
  ["qwen3-moe", "experts@1", "nothing in layer 1"],
])("%s: %s is refused, since a part of it names nothing", (name, selector, message) => {
  expect(() => select(family(name), selector)).toThrow(message);
});

test("any set of layers survives being written as a selector", () => {
  fc.assert(
    fc.property(fc.uniqueArray(fc.nat(5), { minLength: 1 }), (layers) => {
      const chosen = new Set(select(llama, selectorOf("ffn", layers)).map((slot) => slot.layer));
      expect(chosen).toEqual(new Set(layers));
    }),
    { seed: 1 },
  );
});

test("any text gives tensors or a clear error", () => {
  const words = ["layers", "ffn", "q_proj", "head", "hub", "interface", "@", "+", ",", "-", "0", "5", "9", " ", "1e9"];
  const text = fc.array(fc.oneof({ weight: 9, arbitrary: fc.constantFrom(...words) }, fc.string({ unit: "binary" })));
  fc.assert(
    fc.property(text, (pieces) => {
      const selector = pieces.join("");
      try {
        return select(llama, selector, roles).length > 0 || selector.trim() === "";
      } catch (error) {
        return error instanceof InputError;
      }
    }),
    { seed: 1, numRuns: 2000 },
  );
});
