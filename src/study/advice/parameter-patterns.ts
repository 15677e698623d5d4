// A selector for those who train elsewhere: regular expressions for the names in transformers' `named_parameters()`.
import type { Architecture } from "../../model/architecture.js";
import { headName, type Slot, slotsOf } from "../../model/layout.js";
import { groupBy } from "../../support/lists.js";

/**
 * What a multimodal model puts before its language model's names, in an order that depends on the release. Nothing else
 * may come first, since a vision tower has `layers.0.self_attn` too.
 */
const WRAPPERS = ["model", "language_model"];

/** Modules that transformers 5 has renamed. The stored name comes first. */
const NEW_NAMES = new Map([
  ["embed_out", "lm_head"],
  ["block_sparse_moe", "mlp"],
]);

/** Each pattern spans a whole name. Whole modules are named where that is exact, since transformers may fuse their tensors. */
export function parameterPatterns(architecture: Architecture, chosen: readonly Slot[], tiedHead: boolean): string[] {
  const { root, layers } = architecture.family;
  const names = new Set(chosen.map(({ name }) => name));
  const all = slotsOf(architecture);
  // A tied matrix is listed under one of its names, whichever comes first in the model.
  const tied = [all[0].name, headName(architecture)];
  if (tiedHead && tied.some((name) => names.has(name))) for (const name of tied) names.add(name);

  const isWhole = (some: Slot[]): boolean => some.every(({ name }) => names.has(name));
  const places = [...groupBy(all, ({ layer }) => layer)].flatMap(([layer, slots]) => {
    if (layer !== null && isWhole(slots)) return { layer, rest: ".+" };
    const modules = [...groupBy(slots, ({ localName }) => localName.split(".")[0])].flatMap(([module, own]) => {
      const spellings = anyOf([module, NEW_NAMES.get(module) ?? module]);
      if (isWhole(own)) return `${spellings}\\..+`;
      return own.flatMap(({ name, localName }) =>
        names.has(name) ? spellings + escaped(localName.slice(module.length)) : [],
      );
    });
    return modules.map((rest) => ({ layer, rest }));
  });
  const start = `^(${anyOf([...WRAPPERS, ...root.split(".").filter(Boolean)])}\\.)*`;
  return [...groupBy(places, ({ layer, rest }) => `${layer === null} ${rest}`).values()].map((same) => {
    const numbers = same.flatMap(({ layer }) => (layer === null ? [] : String(layer)));
    return `${start}${numbers.length > 0 ? `${escaped(layers)}\\.${anyOf(numbers)}\\.` : ""}${same[0].rest}$`;
  });
}

function escaped(name: string): string {
  return name.replaceAll(".", "\\.");
}

function anyOf(words: string[]): string {
  const distinct = [...new Set(words)];
  return distinct.length > 1 ? `(${distinct.join("|")})` : distinct[0];
}

/** Python that freezes all else in a `model`. It stops on a model whose names or sizes are not the studied one's. */
export function freezingCode(patterns: readonly string[], parameters: number): string {
  return [
    "import re",
    "",
    "patterns = [",
    ...patterns.map((pattern) => `    r"${pattern}",`),
    "]",
    "for name, parameter in model.named_parameters():",
    "    parameter.requires_grad = any(re.match(pattern, name) for pattern in patterns)",
    `assert model.num_parameters(only_trainable=True) == ${parameters}, "Not the studied model, or wrapped already."`,
    "",
  ].join("\n");
}
