// A model is a lookup from tensor name to where its values lie, with the tokenizer and arithmetic that go with it.
import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type Checkpoint, openCheckpoint } from "../checkpoint/open.js";
import { joinRuns, type RowRun, type Tensor } from "../checkpoint/tensor.js";
import { textConfigOf } from "../families/families.js";
import { digestOf, kindOfPath, readJsonObject } from "../support/files.js";
import { inBatches, product, sum } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { loadTokenizer, type Tokenizer } from "../tokenizer/tokenizer.js";
import { type Architecture, architectureOf } from "./architecture.js";
import { embeddingsName, headName, tensorsOfSlots } from "./layout.js";

/** Enough tensors to keep the hashing threads busy while this one is blocked. */
const HASHED_AT_ONCE = 16;
export const GENERATION_FILE = "generation_config.json";
/** In the config of a model that `extend` made, and of all that are trained from it: the id of the first new token. */
export const FIRST_NEW_TOKEN = "cptscope_first_new_token";

export interface Weights {
  name: string;
  /** The language model's config.json, as it was written. */
  config: Record<string, unknown>;
  architecture: Architecture;
  /** One for each slot of the architecture, in their order. Without the head where it is tied to the embeddings. */
  tensors: ReadonlyMap<string, Tensor>;
}

export interface Model extends Weights {
  tokenizer: Tokenizer;
  /** generation_config.json, as it was written and as settings. */
  generation?: { text: string; settings: Record<string, unknown> };
  /** Set where some of the tensors come from a base model. */
  isHybrid?: boolean;
}

export interface StoredWeights extends Weights {
  checkpoint: Checkpoint;
}

export type StoredModel = StoredWeights & Model;

interface OpenOptions {
  /** The base of an adapter, and the tokenizer of last resort. */
  base?: StoredModel;
  /** Overrides whether the tokenizer starts a text with BOS. */
  addBos?: boolean;
  reporter?: Reporter;
}

/** Reads headers, and a head that is stored although tied. `source` is a folder, or a Hub name with an optional `@revision`. */
export async function openModel(source: string, options: OpenOptions = {}): Promise<StoredModel> {
  return withTokenizer(await openWeights(source, options), options);
}

export async function openWeights(
  source: string,
  { base, reporter = silentReporter }: { base?: StoredWeights; reporter?: Reporter },
): Promise<StoredWeights> {
  const digestOfBase = async (own: Checkpoint): Promise<string> => modelDigest(await weightsOf(own, silentReporter));
  const checkpoint = await openCheckpoint(source, { base: base?.checkpoint, reporter, digestOf: digestOfBase });
  return weightsOf(checkpoint, reporter);
}

async function weightsOf(checkpoint: Checkpoint, reporter: Reporter): Promise<StoredWeights> {
  const config = textConfigOf(checkpoint.config);
  const { tied, ...architecture } = architectureOf(config, checkpoint.configFile);
  const stored = await settleTying(checkpoint, architecture, tied, reporter);
  const tensors = tensorsOfSlots(checkpoint, architecture, stored, tied);
  return { name: checkpoint.name, config, architecture, tensors, checkpoint };
}

export async function withTokenizer(weights: StoredWeights, options: OpenOptions): Promise<StoredModel> {
  const { checkpoint, config, architecture } = weights;
  const { base, addBos, reporter } = options;
  const tokenizer = await loadTokenizer(checkpoint.directory, {
    fallback: base?.tokenizer ?? (await adapterBaseTokenizer(checkpoint, addBos)),
    embeddingRows: architecture.vocabularySize,
    isFromScratch: await isFromScratch(checkpoint),
    config,
    addBos,
    reporter,
  });
  return { ...weights, tokenizer, generation: await generationOf(checkpoint) };
}

/** Whether it is a checkpoint of one of our runs from scratch, or such a run's `initial/model`. */
async function isFromScratch({ configFile }: Checkpoint): Promise<boolean> {
  const places = ["..", "../.."].map((run) => join(dirname(configFile), run, "initial", "model"));
  return (await Promise.all(places.map(kindOfPath))).includes("folder");
}

/** An adapter that has none of its own goes by its base's. */
async function generationOf({ directory, configFile }: Checkpoint): Promise<Model["generation"]> {
  for (const file of [directory, dirname(configFile)].map((folder) => join(folder, GENERATION_FILE))) {
    if ((await kindOfPath(file)) === "file")
      return { settings: await readJsonObject(file), text: await readFile(file, "utf8") };
  }
  return undefined;
}

async function adapterBaseTokenizer(checkpoint: Checkpoint, addBos?: boolean): Promise<Tokenizer | undefined> {
  if (!checkpoint.adapter) return undefined;
  const embeddingRows = Number(textConfigOf(await readJsonObject(checkpoint.configFile)).vocab_size) || undefined;
  return loadTokenizer(dirname(checkpoint.configFile), { config: checkpoint.config, embeddingRows, addBos }).catch(
    () => undefined,
  );
}

/** As transformers 5 does, a stored head that differs from the embeddings wins over a config that ties them. */
async function settleTying(
  checkpoint: Checkpoint,
  architecture: Architecture,
  tied: boolean,
  reporter: Reporter,
): Promise<Map<string, Tensor>> {
  const tensors = new Map(checkpoint.tensors);
  const head = tensors.get(headName(architecture));
  if (!tied || !head) return tensors;
  const embeddings = tensors.get(embeddingsName(architecture)) ?? head;
  if (embeddings === head || (await embeddings.digest()) === (await head.digest())) {
    tensors.set(embeddingsName(architecture), embeddings).delete(headName(architecture));
  } else {
    reporter.notice(
      `${checkpoint.configFile} ties the head to the embeddings, yet a different ${headName(architecture)} is stored. ` +
        "The stored head is used.",
    );
  }
  return tensors;
}

/** The model with other tensors, and so without the checkpoint that held its own. */
export function holding(model: Model, tensors: Model["tensors"]): Model {
  const { name, config, architecture, tokenizer, generation } = model;
  return { name, config, architecture, tokenizer, generation, tensors };
}

export function tensorOf(model: Pick<Model, "tensors">, name: string): Tensor {
  const tensor = model.tensors.get(name);
  if (!tensor) throw new Error(`The model has no tensor ${name}.`);
  return tensor;
}

export function isTied(model: Weights): boolean {
  return !model.tensors.has(headName(model.architecture));
}

/** A head that is tied to the embeddings goes by their name. */
export function heldName(model: Weights, name: string): string {
  return name === headName(model.architecture) && isTied(model) ? embeddingsName(model.architecture) : name;
}

/** The matrix that makes the logits, [V, D]. */
export function headOf(model: Weights): Tensor {
  return tensorOf(model, (isTied(model) ? embeddingsName : headName)(model.architecture));
}

export function parameterCount(model: Pick<Model, "tensors">): number {
  return sum([...model.tensors.values()].map((tensor) => product(tensor.shape)));
}

/** Equal for models with equal weights and arithmetic. */
export async function modelDigest(model: Weights): Promise<string> {
  return digestOf([await weightsDigest(model), model.architecture]);
}

/** Equal for models with equal weights. Reads each tensor once; after that, digests come from a cache. */
export async function weightsDigest(
  model: Weights,
  digestOfTensor = (tensor: Tensor): Promise<string> => tensor.digest(),
): Promise<string> {
  const digests: string[][] = [];
  for (const some of inBatches([...model.tensors], () => 1, HASHED_AT_ONCE)) {
    digests.push(...(await Promise.all(some.map(async ([name, tensor]) => [name, await digestOfTensor(tensor)]))));
  }
  return digestOf(digests.flat());
}

// How the tokens of two models correspond. Training may have added some, or put them in another order.

/** How the rows of two vocabularies pair up, and how many tokens of the model the base lacks. */
export interface RowPairing {
  runs: RowRun[];
  newRows: number;
}

/** The model's id for the base's token `id`, if it has that token. */
export function sharedToken(base: Model, model: Model, id: number | null): number | undefined {
  return id === null ? undefined : model.tokenizer.vocabulary().get(base.tokenizer.token(id));
}

/** Whether row n of the embeddings means the same token in both. */
export function sameVocabulary(base: Model, model: Model): boolean {
  if (base.architecture.vocabularySize !== model.architecture.vocabularySize) return false;
  if (base.tokenizer.digest === model.tokenizer.digest) return true;
  const [before, after] = [base.tokenizer.vocabulary(), model.tokenizer.vocabulary()];
  return before.size === after.size && [...before].every(([token, id]) => after.get(token) === id);
}

/** With one vocabulary every row pairs with itself, spare ones included. */
export function pairInOrder({ architecture }: Weights): RowPairing {
  return { runs: [{ baseRow: 0, row: 0, count: architecture.vocabularySize }], newRows: 0 };
}

/** Rows pair by their token's text. Spare rows belong to no token, so they are not new. */
export function pairTokens(base: Model, model: Model): RowPairing {
  if (sameVocabulary(base, model)) return pairInOrder(model);
  const pairs = rowsOfTokens(base, model.tokenizer.vocabulary()).sort((a, b) => a.row - b.row);
  return { runs: joinRuns(pairs), newRows: model.tokenizer.vocabulary().size - pairs.length };
}

/** Pairs each of these tokens that `base` has with its row there. */
export function rowsOfTokens(base: Model, tokens: Iterable<[token: string, row: number]>): RowRun[] {
  return [...tokens].flatMap(([token, row]) => {
    const baseRow = base.tokenizer.vocabulary().get(token);
    return baseRow === undefined ? [] : { baseRow, row, count: 1 };
  });
}
