// What a repair keeps and restores, each in three parts that share no passage: one to fit blends, one to choose among
// them, and one that only the figures see. The base's own text, or a chat model's own answers, count as a language.

import { resolve } from "node:path";
import type { Backend } from "../../backend/backend.js";
import { textsInOrder } from "../../data/corpus-sample.js";
import { byteCount } from "../../data/running-text.js";
import type { UnweightedDocument } from "../../engine/derivatives.js";
import { isChatModel } from "../../measure/decoding.js";
import { lossMeasurement, lossRequests, scoredBytes } from "../../measure/loss.js";
import { defineMeasurement, type Measurement } from "../../measure/measurement.js";
import { type OwnSample, ownSamples, ownText, textsOf } from "../../measure/own-text.js";
import { type ScoredTextOptions, scoredPassages } from "../../measure/passages.js";
import type { LossRecord } from "../../measure/records.js";
import { type Continuation, prepareScoring } from "../../measure/scoring.js";
import { type Model, sharedToken } from "../../model/model.js";
import { InputError } from "../../support/errors.js";
import { digestOf } from "../../support/files.js";
import { range, sum } from "../../support/lists.js";
import { Random } from "../../support/random.js";
import type { Reporter } from "../../support/reporter.js";
import type { Blends } from "./blends.js";
import { type CheckedSettings, OWN_ANSWERS, OWN_TEXT } from "./settings.js";

/** The parts are drawn from at least this much of a corpus. */
const LEAST_READ_BYTES = 2 ** 18;
/** In each part. */
const [FEWEST_DOCUMENTS, FEW_DOCUMENTS] = [4, 12];
/** On which the end token's row is set. */
const STOPPING_PASSAGES = 16;
/** Separate lines are cut as for a text of this size: to half a kilobyte at most, which keeps a step small. */
const CUT_AS_FOR_BYTES = 8192;

/**
 * The most tokens in a sample, about the bytes that it then has, and the samples that a step takes for 512 bytes of kept
 * text. A chat model is mended by the variety of its prompts more than by the length of its answers.
 */
const OWN = {
  text: { name: OWN_TEXT, tokens: 128, bytes: 512, inAStep: 1 },
  answers: { name: OWN_ANSWERS, tokens: 40, bytes: 160, inAStep: 5 },
};
/** In a part, which leaves most of the built-in prompts to the fit; and in the fit, which then goes round them again. */
const [MOST_SCORED_SAMPLES, MOST_FITTED_SAMPLES] = [64, 1024];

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
  /** Some that are not held out, if it is running text. */
  passages: string[];
  loss: Record<Part, Measurement<LossRecord>>;
  /** For a step of so many bytes of kept text. The fit goes on through the text, and round again if that ends. */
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

/** The text with up to three times as much again held out, from the end of the part for fitting, which no step reached. */
export function withMoreHeldOut(text: NamedText, { steps, batchBytes }: CheckedSettings): NamedText {
  const [fit, heldOut] = [[...text.fit], [...text.heldOut]];
  const longest = fit.reduce((most, passage) => Math.max(most, Buffer.byteLength(passage)), 0);
  let spare = byteCount(fit) - steps * (batchBytes + longest) - longest;
  while (spare > 0 && fit.length > STOPPING_PASSAGES && heldOut.length < 4 * text.heldOut.length) {
    spare -= byteCount(fit.slice(-1));
    heldOut.push(...fit.splice(-1));
  }
  return { ...text, fit, heldOut };
}

export function languageOf(text: NamedText, { base, model }: Blends, separateLines?: boolean): RepairLanguage {
  const { name, role, source, fit, choice, heldOut } = text;
  const options = { base, separateLines, label: `loss (${name})`, allowsUnknown: name === OWN_TEXT };
  let next = 0;
  return {
    ...{ name, role, source, passages: [...choice, ...fit].slice(0, STOPPING_PASSAGES) },
    documents: { fit: fit.length, choice: choice.length, heldOut: heldOut.length },
    loss: { choice: lossMeasurement(choice, options), heldOut: lossMeasurement(heldOut, options) },
    async nextBatch(bytes) {
      const batch: string[] = [];
      // Forgetting is the smaller change, and so the harder to see through the noise of a batch.
      const wanted = bytes * (role === "keep" ? 1 : 2);
      for (let taken = 0; taken < wanted && batch.length < fit.length; taken += byteCount(batch.slice(-1)))
        batch.push(fit[next++ % fit.length]);
      return { documents: await lossRequests(batch, model, options), bytes: sum(scoredBytes(batch, options)) };
    },
  };
}

/**
 * The fit takes KL to the base, whose gradient has little noise near the base, and the other parts the loss on what the base
 * drew. The figures for own text come from the samples that the health check scores, or without that from a few of them.
 */
export async function ownLanguageOf(
  pair: Blends,
  { steps, batchBytes, lossBytes, seed, health }: CheckedSettings,
  backend: Backend,
  reporter: Reporter,
): Promise<RepairLanguage> {
  const { base, model } = pair;
  // A checkpoint that dropped some of the base's tokens can take the samples only as text.
  const hasTokens = [...base.tokenizer.vocabulary().keys()].every((token) => model.tokenizer.vocabulary().has(token));
  const answers = hasTokens && (await isChatModel(base));
  const { name, tokens, bytes, inAStep } = answers ? OWN.answers : OWN.text;
  const batchSize = Math.ceil((inAStep * batchBytes) / OWN.text.bytes);
  const partSize = Math.min(MOST_SCORED_SAMPLES, Math.max(FEWEST_DOCUMENTS, Math.ceil(lossBytes / bytes)));
  const samples = (answers ? 2 : 1) * partSize + Math.min(MOST_FITTED_SAMPLES, steps * batchSize);
  const drawn = await ownSamples(base, backend, reporter, { samples, tokens, answers, seed: seed + 1 });
  const [choice, heldOut] = [drawn.splice(0, partSize), drawn.splice(0, answers ? partSize : 0)];
  // The prompts come round again in a long fit.
  const scored = new Set([...choice, ...heldOut].map(({ prompt }) => prompt));
  const fit = drawn.filter(({ prompt }) => !answers || !scored.has(prompt));
  const checked = answers
    ? textsOf(heldOut)
    : await ownText(base, backend, reporter, health === false ? { samples: 2 * partSize } : {});
  const parts = { fit: textsOf(fit), choice: textsOf(choice), heldOut: checked };
  const asText = languageOf({ name, role: "restore", source: `the ${name} of ${base.name}`, ...parts }, pair);
  if (!hasTokens) return asText;

  // A checkpoint with new tokens moves those that a chat model added.
  const idsIn = (own: Model, ids: Int32Array): Int32Array => ids.map((id) => sharedToken(base, own, id) ?? id);
  const bytesOf = ({ text }: OwnSample): number => Math.max(1, Buffer.byteLength(text));
  const lossOn = (some: OwnSample[]): Measurement<LossRecord> => {
    const requestsOf = (own: Model): Continuation[] =>
      some.map(({ ids, scored }) => ({ ids: idsIn(own, ids), scored }));
    const sizes = { bytes: some.map(bytesOf), tokens: sum(some.map((answer) => answer.scored)) };
    return defineMeasurement({
      label: `loss (${name})`,
      identity: (own) => ["loss of answers", digestOf([requestsOf(own), sizes])],
      prepare: async (own) =>
        prepareScoring(requestsOf(own), (logs) => ({ nats: Array.from(logs, (log) => -log), ...sizes })),
    });
  };
  let next = 0;
  return {
    ...asText,
    ...(answers && { passages: [], loss: { choice: lossOn(choice), heldOut: lossOn(heldOut) } }),
    async nextBatch() {
      const batch = range(batchSize).map(() => fit[next++ % fit.length]);
      const documents = batch.map(({ ids, scored, targets }) => ({
        ...{ ids: idsIn(model, ids), scored },
        targets: { ...targets, tokens: idsIn(model, targets.tokens) },
      }));
      return { documents, bytes: sum(batch.map(bytesOf)) };
    },
  };
}
