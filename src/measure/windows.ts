// Text for finding and tracking neurons: documents joined with EOS, and cut into whole windows.

import { createHash } from "node:crypto";
import { sweepCost } from "../engine/cost.js";
import { PromptTree } from "../engine/prompt-tree.js";
import { type Model, sharedToken } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { range } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { defineMeasurement, type Measurement, oncePerKind, type Prepared } from "./measurement.js";

export const DEFAULT_WINDOW = 2048;
const DEFAULT_TOKENS = 100_000;

/** Few enough that little text is tokenized past the budget. */
const DOCUMENTS_PER_CALL = 128;

export type WindowsOf = (model: Model) => Promise<Int32Array[]>;

interface WindowSettings {
  window?: number;
  /** The most tokens to use. */
  tokens?: number;
  /** Models that have this one's EOS get it between documents, so that all of them read the same windows. */
  base?: Model;
}

/** `documents` is read from its start, once for each tokenizer. */
export function windowedText(
  language: string,
  documents: () => AsyncIterable<string[]> | Iterable<string[]>,
  settings: WindowSettings,
  reporter: Reporter,
): WindowsOf {
  return oncePerKind(async (model) => {
    const { maxPositions } = model.architecture;
    const budget = settings.tokens ?? DEFAULT_TOKENS;
    const window = Math.min(settings.window ?? DEFAULT_WINDOW, maxPositions);
    if ((settings.window ?? 0) > maxPositions) {
      reporter.notice(`The model has ${maxPositions} positions, so windows have that many, not ${settings.window}.`);
    }
    const { base = model } = settings;
    const separator = sharedToken(base, model, base.tokenizer.eosId) ?? model.tokenizer.eosId;
    const ids = await firstTokens(model, documents(), budget, separator);
    if (ids.length === 0) throw new InputError(`The text for ${language} has no tokens. Give a file with text in it.`);
    const count = Math.floor(ids.length / window);
    if (count === 0) {
      reporter.notice(`The neurons of ${language} rest on ${ids.length} tokens, less than one window of ${window}.`);
      return [ids];
    }
    if (ids.length < budget) {
      reporter.notice(
        `The text for ${language} is short: its neurons rest on ${count * window} tokens, not ${budget}.`,
      );
    }
    return range(count).map((index) => ids.subarray(index * window, (index + 1) * window));
  });
}

async function firstTokens(
  { tokenizer }: Model,
  documents: AsyncIterable<string[]> | Iterable<string[]>,
  budget: number,
  separator: number | null,
): Promise<Int32Array> {
  const ids: number[] = [];
  for await (const batch of documents) {
    for (let start = 0; start < batch.length; start += DOCUMENTS_PER_CALL) {
      for (const encoded of await tokenizer.encode(batch.slice(start, start + DOCUMENTS_PER_CALL), "plain", budget)) {
        for (const id of encoded) ids.push(id);
        if (separator !== null) ids.push(separator);
        if (ids.length >= budget) return Int32Array.from(ids.slice(0, budget));
      }
    }
  }
  return Int32Array.from(ids);
}

/** A measure that is one forward sweep over the windows. Its identity is `name`, the windows, and `settings`. */
export function windowsMeasurement<Result>(
  { name, label = name, settings }: { name: string; label?: string; settings?: () => Promise<unknown[]> },
  windowsOf: WindowsOf,
  run: (prompts: PromptTree, ...sweep: Parameters<Prepared<Result>["run"]>) => Promise<void>,
): Measurement<Result> {
  return defineMeasurement({
    label,
    identity: async (model) => [name, windowsDigest(await windowsOf(model)), ...((await settings?.()) ?? [])],
    async prepare(model) {
      const prompts = new PromptTree(await windowsOf(model));
      return { cost: (models, budget) => sweepCost(models, prompts, budget), run: run.bind(null, prompts) };
    },
  });
}

function windowsDigest(windows: readonly Int32Array[]): string {
  const hash = createHash("sha256").update(`${windows.length} `);
  for (const window of windows) hash.update(window);
  return hash.digest("hex");
}
