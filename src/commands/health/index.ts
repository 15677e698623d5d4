// `health`: checks models or a run against their base, once or as a trainer writes them, and holds the last to limits.

import { mkdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import type { z } from "zod";
import { listSeries, stampOfFolder, watchCheckpoints } from "../../checkpoint/series.js";
import { streamCorpus } from "../../data/corpus.js";
import { MODEL_CONFIG } from "../../huggingface/model-files.js";
import { checkArchitectures } from "../../model/hybrid.js";
import { modelDigest, openModel, type StoredModel } from "../../model/model.js";
import { scalarWriter } from "../../report/tensorboard.js";
import { checkHealth, type Health, healthOf } from "../../scoring/health.js";
import { chatPlan } from "../../scoring/kinds/chat.js";
import { OWN_TEXT, type Written } from "../../scoring/kinds/running-text.js";
import type { OutcomeRecords } from "../../scoring/outcomes.js";
import { openSuite, outcomeNotices } from "../../scoring/suite.js";
import { codeOf, InputError, Problems } from "../../support/errors.js";
import { digestOf, readJsonObject, VERSION } from "../../support/files.js";
import { listText } from "../../support/lists.js";
import { recordNotices, silentReporter } from "../../support/reporter.js";
import { FAILED_CHECKS, HEALTH, type Main, MOST_PROMPTS } from "../declarations.js";
import { type CallOptions, libraryFunction, type Run } from "../run.js";
import { exceededBy, type Limit, readLimits } from "./limits.js";
import {
  type CheckedModel,
  firstBreaks,
  HEALTH_FORMAT_VERSION,
  type HealthResult,
  resultSchema,
  scalarsOf,
  terminalContent,
  verdictOf,
  writeHealthReport,
} from "./results.js";

export type HealthSettings = z.input<typeof HEALTH.schema>;
type HealthRun = Run<z.output<typeof HEALTH.schema>>;

export interface HealthOptions extends CallOptions {
  /** Called after each result, of which a watch gives several. */
  onReport?(result: HealthResult): void;
  /** Ends the wait for new checkpoints. */
  signal?: AbortSignal;
}

const RESULT_FILE = "health.json";
/** For each text. */
const KEPT_CONTINUATIONS = 4;

/** Says whether each model is broken, and why. A broken model is a result, and no error. */
export function health(given: HealthSettings, options: HealthOptions = {}): Promise<HealthResult> {
  return libraryFunction(HEALTH, async (run) => {
    const { settings, problems, caveats } = run;
    const { addBos, tensorboard } = settings;
    const limits = readLimits(settings, problems);
    const open = (source: string): Promise<StoredModel | undefined> =>
      problems.attempt(() => openModel(source, { addBos, reporter: caveats }));
    const [base, chat] = [
      await open(settings.base),
      settings.chat === undefined ? undefined : await open(settings.chat),
    ];
    const prompts = await problems.attempt(() => readPrompts(run));
    if (chat) await problems.attempt(() => chatPlan([], chat, []));
    if (!base || !prompts || (settings.chat && !chat)) throw problems.toError();
    // A watch may wait for hours before it has a model, so what needs none is tried first.
    if (settings.watch) await openSuite(settings, { models: [base], base }, problems, silentReporter);
    if (settings.watch && problems.any) throw problems.toError();

    const checker = new Checker(run, base, { chat, prompts }, limits);
    const writeScalars = tensorboard === undefined ? undefined : scalarWriter(tensorboard);
    const once = async (): Promise<HealthResult> => {
      const result = await checker.check();
      if (settings.out !== undefined) result.reportPath = await writeHealthReport(result, settings.out);
      await run.save(RESULT_FILE, result);
      await writeScalars?.(scalarsOf(result));
      options.onReport?.(result);
      return result;
    };
    const watched = { ...settings, checkpoints: settings.models };
    const result = await (settings.watch ? watchCheckpoints(watched, once, run.reporter, options.signal) : once());
    const last = result.models[result.models.length - 1];
    const idle = last.ok && limits.find(({ check }) => !last.checks[check]);
    if (!idle) return result;
    throw new InputError(`--max names ${idle.check}, but there was too little to measure that on. Leave it out.`);
  })(given, options);
}

export const main: Main = async (given: HealthSettings, { reporter, aside }) => {
  const onReport = (result: HealthResult): void => aside([verdictOf(result)]);
  const result = await health(given, { reporter, ...(given.watch && { onReport }) });
  return { json: result, content: () => terminalContent(result), exitCode: result.ok ? 0 : FAILED_CHECKS };
};

async function readPrompts({ settings: { prompts: source }, caveats }: HealthRun): Promise<string[]> {
  if (source === undefined) return [];
  const prompts: string[] = [];
  for await (const rows of streamCorpus(source, { reporter: caveats, purpose: "scoring" })) {
    if (prompts.push(...rows) > MOST_PROMPTS)
      throw new InputError(`${source} holds over ${MOST_PROMPTS} prompts, which is the limit. Give a sample of them.`);
  }
  if (prompts.length === 0) throw new InputError(`${source} holds no prompt. Write one on each line.`);
  return prompts;
}

type Place = Pick<CheckedModel, "name" | "source" | "step" | "numbered">;

/** A model, or why its files cannot be read. `stamp` changes with those files. */
type Found = { place: Place; stamp: string } & ({ model: StoredModel } | { model?: undefined; fault: string });

/** Each call checks the models that are new or changed, and gives the results of all. */
class Checker {
  /** By stamp. */
  private readonly checked = new Map<string, CheckedModel>();
  private earlier: HealthResult | undefined;
  private isClaimed = false;

  constructor(
    private readonly run: HealthRun,
    private readonly base: StoredModel,
    private readonly asking: { chat: StoredModel | undefined; prompts: string[] },
    private readonly limits: Limit[],
  ) {}

  async check(): Promise<HealthResult> {
    const { run, base, asking } = this;
    const { chat, prompts } = asking;
    const { settings, caveats } = run;
    // A watch goes on after a round in which a checkpoint vanished, so it must not keep that round's problems.
    const problems = settings.watch ? new Problems("health") : run.problems;
    const found = await findModels(run, base, problems);
    const opened = found.flatMap(({ model }) => model ?? []);
    const data = await openSuite(settings, { models: [base, ...opened], base }, problems, caveats);
    const plan = opened.length > 0 ? await problems.attempt(() => chatPlan(opened, chat, prompts)) : undefined;
    for (const { check } of plan?.asked.length === 0 ? this.limits.filter((own) => own.isOfChat) : [])
      problems.add(`--max names ${check}, but no model has a chat template. Add --chat, or leave that out.`);
    if (!data || problems.any) throw problems.toError();
    const { passages } = data.suite.data;
    const { window, separateLines, addBos, precision } = settings;
    const references = [base, chat ?? base].map(async (own) => [await modelDigest(own), own.tokenizer.digest]);
    const digest = digestOf([
      await Promise.all(references),
      [...passages],
      prompts,
      window,
      separateLines,
      addBos,
      precision,
    ]);
    if (digest !== this.earlier?.digest) this.checked.clear();

    const fresh = found.flatMap((own) => (own.model && !this.checked.has(own.stamp) ? own : []));
    const models = fresh.map(({ model }) => model);
    const measured = await run.measuring(async (measurer) => {
      await data.suite.check([base], measurer.backend, problems);
      if (problems.any) throw problems.toError();
      if (!this.isClaimed) await this.claim();
      if (models.length === 0) return undefined;
      return checkHealth(base, models, measurer, caveats, { ...asking, passages, settings: { window, separateLines } });
    });
    const earlier = this.earlier?.digest === digest ? this.earlier : undefined;
    const outcomes = new Map(
      [...(measured?.health.outcomes ?? []), ...(earlier?.outcomes ?? [])].map((own) => [own.id, own]),
    );
    if (measured) {
      const [before, ...after] = measured.records as [OutcomeRecords, ...(OutcomeRecords | undefined)[]];
      for (const [index, { place, stamp }] of fresh.entries()) {
        const continuations = someContinuations(before, after[index]);
        this.checked.set(stamp, { ...measured.health.models[index], ...place, continuations });
      }
      const named = models.flatMap(({ name }, at): [string, OutcomeRecords][] =>
        after[at] ? [[name, after[at]]] : [],
      );
      for (const notice of outcomeNotices([[base.name, before], ...named])) caveats.notice(notice);
    }
    const present = found.map((own) =>
      own.model ? { ...(this.checked.get(own.stamp) as CheckedModel), ...own.place } : unreadable(own.place, own.fault),
    );
    const gone = deletedModels(run, this.earlier, present);
    if (!earlier && gone.length > 0) {
      const names = listText(gone.map(({ name }) => name));
      caveats.notice(
        `The deleted checkpoints (${names}) were checked with another base, data or settings, and are left out.`,
      );
    }
    const all = [...(earlier ? gone : []), ...present].sort((a, b) => a.step - b.step);
    const used = [...outcomes.values()].filter(({ id }) => all.some(({ checks }) => checks[id]));
    const overall: Health = healthOf(all, used);
    const exceeded = exceededBy(all[all.length - 1], this.limits);
    this.earlier = {
      ...{ formatVersion: HEALTH_FORMAT_VERSION, version: VERSION, ...overall },
      ...{ ok: overall.ok && exceeded.length === 0, models: all, broke: firstBreaks(all), exceeded },
      ...{ base: base.name, chat: chat?.name ?? null, digest, reportPath: null, notices: [...caveats.notices] },
    };
    return this.earlier;
  }

  private async claim(): Promise<void> {
    const { out, tensorboard } = this.run.settings;
    await this.run.claim();
    this.isClaimed = true;
    if (tensorboard !== undefined) {
      await mkdir(tensorboard, { recursive: true }).catch((error: unknown) => {
        throw new InputError(`${tensorboard} cannot be a folder (${codeOf(error)}). Choose another --tensorboard.`);
      });
    }
    const stored = out === undefined ? undefined : await readJsonObject(join(out, RESULT_FILE)).catch(() => undefined);
    this.earlier = resultSchema.safeParse(stored).data;
  }
}

/** In the order of training, and at least one unless there are problems. */
async function findModels(run: HealthRun, base: StoredModel, problems: Problems): Promise<Found[]> {
  const { settings, caveats } = run;
  const { models: sources, addBos, watch } = settings;
  const listing = recordNotices({ ...caveats, notice: () => {} });
  const series = await problems.attempt(() => listSeries(sources, { reporter: listing }));
  if (!series) return [];
  const { checkpoints } = series;
  // In a watch, those are still being written.
  const unfinished = watch ? [] : series.unfinished;
  if (checkpoints.length + unfinished.length > 1) for (const notice of listing.notices) caveats.notice(notice);

  // Where BASE is one of the run's checkpoints, those up to it are not its descendants.
  const start = checkpoints.find(({ source, numbered }) => !numbered && resolve(source) === resolve(settings.base));
  const isLater = ({ step = Infinity }: { step?: number }): boolean => step > (start?.step ?? -1);
  const hasLater = [...checkpoints, ...unfinished].some(isLater);
  const found: Found[] = [];
  const addUnreadable = async (place: Place, fault: string): Promise<void> => {
    // Anything but the base's own kind of model may be whole, and only the wrong input.
    const config = await readJsonObject(join(place.source, MODEL_CONFIG)).catch(() => undefined);
    const isAlike = config?.model_type === base.checkpoint.config.model_type && !config?.quantization_config;
    if (isAlike) found.push({ place, stamp: "", fault });
    else problems.add(fault);
  };
  for (const { source, name, step, numbered } of start && !hasLater ? [start] : checkpoints.filter(isLater)) {
    const place = { name, source, step, ...(numbered && { numbered }) };
    const stamp = digestOf([source, await stampOfFolder(source)]);
    await problems.attempt(async () => {
      const model = await openModel(source, { base, addBos, reporter: caveats }).catch((error: unknown) => {
        if (!(error instanceof InputError)) throw error;
        return addUnreadable(place, error.message);
      });
      if (!model) return;
      // The check of the files tells of the differences that leave two models comparable.
      checkArchitectures(base, model, silentReporter);
      found.push({ place, stamp, model: { ...model, name } });
    });
  }
  for (const { source, name, step = Infinity, reason } of unfinished.filter(isLater))
    await addUnreadable({ name, source, step }, `${reason} If a trainer is still writing it, use --watch.`);
  if (found.length === 0 && !problems.any)
    problems.add(`${sources.join(", ")} holds no model. Give a model, or a folder that holds checkpoint-N folders.`);

  if (found.every(({ place }) => !place.numbered && place.step < Infinity))
    return found.sort((a, b) => a.place.step - b.place.step);
  // An unreadable model has no place among those that the series numbered, so all take the one that they were given in.
  const rankOf = ({ place }: Found): number => sources.findLastIndex((own) => place.source.startsWith(own));
  return found
    .sort((a, b) => rankOf(a) - rankOf(b))
    .map((own, index) => ({ ...own, place: { ...own.place, step: index + 1, numbered: true } }));
}

function unreadable(place: Place, text: string): CheckedModel {
  const files = { status: "broken", base: 0, value: 1, low: 1, high: 1, harm: 1, isJudged: true, text } as const;
  return { ...place, ok: false, checks: { files }, answers: [], continuations: [] };
}

/** Only a watch starts to keep a checkpoint that its trainer deleted. Any later call on that run goes on keeping it. */
function deletedModels(
  { settings }: HealthRun,
  earlier: HealthResult | undefined,
  present: CheckedModel[],
): CheckedModel[] {
  const last = present[present.length - 1];
  const folders = [dirname(last.source), last.source].map((folder) => resolve(folder));
  const gone = (earlier?.models ?? []).filter((own) => {
    const isOfRun = !own.numbered && !last.numbered && folders.includes(resolve(dirname(own.source)));
    const isMissing = own.step < last.step && present.every(({ step }) => step !== own.step);
    const isBase = resolve(own.source) === resolve(settings.base);
    return (settings.watch || own.deleted) && isOfRun && isMissing && !isBase;
  });
  return gone.map((own) => ({ ...own, deleted: true }));
}

/** Those in which the model alone goes wrong come first. */
function someContinuations(base: OutcomeRecords, model: OutcomeRecords | undefined): CheckedModel["continuations"] {
  const isFaulty = ({ loops, leavesLanguage }: Written): boolean => loops || leavesLanguage;
  return Object.entries(model?.loops ?? {}).flatMap(([name, written]) =>
    written
      .map((own, index) => ({ own, given: base.loops[name][index] }))
      .map((pair) => ({ ...pair, rank: Number(isFaulty(pair.given)) - Number(isFaulty(pair.own)) }))
      .sort((a, b) => a.rank - b.rank)
      .slice(0, KEPT_CONTINUATIONS)
      .map(({ own: { prompt, text }, given }) => {
        return { language: name === OWN_TEXT ? null : name, prompt, reference: given.text, text };
      }),
  );
}
