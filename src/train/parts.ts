// Which tensors a run trains, directly or through LoRA's factors.
import type { Slot } from "../model/layout.js";
import { heldName, isTied, type Model, type StoredModel } from "../model/model.js";
import { select } from "../model/selector.js";
import { factorNames } from "../model/sublayers/modules.js";
import { readLayerRoles } from "../store/stored-hub.js";
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import { type AdapterBase, adaptableMatrices, adapterBaseOf, withFactors } from "./lora.js";
import type { Settings } from "./recipe.js";

export interface Parts {
  /** The names of the tensors to train, in the model's order. */
  trained: string[];
  /** The model that takes the steps, and the tensors that the optimizer moves. With LoRA, those are its factors. */
  learner: Model;
  learned: string[];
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
  const slots = await selectedSlots(start, settings, reporter);
  return stored && settings.lora
    ? planLora(stored, slots, settings.lora, settings, reporter)
    : planDirect(start, slots, reporter);
}

async function selectedSlots(model: Model, { only, study, lora }: Settings, reporter: Reporter): Promise<Slot[]> {
  const roles = only !== undefined && study ? await readLayerRoles(study, reporter) : undefined;
  const selector = only ?? (lora ? "attention+ffn" : "all");
  const slots = select(model.architecture, selector, roles).filter(({ isFixed }) => !isFixed);
  if (slots.length === 0) throw new InputError("--only names no tensors to train. Leave it out to train them all.");
  return slots;
}

async function planLora(
  base: StoredModel,
  slots: Slot[],
  rank: number,
  { loraAlpha = 2 * rank, seed }: Settings,
  reporter: Reporter,
): Promise<Parts> {
  const matrices = adaptableMatrices(slots, reporter);
  if (base.checkpoint.adapter) {
    reporter.notice(`${base.name} is an adapter. In PEFT, merge it into its base before loading the new one.`);
  }
  return {
    trained: matrices,
    learner: withFactors(base, { rank, alpha: loraAlpha, matrices }, seed),
    learned: matrices.flatMap(factorNames),
    adapterBase: await adapterBaseOf(base),
  };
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
