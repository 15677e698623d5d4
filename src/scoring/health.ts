// Whether a checkpoint is broken in a way that its loss on the new language would hide. Each check is an outcome that
// has limits, held against the base item by item. The files are checked first, since broken ones can stop the rest.

import { z } from "zod";
import { NotFiniteError } from "../engine/head.js";
import { sharedTokens } from "../measure/base-rules.js";
import { declaredEndsOf, templatesOf, turnEndOf } from "../measure/decoding.js";
import { driftMeasurement } from "../measure/drift.js";
import { checkScoringMemory, type Measurement } from "../measure/measurement.js";
import { ownText } from "../measure/own-text.js";
import type { DriftRecord, LossRecord } from "../measure/records.js";
import { arithmeticDifferences } from "../model/hybrid.js";
import { holdsTokens, storedName } from "../model/layout.js";
import { isTied, type Model } from "../model/model.js";
import { leastBy, quantile } from "../stats/descriptive.js";
import { clampEstimate, type Estimate, estimate } from "../stats/intervals.js";
import type { Measurer } from "../store/measurer.js";
import { messageOf } from "../support/errors.js";
import { listText, sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { changeBetween, type Reference, referencesOf } from "./comparison.js";
import { type Limits, NO_LANGUAGE, outcomeSchema, type SuiteData } from "./kind.js";
import { answerSchema, chatPlan, sideBySide } from "./kinds/chat.js";
import { lossSample } from "./kinds/loss.js";
import { type OutcomeRecords, scorersOf, traitsOf } from "./outcomes.js";
import { Suite } from "./suite.js";
import { figure, scoreText } from "./wording.js";

/** Mildest first. */
export const STATUSES = ["fine", "worse", "broken"] as const;
/** A tensor is out of line if it moved by this share of its norm, and so many times as far as the median one. */
const OUT_OF_LINE = { relative: 0.5, times: 8 };
/** Noise or zeros in place of a tensor lie about its whole norm away. */
const RESET = 0.9;
/** A setting is wrong if the same weights clearly lose this share of their loss by it. A tenth of rope_theta costs 2.6%. */
const WRONG_SETTING = 0.01;
const NAMED_TENSORS = 3;

/** `value` is the model's score, and `low` and `high` are the base's plus the paired interval of the change. */
const checkSchema = estimate.extend({
  status: z.enum(STATUSES),
  base: z.number(),
  /** How much worse than the base: a share of the base's score where the check's limits are, else the difference. */
  harm: z.number(),
  /** False where the base itself fails the check, which then judges nothing. */
  isJudged: z.boolean(),
  /** The finding, and for a fault its cause and remedy. */
  text: z.string(),
});

const modelSchema = z.object({
  name: z.string(),
  /** Whether no check is broken. */
  ok: z.boolean(),
  /** By outcome id, and `files`, whose value counts faults. A model that cannot be run has that one alone. */
  checks: z.record(z.string(), checkSchema),
  /** Empty for a model that was asked no prompts, which also lacks the chat checks. */
  answers: z.array(answerSchema),
});

export const healthSchema = z.object({
  /** Of the last model. */
  ok: z.boolean(),
  /** By `BEST_RULE`. Null where all are broken. */
  best: z.string().nullable(),
  outcomes: z.array(outcomeSchema),
  models: z.array(modelSchema),
});

export type Check = z.infer<typeof checkSchema>;
export type ModelHealth = z.infer<typeof modelSchema>;
export type Health = z.infer<typeof healthSchema>;

export const BEST_RULE =
  "The best is the last checkpoint that is not broken. Where text is scored, it is the one of those with the lowest " +
  "loss in the languages that training improved.";

interface HealthOptions extends Partial<Pick<SuiteData, "passages">> {
  /** Of the loss on `passages`. */
  settings?: Pick<SuiteData["settings"], "window" | "separateLines">;
  /** What answers are held against, in place of the base. Models without a chat template are asked in its. */
  chat?: Model;
  /** Asked after the built-in ones. */
  prompts?: readonly string[];
}

/**
 * `models` are in the order of training. `records` are the base's, with the answers of `chat` if it is given, and then
 * those of each model that could be run.
 */
export async function checkHealth(
  base: Model,
  models: readonly Model[],
  measurer: Measurer,
  reporter: Reporter,
  { passages = new Map(), settings, chat, prompts = [] }: HealthOptions = {},
): Promise<{ health: Health; records: (OutcomeRecords | undefined)[] }> {
  const { asked, ...asking } = await chatPlan(models, chat, prompts);
  const chatSuite = new Suite(asking);
  const chatting = asked.length > 0 ? [chat ?? base, ...asked] : [];
  for (const model of chatting) await checkScoringMemory(chatSuite.all[0], model, measurer.backend);
  const answersOf = async (model: Model): Promise<OutcomeRecords["chat"]> =>
    chatting.includes(model) ? (await chatSuite.score([model], measurer, `Asking ${model.name}`))[0].chat : {};
  const own = await ownText(base, measurer.backend, reporter);
  const suite = new Suite({ base, passages, ownText: own, settings: { ...settings, checks: ["copying", "examples"] } });
  const recordsOf = async (model: Model, label: string, answering = model): Promise<OutcomeRecords> => ({
    ...(await suite.score([model], measurer, label))[0],
    chat: await answersOf(answering),
  });
  const before = await recordsOf(base, "Checking the base", chat);
  const scorers = scorersOf({ base: before, tasks: [] });
  const [results, records]: [ModelHealth[], (OutcomeRecords | undefined)[]] = [[], [before]];
  for (const model of models) {
    const faults = await faultsInEndTokens(base, model);
    let after: OutcomeRecords | undefined;
    try {
      faults.push(...faultsInTensors(base, model, await measurer.get(driftMeasurement(base), model)));
      after = await recordsOf(model, `Checking ${model.name}`);
    } catch (error) {
      if (!(error instanceof NotFiniteError)) throw error;
      faults.push({ status: "broken", text: error.message });
    }
    const references = after ? referencesOf(scorers, before, after) : [];
    faults.push(...(await faultsInSettings(base, model, suite, references, measurer)));
    const checks: ModelHealth["checks"] = { files: filesCheck(faults) };
    for (const each of references)
      checks[each.outcome.id] = judged(each, chat && each.outcome.kind === "chat" ? "chat model" : "base");
    const ok = Object.values(checks).every(({ status }) => status !== "broken");
    results.push({ name: model.name, ok, checks, answers: sideBySide(before.chat, after?.chat) });
    records.push(after);
  }
  const outcomes = scorers.map(({ outcome }) => outcome);
  return { health: healthOf(results, outcomes), records };
}

/** For a command whose model is whole by now, so that a check which cannot run must not cost it. */
export async function healthOfWritten(
  check: () => Promise<{ health: Health }>,
  reporter: Reporter,
): Promise<Health | undefined> {
  try {
    return (await check()).health;
  } catch (error) {
    reporter.notice(`The model is whole, but its health could not be checked: ${messageOf(error)}`);
    return undefined;
  }
}

/** `given` may join the outcomes of several calls, of which only some asked the chat prompts. */
export function healthOf(models: ModelHealth[], given: Health["outcomes"]): Health {
  const outcomes = [...new Map(given.map((outcome) => [outcome.id, outcome])).values()];
  const sound = models.filter(({ ok }) => ok);
  const improved = outcomes.filter(
    (own) => traitsOf(own).language && sound.some(({ checks }) => checks[own.id].high < checks[own.id].base),
  );
  const lossOf = ({ checks }: ModelHealth): number => sum(improved.map(({ id }) => checks[id].harm));
  // The first of equals is taken, so without such text this is the last.
  const best = leastBy(sound.toReversed(), lossOf)?.name ?? null;
  return { ok: models[models.length - 1].ok, best, outcomes, models };
}

/** The limits of each check that the last model does not pass as fine, but for that of its files. A repair works on these. */
export function failedLimits({ models, outcomes }: Health): Limits[] {
  const { checks } = models[models.length - 1];
  return outcomes.flatMap((own) => ((checks[own.id]?.status ?? "fine") === "fine" ? [] : (traitsOf(own).limits ?? [])));
}

/** A change counts where its paired interval leaves out zero, and its size reaches a limit. */
export function judged({ outcome, base, cpt, direction }: Reference, against = "base"): Check {
  const { worse, broken, isRelative, baseFailsAt, advice } = traitsOf(outcome).limits as Limits;
  const [start, change] = [base.sample.value, changeBetween(cpt.sample, base.sample)];
  const harm = (-direction * change.value) / (isRelative ? start : 1) + 0;
  const isJudged = baseFailsAt === undefined || direction * (start - baseFailsAt) >= 0;
  const isClear = isJudged && (direction > 0 ? change.high < 0 : change.low > 0);
  const status = !isClear || harm < worse ? "fine" : harm < broken ? "worse" : "broken";
  const scores = `${outcome.label}: ${scoreText(outcome, cpt.sample.value)} against the ${against}'s ${scoreText(outcome, start)}.`;
  const reading = !isJudged
    ? `The ${against} itself fails this check, so it judges nothing.`
    : status === "fine"
      ? ""
      : advice;
  const shifted: Estimate = { value: cpt.sample.value, low: start + change.low, high: start + change.high };
  const interval = cpt.sample.accuracy ? clampEstimate(shifted, 0, 1) : shifted;
  return { status, base: start, ...interval, harm, isJudged, text: `${scores} ${reading}`.trimEnd() };
}

type Fault = Pick<Check, "status" | "text">;

export function filesCheck(faults: Fault[]): Check {
  const status = STATUSES.findLast((own) => faults.some((fault) => fault.status === own)) ?? "fine";
  const count = faults.filter((fault) => fault.status !== "fine").length;
  const text =
    faults.map((fault) => fault.text).join(" ") || "Its files agree with the base's, and no tensor is out of line.";
  return { status, base: 0, value: count, low: count, high: count, harm: count, isJudged: true, text };
}

function faultsInTensors(base: Model, model: Model, { tensors }: DriftRecord): Fault[] {
  // A bias may start near zero, and so move by many times its norm.
  // Rows are compared token by token, so tokens at other ids are a fault of the tokenizer, which is named below.
  const { architecture } = base;
  const tables = [...base.tensors.keys()].filter((name) => holdsTokens(architecture, name));
  const skipped = movedTokenCount(base, model) > 0 ? tables.map((name) => storedName(architecture, name)) : [];
  const moved = Object.entries(tensors)
    .filter(([name]) => !name.endsWith("bias") && !skipped.includes(name))
    .map(([name, { relative }]) => ({ name, relative: relative ?? 0 }))
    .sort((a, b) => b.relative - a.relative);
  const distances = moved.map(({ relative }) => relative);
  const median = quantile(distances, 0.5);
  const far = moved.filter(({ relative }) => relative > Math.max(OUT_OF_LINE.relative, OUT_OF_LINE.times * median));
  if (far.length === 0) return [];
  const names = [
    ...far.slice(0, NAMED_TENSORS).map(({ name }) => name),
    ...(far.length > NAMED_TENSORS ? [`${far.length - NAMED_TENSORS} more`] : []),
  ];
  const isReset = far[0].relative >= RESET;
  const text =
    `${listText(names)} moved by up to ${figure(far[0].relative)} times the base's norm, and the median tensor by ${figure(median)}. ` +
    (isReset ? "That is a reset: check how the model was loaded and saved." : "Check that tensor's learning rate.");
  return [{ status: isReset ? "broken" : "worse", text }];
}

function movedTokenCount({ tokenizer: given }: Model, { tokenizer: own }: Model): number {
  return [...given.vocabulary()].filter(([token, id]) => own.vocabulary().get(token) !== id).length;
}

async function faultsInEndTokens(base: Model, model: Model): Promise<Fault[]> {
  const faults: Fault[] = [];
  const [given, own] = await Promise.all([base, model].map(templatesOf));
  if (given.size > 0 && own.size === 0)
    faults.push({
      status: "worse",
      text: "The base's chat template is missing. Copy it into the checkpoint's folder.",
    });
  else if (String([...given]) !== String([...own]))
    faults.push({ status: "fine", text: "Its chat template is not the base's." });
  const turnEndId = await turnEndOf(model).catch(() => undefined);
  const expected = sharedTokens(base, model, declaredEndsOf(base));
  const isChat = turnEndId !== undefined && (given.size === 0 || expected.includes(turnEndId));
  const wanted = isChat ? [turnEndId] : expected;
  const hasLost = !isChat && declaredEndsOf(base).length > 0 && declaredEndsOf(model).length === 0;
  if (hasLost || (wanted.length > 0 && !wanted.some((id) => declaredEndsOf(model).includes(id)))) {
    const file = model.generation ? "generation_config.json" : "config.json";
    const token = wanted.length > 0 ? `${model.tokenizer.token(wanted[0])} (${wanted[0]})` : "the base's end token";
    const text = `${file} does not name ${token} as an end token, so generation will not stop. Set its "eos_token_id".`;
    faults.push({ status: "broken", text });
  }
  return faults;
}

/** Training may change a setting on purpose. It is wrong if the weights do clearly better with the base's. */
async function faultsInSettings(
  base: Model,
  model: Model,
  suite: Suite,
  references: Reference[],
  measurer: Measurer,
): Promise<Fault[]> {
  const moved = movedTokenCount(base, model);
  const changed = [
    ...arithmeticDifferences(base, model).map((label) => `its ${label} in config.json`),
    ...(moved > 0 ? [`the ids of ${moved} tokens in its tokenizer`] : []),
  ];
  if (changed.length === 0) return [];
  const text = `It differs from the base in ${listText(changed)}.`;
  const forgetting = references.find(({ outcome }) => outcome.id === "forgetting");
  const { architecture, config, tokenizer } = base;
  const fits = architecture.vocabularySize === model.architecture.vocabularySize && isTied(base) === isTied(model);
  if (!forgetting || !fits) return [{ status: "worse", text: `${text} Check that training meant this.` }];
  const restored = { ...model, architecture, config, tokenizer };
  const record = await measurer.get(
    suite.measurements.forgetting.get(NO_LANGUAGE) as Measurement<LossRecord>,
    restored,
  );
  const check = judged({ ...forgetting, base: { sample: lossSample(record) } });
  if (check.low <= check.base || check.harm < WRONG_SETTING)
    return [{ status: "fine", text: `${text} Its weights do little or no better with the base's.` }];
  const losses = `${figure(check.base)} bits per byte with the base's, and ${figure(check.value)} with its own`;
  return [
    { status: "broken", text: `${text} Its weights score ${losses}. Put the base's back, unless training meant this.` },
  ];
}
