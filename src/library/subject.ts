// The model that a single measure looks at: a stored one, or a hybrid of it in memory.
import { z } from "zod";
import { backendSettings, noticePrecision } from "../backend/settings.js";
import { checkComparable, hybridOf } from "../model/hybrid.js";
import type { Slot } from "../model/layout.js";
import { isTied, type Model, openModel, type StoredModel, type Weights } from "../model/model.js";
import { select } from "../model/selector.js";
import { addBos } from "../study/settings.js";
import { readLayerRoles } from "../study/stored-hub.js";
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";

export const source = z.string().min(1);
export const studyFolder = source.optional().describe("The finished study that @hub and @interface come from.");

export const subjectSettings = {
  model: source,
  base: source.optional().describe("The base of a hybrid, or of an adapter."),
  take: z.string().optional().describe("A selector: these parts come from the base, in memory."),
  study: studyFolder,
  addBos,
  ...backendSettings,
};

/** What every function of the library takes besides its settings. */
export interface CallOptions {
  /** Receives notices and progress. The library never prints. */
  reporter?: Reporter;
}

export async function openPair(
  settings: { base: string; model: string; addBos?: boolean },
  reporter: Reporter,
): Promise<{ base: StoredModel; model: StoredModel }> {
  const base = await openModel(settings.base, { addBos: settings.addBos, reporter });
  const model = await openModel(settings.model, { base, addBos: settings.addBos, reporter });
  checkComparable(base, model, reporter);
  return { base, model };
}

export async function selectIn(
  model: Weights,
  selector: string,
  study: string | undefined,
  reporter: Reporter,
): Promise<Slot[]> {
  return select(model.architecture, selector, study === undefined ? undefined : await readLayerRoles(study, reporter));
}

export function swapIn(base: Model, model: Model, slots: readonly Slot[], reporter: Reporter): Model {
  const takes = (component: string): boolean => slots.some((slot) => slot.component === component);
  if (isTied(base) && isTied(model) && takes("embeddings") !== takes("head")) {
    reporter.notice("The head is tied to the embeddings in both models, so both come from the base.");
  }
  return hybridOf(base, model, slots);
}

export async function openSubject(
  { model: given, base: baseSource, take, study, addBos, precision }: z.output<z.ZodObject<typeof subjectSettings>>,
  reporter: Reporter,
): Promise<Model> {
  noticePrecision(precision, reporter);
  if (baseSource === undefined) {
    if (take !== undefined) throw new InputError("--take needs --base, the model that the parts come from.");
    return openModel(given, { addBos, reporter });
  }
  const { base, model } = await openPair({ base: baseSource, model: given, addBos }, reporter);
  if (take !== undefined) return swapIn(base, model, await selectIn(model, take, study, reporter), reporter);
  if (!model.checkpoint.adapter) reporter.notice(`Without --take, no weights come from ${base.name}.`);
  return model;
}
