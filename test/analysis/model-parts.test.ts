import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { architectureOf } from "../../src/model/architecture.js";
import { countParameters, slotsOf, storedName } from "../../src/model/layout.js";
import { select } from "../../src/model/selector.js";
import { parametersOf, partsOf, selectorOfParts } from "../../src/study/analysis/model-parts.js";

it.each(["llama", "qwen3", "gemma3", "olmo2", "phi3", "gpt2", "gpt-neox"])(
  "sees %s's parts as selectors do",
  (family) => {
    const file = new URL(`../fixtures/families/${family}/config.json`, import.meta.url);
    const architecture = architectureOf(JSON.parse(readFileSync(file, "utf8")), family);
    const held = slotsOf(architecture).filter(({ component }) => component !== "head" || !architecture.tied);
    const namesOf = (slots) => slots.map(({ name }) => storedName(architecture, name));
    const count = (selector) => countParameters(select(architecture, selector));
    const study = {
      sameVocabulary: true,
      tiedHead: architecture.tied,
      layerCount: architecture.layers.length,
      parameters: {
        total: countParameters(held),
        embeddings: count("embeddings"),
        attention: count("attention@0"),
        ffn: count("ffn@0"),
        layer: count("layers@0"),
      },
    };
    const tensors = Object.fromEntries(namesOf(held).map((name) => [name, { meanAbs: 1 }]));
    const parts = partsOf(study, { drift: { tensors } });
    expect(parts.flatMap((part) => part.tensors)).toHaveLength(held.length);
    for (const part of parts) {
      const selector = selectorOfParts([part], parts);
      expect(part.tensors).toEqual(namesOf(select(architecture, selector)));
      expect(parametersOf(part, study)).toBe(count(selector));
    }
  },
);
