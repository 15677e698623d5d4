// `health`: checks models or a run against their base, once or as a trainer writes them, and holds the last to limits.

import { mkdir } from "node:fs/promises";
import { dirname, join, resolve, sep } from "node:path";
import type { z } from "zod";
import { listSeries, stampOfFolder, watchCheckpoints } from "../../checkpoint/series.js";
import { streamCorpus } from "../../data/corpus.js";
import { MODEL_CONFIG } from "../../huggingface/model-files.js";
import type { ByModel } from "../../measure/notices.js";
import { checkArchitectures } from "../../model/hybrid.js";
import { modelDigest, openModel, type StoredModel } from "../../model/model.js";
import { counted } from "../../report/numbers.js";
import { scalarWriter } from "../../report/tensorboard.js";
import { checkHealth, filesCheck, healthOf } from "../../scoring/health.js";
import { chatPlan } from "../../scoring/kinds/chat.js";
import type { Written } from "../../scoring/kinds/running-text.js";
import { KINDS, type OutcomeRecords } from "../../scoring/outcomes.js";
import { openSuite, outcomeNotices } from "../../scoring/suite.js";
import { figure, percent } from "../../scoring/wording.js";
import { codeOf, InputError, Problems } from "../../support/errors.js";
import { digestOf, readJsonAs, readJsonObject, VERSION } from "../../support/files.js";
import { listText } from "../../support/lists.js";
import { recordNotices, silentReporter } from "../../support/reporter.js";
import { FAILED_CHECKS, HEALTH, type Main, MOST_PROMPTS } from "../declarations.js";
import { type CallOptions, libraryFunction, type Run } from "../run.js";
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
/** With fewer, a paired interval is so wide that nearly any change passes as fine. */
const FEW_PASSAGES = 4;

/** Says whether each model is broken, and why. A broken model is a result, and no error. */
export function health(given: HealthSettings, options: HealthOptions = {}): Promise<HealthResult> {
  return libraryFunction(HEALTH, async (run) => {
    const { settings, problems, caveats } = run;
    const { addBos, tensorboard } = settings;
    const limits = readLimits(settings, problems);
    const open = (source?: string): Promise<StoredModel | undefined> =>
      problems.attempt(() => (source === undefined ? source : openModel(source, { addBos, reporter: caveats })));
    const [base, chat] = [await open(settings.base), await open(settings.chat)];
    const prompts = await problems.attempt(() => readPrompts(run));
    if (chat) await problems.attempt(() => chatPlan([], chat, []));
    if (!base || !prompts || (settings.chat && !chat)) throw problems.toError();
    // A watch may wait for hours before it has a model, so what needs none is tried first.
    if (settings.watch) await openSuite(settings, { models: [base], base }, problems, silentReporter);
    if (settings.watch && problems.any) throw problems.toError();

    const check = checkerOf(run, base, { chat, prompts }, limits);
    const writeScalars = tensorboard === undefined ? undefined : scalarWriter(tensorboard);
    const once = async (): Promise<HealthResult> => {
      const result = await check();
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
function checkerOf(
  run: HealthRun,
  base: StoredModel,
  { chat, prompts }: { chat: StoredModel | undefined; prompts: string[] },
  limits: Limit[],
): () => Promise<HealthResult> {
  const { settings, caveats } = run;
  const { window, separateLines, addBos, precision } = settings;
  /** By stamp. */
  const checked = new Map<string, CheckedModel>();
  /** The last result, which is at first that in the folder. */
  let last: Promise<HealthResult | undefined> | undefined;
  return async () => {
    // A watch goes on after a round in which a checkpoint vanished, so it must not keep that round's problems.
    const problems = settings.watch ? new Problems("health") : run.problems;
    const found = await findModels(run, base, problems);
    const opened = found.flatMap(({ model }) => model ?? []);
    const data = await openSuite(settings, { models: [base, ...opened], base }, problems, caveats);
    const plan = opened.length > 0 ? await problems.attempt(() => chatPlan(opened, chat, prompts)) : undefined;
    for (const { check } of plan?.asked.length === 0 ? limits.filter((own) => own.isOfChat) : [])
      problems.add(`--max names ${check}, but no model has a chat template. Add --chat, or leave that out.`);
    if (!data || problems.any) throw problems.toError();
    const { passages } = data.suite.data;
    for (const [name, { length }] of [...passages].filter(([, own]) => own.length < FEW_PASSAGES)) {
      const amount = `${counted(length, "passage")}, so its checks may miss a fault`;
      caveats.notice(`The text of ${name} gives only ${amount}. Give more text, or raise --loss-bytes.`);
    }
    const references = [base, chat ?? base].map(async (own) => [await modelDigest(own), own.tokenizer.digest]);
    const inputs = [[...passages], prompts, window, separateLines, addBos, precision];
    const digest = digestOf([await Promise.all(references), ...inputs]);
    if (digest !== (await last)?.digest) checked.clear();

    const fresh = found.flatMap((own) => (own.model && !checked.has(own.stamp) ? own : []));
    const outcomes = await run.measuring(async (measurer) => {
      await data.suite.check([base], measurer.backend, problems);
      if (problems.any) throw problems.toError();
      last ??= claim(run);
      await last;
      if (fresh.length === 0) return [];
      const [models, options] = [fresh.map(({ model }) => model), { chat, prompts, passages, settings }];
      const { health: measured, records } = await checkHealth(base, models, measurer, caveats, options);
      const [before, ...after] = records as [OutcomeRecords, ...(OutcomeRecords | undefined)[]];
      const named: ByModel<OutcomeRecords> = [[base.name, before]];
      for (const [at, { place, stamp }] of fresh.entries()) {
        checked.set(stamp, { ...measured.models[at], ...place, continuations: someContinuations(before, after[at]) });
        if (after[at]) named.push([place.name, after[at]]);
      }
      for (const notice of outcomeNotices(named)) caveats.notice(notice);
      return measured.outcomes;
    });
    const present = found.map((own) =>
      own.model ? { ...(checked.get(own.stamp) as CheckedModel), ...own.place } : unreadable(own.place, own.fault),
    );
    const earlier = await last;
    const gone = deletedModels(run, earlier?.models ?? [], present);
    const isAlike = earlier?.digest === digest;
    if (!isAlike && gone.length > 0) {
      const names = listText(gone.map(({ name }) => name));
      caveats.notice(
        `The deleted checkpoints (${names}) were checked with another base, data or settings, and are left out.`,
      );
    }
    const models = [...(isAlike ? gone : []), ...present].sort((a, b) => a.step - b.step);
    const used = [...outcomes, ...(isAlike ? earlier.outcomes : [])].filter(({ id }) =>
      models.some((own) => own.checks[id]),
    );
    const [overall, exceeded] = [healthOf(models, used), exceededBy(models[models.length - 1], limits)];
    const result: HealthResult = {
      ...{ formatVersion: HEALTH_FORMAT_VERSION, version: VERSION, ...overall },
      ...{ ok: overall.ok && exceeded.length === 0, models, broke: firstBreaks(models), exceeded },
      ...{ base: base.name, chat: chat?.name ?? null, digest, reportPath: null, notices: [...caveats.notices] },
    };
    last = Promise.resolve(result);
    return result;
  };
}

/** Takes the folders, and gives any result that is stored there. */
async function claim(run: HealthRun): Promise<HealthResult | undefined> {
  const { out, tensorboard } = run.settings;
  await run.claim();
  if (tensorboard !== undefined) {
    await mkdir(tensorboard, { recursive: true }).catch((error: unknown) => {
      throw new InputError(`${tensorboard} cannot be a folder (${codeOf(error)}). Choose another --tensorboard.`);
    });
  }
  return out === undefined ? out : readJsonAs(resultSchema, join(out, RESULT_FILE));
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
  const rankOf = ({ place }: Found): number =>
    sources.findLastIndex((own) => `${resolve(place.source)}${sep}`.startsWith(`${resolve(own)}${sep}`));
  return found
    .sort((a, b) => rankOf(a) - rankOf(b))
    .map((own, index) => ({ ...own, place: { ...own.place, step: index + 1, numbered: true } }));
}

function unreadable(place: Place, text: string): CheckedModel {
  const files = filesCheck([{ status: "broken", text }]);
  return { ...place, ok: false, checks: { files }, answers: [], continuations: [] };
}

/** Only a watch starts to keep a checkpoint that its trainer deleted. Any later call on that run goes on keeping it. */
function deletedModels({ settings }: HealthRun, earlier: CheckedModel[], present: CheckedModel[]): CheckedModel[] {
  const last = present[present.length - 1];
  const folders = [dirname(last.source), last.source].map((folder) => resolve(folder));
  const gone = earlier.filter((own) => {
    const isOfRun = !own.numbered && !last.numbered && folders.includes(resolve(dirname(own.source)));
    const isMissing = own.step < last.step && present.every(({ step }) => step !== own.step);
    const isBase = resolve(own.source) === resolve(settings.base);
    return (settings.watch || own.deleted) && isOfRun && isMissing && !isBase;
  });
  return gone.map((own) => ({ ...own, deleted: true }));
}

/** Those in which the model alone goes wrong come first. */
function someContinuations(base: OutcomeRecords, model: OutcomeRecords | undefined): CheckedModel["continuations"] {
  const faultOf = ({ loops, leavesLanguage }: Written): number => Number(loops || leavesLanguage);
  const rankOf = ({ own, given }: Record<"own" | "given", Written>): number => faultOf(given) - faultOf(own);
  return Object.entries(model?.loops ?? {}).flatMap(([name, written]) =>
    written
      .map((own, index) => ({ own, given: base.loops[name][index] }))
      .sort((a, b) => rankOf(a) - rankOf(b))
      .slice(0, KEPT_CONTINUATIONS)
      .map(({ own: { prompt, text }, given }) => ({ language: name || null, prompt, reference: given.text, text })),
  );
}

// `--max`: the user's own limits on the last model's checks, each in the unit of that check's harm.

/** The most `harm` that the last model may show on a check. */
interface Limit {
  check: string;
  max: number;
  /** Of `harm`. Null where that is a share: of the base's score, or of the check's items. */
  unit: string | null;
  isOfChat?: boolean;
}

function readLimits({ max = {}, text = {} }: HealthRun["settings"], problems: Problems): Limit[] {
  const known = new Map<string, Pick<Limit, "unit" | "isOfChat">>([["files", { unit: "faults" }]]);
  for (const [name, kind] of KINDS) {
    for (const id of kind.checkIds?.(Object.keys(text)) ?? []) {
      const { unit, limits } = kind.traits({ id, kind: name, label: id, n: 0, chance: null, majority: null });
      known.set(id, { unit: limits?.isRelative ? null : unit, isOfChat: name === "chat" });
    }
  }
  return Object.entries(max).flatMap(([check, given]) => {
    const about = known.get(check);
    const [, digits, sign] = /^(\d*\.?\d+(?:e-\d+)?) ?(%?)$/.exec(String(given)) ?? [];
    const value = Number(sign ? `${digits}e-2` : digits);
    // A plain 5 would be 500%, and so pass whatever the model did.
    if (about && value >= 0 && (about.unit === null ? sign || value < 1 : !sign))
      return { check, max: value, ...about };
    const form = about?.unit ? `a plain number of ${about.unit}` : "a percentage, such as 5%, or a fraction below 1";
    problems.add(
      about
        ? `--max ${check} takes ${form}, not "${given}".`
        : `--max names ${check}, but the checks are: ${[...known.keys()].join(", ")}.`,
    );
    return [];
  });
}

function exceededBy({ name, checks }: CheckedModel, limits: Limit[]): HealthResult["exceeded"] {
  return limits.flatMap(({ check, max, unit }) => {
    const harm = checks[check]?.harm ?? 0;
    const write = (value: number): string => (unit === null ? percent(value) : `${figure(value)} ${unit}`);
    const text = `${name} is over the limit on ${check}: worse by ${write(harm)}, where ${write(max)} is allowed.`;
    // A difference of two shares may lie a rounding above the limit that it equals.
    return harm > max + 1e-12 ? { check, max, harm, text } : [];
  });
}
