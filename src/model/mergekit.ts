// A blend as a recipe for mergekit: a linear merge, in which filters give each tensor its two weights.
import { Document, visit } from "yaml";
import { torchTypeOf } from "./export.js";
import { embeddingsName, headName } from "./layout.js";
import { isTied, type Model, type StoredModel } from "./model.js";
import { selectShares } from "./selector.js";
import { sameVocabulary } from "./vocabulary.js";

interface MergedModels {
  /** Folders or Hub names. */
  base: string;
  model: string;
  isAdapter: boolean;
  sameVocabulary: boolean;
}

/** A tensor goes by the first filter that its name contains, and is the checkpoint's where there is none. */
export function linearMerge(models: MergedModels, sharesOfBase: ReadonlyMap<string, number>, options = {}): string {
  const weights = (weightOf: (share: number) => number): object => ({
    weight: [
      ...[...sharesOfBase].map(([filter, share]) => ({ filter, value: weightOf(share) })),
      { value: weightOf(0) },
    ],
  });
  const base = { model: locationOf(models.base) };
  const own = locationOf(models.model);
  const adapted = models.isAdapter ? { ...base, lora: own } : { model: own };
  const recipe = new Document(
    {
      merge_method: "linear",
      base_model: adapted,
      ...options,
      models: [
        { model: adapted, parameters: weights((share) => Number((1 - share).toFixed(12))) },
        { model: base, parameters: weights((share) => share) },
      ],
      ...(models.sameVocabulary ? {} : { tokenizer: { source: adapted } }),
    },
    { aliasDuplicateObjects: false },
  );
  visit(recipe, {
    Map(_, node) {
      node.flow = node.has("value") || node.has("path");
    },
  });
  recipe.commentBefore = ` mergekit-yaml recipe.yml OUT${models.isAdapter ? " --lora-merge-cache DIR" : ""}`;
  // mergekit reads YAML 1.1, in which bare words such as `no` are not text.
  return recipe.toString({ lineWidth: 0, defaultStringType: "QUOTE_DOUBLE", defaultKeyType: "PLAIN" });
}

/** The recipe for `blend`, which is `model` with `take` from `base`. */
export function recipeOfBlend(base: StoredModel, model: StoredModel, take: string, blend: Model): string {
  const { architecture } = model;
  const [embeddings, head] = [embeddingsName(architecture), headName(architecture)];
  const shares = new Map<string, number>();
  for (const { name, share = 1 } of selectShares(architecture, take)) {
    const isTiedTable = isTied(base) && isTied(model) && (name === embeddings || name === head);
    for (const own of isTiedTable ? [embeddings, head] : [name]) shares.set(own, share);
  }
  // Every tensor is listed, the longest name first: `norm.weight` is also the end of a layer's norms' names.
  const names = [...new Set([...model.tensors.keys(), head])].sort((a, b) => b.length - a.length);
  const models = {
    base: base.checkpoint.source,
    model: model.checkpoint.source,
    isAdapter: !!model.checkpoint.adapter,
    sameVocabulary: sameVocabulary(base, model),
  };
  return linearMerge(models, new Map(names.map((name) => [name, shares.get(name) ?? 0])), {
    dtype: "float32",
    out_dtype: torchTypeOf(blend),
  });
}

export function mergekitCaveat({ architecture }: Model): string | null {
  if (architecture.experts) {
    return 'The recipe names the experts as one tensor, which mergekit may not find. Use "cptscope swap" instead.';
  }
  if (architecture.modelType !== "llama" || architecture.biased.length === 0) return null;
  return 'mergekit 0.1.5 leaves out the biases of a Llama model, so its merge would differ. Use "cptscope swap" instead.';
}

/** Spelled out, because mergekit's short form would split a folder's name at + and @. */
function locationOf(source: string): { path: string; revision?: string } {
  const hubName = /^(\w[\w.-]*(?:\/[\w.-]+)?)@(.+)$/.exec(source);
  return hubName ? { path: hubName[1], revision: hubName[2] } : { path: source };
}
