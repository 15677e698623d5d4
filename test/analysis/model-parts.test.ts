import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { parse } from "yaml";
import { readSafetensors } from "../../src/checkpoint/safetensors.js";
import { mergekitRecipe, modelPartsOf, selectorOfParts } from "../../src/commands/study/advice/model-parts.js";
import { architectureOf } from "../../src/model/architecture.js";
import { slotsOf, storedName } from "../../src/model/layout.js";
import { select } from "../../src/model/selector.js";

it.each(["llama", "qwen3", "gemma3", "olmo2", "phi3", "gpt2", "gpt-neox"])(
  "sees %s's parts as selectors do",
  (family) => {
    const file = new URL(`../fixtures/families/${family}/config.json`, import.meta.url);
    const architecture = architectureOf(JSON.parse(readFileSync(file, "utf8")), family);
    const held = slotsOf(architecture).filter(({ component }) => component !== "head" || !architecture.tied);
    const namesOf = (slots) => slots.map(({ name }) => storedName(architecture, name));
    const study = { architecture, sameVocabulary: true, tiedHead: architecture.tied };
    const tensors = Object.fromEntries(namesOf(held).map((name) => [name, { meanAbs: 1 }]));
    const parts = modelPartsOf(study, { drift: { tensors } });
    expect(parts.flatMap((part) => part.slots)).toHaveLength(held.length);
    for (const part of parts) {
      const selector = selectorOfParts([part], parts);
      expect(namesOf(part.slots)).toEqual(namesOf(select(architecture, selector)));
    }
  },
);

it.each(["llama2", "mixtral", "gemma4", "qwen3.5"])(
  "gives mergekit each of %s's stored tensors with one part",
  async (family) => {
    const fileOf = (name) => fileURLToPath(new URL(`../fixtures/families/${family}/${name}`, import.meta.url));
    const architecture = architectureOf(JSON.parse(readFileSync(fileOf("config.json"), "utf8")), family);
    const stored = [...(await readSafetensors(fileOf("model.safetensors"))).keys()];
    const study = { architecture, sameVocabulary: true, tiedHead: architecture.tied, base: { source: "base" } };
    const parts = modelPartsOf(study, { drift: { tensors: {} } });
    const taken = parts.flatMap((part) => {
      const { weight } = parse(mergekitRecipe(study, { source: "model" }, [part], parts)).models[1].parameters;
      return stored.filter((name) => weight.find(({ filter = "" }) => name.includes(filter)).value === 1);
    });
    expect(taken.toSorted()).toEqual(stored.toSorted());
  },
);
