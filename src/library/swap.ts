import type { z } from "zod";
import { withChangeAdded } from "../model/blend.js";
import { exportModel, lendChatTemplate } from "../model/export.js";
import { checkArchitectures, openPair } from "../model/hybrid.js";
import { storedName } from "../model/layout.js";
import { type Model, openModel, parameterCount, type StoredModel } from "../model/model.js";
import { listText } from "../support/lists.js";
import { publishFolder } from "../support/output-folder.js";
import { type Reporter, recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { swapSchema } from "./settings.js";
import { type CallOptions, swapIn } from "./subject.js";

export type SwapSettings = z.input<typeof swapSchema>;

export interface SwapResult {
  out: string;
  /** Where each tensor came from, by its Hugging Face name. A `blend` is worked out from several models. */
  tensors: Record<string, "base" | "model" | "blend">;
  parameters: number;
  /** In the tensors that come whole from the base. */
  parametersFromBase: number;
  notices: string[];
}

/** Streams a hybrid out as a folder that transformers loads. The folder appears whole or not at all. */
export async function swap(given: SwapSettings, options: CallOptions = {}): Promise<SwapResult> {
  const { take = "", study, add, out, ...pair } = parseUserSettings(swapSchema, given, "swap");
  const reporter = recordNotices(options.reporter);
  const { base, model } = await openPair(pair, reporter);
  const { hybrid, taken } = await swapIn(base, model, { take, study }, reporter);
  const third = add === undefined ? undefined : await openThird(add, base, model, reporter);
  const written = third ? withChangeAdded(hybrid, base, third) : hybrid;
  await publishFolder(out, async (folder) => {
    await exportModel(written, folder, reporter);
    if (third) await lendChatTemplate(third, model, folder, reporter);
  });
  // An adapter shares the tensors that it leaves alone with its base, so the selector decides for those.
  const whole = new Set(taken.flatMap(({ name, share = 1 }) => (share === 1 ? name : [])));
  const [ofBase, ofModel] = [base, model].map(({ tensors }) => new Set(tensors.values()));
  const sources = [...written.tensors].map(([name, tensor]) => {
    const from = ofModel.has(tensor) && !whole.has(name) ? "model" : ofBase.has(tensor) ? "base" : "blend";
    return { name, tensor, from } as const;
  });
  const fromBase = sources.filter(({ from }) => from === "base");
  return {
    out,
    tensors: Object.fromEntries(sources.map(({ name, from }) => [storedName(model.architecture, name), from])),
    parameters: parameterCount(written),
    parametersFromBase: parameterCount({ tensors: new Map(fromBase.map(({ name, tensor }) => [name, tensor])) }),
    notices: reporter.notices,
  };
}

async function openThird(given: string, base: StoredModel, model: Model, reporter: Reporter): Promise<StoredModel> {
  const third = await openModel(given, { base, reporter });
  checkArchitectures(base, third, reporter);
  const lost = [...third.tokenizer.vocabulary().keys()].filter((token) => !model.tokenizer.vocabulary().has(token));
  if (lost.length > 0) {
    reporter.notice(
      `${model.name} lacks ${lost.length} of the tokens of ${third.name}, such as ${listText(lost.slice(0, 3))}. Their ` +
        "rows are left out, so a chat template that uses them will not work as it did.",
    );
  }
  return third;
}
