// `extend`: learns a language's tokens, gives them rows, trains those, and measures what changed. All of it happens in a
// folder that becomes `out` only at the end, so that a model appears whole, with its results, or not at all. Until then
// the trained rows and the scores also lie in the cache, from where a stopped run goes on.

import { mkdir, rm } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import type { z } from "zod";
import { noticePrecision } from "../../backend/settings.js";
import { byteLengthOf } from "../../checkpoint/tensor.js";
import { checkCorpus } from "../../data/corpus.js";
import { textsInOrder } from "../../data/corpus-sample.js";
import { byteCount } from "../../data/running-text.js";
import { ownText } from "../../measure/own-text.js";
import { drawPassages, firstWithin } from "../../measure/passages.js";
import { startToken } from "../../measure/scoring.js";
import { exportModel } from "../../model/export.js";
import { type Model, openModel, parameterCount, type StoredModel } from "../../model/model.js";
import { prepareCard } from "../../report/card.js";
import { changeBetween } from "../../scoring/comparison.js";
import { checkHealth, healthOfWritten } from "../../scoring/health.js";
import { scoreOf } from "../../scoring/kind.js";
import { lossSample } from "../../scoring/kinds/loss.js";
import { ENGLISH, Suite } from "../../scoring/suite.js";
import type { Sample } from "../../stats/intervals.js";
import { type Measurer, withMeasurer } from "../../store/measurer.js";
import { Store } from "../../store/store.js";
import { InputError } from "../../support/errors.js";
import { cacheFolder, digestOf, jsonText, VERSION, writeAtomically } from "../../support/files.js";
import { evenlySpaced, mapValues, mean, sum } from "../../support/lists.js";
import { claimOutputFolder, publishFolder, requireDiskSpace } from "../../support/output-folder.js";
import { type Extension, learnExtension, MOST_NEW_TOKENS } from "../../tokenizer/extension.js";
import { type Curve, curveOf } from "../../tokenizer/extension-curve.js";
import { loadTokenizer } from "../../tokenizer/tokenizer.js";
import { EXTEND, FAILED_CHECKS, type Main } from "../declarations.js";
import { libraryFunction, mainOf, type Run } from "../run.js";
import { extensionCostsOf } from "../survey/index.js";
import {
  cardContent,
  EXTEND_FORMAT_VERSION,
  type ExtendResult,
  findingsOf,
  type Measured,
  terminalContent,
  writeExtendPage,
} from "./results.js";
import { requireRowMemory, trainRows } from "./row-training.js";
import { meanRows, probabilityOf, withRows } from "./rows.js";

export type ExtendSettings = z.input<typeof EXTEND.schema>;
type ExtendRun = Run<z.output<typeof EXTEND.schema>>;

/** Measured where the user protects no English of their own. */
const BUILT_IN_ENGLISH = { eng: "udhr:eng" };
/** Of each protected language, beside what is scored: text on which the new rows learn to stay unlikely. */
const KEPT_BYTES = 8192;
/** Of each new language, about a megabyte, and more for many tokens. */
const COUNTED_PASSAGES = 1024;
const SHOWN_TOKENS = 24;

/** Writes `out` as the base with new tokens. A model that fails its health check is written too, and is not `ok`. */
export const extend = libraryFunction(EXTEND, async (run): Promise<ExtendResult> => {
  const { settings, problems, caveats } = run;
  const base = await problems.attempt(() => openModel(settings.base, { reporter: caveats }));
  for (const source of Object.values({ ...settings.text, ...settings.protect }))
    await problems.attempt(() => checkCorpus(source, { reporter: caveats }));
  if (base) await problems.attempt(() => startToken(base));
  if (!base || problems.any) throw problems.toError();
  noticePrecision(settings.precision, caveats);

  const languages = Object.keys(settings.text);
  const writeCard = await prepareCard({ command: EXTEND, settings, models: { base }, languages });
  const work = join(cacheFolder(), "extend", digestOf(resolve(settings.out)));
  let result: ExtendResult | undefined;
  await publishFolder(settings.out, async (folder) => {
    await claimOutputFolder(folder, EXTEND.name);
    await requireDiskSpace(settings.out, sum([...base.tensors.values()].map(byteLengthOf)));
    // A cache that cannot be written only costs time.
    const store = await mkdir(work, { recursive: true }).then(
      () => new Store(join(work, "store"), run.reporter),
      () => undefined,
    );
    const measured = await withMeasurer(settings, store, run.reporter, (own) => extendInto(folder, base, run, own));
    const paths = { modelPath: settings.out, reportPath: join(settings.out, "report.html") };
    result = {
      ...{ formatVersion: EXTEND_FORMAT_VERSION, version: VERSION, findings: findingsOf(measured) },
      ...{ ...measured, ...paths, notices: caveats.notices },
    };
    const stored = writeCard.withoutPaths(result);
    await writeAtomically(join(folder, "extend.json"), jsonText(stored));
    await writeExtendPage(stored, folder);
    await writeCard(folder, cardContent(result));
  });
  await rm(work, { recursive: true, force: true }).catch(() => {});
  return result as ExtendResult;
});

export const main: Main = mainOf(extend, terminalContent, ({ ok }) => (ok ? 0 : FAILED_CHECKS));

async function extendInto(folder: string, base: StoredModel, run: ExtendRun, measurer: Measurer): Promise<Measured> {
  const { settings, caveats, problems } = run;
  const { text, protect, newTokens, seed, separateLines, lossBytes } = settings;
  const { backend } = measurer;
  const most = Math.max(newTokens ?? 0, MOST_NEW_TOKENS);
  const learning = { texts: text, protect, most, seed, separateLines, reporter: caveats };
  const extension = await learnExtension(base.tokenizer, learning);
  const asked = newTokens && Math.min(newTokens, extension.tokens.length);
  const curve = curveOf(extension, extensionCostsOf(base, backend.budget), asked);
  const tokens = extension.tokens.slice(0, countOf(extension, curve, run));
  const fresh = { start: base.tokenizer.size, end: base.tokenizer.size + tokens.length };
  refuseRowsInUse(base, fresh);
  if (settings.steps > 0) requireRowMemory(base, tokens.length, backend);

  const heldOut = new Map<string, string[]>();
  for (const [language, own] of Object.entries(extension.languages)) {
    const { passages } = await drawPassages(own.heldOut, { bytes: lossBytes, seed, separateLines });
    heldOut.set(language, textsInOrder(passages));
  }
  const guarded = await protectedTexts(run);
  const suiteOf = (passages: Map<string, string[]>): Suite =>
    new Suite({ base, passages, settings: { separateLines } });
  const [ofNew, ofProtected] = [suiteOf(heldOut), suiteOf(new Map(guarded.map((own) => [own.language, own.scored])))];
  for (const suite of [ofNew, ofProtected]) await suite.check([base], backend, problems);
  if (problems.any) throw problems.toError();
  const lossesOf = async (suite: Suite, model: Model, label: string): Promise<Record<string, Sample>> =>
    mapValues((await suite.score([model], measurer, label))[0].loss, lossSample);

  await extension.saveTo(folder, tokens.length);
  const tokenizer = await loadTokenizer(folder, { config: base.config });
  /** A base may write the new language, and there the new tokens should be likely. */
  const cutAsBefore = async (texts: string[]): Promise<string[]> => {
    const [before, after] = await Promise.all([base.tokenizer, tokenizer].map((own) => own.encode(texts, "plain")));
    return texts.filter((_, index) => String(before[index]) === String(after[index]));
  };
  const start = await meanRows(base, tokens);
  let chosen = withRows(base, tokenizer, start);
  const untrained = await lossesOf(ofNew, chosen, "Scoring the mean rows");
  let after = untrained;
  let training: Measured["training"] = null;
  if (settings.steps > 0) {
    // Other samples than those that are measured below, and by the health check.
    const own = await ownText(base, backend, caveats, { samples: 32, seed: 1 });
    const kept = await cutAsBefore([...own, ...guarded.flatMap((each) => each.kept)]);
    const passages = Math.max(COUNTED_PASSAGES, tokens.length / 4);
    const counted = Object.values(extension.languages).map(({ learned }) => learned.slice(0, passages));
    const batches = batchesOf(extension, settings);
    const plan = { batches, counted, kept, seed, separateLines, folder: measurer.store?.directory };
    const { steps, ...stages } = await trainRows(base, tokenizer, start, plan, backend, run.reporter);
    const meanOf = (losses: Record<string, Sample>): number => mean(Object.values(losses).map(({ value }) => value));
    training = { steps, losses: { mean: meanOf(untrained), calibrated: 0, trained: 0 }, used: "mean" };
    for (const stage of ["calibrated", "trained"] as const) {
      const model = withRows(base, tokenizer, stages[stage]);
      const losses = await lossesOf(ofNew, model, `Scoring the ${stage} rows`);
      training.losses[stage] = meanOf(losses);
      if (meanOf(losses) < meanOf(after)) [chosen, after, training.used] = [model, losses, stage];
    }
  }
  await exportModel(chosen, folder, run.reporter);
  const model = { ...(await openModel(folder)), name: basename(resolve(settings.out)) };

  const before = {
    ...(await lossesOf(ofNew, base, "Scoring the base")),
    ...(await lossesOf(ofProtected, base, "Scoring the base on protected text")),
  };
  after = { ...after, ...(await lossesOf(ofProtected, model, "Scoring protected text")) };
  const languages: ExtendResult["languages"] = {};
  const add = (language: string, texts: string[], own: Omit<(typeof languages)[string], "loss" | "bytes">): void => {
    const loss = {
      before: scoreOf({ sample: before[language] }),
      untrained: own.role === "new" ? scoreOf({ sample: untrained[language] }) : null,
      after: scoreOf({ sample: after[language] }),
      change: changeBetween(after[language], before[language]),
    };
    languages[language] = { ...own, bytes: byteCount(texts), loss };
  };
  for (const [language, own] of Object.entries(extension.languages)) {
    const [source, tokensBefore, tokensAfter] = [text[language], own.tokens[0], own.tokens[tokens.length]];
    add(language, own.heldOut, { role: "new", source, tokensBefore, tokensAfter, newTokenProbability: null });
  }
  for (const { language, source, scored } of guarded) {
    const [tokensBefore, tokensAfter] = await Promise.all(
      [base, model].map(async (own) => (await own.tokenizer.encode(scored, "plain")).flat().length),
    );
    const newTokenProbability = await probabilityOf(model, scored, fresh, backend);
    add(language, scored, { role: "protected", source, tokensBefore, tokensAfter, newTokenProbability });
  }
  const health =
    settings.health === false
      ? undefined
      : await healthOfWritten(() => checkHealth(base, [model], measurer, caveats), caveats);
  const shown = evenlySpaced(tokens, SHOWN_TOKENS);
  return {
    ok: health?.ok ?? true,
    base: base.name,
    added: tokens.length,
    firstId: fresh.start,
    rows: { before: base.architecture.vocabularySize, after: model.architecture.vocabularySize },
    parameters: { before: parameterCount(base), after: parameterCount(model) },
    languages,
    curve,
    examples: shown.map((token) => ({ id: token.id, text: token.text, pieces: token.pieces.length })),
    training,
    ...(health && { health }),
  };
}

function countOf({ tokens }: Extension, { knee }: Curve, { settings, caveats }: ExtendRun): number {
  const { newTokens, text, base } = settings;
  const sources = Object.values(text).join(", ");
  if (tokens.length === 0) {
    throw new InputError(
      `${sources} gives no token that ${base} lacks and that leaves the protected text as it is cut. Give more text, ` +
        "protect less, or train the base as it is.",
    );
  }
  if (newTokens === undefined && knee === 0) {
    throw new InputError(
      `New tokens would save too little on ${sources} to be worth their rows. Train ${base} as it is, or insist with --new-tokens N.`,
    );
  }
  if (newTokens !== undefined && newTokens > tokens.length)
    caveats.notice(
      `${sources} gives only ${tokens.length} new tokens, of the ${newTokens} asked for. More text gives more.`,
    );
  return Math.min(newTokens ?? knee, tokens.length);
}

/** A new token in such a row would end generation, or stand for padding and never be trained. */
function refuseRowsInUse({ name, config, generation }: Model, fresh: { start: number; end: number }): void {
  for (const [key, value] of [config, generation?.settings ?? {}].flatMap((own) => Object.entries(own))) {
    const id = [value].flat().find((own) => typeof own === "number" && own >= fresh.start && own < fresh.end);
    if (!/^(bos|eos|pad)_token_id$/.test(key) || id === undefined) continue;
    throw new InputError(
      `${name} has a ${key} of ${id}, which is no token of its tokenizer, and a new token would get that id. Name a ` +
        "token that it has in its config.json and generation_config.json.",
    );
  }
}

interface ProtectedText {
  language: string;
  source: string;
  /** Passages that are measured, and others for the rows' training. */
  scored: string[];
  kept: string[];
}

async function protectedTexts({ settings }: ExtendRun): Promise<ProtectedText[]> {
  const { text, protect = {}, lossBytes, seed, separateLines } = settings;
  const hasEnglish = Object.keys({ ...text, ...protect }).some((language) => ENGLISH.test(language));
  const sizedFor = (all: number): number => Math.min(lossBytes, all / 2);
  const texts: ProtectedText[] = [];
  for (const [language, source] of Object.entries({ ...(!hasEnglish && BUILT_IN_ENGLISH), ...protect })) {
    const { passages } = await drawPassages(source, { bytes: lossBytes + KEPT_BYTES, sizedFor, seed, separateLines });
    const { length } = firstWithin(passages, lossBytes);
    const count = language in protect ? Math.min(length, Math.ceil(passages.length / 2)) : length;
    const [scored, others] = [passages.slice(0, count), passages.slice(count)].map(textsInOrder);
    texts.push({ language, source, scored, kept: language in protect ? others : [] });
  }
  return texts;
}

/** The passages of each step. The rows would learn a text by heart, so the steps end when the longest does. */
function batchesOf({ languages }: Extension, { steps, batchBytes }: ExtendRun["settings"]): string[][] {
  const queues = Object.values(languages).map(({ learned }) => ({ learned, taken: 0, bytes: 0 }));
  const batches: string[][] = [];
  while (batches.length < steps && queues.some(({ learned, taken }) => taken < learned.length)) {
    const batch: string[] = [];
    for (const queue of queues) {
      // What one step takes beyond its share, the next takes less.
      do {
        batch.push(queue.learned[queue.taken++ % queue.learned.length]);
        queue.bytes += Buffer.byteLength(batch[batch.length - 1]);
      } while (queue.bytes < (batches.length + 1) * batchBytes && queue.taken % queue.learned.length > 0);
    }
    batches.push(batch);
  }
  return batches;
}
