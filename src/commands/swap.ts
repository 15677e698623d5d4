import type { z } from "zod";
import { exportModel } from "../model/export.js";
import { openPair } from "../model/hybrid.js";
import { storedName } from "../model/layout.js";
import { openModel, parameterCount } from "../model/model.js";
import { changeOfThirdModel } from "../model/third-model.js";
import { prepareCard } from "../report/card.js";
import { percent } from "../scoring/wording.js";
import { publishFolder } from "../support/output-folder.js";
import { type Main, SWAP } from "./declarations.js";
import { libraryFunction, mainOf } from "./run.js";
import { swapIn } from "./subject.js";

export type SwapSettings = z.input<typeof SWAP.schema>;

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
export const swap = libraryFunction(SWAP, async (run): Promise<SwapResult> => {
  const { settings, caveats: reporter } = run;
  const { take = "", study, add, out, ...pair } = settings;
  const { base, model } = await openPair(pair, reporter);
  const { hybrid, taken } = await swapIn(base, model, { take, study }, reporter);
  const third = add === undefined ? undefined : await openModel(add, { base, reporter });
  const models = { base, model, add: third };
  let written = hybrid;
  await publishFolder(out, async (folder) => {
    if (third) written = (await changeOfThirdModel(hybrid, base, third, folder, reporter))(hybrid);
    await exportModel(written, folder, reporter);
    const writeCard = await prepareCard({ command: SWAP, settings, models });
    await writeCard(folder, [
      taken.length > 0 &&
        "MODEL, with the parts that --take names put back from BASE: whole, or by the factor after a colon.",
      third && `${taken.length > 0 ? "To that" : "To MODEL"}, the change from BASE to ADD was added.`,
      "Nothing was trained or measured.",
    ]);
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
});

export const main: Main = mainOf(swap, ({ out, tensors, parameters, parametersFromBase }, { add }) => {
  const count = (wanted: string): number => Object.values(tensors).filter((source) => source === wanted).length;
  return [
    `Wrote ${out}. From the base: ${count("base")} of ${Object.keys(tensors).length} tensors, with ` +
      `${percent(parametersFromBase / parameters)} of the parameters.` +
      (count("blend") > 0 ? ` Blended: ${count("blend")}.` : ""),
    add !== undefined &&
      'A plain sum often loses much of what a chat model could do. "cptscope repair BASE MODEL --keep LANG=FILE --add CHAT" fits it.',
  ];
});
