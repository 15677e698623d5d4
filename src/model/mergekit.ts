// A hybrid as a recipe for mergekit: a linear merge, in which filters give each tensor its two weights.

import { basename, dirname, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { Document, visit } from "yaml";
import { readWeightFolder } from "../checkpoint/layout.js";
import { silentReporter } from "../support/reporter.js";
import { architectureOf } from "./architecture.js";
import { torchTypeOf } from "./export.js";
import { takenWith } from "./hybrid.js";
import { headName, slotsOf, storedName, tensorsOfFiles } from "./layout.js";
import { isTied, type Model, pairInOrder, pairTokens, type StoredModel, sameVocabulary } from "./model.js";
import { selectShares } from "./selector.js";
import { factorNames } from "./sublayers/sublayer.js";

const [LORA, NEW_TOKENS, SPARE_HEAD] = ["LoRA", "new tokens", "head also stored"];

function kindsOf(types: string[], forms: string[], tyings = ["tied", "untied"]): string[] {
  return types.flatMap((type) =>
    tyings.flatMap((tying) => [`${type}, ${tying}`, ...forms.map((form) => `${type}, ${tying}, ${form}`)]),
  );
}

/** Those of which mergekit 0.1.5 made our very model, in reference/merges.py. A test holds this list to its results. */
export const AGREEING_KINDS = [
  ...kindsOf(["llama", "mistral", "mixtral", "qwen3", "gemma2", "gemma3_text", "olmo2"], [LORA, NEW_TOKENS]),
  ...kindsOf(["apertus", "cohere", "cohere2", "gpt2 with biases"], [LORA, NEW_TOKENS]),
  ...kindsOf(["phi3"], [LORA, NEW_TOKENS], ["untied"]),
  ...kindsOf(["qwen2 with biases"], [LORA]),
  ...kindsOf(["ministral3", "qwen3_5_text", "gemma4_unified_text", "olmo3", "smollm3"], [NEW_TOKENS]),
  ...kindsOf(["gemma4_text", "qwen3_5_moe_text"], []),
  ...[SPARE_HEAD, `${SPARE_HEAD}, ${LORA}`].map((form) => `qwen3, tied, ${form}`),
];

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

/** The recipe for `hybrid`, which is `model` with `take` from `base`. */
export function recipeOfHybrid(base: StoredModel, model: StoredModel, take: string, hybrid: Model): string {
  const { architecture } = model;
  const shares = new Map<string, number>();
  for (const { name, share = 1 } of selectShares(architecture, take)) {
    for (const own of takenWith(base, model, name)) shares.set(own, share);
  }
  // Every tensor is listed, the longest name first: `norm.weight` is also the end of a layer's norms' names.
  const names = [...new Set([...model.tensors.keys(), headName(architecture)])].sort((a, b) => b.length - a.length);
  const models = {
    base: base.checkpoint.source,
    model: model.checkpoint.source,
    isAdapter: !!model.checkpoint.adapter,
    sameVocabulary: sameVocabulary(base, model),
  };
  return linearMerge(models, new Map(names.map((name) => [name, shares.get(name) ?? 0])), {
    dtype: "float32",
    out_dtype: torchTypeOf(hybrid),
  });
}

/** Why the pair gets no recipe, in a sentence. Null where mergekit is known to make our model of it. */
export async function mergekitObstacle(base: StoredModel, model: StoredModel): Promise<string | null> {
  const { kind, oddity } = await pairKindOf(base, model);
  if (!oddity && AGREEING_KINDS.includes(kind)) return null;
  const pair = oddity ? `where ${oddity}` : `for this kind of pair (${kind})`;
  return `There is no mergekit recipe, since mergekit is not known to make the same model ${pair}.`;
}

/** What decides how mergekit treats a pair. One with an `oddity` is unlike every pair that was tried, whatever its kind. */
export async function pairKindOf(base: StoredModel, model: StoredModel): Promise<{ kind: string; oddity?: string }> {
  const { modelType, biased, vocabularySize } = model.architecture;
  const { adapter } = model.checkpoint;
  const isSame = sameVocabulary(base, model);
  const [baseExtras, ownExtras] = [await extrasOf(base), adapter ? [] : await extrasOf(model)];
  const traits = [
    biased.length > 0 ? `${modelType} with biases` : modelType,
    modelType === "cohere" && !model.config.use_qk_norm && "no query and key norms",
    isTied(model) ? "tied" : "untied",
    baseExtras?.length && SPARE_HEAD,
    adapter && LORA,
    !isSame && NEW_TOKENS,
  ];
  const onlyAppends = (): boolean => {
    const isFull = model.tokenizer.vocabulary().size === vocabularySize;
    return isFull && isDeepStrictEqual(pairTokens(base, model).runs, pairInOrder(base).runs);
  };
  const oddities = [
    !baseExtras?.every((name) => name === headName(base.architecture)) &&
      `${base.name} is not a text model as save_pretrained writes it`,
    ownExtras?.length !== 0 && `${model.name} is not a text model as save_pretrained writes it`,
    adapter && !(await isPlainLora(model, base)) && `${model.name} is more than LoRA on the layers of ${base.name}`,
    isTied(base) !== isTied(model) && "only one of the two ties its head to its embeddings",
    !isSame && !onlyAppends() && "the vocabulary changed by more than new tokens at its end",
  ];
  return { kind: traits.filter(Boolean).join(", "), oddity: oddities.find(Boolean) || undefined };
}

/** Whether the recipe's path leads to the weights' own folder, since mergekit looks no further. */
function liesAtSource({ checkpoint: { source, directory } }: StoredModel): boolean {
  return resolve(source) === resolve(directory) || basename(dirname(directory)) === "snapshots";
}

/**
 * The stored tensors that are none of the model's, but for rotary buffers. Null unless the config's class and the tensors'
 * names are exactly the usual ones: mergekit goes by those, and may pass over a model that has others.
 */
async function extrasOf(model: StoredModel): Promise<string[] | null> {
  const { architecture, checkpoint, tensors } = model;
  const { whole, adapter } = await readWeightFolder(checkpoint.directory, silentReporter);
  if (!whole?.config || adapter || !liesAtSource(model)) return null;
  const own = tensorsOfFiles(architecture, tensors);
  const isUsual =
    String(whole.config.architectures) === architecture.family.className &&
    whole.config.model_type === architecture.modelType &&
    architectureOf(model.config, checkpoint.configFile).tied === isTied(model) &&
    [...own.keys()].every((name) => whole.entries.has(name));
  return isUsual ? [...whole.entries.keys()].filter((name) => !own.has(name) && !name.endsWith(".inv_freq")) : null;
}

/** mergekit has PEFT merge the adapter into the recipe's base, and PEFT passes over factors under other names. */
async function isPlainLora(model: StoredModel, base: StoredModel): Promise<boolean> {
  const { architecture, checkpoint } = model;
  const { whole, adapter } = await readWeightFolder(checkpoint.directory, silentReporter);
  if (whole || !adapter || !liesAtSource(model) || checkpoint.configFile !== base.checkpoint.configFile) return false;
  const factors = slotsOf(architecture)
    .filter(({ name, layer }) => layer !== null && checkpoint.adapter?.changed.includes(name))
    .flatMap(({ name }) => factorNames(`base_model.model.${storedName(architecture, name)}`));
  return factors.length === adapter.entries.size && factors.every((name) => adapter.entries.has(name));
}

/** Spelled out, because mergekit's short form would split a folder's name at + and @. */
function locationOf(source: string): { path: string; revision?: string } {
  const hubName = /^(\w[\w.-]*(?:\/[\w.-]+)?)@(.+)$/.exec(source);
  return hubName ? { path: hubName[1], revision: hubName[2] } : { path: source };
}
