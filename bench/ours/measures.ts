// One library call each. The tokenizer is loaded before, as the peers' is; reading weights and tokenizing are counted.

import { crc32 } from "node:zlib";
import { withBackend } from "../../dist/backend/open.js";
import * as cptscope from "../../dist/index.js";
import { ownText } from "../../dist/measure/own-text.js";
import { openModel } from "../../dist/model/model.js";
import { sum } from "../../dist/support/lists.js";
import { learnExtension } from "../../dist/tokenizer/extension.js";
import type { Place, Timed } from "../child.js";
import { timed } from "./timed.js";

/** More than any layer has units. */
const NEURON_STRIDE = 2 ** 20;

export async function retrieval({ folder: _folder, ...job }: Place & cptscope.RetrieveSettings): Promise<Timed> {
  await openModel(job.model);
  const { seconds, result } = await timed((options) => cptscope.retrieve(job, options));
  return { seconds, answer: { layerAccuracies: result.layers.map(({ accuracy }) => accuracy) } };
}

export async function sib200(
  job: Place & { model: string; sib200: string; shots: number; fixedShots: boolean },
): Promise<Timed> {
  const { sib200: folder, folder: _own, ...settings } = job;
  await openModel(job.model);
  const { seconds, result } = await timed((options) =>
    cptscope.evaluate({ ...settings, task: `sib200:${folder}` }, options),
  );
  const logLikelihoods = result.kind === "choice" ? result.items.flatMap((item) => item.logLikelihoods) : [];
  return { seconds, answer: { logLikelihoods } };
}

export async function translate(job: Place & { model: string; parallel: string[]; shots: number }): Promise<Timed> {
  const { parallel, folder: _folder, ...settings } = job;
  await openModel(job.model);
  const { seconds, result } = await timed((options) =>
    cptscope.evaluate({ ...settings, task: `translate:${parallel}` }, options),
  );
  return {
    seconds,
    answer: { texts: result.kind === "generation" ? result.items.map(({ generated }) => crc32(generated)) : [] },
  };
}

/** The base's own text, as health and repair draw it. Hashing the weights, for the cache's key, is counted. */
export async function sample(job: Place & { model: string; samples: number; tokens: number }): Promise<Timed<number>> {
  const model = await openModel(job.model);
  const { seconds, result } = await timed(({ reporter }) =>
    withBackend(job, reporter, (backend) => ownText(model, backend, reporter, job)),
  );
  return { seconds, details: sum((await model.tokenizer.encode(result, "plain")).map(({ length }) => length)) };
}

export async function neurons({ folder: _folder, ...job }: Place & cptscope.NeuronsSettings): Promise<Timed> {
  await openModel(job.model);
  const { seconds, result } = await timed((options) => cptscope.neurons(job, options));
  return { seconds, answer: { neurons: neuronCodes(result.neurons) } };
}

/** One number for each language, layer and unit. */
export function neuronCodes(byLanguage: cptscope.NeuronsResult["neurons"]): number[] {
  return Object.values(byLanguage).flatMap((own, language) =>
    own.map(([layer, unit]) => (language * NEURON_STRIDE + layer) * NEURON_STRIDE + unit),
  );
}

export async function drift({ folder: _folder, ...job }: Place & { base: string; model: string }): Promise<Timed> {
  const { seconds, result } = await timed((options) => cptscope.drift(job, options));
  const tensors = Object.entries(result.tensors).sort(([a], [b]) => (a < b ? -1 : 1));
  return { seconds, answer: { drift: tensors.flatMap(([, { meanAbs, relative }]) => [meanAbs, relative ?? 0]) } };
}

export async function attribute({ folder: _folder, ...job }: Place & cptscope.AttributeSettings): Promise<Timed> {
  await openModel(job.base);
  const { seconds, result } = await timed((options) => cptscope.attribute(job, options));
  const [{ base, model, tensors, neurons: byLayer }] = Object.values(result.languages);
  const shares = Object.keys(tensors)
    .sort()
    .map((name) => tensors[name]);
  return { seconds, answer: { losses: [base, model], shares, neuronShares: byLayer.flat() } };
}

export async function merges(job: Place & { base: string; text: string; most: number }): Promise<Timed> {
  const { tokenizer } = await openModel(job.base);
  const start = process.cpuUsage();
  const { seconds, result } = await timed(() =>
    learnExtension(tokenizer, { texts: { zho: job.text }, most: job.most, sampleBytes: 2 ** 27 }),
  );
  if (result.tokens.length < job.most) throw new Error(`Only ${result.tokens.length} tokens were learned.`);
  const { user, system } = process.cpuUsage(start);
  return { seconds, details: { cpuSeconds: (user + system) / 1e6 } };
}
