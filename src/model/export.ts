// Writes a model as a folder that transformers loads.
import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { typeHolding } from "../checkpoint/derived-tensors.js";
import type { Tensor } from "../checkpoint/tensor.js";
import { writeWeights } from "../checkpoint/write.js";
import { InputError } from "../support/errors.js";
import { kindOfPath, readJsonObject, writeAtomically } from "../support/files.js";
import type { Progress, Reporter } from "../support/reporter.js";
import { storedName } from "./layout.js";
import { isTied, type Model, parameterCount, type StoredModel } from "./model.js";
import { sharedToken } from "./vocabulary.js";

const GENERATION_FILE = "generation_config.json";
const TEMPLATE_FILE = "chat_template.jinja";
const TORCH_TYPES = { F32: "float32", F16: "float16", BF16: "bfloat16" } as const;

/** JSON's `30.0` comes back as `30`, which transformers refuses where it expects a float. */
const WHOLE_FLOAT =
  /("(?:\w+_(?:softcapping|eps|epsilon|dropout|pdrop|theta|factor|range|penalty)|factor|temperature|top_p|beta_fast|beta_slow)": \d+)(?=,?\n)/g;

/** Transformers casts every tensor to the config's type, and only float32 holds a mix without rounding. */
export function torchTypeOf({ tensors }: Model): string {
  return TORCH_TYPES[typeHolding(...tensors.values())];
}

/** Fills a folder with what transformers needs to load the model. Progress counts parameters. */
export async function writeModel(model: Model, directory: string, progress?: Progress): Promise<void> {
  const { architecture } = model;
  const tensors = new Map([...model.tensors].map(([name, tensor]) => [storedName(architecture, name), tensor]));
  await writeWeights(directory, tensors, { progress });
  await model.tokenizer.saveTo(directory);
  const dtype = torchTypeOf(model);
  const config = {
    ...model.config,
    architectures: [architecture.family.className],
    vocab_size: architecture.vocabularySize,
    tie_word_embeddings: isTied(model),
    dtype,
    torch_dtype: dtype,
  };
  await writeAtomically(join(directory, "config.json"), jsonForPython(config));
}

/** For users: a model made from `origin`, with that one's settings for generation. It refuses weights that are not finite. */
export async function exportModel(
  model: Model,
  origin: StoredModel,
  directory: string,
  reporter: Reporter,
): Promise<void> {
  const generation = await generationFileOf(origin);
  const tensors = new Map([...model.tensors].map(([name, tensor]) => [name, finiteTensor(name, tensor)]));
  const progress = reporter.progress("Writing the model", parameterCount(model));
  await writeModel({ ...model, tensors }, directory, progress).finally(() => progress.finish());
  if (generation) await writeAtomically(join(directory, GENERATION_FILE), await readFile(generation));
}

function finiteTensor(name: string, tensor: Tensor): Tensor {
  const { shift } = tensor;
  const files = new Set([tensor, shift?.start, shift?.to].flatMap((own) => own?.file ?? []));
  const read: Tensor["read"] = async (target, firstElement) => {
    await tensor.read(target, firstElement);
    let zero = 0;
    for (let index = 0; index < target.length; index++) zero += 0 * target[index];
    if (zero === 0) return;
    throw new InputError(
      `${[...files].join(" or ")} holds values that are not finite in ${name}, so its training has probably ` +
        "diverged. Nothing was written. Use another checkpoint.",
    );
  };
  return { ...tensor, read };
}

/** An adapter that has none of its own goes by its base's. */
async function generationFileOf({ checkpoint }: StoredModel): Promise<string | undefined> {
  for (const folder of [checkpoint.directory, dirname(checkpoint.configFile)]) {
    if ((await kindOfPath(join(folder, GENERATION_FILE))) === "file") return join(folder, GENERATION_FILE);
  }
  return undefined;
}

async function chatTemplateIn(directory: string): Promise<unknown> {
  const [own, config] = [TEMPLATE_FILE, "tokenizer_config.json"].map((name) => join(directory, name));
  if ((await kindOfPath(own)) === "file") return readFile(own, "utf8");
  return (await kindOfPath(config)) === "file" ? (await readJsonObject(config)).chat_template : undefined;
}

/**
 * A chat vector is of little use without its model's template, and without the tokens that end its turns. This gives
 * both to the export of `origin` in `directory`, unless that has a template of its own.
 */
export async function lendChatTemplate(
  lender: StoredModel,
  origin: StoredModel,
  directory: string,
  reporter: Reporter,
): Promise<void> {
  const lent = await chatTemplateIn(lender.tokenizer.directory);
  const template = Array.isArray(lent) ? lent.find((entry) => entry?.name === "default")?.template : lent;
  if (typeof template !== "string" || (await chatTemplateIn(directory))) return;
  const settingsOf = async (model: StoredModel): Promise<Record<string, unknown>> => {
    const file = await generationFileOf(model);
    return file ? readJsonObject(file) : {};
  };
  const endsOf = async (model: StoredModel): Promise<number[]> =>
    [(await settingsOf(model)).eos_token_id ?? model.tokenizer.eosId].flat().filter((id) => typeof id === "number");
  const lentEnds = (await endsOf(lender)).flatMap((id) => sharedToken(lender, origin, id) ?? []);
  const settings = {
    ...(await settingsOf(origin)),
    eos_token_id: [...new Set([...(await endsOf(origin)), ...lentEnds])],
  };
  await writeAtomically(join(directory, TEMPLATE_FILE), template);
  await writeAtomically(join(directory, GENERATION_FILE), jsonForPython(settings));
  reporter.notice(
    `${origin.name} has no chat template, so the export gets that of ${lender.name}, with its end tokens.`,
  );
}

function jsonForPython(settings: object): string {
  return `${JSON.stringify(settings, null, 2).replace(WHOLE_FLOAT, "$1.0")}\n`;
}
