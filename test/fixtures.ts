import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, vi } from "vitest";
import { openBackend } from "../src/backend/open.js";
import { TorchBackend } from "../src/backend/torch/backend.js";
import { prepareGeneration } from "../src/measure/generation.js";
import { measureOne, resultsOf } from "../src/measure/measurement.js";
import { prepareScoring } from "../src/measure/scoring.js";
import { slotsOf } from "../src/model/layout.js";
import { openWeights } from "../src/model/model.js";
import { noProgress, silentReporter } from "../src/support/reporter.js";
import { scratchFolder } from "./scratch.js";

export const FIXTURES = join(import.meta.dirname, "fixtures");
export const FAMILIES = join(FIXTURES, "families");
export const BASE = join(FIXTURES, "study/base");
export const RUN = join(FIXTURES, "study/run");
export const FINAL = join(RUN, "checkpoint-12");
export const data = (name) => join(FIXTURES, "study/data", name);
export const PARALLEL = [data("eng.txt"), data("gle.txt")];
export const TEXT = { eng: data("text-eng.txt"), gle: data("text-gle.txt") };

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
export const reference = readJson(FIXTURES, "study/reference.json");

/** One thread: these models are too small to gain from more, and test files run side by side. */
export const where = {
  threads: 1,
  engine: process.env.CPTSCOPE_TEST_ENGINE,
  device: process.env.CPTSCOPE_TEST_ENGINE && process.env.CPTSCOPE_TEST_DEVICE,
};
export const backend = await openBackend(where, silentReporter);
afterAll(backend.close.bind(backend));

// Importing PyTorch takes longer than most of these tests, so the library's calls share this file's worker.
if (where.engine === "torch") {
  const start = TorchBackend.start;
  backend.close = async () => {};
  vi.spyOn(TorchBackend, "start").mockImplementation(async (settings, ...rest) =>
    settings.memory || settings.deviceMemory || (settings.precision ?? "float32") !== "float32"
      ? start(settings, ...rest)
      : backend,
  );
}

export const BLOCK_ROWS = 1024;
export const contextWith = (chunkRows?) => ({
  backend,
  chunkRows,
  blockRows: BLOCK_ROWS,
  progress: noProgress,
});

/** Nested arrays of numbers, each within `tolerance` of its partner. */
export function expectClose(actual, expected, tolerance) {
  const flatten = (value) => (typeof value === "number" ? [value] : Array.from(value).flatMap(flatten));
  const [got, wanted] = [flatten(actual), flatten(expected)];
  expect(got).toHaveLength(wanted.length);
  expect(got.length).toBeGreaterThan(0);
  expect(got.reduce((worst, value, index) => Math.max(worst, Math.abs(value - wanted[index])), 0)).toBeLessThan(
    tolerance,
  );
}

export const PAPER_RETRIEVAL = { score: "margin", direction: "forward", pooling: "mean", centred: false };

/** By model, from one sweep. `sizes` are the rows of a chunk and of a block. */
export async function measureAll(measurement, models, { backend, ...sizes }) {
  return resultsOf(await measurement.prepare(models[0]), models, { backend, progress: noProgress, ...sizes });
}

/** By model: the summed log-probability of each request's last `scored` tokens. */
export async function score(models, requests, chunkRows?) {
  const typed = requests.map(({ ids, scored }) => ({ ids: Int32Array.from(ids), scored }));
  const prepared = prepareScoring(typed, (sums) => [...sums]);
  return resultsOf(prepared, models, contextWith(chunkRows));
}

/** LongRoPE rotates a short prefix otherwise than the whole text. From this token on, the two agree. */
export const firstLikeWhole = (model) => model.architecture.layers[0].rope?.long?.after ?? 0;

/** Of each token after the first, scored with its prefix alone. */
export async function tokenLogProbabilities(model, ids) {
  return (
    await score(
      [model],
      ids.slice(1).map((_, index) => ({ ids: ids.slice(0, index + 2), scored: 1 })),
    )
  )[0];
}

/** PyTorch's gradients on a family's two texts, by the names of the model's tensors. They are stored as weights are. */
export async function referenceGradients(family) {
  const folder = scratchFolder();
  copyFileSync(join(FAMILIES, family, "config.json"), join(folder, "config.json"));
  copyFileSync(join(FAMILIES, family, "gradients.safetensors"), join(folder, "model.safetensors"));
  const { architecture, tensors } = await openWeights(folder, {});
  const constants = slotsOf(architecture).flatMap(({ name, isFixed }) => (isFixed ? name : []));
  return new Map([...tensors].filter(([name]) => !constants.includes(name)));
}

/** A prompt's greedy continuation. */
export async function continuation(model, prompt, writing) {
  const prepared = await prepareGeneration(model, "", [prompt], { stop: [], ...writing }, (written) => written[0]);
  return measureOne({ label: "", identity: () => [], prepare: async () => prepared }, model, { backend });
}
