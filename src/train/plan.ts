// Checks a recipe against its model and its text, and settles everything that it left open. Writes nothing.

import type { BackendSettings } from "../backend/settings.js";
import { checkCorpus, corpusDigest } from "../data/corpus.js";
import { lossMeasurement } from "../measure/loss.js";
import type { Measurement } from "../measure/measurement.js";
import type { LossRecord } from "../measure/records.js";
import { DEFAULT_WINDOW } from "../measure/windows.js";
import { type Model, openModel, type StoredModel } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { chooseHeldOut, type Reading } from "./held-out.js";
import { initialModel } from "./initial-model.js";
import { type Parts, planParts } from "./parts.js";
import { MAX_STEPS, type Settings, sourcesByLanguage } from "./recipe.js";
import { holdsFirstFormat, joinsFirstFormat } from "./run-folder.js";
import { planReplay, type ReplayPlan } from "./self-replay.js";
import type { Corpus } from "./token-cache.js";
import { type Mixture, planMixture, type TextPlan } from "./token-stream.js";
import type { Workload } from "./trainer.js";

const DEFAULT_CHECKPOINTS = 10;
const MAX_STEP_TOKENS = 2 ** 26;

export interface RunPlan extends Parts, TextPlan {
  /** `start`, unless the run is from scratch. */
  base?: StoredModel;
  steps: number;
  saveEvery: number;
  heldOut: Map<string, string[]>;
  replay?: ReplayPlan;
}

export async function planRun(given: Settings, reporter: Reporter): Promise<RunPlan> {
  const isFirstFormat =
    (await holdsFirstFormat(given.out)) || (!!given.separateLines && (await joinsFirstFormat(given.out)));
  const settings = isFirstFormat ? withLinesAsBegun(given, given.out, reporter) : given;
  const purpose = isFirstFormat ? "every split" : undefined;
  const reading: Reading = { separateLines: settings.separateLines, isFirstFormat, purpose };
  const sources = await sourcesByLanguage(settings.text);
  const heldOutSources = await sourcesByLanguage(settings.heldOut);
  if (sources.size === 0) throw new InputError('"text" names no corpus. Give --text FILE.');
  for (const source of [...sources.values()].flat()) await checkCorpus(source, { reporter, purpose });
  for (const source of [...heldOutSources.values()].flat())
    await checkCorpus(source, { reporter, purpose: purpose ?? "scoring" });

  const { config = "", tokenizer, seed } = settings;
  const base = settings.base ? await openModel(settings.base, { reporter }) : undefined;
  const start = base ?? (await initialModel({ config, tokenizer, seed }, reporter));
  const { eosId, directory } = start.tokenizer;
  if (eosId === null) {
    throw new InputError(
      `The tokenizer in ${directory} has no EOS to put between documents. Name an "eos_token" in tokenizer_config.json.`,
    );
  }
  const parts = await planParts(start, base, settings, reporter);
  const window = windowOf(start, settings, reporter);
  const { steps, mixture } = lengthOf(settings, [...sources.keys()], window, reporter);
  const saveEvery = Math.min(steps, settings.saveEvery ?? Math.ceil(steps / DEFAULT_CHECKPOINTS));
  const replay = await planReplay(start, settings, { steps, window }, reporter);

  const { heldOutBytes } = settings;
  const { passages, excluded } = await chooseHeldOut(sources, heldOutSources, { heldOutBytes, ...reading }, reporter);
  const languages: RunPlan["languages"] = [];
  for (const [name, list] of sources) {
    const corpora: Corpus[] = [];
    for (const source of list) {
      const digest = await corpusDigest(source, { reporter, purpose });
      corpora.push({ source, digest, excluded: excluded.get(name) ?? new Set(), ...reading });
    }
    languages.push({ name, corpora });
  }
  const text = { eosId, window, languages, mixture, heldOut: passages, replay };
  return { settings, base, start, ...parts, steps, saveEvery, ...text };
}

/** Runs of the first format took each line as a document, and one run cannot be trained in two ways. */
export function withLinesAsBegun(settings: Settings, folder: string, reporter: Reporter): Settings {
  if (settings.separateLines !== undefined) return settings;
  reporter.notice(
    `${folder} was begun with --separate-lines, the default of its release, and goes on so. That teaches a model to ` +
      "stop after each line. To train on running text, choose a new --out.",
  );
  return { ...settings, separateLines: true };
}

/** Under torchrun the device and the precision are the workers', and this process only scores. */
export function backendSettingsOf(settings: Settings): BackendSettings {
  return settings.executor === "torchrun" ? { ...settings, device: "cpu", precision: undefined } : settings;
}

/** What the built-in trainer has to fit into memory. */
export function workloadOf({ learner, learned, window, settings }: RunPlan): Workload {
  return { model: learner, trained: new Set(learned), settings: { window, batch: settings.batch } };
}

function windowOf({ name, architecture }: Model, { window, batch }: Settings, reporter: Reporter): number {
  const { maxPositions } = architecture;
  if (window !== undefined && window > maxPositions) {
    throw new InputError(`--window is ${window}, but ${name} has ${maxPositions} positions. Choose a shorter window.`);
  }
  if (window === undefined && maxPositions < DEFAULT_WINDOW) {
    reporter.notice(`Windows have ${maxPositions} tokens, not ${DEFAULT_WINDOW}: the model has no more positions.`);
  }
  const chosen = window ?? Math.min(DEFAULT_WINDOW, maxPositions);
  if (batch * chosen > MAX_STEP_TOKENS) {
    throw new InputError(
      `${batch} windows of ${chosen} tokens are past the limit of ${MAX_STEP_TOKENS} tokens in a step. Lower --batch.`,
    );
  }
  return chosen;
}

function lengthOf(
  settings: Settings,
  languages: string[],
  window: number,
  reporter: Reporter,
): { steps: number; mixture: Mixture } {
  const given = settings.phases ?? (settings.mix && [settings.mix]);
  const phases = given ?? [Object.fromEntries(languages.map((language) => [language, 1]))];
  if (!given && languages.length > 1) reporter.notice(`${languages.join(", ")} get equal amounts. --mix sets others.`);
  const stepTokens = settings.batch * window;
  const mixedTokens = sum(phases.flatMap((phase) => Object.values(phase)));
  if (!settings.steps && !settings.tokens && mixedTokens < stepTokens) {
    throw new InputError(
      `The mix has ${mixedTokens} tokens, less than one step of ${stepTokens}. If it is a ratio, add --steps or --tokens.`,
    );
  }
  const steps = settings.steps ?? Math.ceil((settings.tokens ?? mixedTokens) / stepTokens);
  if (steps > MAX_STEPS) {
    throw new InputError(`The tokens make ${steps} steps, past the limit of ${MAX_STEPS}. Raise --batch or --window.`);
  }
  return { steps, mixture: planMixture(phases, languages, steps * settings.batch) };
}

/** By language. A model from scratch has seen no position past its window, so it is scored in pieces of that length. */
export function heldOutLosses(
  { heldOut, settings, window }: RunPlan,
  base?: Model,
): Map<string, Measurement<LossRecord>> {
  const options = { ...(!settings.base && { window }), separateLines: settings.separateLines, base };
  return new Map(
    [...heldOut].map(([name, text]) => [name, lossMeasurement(text, { ...options, label: `held-out loss (${name})` })]),
  );
}
