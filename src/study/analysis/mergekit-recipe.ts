// mergekit's slices take whole layers only, so this is a linear merge in which each tensor has weights of 0 and 1.
import { Document, visit } from "yaml";
import type { CheckpointMeasurements, StudyMeasurements } from "../measurements.js";
import { BLOCK_NAME, type Part } from "./model-parts.js";

/** The checkpoint, with `fromBase` out of its `parts` put back. */
export function mergekitRecipe(
  study: StudyMeasurements,
  checkpoint: CheckpointMeasurements,
  fromBase: Part[],
  parts: Part[],
): string {
  const filters = new Set(
    fromBase.flatMap((part) => {
      const wholeLayer = parts.every((other) => other.layer !== part.layer || fromBase.includes(other));
      const tiedHead = part.kind === "embeddings" && study.tiedHead ? ["lm_head."] : [];
      return [...part.tensors.map((name) => filterOf(name, wholeLayer)), ...tiedHead];
    }),
  );
  const weights = (filtered: number): object => ({
    weight: [...[...filters].map((filter) => ({ filter, value: filtered })), { value: 1 - filtered }],
  });
  const base = { model: locationOf(study.base.source) };
  const own = locationOf(checkpoint.source);
  const adapted = study.adapterComponents ? { ...base, lora: own } : { model: own };
  const recipe = new Document(
    {
      merge_method: "linear",
      base_model: adapted,
      models: [
        { model: adapted, parameters: weights(0) },
        { model: base, parameters: weights(1) },
      ],
      ...(study.sameVocabulary ? {} : { tokenizer: { source: adapted } }),
    },
    { aliasDuplicateObjects: false },
  );
  visit(recipe, {
    Map(_, node) {
      node.flow = node.has("value") || node.has("path");
    },
  });
  recipe.commentBefore = ` mergekit-yaml recipe.yml OUT${study.adapterComponents ? " --lora-merge-cache DIR" : ""}`;
  // mergekit reads YAML 1.1, in which bare words such as `no` are not text.
  return recipe.toString({ lineWidth: 0, defaultStringType: "QUOTE_DOUBLE", defaultKeyType: "PLAIN" });
}

/** A filter matches any name that contains it. The root prefix is left off, since checkpoints differ in it. */
function filterOf(tensor: string, wholeLayer: boolean): string {
  const block = BLOCK_NAME.exec(tensor);
  if (!block) return `${tensor.split(".").at(-2)}.`;
  const module = tensor.slice(block.index + block[0].length).split(".")[0];
  return wholeLayer ? block[0] : `${block[0]}${module}.`;
}

/** Spelled out, because mergekit's short form would split a folder's name at + and @. */
function locationOf(source: string): { path: string; revision?: string } {
  const hubName = /^(\w[\w.-]*(?:\/[\w.-]+)?)@(.+)$/.exec(source);
  return hubName ? { path: hubName[1], revision: hubName[2] } : { path: source };
}
