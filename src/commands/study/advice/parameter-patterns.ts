// A recommendation for those who train elsewhere: regular expressions for the names in transformers'
// `named_parameters()`, and the Python that applies them.
import { FAMILIES } from "../../../families/families.js";
import type { Architecture } from "../../../model/architecture.js";
import { countParameters, type Slot, slotsOf } from "../../../model/layout.js";
import { groupBy } from "../../../support/lists.js";
import type { ModelPart } from "./model-parts.js";
import type { Recommendation } from "./schema.js";

/**
 * What a multimodal model puts before its language model's names, in an order that depends on the release. Nothing else
 * may come first, since a vision tower has `layers.0.self_attn` too.
 */
const WRAPPERS = ["model", "language_model"];

/** The code stops on a model whose names or sizes are not the studied one's, so that it never trains the wrong part. */
export function freezingElsewhere(
  architecture: Architecture,
  trained: readonly ModelPart[],
): Required<Pick<Recommendation, "parameterPatterns" | "transformersCode">> {
  const slots = trained.flatMap((part) => part.slots).filter(isParameter);
  const parameterPatterns = patternsOf(architecture, slots);
  const lines = [
    "import re",
    "",
    "patterns = [",
    ...parameterPatterns.map((pattern) => `    r"${pattern}",`),
    "]",
    "for name, parameter in model.named_parameters():",
    "    parameter.requires_grad = any(re.match(pattern, name) for pattern in patterns)",
    `assert model.num_parameters(only_trainable=True) == ${countParameters(slots)}, "Not the studied model, or already wrapped."`,
  ];
  return { parameterPatterns, transformersCode: `${lines.join("\n")}\n` };
}

/** Transformers keeps constants as buffers. */
function isParameter({ isFixed }: Slot): boolean {
  return !isFixed;
}

/**
 * A part is made of whole modules, so those are named, and not their tensors, which transformers may fuse. It lists a
 * tied matrix once, as the embeddings.
 */
function patternsOf(architecture: Architecture, chosen: Slot[]): string[] {
  const { root, layers, head, expertNames } = architecture.family;
  // Transformers 4 and 5 name these two differently.
  const otherNames = new Map([
    [head, FAMILIES.get(architecture.modelType)?.headAlias ?? head],
    ["mlp", expertNames?.ffn ?? "mlp"],
  ]);
  const inLayers = groupBy(slotsOf(architecture).filter(isParameter), ({ layer }) => layer);
  const places = [...groupBy(chosen, ({ layer }) => layer)].map(([layer, slots]) => {
    const modules = slots.map(({ localName }) => localName.split(".")[0]);
    const names = modules.flatMap((module) => [module, otherNames.get(module) ?? module]);
    const isWhole = layer !== null && slots.length === inLayers.get(layer)?.length;
    return { layer, rest: isWhole ? "" : `${anyOf(names)}\\.` };
  });
  const start = `^(${anyOf([...WRAPPERS, root.slice(0, -1)])}\\.)*`;
  return [...groupBy(places, ({ rest }) => rest)].map(([rest, same]) => {
    const numbers = same.flatMap(({ layer }) => (layer === null ? [] : String(layer)));
    return `${start}${numbers.length > 0 ? `${layers}\\.${anyOf(numbers)}\\.` : ""}${rest}.+$`;
  });
}

function anyOf(words: string[]): string {
  const distinct = [...new Set(words)];
  return distinct.length > 1 ? `(${distinct.join("|")})` : distinct[0];
}
