// cptscope's side of the comparison with mergekit. `merges.py` runs it to get pairs of models with their recipes, and the
// tests to get the blends that those recipes should give.
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Dtype } from "../src/backend/backend.js";
import { writeSafetensors, writeWeights } from "../src/checkpoint/safetensors.js";
import { memoryTensor, type Tensor } from "../src/checkpoint/tensor.js";
import { mergekitRecipe, modelPartsOf, selectorOfParts } from "../src/commands/study/advice/model-parts.js";
import type { CheckpointRecords, StudyRecords } from "../src/commands/study/records.js";
import { writeModel } from "../src/model/export.js";
import { hybridOf, openPair, withHead } from "../src/model/hybrid.js";
import { headName, holdsTokens, slotsOf, storedName, tensorsOfFiles } from "../src/model/layout.js";
import { recipeOfHybrid } from "../src/model/mergekit.js";
import { headOf, isTied, type Model, openModel, type StoredModel } from "../src/model/model.js";
import { selectorOfShares, selectShares } from "../src/model/selector.js";
import { digestOf } from "../src/support/files.js";
import { mean, product, sum } from "../src/support/lists.js";
import { silentReporter } from "../src/support/reporter.js";

const FIXTURES = join(import.meta.dirname, "../test/fixtures");
/** One for each model type, and a Llama with biases. */
const FAMILIES = (
  "llama llama2 mistral ministral3 qwen2 qwen3 qwen3.5 gemma2 gemma3 gemma4 gemma4-unified olmo2 olmo3 phi3 gpt-neox " +
  "gpt2 apertus smollm3 cohere cohere2 mixtral qwen3-moe qwen3.5-moe"
).split(" ");
const NEW_TOKENS = ["ceart", "Dearbh"];

/** A family's fixture, and the ways in which the pair departs from two whole, untied models in float32. */
export const PAIRS = [
  ...FAMILIES.flatMap((family) =>
    ["", " tied"].flatMap((tying) => ["", " lora", " extended"].map((form) => family + tying + form)),
  ).filter((name) => !/^gemma4 .*extended/.test(name)),
  ...["BF16", "F16", "BF16 widened", "BF16 lora", "sharded", "parted", "renamed"].map((own) => `llama tied ${own}`),
  "llama buffered",
  "qwen3 tied headed",
  "qwen3 tied headed lora",
  "qwen3.5 wrapped",
  "gemma4 tied wrapped",
  "ministral3 tied wrapped",
];
const WRAPPERS: Record<string, string> = { "qwen3.5": "qwen3_5", gemma4: "gemma4", ministral3: "mistral3" };

async function valuesOf(tensor: Tensor): Promise<Float32Array> {
  const values = new Float32Array(product(tensor.shape));
  await tensor.read(values);
  return values;
}

/** Every value is `offset` more, so that a tensor's mean shows its share. New rows repeat the first ones. */
async function shifted(model: Model, offset: number, dtype: Dtype, tied: boolean, newRows = 0): Promise<Model> {
  const { architecture } = model;
  const given = new Map(model.tensors).set(headName(architecture), headOf(model));
  if (tied) given.delete(headName(architecture));
  const tensors = new Map<string, Tensor>();
  for (const [name, tensor] of given) {
    const shape = tensor.shape.with(0, tensor.shape[0] + (holdsTokens(architecture, name) ? newRows : 0));
    const [old, values] = [await valuesOf(tensor), new Float32Array(product(shape))];
    const own = offset + (name === headName(architecture) ? 0.5 : 0);
    tensors.set(
      name,
      memoryTensor(
        values.map((_, at) => old[at % old.length] + own),
        shape,
        dtype,
      ),
    );
  }
  return {
    ...model,
    tensors,
    architecture: { ...architecture, vocabularySize: architecture.vocabularySize + newRows },
  };
}

async function writeLora({ architecture, tensors }: Model, folder: string): Promise<void> {
  const slots = slotsOf(architecture).filter(
    ({ layer, matrix, shape, ofExperts, localName }) =>
      layer === 1 &&
      matrix &&
      shape.length === 2 &&
      !ofExperts &&
      /attn|attention/.test(localName) &&
      !/conv/.test(localName),
  );
  const modules = slots.map(({ name }) => storedName(architecture, name).replace(/\.weight$/, ""));
  const isTransposed = architecture.modelType === "gpt2";
  const factor = (shape: number[]): Tensor => memoryTensor(new Float32Array(product(shape)).fill(0.5), shape);
  const factors = slots.flatMap(({ name }, index): [string, Tensor][] => {
    const { shape } = tensors.get(name) as Tensor;
    const [outputs, inputs] = isTransposed ? shape.toReversed() : shape;
    const module = `base_model.model.${modules[index]}`;
    return [
      [`${module}.lora_A.weight`, factor([2, inputs])],
      [`${module}.lora_B.weight`, factor([outputs, 2])],
    ];
  });
  await writeSafetensors(join(folder, "adapter_model.safetensors"), new Map(factors));
  const config = { peft_type: "LORA", task_type: "CAUSAL_LM", r: 2, lora_alpha: 4, fan_in_fan_out: isTransposed };
  await writeFile(join(folder, "adapter_config.json"), JSON.stringify({ ...config, target_modules: modules }));
}

async function addTokens(folder: string): Promise<void> {
  const file = join(folder, "tokenizer.json");
  const tokenizer = JSON.parse(await readFile(file, "utf8"));
  const first = Object.keys(tokenizer.model.vocab).length;
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: false };
  tokenizer.added_tokens.push(...NEW_TOKENS.map((content, index) => ({ id: first + index, content, ...flags })));
  await writeFile(file, JSON.stringify(tokenizer));
}

/** Into `base` and `model` in `folder`. */
export async function writePair(name: string, folder: string): Promise<{ base: StoredModel; model: StoredModel }> {
  const [family, ...traits] = name.split(" ");
  const has = (trait: string): boolean => traits.includes(trait);
  const [base, model] = [join(folder, "base"), join(folder, "model")];
  const dtype = (["BF16", "F16"] as const).find(has) ?? "F32";
  const fixture = await openModel(join(FIXTURES, "families", family));
  // Spare rows beside new tokens are an oddity, which would leave that kind untried.
  const spareRows = has("extended") ? fixture.architecture.vocabularySize - fixture.tokenizer.vocabulary().size : 0;
  let start = await shifted(fixture, 0, dtype, has("tied"), -spareRows);
  await writeModel(start, base);
  const extras = {
    headed: [headName(start.architecture), headOf(start)],
    buffered: ["model.layers.0.self_attn.rotary_emb.inv_freq", memoryTensor(new Float32Array(3), [3])],
  } as const;
  for (const [name, tensor] of (["headed", "buffered"] as const).filter(has).map((trait) => extras[trait])) {
    await writeWeights(base, tensorsOfFiles(start.architecture, start.tensors).set(name, tensor));
  }
  if (has("wrapped")) {
    for (const file of ["config.json", "model.safetensors"]) {
      await copyFile(join(FIXTURES, "wrappers", WRAPPERS[family], file), join(base, file));
    }
    start = await openModel(base);
  }
  await mkdir(model);
  const newRows = has("extended") ? NEW_TOKENS.length : 0;
  const trained = await shifted(start, 1, has("widened") ? "F32" : dtype, isTied(start) && !has("parted"), newRows);
  await (has("lora") ? writeLora(start, model) : writeModel(trained, model));
  const stored = tensorsOfFiles(trained.architecture, trained.tensors);
  if (has("extended")) await addTokens(model);
  if (has("sharded")) await writeWeights(model, stored, { maxShardBytes: 20_000 });
  if (has("renamed"))
    await writeWeights(model, new Map([...stored].map(([own, tensor]) => [`_orig_mod.${own}`, tensor])));
  return openPair({ base, model }, silentReporter);
}

/** A repair's, with shares that differ between neighbours, and a study's, which takes a layer and parts of others. */
export function mergesOf(pair: { base: StoredModel; model: StoredModel }): { recipe: string; blend: Model }[] {
  const [base, model] = (["base", "model"] as const).map((role) => ({
    ...pair[role],
    checkpoint: { ...pair[role].checkpoint, source: `./${role}` },
  }));
  const { architecture, checkpoint } = model;
  const blendOf = (take: string): Model => hybridOf(base, model, selectShares(architecture, take));
  const slots = slotsOf(architecture).filter(({ component }) => component !== "head" || !isTied(model));
  const take = selectorOfShares(
    architecture,
    slots.map((slot, index) => ({ ...slot, share: (1 + (index % 7)) / 8 })),
  );
  const isSame = base.architecture.vocabularySize === architecture.vocabularySize;
  const study = {
    ...{ architecture, base: base.checkpoint, sameVocabulary: isSame, tiedHead: isTied(model) },
    adapterComponents: checkpoint.adapter && ["attention"],
  } as unknown as StudyRecords;
  const records = { source: checkpoint.source, drift: { tensors: {} } } as CheckpointRecords;
  const parts = modelPartsOf(study, records);
  const taken = parts.filter(({ kind, layer }) =>
    layer === null ? isSame || kind === "final-norm" : layer === 0 || kind === "attention",
  );
  return [
    { recipe: recipeOfHybrid(base, model, take, blendOf(take)), blend: blendOf(take) },
    { recipe: mergekitRecipe(study, records, taken, parts), blend: blendOf(selectorOfParts(taken, parts)) },
  ];
}

/** One number that a wrong share or shape in any tensor would move: the sum of their means, each with its own weight. */
export async function fingerprintOf(model: Model): Promise<number> {
  const tensors = withHead(model);
  const values = await Promise.all([...tensors.keys()].sort().map((name) => valuesOf(tensors.get(name) as Tensor)));
  return sum(values.map((own, index) => (2 + Math.sin(index)) * (mean([...own]) + Math.log(own.length))));
}

/** `write FOLDER` lays out every pair. `read FOLDER` prints the fingerprints of what mergekit has left beside them. */
if (process.argv[1] === import.meta.filename) {
  const [action, root] = process.argv.slice(2);
  const results: Record<string, unknown[]> = {};
  for (const name of PAIRS) {
    const folder = join(root, name.replaceAll(" ", "_"));
    if (action === "write") {
      for (const [index, { recipe }] of mergesOf(await writePair(name, folder)).entries()) {
        await writeFile(join(folder, `${index}.yml`), recipe);
      }
      continue;
    }
    results[name] = [];
    for (const merged of ["0", "1"].map((own) => join(folder, own))) {
      const fingerprint = await openModel(merged)
        .then(fingerprintOf)
        .catch(() => null);
      results[name].push([digestOf(await readFile(`${merged}.yml`, "utf8")).slice(0, 8), fingerprint]);
    }
  }
  console.log(JSON.stringify(results));
}
