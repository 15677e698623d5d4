// mergekit's slices take whole layers only, so this is a linear merge in which each tensor has weights of 0 and 1.
import { linearMerge } from "../../model/mergekit.js";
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
  const { base, adapterComponents, sameVocabulary } = study;
  const models = { base: base.source, model: checkpoint.source, isAdapter: !!adapterComponents, sameVocabulary };
  return linearMerge(models, new Map([...filters].map((filter) => [filter, 1])));
}

/** A filter matches any name that contains it. The root prefix is left off, since checkpoints differ in it. */
function filterOf(tensor: string, wholeLayer: boolean): string {
  const block = BLOCK_NAME.exec(tensor);
  if (!block) return `${tensor.split(".").at(-2)}.`;
  const module = tensor.slice(block.index + block[0].length).split(".")[0];
  return wholeLayer ? block[0] : `${block[0]}${module}.`;
}
