// The model that a single measure looks at: a stored one, or a hybrid of it in memory.
import type { z } from "zod";
import { hybridOf, openPair } from "../model/hybrid.js";
import { embeddingsName, headName } from "../model/layout.js";
import { isTied, type Model, openModel, pairTokens, type StoredModel, sameVocabulary } from "../model/model.js";
import { type LayerRoles, selectShares, type TakenSlot } from "../model/selector.js";
import { readLayerRoles } from "../store/stored-hub.js";
import { InputError } from "../support/errors.js";
import type { Reporter } from "../support/reporter.js";
import type { subjectSettings } from "./declarations.js";

export async function rolesIn(study: string | undefined, reporter: Reporter): Promise<LayerRoles | undefined> {
  return study === undefined ? undefined : readLayerRoles(study, reporter);
}

/** The model with `take` from the base, and what was taken. */
export async function swapIn(
  base: Model,
  model: Model,
  { take, study }: { take: string; study?: string },
  reporter: Reporter,
): Promise<{ hybrid: Model; taken: TakenSlot[] }> {
  const taken = selectShares(model.architecture, take, await rolesIn(study, reporter));
  const [embeddings, head] = [embeddingsName, headName].map((nameOf) =>
    taken.find(({ name }) => name === nameOf(model.architecture)),
  );
  if (isTied(base) && isTied(model) && !embeddings !== !head) {
    reporter.notice("The head is tied to the embeddings in both models, so both come from the base.");
  }
  const hybrid = hybridOf(base, model, taken);
  if ((embeddings || head) && !sameVocabulary(base, model)) {
    const { newRows } = pairTokens(base, model);
    reporter.notice(`Embeddings are paired by token. The ${newRows} tokens that ${base.name} lacks keep their rows.`);
  }
  return { hybrid, taken };
}

/** With `base` where one was given. */
export async function openSubject(
  { model: given, base: baseSource, take, study, addBos }: z.output<z.ZodObject<typeof subjectSettings>>,
  reporter: Reporter,
): Promise<StoredModel & { base?: Model }> {
  if (baseSource === undefined) {
    if (take !== undefined) throw new InputError("--take needs --base, the model that the parts come from.");
    return openModel(given, { addBos, reporter });
  }
  const { base, model } = await openPair({ base: baseSource, model: given, addBos }, reporter);
  if (take !== undefined) {
    const { hybrid } = await swapIn(base, model, { take, study }, reporter);
    // By its checkpoint, the text that it was trained on is known.
    return { ...hybrid, checkpoint: model.checkpoint, base };
  }
  if (!model.checkpoint.adapter) reporter.notice(`Without --take, no weights come from ${base.name}.`);
  return { ...model, base };
}
