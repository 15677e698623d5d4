// Which tensors a run trains, directly or through LoRA's factors.

import { join } from "node:path";
import type { Span } from "../backend/backend.js";
import { ADAPTER_CONFIG } from "../huggingface/model-files.js";
import { architectureOf } from "../model/architecture.js";
import { holdsTokens, type Slot } from "../model/layout.js";
import { FIRST_NEW_TOKEN, heldName, isTied, type Model, type StoredModel, tensorOf } from "../model/model.js";
import { select } from "../model/selector.js";
import { factorNames } from "../model/sublayers/sublayer.js";
import { readLayerRoles } from "../store/stored-hub.js";
import { InputError } from "../support/errors.js";
import { isCount, readJsonIfPresent } from "../support/files.js";
import { product, sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { publishedSize } from "../tokenizer/tokenizer.js";
import { type AdapterBase, adaptableMatrices, adapterBaseOf, type TrainedRows, withFactors } from "./lora.js";
import type { Settings } from "./recipe.js";
import { listCheckpoints } from "./run-folder.js";

export interface Parts {
  /** The names of the tensors to train. */
  trained: string[];
  /** The model that takes the steps, and the tensors that the optimizer moves. With LoRA, its factors and any tables. */
  learner: Model;
  learned: string[];
  /** Of the learned tensors that have a row for each token, only these rows are trained. */
  tokenRows?: Span;
  /** Set where checkpoints are adapters. */
  adapterBase?: AdapterBase;
}

/** `stored` is `start` where that is a base, and undefined in a run from scratch. */
export async function planParts(
  start: Model,
  stored: StoredModel | undefined,
  settings: Settings,
  reporter: Reporter,
): Promise<Parts> {
  const { only, study, lora } = settings;
  const roles = only !== undefined && study ? await readLayerRoles(study, reporter) : undefined;
  const selector = only ?? (lora ? "attention+ffn" : "all");
  const slots = select(start.architecture, selector, roles).filter(({ isFixed }) => !isFixed);
  if (slots.length === 0) throw new InputError("--only names no tensors to train. Leave it out to train them all.");
  return stored && lora ? planLora(stored, slots, { ...settings, lora }, reporter) : planDirect(start, slots, reporter);
}

/** How many values the optimizer moves in these tensors. */
export function learnedParameters({ learner, learned, tokenRows }: Parts, names = learned): number {
  const sizes = names.map((name) => {
    const { shape } = tensorOf(learner, name);
    const isCut = tokenRows && holdsTokens(learner.architecture, name);
    return product(isCut ? shape.with(0, tokenRows.end - tokenRows.start) : shape);
  });
  return sum(sizes);
}

async function planLora(
  base: StoredModel,
  slots: Slot[],
  settings: Settings & { lora: number },
  reporter: Reporter,
): Promise<Parts> {
  const { lora: rank, loraAlpha = 2 * rank, seed } = settings;
  const isTable = ({ name }: Slot): boolean => holdsTokens(base.architecture, name);
  const others = slots.filter((slot) => !isTable(slot));
  const matrices = adaptableMatrices(others, reporter);
  const { tables = [], rows } = (await rowsBesideLora(base, slots.filter(isTable), settings, reporter)) ?? {};
  if (base.checkpoint.adapter) {
    reporter.notice(`${base.name} is an adapter. In PEFT, merge it into its base before loading the new one.`);
  }
  return {
    trained: [...matrices, ...tables],
    learner: withFactors(base, { rank, alpha: loraAlpha, matrices }, seed),
    learned: [...matrices.flatMap(factorNames), ...tables],
    tokenRows: rows,
    adapterBase: await adapterBaseOf(base),
  };
}

/** The rows of tokens that were added to the base's vocabulary. Of an unknown one, only those that its files list. */
function newRowsOf({ tokenizer, config }: Model): Span {
  const listed = [...tokenizer.addedWords, config[FIRST_NEW_TOKEN]].filter(isCount);
  const firstAdded = listed.reduce((first, id) => Math.min(first, id), tokenizer.size);
  return { start: publishedSize(tokenizer) ?? firstAdded, end: tokenizer.size };
}

/** No factor of a layer can teach a token whose rows are untrained, so those rows are trained themselves. */
async function rowsBesideLora(
  base: StoredModel,
  selected: Slot[],
  { out, executor }: Settings,
  reporter: Reporter,
): Promise<TrainedRows | undefined> {
  const { name, architecture, config, checkpoint } = base;
  const fresh = newRowsOf(base);
  const hasFresh = fresh.start < fresh.end;
  if (!hasFresh && selected.length === 0) return undefined;
  if (await beganWithoutRows(out)) {
    reporter.notice(
      `The run in ${out} goes on as it began, with the embeddings and head frozen. A new --out trains them.`,
    );
    return undefined;
  }
  if (!isTied(base) && architectureOf(config, checkpoint.configFile).tied) {
    throw new InputError(
      `${checkpoint.configFile} ties the head to the embeddings, yet another head is stored, whose trained rows PEFT ` +
        'would lose. Set "tie_word_embeddings" to false there.',
    );
  }
  const named = selected.map((slot) => heldName(base, slot.name));
  const tables = [...base.tensors.keys()].filter((own) =>
    hasFresh ? holdsTokens(architecture, own) : named.includes(own),
  );
  // torchrun's workers train whole tensors only.
  if (selected.length === 0 && executor !== "torchrun") {
    reporter.notice(`The rows of ${name}'s ${fresh.end - fresh.start} added tokens are trained beside LoRA's factors.`);
    return { tables, rows: fresh };
  }
  if (selected.length === 0) {
    reporter.notice(`${name} has added tokens, so its embeddings and head are trained whole beside LoRA's factors.`);
  }
  return { tables, rows: { start: 0, end: architecture.vocabularySize } };
}

async function beganWithoutRows(out: string): Promise<boolean> {
  const [saved] = await listCheckpoints(out);
  const config = saved ? await readJsonIfPresent(join(saved.directory, ADAPTER_CONFIG)) : {};
  return "r" in config && !config.trainable_token_indices;
}

function planDirect(model: Model, slots: Slot[], reporter: Reporter): Parts {
  if (slots.some(({ matrix }) => matrix === "router")) {
    reporter.notice("The routers are trained with no loss that balances the experts' load. --only can leave them out.");
  }
  const names = new Set(slots.map(({ name }) => heldName(model, name)));
  const ends = ["embeddings", "head"].filter((end) => slots.some((slot) => slot.component === end));
  if (ends.length === 1 && isTied(model)) {
    reporter.notice("This model's embeddings and head are one tensor, so training one trains both.");
  }
  const trained = [...model.tensors.keys()].filter((name) => names.has(name));
  return { trained, learner: model, learned: trained };
}
