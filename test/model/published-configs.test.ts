// Published configs against the models that transformers builds from them: see reference/published_configs.py.
import { describe, expect, test } from "vitest";
import { textConfigOf } from "../../src/families/families.js";
import { architectureOf, sizesOf } from "../../src/model/architecture.js";
import { layerSlots, slotsOf } from "../../src/model/layout.js";
import { FIXTURES, readJson } from "../fixtures.js";

const models = readJson(FIXTURES, "published-configs.json");
const read = (config) => architectureOf(textConfigOf(config), "config.json");
const shapesOf = (slots) => Object.fromEntries(slots.map((slot) => [slot.localName, slot.storedShape ?? slot.shape]));

/** `actual`, with the expected number wherever it is within float32's error. Frequencies span nine powers of ten. */
function snapped(actual, expected) {
  if (typeof actual === "number") {
    return !Number.isInteger(expected) && Math.abs(actual - expected) <= 2e-6 * Math.abs(expected) ? expected : actual;
  }
  if (Array.isArray(actual)) return actual.map((value, index) => snapped(value, expected?.[index]));
  if (typeof actual !== "object" || actual === null) return actual;
  return Object.fromEntries(Object.entries(actual).map(([key, value]) => [key, snapped(value, expected?.[key])]));
}

function describeLayer(architecture, layer) {
  const { mixer, window, rope, attentionScale, keysFrom } = architecture.layers[layer];
  const [{ heads, keyValueHeads, headSize }, slots] = [sizesOf(architecture, layer), layerSlots(architecture, layer)];
  const fixed = slots.filter((slot) => slot.isFixed).map((slot) => slot.localName);
  return {
    attention: mixer
      ? null
      : { window, rope, attentionScale, headSize, queriesPerKey: heads / keyValueHeads, keysFrom },
    tensors: shapesOf(slots),
    fixed: fixed.sort(),
  };
}

describe.each(models)("$name", ({ config, saved, settings, tensors, kinds, layers }) => {
  test("has transformers' settings, and its tensors outside the layers", () => {
    const architecture = read(config);
    expect(architecture).toMatchObject(settings);
    for (const key of ["logitScale", "delta", "experts"]) expect(key in architecture, key).toBe(key in settings);
    const outer = slotsOf(architecture).filter(({ layer }) => layer === null);
    expect(shapesOf(outer.filter(({ component }) => !architecture.tied || component !== "head"))).toEqual(tensors);
  });

  test("has transformers' layers", () => {
    const architecture = read(config);
    expect(architecture.layers).toHaveLength(layers.length);
    for (const [layer, kind] of layers.entries()) {
      expect(snapped(describeLayer(architecture, layer), kinds[kind]), `layer ${layer}`).toEqual(kinds[kind]);
    }
  });

  // Otherwise a base and the checkpoints trained from it would not count as one model.
  test("means the same once transformers has saved it", () => {
    expect(read(saved)).toEqual(read(config));
  });
});
