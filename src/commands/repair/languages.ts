// What a repair keeps and restores, each in three parts that share no passage: one to fit blends, one to choose among
// them, and one that only the figures see. The base's own text, or a chat model's own answers, count as a language.

import { resolve } from "node:path";
import type { Backend } from "../../backend/backend.js";
import { textsInOrder } from "../../data/corpus-sample.js";
import type { UnweightedDocument } from "../../engine/derivatives.js";
import { lossMeasurement, lossRequests, scoredBytes } from "../../measure/loss.js";
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { type OwnSample, ownSamples, ownText } from "../../measure/own-text.js";
import { type ScoredTextOptions, scoredPassages } from "../../measure/passages.js";
import type { LossRecord } from "../../measure/records.js";
import { type Continuation, prepareScoring } from "../../measure/scoring.js";
import { type Model, sharedToken } from "../../model/model.js";
import { InputError } from "../../support/errors.js";
import { digestOf } from "../../support/files.js";
import { sum } from "../../support/lists.js";
import { Random } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";
import type { BaseAndModel } from "./blends.js";
import { type CheckedSettings, OWN_ANSWERS, OWN_TEXT } from "./settings.js";

/** The parts are drawn from at least this much of a corpus. */
const LEAST_READ_BYTES = 2 ** 18;
/** In each part. */
const [FEWEST_DOCUMENTS, FEW_DOCUMENTS] = [4, 12];
/** Separate lines are cut as for a text of this size: to half a kilobyte at most, which keeps a step small. */
const CUT_AS_FOR_BYTES = 8192;

/** About the bytes in a sample of the base's own text. */
const SAMPLE_BYTES = 512;
/** A chat model is mended by the variety of its prompts more than by the length of its answers. */
const ANSWERS = { tokens: 40, bytes: 160, scored: 32 };

export type Part = "choice" | "heldOut";
type Parts<Item> = Record<Part | "fit", Item[]>;

/** What the user gave. */
export interface NamedText extends Parts<string> {
  name: string;
  role: "keep" | "restore";
  source: string;
}

export interface RepairLanguage extends Pick<NamedText, "name" | "role" | "source"> {
  documents: Record<Part | "fit", number>;
  /** Empty where it is no running text. */
  passages: Parts<string>;
  loss: Record<Part, Measurement<LossRecord>>;
  /** About so many bytes for the fit. It goes on through the text, and round again if that ends. */
  nextBatch(bytes: number): Promise<{ documents: UnweightedDocument[]; bytes: number }>;
}

/** Lines that go into no part: those on which the caller will score the blend, and those that it will train on. */
export type Withheld = Pick<ScoredTextOptions, "without" | "planned">;

export async function readTexts(
  settings: CheckedSettings,
  reporter: Reporter,
  withheld: Withheld = {},
): Promise<NamedText[]> {
  const { lossBytes, steps, batchBytes, seed, separateLines } = settings;
  const sampling = {
    bytes: Math.max(LEAST_READ_BYTES, 2 * lossBytes + 3 * steps * batchBytes),
    sizedFor: (all: number) => (separateLines ? Math.min(all, CUT_AS_FOR_BYTES) : Math.min(all / 3, lossBytes)),
    checkpoints: [resolve(settings.model)],
    ...{ seed, separateLines, reporter, ...withheld },
  };
  const texts: NamedText[] = [];
  const owners = new Map<string, string>();
  for (const role of ["keep", "restore"] as const) {
    for (const [name, source] of Object.entries(settings[role])) {
      // A repeated passage could land in two parts.
      const distinct = [...new Set(textsInOrder(await scoredPassages(source, sampling)))];
      const documents = distinct.filter((document) => !owners.has(document));
      if (2 * documents.length < distinct.length) {
        const other = owners.get(distinct.find((document) => owners.has(document)) ?? "");
        throw new InputError(`Most of ${source} is also the text of ${other}. Give each language its own text.`);
      }
      for (const document of documents) owners.set(document, name);
      new Random(seed).shuffle(documents);
      texts.push({ name, role, source, ...split(documents, source, lossBytes, reporter) });
    }
  }
  return texts;
}

function split(documents: string[], source: string, lossBytes: number, reporter: Reporter): Parts<string> {
  const third = Math.floor(documents.length / 3);
  if (third < FEWEST_DOCUMENTS) {
    throw new InputError(
      `${source} has too little text: ${documents.length} distinct lines or passages. A repair needs ` +
        `${3 * FEWEST_DOCUMENTS} to fit, choose and report on separate text, and works best with 300 or more.`,
    );
  }
  const rest = [...documents];
  const takePart = (): string[] => {
    let count = 0;
    for (let room = lossBytes; room > 0 && count < third; ) room -= Buffer.byteLength(rest[count++]);
    return rest.splice(0, Math.max(FEWEST_DOCUMENTS, count));
  };
  const [heldOut, choice] = [takePart(), takePart()];
  if (heldOut.length < FEW_DOCUMENTS) {
    const wayOut = heldOut.length < third ? "Raise --loss-bytes." : "Give more text.";
    reporter.notice(`Only ${heldOut.length} passages of ${source} are held out, so its figures are rough. ${wayOut}`);
  }
  return { fit: rest, choice, heldOut };
}

export function languageOf(text: NamedText, { base, model }: BaseAndModel, separateLines?: boolean): RepairLanguage {
  const options = { base, separateLines, label: `loss (${text.name})`, allowsUnknown: text.name === OWN_TEXT };
  return {
    ...described(text),
    passages: text,
    loss: { choice: lossMeasurement(text.choice, options), heldOut: lossMeasurement(text.heldOut, options) },
    nextBatch: batchesOf(
      text.fit,
      (passage) => Buffer.byteLength(passage),
      async (batch) => ({
        documents: await lossRequests(batch, model, options),
        bytes: sum(scoredBytes(batch, options)),
      }),
    ),
  };
}

function described(
  text: Omit<NamedText, keyof Parts<string>> & Parts<unknown>,
): Pick<RepairLanguage, "name" | "role" | "source" | "documents"> {
  const { name, role, source, fit, choice, heldOut } = text;
  return { name, role, source, documents: { fit: fit.length, choice: choice.length, heldOut: heldOut.length } };
}

function batchesOf<Item>(
  items: readonly Item[],
  bytesOf: (item: Item) => number,
  finish: (batch: Item[]) => ReturnType<RepairLanguage["nextBatch"]>,
): RepairLanguage["nextBatch"] {
  let next = 0;
  return (bytes) => {
    const batch: Item[] = [];
    for (let room = bytes; room > 0 && batch.length < items.length; room -= bytesOf(batch[batch.length - 1]))
      batch.push(items[next++ % items.length]);
    return finish(batch);
  };
}

/** The figures come from the samples that the health check scores, or without that from a few of them. `fitBytes` is what all steps take. */
export async function ownTextOf(
  pair: BaseAndModel,
  { fitBytes, lossBytes, seed, health }: { fitBytes: number } & Pick<CheckedSettings, "lossBytes" | "seed" | "health">,
  backend: Backend,
  reporter: Reporter,
): Promise<RepairLanguage> {
  const [toChoose, toFit] = [lossBytes, fitBytes].map((bytes) =>
    Math.max(FEWEST_DOCUMENTS, Math.ceil(bytes / SAMPLE_BYTES)),
  );
  const heldOut = await ownText(pair.base, backend, reporter, health === false ? { samples: 2 * toChoose } : {});
  const others = await ownText(pair.base, backend, reporter, { samples: toChoose + toFit, seed: seed + 1 });
  const choice = others.splice(0, Math.min(toChoose, others.length >> 1));
  const source = `the own text of ${pair.base.name}`;
  return languageOf({ name: OWN_TEXT, role: "restore", source, fit: others, choice, heldOut }, pair);
}

/** `base` is the chat model. The fit takes KL to it, and the other parts the loss on the tokens that it drew. */
export async function ownAnswersOf(
  { base, model }: BaseAndModel,
  { fitBytes, seed }: { fitBytes: number; seed: number },
  backend: Backend,
  reporter: Reporter,
): Promise<RepairLanguage> {
  const samples = 2 * ANSWERS.scored + Math.ceil(fitBytes / ANSWERS.bytes);
  const all = await ownSamples(base, backend, reporter, { samples, tokens: ANSWERS.tokens, answers: true, seed });
  const [heldOut, choice] = [all.splice(0, ANSWERS.scored), all.splice(0, ANSWERS.scored)];
  // The prompts come round again in a long fit.
  const scored = new Set([...heldOut, ...choice].map(({ prompt }) => prompt));
  const fit = all.filter(({ prompt }) => !scored.has(prompt));
  // A checkpoint with new tokens moves those that the chat model added.
  const idsIn = (own: Model, ids: Int32Array): Int32Array => ids.map((id) => sharedToken(base, own, id) ?? id);
  const bytesOf = ({ text }: OwnSample): number => Math.max(1, Buffer.byteLength(text));
  const lossOn = (answers: OwnSample[]): Measurement<LossRecord> => {
    const requestsOf = (own: Model): Continuation[] =>
      answers.map(({ ids, scored }) => ({ ids: idsIn(own, ids), scored }));
    const sizes = { bytes: answers.map(bytesOf), tokens: sum(answers.map((answer) => answer.scored)) };
    return defineMeasurement({
      label: `loss (${OWN_ANSWERS})`,
      identity: (own) => ["loss of answers", digestOf([requestsOf(own), sizes])],
      prepare: async (own) =>
        prepareScoring(requestsOf(own), (logs) => ({ nats: Array.from(logs, (log) => -log), ...sizes })),
    });
  };
  return {
    ...described({ name: OWN_ANSWERS, role: "restore", source: `the answers of ${base.name}`, fit, choice, heldOut }),
    passages: { fit: [], choice: [], heldOut: [] },
    loss: { choice: lossOn(choice), heldOut: lossOn(heldOut) },
    nextBatch: batchesOf(fit, bytesOf, async (batch) => ({
      documents: batch.map(({ ids, scored, targets }) => ({
        ...{ ids: idsIn(model, ids), scored },
        targets: { ...targets, tokens: idsIn(model, targets.tokens) },
      })),
      bytes: sum(batch.map(bytesOf)),
    })),
  };
}
