import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, it } from "vitest";
import { findPython } from "../../src/cluster/torchrun.js";
import { freezingElsewhere, modelPartsOf } from "../../src/commands/study/advice/model-parts.js";
import { architectureOf } from "../../src/model/architecture.js";
import { sum } from "../../src/support/lists.js";
import { FAMILIES, FIXTURES, readJson } from "../fixtures.js";
import { RUNS_SLOW } from "../slow.js";

const LISTED = readJson(FIXTURES, "parameter-names.json");

function partsOf(family) {
  const architecture = architectureOf(readJson(FAMILIES, family, "config.json"), family);
  const study = { architecture, sameVocabulary: true, tiedHead: architecture.tied };
  return { architecture, parts: modelPartsOf(study, { drift: { tensors: {} } }) };
}

function matching(family, isTrained, names) {
  const { architecture, parts } = partsOf(family);
  const { parameterPatterns } = freezingElsewhere(architecture, parts.filter(isTrained));
  return names.filter((name) => parameterPatterns.some((pattern) => new RegExp(pattern).test(name)));
}

it.each(Object.entries(LISTED))("finds each part among transformers' parameters of %s", (_, { family, sizes }) => {
  const { architecture, parts } = partsOf(family);
  const ofText = Object.keys(sizes).filter((name) => !/vision|visual|projector/.test(name));
  const mixed = parts.filter(({ layer, kind }) => layer === 1 || kind === "attention" || kind === "embeddings");
  for (const trained of [...parts.map((part) => [part]), mixed, parts]) {
    const { parameterPatterns, transformersCode } = freezingElsewhere(architecture, trained);
    const found = Object.keys(sizes).filter((name) => parameterPatterns.some((own) => new RegExp(own).test(name)));
    const endings = trained.flatMap(({ slots }) => slots.map(({ name }) => name.replace("embed_out", "lm_head")));
    expect(found).toEqual(ofText.filter((name) => endings.some((ending) => isNamed(name, ending))));
    expect(transformersCode).toContain(`== ${sum(found.map((name) => sizes[name]))},`);
    if (trained === parts) expect(found).toEqual(ofText);
  }
});

function isNamed(name, ending) {
  return name.replace(/^(model\.language_model|model|transformer|gpt_neox)\./, "") === ending;
}

it.each([
  ["gpt-neox", "head", "embed_out.weight"],
  ["mixtral", "ffn", "model.layers.1.block_sparse_moe.experts.3.w2.weight"],
  ["qwen3-moe", "ffn", "model.layers.0.mlp.experts.5.up_proj.weight"],
  ["gemma3", "attention", "language_model.model.layers.0.self_attn.q_proj.weight"],
])("knows the name that transformers 4 has for %s's %s", (family, kind, name) => {
  expect(matching(family, (part) => part.kind === kind, [name])).toEqual([name]);
  expect(matching(family, (part) => part.kind !== kind, [name])).toEqual([]);
});

it("does not take layer 10 for layer 1", () => {
  const names = ["transformer.h.1.ln_1.bias", "transformer.h.10.ln_1.bias", "transformer.h.11.ln_1.bias"];
  expect(matching("gpt2", ({ layer }) => layer === 1, names)).toEqual(names.slice(0, 1));
});

it.runIf(RUNS_SLOW)("gives Python that freezes the rest, and that stops on another model", async () => {
  const { architecture, parts } = partsOf("gpt2");
  const trained = parts.filter(({ kind, layer }) => kind === "attention" && layer === 1);
  const script = `
import sys
from transformers import AutoModelForCausalLM
code, *folders = sys.argv[1:]
for folder in folders:
    model = AutoModelForCausalLM.from_pretrained(folder)
    try:
        exec(code)
        print(*(name for name, parameter in model.named_parameters() if parameter.requires_grad))
    except AssertionError as error:
        print(error)`;
  const folders = ["gpt2", "llama"].map((family) => join(FAMILIES, family));
  const args = ["-c", script, freezingElsewhere(architecture, trained).transformersCode, ...folders];
  const printed = execFileSync((await findPython("cpu")).python, args, { encoding: "utf8", stdio: "pipe" });
  expect(printed.trim().split("\n")).toEqual([
    ["c_attn.weight", "c_attn.bias", "c_proj.weight", "c_proj.bias"]
      .map((own) => `transformer.h.1.attn.${own}`)
      .join(" "),
    "Not the studied model, or already wrapped.",
  ]);
});
