import { z } from "zod";
import { writeModel } from "../model/export.js";
import { storedName } from "../model/layout.js";
import { parameterCount } from "../model/model.js";
import { publishFolder } from "../support/output-folder.js";
import { recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { type CallOptions, openPair, selectIn, source, studyFolder, swapIn } from "./subject.js";

export const swapSchema = z.strictObject({
  base: source,
  model: source,
  take: z.string().describe("A selector: these parts come from the base."),
  study: studyFolder,
  out: source.describe("A new or empty folder for the hybrid."),
});

export type SwapSettings = z.input<typeof swapSchema>;

export interface SwapResult {
  out: string;
  /** Where each tensor came from, by its Hugging Face name. */
  tensors: Record<string, "base" | "model">;
  parameters: number;
  parametersFromBase: number;
  notices: string[];
}

/** Streams a hybrid out as a folder that transformers loads. The folder appears whole or not at all. */
export async function swap(given: SwapSettings, options: CallOptions = {}): Promise<SwapResult> {
  const settings = parseUserSettings(swapSchema, given, "swap");
  const reporter = recordNotices(options.reporter);
  const { base, model } = await openPair(settings, reporter);
  const slots = await selectIn(model, settings.take, settings.study, reporter);
  const hybrid = swapIn(base, model, slots, reporter);
  await publishFolder(settings.out, async (folder) => {
    const progress = reporter.progress("Writing the hybrid", parameterCount(hybrid));
    await writeModel(hybrid, folder, progress).finally(() => progress.finish());
  });
  // An adapter shares the tensors that it leaves alone with its base, so the selector decides for those.
  const [taken, own] = [new Set(slots.map((slot) => slot.name)), new Set(model.tensors.values())];
  const fromBase = new Map([...hybrid.tensors].filter(([name, tensor]) => taken.has(name) || !own.has(tensor)));
  const names = [...hybrid.tensors.keys()];
  return {
    out: settings.out,
    tensors: Object.fromEntries(
      names.map((name) => [storedName(model.architecture, name), fromBase.has(name) ? "base" : "model"]),
    ),
    parameters: parameterCount(hybrid),
    parametersFromBase: parameterCount({ tensors: fromBase }),
    notices: reporter.notices,
  };
}
